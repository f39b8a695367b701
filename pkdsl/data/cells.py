"""What a cell means: a gap, a number or text. Text columns hold `str`, with None for a gap."""

import math
import re
from collections.abc import Collection, Iterable

import numpy as np

from pkdsl.data.population import Flags, Floats, Ints

GAPS = frozenset({"", ".", "NA", "N/A", "n/a", "NaN", "nan", "NAN", "<NA>", "NULL", "null", "missing"})
LARGEST_EXACT = 2.0**53
_TRUTH = {"true": 1.0, "false": 0.0}
# Python reads 007, 1_2 and a 17-digit code as numbers, but each would lose what tells it from another code.
_CODE = re.compile(r"\n *(?:0\d|\d{17,} *\n)")
# A spreadsheet runs text that starts like this. An apostrophe in front stops it, and is dropped on reading.
_FORMULA = re.compile(r"'*[=+\-@]")


def objects(values: Iterable[object]) -> np.ndarray:
    return np.fromiter(values, dtype=object)


def label(value: object) -> str:
    """A value as its user would write it: 3 and not 3.0, and nothing for a gap."""
    if isinstance(value, float | np.floating):
        return "" if math.isnan(value) else repr(float(value)).removesuffix(".0")
    return "" if value is None else str(value)


def shown(value: object) -> str:
    """A value for a message, in quotes unless it is a number."""
    text = label(value)
    if not text:
        return "empty"
    return text if not math.isnan(number(text)) else f'"{text if len(text) <= 40 else text[:39] + "…"}"'


def number(text: str) -> float:
    """NaN for text that is no number."""
    try:
        return math.nan if "_" in text else float(text.replace("−", "-"))
    except ValueError:
        return math.nan


def escape_formula(text: str) -> str:
    return "'" + text if _FORMULA.match(text) and math.isnan(number(text)) else text


def unescape_formula(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def gaps(values: np.ndarray) -> Flags:
    return np.equal(values, np.array(None)) if values.dtype == object else np.isnan(values)


def distinct(values: np.ndarray) -> tuple[np.ndarray, Ints]:
    """The distinct values in order of first appearance, and each value's position among them."""
    if values.dtype == object:
        cells = values.tolist()
        position = {cell: index for index, cell in enumerate(dict.fromkeys(cells))}
        return objects(position), np.fromiter(map(position.__getitem__, cells), np.int64, len(cells))
    levels, first, codes = np.unique(values, return_index=True, return_inverse=True)
    order = np.argsort(first)
    return levels[order], np.argsort(order)[codes]


def as_numbers(values: np.ndarray) -> tuple[Floats, Flags]:
    """The values as floats, and which of them are text instead. Those are NaN, as gaps are."""
    if values.dtype != object:
        return values.astype(np.float64), np.zeros(len(values), dtype=bool)
    levels, codes = distinct(values)
    numbers = np.array([_TRUTH.get(text.lower(), number(text)) for text in map(label, levels)], dtype=float)
    return numbers[codes], (np.isnan(numbers) & ~gaps(levels))[codes]


def as_text(values: np.ndarray) -> np.ndarray:
    levels, codes = distinct(values)
    return objects(label(level) or None for level in levels)[codes]


def is_whole(numbers: Floats) -> Flags:
    return (np.floor(numbers) == numbers) & (np.abs(numbers) < LARGEST_EXACT)


def typed(cells: np.ndarray, missing: Collection[str] = (), *, identifier: bool = False) -> np.ndarray:
    """A column of `str` as numbers if that loses nothing, and otherwise as text.

    An `identifier` stays text unless it is whole, since subjects 1.1 and 1.10 are two people.
    """
    numbers = None if missing else _plain_numbers(cells)
    if numbers is None:
        levels, codes = distinct(cells)
        absent = GAPS.union(missing)
        texts = objects(None if text in absent else text for text in map(str.strip, levels))
        numbers = _plain_numbers(np.where(gaps(texts), "", texts))
        if numbers is None:
            return texts[codes]
        numbers = numbers[codes]
    whole = is_whole(numbers)
    if whole.all():
        return numbers.astype(np.int64)
    if identifier and not (whole | np.isnan(numbers)).all():
        return np.where(np.isnan(numbers), np.array(None), objects(map(str.strip, cells)))
    return numbers


def _plain_numbers(cells: np.ndarray) -> Floats | None:
    try:
        numbers = cells.astype(np.float64)
    except ValueError:
        try:
            numbers = np.where((cells == ".") | (cells == ""), np.nan, cells).astype(np.float64)
        except ValueError:
            return None
    joined = "\n" + "\n".join(cells.tolist()) + "\n"
    return None if "_" in joined or _CODE.search(joined) else numbers
