"""The language's operations on jets, each with its first two derivatives."""

import math
import operator
from collections.abc import Callable
from functools import reduce
from importlib import import_module
from typing import Any

import numpy as np

from pkdsl.stats import networks, recurrent
from pkdsl.stats.jets import Jet, Value, add, arrays, chain, multiply, reciprocal, traced, value_of, where, with_value

LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)


def special(*values: Value) -> Any:
    """Imported on first use: most models need no special function, and scipy's take 0.2 s to load."""
    return import_module("jax.scipy.special" if traced(*values) else "scipy.special")


def _off_zero(at: Value, derivative: Value) -> Value:
    # A concentration is exactly 0 until its dose arrives, and so are its derivatives. Then those of its root,
    # power or logarithm are 0 too, not 0·∞.
    return where(at == 0, 0.0, derivative)


def exp(x: Value) -> Value:
    v = value_of(x)
    e = arrays(v).exp(v)
    return chain(x, e, lambda: e, lambda: e)


def _levelling_off(function: Callable[..., Value]) -> Callable[..., Value]:
    """Right at an infinite argument too, whose own derivatives are undefined: EC50 / C and log(C) at C = 0."""

    def guarded(x: Value, *others: Value) -> Value:
        v = value_of(x)
        return function(with_value(where(abs(v) == np.inf, 0.0, x), v) if isinstance(x, Jet) else x, *others)

    return guarded


def expm1(x: Value) -> Value:
    v = value_of(x)
    e = arrays(v).expm1(v)
    return chain(x, e, lambda: e + 1.0, lambda: e + 1.0)


def _log_with(x: Value, value: Value, argument: Value) -> Value:
    if not isinstance(x, Jet):
        return value
    r = _off_zero(argument, reciprocal(argument))
    return chain(x, value, lambda: r, lambda: -r * r)


def log(x: Value) -> Value:
    v = value_of(x)
    return _log_with(x, arrays(v).log(v), v)


def log1p(x: Value) -> Value:
    v = value_of(x)
    return _log_with(x, arrays(v).log1p(v), v + 1.0)


def sqrt(x: Value) -> Value:
    v = value_of(x)
    root = arrays(v).sqrt(v)
    if not isinstance(x, Jet):
        return root
    slope = _off_zero(v, 0.5 * reciprocal(root))
    return chain(x, root, lambda: slope, lambda: -2.0 * slope * slope * slope)


def integer_power(x: Value, n: int) -> Value:
    if n < 0:
        return integer_power(reciprocal(x), -n)
    if n < 2:
        return x if n else 1.0
    v = value_of(x)
    return chain(x, v**n, lambda: n * v ** (n - 1), lambda: n * (n - 1.0) * v ** (n - 2))


def power(base: Value, exponent: Value) -> Value:
    b, p = value_of(base), value_of(exponent)
    result = arrays(b, p).power(b, p)
    # Through the logarithm, whose derivatives are relative and so stay finite for a tiny base.
    size = where(b == 0, 1.0, absolute(base))
    if not isinstance(base, Jet) and not isinstance(exponent, Jet):
        return result
    jet = chain(multiply(log(size), exponent), result, lambda: result, lambda: result)
    return where((b == 0) & (p == 1), base, jet) if isinstance(base, Jet) else jet


def absolute(x: Value) -> Value:
    v = value_of(x)
    return multiply(x, where(v < 0, -1.0, 1.0))


def maximum(a: Value, b: Value) -> Value:
    x, y = value_of(a), value_of(b)
    return where((x >= y) | (x != x), a, b)


def minimum(a: Value, b: Value) -> Value:
    x, y = value_of(a), value_of(b)
    return where((x <= y) | (x != x), a, b)


def floor(x: Value) -> Value:
    return arrays(value_of(x)).floor(value_of(x))


def sin(x: Value) -> Value:
    v = value_of(x)
    s = arrays(v).sin(v)
    return chain(x, s, lambda: arrays(v).cos(v), lambda: -s)


def cos(x: Value) -> Value:
    v = value_of(x)
    c = arrays(v).cos(v)
    return chain(x, c, lambda: -arrays(v).sin(v), lambda: -c)


def tan(x: Value) -> Value:
    t = arrays(value_of(x)).tan(value_of(x))
    return chain(x, t, lambda: 1.0 + t * t, lambda: 2.0 * t * (1.0 + t * t))


def atan(x: Value) -> Value:
    v = value_of(x)
    return chain(x, arrays(v).arctan(v), lambda: 1.0 / (1.0 + v * v), lambda: -2.0 * v / (1.0 + v * v) ** 2)


def _acos(x: Value) -> Value:
    v = value_of(x)
    r = reciprocal(sqrt(1.0 - v * v))
    return chain(x, arrays(v).arccos(v), lambda: -r, lambda: -v * r * r * r)


def tanh(x: Value) -> Value:
    t = arrays(value_of(x)).tanh(value_of(x))
    return chain(x, t, lambda: 1.0 - t * t, lambda: -2.0 * t * (1.0 - t * t))


def logistic(x: Value) -> Value:
    v = value_of(x)
    p, q = reciprocal(1.0 + exp(-v)), reciprocal(1.0 + exp(v))
    return chain(x, p, lambda: p * q, lambda: p * q * (q - p))


def softplus(x: Value) -> Value:
    v = value_of(x)
    return chain(x, arrays(v).logaddexp(v, 0.0), lambda: logistic(v), lambda: logistic(v) * logistic(-v))


