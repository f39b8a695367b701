"""Covariance matrices: the forms of `MvNormal`, and whether a matrix can be one."""

import math
from collections.abc import Sequence

from pkdsl.language.calls import check_count, split_arguments
from pkdsl.language.diagnostics import Problem, Span
from pkdsl.language.model import Apply, Expr
from pkdsl.language.scalars import ZERO, Builder
from pkdsl.language.scope import Scope
from pkdsl.language.syntax import Node
from pkdsl.language.values import (
    WIDEST_MATRIX,
    Array,
    Identity,
    as_square,
    as_vector,
    diagonal,
    is_matrix,
    scalar,
    whole,
)


def variance(build: Builder, sd: Expr) -> Expr:
    return sd.args[0] if isinstance(sd, Apply) and sd.op == "sqrt" else build("pow", sd, 2)


def read_mv_normal(scope: Scope, call: Node) -> tuple[Sequence[Expr], list[tuple[Expr, ...]]]:
    """The mean and the covariance. As in Distributions.jl, a vector or a number gives standard deviations."""
    nodes, _ = split_arguments(call)
    check_count(call, len(nodes), 1, 2, "Ω")
    *location, spread = scope.values(nodes)
    span = nodes[-1].span
    mean: Sequence[Expr] = ()
    if location and isinstance(location[0], Array):
        mean = as_vector(location[0], nodes[0].span)
    elif location:
        mean = [ZERO] * whole(location[0], "the size", WIDEST_MATRIX, nodes[0].span)
    if is_matrix(spread):
        covariance = spread
    elif isinstance(spread, Array):
        covariance = diagonal([variance(scope.build, sd) for sd in as_vector(spread, span)])
    elif mean:
        common = spread.scale if isinstance(spread, Identity) else variance(scope.build, scalar(spread, span))
        covariance = diagonal([common] * len(mean))
    else:
        raise Problem(f"{call.text} needs a covariance matrix; for one effect, write Normal(0, sd)", span)
    rows = as_square(covariance, span)
    if mean and len(mean) != len(rows):
        raise Problem(f"the mean has {len(mean)} elements, but the covariance is for {len(rows)}", call.span)
    return mean or [ZERO] * len(rows), rows


def check_covariance(rows: Sequence[Sequence[float]], what: str, span: Span, *, singular: bool) -> None:
    """Cholesky's method. With `singular`, semi-definite is enough."""
    if not all(math.isfinite(entry) for row in rows for entry in row):
        raise Problem(f"{what} is not finite", span)
    factor: list[list[float]] = []
    for i, row in enumerate(rows):
        line: list[float] = []
        factor.append(line)
        for j in range(i + 1):
            if not math.isclose(row[j], rows[j][i], rel_tol=1e-9):
                entries = f"[{i + 1},{j + 1}] is {row[j]:g} and [{j + 1},{i + 1}] is {rows[j][i]:g}"
                raise Problem(f"{what} is not symmetric: {entries}", span)
            rest = row[j] - sum(a * b for a, b in zip(line, factor[j][:j], strict=True))
            rounding = 1e-12 * math.sqrt(abs(row[i])) * math.sqrt(abs(rows[j][j]))
            if j < i and factor[j][j]:
                line.append(rest / factor[j][j])
            elif j == i and rest > rounding:
                line.append(math.sqrt(rest))
            elif singular and abs(rest) <= rounding:
                line.append(0.0)
            else:
                advice = "variances must be positive, and correlations between -1 and 1"
                raise Problem(f"{what} is not positive definite; {advice}", span)
