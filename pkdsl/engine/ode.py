"""Integrates the ODE states over one segment with adaptive steps, stopping wherever a condition changes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import lax
from jax import numpy as jnp

from pkdsl.engine.algebra import select
from pkdsl.engine.crossings import ROOT_OFFSET, RootSearch, continue_root_search, start_root_search, start_tied_search
from pkdsl.engine.interpolation import sample_step
from pkdsl.engine.lanes import Lanes
from pkdsl.engine.monitors import compute_step_severity
from pkdsl.engine.runge_kutta import Step, take_step
from pkdsl.engine.segment import Modes, Segment
from pkdsl.engine.status import Status, fail_if
from pkdsl.engine.step_control import UNDERFLOW, StepControllerState, Tolerances, compute_step_tolerances
from pkdsl.engine.tableaux import Method
from pkdsl.stats.jets import Jet, Value, add, multiply, value_of, where

# A step is minimal below these fractions of the segment's span and of the clock time. Monitors cannot reject it.
_MINIMAL_SPAN_FRACTION, _MINIMAL_TIME_FRACTION = 1e-10, 1e-12
_INITIAL_SPAN_FRACTION = 1e-2
_SAFETY_FACTOR, _MIN_FACTOR, _MAX_FACTOR = 0.9, 0.2, 10.0
_OVERSHOOT_FACTOR = 100.0  # by which one state's error can exceed its tolerance in a step that passes the error norm


class _Progress(NamedTuple):
    is_finished: Any
    step_count: Any
    elapsed: Value
    states: Any  # packed
    modes: Modes  # of the previous attempt; empty unless ties are separated
    controller: StepControllerState
    search: RootSearch | None  # None if the equations have no condition
    status: Any


@dataclass(frozen=True)
class Integrator:
    segment: Segment
    method: Method
    lanes: Lanes
    tolerances: Tolerances
    loop: Callable[..., Any]

    @property
    def _separates_ties(self) -> bool:
        return self.lanes.count > 0 and len(self.segment.dynamics.switches) > 1

    def _evaluate_modes(self, elapsed: Value, states: Any, tied: tuple[Modes, Any] | None = None) -> Modes:
        """Return the outcome of each condition. `tied` has earlier outcomes, and a mask of those that remain."""
        dynamics = self.segment.dynamics
        if not dynamics.switches:
            return {}
        scope = self.segment.drop_derivatives().bind_time(value_of(elapsed), {}).scope
        scope = scope.bind(dict(zip(dynamics.ode, states[:, 0], strict=True)))
        # Inner conditions come first, so each sees the final outcomes of those that it contains.
        for index, switch in enumerate(dynamics.switches):
            scope = scope.hoist([switch.mode])
            if tied:
                scope = scope.bind({switch.mode: jnp.where(tied[1][index], tied[0][switch.mode], scope[switch.mode])})
        return {switch.mode: scope[switch.mode] for switch in dynamics.switches}

    def _propose_length(self, progress: _Progress) -> tuple[Value, Any]:
        """Return the length of the next step, and whether it ends the segment."""
        segment, controller = self.segment, progress.controller
        size = controller.step
        if segment.transit:
            size = jnp.minimum(size, segment.transit.max_step)
        for rate in segment.scope.evaluate(segment.dynamics.driving_rates):
            size = jnp.fmin(size, lax.stop_gradient(controller.compute_transient_step_limit(value_of(rate))))
        remaining = add(segment.span, multiply(progress.elapsed, -1.0))
        is_last = value_of(remaining) <= 1.01 * size
        # Each step takes its fraction of the span's derivatives, which are those of a lag or a duration.
        length = multiply(remaining, jnp.where(is_last, 1.0, size / value_of(remaining)))
        if progress.search:
            length = where(progress.search.is_active, progress.search.length, length)
        return length, is_last

    def _inspect_step(self, progress: _Progress, modes: Modes, size: Any, step: Step) -> tuple[Any, RootSearch | None]:
        """Return the monitors' severity for `step`, and the root search that it starts or continues."""
        segment, dynamics, search = self.segment, self.segment.dynamics, progress.search
        if not dynamics.monitors:
            return np.float64(0.0), None

        def inspect_new_step() -> tuple[Any, RootSearch | None]:
            names = [name for monitor in dynamics.monitors for name in (monitor.argument, monitor.scale)]
            samples = sample_step(segment, modes, names, value_of(progress.elapsed), size, progress.states[:, 0], step)
            severity = compute_step_severity(dynamics.monitors, samples)
            return severity, start_root_search(dynamics.switches, self.lanes, samples, size) if search else None

        def inspect_trial_step() -> tuple[Any, RootSearch | None]:
            assert search
            return np.float64(0.0), continue_root_search(search, segment, self.lanes, modes, progress.elapsed, step)

        return lax.cond(search.is_active, inspect_trial_step, inspect_new_step) if search else inspect_new_step()

    def _compute_step_factor(self, error: Any, severity: Any) -> Any:
        factor = jnp.minimum(jnp.exp(-jnp.log(error) / self.method.order), 1.0 / severity)
        return jnp.where(factor > 0, jnp.clip(_SAFETY_FACTOR * factor, _MIN_FACTOR, _MAX_FACTOR), _MIN_FACTOR)

    def _attempt_step(self, progress: _Progress) -> _Progress:
        segment, tolerances, dynamics = self.segment, self.tolerances, self.segment.dynamics
        _, step_count, elapsed, states, previous_modes, controller, search, status = progress
        span, values = value_of(segment.span), states[:, 0]
        tied = None
        if search and self._separates_ties:
            tied = (previous_modes, search.is_active & search.is_tied & search.is_crossed)
        modes = self._evaluate_modes(elapsed, states, tied)
        length, is_last = self._propose_length(progress)
        size = jnp.abs(value_of(length))
        time = value_of(segment.start) + value_of(elapsed)
        is_minimal = controller.step <= _MINIMAL_SPAN_FRACTION * span + _MINIMAL_TIME_FRACTION * jnp.abs(time)
        step_tolerances = compute_step_tolerances(dynamics, self.method, tolerances, controller, values, is_minimal)

        step = take_step(self.method, self.lanes, segment, modes, elapsed, length, states, step_tolerances)
        is_crossing = search.is_active if search else np.False_
        severity, search = self._inspect_step(progress, modes, value_of(length), step)
        severity = jnp.where(is_minimal, 0.0, severity)
        is_accepted = (step.error <= 1.0) & (severity <= 1.0)
        next_size = lax.stop_gradient(size * self._compute_step_factor(step.error, severity))
        next_size = jnp.where(is_accepted & is_last, jnp.maximum(next_size, controller.step), next_size)
        if search:
            # A trial step of a root search is part of a step that has passed the tests.
            is_accepted |= is_crossing
            search = search._replace(is_active=search.is_active & is_accepted & (value_of(length) > 0))
            is_accepted &= ~search.is_active
            is_last &= ~is_crossing
            next_size = jnp.where(is_crossing, controller.step, next_size)
            if tied:
                search = select(is_accepted & is_crossing, start_tied_search(search, self.lanes), search)

        # The equations can be undefined just past a boundary, as sqrt(x) is past x = 0. An Euler step crosses it.
        euler = states + step.first_increment
        is_forced = is_minimal & ~is_crossing & jnp.isnan(step.error) & jnp.isfinite(jnp.sum(euler))
        is_accepted |= is_forced
        next_size = jnp.where(is_forced, controller.step * _MAX_FACTOR, next_size)
        result = jnp.where(is_forced, euler, step.states)
        result = _round_to_zero(values, result, step.first_increment[:, 0], step_tolerances.absolute)

        elapsed, states = select(is_accepted, (add(elapsed, length), result), (elapsed, states))
        controller = controller._replace(
            step=next_size,
            age=controller.age + jnp.where(is_accepted, size, 0.0),
            peaks=jnp.maximum(controller.peaks, jnp.abs(states[:, 0])),
            stiff_steps=controller.stiff_steps + (is_accepted & step.stiff),
        )
        status = fail_if(status, controller.stiff_steps > tolerances.stiff_steps, Status.STIFF)
        is_stalled = ~is_accepted & ~(next_size > 1e-15 * value_of(elapsed) + 1e-30 * span)
        status = fail_if(status, is_stalled, Status.STATES_NOT_FINITE)
        status = fail_if(status, step_count >= tolerances.max_steps, Status.TOO_MANY_STEPS)
        return _Progress(
            is_accepted & is_last, step_count + 1, elapsed, states, modes if tied else {}, controller, search, status
        )

    def integrate(
        self, start: list[Value], controller: StepControllerState, status: Any
    ) -> tuple[list[Value], StepControllerState, Any]:
        lanes, span, switches = self.lanes, self.segment.span, self.segment.dynamics.switches
        elapsed = lanes.lift(0.0) if switches or isinstance(span, Jet) else np.float64(0.0)
        is_empty = jnp.all(lanes.pack([span]) == 0) if isinstance(span, Jet) else span == 0
        states = lanes.pack(start)
        controller = controller._replace(
            step=jnp.where(controller.step > 0, controller.step, _INITIAL_SPAN_FRACTION * jnp.abs(value_of(span)))
        )
        search = RootSearch.create(lanes, len(switches)) if switches else None
        modes = {}
        if self._separates_ties:
            modes = jax.tree.map(jnp.zeros_like, jax.eval_shape(self._evaluate_modes, elapsed, states))
        progress = _Progress(is_empty, 0, elapsed, states, modes, controller, search, status)
        progress = self.loop(lambda p: ~p.is_finished & (p.status == 0), self._attempt_step, progress)
        return lanes.unpack(progress.states), progress.controller, progress.status


def _round_to_zero(before: Any, result: Any, first_increments: Any, absolute_tolerances: Any) -> Any:
    """Set a value in the packed `result` to 0 if it underflows, or has become negative by less than its error."""
    # A state that is 0 and falling is not a positive state.
    is_positive = (before > 0) | ((before == 0) & (first_increments >= 0))
    tolerance = _OVERSHOOT_FACTOR * absolute_tolerances + 10.0 * ROOT_OFFSET * before
    lowest = jnp.where(is_positive, -tolerance, 0.0)
    is_value = np.arange(result.shape[1]) == 0
    is_overshoot = is_value & (result < 0) & (result >= lowest[:, None])
    return jnp.where(is_overshoot | (jnp.abs(result) < UNDERFLOW), 0.0, result)
