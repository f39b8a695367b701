"""The same subjects and doses, sampled at other times."""

from dataclasses import fields, replace

import numpy as np

from pkdsl.data.population import Floats, Ints, Observations, Population, Records
from pkdsl.engine.schedule import ranks_within
from pkdsl.language.model import CheckedModel


def keep_observations(population: Population, kept: np.ndarray) -> Population:
    observed = population.observations
    return replace(population, observations=Observations(*(getattr(observed, f.name)[kept] for f in fields(observed))))


def _with_records(population: Population, taken: Ints, **changes: np.ndarray) -> Population:
    records = Records(*(getattr(population.records, field.name)[taken] for field in fields(Records)))
    return replace(keep_observations(population, np.zeros(0, int)), records=records, **changes)


def select(population: Population, subjects: Ints) -> Population:
    """These subjects, who may repeat, without their observations."""
    counts = np.diff(population.offsets)[subjects]
    taken = np.repeat(population.offsets[subjects], counts) + ranks_within(counts)
    offsets = np.r_[0, np.cumsum(counts)]
    return _with_records(
        population, taken, ids=population.ids[subjects], offsets=offsets, start=population.start[subjects]
    )


def periods_of(population: Population) -> Ints:
    """Each record's period, counted over all subjects. One starts where time goes back, or a reset undoes a dose."""
    records = population.records
    step = np.diff(records.time, prepend=np.inf)
    opens = (step < 0) | ((step == 0) & records.reset & np.roll(records.dose, 1))
    opens[population.offsets[:-1]] = True
    return np.cumsum(opens) - 1


def sampled_at(model: CheckedModel, population: Population, period: Ints, time: Floats) -> Population:
    """With these samples, which must be sorted by period and time, in place of the population's own.

    A sample at the time of a dose is a trough. But it follows a period's first dose, a steady state and a
    reset, before which there would be nothing to see. Covariates keep their course.
    """
    records, periods = population.records, periods_of(population)
    size = len(periods)
    doses = np.flatnonzero(records.dose)
    leading = records.reset | (records.steady > 0)
    leading[doses[np.unique(periods[doses], return_index=True)[1]]] = True
    moment = np.cumsum((np.diff(periods, prepend=-1) != 0) | (np.diff(records.time, prepend=0.0) != 0))
    last_leading = np.full(moment[-1] + 1, -1)
    last_leading[moment[leading]] = np.flatnonzero(leading)
    ties = np.r_[np.where(np.arange(size) <= last_leading[moment], 0, 2), np.ones(len(time), int)]
    order = np.lexsort((ties, np.r_[records.time, time], np.r_[periods, period]))
    new, times, own_period = order >= size, np.r_[records.time, time][order], np.r_[periods, period][order]

    # The records on either side of each new one, within its period.
    first, last = np.searchsorted(periods, own_period), np.searchsorted(periods, own_period, side="right") - 1
    before = np.clip(np.cumsum(~new) - 1, first, last)
    after = np.clip(np.cumsum(~new) - 1 + new, first, last)
    width = records.time[after] - records.time[before]
    share = np.divide(times - records.time[before], width, out=np.zeros(len(times)), where=width > 0)
    subject = population.subject_of_record[before]
    offsets = np.searchsorted(subject, np.arange(population.size + 1))
    result = _with_records(population, before, offsets=offsets, start=np.minimum(population.start, times[offsets[:-1]]))
    for name in ("reset", "dose", "amount", "targets", "rate", "interval", "additional", "steady", "claims"):
        getattr(result.records, name)[new] = 0
    for position, covariate in enumerate(model.covariates):
        values = records.covariates[:, position]
        weight = {"previous": share == 1, "linear": share, "next": 1.0}[covariate.interpolation]
        result.records.covariates[:, position] = (1 - weight) * values[before] + weight * values[after]
    return replace(result, records=replace(result.records, time=times, sample=new))


def on_grid(model: CheckedModel, population: Population, times: Floats) -> Population:
    """Every period gets the times. One that follows another starts no earlier than its first record."""
    periods = periods_of(population)
    opening = np.flatnonzero(np.diff(periods, prepend=-1))
    earliest = np.where(np.isin(opening, population.offsets), -np.inf, population.records.time[opening])
    period, position = np.nonzero(times >= earliest[:, None])
    return sampled_at(model, population, period, times[position])
