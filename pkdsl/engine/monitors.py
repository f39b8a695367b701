"""Checks that a proposed step skips no threshold crossing and no pulse.

Each rule takes the Bernstein coefficients of a monitored argument over the step, and returns a severity: the factor
by which the step is too long. A step with a severity above 1 is repeated with a smaller size.
"""

from functools import reduce
from itertools import pairwise
from typing import Any

from jax import numpy as jnp

from pkdsl.compiler.program import MAX_UNMONITORED_EXPONENT, Monitor
from pkdsl.engine.interpolation import compute_bernstein_coefficients, compute_bounds
from pkdsl.engine.step_control import UNDERFLOW

ROUNDING_ERROR = 3e-13  # of a Bernstein coefficient, relative to the magnitude of the function's terms
# An event function must stay this fraction of its range away from 0, which covers the interpolation error.
_CLEARANCE = 0.02
_MAX_TRANSITION_RANGE = 4.0  # of the argument of exp or a sigmoid near 0
_SATURATED_ARGUMENT = 750.0  # beyond which these functions are constant in floating point
_MAX_PHASE_RANGE = 2.0  # radians
_MAX_LOG_RANGE = 3.0  # of a denominator
_MAX_LOG_PEAK = 2.0  # of a power, above its values at the ends of the step
_NEGLIGIBLE_LOG = 30.0
_UNRESOLVED, _RESOLVED = 2.5, 0.2  # severities for rules that have no proportional measure


def _assess_event(coefficients: list[Any], magnitude: Any) -> Any:
    """An event function must be monotone or clear of 0, so that its sign at the end tells whether it has a root."""
    rounding = ROUNDING_ERROR * magnitude
    differences = [following - previous for previous, following in pairwise(coefficients)]
    is_monotone = (reduce(jnp.minimum, differences) >= -rounding) | (reduce(jnp.maximum, differences) <= rounding)
    low, high = compute_bounds(coefficients)
    is_clear = (reduce(jnp.minimum, coefficients[1:-1]) >= _CLEARANCE * (high - low)) & (coefficients[-1] >= 0)
    return jnp.where(is_monotone | is_clear, _RESOLVED, _UNRESOLVED)


def _assess_transition(coefficients: list[Any], _: Any) -> Any:
    """The argument of exp or a sigmoid may move farther the farther it stays from 0."""
    low, high = compute_bounds(coefficients)
    distance = jnp.maximum(jnp.maximum(low, -high), 0.0)
    return jnp.where(distance > _SATURATED_ARGUMENT, 0.0, (high - low) / (_MAX_TRANSITION_RANGE + distance))


def _assess_oscillation(coefficients: list[Any], _: Any) -> Any:
    low, high = compute_bounds(coefficients)
    return (high - low) / _MAX_PHASE_RANGE


def _assess_singularity(coefficients: list[Any], _: Any) -> Any:
    """A denominator, or the argument of a root or logarithm, changes by a bounded factor unless it reaches 0."""
    sign = jnp.sign(coefficients[0])
    low, high = compute_bounds([sign * coefficient for coefficient in coefficients])
    severity = jnp.where(low > 0, jnp.log(high / low) / _MAX_LOG_RANGE, _UNRESOLVED)
    return jnp.where(sign * coefficients[-1] > 0, severity, 0.0)


def _assess_power(coefficients: list[Any], exponent: Any) -> Any:
    """A high power is exp(exponent · log(base)), and must not peak far above its values at the ends of the step."""
    low, high = compute_bounds([jnp.abs(coefficient) for coefficient in coefficients])
    end_low, end_high = compute_bounds([jnp.abs(coefficients[0]), jnp.abs(coefficients[-1])])
    log_low, log_high = compute_bounds([exponent * jnp.log(low), exponent * jnp.log(high)])
    log_end = exponent * jnp.log(jnp.where(exponent > 0, end_high, end_low))
    log_bounds = [jnp.clip(bound, -_NEGLIGIBLE_LOG, _NEGLIGIBLE_LOG) for bound in (log_low, log_high)]
    severity = jnp.where(log_high - log_end > _MAX_LOG_PEAK, _UNRESOLVED, _assess_transition(log_bounds, None))
    return jnp.where(jnp.abs(exponent) > MAX_UNMONITORED_EXPONENT, severity, 0.0)


_RULES = {
    "event": _assess_event,
    "transition": _assess_transition,
    "oscillation": _assess_oscillation,
    "singularity": _assess_singularity,
    "power": _assess_power,
}


def compute_step_severity(monitors: tuple[Monitor, ...], samples: dict[str, Any]) -> Any:
    """Return the largest severity. `samples` has each monitor's argument and scale at the interpolation nodes."""
    severities = []
    for kind, rule in _RULES.items():
        arguments = [samples[monitor.argument] for monitor in monitors if monitor.kind == kind]
        if not arguments:
            continue
        # The nodes next to the ends, where a scale is finite.
        scales = [jnp.fmax(samples[m.scale][1], samples[m.scale][-2]) for m in monitors if m.kind == kind]
        scales = [jnp.broadcast_to(scale, x.shape[1:]) for scale, x in zip(scales, arguments, strict=True)]
        coefficients = compute_bernstein_coefficients(jnp.concatenate(arguments, axis=1))
        severity = rule(coefficients, jnp.concatenate(scales))
        # An undefined argument belongs to an inactive branch, and one near underflow is noise.
        low, high = compute_bounds(coefficients)
        is_meaningful = jnp.isfinite(high - low) & (jnp.maximum(high, -low) > UNDERFLOW)
        severities.append(jnp.where(is_meaningful & (severity > 0), severity, 0.0))
    return jnp.max(jnp.concatenate(severities))
