"""The model as sympy equations, which is what the passes work on.

Only sums, products and integer powers are sympy's own. Every other operation is an undefined function, so
that no rule such as exp(log(x)) = x can change a value, and none can be slow. Definitions stay named rather
than substituted, which keeps the work in step with the size of the text.
"""

import math
from collections.abc import Iterable
from enum import IntEnum
from functools import cache
from graphlib import TopologicalSorter
from typing import Any

import sympy
from sympy import Symbol

from pkdsl.compiler.program import hidden_of
from pkdsl.language.model import Apply, Expr, Number, Ref

Term = Any  # a sympy expression; its operators are beyond type checkers
ZERO: Term = sympy.S.Zero
ONE: Term = sympy.S.One


class Level(IntEnum):
    """How often a value changes."""

    POPULATION = 0  # parameters, and covariates that are constant within a subject
    SUBJECT = 1
    RECORD = 2
    SEGMENT = 3
    MOMENT = 4  # time and states


@cache
def _function(name: str) -> Any:
    return sympy.Function(name)


def call(name: str, *args: Term) -> Term:
    return _function(name)(*args)


def operation_of(term: Term) -> str | None:
    return term.func.__name__ if term.is_Function else None


def number(value: float) -> Term:
    if not math.isfinite(value):
        return call("constant", Symbol(repr(value)))
    return sympy.Integer(int(value)) if value == int(value) and abs(value) <= 64 else sympy.Float(value, 17)


def _inverse(term: Term) -> Term:
    return number(math.inf) if term.is_Number and term.is_zero else sympy.Pow(term, -1)


def to_sympy(expr: Expr) -> Term:
    if isinstance(expr, Number):
        return number(float(expr.value))
    if isinstance(expr, Ref):
        return Symbol(expr.name)
    assert isinstance(expr, Apply)
    args = [to_sympy(arg) for arg in expr.args]
    match expr.op, *args:
        case "add", *terms:
            return sympy.Add(*terms)
        case "mul", *factors:
            return sympy.Mul(*factors)
        case "recurrent", network, *inputs:
            return call("recurrent", network, Symbol(hidden_of(network.name)), *inputs)
        case "sub", a, b:
            return a - b
        case "neg", a:
            return -a
        case "div", a, b:
            return a * _inverse(b)
        case "mod", a, b:
            return a - b * call("floor", a * _inverse(b))
        case "pow", base, exponent if exponent.is_Integer and abs(exponent) <= 8 and not base.is_Number:
            return base**exponent
    return call(expr.op, *args)


def symbols_in(term: Term) -> list[Symbol]:
    """In order of appearance and with repeats, so that results never depend on hashing."""
    if term.is_Symbol:
        return [term]
    if operation_of(term) == "constant":
        return []
    return [symbol for arg in term.args for symbol in symbols_in(arg)]


class System:
    """Named definitions over leaves, the names that the engine binds."""

    def __init__(self, leaves: dict[Symbol, Level], definitions: dict[Symbol, Term] | None = None) -> None:
        self.leaves = leaves
        self.definitions: dict[Symbol, Term] = {}
        self._levels = dict(leaves)
        self._names: dict[Term, Symbol] = {}
        for symbol, term in (definitions or {}).items():
            self.define(symbol, term)

    def define(self, symbol: Symbol, term: Term) -> Symbol:
        self.definitions[symbol] = term
        self._levels[symbol] = self.level(term)
        return symbol

    def name(self, term: Term) -> Symbol:
        """A symbol for the term: the same one each time, so that the term is computed once."""
        if term.is_Symbol:
            return term
        if term not in self._names:
            count = len(self.definitions)
            while (symbol := Symbol(f"@{count}")) in self.definitions:
                count += 1
            self._names[term] = self.define(symbol, term)
        return self._names[term]

    def atom(self, term: Term) -> Term:
        """As `name`, but a number stays one, so that zeros still drop out."""
        return term if term.is_Number else self.name(term)

    def level(self, term: Term) -> Level:
        return max((self._levels[symbol] for symbol in symbols_in(term)), default=Level.POPULATION)

    def reached(self, terms: Iterable[Term]) -> set[Symbol]:
        return reached(self.definitions, terms)


def reached(definitions: dict[Symbol, Term], terms: Iterable[Term]) -> set[Symbol]:
    """Every symbol that the terms depend on."""
    found: set[Symbol] = set()
    pending = [symbol for term in terms for symbol in symbols_in(term)]
    while pending:
        if (symbol := pending.pop()) not in found:
            found.add(symbol)
            pending += symbols_in(definitions.get(symbol, ZERO))
    return found


def in_order(definitions: dict[Symbol, Term]) -> dict[Symbol, Term]:
    order = TopologicalSorter({symbol: symbols_in(term) for symbol, term in definitions.items()})
    return {symbol: definitions[symbol] for symbol in order.static_order() if symbol in definitions}
