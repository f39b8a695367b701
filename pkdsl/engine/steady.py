"""Solves for the state that an infinite dose train leads to, and for its derivatives."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jax import lax
from jax import numpy as jnp

from pkdsl.engine import fixed_point
from pkdsl.engine.algebra import repeat, select
from pkdsl.engine.doses import Queue
from pkdsl.engine.fixed_point import Evaluation, Iteration
from pkdsl.engine.flow import Course, Flow
from pkdsl.engine.lanes import Lanes
from pkdsl.engine.rows import Row, Steady
from pkdsl.engine.status import Status, fail_if
from pkdsl.engine.step_control import MIN_RTOL
from pkdsl.stats.jets import add, multiply, where

_MAX_TIGHTENING = 1e4  # of rtol
# Of a train that is integrated in full, beyond time 0. A constant infusion's periods cost nothing.
_MAX_PERIODS, _MAX_INFUSION_PERIODS = 2**15, 2**30
_PASSIVE_FLOOR = 1e-3  # of a passive state's peak, below which it has no relative accuracy


@dataclass(frozen=True)
class _DoseTrain:
    """The doses that precede a steady-state row. A period has the row's dose, followed by those of any CYCLE rows."""

    flow: Flow
    row: Row
    states: tuple[str, ...]

    @property
    def _cycle_size(self) -> Any:
        return self.row["cycle_size"].astype(int) if self.flow.program.replays_history else 1

    @property
    def is_constant_infusion(self) -> Any:
        amount = sum(self.row["amount", dosing.state] for dosing in self.flow.program.dosing)
        return (amount == 0) & (self._cycle_size == 1)

    def _get_dose_row(self, position: Any, periods_before: Any) -> Row:
        row = self.row
        if self.flow.program.replays_history:
            row = Row(
                row.program, row.table, jnp.where(position == 0, row.index, row.index - self._cycle_size + position)
            )
        return row.move_to(row["time"] - periods_before * row["interval"])

    def enqueue_pending_doses(
        self, periods_before: Any, queue: Queue, status: Any, *, infuse: bool
    ) -> tuple[Queue, Any]:
        """Enqueue the doses that are under way at the start of a period. `infuse` also starts constant infusions."""
        doses, now = self.flow.doses, self._get_dose_row(0, periods_before)["time"]

        def enqueue(position: Any, state: tuple) -> tuple:
            row = self._get_dose_row(position, periods_before)
            queue, status = doses.enqueue_earlier_doses(row, now, *state)
            return doses.switch_constant_infusion(row, queue, 1) if infuse else queue, status

        if not self.flow.program.replays_history:
            return enqueue(0, (queue, status))
        return repeat(self.flow.loop, self._cycle_size, enqueue, (queue, status))

    def pack_initial_states(self) -> Any:
        amounts = self.flow.begin(self.row, self.row["time"], 0).amounts
        return self.flow.lanes.pack([amounts[state] for state in self.states])

    def integrate(self, packed: Any, period_count: Any, error_gain: Any, status: Any) -> tuple[Any, Course]:
        """Carry the states `packed` across the last `period_count` periods before the row."""
        # Where little of a dose is eliminated within a period, the steady state multiplies the integration error.
        tightening = jnp.clip(lax.stop_gradient(error_gain) / 3.0, 1.0, _MAX_TIGHTENING)
        tolerances = self.flow.tolerances
        flow = replace(
            self.flow, tolerances=tolerances._replace(rtol=jnp.maximum(tolerances.rtol / tightening, MIN_RTOL))
        )
        course = flow.begin(self.row, self.row["time"], status)
        course = course._replace(
            amounts=course.amounts | dict(zip(self.states, flow.lanes.unpack(packed), strict=True))
        )
        if course.queue:
            queue, status = self.enqueue_pending_doses(period_count, course.queue, status, infuse=True)
            course = course._replace(queue=queue, status=status)

        def apply_dose(state: tuple) -> tuple:
            position, periods_before, course = state
            row = self._get_dose_row(position, periods_before)
            if course.controller:
                course = course._replace(controller=course.controller._replace(stiff_steps=np.float64(0.0)))
            gap = row["cycle_gap" if flow.program.replays_history else "interval"]
            stride = jnp.where(self.is_constant_infusion, periods_before, 1.0)
            course = flow.advance(row, flow.give(row, course), period=stride * gap)
            is_last = position + 1 == self._cycle_size
            return jnp.where(is_last, 0, position + 1), periods_before - stride * is_last, course

        *_, course = flow.loop(lambda s: (s[1] > 0) & (s[2].status == 0), apply_dose, (0, period_count, course))
        end = flow.lanes.pack([course.amounts[state] for state in self.states])
        return end, course._replace(
            status=fail_if(course.status, ~jnp.isfinite(jnp.sum(end)), Status.STATES_NOT_FINITE)
        )


