"""From a table and a model to a population."""

from dataclasses import replace

import numpy as np

from pkdsl.data.cells import distinct, label
from pkdsl.data.covariates import read_covariates
from pkdsl.data.doses import Doses, read_doses, read_events
from pkdsl.data.expressions import is_true
from pkdsl.data.levels import check_compared_text
from pkdsl.data.names import counted, key, listed, matches, spellings
from pkdsl.data.needs import rests_until_dosed, uses
from pkdsl.data.outputs import Need, read_observations, sample_claims
from pkdsl.data.population import Flags, Floats, Ints, Population, Records
from pkdsl.data.problems import Problem
from pkdsl.data.rows import Rows
from pkdsl.data.settings import Settings, read_settings
from pkdsl.data.sources import Source, load
from pkdsl.data.subjects import Timeline, read_timeline
from pkdsl.data.table import Table
from pkdsl.errors import OptionError
from pkdsl.language.model import GAP, LAST_DOSE, TIME, TIME_AFTER_DOSE, CheckedModel


def read_population(source: Source, model: CheckedModel, *, observations: Need = "required") -> Population:
    """Reads a path, a data frame or a dict of columns as `model` and its `@data` say.

    `observations` is "required" to fit, "optional" to predict, and "ignored" to simulate, where
    observed values are neither read nor judged. A `DataError` lists every problem found.
    """
    settings = read_settings(model)
    return population_from(load(source, settings.form()), model, settings, observations)


def population_from(table: Table, model: CheckedModel, settings: Settings, need: Need) -> Population:
    if need not in ("required", "optional", "ignored"):
        raise OptionError(f'observations must be "required", "optional" or "ignored", not {need!r}.')
    rows = Rows(table, settings)
    note_roles(rows)
    leave_out_comments(rows)
    check_compared_text(rows)
    apply_where(rows)

    evid = read_events(rows)
    names = uses(model)
    needs_time = bool(model.states or names & {TIME, TIME_AFTER_DOSE, GAP})
    timeline, order = read_timeline(rows, model, evid >= 3, needs_time)
    evid = evid[order]
    dose = (evid == 1) | (evid == 4)
    doses = read_doses(rows, model, dose, evid == 2)
    covariates = read_covariates(rows, model, timeline)
    found, doubled = read_observations(rows, model, evid, need)
    rows.stop_at_problems()
    claims = sample_claims(rows, model, (evid == 0) | doubled)

    if rests_until_dosed(model) or names & {TIME_AFTER_DOSE, LAST_DOSE}:
        _note_undosed(rows, timeline, dose)
    if need == "required":
        unseen = timeline.ids[np.bincount(timeline.subject[found.record], minlength=len(timeline.ids)) == 0]
        if len(unseen):
            rows.notes.append(f"No observations for {counted(len(unseen), 'subject')}: ID {listed(unseen, 5)}.")
    start = _start(rows, model, timeline, doses)
    last_record = np.cumsum(1 + doubled) - 1
    offsets = np.append((last_record - doubled)[timeline.first], last_record[-1] + 1)
    return Population(
        ids=timeline.ids,
        offsets=offsets,
        start=start,
        records=_records(rows, timeline, evid, doses, covariates, doubled, claims),
        observations=replace(found, record=last_record[found.record]),
        table=table.columns,
        row_numbers=table.row_numbers,
        roles=rows.read_as_is,
        notes=tuple(dict.fromkeys(rows.notes)),
        warnings=tuple(dict.fromkeys(rows.warnings)),
        left_out=rows.left_out,
    )


def note_roles(rows: Rows) -> None:
    guessed = [
        f"{header} as {role.upper()}"
        for role, header in rows.read_as_is.items()
        if role not in rows.settings.roles and role != "dv" and role not in spellings(header)
    ]
    if guessed:
        rows.notes.append(f"Read {listed(guessed)}.")


