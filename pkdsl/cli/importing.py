"""The `import` command."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from pkdsl.api.importing import write_import
from pkdsl.cli import options as shared
from pkdsl.cli.app import command
from pkdsl.cli.console import reporting, show
from pkdsl.report import text


@command(name="import")
def import_model(
    file: Annotated[
        str, Argument(metavar="FILE", description="A structural model, a .mlxtran project or a lib: name.")
    ],
    out: Annotated[Path, Option(metavar="MODEL", description="The .pkm file to write.")],
    overwrite: shared.Overwrite = False,
    json: shared.Json = False,
) -> None:
    """Translate a Monolix model or project."""
    with reporting(json):
        show(write_import(file, out, overwrite), json, _text)


def _text(summary: dict[str, Any]) -> str:
    table = f" The project's table is {summary['data_file']}." if summary["data_file"] else ""
    return f"Wrote {summary['out']}.{table}\n{text.check_text(summary)}"