def _trigamma(v: Value) -> Value:
    # Six steps of the recurrence and the asymptotic series: JAX's polygamma takes a second to compile.
    r = 1.0 / (v + 6.0)
    tail = 0.0
    for coefficient in (-691 / 2730, 5 / 66, -1 / 30, 1 / 42, -1 / 30, 1 / 6):
        tail = (tail + coefficient) * r * r
    return sum(reciprocal((v + k) ** 2) for k in range(6)) + r * (1.0 + 0.5 * r + tail)


def loggamma(x: Value) -> Value:
    v = value_of(x)
    return chain(x, special(v).gammaln(v), lambda: special(v).digamma(v), lambda: _trigamma(v))


def normcdf(x: Value) -> Value:
    v = value_of(x)
    density = exp(-0.5 * v * v - LOG_SQRT_2PI)
    return chain(x, special(v).ndtr(v), lambda: density, lambda: -v * density)


def pick(index: Value, *choices: Value) -> Value:
    result = np.nan
    for position, choice in enumerate(choices, 1):
        result = where(value_of(index) == position, choice, result)
    return result


_SERIES_BELOW = 0.02  # |z| under which the quotients of exponentials cancel too much


def _polynomial(x: Value, coefficients: list[float]) -> Value:
    def at(terms: list[float]) -> Value:
        return reduce(lambda total, term: add(multiply(total, value_of(x)), term), reversed(terms))

    slope = [k * term for k, term in enumerate(coefficients)][1:]
    curvature = [k * term for k, term in enumerate(slope)][1:]
    return chain(x, at(coefficients), lambda: at(slope), lambda: at(curvature))


def _convolve_two(t: Value, gap: Value, over_gap: Value, exp_a: Value, exp_b: Value) -> Value:
    """(exp(bt) - exp(at)) / (b - a), where gap = b - a may be 0."""
    z = multiply(gap, t)
    series = _polynomial(z, [1 / math.factorial(k + 1) for k in range(8)])
    near = multiply(multiply(t, exp_a), series)
    return where(abs(value_of(z)) < _SERIES_BELOW, near, multiply(exp_b - exp_a, over_gap))


def _convolve_three(t: Value, ab: Value, ac: Value, exp_a: Value, *pairs: Value) -> Value:
    """The convolution of exp(at), exp(bt) and exp(ct), from b - a, c - a and the convolutions of pairs."""
    conv_ab, conv_ac, conv_bc = pairs
    numerator, gap = conv_bc - conv_ac, ab
    for other, other_gap in ((conv_bc - conv_ab, ac), (conv_ac - conv_ab, ac - ab)):
        wider = abs(value_of(other_gap)) > abs(value_of(gap))
        numerator, gap = where(wider, other, numerator), where(wider, other_gap, gap)
    x, y = multiply(ab, t), multiply(ac, t)
    series, term, x_power = 0.5, 1.0, 1.0
    for degree in range(1, 6):
        x_power = multiply(x_power, x)
        term = add(multiply(term, y), x_power)
        series = add(series, multiply(term, 1 / math.factorial(degree + 2)))
    near = multiply(multiply(multiply(t, t), exp_a), series)
    return where(abs(value_of(gap) * value_of(t)) < _SERIES_BELOW, near, multiply(numerator, reciprocal(gap)))


def _exclude_zero(margin: Value, is_strict: Value) -> Value:
    """Make an event function of exactly 0 negative if `is_strict`, so that its sign alone decides the outcome."""
    value = value_of(margin)
    return with_value(margin, where((value == 0) & (is_strict != 0), -1e-300, value))


def _test(holds: Callable[..., Value]) -> Callable[..., Value]:
    return lambda *args: where(holds(*map(value_of, args)), 1.0, 0.0)


OPERATIONS: dict[str, Callable[..., Value]] = {
    "add": lambda *terms: reduce(add, terms),
    "mul": lambda *factors: reduce(multiply, factors),
    "ipow": lambda x, n: (_levelling_off(integer_power) if n < 0 else integer_power)(x, int(n)),
    "pow": power,
    "min": minimum,
    "max": maximum,
    **{name: _test(getattr(operator, name)) for name in ("lt", "le", "gt", "ge", "eq", "ne")},
    "and": _test(lambda a, b: (a != 0) & (b != 0)),
    "or": _test(lambda a, b: (a != 0) | (b != 0)),
    "not": _test(lambda a: a == 0),
    "ifelse": lambda condition, a, b: where(value_of(condition) != 0, a, b),
    "abs": absolute,
    **{f.__name__: _levelling_off(f) for f in (exp, logistic, tanh)},
    **{f.__name__: f for f in (pick, floor, expm1, log, log1p, sqrt, sin, cos, tan, atan)},
    **{f.__name__: f for f in (softplus, loggamma, normcdf)},
    "network": networks.network,
    "recurrent": recurrent.recurrent,
    "readout": recurrent.readout,
    # Only the compiler uses these.
    "pattern": networks.pattern,
    "held_network": networks.held_network,
    "kink_margins": networks.compute_kink_margins,
    "smooth_arguments": networks.compute_smooth_arguments,
    "exclude_zero": _exclude_zero,
    "decay": exp,
    "acos": _acos,
    "convolve2": _convolve_two,
    "convolve3": _convolve_three,
}
