"""Schedules SS=2 for equations whose solutions cannot be added.

Such a record adds its dose train to the subject's whole history, so rows that replay that history are inserted before
it. They solve for the joint steady state of all the trains at the latest SS=1 record, reset or first record. They then
repeat the rows since that time, with the trains' doses among them. Replayed rows have no output.
"""

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from pkdsl.data.population import Floats, Ints
from pkdsl.engine.doses import SAME_TIME
from pkdsl.engine.rows import Column, Steady
from pkdsl.errors import DataError

# Any period has a constant infusion's steady state as its fixed point.
CONSTANT_INFUSION_PERIOD = 24.0
MAX_CYCLE_DOSES, MAX_REPLAYED_ROWS = 1000, 5_000_000
_RATIO_TOLERANCE = 1e-5  # an interval of 8 h may be written as 0.333333 days


class _ReplayRow(NamedTuple):
    source: int  # the original row that supplies the dose and its covariates
    covering: int  # the original row that supplies the covariates of the interval that ends here
    time: float
    is_dose: bool = True
    code: Steady = Steady.NO
    interval: float = CONSTANT_INFUSION_PERIOD
    cycle_size: int = 1
    cycle_gap: float = 0.0


def _find_common_period(intervals: Floats, subject_id: object) -> float:
    ratios = [Fraction(interval / intervals[0]).limit_denominator(MAX_CYCLE_DOSES) for interval in intervals]
    multiple = math.lcm(*(ratio.numerator for ratio in ratios)) / math.gcd(*(ratio.denominator for ratio in ratios))
    period = intervals[0] * multiple
    dose_counts = period / intervals
    if not 0 < dose_counts.sum() <= MAX_CYCLE_DOSES or not np.allclose(
        dose_counts, dose_counts.round(), _RATIO_TOLERANCE
    ):
        listing = ", ".join(f"{interval:g}" for interval in intervals)
        raise DataError(
            f"ID {subject_id}: SS=2 combines dose trains with II = {listing}, which do not repeat together within "
            f"{MAX_CYCLE_DOSES} doses. Nonlinear equations need such a period; give one train with ADDL instead"
        )
    return period


def _plan_replay(
    time: Floats, code: Ints, interval: Floats, amount: Floats, is_dose: np.ndarray, subject_id: object
) -> list[_ReplayRow]:
    """Return the rows to insert before the last row, which has SS=2. The arrays start at the replay's first row."""
    last = len(time) - 1
    trains = np.flatnonzero(code > 0).tolist()
    periodic = [row for row in trains if amount[row] > 0]
    infusions = [row for row in trains if amount[row] == 0]

    def count_doses_after(row: int, start: float) -> int:
        """Return how many of the doses before the record of train `row` are at `start` or later."""
        return math.floor((time[row] - start + SAME_TIME * abs(time[row])) / interval[row] + SAME_TIME)

    def find_covering_row(dose_time: float) -> int:
        return min(int(np.searchsorted(time, dose_time)), last)

    # The steady state is solved for just before the latest dose that does not follow the first row.
    start, first_train, period = time[0], trains[0], CONSTANT_INFUSION_PERIOD
    if periodic:
        offsets = {row: math.ceil((time[row] - time[0]) / interval[row] - SAME_TIME) for row in periodic}
        if last in offsets:
            offsets[last] = max(offsets[last], 1)  # the last row gives its own dose, after the replay
        first_train = max(periodic, key=lambda row: time[row] - offsets[row] * interval[row])
        start = time[first_train] - offsets[first_train] * interval[first_train]
        period = _find_common_period(interval[periodic], subject_id)

    cycle = [(start, row) for row in infusions]
    history = [_ReplayRow(row, 0, start, code=Steady.START_INFUSION) for row in infusions]
    for row in periodic:
        count = count_doses_after(row, start)
        first_time = max(time[row] - count * interval[row], start)
        cycle += [(first_time + k * interval[row], row) for k in range(round(period / interval[row]))]
        dose_times = np.maximum(time[row] - np.arange(count, 0, -1) * interval[row], start)
        history += [_ReplayRow(row, find_covering_row(dose_time), dose_time) for dose_time in dose_times]
    for row in range(last + 1):
        if row in infusions:
            history.append(_ReplayRow(row, row, time[row], code=Steady.STOP_INFUSION))
        else:
            history.append(_ReplayRow(row, row, time[row], is_dose[row] and row < last))
    history.sort(key=lambda entry: entry.time)

    cycle.sort(key=lambda entry: (entry[1] != first_train or entry[0] > start + 0.5 * interval[first_train], entry[0]))
    gaps = np.diff([dose_time for dose_time, _ in cycle], append=start + period)
    cycle_rows = [
        _ReplayRow(row, 0, dose_time, True, Steady.CYCLE, period, len(cycle), gap)
        for (dose_time, row), gap in zip(cycle, gaps, strict=True)
    ]
    # The period's first dose comes last in the table, where it triggers the solve and is given. The history omits it.
    solve_row = cycle_rows[0]._replace(code=Steady.REPLACE)
    if periodic:
        history.remove(next(entry for entry in history if entry.source == first_train))
    arrival_row = _ReplayRow(last, last, time[last], is_dose=False)
    return [arrival_row, *cycle_rows[1:], solve_row, *history]


