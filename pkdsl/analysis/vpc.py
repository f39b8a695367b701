"""Visual predictive checks of a fit: chooses the axis, the strata and the kind of check, and simulates."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pkdsl.analysis.binning import Bins, checked_bins
from pkdsl.analysis.cohort import batches
from pkdsl.analysis.grid import periods_of, sampled_at
from pkdsl.analysis.predictive import PERCENTILES, Check, predictive_check, survival_check
from pkdsl.analysis.regimen import Design
from pkdsl.analysis.replicates import Replicates
from pkdsl.analysis.study import Measured, Study, solved
from pkdsl.analysis.variables import natural_axis, numeric, strata, time_title, variable
from pkdsl.data.cells import distinct, gaps
from pkdsl.data.names import counted
from pkdsl.data.population import Flags, Floats, Ints
from pkdsl.engine.runner import Runner
from pkdsl.errors import OptionError, SolveError
from pkdsl.estimate.options import name_list

_CURVE_POINTS = 51


@dataclass(frozen=True)
class VpcOptions:
    against: str | None
    stratify: list[str]
    bins: int | Floats | None
    corrected: bool
    percentiles: tuple[float, ...]
    level: float

    @classmethod
    def of(
        cls,
        against: str | None = None,
        stratify: str | Sequence[str] = (),
        bins: Bins = None,
        corrected: bool = False,
        percentiles: str | Sequence[float] = PERCENTILES,
        level: float = 0.95,
    ) -> VpcOptions:
        try:
            numbers = np.unique(
                np.array(percentiles.split(",") if isinstance(percentiles, str) else percentiles, float)
            )
        except TypeError, ValueError:
            numbers = np.zeros(0)
        if not (len(numbers) and numbers[0] > 0 and 1 <= numbers[-1] < 100):
            raise OptionError(f"percentiles must be between 0 and 100, such as 5,50,95; not {percentiles!r}")
        if not 0 < level < 1:
            raise OptionError(f"level must be between 0 and 1, such as 0.95, not {level}")
        if not isinstance(against, str | None):
            raise OptionError(f"against takes one name, not {against!r}")
        return cls(against, name_list(stratify), checked_bins(bins), corrected, tuple(numbers.tolist()), level)

    @property
    def variables(self) -> list[str]:
        return [*filter(None, [self.against]), *self.stratify]


@dataclass(frozen=True)
class OutputCheck:
    """One output's check, with what its picture needs."""

    output: str
    axis: str  # its title
    corrected: bool
    level: float
    check: Check
    points: tuple[Floats, Floats, np.ndarray] | None = None  # the observations' x, value and stratum
    ticks: Mapping[float, str] | None = None  # the names of the places on the axis, where they are visits
    fractions: Mapping[int, Floats] | None = None  # for rows of the table, the statistic in each replicate

    def summary(self) -> dict[str, Any]:
        outside = self.check.table["OUTSIDE"]
        return {
            "output": self.output,
            "against": self.axis,
            "prediction_corrected": self.corrected,
            "statistics": len(outside),
            "outside": int(outside.sum()),
            "p_value": self.check.p_value,
        }


def is_survival(study: Study, output: Measured) -> bool:
    """An event, or a waiting time that is observed as a value and censored from above."""
    waiting = output.family in ("Weibull", "Exponential")
    return output.kind == "event" or (waiting and bool(np.isfinite(study.limits(output)[1]).any()))


def check_applies(study: Study, outputs: list[Measured], options: VpcOptions) -> None:
    """An option that none of the outputs has a use for is a mistake."""
    binned = [output for output in outputs if not is_survival(study, output)]
    if options.corrected and all(output.kind != "continuous" for output in binned):
        raise OptionError("prediction correction is for continuous outputs")
    if not binned and (options.against not in (None, "time") or options.bins is not None):
        raise OptionError("a Kaplan-Meier check is against time and has no bins; stratify it instead")
    roles = study.population.roles
    outcomes = {roles.get(role) for role in ("cens", *(output.name for output in outputs))}
    for title in (variable(study, name).title for name in options.variables):
        if title in outcomes:
            raise OptionError(f"{title} is the outcome, so any model would fail a check that is grouped by it")


def limit_warnings(study: Study, outputs: list[Measured]) -> Iterator[str]:
    """One censored row with a loose limit, or a mistyped one, hides every measurement beyond it."""
    for output in (output for output in outputs if not is_survival(study, output)):
        (low, high), values = study.limits(output), study.observed[output.rows]
        if hidden := (((values < low) | (values > high)) & ~study.censored[output.rows]).sum():
            yield (
                f"predictive checks and NPDE treat {counted(hidden, 'measured value')} of {output.name} as censored, "
                "being beyond the limit of another row"
            )


def band_warnings(count: int, level: float) -> Iterator[str]:
    # A new value lies between the least and the greatest of the replicates with this probability.
    if (widest := (count - 1) / (count + 1)) < level:
        yield f"with {count} replicates the bands hold only {100 * widest:.3g}% of trials, not {100 * level:g}%"


