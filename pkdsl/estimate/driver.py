"""Runs a fit from start to finish: the starts, the verdict and the covariance."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from pkdsl.compiler.program import effect_of
from pkdsl.data.names import listed
from pkdsl.data.population import Floats
from pkdsl.engine.runner import Runner
from pkdsl.errors import OptionError, SolveError
from pkdsl.estimate import covariance, starts, weights
from pkdsl.estimate.estimate import FINISHED, Estimate, Report
from pkdsl.estimate.methods import choose_method, nodes_for, objective_for
from pkdsl.estimate.objective import Evaluation
from pkdsl.estimate.options import SAMPLERS, FitOptions
from pkdsl.estimate.problem import Point, Problem
from pkdsl.estimate.search import CLEARLY_BETTER, Search
from pkdsl.estimate.sequences import train_recurrent
from pkdsl.estimate.setup import Setup
from pkdsl.jobs import Failure, Workers

_POOR_APPROXIMATION = 0.25  # of -2 log L, per subject
_WIDEST = 8.7  # the variance of a logarithm


def _method_for(problem: Problem, options: FitOptions) -> str:
    if options.method in SAMPLERS:
        if not options.evaluate:
            raise OptionError(f"this command compares optima, so it cannot use {options.method}; leave the method out")
        return choose_method(problem.program, None)
    if problem.recurrent and not options.evaluate:
        if problem.effects or problem.program.states or problem.networks or problem.program.cumulative:
            raise OptionError(
                f"{problem.recurrent[0]} can be trained only in a model without random effects, states, events or "
                "other free networks; train it so, and use it here with --params and --fix"
            )
        if options.method not in (None, "adam"):
            raise OptionError("a recurrent network is trained by adam")
        return "adam"
    asks_for_adam = options.learning_rate or options.batch_size or options.clip
    return choose_method(problem.program, options.method or ("adam" if asks_for_adam else None))


def fit_from(setup: Setup, start: int) -> tuple[list[Report], Floats | None]:
    """One start as a job: its iterations and then its end, and the subjects' effects there."""
    reports: list[Report] = []
    end, estimate = Fitter(setup.problem(), setup.options, reports.append, setup.held_out()).one_start(start, None)
    effects = estimate.at.effects if estimate else None
    return [*(report for report in reports if report.natural is not None), end], effects