def insert_replays(
    columns: dict[Column, np.ndarray],
    is_dose: np.ndarray,
    is_first: np.ndarray,
    amount: Floats,
    subject_ids: np.ndarray,
) -> tuple[dict[Column, np.ndarray], Ints, np.ndarray, np.ndarray]:
    """Return `columns` with the replays, and for each row its original row, whether it doses and whether it is new."""
    time, code, interval = columns["time"], columns["steady"].copy(), columns["interval"]
    is_anchor = is_first | columns["reset"]
    code[is_anchor & (code == Steady.ADD)] = Steady.REPLACE
    anchors = np.flatnonzero(is_anchor | (code == Steady.REPLACE))
    inserted: list[_ReplayRow] = []
    positions: list[int] = []
    for row in np.flatnonzero(code == Steady.ADD).tolist():
        anchor = int(anchors[np.searchsorted(anchors, row) - 1])
        rows = slice(anchor, row + 1)
        replay = _plan_replay(time[rows], code[rows], interval[rows], amount[rows], is_dose[rows], subject_ids[row])
        for entry in replay:
            source_row, covering_row = entry.source + anchor, entry.covering + anchor
            inserted.append(entry._replace(source=source_row, covering=covering_row))
        positions += [row] * len(replay)
        if len(inserted) > MAX_REPLAYED_ROWS:
            raise DataError(f"the records with SS=2 replay more than {MAX_REPLAYED_ROWS:,} earlier doses and records")
    code[code == Steady.ADD] = Steady.NO

    def merge(original: np.ndarray, field: str) -> np.ndarray:
        return np.insert(original, positions, [getattr(entry, field) for entry in inserted])

    indices = np.arange(len(time))
    source, covering, new_time = merge(indices, "source"), merge(indices, "covering"), merge(time, "time")
    is_inserted = np.insert(np.zeros(len(time), bool), positions, True)
    # The first inserted row of each replay ends the original interval, in which the accumulators still grow.
    is_arrival = is_inserted & ~np.roll(is_inserted, 1)
    result: dict[Column, np.ndarray] = {
        "time": new_time,
        "since": np.where(is_inserted | np.roll(is_inserted, 1), np.roll(new_time, 1), columns["since"][source]),
        "reset": columns["reset"][source] & ~is_inserted,
        "fresh": columns["fresh"][source] & ~is_inserted,
        "steady": merge(code, "code"),
        "interval": merge(interval, "interval"),
        "cycle_size": merge(np.ones(len(time)), "cycle_size"),
        "cycle_gap": merge(interval, "cycle_gap"),
        "replayed": is_inserted & ~is_arrival,
    }
    is_solve = is_inserted & (result["steady"] == Steady.REPLACE)
    result["since"] = np.where(is_solve, new_time, np.minimum(result["since"], new_time))
    for column, values in columns.items():
        if isinstance(column, tuple):
            kind, name = column
            result[column] = values[source if kind == "own" else covering]
            if kind == "during" and ("slope", name) in columns:
                result[column] = result[column] + columns["slope", name][covering] * (new_time - time[covering])
    # Before the replay's first row, the covariates are that row's. Its `during` values belong to discarded records.
    precedes_history = is_inserted & np.isin(covering, anchors)
    for kind, name in (column for column in columns if isinstance(column, tuple) and column[0] != "own"):
        constant = columns["own", name][covering] if kind == "during" else 0.0
        result[kind, name] = np.where(precedes_history, constant, result[kind, name])
    return result, source, merge(is_dose, "is_dose"), is_inserted
