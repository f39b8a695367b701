"""The families of distributions, each defined once for every estimator, the priors and the simulator.

Arguments are jets, tracers or numpy arrays, in the language's order. Quantiles are for numpy alone.
"""

import math
from functools import reduce
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from pkdsl.stats.functions import (
    LOG_SQRT_2PI,
    absolute,
    exp,
    floor,
    integer_power,
    log,
    log1p,
    loggamma,
    logistic,
    pick,
    special,
    sqrt,
)
from pkdsl.stats.jets import Value, add, reciprocal, value_of, where
from pkdsl.stats.tails import beta_tails, gamma_tails, log_beta, log_complement, log_normcdf

# The information about the arguments is the sum, over these, of weight times the squared change in the value.
# It is exact for the normal families, whose FOCE-I objective it defines. Elsewhere it only guides the search.
type Channels = list[tuple[Value, Value]]
type Tails = tuple[Value, Value]


def _times_log(count: Value, x: Value) -> Value:
    return where(value_of(count) == 0, 0.0, count * log(x))


def _scipy() -> Any:
    import scipy.stats

    return scipy.stats


class Family:
    discrete = False
    support = (-math.inf, math.inf)

    def __init__(self, *args: Value) -> None:
        self.args = args

    def log_density(self, y: Value) -> Value:
        raise NotImplementedError

    def log_tails(self, y: Value) -> Tails:
        """log P(Y ≤ y) and log P(Y > y), for y inside the support."""
        raise NotImplementedError

    def channels(self) -> Channels:
        raise NotImplementedError

    def prediction(self) -> Value:
        """The mean, or the median of a log-normal."""
        raise NotImplementedError

    def quantile(self, z: np.ndarray) -> np.ndarray:
        """At the probability of the standard normal's z. With a random z, this is the sampler."""
        return self.in_scipy().ppf(special().ndtr(z))

    def in_scipy(self) -> Any:
        raise NotImplementedError

    def constant(self, y: Value) -> Value:
        """The part of -log density that NONMEM's objective leaves out."""
        return 0.0


class Normal(Family):
    def __init__(self, mean: Value, sd: Value) -> None:
        # As in NONMEM, only the square of the SD matters.
        self.mean, self.sd = mean, absolute(sd)
        self.precision = reciprocal(self.sd)

    def transform(self, y: Value) -> Value:
        return y

    def residual(self, y: Value) -> Value:
        return (self.transform(y) - self.mean) * self.precision

    def constant(self, y: Value) -> Value:
        return LOG_SQRT_2PI

    def log_density(self, y: Value) -> Value:
        return -0.5 * integer_power(self.residual(y), 2) - log(self.sd) - self.constant(y)

    def log_tails(self, y: Value) -> Tails:
        z = self.residual(y)
        return log_normcdf(z), log_normcdf(-z)

    def channels(self) -> Channels:
        weight = integer_power(self.precision, 2)
        return [(self.mean, weight), (self.sd, 2.0 * weight)]

    def prediction(self) -> Value:
        return self.mean

    def quantile(self, z: np.ndarray) -> np.ndarray:
        return self.mean + self.sd * z


class LogNormal(Normal):
    support = (0.0, math.inf)

    def transform(self, y: Value) -> Value:
        return log(y)

    def constant(self, y: Value) -> Value:
        return LOG_SQRT_2PI + log(y)

    def prediction(self) -> Value:
        return exp(self.mean)

    def quantile(self, z: np.ndarray) -> np.ndarray:
        return np.exp(super().quantile(z))


class StudentT(Family):
    def __init__(self, freedom: Value, location: Value = 0.0, scale: Value = 1.0) -> None:
        self.freedom, self.location, self.scale = freedom, location, absolute(scale)

    def _squared(self, y: Value) -> Value:
        return integer_power((y - self.location) * reciprocal(self.scale), 2) * reciprocal(self.freedom)

    def log_density(self, y: Value) -> Value:
        nu = self.freedom
        return -0.5 * (nu + 1.0) * log1p(self._squared(y)) - log(self.scale * sqrt(nu)) - log_beta(0.5 * nu, 0.5)

    def log_tails(self, y: Value) -> Tails:
        outer = beta_tails(0.5 * self.freedom, 0.5, reciprocal(1.0 + self._squared(y)))[0] - math.log(2)
        left = value_of(y) < value_of(self.location)
        return where(left, outer, log_complement(outer)), where(left, log_complement(outer), outer)

    def channels(self) -> Channels:
        nu = value_of(self.freedom)
        weight = reciprocal((nu + 3.0) * value_of(self.scale) ** 2)
        shape = (log(self.freedom), 3.5 / ((nu + 1.0) * (nu + 3.0)))
        return [(self.location, (nu + 1.0) * weight), (self.scale, 2.0 * nu * weight), shape]

    def prediction(self) -> Value:
        return self.location

    def in_scipy(self) -> Any:
        return _scipy().t(self.freedom, self.location, self.scale)


