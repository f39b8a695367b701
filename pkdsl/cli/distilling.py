"""The `distill` command."""

from pathlib import Path
from typing import Annotated, Any

from typer import Exit, Option

from pkdsl.api.loading import load_run
from pkdsl.cli import options as shared
from pkdsl.cli.app import command
from pkdsl.cli.console import NOT_CONVERGED, given, progress, reporting, show
from pkdsl.report.distill_text import distill_text


@command(shared.JOBS)
def distill(
    folder: shared.Run,
    out: Annotated[
        Path | None, Option(metavar="MODEL", description="The .pkm file for the best formula's model.")
    ] = None,
    network: Annotated[str | None, Option(metavar="NAME", description="Which one, if the model has several.")] = None,
    candidates: Annotated[int | None, Option(description="How many formulas to fit at first: 8.")] = None,
    validation: Annotated[
        Path | None, Option(metavar="DATA", description="Rank by these subjects, and not by BIC.")
    ] = None,
    method: Annotated[str | None, Option(description="As for fit: the run's own unless given.")] = None,
    plot: Annotated[
        Path | None, Option(metavar="FILE", description="A picture of the network and the formulas.")
    ] = None,
    table: Annotated[Path | None, Option(metavar="FILE", description="A table of the formulas.")] = None,
    run: Annotated[
        Path | None, Option("--run", metavar="RUN", description="A run folder for the best formula's fit.")
    ] = None,
    seed: Annotated[int | None, Option(description="The run's own unless given.")] = None,
    overwrite: shared.Overwrite = False,
    json: shared.Json = False,
    **options: Any,
) -> None:
    """Replace a fitted network by a formula, chosen by refitting to the data."""
    with reporting(json), progress() as report:
        options |= given(network=network, candidates=candidates, validation=validation, method=method, seed=seed)
        options |= given(out=out, plot=plot, table=table, run=run)
        result = load_run(folder).distill(overwrite=overwrite, progress=report, **options)
    show(result.summary(), json, distill_text)
    if not result.fit.converged:
        raise Exit(NOT_CONVERGED)
