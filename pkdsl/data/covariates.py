"""Each covariate's value on every row."""

import numpy as np

from pkdsl.data.cells import distinct, gaps, is_whole
from pkdsl.data.expressions import equal
from pkdsl.data.levels import check_levels
from pkdsl.data.names import counted
from pkdsl.data.population import Flags, Floats, Ints
from pkdsl.data.rows import Rows
from pkdsl.data.subjects import Timeline
from pkdsl.language.dependencies import reached, references
from pkdsl.language.model import CheckedModel, Covariate, Expr, Ref

_TEXT_FIX = 'write a number or leave the cell empty; or, for a category, compare it in the model, as in `SEX == "F"`.'
_BETWEEN_RECORDS = {
    "previous": "each value holds until the next record (interpolation = :previous; NONMEM's rule is :next)",
    "next": "each value holds back to the record before (interpolation = :next, as in NONMEM)",
    "linear": "it changes linearly between records (interpolation = :linear)",
}


def read_covariates(rows: Rows, model: CheckedModel, timeline: Timeline) -> Floats:
    matrix = np.zeros((len(rows), len(model.covariates)))
    sources = {name: _source(rows, model, name) for name in dict.fromkeys(c.column for c in model.covariates)}
    driving = reached(model, [state.derivative for state in model.states])
    for position, covariate in enumerate(model.covariates):
        if (source := sources[covariate.column]) is None:
            continue
        values = _complete(rows, covariate, source, _read(rows, covariate, source), timeline)
        matrix[:, position] = _ranks(values, timeline) if covariate.reading == "occasion" else values
        if covariate.index_limit is not None:
            _check_index(rows, covariate, source, matrix[:, position])
        if covariate.name in driving and ((values[1:] != values[:-1]) & ~timeline.first[1:]).any():
            how = _BETWEEN_RECORDS[covariate.interpolation]
            rows.notes.append(f"{covariate.column} varies within subjects and reaches the dynamics: {how}.")
    return matrix


def _source(rows: Rows, model: CheckedModel, name: str) -> Expr | None:
    levels = [c.level for c in model.covariates if c.column == name and c.level is not None]
    if name in rows.settings.covariates:
        source = rows.named(rows.settings.covariates[name], may_be_text=bool(levels))
        if name in rows.table.columns and name not in references(source):
            rows.notes.append(f"The covariate {name} is as @data gives it, and not the table's column of that name.")
    elif rows.has(name):
        source = Ref(name)
    else:
        rows.lacks(name, f"add one, or say in @data what it is, as in `{name} = COLUMN`", " for the covariate")
        return None
    rows.headers(source)
    if not rows.has_all(source):
        return None
    if levels:
        check_levels(rows, source, name, levels)
    return source


def _read(rows: Rows, covariate: Covariate, source: Expr) -> Floats:
    if covariate.reading == "number":
        return rows.numbers(source, keep_gaps=True, text_fix=_TEXT_FIX)
    values = rows.values(source, keep_gaps=True)
    if covariate.reading == "level":
        numbers = equal(values, np.array([covariate.level], dtype=object))
    else:
        numbers = distinct(values)[1]
    return np.where(gaps(values), np.nan, numbers)


def _complete(rows: Rows, covariate: Covariate, source: Expr, values: Floats, timeline: Timeline) -> Floats:
    """Fills each gap with the value that the interpolation would give there if its row were absent."""
    empty = np.isnan(values)
    if not empty.any():
        return values
    subject = timeline.subject
    known = np.bincount(subject, weights=~empty | rows.is_blamed(source))[subject] > 0
    fix = "give each subject a value, or leave the subject out with `where` in @data. Nothing is taken from others."
    rows.report(timeline.first & ~known, f"A subject has no value of {covariate.column}", fix, source)
    rows.notes.append(f"{covariate.column}: filled {counted(empty.sum(), 'gap')} from the subject's other rows.")

    restarts = timeline.first | (np.diff(timeline.time, prepend=np.inf) < 0)
    if covariate.interpolation == "linear" and covariate.reading == "number":
        values = _interpolated(values, timeline.time, np.cumsum(restarts, dtype=np.int64))
    # A period's own value, such as its formulation, comes before that of the period before the reset.
    for group in (np.cumsum(restarts | timeline.reset, dtype=np.int64), subject):
        before, after = _neighbours(~np.isnan(values), group)
        preferred, other = (after, before) if covariate.interpolation == "next" else (before, after)
        values = values[np.where(preferred >= 0, preferred, np.where(other >= 0, other, np.arange(len(values))))]
    return values


def _neighbours(known: Flags, group: Ints) -> tuple[Ints, Ints]:
    """The nearest known row of the same group at or before each row, and at or after it; -1 for none."""
    index = np.arange(len(known))
    before = np.maximum.accumulate(np.where(known, index, 0))
    after = np.minimum.accumulate(np.where(known, index, index[-1])[::-1])[::-1]
    before, after = (np.where(known[side] & (group[side] == group), side, -1) for side in (before, after))
    return before, after


def _interpolated(values: Floats, time: Floats, period: Ints) -> Floats:
    """Constant beyond a period's first and last value. A period without one keeps its gaps."""
    before, after = _neighbours(~np.isnan(values), period)
    before, after = np.where(before < 0, after, before), np.where(after < 0, before, after)
    span = time[after] - time[before]
    share = np.divide(time - time[before], span, out=np.zeros(len(time)), where=span > 0)
    return np.where(before < 0, np.nan, values[before] + share * (values[after] - values[before]))


def _ranks(codes: Floats, timeline: Timeline) -> Ints:
    # Subjects are contiguous, so the pairs of subject and code are numbered subject by subject.
    pairs = distinct(timeline.subject * (len(codes) + 1) + np.nan_to_num(codes).astype(np.int64))[1]
    return pairs - pairs[timeline.first][timeline.subject] + 1


def _check_index(rows: Rows, covariate: Covariate, source: Expr, values: Floats) -> None:
    limit = covariate.index_limit or 0
    wrong = ~np.isnan(values) & ~(is_whole(values) & (values >= 1) & (values <= limit))
    what = f"{covariate.column} indexes a vector, so it must be a whole number from 1 to {limit}"
    rows.report(wrong, what, "recode it in @data, or make the vector longer.", source)
