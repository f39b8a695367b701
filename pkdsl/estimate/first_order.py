"""FO and FOCE: FOCE-I on a simpler model, whose residual SD is the one at zero random effects.

FO also makes the mean linear in the effects. Directions come in two sets here: first those at the subject's
effects, then those at zero effects.
"""

from typing import NamedTuple

import numpy as np

from pkdsl.data.population import Floats, Ints
from pkdsl.engine.runner import Outcome
from pkdsl.engine.schedule import ranks_within
from pkdsl.engine.tasks import Standardised
from pkdsl.estimate.conditional import Conditional
from pkdsl.estimate.modes import apply, outer
from pkdsl.estimate.objective import Evaluation
from pkdsl.estimate.problem import Local, Point, Problem


class _Rows(NamedTuple):
    """By observation, on the scale on which it is normal."""

    residual: Floats
    slope: Floats  # of the mean
    bend: Floats  # [effect, direction]
    sd: Floats
    sd_slope: Floats  # of its logarithm


class FirstOrder(Conditional):
    def __init__(self, problem: Problem, linear: bool) -> None:
        self.linear, self.tasks = linear, {wide: Standardised(problem.lanes(2, wide)) for wide in (False, True)}
        self.counts = problem.runner.output_counts[problem.subjects]
        self._typical: tuple[Point, Standardised, Outcome, _Rows] | None = None
        super().__init__(problem)

    def prepare(self) -> None:
        self.problem.runner.prepare(self.tasks[False])
        self.problem.prepare(1)

    def prepare_gradient(self) -> None:
        self.problem.runner.prepare(self.tasks[True])

    def _solve(
        self, point: Point, jobs: Ints, effects: Floats, exploring: bool, weights: bool
    ) -> tuple[Outcome, _Rows]:
        problem, lanes, scales = self.problem, self.tasks[weights].lanes, self.problem.direction_scales(weights)
        inputs = problem.inputs(point, jobs, effects)
        outcome = problem.runner.run(
            self.tasks[weights], problem.subjects[jobs], inputs, problem.scales, keep_values=True, exploring=exploring
        )
        residual, sd = np.moveaxis(outcome.values.reshape(-1, 2, lanes.width), 1, 0)
        bend = -lanes.hessian(residual[:, 1 + lanes.count :]) / np.outer(scales[: problem.effects], scales)
        first = slice(1, 1 + len(scales))
        return outcome, _Rows(
            residual[:, 0], -residual[:, first] / scales, bend, sd[:, 0], sd[:, first] / scales / sd[:, :1]
        )

    def slopes(self, point: Point) -> Floats:
        return np.concatenate([point.slopes * (not self.linear), point.slopes], axis=1)

    def movement(self, point: Point, near: Evaluation) -> Floats:
        moved = super().movement(point, near)
        return np.concatenate([moved[:, : len(self.problem.scales)] * (not self.linear), moved], axis=1)

    def _joined(self, own: Floats, typical: Floats) -> Floats:
        """The two sets of directions. A weight is the same in both, so its two derivatives add up."""
        named = len(self.problem.scales)
        weights = typical[..., named:] + own[..., named:] * (not self.linear)
        return np.concatenate([own[..., :named], typical[..., :named], weights], axis=-1)

    def measure(
        self, point: Point, jobs: Ints, effects: Floats, order: int, exploring: bool = False, weights: bool = False
    ) -> Local:
        problem, size, counts, task = self.problem, self.problem.effects, self.counts[jobs], self.tasks[weights]
        if self._typical is None or self._typical[0] is not point or self._typical[1] != task:
            zeros = np.zeros((problem.size, size))
            self._typical = (point, task, *self._solve(point, problem.everyone, zeros, False, weights))
        *_, outcome, typical = self._typical
        rows = np.repeat((np.cumsum(self.counts) - self.counts)[jobs], counts) + ranks_within(counts)
        typical = _Rows(*(part[rows] for part in typical))
        status, row, constant = outcome.status[jobs], outcome.row[jobs], outcome.totals["constant"][jobs]
        if self.linear:
            own = np.repeat(effects, counts, axis=0)
            residual = typical.residual - (typical.slope[:, :size] * own).sum(1)
            slope = self._joined(typical.slope, typical.slope + apply(typical.bend.mT, own))
            bend = self._joined(0.0 * typical.bend, typical.bend)
        else:
            outcome, found = self._solve(point, jobs, effects, exploring, weights)
            status, row = (np.where(status == 0, outcome.status, status), np.where(status == 0, outcome.row, row))
            residual = found.residual
            slope, bend = (self._joined(part, 0.0 * part) for part in (found.slope, found.bend))
        sd_slope = self._joined(0.0 * typical.sd_slope, typical.sd_slope)
        residual, slope, bend = (residual / typical.sd, slope / typical.sd[:, None], bend / typical.sd[:, None, None])

        def total(by_row: Floats) -> Floats:
            sums = np.zeros((len(jobs), *by_row.shape[1:]))
            sums[counts > 0] = np.add.reduceat(by_row, (np.cumsum(counts) - counts)[counts > 0]) if len(by_row) else 0
            return sums

        loss = total(0.5 * residual**2 + np.log(typical.sd)) + constant
        along, named = slope[:, :size], 2 * len(problem.scales)
        return Local(
            status,
            row,
            np.where((status == 0) & np.isfinite(loss), loss, np.inf),
            constant,
            gradient=total((1.0 - residual**2)[:, None] * sd_slope - residual[:, None] * slope),
            information=total(outer(slope[:, :named], slope) + 2.0 * outer(sd_slope[:, :named], sd_slope)),
            curvature=total(outer(along, slope) + residual[:, None, None] * (2.0 * outer(along, sd_slope) - bend)),
            tilt=total(along[:, :, None, None] * (bend - outer(along, sd_slope))[:, None]),
            factors=np.concatenate([slope[:, named:], 2**0.5 * sd_slope[:, named:]]) if weights else None,
        )

    def explore(self, evaluation: Evaluation) -> Evaluation | None:
        return None if self.linear else super().explore(evaluation)
