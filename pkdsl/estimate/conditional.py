"""FOCE-I, and what every method that expands about each subject's mode shares with it.

The gradient is exact (Almquist, Leander and Jirstrand 2015): it includes how each mode moves.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from pkdsl.data.population import Floats, Ints
from pkdsl.errors import SolveError
from pkdsl.estimate import modes
from pkdsl.estimate.modes import apply, descend, exact_hessian, expected_hessian, outer, solve
from pkdsl.estimate.objective import Evaluation, Objective
from pkdsl.estimate.problem import Local, Point, Problem

_SHORT_MOVE = 0.1  # in population SDs: after it, predicted modes are close enough for Newton's method
_SAME_MODE = 1.0  # squared distance, in the mode's own SDs
_WORTH_SWITCHING = 1e-4


def log_root_determinants(matrices: Floats) -> Floats:
    return np.log(np.einsum("nii->ni", np.linalg.cholesky(matrices))).sum(1)


class Conditional(Objective):
    """FOCE-I as it stands. Other methods change what is measured, or how it is integrated."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.prepare()

    def prepare(self) -> None:
        self.problem.prepare(2, 1)

    def prepare_gradient(self) -> None:
        self.problem.prepare(2, weights=True)

    def measure(
        self, point: Point, jobs: Ints, effects: Floats, order: int, exploring: bool = False, weights: bool = False
    ) -> Local:
        return self.problem.measure(point, jobs, effects, order, exploring, weights)

    def widen(self, point: Point, effects: Floats) -> Callable[[], Local]:
        return partial(self.measure, point, self.problem.everyone, effects, 2, weights=True)

    def slopes(self, point: Point) -> Floats:
        """[subject, direction, coordinate], for the directions that `measure` has."""
        return point.slopes

    def movement(self, point: Point, near: Evaluation) -> Floats:
        return point.position - near.point.position

    def hessian(self, point: Point, local: Local) -> Floats:
        """The one whose determinant is in the objective."""
        return expected_hessian(point, local)

    def approximation(self, point: Point, effects: Floats, local: Local) -> Floats:
        """Each job's -log likelihood, from the Gaussian at its mode."""
        volume = point.log_root_determinant + log_root_determinants(self.hessian(point, local))
        return local.loss + point.penalty(effects) + volume

    def at(self, point: Point, near: Evaluation | None) -> Evaluation:
        everyone = self.problem.everyone
        if near is None:
            return self.from_effects(point, modes.first_effects(self.measure, point, everyone))
        effects = modes.predict(point, self.movement(point, near), near.effects, near.widest_known)
        rescaled = np.abs(np.log(np.diag(point.covariance) / np.diag(near.point.covariance))).max() / 2
        if max(np.sqrt(2.0 * point.penalty(effects - near.effects).mean()), rescaled) > _SHORT_MOVE:
            return self.from_effects(point, effects)
        return self.integrate(point, *descend(self.measure, point, everyone, effects, 2))

    def from_effects(self, point: Point, effects: Floats) -> Evaluation:
        everyone = self.problem.everyone
        effects, rough = descend(self.measure, point, everyone, effects, 1)
        self.require(rough)
        return self.integrate(point, *descend(self.measure, point, everyone, effects, 2))

    def scores(
        self, point: Point, local: Local, mode: Floats, by_direction: Floats, by_covariance: Floats, by_mode: Floats
    ) -> Floats:
        """The chain rule. The last three are derivatives at a fixed mode, and with respect to the mode."""
        adjoint = solve(exact_hessian(point, local), by_mode)
        by_direction = by_direction - apply(local.curvature.mT, adjoint)
        by_covariance = by_covariance + outer(adjoint @ point.precision, mode @ point.precision)
        return point.direction_scores(by_direction, self.slopes(point)) + point.spread_scores(by_covariance)

    def last_step(self, point: Point, effects: Floats, local: Local) -> tuple[Floats, Floats]:
        """Newton's next step and its gain: none where the search ended at a kink rather than a smooth mode."""
        gradient = local.gradient[:, : self.problem.effects] + effects @ point.precision
        step = -solve(exact_hessian(point, local), gradient)
        gain = -0.5 * (gradient * step).sum(1)
        smooth = gain < 1e3 * modes.FINE
        return step * smooth[:, None], gain * smooth

    def integrate(self, point: Point, effects: Floats, local: Local) -> Evaluation:
        self.require(local)
        size = self.problem.effects
        spread = np.linalg.inv(expected_hessian(point, local))
        by_volume = np.einsum("nef,nefd->nd", spread, local.tilt)
        step, gain = self.last_step(point, effects, local)
        losses = self.approximation(point, effects, local) - gain + (by_volume[:, :size] * step).sum(1)

        def scores(local: Local) -> Floats:
            mode, by_volume = effects + step, np.einsum("nef,nefd->nd", spread, local.tilt)
            gradient, pull = local.gradient + apply(local.curvature.mT, step), mode @ point.precision
            by_covariance = 0.5 * (point.precision @ spread @ local.information[:, :size, :size] - outer(pull, pull))
            by_mode = by_volume[:, :size] + gradient[:, :size] + pull
            return self.scores(point, local, mode, gradient + by_volume, by_covariance, by_mode)

        return Evaluation(
            self.problem, point, effects, local, losses, self.widen(point, effects), scores, self.slopes(point)
        )

    def _other_modes(self, evaluation: Evaluation, subjects: Ints) -> tuple[Ints, Floats]:
        point, known = evaluation.point, evaluation.effects
        starts = modes.fresh_starts(point, known[subjects])
        jobs = np.repeat(subjects, starts.shape[1])
        hessian = expected_hessian(point, evaluation.local)
        best = evaluation.local.loss + point.penalty(known)

        def rejoined(active: Ints, effects: Floats) -> np.ndarray:
            offset = effects - known[jobs[active]]
            return (apply(hessian[jobs[active]], offset) * offset).sum(1) < _SAME_MODE

        def hopeless(active: Ints, effects: Floats, value: Floats, decrement: Floats) -> np.ndarray:
            return rejoined(active, effects) | (value - 10.0 * decrement > best[jobs[active]] + 10.0)

        starts = starts.reshape(len(jobs), -1)
        effects, local = descend(self.measure, point, jobs, starts, 1, exploring=True, abandon=hopeless)
        gradient = local.gradient[:, : self.problem.effects] + effects @ point.precision
        near_best = np.flatnonzero(local.loss + point.penalty(effects) < best[jobs] + 5.0)
        step = -solve(expected_hessian(point, local.take(near_best)), gradient[near_best])
        other = near_best[~rejoined(near_best, effects[near_best] + step) & ~rejoined(near_best, effects[near_best])]
        return jobs[other], effects[other]

    def explore(self, evaluation: Evaluation) -> Evaluation | None:
        try:
            return self._at_other_modes(evaluation)
        except SolveError, np.linalg.LinAlgError:
            return None

    def _at_other_modes(self, evaluation: Evaluation) -> Evaluation | None:
        point, problem = evaluation.point, self.problem
        parts = problem.groups(4 * problem.effects)
        jobs, effects = map(np.concatenate, zip(*(self._other_modes(evaluation, part) for part in parts), strict=True))
        if not len(jobs):
            return None
        effects, local = descend(self.measure, point, jobs, effects, 2, exploring=True)
        solved = np.flatnonzero(np.isfinite(local.loss))
        jobs, effects, local = jobs[solved], effects[solved], local.take(solved)
        current = self.approximation(point, evaluation.effects, evaluation.local)
        gains = current[jobs] - self.approximation(point, effects, local)
        offset = effects - evaluation.effects[jobs]
        distinct = (apply(expected_hessian(point, local), offset) * offset).sum(1) > 1e-2
        winners = np.flatnonzero((gains > _WORTH_SWITCHING) & distinct)
        if not len(winners):
            return None
        winners = winners[np.argsort(-gains[winners])]
        winners = winners[np.unique(jobs[winners], return_index=True)[1]]
        best_effects, best_local = evaluation.effects.copy(), evaluation.local.take(problem.everyone)
        best_effects[jobs[winners]] = effects[winners]
        best_local.put(jobs[winners], local.take(winners))
        better = self.integrate(point, best_effects, best_local)
        return better if better.value < evaluation.value else None
