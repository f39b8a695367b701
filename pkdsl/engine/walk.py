"""The one event walk. Every estimator, the simulator and the functions for embedding go through it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from jax import lax
from jax import numpy as jnp

from pkdsl.compiler.program import Program, hidden_of, previous_of
from pkdsl.engine.algebra import select
from pkdsl.engine.flow import Course, Flow
from pkdsl.engine.lanes import Lanes
from pkdsl.engine.rows import EVERY_OUTPUT, Row, Steady
from pkdsl.engine.scope import Scope
from pkdsl.engine.status import Status, fail_if
from pkdsl.engine.steady import solve_steady_state
from pkdsl.engine.step_control import Tolerances
from pkdsl.stats.jets import Value, value_of, where

# Sees each row after it has acted, with the states bound. Gives the next carry and status.
Visitor = Callable[[Any, Row, Scope, Any], tuple[Any, Any]]


@dataclass(frozen=True)
class Walk:
    """`lanes` sets the order of the derivatives, and `loop` whether reverse mode can pass through."""

    program: Program
    lanes: Lanes
    solver: str
    needs: tuple[str, ...]  # the definitions that the visitor reads
    loop: Callable[..., Any] = lax.while_loop

    def _scope(self, lanes: Lanes, inputs: Scope, scales: Mapping[str, Value]) -> Scope:
        return inputs.bind({name: lanes.seed(name, value, scales.get(name)) for name, value in inputs.values.items()})

    def _act(self, flow: Flow, row: Row, course: Course) -> Course:
        features = self.program.features
        if not self.program.states:
            return course
        course = flow.advance(row, course)
        if features.resets:
            course = lax.cond(row["reset"] > 0, lambda c: flow.begin(row, row["time"], c.status), lambda c: c, course)
        if features.steady:
            is_steady = (row["steady"] > 0) & (row["steady"] <= Steady.SUBTRACT.value)
            course = lax.cond(is_steady, lambda c: solve_steady_state(flow, row, c), lambda c: c, course)
        course = flow.give(row, course)
        total = sum(value_of(amount) for amount in course.amounts.values())
        return course._replace(status=fail_if(course.status, ~jnp.isfinite(total), Status.STATES_NOT_FINITE))

    def _apply_row_with_replay(self, flow: Flow, row: Row, course: Course) -> Course:
        """As `_act`, for a schedule that has the rows described in `superposition.py`."""
        code = row["steady"]
        result = lax.cond(code == Steady.CYCLE.value, lambda c: c, lambda c: self._act(flow, row, c), course)
        if result.queue:
            change = (code == Steady.START_INFUSION.value).astype(int) - (code == Steady.STOP_INFUSION.value)
            queue = flow.doses.switch_constant_infusion(row, result.queue, change)
            result = result._replace(
                queue=queue, controller=result.controller and result.controller.restart(change != 0)
            )
        accumulators = {
            state: select(row["replayed"] > 0, course.amounts[state], result.amounts[state])
            for state in self.program.dynamics.accumulators
        }
        return result._replace(amounts=result.amounts | accumulators)

    def _hazards_so_far(self, row: Row, scope: Scope) -> dict[str, Value]:
        """Each event output's cumulative hazard at its latest row, or at the latest reset."""
        latest = {}
        for output, name in self.program.cumulative.items():
            position = list(self.program.outputs).index(output)
            update = (row["output"] == position) | (row["output"] == EVERY_OUTPUT)
            update = update | (row["reset"] > 0) if self.program.features.resets else update
            latest[previous_of(output)] = where(update, scope[name], scope[previous_of(output)])
        return latest

    def _remember(self, row: Row, scope: Scope, memory: dict[str, Any]) -> dict[str, Any]:
        """Each recurrent network's state after this row, under the name of its definition."""
        states = {}
        for name, own in self.program.recurrent.items():
            before = memory[own.state] * (row["reset"] == 0) if self.program.features.resets else memory[own.state]
            states[own.state] = jnp.where(row["fresh"] > 0, scope.bind({hidden_of(name): before})[own.state], before)
        return states

    def run(
        self,
        inputs: Scope,
        scales: Mapping[str, Value],
        table: Any,
        rows: tuple[Any, Any],
        tolerances: Tolerances,
        visit: Visitor,
        carry: Any,
    ) -> tuple[Any, Any, Any]:
        """Walks one subject's range of rows. Gives the carry, the status, and the last row that was reached."""
        program, wide = self.program, self.lanes
        # The solver need not carry lanes for what only the observations depend on, such as a residual SD.
        narrow = wide.only(program.dynamic_inputs) if program.dynamics.ode or program.dynamics.matrix else wide
        controls = [name for dosing in program.dosing for name in dosing.names]
        scope = self._scope(narrow, inputs, scales).hoist([*Flow.needs(program), *controls, *program.initial.values()])
        observing = (scope if narrow == wide else self._scope(wide, inputs, scales)).hoist(self.needs)
        flow = Flow(program, narrow, scope, table, self.solver, tolerances, self.loop)

        def step(state: tuple) -> tuple:
            index, course, previous, carry = state
            row = Row(program, table, index)
            course = (self._apply_row_with_replay if program.replays_history else self._act)(flow, row, course)
            states = {name: wide.widen(amount, narrow) for name, amount in course.amounts.items()}
            memory = self._remember(row, observing.bind(row.own_values()), previous)
            seen = observing.bind(row.own_values() | states | previous | memory)
            carry, status = visit(carry, row, seen, course.status)
            return index + 1, course._replace(status=status), self._hazards_so_far(row, seen) | memory, carry

        first, stop = rows
        opening = Row(program, table, first)
        previous = {previous_of(output): wide.lift(0.0) for output in program.cumulative}
        previous |= {own.state: jnp.zeros(own.layers[1].inputs) for own in program.recurrent.values()}
        state = (first, flow.begin(opening, opening["since"], 0), previous, carry)
        index, course, _, carry = self.loop(lambda s: (s[0] < stop) & (s[1].status == 0), step, state)
        return carry, course.status, index - 1
