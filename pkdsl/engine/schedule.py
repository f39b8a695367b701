"""Turns a population's records into the rows that the walk reads, with all that is known before a fit."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from pkdsl.compiler.program import DOSE_TIME, DOSED, Features, Program
from pkdsl.data.population import Floats, Ints, Population
from pkdsl.engine.doses import SAME_TIME
from pkdsl.engine.rows import EVERY_OUTPUT, NO_OUTPUT, Column, Steady, columns_of
from pkdsl.engine.superposition import CONSTANT_INFUSION_PERIOD, insert_replays
from pkdsl.errors import DataError
from pkdsl.language.model import GAP, LAST_DOSE, CheckedModel

MOST_ADDITIONAL_DOSES, MOST_EFFECTS = 20_000_000, 400
# If the equations repeat only after more dosing intervals, following the dose train is faster than a fixed point.
_MAX_REPEATS = 64


def features_of(model: CheckedModel, population: Population) -> Features:
    records = population.records
    first = records.covariates[population.offsets[:-1]]
    varies = (records.covariates != first[population.subject_of_record]).any(axis=0)
    names = [covariate.name for covariate in model.covariates]
    states = [state.name for state in model.states]
    targets = records.targets & records.dose[:, None]
    occasions = [
        int(records.covariates[:, names.index(block.occasion)].max()) if block.occasion else 1 for block in model.random
    ]
    if (count := sum(n * len(block.elements) for n, block in zip(occasions, model.random, strict=True))) > MOST_EFFECTS:
        raise DataError(
            f"a subject has {count} random effects over its {max(occasions)} occasions, and the limit is {MOST_EFFECTS}"
        )
    return Features(
        dosed=tuple(np.array(states, object)[targets.any(axis=0)]),
        infused=tuple(np.array(states, object)[(targets & (records.rate != 0)).any(axis=0)]),
        steady=bool(states) and bool(records.steady.any()),
        superposed=bool(states) and bool((records.steady == 2).any()),
        resets=bool(records.reset.any()),
        censored=bool((population.observations.lower < population.observations.upper).any()),
        varying=tuple(np.array(names, object)[varies]),
        occasions=tuple(occasions),
    )


@dataclass(frozen=True)
class Schedule:
    """The rows with an output are the population's observations, or its samples, in their own order."""

    table: Floats
    record: Ints  # the one that each row comes from
    offsets: Ints  # of each subject's rows
    output_offsets: Ints  # of each subject's rows with an output
    covariates: Floats  # [subject, constant covariate]


def ranks_within(counts: Ints) -> Ints:
    """0, 1, … within each of several runs of these lengths."""
    return np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)


def with_additional_doses(population: Population) -> tuple[Ints, Floats, np.ndarray]:
    """Each event's record and time, and whether ADDL made it."""
    records, size = population.records, len(population.records.time)
    if not records.additional.any():
        return np.arange(size), records.time, np.zeros(size, bool)
    fresh = records.reset.copy()
    fresh[population.offsets[:-1]] = True
    # A reset or SS=1 cancels the doses still to come, and those after a subject's last record do nothing.
    opens = fresh | (records.steady == 1)
    stretch = np.cumsum(opens) - 1
    following = np.r_[np.flatnonzero(opens)[1:], size]
    until = records.time[following - np.r_[fresh, True][following]][stretch]
    slack = SAME_TIME * np.maximum(np.abs(until), np.abs(records.time))
    room = np.ceil((until - slack - records.time) / np.where(records.additional > 0, records.interval, 1.0)) - 1
    counts = np.clip(room, 0, records.additional).astype(int)
    if counts.sum() > MOST_ADDITIONAL_DOSES:
        raise DataError(f"ADDL asks for {counts.sum():,} doses; the limit is {MOST_ADDITIONAL_DOSES:,}")
    source = np.repeat(np.arange(size), counts)
    times = records.time[source] + (ranks_within(counts) + 1) * records.interval[source]
    record = np.r_[np.arange(size), source]
    # An additional dose follows every record at its time.
    order = np.lexsort((np.r_[records.time, times + slack[source]], stretch[record]))
    return record[order], np.r_[records.time, times][order], order >= size


def latest_marked(marked: np.ndarray) -> Ints:
    """The position of the latest marked entry, up to and including each."""
    return np.maximum.accumulate(np.where(marked, np.arange(len(marked)), 0))


def _covariate_columns(
    model: CheckedModel, program: Program, population: Population, record: Ints, time: Floats, added: np.ndarray
) -> dict[Column, Floats]:
    records, columns = population.records, {}
    # The records on either side of the interval that each row ends.
    after = record[latest_marked(~added)] + added
    opening = np.zeros(len(records.time), bool)
    opening[population.offsets[:-1]] = True
    before = np.where((opening | records.reset)[after], after, after - 1)
    for position, covariate in enumerate(model.covariates):
        if covariate.name in program.features.varying:
            values = records.covariates[:, position]
            during = values[after if covariate.interpolation == "next" else before]
            if covariate.interpolation == "linear":
                width = records.time[after] - records.time[before]
                slope = np.divide(values[after] - values[before], width, out=np.zeros(len(time)), where=width > 0)
                columns["slope", covariate.name] = slope
                during = during + slope * (time - records.time[before])
            columns["own", covariate.name], columns["during", covariate.name] = values[record], during
    return columns


