"""Text files with cells between commas, semicolons, tabs, bars or spaces."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice, repeat
from pathlib import Path

import numpy as np

from pkdsl.data.bulk import read_like
from pkdsl.data.cells import unescape_formula
from pkdsl.data.grid import HEAD_ROWS, Grid, filled, filled_width, find_header, recognised, table_from_grid
from pkdsl.data.names import listed
from pkdsl.data.problems import EXAMPLES_SHOWN, Problem, data_error
from pkdsl.data.settings import Form
from pkdsl.data.table import Table, looks_numeric
from pkdsl.errors import DataError

_SPACES = " "
_SEPARATORS = (",", "\t", ";", "|", _SPACES)
# A spreadsheet's error value also starts with #, and its row is no comment.
_COMMENT = re.compile(r"[ \t]*(?:#(?!N/A|DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!|##+[,;\t]\S)|```)")
_SAMPLE_ROWS = 30
# From about here on, importing pyarrow costs less than it saves.
BULK_ROWS = 30_000


def read_delimited(path: Path, form: Form) -> Table:
    lines = _text(path).rstrip("\n").split("\n")
    _uncomment_header(lines, form)
    separator = _separator(lines, form)
    if len(lines) > BULK_ROWS and separator != _SPACES:
        # A fault in the first rows is left to the general reader, which counts it over the whole file.
        with suppress(DataError):
            head = _read_lines(path.name, lines[:HEAD_ROWS], separator, form)
            # If rows among the first were skipped, the notes would speak of rows that the bulk reader keeps.
            regular = np.array_equal(head.row_numbers, np.arange(HEAD_ROWS)[-len(head.row_numbers) :] + 1)
            if regular and (table := read_like(head, lines, separator, form)):
                return table
    return _read_lines(path.name, lines, separator, form)


def _read_lines(name: str, lines: list[str], separator: str, form: Form) -> Table:
    text = separator.join(lines)
    if '"' in text or "#" in text or "```" in text or separator == _SPACES:
        grid, comments = _split_with_care(name, lines, separator)
    else:
        widths = np.fromiter(map(str.count, lines, repeat(separator)), np.int64, len(lines)) + 1
        grid, comments = Grid.from_cells(text.split(separator), widths, np.arange(1, len(lines) + 1)), []
    if "'" in text:
        grid.cells[:] = np.frompyfunc(unescape_formula, 1, 1)(grid.cells)
    table = table_from_grid(name, grid, form, printed=True)
    if comments:
        table.notes.insert(0, f"Skipped comments: row {listed(comments, limit=EXAMPLES_SHOWN)}.")
    return table


def _text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        row = error.object.count(b"\n", 0, error.start) + 1
        fix = 'save it as UTF-8 ("CSV UTF-8" in Excel) or as .xlsx.'
        raise data_error(path.name, Problem(f"Row {row} is not UTF-8 text", fix)) from None


def _cells(line: str, separator: str) -> list[str]:
    if '"' not in line:
        return line.split(None if separator == _SPACES else separator)
    return next(csv.reader([_aligned(line, separator)], delimiter=separator, skipinitialspace=True))


def _aligned(line: str, separator: str) -> str:
    return line.replace("\t", " ").strip() if separator == _SPACES else line


def _head(lines: list[str]) -> list[str]:
    """The first lines that are no comments, down to a little way into the data."""
    head = list(islice((line for line in lines if line.strip() and not _COMMENT.match(line)), HEAD_ROWS))
    first_data = next((index for index, line in enumerate(head) if line.lstrip()[0].isdigit()), _SAMPLE_ROWS)
    return [line[: csv.field_size_limit()] for line in head[: first_data + _SAMPLE_ROWS]]


def _uncomment_header(lines: list[str], form: Form) -> None:
    """NONMEM users write their header as a comment, so `#ID TIME DV` is one unless another follows."""

    def names(line: str) -> int:
        return max(recognised(_cells(line, separator), form) for separator in _SEPARATORS)

    comments = []
    for index, line in enumerate(lines[:HEAD_ROWS]):
        if _COMMENT.match(line):
            comments.append(index)
        elif line.strip():
            break
    if not comments or form.header:
        return
    head = _head(lines)[:5]
    if any(names(line) > 1 for line in head):
        return
    widths = {(separator, len(_cells(line, separator))) for line in head for separator in _SEPARATORS}
    for index in reversed(comments):
        bare = lines[index].lstrip("# \t")
        rows = [(separator, _cells(bare, separator)) for separator in _SEPARATORS]
        if any(recognised(row, form) > 1 and (separator, len(row)) in widths for separator, row in rows):
            lines[index] = bare
            return


def _separator(lines: list[str], form: Form) -> str:
    """The separator under which the rows fit the header. Spaces come last, since cells may hold them."""
    head = _head(lines)

    def merit(separator: str) -> tuple[bool, bool, int, int]:
        rows = [row for row in (_cells(line, separator) for line in head) if filled(row)]
        found = find_header(rows, form)
        header = list(form.header) if form.header or found is None else rows[found]
        body = rows if found is None else rows[found + 1 :]
        fitting = sum(len(row) >= filled_width(header) and filled_width(row) <= len(header) for row in body)
        fits = filled_width(header) > 1 and 2 * fitting >= len(body)
        numeric = sum(looks_numeric(text) for row in body[:5] for text in filled(row))
        return fits, fits and separator != _SPACES, 0 if form.header else recognised(header, form), numeric

    text = "".join(head)
    present = [separator for separator in _SEPARATORS if separator in text.replace("\t", "\t ")]
    return max(present, key=merit) if len(present) > 1 else next(iter(present), ",")


def _split_with_care(name: str, lines: list[str], separator: str) -> tuple[Grid, list[int]]:
    """Allows for quotes, comments and cells that span lines. Also gives the row numbers of the comments."""
    cells: list[str] = []
    widths: list[int] = []
    starts: list[int] = []
    comments: list[int] = []

    def uncommented() -> Iterator[str]:
        for row, line in enumerate(lines, 1):
            if len(starts) == len(widths):  # not inside quotes
                if _COMMENT.match(line):
                    comments.append(row)
                    continue
                starts.append(row)
            yield _aligned(line, separator) + "\n"

    try:
        # Strict, so that a stray quote cannot swallow the rows after it.
        for record in csv.reader(uncommented(), delimiter=separator, skipinitialspace=True, strict=True):
            cells += record
            widths.append(len(record))
    except csv.Error:
        what = f"A quoted cell in row {starts[-1]} does not end at a separator"
        raise data_error(name, Problem(what, 'close the quote, and write "" for a quote inside it.')) from None
    return Grid.from_cells(cells, np.array(widths, dtype=np.int64), np.array(starts, dtype=np.int64)), comments
