"""The commands that judge a fit. Each is a thin call of the Python function of the same name."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from pkdsl.api import comparing
from pkdsl.api.loading import load_run
from pkdsl.cli import options as shared
from pkdsl.cli.app import command
from pkdsl.cli.console import given, reporting, show
from pkdsl.report import diagnostic_text

Replicates = Annotated[int | None, Option(description="How many trials to simulate: 1000, or fewer of large data.")]


@command(shared.CHECKING, shared.SOLVING)
def report(
    run: shared.Run,
    out: Annotated[Path, Option(metavar="FILE", description="The HTML file to write.")],
    table: Annotated[Path | None, Option(metavar="FILE", description="Also write the residuals, with NPDE.")] = None,
    title: Annotated[str | None, Option(description="The report's heading.")] = None,
    replicates: Replicates = None,
    overwrite: shared.Overwrite = False,
    seed: shared.Seed = 0,
    json: shared.Json = False,
    **options: Any,
) -> None:
    """Write a fit's findings, estimates and plots as one HTML file."""
    with reporting(json):
        summary = load_run(run).report(
            out, table=table, title=title, overwrite=overwrite, replicates=replicates, seed=seed, **options
        )
        show(summary, json, diagnostic_text.findings_text)


@command(shared.CHECKING, shared.HISTOGRAMS, shared.SOLVING)
def vpc(
    run: shared.Run,
    out: Annotated[
        Path | None,
        Option(metavar="FILE", description="A picture (.png, .svg, .pdf), or a table of the statistics (.csv)."),
    ] = None,
    output: Annotated[str | None, Option(metavar="NAME", description="One output, rather than all.")] = None,
    against: Annotated[
        str | None, Option(metavar="NAME", description="time (the default), tad, pred, dose or a column.")
    ] = None,
    stratify: Annotated[
        list[str] | None, Option(metavar="COLUMN", description="A panel for each dose, or level of a column.")
    ] = None,
    bins: Annotated[str | None, Option(description="How many, or their edges, such as 0,2,8,24.")] = None,
    corrected: Annotated[
        bool, Option("--corrected", "--prediction-corrected", description="Correct by the population prediction.")
    ] = False,
    percentiles: Annotated[str, Option(description="Of the observations in each bin.")] = "5,50,95",
    level: Annotated[float, Option(description="The share of simulated trials within each band.")] = 0.95,
    log: Annotated[
        bool | None, Option("--log/--linear", description="The vertical scale. By default, what suits the data.")
    ] = None,
    replicates: Replicates = None,
    overwrite: shared.Overwrite = False,
    seed: shared.Seed = 0,
    json: shared.Json = False,
    **options: Any,
) -> None:
    """Check a fit against trials simulated from it: a visual predictive check."""
    with reporting(json):
        options |= given(against=against, stratify=stratify, bins=bins, replicates=replicates, out=out, log=log)
        result = load_run(run).vpc(
            output, corrected=corrected, percentiles=percentiles, level=level, overwrite=overwrite, seed=seed, **options
        )
        show(result.summary() | {"out": out and str(out)}, json, diagnostic_text.vpc_text)


@command(shared.SOLVING)
def compare(
    runs: Annotated[list[Path], Argument(metavar="RUN...", description="Run folders.")],
    validation: Annotated[
        Path | None, Option(metavar="DATA", description="Add each run's log-likelihood on held-out subjects.")
    ] = None,
    data: shared.DataLines = None,
    seed: shared.Seed = 0,
    json: shared.Json = False,
    **options: Any,
) -> None:
    """Set fits side by side, and rank them if their likelihoods are comparable."""
    with reporting(json):
        options |= given(data=data)
        result = comparing.compare(runs, validation=validation, seed=seed, **options)
        show(result.summary(), json, diagnostic_text.comparison_text)
