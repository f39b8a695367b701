"""The scalar distributions: their arguments, their support and where they may be used."""

import math
from collections.abc import Callable
from typing import NamedTuple

_REALS, _POSITIVE = (-math.inf, math.inf), (0.0, math.inf)


class Family(NamedTuple):
    """`rules` has a letter per argument: any (r)eal, (p)ositive, (n)ot negative, or in the (u)nit interval.

    The last of `defaults` belongs to the last argument. A family can be a prior if it has a `centre`.
    """

    usage: str
    rules: str
    defaults: tuple[float, ...] = ()
    centre: Callable[..., float] | None = None
    support: tuple[float, float] = _REALS
    is_output: bool = True
    # Whether the last argument is a vector, which may also be spelt out.
    open_ended: bool = False


FAMILIES = {
    "Normal": Family("μ, σ", "rn", (0, 1), lambda μ, σ: μ),
    "LogNormal": Family("μ, σ", "rn", (0, 1), lambda μ, σ: math.exp(min(μ, 700)), _POSITIVE),
    "StudentT": Family("ν, μ, σ", "prp", (0, 1), lambda ν, μ, σ: μ),
    "Gamma": Family("shape, scale", "pp", (1, 1), lambda shape, scale: shape * scale, _POSITIVE),
    "Exponential": Family("scale", "p", (1,), lambda scale: scale, _POSITIVE),
    "Weibull": Family("shape, scale", "pp", (1, 1), lambda shape, scale: scale, _POSITIVE),
    "Beta": Family("α, β", "pp", (), lambda α, β: α / (α + β), (0.0, 1.0)),
    "Uniform": Family("lower, upper", "rr", (0, 1), lambda a, b: (a + b) / 2, is_output=False),
    "Cauchy": Family("μ, σ", "rp", (0, 1), lambda μ, σ: μ, is_output=False),
    "InverseGamma": Family("shape, scale", "pp", (1, 1), lambda α, θ: θ / (α + 1), _POSITIVE, is_output=False),
    "Bernoulli": Family("p", "u"),
    "Binomial": Family("n, p", "nu"),
    "Poisson": Family("λ", "n"),
    "NegativeBinomial": Family("r, p", "pu"),
    "Categorical": Family("p1, p2, ...", "uu", open_ended=True),
    "OrderedLogistic": Family("x, cutpoints", "rr", open_ended=True),
    "TimeToEvent": Family("hazard, cumulative hazard", "nn"),
}

RULES: dict[str, tuple[str, Callable[[float], bool]]] = {
    "r": ("finite", math.isfinite),
    "p": ("positive", lambda x: 0 < x < math.inf),
    "n": ("0 or more", lambda x: 0 <= x < math.inf),
    "u": ("between 0 and 1", lambda x: 0 <= x <= 1),
}
