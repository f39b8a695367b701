"""Finds the table in a grid of cells: its header, and the titles, units and totals around it."""

import re
from dataclasses import dataclass
from itertools import chain

import numpy as np

from pkdsl.data.cells import GAPS, objects
from pkdsl.data.names import counted, listed, spellings
from pkdsl.data.population import Flags, Ints
from pkdsl.data.problems import EXAMPLES_SHOWN, Problem, data_error
from pkdsl.data.settings import Form
from pkdsl.data.table import Table, build_table, looks_numeric

HEAD_ROWS = 200
_SUMMARIES = {"total", "totals", "grand total", "sum", "mean", "average"}
_MEASURED = re.compile(r"[<>]|\d+[:/-]\d")


@dataclass(frozen=True)
class Grid:
    """Rows of `str`, padded with empty cells from their own `widths` on."""

    cells: np.ndarray
    widths: Ints
    row_numbers: Ints

    @staticmethod
    def from_cells(cells: list[str], widths: Ints, row_numbers: Ints) -> Grid:
        width = int(widths.max(initial=1))
        if len(cells) == width * len(widths):
            return Grid(objects(cells).reshape(-1, width), widths, row_numbers)
        padded = np.full((len(widths), width), "", dtype=object)
        padded[np.arange(width) < widths[:, None]] = objects(cells)
        return Grid(padded, widths, row_numbers)

    @staticmethod
    def from_rows(rows: list[list[str]], row_numbers: Ints) -> Grid:
        widths = np.fromiter(map(len, rows), np.int64, len(rows))
        return Grid.from_cells(list(chain.from_iterable(rows)), widths, row_numbers)


def filled(row: list[str]) -> list[str]:
    return [text for text in map(str.strip, row) if text]


def filled_width(row: list[str]) -> int:
    return max((position for position, text in enumerate(row, 1) if text.strip()), default=0)


def recognised(row: list[str], form: Form) -> int:
    return sum(bool(spellings(text) & form.expected) for text in filled(row))


def _numeric_cells(row: list[str]) -> int:
    return sum(map(looks_numeric, filled(row)))


def _is_data(row: list[str]) -> bool:
    values = [text for text in filled(row) if text not in GAPS]
    numeric = _numeric_cells(values)
    return numeric > 0 and (2 * numeric > len(values) or (numeric > 1 and 2 * numeric == len(values)))


def find_header(rows: list[list[str]], form: Form) -> int | None:
    """The row above the data with the most expected names, or else the first that spans the table."""
    end = next((index for index, row in enumerate(rows) if _is_data(row)), len(rows))
    scores = [(recognised(row, form), len(filled(row))) for row in rows[:end]]
    if form.header:
        # Given names replace the file's own, if it has any: the last row of words above the data.
        spanning = [i for i in range(end) if filled_width(rows[i]) == len(form.header)]
        return next((i for i in spanning if all(map(_is_word, filled(rows[i])))), None)
    if scores and max(scores)[0] > 0:
        return scores.index(max(scores))
    width = max((len(filled(row)) for row in rows), default=0)
    spanning = (index for index, (_, size) in enumerate(scores) if 2 * size > width)
    return next((index for index in spanning if not _numeric_cells(rows[index])), None)


def _is_word(text: str) -> bool:
    return not looks_numeric(text) and not _MEASURED.match(text)


def table_from_grid(name: str, grid: Grid, form: Form, *, printed: bool) -> Table:
    keep = ~_blank_rows(grid)
    head = np.flatnonzero(keep)[:HEAD_ROWS]
    if not len(head):
        raise data_error(name, Problem("It is empty", "give a table with a header and at least one row."))
    found = find_header(grid.cells[head].tolist(), form)
    if found is None and not form.header:
        fix = "add a row of column names, or name the columns in @data, as in `header = (ID, TIME, AMT, DV)`."
        raise data_error(name, Problem("No header was found above the numbers", fix))

    notes: list[str] = []

    def skip(rows: Ints, what: str) -> None:
        keep[rows] = False
        if len(rows):
            notes.append(f"Skipped {what}: row {listed(grid.row_numbers[rows], limit=EXAMPLES_SHOWN)}.")

    headers = list(form.header)
    if found is not None:
        own = grid.cells[head[found]]
        headers = headers or [text.strip() for text in own[: grid.widths[head[found]]]]
        skip(head[:found], "text above the header")
        skip(head[found : found + 1] if form.header else head[:0], "the file's own header")
        keep[head[found]] = False
        alike = np.flatnonzero(keep & (grid.cells[:, 0] == own[0]))
        skip(alike[(grid.cells[alike] == own).all(axis=1)], "a repeat of the header")
        below = head[found + 1 : found + 21]
        skip(below[:1] if _is_units(grid.cells[below].tolist()) else below[:0], "a row of units")
    last = np.flatnonzero(keep)[-2:]
    skip(last[1:] if _is_summary(grid.cells[last].tolist()) else last[:0], "a summary below the data")

    _check_widths(name, grid, keep, headers)
    body = grid.cells if keep.all() else grid.cells[keep]
    headers = headers[: body.shape[1]]
    cells = [body[:, position] for position in range(len(headers))]
    table = build_table(name, headers, cells, grid.row_numbers[keep], form, printed=printed)
    table.notes[:0] = notes
    return table


def _blank_rows(grid: Grid) -> Flags:
    blank = np.arange(len(grid.cells))
    for column in grid.cells.T:
        blank = blank[~np.fromiter(map(bool, map(str.strip, column[blank])), bool, len(blank))]
    return np.bincount(blank, minlength=len(grid.cells)).astype(bool)


def _is_units(rows: list[list[str]]) -> bool:
    """Whether the first row is words only, with enough of them over numbers that it cannot be a record."""
    if len(rows) < 2 or not all(map(_is_word, filled(rows[0]))):
        return False
    over_numbers = [
        unit
        for unit, *values in (list(map(str.strip, column)) for column in zip(*rows, strict=True))
        if unit not in GAPS and any(map(looks_numeric, values))
    ]
    return len(over_numbers) > 1 or any(unit[0] in "([" or not rows[0][0].strip() for unit in over_numbers)


def _is_summary(rows: list[list[str]]) -> bool:
    if len(rows) < 2:
        return False
    before, last = (row[0].strip() for row in rows)
    return last.casefold().rstrip(":") in _SUMMARIES and looks_numeric(before)


def _check_widths(name: str, grid: Grid, keep: Flags, headers: list[str]) -> None:
    """A row with a cell too few or too many may have its values under the wrong names."""
    wrong = grid.widths < filled_width(headers)
    for column in grid.cells.T[len(headers) :]:
        wrong |= np.fromiter(map(bool, map(str.strip, column)), bool, len(column))
    rows = np.flatnonzero(wrong & keep)
    if "c" in spellings(headers[0]):
        rows = rows[[not text.lstrip().upper().startswith("C") for text in grid.cells[rows, 0]]]
    if len(rows):
        examples = [f"row {grid.row_numbers[i]}: {counted(int(grid.widths[i]), 'cell')}" for i in rows[:EXAMPLES_SHOWN]]
        what = f"A row does not fit the header's {counted(filled_width(headers), 'column')}"
        fix = "write . in an empty cell, put quotes round a cell that holds the separator, and start a remark with #."
        raise data_error(name, Problem(what, fix, tuple(examples), len(rows)))
