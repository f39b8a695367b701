"""Vector and matrix operations, written out element by element."""

from collections.abc import Callable, Sequence

from pkdsl.language.diagnostics import Problem
from pkdsl.language.model import Expr, Number
from pkdsl.language.scalars import ONE, ZERO, Builder
from pkdsl.language.values import (
    LONGEST_VECTOR,
    WIDEST_MATRIX,
    Array,
    Identity,
    Value,
    array,
    as_square,
    as_vector,
    broadcast,
    describe,
    diagonal,
    elements,
    is_matrix,
    scalar,
    square,
    vector,
    whole,
)


def transpose(value: Value) -> Array:
    if not isinstance(value, Array):
        raise Problem("a derivative can only stand on the left of '=' in @dynamics; name its value in @vars")
    columns = list(zip(*value.rows, strict=True))
    return array((len(columns), value.shape[0]), (item for column in columns for item in column))


def multiply(build: Builder, left: Value, right: Value) -> Value:
    """Julia's `*` where a matrix is involved. Zeros stay zeros, so that a diagonal matrix stays diagonal."""

    def times(a: Expr, b: Expr) -> Expr:
        return ZERO if ZERO in (a, b) else b if a == ONE else a if b == ONE else build("mul", a, b)

    for identity, other in ((left, right), (right, left)):
        if isinstance(identity, Identity):
            if isinstance(other, Array):
                return broadcast(times, [identity.scale, other])
            return Identity(times(identity.scale, scalar(other)))
    if not (isinstance(left, Array) and isinstance(right, Array)):
        return broadcast(times, [left, right])
    if len(left.rows[0]) != right.shape[0]:
        raise Problem(f"cannot multiply {describe(left)} by {describe(right)}; '.*' works element by element")
    build.spend(len(left.items) * len(right.rows[0]) // 10)
    columns = list(zip(*right.rows, strict=True))
    entries = [
        build("add", *(term for a, b in zip(row, column, strict=True) if (term := times(a, b)) != ZERO))
        for row in left.rows
        for column in columns
    ]
    if is_matrix(right):
        return array((left.shape[0], len(columns)), entries)
    return entries[0] if len(entries) == 1 else vector(entries)


def concatenate(rows: Sequence[Sequence[Value]]) -> Array:
    """`[a b; c d]`, or `[u; v]`, which joins vectors."""
    if all(len(row) == 1 and not is_matrix(row[0]) for row in rows):
        return vector([item for row in rows for item in elements(row[0])])
    if len({len(row) for row in rows}) > 1:
        raise Problem(f"the rows of this matrix differ in length: {', '.join(str(len(r)) for r in rows[:8])}")
    return array((len(rows), len(rows[0])), (scalar(item) for row in rows for item in row))


def _filled(entry: Value, *sizes: Value) -> Array:
    largest = LONGEST_VECTOR if len(sizes) == 1 else WIDEST_MATRIX
    shape = tuple(whole(size, "a size", largest) for size in sizes)
    return array(shape, [scalar(entry)] * (shape[0] * shape[-1] if len(shape) == 2 else shape[0]))


def _diagonal_of(value: Value) -> list[Expr]:
    return [row[i] for i, row in enumerate(as_square(value))]


def _symmetric(build: Builder, value: Value) -> Array:
    rows = as_square(value)
    return square(len(rows), lambda i, j: rows[min(i, j)][max(i, j)])


def _covariance_of(build: Builder, correlation: Value, deviations: Value) -> Array:
    rows, sds = as_square(correlation), as_vector(deviations)
    if len(rows) != len(sds):
        raise Problem(f"cor2cov has {len(sds)} standard deviations for a matrix of {len(rows)} rows")
    return square(len(rows), lambda i, j: build("mul", rows[i][j], sds[max(i, j)], sds[min(i, j)]))


def _softmax(build: Builder, value: Value) -> Array:
    largest = build.balanced("max", as_vector(value))
    weights = [build("exp", build("sub", x, largest)) for x in as_vector(value)]
    total = build("add", *weights)
    return vector([build("div", weight, total) for weight in weights])


def _reduced(value: Value) -> tuple[Expr, ...]:
    if not isinstance(value, Array):
        # In Pumas a name in @derived is a vector over time, so passing the number through would mislead.
        raise Problem(f"a vector is needed here, but this is {describe(value)}; each time is computed alone")
    return tuple(scalar(item) for item in value.items)


def _cumulative(build: Builder, value: Value) -> Array:
    terms = as_vector(value)
    return vector([build("add", *terms[: i + 1]) for i in range(len(terms))])


def _only(value: Value) -> Expr:
    first, *others = _reduced(value)
    if others:
        raise Problem(f"only takes a vector of 1, not of {len(others) + 1}")
    return first


# Name to the lowering, which takes the builder first, and the fewest and most arguments.
ARRAY_FUNCTIONS: dict[str, tuple[Callable[..., Value], int, float]] = {
    "sum": (lambda build, v: build("add", *_reduced(v)), 1, 1),
    "prod": (lambda build, v: build("mul", *_reduced(v)), 1, 1),
    "mean": (lambda build, v: build("div", build("add", *_reduced(v)), len(_reduced(v))), 1, 1),
    "minimum": (lambda build, v: build.balanced("min", _reduced(v)), 1, 1),
    "maximum": (lambda build, v: build.balanced("max", _reduced(v)), 1, 1),
    "first": (lambda build, v: _reduced(v)[0], 1, 1),
    "only": (lambda build, v: _only(v), 1, 1),
    "last": (lambda build, v: _reduced(v)[-1], 1, 1),
    "length": (lambda build, v: Number(float(len(_reduced(v)))), 1, 1),
    "cumsum": (_cumulative, 1, 1),
    "softmax": (_softmax, 1, 1),
    "dot": (lambda build, u, v: multiply(build, transpose(vector(as_vector(u))), vector(as_vector(v))), 2, 2),
    "vcat": (lambda build, *parts: concatenate([[part] for part in parts]), 1, LONGEST_VECTOR),
    "zeros": (lambda build, *sizes: _filled(ZERO, *sizes), 1, 2),
    "ones": (lambda build, *sizes: _filled(ONE, *sizes), 1, 2),
    "fill": (lambda build, *arguments: _filled(*arguments), 2, 3),
    "I": (lambda build, size: diagonal([ONE] * whole(size, "a size", WIDEST_MATRIX)), 1, 1),
    "Diagonal": (lambda build, v: diagonal(_diagonal_of(v) if is_matrix(v) else as_vector(v)), 1, 1),
    "diagm": (lambda build, v: diagonal(as_vector(v)), 1, 1),
    "diag": (lambda build, matrix: vector(_diagonal_of(matrix)), 1, 1),
    "Symmetric": (_symmetric, 1, 1),
    "cor2cov": (_covariance_of, 2, 2),
    "Matrix": (lambda build, matrix: concatenate(as_square(matrix)), 1, 1),
}
