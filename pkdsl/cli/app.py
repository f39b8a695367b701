"""The application, and how a function becomes one of its commands."""

import inspect
from collections.abc import Callable, Mapping
from functools import wraps
from typing import Annotated, Any

import typer
from typer import Option

from pkdsl.cli.console import given
from pkdsl.version import __version__

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"pkdsl {__version__}")
        raise typer.Exit


@app.callback()
def pkdsl(
    version: Annotated[bool, Option("--version", callback=_print_version, description="Print the version.")] = False,
) -> None:
    """Population PK/PD models, from a .pkm file to estimates.

    Exit status: 0 done, 2 bad model, data or option, 3 not converged.
    """


def command(*groups: Mapping[str, Any], name: str | None = None) -> Callable[[Callable[..., None]], None]:
    """Each group maps options to their annotations. Those that the user gives arrive in the function's `**options`."""
    shared = {option: annotation for group in groups for option, annotation in group.items()}

    def register(function: Callable[..., None]) -> None:
        @wraps(function)
        def run(**arguments: Any) -> None:
            options = given(**{option: arguments.pop(option) for option in shared})
            function(**arguments, **options)

        own = [p for p in inspect.signature(function).parameters.values() if p.kind != p.VAR_KEYWORD]
        keyword = inspect.Parameter.KEYWORD_ONLY
        own += [inspect.Parameter(option, keyword, default=None, annotation=kind) for option, kind in shared.items()]
        run.__dict__["__signature__"] = inspect.Signature(own)
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in own}
        app.command(name)(run)

    return register