class Fitter:
    def __init__(
        self, problem: Problem, options: FitOptions, report: Callable[[Report], None], held_out: Runner | None = None
    ) -> None:
        runner, self.method = problem.runner, _method_for(problem, options)
        own = (runner.model, runner.population, runner.settings, problem.start, problem.fixed, options)
        self.setup = Setup(*own, held_out.population if held_out else None, problem.subjects)
        problem = starts.without_spread(problem) if self.method == "pooled" else problem
        if problem.networks and not options.evaluate:
            problem.prepare(1)  # every method needs this kernel, and it compiles while the weights are initialized
            problem = weights.prepared(problem, np.random.default_rng([options.seed, 5]))
        self.problem, self.options, self.report, self.held_out = problem, options, report, held_out
        if held_out:
            choose_method(held_out.program, self.method)

    @cached_property
    def search(self) -> Search:
        problem = self.problem
        scored = Problem(self.held_out, problem.start, problem.fixed) if self.held_out else None
        return Search(self.method, problem, self.options, self.report, scored)

    def _point(self, report: Report) -> Point:
        assert report.natural is not None
        if self.problem.recurrent:
            # Its weights are among the values that the problem holds.
            self.problem = Problem(self.problem.runner, report.natural, self.problem.fixed, self.problem.subjects)
        return self.problem.at(self.problem.domains.to_free(report.natural))

    def unfinished(self, best: Report) -> Estimate:
        point = self._point(best)
        warning = "interrupted: this is the best point so far; repeat the command with --resume to go on"
        seconds = {"compile": self.problem.runner.compile_seconds, "estimate": math.nan, "covariance": 0.0}
        return Estimate(
            self.method, self.search.objective.first(point), False, best.iteration, (warning,), seconds=seconds
        )

    def one_start(self, number: int, earlier: Report | None) -> tuple[Report, Estimate | None]:
        problem, options = self.problem, self.options
        if earlier:
            point = self._point(earlier)
        elif number > 1:
            point = starts.random_start(problem, options.jitter, np.random.default_rng([options.seed, 2, number]))
        else:
            point = starts.pooled_start(problem) if options.auto_start else problem.origin
        if problem.recurrent:
            redraw = number > 1 and not earlier
            return train_recurrent(problem, point.natural, redraw, options, self.held_out, number, self.report), None
        found = self.search.run(point, number)
        return found.end, found

    def _best_of_starts(self, earlier: dict[int, Report], workers: Workers) -> Estimate:
        """The first start runs here, where it can be watched and resumed, and the others are jobs."""
        numbers = range(1, max([self.options.starts, *earlier]) + 1)
        ends = {number: report for number, report in earlier.items() if report.stage == FINISHED}
        first, effects, failures = None, {}, []
        if 1 not in ends:
            try:
                ends[1], first = self.one_start(1, earlier.get(1))
                self.report(ends[1])
            except SolveError as error:
                failures.append(str(error))
        others = [number for number in numbers[1:] if number not in ends]
        for position, result in workers.as_they_end(fit_from, self.setup, others):
            if isinstance(result, Failure):
                failures.append(result.message)
                continue
            reports, effects[others[position]] = result
            for report in reports:
                self.report(report)
            ends[others[position]] = reports[-1]
        if not ends:
            raise SolveError(failures[0])

        def loss(end: Report) -> tuple[float, int]:
            return (-end.validation if self.held_out else end.ofv / 2) - CLEARLY_BETTER * end.converged, end.start

        best = min(ends.values(), key=loss)
        if first is None or best.start > 1:
            point = self._point(best)
            first = self.search.estimate_at(point, best.converged, best.iteration, best.start, effects.get(best.start))
            first = replace(
                first, warnings=tuple(best.warnings), validation=self.held_out and (best.validation, best.kept)
            )
        failed = [f"{len(failures)} of the starts failed; the first with: {failure}" for failure in failures[:1]]
        return replace(first, optima={number: ends.get(number) for number in numbers}).warned(*failed)

    def _with_uncertainty(self, found: Estimate, retries: int = 2) -> Estimate:
        at, objective, asked = found.at, self.search.objective, self.options.se
        # With no more subjects than parameters, their scores cannot estimate a covariance.
        enough = np.count_nonzero(at.losses) > len(at.point.free)
        kind = asked if isinstance(asked, str) and asked != "sandwich" else "sandwich" if enough else "hessian"
        curvature = None if kind == "score" else covariance.hessian(objective, at, ~covariance.at_bounds(at))
        uncertainty = covariance.uncertainty(at, kind, curvature)
        searched = found.converged and self.method != "saem" and not self.options.evaluate and not found.validation
        # A saddle has no gradient either.
        for share in (1, -1, 0.3, -0.3) if searched and uncertainty.descent is not None else ():
            lower = objective.attempt(at.point.free + share * np.asarray(uncertainty.descent), at)
            if lower and lower.value < at.value - 1e-3:
                again = self.search.descend(lower, found.start, warm=True)
                moved = replace(found, at=again.at, converged=again.converged and retries > 0, warnings=again.warnings)
                return self._with_uncertainty(moved, retries - 1)
        if asked == "sandwich" and not enough:
            found = found.warned("a sandwich needs more subjects than parameters, so the Hessian alone is used")
        return replace(found, uncertainty=uncertainty).warned(*uncertainty.warnings)

    def _cautions(self, found: Estimate) -> Iterator[str]:
        problem = self.problem
        if not (problem.networks and self.options.evaluate and self.options.se is False):
            curvature = found.uncertainty.curvature if found.uncertainty else None
            yield from covariance.identification_warnings(found.at, curvature)
        variances = dict(zip(map(effect_of, problem.program.effects), np.diag(found.at.point.covariance), strict=True))
        if wide := sorted({n for n in map(effect_of, problem.program.exponential) if variances[n] > _WIDEST}):
            yield f"{listed(wide, 5)} spreads a parameter over five powers of ten, so this optimum is doubtful"
        if self.method == "saem":
            return
        if (flat := np.flatnonzero(found.at.guards)).size:
            ids = listed(problem.runner.population.ids[problem.subjects[flat]], 5)
            yield f"the mode of ID {ids} is nearly flat, which makes this objective too low; check with --method saem"
        if (
            found.marginal
            and 2 * abs(np.sum(found.marginal.losses - found.losses)) > _POOR_APPROXIMATION * problem.size
        ):
            yield "importance sampling is far from this objective, which may bias the estimates; try agq or saem"

    def _post_hoc(self, at: Evaluation) -> Evaluation:
        """FO's own effects are those of the linearised model, and users expect the model's modes."""
        try:
            modes = objective_for("foce", self.problem).first(at.point)
        except SolveError:
            return at
        return replace(modes, losses=at.losses)

    def run(self, earlier: Sequence[Report] = (), client: Any = None) -> Estimate:
        """A resumed fit is given the last report of each start that had begun."""
        problem, options, runner = self.problem, self.options, self.problem.runner
        clock = [time.perf_counter() - runner.compile_seconds]
        if options.evaluate or not (len(problem.origin.free) or problem.recurrent):
            found = self.search.validated(self.search.estimate_at(problem.origin, True, 0, 1))
        else:
            found = self._best_of_starts(
                {report.start: report for report in earlier}, Workers(client, runner.settings.threads)
            )
        clock.append(time.perf_counter() - runner.compile_seconds)
        # With a recurrent network held at its estimate, the other parameters would seem better known than they are.
        if options.se is not False and len(problem.origin.free) and not problem.recurrent:
            self.report(Report("standard errors"))
            found = self._with_uncertainty(found)
        clock.append(time.perf_counter() - runner.compile_seconds)
        individual = self._post_hoc(found.at) if self.method == "fo" else found.at
        if options.samples and not found.marginal and found.at.integrated:
            found = replace(found, marginal=self.search.marginal(individual))
        seconds = dict(zip(("estimate", "covariance"), np.diff(clock).tolist(), strict=True))
        return replace(
            found.warned(*self._cautions(found)),
            at=individual,
            nodes=nodes_for(problem.effects, options.nodes) if self.method == "agq" else None,
            seconds={"compile": runner.compile_seconds, **seconds},
        )
