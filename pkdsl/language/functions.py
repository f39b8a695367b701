"""The mathematical functions, in terms of the few operations that a checked model may hold."""

import math
from collections.abc import Callable
from typing import NamedTuple

from pkdsl.language.model import Expr
from pkdsl.language.scalars import Builder


class Function(NamedTuple):
    """`lower` takes the builder and then between `fewest` and `most` arguments."""

    lower: Callable[..., Expr]
    fewest: int = 1
    most: float = 1


def _native(op: str, arguments: int = 1) -> Function:
    return Function(lambda build, *operands: build(op, *operands), arguments, arguments)


def _sign(build: Builder, x: Expr) -> Expr:
    return build("sub", build("gt", x, 0), build("lt", x, 0))


def _ceil(build: Builder, x: Expr) -> Expr:
    return build("neg", build("floor", build("neg", x)))


def _trunc(build: Builder, x: Expr) -> Expr:
    return build("mul", _sign(build, x), build("floor", build("abs", x)))


def _round(build: Builder, x: Expr) -> Expr:
    """Halves go to the even neighbour, as in Julia."""
    return build("sub", build("floor", build("add", x, 0.5)), build("eq", build("mod", x, 2), 0.5))


def _remainder(build: Builder, x: Expr, y: Expr) -> Expr:
    """Julia's `%` has the sign of x, where `mod` has that of y."""
    size = build("abs", y)
    negative = build("neg", build("mod", build("neg", x), size))
    return build("ifelse", build("lt", x, 0), negative, build("mod", x, size))


def _log(build: Builder, *operands: Expr | float) -> Expr:
    logs = [build("log", operand) for operand in operands]
    return logs[0] if len(logs) == 1 else build("div", logs[1], logs[0])


def _erfc(build: Builder, x: Expr) -> Expr:
    return build("mul", 2, build("normcdf", build("mul", -math.sqrt(2), x)))


_FUNCTIONS: dict[str, Function] = {
    **{op: _native(op) for op in ("abs", "floor", "exp", "expm1", "log1p", "sqrt", "normcdf")},
    **{op: _native(op) for op in ("sin", "cos", "tan", "atan", "tanh")},
    "logistic expit invlogit sigmoid": _native("logistic"),
    "softplus log1pexp": _native("softplus"),
    "loggamma lgamma": _native("loggamma"),
    "mod": _native("mod", 2),
    "rem": Function(_remainder, 2, 2),
    "div": Function(lambda build, x, y: _trunc(build, build("div", x, y)), 2, 2),
    "min": Function(lambda build, *operands: build.balanced("min", operands), 2, math.inf),
    "max": Function(lambda build, *operands: build.balanced("max", operands), 2, math.inf),
    "clamp": Function(lambda build, x, low, high: build("min", build("max", x, low), high), 3, 3),
    "relu": Function(lambda build, x: build("max", x, 0)),
    "sign": Function(_sign),
    "ceil": Function(_ceil),
    "trunc": Function(_trunc),
    "round": Function(_round),
    "log": Function(_log, 1, 2),
    "log10": Function(lambda build, x: _log(build, 10, x)),
    "log2": Function(lambda build, x: _log(build, 2, x)),
    "exp10": Function(lambda build, x: build("pow", 10, x)),
    "exp2": Function(lambda build, x: build("pow", 2, x)),
    "logit": Function(lambda build, p: build("log", build("div", p, build("sub", 1, p)))),
    "inv": Function(lambda build, x: build("div", 1, x)),
    "abs2": Function(lambda build, x: build("pow", x, 2)),
    "cbrt": Function(lambda build, x: build("mul", _sign(build, x), build("pow", build("abs", x), 1 / 3))),
    "hypot": Function(
        lambda build, *sides: build("sqrt", build("add", *(build("pow", x, 2) for x in sides))), 2, math.inf
    ),
    "sinh": Function(
        lambda build, x: build("div", build("sub", build("expm1", x), build("expm1", build("neg", x))), 2)
    ),
    "cosh": Function(lambda build, x: build("div", build("add", build("exp", x), build("exp", build("neg", x))), 2)),
    "erf": Function(lambda build, x: build("sub", 1, _erfc(build, x))),
    "erfc": Function(_erfc),
    "gamma": Function(lambda build, x: build("exp", build("loggamma", x))),
    "factorial": Function(lambda build, n: build("exp", build("loggamma", build("add", n, 1)))),
    "logfactorial": Function(lambda build, n: build("loggamma", build("add", n, 1))),
    "identity float Float64 Int": Function(lambda build, x: x),
    "zero": Function(lambda build, x: build("add")),
    "one": Function(lambda build, x: build("mul")),
}
SCALAR_FUNCTIONS = {name: function for names, function in _FUNCTIONS.items() for name in names.split()}
