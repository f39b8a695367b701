"""Each virtual subject's AUC, peak and trough over a window of time."""

from dataclasses import replace

import numpy as np

from pkdsl.analysis.cohort import Batch
from pkdsl.analysis.grid import sampled_at
from pkdsl.data.population import Columns, Floats, Ints, Population
from pkdsl.engine.schedule import with_additional_doses
from pkdsl.errors import OptionError
from pkdsl.language.model import CheckedModel, Ref, State

AREA = "@area"
_POINTS_PER_REFINEMENT, _REFINEMENT_COUNT = 9, 6
_OVERSHOOT_FACTOR = 4.0  # a peak may exceed a locally highest sample by this multiple of its step to a neighbor
_PER_INTERVAL, _FEWEST = 16, 100
_JUST_AFTER = 1e-9
# Relative. The highest sample is refined further than other peaks, since TMAX has the square root of its error.
_PEAK_TOLERANCE, _OTHER_PEAK_TOLERANCE, _AREA_TOLERANCE = 1e-10, 2e-5, 1e-3


def with_area(model: CheckedModel, population: Population, name: str) -> tuple[CheckedModel, Population]:
    """The AUC is one more state, so it is as accurate as the rest and needs no grid."""
    records = population.records
    targets, rate = (np.pad(by_state, ((0, 0), (0, 1))) for by_state in (records.targets, records.rate))
    extended = replace(model, states=(*model.states, State(AREA, Ref(name))))
    return extended, replace(population, records=replace(records, targets=targets, rate=rate))


def exposure_grid(model: CheckedModel, population: Population, window: tuple[float, float]) -> Population:
    """Samples from the window's start to its end, closest together just after each dose."""
    start, end = window
    subjects = np.arange(population.size)
    later = np.ones(len(population.records.time), bool)
    later[population.offsets[:-1]] = False
    if (population.records.reset & later).any():
        raise OptionError("exposure is for subjects without a reset; keep one period with `where` in @data")
    ended = sampled_at(model, population, subjects, np.full(population.size, end))
    record, time, _ = with_additional_doses(ended)
    inside = ended.records.dose[record] & (time > start) & (time < end)
    owner = np.r_[subjects, ended.subject_of_record[record[inside]]]
    opens = np.r_[np.full(population.size, start), time[inside]]
    order = np.lexsort((opens, owner))
    owner, opens = owner[order], opens[order]
    closes = np.where(np.diff(owner, append=-1) == 0, np.roll(opens, -1), end)
    count = max(_PER_INTERVAL, _FEWEST * population.size // len(owner))
    shares = np.r_[0.0, _JUST_AFTER, np.linspace(0, 1, count + 1)[1:] ** 2]
    times = opens[:, None] + (closes - opens)[:, None] * shares
    # Just short of it, so that a dose at the window's end is outside, even one that sets a steady state.
    times[:, -1] = closes - _JUST_AFTER * (closes - opens)
    return sampled_at(model, population, np.repeat(owner, len(shares)), times.reshape(-1))


def _find_first_maxima(values: Floats, starts: Ints) -> Ints:
    """Return the index of the first maximum in each run of `values`. The runs begin at `starts`."""
    counts = np.diff(starts, append=len(values))
    is_maximum = values >= np.repeat(np.maximum.reduceat(values, starts), counts)
    return np.minimum.reduceat(np.where(is_maximum, np.arange(len(values)), len(values) - 1), starts)


def _find_peak_intervals(times: Floats, values: Floats, areas: Floats, starts: Ints, peaks: Floats, best: Ints) -> Ints:
    """Return each index i such that a value above `peaks[i]` may lie between the samples i and i + 1 of one run.

    `best` has the index of each subject's highest sample.
    """
    is_inside = np.ones(len(values) - 1, bool)
    is_inside[starts[1:] - 1] = False
    changes = np.where(is_inside, np.diff(values), 0.0)
    rise, fall = np.r_[0.0, changes], np.r_[-changes, 0.0]
    bounds = np.where((rise >= 0) & (fall >= 0), values + _OVERSHOOT_FACTOR * np.maximum(rise, fall), values)
    tolerances = np.full(len(values), _OTHER_PEAK_TOLERANCE)
    # Two adjacent runs share a sample, so a neighbor of the highest can be at the same time.
    tolerances[np.clip(best[:, None] + [-1, 0, 1], 0, len(values) - 1)] = _PEAK_TOLERANCE
    is_candidate = bounds > peaks + tolerances * np.abs(peaks)
    is_near_maximum = is_candidate[:-1] | is_candidate[1:]
    # An area that the two samples cannot explain reveals a pulse between them.
    durations, highest = np.diff(times), np.maximum(values[:-1], values[1:])
    area_error = _AREA_TOLERANCE * np.abs(highest) * durations + _PEAK_TOLERANCE * np.abs(areas[1:])
    has_pulse = np.diff(areas) > highest * durations + area_error
    return np.flatnonzero(is_inside & (durations > 0) & (is_near_maximum | has_pulse))


def exposures(batch: Batch, name: str, times: Floats) -> Columns:
    """`times` are those of the batch's rows."""
    names, counts = (name, AREA), batch.runner.output_counts[batch.template]
    grid, last = batch.values(names), np.cumsum(counts) - 1
    first = last - counts + 1
    values, areas, starts = grid[name], grid[AREA], first
    best = _find_first_maxima(values, first)
    peaks, peak_times = np.maximum.reduceat(values, first), times[best]
    owners = np.repeat(np.arange(len(counts)), counts)
    for _ in range(_REFINEMENT_COUNT):
        intervals = _find_peak_intervals(times, values, areas, starts, peaks[owners], best)
        if not len(intervals):
            break
        members, first_rows, rows = np.unique(owners[intervals], return_index=True, return_inverse=True)
        refined_times = np.linspace(times[intervals], times[intervals + 1], _POINTS_PER_REFINEMENT, axis=1)
        samples = batch.values_at(names, members, refined_times, rows)
        times, values, areas = refined_times.ravel(), samples[name].ravel(), samples[AREA].ravel()
        owners = np.repeat(members[rows], _POINTS_PER_REFINEMENT)
        starts = np.arange(0, len(times), _POINTS_PER_REFINEMENT)
        best = _find_first_maxima(values, starts[first_rows])
        is_higher = values[best] > peaks[members]
        peaks[members[is_higher]], peak_times[members[is_higher]] = values[best[is_higher]], times[best[is_higher]]
    return {
        "AUC": grid[AREA][last] - grid[AREA][first],
        "CMAX": peaks,
        "TMAX": np.where(np.isnan(peaks), np.nan, np.round(peak_times, 6)),
        "TROUGH": grid[name][last],
    }
