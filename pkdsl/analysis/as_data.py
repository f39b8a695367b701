"""Simulated values as a table that the same model can fit as it stands."""

import numpy as np

from pkdsl.analysis.cohort import Batch
from pkdsl.analysis.events import event_times
from pkdsl.analysis.grid import periods_of, select
from pkdsl.data.cells import label
from pkdsl.data.names import ROLE_HEADERS, key, spellings
from pkdsl.data.population import Columns, Floats, Ints, Population
from pkdsl.data.settings import read_settings
from pkdsl.errors import OptionError
from pkdsl.language.model import CheckedModel, Ref, Text


def _header_for(model: CheckedModel, role: str) -> str:
    """The column in which the model's own @data will look for a role."""
    line = next((line for line in reversed(model.data) if key(line.key) == role), None)
    match line and line.values:
        case None:
            return role.upper()
        case (Ref(name) | Text(name),) if name not in ("none", "nothing"):
            return name
    raise OptionError(f"as_data cannot write {role.upper()} so that `{line and line.source}` reads it back as it was")


def _regimen_columns(batch: Batch, population: Population) -> tuple[Columns, dict[str, str]]:
    records, model, member = population.records, batch.runner.model, population.subject_of_record
    people = {name: values[batch.subject][member] for name, values in (batch.design.unmapped or {}).items()}
    doses = {name: np.where(records.dose, values[records.source], np.nan) for name, values in population.table.items()}
    events = doses | {"ID": people["ID"], "TIME": records.time, "EVID": np.where(records.sample, 0, 2 - records.dose)}
    if Text("none") in [line.values[0] for line in model.data if key(line.key) == "evid"]:
        del events["EVID"]
    headers = {name.lower(): _header_for(model, name.lower()) for name in events}
    # A column of the subjects' table such as RATE or MDV would be read as part of the regimen.
    taken = ROLE_HEADERS - read_settings(model).covariate_columns
    taken |= {key(name) for name in (*headers.values(), *(output.name for output in model.outputs))}
    others = {name: values for name, values in people.items() if taken.isdisjoint(spellings(name))}
    columns = {headers[name.lower()]: values for name, values in events.items()}
    return {headers["id"]: events["ID"]} | others | columns, {role: headers[role] for role in ("id", "time")}


class _Sheet:
    """The rows of a batch's subjects, with where each came from."""

    def __init__(self, batch: Batch) -> None:
        self.batch = batch
        self.population = population = select(batch.runner.population, batch.template)
        records = population.records
        self.member, self.time = population.subject_of_record, records.time
        if batch.design.people is None:
            # A row that is both dose and observation has two records.
            opens = (np.diff(records.source, prepend=-1) != 0) | (np.diff(self.member, prepend=-1) != 0)
            self.row_of_record, self.member, self.time = (np.cumsum(opens) - 1, self.member[opens], self.time[opens])
            self.columns = {name: values[records.source[opens]] for name, values in population.table.items()}
            self.roles = dict(population.roles)
        else:
            self.row_of_record = np.arange(len(self.time))
            self.columns, self.roles = _regimen_columns(batch, population)

    def write(self, column: str, rows: np.ndarray, values: Floats | float) -> None:
        known = self.columns.get(column, np.full(len(self.member), np.nan))
        self.columns[column] = known.astype(object if known.dtype == object else float)
        self.columns[column][rows] = values

    def take(self, rows: Ints) -> None:
        self.columns = {name: values[rows] for name, values in self.columns.items()}
        self.member, self.time = self.member[rows], self.time[rows]


def _column_for(sheet: _Sheet, output: str) -> str:
    model = sheet.batch.runner.model
    lines = {line.key.lower() for line in model.data}
    if output not in sheet.roles and lines & {output.lower(), "dv"}:
        raise OptionError(
            f"as_data needs a column to put {output} in, but @data reads it from an expression or from a column "
            "that this design lacks; remove that line"
        )
    if sum(o.observed for o in model.outputs) == 1:
        return sheet.roles.get(output, "DV")
    told_apart = "dvid" in sheet.roles or lines & {output.lower(), "dvid"}
    return sheet.roles.get(output, output) if told_apart or sheet.roles.get(output) != sheet.roles.get("dv") else output


