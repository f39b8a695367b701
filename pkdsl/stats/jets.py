"""Forward derivatives to second order, as Taylor coefficients along several directions ("lanes") at once.

Nested `jax.jvp` gives the same numbers, but as matrices that XLA vectorises badly, and the ODE solver's
step control could not see them. Here every operation is elementwise over the lanes. A plain number is a
constant. The same code runs on tracers inside a kernel and on numpy arrays outside, where nothing compiles.
"""

import operator
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import lax
from jax import numpy as jnp
from jax.core import Tracer

type Value = Any  # a Jet, a tracer, a numpy array or a float


def traced(*values: Value) -> bool:
    return any(isinstance(value, Tracer) for value in values)


def arrays(*values: Value) -> Any:
    """The array library that suits the values."""
    return jnp if traced(*values) else np


def _dispatch(on_tracers: Callable, on_arrays: Callable) -> Callable[[Value, Value], Value]:
    # lax traces several times faster than jax.numpy's operators, and tracing is much of a cold start.
    return lambda a, b: on_tracers(a, b) if isinstance(a, Tracer) or isinstance(b, Tracer) else on_arrays(a, b)


_add = _dispatch(lax.add, operator.add)
_multiply = _dispatch(lax.mul, operator.mul)
_divide = _dispatch(lax.div, np.divide)


def _sum(*terms: Value) -> Value:
    """None stands for zero."""
    total = None
    for term in terms:
        if term is not None:
            total = term if total is None else _add(total, term)
    return total


def _times(a: Value, b: Value) -> Value:
    return None if a is None or b is None else _multiply(a, b)


class Jet:
    """f(x + εv) = value + first·ε + second·ε², for each lane v. `second` is None in a first-order jet."""

    __slots__ = ("first", "second", "value")
    __array_ufunc__ = None  # makes numpy arrays defer to the reflected operators

    def __init__(self, value: Value, first: Value, second: Value = None) -> None:
        self.value, self.first, self.second = value, first, second

    def __add__(self, other: Value) -> Jet:
        return add(self, other)

    def __sub__(self, other: Value) -> Jet:
        return add(self, multiply(other, -1.0))

    def __rsub__(self, other: Value) -> Jet:
        return add(-self, other)

    def __neg__(self) -> Jet:
        return multiply(self, -1.0)

    def __mul__(self, other: Value) -> Jet:
        return multiply(self, other)

    def __truediv__(self, other: Value) -> Jet:
        return multiply(self, reciprocal(other))

    def __rtruediv__(self, other: Value) -> Jet:
        return multiply(reciprocal(self), other)

    __radd__ = __add__
    __rmul__ = __mul__


jax.tree_util.register_pytree_node(
    Jet, lambda jet: ((jet.value, jet.first, jet.second), None), lambda _, parts: Jet(*parts)
)


def value_of(x: Value) -> Value:
    return x.value if isinstance(x, Jet) else x


def _parts(x: Value) -> tuple[Value, Value, Value]:
    return (x.value, x.first, x.second) if isinstance(x, Jet) else (x, None, None)


def _join(value: Value, first: Value, second: Value) -> Value:
    return value if first is None else Jet(value, first, second)


def add(a: Value, b: Value) -> Value:
    return _join(*map(_sum, _parts(a), _parts(b), strict=True))


def multiply(a: Value, b: Value) -> Value:
    (a0, a1, a2), (b0, b1, b2) = _parts(a), _parts(b)
    second = None if a2 is None and b2 is None else _sum(_times(a2, b0), _times(a1, b1), _times(a0, b2))
    return _join(_multiply(a0, b0), _sum(_times(a1, b0), _times(a0, b1)), second)


def chain(x: Value, value: Value, slope: Callable[[], Value], curvature: Callable[[], Value]) -> Value:
    """f(x), from f and its first two derivatives at x's value, which are computed only if needed."""
    if not isinstance(x, Jet):
        return value
    f1 = slope()
    if x.second is None:
        return Jet(value, _multiply(x.first, f1))
    bend = _multiply(_multiply(x.first, _multiply(curvature(), 0.5)), x.first)
    return Jet(value, _multiply(x.first, f1), _add(_multiply(x.second, f1), bend))


def reciprocal(x: Value) -> Value:
    r = _divide(1.0, value_of(x))
    return chain(x, r, lambda: -r * r, lambda: 2.0 * r * r * r)


def _choose(condition: Value, a: Value, b: Value) -> Value:
    if a is None and b is None:
        return None
    a, b = (0.0 if x is None else x for x in (a, b))
    if not traced(condition, a, b):
        return np.where(condition, a, b)
    shape = np.broadcast_shapes(np.shape(condition), np.shape(a), np.shape(b))
    a, b = (x if np.shape(x) == shape else lax.broadcast(x, shape) for x in (a, b))
    return lax.select(condition, a, b)


def where(condition: Value, a: Value, b: Value) -> Value:
    """Nothing of the other branch gets through, not even its NaN."""
    return _join(*(_choose(condition, x, y) for x, y in zip(_parts(a), _parts(b), strict=True)))


def with_value(x: Value, value: Value) -> Value:
    """x's derivatives on another value."""
    return _join(value, *_parts(x)[1:])
