"""Sampling importance resampling (Dosne and others 2016): the likelihood as a density over the parameters.

Each round's proposal is a Student t fitted to the weighted draws so far, and every draw is weighted against
the mixture of all the proposals (Cornuet and others 2012), so that no round is wasted.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pkdsl.analysis.intervals import Found, reported
from pkdsl.data.population import Floats
from pkdsl.errors import SolveError
from pkdsl.estimate.covariance import at_bounds
from pkdsl.estimate.driver import Fitter
from pkdsl.estimate.objective import Evaluation, Objective
from pkdsl.estimate.refit import refit
from pkdsl.estimate.setup import Setup
from pkdsl.jobs import Failure, Workers

_ROUNDS, _DEGREES, _DRAWS_PER_JOB = 4, 5.0, 50
_FEWEST_EFFECTIVE = 200
_RESAMPLES = 5  # per effective draw: enough that resampling adds little noise of its own


class _Proposal(NamedTuple):
    centre: Floats
    factor: Floats

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        radii = np.sqrt(_DEGREES / rng.chisquare(_DEGREES, (count, 1)))
        return self.centre + radii * rng.standard_normal((count, len(self.centre))) @ self.factor.T

    def log_density(self, x: Floats) -> Floats:
        squares = (np.linalg.solve(self.factor, (x - self.centre).T) ** 2).sum(0)
        return -np.log(np.diag(self.factor)).sum() - (_DEGREES + len(self.centre)) / 2 * np.log1p(squares / _DEGREES)


def _at_start(setup: Setup) -> tuple[Objective, Evaluation]:
    search = Fitter(setup.problem(), setup.options, lambda _: None).search
    return search.objective, search.evaluate(search.problem.origin)


def log_densities(setup: Setup, points: list[list[float]]) -> list[float]:
    """Over the unbounded coordinates, for a prior that is the model's own, or flat in the parameters as written."""
    objective, optimum = _at_start(setup)

    def log_density(free: Floats) -> float:
        if (at := objective.attempt(free, optimum)) is None:
            return -math.inf
        return float(np.linalg.slogdet(at.point.jacobian[at.problem.domains.free])[1] - at.value)

    return [log_density(np.array(point)) for point in points]


def sir(setup: Setup, count: int, level: float, workers: Workers) -> Found:
    setup = replace(setup, start=np.array(refit(setup)["natural"]))
    _, optimum = _at_start(setup)
    domains, rng = optimum.problem.domains, np.random.default_rng([setup.options.seed, 8])
    if (stuck := at_bounds(optimum)).any():
        names = ", ".join(domains.names[element] for element in domains.free[stuck])
        raise SolveError(f"{names} is at a bound, or makes its matrix singular; simplify the model, or bootstrap")
    reach = domains.reach(optimum.point.free, optimum.point.natural)
    first = spread = np.linalg.inv(optimum.information + np.diag(0.25 / reach**2))
    centre, proposals, draws, target = optimum.point.free, [], np.zeros((0, len(reach))), np.zeros(0)
    weights, effective, each = target, 0.0, math.ceil(count / _ROUNDS)
    for number in range(1, _ROUNDS + 1):
        proposals.append(_Proposal(centre, np.linalg.cholesky(spread)))
        new = proposals[-1].draw(each, rng)
        parts = [part.tolist() for part in np.array_split(new, math.ceil(each / _DRAWS_PER_JOB))]
        results = workers.map(log_densities, setup, parts, f"round {number} of {_ROUNDS}")
        if failed := [result for result in results if isinstance(result, Failure)]:
            raise SolveError(failed[0].message)
        draws, target = np.vstack([draws, new]), np.concatenate([target, *results])
        ratios = target - np.logaddexp.reduce([proposal.log_density(draws) for proposal in proposals])
        weights = np.exp(ratios - np.logaddexp.reduce(ratios))
        effective = 1 / (weights @ weights)
        # A few heavy draws say little about the spread, so the first proposal's counts as some draws too.
        trust, centre = effective / (effective + 2 * len(reach)), weights @ draws
        spread = trust * ((draws - centre).T * weights) @ (draws - centre) + (1 - trust) * first
    size, (names, positions) = max(round(_RESAMPLES * effective), 1000), reported(setup)
    picked = np.searchsorted(np.cumsum(weights), (np.arange(size) + rng.random()) / size).clip(max=len(draws) - 1)
    values = np.array([domains.to_natural(free, setup.start)[0][positions] for free in draws[rng.permutation(picked)]])
    warnings = [f"only {effective:.0f} draws are effective, so the ends are rough; raise --samples"] * bool(
        effective < _FEWEST_EFFECTIVE
    )
    counts = {"samples": len(draws), "effective": round(effective), "failed": np.isinf(target).sum()}
    table = dict(zip(names, values.T, strict=True))
    return Found.of_draws(names, setup.start[positions], values, level, counts, table, warnings)
