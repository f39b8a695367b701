"""Adam (Kingma and Ba 2015) on minibatches of subjects, for tables on which a whole pass per step is too slow."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import jax
import numpy as np

from pkdsl.data.population import Floats, Ints
from pkdsl.errors import SolveError
from pkdsl.estimate.methods import approximate_method, objective_for
from pkdsl.estimate.objective import Evaluation, Objective
from pkdsl.estimate.optimiser import Optimum
from pkdsl.estimate.options import FitOptions

_LEARNING_RATE, _BATCH_SIZE, _CLIP, _EPOCHS = 0.03, 32, 10.0, 1000
_PATIENT_STEPS, _PATIENT_EPOCHS = 50, 3  # without a gain, after which the learning rate is cut
_GAIN = 0.05  # in log likelihood
_CUT, _CUTS = 0.3, 3


@cache
def _optimiser() -> tuple[Callable[..., Any], Callable[..., Any]]:
    import optax

    adam = optax.scale_by_adam(b2=0.99)

    def update(gradient: Any, state: Any, clip: Any) -> Any:
        return adam.update(optax.clip_by_global_norm(clip).update(gradient, optax.EmptyState())[0], state)

    def begin(x: Floats) -> Any:
        return optax.ScaleByAdamState(np.int32(0), np.zeros_like(x), np.zeros_like(x))

    return begin, jax.jit(update)


def batch_size(options: FitOptions, subjects: int) -> int:
    """At most the one asked for, and as even as can be."""
    return math.ceil(subjects / math.ceil(subjects / (options.batch_size or _BATCH_SIZE)))


def descend_by_adam(
    x: Floats,
    subjects: int,
    gradient: Callable[[Floats, Ints], Floats],
    value: Callable[[Floats, int], float],
    reach_at: Callable[[Floats], Floats],
    options: FitOptions,
    rng: np.random.Generator,
) -> tuple[Floats, int, str | None]:
    """The best point, the epochs taken, and why it has not converged. Steps are in units of each coordinate's reach.

    `gradient` is per subject, over some of them. `value` is over all, at the end of each epoch.
    """
    rate, epochs = (
        options.learning_rate or _LEARNING_RATE,
        _EPOCHS if options.max_iterations is None else options.max_iterations,
    )
    batches = math.ceil(subjects / batch_size(options, subjects))
    patience, (begin, update) = max(_PATIENT_EPOCHS, _PATIENT_STEPS // batches), _optimiser()
    best, state, waited, cuts = x, begin(x), 0, 0
    first = least = mark = value(x, 0)
    for epoch in range(1, epochs + 1):
        reach = reach_at(x)
        try:
            for members in map(np.sort, np.array_split(rng.permutation(subjects), batches)):
                direction, state = update(reach * gradient(x, members), state, options.clip or _CLIP)
                x = x - rate * reach * np.asarray(direction)
            reached = value(x, epoch)
        except SolveError, np.linalg.LinAlgError:
            reached = math.inf
        best, least = (x, reached) if reached < least else (best, least)
        mark, waited = (least, 0) if least < mark - _GAIN else (mark, waited + 1)
        if waited >= patience or not np.isfinite(reached):
            x, state, rate, waited = best, begin(x), _CUT * rate, 0
            if (cuts := cuts + np.isfinite(reached)) > _CUTS:
                return best, epoch, None if least < first else "no step of Adam improved on the start"
    return best, epochs, f"the objective was still falling after {epochs} epochs"


def run_adam(
    objective: Objective,
    start: Evaluation,
    observe: Callable[[int, Evaluation], None],
    options: FitOptions,
    rng: np.random.Generator,
) -> Optimum:
    problem, best, latest = objective.problem, start, start

    def gradient(free: Floats, members: Ints) -> Floats:
        at = latest
        if len(members) < problem.size or (free != latest.point.free).any():
            part = objective_for(approximate_method(problem.program), problem.on(problem.subjects[members]))
            at = part.from_effects(part.problem.at(free), latest.effects[members])
        return at.scores.mean(0) + at.prior[1] / problem.size

    def value(free: Floats, epoch: int) -> float:
        nonlocal best, latest
        observe(epoch, latest := objective.at(problem.at(free), latest) if epoch else start)
        best = min(best, latest, key=lambda evaluation: evaluation.value)
        return latest.value

    def reach(free: Floats) -> Floats:
        return problem.domains.reach(free, problem.start)

    _, epochs, warning = descend_by_adam(start.point.free, problem.size, gradient, value, reach, options, rng)
    return Optimum(best, epochs, not warning, warning)
