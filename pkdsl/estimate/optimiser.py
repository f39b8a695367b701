"""Minimises an objective: a few EM steps, then Fisher scoring with BFGS corrections, each step within reach.

A general-purpose optimiser knows neither the information matrix nor how far a variance may safely move, and
one that lets a variance collapse early reports success at the wrong optimum.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pkdsl.data.population import Floats, Ints
from pkdsl.estimate.objective import Evaluation, Objective

_TOLERANCE = 1e-6  # gain in log likelihood that Newton's step may still promise
_NOISE = 1e-3  # of the objective; smaller gains are judged by the gradient
_EM_STEPS = 4
_SECANT_PAIRS = 12
_EXPLORE_EVERY = 15


@dataclass(frozen=True)
class Optimum:
    evaluation: Evaluation
    iterations: int
    converged: bool
    warning: str | None = None


def newton_in_box(metric: Floats, gradient: Floats, low: Floats, high: Floats) -> Floats:
    """Minimises the quadratic within the box, by an active set. The metric may be singular."""
    scale = np.sqrt(np.maximum(np.diag(metric), 1e-200))
    metric = metric / np.outer(scale, scale) + 1e-10 * np.eye(len(scale))
    gradient, low, high = gradient / scale, low * scale, high * scale
    step, held = np.zeros(len(scale)), np.zeros(len(scale), bool)
    for _ in range(4 * len(scale)):
        move = np.zeros(len(scale))
        move[~held] = -np.linalg.solve(metric[~held][:, ~held], (gradient + metric @ step)[~held])
        room = np.where(move != 0, (np.where(move > 0, high, low) - step) / move, np.inf)
        blocked = np.argmin(room)
        step = np.clip(step + min(1.0, room[blocked]) * move, low, high)
        if room[blocked] < 1:
            step[blocked], held[blocked] = (high if move[blocked] > 0 else low)[blocked], True
            continue
        pull = (gradient + metric @ step) * np.where(step >= high, 1.0, -1.0) * held * (low < high)
        if pull.max() <= 1e-9:
            break
        held[np.argmax(pull)] = False
    return step / scale


def step_within(metric: Floats, gradient: Floats, low: Floats, high: Floats, weights: Ints) -> Floats:
    """Weights are too many for an active set, so where one would leave the box the whole step is shortened."""
    loose = np.isin(np.arange(len(low)), weights) & (low < high)
    step = newton_in_box(metric, gradient, np.where(loose, -np.inf, low), np.where(loose, np.inf, high))
    return step / np.max(np.abs(step[loose]) / high[loose], initial=1.0)


def gain_within(metric: Floats, gradient: Floats, reach: Floats, weights: Ints) -> float:
    step = step_within(metric, gradient, -reach, reach, weights)
    return -float(gradient @ step + 0.5 * step @ metric @ step)


def promised_gain(at: Evaluation) -> float:
    """Of one step of Fisher scoring."""
    return gain_within(
        at.information, at.gradient, at.problem.domains.reach(at.point.free, at.point.natural), at.point.weights
    )


class _Search:
    def __init__(self, objective: Objective, current: Evaluation, warm: bool) -> None:
        self.objective, self.current = objective, current
        self.domains = objective.problem.domains
        self.pairs: deque[tuple[Floats, Floats]] = deque(maxlen=_SECANT_PAIRS)
        self.em_steps = 0 if warm else _EM_STEPS
        self.trust = 1.0

    def metric(self) -> Floats:
        metric = self.current.information
        if self.em_steps:
            return metric + self.current.complete_information * 0.3 ** (_EM_STEPS - self.em_steps)
        for step, change in self.pairs:
            image = metric @ step
            if (assumed := step @ image) > 0:
                metric = metric + np.outer(change, change) / (step @ change) - np.outer(image, image) / assumed
        return metric

    def propose(self, trust: float) -> tuple[Floats, float, bool]:
        """The step, its predicted gain, and whether it is pulling some parameter back from a bound."""
        point, gradient, metric = self.current.point, self.current.gradient, self.metric()
        reach, outward = (trust * self.domains.reach(point.free, point.natural), self.domains.outward(point.free))
        # Near enough to its bound: going on would gain nothing, and in the end overflow.
        spent = (np.abs(gradient) * reach < 0.1 * _TOLERANCE) & (np.diag(self.current.information) * reach**2 < 1e-6)
        low, high = np.where(spent & (outward < 0), 0.0, -reach), np.where(spent & (outward > 0), 0.0, reach)
        step = newton_in_box(metric, gradient, low, high)
        eager = gradient**2 > 1e-3 * np.diag(self.current.information)
        returning = (step * outward < -0.5 * reach) & (gradient * outward > 0) & eager
        return step, -float(gradient @ step + 0.5 * step @ metric @ step), bool(returning.any())

    def move(self, step: Floats) -> bool:
        """Backtracks along the step. False if nothing along it is better."""
        current, share = self.current, 1.0
        slope = -current.gradient @ step
        for _ in range(8):
            trial = self.objective.attempt(current.point.free + share * step, current)
            gain = -np.inf if trial is None else current.value - trial.value
            if trial is not None and gain > -_NOISE and np.isfinite(trial.gradient).all():
                flattened = abs(trial.gradient @ step) < 0.9 * slope
                if gain > 1e-4 * share * slope or (share * slope < _NOISE and flattened):
                    self._learn(share * step, trial.gradient - current.gradient)
                    self.current, self.trust = (trial, np.clip(self.trust * (2.0 if share == 1 else 0.5), 0.05, 1.0))
                    return True
            share *= np.clip(0.5 * share * slope / (share * slope - gain), 0.1, 0.5)
            if share * slope < _TOLERANCE:
                break
        return False

    def _learn(self, step: Floats, change: Floats) -> None:
        point = self.current.point
        # A long step says more about the curvature where it began than where it ended.
        if np.abs(step / self.domains.reach(point.free, point.natural)).max() > 0.5:
            self.pairs.clear()
        elif step @ change > 0.05 * step @ self.current.information @ step:
            self.pairs.append((step, change))

    def poll(self) -> bool:
        """Tries each coordinate and each principal axis: at a kink or a jump the gradient cannot be believed."""
        current, point = self.current, self.current.point
        reach = self.domains.reach(point.free, point.natural)
        metric = current.information + np.diag(1.0 / reach**2)
        directions = np.vstack([np.diag(np.diag(metric) ** -0.5), np.linalg.inv(np.linalg.cholesky(metric))])
        for size in (0.5, 0.05):
            for direction in directions:
                downhill = -np.sign(self.current.gradient @ direction) * size * direction
                trial = self.objective.attempt(self.current.point.free + downhill, self.current)
                if trial is not None and trial.value < self.current.value - _NOISE:
                    self.current = trial
        return self.current.value < current.value - 10 * _NOISE

    def explore(self) -> bool:
        if better := self.objective.explore(self.current):
            self.current = better
        return better is not None


def minimise(
    objective: Objective,
    start: Evaluation,
    max_iterations: int,
    observe: Callable[[int, Evaluation], None] = lambda *_: None,
    *,
    warm: bool = False,
) -> Optimum:
    """`observe` sees each accepted point. A `warm` start is near the optimum, and needs no EM steps."""
    search = _Search(objective, start, warm)
    if not len(start.point.free):
        search.explore()
        return Optimum(search.current, 0, True)
    for iteration in range(max_iterations + 1):
        observe(iteration, search.current)
        step, gain, returning = search.propose(search.trust)
        if search.em_steps and gain < 0.5:
            search.em_steps = 0
            step, gain, returning = search.propose(search.trust)
        if gain < _TOLERANCE and not returning:
            search.pairs.clear()  # the verdict must not rest on a curvature that is too high
            step, gain, returning = search.propose(1.0)
            if gain < 10 * _TOLERANCE and not returning:
                if not search.explore():
                    return Optimum(search.current, iteration, True)
                continue
        if iteration == max_iterations:
            break
        if search.move(step):
            search.em_steps = max(search.em_steps - 1, 0)
            if iteration % _EXPLORE_EVERY == _EXPLORE_EVERY - 1:
                search.explore()
        elif search.pairs or search.em_steps:
            search.pairs.clear()
            search.em_steps = 0
        elif not search.explore():
            if gain < _NOISE:
                return Optimum(search.current, iteration, True)
            if not search.poll():
                return _at_a_kink(search, iteration, gain)
    return Optimum(search.current, max_iterations, False, f"no optimum was reached in {max_iterations} iterations")


def _at_a_kink(search: _Search, iteration: int, gain: float) -> Optimum:
    if gain > 1.0:
        message = "the search stopped where the objective jumps or cannot be evaluated, short of an optimum"
        return Optimum(search.current, iteration, False, f"{message}; try other starting values")
    message = "the objective has a kink or a jump at the optimum, as a lag time can give; no nearby point is better"
    return Optimum(search.current, iteration, True, message)
