"""Puts an expression's text in the place of another, as a person would write it."""

import re

from pkdsl.analysis.model_edits import Edit, Source, edited
from pkdsl.language.syntax import Node

type Path = tuple[Node, ...]  # from a block down to the place
_TIMES = {"*", "/", ".*", "./"}


def _outline(text: str) -> str:
    """With an empty pair for each outermost pair of brackets."""
    while (inner := re.sub(r"\([^()]*\)|\[[^][]*]", "{}", text)) != text:
        text = inner
    return text


def _has_sum(text: str) -> bool:
    return bool(re.search(r"^-| [+-] ", _outline(text)))


def plus(a: str, b: str) -> str:
    return b if a == "0" else a if b == "0" else f"{a} - {b[1:]}" if b.startswith("-") else f"{a} + {b}"


def times(a: str, b: str) -> str:
    return b if a == "1" else f"({a}) * {b}" if _has_sum(a) else f"{a} * {b}"


def _without(path: Path) -> Edit | None:
    """Takes a factor out of its product, or a term out of its sum, unless the next one would lose its sign."""
    *_, parent, node = path
    if position := parent.children.index(node):
        return (parent.children[position - 1].span[1], node.span[1]), ""
    return ((node.span[0], parent.children[1].span[0]), "") if parent.operator.lstrip(".") in "*+" else None


def _cancelling(source: Source, path: Path, text: str, sign: str) -> Edit | None:
    """Of a logarithm with the exponential around it, or of a constant with the 1 before it."""
    *_, parent, node = path
    if _outline(text) == "log{}":
        if (parent.kind, parent.text) == ("call", "exp"):
            return in_place(source, path[:-1], text[4:-1])
        if parent.kind == "sum" and "-" not in sign and path[-3].text == "exp" and (cut := _without(path)):
            start, stop = path[-3].span
            rest = edited(source.text[:stop], [cut])[start:]
            return in_place(source, path[:-2], times(text[4:-1], rest))
    if parent.kind == "sum" and parent.children[1:] == (node,) and parent.children[0].text in ("1", "1.0"):
        if text == "0":
            return in_place(source, path[:-1], "1")
        lead = {"+": "-1 + ", "-": "1 - "}[sign.lstrip(".")]
        if text.startswith(lead) and not _has_sum(text.removeprefix(lead)):
            return in_place(source, path[:-1], text.removeprefix(lead))
    return None


def in_place(source: Source, path: Path, text: str) -> Edit:
    """With brackets where its neighbours need them, and not at all if it is a factor of 1 or a term of 0."""
    *_, parent, node = path
    product, total = parent.kind == "product" and {*parent.operators} <= _TIMES, parent.kind == "sum"
    position = parent.children.index(node)
    before = parent.operators[position - 1] if position and (product or total) else ""
    if edit := _cancelling(source, path, text, before):
        return edit
    if ((product and text == "1") or (total and text == "0")) and (edit := _without(path)):
        return edit
    bare = parent.kind in ("assignment", "call", "keyword", "vector") or _outline(text) == "{}"
    bare |= total and not text.startswith("-") and (not _has_sum(text) or "-" not in before)
    bare |= product and "/" not in before and not _has_sum(text)
    # In 2nn(x)[1], nothing else would part the coefficient from what follows.
    joined = source.text[node.span[0] - 1].isalnum() or source.text[node.span[0] - 1] in ")."
    return node.span, text if (bare or text.isalnum() or text.isidentifier()) and not joined else f"({text})"


def unguarded(path: Path) -> Path:
    """Up through min(·, 1), max(·, 0) and clamp(·, 0, 1)."""
    parent = path[-2]
    limits = [child.text.removesuffix(".0") for child in parent.children if child != path[-1]]
    idle = (parent.text, *limits) in (("min", "1"), ("max", "0"), ("clamp", "0", "1"))
    return unguarded(path[:-1]) if parent.kind == "call" and idle else path
