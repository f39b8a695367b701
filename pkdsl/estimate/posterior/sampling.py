"""From a problem to its posterior: the mode, the sampler, and the checks that need the density itself."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from pkdsl.data.population import Floats
from pkdsl.engine.rowwise import is_rowwise
from pkdsl.errors import OptionError
from pkdsl.estimate import weights
from pkdsl.estimate.driver import Fitter
from pkdsl.estimate.estimate import Estimate, Report
from pkdsl.estimate.methods import approximate_method, choose_method, nodes_for, objective_for
from pkdsl.estimate.options import FitOptions
from pkdsl.estimate.posterior.density import Density
from pkdsl.estimate.posterior.draws import Posterior, arviz, spread_over
from pkdsl.estimate.posterior.likelihood import Rowwise, Walked
from pkdsl.estimate.posterior.mode import whitening_at_mode
from pkdsl.estimate.posterior.nuts import CHAINS, DRAWS, prepare_nuts, run_nuts
from pkdsl.estimate.posterior.tails import improper_along
from pkdsl.estimate.posterior.variational import guide_for, prepare_vi, run_vi
from pkdsl.estimate.problem import Problem
from pkdsl.stats.priors import without_prior

_WIDEST_DENSE, _MOST_NUMBERS = 150, 400_000_000
_MODE_ITERATIONS_WITH_NETWORKS = 100
# Every chain begins near the best mode, so R-hat cannot make up for a search that missed it.
_STARTS, _STARTS_WITH_EFFECTS = 16, 4
_RIVAL_OFV, _RIVAL_DISTANCE = 10.0, 4.0  # the second in posterior SDs


@dataclass(frozen=True)
class Sampled:
    posterior: Posterior
    estimate: Estimate  # at the posterior's centre
    improper: list[str]
    rivals: list[str]  # for each mode that the draws do not reach, the element in which it differs most
    guide: str | None
    trace: dict[int, float]
    settled: bool


def _check(problem: Problem, options: FitOptions) -> None:
    if problem.recurrent:
        raise OptionError(f"{problem.recurrent[0]} has no prior; train it by adam, and use it with --params and --fix")
    if not len(problem.domains.free):
        raise OptionError("every parameter is fixed, so there is no posterior; `predict` infers the random effects")
    for network in (p for p in without_prior(problem.domains.parameters) if len(p.layers) > 1):
        raise OptionError(
            f"without a prior on every weight of {network.name} the posterior is improper; "
            "add prior = Normal(0, 1) to its MLPDomain"
        )
    draws = (options.draws or DRAWS) * (1 if options.method == "vi" else options.chains or CHAINS)
    if draws * (size := len(problem.start) + problem.size * problem.effects) > _MOST_NUMBERS:
        raise OptionError(
            f"{draws} draws of {size} numbers would not fit in memory; the limit is {_MOST_NUMBERS // size}"
        )


def _density(problem: Problem, options: FitOptions) -> Density:
    dense = ~problem.domains.is_weight[problem.domains.free]
    dense |= options.method == "nuts" and len(dense) <= _WIDEST_DENSE
    by_row = is_rowwise(problem.program) and not problem.effects and (problem.networks or options.method == "vi")
    return Density(problem, (Rowwise if by_row else Walked)(problem), dense)


def _centre(problem: Problem, posterior: Posterior) -> Floats:
    """The mean. Chains order a network's units differently, so with one it is the most probable draw."""
    if problem.networks and "lp" in posterior.statistics:
        return np.concatenate(posterior.natural)[posterior.statistics["lp"].argmax()]
    natural = problem.start.copy()
    natural[problem.domains.free] = posterior.natural.mean((0, 1))[problem.domains.free]
    return natural


