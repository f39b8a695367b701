"""A faster way through a large, regular text file. It gives the general reader's table, or declines."""

from typing import TYPE_CHECKING

import numpy as np

from pkdsl.data.cells import GAPS, LARGEST_EXACT, gaps, is_whole, objects, typed, unescape_formula
from pkdsl.data.names import spellings
from pkdsl.data.settings import Form
from pkdsl.data.table import Table, looks_numeric

if TYPE_CHECKING:
    import pyarrow as pa


def read_like(head: Table, lines: list[str], separator: str, form: Form) -> Table | None:
    """`head` is the table in the first few `lines`: where the data start, and which columns are text."""
    import pyarrow as pa
    import pyarrow.csv

    first = int(head.row_numbers[0])
    body = "\n".join(["", *lines[first - 1 :]]).encode()
    if form.decimal in ("point", "comma") or form.missing or head.decimal_comma or _is_irregular(body, separator):
        return None
    types = {name: pa.string() if values.dtype == object else pa.float64() for name, values in head.columns.items()}
    try:
        parsed = pyarrow.csv.read_csv(
            pa.py_buffer(body),
            pyarrow.csv.ReadOptions(column_names=list(types), use_threads=False),
            pyarrow.csv.ParseOptions(delimiter=separator),
            pyarrow.csv.ConvertOptions(column_types=types, null_values=sorted(GAPS)),
        )
    except pa.ArrowInvalid:
        return None
    columns = {}
    for name in types:
        column = _column(parsed[name].combine_chunks(), identifier=bool(spellings(name) & form.identifiers))
        if column is None:
            return None
        columns[name] = column
    # A row without numbers may be blank or a repeat of the header, and a first cell of text may say Total.
    no_numbers = np.all([gaps(values) for values in columns.values() if values.dtype != object], axis=0)
    opening = [looks_numeric(line.split(separator)[0].strip('" ')) for line in lines[-2:]]
    if parsed.num_rows != len(lines) - first + 1 or no_numbers.any() or opening == [True, False]:
        return None
    return Table(head.name, columns, np.arange(first, len(lines) + 1), head.notes)


def _is_irregular(body: bytes, separator: str) -> bool:
    """Whether there is a comment, or a code with a leading zero that would be read as a number."""
    characters = np.frombuffer(body, dtype=np.uint8)
    opens_cell = np.zeros(256, dtype=bool)
    opens_cell[list(f'{separator}\n" \t'.encode())] = True
    zeros = np.flatnonzero((characters[1:-1] == ord("0")) & (characters[2:] - ord("0") < 10))
    return b"#" in body or b"```" in body or bool(opens_cell[characters[zeros]].any())


def _column(array: pa.Array, *, identifier: bool) -> np.ndarray | None:
    """Read through buffers, because `to_numpy` imports pandas."""
    import pyarrow as pa

    if array.type == pa.string():
        encoded = array.dictionary_encode()
        texts = [unescape_formula(text) for text in encoded.dictionary.to_pylist()]
        if any('"' in text or ("," in text and looks_numeric(text.strip())) for text in texts):
            return None
        return typed(objects(texts), identifier=identifier)[np.from_dlpack(encoded.indices).astype(np.int64)]
    validity, data = array.buffers()
    numbers = np.frombuffer(data, dtype=np.float64, count=len(array)).copy()
    if array.null_count:
        present = np.unpackbits(np.frombuffer(validity, dtype=np.uint8), count=len(array), bitorder="little")
        numbers[present == 0] = np.nan
    if is_whole(numbers).all():
        return numbers.astype(np.int64)
    return None if identifier or (np.abs(numbers) >= LARGEST_EXACT).any() else numbers
