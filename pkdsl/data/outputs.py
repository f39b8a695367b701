"""Which cells are observations, and of which output."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from pkdsl.data.cells import as_numbers, distinct, label, number, shown
from pkdsl.data.expressions import is_true
from pkdsl.data.names import counted, listed
from pkdsl.data.population import Flags, Floats, Ints, Observations
from pkdsl.data.problems import Problem
from pkdsl.data.rows import Rows
from pkdsl.data.support import check_support
from pkdsl.language.model import CheckedModel, Expr, Output, Ref

type Need = Literal["required", "optional", "ignored"]

_CENSORED_FIX = (
    "for a value beyond a limit, write the limit there and 1 (below) or -1 (above) in a CENS column; "
    "to leave it out, set MDV to 1 or use `where` in @data."
)


@dataclass(frozen=True)
class _Reading:
    """Where an output's values are. One that is `shared` takes the rows of DV that DVID gives it."""

    position: int
    output: Output
    values: Expr
    title: str
    condition: Expr | None = None
    shared: bool = False


def read_observations(rows: Rows, model: CheckedModel, evid: Ints, need: Need) -> tuple[Observations, Flags]:
    """The observations, with `record` a position in `rows`, and the dose rows that are also samples."""
    readings = _readings(rows, model, need)
    sources = list(dict.fromkeys(reading.values for reading in readings))
    dose = (evid == 1) | (evid == 4)
    observe = rows.settings.choices.get("dose_rows") == "observe"
    mdv = rows.role_numbers("mdv", None if need != "ignored" else dose & observe)
    rows.report((mdv != 0) & (mdv != 1), "MDV is not 0 or 1", "use 1 to leave a value out, and 0 to use it.", "mdv")
    usable = mdv == 0
    if need == "ignored":
        if observe and sources:
            usable &= np.any([rows.has_value(source) for source in sources], axis=0)
        return _observations([]), dose & usable & observe

    candidate = usable & ((evid == 0) | (dose & observe))
    if "dose_rows" not in rows.settings.choices:
        _check_dose_rows(rows, sources, dose & usable)
    filled = np.zeros(len(rows), dtype=bool)
    for source in sources:
        filled |= rows.has_value(source)
    claims = _claims(rows, model, readings, candidate, filled)
    values = [_read_values(rows, reading, claim) for reading, claim in zip(readings, claims, strict=True)]
    _check_claims(rows, readings, claims, candidate)
    per_row = np.zeros(len(rows)) + sum(~np.isnan(value) for value in values)

    if sources and (flags := rows.role("cens")) is not None:
        valueless = candidate & ~filled & (np.abs(as_numbers(rows.values(flags))[0]) == 1)
        fix = "write the limit as its value, or leave the row out with MDV 1."
        rows.report(valueless, "A censored row has no value", fix, "cens", sources[0])
    censoring, limit = _read_censoring(rows, per_row)
    parts = []
    for reading, value in zip(readings, values, strict=True):
        lower, upper = _bounds(rows, reading.values, value, censoring, limit)
        check_support(rows, reading.output, reading.values, value, lower, upper)
        at = np.flatnonzero(~np.isnan(value))
        parts.append((at, np.full(len(at), reading.position), value[at], lower[at], upper[at]))
        _describe(rows, reading, len(at), int((lower < upper).sum()), need)
    if sources:
        rows.count((evid == 0) & ~usable, "from the likelihood for MDV 1")
        rows.count((evid == 0) & usable & (per_row == 0), "from the likelihood for having no value")
    if need == "required" and not per_row.any() and not rows.problems:
        fix = "check EVID, MDV and the observed values, and any `where` in @data."
        rows.problems.append(Problem("There are no observations", fix))
    return _observations(parts), dose & (per_row > 0)


def sample_claims(rows: Rows, model: CheckedModel, samples: Flags) -> Flags:
    """[row, output]: the outputs that each sample would be read for, if it had a value."""
    claims = np.zeros((len(rows), len(model.outputs)), bool)
    dvid, observed = rows.role("dvid"), [output for output in model.outputs if output.observed]
    owner = _owners(rows, model, dvid, samples)[0] if dvid is not None and len(observed) > 1 else None
    for position, output in enumerate(model.outputs):
        _, *condition = rows.settings.outputs.get(output.name, (None,))
        shared = rows.read_as_is.get(output.name) in (None, rows.read_as_is.get("dv"))
        if condition:
            chosen = rows.has_all(condition[0]) and is_true(rows.numbers(condition[0], samples))
        else:
            chosen = owner == position if shared and owner is not None else True
        claims[:, position] = samples & output.observed & chosen
    return claims


