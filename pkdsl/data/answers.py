"""The values of a joint model's variables, row by row."""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from pkdsl.data.cells import as_numbers, gaps, label, number, shown
from pkdsl.data.names import listed
from pkdsl.data.population import Floats
from pkdsl.data.rows import Rows
from pkdsl.data.visits import Level, positions
from pkdsl.language.model import Expr, Ref, Variable

_LIKE_A_CODE = re.compile(r"-?9{2,}|-9|-1")
_FAR = 2.0  # times the range of the other values


def _declaring(variable: Variable, code: str = "9") -> str:
    return f"if it means no answer, declare it in @joint, with `missing = {code}` among {variable.name}'s arguments."


def blank_codes(rows: Rows, sources: Mapping[Variable, Expr], codes: list[float], spared: Collection[str]) -> None:
    """Makes gaps of the codes for a missing value, before any expression sees them.

    Those of `@data` hold for the whole table, where 9 can also be an ID, a visit, a level or a score.
    """
    columns = rows.table.columns
    chosen: dict[str, list[Level]] = {header: [*codes] for header in columns if header not in spared}
    for variable, source in sources.items():
        for header in (header for header in rows.headers(source) if header not in spared):
            if variable.missing is not None:
                chosen[header] = [*variable.missing]
            elif isinstance(source, Ref):
                chosen[header] = [code for code in codes if code not in variable.levels]
                if variable.kind == "gaussian":
                    _check_plausible(rows, variable, source, as_numbers(columns[header])[0], codes)
    blanked = {
        header: np.where(positions(values, own) < 0, values, np.array(None) if values.dtype == object else np.nan)
        for header, values in columns.items()
        if (own := chosen.get(header))
    }
    rows.table = replace(rows.table, columns=columns | blanked)


def _check_plausible(rows: Rows, variable: Variable, source: Expr, values: Floats, codes: list[float]) -> None:
    others = values[~np.isin(values, codes) & ~np.isnan(values)]
    inside = [code for code in codes if len(others) and others.min() < code < others.max()]
    outside = listed(label(code) for code in codes if code not in inside)
    what = f"A code of `missing` in @data lies among the values of {variable.name}, so it may be one of them"
    fix = f"give it its own codes in @joint, as in `{variable.name} ∈ Gaussian(missing = [{outside}])`."
    rows.report(np.isin(values[rows.at], inside), what, fix, source)


def read_answers(rows: Rows, variable: Variable, source: Expr) -> Floats:
    """A number, or a level's position; NaN for a gap."""
    name = variable.name
    if variable.kind != "gaussian":
        values = rows.values(source, keep_gaps=True)
        found = positions(values, variable.levels)
        fix = f"correct it, or add it to the levels; {_declaring(variable)}"
        what = f"{name} is not one of its levels, {listed(map(shown, variable.levels))}"
        rows.report((found < 0) & ~gaps(values), what, fix, source)
        return np.where(found < 0, np.nan, found)
    values = rows.numbers(source, keep_gaps=True)
    bounds, fix = f"{variable.lower:g} to {variable.upper:g}", f"correct it; {_declaring(variable, '999')}"
    rows.report((values < variable.lower) | (values > variable.upper), f"{name} is not within {bounds}", fix, source)
    rows.report(variable.log & (values <= 0), f"{name} is not positive, and has a log scale", fix, source)
    if variable.missing is None and not rows.problems:
        _check_undeclared(rows, variable, source, values)
    return values


def _check_undeclared(rows: Rows, variable: Variable, source: Expr, values: Floats) -> None:
    """A 999 that is taken for a score would spoil the whole fit, and nothing else would show it."""
    known = np.unique(values[~np.isnan(values)])
    if len(known) < 6:
        return
    scaled = np.log(known) if variable.log else known
    for end, others in ((0, scaled[1:]), (-1, scaled[:-1])):
        text = label(known[end])
        apart = np.abs(others - scaled[end]).min() > _FAR * np.ptp(others) or (number(text) < -1 and known[1] >= 0)
        if apart and _LIKE_A_CODE.fullmatch(text):
            fix = f"{_declaring(variable, text)} If it is a value, write `missing = []`."
            rows.report(values == known[end], f"{variable.name} has a value that looks like a code", fix, source)
