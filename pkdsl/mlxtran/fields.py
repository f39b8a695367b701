"""The named arguments of a macro, and the fields of a `{...}` definition."""

import math
from collections.abc import Collection, Iterable, Mapping

from pkdsl.language.diagnostics import Problem, Span, listing, unknown
from pkdsl.language.syntax import Node


def refusal(what: str, span: Span | None = None, advice: str = "") -> Problem:
    return Problem(f"{what} cannot be translated" + (f"; {advice}" if advice else ""), span)


def members(node: Node) -> tuple[Node, ...]:
    """`x` is short for `{x}`."""
    return node.children if node.kind == "braces" else (node,)


def name_of(node: Node) -> str:
    if node.kind != "name":
        raise Problem("a name is needed here", node.span)
    return node.text


def constant(node: Node) -> float | None:
    """The value of a number, with any sign and brackets."""
    if node.kind == "number":
        if not math.isfinite(value := float(node.text)):
            raise Problem("this number is too large", node.span)
        return value
    if node.kind == "group" or (node.kind == "prefix" and node.operator in "+-"):
        inner = constant(node.children[0])
        return -inner if inner is not None and node.operator == "-" else inner
    return None


def number_of(node: Node) -> float:
    if (value := constant(node)) is None:
        raise Problem("a number is needed here", node.span)
    return value


def numeral(value: float) -> str:
    return repr(float(value)).removesuffix(".0")


def label_of(node: Node) -> str:
    """A category, a code or a keyword, which Monolix writes with or without quotes."""
    return node.text if node.kind in ("name", "text") else numeral(number_of(node))


def choice(node: Node, what: str, known: Iterable[str]) -> str:
    """One of a few keywords, in any case."""
    spellings = {word.casefold(): word for word in known}
    if (word := label_of(node)).casefold() not in spellings:
        raise Problem(unknown(what, word, spellings.values()), node.span)
    return spellings[word.casefold()]


def sides(node: Node) -> tuple[str, Node]:
    if node.kind != "assignment":
        raise Problem("expected name = value", node.span)
    return name_of(node.children[0]), node.children[1]


class Fields(dict[str, Node]):
    """A bare name is short for `name = name`. `others` has the items that have no plain name."""

    def __init__(self, node: Node, aliases: Mapping[str, str] | None = None) -> None:
        super().__init__()
        if node.kind not in ("call", "braces"):
            raise Problem("expected {name = value, ...}", node.span)
        self.span = node.span
        self.others: list[Node] = []
        self.key_spans: dict[str, Span] = {}
        for item in node.children:
            key, value = item.children if item.kind == "field" else (item, item)
            if key.kind != "name":
                self.others.append(item)
                continue
            name = (aliases or {}).get(key.text, key.text)
            if name in self:
                raise Problem(f"'{name}' is given twice", key.span)
            self[name], self.key_spans[name] = value, key.span

    def __missing__(self, name: str) -> Node:
        raise Problem(f"'{name}' is missing here", self.span)

    def allow(self, known: Collection[str]) -> None:
        """Nothing that was written may go unread."""
        if self.others:
            raise Problem("expected name = value", self.others[0].span)
        for name in self:
            if name not in known:
                raise Problem(unknown("argument", name, known), self.key_spans[name])

    def one_of(self, *names: str) -> str:
        given = [name for name in names if name in self]
        if len(given) != 1:
            raise Problem(f"exactly one of {listing(names)} is needed here", self.span)
        return given[0]

    def whole(self, name: str) -> int:
        """A compartment's label or an administration type, which is 1 unless given."""
        value = number_of(self[name]) if name in self else 1.0
        if not value.is_integer() or value < 1:
            raise Problem(f"'{name}' must be a whole number from 1 up", self[name].span)
        return int(value)
