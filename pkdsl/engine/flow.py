"""Carries the states across the interval that a row ends, through whatever doses fall due within it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

from jax import numpy as jnp

from pkdsl.compiler.program import ELAPSED, Program, inflow_of, start_of
from pkdsl.engine.doses import SAME_TIME, Doses, Queue
from pkdsl.engine.exponential import propagate
from pkdsl.engine.lanes import Lanes
from pkdsl.engine.ode import Integrator
from pkdsl.engine.rows import Row
from pkdsl.engine.scope import Scope
from pkdsl.engine.segment import Segment, TransitInput
from pkdsl.engine.status import Status, fail_if
from pkdsl.engine.step_control import StepControllerState, Tolerances
from pkdsl.engine.tableaux import method_named
from pkdsl.language.model import TIME
from pkdsl.stats.jets import Jet, Value, add, multiply, value_of, where, with_value


class Course(NamedTuple):
    """Where one subject stands."""

    amounts: dict[str, Value]
    queue: Queue | None
    controller: StepControllerState | None  # None without ODE states
    status: Any


@dataclass(frozen=True)
class Flow:
    """One subject's dynamics. `loop` is `lax.while_loop`, or a bounded one that reverse mode can enter."""

    program: Program
    lanes: Lanes
    scope: Scope
    table: Any
    solver: str
    tolerances: Tolerances
    loop: Callable[..., Any]

    @cached_property
    def doses(self) -> Doses:
        return Doses(self.program, self.lanes, self.scope, self.table, self.loop)

    @staticmethod
    def needs(program: Program) -> list[str]:
        """The definitions that moving from one event to the next takes."""
        dynamics = program.dynamics
        names = [*dynamics.closed_form.values(), *(dynamics.derivatives[state] for state in dynamics.ode)]
        names += [entry for row in dynamics.matrix.values() for entry in row if entry]
        names += [name for switch in dynamics.switches for name in (switch.margin, switch.magnitude)]
        names += [name for monitor in dynamics.monitors for name in (monitor.argument, monitor.scale)]
        names += dynamics.rate_magnitudes.values()
        names += dynamics.driving_rates
        return [*names, dynamics.degenerate] if dynamics.degenerate else names

    def begin(self, row: Row, time: Any, status: Any) -> Course:
        """At @init, with no dose under way."""
        program = self.program
        values = self.scope.bind(row.own_values() | {TIME: time}).evaluate(program.initial.values())
        amounts = dict(zip(program.states, map(self.lanes.lift, values), strict=True))
        controller = None
        if program.dynamics.ode:
            controller = StepControllerState.create(len(program.dynamics.ode)).include_amounts(map(value_of, values))
        return Course(amounts, self.doses.empty(), controller, status)

    def give(self, row: Row, course: Course) -> Course:
        amounts, queue, status = self.doses.give(row, course.amounts, course.queue, course.status)
        controller = course.controller
        if controller:
            amount = sum(row["amount", dosing.state] for dosing in self.program.dosing)
            controller = controller.restart(amount > 0).include_amounts([amount])
        return Course(amounts, queue, controller, status)

    def _segment(self, scope: Scope, linear_covariates: dict, start: Value, span: Value, course: Course) -> Course:
        """From one event to the next."""
        dynamics, lanes = self.program.dynamics, self.lanes
        amounts, queue, controller, status = course
        bound = {start_of(state): amount for state, amount in amounts.items()}
        bound |= {inflow_of(state): inflow for state, inflow in (queue.inflow if queue else {}).items()}
        scope = scope.bind(bound).hoist(self.needs(self.program))

        # A formula gives the start back only to rounding, and a state that is empty should be exactly so.
        exact = scope.bind({ELAPSED: span}).evaluate(dynamics.closed_form.values())
        moved = {
            state: with_value(x, where(value_of(span) == 0, value_of(amounts[state]), value_of(x)))
            for state, x in zip(dynamics.closed_form, exact, strict=True)
        }
        if dynamics.degenerate:
            status = fail_if(status, scope[dynamics.degenerate] != 0, Status.DEGENERATE)
        if dynamics.matrix:
            matrix = [[entry and scope[entry] for entry in row] for row in dynamics.matrix.values()]
            begun = [amounts[state] for state in dynamics.matrix] + [1.0] * (len(matrix[0]) - len(matrix))
            moved |= dict(zip(dynamics.matrix, propagate(lanes, matrix, span, begun, self.loop), strict=False))
        if controller:
            transit = None
            if queue and any(dosing.transit for dosing in self.program.dosing):
                transit = TransitInput(
                    partial(self.doses.in_transit, queue), self.doses.compute_transit_step_limit(queue)
                )
            segment = Segment(dynamics, scope, start, span, linear_covariates, transit)
            integrator = Integrator(segment, method_named(self.solver), lanes, self.tolerances, self.loop)
            solved, controller, status = integrator.integrate([amounts[s] for s in dynamics.ode], controller, status)
            moved |= dict(zip(dynamics.ode, solved, strict=True))
        return Course(amounts | {state: lanes.lift(x) for state, x in moved.items()}, queue, controller, status)

    def advance(self, row: Row, course: Course, period: Any = None) -> Course:
        """To the row's time. With `period`, from the row's time to just before the dose that follows by `period`."""
        program, doses = self.program, self.doses
        kind = "during" if period is None else "own"
        scope = self.scope.bind({name: row[kind, name] for name in program.stepped})
        start, end = (row["since"], row["time"]) if period is None else (row["time"], row["time"] + period)
        linear_covariates = {}
        if period is None:
            linear_covariates = {name: (end, row[kind, name], row["slope", name]) for name in program.sloped}
            if course.controller and program.stepped:
                age = jnp.where(row["changed"] > 0, 0.0, course.controller.age)
                course = course._replace(controller=course.controller._replace(age=age))
        else:
            scope = scope.bind({name: row[kind, name] for name in program.sloped})
        scope = scope.hoist(self.needs(program))

        if course.queue is None:
            return self._segment(scope, linear_covariates, start, end - start, course)
        slack = SAME_TIME * jnp.maximum(jnp.abs(start), jnp.abs(end))
        horizon = end + slack if period is None else end - slack

        def to_next_event(state: tuple) -> tuple:
            _, clock, course = state
            position, due = doses.earliest(course.queue)
            firing = due <= horizon
            arrival = where(firing, doses.time_of(course.queue, position), end)
            span = add(arrival, multiply(clock, -1.0))
            amounts, queue, controller, status = self._segment(scope, linear_covariates, clock, span, course)
            assert queue
            queue, amounts = doses.fire(queue, position, firing, amounts)
            return firing, arrival, Course(amounts, queue, controller and controller.restart(firing), status)

        timed = isinstance(doses.time_of(course.queue, 0), Jet)
        state = (True, self.lanes.lift(start) if timed else start, course)
        return self.loop(lambda s: s[0] & (s[2].status == 0), to_next_event, state)[2]
