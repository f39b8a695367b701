"""What every command does around its work: open the model, show progress, print, and report errors."""

import contextlib
import json
import sys
import time
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any

import typer

from pkdsl.api.fit import Fit
from pkdsl.api.loading import load, load_run
from pkdsl.api.model import Model
from pkdsl.errors import ModelError, OptionError, PkdslError

BAD_INPUT, NOT_CONVERGED = 2, 3
_LOG_SECONDS = 2.0


def given(**options: Any) -> dict[str, Any]:
    """Without those that the user left out, so that their defaults stand in one place."""
    return {name: value for name, value in options.items() if value is not None}


def _constants(assignments: list[str] | None) -> dict[str, float]:
    constants = {}
    for assignment in assignments or []:
        name, _, value = assignment.partition("=")
        try:
            constants[name.strip()] = float(value)
        except ValueError:
            raise OptionError(f"--set takes NAME=NUMBER, not '{assignment}'") from None
    return constants


def open_model(path: Path, constants: list[str] | None, data: list[str] | None) -> Model:
    if path.is_dir():
        return load_run(path, constants=_constants(constants), data=data or ()).model
    return load(path, constants=_constants(constants), data=data or ())


def open_model_or_run(path: Path, constants: list[str] | None, data: list[str] | None) -> Model | Fit:
    return (load_run if path.is_dir() else load)(path, constants=_constants(constants), data=data or ())


def show(content: dict[str, Any], as_json: bool, text: Callable[[dict[str, Any]], str]) -> None:
    print(json.dumps(content, ensure_ascii=False, allow_nan=False) if as_json else text(content))


@contextlib.contextmanager
def reporting(as_json: bool) -> Generator[None]:
    try:
        yield
    except PkdslError as error:
        print(error if isinstance(error, ModelError) else f"error: {error}", file=sys.stderr)
        if as_json:
            show({"error": str(error), "kind": type(error).__name__}, True, str)
        raise typer.Exit(BAD_INPUT) from None


@contextlib.contextmanager
def progress() -> Generator[Callable[[str], None]]:
    """A live line on a terminal, and in a log one line every few seconds."""
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.text import Text

        with Console(stderr=True).status("starting") as status:
            yield lambda message: status.update(Text(message))
        return
    last = -_LOG_SECONDS

    def log(message: str) -> None:
        nonlocal last
        if time.monotonic() - last >= _LOG_SECONDS:
            last = time.monotonic()
            print(message, file=sys.stderr, flush=True)

    yield log
