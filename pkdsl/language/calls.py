"""Matching the arguments of a call to what its function takes."""

import math
from collections.abc import Sequence

from pkdsl.language.diagnostics import Problem, Span, unknown
from pkdsl.language.syntax import Node


def name_span(call: Node) -> Span:
    return (call.span[0], call.span[0] + len(call.text))


def split_arguments(call: Node, keywords: Sequence[str] = ()) -> tuple[list[Node], dict[str, Node]]:
    named: dict[str, Node] = {}
    for argument in call.children:
        if argument.kind != "keyword":
            continue
        name, value = argument.children
        if not keywords:
            raise Problem(f"{call.text} takes no named arguments; to compare, write '=='", argument.span)
        if name.text not in keywords:
            raise Problem(unknown(f"{call.text} argument", name.text, keywords), name.span)
        if name.text in named:
            raise Problem(f"'{name.text}' is given twice", name.span)
        named[name.text] = value
    return [argument for argument in call.children if argument.kind != "keyword"], named


def check_count(call: Node, given: int, fewest: int, most: float, usage: str = "") -> None:
    if fewest <= given <= most:
        return
    count = f"{fewest}" if most == fewest else f"{fewest} or more" if math.isinf(most) else f"{fewest} to {most}"
    advice = f"; write {call.text}({usage})" if usage else ""
    raise Problem(f"{call.text} takes {count} argument{'s' * (count != '1')}, not {given}{advice}", call.span)
