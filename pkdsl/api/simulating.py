"""Checks the options of `simulate` and `predict`, and hands their rows to a file or a data frame."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from pkdsl.analysis.cohort import parameter_draws
from pkdsl.analysis.grid import keep_observations
from pkdsl.analysis.prediction import Band, prediction_table
from pkdsl.analysis.regimen import Design, parse_times, regimen_designs
from pkdsl.analysis.simulation import Simulation, Trial
from pkdsl.analysis.summary import plain
from pkdsl.api.lending import Lent
from pkdsl.api.results import TABLES, check_file
from pkdsl.data import Columns, Population, to_frame, write_table
from pkdsl.data.population import Floats
from pkdsl.engine.runner import Runner
from pkdsl.engine.settings import SolverSettings
from pkdsl.errors import OptionError
from pkdsl.estimate.driver import Fitter
from pkdsl.estimate.options import FitOptions, at_least
from pkdsl.estimate.posterior.draws import spread_over
from pkdsl.estimate.problem import Problem
from pkdsl.files import PathLike
from pkdsl.language.model import CheckedModel
from pkdsl.stats.domains import Domains, holding, unknown_name


def deliver(parts: Iterable[Columns], out: PathLike | None, remarks: Callable[[], dict[str, Any]]) -> Any:
    if out is None:
        first, *rest = parts
        frame = to_frame(
            {name: np.concatenate([part[name] for part in (first, *rest)]) for name in first} if rest else first
        )
        frame.attrs.update(remarks().items())
        for warning in frame.attrs["warnings"]:
            warnings.warn(warning, stacklevel=4)
        return frame
    summary: dict[str, Any] = {"out": str(out), "rows": 0}

    def counted() -> Iterator[Columns]:
        for part in parts:
            summary.update(rows=summary["rows"] + len(next(iter(part.values()))), columns=list(part))
            yield part

    write_table(counted(), out)
    return summary | remarks()


def _window(window: str | Sequence[float] | None, times: Any, population: Population | None) -> tuple[float, float]:
    if window is None and (times is not None or population is not None):
        known = parse_times(times) if population is None or times is not None else population.records.time
        window = (float(known.min()), float(known.max()))
    try:
        start, end = map(float, window.split(":") if isinstance(window, str) else window or ())
    except TypeError, ValueError:
        raise OptionError("exposure needs a window of time, such as 0:24") from None
    if not -np.inf < start < end < np.inf:
        raise OptionError(f"the window must be finite and end after it starts, not {start:g}:{end:g}")
    return start, end


def simulate(
    model: CheckedModel,
    population: Population | None,
    values: Lent,
    out: PathLike | None,
    *,
    dose: Any = None,
    subjects: int | None = None,
    covariates: Any = None,
    times: Any = None,
    variables: str | Sequence[str] = (),
    exposure: str | None = None,
    window: str | Sequence[float] | None = None,
    replicates: int = 1,
    variability: bool | None = None,
    residual: bool = True,
    uncertainty: dict[str, Any] | Floats | None = None,
    as_data: bool = False,
    events: int | None = None,
    seed: int = 0,
    overwrite: bool = False,
    **solver: Any,
) -> Any:
    settings = SolverSettings.of(solver)
    for name, value, least in (
        ("subjects", subjects, 1),
        ("replicates", replicates, 1),
        ("events", events, 1),
        ("seed", seed, 0),
    ):
        at_least(name, value, least)
    check_file(out, TABLES, overwrite)
    variables = tuple(
        name.strip()
        for names in ([variables] if isinstance(variables, str) else variables)
        for name in names.split(",")
    )
    known = [
        *(state.name for state in model.states),
        *(a.name for a in model.assignments if not a.name.startswith("@")),
    ]
    known += [element for group in (*model.random, *model.parameters) for element in group.elements]
    known += [covariate.name for covariate in model.covariates if covariate.reading == "number"]
    if unknown := [name for name in (*variables, exposure) if name is not None and name not in known]:
        raise unknown_name("variable", unknown[0], known)
    conflicts = {
        "give either DATA or a regimen (dose, subjects, covariates), not both": population is not None
        and any(option is not None for option in (dose, subjects, covariates)),
        "without DATA, give the sampling times, such as --times 0:0.5:24": population is None
        and times is None
        and not exposure,
        "as_data fills in DATA's own rows, so it cannot go with times": as_data
        and population is not None
        and times is not None,
        "as_data writes observations only, so it cannot go with exposure or variables": as_data
        and bool(exposure or variables),
        "as_data needs an observation model, a line with ~ in @derived": as_data
        and not any(o.observed for o in model.outputs),
        "exposure gives a row per subject, so it cannot go with variables": bool(exposure and variables),
        "uncertainty draws the parameters once per replicate, so it needs several": isinstance(uncertainty, dict)
        and replicates < 2,
        "window is for exposure": window is not None and not exposure,
        "events is for as_data": events is not None and not as_data,
        "uncertainty needs a fit, for the covariance of its estimates": not isinstance(
            uncertainty, dict | np.ndarray | None
        ),
    }
    if conflict := next((message for message, arises in conflicts.items() if arises), None):
        raise OptionError(conflict)

    domains = Domains(model.parameters)
    parameters = domains.with_values(values.values, interior=False)[None]
    drawn = []
    if isinstance(uncertainty, np.ndarray):
        parameters = spread_over(uncertainty, replicates, seed)
        drawn = ["Each replicate has one draw from the posterior; --no-uncertainty takes the estimates instead."]
    elif uncertainty:
        certain = [p for p in model.parameters if not {*p.elements} & {*uncertainty["names"]}]
        domains = Domains(holding(model.parameters, domains.on_bounds(parameters[0]) | {p.name for p in certain}))
        parameters = parameter_draws(domains, parameters[0], uncertainty, replicates, seed)
    # A pooled fit has no variances, and its residual error holds all the variability.
    variability = not values.pooled if variability is None else variability
    trial = Trial(
        parameters, replicates, variability, residual, seed, None if times is None else parse_times(times), variables,
        exposure, _window(window, times, population) if exposure else (0.0, 0.0), as_data, events or 1,
    )  # fmt: skip
    designs = (
        [Design(population, np.arange(population.size))]
        if population
        else regimen_designs(model, dose, subjects, covariates, seed)
    )
    simulation = Simulation(model, designs, trial, settings)
    read = [warning for design in designs for warning in design.population.warnings]
    if times is not None and any(p.recurrent for p in model.parameters):
        read.append("a recurrent network takes a step at each time, so it holds only at times like its training data's")
    notes = [*drawn, *values.notes, *designs[0].population.notes]
    return deliver(
        simulation,
        out,
        lambda: {
            "seed": seed,
            "notes": notes,
            "warnings": [*values.warnings, *dict.fromkeys(read), *simulation.warnings],
        },
    )


def predict(
    model: CheckedModel,
    population: Population,
    values: Lent,
    out: PathLike | None,
    *,
    level: float = 0.9,
    until: float | None = None,
    sustained: int | None = None,
    method: str | None = None,
    posterior: Floats | None = None,
    clustering: float = 1.0,
    seed: int = 0,
    overwrite: bool = False,
    **solver: Any,
) -> Any:
    settings, options = SolverSettings.of(solver), FitOptions(method, evaluate=True, se=False, seed=seed)
    if not 0 < level <= 0.999:
        raise OptionError(f"level must be above 0 and at most 0.999, such as 0.9, not {level}")
    at_least("sustained", sustained, 4)
    if until is not None and not isinstance(until, Real):
        raise OptionError(f"until is a time in the model's unit, since each subject's first date if any; not {until!r}")
    if not population.records.sample.any():
        raise OptionError("the table has no row with EVID 0 or 2 to predict; add one for each time of interest")
    check_file(out, TABLES, overwrite)
    domains = Domains(model.parameters)
    natural = domains.with_values(values.values, interior=False)

    def evaluated(population: Population, features: Any = None) -> Any:
        runner = Runner(model, population, "observations", settings, features)
        # A method for normal observations cannot score data in which some are censored.
        suited = (
            options
            if runner.program.gaussian or method not in ("fo", "foce", "focei")
            else replace(options, method=None)
        )
        held = domains.on_bounds(natural) | {p.name for p in model.parameters if p.layers}
        return Fitter(Problem(runner, natural, frozenset(held)), suited, lambda _: None).run()

    with np.errstate(all="ignore"):
        given = whole = evaluated(population)
        features, observed = whole.at.problem.program.features, population.observations
        forecast = np.zeros(len(observed.value), bool)
        if until is not None:
            # What follows the first record at that time is later, also where a new period restarts the clock.
            late = np.cumsum(population.records.time >= until)
            early = late == np.r_[0, late][population.offsets[:-1]][population.subject_of_record]
            given = evaluated(keep_observations(population, early[observed.record]), features)
            forecast = ~early[observed.record] & given.at.integrated
        runner = Runner(model, population, "samples", settings, features)
        table, found = prediction_table(given.at, runner, posterior, Band(level, clustering, sustained, forecast), seed)
    remarks = {
        "loglikelihood": -whole.losses.sum(),
        "ofv": whole.ofvs(whole.losses).sum(),
        "method": whole.method,
        "n_subjects": population.size,
        "n_observations": len(observed.value),
        "n_used": len(given.at.problem.runner.population.observations.value),
        **found,
        "notes": [*found["notes"], *values.notes, *population.notes],
        "warnings": [*values.warnings, *population.warnings, *runner.warnings, *found["warnings"]],
    }
    return deliver([table], out, lambda: plain(remarks))
