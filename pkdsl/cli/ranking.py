"""The `importance` command."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from pkdsl.api.loading import load_run
from pkdsl.cli import options as shared
from pkdsl.cli.app import command
from pkdsl.cli.console import given, progress, reporting, show
from pkdsl.report import batch_text


@command(shared.JOBS)
def importance(
    run: shared.Run,
    table: Annotated[Path | None, Argument(metavar="[DATA]", description="Subjects that the run has not seen.")] = None,
    folds: Annotated[int | None, Option(description="Without DATA, cross-validate over this many: 5.")] = None,
    in_sample: Annotated[
        bool, Option("--in-sample", description="Score the run's own subjects: no refits, no test.")
    ] = False,
    variables: Annotated[
        list[str] | None, Option("--variable", metavar="NAME", description="These, rather than all.")
    ] = None,
    until: Annotated[
        str | None,
        Option(metavar="VISIT", description="Of a joint model: rank what comes before it, for what follows."),
    ] = None,
    repeats: Annotated[int | None, Option(description="Permutations of each variable: 20.")] = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", description="A bar plot (.png, .svg, .pdf), or a table.")
    ] = None,
    ranks: Annotated[Path | None, Option("--table", metavar="FILE", description="Also write the table.")] = None,
    overwrite: shared.Overwrite = False,
    seed: shared.Seed = 0,
    data: shared.DataLines = None,
    json: shared.Json = False,
    **options: Any,
) -> None:
    """Rank the covariates, or a joint model's variables, by how much permuting each one costs."""
    with reporting(json), progress() as report:
        options |= given(folds=folds, variables=variables, until=until, repeats=repeats)
        options |= {"in_sample": in_sample, "out": out, "table": ranks, "overwrite": overwrite, "seed": seed}
        result = load_run(run, data=data or ()).importance(table, progress=report, **options)
    show(result.summary(), json, batch_text.importance_text)
