"""The one observation model: a family with its truncation and censoring."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np
from jax import lax

from pkdsl.language.model import Distribution, Expr, Number, Ref
from pkdsl.stats.families import FAMILIES, Family, Tails, TimeToEvent
from pkdsl.stats.functions import exp, floor, maximum, minimum, special
from pkdsl.stats.jets import Value, traced, value_of, where
from pkdsl.stats.tails import log_complement

type Limits = tuple[Value, Value]


class Score(NamedTuple):
    log_density: Value
    constant: Value  # the part of -log density that NONMEM's objective leaves out
    informative: Value  # the share of an exact observation's information that this one carries
    censored: Value


def _only_if(needed: Value, compute: Callable[[], Value]) -> Value:
    """Tail probabilities cost several densities, and most rows need none."""
    if not traced(needed):
        return compute() if np.any(needed) else 0.0
    shapes = jax.eval_shape(compute)
    return lax.cond(needed.any(), compute, lambda: jax.tree.map(lambda s: np.zeros(s.shape), shapes))


def _is(value: Value, constant: float) -> bool:
    return isinstance(value, float) and value == constant


@dataclass(frozen=True)
class Observation:
    family: Family
    truncated: Limits | None = None
    censored: Limits | None = None
    clamped: bool = True

    @classmethod
    def of(cls, distribution: Distribution, lookup: Callable[[str], Value]) -> Observation:
        def value(expr: Expr) -> Value:
            assert isinstance(expr, Ref | Number)
            return lookup(expr.name) if isinstance(expr, Ref) else float(expr.value)

        truncated, censored = (
            limits and (value(limits[0]), value(limits[1]))
            for limits in (distribution.truncated, distribution.censored)
        )
        family = FAMILIES[distribution.family](*map(value, distribution.args))
        return cls(family, truncated, censored, distribution.clamped)

    def _log_tails(self, y: Value) -> Tails:
        if _is(y, -np.inf) or _is(y, np.inf):
            return (0.0, -np.inf) if y > 0 else (-np.inf, 0.0)
        low, high = self.family.support
        below, above = value_of(y) < low if self.family.discrete else value_of(y) <= low, value_of(y) >= high
        inside = where(below | above, 0.5 + max(low, 0.0), y)
        lower, upper = self.family.log_tails(inside)
        return where(below, -np.inf, where(above, 0.0, lower)), where(below, 0.0, where(above, -np.inf, upper))

    def _just_below(self, y: Value) -> Value:
        return -floor(-y) - 1.0 if self.family.discrete and not _is(y, -np.inf) else y

    def _log_probability(self, lower: Value, upper: Value) -> Value:
        """Of the closed interval, from whichever tail keeps more digits."""
        (cdf_low, sf_low), (cdf_high, sf_high) = (self._log_tails(self._just_below(lower)), self._log_tails(upper))
        left = value_of(cdf_high) < value_of(sf_low)
        whole, part = where(left, cdf_high, sf_low), where(left, cdf_low, sf_high)
        return whole + where(value_of(part) == -np.inf, 0.0, log_complement(part - whole))

    def score(self, y: Value, interval: Limits | None = None) -> Score:
        """`interval` is the row's CENS and LIMIT, which hold where its ends differ."""
        family = self.family
        censored = False if interval is None else interval[0] < interval[1]
        if isinstance(family, TimeToEvent):
            exact = family.log_density(y)
            return Score(where(censored, family.log_any_event(), exact) if interval else exact, 0.0, 1.0, False)
        lower, upper = interval or (y, y)
        if self.censored:
            below, above = y <= value_of(self.censored[0]), y >= value_of(self.censored[1])
            # The model's limit holds with CENS too, where 0 often stands for a value below it.
            lower = where(above, self.censored[1], where(censored, lower, -np.inf))
            upper = where(below, self.censored[0], where(censored, upper, np.inf))
            censored = censored | below | above
        density = family.log_density(y)
        if self.truncated:
            outside = (value_of(y) < value_of(self.truncated[0])) | (value_of(y) > value_of(self.truncated[1]))
            density = where(outside, -np.inf, density)
            lower, upper = maximum(lower, self.truncated[0]), minimum(upper, self.truncated[1])
        constant, informative = family.constant(y), 1.0
        if self.censored or interval:
            probability = _only_if(censored, lambda: self._log_probability(lower, upper))
            density, constant = where(censored, probability, density), where(censored, 0.0, constant)
            informative = where(censored, 1.0 - exp(value_of(probability)), 1.0)
        if self.truncated:
            density = density - self._log_probability(*self.truncated)
        return Score(density, constant, informative, censored)

    def cdf(self, y: np.ndarray) -> np.ndarray:
        """Of the value before any censoring."""
        if not self.truncated:
            return np.exp(self._log_tails(y)[0])
        low, high = self.truncated
        share = self._log_probability(low, np.clip(y, low, high)) - self._log_probability(low, high)
        return np.where(y < low, 0.0, np.nan_to_num(np.exp(share)))

    def quantile(self, z: np.ndarray) -> np.ndarray:
        """At the probability of the standard normal's z. With a random z, this is the sampler."""
        if self.truncated:
            low, high = (self._log_tails(self._just_below(self.truncated[0])), self._log_tails(self.truncated[1]))
            up, down = special().log_ndtr(z), special().log_ndtr(-z)
            below, above = (np.logaddexp(a + down, b + up) for a, b in zip(low, high, strict=True))
            z = np.where(below < above, special().ndtri_exp(below), -special().ndtri_exp(above))
        y = self.family.quantile(z)
        return np.clip(y, *self.censored) if self.censored and self.clamped else y
