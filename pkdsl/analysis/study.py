"""A finished fit as the diagnostics see it, whether it is in memory or came from a run folder."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from pkdsl.data.cells import as_numbers
from pkdsl.data.population import Columns, Flags, Floats, Ints, Population
from pkdsl.engine.runner import Runner
from pkdsl.engine.settings import SolverSettings
from pkdsl.engine.tasks import Values
from pkdsl.errors import OptionError
from pkdsl.language.model import CheckedModel
from pkdsl.stats.domains import Domains, unknown_name
from pkdsl.stats.families import FAMILIES, Categorical, TimeToEvent
from pkdsl.stats.observation import Observation

type Kind = Literal["continuous", "count", "categorical", "event"]


def kind_of(family: str) -> Kind:
    if FAMILIES[family] is TimeToEvent:
        return "event"
    if issubclass(FAMILIES[family], Categorical):
        return "categorical"
    return "count" if FAMILIES[family].discrete else "continuous"


class Measured(NamedTuple):
    """One output, and its rows among the observations."""

    name: str
    family: str
    kind: Kind
    rows: Ints


def solved(runner: Runner, names: tuple[str, ...], subjects: Ints, inputs: Floats) -> Columns:
    """At each job's rows in turn, and NaN where it failed: one subject must not cost the whole picture."""
    if not names:
        return {}
    return dict(zip(names, runner.run(Values(names), subjects, inputs, keep_values=True).values.T, strict=True))


@dataclass(frozen=True, eq=False)
class Study:
    model: CheckedModel
    population: Population
    settings: SolverSettings
    result: dict[str, Any]  # the fit's summary
    table: Columns
    individuals: Columns
    posterior: Callable[[], Floats] | None = None

    @property
    def draws(self) -> Floats:
        """The posterior's, [chain, draw, element]."""
        if self.posterior is None:
            raise OptionError("this fit has no posterior; use the method nuts or vi")
        return self.posterior()

    @cached_property
    def runner(self) -> Runner:
        return Runner(self.model, self.population, "observations", self.settings)

    @cached_property
    def natural(self) -> Floats:
        return Domains(self.model.parameters).with_values(self.result["estimates"], interior=False)

    @property
    def varies(self) -> bool:
        """Whether subjects have random effects of their own."""
        return self.result["method"] != "pooled" and bool(self.model.random)

    @cached_property
    def effects(self) -> Floats:
        """[subject, effect]"""
        names = self.runner.program.effects
        if not self.varies:
            return np.zeros((self.population.size, len(names)))
        # An effect that is called ID, N or OFV has an underscore after its name.
        return np.column_stack([self.individuals[name + "_" * (name in ("ID", "N", "OFV"))] for name in names])

    @cached_property
    def correlation(self) -> tuple[list[str], Floats]:
        """Of the estimates that have standard errors, with their names."""
        stored = self.result["covariance"] or {"names": [], "matrix": []}
        matrix = np.array(stored["matrix"], float).reshape((len(stored["names"]),) * 2)
        return stored["names"], matrix / np.sqrt(np.outer(np.diag(matrix), np.diag(matrix)))

    def inputs(self, subjects: Ints, typical: bool = False) -> Floats:
        natural = np.tile(self.natural, (len(subjects), 1))
        effects = self.effects[subjects] * (not typical)
        return np.column_stack([natural, effects, self.runner.schedule.covariates[subjects]])

    @cached_property
    def subject(self) -> Ints:
        """Of each observation."""
        return self.population.subject_of_record[self.population.observations.record]

    @cached_property
    def time(self) -> Floats:
        return self.population.records.time[self.population.observations.record]

    @property
    def observed(self) -> Floats:
        return self.population.observations.value

    @cached_property
    def censored(self) -> Flags:
        return np.asarray(self.table.get("CENSORED", np.zeros(len(self.time)))) == 1

    def column(self, name: str) -> Floats:
        return as_numbers(self.table[name])[0]

    @cached_property
    def outputs(self) -> list[Measured]:
        """Those that have observations."""
        position = self.population.observations.output
        return [
            Measured(output.name, output.distribution.family, kind_of(output.distribution.family), rows)
            for index, output in enumerate(self.model.outputs)
            if len(rows := np.flatnonzero(position == index))
        ]

    def chosen(self, name: str | None) -> list[Measured]:
        """The output of this name, or without one all of them."""
        if not (found := [output for output in self.outputs if name in (None, output.name)]):
            raise unknown_name("observed output", str(name), (output.name for output in self.outputs))
        return found

    @cached_property
    def _arguments(self) -> Columns:
        everyone = np.arange(self.population.size)
        return solved(self.runner, self.runner.program.arguments, everyone, self.inputs(everyone))

    def observation(self, output: Measured) -> Observation:
        """The distribution of the output's rows, at each subject's own effects."""
        distribution = self.runner.program.outputs[output.name]
        return Observation.of(distribution, lambda name: self._arguments[name][output.rows])

    @cached_property
    def clamped(self) -> Floats:
        """The observations as the likelihood sees them: one beyond a `censored` limit is at that limit."""
        values = self.observed.copy()
        for output in self.outputs:
            if self.censored[output.rows].any() and (limits := self.observation(output).censored):
                values[output.rows] = values[output.rows].clip(*limits)
        return values

    def limits(self, output: Measured) -> tuple[Floats, Floats]:
        """By row, the values at or beyond which a measurement would be censored.

        CENS gives a limit only on the rows that were censored. The tightest one holds for every row, since a
        limit that depended on the row's outcome would bias each comparison with simulations.
        """
        observed, rows = self.population.observations, output.rows
        value, lower, upper = observed.value[rows], observed.lower[rows], observed.upper[rows]
        floor = value[(lower < upper) & (value == upper)].max(initial=-np.inf)
        ceiling = value[(lower < upper) & (value == lower)].min(initial=np.inf)
        low, high = self.observation(output).censored or (-np.inf, np.inf)
        return np.fmax(np.full(len(rows), floor), low), np.fmin(np.full(len(rows), ceiling), high)
