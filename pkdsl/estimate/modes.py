"""Finds the most probable random effects, for all subjects at once."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from pkdsl.data.population import Floats, Ints
from pkdsl.estimate.problem import Local, Point

_FIRST_RADIUS = 2.0  # of a step, in population SDs
_MOST_ROUNDS = 60
# Newton decrements. Scoring hands over to Newton's method, whose last step is applied without a solve.
ROUGH, FINE = 1e-2, 1e-7
_NOISE = 1e-3  # a decrement below which the solver's error may hide a real gain


class Measure(Protocol):
    def __call__(self, point: Point, jobs: Ints, effects: Floats, order: int, exploring: bool = False) -> Local: ...


def solve(matrices: Floats, vectors: Floats) -> Floats:
    try:
        return np.linalg.solve(matrices, vectors[..., None])[..., 0]
    except np.linalg.LinAlgError:
        # Far from the data one job's matrix can be singular to rounding, which must not stop the others.
        return apply(np.linalg.pinv(np.nan_to_num(matrices)), vectors)


def apply(matrices: Floats, vectors: Floats) -> Floats:
    return (matrices @ vectors[..., None])[..., 0]


def outer(a: Floats, b: Floats) -> Floats:
    return a[..., :, None] * b[..., None, :]


def expected_hessian(point: Point, local: Local) -> Floats:
    size = len(point.covariance)
    information = local.information[:, :size, :size]
    # The ridge matters only where a far-off start makes the information swamp the prior beyond rounding.
    return information * (1.0 + 1e-13 * np.eye(size)) + point.precision


def exact_hessian(point: Point, local: Local) -> Floats:
    """Made positive definite where it is not, so that its step still descends."""
    hessian = local.curvature[:, :, : len(point.covariance)] + point.precision
    try:
        np.linalg.cholesky(hessian)
    except np.linalg.LinAlgError:
        root = np.linalg.cholesky(expected_hessian(point, local))
        whitener = np.linalg.inv(root)
        values, vectors = np.linalg.eigh(whitener @ hessian @ whitener.mT)
        values, vectors = np.where(values > 1e-8, values, np.maximum(-values, 0.05)), root @ vectors
        hessian = (vectors * values[:, None]) @ vectors.mT
    return hessian


def limited(point: Point, step: Floats, radius: Floats | float) -> tuple[Floats, Floats]:
    """The step, shortened to `radius` population SDs, and its length."""
    length = np.sqrt(2.0 * point.penalty(step))
    return step * np.minimum(1.0, radius / np.maximum(length, 1e-300))[:, None], np.minimum(length, radius)


def _with_secant(hessian: Floats, step: Floats, change: Floats) -> Floats:
    """The BFGS update, where the step met positive curvature."""
    image, met = apply(hessian, step), (step * change).sum(1)
    assumed = (step * image).sum(1)
    usable = (met > 0.05 * assumed) & (met < 1e6 * assumed)
    gain, loss = (np.where(usable, 1.0 / x, 0.0)[:, None] for x in (met, assumed))
    return hessian + outer(change * gain, change) - outer(image * loss, image)


def descend(
    measure: Measure,
    point: Point,
    jobs: Ints,
    effects: Floats,
    order: int,
    *,
    exploring: bool = False,
    abandon: Callable[[Ints, Floats, Floats, Floats], np.ndarray] | None = None,
) -> tuple[Floats, Local]:
    """Scoring at order 1 and Newton's method at order 2, each job within its own trust region.

    `abandon` sees the active jobs, their effects, their values and their decrements, and may end some early.
    """
    size, effects = len(point.covariance), effects.copy()
    local = measure(point, jobs, effects, order, exploring)
    value = local.loss + point.penalty(effects)
    radius = np.full(len(jobs), _FIRST_RADIUS)
    last_step, last_change = np.zeros_like(effects), np.zeros_like(effects)
    active = np.flatnonzero(np.isfinite(value))
    for _ in range(_MOST_ROUNDS):
        here = local if len(active) == len(jobs) else local.take(active)
        gradient = here.gradient[:, :size] + effects[active] @ point.precision
        hessian = (exact_hessian if order == 2 else expected_hessian)(point, here)
        if last_step.any():
            hessian = _with_secant(hessian, last_step[active], last_change[active])
        newton = -solve(hessian, gradient)
        step, length = limited(point, newton, radius[active])
        slope = -(gradient * step).sum(1)
        going = slope > (FINE if order == 2 else ROUGH)
        if abandon:
            going &= ~abandon(active, effects[active] + step, value[active], -(gradient * newton).sum(1))
        if not going.any():
            break
        active = active[going]
        step, length, slope, gradient = (part[going] for part in (step, length, slope, gradient))
        trial_effects = effects[active] + step
        trial = measure(point, jobs[active], trial_effects, order, True)
        trial_value = trial.loss + point.penalty(trial_effects)
        gain = value[active] - trial_value
        change = trial.gradient[:, :size] + trial_effects @ point.precision - gradient
        # Within the solver's noise, trust the gradient: the step did well if it left little slope.
        better = (gain > 0) | (
            (slope < _NOISE) & (gain > -_NOISE) & (np.abs((change * step).sum(1) - slope) < 0.5 * slope)
        )
        shrink = np.clip(0.5 * slope / (slope - gain), 0.1, 0.5)
        radius[active] = np.where(better, np.maximum(radius[active], 2.0 * length), shrink * length)
        # What the Hessian missed: large residuals when scoring, or a kink that turned Newton's step back.
        learnt = np.isfinite(gain) & ((order == 1) | ~better)
        last_step[active], last_change[active] = (np.where(learnt[:, None], x, 0.0) for x in (step, change))
        moved = active[better]
        effects[moved], value[moved] = trial_effects[better], trial_value[better]
        local.put(moved, trial if better.all() else trial.take(np.flatnonzero(better)))
    return effects, local


def carried(point: Point, local: Local, shift: Floats, step: Floats, radius: float) -> Floats:
    """A step of the effects that follows a shift of their typical values, shortened to be safe.

    Undoing the shift leaves a subject's own parameters where they were, which is always safe. They may move
    from there by `radius` SDs: the population's, or the subject's own where its data say less than that.
    """
    informed = np.diagonal(local.information, 0, 1, 2)[:, : shift.shape[1]]
    lengths = np.abs(step + shift) * np.sqrt(np.minimum(informed, 1.0 / np.diag(point.covariance)))
    return (step + shift) / np.maximum(lengths.max(1, keepdims=True) / radius, 1.0) - shift


def predict(point: Point, moved: Floats, effects: Floats, local: Local) -> Floats:
    """The modes at a new point, `moved` along each direction, by the local quadratic at the old one."""
    size = len(point.covariance)
    gradient = (
        local.gradient[:, :size]
        + apply(local.curvature, moved[:, : local.curvature.shape[2]])
        + effects @ point.precision
    )
    step = -solve(exact_hessian(point, local), gradient)
    return effects + carried(point, local, moved[:, :size], step, _FIRST_RADIUS)


def fresh_starts(point: Point, effects: Floats) -> Floats:
    """[subject, start, effect]: 0, and the current mode with each effect in turn moved out to 3 SD.

    A lag time gives an effect a mode between each pair of samples, and the best can lie that far out.
    """
    deviations, size = np.sqrt(np.diag(point.covariance)), effects.shape[1]
    starts = [np.zeros_like(effects)]
    for distance in (-3.0, -1.5, 1.5, 3.0):
        moved = np.repeat(effects[None], size, axis=0)
        moved[np.arange(size), :, np.arange(size)] = (distance * deviations)[:, None]
        starts += list(moved)
    return np.stack(starts, axis=1)


def first_effects(measure: Measure, point: Point, subjects: Ints) -> Floats:
    """0, or for a subject whom the model fails there, as a fast metaboliser's dose may, the best fresh start."""
    effects = np.zeros((len(subjects), len(point.covariance)))
    failed = np.flatnonzero(~np.isfinite(measure(point, subjects, effects, 1).loss))
    if len(failed):
        starts = fresh_starts(point, effects[failed])
        jobs = np.repeat(subjects[failed], starts.shape[1])
        losses = measure(point, jobs, starts.reshape(len(jobs), -1), 1, True).loss.reshape(len(failed), -1)
        effects[failed] = starts[np.arange(len(failed)), (losses + point.penalty(starts)).argmin(1)]
    return effects
