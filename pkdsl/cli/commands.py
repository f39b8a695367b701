"""The commands. Each is a thin call of the Python method of the same name."""

import contextlib
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from pkdsl.api.fit import Fit, Interrupted, Unsaved
from pkdsl.api.model import Model
from pkdsl.cli import options as shared
from pkdsl.cli.app import command
from pkdsl.cli.console import BAD_INPUT, NOT_CONVERGED, given, open_model, open_model_or_run, progress, reporting, show
from pkdsl.errors import OptionError
from pkdsl.estimate.options import name_list
from pkdsl.report import joint_text, text

_REGIMEN = "Without DATA"


def _wording(source: Model | Fit) -> Any:
    return joint_text if (source.model if isinstance(source, Fit) else source).checked.joint else text


@command()
def check(
    model: shared.ModelFile,
    table: shared.OptionalData = None,
    constants: shared.Constants = None,
    data: shared.DataLines = None,
    json: shared.Json = False,
) -> None:
    """List every problem in a model and its data, or say what was understood."""
    with reporting(json):
        source = open_model(model, constants, data)
        show(source.check(table), json, _wording(source).check_text)


@command()
def compile(
    model: shared.ModelFile,
    table: shared.OptionalData = None,
    form: Annotated[str, Option("--show", description="equations, latex or jax.")] = "equations",
    constants: shared.Constants = None,
    data: shared.DataLines = None,
    json: shared.Json = False,
) -> None:
    """Show a model's equations, LaTeX or JAX, and how it will be solved."""
    with reporting(json):
        show(open_model(model, constants, data).show(form, table), json, text.listing_text)


@command(shared.SAEM, shared.DESCENT, shared.POSTERIOR, shared.TRAINING, shared.JOBS)
def fit(
    model: shared.ModelFile,
    table: shared.DataFile,
    method: Annotated[
        str | None,
        Option(
            description="pooled, fo, foce, focei, laplace, agq, saem, adam, nuts, vi; pcd or cd for an RBM. "
            "Or what suits."
        ),
    ] = None,
    params: shared.Params = None,
    fix: shared.Fix = None,
    evaluate: Annotated[bool, Option("--evaluate", description="Keep every population parameter.")] = False,
    se: Annotated[str | None, Option(description="sandwich (the default), hessian or score.")] = None,
    no_se: Annotated[bool, Option("--no-se", description="Leave out the standard errors.")] = False,
    starts: Annotated[int | None, Option(description="How many starts: the model's own, then random ones.")] = None,
    jitter: Annotated[
        float | None, Option(description="The fraction by which a random start moves each value.")
    ] = None,
    validation: Annotated[
        Path | None, Option(metavar="DATA", description="Keep the iterate and the start that suit these subjects best.")
    ] = None,
    auto_start: Annotated[bool, Option("--auto-start", description="Start from a pooled fit.")] = False,
    max_iterations: Annotated[
        int | None, Option(description="300; 1000 with a network or Adam; 400 for SAEM's first phase; VI's steps.")
    ] = None,
    nodes: Annotated[int | None, Option(description="Quadrature nodes per random effect.")] = None,
    samples: Annotated[
        int | None, Option(description="Add the likelihood by importance sampling: draws per subject.")
    ] = None,
    chains: Annotated[int | None, Option(description="Of NUTS: 4. Of SAEM, per subject.")] = None,
    out: Annotated[Path | None, Option(metavar="RUN", description="The run folder to write.")] = None,
    overwrite: shared.Overwrite = False,
    resume: Annotated[bool, Option("--resume", description="Go on from where the same command was stopped.")] = False,
    seed: shared.Seed = 0,
    constants: shared.Constants = None,
    data: shared.DataLines = None,
    json: shared.Json = False,
    **options: Any,
) -> None:
    """Estimate a model's parameters from data."""
    with reporting(json), progress() as report:
        if no_se and se:
            raise OptionError("--se and --no-se contradict each other")
        options |= given(method=method, params=params, fix=fix and name_list(fix), se=False if no_se else se)
        options |= given(starts=starts, jitter=jitter, validation=validation, max_iterations=max_iterations)
        options |= given(nodes=nodes, samples=samples, chains=chains)
        options |= given(evaluate=evaluate or None, auto_start=auto_start or None, resume=resume or None)
        try:
            source = open_model(model, constants, data)
            result = source.fit(table, out=out, overwrite=overwrite, seed=seed, progress=report, **options)
        except Interrupted as interruption:
            result = interruption.fit
        except Unsaved as failure:
            print(f"error: {failure}; the fit is printed, and not saved", file=sys.stderr)
            show(failure.fit.summary() | {"error": str(failure)}, json, _wording(failure.fit).fit_text)
            raise typer.Exit(BAD_INPUT) from None
    show(result.summary(), json, _wording(result).fit_text)
    if not result.converged:
        raise typer.Exit(NOT_CONVERGED)


