"""A file or a frame as typed columns, before any model is applied to it."""

import re
from dataclasses import dataclass, field

import numpy as np

from pkdsl.data.cells import GAPS, distinct, number, objects, shown, typed
from pkdsl.data.names import spellings, unique_headers
from pkdsl.data.population import Columns, Ints
from pkdsl.data.problems import Problem, data_error
from pkdsl.data.settings import Form

_WITH_COMMA = re.compile(r"[+-]?(\d*|\d{1,3}([. \u00a0\u202f]\d{3})+),\d+([eE][+-]?\d+)?")
_GROUPED_BY_COMMA = re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?")
_GROUPED_BY_POINT = re.compile(r"[+-]?[1-9]\d{0,2}(\.\d{3})+")


@dataclass
class Table:
    name: str  # for messages
    columns: Columns
    row_numbers: Ints
    notes: list[str] = field(default_factory=list)
    decimal_comma: bool = False
    stored: bool = False  # in a run folder


def looks_numeric(text: str) -> bool:
    return not np.isnan(number(text)) or bool(_WITH_COMMA.fullmatch(text))


def build_table(
    name: str, headers: list[str], cells: list[np.ndarray], row_numbers: Ints, form: Form, *, printed: bool
) -> Table:
    """`cells` are columns of numbers or of `str`. `printed` is true where every number came as text."""
    named = zip(headers, unique_headers(headers), cells, strict=True)
    raw = {unique: column for given, unique, column in named if given.strip() or _has_values(column)}
    table = Table(name, {}, row_numbers)
    identifiers = {header for header in raw if spellings(header) & form.identifiers}
    words = [code for code in form.missing if np.isnan(number(code))]
    for header, column in raw.items():
        is_text = column.dtype == object
        table.columns[header] = typed(column, words, identifier=header in identifiers) if is_text else column

    texts = {header: column for header, column in raw.items() if column.dtype == object}
    texts = {header: column for header, column in texts.items() if header not in identifiers}
    decimal = form.decimal or (_decimal_mark(table, texts) if printed else None)
    table.decimal_comma = decimal == "comma"
    if decimal in ("point", "comma"):
        for header, column in texts.items():
            levels, codes = distinct(column)
            respelt = objects(_respelt(text.strip(), decimal, printed) for text in levels)
            table.columns[header] = typed(respelt[codes], words)
    if form.missing:
        _blank_codes(table, [number(code) for code in form.missing])
    return table


def _has_values(column: np.ndarray) -> bool:
    return column.dtype != object or any(text.strip() for text in set(column.tolist()))


def _decimal_mark(table: Table, texts: Columns) -> str | None:
    """A comma is the decimal mark if some cell can be read no other way. Otherwise 1,234 stays text."""

    def is_decimal(text: str) -> bool:
        return "," in text and bool(_WITH_COMMA.fullmatch(text)) and not _GROUPED_BY_COMMA.fullmatch(text)

    def levels(header: str) -> list[str]:
        return [text for text in map(str.strip, dict.fromkeys(texts[header].tolist())) if text not in GAPS]

    def has_decimals(header: str) -> bool:
        found = levels(header)
        return any(map(is_decimal, found)) and 2 * sum(map(looks_numeric, found)) >= len(found)

    if not any(table.columns[header].dtype == object and has_decimals(header) for header in texts):
        return None
    for header, column in texts.items():
        if text := next(filter(_GROUPED_BY_POINT.fullmatch, levels(header)), None):
            row = table.row_numbers[[cell.strip() for cell in column].index(text)]
            what = f"Some numbers have a decimal comma, so {header} = {shown(text)} in row {row} is ambiguous"
            fix = "use one decimal mark throughout, or add `decimal = :comma` to @data if points mark thousands."
            raise data_error(table.name, Problem(what, fix))
    table.notes.append("Commas in numbers are read as decimal marks.")
    return "comma"


def _respelt(text: str, decimal: str, printed: bool) -> str:
    if decimal == "point":
        return text.replace(",", "") if _GROUPED_BY_COMMA.fullmatch(text) else text
    if _WITH_COMMA.fullmatch(text) or (printed and _GROUPED_BY_POINT.fullmatch(text)):
        return re.sub(r"[.\s]", "", text).replace(",", ".")
    return text


def _blank_codes(table: Table, codes: list[float]) -> None:
    for header, column in table.columns.items():
        if column.dtype == object:
            levels, position = distinct(column)
            kept = objects(None if text is None or number(text) in codes else text for text in levels)
            table.columns[header] = kept[position]
        elif (coded := np.isin(column, codes)).any():
            table.columns[header] = np.where(coded, np.nan, column)
