"""Bins along an axis, which follow a design's clusters of sampling times."""

from collections.abc import Sequence

import numpy as np

from pkdsl.data.population import Floats, Ints
from pkdsl.errors import OptionError

type Bins = int | str | Sequence[float] | None

_MOST_AUTOMATIC, _MOST_ASKED = 12, 100
_FEWEST_IN_A_BIN = 10
_CANDIDATES = 150


def checked_bins(bins: Bins) -> int | Floats | None:
    """A number of bins, or their edges."""
    if bins is None:
        return None
    try:
        numbers = np.array(bins.split(",") if isinstance(bins, str) else bins, float).reshape(-1)
    except TypeError, ValueError:
        numbers = np.zeros(0)
    if len(numbers) == 1 and numbers[0] in range(1, _MOST_ASKED + 1):
        return int(numbers[0])
    if len(numbers) < 2 or not (np.diff(numbers) > 0).all():
        raise OptionError(
            f"bins takes a number from 1 to {_MOST_ASKED}, or rising edges such as 0,2,8,24; not {bins!r}"
        )
    return numbers


def _best_cuts(ordered: Floats, most: int, fewest: int) -> Ints:
    """The positions at which to cut for the least variance within bins, by dynamic programming."""
    size = len(ordered)
    # Sampling is densest early on, where curves change fastest; the root keeps those times apart.
    position = np.sqrt((ordered - ordered[0]) / (ordered[-1] - ordered[0]))
    steps = np.flatnonzero(np.diff(ordered) > 0) + 1
    widest = steps[np.argsort(position[steps - 1] - position[steps])[:_CANDIDATES]]
    even = steps[np.searchsorted(steps, np.linspace(0, size, _CANDIDATES)).clip(max=len(steps) - 1)]
    ends = np.unique(np.r_[0, widest, even, size])
    count, total, squares = (
        part[ends][None] - part[ends][:, None] for part in (np.r_[0, np.cumsum(position**power)] for power in range(3))
    )
    cost = np.where(count >= fewest, squares - total**2 / np.maximum(count, 1), np.inf)
    np.fill_diagonal(cost, 0.0)  # an empty bin, so that fewer than `most` may do
    best, choices = cost[0], []
    for _ in range(most - 1):
        choices.append((best[:, None] + cost).argmin(0))
        best = (best[:, None] + cost).min(0)
    path = [len(ends) - 1]
    for choice in reversed(choices):
        path.append(choice[path[-1]])
    return np.setdiff1d(ends[path], [0, size])


def assign_bins(x: Floats, bins: int | Floats | None = None) -> Ints:
    """Each value's bin, from 0 and with none empty; -1 where it is missing or outside the edges given.

    Equal values always share a bin. A given edge belongs to the bin that it ends.
    """
    inside, codes = np.isfinite(x), np.full(len(x), -1)
    if isinstance(bins, np.ndarray):
        inside &= (x >= bins[0]) & (x <= bins[-1])
        found = np.searchsorted(bins[1:], x[inside])
    elif len(ordered := np.sort(x[inside])) and ordered[0] < ordered[-1]:
        size = len(ordered)
        most = int(bins or np.clip(size // _FEWEST_IN_A_BIN, 1, _MOST_AUTOMATIC))
        fewest = max(size // (4 * most), 1 if bins else min(_FEWEST_IN_A_BIN, size))
        found = np.searchsorted(ordered[_best_cuts(ordered, most, fewest)], x[inside], side="right")
    else:
        found = np.zeros(len(ordered), int)
    codes[inside] = np.unique(found, return_inverse=True)[1]
    return codes


def bin_members(codes: Ints) -> list[Ints]:
    return [np.flatnonzero(codes == code) for code in range(codes.max(initial=-1) + 1)]
