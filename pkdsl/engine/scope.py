"""Evaluates a program's definitions, on tracers or on numpy arrays."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pkdsl.compiler.program import Program
from pkdsl.language.model import Apply, Expr, Number, Ref
from pkdsl.stats.functions import OPERATIONS
from pkdsl.stats.jets import Value, value_of
from pkdsl.stats.networks import Weights


def _operands(expr: Expr) -> tuple[Expr, ...]:
    return expr.args if isinstance(expr, Apply) else (expr,)


def _get_operand_value(operand: Expr, values: dict[str, Value]) -> Value:
    if isinstance(operand, Number):
        return np.float64(operand.value)
    assert isinstance(operand, Ref)
    return values[operand.name]


@dataclass(frozen=True)
class Scope:
    """Known values. It never changes, so nothing computed inside a loop can leak out of it."""

    definitions: Mapping[str, Expr]
    values: dict[str, Value] = field(default_factory=dict)

    @classmethod
    def of(cls, program: Program, inputs: Any) -> Scope:
        """`inputs` has the program's inputs in turn, or only the first of them, such as the parameters."""
        values = {name: inputs[position] for name, position in program.scalars.items() if position < len(inputs)}
        values |= {name: Weights(own.layers, inputs[own.weights].T) for name, own in program.weighted.items()}
        return cls(program.definitions, values)

    def bind(self, values: Mapping[str, Value]) -> Scope:
        """A bound name hides its definition."""
        return Scope(self.definitions, {**self.values, **values})

    def hoist(self, names: Iterable[str]) -> Scope:
        """Computes as much of `names` as the values bound so far allow. Call it before entering a loop."""
        values = dict(self.values)
        visited = set()
        pending = [(name, False) for name in names]
        while pending:
            name, ready = pending.pop()
            if name in values or name not in self.definitions:
                continue
            expr = self.definitions[name]
            used = [operand.name for operand in _operands(expr) if isinstance(operand, Ref)]
            if not ready and name not in visited:
                visited.add(name)
                pending += [(name, True), *((other, False) for other in used)]
            elif ready and all(other in values for other in used):
                args = [_get_operand_value(operand, values) for operand in _operands(expr)]
                values[name] = OPERATIONS[expr.op](*args) if isinstance(expr, Apply) else args[0]
        return Scope(self.definitions, values)

    def evaluate(self, names: Iterable[str]) -> list[Value]:
        names = list(names)
        values = self.hoist(names).values
        return [values[name] for name in names]

    def __getitem__(self, name: str) -> Value:
        return self.evaluate([name])[0]

    def without_derivatives(self) -> Scope:
        plain = {name: x.plain() if isinstance(x, Weights) else value_of(x) for name, x in self.values.items()}
        return Scope(self.definitions, plain)
