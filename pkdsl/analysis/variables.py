"""What observations can be plotted against or grouped by: time, dosing, predictions and columns."""

from typing import NamedTuple

import numpy as np

from pkdsl.analysis.grid import periods_of
from pkdsl.analysis.study import Study
from pkdsl.data.cells import as_numbers, distinct, gaps, label, objects
from pkdsl.data.names import ROLE_HEADERS, listed, matches, spellings, suggestion
from pkdsl.data.population import Columns, Floats, Ints, Population
from pkdsl.engine.schedule import latest_marked, with_additional_doses
from pkdsl.errors import OptionError

BUILT_IN = ("time", "tad", "pred", "dose")
MOST_LEVELS = 8
_MOST_TEXT_LEVELS = 24


class Variable(NamedTuple):
    title: str
    values: np.ndarray  # by observation


class Groups(NamedTuple):
    names: list[str]
    codes: Ints


def time_after_dose(population: Population) -> Floats:
    """By record, counting ADDL doses. NaN before a subject's first dose, and between a reset and the next."""
    records = population.records
    record, time, added = with_additional_doses(population)
    dose, fresh = records.dose[record], ~added & (records.reset[record] | np.isin(record, population.offsets))
    last = latest_marked(dose | fresh)
    elapsed = np.empty(len(records.time))
    elapsed[record[~added]] = np.where(dose[last], time - time[last], np.nan)[~added]
    return elapsed


def first_doses(population: Population) -> Floats:
    """By subject, and 0 for one without any."""
    doses = np.flatnonzero(population.records.dose)[::-1]
    amounts = np.zeros(population.size)
    amounts[population.subject_of_record[doses]] = population.records.amount[doses]
    return amounts


def period_doses(population: Population) -> Floats:
    """By record, the first dose of its period, or 0: the periods of a crossover are different treatments."""
    records, opens = population.records, np.diff(periods_of(population), prepend=-1) > 0
    # A reset before any dose does not part a baseline from the dose that follows it.
    dosed = np.r_[False, records.dose[latest_marked(records.dose | opens)][:-1]]
    period, doses = np.cumsum(opens | (records.reset & dosed)) - 1, np.flatnonzero(records.dose)[::-1]
    amounts = np.zeros(period[-1] + 1)
    amounts[period[doses]] = records.amount[doses]
    return amounts[period]


def _by_record(population: Population, column: str) -> np.ndarray:
    """A gap takes the subject's previous value, or failing that its next."""
    values, subject = population.table[column][population.records.source], population.subject_of_record
    for step in (1, -1):
        own, owner = values[::step], subject[::step]
        values = own[latest_marked(~gaps(own) | (np.diff(owner, prepend=-1) != 0))][::step]
    return values


def time_title(study: Study, text: str = "Time") -> str:
    return f"{text} ({study.model.time_unit})" if study.model.time_unit else text


def variable(study: Study, name: str) -> Variable:
    """A built-in name in lower case wins over a column; in any other case the column does."""
    population, record = study.population, study.population.observations.record
    if name not in BUILT_IN and (found := matches(name, population.table)):
        return Variable(found[0], _by_record(population, found[0])[record])
    match name.lower():
        case "time":
            return Variable(time_title(study), study.time)
        case "tad":
            return Variable(time_title(study, "Time after dose"), time_after_dose(population)[record])
        case "pred":
            return Variable("Population prediction", study.column("PRED"))
        case "dose":
            return Variable("First dose", period_doses(population)[record])
    known = [*BUILT_IN, *population.table]
    raise OptionError(f"unknown variable '{name}'{suggestion(name, known) or f'; choose from {listed(known, 30)}'}")


def numeric(study: Study, name: str) -> Variable:
    title, values = variable(study, name)
    numbers, is_text = as_numbers(values)
    if is_text.any():
        raise OptionError(f"{title} holds text, so it cannot be an axis; stratify by it instead")
    return Variable(title, numbers)


def spread(values: Floats) -> bool:
    """Whether they take more than one value."""
    known = values[np.isfinite(values)]
    return bool(len(known)) and bool(known.min() < known.max())


def natural_axis(study: Study, rows: Ints) -> str:
    """Time, or for a model without one its first covariate that varies, or else its prediction."""
    read = [c.column for c in study.model.covariates if c.reading == "number"]
    present = [name for name in read if matches(name, study.population.table)]
    return next(
        (name for name in ("time", *present) if spread(as_numbers(variable(study, name).values)[0][rows])), "pred"
    )


def dosed_repeatedly(population: Population) -> bool:
    records = population.records
    moments = np.unique(np.column_stack([population.subject_of_record, records.time])[records.dose], axis=0)
    return bool(records.additional.any()) or len(moments) > len(np.unique(moments[:, 0]))


def groups(title: str, values: np.ndarray, subject: Ints | None = None) -> Groups:
    """Each level, or the thirds of a number that has many, in which a subject's repeated value counts once."""
    missing = gaps(values)
    levels, codes = distinct(values[~missing])
    if values.dtype != object and len(levels) > MOST_LEVELS:
        known = values[~missing]
        once = known if subject is None else np.unique(np.column_stack([known, subject[~missing]]), axis=0)[:, 0]
        thirds = np.searchsorted(np.quantile(once, [1 / 3, 2 / 3], method="lower"), known)
        codes = np.unique(thirds, return_inverse=True)[1]
        names = [
            f"{title} {known[codes == k].min():.6g} to {known[codes == k].max():.6g}" for k in range(codes.max() + 1)
        ]
    elif len(levels) > _MOST_TEXT_LEVELS:
        raise OptionError(f"{title} has {len(levels)} levels, too many to group by; the limit is {_MOST_TEXT_LEVELS}")
    else:
        order = np.argsort(objects(map(label, levels)) if values.dtype == object else levels)
        names, codes = [f"{title} = {label(level)}" for level in levels[order]], np.argsort(order)[codes]
    every = np.full(len(values), len(names))
    every[~missing] = codes
    return Groups(names + [f"{title} missing"] * bool(missing.any()), every)


def strata(study: Study, names: list[str], rows: Ints) -> Groups:
    """The combinations of these variables' groups that the rows have."""
    parts = [
        groups(title, values[rows], study.subject[rows]) for title, values in (variable(study, name) for name in names)
    ]
    if not parts:
        return Groups([""], np.zeros(len(rows), int))
    present, codes = np.unique(np.column_stack([part.codes for part in parts]), axis=0, return_inverse=True)
    if len(present) > _MOST_TEXT_LEVELS + 1:
        raise OptionError(f"that gives {len(present)} strata; the limit is {_MOST_TEXT_LEVELS}")
    titles = [", ".join(part.names[code] for part, code in zip(parts, row, strict=True)) for row in present]
    return Groups(titles, codes.reshape(-1))


def baseline_covariates(study: Study) -> Columns:
    """By subject: the first value of what the model reads, and each column that never varies within one."""
    population, found = study.population, {}
    read = {column for c in study.model.covariates for column in matches(c.column, population.table)}
    for column in sorted(population.table, key=lambda name: name not in read):
        if column not in read and (column in population.roles.values() or spellings(column) & ROLE_HEADERS):
            continue
        values = _by_record(population, column)
        first = values[population.offsets[:-1]]
        constant = ((values == first[population.subject_of_record]) | gaps(values)).all()
        levels = len(distinct(first[~gaps(first)])[0])
        serial = first.dtype != object and population.size > 5 and (np.diff(first) == 1).all()
        if (
            ((constant and not serial) or column in read)
            and levels > 1
            and (first.dtype != object or levels <= MOST_LEVELS)
        ):
            found[column] = first
    return found
