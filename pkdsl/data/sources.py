"""From a path, a frame or a dictionary to a table."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING
from zipfile import BadZipFile

from pkdsl.data import frames
from pkdsl.data.delimited import read_delimited
from pkdsl.data.population import Columns
from pkdsl.data.problems import Problem, data_error
from pkdsl.data.settings import Form
from pkdsl.data.table import Table
from pkdsl.errors import DataError

if TYPE_CHECKING:
    import pandas as pd

type Source = str | os.PathLike[str] | pd.DataFrame | Columns

_READERS = {
    ".xlsx": frames.read_workbook,
    ".xlsm": frames.read_workbook,
    ".parquet": frames.read_parquet,
    ".xpt": frames.read_transport,
}
_UNREAD = {".xls", ".ods", ".sas7bdat", ".rds", ".rda", ".rdata", ".gz", ".zip"}
_FORMATS = "delimited text, .xlsx, .parquet or .xpt"


def load(source: Source, form: Form) -> Table:
    if isinstance(source, str | os.PathLike):
        table = _read_file(Path(source), form)
    elif isinstance(source, Mapping):
        table = frames.from_columns(source, form)
    elif hasattr(source, "iloc") and source.ndim == 2:
        table = frames.from_frame(source, form)
    else:
        raise DataError(f"Data must be a path, a pandas DataFrame or a dict of columns, not {type(source).__name__}.")
    if not len(table.row_numbers):
        raise data_error(table.name, Problem("It has no rows of data", "add at least one row below the header."))
    return table


def read_table(source: Source) -> Columns:
    """A plain table, such as one of covariates: the same files and spellings, and no model."""
    return load(source, Form()).columns


def _read_file(path: Path, form: Form) -> Table:
    suffix = path.suffix.lower()
    if suffix in _UNREAD:
        raise data_error(path.name, Problem(f"{suffix} files are not read", f"save it as {_FORMATS}."))
    try:
        if suffix not in _READERS:
            return read_delimited(path, form)
        try:
            return _READERS[suffix](path, form)
        except (ValueError, KeyError, SyntaxError, StopIteration, BadZipFile) as error:
            what = f"It is not a readable {suffix} file ({error})"
            raise data_error(path.name, Problem(what, f"save it again as {_FORMATS}.")) from error
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror or error}.") from error
