"""`@data` and settings of the same form. Only the data reader can judge their keys and columns."""

from collections.abc import Mapping, Sequence

from pkdsl.errors import ModelError, OptionError
from pkdsl.language.diagnostics import Problem, Report, Span
from pkdsl.language.expressions import CONSTANTS, Evaluator
from pkdsl.language.model import DataLine, Expr, Ref, Text
from pkdsl.language.parser import parse
from pkdsl.language.scalars import TooLarge
from pkdsl.language.syntax import Node
from pkdsl.language.values import Value, elements


class _ColumnEvaluator(Evaluator):
    """Any name that is not a constant is a column."""

    chooses_text = True

    def __init__(self, report: Report, constants: Mapping[str, Value]) -> None:
        super().__init__(report)
        self._constants = {**CONSTANTS, **constants}

    def lookup(self, node: Node) -> Value:
        return self._constants.get(node.text, Ref(node.text)) if node.kind == "name" else Ref(node.text)

    def compare_text(self, other: Expr, text: Text, span: Span) -> Expr:
        return self.build("eq", other, text)

    def body_value(self, body: Node, whole: Node) -> Value:
        if len(body.children) != 1:
            raise Problem("each branch must be a single value here", whole.span)
        return self.value(body.children[0])


def read_lines(report: Report, statements: Sequence[Node], constants: Mapping[str, Value]) -> dict[str, DataLine]:
    evaluator = _ColumnEvaluator(report, constants)
    lines: dict[str, DataLine] = {}
    for statement in statements:
        with report.guard(statement.span):
            is_setting = statement.kind == "keyword" or statement.operators == ("=",)
            if not is_setting or statement.children[0].kind not in ("name", "column"):
                raise Problem("expected key = value")
            key, value = statement.children
            line = DataLine(key.text, elements(evaluator.value(value)), report.source(statement.span))
            if key.text in lines:
                line = _both(evaluator, lines[key.text], line, key.span)
            lines[key.text] = line
    return lines


def _both(evaluator: Evaluator, first: DataLine, second: DataLine, span: Span) -> DataLine:
    """A row must pass every `where`. No other key can be repeated."""
    if first.key != "where" or len(first.values + second.values) != 2:
        raise Problem(f"'{first.key}' is set twice", span)
    both = evaluator.build("and", *first.values, *second.values)
    return DataLine("where", (both,), f"{first.source}; {second.source}")


def read_overrides(texts: Sequence[str], constants: Mapping[str, Value]) -> dict[str, DataLine]:
    """The lines given beside the model, read as one block."""
    if not texts:
        return {}
    report = Report("\n".join(texts), "--data")
    lines = _read(report, constants, bracketed=False)
    if report.errors:
        raise ModelError(report.error_text())
    return lines


def parse_settings(text: str, *, origin: str) -> tuple[DataLine, ...]:
    """Reads `key = expression, ...`. Raises `OptionError`, with `origin` in the place of a file name."""
    report = Report(text, origin)
    lines = _read(report, {}, bracketed=True)
    if report.errors:
        raise OptionError(report.error_text())
    return tuple(lines.values())


def _read(report: Report, constants: Mapping[str, Value], *, bracketed: bool) -> dict[str, DataLine]:
    statements = parse(report, bracketed=bracketed)
    try:
        return read_lines(report, statements[0].members if bracketed and statements else statements, constants)
    except TooLarge as excess:
        report.error((0, 1), str(excess))
        return {}
