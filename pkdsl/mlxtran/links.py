"""The interval of a logit-normal variable, and the way to and from (0, 1)."""

from pkdsl.language.diagnostics import Problem
from pkdsl.mlxtran.expressions import factor
from pkdsl.mlxtran.fields import Fields, number_of, numeral


def limits(fields: Fields) -> tuple[float, float]:
    low, high = (number_of(fields[name]) if name in fields else usual for name, usual in [("min", 0), ("max", 1)])
    if low >= high:
        raise Problem("min must be less than max", fields.span)
    return low, high


def _width(low: float, high: float) -> str:
    return numeral(high) if low == 0 else f"({numeral(high)} - {factor(numeral(low))})"


def to_unit(text: str, low: float, high: float) -> str:
    shifted = text if low == 0 else f"{text} - {factor(numeral(low))}"
    return text if (low, high) == (0, 1) else f"{factor(shifted)} / {_width(low, high)}"


def from_unit(text: str, low: float, high: float) -> str:
    offset = "" if low == 0 else f"{numeral(low)} + "
    return text if (low, high) == (0, 1) else f"{offset}{_width(low, high)} * {text}"
