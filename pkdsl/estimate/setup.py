"""All that a job needs to fit a model by itself, in another thread or on another machine."""

from dataclasses import dataclass, replace

from pkdsl import cache
from pkdsl.data.population import Floats, Ints, Population
from pkdsl.engine.runner import Runner
from pkdsl.engine.settings import SolverSettings
from pkdsl.estimate.options import FitOptions
from pkdsl.estimate.problem import Problem
from pkdsl.language.model import CheckedModel


@dataclass(frozen=True)
class Setup:
    model: CheckedModel
    population: Population
    settings: SolverSettings
    start: Floats
    fixed: frozenset[str]
    options: FitOptions
    validation: Population | None = None
    subjects: Ints | None = None

    def _runner(self, population: Population) -> Runner:
        # Its own, since which solver a runner has settled on would make a job's result depend on those before it.
        return Runner(self.model, population, "observations", replace(self.settings, threads=1))

    def problem(self) -> Problem:
        return Problem(self._runner(self.population), self.start, self.fixed, self.subjects)

    def held_out(self) -> Runner | None:
        return self._runner(self.validation) if self.validation else None

    @property
    def identity(self) -> str:
        tables = [population.digest for population in (self.population, self.validation) if population]
        chosen = (self.model, replace(self.settings, threads=None), sorted(self.fixed), self.options, tables)
        return cache.digest(repr(chosen).encode(), self.start.tobytes())
