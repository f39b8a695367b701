"""A checked model's expressions on arrays, at states that are already known."""

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from pkdsl.data.population import Floats
from pkdsl.language.model import Apply, CheckedModel, Expr, Number, Ref
from pkdsl.language.usage import output_expressions, state_expressions
from pkdsl.stats.functions import OPERATIONS
from pkdsl.stats.networks import Weights

_OPERATIONS = OPERATIONS | {"sub": operator.sub, "div": operator.truediv, "neg": operator.neg, "mod": operator.mod}


def fitted_expressions(model: CheckedModel) -> list[Expr]:
    """All that the likelihood is made of, other than through assignments."""
    equations = [expr for state in model.states for expr in state_expressions(state)]
    return [*equations, *output_expressions(output for output in model.outputs if output.observed)]


def parts(exprs: Iterable[Expr]) -> Iterator[Apply]:
    pending = list(exprs)
    for expr in pending:
        if isinstance(expr, Apply):
            pending += expr.args
            yield expr


def rewritten(expr: Expr, change: Callable[[Expr], Expr | None]) -> Expr:
    """`change` gives a part's replacement, or None to go on into it."""
    if (new := change(expr)) is not None:
        return new
    return Apply(expr.op, tuple(rewritten(arg, change) for arg in expr.args)) if isinstance(expr, Apply) else expr


def parameter_values(model: CheckedModel, natural: Floats) -> dict[str, Any]:
    values, start = {}, 0
    for parameter in model.parameters:
        own = natural[start : (start := start + len(parameter.elements))]
        if parameter.layers:
            values[parameter.name] = Weights(parameter.layers, own)
        else:
            values.update(zip(parameter.elements, own, strict=True))
    return values


def evaluator(
    model: CheckedModel, known: Mapping[str, Any], outputs: Mapping[Expr, Any] | None = None
) -> Callable[[Expr], Any]:
    """`outputs` stand in for those calls of a network. What needs a record's history, as a recurrent one does, is 1."""
    definitions, values = {a.name: a.value for a in model.assignments}, dict(known)

    def value(expr: Expr) -> Any:
        if isinstance(expr, Number):
            return np.float64(expr.value)
        if isinstance(expr, Ref):
            if expr.name not in values:
                values[expr.name] = value(definitions[expr.name])
            return values[expr.name]
        assert isinstance(expr, Apply)
        if expr.op in ("recurrent", "readout"):
            return np.float64(1.0)
        if outputs and expr.op == "network" and expr in outputs:
            return outputs[expr]
        return _OPERATIONS[expr.op](*map(value, expr.args))

    return value