def _dose_history(amount: Floats, time: Floats, dose: np.ndarray, first: np.ndarray, reset: np.ndarray) -> dict:
    last = latest_marked(dose | first | reset)
    columns = {}
    for name, values in {LAST_DOSE: amount, DOSE_TIME: time, DOSED: 1.0}.items():
        own = np.where(dose, values, 0.0)[last]
        columns["own", name], columns["during", name] = own, np.where(first, 0.0, np.roll(own, 1))
    return columns


def _count_repeats(intervals: Floats, frequencies: tuple[float, ...] | None) -> Ints:
    """Return the smallest multiple of each interval that is a period of the equations, or 0 if there is none."""
    if frequencies is None:
        return np.zeros(len(intervals), int)
    distinct, inverse = np.unique(intervals, return_inverse=True)
    cycles = distinct[:, None, None] * np.arange(1, _MAX_REPEATS + 1)[:, None] * np.array(frequencies)
    is_period = np.isclose(cycles, np.round(cycles), rtol=1e-12, atol=0).all(axis=2)
    return np.where(is_period.any(axis=1), is_period.argmax(axis=1) + 1, 0)[inverse]


def build_schedule(
    model: CheckedModel, program: Program, population: Population, wanted: Literal["observations", "samples"]
) -> Schedule:
    records, observations = population.records, population.observations
    record, time, added = with_additional_doses(population)
    observed = np.bincount(observations.record, minlength=len(records.time))
    outputs = np.where(added, 0, (observed if wanted == "observations" else records.sample)[record])
    superposed = ~added & (records.steady[record] == 2) & program.features.steady & (not program.replays_history)
    # One row per output. A record that does nothing stays only if a covariate or a network's state may change there.
    acts = records.dose[record] | records.reset[record] | bool(program.features.varying or program.recurrent)
    copies = np.where(superposed, 2, np.maximum(outputs, acts))
    subject = population.subject_of_record[record]
    outputs_left = np.cumsum(outputs[::-1])[::-1]
    subject_end = np.searchsorted(subject, np.arange(population.size), side="right")
    copies = np.where(outputs_left > np.r_[outputs_left, 0][subject_end][subject], copies, 0)

    rank, kept = ranks_within(copies), np.repeat(np.arange(len(copies)), copies)
    record, time, subject = record[kept], time[kept], subject[kept]
    added, reported, superposed = added[kept], outputs[kept] > 0, superposed[kept]
    first = np.diff(subject, prepend=-1) != 0
    reset = records.reset[record] & ~added & (rank == 0)
    dose = records.dose[record] & ~(superposed & (rank == 0))
    since = np.where(first, population.start[subject], np.roll(time, 1))
    if program.features.steady and not program.dynamics.accumulators:
        since = np.where(first & (records.steady[record] == 1), time, since)  # the steady state replaces the result
    columns: dict[Column, np.ndarray] = {
        "time": time,
        "since": np.minimum(since, time),
        "reset": reset,
        "fresh": rank == 0,
        ("own", GAP): np.where(first | reset, 0.0, time - since).clip(0.0)[latest_marked(rank == 0)],
        "steady": np.where(added, Steady.NO, np.where(superposed & ~dose, Steady.SUBTRACT, records.steady[record])),
        "interval": np.where(records.interval > 0, records.interval, CONSTANT_INFUSION_PERIOD)[record],
    }
    if program.stepped or program.sloped:
        columns |= _covariate_columns(model, program, population, record, time, added)
    if program.replays_history:
        columns, source, dose, is_inserted = insert_replays(
            columns, dose, first, records.amount[record], population.ids[subject]
        )
        record, subject, reported = record[source], subject[source], reported[source] & ~is_inserted
        first = np.diff(subject, prepend=-1) != 0
    for dosing in program.dosing:
        position = program.states.index(dosing.state)
        given = dose & records.targets[record, position]
        columns["amount", dosing.state] = np.where(given, records.amount[record], 0.0)
        columns["rate", dosing.state] = np.where(given, records.rate[record, position], 0.0)
    if program.features.steady:
        columns["repeats"] = _count_repeats(columns["interval"], program.dynamics.frequencies)
    if program.stepped or program.sloped:
        columns |= _dose_history(records.amount[record], columns["time"], dose, first, columns["reset"])
        values = [columns["during", name] for name in program.stepped if ("during", name) in columns]
        columns["changed"] = np.any([column != np.roll(column, 1) for column in values], axis=0)

    names = columns_of(program)
    table = np.zeros((len(record), len(names)))
    for position, name in enumerate(names):
        table[:, position] = columns.get(name, 0.0)
    table[:, names.index("output")] = np.where(reported, EVERY_OUTPUT, NO_OUTPUT)
    for name in {"output", "value", "lower", "upper"}.intersection(names) if wanted == "observations" else ():
        table[reported, names.index(name)] = getattr(observations, str(name))
    offsets = np.searchsorted(subject, np.arange(population.size + 1))
    constant = [covariate.name in program.constant_covariates for covariate in model.covariates]
    covariates = records.covariates[population.offsets[:-1]][:, np.array(constant, bool)]
    return Schedule(table, record, offsets, np.r_[0, np.cumsum(reported)][offsets], covariates)
