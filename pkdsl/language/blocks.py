"""Sorts a file's statements by block, whatever their order and wrapping."""

from collections.abc import Sequence

from pkdsl.language.diagnostics import Report, unknown
from pkdsl.language.syntax import Node

# In the order of checking: each block sees the names of those before it.
BLOCKS = (
    *("metadata", "const", "param", "covariates", "random", "options", "pre", "vars"),
    *("dosecontrol", "init", "dynamics", "derived", "observed", "joint", "data"),
)


def sort_blocks(statements: Sequence[Node], report: Report) -> dict[str, list[Node]]:
    blocks: dict[str, list[Node]] = {name: [] for name in BLOCKS}
    wrapped = False
    pending = list(reversed(statements))
    while pending:
        statement = pending.pop()
        if statement.kind == "assignment" and statement.children[1].kind == "block":
            statement = statement.children[1]
        name = statement.text
        if statement.kind == "text":
            continue
        if statement.kind != "block":
            advice = "a block of several lines needs 'begin' and 'end'"
            report.error(statement.span, f"this line is outside any block, such as @pre; {advice}")
        elif name == "model":
            if wrapped:
                report.error(statement.span, "a file can hold only one @model")
            wrapped = True
            pending.extend(reversed(statement.children))
        elif name in blocks:
            blocks[name].extend(statement.children)
        else:
            report.error(statement.span, unknown("block", f"@{name}", [f"@{block}" for block in BLOCKS]))
    if not report.errors and not any(blocks.values()):
        report.error((0, 0), "the model is empty; it needs blocks such as @param, @dynamics and @derived")
    return blocks