class Gamma(Family):
    support = (0.0, math.inf)

    def log_density(self, y: Value) -> Value:
        shape, scale = self.args
        return (shape - 1.0) * log(y) - y * reciprocal(scale) - shape * log(scale) - loggamma(shape)

    def log_tails(self, y: Value) -> Tails:
        return gamma_tails(self.args[0], y * reciprocal(self.args[1]))

    def channels(self) -> Channels:
        shape = self.args[0]
        return [(log(self.prediction()), shape), (log(shape), 0.5 + 0.5 * reciprocal(1.0 + 3.0 * shape))]

    def prediction(self) -> Value:
        return self.args[0] * self.args[1]

    def in_scipy(self) -> Any:
        return _scipy().gamma(self.args[0], scale=self.args[1])


class Weibull(Family):
    support = (0.0, math.inf)

    def _cumulative_hazard(self, y: Value) -> Value:
        return where(value_of(y) > 0, exp(self.args[0] * (log(y) - log(self.args[1]))), 0.0)

    def log_density(self, y: Value) -> Value:
        shape, scale = self.args
        rise = where((value_of(y) == 0) & (value_of(shape) == 1), 0.0, (shape - 1.0) * (log(y) - log(scale)))
        return log(shape) - log(scale) + rise - self._cumulative_hazard(y)

    def log_tails(self, y: Value) -> Tails:
        survival = -self._cumulative_hazard(y)
        return log_complement(survival), survival

    def channels(self) -> Channels:
        return [(log(self.args[1]), integer_power(self.args[0], 2)), (log(self.args[0]), 1.82)]

    def prediction(self) -> Value:
        return self.args[1] * exp(loggamma(1.0 + reciprocal(self.args[0])))

    def in_scipy(self) -> Any:
        return _scipy().weibull_min(self.args[0], scale=self.args[1])


class Exponential(Weibull):
    def __init__(self, scale: Value = 1.0) -> None:
        super().__init__(1.0, scale)


class Beta(Family):
    support = (0.0, 1.0)

    def log_density(self, y: Value) -> Value:
        a, b = self.args
        return (a - 1.0) * log(y) + (b - 1.0) * log1p(-y) - log_beta(a, b)

    def log_tails(self, y: Value) -> Tails:
        return beta_tails(self.args[0], self.args[1], y)

    def channels(self) -> Channels:
        a, b = self.args
        return [(log(a) - log(b), a * b * reciprocal(a + b)), (log(a + b), 0.5)]

    def prediction(self) -> Value:
        return self.args[0] * reciprocal(self.args[0] + self.args[1])

    def in_scipy(self) -> Any:
        return _scipy().beta(*self.args)


class Binomial(Family):
    discrete = True
    support = (0.0, math.inf)

    def log_density(self, y: Value) -> Value:
        n, p = self.args
        ways = -log(n + 1.0) - log_beta(y + 1.0, n - y + 1.0)
        return ways + _times_log(y, p) + _times_log(n - y, 1.0 - p)

    def log_tails(self, y: Value) -> Tails:
        n, p = self.args
        lower, upper = beta_tails(n - floor(y), floor(y) + 1.0, 1.0 - p)
        beyond = value_of(y) >= value_of(n)
        return where(beyond, 0.0, lower), where(beyond, -np.inf, upper)

    def channels(self) -> Channels:
        n, p = self.args
        return [(p, n * reciprocal(p * (1.0 - p)))]

    def prediction(self) -> Value:
        return self.args[0] * self.args[1]

    def in_scipy(self) -> Any:
        return _scipy().binom(*self.args)


