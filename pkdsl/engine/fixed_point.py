"""Finds the limit of x, F(x), F(F(x)), ..., where F maps the states across a whole period of a dose train.

Newton's method alone can converge to a fixed point that is unstable, or that the dose train does not lead to. This
iteration follows the train instead. It skips K periods at a time with the linearization

    F^K(x) ≈ x + (I + M + ... + M^(K-1)) (F(x) - x),

where M is the Jacobian of F, and chooses K by an error estimate. For a large K this is Newton's method.

The limit is not a unique fixed point if F changes with time, or if M has the eigenvalue 1. The train is then integrated
in full from the initial state, with twice the number of periods each time, until the result stops changing.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jax import numpy as jnp

from pkdsl.engine.algebra import product, select
from pkdsl.engine.status import Status, fail_if

_MAX_ITERATIONS = 2000
_MIN_PERIODS = 64  # of a train that is integrated in full, if its result depends on the initial state
_MAX_LEVEL = 27  # K is 2^level, and multiplies the rounding error of a conserved total
_MAX_ERROR = 0.02  # of one extrapolation, relative to the states
_NEWTON_DISTANCE = 0.1  # from the fixed point, relative to the states, within which the largest K is tried at once
_MAX_GROWTH = 1e3  # a diagonal element of M^K beyond this marks an unstable state, and limits K
_MAX_SHRINKAGE = 1e-6  # of a positive state in one extrapolation, so that it stays positive and can regrow
_EXTINCT, _UNBOUNDED = 1e-60, 1e100  # the first is relative to the state's peak
_MAX_DIVERGENT_STEPS = 10  # of the largest K, in which a state sets a new peak
_NEGLIGIBLE_SENSITIVITY = 1e-4  # to the initial state
_ROUNDING_ERROR = 2e-14  # relative, of one period; the extrapolation multiplies it by K


class Evaluation(NamedTuple):
    start: Any
    end: Any  # F(start)
    jacobian: Any
    floor: Any  # added to each state's magnitude in relative errors
    status: Any


class Iteration(NamedTuple):
    count: Any
    is_converged: Any
    is_direct: Any  # whether the train is integrated in full
    period_count: Any  # that F covers
    trial: Any  # the next start, or the limit after convergence
    base: Evaluation  # the latest accepted one
    level: Any
    power_sum: Any  # I + M + ... + M^(K-1), which gave `trial`
    is_absent: Any  # by state: exactly 0 along the train, so that its instability has no effect
    peaks: Any
    divergent_steps: Any
    status: Any


class _PowerSums(NamedTuple):
    level: Any  # at which the doubling stopped
    power: Any  # M^K at that level
    total: Any
    partial: Any  # the sum at the requested level


def create_iteration(initial: Any, period_count: Any, is_direct: Any, status: Any) -> Iteration:
    identity, zero = np.eye(len(initial)), np.float64(0.0)
    base = Evaluation(initial, initial, identity, np.zeros(len(initial)), status)
    is_absent = np.zeros(len(initial), bool)
    return Iteration(
        zero,
        np.False_,
        is_direct,
        period_count,
        initial,
        base,
        zero,
        identity,
        is_absent,
        jnp.abs(initial),
        zero,
        status,
    )


def _apply(matrix: Any, vector: Any) -> Any:
    return product(matrix, vector[:, None])[:, 0]


def _get_diagonal(matrix: Any) -> Any:
    return jnp.sum(matrix * np.eye(len(matrix)), axis=1)


def compute_error_gain(iteration: Iteration) -> Any:
    """Return the factor by which the limit multiplies the integration error of one period."""
    return jnp.max(jnp.abs(_get_diagonal(iteration.power_sum)))


def _has_decayed(power: Any) -> Any:
    return jnp.sum(jnp.abs(power)) < 1e-30


def _find_unstable_states(power: Any) -> Any:
    return ~(jnp.abs(_get_diagonal(power)) <= _MAX_GROWTH)


def _sum_powers(jacobian: Any, requested_level: Any, loop: Callable[..., Any]) -> _PowerSums:
    def should_double(sums: _PowerSums) -> Any:
        return (sums.level < _MAX_LEVEL) & ~_has_decayed(sums.power) & ~jnp.any(_find_unstable_states(sums.power))

    def double(sums: _PowerSums) -> _PowerSums:
        total = sums.total + product(sums.power, sums.total)
        partial = jnp.where(sums.level < requested_level, total, sums.partial)
        return _PowerSums(sums.level + 1, product(sums.power, sums.power), total, partial)

    identity = np.eye(len(jacobian))
    return loop(should_double, double, _PowerSums(np.float64(0.0), jacobian, identity, identity))


def extrapolate(start: Any, end: Any, power_sum: Any) -> Any:
    """Return F^K(`start`) for matrices of column vectors. It is formed from `end`, which may be far below `start`."""
    return end + product(power_sum - np.eye(len(power_sum)), end - start)


def _compute_relative_norm(change: Any, magnitude: Any) -> Any:
    return jnp.max(jnp.where(change == 0, 0.0, jnp.abs(change) / magnitude))


def _is_extrapolation_failure(status: Any) -> Any:
    return (status == Status.STATES_NOT_FINITE) | (status == Status.TOO_MANY_STEPS)


def _estimate_error(iteration: Iteration, evaluation: Evaluation) -> Any:
    """Return the error that the nonlinearity of F caused in the extrapolation to `evaluation.start`."""
    base = iteration.base
    mismatch = evaluation.end - base.end - _apply(base.jacobian, evaluation.start - base.start)
    # A state that decays within a period does not carry an error forward.
    persistence = jnp.minimum(3.0 * jnp.abs(_get_diagonal(base.jacobian)), 1.0)
    magnitude = jnp.maximum(jnp.abs(base.end), jnp.abs(evaluation.end)) + evaluation.floor + 1e-9 * iteration.peaks
    return _compute_relative_norm(0.5 * persistence * _apply(iteration.power_sum, mismatch), magnitude)


def update_extrapolation(
    iteration: Iteration, evaluation: Evaluation, tolerance: Any, is_linear: bool, loop: Callable[..., Any]
) -> Iteration:
    """Accept or reject the latest extrapolation, and propose the next."""
    is_first = iteration.count == 0
    is_accepted, level, base = np.True_, np.float64(_MAX_LEVEL), evaluation
    if not is_linear:
        error = jnp.where(evaluation.status == 0, _estimate_error(iteration, evaluation), np.inf)
        is_fatal = (evaluation.status != 0) & ~_is_extrapolation_failure(evaluation.status)
        is_accepted = (iteration.level == 0) | (error <= _MAX_ERROR) | is_fatal
        increase = jnp.clip(jnp.floor(0.5 * jnp.log2(_MAX_ERROR / error)), 0, 6)
        level = jnp.where(is_accepted, iteration.level + increase, jnp.maximum(iteration.level - 2, 0))
        level = jnp.where(is_first, 0.0, level)
        base = select(is_accepted, evaluation, iteration.base)

    sums = _sum_powers(base.jacobian, level, loop)
    is_unstable = _find_unstable_states(sums.power)
    is_stable = ~jnp.any(is_unstable)
    start, end = base.start[:, None], base.end[:, None]
    limit = extrapolate(start, end, sums.total)[:, 0]
    peaks = jnp.maximum(iteration.peaks, jnp.abs(base.end))
    is_extinct = (jnp.abs(base.start) < _EXTINCT * peaks) & (jnp.abs(limit) <= 1e-3 * jnp.abs(base.start))
    magnitude = jnp.maximum(jnp.abs(base.start), jnp.abs(base.end)) + base.floor
    distance = _compute_relative_norm(jnp.where(is_extinct, 0.0, limit - base.start), magnitude)
    is_converged = ~is_first & is_accepted & is_stable & (distance < tolerance + _ROUNDING_ERROR * 2.0**sums.level)

    power_sum, trial, level = sums.total, limit, jnp.minimum(level, sums.level)
    if not is_linear:
        is_near = is_accepted & is_stable & (distance < _NEWTON_DISTANCE)
        power_sum, level = jnp.where(is_near, sums.total, sums.partial), jnp.where(is_near, sums.level, level)
        trial = extrapolate(start, end, power_sum)[:, 0]
        trial = jnp.where((base.start >= 0) & (base.end >= 0), jnp.maximum(trial, _MAX_SHRINKAGE * base.end), trial)
    trial = jnp.where(is_converged & is_extinct, 0.0, trial)

    is_divergent = is_accepted & (level == _MAX_LEVEL) & jnp.any(peaks > (1.0 + 1e-3) * iteration.peaks)
    divergent_steps = iteration.divergent_steps + is_divergent
    is_unbounded = (divergent_steps > _MAX_DIVERGENT_STEPS) | (jnp.max(peaks) > _UNBOUNDED)
    status = fail_if(base.status, is_unbounded, Status.NO_STEADY_STATE)
    status = fail_if(status, iteration.count >= _MAX_ITERATIONS, Status.STEADY_STATE_NOT_PERIODIC)
    is_absent = (iteration.is_absent | is_unstable) & (base.start == 0) & (base.end == 0)
    # With the eigenvalue 1 the limit depends on the whole path, which only a linear extrapolation follows exactly.
    is_direct = is_converged & ~_has_decayed(sums.power) & (not is_linear)
    count, period_count = iteration.count + 1, iteration.period_count
    return Iteration(
        count,
        is_converged,
        is_direct,
        period_count,
        trial,
        base,
        level,
        power_sum,
        is_absent,
        peaks,
        divergent_steps,
        status,
    )


def update_direct(
    iteration: Iteration, evaluation: Evaluation, tolerance: Any, max_period_count: Any, failure: Any
) -> Iteration:
    """Compare a train from the initial state with the one of half its length. `failure` is the status to report."""
    previous, end = iteration.base, evaluation.end
    peaks = jnp.maximum(iteration.peaks, jnp.abs(end))
    is_extinct = jnp.abs(end) < _EXTINCT * peaks
    change = jnp.where(is_extinct, 0.0, end - previous.end)
    distance = _compute_relative_norm(change, jnp.abs(end) + evaluation.floor)
    sensitivity = _get_diagonal(evaluation.jacobian)
    is_insensitive = jnp.all(jnp.abs(sensitivity) < _NEGLIGIBLE_SENSITIVITY)
    is_sensitivity_constant = jnp.all(jnp.abs(sensitivity - _get_diagonal(previous.jacobian)) < _NEGLIGIBLE_SENSITIVITY)
    is_long_enough = is_insensitive | (is_sensitivity_constant & (iteration.period_count >= _MIN_PERIODS))
    is_converged = (iteration.count > 0) & (distance < tolerance) & is_long_enough

    has_failed = _is_extrapolation_failure(evaluation.status) | (
        ~is_converged & (iteration.period_count >= max_period_count)
    )
    return iteration._replace(
        count=iteration.count + 1,
        is_converged=is_converged,
        period_count=jnp.where(is_converged, 1.0, 2.0) * iteration.period_count,
        trial=jnp.where(is_converged, end, iteration.trial),
        base=evaluation,
        is_absent=(iteration.is_absent | _find_unstable_states(evaluation.jacobian)) & (peaks == 0),
        peaks=peaks,
        status=jnp.where(has_failed, failure, evaluation.status),
    )
