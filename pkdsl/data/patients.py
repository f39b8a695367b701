"""From a table to the patients of a joint model: long data with visits, or a row per patient."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pkdsl.data.answers import blank_codes, read_answers
from pkdsl.data.cells import label, number
from pkdsl.data.levels import check_compared_text
from pkdsl.data.names import ROLES, key, listed
from pkdsl.data.population import Columns, Floats, Ints
from pkdsl.data.problems import Problem, data_error
from pkdsl.data.reader import apply_where, leave_out_comments, note_roles
from pkdsl.data.rows import Rows
from pkdsl.data.settings import Settings, read_settings, word_of
from pkdsl.data.sources import Source, load
from pkdsl.data.storage import stored_table
from pkdsl.data.subjects import identify
from pkdsl.data.visits import Level, read_visits, settle_repeats
from pkdsl.language.model import CheckedModel, Covariate, Expr, Joint, Ref, Variable

_OWN_KEYS = ("visits", "duplicates")
_SHARED_KEYS = ("where", "id", "decimal", "header", "missing", "sheet")


@dataclass(frozen=True)
class Patients:
    ids: np.ndarray
    visits: tuple[Level, ...]  # none for a row per patient
    # [patient, variable, visit]: a number, a level's position or NaN. What a patient has once is at visit 0.
    values: Floats
    source: Ints  # [patient, visit]: its position in `table`, or -1
    table: Columns  # the whole input, as it was written
    row_numbers: Ints
    id_headers: tuple[str, ...]
    headers: dict[str, str]  # the column that a variable, or the visit, reads as it is
    notes: tuple[str, ...]
    warnings: tuple[str, ...]

    @property
    def size(self) -> int:
        return len(self.ids)

    @property
    def first_rows(self) -> Ints:
        return self.source[np.arange(self.size), (self.source >= 0).argmax(1)]


def unknown_patients(joint: Joint, visits: Sequence[Level], count: int) -> Patients:
    """Of whom nothing is known."""
    ids, size = np.arange(1, count + 1), max(len(visits), 1)
    values, source = np.full((count, len(joint.variables), size), np.nan), np.arange(count)[:, None].repeat(size, 1)
    return Patients(ids, tuple(visits), values, source, {"ID": ids}, ids, ("ID",), {}, (), ())


def _settings(model: CheckedModel, joint: Joint) -> tuple[Settings, dict[str, list[str]]]:
    """To the lines that every model's `@data` has, the variables are covariates."""
    names = [*(variable.name for variable in joint.variables), *filter(None, [joint.visit])]
    shared, own = [], {}
    for line in model.data:
        if key(line.key) in map(key, (*names, *_SHARED_KEYS)):
            shared.append(line)
        elif key(line.key) in _OWN_KEYS:
            own[key(line.key)] = [word_of(value) for value in line.values]
        else:
            known = listed((*_SHARED_KEYS, *_OWN_KEYS, *names), 50)
            what = f"`{line.source}`: {line.key} is no setting or variable of a joint model"
            raise data_error("@data", Problem(what, f"use one of {known}."))
    visits = own.get("visits", [])
    if own.get("duplicates", ["first"]) not in (["first"], ["last"]):
        raise data_error("@data", Problem("`duplicates` is not understood", "write :first or :last."))
    if not all(visits) or len(set(visits)) < len(visits) or (visits and not joint.visit):
        fix = 'list each value of the column after `|` once, as in `visits = ("before", "after")`.'
        raise data_error("@data", Problem("`visits` is not understood", fix))
    settings = read_settings(replace(model, data=tuple(shared), covariates=tuple(Covariate(n, n) for n in names)))
    settings.roles |= dict.fromkeys(ROLES.keys() - {"id"}, ())
    return settings, own


