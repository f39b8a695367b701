"""The function that is compiled: a loop over jobs, each one subject's walk with its own inputs.

Data, parameters and tolerances are all arguments, and shapes are fixed, so one executable serves every
table and every starting point. Looping is several times faster on a CPU than `vmap` over a solver.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from jax import lax
from jax import numpy as jnp

from pkdsl.compiler.program import Program
from pkdsl.engine.algebra import at, put
from pkdsl.engine.rows import NO_OUTPUT, Row, columns_of
from pkdsl.engine.scope import Scope
from pkdsl.engine.step_control import Tolerances
from pkdsl.engine.tasks import Task
from pkdsl.engine.walk import Walk

# A job is: its first row, the row after its last, where its rows' values go, and then the program's inputs.
JOB_HEADER = 3
# A result is: the status, the last row reached, and then the task's totals.
RESULT_HEADER = 2
# The explicit solver takes this many stability-limited steps before the implicit one is worth its cost.
_STIFF_STEPS, _STIFF_STEPS_PER_ROW = 2000, 20


def result_width(program: Program, task: Task) -> int:
    return RESULT_HEADER + sum(map(math.prod, task.totals(program).values()))


@dataclass(frozen=True)
class Kernel:
    program: Program
    task: Task
    solver: str
    # Capacities.
    rows: int
    jobs: int
    outputs: int
    loop: Callable[..., Any] = lax.while_loop

    @property
    def identity(self) -> tuple:
        solver = self.solver if self.program.dynamics.ode else None
        return (self.program.digest, self.task, solver, self.rows, self.jobs, self.outputs)

    @property
    def argument_shapes(self) -> list[tuple[int, ...]]:
        """The table; the jobs; and the settings: job count, rtol, atol, step budget, patience, lane scales."""
        program = self.program
        settings = 5 + len(self.task.lanes.names)
        return [(self.rows, len(columns_of(program))), (self.jobs, JOB_HEADER + len(program.inputs)), (settings,)]

    def __call__(self, table: Any, jobs: Any, settings: Any) -> tuple[Any, Any]:
        program, task = self.program, self.task
        walk = Walk(program, task.lanes, self.solver, task.needs(program), self.loop)
        shapes = task.totals(program)

        def visit(carry: tuple, row: Row, scope: Scope, status: Any) -> tuple[tuple, Any]:
            def report(totals: dict, status: Any) -> tuple:
                parts, own, status = task.visit(row, scope, status)
                return {name: totals[name] + parts[name] for name in shapes}, own, status

            totals, position, values = carry
            reported = row["output"] != NO_OUTPUT
            blank = jnp.zeros(values.shape[1]) if values.shape[1] else None
            totals, own, status = lax.cond(reported, report, lambda t, s: (t, blank, s), totals, status)
            # A row without an output writes a blank, which the subject's next output replaces.
            return (totals, position + reported, values if own is None else put(values, position, own)), status

        def run_job(state: tuple) -> tuple:
            index, results, values = state
            job = at(jobs, index)
            first, stop, position = jnp.unstack(job[:JOB_HEADER].astype(int))
            _, rtol, atol, max_steps, patience, *scales = jnp.unstack(settings)
            stiff_steps = patience * (_STIFF_STEPS + _STIFF_STEPS_PER_ROW * (stop - first))
            carry = ({name: jnp.zeros(shape) for name, shape in shapes.items()}, position, values)
            (totals, _, values), status, reached = walk.run(
                Scope.of(program, job[JOB_HEADER:]),
                dict(zip(task.lanes.names, scales, strict=True)),
                table,
                (first, stop),
                Tolerances(rtol, atol, max_steps, stiff_steps),
                visit,
                carry,
            )
            column = 0
            for part in (jnp.array([status, reached], float), *(totals[name] for name in shapes)):
                block = part.reshape(1, -1)
                results = lax.dynamic_update_slice(results, block, (index, column), allow_negative_indices=False)
                column += block.size
            return index + 1, results, values

        results = jnp.zeros((self.jobs, result_width(program, task)))
        state = (np.int64(0), results, jnp.zeros((self.outputs, task.row_width(program))))
        return self.loop(lambda s: s[0] < settings[0], run_job, state)[1:]
