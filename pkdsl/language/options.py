"""`@const`, `@options` and `@metadata`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pkdsl.errors import OptionError
from pkdsl.language.covariates import Interpolation
from pkdsl.language.diagnostics import Problem, unknown
from pkdsl.language.model import Number
from pkdsl.language.scanner import normal_name
from pkdsl.language.scope import Scope
from pkdsl.language.statements import setting
from pkdsl.language.syntax import Node

_OPTIONS = ("interpolation", "t0", "checklinear", "subject_t0", "inplace")


@dataclass(slots=True)
class Options:
    interpolation: Interpolation = "previous"
    starts_at_first_record: bool = False
    solve_exactly: bool = True


def read_constants(scope: Scope, statements: Sequence[Node], overrides: Mapping[str, float]) -> None:
    scope.block = "const"
    known = [name for name, (block, _) in scope.declared.items() if block == "const"]
    given = {normal_name(name): value for name, value in overrides.items()}
    for name, value in given.items():
        if name not in known:
            valid = f"those are {', '.join(known)}" if known else "it has none"
            raise OptionError(f"'{name}' is not a @const name of {scope.report.filename}; {valid}")
        if math.isnan(value):
            raise OptionError(f"the value given for '{name}' is not a number")
    for statement in statements:
        with scope.report.guard(statement.span):
            target, node = setting(statement, "name = value")
            try:
                value = scope.value(node)
                if target.text in given and not isinstance(value, Number):
                    raise OptionError(f"'{target.text}' is not a single number, so it cannot be set to one")
                scope.define(target, Number(float(given[target.text])) if target.text in given else value)
            finally:
                scope.poison(target)


def _settings(scope: Scope, statements: Sequence[Node]) -> list[tuple[Node, Node]]:
    found: dict[str, tuple[Node, Node]] = {}
    for statement in statements:
        with scope.report.guard(statement.span):
            key, value = setting(statement, "name = value")
            if key.text in found:
                raise Problem(f"'{key.text}' is set twice", key.span)
            found[key.text] = (key, value)
    return list(found.values())


def read_metadata(scope: Scope, statements: Sequence[Node]) -> dict[str, str]:
    metadata = {}
    for key, value in _settings(scope, statements):
        if key.text not in ("desc", "timeu"):
            scope.report.warn(key.span, f"'{key.text}' is ignored; @metadata has desc and timeu")
        elif value.kind != "text":
            scope.report.error(value.span, "text in quotes is needed here")
        else:
            metadata[key.text] = value.text.strip()
    return metadata


def read_options(scope: Scope, statements: Sequence[Node]) -> Options:
    scope.block = "options"
    options = Options()
    sets_start = False
    for key, value in _settings(scope, statements):
        with scope.report.guard(value.span):
            if key.text not in _OPTIONS:
                raise Problem(unknown("option", key.text, _OPTIONS), key.span)
            if key.text == "interpolation" and value.kind == "tuple":
                _interpolate_by_name(scope, value)
            elif key.text == "interpolation":
                options.interpolation = _interpolation(value)
            elif key.text == "checklinear":
                options.solve_exactly = scope.flag(value)
            elif key.text == "inplace":
                scope.flag(value)
            elif sets_start:
                raise Problem("t0 and subject_t0 say the same thing; keep one", key.span)
            else:
                sets_start = True
                options.starts_at_first_record = _is_first(value) if key.text == "t0" else scope.flag(value)
    return options


def _word(node: Node, what: str, choices: Sequence[str]) -> Any:
    if node.kind not in ("word", "text", "name"):
        raise Problem(f"write one of {', '.join(':' + choice for choice in choices)}", node.span)
    if node.text not in choices:
        raise Problem(unknown(what, f":{node.text}", [f":{choice}" for choice in choices]), node.span)
    return node.text


def _is_first(node: Node) -> bool:
    is_zero = node.kind == "number" and float(node.text) == 0
    return not is_zero and _word(node, "start", ("zero", "first")) == "first"


def _interpolation(node: Node) -> Interpolation:
    return _word(node, "interpolation", ("previous", "next", "linear"))


def _interpolate_by_name(scope: Scope, choices: Node) -> None:
    for choice in choices.children:
        if choice.kind != "keyword":
            raise Problem("name each covariate, as in (WT = :linear, OCC = :next)", choice.span)
        name, value = choice.children
        if name.text not in scope.columns:
            raise Problem(unknown("covariate", name.text, scope.columns), name.span)
        if scope.columns[name.text].interpolation:
            raise Problem(f"'{name.text}' is given twice", name.span)
        scope.columns[name.text].interpolation = (_interpolation(value), choice.span)