def _observations(parts: list[tuple[np.ndarray, ...]]) -> Observations:
    empty = (np.zeros(0, dtype=np.int64),) * 2 + (np.zeros(0),) * 3
    fields = [np.concatenate(field) for field in zip(empty, *parts, strict=True)]
    order = np.argsort(fields[0], kind="stable")
    return Observations(*(field[order] for field in fields))


def _read_values(rows: Rows, reading: _Reading, claim: Flags) -> Floats:
    source = reading.values
    if not isinstance(source, Ref):
        # A flag that is left empty to mean "no" would otherwise cost observations.
        lost = claim & ~rows.has_value(source) & rows.has_value(source, keep_gaps=False)
        if (lost := lost & ~rows.empty_cells(source).all(axis=0)).any():
            rows.warnings.append(
                f"{reading.output.name} has no value where `{reading.title}` tests an empty cell: "
                f"{rows.places(lost)}. To make such a test false, put `COLUMN != missing &&` before it."
            )
    return rows.numbers(source, claim, keep_gaps=True, text_fix=_CENSORED_FIX)


def _readings(rows: Rows, model: CheckedModel, need: Need) -> list[_Reading]:
    observed = [(position, output) for position, output in enumerate(model.outputs) if output.observed]
    dv = rows.role("dv")
    # A `dv` line is meant for every output, unless nothing could tell their rows apart.
    prefer_dv = "dv" in rows.settings.roles and dv is not None and (len(observed) == 1 or "dvid" in rows.roles)
    readings = []
    for position, output in observed:
        name = output.name
        if name in rows.settings.outputs:
            values, *condition = rows.settings.outputs[name]
            values = rows.named(values)
            if need == "required" or rows.has_all(values):
                title = rows.settings.sources[name] if condition else rows.title(values, name)
                readings.append(_Reading(position, output, values, title, next(iter(condition), None)))
        elif not prefer_dv and rows.has(name) and not _is_dv(rows, Ref(name), len(observed)):
            readings.append(_Reading(position, output, Ref(name), rows.title(Ref(name), name)))
        elif dv is not None:
            if need == "required" or rows.has_all(dv):
                readings.append(_Reading(position, output, dv, rows.title(dv, "dv"), shared=True))
        elif need == "required":
            fix = f"add one, or name it in @data, as in `{name} = COLUMN`"
            rows.lacks(name, fix, " or DV" if name.upper() != "DV" else "")
    if need == "optional" and (absent := {output.name for _, output in observed} - {r.output.name for r in readings}):
        rows.notes.append(f"There is no column of observed values for {listed(sorted(absent))}.")
    for reading in readings:
        rows.remember(reading.output.name, reading.values)
    read = rows.headers(*(reading.values for reading in readings))
    unread = rows.read_as_is.get("dv", "") not in (*read, "")
    if need != "ignored" and read and unread and "dv" not in rows.settings.roles and not rows.settings.outputs:
        rows.warnings.append(f"{rows.read_as_is['dv']} is not read, since the outputs have columns: {listed(read)}.")
    return readings


def _is_dv(rows: Rows, own: Ref, outputs: int) -> bool:
    """An output called `dv` or `y` has no column to itself where DVID shares that column out."""
    is_same = rows.header(own.name) == rows.read_as_is.get("dv")
    return is_same and ("dvid" in rows.roles or outputs == 1)


def _check_dose_rows(rows: Rows, sources: list[Expr], dose: Flags) -> None:
    for source in sources if dose.any() else ():
        valued = dose & rows.has_value(source)
        for header in rows.headers(source):
            valued &= as_numbers(rows.table.columns[header][rows.at])[0] != 0
        if "evid" not in rows.roles:
            fix = (
                "add `dose_rows = :observe` to @data if it was measured just after the dose, or `dose_rows = :ignore`."
            )
            rows.report(
                valued, "A dose row also has a value, which may or may not be an observation", fix, source, "amt"
            )
        elif valued.any():
            rows.warnings.append(
                f"Values on dose rows are not observations: {rows.places(valued)}. "
                "Add `dose_rows = :observe` to @data to use them, or `dose_rows = :ignore`."
            )


def _claims(rows: Rows, model: CheckedModel, readings: list[_Reading], candidate: Flags, filled: Flags) -> list[Flags]:
    shared = [reading for reading in readings if reading.shared]
    dvid = rows.role("dvid")
    owner = None
    if shared and dvid is not None:
        owner, pairs = _owners(rows, model, dvid, candidate & filled)
        if pairs:
            rows.notes.append(f"{rows.title(dvid, 'dvid')} {listed(pairs)}.")
    elif shared:
        rivals = [r for r in readings if set(rows.headers(r.values)) & set(rows.headers(shared[0].values))]
        if len(rivals) > 1 and (candidate & rows.has_value(shared[0].values)).any():
            what = f"Nothing says which rows of {shared[0].title} belong to {listed(r.output.name for r in shared)}"
            fix = (
                "add a DVID column, or give each output its rows in @data, "
                f"as in `{shared[0].output.name} = (DV, CMT == 2)`."
            )
            rows.problems.append(Problem(what, fix))
            return [candidate & (reading is shared[0]) for reading in readings]
    claims = []
    for reading in readings:
        if reading.condition is not None:
            claims.append(is_true(rows.numbers(reading.condition, candidate)))
        else:
            claims.append(
                candidate & (owner == reading.position) if reading.shared and owner is not None else candidate
            )
    return claims


