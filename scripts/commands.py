"""Writes the reference of the command line from the application itself: python scripts/commands.py"""

import inspect
from pathlib import Path
from typing import Any, get_args

from typer.main import get_command

from pkdsl.cli import application

TARGET = Path(__file__).parents[1] / "docs" / "commands.md"
INTRODUCTION = """\
# Commands

<!-- Written by scripts/commands.py from the commands' own help. Change that, and run the script. -->

`pkdsl COMMAND --help` prints the same, and `pkdsl --version` the version. Results go to standard output, and progress
to standard error. Each command is also [a function or a method](python.md).

| Exit status | Meaning |
|---|---|
| 0 | done |
| 2 | a bad model, table or option. With `--json`, the object has `error` and `kind` |
| 3 | not converged; the results are still written |
"""
_VALUES = {int: "N", float: "X", Path: "PATH", str: "TEXT"}


def _table(header: tuple[str, str], rows: list[tuple[str, str]]) -> str:
    lines = ["| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |" for row in [header, *rows]]
    return "\n".join([lines[0], "|---|---|", *lines[1:]]) + "\n"


def _is_argument(parameter: Any) -> bool:
    return parameter.param_type_name == "argument"


def _value(annotation: Any) -> str:
    """By the type within `Annotated[list[int] | None, ...]`."""
    return _value(inner[0]) if (inner := get_args(annotation)) else _VALUES[annotation]


def _spelling(command: Any, parameter: Any) -> str:
    if _is_argument(parameter):
        return parameter.metavar or parameter.name.upper()
    names = ", ".join([*parameter.opts, *parameter.secondary_opts])
    if parameter.is_flag:
        return names
    annotation = inspect.signature(command.callback).parameters[parameter.name].annotation
    return f"{names} {parameter.metavar or _value(annotation)}"


def _row(command: Any, parameter: Any) -> tuple[str, str]:
    words = [parameter.help or ""]
    if not _is_argument(parameter):
        has_default = parameter.default is not None and not parameter.is_flag
        words += ["Required."] * parameter.required + ["May be repeated."] * parameter.multiple
        words += [f"Default: {parameter.default}."] * has_default
    return f"`{_spelling(command, parameter)}`", " ".join(words).strip()


def _section(name: str, command: Any) -> str:
    panels: dict[str, list[tuple[str, str]]] = {"Arguments and options": []}
    parameters = sorted(command.params, key=_is_argument, reverse=True)
    for parameter in parameters:
        panels.setdefault(parameter.rich_help_panel or "Arguments and options", []).append(_row(command, parameter))
    usage = " ".join(["pkdsl", name, *(_spelling(command, p) for p in parameters if _is_argument(p) or p.required)])
    tables = [_table((panel, "Meaning"), rows) for panel, rows in panels.items()]
    return "\n".join([f"## {name}\n", f"`{usage}`\n", inspect.cleandoc(command.help) + "\n", *tables])


def text() -> str:
    commands = get_command(application()).commands
    contents = [(f"[`{name}`](#{name})", command.help.split("\n")[0]) for name, command in commands.items()]
    sections = [_section(name, command) for name, command in commands.items()]
    return "\n".join([INTRODUCTION, _table(("Command", "Job"), contents), *sections])


if __name__ == "__main__":
    TARGET.write_text(text(), encoding="utf-8")
