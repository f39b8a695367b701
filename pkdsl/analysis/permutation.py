"""Importance by permutation: how much a model's loss rises when subjects exchange their values of one variable.

Subjects swap in pairs. A pair's rise has no part that is due to one value being rarer than the other, and if the
variable is independent of all else it is as likely negative as positive, which is what Wilcoxon's test assumes.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from pkdsl.data.population import Flags, Floats, Ints

type Rises = list[list[float]]  # [repeat, pair]
_ROUNDING = 1e-6


def pair_rises(losses: Callable[[Ints], Floats], holders: Flags, repeats: int, rng: np.random.Generator) -> Rises:
    """`losses` gives each subject's loss when it takes the value of its donor. Only `holders` have a value."""
    own = np.arange(len(holders))
    base, rises = losses(own), []
    for _ in range(repeats):
        first, second = rng.permutation(own[holders])[: holders.sum() // 2 * 2].reshape(2, -1)
        donors = own.copy()
        donors[first], donors[second] = second, first
        rise = losses(donors) - base
        rises.append((rise[first] + rise[second]).tolist())
    return rises


def _p_value(rises: Floats) -> float:
    """One-sided. The repeats share their subjects, and twice the median of such p-values is still one."""
    from scipy.stats import wilcoxon

    moved = [own[np.abs(own) > _ROUNDING] for own in rises]
    # For a few tied values SciPy's default would try every pattern of signs, at a second for each test.
    found: list[Any] = [
        wilcoxon(x, alternative="greater", method="exact" if len(x) < 20 else "asymptotic") for x in moved if len(x)
    ]
    p_values = [own.pvalue for own in found] + [1.0] * (len(moved) - len(found))
    return min(float(np.median(p_values)) * min(len(rises), 2), 1.0)


def ranking(folds: Sequence[Mapping[str, Rises]], subjects: int) -> list[dict[str, Any]]:
    """The most important first. `rise` is a mean over all subjects, and `importance` its share of the positive ones."""
    rows: list[dict[str, Any]] = []
    for name in folds[0]:
        rises = np.concatenate([fold[name] for fold in folds], axis=1)
        pairs = rises.shape[1]
        rows.append(
            {"variable": name, "rise": rises.sum(1).mean() / subjects, "p_value": _p_value(rises), "pairs": pairs}
        )
    total = sum(max(row["rise"], 0) for row in rows) or 1.0
    return [row | {"importance": max(row["rise"], 0) / total} for row in sorted(rows, key=lambda row: -row["rise"])]


def fold_members(size: int, folds: int, seed: int) -> Iterable[Flags]:
    """For each fold, the subjects that it holds out."""
    place = np.random.default_rng([seed, 9]).permutation(size) % folds
    return (place == fold for fold in range(folds))
