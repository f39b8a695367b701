"""The ODE solver's tolerances, and the state that its step size controller keeps between segments."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from jax import numpy as jnp

from pkdsl.compiler.program import Dynamics
from pkdsl.engine.tableaux import Method

# While a state rises from 0, its absolute tolerance is atol times this fraction of the smallest dose or initial value.
_RISING_FRACTION = 1e-9
_PASSIVE_RTOL = 1e-2  # for a negligible passive state; it still decays and keeps its sign
# rtol is divided by these factors. An error in a sensitive state shifts a threshold crossing, and the jump in the
# derivatives multiplies that shift. Far below a state's peak, the errors of many steps add up.
_SENSITIVE_TIGHTENING = 100.0
_DEEP_FRACTION, _EXPLICIT_DEEP_TIGHTENING, _IMPLICIT_DEEP_TIGHTENING = 1e-6, 10.0, 50.0
MIN_RTOL = 1e-14
UNDERFLOW = 1e-280  # smaller magnitudes are set to 0
# Closed-form states are sums of exponentials, whose features widen in proportion to the time since they started. A
# nonlinear function of one can peak at any level of its decline, so a step also spans a bounded number of time
# constants until the exponential is negligible.
_INITIAL_TIME_CONSTANTS, _AGES_PER_STEP = 3.0, 2.0
_MAX_TIME_CONSTANTS, _NEGLIGIBLE_TIME_CONSTANTS = 10.0, 50.0


class Tolerances(NamedTuple):
    rtol: Any
    atol: Any
    max_steps: Any  # between two events
    stiff_steps: Any  # limited by stability, in one subject, before an explicit method gives up


class StepControllerState(NamedTuple):
    step: Any  # 0 after a discontinuity, when the previous step size is no guide
    age: Any  # the time since the latest discontinuity in a state, an inflow or a covariate
    peaks: Any  # the largest magnitude of each integrated state
    amount_scale: Any  # the smallest nonzero initial value or dose, and at most 1
    stiff_steps: Any

    @classmethod
    def create(cls, state_count: int) -> StepControllerState:
        zero = np.float64(0.0)
        return cls(zero, zero, np.zeros(state_count), np.float64(1.0), zero)

    def restart(self, condition: Any) -> StepControllerState:
        return self._replace(step=jnp.where(condition, 0.0, self.step), age=jnp.where(condition, 0.0, self.age))

    def include_amounts(self, amounts: Iterable[Any]) -> StepControllerState:
        scale = self.amount_scale
        for amount in amounts:
            scale = jnp.where((amount != 0) & (jnp.abs(amount) < scale), jnp.abs(amount), scale)
        return self._replace(amount_scale=scale)

    def compute_transient_step_limit(self, rate: Any) -> Any:
        """Return the longest step that resolves the term exp(`rate` · t) of the closed-form states."""
        time_constant = 1.0 / jnp.abs(rate)
        limit = _INITIAL_TIME_CONSTANTS * time_constant + _AGES_PER_STEP * self.age
        is_negligible = self.age > _NEGLIGIBLE_TIME_CONSTANTS * time_constant
        return jnp.where(is_negligible, limit, jnp.minimum(limit, _MAX_TIME_CONSTANTS * time_constant))


class StepTolerances(NamedTuple):
    """Each state's tolerances for one step."""

    relative: Any
    absolute: Any
    max_absolute: Any  # up to which rounding noise may raise `absolute`

    def compute_error_scale(self, start: Any, end: Any, noise: Any) -> Any:
        """Return the permitted error of each packed coefficient. A derivative may have the error of its value."""
        absolute = jnp.fmax(self.absolute, jnp.minimum(noise, self.max_absolute))
        magnitude = jnp.maximum(jnp.abs(start), jnp.abs(end))
        return absolute[:, None] + self.relative[:, None] * jnp.maximum(magnitude, magnitude[:, :1])


def compute_step_tolerances(
    dynamics: Dynamics,
    method: Method,
    tolerances: Tolerances,
    controller: StepControllerState,
    values: Any,
    is_minimal_step: Any,
) -> StepTolerances:
    """Return the tolerances for a step that starts from `values`.

    The absolute tolerance falls in proportion to the state, because a state that regrows or is observed on a
    logarithmic scale needs relative accuracy at every magnitude. No step has relative accuracy on a state that starts
    to rise like a high power of time, so the tolerance does not fall at a value of 0, or for a minimal step.
    """
    smallest_scale = _RISING_FRACTION * controller.amount_scale
    magnitudes = jnp.abs(values)
    peaks = jnp.maximum(controller.peaks, magnitudes)
    fractions = jnp.where(magnitudes > 0, magnitudes / peaks, 1.0)
    at_peak = tolerances.atol * jnp.clip(peaks, smallest_scale, 1.0)
    absolute = at_peak * fractions
    if dynamics.passive:
        is_passive = np.isin(dynamics.ode, dynamics.passive)
        absolute = jnp.clip(is_passive * _PASSIVE_RTOL * magnitudes, absolute, at_peak)
    absolute = jnp.where(
        is_minimal_step, at_peak, jnp.where(magnitudes > 0, absolute, tolerances.atol * smallest_scale)
    )
    tightening = np.where(np.isin(dynamics.ode, dynamics.sensitive), _SENSITIVE_TIGHTENING, 1.0)
    deep_tightening = np.maximum(
        tightening, _IMPLICIT_DEEP_TIGHTENING if method.diagonal else _EXPLICIT_DEEP_TIGHTENING
    )
    relative = tolerances.rtol / jnp.where(fractions < _DEEP_FRACTION, deep_tightening, tightening)
    return StepTolerances(jnp.maximum(relative, MIN_RTOL), absolute, at_peak)