def check_warnings(study: Study, checks: list[OutputCheck], options: VpcOptions, count: int) -> Iterator[str]:
    """Where the checks are less than what was asked for."""
    yield from band_warnings(count, options.level)
    for check in checks:
        (output,), table = study.chosen(check.output), check.check.table
        yield from limit_warnings(study, [output])
        left = len(output.rows) - table["N"][table["STATISTIC"] == table["STATISTIC"][0]].sum()
        if left and not is_survival(study, output):
            why = "are outside the bins or " * isinstance(options.bins, np.ndarray) + "have no value on the axis"
            yield f"the check of {output.name} leaves out {left} of {len(output.rows)} observations, which {why}"
        for title, values in (variable(study, name) for name in options.variables):
            own = values[output.rows]
            if len(distinct(own[~gaps(own)])[0]) == 1 and not gaps(own).any():
                hint = "; 'dose' groups by the amount given" * (title == study.population.roles.get("amt"))
                yield f"{title} is the same at every observation of {output.name}{hint}"


def _labels(study: Study, options: VpcOptions, rows: Ints) -> tuple[Ints, np.ndarray]:
    """The rows in the order of their strata, and each one's stratum."""
    names, codes = strata(study, options.stratify, rows)
    order = np.argsort(codes, kind="stable")
    return rows[order], np.array(names, object)[codes[order]]


def _first_events(study: Study, output: Measured) -> tuple[Ints, Flags]:
    """Each subject's row of its first event, or else its last row; and which observations are events."""
    observed, rows = study.population.observations, output.rows
    event = (observed.value > 0) | (observed.lower < observed.upper)
    order = rows[np.lexsort((np.where(event[rows], rows, -rows), ~event[rows], study.subject[rows]))]
    return order[np.unique(study.subject[order], return_index=True)[1]], event


def _event_times(study: Study, output: Measured, grid: Floats, count: int, seed: int) -> Floats:
    """[subject, replicate]: when the cumulative hazard passes an exponential draw; infinite if never.

    Whether that is before a time of the grid is exact, and one grid costs far less than a search for each.
    """
    population, features = study.population, study.runner.program.features
    if periods_of(population)[-1] >= population.size:
        raise OptionError(f"a Kaplan-Meier check of {output.name} needs times that never go back within a subject")
    everyone = np.arange(population.size)
    gridded = sampled_at(
        study.model, population, np.repeat(everyone, len(grid)), (population.start[:, None] + grid).reshape(-1)
    )
    runner = Runner(study.model, gridded, "samples", study.settings, features)
    hazard, rng = runner.program.cumulative[output.name], np.random.default_rng([seed, 5])
    times = np.empty((population.size, count))
    for batch in batches(runner, Design(gridded, everyone), study.natural[None], count, study.varies, seed):
        total = solved(runner, (hazard,), batch.template, batch.inputs)[hazard].reshape(-1, len(grid))
        if np.isnan(total[:, -1]).any():
            raise SolveError(f"the hazard of {output.name} cannot be followed to the end for every virtual subject")
        target, jobs = rng.standard_exponential(len(total)), np.arange(len(total))
        past = (total < target[:, None]).sum(1).clip(1, len(grid) - 1)
        below, above = np.nan_to_num(total[jobs, past - 1]), total[jobs, past]
        time = grid[past - 1] + np.diff(grid)[past - 1] * (target - below) / (above - below)
        times[batch.subject, batch.replicate] = np.where(target <= total[:, -1], time, np.inf)
    return times


def _survival(
    study: Study, output: Measured, options: VpcOptions, replicates: Callable[[], Replicates], count: int, seed: int
) -> OutputCheck:
    if output.kind == "event":
        rows, event = _first_events(study, output)
        elapsed, axis = study.time - study.population.start[study.subject], time_title(study)
    else:
        rows, event, elapsed, axis = output.rows, ~study.censored, study.observed, output.name
    rows, labels = _labels(study, options, rows)
    grid = np.linspace(0, elapsed[rows].max(), _CURVE_POINTS)
    if output.kind == "event":
        simulated = _event_times(study, output, grid, count, seed)[study.subject[rows]]
        if study.censored[output.rows].any():
            # Events that are only noticed at visits are dated by the visit, in the replicates too.
            visits = np.unique(elapsed[output.rows])
            simulated = np.r_[visits, np.inf][np.searchsorted(visits, simulated)]
    else:
        simulated = replicates().values[rows]
    rng = np.random.default_rng([seed, 6])
    check = survival_check(elapsed[rows], event[rows], simulated, grid[1:], rng, strata=labels, level=options.level)
    return OutputCheck(output.name, axis, False, options.level, check)


def check_output(
    study: Study, output: Measured, options: VpcOptions, replicates: Callable[[], Replicates], count: int, seed: int
) -> OutputCheck:
    """`replicates` is called only once the options have proved good, and not at all for an event."""
    if is_survival(study, output):
        return _survival(study, output, options, replicates, count, seed)
    axis, x = numeric(study, options.against or natural_axis(study, output.rows))
    rows, labels = _labels(study, options, output.rows)
    corrected = options.corrected and output.kind == "continuous"
    limits = tuple(limit[np.searchsorted(output.rows, rows)] for limit in study.limits(output))
    check = predictive_check(
        x[rows],
        study.observed[rows],
        replicates().values[rows],
        kind=output.kind,
        strata=labels,
        bins=options.bins,
        prediction=study.column("PRED")[rows] if corrected else None,
        limits=(limits[0], limits[1]),
        percentiles=options.percentiles,
        level=options.level,
    )
    points = None if corrected else (x[rows], study.clamped[rows], labels)
    return OutputCheck(output.name, axis, corrected, options.level, check, points)
