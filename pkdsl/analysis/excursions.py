"""Observations outside their prediction band, and whether they pass or persist.

A stretch is sustained if far too many of its observations are outside even when its worst quarter is set aside.
So one episode, however bad, is never sustained unless it lasts.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from pkdsl.data.cells import as_numbers
from pkdsl.data.population import Columns, Flags, Floats, Ints, Population
from pkdsl.stats.functions import special

_SHORTEST, _PER_CLUSTERED = 8, 40  # observations
_FALSE_ALARM = 0.01  # of one series
_USUAL_SHARE, _LONGEST_LAG = 0.1, 200


class Excursions(NamedTuple):
    side: Floats  # by observation: -1 below the band, 1 above it, and NaN where there is none
    kind: np.ndarray  # "passing", "sustained", "undecided" or ""
    runs: list[dict[str, Any]]


def clustering_in(table: Columns) -> float:
    """How many of a fit's large residuals come together, as they do from a sensor: their autocorrelation time."""
    standardised, observed, predicted = (as_numbers(table[name])[0] for name in ("IWRES", "DV", "IPRED"))
    sizes, times = np.abs(np.where(np.isfinite(standardised), standardised, observed - predicted)), [1.0]
    for output in dict.fromkeys(table["OUTPUT"]):
        if (own := (table["OUTPUT"] == output) & np.isfinite(sizes)).sum() < 2:
            continue
        large, ids, total = (sizes[own] > np.quantile(sizes[own], 1 - _USUAL_SHARE)) * 1.0, table["ID"][own], 1.0
        large -= large.mean()
        for lag in range(1, min(_LONGEST_LAG, len(large))):
            together = (large[lag:] * large[:-lag])[ids[lag:] == ids[:-lag]].sum()
            if not together > 3 * large.var() * math.sqrt(len(large)):
                break
            total += 2 * together / (large @ large)
        times.append(total)
    return max(times)


def _window_sums(values: np.ndarray, width: int) -> np.ndarray:
    totals = np.r_[0, np.cumsum(values)]
    return totals[width:] - totals[:-width]


def _sustained(outside: Flags, share: float, clustering: float, shortest: int) -> list[slice]:
    from scipy.ndimage import maximum_filter1d

    covered, width = np.zeros(len(outside), bool), shortest
    while width <= len(outside):
        quarter, counts = width // 4, _window_sums(outside, width)
        rest = width - quarter
        worst = maximum_filter1d(_window_sums(outside, quarter), rest + 1, origin=-((rest + 1) // 2))[: len(counts)]
        # The binomial tail, of as many independent observations as these are worth.
        k, n = (counts - worst) / clustering, rest / clustering
        chance = special().betainc(k.clip(1e-9), n - k + 1, share)
        covered |= np.convolve(chance < _FALSE_ALARM * width / len(outside), np.ones(width)) > 0
        width *= 2
    edges, found = np.flatnonzero(np.diff(np.r_[0, covered, 0])).reshape(-1, 2), []
    for start, stop in edges:
        # A window reaches beyond the trouble, so it is trimmed to the part where that is densest.
        excess = np.r_[0, np.cumsum(outside[start:stop] - (share + outside[start:stop].mean()) / 2)]
        end = int((excess - np.minimum.accumulate(excess)).argmax())
        found.append(slice(start + int(excess[: end + 1].argmin()), start + end))
    return found


def find_excursions(
    population: Population, names: list[str], bands: Floats, level: float, clustering: float, shortest: int | None
) -> Excursions:
    """`bands` is [2, 2, observation]: those that mark, then those that count towards a run. `names` are the outputs."""
    observed = population.observations
    side, counted = (
        np.where(np.isnan(band).any(0), np.nan, 1.0 * (observed.lower > band[1]) - (observed.upper < band[0]))
        for band in bands
    )
    outside, far, subject = np.abs(side) == 1, np.abs(counted) == 1, population.subject_of_record[observed.record]
    kind, runs = np.where(outside, "undecided", "").astype(object), []
    shortest = shortest or round(_SHORTEST + _PER_CLUSTERED * (clustering - 1))
    known = np.flatnonzero(np.isfinite(side))
    order = known[np.lexsort((observed.output[known], subject[known]))]
    series: list[Ints] = np.split(order, 1 + np.flatnonzero(np.diff(subject[order]) | np.diff(observed.output[order])))
    for rows in (rows for rows in series if outside[rows].any()):
        # It has passed only once a later observation is back inside.
        returned = rows[: np.flatnonzero(~outside[rows]).max(initial=0)]
        kind[returned[outside[returned]]] = "passing"
        for own in (rows[stretch] for stretch in _sustained(far[rows], 1 - level, clustering, shortest)):
            kind[own[outside[own]]], times = "sustained", population.records.time[observed.record[own]]
            runs.append(
                {"id": population.ids[subject[own[0]]], "output": names[observed.output[own[0]]]}
                | {"start": times[0], "end": times[-1], "observations": len(own)}
                | {"above": int((side[own] == 1).sum()), "below": int((side[own] == -1).sum())}
            )
    return Excursions(side, kind, runs)


def run_text(run: dict[str, Any]) -> str:
    return (
        f"ID {run['id']}: {run['output']} keeps leaving its band from time {run['start']:g} to {run['end']:g} "
        f"({run['above']} above and {run['below']} below, of {run['observations']}), so the model may no longer hold"
    )
