"""The commands that make many fits. Each is a thin call of the Python method of the same name."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from pkdsl.api.loading import load_run
from pkdsl.cli import options as shared
from pkdsl.cli.app import command
from pkdsl.cli.console import given, open_model, progress, reporting, show
from pkdsl.errors import OptionError
from pkdsl.report import batch_text

Level = Annotated[float, Option(description="Of the intervals.")]
Table = Annotated[Path | None, Option(metavar="FILE", description="A table to write, with a row per fit or draw.")]
Method = Annotated[str | None, Option(description="As for fit.")]


@command(shared.JOBS)
def bootstrap(
    run: shared.Run,
    samples: Annotated[int, Option(description="How many resampled data sets to fit.")] = 200,
    stratify: Annotated[list[str] | None, Option(metavar="COLUMN", description="Keep the size of its groups.")] = None,
    level: Level = 0.95,
    out: Table = None,
    seed: shared.Seed = 0,
    overwrite: shared.Overwrite = False,
    json: shared.Json = False,
    **options: Any,
) -> None:
    """Percentile intervals, from refits of resampled subjects."""
    with reporting(json), progress() as report:
        options |= {"overwrite": overwrite, "progress": report}
        result = load_run(run).bootstrap(samples, stratify=stratify or (), level=level, out=out, seed=seed, **options)
    show(result.summary(), json, batch_text.intervals_text)


@command(shared.JOBS)
def profile(
    run: shared.Run,
    parameters: Annotated[list[str] | None, Option(metavar="NAMES", description="These, rather than all.")] = None,
    level: Level = 0.95,
    out: Table = None,
    overwrite: shared.Overwrite = False,
    json: shared.Json = False,
    **options: Any,
) -> None:
    """Profile-likelihood intervals."""
    with reporting(json), progress() as report:
        options |= {"overwrite": overwrite, "progress": report}
        result = load_run(run).profile(parameters or (), level=level, out=out, **options)
    show(result.summary(), json, batch_text.intervals_text)


@command(shared.JOBS)
def sir(
    run: shared.Run,
    samples: Annotated[int, Option(description="How many evaluations of the likelihood.")] = 2000,
    level: Level = 0.95,
    out: Table = None,
    seed: shared.Seed = 0,
    overwrite: shared.Overwrite = False,
    json: shared.Json = False,
    **options: Any,
) -> None:
    """Intervals by sampling importance resampling."""
    with reporting(json), progress() as report:
        options |= {"overwrite": overwrite, "progress": report}
        result = load_run(run).sir(samples, level=level, out=out, seed=seed, **options)
    show(result.summary(), json, batch_text.intervals_text)


@command(shared.JOBS)
def covsearch(
    model: shared.ModelFile,
    table: shared.DataFile,
    parameters: Annotated[
        list[str] | None, Option(metavar="NAMES", description="Names in @pre, such as CL,Vc.")
    ] = None,
    covariates: Annotated[list[str] | None, Option(metavar="COLUMNS", description="Such as WT,SEX.")] = None,
    categorical: Annotated[
        list[str] | None, Option(metavar="COLUMNS", description="Those whose numbers are codes.")
    ] = None,
    forms: Annotated[str | None, Option(description="Some of linear,power,exponential.")] = None,
    forward: Annotated[float, Option(description="The p-value below which an effect is added.")] = 0.01,
    backward: Annotated[float, Option(description="The p-value below which it is kept.")] = 0.001,
    method: Method = None,
    params: shared.Params = None,
    fix: shared.Fix = None,
    out: Annotated[Path | None, Option(metavar="MODEL", description="The .pkm file for the chosen model.")] = None,
    steps: Annotated[Path | None, Option("--table", metavar="FILE", description="A table of the steps.")] = None,
    constants: shared.Constants = None,
    data: shared.DataLines = None,
    overwrite: shared.Overwrite = False,
    json: shared.Json = False,
    **options: Any,
) -> None:
    """Select covariate effects, forward and then backward."""
    with reporting(json), progress() as report:
        options |= {"overwrite": overwrite, "progress": report}
        options |= given(parameters=parameters, covariates=covariates, categorical=categorical, forms=forms, fix=fix)
        options |= given(forward=forward, backward=backward, method=method, params=params, out=out, table=steps)
        result = open_model(model, constants, data).covsearch(table, **options)
    show(result.summary(), json, batch_text.covsearch_text)


@command(shared.LOSS, shared.TRAINING, shared.JOBS)
def tune(
    model: shared.ModelFile,
    table: shared.DataFile,
    space: Annotated[
        list[str] | None,
        Option(
            metavar="NAME=VALUES", description="A @const or an option: width=2,12,22 or learning_rate=0.001:0.1:log."
        ),
    ] = None,
    search: Annotated[str | None, Option(description="grid, random or hyperband.")] = None,
    trials: Annotated[int | None, Option(description="Of a random search: 30.")] = None,
    budget: Annotated[int | None, Option(description="Hyperband's most iterations for one trial: 81.")] = None,
    validation: Annotated[
        Path | None, Option(metavar="DATA", description="The subjects that score each trial.")
    ] = None,
    folds: Annotated[
        int | None, Option(description="Without validation data, cross-validate over this many: 5.")
    ] = None,
    method: Method = None,
    fix: shared.Fix = None,
    out: Annotated[Path | None, Option(metavar="RUN", description="The run folder for the best trial's fit.")] = None,
    scores: Annotated[Path | None, Option("--table", metavar="FILE", description="A table of the trials.")] = None,
    seed: shared.Seed = 0,
    constants: shared.Constants = None,
    data: shared.DataLines = None,
    overwrite: shared.Overwrite = False,
    json: shared.Json = False,
    **options: Any,
) -> None:
    """Choose @const values and fit options by the likelihood of held-out subjects."""
    with reporting(json), progress() as report:
        options |= {"overwrite": overwrite, "progress": report}
        options |= given(search=search, trials=trials, budget=budget, validation=validation, folds=folds, fix=fix)
        values = {name.strip(): own for name, _, own in (line.partition("=") for line in space or [])}
        if len(values) < len(space or []):
            raise OptionError("give each name one --space, with all its values: width=2,12,22")
        result = open_model(model, constants, data).tune(
            table, values, method=method, out=out, table=scores, seed=seed, **options
        )
    show(result.summary(), json, batch_text.tune_text)
