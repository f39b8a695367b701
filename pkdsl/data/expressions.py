"""`@data` expressions over columns."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

import numpy as np

from pkdsl.data.cells import as_numbers, as_text, gaps, shown
from pkdsl.data.names import listed, matches, suggestion
from pkdsl.data.population import Columns, Flags, Floats, Ints
from pkdsl.errors import DataError
from pkdsl.language.dependencies import references
from pkdsl.language.model import Apply, Expr, Number, Ref, Text

GAP_NAME = "missing"


def _loggamma(x: float) -> float:
    return math.inf if x <= 0 and x.is_integer() else math.lgamma(x)


def _pick(index: Floats, *choices: Floats) -> Floats:
    return np.select([index == position for position in range(1, len(choices) + 1)], choices, np.nan)


_ARITHMETIC: dict[str, Callable[..., np.ndarray]] = {
    "add": lambda *terms: reduce(np.add, terms),
    "mul": lambda *factors: reduce(np.multiply, factors),
    "pick": _pick,
    "sub": np.subtract,
    "div": np.divide,
    "pow": np.power,
    "min": np.minimum,
    "max": np.maximum,
    "mod": np.mod,
    "neg": np.negative,
    "abs": np.abs,
    "floor": np.floor,
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "sqrt": np.sqrt,
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "atan": np.arctan,
    "tanh": np.tanh,
    "logistic": lambda x: 1 / (1 + np.exp(-x)),
    "softplus": lambda x: np.logaddexp(0, x),
    "loggamma": np.vectorize(_loggamma, otypes=[float]),
    "normcdf": np.vectorize(lambda x: math.erfc(-x / math.sqrt(2)) / 2, otypes=[float]),
}
_ORDERINGS = {"lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal}


def is_true(numbers: Floats) -> Flags:
    return (numbers != 0) & ~np.isnan(numbers)


def equal(left: np.ndarray, right: np.ndarray) -> Flags:
    """Text equals text by its spelling, and a number by its value. A gap equals nothing."""
    if left.dtype == object and right.dtype == object:
        return (left == right) & ~gaps(left)
    return as_numbers(left)[0] == as_numbers(right)[0]


@dataclass(frozen=True)
class Evaluator:
    """Evaluates expressions at some positions of a table.

    `on_text` hears of each operand that had to be a number and was text there. With `keep_gaps`, a
    condition on a gap is a gap; otherwise it is false, and `!=` is true.
    """

    column: Callable[[str], np.ndarray | None]
    on_text: Callable[[Expr, Ints, np.ndarray], None]
    keep_gaps: bool = False

    def values(self, expr: Expr, at: Ints) -> np.ndarray:
        match expr:
            case Number(value):
                return np.full(len(at), float(value))
            case Text(value):
                return np.full(len(at), value, dtype=object)
            case Ref(name):
                column = self.column(name)
                return np.full(len(at), np.nan) if column is None else column[at]
            case Apply("ifelse", (condition, then, otherwise)):
                return self._choose(condition, then, otherwise, at)
            case Apply("and" | "or" as op, (left, right)):
                return self._connect(float(op == "or"), left, right, at)
            case Apply("not", (operand,)):
                return 1 - self._truth(operand, at)
            case Apply("eq" | "ne" as op, (left, right)):
                return self._compare(op == "ne", left, right, at)
            case Apply(op, args):
                operands = [self.numbers(arg, at) for arg in args]
                if op in _ORDERINGS:
                    return self._verdict(_ORDERINGS[op](*operands), *operands)
                with np.errstate(all="ignore"):
                    return _ARITHMETIC[op](*operands)

    def numbers(self, expr: Expr, at: Ints) -> Floats:
        values = self.values(expr, at)
        numbers, text = as_numbers(values)
        if text.any():
            self.on_text(expr, at[text], values[text])
        return numbers

    def _verdict(self, holds: Flags, *operands: np.ndarray) -> Floats:
        verdict = holds.astype(np.float64)
        for operand in operands if self.keep_gaps else ():
            verdict[gaps(operand)] = np.nan
        return verdict

    def _truth(self, expr: Expr, at: Ints) -> Floats:
        numbers = self.numbers(expr, at)
        return self._verdict(is_true(numbers), numbers)

    def _compare(self, negated: bool, left: Expr, right: Expr, at: Ints) -> Floats:
        if right == Ref(GAP_NAME) and self.column(GAP_NAME) is None:
            return (gaps(self.values(left, at)) != negated).astype(np.float64)
        sides = self.values(left, at), self.values(right, at)
        return self._verdict(equal(*sides) != negated, *sides)

    # The next two evaluate an operand only where it counts, so that `DV == "BLQ" || DV < 1` is no error.

    def _connect(self, decisive: float, left: Expr, right: Expr, at: Ints) -> Floats:
        result = self._truth(left, at)
        undecided = result != decisive
        second = self._truth(right, at[undecided])
        result[undecided] = np.where(second == 1 - decisive, result[undecided], second)
        return result

    def _choose(self, condition: Expr, then: Expr, otherwise: Expr, at: Ints) -> np.ndarray:
        truth = self._truth(condition, at)
        branches = [
            (truth == side, self.values(expr, at[truth == side])) for side, expr in enumerate((otherwise, then))
        ]
        textual = any(values.dtype == object for _, values in branches)
        result = np.full(len(at), None if textual else np.nan)
        for chosen, values in branches:
            result[chosen] = as_text(values) if textual else values
        return result


def evaluate(expr: Expr, columns: Columns) -> np.ndarray:
    """One value per row of `columns`, or a single one if there are no columns. A gap in gives a gap out."""

    def column(name: str) -> np.ndarray | None:
        found = matches(name, columns)
        if len(found) > 1:
            raise DataError(f"{name} could be any of the columns {listed(found)}. Rename all but one.")
        if not found and name != GAP_NAME:
            hint = suggestion(name, columns) or "."
            raise DataError(f"There is no column {name}{hint} The columns are: {listed(columns) or 'none'}.")
        return columns[found[0]] if found else None

    def refuse(operand: Expr, at: Ints, values: np.ndarray) -> None:
        name = listed(sorted(references(operand))) or "A value"
        raise DataError(f"{name} must be a number, but is {shown(values[0])} in data row {at[0] + 1}.")

    size = len(next(iter(columns.values()))) if columns else 1
    return Evaluator(column, refuse, keep_gaps=True).values(expr, np.arange(size))
