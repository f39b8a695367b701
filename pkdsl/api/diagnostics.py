"""The methods of a fit that judge it. Each imports what it needs, so that `import pkdsl` stays instant.

Those that simulate take `replicates`, `seed`, and the solver's options, which default to the fit's own.
"""

import warnings
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pkdsl.api.annotations import Bins, Columns, DataFrame, Figure, Model, Network, Population
from pkdsl.api.results import PAGES, PICTURES, TABLES, Vpc, check_file, write_whole
from pkdsl.engine.settings import SolverSettings
from pkdsl.errors import OptionError
from pkdsl.estimate.options import name_list
from pkdsl.files import PathLike

if TYPE_CHECKING:
    from pkdsl.analysis.assessment import Assessment
    from pkdsl.analysis.study import Measured, Study
    from pkdsl.data.population import Floats, Ints

type Names = str | Sequence[str]
_MOST_PANELS = 100


def _one_output(study: Study, name: str | None) -> Measured:
    first, *others = study.chosen(name)
    if others:
        raise OptionError(f"say which output: {', '.join(output.name for output in study.outputs)}")
    return first


def _positions(study: Study, ids: Any) -> Ints:
    import numpy as np

    from pkdsl.data.cells import label

    known = {label(own): position for position, own in enumerate(study.population.ids.tolist())}
    wanted = [label(own) for own in ([ids] if isinstance(ids, str) or not hasattr(ids, "__iter__") else ids)]
    if unknown := [own for own in wanted if own not in known]:
        raise OptionError(f"no subject has the ID {unknown[0]}")
    if not 0 < len(wanted) <= _MOST_PANELS:
        raise OptionError(f"give 1 to {_MOST_PANELS} IDs for one figure, not {len(wanted)}")
    return np.array([known[own] for own in wanted])


