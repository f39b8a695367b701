"""Writing tables, whole or in parts."""

import csv
import io
import math
import os
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, cast

import numpy as np

from pkdsl.data.cells import distinct, escape_formula, gaps, label, objects
from pkdsl.data.population import Columns
from pkdsl.errors import OptionError
from pkdsl.files import writing

if TYPE_CHECKING:
    import pyarrow as pa

_SUFFIXES = (".csv", ".tsv", ".parquet", ".xlsx")
_SHEET_ROWS = 1_048_575


def write_table(columns: Columns | Iterable[Columns], path: str | os.PathLike[str]) -> None:
    """Writes .csv, .tsv, .parquet or .xlsx. Given parts with the same columns, it holds one at a time.

    The file appears whole or not at all, and replaces any file of that name.
    """
    path = Path(path)
    suffix = path.suffix.lower()
    if suffix not in _SUFFIXES:
        raise OptionError(f"Cannot write {path}: its name must end in .csv, .tsv, .parquet or .xlsx.")
    with writing(path) as file:
        parts = _checked(iter([cast(Columns, columns)] if isinstance(columns, Mapping) else columns))
        if suffix == ".parquet":
            _write_parquet(parts, file)
        elif suffix == ".xlsx":
            _write_workbook(parts, file)
        else:
            _write_delimited(parts, file, "\t" if suffix == ".tsv" else ",")


def _checked(parts: Iterator[Columns]) -> Iterator[Columns]:
    first = next(parts, None)
    if not first:
        raise OptionError("There are no columns to write.")
    for part in chain([first], parts):
        arrays = {name: np.asarray(values) for name, values in part.items()}
        if list(part) != list(first) or len({len(values) for values in arrays.values()}) > 1:
            raise OptionError("Every part of a table must have the same columns, all of one length.")
        yield arrays


def _arrow(columns: Columns, *, escape: bool) -> pa.Table:
    """Built from buffers, because `pyarrow.array` imports pandas."""
    import pyarrow as pa

    def array(values: np.ndarray) -> pa.Array:
        if values.dtype.kind in "biuf":
            values = np.ascontiguousarray(values, dtype=np.float64 if values.dtype.kind == "f" else np.int64)
            kind = pa.float64() if values.dtype == np.float64 else pa.int64()
            present, buffers = ~gaps(values), [values]
        else:
            levels, codes = distinct(values.astype(object))
            texts = objects((escape_formula(text) if escape else text).encode() for text in map(label, levels))
            sizes = np.fromiter(map(len, texts), np.int64, len(texts))[codes]
            kind = pa.large_string()
            present, buffers = sizes > 0, [np.append(0, np.cumsum(sizes)), b"".join(texts[codes].tolist())]
        validity = np.packbits(present, bitorder="little")
        return pa.Array.from_buffers(kind, len(values), [pa.py_buffer(part) for part in (validity, *buffers)])

    return pa.Table.from_arrays([array(values) for values in columns.values()], names=list(columns))


def _write_delimited(parts: Iterator[Columns], file: BinaryIO, separator: str) -> None:
    import pyarrow.csv

    options = pyarrow.csv.WriteOptions(include_header=False, delimiter=separator, batch_size=16384)
    for index, part in enumerate(parts):
        if index == 0:
            header = io.StringIO()
            quoting = csv.QUOTE_ALL if next(iter(part)).startswith("#") else csv.QUOTE_MINIMAL
            writer = csv.writer(header, delimiter=separator, lineterminator="\n", quoting=quoting)
            writer.writerow(map(escape_formula, part))
            file.write(header.getvalue().encode())
        pyarrow.csv.write_csv(_arrow(part, escape=True), file, options)


def _write_parquet(parts: Iterator[Columns], file: BinaryIO) -> None:
    import pyarrow as pa
    import pyarrow.parquet

    tables = (_arrow(part, escape=False) for part in parts)
    first = next(tables)
    with pyarrow.parquet.ParquetWriter(file, first.schema) as writer:
        for table in chain([first], tables):
            try:
                writer.write_table(table if table.schema == first.schema else table.cast(first.schema))
            except pa.ArrowInvalid as error:
                raise OptionError(f"A column changes its type from one part to the next: {error}") from error


def _write_workbook(parts: Iterator[Columns], file: BinaryIO) -> None:
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    # Gathered first, so that a table that cannot fit is refused before the slow part.
    held, size = [], 0
    for part in parts:
        held.append(part)
        size += len(next(iter(part.values())))
        if size > _SHEET_ROWS:
            raise OptionError(f"A sheet holds at most {_SHEET_ROWS:,} rows. Write .csv or .parquet instead.")
        texts = (label(value) for values in part.values() if values.dtype.kind in "OU" for value in values)
        if any(map(ILLEGAL_CHARACTERS_RE.search, chain(part, texts))):
            raise OptionError("A sheet cannot hold control characters. Write .csv or .parquet instead.")
    workbook = Workbook(write_only=True)
    sheet = workbook.create_sheet("data")

    def cell(value: Any) -> Any:
        is_number = isinstance(value, int | float) and math.isfinite(value)
        text = label(int(value) if isinstance(value, bool) else value)
        if not text:
            return None
        # Otherwise openpyxl rounds numbers to 16 digits, and takes text that starts with = for a formula.
        written = WriteOnlyCell(sheet, text)
        written.data_type = "n" if is_number else "s"
        return written

    sheet.append([cell(name) for name in held[0]])
    for part in held:
        for row in zip(*(values.tolist() for values in part.values()), strict=True):
            sheet.append([cell(value) for value in row])
    workbook.save(file)
