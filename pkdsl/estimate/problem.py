"""A model on a population, as estimators see it: densities and their derivatives at a parameter point.

Directions are the random effects followed by the parameters that need derivatives of their own. A parameter
that only shifts an effect moves along that effect's direction. Networks' weights come last, and only where
they are asked for: the search for the effects does without them.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, cast

import numpy as np

from pkdsl.data.population import Floats, Ints
from pkdsl.engine.lanes import Lanes
from pkdsl.engine.runner import Outcome, Runner
from pkdsl.engine.scope import Scope
from pkdsl.engine.tasks import Likelihood
from pkdsl.language.dependencies import reached
from pkdsl.stats.domains import Domains, holding
from pkdsl.stats.jets import Jet, value_of

# Stands in for a variance fixed at 0, so that its effect keeps its place and stays 0.
NO_VARIANCE = 1e-40
_JOBS_AT_ONCE = 50_000


class Local(NamedTuple):
    """-log p(observations | effects) near some effects, by job. What the order does not give is empty."""

    status: Ints
    row: Ints
    loss: Floats  # infinite where the walk failed
    constant: Floats  # the part of it that NONMEM leaves out
    gradient: Floats  # [direction]
    information: Floats  # [direction other than a weight, direction]
    curvature: Floats  # [effect, direction], exact
    tilt: Floats  # [effect, effect, direction]: its symmetric part is half the information's derivative
    # Not by job: [factor, weight], whose products give the information among the weights, summed over the jobs.
    factors: Floats | None = None

    @property
    def _job_arrays(self) -> tuple[np.ndarray, ...]:
        """Every field but `factors`."""
        return cast(tuple[np.ndarray, ...], self[:-1])

    def take(self, jobs: Ints) -> Local:
        return Local._make([*(part[jobs] for part in self._job_arrays), None])

    def put(self, jobs: Ints, other: Local) -> None:
        for part, new in zip(self._job_arrays, other._job_arrays, strict=True):
            part[jobs] = new


@dataclass(frozen=True)
class Point:
    """Population parameters, and what follows from them without solving anything."""

    free: Floats
    natural: Floats
    jacobian: Floats  # [element, coordinate]
    covariance: Floats  # of the effects
    covariance_slopes: Floats  # [effect, effect, coordinate]
    position: Floats  # [subject, direction]: each effect's shift, then each parameter's value
    slopes: Floats  # [subject, direction other than a weight, coordinate]
    weights: Ints  # their coordinates

    @cached_property
    def factor(self) -> Floats:
        return np.linalg.cholesky(self.covariance)

    @cached_property
    def precision(self) -> Floats:
        inverse = np.linalg.inv(self.factor)
        return inverse.T @ inverse

    @cached_property
    def log_root_determinant(self) -> float:
        return float(np.log(np.diag(self.factor)).sum())

    @property
    def varies(self) -> np.ndarray:
        return np.diag(self.covariance) > NO_VARIANCE

    def penalty(self, effects: Floats) -> Floats:
        """-log p(effects), less its constant."""
        return 0.5 * ((effects @ self.precision) * effects).sum(-1)

    def direction_scores(self, by_direction: Floats, slopes: Floats) -> Floats:
        """[subject, coordinate], from derivatives along the directions of `slopes` and then the weights."""
        scores = (by_direction[:, None, : slopes.shape[1]] @ slopes)[:, 0]
        scores[:, self.weights] += by_direction[:, slopes.shape[1] :]
        return scores

    def spread_scores(self, by_covariance: Floats) -> Floats:
        """[..., coordinate], from derivatives with respect to the covariance matrix."""
        size, _, coordinates = self.covariance_slopes.shape
        flat = by_covariance.reshape(*by_covariance.shape[:-2], size * size)
        return flat @ self.covariance_slopes.reshape(size * size, coordinates)


class Problem:
    """`subjects` are positions in the population, sorted, and may repeat as in a bootstrap sample."""

    def __init__(
        self,
        runner: Runner,
        start: Floats,
        fixed: frozenset[str] = frozenset(),
        subjects: Ints | None = None,
        units: Floats | None = None,
    ) -> None:
        self.runner, self.program, self.start, self.fixed = runner, runner.program, start, fixed
        # A recurrent network has a search of its own, and is a constant for every other.
        self.recurrent = [p.name for p in holding(runner.model.parameters, fixed) if p.recurrent and not p.fixed]
        self.domains = Domains(holding(runner.model.parameters, fixed | {*self.recurrent}), units)
        free = {p.name for p in self.domains.parameters if not p.fixed}
        self.networks = tuple((name, own.size) for name, own in self.program.networks.items() if name in free)
        self.weights = np.flatnonzero(self.domains.is_weight[self.domains.free])
        self.subjects = np.arange(runner.population.size) if subjects is None else subjects
        self.size, self.effects = len(self.subjects), len(self.program.effects)
        self.everyone = np.arange(self.size)
        self._covariates = runner.schedule.covariates[self.subjects]
        self._own = np.array([self.program.parameters.index(name) for name in self.program.directions], int)
        self.origin = self.at(self.domains.to_free(start), exactly=start)
        # Lanes are scaled to typical changes, so that the solver's tolerance means the same for each.
        deviations = np.sqrt(np.diag(self.origin.covariance))
        sizes = np.abs(start[self._own])
        self.scales = np.r_[np.where(deviations > 1e-10, deviations, 1.0), np.where(sizes > 1e-10, sizes, 1.0)]
        self._tasks = {
            (order, wide): Likelihood(self.lanes(order, wide)) for order in range(3) for wide in (False, True)
        }

    @cached_property
    def residual(self) -> np.ndarray:
        """By coordinate: whether it sets only the SD of normal observations."""
        model = self.runner.model
        args = [o.distribution.args for o in model.outputs if o.distribution.family in ("Normal", "LogNormal")]
        names = reached(model, [sd for _, sd in args]) - reached(model, [mean for mean, _ in args])
        return np.isin(np.array(self.domains.names)[self.domains.free], list(names))

    def fixing(self, names: set[str]) -> Problem:
        return Problem(self.runner, self.start, self.fixed | names, self.subjects, self.domains.units)

    def on(self, subjects: Ints) -> Problem:
        return Problem(self.runner, self.start, self.fixed, subjects, self.domains.units)

    def lanes(self, order: int, weights: bool = False) -> Lanes:
        names = self.program.effects + self.program.directions
        return Lanes(names, order, self.effects, self.networks if weights else ()) if order else Lanes()

    def direction_scales(self, weights: bool) -> Floats:
        return np.r_[self.scales, np.ones(len(self.weights))] if weights and self.networks else self.scales

    def prepare(self, *orders: int, weights: bool = False) -> None:
        self.runner.prepare(*(self._tasks[order, weights] for order in orders))

    def groups(self, jobs_each: int) -> list[Ints]:
        """The subjects, in groups small enough for that many jobs each to fit in memory."""
        at_once = _JOBS_AT_ONCE // (1 + len(self.start) // 100)
        return np.array_split(self.everyone, min(self.size, 1 + self.size * jobs_each // at_once))

    def at(self, free: Floats, exactly: Floats | None = None) -> Point:
        """`exactly` gives the natural values where they are known, so that they are not rounded twice."""
        program, count = self.program, len(free)
        natural, jacobian = self.domains.to_natural(free, self.start)
        natural = natural if exactly is None else exactly
        seeded = {name: Jet(natural[i], jacobian[i]) for name, i in program.scalars.items() if i < len(natural)}
        scope = Scope(program.definitions, seeded)

        covariance, covariance_slopes = (
            np.zeros((self.effects, self.effects)),
            np.zeros((self.effects,) * 2 + (count,)),
        )
        entries = scope.evaluate(name for *_, name in program.covariance)
        for (i, j, _), entry in zip(program.covariance, entries, strict=True):
            covariance[i, j] = covariance[j, i] = value_of(entry)
            if isinstance(entry, Jet):
                covariance_slopes[i, j] = covariance_slopes[j, i] = entry.first
        covariance += np.diag(np.where(np.diag(covariance) == 0, NO_VARIANCE, 0.0))

        position = np.zeros((self.size, self.effects + len(self._own)))
        slopes = np.zeros((*position.shape, count))
        position[:, self.effects :], slopes[:, self.effects :] = natural[self._own], jacobian[self._own]
        # A parameter with a direction of its own has its whole derivative there, and so counts as constant here.
        held = {name: value_of(seeded[name]) for name in program.directions}
        held |= {
            name: column[:, None] for name, column in zip(program.constant_covariates, self._covariates.T, strict=True)
        }
        for effect, shift in zip(program.shifts, scope.bind(held).evaluate(program.shifts.values()), strict=True):
            if isinstance(shift, Jet):
                index = program.effects.index(effect)
                position[:, index], slopes[:, index] = np.reshape(shift.value, -1), shift.first
        if not np.isfinite(position).all():
            # A factor of exactly 0, such as a covariate's, leaves the effect nothing to act on.
            slopes[~np.isfinite(position)] = 0.0
            position[~np.isfinite(position)] = 0.0
        if self.networks:
            position = np.column_stack([position, np.tile(free[self.weights], (self.size, 1))])
        return Point(free, natural, jacobian, covariance, covariance_slopes, position, slopes, self.weights)

    def inputs(self, point: Point, jobs: Ints, effects: Floats) -> Floats:
        natural = np.broadcast_to(point.natural, (len(jobs), len(self.start)))
        return np.concatenate([natural, effects, self._covariates[jobs]], axis=1)

    def run(
        self, point: Point, jobs: Ints, effects: Floats, order: int, weights: bool = False, **options: bool
    ) -> Outcome:
        inputs, scales = self.inputs(point, jobs, effects), self.scales if order else None
        return self.runner.run(self._tasks[order, weights], self.subjects[jobs], inputs, scales, **options)

    def measure(
        self, point: Point, jobs: Ints, effects: Floats, order: int, exploring: bool = False, weights: bool = False
    ) -> Local:
        factored = weights and bool(self.networks) and not exploring
        outcome = self.run(point, jobs, effects, order, weights, exploring=exploring, keep_values=factored)
        totals, lanes, scales = outcome.totals, self._tasks[order, weights].lanes, self.direction_scales(weights)
        gradient = curvature = tilt = np.zeros((len(jobs), 0))
        information = np.zeros((len(jobs), 0, 0))
        if lanes.count:
            units = 1.0 / np.outer(self.scales, scales)
            gradient, information = totals["loss"][:, 1 : 1 + len(scales)] / scales, totals["information"] * units
            if order == 2:
                curvature = lanes.hessian(totals["loss"][:, 1 + lanes.count :]) * units[: self.effects]
            if "bend" in totals:
                tilt = lanes.hessian(totals["bend"]) + 0.5 * totals["reweight"]
                tilt *= units[: self.effects] / self.scales[: self.effects, None, None]
        failed = (outcome.status != 0) | ~np.isfinite(information.sum((1, 2)))
        loss = np.where(failed, np.inf, totals["loss"][:, 0])
        factors = outcome.values.reshape(-1, len(self.weights)) if factored else None
        return Local(
            outcome.status, outcome.row, loss, totals["constant"], gradient, information, curvature, tilt, factors
        )