def _owners(rows: Rows, model: CheckedModel, dvid: Expr, valued: Flags) -> tuple[Ints, list[str]]:
    """The position of the output that DVID gives each row, or -1, and what each code means."""
    names = {position: output.name for position, output in enumerate(model.outputs) if output.observed}
    levels, codes = distinct(rows.values(dvid, valued))
    texts = [label(level) for level in levels]
    lone = len(names) == 1 and len(set(filter(None, texts))) <= 1

    def owner(text: str) -> int:
        exact = [position for position, name in names.items() if name == text]
        loose = [position for position, name in names.items() if name.casefold() == text.casefold()]
        ranked = [position for rank, position in enumerate(names, 1) if rank == number(text) or lone]
        found = exact or loose or ranked
        return found[0] if len(found) == 1 else -1

    chosen = [owner(text) for text in texts]
    pairs = [f"{shown(text)} is {names[i]}" for text, i in sorted(zip(texts, chosen, strict=True)) if i >= 0]
    owners = np.full(len(rows), -1)
    owners[valued] = np.array(chosen, dtype=np.int64)[codes]
    return owners, pairs


def _check_claims(rows: Rows, readings: list[_Reading], claims: list[Flags], candidate: Flags) -> None:
    if not readings:
        return
    takes = [claim & rows.has_value(reading.values) for reading, claim in zip(readings, claims, strict=True)]
    unclaimed = candidate & ~np.any(takes, axis=0)
    names = listed(f"{rank} ({reading.output.name})" for rank, reading in enumerate(readings, 1))
    for reading in readings:
        if reading.shared:
            fix = f"use DVID {names}; or leave such rows out with `where` in @data; or give each output its rows there"
            fix += f", as in `{reading.output.name} = (DV, DVID == 3)`."
        else:
            fix = "widen an output's rows in @data, or leave such rows out with `where`."
        show = "dvid" if reading.shared else reading.condition
        orphans = unclaimed & rows.has_value(reading.values)
        rows.report(orphans, "An observation belongs to no output", fix, reading.values, show)
    for index, reading in enumerate(readings):
        for other, taken in zip(readings[:index], takes, strict=False):
            if rows.headers(other.values) != rows.headers(reading.values):
                continue
            if (twice := taken & takes[index]).any():
                both = f"{other.output.name} and {reading.output.name}"
                rows.warnings.append(f"The same cells are read for {both}: {rows.places(twice)}.")


def _read_censoring(rows: Rows, per_row: np.ndarray) -> tuple[Floats, Floats]:
    censoring = rows.role_numbers("cens", per_row > 0)
    fix = "use 1 for below the value, -1 for above it, and 0 for a measured value."
    rows.report((censoring != 0) & (np.abs(censoring) != 1), "CENS is not 0, 1 or -1", fix, "cens")
    fix = "put the censored value on a row of its own."
    rows.report((censoring != 0) & (per_row > 1), "CENS is set on a row with several observations", fix, "cens")
    limit = np.full(len(rows), np.nan)
    if (expr := rows.role("limit")) is not None and censoring.any():
        infinite = np.isinf(as_numbers(rows.values(expr))[0])  # an open end, as no limit is
        limit = rows.numbers(expr, (censoring != 0) & ~infinite)
    return censoring, limit


def _bounds(rows: Rows, source: Expr, value: Floats, censoring: Floats, limit: Floats) -> tuple[Floats, Floats]:
    if not censoring.any():
        return value, value
    lower = np.where(censoring == 1, np.where(np.isnan(limit), -np.inf, limit), value)
    upper = np.where(censoring == -1, np.where(np.isnan(limit), np.inf, limit), value)
    fix = "LIMIT is the interval's other end: below the value for CENS 1, and above it for CENS -1."
    wrong = (np.abs(censoring) == 1) & (lower >= upper)
    rows.report(wrong, "LIMIT is on the wrong side of the value", fix, "limit", source, "cens")
    return lower, upper


def _describe(rows: Rows, reading: _Reading, count: int, censored: int, need: Need) -> None:
    name = reading.output.name
    extra = f", {censored} of them censored by CENS" if censored else ""
    rows.notes.append(f"{name}: {counted(count, 'observation')} from {reading.title}{extra}.")
    if need == "required" and not count:
        rows.warnings.append(f"{name} has no observations.")