@command(shared.UNTIL, shared.HOLDING, shared.SCENARIO, shared.SOLVING)
def simulate(
    model: shared.ModelOrRun,
    out: shared.TableOut,
    table: shared.OptionalData = None,
    dose: Annotated[
        list[str] | None,
        Option(
            description='An arm, such as "amt=5*WT, ii=12, addl=9". Join its parts with ";".', rich_help_panel=_REGIMEN
        ),
    ] = None,
    subjects: Annotated[int | None, Option(description="How many.", rich_help_panel=_REGIMEN)] = None,
    covariates: Annotated[
        Path | None, Option(description="A table with a row per subject.", rich_help_panel=_REGIMEN)
    ] = None,
    times: Annotated[
        str | None, Option(description='Sampling times, such as "0.5, 1, 2:2:24" (start:step:stop).')
    ] = None,
    variables: Annotated[
        list[str] | None, Option("--variable", metavar="NAME", description="Add a state or a name.")
    ] = None,
    exposure: Annotated[
        str | None, Option(metavar="NAME", description="Write its AUC, Cmax, Tmax and trough for each subject instead.")
    ] = None,
    window: Annotated[str | None, Option(metavar="START:END", description="The time window of the exposure.")] = None,
    replicates: Annotated[int, Option(description="How many trials.")] = 1,
    variability: Annotated[
        bool | None, Option(description="Draw random effects: yes, unless the run is pooled.")
    ] = None,
    residual: Annotated[bool, Option(description="Draw residual error.")] = True,
    uncertainty: Annotated[
        bool | None, Option(description="Draw each replicate's parameters from a run: yes for NUTS and VI.")
    ] = None,
    as_data: Annotated[
        bool, Option("--as-data", description="Keep the doses and fill in observations, to fit.")
    ] = False,
    events: Annotated[int | None, Option(description="With --as-data, a subject's most events: 1.")] = None,
    params: shared.Params = None,
    overwrite: shared.Overwrite = False,
    seed: shared.Seed = 0,
    constants: shared.Constants = None,
    data: shared.DataLines = None,
    json: shared.Json = False,
    **options: Any,
) -> None:
    """Simulate a table's design, or a dosing regimen."""
    with reporting(json):
        source = open_model_or_run(model, constants, data)
        if uncertainty and not isinstance(source, Fit):
            raise OptionError("--uncertainty needs a run folder, for the covariance of its estimates")
        options |= given(dose=dose, subjects=subjects, covariates=covariates, times=times, variables=variables)
        options |= given(
            exposure=exposure,
            window=window,
            events=events,
            uncertainty=uncertainty if isinstance(source, Fit) else None,
        )
        options |= {"replicates": replicates, "residual": residual, "as_data": as_data} | given(variability=variability)
        summary = source.simulate(table, params=params, out=out, overwrite=overwrite, seed=seed, **options)
        show(summary, json, _wording(source).written_text)


@command(shared.HOLDING, shared.SOLVING)
def predict(
    model: shared.ModelOrRun,
    table: shared.DataFile,
    out: shared.TableOut,
    level: Annotated[float, Option(description="The probability that LOWER and UPPER hold a new observation.")] = 0.9,
    until: Annotated[str | None, Option(description="Use only the observations before this time, or visit.")] = None,
    sustained: Annotated[
        int | None, Option(description="A sustained excursion's fewest observations: 8, or more for a sensor.")
    ] = None,
    params: shared.Params = None,
    overwrite: shared.Overwrite = False,
    seed: shared.Seed = 0,
    constants: shared.Constants = None,
    data: shared.DataLines = None,
    json: shared.Json = False,
    **options: Any,
) -> None:
    """Predict each row for its own subject, from whatever observations that subject has."""
    with reporting(json):
        options |= given(until=until, sustained=sustained)
        with contextlib.suppress(KeyError, ValueError):  # a joint model's visit can be text
            options["until"] = float(options["until"])
        source = open_model_or_run(model, constants, data)
        summary = source.predict(table, params=params, out=out, overwrite=overwrite, level=level, seed=seed, **options)
        show(summary, json, _wording(source).written_text)