def _rivals(mode: Estimate, posterior: Posterior) -> list[str]:
    domains, found = mode.at.problem.domains, {}
    draws = np.array([domains.to_free(natural) for natural in spread_over(posterior.natural, 200)])
    for end in mode.optima.values():
        if end and end.converged and end.natural is not None and end.ofv < mode.penalised_ofv + _RIVAL_OFV:
            free, best = domains.to_free(end.natural), mode.at.point.free
            # An optimum at a bound is any distance from the draws, and is no other mode for that.
            beyond = np.minimum(np.abs(free - best), np.abs(free - draws.mean(0))) / draws.std(0)
            beyond[(domains.outward(free) * free > 0) & (domains.outward(best) * (best - draws.mean(0)) > 0)] = 0.0
            if beyond.max() > _RIVAL_DISTANCE:
                element = domains.free[beyond.argmax()]
                found[f"{domains.names[element]} = {end.natural[element]:.3g}"] = None
    return list(found)


def sample(problem: Problem, options: FitOptions, progress: Callable[[str], None]) -> Sampled:
    _check(problem, options)
    runner, started = problem.runner, time.perf_counter() - problem.runner.compile_seconds

    def report(report: Report) -> None:
        progress(report.stage if report.natural is None else f"finding the mode: iteration {report.iteration}")

    def prepared(problem: Problem) -> tuple[Density, list]:
        before, density = time.perf_counter(), _density(problem, options)
        futures = [prepare_nuts(density)] if options.method == "nuts" else [*prepare_vi(density, options)]
        if options.method == "nuts" or not problem.networks:
            futures.append(density.prepare_gradient())
        runner.compile_seconds += time.perf_counter() - before
        return density, futures

    at = mode = None
    if is_rowwise(problem.program) and problem.networks and not problem.effects:
        problem = weights.prepared(problem, np.random.default_rng([options.seed, 5]))
        density, futures = prepared(problem)
    else:
        limit = options.max_iterations if options.method == "nuts" else None
        limit = _MODE_ITERATIONS_WITH_NETWORKS if limit is None and problem.networks else limit
        shared = {name: getattr(options, name) for name in ("fix", "auto_start", "seed", "jitter")}
        usual = 1 if problem.networks else _STARTS_WITH_EFFECTS if problem.effects else _STARTS
        shared["starts"] = options.starts if options.starts > 1 else usual
        method = approximate_method(problem.program)
        fitter = Fitter(problem, FitOptions(method, se=False, max_iterations=limit, **shared), report)
        problem = fitter.problem
        if not problem.program.dynamics.ode:
            prepared(problem)  # no solver is left to choose, so these can compile during the search
        at = (mode := fitter.run()).at
        density, futures = prepared(problem)
        if problem.effects:
            density.expand_about(at.point, at.effects)
    progress("compiling")
    before = time.perf_counter()
    arviz()  # there is time to import it while XLA works
    for future in futures:
        future.result()
    runner.compile_seconds += time.perf_counter() - before

    free = at.point.free if at else problem.origin.free
    if options.method == "vi" and problem.networks:
        whitening = density.unwhitened(free, problem.domains.reach(free, problem.start))
    else:
        whitening = whitening_at_mode(density, free)
    if options.method == "nuts":
        posterior, trace, settled = run_nuts(density, whitening, options, progress), {}, True
    else:
        posterior, trace, settled = run_vi(density, whitening, options, progress)
    progress("diagnostics")
    improper = improper_along(density, problem.domains.to_free(posterior.natural[0, -1]))
    centre, method = _centre(problem, posterior), choose_method(problem.program, None)
    objective = objective_for(method, problem)
    point = problem.at(problem.domains.to_free(centre), exactly=centre)
    there = objective.from_effects(point, at.effects) if at and problem.effects else objective.first(point)
    steps = max(trace, default=0) if options.method == "vi" else posterior.natural.shape[1]
    seconds = {"estimate": time.perf_counter() - runner.compile_seconds - started, "covariance": 0.0}
    nodes = nodes_for(problem.effects, None) if method == "agq" else None
    estimate = Estimate(
        str(options.method), there, True, steps, nodes=nodes, seconds={"compile": runner.compile_seconds} | seconds
    )
    estimate = estimate.warned(*(w for w in (mode.warnings if mode else ()) if w.startswith("flip-flop")))
    rivals = _rivals(mode, posterior) if mode and not problem.networks else []
    guide = guide_for(density, options) if options.method == "vi" else None
    return Sampled(
        posterior, replace(estimate, at=objective.explore(there) or there), improper, rivals, guide, trace, settled
    )
