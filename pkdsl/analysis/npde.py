"""Residuals that are standard normal for any family: NPD and NPDE by simulation, and quantile residuals.

NPDE follow Brendel and others (2006), and quantile residuals Dunn and Smyth (1996).
"""

from dataclasses import dataclass

import numpy as np

from pkdsl.analysis.replicates import Replicates
from pkdsl.analysis.residuals import by_size, with_names
from pkdsl.analysis.study import Measured, Study
from pkdsl.analysis.variables import time_after_dose
from pkdsl.data.population import Columns, Floats, Ints
from pkdsl.stats.families import Normal, TimeToEvent
from pkdsl.stats.functions import special

_SMALLEST_TAIL = 1e-15


def normal_scores(values: Floats, rng: np.random.Generator | None = None) -> Floats:
    """Of each value's rank within its row. With `rng`, ties are broken at random."""
    count = values.shape[1]
    order = np.lexsort((rng.random(values.shape, np.float32), values)) if rng else np.argsort(values)
    scores = np.empty(values.shape)
    np.put_along_axis(scores, order, special().ndtri((np.arange(count) + 0.5) / count)[None], axis=1)
    return scores


def _whitened(subject: Ints, values: Floats) -> Floats:
    """Times the symmetric inverse root of each subject's covariance, as in NONMEM; NaN if too large."""
    result = np.full(values.shape, np.nan)
    for block in by_size(subject, np.arange(len(subject))):
        if 2 * block.shape[1] < values.shape[1]:
            own = values[block]
            # This is (X·Xᵀ)^-½·X without forming X·Xᵀ, which would lose the troughs beside the peaks.
            left, _, right = np.linalg.svd(own - own.mean(2, keepdims=True), full_matrices=False)
            result[block] = left @ right
    return result


@dataclass(frozen=True)
class Discrepancies:
    """Each is [observation, data set]: first the real one, then the replicates.

    All are treated alike, so the replicates show what any statistic of the first would be by chance.
    """

    npd: np.ndarray
    npde: np.ndarray
    warnings: list[str]


def discrepancies(study: Study, replicates: Replicates) -> Discrepancies:
    rng = np.random.default_rng([replicates.seed, 3])
    npd, npde = np.full((2, len(study.time), 1 + replicates.values.shape[1]), np.nan, np.float32)
    warnings = []
    for output in (output for output in study.outputs if output.kind != "event"):
        rows, (low, high) = output.rows, study.limits(output)
        values = np.column_stack([study.observed[rows], replicates.values[rows]]).clip(low[:, None], high[:, None])
        tied = output.kind != "continuous" or np.isfinite(low).any() or np.isfinite(high).any()
        npd[rows] = npde[rows] = scores = normal_scores(values, rng if tied else None)
        if study.varies:
            scaled = scores if tied else np.log(values.clip(1e-300)) if output.family == "LogNormal" else values
            white = _whitened(study.subject[rows], scaled)
            npde[rows] = np.where(np.isnan(white), np.nan, normal_scores(white))
            if np.isnan(white).any():
                most = np.bincount(study.subject[rows]).max()
                warnings.append(
                    f"some subjects have no NPDE for {output.name}: with {most} observations of one subject, "
                    f"that takes {2 * most} replicates or more"
                )
    return Discrepancies(npd, npde, [*replicates.warnings, *warnings])


def _probability_range(study: Study, output: Measured) -> tuple[Floats, Floats]:
    """The values of the distribution function that agree with each observation."""
    observed, observation = study.population.observations, study.observation(output)
    y, lower, upper = (part[output.rows] for part in (observed.value, observed.lower, observed.upper))
    if isinstance(observation.family, TimeToEvent):
        # Of the wait for the next event, which is longer than the row's interval where there was none.
        reached, within = observation.family.prediction(), lower < upper
        return np.where(within, 0.0, reached), np.where(within | (y > 0), reached, 1.0)
    if observation.censored:
        (low, high), exact = observation.censored, lower == upper
        below, above = exact & (y <= low), exact & (y >= high)
        lower, upper = (
            np.select([below, above], [-np.inf, high], lower),
            np.select([below, above], [low, np.inf], upper),
        )
    before = np.ceil(lower) - 1 if observation.family.discrete else lower
    return observation.cdf(before), observation.cdf(upper)


def quantile_residuals(study: Study, seed: int) -> Floats:
    """At each subject's own effects. That of a discrete or censored value is drawn within its range."""
    residuals = np.random.default_rng([seed, 4]).random(len(study.time))
    for output in study.outputs:
        rows, observation = output.rows, study.observation(output)
        low, high = _probability_range(study, output)
        drawn = special().ndtri((low + residuals[rows] * (high - low)).clip(_SMALLEST_TAIL, 1 - _SMALLEST_TAIL))
        # Where it is IWRES, that has every digit however far out it is.
        exact = isinstance(observation.family, Normal) and not observation.truncated
        residuals[rows] = np.where(exact & ~study.censored[rows], study.column("IWRES")[rows], drawn)
    return residuals


def residual_table(study: Study, found: Discrepancies, quantile: Floats) -> Columns:
    """The fit's table with TAD, NPDE, NPD and QRES after WRES."""
    names, population = list(study.table), study.population
    fixed = names.index("WRES") + 1
    added = {
        "NPDE": found.npde[:, 0].astype(float).round(6),
        "NPD": found.npd[:, 0].astype(float).round(6),
        "QRES": quantile,
        "TAD": time_after_dose(population)[population.observations.record],
    }
    columns = {name: study.table[name] for name in names[:fixed]} | {"ID": population.ids[study.subject]}
    return with_names(columns | added, {name: study.table[name] for name in names[fixed:]})
