"""The `library` command."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from pkdsl.api import library as api
from pkdsl.cli import options as shared
from pkdsl.cli.app import command
from pkdsl.cli.console import reporting, show


@command()
def library(
    name: Annotated[str | None, Argument(metavar="[NAME]", description="The model to print, or to copy.")] = None,
    out: Annotated[Path | None, Option(metavar="MODEL", description="The .pkm file to write.")] = None,
    overwrite: shared.Overwrite = False,
    json: shared.Json = False,
) -> None:
    """List the library's models, or copy one as a starting point."""
    with reporting(json):
        found = api.library(name, out=out, overwrite=overwrite)
        if isinstance(found, dict):
            show({"models": found}, json, _list_text)
        else:
            show({"name": name, "out": out and str(out), "text": found.text}, json, _model_text)


def _list_text(summary: dict[str, Any]) -> str:
    width = max(map(len, summary["models"]))
    return "\n".join(f"{name:<{width}}  {description}" for name, description in summary["models"].items())


def _model_text(summary: dict[str, Any]) -> str:
    return f"Wrote {summary['out']}." if summary["out"] else summary["text"].rstrip()