def _evaluate_period_map(train: _DoseTrain, iteration: Iteration) -> Evaluation:
    """`train` has one derivative direction for each state."""
    dynamics, size, start = train.flow.program.dynamics, len(train.states), iteration.trial
    largest = jnp.max(jnp.abs(start))
    scale = jnp.where(largest > 0, jnp.maximum(jnp.abs(start), 1e-3 * largest), 1.0)
    seeds = np.eye(size, train.flow.lanes.count) * jnp.where(iteration.is_absent, 0.0, scale)[:, None]
    packed = jnp.concatenate([start[:, None], seeds], axis=1)
    end, course = train.integrate(packed, iteration.period_count, fixed_point.compute_error_gain(iteration), 0)
    floor = np.zeros(size)
    if course.controller and dynamics.passive:
        peaks = dict(zip(dynamics.ode, course.controller.peaks, strict=True))
        floor = jnp.array(
            [_PASSIVE_FLOOR * peaks[state] if state in dynamics.passive else 0.0 for state in train.states]
        )
    return Evaluation(start, end[:, 0], end[:, 1 : 1 + size] / scale[None], floor, course.status)


def _find_limit(train: _DoseTrain, initial: Any, status: Any) -> Iteration:
    flow, repeats = train.flow, train.row["repeats"]
    dynamics = flow.program.dynamics
    probe = replace(train, flow=replace(flow, lanes=Lanes(train.states, 1), scope=flow.scope.without_derivatives()))
    tolerance = jnp.maximum(10.0 * flow.tolerances.rtol, 1e-9)
    # Aperiodic equations can have had a lasting effect at any time since 0, so the shortest train starts by then.
    periods_since_zero = jnp.maximum(jnp.ceil(train.row["time"] / train.row["interval"]), 1.0)
    period_count = jnp.where(repeats == 0, periods_since_zero, repeats)
    max_period_count = period_count + jnp.where(train.is_constant_infusion, _MAX_INFUSION_PERIODS, _MAX_PERIODS)

    def iterate(iteration: Iteration) -> Iteration:
        evaluation = _evaluate_period_map(probe, iteration)
        result = fixed_point.update_extrapolation(iteration, evaluation, tolerance, dynamics.linear, flow.loop)
        if dynamics.linear and dynamics.frequencies == ():
            return result
        restart = fixed_point.create_iteration(initial, period_count, np.True_, status)
        failure = jnp.where(
            repeats == 0, Status.STEADY_STATE_TIME_DEPENDENT.value, Status.STEADY_STATE_NOT_PERIODIC.value
        )
        direct = fixed_point.update_direct(iteration, evaluation, tolerance, max_period_count, failure)
        return select(iteration.is_direct, direct, select(result.is_direct, restart, result))

    start = fixed_point.create_iteration(initial, period_count, repeats == 0, status)
    return flow.loop(lambda iteration: ~iteration.is_converged & (iteration.status == 0), iterate, start)


def _drop_accumulators(flow: Flow) -> Flow:
    """An accumulator, such as a Weibull cumulative hazard, need not be defined at the train's negative times."""
    dynamics = flow.program.dynamics
    dynamics = replace(dynamics, ode=tuple(state for state in dynamics.ode if state not in dynamics.accumulators))
    return replace(flow, program=replace(flow.program, dynamics=dynamics))


def solve_steady_state(flow: Flow, row: Row, course: Course) -> Course:
    """Act on a steady-state row, up to but not including its own dose. Accumulators keep their values."""
    lanes, dynamics = flow.lanes, flow.program.dynamics
    states = tuple(state for state in flow.program.states if state not in dynamics.accumulators)
    if not states:
        return course._replace(status=fail_if(course.status, True, Status.NO_STEADY_STATE))
    train = _DoseTrain(_drop_accumulators(flow), row, states)
    initial = train.pack_initial_states()
    limit = _find_limit(train, initial[:, 0], course.status)
    packed, status = limit.trial[:, None], limit.status

    if lanes.count:
        error_gain = fixed_point.compute_error_gain(limit)

        def refine(_: Any, state: tuple) -> tuple:
            end, result = train.integrate(state[0], limit.period_count, error_gain, state[1])
            return fixed_point.extrapolate(state[0], end, limit.power_sum), result.status

        # Each Newton step at the fixed point makes one more order of derivatives exact. They start as those of the
        # initial state, since a conserved total keeps them.
        packed = jnp.where(limit.is_direct, initial, jnp.concatenate([packed, initial[:, 1:]], axis=1))
        step_count = jnp.where(limit.is_direct, 1, lanes.order + bool(dynamics.ode))
        packed, status = repeat(flow.loop, step_count, refine, (packed, status))

    is_replaced = row["steady"] == Steady.REPLACE.value
    sign = jnp.where(row["steady"] == Steady.SUBTRACT.value, -1.0, 1.0)
    amounts = dict(course.amounts)
    for state, steady in zip(states, lanes.unpack(packed), strict=True):
        amounts[state] = where(is_replaced, steady, add(amounts[state], multiply(steady, sign)))
    queue = course.queue
    if queue:
        queue = lax.cond(is_replaced, flow.doses.empty, lambda: course.queue)
        queue, status = train.enqueue_pending_doses(0.0, queue, status, infuse=False)
    return Course(amounts, queue, course.controller and course.controller.restart(True), status)
