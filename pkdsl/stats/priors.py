"""The log density of the parameters' priors, on their natural scale, on numpy arrays or on tracers."""

import math
from collections.abc import Sequence

import numpy as np

from pkdsl.data.population import Floats
from pkdsl.language.model import Distribution, Number, Parameter
from pkdsl.stats.families import FAMILIES, Family, Gamma, StudentT, Tails
from pkdsl.stats.functions import LOG_SQRT_2PI, log, special
from pkdsl.stats.jets import Jet, Value, arrays, reciprocal
from pkdsl.stats.matrices import inverse_and_log_determinant, matrix_from
from pkdsl.stats.observation import Observation


class _Uniform(Family):
    def log_density(self, y: Value) -> Value:
        return 0.0 * y - math.log(self.args[1] - self.args[0])

    def log_tails(self, y: Value) -> Tails:
        share = np.clip((y - self.args[0]) / (self.args[1] - self.args[0]), 0.0, 1.0)
        return log(share), log(1.0 - share)

    def quantile(self, z: np.ndarray) -> np.ndarray:
        return self.args[0] + (self.args[1] - self.args[0]) * special().ndtr(z)


class _InverseGamma(Family):
    support = (0.0, math.inf)

    def log_density(self, y: Value) -> Value:
        return Gamma(self.args[0], 1.0 / self.args[1]).log_density(reciprocal(y)) - 2.0 * log(y)

    def log_tails(self, y: Value) -> Tails:
        upper, lower = Gamma(self.args[0], 1.0 / self.args[1]).log_tails(reciprocal(y))
        return lower, upper

    def quantile(self, z: np.ndarray) -> np.ndarray:
        return 1.0 / Gamma(self.args[0], 1.0 / self.args[1]).quantile(-z)


_FAMILIES = FAMILIES | {
    "Uniform": _Uniform,
    "InverseGamma": _InverseGamma,
    "Cauchy": lambda *args: StudentT(1.0, *args),
}


def numbers_in(exprs: Sequence) -> Floats:
    return np.array([expr.value for expr in exprs if isinstance(expr, Number)], float)


def _multivariate_normal(args: Floats, x: Value) -> tuple[Value, Value]:
    offset, covariance = x - args[: len(x)], args[len(x) :].reshape(len(x), len(x))
    precision, log_determinant = inverse_and_log_determinant(covariance)
    pull = (precision * offset).sum(1)
    return -0.5 * ((offset * pull).sum() + log_determinant) - len(x) * LOG_SQRT_2PI, -pull


def _by_element(gradient: Value) -> Value:
    """An element below the diagonal stands for its twin too."""
    return (gradient * (2 - np.eye(len(gradient))))[np.tril_indices(len(gradient))]


def _inverse_wishart(args: Floats, x: Value, size: int) -> tuple[Value, Value]:
    freedom, scale, power = args[0], args[1:].reshape(size, size), args[0] + size + 1
    inverse, log_determinant = inverse_and_log_determinant(matrix_from(size, x))
    normaliser = sum(math.lgamma((freedom - k) / 2) for k in range(size)) + size * (size - 1) / 4 * math.log(math.pi)
    value = freedom * np.linalg.slogdet(scale / 2)[1] - power * log_determinant - (inverse * scale).sum()
    return value / 2 - normaliser, _by_element(inverse @ scale @ inverse - power * inverse) / 2


def _lkj(shape: float, x: Value, size: int) -> tuple[Value, Value]:
    """Lewandowski, Kurowicka and Joe (2009)."""
    inverse, log_determinant = inverse_and_log_determinant(matrix_from(size, x))
    halves = {k: shape + (k - 1) / 2 for k in range(1, size)}
    normaliser = sum(k * (math.log(math.pi) / 2 + math.lgamma(b) - math.lgamma(b + 0.5)) for k, b in halves.items())
    return (shape - 1) * log_determinant - normaliser, (shape - 1) * _by_element(inverse)


def scalar_prior(prior: Distribution) -> Observation:
    limits = None if prior.truncated is None else numbers_in(prior.truncated)
    family = _FAMILIES[prior.family](*numbers_in(prior.args))
    return Observation(family, None if limits is None else (limits[0], limits[1]))


def _log_density(parameter: Parameter, prior: Distribution, x: Value) -> tuple[Value, Value]:
    args, xp = numbers_in(prior.args), arrays(x)
    if prior.family == "MvNormal":
        return _multivariate_normal(args, x)
    if prior.family == "InverseWishart":
        return _inverse_wishart(args, x, parameter.size)
    if prior.family == "LKJ":
        return _lkj(args[0], x, parameter.size)
    density = scalar_prior(prior).score(Jet(x, np.ones(len(x)))).log_density
    free = np.array([parameter.is_free(name) for name in parameter.elements]) if parameter.held else True
    return xp.where(free, density.value, 0.0).sum(), xp.where(free, density.first, 0.0)


def has_prior(parameters: Sequence[Parameter]) -> bool:
    return any((p.prior or p.penalty) and not p.fixed for p in parameters)


def without_prior(parameters: Sequence[Parameter]) -> list[Parameter]:
    """A penalty is a prior if it spares no weight."""
    return [p for p in parameters if not (p.fixed or p.prior or (p.penalty and all(p.penalty.strengths)))]


def _parts(parameters: Sequence[Parameter]) -> list[tuple[Parameter, slice]]:
    ends = np.cumsum([len(p.elements) for p in parameters])
    return [(p, slice(end - len(p.elements), end)) for p, end in zip(parameters, ends, strict=True)]


def log_prior(parameters: Sequence[Parameter], natural: Value) -> tuple[Value, Value]:
    """Less any penalties, and with its gradient. A fixed parameter's prior is a constant, and is left out."""
    xp, total, gradients = arrays(natural), 0.0, [np.zeros(0)]
    for parameter, where in _parts(parameters):
        x, value, gradient = natural[where], 0.0, np.zeros(len(parameter.elements))
        if parameter.prior and not parameter.fixed:
            value, gradient = _log_density(parameter, parameter.prior, x)
        if (penalty := parameter.penalty) and not parameter.fixed:
            strengths = np.array(penalty.strengths)
            value -= (strengths * xp.abs(x) ** penalty.power).sum()
            gradient = gradient - strengths * (2 * x if penalty.power == 2 else xp.sign(x))
        total += value
        gradients.append(gradient)
    return total, xp.concatenate(gradients)


def weight_stiffness(parameters: Sequence[Parameter], natural: Floats) -> Floats:
    """By element, the curvature of -log prior for a network's weights, and 0 for the rest."""
    stiffness = np.zeros(len(natural))
    for parameter, where in (part for part in _parts(parameters) if not part[0].fixed):
        x = natural[where]
        if parameter.layers and parameter.prior:
            up, down = (_log_density(parameter, parameter.prior, x + step)[1] for step in (1e-6, -1e-6))
            stiffness[where] = np.abs(up - down) / 2e-6
        if penalty := parameter.penalty:
            # L1 has none. This is that of the parabola which touches it at the weight, and lies above it.
            stiffness[where] += np.multiply(penalty.strengths, 2.0 if penalty.power == 2 else 1 / np.abs(x).clip(1e-6))
    return stiffness
