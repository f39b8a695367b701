"""Simulates trials, a batch of rows at a time."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pkdsl.analysis import exposure
from pkdsl.analysis.as_data import as_data
from pkdsl.analysis.cohort import Batch, batches
from pkdsl.analysis.events import GRID_POINTS
from pkdsl.analysis.grid import on_grid, periods_of
from pkdsl.analysis.regimen import Design
from pkdsl.compiler.program import arguments_of
from pkdsl.data.cells import distinct
from pkdsl.data.population import Columns, Floats, Ints, Population
from pkdsl.engine.runner import Runner, unsolved
from pkdsl.engine.schedule import ranks_within
from pkdsl.engine.settings import SolverSettings
from pkdsl.errors import OptionError
from pkdsl.language.model import CheckedModel
from pkdsl.stats.observation import Observation

MOST_ROWS = 2_000_000_000


@dataclass(frozen=True)
class Trial:
    """What to simulate on each design."""

    parameters: Floats  # one row, or one per replicate
    replicates: int = 1
    variability: bool = True
    residual: bool = True
    seed: int = 0
    times: Floats | None = None
    variables: tuple[str, ...] = ()
    exposure: str | None = None
    window: tuple[float, float] = (0.0, 0.0)
    as_data: bool = False
    events: int = 1


def replacing_columns(columns: Columns, new: Columns) -> Columns:
    """A new column takes the place of one that a reader could not tell from it."""
    taken = {name.casefold() for name in new} - {name.casefold() for name in new if name in columns}
    return {name: values for name, values in columns.items() if name.casefold() not in taken} | new


def _labels(population: Population, group: Ints) -> Columns:
    """By subject or period: its ID, and the input's columns that hold throughout it and are not about one record."""
    source, first = population.records.source, np.flatnonzero(np.diff(group, prepend=-1))
    subject = population.subject_of_record[first]
    labels = {"ID": population.ids[subject]}
    if len(first) > population.size:
        labels["PERIOD"] = ranks_within(np.bincount(subject)) + 1
    for name in [name for name in population.table if name not in population.roles.values()]:
        codes = distinct(population.table[name])[1][source]
        if (codes == codes[first][group]).all():
            labels[name] = population.table[name][source[first]]
    return labels


def sample_rows(runner: Runner, subjects: Ints) -> Ints:
    """Each of these subjects' samples in turn, as positions among all samples."""
    counts = runner.output_counts[subjects]
    return np.repeat(runner.schedule.output_offsets[subjects], counts) + ranks_within(counts)


def draw_outputs(
    runner: Runner, values: Columns, size: int, rng: np.random.Generator | None, names: Iterable[str]
) -> Columns:
    """Without `rng`, the predictions."""
    draws = {}
    for name in names:
        observation = Observation.of(runner.program.outputs[name], values.__getitem__)
        draw = observation.quantile(rng.standard_normal(size)) if rng else observation.family.prediction()
        draws[name] = draw if np.shape(draw) else np.full(size, draw)
    return draws