def leave_out_comments(rows: Rows) -> None:
    """NONMEM's `IGNORE=C`, unless C is a column that the model reads."""
    found = matches("C", rows.table.columns)
    if not found or "c" in rows.settings.form().expected or rows.table.columns[found[0]].dtype != object:
        return
    levels, codes = distinct(rows.table.columns[found[0]][rows.at])
    marks = [label(level) for level in levels]
    if others := [mark for mark in marks if mark[:1].isalpha() and mark[0] not in "Cc"]:
        rows.warnings.append(f"Only C in the column {found[0]} leaves a row out. Rows with {listed(others)} are read.")
    rows.leave_out(np.array([mark.startswith(("C", "c", "#")) for mark in marks])[codes], "marked C")


def apply_where(rows: Rows) -> None:
    if line := rows.settings.where:
        condition = line.values[0]
        headers = rows.headers(condition)
        if not rows.has_all(condition):
            rows.stop_at_problems()  # without the filter, every later check would be about the wrong rows
        out = ~is_true(rows.numbers(condition))
        blank = out & rows.empty_cells(condition).all(axis=0)
        if headers and blank.any() and "missing" not in line.source:
            rows.warnings.append(
                f"`{line.source}` leaves out rows in which {listed(headers)} is empty: {rows.places(blank)}."
            )
        if not out.any():
            rows.notes.append(f"`{line.source}` leaves out no row.")
        rows.leave_out(out, f"by `{line.source}`")
    if not len(rows):
        rows.problems.append(Problem("Every row is left out", "check `where` in @data, and any column C."))
        rows.stop_at_problems()


def _note_undosed(rows: Rows, timeline: Timeline, dose: Flags) -> None:
    undosed = timeline.ids[np.bincount(timeline.subject, weights=dose) == 0]
    if not dose.any():
        spare = [header for header in rows.table.columns if "dose" in key(header) and "amt" not in rows.roles]
        hint = f" If {spare[0]} holds the amounts, add `amt = {spare[0]}` to @data." if spare else ""
        rows.warnings.append(f"There are no doses, although the model depends on them.{hint}")
    elif len(undosed):
        rows.notes.append(f"No doses for {counted(len(undosed), 'subject')}: ID {listed(undosed, 5)}.")


def _start(rows: Rows, model: CheckedModel, timeline: Timeline, doses: Doses) -> Floats:
    first = timeline.time[timeline.first]
    if timeline.dated or model.starts_at_first_record:
        return first
    # A reset or a steady state on the first record wipes out whatever went before.
    late = (first > 0) & ~(timeline.reset | (doses.steady == 1))[timeline.first]
    if late.any() and model.states and not rests_until_dosed(model):
        rows.notes.append(
            f"The states start at time 0, before the first record of {counted(late.sum(), 'subject')}. "
            "NONMEM starts them at the first record, as `@options t0 = :first` does."
        )
    return np.minimum(first, 0.0)


def _records(
    rows: Rows, timeline: Timeline, evid: Ints, doses: Doses, covariates: Floats, doubled: Flags, claims: Flags
) -> Records:
    row = np.repeat(np.arange(len(rows)), 1 + doubled)
    added = np.cumsum(1 + doubled)[doubled] - 1

    def event(values: np.ndarray) -> np.ndarray:
        """A row's event belongs to its first record, and not to the sample that follows it."""
        if len(added):
            values = values[row]
            values[added] = 0
        return values

    evid = event(evid)
    return Records(
        source=rows.at[row],
        time=timeline.time[row],
        reset=event(timeline.reset),
        dose=(evid == 1) | (evid == 4),
        sample=(evid == 0) | (evid == 2),
        amount=event(doses.amount),
        targets=event(doses.targets),
        rate=event(doses.rate),
        interval=event(doses.interval),
        additional=event(doses.additional),
        steady=event(doses.steady),
        covariates=covariates[row],
        claims=claims[row] & (evid == 0)[:, None],
    )
