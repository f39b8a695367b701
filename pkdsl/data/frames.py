"""Tables whose cells have types: frames, dictionaries of columns, workbooks, Parquet and SAS transport."""

import datetime
import re
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pkdsl.data.cells import distinct, label, objects
from pkdsl.data.grid import HEAD_ROWS, Grid, filled, recognised, table_from_grid
from pkdsl.data.names import listed
from pkdsl.data.population import Columns
from pkdsl.data.problems import Problem, data_error
from pkdsl.data.settings import Form
from pkdsl.data.table import Table, build_table

if TYPE_CHECKING:
    import pandas as pd

IN_MEMORY = "The table"
# pandas reads a SAS zero as the smallest IBM float.
_SAS_ZERO = 16.0**-65


def to_frame(columns: Columns) -> pd.DataFrame:
    """A data frame on the same arrays."""
    import pandas as pd

    # Without a dtype, pandas would copy text into its own string type.
    series = {name: pd.Series(values, dtype=values.dtype, copy=False) for name, values in columns.items()}
    return pd.DataFrame(series, copy=False)


def from_columns(columns: Mapping[str, Any], form: Form) -> Table:
    # A list goes through objects, or numpy would turn the numbers and gaps beside a string into strings.
    arrays = [objects(values) if isinstance(values, list) else np.asarray(values) for values in columns.values()]
    if any(array.ndim != 1 or len(array) != len(arrays[0]) for array in arrays):
        shapes = listed(f"{name} {array.shape}" for name, array in zip(columns, arrays, strict=True))
        raise data_error(IN_MEMORY, Problem(f"The columns differ in shape: {shapes}", "give one value per row."))
    return _from_arrays(IN_MEMORY, list(columns), arrays, form)


def from_frame(frame: pd.DataFrame, form: Form, name: str = IN_MEMORY) -> Table:
    if any(level is not None and level not in frame.columns for level in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    arrays = [
        series.to_numpy() if isinstance(series.dtype, np.dtype) and series.dtype != object
        else np.where(series.isna().to_numpy(), np.array(None), series.to_numpy(dtype=object))
        for _, series in frame.items()
    ]  # fmt: skip
    return _from_arrays(name, list(frame.columns), arrays, form)


def _from_arrays(name: str, headers: list[Any], arrays: list[np.ndarray], form: Form) -> Table:
    names = list(form.header) if len(form.header) == len(headers) else [str(header) for header in headers]
    row_numbers = np.arange(1, len(arrays[0]) + 1 if arrays else 1)
    return build_table(name, names, [_column(array) for array in arrays], row_numbers, form, printed=False)


def _column(values: np.ndarray) -> np.ndarray:
    kind = values.dtype.kind
    if kind in "biuf":
        return values.astype(np.float64 if kind == "f" else np.int64)
    if kind in "mM":
        values = values.astype(f"{kind}8[us]")
    levels, codes = distinct(values.astype(object))
    return objects(map(_cell_text, levels))[codes]


def _cell_text(value: object) -> str:
    match value:
        case bool() | np.bool_():
            return str(int(value))
        case datetime.date() | datetime.time():
            return value.isoformat()
        case datetime.timedelta():
            minutes, seconds = divmod(abs(value.total_seconds()), 60)
            sign = "-" if value.total_seconds() < 0 else ""
            return f"{sign}{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:09.6f}".removesuffix(".000000")
        case bytes():
            return value.decode()
        case _:
            return label(value)


def read_parquet(path: Path, form: Form) -> Table:
    import pandas as pd

    return from_frame(pd.read_parquet(path), form, path.name)


def read_transport(path: Path, form: Form) -> Table:
    import pandas as pd
    from pandas.io.sas.sas_xport import XportReader

    with XportReader(path, encoding="utf-8") as reader:
        frame = reader.read()
        formats = [field["nform"].decode().strip().upper() for field in reader.fields]
    for name, shown_as in zip(frame.columns, formats, strict=True):
        if frame[name].dtype != np.float64:
            continue
        values = np.where(frame[name] == _SAS_ZERO, 0.0, frame[name])
        # Only its display format tells a SAS date or time from a plain number.
        if re.match(r"DATETIME|[EB]8601DT|IS8601DT", shown_as):
            values = pd.to_datetime(values, unit="s", origin="1960-01-01")
        elif re.match(r"DATE|YYMMDD|DDMMYY|MMDDYY|[EB]8601DA|IS8601DA", shown_as):
            values = pd.to_datetime(values, unit="D", origin="1960-01-01")
        elif re.match(r"TIME|HHMM|TOD|[EB]8601TM", shown_as):
            values = pd.to_timedelta(values, unit="s")
        frame[name] = values
    return from_frame(frame, form, path.name)


def read_workbook(path: Path, form: Form) -> Table:
    import openpyxl

    with path.open("rb") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # about styles and extensions, which hold no data
        sheets: dict[str, Any] = {
            sheet.title: sheet for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True)
        }
        title = _choose_sheet(path.name, sheets, form)
        rows = _sheet_rows(sheets[title])
    remarks = [i for i, row in enumerate(rows) if len(filled(row)) == 1 and re.match(r"#\s", row[0])]
    for index in remarks:
        rows[index] = []
    grid = Grid.from_rows(rows, np.arange(1, len(rows) + 1))
    grid.widths[:] = grid.cells.shape[1]  # a cell's column is never in doubt here
    table = table_from_grid(path.name, grid, form, printed=False)
    if remarks:
        table.notes.insert(0, f"Skipped comments: row {listed(index + 1 for index in remarks)}.")
    if len(sheets) > 1:
        table.notes.insert(0, f'Read the sheet "{title}".')
    return table


def _sheet_rows(sheet: Any, limit: int | None = None) -> list[list[str]]:
    sheet.reset_dimensions()  # some programs record a size that would cut rows off
    return [list(map(_cell_text, row)) for row in sheet.iter_rows(max_row=limit, values_only=True)]


def _choose_sheet(name: str, sheets: dict[str, Any], form: Form) -> str:
    titles = list(sheets)
    if form.sheet is not None:
        what = f"There is no sheet {label(form.sheet)}"
        chosen = [
            title
            for position, title in enumerate(titles, 1)
            if form.sheet == position or str(form.sheet).casefold() == title.casefold()
        ]
    else:
        what = "More than one sheet could hold the data"
        heads = {title: _sheet_rows(sheet, HEAD_ROWS) for title, sheet in sheets.items()}
        used = [title for title in titles if any(map(filled, heads[title]))]
        chosen = [title for title in used if any(recognised(row, form) > 1 for row in heads[title])]
        chosen = chosen or used or titles[:1]
    if len(chosen) != 1:
        fix = f'choose one in @data, as in `sheet = "{(chosen or titles)[0]}"`. The sheets are {listed(titles)}.'
        raise data_error(name, Problem(what, fix))
    return chosen[0]
