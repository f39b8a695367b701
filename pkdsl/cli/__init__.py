"""The command line: arguments and printing only."""

import gc
import io
import os
import sys
from typing import Any, cast


def application() -> Any:
    # In the order of the help.
    from pkdsl.cli import commands, diagnostics, batches, distilling, ranking, importing, library  # noqa: F401, I001
    from pkdsl.cli.app import app

    return app


def main() -> None:
    # Importing JAX and tracing make millions of objects that all stay alive; looking for garbage among them,
    # on the way and again at exit, would take a fifth of a small fit's time.
    gc.set_threshold(200_000, 50, 100)
    # pkdsl's own threads use the cores. OpenBLAS's would spin beside them, and on a busy machine cost tenfold.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    for stream in (sys.stdout, sys.stderr):
        cast(io.TextIOWrapper, stream).reconfigure(encoding="utf-8")
    try:
        application()(prog_name="pkdsl")
    finally:
        gc.freeze()
