"""Generates dosing records and sampling times, and expands the records into explicit doses."""

import math
from dataclasses import dataclass, field

import pandas as pd


@dataclass(frozen=True)
class Record:
    """A dose into the first state, or a reset, in NONMEM's columns."""

    time: float
    amt: float
    rate: float = 0
    ii: float = 0
    addl: int = 0
    ss: int = 0
    evid: int = 1


@dataclass(frozen=True)
class Regimen:
    records: tuple[Record, ...]
    sparse_times: tuple[float, ...]
    all_times: tuple[float, ...]  # `sparse_times` and the added observations

    @property
    def end_time(self):
        return self.sparse_times[-1]


@dataclass
class Epoch:
    """The time from one reset or steady-state record to the next. It is solved from @init at `history_start`."""

    history_start: float
    start: float
    end: float
    doses: list[tuple[float, float, float]] = field(default_factory=list)  # (time, amount, rate)


def draw_log_uniform(rng, low, high):
    return float(f"{math.exp(rng.uniform(math.log(low), math.log(high))):.4g}")


def draw_regimen(rng, structure):
    amount = draw_log_uniform(rng, 1e-13, 1e9) if rng.random() < 0.15 else draw_log_uniform(rng, 1, 1000)
    interval = rng.choice([8, 12, 12, 24, 24, 36])

    def draw_record(time, **columns):
        amt = amount * rng.choice([0.5, 1]) if records else amount
        # Every infusion structure's first record is an infusion, so that its problems share one kernel.
        infused = structure.infusion and (not records or rng.random() < 0.7)
        rate = amt / draw_log_uniform(rng, 0.02, 1.5 * interval) if infused else 0
        return Record(time, amt, rate, **columns)

    def draw_repeats():
        return {"ii": interval, "addl": rng.randint(1, 7)} if rng.random() < 0.55 else {}

    def draw_next_time(longest_gap):
        return round(records[-1].time + draw_log_uniform(rng, 2, longest_gap), 2)

    records = []
    start = rng.choice([0, 0, round(rng.uniform(0, 60), 1)])
    if structure.steady_state:
        if rng.random() < 0.25:
            records.append(draw_record(start))
            start = draw_next_time(60)
        if structure.constant_infusion_allowed and rng.random() < 0.2:
            records.append(Record(start, 0, amount / interval, ss=1))
        else:
            records.append(draw_record(start, ii=interval, ss=1, addl=rng.choice([0, 0, 3])))
        if structure.superposition:
            records.append(draw_record(draw_next_time(40), ii=rng.choice([interval, max(interval, 24)]), ss=2))
    else:
        records.append(draw_record(start, **draw_repeats()))
    if structure.reset:
        if "tad" not in structure.text and rng.random() < 0.4:
            records.append(Record(draw_next_time(100), 0, evid=3))
            records.append(draw_record(draw_next_time(100), **draw_repeats()))
        else:
            records.append(draw_record(draw_next_time(300), evid=4, **draw_repeats()))
    elif rng.random() < 0.3:
        records.append(draw_record(draw_next_time(100 if structure.regrowth else 700)))

    last_dose = max(record.time + record.addl * record.ii for record in records)
    washout = draw_log_uniform(rng, 150 if structure.regrowth else 12, 1000 if structure.periodic else 9000)
    end = round(last_dose + washout, 1) + 0.0137
    # The offsets keep observations from coinciding with doses, whose order at one time other tests cover.
    sparse = {end, *(round(rng.uniform(0, end - 1), 1) + 0.0137 for _ in range(rng.randint(0, 3)))}
    added = {round(rng.uniform(0, end - 1), 1) + 0.0137 for _ in range(4)}
    added |= {round(rng.choice(records).time + draw_log_uniform(rng, 0.01, 48), 2) + 0.0037 for _ in range(6)}
    return Regimen(tuple(records), tuple(sorted(sparse)), tuple(sorted(time for time in sparse | added if time <= end)))


def expand_records(regimen, history_length):
    """The epochs of `regimen`. A steady-state train extends `history_length` hours back from its record."""
    epochs = [Epoch(0, 0, regimen.end_time)]
    for record in regimen.records:
        if record.ss or record.evid > 2:
            previous = epochs[-1]
            previous.end = record.time
            history_start = record.time - (history_length if record.ss else 0)
            epochs.append(Epoch(history_start, record.time, regimen.end_time))
            if record.ss == 2:
                epochs[-1].doses += previous.doses
        doses = epochs[-1].doses
        if record.amt:
            first_index = -int(history_length / record.ii) if record.ss else 0
            doses += [
                (record.time + k * record.ii, record.amt, record.rate) for k in range(first_index, record.addl + 1)
            ]
        elif record.ss:
            doses.append((record.time - history_length, record.rate * history_length, record.rate))
    return [epoch for epoch in epochs if epoch.end > epoch.start]


def build_dataset(regimen):
    """Subject 1 is observed at `sparse_times` and subject 2 at `all_times`."""
    rows = []
    for subject, times in enumerate([regimen.sparse_times, regimen.all_times], 1):
        records = sorted([*regimen.records, *(Record(time, 0, evid=0) for time in times)], key=lambda r: r.time)
        rows += [{"id": subject, **vars(record)} for record in records]
    return pd.DataFrame(rows).rename(columns=str.upper)
