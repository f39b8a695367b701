"""Minimises an objective that has a network's weights, by Levenberg and Marquardt's damped scoring.

Many sets of weights give the same function, and the best may lie at infinity. So the information is
singular, Newton's decrement says nothing, and the search ends when the objective has stopped falling.
"""

from collections.abc import Callable

import numpy as np

from pkdsl.estimate.objective import Evaluation, Objective
from pkdsl.estimate.optimiser import Optimum, minimise, step_within

_WINDOW, _SETTLED = 10, 0.05  # iterations, and the gain in log likelihood over them
_EM_STEPS = 4
_TRIES = 12
_LEAST_DAMPING = 1e-2


def _train(
    objective: Objective, current: Evaluation, limit: int, observe: Callable[[int, Evaluation], None]
) -> Optimum:
    domains, values = objective.problem.domains, []
    damping = max(1.0, 0.1 * np.abs(current.gradient * domains.reach(current.point.free, current.point.natural)).max())
    for iteration in range(limit + 1):
        observe(iteration, current)
        values.append(current.value)
        point, gradient, trial = current.point, current.gradient, None
        settled = len(values) > _WINDOW and values[-1 - _WINDOW] - values[-1] < _SETTLED
        reach, metric = domains.reach(point.free, point.natural), current.information
        metric = metric + 0.3**iteration * current.complete_information if iteration < _EM_STEPS else metric
        for _ in range(0 if settled or iteration == limit else _TRIES):
            step = step_within(metric + np.diag(damping / reach**2), gradient, -reach, reach, point.weights)
            promised = -float(gradient @ step + 0.5 * step @ metric @ step)
            trial = objective.attempt(point.free + step, current)
            if trial is not None and trial.value < current.value and np.isfinite(trial.gradient).all():
                agreement = (current.value - trial.value) / promised
                damping = max(damping * max(0.25, 1 - (2 * min(agreement, 1.0) - 1) ** 3), _LEAST_DAMPING)
                break
            trial, damping = None, 4.0 * damping
        if trial is None and not settled and iteration == limit:
            break
        if trial is None and (trial := objective.explore(current)) is None:
            stuck = not settled and (iteration == 0 or not np.isfinite(gradient).all())
            return Optimum(current, iteration, not stuck, "no step improves on these weights" if stuck else None)
        current = trial
    return Optimum(current, limit, False, f"the objective was still falling after {limit} iterations")


def optimise(
    objective: Objective,
    start: Evaluation,
    limit: int,
    observe: Callable[[int, Evaluation], None] = lambda *_: None,
    warm: bool = False,
) -> Optimum:
    """By the search that suits the problem."""
    if objective.problem.networks:
        return _train(objective, start, limit, observe)
    return minimise(objective, start, limit, observe, warm=warm)
