"""Other places to start from: a pooled fit's estimates, random moves, and the far side of a flip-flop."""

from typing import Any

import numpy as np

from pkdsl.data.population import Floats
from pkdsl.engine.scope import Scope
from pkdsl.errors import SolveError
from pkdsl.estimate.objective import Pooled
from pkdsl.estimate.problem import Point, Problem
from pkdsl.estimate.training import optimise
from pkdsl.estimate.weights import with_new_weights
from pkdsl.stats.functions import log
from pkdsl.stats.jets import Jet

_POOLED_ITERATIONS = 60
_JITTER_BESIDE_NETWORKS = 0.4


def without_spread(problem: Problem) -> Problem:
    """With the parameters that only the random effects' covariance uses fixed, as a pooled fit needs."""
    fitted = {*problem.program.shared, *problem.program.directions, *problem.program.networks}
    return problem.fixing({p.name for p in problem.domains.parameters if fitted.isdisjoint(p.symbols)})


def declared_start(problem: Problem) -> Point:
    """The model's own `init` values, but the fit's first weights."""
    domains = problem.domains
    return problem.at(domains.to_free(np.where(domains.is_weight, problem.start, domains.start)))


def pooled_start(problem: Problem) -> Point:
    """The estimates of a pooled fit, where it has any."""
    pooled, start = without_spread(problem), problem.origin
    objective = Pooled(pooled)
    try:
        found = optimise(objective, objective.at(pooled.origin, None), _POOLED_ITERATIONS).evaluation
    except SolveError:
        return start
    # What the pooled fit drove towards a bound would only be a poor start.
    reach = pooled.domains.reach(found.point.free, found.point.natural)
    determined = pooled.domains.free[
        (np.diag(found.information) * reach**2 > 1.0) | pooled.domains.is_weight[pooled.domains.free]
    ]
    natural = start.natural.copy()
    natural[determined] = found.point.natural[determined]
    return problem.at(problem.domains.to_free(natural))


def _far_start(problem: Problem, rng: np.random.Generator) -> Floats:
    """A bounded parameter moves up to about threefold, and an unbounded one by up to three quarters of its size."""
    origin = problem.origin
    reach = problem.domains.reach(origin.free, origin.natural)
    unbounded = problem.domains.outward(origin.free + 1e-300) == 0
    shifts = np.abs(origin.slopes[:, : problem.effects]).max((0, 1), initial=0.0)
    # An unbounded parameter that shifts an effect is on the effect's scale, which is usually logarithmic.
    reach = np.where(unbounded, np.where(shifts > 0, np.minimum(reach, 1.5 / shifts), np.abs(origin.free)), reach)
    return origin.free + 0.75 * reach * rng.uniform(-1.0, 1.0, len(reach))


def _jittered_start(problem: Problem, jitter: float, rng: np.random.Generator) -> Floats:
    """Each value moves by up to that fraction of itself, and at most nine tenths of the way to a bound."""
    domains, start = problem.domains, problem.start
    natural = start * (1.0 + jitter * rng.uniform(-1.0, 1.0, len(start)))
    for parameter in (p for p in domains.parameters if p.kind == "psd"):
        # Its correlations stay, and so it stays positive definite.
        where, (rows, columns) = domains.slices[parameter.name], np.tril_indices(parameter.size)
        roots = np.sqrt(natural[where] / start[where])[rows == columns]
        natural[where] = start[where] * roots[rows] * roots[columns]
    return domains.to_free(
        np.clip(natural, *(start + 0.9 * (bound - start) for bound in (domains.lower, domains.upper)))
    )


def random_start(problem: Problem, jitter: float | None, rng: np.random.Generator) -> Point:
    """With new weights, and the other parameters moved."""
    jitter = _JITTER_BESIDE_NETWORKS if jitter is None and problem.networks else jitter
    point = problem.at(_far_start(problem, rng) if jitter is None else _jittered_start(problem, jitter, rng))
    if not problem.networks:
        return point
    natural = with_new_weights(problem, point.natural, [name for name, _ in problem.networks], rng)
    return problem.at(problem.domains.to_free(natural))


def flipped_start(problem: Problem, point: Point) -> Point | None:
    """Where absorption is slower than elimination: the point with the two rates exchanged.

    The two give the same curves, so each is an optimum, and only the variability tells them apart.
    """
    program, schedule = problem.program, problem.runner.schedule
    known: dict[str, Any] = dict.fromkeys(program.effects, 0.0)
    known |= dict(zip(program.constant_covariates, np.median(schedule.covariates, axis=0), strict=True))
    known |= {name: np.median(problem.runner.column(("own", name))) for name in program.stepped}
    known |= {
        name: Jet(point.natural[i], point.jacobian[i]) for name, i in program.scalars.items() if i < len(point.natural)
    }
    scope = Scope(program.definitions, known)
    for cascade in program.dynamics.cascades:
        values = scope.hoist(cascade).values  # without any rate that a network sets
        rates = [log(values.get(name, 1.0)) for name in cascade]
        if all(isinstance(rate, Jet) for rate in rates) and (gap := rates[1].value - rates[0].value) > 0.05:
            slopes = np.array([rate.first for rate in rates])
            # Clearance shapes the area under the curve, which must stay. Its volume takes the change.
            weights = np.where(slopes[1] > 0, 1e-2, 1.0) * problem.domains.reach(point.free, point.natural)
            step = weights * np.linalg.lstsq(slopes * weights, np.array([gap, -gap]))[0]
            return problem.at(point.free + step)
    return None