def read_patients(
    source: Source | os.PathLike[str], model: CheckedModel, visits: Sequence[Level] | None = None, stored: bool = False
) -> Patients:
    """`visits` are those of a trained machine, for which a table may lack whole variables."""
    assert model.joint is not None
    settings, own = _settings(model, model.joint)
    form = settings.form()
    codes = [number(code) for code in form.missing if not np.isnan(number(code))]
    form = replace(form, missing=tuple(code for code in form.missing if np.isnan(number(code))))
    if stored:
        assert isinstance(source, str | os.PathLike)
        table = stored_table(source, form)
    else:
        table = load(source, form)
    return _patients(Rows(table, settings), model.joint, own, codes, visits)


def _source(rows: Rows, name: str, optional: bool = False) -> Expr | None:
    source = rows.named(rows.settings.covariates.get(name, Ref(name)))
    if rows.has_all(source):
        rows.remember(name, source)
        return source
    if not optional and name in rows.settings.covariates:
        rows.headers(source)
    elif not optional:
        rows.lacks(name, f"add one, or say in @data what it is, as in `{name} = COLUMN`")
    return None


def _patients(
    rows: Rows, joint: Joint, own: dict[str, list[str]], codes: list[float], trained: Sequence[Level] | None
) -> Patients:
    table = rows.table
    note_roles(rows)
    marker = _source(rows, joint.visit) if joint.visit else None
    sources = {v: found for v in joint.variables if (found := _source(rows, v.name, trained is not None))}
    if absent := [variable.name for variable in joint.variables if variable not in sources]:
        rows.warnings.append(f"The table has no column for {listed(absent)}, so nothing of that is known.")
    if joint.visit and "id" not in rows.roles:
        rows.lacks("ID", "add one, or name it in @data, as in `id = PATIENT`", " to join a patient's visits")
    id_headers = rows.headers(*rows.roles.get("id", ()))
    rows.stop_at_problems()
    blank_codes(rows, sources, codes, {*id_headers, *(rows.headers(marker) if marker else ())})
    leave_out_comments(rows)
    check_compared_text(rows)
    apply_where(rows)

    ids, patient = identify(rows) if "id" in rows.roles else (np.arange(1, len(rows) + 1), np.arange(len(rows)))
    visits, visit = [], np.zeros(len(rows), np.int64)
    if marker:
        declared = [text if np.isnan(number(text)) else number(text) for text in own.get("visits", ())]
        visits, visit = read_visits(rows, marker, patient, trained or declared)
        rows.notes.append(f"The visits are, in order: {listed(map(label, visits), len(visits))}.")
    rows.stop_at_problems()
    shape = len(ids), max(len(visits), 1)
    what = "A patient has several rows" + " for one visit" * bool(marker)
    kept = settle_repeats(rows, patient * shape[1] + visit, own.get("duplicates", [None])[0], what, marker or "id")
    if len(kept) == len(rows):
        patient, visit = patient[kept], visit[kept]
    values = np.full((shape[0], len(joint.variables), shape[1]), np.nan)
    for variable, expr in sources.items():
        answers = read_answers(rows, variable, expr)
        known, index = ~np.isnan(answers), joint.variables.index(variable)
        values[patient[known], index, visit[known] * variable.repeated] = answers[known]
        _check_constant(rows, variable, expr, known & (answers != values[patient, index, 0]), joint.visit)
    rows.stop_at_problems()
    source = np.full(shape, -1)
    source[patient, visit] = rows.at
    remarks = tuple(dict.fromkeys(rows.notes)), tuple(dict.fromkeys(rows.warnings))
    return Patients(
        ids,
        tuple(visits),
        values,
        source,
        table.columns,
        table.row_numbers,
        tuple(id_headers),
        rows.read_as_is,
        *remarks,
    )


def _check_constant(rows: Rows, variable: Variable, source: Expr, differs: np.ndarray, visit: str | None) -> None:
    if visit and not variable.repeated:
        fix = f"correct it, or write `| {visit}` after it in @joint if it can change."
        rows.report(differs, f"{variable.name} differs from the patient's later value", fix, source)
