"""The statistics of a visual predictive check, from plain arrays: nothing here knows what made them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pkdsl.analysis.binning import assign_bins, bin_members
from pkdsl.data.cells import label
from pkdsl.data.population import Columns, Flags, Floats
from pkdsl.errors import OptionError

PERCENTILES = (5.0, 50.0, 95.0)
# What a statistic measures. Those of one measure share a panel.
VALUE, BELOW, ABOVE, FRACTION, MEAN, SURVIVAL = "value", "below", "above", "fraction", "mean", "survival"


class Statistic(NamedTuple):
    stratum: str
    measure: str
    name: str
    x: float
    start: float
    end: float
    size: int
    values: Floats  # by data set: first the real one, then the replicates


@dataclass(frozen=True)
class Check:
    table: Columns  # a row per stratum, statistic and bin
    p_value: float  # the share of all data sets that lie at least as far from the bands' centres as the real one


def _check(statistics: list[Statistic], level: float) -> Check:
    if not statistics:
        raise OptionError("no observation has a value on that axis, within the bins")
    *labels, values = zip(*statistics, strict=True)
    values = np.array(values)
    # These plotting positions make a new value fall between the limits with probability `level`.
    lower, median, upper = np.quantile(values[:, 1:], [(1 - level) / 2, 0.5, (1 + level) / 2], axis=1, method="weibull")
    names = ("STRATUM", "MEASURE", "STATISTIC", "X", "FROM", "TO", "N")
    table = {
        name: np.array(column, object if isinstance(column[0], str) else None)
        for name, column in zip(names, labels, strict=True)
    }
    table |= {"OBSERVED": values[:, 0], "LOWER": lower, "MEDIAN": median, "UPPER": upper}
    slack = 1e-12 * np.abs(values[:, 0])
    table["OUTSIDE"] = ((values[:, 0] < lower - slack) | (values[:, 0] > upper + slack)).astype(np.int64)
    return Check(table, _p_value(values))


def _p_value(values: Floats) -> float:
    """Bins share subjects, so only the replicates can say how many of them stray together by chance."""
    from scipy.special import ndtri

    ordered = np.sort(values)
    middle = [
        sum(np.searchsorted(row, own, side) for side in ("left", "right")) / 2
        for row, own in zip(ordered, values, strict=True)
    ]
    distance = (ndtri(np.array(middle) / values.shape[1]) ** 2).sum(0)
    return float(np.mean(distance >= distance[0]))


def _strata(strata: np.ndarray | None, size: int) -> list[tuple[str, np.ndarray]]:
    strata = np.full(size, "", object) if strata is None else strata
    return [(label(name), np.flatnonzero(strata == name)) for name in dict.fromkeys(strata.tolist())]


def _corrected(values: Floats, prediction: Floats, additive: bool) -> Floats:
    """Moved to the bin's median prediction, after Bergstrand and others (2011). Rows predicted at 0 stay."""
    if additive:
        return values + np.nan_to_num(np.nanmedian(prediction) - prediction)[:, None]
    usable = prediction > 0
    if not usable.any():
        return values
    return values * np.where(usable, np.median(prediction[usable]) / np.where(usable, prediction, 1.0), 1.0)[:, None]


def predictive_check(
    x: Floats,
    observed: Floats,
    simulated: Floats,
    *,
    kind: str = "continuous",
    strata: np.ndarray | None = None,
    bins: int | Floats | None = None,
    prediction: Floats | None = None,
    limits: tuple[Floats, Floats] | None = None,
    percentiles: Sequence[float] = PERCENTILES,
    level: float = 0.95,
) -> Check:
    """`simulated` is [observation, replicate], and the other arrays are by observation.

    `kind` is "continuous", "count" or "categorical". With `prediction` the values are prediction-corrected.
    Observed and simulated values alike are censored at `limits`, the lower and the upper.
    """
    low, high = limits or (np.full(len(x), -np.inf), np.full(len(x), np.inf))
    categories = np.union1d(observed, simulated) if kind == "categorical" else np.zeros(int(kind == "count"))
    # With two categories, one fraction says it all.
    categories = categories[1:] if len(categories) == 2 else categories
    # Negative predictions mean logarithms or changes from baseline, whose ratios mean nothing.
    additive = prediction is not None and bool((prediction < -1e-6 * np.nanmax(np.abs(prediction))).any())

    def measured(rows: np.ndarray) -> Iterator[tuple[str, str, Floats]]:
        values = np.column_stack([observed[rows], simulated[rows]]).clip(low[rows, None], high[rows, None])
        if kind != "categorical":
            shown = values if prediction is None else _corrected(values, prediction[rows], additive)
            for percentile, found in zip(percentiles, np.percentile(shown, percentiles, axis=0), strict=True):
                yield VALUE, f"percentile {percentile:g}", found
        if kind == "count":
            yield MEAN, "mean", values.mean(0)
        for category in categories:
            yield FRACTION, f"fraction equal to {category:g}", (values == category).mean(0)
        if np.isfinite(low).any():
            yield BELOW, "fraction below the limit", (values <= low[rows, None]).mean(0)
        if np.isfinite(high).any():
            yield ABOVE, "fraction above the limit", (values >= high[rows, None]).mean(0)

    statistics = [
        Statistic(stratum, measure, name, float(np.median(x[rows])), x[rows].min(), x[rows].max(), len(rows), values)
        for stratum, members in _strata(strata, len(x))
        for rows in (members[own] for own in bin_members(assign_bins(x[members], bins)))
        for measure, name, values in measured(rows)
    ]
    return _check(statistics, level)


def kaplan_meier(time: Floats, event: Flags, at: Floats) -> Floats:
    """The survival function at some times. At a tie, events come before censoring."""
    order = np.lexsort((~event, time))
    survival = np.cumprod(1 - event[order] / np.arange(len(time), 0, -1))
    return np.r_[1.0, survival][np.searchsorted(time[order], at, side="right")]


def _follow_up(time: Floats, event: Flags, count: int, rng: np.random.Generator) -> Floats:
    """[subject, replicate]. An event hides how long its subject would be followed, so that is drawn."""
    ends = np.unique(time)
    followed = kaplan_meier(np.where(event, np.nextafter(time, -np.inf), time), ~event, ends)
    so_far = np.r_[1.0, followed][np.searchsorted(ends, time)]
    drawn = np.searchsorted(-followed, -so_far[:, None] * rng.random((len(time), count)), side="right")
    return np.where(event[:, None], ends[drawn.clip(max=len(ends) - 1)], time[:, None])


def survival_check(
    time: Floats,
    event: Flags,
    simulated: Floats,
    at: Floats,
    rng: np.random.Generator,
    *,
    strata: np.ndarray | None = None,
    level: float = 0.95,
) -> Check:
    """Kaplan-Meier curves at the times `at`. `simulated` is [subject, replicate], and uncensored."""
    statistics = []
    for stratum, own in _strata(strata, len(time)):
        ends = _follow_up(time[own], event[own], simulated.shape[1], rng)
        times = np.column_stack([time[own], np.minimum(simulated[own], ends)])
        events = np.column_stack([event[own], simulated[own] <= ends])
        shown = at[at <= time[own].max()]
        curves = np.array([kaplan_meier(*data_set, shown) for data_set in zip(times.T, events.T, strict=True)])
        statistics += [
            Statistic(stratum, SURVIVAL, "fraction without an event", x, x, x, int((time[own] >= x).sum()), values)
            for x, values in zip(shown, curves.T, strict=True)
        ]
    return _check(statistics, level)
