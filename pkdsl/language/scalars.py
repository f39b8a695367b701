"""Building scalar expressions: constants are folded, and large ones get a name so that no tree explodes."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence

from pkdsl.language.diagnostics import Problem
from pkdsl.language.model import Apply, Expr, Number, Ref, Text

ZERO, ONE = Number(0.0), Number(1.0)

_TRUTHS: dict[str, Callable[..., float]] = {
    **{name: getattr(operator, name) for name in ("lt", "le", "gt", "ge", "eq", "ne")},
    "and": lambda a, b: bool(a and b),
    "or": lambda a, b: bool(a or b),
    "not": operator.not_,
}
_ARITHMETIC: dict[str, Callable[..., float]] = {
    **_TRUTHS,
    **{name: getattr(operator, name) for name in ("sub", "mod", "neg", "abs")},
    **{name: getattr(math, name) for name in ("pow", "floor", "exp", "expm1", "log", "log1p", "sqrt")},
    **{name: getattr(math, name) for name in ("sin", "cos", "tan", "atan", "tanh")},
    "add": lambda *terms: sum(terms),
    "mul": lambda *factors: math.prod(factors),
    "div": operator.truediv,
    "min": min,
    "max": max,
    "logistic": lambda x: math.exp(min(x, 0)) / (1 + math.exp(-abs(x))),
    "softplus": lambda x: max(x, 0) + math.log1p(math.exp(-abs(x))),
    "loggamma": math.lgamma,
    "normcdf": lambda x: math.erfc(-x / math.sqrt(2)) / 2,
    "ifelse": lambda condition, a, b: a if condition else b,
    "pick": lambda i, *choices: dict(enumerate(choices, 1)).get(i, math.nan),
}

# An operand beyond either of these becomes a temporary.
_NAMED_SIZE, _NAMED_DEPTH = 200, 25
# The limits where there can be no temporaries: in a covariance and in @data.
_INLINE_SIZE, _INLINE_DEPTH = 20_000, 100
MOST_OPERATIONS = 200_000


def calculate(op: str, values: Sequence[float]) -> float:
    """NaN where the operation has no value."""
    try:
        return float(_ARITHMETIC[op](*values))
    except ArithmeticError, ValueError:
        return math.nan


def value_at(expr: Expr, point: Mapping[str, float]) -> float:
    if isinstance(expr, Apply):
        return calculate(expr.op, [value_at(argument, point) for argument in expr.args])
    if isinstance(expr, Text):
        return math.nan
    return point[expr.name] if isinstance(expr, Ref) else expr.value


class Builder:
    """Call it with an operation and its operands. `name_it` makes a temporary, where one is allowed."""

    def __init__(self) -> None:
        self.name_it: Callable[[Expr], Ref] | None = None
        self._spent = 0
        # By identity, since hashing a tree walks it. Holding the expression keeps its id taken.
        self._measures: dict[int, tuple[int, int, Expr]] = {}
        self._temporaries: dict[int, Ref] = {}

    def __call__(self, op: str, *operands: Expr | float) -> Expr:
        args = [Number(float(a)) if isinstance(a, int | float) else a for a in operands]
        self.spend(len(args))
        if op in ("add", "mul") and len(args) < 2:
            return args[0] if args else Number(calculate(op, []))
        if op in ("and", "or", "not", "ifelse"):
            conditions = 1 if op == "ifelse" else len(args)
            args[:conditions] = map(self.truth, args[:conditions])
        if op == "ifelse" and isinstance(args[0], Number):
            return args[1] if args[0].value else args[2]
        if op == "ifelse" and args[1] is args[2]:
            return args[1]
        values = [argument.value for argument in args if isinstance(argument, Number)]
        if len(values) == len(args):
            return _folded(op, values)
        args = [self._operand(argument) for argument in args]
        measures = [self._measure(argument) for argument in args]
        size, depth = 1 + sum(m[0] for m in measures), 1 + max(m[1] for m in measures)
        if self.name_it is None and (size > _INLINE_SIZE or depth > _INLINE_DEPTH):
            limits = f"{_INLINE_SIZE:,} terms and {_INLINE_DEPTH} levels"
            raise Problem(f"this expression is too large once written out; the limits here are {limits}")
        self.spend(size // 20)
        result = Apply(op, tuple(args))
        self._measures[id(result)] = (size, depth, result)
        return result

    def spend(self, operations: int) -> None:
        self._spent += operations
        if self._spent > MOST_OPERATIONS:
            raise TooLarge

    def truth(self, expr: Expr) -> Expr:
        """1 or 0: any number other than 0 is true."""
        return expr if isinstance(expr, Apply) and expr.op in _TRUTHS else self("ne", expr, 0)

    def balanced(self, op: str, operands: Sequence[Expr]) -> Expr:
        """A two-operand `op` over any number of operands, as a shallow tree."""
        if len(operands) == 1:
            return operands[0]
        half = (len(operands) + 1) // 2
        return self(op, self.balanced(op, operands[:half]), self.balanced(op, operands[half:]))

    def _measure(self, expr: Expr) -> tuple[int, int, Expr]:
        return self._measures.get(id(expr), (1, 1, expr))

    def _operand(self, expr: Expr) -> Expr:
        size, depth, _ = self._measure(expr)
        if self.name_it is None or (size <= _NAMED_SIZE and depth <= _NAMED_DEPTH):
            return expr
        if id(expr) not in self._temporaries:
            self._temporaries[id(expr)] = self.name_it(expr)
        return self._temporaries[id(expr)]


class TooLarge(Exception):
    """Ends the whole check, where a `Problem` would end one statement."""

    def __str__(self) -> str:
        return f"the model is too large: the limit is {MOST_OPERATIONS:,} operations, with vectors written out"


def _folded(op: str, values: list[float]) -> Number:
    result = calculate(op, values)
    if math.isnan(result):
        signs = {"div": " / ", "pow": " ^ ", "sub": " - ", "add": " + ", "mul": " * "}
        shown = [f"{value:g}" for value in values[:6]]
        written = signs[op].join(shown) if op in signs else f"{op}({', '.join(shown)})"
        raise Problem(f"this comes to {written}, which has no finite value")
    return Number(result)