class Diagnostics:
    model: Model
    settings: dict[str, Any]
    columns: Callable[[str], Columns]
    _result: dict[str, Any]
    _tree: Callable[[], Any] | None

    if TYPE_CHECKING:

        @cached_property
        def population(self) -> Population: ...

        @cached_property
        def inference_data(self) -> Any: ...

    def _repr_html_(self) -> str:
        from pkdsl.report.display import fit_html

        return fit_html(self._result)

    @property
    def _name(self) -> str:
        """Its run folder's, or its model's file's."""
        path = Path(self.model.name)
        return path.parent.name if path.name == "model.pkm" and path.parent.name else path.stem.strip("<>")

    @property
    def _solver(self) -> dict[str, Any]:
        return {name: self.settings[name] for name in ("rtol", "atol", "solver", "max_steps")}

    def _natural(self, values: dict[str, Any]) -> Floats:
        from pkdsl.stats.domains import Domains

        return Domains(self.model.checked.parameters).with_values(values, interior=False)

    def _draws(self) -> Floats:
        """The posterior's, [chain, draw, element]."""
        from pkdsl.api.posterior_file import parameter_draws_in
        from pkdsl.stats.domains import Domains

        natural = self._natural(self._result["estimates"])
        return parameter_draws_in(self.inference_data, Domains(self.model.checked.parameters), natural)

    def _study(self, **solver: Any) -> Study:
        settings = SolverSettings.of(self._solver | solver)
        from pkdsl.analysis.study import Study

        tables = self.columns("table"), self.columns("individuals")
        return Study(
            self.model.checked, self.population, settings, self._result, *tables, self._tree and cache(self._draws)
        )

    def _assess(self, replicates: int | None = None, seed: int = 0, **solver: Any) -> Assessment:
        from pkdsl.analysis.assessment import Assessment

        return Assessment(self._study(**solver), replicates, seed)

    def residuals(self, **options: Any) -> DataFrame:
        """`table` with NPDE, NPD, the quantile residual QRES, and the time after dose TAD."""
        from pkdsl.data import to_frame

        assessment = self._assess(**options)
        with quietly():
            frame = to_frame(assessment.table)
        for warning in assessment.discrepancies.warnings:
            warnings.warn(warning, stacklevel=2)
        return frame

    def influence(self) -> DataFrame:
        """A row per subject: the PARAMETER that would move most without it, and its SHIFT in SEs."""
        from pkdsl.analysis.influence import influence
        from pkdsl.data import to_frame

        with quietly():
            return to_frame(influence(self._study()))

    def findings(self, **options: Any) -> list[dict[str, str]]:
        """The report's findings, each with its `level` ("problem" or "note"), `topic` and `text`."""
        with quietly():
            return [finding._asdict() for finding in self._assess(**options).findings]

    def vpc(
        self,
        output: str | None = None,
        *,
        against: str | None = None,
        stratify: Names = (),
        bins: Bins = None,
        corrected: bool = False,
        percentiles: str | Sequence[float] = (5, 50, 95),
        level: float = 0.95,
        out: PathLike | None = None,
        log: bool | None = None,
        overwrite: bool = False,
        **options: Any,
    ) -> Vpc:
        """A visual predictive check of one output, or of all. `out` saves its picture or its table.

        `against` and `stratify` take "time", "tad", "pred", "dose" or a column; `bins` a number or edges.
        """
        check_file(out, PICTURES + TABLES, overwrite)
        from pkdsl.analysis.vpc import VpcOptions, check_applies, check_warnings

        chosen = VpcOptions.of(against, stratify, bins, corrected, percentiles, level)
        assessment = self._assess(**options)
        with quietly():
            outputs = assessment.study.chosen(output)
            check_applies(assessment.study, outputs, chosen)
            checks = [assessment.check(own, chosen) for own in outputs]
            simulated = any(own.kind != "event" for own in outputs)
            remarks = [*(assessment.replicates.warnings if simulated else ())]
            remarks += check_warnings(assessment.study, checks, chosen, assessment.count)
            result = Vpc(checks, assessment.count, assessment.seed, remarks)
        if out is not None:
            result.save(out, log=log, overwrite=overwrite)
        return result

    def report(
        self,
        out: PathLike,
        *,
        table: PathLike | None = None,
        title: str | None = None,
        overwrite: bool = False,
        **options: Any,
    ) -> dict[str, Any]:
        """Writes one HTML file, and to `table` the residuals. Gives what `pkdsl report --json` prints."""
        check_file(out, PAGES, overwrite)
        check_file(table, TABLES, overwrite)
        from pkdsl.data import write_table
        from pkdsl.report.html import report_html

        assessment = self._assess(**options)
        if load_draws := assessment.study.posterior:
            load_draws()  # an unreadable posterior.nc fails here, before any plot is rendered
        with quietly():
            page = report_html(assessment, self.columns("history"), title or f"Fit of {self._name}", self.model.text)
            if table is not None:
                write_table(assessment.table, table)
        write_whole(out, content := page.encode(errors="replace"))
        return {
            "out": str(out),
            "table": None if table is None else str(table),
            "bytes": len(content),
            "replicates": assessment.count,
            "seed": assessment.seed,
            "findings": [finding._asdict() for finding in assessment.findings],
            "checks": [check.summary() for check in assessment.checks],
        }

    def plot_convergence(self) -> Figure:
        """The objective and the norm of its gradient by iteration, or SAEM's parameters."""
        from pkdsl.report.estimate_plots import convergence

        return convergence(self.columns("history"))

    def plot_trace(self) -> Figure:
        """Each chain's draws in turn."""
        from pkdsl.report.posterior_plots import traces

        return traces(self._study())

    def plot_posterior(self) -> Figure:
        """Each parameter's posterior, and its prior."""
        from pkdsl.report.posterior_plots import marginals

        with quietly():
            return marginals(self._study())

    def plot_predictive(self, seed: int = 0) -> Figure:
        """The observations' distribution beside those of data simulated from the prior, and from the posterior."""
        from pkdsl.report.posterior_plots import predictive

        with quietly():
            return predictive(self._study(), seed)

    def plot_goodness_of_fit(self, output: str | None = None, *, log: bool | None = None, **options: Any) -> Figure:
        """Observations against predictions, and residuals against time and predictions."""
        from pkdsl.report.residual_plots import goodness_of_fit

        assessment = self._assess(**options)
        with quietly():
            return goodness_of_fit(assessment, _one_output(assessment.study, output), log)

    def plot_residuals(self, output: str | None = None, **options: Any) -> Figure:
        """A histogram and a QQ plot of each kind of residual."""
        from pkdsl.report.residual_plots import residual_distributions

        assessment = self._assess(**options)
        with quietly():
            return residual_distributions(assessment, _one_output(assessment.study, output))

    def plot_individuals(self, output: str | None = None, *, ids: Any = None, log: bool | None = None) -> Figure:
        """Each subject's observations, doses and curves. Without `ids`, those of the first 12."""
        import numpy as np

        from pkdsl.report.profile_plots import individual_fits

        study = self._study()
        own = _one_output(study, output)
        subjects = np.unique(study.subject[own.rows])[:12] if ids is None else _positions(study, ids)
        with quietly():
            return individual_fits(study, own, subjects, log)

    def plot_states(self, names: Names = (), *, ids: Any = None) -> Figure:
        """Subjects' own curves of the states, or of any of the model's names."""
        from pkdsl.report.profile_plots import state_profiles

        study = self._study()
        with quietly():
            return state_profiles(study, tuple(name_list(names)), None if ids is None else _positions(study, ids))

    def plot_profiles(self, output: str | None = None, *, by: Names = "dose", log: bool | None = None) -> Figure:
        """Observations and predictions in a panel for each first dose, or each group of a column."""
        from pkdsl.report.profile_plots import group_profiles

        study = self._study()
        return group_profiles(study, _one_output(study, output), name_list(by), log)

    def network(self, name: str | None = None) -> Network:
        """The fitted network of this name, or the only one."""
        from pkdsl.api.networks import Network, network_named

        parameter = network_named(self.model.checked, name)
        return Network(parameter, self._result["estimates"][parameter.name], self._study)

    def plot_network(self, name: str | None = None) -> Figure:
        """Each output against each input over the visited range, with the other starts' and the subjects' curves."""
        from pkdsl.report.network_plot import network_plot

        with quietly():
            return network_plot(self._study(), self.network(name).name)

    def plot_effects(self) -> Figure:
        """The random effects' QQ plots, and each against the others."""
        from pkdsl.report.estimate_plots import effect_plots

        return effect_plots(self._study())

    def plot_covariates(self, names: Names = ()) -> Figure:
        """The random effects against the covariates named, or against all that describe a subject."""
        from pkdsl.report.estimate_plots import covariate_plots

        return covariate_plots(self._study(), name_list(names))


def quietly() -> Any:
    """NaN marks what does not apply to a row, and is no reason for numpy to warn."""
    import numpy as np

    return np.errstate(all="ignore")