class Poisson(Family):
    discrete = True
    support = (0.0, math.inf)

    def log_density(self, y: Value) -> Value:
        mean = self.args[0]
        return where(value_of(mean) < 0, np.nan, _times_log(y, mean) - mean - loggamma(y + 1.0))

    def log_tails(self, y: Value) -> Tails:
        upper, lower = gamma_tails(floor(y) + 1.0, self.args[0])
        return lower, upper

    def channels(self) -> Channels:
        return [(self.args[0], reciprocal(self.args[0]))]

    def prediction(self) -> Value:
        return self.args[0]

    def in_scipy(self) -> Any:
        return _scipy().poisson(*self.args)


class NegativeBinomial(Family):
    discrete = True
    support = (0.0, math.inf)

    def log_density(self, y: Value) -> Value:
        r, p = self.args
        density = r * log(p) + _times_log(y, 1.0 - p) - log(r + y) - log_beta(r, y + 1.0)
        return where(value_of(p) > 1, np.nan, density)

    def log_tails(self, y: Value) -> Tails:
        return beta_tails(self.args[0], floor(y) + 1.0, self.args[1])

    def channels(self) -> Channels:
        r, p = self.args
        return [(self.prediction(), p * reciprocal(self.prediction())), (log(r), 0.5 * integer_power(1.0 - p, 2))]

    def prediction(self) -> Value:
        r, p = self.args
        return r * (1.0 - p) * reciprocal(p)

    def in_scipy(self) -> Any:
        return _scipy().nbinom(*self.args)


class Categorical(Family):
    discrete = True
    first = 1.0  # the value of the first category

    @property
    def support(self) -> tuple[float, float]:
        return self.first, self.first + len(self.args) - 1

    def log_density(self, y: Value) -> Value:
        # Probabilities that are none would let the optimiser push the likelihood above 1.
        valid = abs(reduce(add, map(value_of, self.args)) - 1.0) < 1e-6
        for p in self.args:
            valid = valid & (value_of(p) > -1e-12)
        return where(valid, log(pick(y - self.first + 1.0, *self.args)), np.nan)

    def log_tails(self, y: Value) -> Tails:
        position = floor(y) - self.first + 1.0
        above = [*reversed(list(accumulate(reversed(self.args[1:]), add))), 0.0]
        return log(pick(position, *accumulate(self.args, add))), log(pick(position, *above))

    def channels(self) -> Channels:
        return [(p, reciprocal(p)) for p in self.args]

    def prediction(self) -> Value:
        return reduce(add, ((self.first + k) * p for k, p in enumerate(self.args)))

    def quantile(self, z: np.ndarray) -> np.ndarray:
        draws = self.first + sum(special().ndtr(z) > total for total in accumulate(self.args[:-1]))
        return np.where(np.isnan(self.log_density(draws)), np.nan, draws)


class Bernoulli(Categorical):
    first = 0.0

    def __init__(self, p: Value) -> None:
        super().__init__(1.0 - p, p)


class OrderedLogistic(Categorical):
    def __init__(self, x: Value, *cutpoints: Value) -> None:
        # The product form of logistic(b - x) - logistic(a - x) keeps its digits far out in either tail.
        between = [logistic(b - x) * logistic(x - a) * (1.0 - exp(a - b)) for a, b in pairwise(cutpoints)]
        super().__init__(logistic(cutpoints[0] - x), *between, logistic(x - cutpoints[-1]))


class TimeToEvent(Family):
    """The arguments are the hazard, and the cumulative hazard's increase since the output's previous row."""

    def log_density(self, y: Value) -> Value:
        hazard, increase = self.args
        return where(value_of(increase) < -1e-9, np.nan, _times_log(y, hazard) - increase)

    def log_any_event(self) -> Value:
        return log_complement(-self.args[1])

    def channels(self) -> Channels:
        return [(log(arg), 0.5 * value_of(self.args[1])) for arg in self.args]

    def prediction(self) -> Value:
        """The probability of an event since the previous row."""
        return 1.0 - exp(-self.args[1])

    def quantile(self, z: np.ndarray) -> np.ndarray:
        return Bernoulli(self.prediction()).quantile(z)


FAMILIES: dict[str, type[Family]] = {
    family.__name__: family
    for family in (
        *(Normal, LogNormal, StudentT, Gamma, Weibull, Exponential, Beta, TimeToEvent),
        *(Bernoulli, Binomial, Poisson, NegativeBinomial, Categorical, OrderedLogistic),
    )
}
