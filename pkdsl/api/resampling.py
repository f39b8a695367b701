"""The methods of a fit that measure its uncertainty by many more fits, or evaluations.

Each takes `level`, `out` for its table, `overwrite`, `cluster`, `progress` and the solver's options.
"""

from collections.abc import Callable
from dataclasses import fields
from typing import TYPE_CHECKING, Any

from pkdsl.api.diagnostics import Diagnostics, Names, quietly
from pkdsl.api.outcomes import Outcome
from pkdsl.api.results import TABLES, check_file
from pkdsl.engine.settings import SolverSettings
from pkdsl.errors import OptionError
from pkdsl.estimate.options import FitOptions, at_least, name_list, probability
from pkdsl.files import PathLike
from pkdsl.jobs import Workers, workers_for
from pkdsl.report.batch_text import intervals_text

if TYPE_CHECKING:
    from pkdsl.analysis.intervals import Found
    from pkdsl.data.population import Ints
    from pkdsl.estimate.setup import Setup

_ONE_PLAIN_START: dict[str, Any] = {"starts": 1, "jitter": None, "auto_start": False, "se": False, "samples": None}


class Resampling(Diagnostics):
    def _setup(self, seed: int, settings: SolverSettings, exact: bool) -> Setup:
        from pkdsl.estimate.refit import exactly_optimised
        from pkdsl.estimate.setup import Setup

        if self._tree:
            raise OptionError("this run's posterior gives its intervals already; fit by another method to compare")
        own = {field.name: self.settings[field.name] for field in fields(FitOptions) if field.name in self.settings}
        own.update(_ONE_PLAIN_START, method=self._result["method"], seed=seed)
        options = FitOptions(**own)
        start = self._natural(self._result["estimates"])
        setup = Setup(self.model.checked, self.population, settings, start, frozenset(options.fix), options)
        return exactly_optimised(setup) if exact else setup

    def _intervals(
        self,
        kind: str,
        find: Callable[[Setup, float, Workers], Found],
        asked: object,
        *,
        level: float = 0.95,
        seed: int = 0,
        out: PathLike | None = None,
        overwrite: bool = False,
        cluster: Any = None,
        progress: Callable[[str], None] | None = None,
        **solver: Any,
    ) -> Outcome:
        from pkdsl.stats.domains import has_free_network

        probability("level", level)
        check_file(out, TABLES, overwrite)
        settings, result = SolverSettings.of(self._solver | solver), self._result
        if result["evaluated"] or result["validation"]:
            how = "only evaluated" if result["evaluated"] else "stopped by validation data"
            raise OptionError(f"{kind} needs estimates at an optimum, and this run was {how}")
        if kind != "bootstrap" and has_free_network(self.model.checked.parameters, self.settings["fix"]):
            raise OptionError(f"{kind} needs one optimum, which a trained network does not have; use bootstrap")
        setup = self._setup(seed, settings, exact=kind != "bootstrap")
        with (
            quietly(),
            workers_for((kind, setup.identity, asked, level), cluster, settings.threads, progress) as workers,
        ):
            found = find(setup, level, workers)
            warnings = ["the run itself had not converged"] * (not result["converged"]) + found.warnings
            if setup.options.method is None:
                warnings.append(
                    f"{kind} uses the model's default method, since {result['method']} has no exact optimum"
                )
            summary = {"kind": kind, "level": level, "seed": seed, **found.counts, "parameters": found.parameters}
            summary["intervals"] = {row["name"]: [row["lower"], row["upper"]] for row in found.parameters}
            outcome = Outcome(summary | {"warnings": warnings}, found.table, intervals_text)
            outcome.save(out, overwrite=overwrite)
        return outcome

    def _strata(self, names: list[str]) -> Ints:
        import numpy as np

        from pkdsl.analysis.covariate_effects import column_values
        from pkdsl.data.cells import label

        labels = [[] for _ in range(self.population.size)]
        for name in names:
            values, subjects = column_values(self.model.checked, self.population, name)
            for subject, value in set(zip(subjects.tolist(), values.tolist(), strict=True)):
                labels[subject].append(f"{name}={label(value)}")
        return np.unique(["\n".join(sorted(own)) for own in labels], return_inverse=True)[1]

    def bootstrap(self, samples: int = 200, *, stratify: Names = (), **options: Any) -> Outcome:
        """Percentile intervals from refits of resampled subjects. `stratify` keeps the size of each column's groups."""
        at_least("samples", samples, 2)
        strata = self._strata(name_list(stratify))

        def find(setup: Setup, level: float, workers: Workers) -> Found:
            from pkdsl.analysis.bootstrap import bootstrap

            return bootstrap(setup, self._natural(self.settings["start"]), strata, samples, level, workers)

        return self._intervals("bootstrap", find, (strata.tolist(), self.settings["start"]), **options)

    def profile(self, parameters: Names = (), **options: Any) -> Outcome:
        """Profile-likelihood intervals, of these parameters or of all."""

        def find(setup: Setup, level: float, workers: Workers) -> Found:
            from pkdsl.analysis.profiling import profile

            return profile(setup, name_list(parameters), level, workers)

        return self._intervals("profile", find, None, **options)

    def sir(self, samples: int = 2000, **options: Any) -> Outcome:
        """Intervals by sampling importance resampling, from this many evaluations of the likelihood."""
        at_least("samples", samples, 100)

        def find(setup: Setup, level: float, workers: Workers) -> Found:
            from pkdsl.analysis.sir import sir

            return sir(setup, samples, level, workers)

        return self._intervals("sir", find, None, **options)
