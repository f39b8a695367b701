"""Mlxtran text to statements, each with the section that it stands in and its comments."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from pkgutil import get_data
from typing import NamedTuple

from lark import Lark, Token, Tree, UnexpectedCharacters, UnexpectedToken

from pkdsl.language.diagnostics import Problem, Report, Span
from pkdsl.language.syntax import DEEPEST, Node

_HEADING = re.compile(r"\s*(?:<(?P<part>[A-Z_]+)>|\[(?P<section>[A-Z_]+)\]|(?P<block>[A-Z_]+)\s*:)")
_CODE = re.compile(r"""(?:'[^']*'|"[^"]*"|[^;])*""")
_NESTING = re.compile(r"""'[^']*'|"[^"]*"|(?P<open>[({]|\bif\b)|(?P<close>[)}]|\bend\b)""")
_OPERATORS = tuple("+-*/^=,&|<>")
# These say how to run, plot and list a project, and nothing of the model.
_TASK_PARTS = ("MONOLIX", "COMMENTS")
_LEAVES = ("name", "number", "text", "call")


class Statement(NamedTuple):
    node: Node
    above: tuple[str, ...] = ()
    beside: str = ""

    @property
    def comments(self) -> tuple[str, ...]:
        return (*self.above, self.beside) if self.beside else self.above


@dataclass
class Block:
    """`path` is the headings in force, such as ("MODEL", "INDIVIDUAL", "DEFINITION")."""

    path: tuple[str, str, str]
    span: Span
    statements: list[Statement] = field(default_factory=list)


class Document(NamedTuple):
    description: list[str]
    blocks: list[Block]


class _Line(NamedTuple):
    start: int
    code: str
    comment: str


@cache
def _parser() -> Lark:
    rules = (get_data("pkdsl.grammar", "mlxtran.lark") or b"").decode()
    return Lark(rules, start="statement", parser="lalr", lexer="basic", propagate_positions=True)


def parse(report: Report, extent: Span) -> Document:
    document = Document([], [])
    for block, lines in _blocks(report, extent):
        part, _, name = block.path
        if name == "DESCRIPTION":
            texts = (f"{line.code} {line.comment}".strip() for line in lines)
            document.description.extend(filter(None, texts))
        elif part not in _TASK_PARTS:
            for group, above in _statements(lines):
                with report.guard(block.span):
                    beside = "; ".join(line.comment for line in group if line.comment)
                    block.statements.append(Statement(_parse(group), above, beside))
            if block.path == ("MODEL", "", "") and not block.statements:
                document.description.extend(line.comment for line in lines if line.comment)
            document.blocks.append(block)
    return document


def _blocks(report: Report, extent: Span) -> Iterator[tuple[Block, list[_Line]]]:
    start = extent[0]
    block, lines = Block(("MODEL", "", ""), (start, start)), []
    for text in report.source(extent).split("\n"):
        column = 0
        while heading := _HEADING.match(text, column):
            part, section, name = block.path
            if name == "DESCRIPTION" and heading["block"]:
                break  # prose, such as "PK: one compartment"
            yield block, lines
            if heading["part"]:
                path = (heading["part"], "", "")
            else:
                path = (part, heading["section"] or section, heading["block"] or "")
            column = heading.end()
            block, lines = Block(path, (start + column - len(heading[0].lstrip()), start + column)), []
        code = next(_CODE.finditer(text, column))
        lines.append(_Line(start + column, code[0], text[code.end() :].lstrip(";").strip()))
        start += len(text) + 1
    yield block, lines


def _statements(lines: list[_Line]) -> Iterator[tuple[list[_Line], tuple[str, ...]]]:
    """Each statement's lines, and the comments above it."""
    group: list[_Line] = []
    above: list[str] = []
    between: list[_Line] = []
    depth = 0
    for line in lines:
        code = line.code.strip()
        if not code:
            between.append(line)
            continue
        if group and (depth > 0 or group[-1].code.rstrip().endswith(_OPERATORS) or code.startswith(_OPERATORS)):
            group += between
        else:
            if group:
                yield group, tuple(above)
            group, above, depth = [], [other.comment for other in between if other.comment], 0
        between = []
        group.append(line)
        depth += sum(bool(mark["open"]) - bool(mark["close"]) for mark in _NESTING.finditer(code))
    if group:
        yield group, tuple(above)


def _parse(lines: list[_Line]) -> Node:
    offset, text = lines[0].start, ""
    for line in lines:
        text = text.ljust(line.start - offset) + line.code  # blanks for comments keep the positions
    try:
        return _node(_parser().parse(text), offset, 0)
    except UnexpectedCharacters as error:
        at = offset + (error.pos_in_stream or 0)
        raise Problem(f"unexpected {error.char!r}", (at, at + 1)) from None
    except UnexpectedToken as error:
        token = error.token
        if token.type == "$END":
            span = (offset + len(text) - len(text.lstrip()), offset + len(text))
            raise Problem("this statement is incomplete; is a value, a bracket or an 'end' missing?", span) from None
        at = offset + (token.start_pos or 0)
        raise Problem(f"unexpected '{token[:40]}'", (at, at + len(token))) from None


def _node(tree: Tree, offset: int, depth: int) -> Node:
    span = (offset, offset) if tree.meta.empty else (offset + tree.meta.start_pos, offset + tree.meta.end_pos)
    if depth > DEEPEST:
        raise Problem(f"this is nested more than {DEEPEST} levels deep; give its parts names", span)
    kind = str(tree.data)
    tokens = tuple(str(child) for child in tree.children if isinstance(child, Token))
    children = tuple(_node(child, offset, depth + 1) for child in tree.children if isinstance(child, Tree))
    if kind in _LEAVES:
        return Node(kind, span, tokens[0][1:-1] if kind == "text" else tokens[0], children)
    return Node(kind, span, "", children, tokens)