class Simulation:
    def __init__(self, model: CheckedModel, designs: list[Design], trial: Trial, settings: SolverSettings) -> None:
        self.trial, self.arms, self.undefined = trial, [], dict.fromkeys((o.name for o in model.outputs), 0)
        self.failures: list[str] = []
        self.failed = 0
        for design in designs:
            own, population = model, design.population
            if trial.exposure:
                own, population = exposure.with_area(model, population, trial.exposure)
                population = exposure.exposure_grid(own, population, trial.window)
            elif trial.times is not None:
                population = on_grid(model, population, trial.times)
            self.arms.append((replace(design, population=population), Runner(own, population, "samples", settings)))
        rows = trial.replicates * sum(int(runner.output_counts[design.template].sum()) for design, runner in self.arms)
        if not 0 < rows <= MOST_ROWS:
            problem = f"that would be {rows:,} rows; the limit is {MOST_ROWS:,}"
            raise OptionError(
                problem if rows else "the table has no row with EVID 0 or 2 to simulate; add some, or give times"
            )

    @property
    def warnings(self) -> list[str]:
        undefined = [
            f"{count} draws of {name} are empty or infinite, as its distribution is undefined there"
            for name, count in self.undefined.items()
            if count
        ]
        if self.failed:
            undefined = [f"{self.failed} virtual subjects cannot be solved, and have empty rows: {self.failures[0]}"]
        return list(dict.fromkeys([*(w for _, runner in self.arms for w in runner.warnings), *undefined]))

    def _per_subject(self, batch: Batch) -> Columns:
        design = batch.design
        people = design.people or _labels(design.population, design.population.subject_of_record)
        columns = {name: values[batch.subject] for name, values in people.items()}
        arm = {"ARM": np.full(len(batch.subject), design.arm, object)} if design.arm else {}
        return replacing_columns(columns, arm | {"REP": batch.replicate + 1})

    def _times(self, batch: Batch) -> Floats:
        records = batch.runner.population.records
        times = records.time[records.sample]
        if batch.runner.population.size == 1:
            return np.tile(times, len(batch.subject))
        return times[sample_rows(batch.runner, batch.template)]

    def _labelled(self, batch: Batch, values: Columns) -> Columns:
        """With the input's columns in front, and in its order."""
        population, counts = batch.design.population, batch.runner.output_counts[batch.template]
        if batch.design.people is None and self.trial.times is not None:
            periods = periods_of(population)
            own = periods[population.records.sample][sample_rows(batch.runner, batch.template)]
            columns = {name: labels[own] for name, labels in _labels(population, periods).items()}
            added = {"REP": np.repeat(batch.replicate, counts) + 1, "TIME": self._times(batch)}
            return replacing_columns(columns, added | values)
        if batch.design.people is not None:
            columns = {name: np.repeat(own, counts) for name, own in self._per_subject(batch).items()}
            return replacing_columns({"ID": columns["ID"]} | columns | {"TIME": self._times(batch)}, values)
        source = population.records.source[population.records.sample]
        rows, replicate = (source[sample_rows(batch.runner, batch.template)], np.repeat(batch.replicate, counts))
        columns = replacing_columns(
            {name: own[rows] for name, own in population.table.items()}, {"REP": replicate + 1} | values
        )
        if (np.diff(source) < 0).any():
            order = np.lexsort((rows, replicate))
            return {name: own[order] for name, own in columns.items()}
        return columns

    def _rows(self, batch: Batch, rng: np.random.Generator) -> Columns:
        trial, program = self.trial, batch.runner.program
        if trial.exposure:
            return self._per_subject(batch) | exposure.exposures(batch, trial.exposure, self._times(batch))
        shown = tuple(dict.fromkeys((*program.derived, *trial.variables)))
        shown = shown if shown or program.outputs else program.states
        needed = [name for distribution in program.outputs.values() for name in arguments_of(distribution)]
        values = batch.values(tuple(dict.fromkeys((*shown, *needed))))
        size = int(batch.runner.output_counts[batch.template].sum())
        draws = draw_outputs(batch.runner, values, size, rng if trial.residual else None, program.outputs)
        for name, draw in draws.items():
            self.undefined[name] += int((~np.isfinite(draw)).sum())
        if not trial.as_data:
            return self._labelled(batch, {name: values[name] for name in shown} | draws)
        columns = as_data(batch, draws, trial.replicates > 1 or len(self.arms) > 1, trial.events, rng)
        arm = {"ARM": np.full(len(columns["REP"]), batch.design.arm, object)} if batch.design.arm else {}
        return columns | arm

    def __iter__(self) -> Iterator[Columns]:
        trial, rng = self.trial, np.random.default_rng([self.trial.seed, 1])
        blank: dict[str, Any] = {}
        if trial.as_data and self.arms[0][0].people is not None:
            # Arms may use different dose columns, and one file has one set.
            blank = dict.fromkeys(name for design, _ in self.arms for name in design.population.table)
        order: list[str] = []
        for design, runner in self.arms:
            rows_each = GRID_POINTS * min(trial.events, 30) if trial.as_data and runner.program.cumulative else 0
            for batch in batches(
                runner, design, trial.parameters, trial.replicates, trial.variability, trial.seed, rows_each
            ):
                with np.errstate(all="ignore"):
                    columns = self._rows(batch, rng)
                if len(batch.failed) == len(batch.subject):
                    raise unsolved(batch.failures)
                self.failed, self.failures = self.failed + len(batch.failed), self.failures or batch.failures
                columns |= {name: np.full(len(columns["REP"]), np.nan) for name in blank if name not in columns}
                order = order or list(columns)
                yield {name: columns[name] for name in order}