def _add_events(
    sheet: _Sheet, output: str, claimed: dict[str, np.ndarray], most: int, rng: np.random.Generator
) -> None:
    """The output's own rows record no event, and end the follow-up. Each event gets a row of its own."""
    batch, column, rows = sheet.batch, _column_for(sheet, output), np.flatnonzero(claimed[output])
    clock = sheet.roles.get("time")
    if (
        periods_of(sheet.population)[-1] >= sheet.population.size
        or clock is None
        or sheet.columns[clock].dtype == object
    ):
        raise OptionError("simulating event times needs a plain TIME column that never goes back")
    last = rows[np.diff(sheet.member[rows], append=-1) != 0]
    member, time = event_times(
        batch, batch.runner.program.cumulative[output], sheet.member[last], sheet.time[last], most, rng
    )
    ended = np.zeros(len(batch.subject))
    np.maximum.at(ended, member, time)
    ended[np.bincount(member, minlength=len(ended)) < most] = np.inf
    over = claimed[output] & (sheet.time >= ended[sheet.member])
    sheet.write(column, claimed[output], np.where(over[rows], np.nan, 0.0))
    others = [name for name in claimed if name != output]
    useful = np.any([claimed[name] for name in others], axis=0) | bool(batch.runner.program.features.varying)
    kept = np.flatnonzero(
        ~over | useful | ~np.isin(np.arange(len(over)), sheet.row_of_record[~sheet.population.records.dose])
    )

    source = np.r_[kept, last[np.searchsorted(sheet.member[last], member)]]
    times = np.r_[sheet.time[kept], time]
    order = np.lexsort((times, sheet.member[source]))
    sheet.take(source[order])
    new, sheet.time = order >= len(kept), times[order]
    varying = [
        c.column.upper() for c in batch.runner.model.covariates if c.name in batch.runner.program.features.varying
    ]
    for name in [*(_column_for(sheet, other) for other in others), *(n for n in sheet.columns if n.upper() in varying)]:
        sheet.write(name, new, np.nan)  # the reader fills a covariate's gap without changing its course
    sheet.write(clock, new, sheet.time[new])
    sheet.write(column, new, 1.0)
    claimed |= {name: np.where(new, name == output, own[source[order]]) for name, own in claimed.items()}


def as_data(batch: Batch, draws: Columns, distinct_ids: bool, events: int, rng: np.random.Generator) -> Columns:
    """`draws` are by output, at the batch's samples."""
    sheet, program = _Sheet(batch), batch.runner.program
    records = sheet.population.records
    samples = np.flatnonzero(records.sample)
    claimed = {}
    for position, output in enumerate(program.outputs):
        if output in program.observed:
            own = records.claims[samples, position] | (batch.design.people is not None)
            claimed[output] = np.isin(np.arange(len(sheet.member)), sheet.row_of_record[samples[own]])
            sheet.write(_column_for(sheet, output), claimed[output], draws[output][own])
    # These flags were about the values that have just been replaced.
    for role in {"mdv", "cens"} & sheet.roles.keys():
        sheet.write(sheet.roles[role], np.any(list(claimed.values()), axis=0), 0.0)
    for output in program.cumulative.keys() & claimed.keys():
        _add_events(sheet, output, claimed, events, rng)
    columns = sheet.columns | {"REP": batch.replicate[sheet.member] + 1}
    if distinct_ids:
        columns |= _distinct_ids(sheet)
    return columns


def _distinct_ids(sheet: _Sheet) -> Columns:
    """The same subject in another replicate or arm is another subject to a fit."""
    batch, column = sheet.batch, sheet.roles.get("id")
    if column is None and any(line.key.lower() == "id" for line in batch.runner.model.data):
        raise OptionError("as_data with several replicates needs the ID in one column")
    ids = sheet.population.ids if batch.design.people is None else batch.design.people["ID"][batch.subject]
    arm = f"-{batch.design.arm}" if batch.design.arm else ""
    names = [
        f"{label(own)}{arm}-r{replicate + 1}" for own, replicate in zip(ids.tolist(), batch.replicate, strict=True)
    ]
    return {column or "ID": np.array(names, object)[sheet.member]}
