"""Draws from the priors, and data simulated from those or from the posterior."""

import numpy as np

from pkdsl.analysis.cohort import covariance_roots
from pkdsl.analysis.study import Study
from pkdsl.data.population import Floats
from pkdsl.estimate.posterior.draws import spread_over, values_at_draws
from pkdsl.language.model import Parameter
from pkdsl.stats.domains import Domains
from pkdsl.stats.families import Normal
from pkdsl.stats.observation import Observation
from pkdsl.stats.priors import numbers_in, scalar_prior, without_prior

_GIBBS_SWEEPS = 50


def _multivariate_normal(parameter: Parameter, args: Floats, count: int, rng: np.random.Generator) -> Floats:
    """By Gibbs sampling where there are bounds, which may leave too little mass for rejection."""
    size = parameter.size
    mean, covariance = args[:size], args[size:].reshape(size, size)
    x, precision = rng.multivariate_normal(mean, covariance, count), np.linalg.inv(covariance)
    for _ in range(_GIBBS_SWEEPS * np.isfinite([*parameter.lower, *parameter.upper]).any()):
        for k in range(size):
            given = Normal(x[:, k] - (x - mean) @ precision[k] / precision[k, k], precision[k, k] ** -0.5)
            x[:, k] = Observation(given, (parameter.lower[k], parameter.upper[k])).quantile(rng.standard_normal(count))
    return x


def _lkj(size: int, shape: float, count: int, rng: np.random.Generator) -> Floats:
    """The onion method: each row of the Cholesky factor is a direction, times the root of a beta variate."""
    factor = np.tile(np.eye(size), (count, 1, 1))
    for i in range(1, size):
        squared, direction = rng.beta(i / 2, shape + (size - 1 - i) / 2, count), rng.standard_normal((count, i))
        factor[:, i, :i] = direction * (np.sqrt(squared) / np.linalg.norm(direction, axis=1))[:, None]
        factor[:, i, i] = np.sqrt(1 - squared)
    return (factor @ factor.mT)[:, *np.tril_indices(size)]


def drawn_from_prior(parameter: Parameter, count: int, rng: np.random.Generator) -> Floats:
    """[draw, element]"""
    prior, size, shape = parameter.prior, parameter.size, (count, len(parameter.elements))
    if prior is None:
        assert parameter.penalty is not None
        strengths = np.array(parameter.penalty.strengths)
        return (
            rng.normal(0, (2 * strengths) ** -0.5, shape)
            if parameter.penalty.power == 2
            else rng.laplace(0, 1 / strengths, shape)
        )
    args = numbers_in(prior.args)
    if prior.family == "MvNormal":
        return _multivariate_normal(parameter, args, count, rng)
    if prior.family == "LKJ":
        return _lkj(size, args[0], count, rng)
    if prior.family == "InverseWishart":
        from scipy.stats import invwishart

        matrices = invwishart.rvs(args[0], args[1:].reshape(size, size), count, rng)
        return np.reshape(matrices, (count, size, size))[:, *np.tril_indices(size)]
    family, bounds = scalar_prior(prior).family, list(zip(parameter.lower, parameter.upper, strict=True))
    draws = rng.standard_normal(shape)
    for ends in dict.fromkeys(bounds):
        own = [other == ends for other in bounds]
        draws[:, own] = Observation(family, (float(ends[0]), float(ends[1]))).quantile(draws[:, own])
    return draws


def prior_draws(study: Study, count: int, rng: np.random.Generator) -> Floats:
    """[draw, element]. A flat prior cannot be drawn from, so its parameter keeps the posterior's draws."""
    draws, domains = spread_over(study.draws, count), Domains(study.model.parameters)
    moving, flat = np.ptp(draws, axis=0) > 0, without_prior(domains.parameters)
    for parameter in (p for p in domains.parameters if not p.fixed and p not in flat):
        where = domains.slices[parameter.name]
        draws[:, where] = np.where(moving[where], drawn_from_prior(parameter, count, rng), draws[:, where])
    return draws


def simulated_at(study: Study, natural: Floats, rng: np.random.Generator) -> dict[str, Floats]:
    """By output other than an event, [draw, observation] for new subjects. NaN where a draw cannot be solved."""
    runner, size = study.runner, study.population.size
    roots = covariance_roots(runner.program, natural)
    effects = rng.standard_normal((len(natural), size, roots.shape[1])) @ roots.mT
    values = values_at_draws(runner, runner.program.arguments, natural, effects, np.arange(size), exploring=True)
    return {
        output.name: Observation.of(
            runner.program.outputs[output.name], lambda name, rows=output.rows: values[name][:, rows]
        ).quantile(rng.standard_normal((len(natural), len(output.rows))))
        for output in study.outputs
        if output.kind != "event"
    }
