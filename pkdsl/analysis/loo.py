"""Leave-one-out cross-validation by Pareto-smoothed importance sampling (Vehtari, Gelman and Gabry 2017)."""

import warnings
from typing import Any, NamedTuple

import numpy as np

from pkdsl.data.population import Floats
from pkdsl.engine.runner import Runner
from pkdsl.estimate.posterior.draws import Posterior, arviz, values_at_draws
from pkdsl.stats.observation import Observation

_MOST_NUMBERS, _FEWEST_DRAWS = 4_000_000, 200
HIGH_K = 0.7
# Where the largest weight is within this factor's logarithm of the mean, smoothing changes nothing.
_EVEN_WEIGHTS = 2.0
_ALWAYS_SMOOTHED = 1000  # observations


class Loo(NamedTuple):
    log_densities: Floats  # [chain, every `thinning`th draw, observation]
    thinning: int
    elpd: Floats  # by observation
    pareto_k: Floats  # NaN where no smoothing was needed

    def summary(self) -> dict[str, Any]:
        fitted = _log_mean_exp(np.concatenate(self.log_densities))
        return {
            "elpd": self.elpd.sum(),
            "se": np.sqrt(len(self.elpd) * self.elpd.var()),
            "p_loo": (fitted - self.elpd).sum(),
            "unreliable": int((self.pareto_k > HIGH_K).sum()),
        }


def _log_mean_exp(x: Floats) -> Floats:
    largest = x.max(0)
    return largest + np.log(np.exp(x - largest).mean(0))


def _log_densities(runner: Runner, natural: Floats, effects: Floats) -> Floats:
    program, observed = runner.program, runner.population.observations
    values = values_at_draws(runner, program.arguments, natural, effects, np.arange(runner.population.size))
    densities = np.zeros((len(natural), len(observed.value)))
    for position, distribution in enumerate(program.outputs.values()):
        if len(rows := np.flatnonzero(observed.output == position)):
            observation = Observation.of(distribution, lambda name, rows=rows: values[name][:, rows])
            value, *limits = (
                np.tile(x[rows], (len(natural), 1)) for x in (observed.value, observed.lower, observed.upper)
            )
            interval = (limits[0], limits[1]) if program.features.censored else None
            densities[:, rows] = observation.score(value, interval).log_density
    return densities


def leave_one_out(runner: Runner, posterior: Posterior) -> Loo:
    """Of one observation at a time, given its subject's others."""
    (chains, draws), size = posterior.natural.shape[:2], len(runner.population.observations.value)
    thinning = max(chains * draws // max(_MOST_NUMBERS // size, _FEWEST_DRAWS), 1)
    flat = _log_densities(runner, *(np.concatenate(x[:, ::thinning]) for x in (posterior.natural, posterior.effects)))
    inverse = _log_mean_exp(-flat)
    elpd, pareto_k = -inverse, np.full(size, np.nan)
    uneven = -flat.min(0) - inverse > (_EVEN_WEIGHTS if size > _ALWAYS_SMOOTHED else 1e-6)
    with warnings.catch_warnings(action="ignore"):
        for row in np.flatnonzero(uneven & np.isfinite(inverse)):
            try:
                weights, pareto_k[row] = arviz().psislw(flat[:, row])
                elpd[row] = _log_mean_exp(weights + flat[:, row]) - _log_mean_exp(weights)
            except ValueError:  # a tail of equal weights
                continue
    pareto_k[~np.isfinite(inverse)] = np.inf
    return Loo(flat.reshape(chains, -1, size), thinning, elpd, pareto_k)
