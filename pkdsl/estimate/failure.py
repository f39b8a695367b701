"""Says why a model cannot be evaluated, with the values at the first place where its density fails."""

import numpy as np

from pkdsl.engine.rows import NO_OUTPUT
from pkdsl.engine.runner import unsolved
from pkdsl.engine.scope import Scope
from pkdsl.engine.status import Status
from pkdsl.engine.tasks import Values
from pkdsl.errors import SolveError
from pkdsl.estimate.problem import Local, Point, Problem
from pkdsl.language.dependencies import references
from pkdsl.language.model import Number, Ref


def _values_at(problem: Problem, point: Point, job: int, row: int, status: int) -> list[str]:
    """At zero effects: the first of the model's names that is not finite, and the observation's distribution."""
    runner, program, subject = problem.runner, problem.program, problem.subjects[job]
    shown = [a for a in runner.model.assignments if "@" not in a.name]
    known = {*program.scalars, *program.stepped, *program.sloped, *program.states, *(a.name for a in shown)}
    names = tuple(dict.fromkeys(name for a in shown for name in sorted({a.name} | references(a.value) & known)))
    inputs = problem.inputs(point, np.array([job]), np.zeros((1, problem.effects)))
    outputs = runner.column("output")[runner.schedule.offsets[subject] : row + 1]
    if status == Status.DENSITY_NOT_FINITE and outputs[-1] != NO_OUTPUT:
        names += program.arguments
        table = runner.run(Values(names), np.array([subject]), inputs, keep_values=True).values
        values = dict(zip(names, table[np.count_nonzero(outputs != NO_OUTPUT) - 1], strict=True))
    else:
        values = Scope.of(program, inputs[0]).hoist(names).values
    lines = []
    if wrong := next((a for a in shown if not np.isfinite(values.get(a.name, 0.0))), None):
        causes = ", ".join(f"{name} = {values[name]:g}" for name in sorted(references(wrong.value) & known & {*values}))
        lines.append(
            f"For the first of them, {wrong.name} is {values[wrong.name]:g}" + f", from {causes}" * bool(causes)
        )
    if status == Status.DENSITY_NOT_FINITE and outputs[-1] != NO_OUTPUT:
        output, law = list(program.outputs.items())[int(outputs[-1])]
        args = [
            arg.value if isinstance(arg, Number) else values[arg.name]
            for arg in law.args
            if isinstance(arg, Number | Ref)
        ]
        line = f"There, {output} = {runner.column('value')[row]:g} ~ {law.family}({', '.join(f'{x:g}' for x in args)})"
        vanishes = law.family in ("Normal", "LogNormal") and (args[0] == -np.inf or args[0] == args[1] == 0)
        lines.append(line + "; a prediction of 0, as before a dose, needs an additive error or MDV 1" * bool(vanishes))
    return lines


def failure(problem: Problem, point: Point, local: Local) -> SolveError:
    """For a measurement of every subject in which some loss is infinite."""
    status = np.where(np.isfinite(local.loss) | (local.status != 0), local.status, Status.DENSITY_NOT_FINITE)
    first = int(np.flatnonzero(status)[0])
    details = _values_at(problem, point, first, int(local.row[first]), int(status[first]))
    return unsolved([*problem.runner.failures(problem.subjects, status, local.row), *details])
