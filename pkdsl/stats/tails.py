"""Tail probabilities on jets, with derivatives for the shape parameters too, which JAX's own lack."""

from collections.abc import Callable

import jax
import numpy as np
from jax import lax

from pkdsl.stats.functions import LOG_SQRT_2PI, exp, expm1, log, log1p, loggamma, special
from pkdsl.stats.jets import Value, add, chain, multiply, reciprocal, traced, value_of, where

_MOST_TERMS = 5000
_SETTLED = 1e-15


def log_normcdf(z: Value) -> Value:
    v = value_of(z)
    value = special(v).log_ndtr(v)
    ratio = exp(-0.5 * v * v - LOG_SQRT_2PI - value)
    # A prediction of exactly 0 puts z at infinity, where the derivatives would be 0·∞.
    return where(v > 37.0, value, chain(z, value, lambda: ratio, lambda: -ratio * (v + ratio)))


def log_complement(log_p: Value) -> Value:
    """log(1 - p)"""
    return where(value_of(log_p) > -0.7, log(-expm1(log_p)), log1p(-exp(log_p)))


def _continued_fraction(first: Value, term: Callable[[Value], tuple[Value, Value]]) -> Value:
    """first + a₁/(b₁ + a₂/(b₂ + …)) by Lentz's method, where `term(k)` gives aₖ and bₖ."""

    def extend(state: tuple) -> tuple:
        k, total, c, d, _ = state
        a, b = term(k)
        c, d = b + a * reciprocal(c), reciprocal(b + a * d)
        factor = c * d
        # The derivatives must settle too: with a whole-number shape the value alone ends early.
        change = sum(abs(part).sum() for part in jax.tree.leaves(where(value_of(factor) > 0, factor - 1.0, 0.0)))
        return k + 1.0, total * factor, c, d, change / np.size(value_of(factor))

    def unsettled(state: tuple) -> Value:
        return (state[0] < 6) | ((state[0] < _MOST_TERMS) & (state[-1] > _SETTLED))

    state = extend(extend((1.0, first, first, 0.0, 1.0)))
    if traced(*jax.tree.leaves(state)):
        return lax.while_loop(unsettled, extend, state)[1]
    while unsettled(state):
        state = extend(state)
    return state[1]


def _both_tails(lower_is_direct: Value, log_direct: Value) -> tuple[Value, Value]:
    log_other = log_complement(log_direct)
    return where(lower_is_direct, log_direct, log_other), where(lower_is_direct, log_other, log_direct)


def gamma_tails(shape: Value, x: Value) -> tuple[Value, Value]:
    """The logarithms of the regularised lower and upper incomplete gamma functions."""
    low = value_of(x) < value_of(shape) + 1.0

    def term(k: Value) -> tuple[Value, Value]:
        half = (k + k % 2) / 2
        lower = where(k % 2 == 1, -(shape + (half - 1.0)) * x, half * x), shape + k
        upper = k * (shape - k), x - shape + (2 * k + 1.0)
        return where(low, lower[0], upper[0]), where(low, lower[1], upper[1])

    fraction = _continued_fraction(where(low, shape, x - shape + 1.0), term)
    return _both_tails(low, shape * log(x) - x - loggamma(shape) - log(fraction))


def log_beta(a: Value, b: Value) -> Value:
    return loggamma(a) + loggamma(b) - loggamma(a + b)


def beta_tails(a: Value, b: Value, x: Value) -> tuple[Value, Value]:
    """The logarithms of the regularised incomplete beta function and of its complement."""
    low = value_of(x) * (value_of(a) + value_of(b) + 2.0) < value_of(a) + 1.0
    a, b, x = where(low, a, b), where(low, b, a), where(low, x, 1.0 - x)

    def term(k: Value) -> tuple[Value, Value]:
        m = (k - k % 2) / 2
        numerator = where(k % 2 == 1, -(a + m) * (a + b + m), m * (b - m))
        return numerator * x * reciprocal(multiply(a + (k - 1.0), add(a, k))), 1.0

    fraction = _continued_fraction(1.0, term)
    return _both_tails(low, a * log(x) + b * log1p(-x) - log(a) - log_beta(a, b) - log(fraction))
