"""The subjects' estimated random effects, and their association with covariates."""

from typing import NamedTuple

import numpy as np

from pkdsl.analysis.study import Study
from pkdsl.analysis.variables import MOST_LEVELS, baseline_covariates, spread
from pkdsl.compiler.program import effect_of
from pkdsl.data.cells import distinct, gaps
from pkdsl.data.population import Floats
from pkdsl.stats.functions import special


def estimated_effects(study: Study) -> dict[str, Floats]:
    """By name, [subject, occasion]. NaN where the data say nothing, which leaves an estimate at 0."""
    names = np.array([effect_of(name) for name in study.runner.program.effects])
    known = np.where(np.abs(study.effects) > 1e-12, study.effects, np.nan)
    found = {name: known[:, names == name] for name in dict.fromkeys(names.tolist())}
    return {name.lstrip("@"): values for name, values in found.items() if spread(values)}


def is_grouping(values: np.ndarray) -> bool:
    return values.dtype == object or len(np.unique(values[~gaps(values)])) <= MOST_LEVELS // 2


class Association(NamedTuple):
    effect: str
    covariate: str
    explained: float  # the share of the variance of the effect's ranks
    p_value: float


def _ranks(values: Floats) -> Floats:
    ordered = np.sort(values)
    ranks = np.searchsorted(ordered, values) + np.searchsorted(ordered, values, side="right")
    return ranks.astype(float) - ranks.mean()


def _association(effect: Floats, covariate: np.ndarray) -> tuple[float, float]:
    """The F test on ranks: Spearman's for a number, and Kruskal and Wallis's for levels."""
    known = np.isfinite(effect) & ~gaps(covariate)
    levels, codes = distinct(covariate[known])
    if len(levels) < 2 or not spread(effect[known]):
        return 0.0, 1.0
    y = _ranks(effect[known])
    if is_grouping(covariate):
        explained, freedom = ((np.bincount(codes, y) ** 2 / np.bincount(codes)).sum() / (y @ y), len(levels) - 1)
    else:
        x = _ranks(covariate[known])
        explained, freedom = (x @ y) ** 2 / (x @ x) / (y @ y), 1
    left = len(y) - 1 - freedom
    p_value = special().betainc(left / 2, freedom / 2, max(1 - explained, 0.0)) if left > 2 else 1.0
    return float(explained), float(p_value)


def associations(study: Study) -> list[Association]:
    """Of each effect that has one value per subject with each covariate, the clearest first."""
    covariates = baseline_covariates(study)
    found = [
        Association(effect, name, *_association(values[:, 0], covariate))
        for effect, values in estimated_effects(study).items()
        if values.shape[1] == 1
        for name, covariate in covariates.items()
    ]
    return sorted(found, key=lambda association: association.p_value)
