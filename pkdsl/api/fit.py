"""The result of a fit, in memory or opened from a run folder."""

import copy
import platform
import sys
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pkdsl.api import runs
from pkdsl.api.annotations import Columns, DataFrame, Model, Population
from pkdsl.api.diagnostics import quietly
from pkdsl.api.lending import Lent, doubts_about, undetermined
from pkdsl.api.resampling import Resampling
from pkdsl.errors import OptionError
from pkdsl.files import PathLike, write_whole
from pkdsl.version import __version__

if TYPE_CHECKING:
    from pkdsl.data.population import Floats

_TABLES = ("table", "individuals", "history")


def _frame(columns: Any) -> DataFrame:
    import pandas as pd

    return pd.DataFrame(columns)


class Fit(Resampling):
    """Each key of `summary()`, such as `ofv`, `converged` or `warnings`, is also an attribute."""

    def __init__(
        self,
        model: Model,
        result: dict[str, Any],
        settings: dict[str, Any],
        population: Callable[[], Any],  # returns a Population, or Patients for a JointFit
        columns: Callable[[str], Columns],
        tree: Callable[[], Any] | None = None,
    ) -> None:
        self.model, self.settings = model, settings
        self._result, self._population, self.columns, self._tree = result, population, columns, tree

    @classmethod
    def stored(cls, folder: Path, record: dict[str, Any], model: Model, fitted: Model) -> Fit:
        """`fitted` reads the folder's own data, and `model` any other table."""

        def population() -> Population:
            from pkdsl.data import load_population

            return load_population(runs.intact(folder, record, runs.DATA), fitted.checked)

        def columns(name: str) -> Columns:
            from pkdsl.data import read_table

            path = runs.intact(folder, record, f"{name}.csv")
            # A fit that made no iterations has a history of only a header, which the reader would refuse.
            return {} if name == "history" and runs.read_text(path).count("\n") < 2 else read_table(path)

        def tree() -> Any:
            runs.require_h5py(f"reading {folder / runs.POSTERIOR}")
            from pkdsl.api.posterior_file import read_tree

            return read_tree(runs.intact(folder, record, runs.POSTERIOR))

        sampled = tree if "posterior" in record["result"] else None
        return cls(model, record["result"], record["settings"], population, columns, sampled)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self._result:
            raise AttributeError(f"a fit has no attribute '{name}'")
        return copy.deepcopy(self._result[name])

    def __reduce__(self) -> tuple:
        tables = {name: self.columns(name) for name in _TABLES}
        population, tree = partial(copy.copy, self.population), self._tree and partial(copy.copy, self.inference_data)
        return Fit, (self.model, self._result, self.settings, population, tables.__getitem__, tree)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *self._result})

    def __repr__(self) -> str:
        from pkdsl.report.text import fit_text

        return fit_text(self._result)

    def summary(self) -> dict[str, Any]:
        """What `pkdsl fit --json` prints."""
        return copy.deepcopy(self._result)

    @cached_property
    def population(self) -> Population:
        return self._population()

    @cached_property
    def inference_data(self) -> Any:
        """The draws, as the `xarray.DataTree` that ArviZ takes."""
        if self._tree is None:
            raise OptionError("this fit has no posterior; use the method nuts or vi")
        return self._tree()

    @property
    def parameters(self) -> DataFrame:
        """A row per element: estimate, standard error, RSE in percent, and 95% interval."""
        return _frame(self._result["parameters"]).set_index("name").astype(float).astype({"fixed": bool})

    @property
    def random_effects(self) -> DataFrame:
        """A row per effect: its SD, and its CV and shrinkage in percent."""
        return (
            _frame(self._result["random_effects"])
            .reindex(columns=["name", "sd", "cv", "shrinkage"])
            .set_index("name")
            .astype(float)
        )

    @property
    def covariance(self) -> DataFrame:
        """Of the estimates that have standard errors."""
        if (stored := self._result["covariance"]) is None:
            raise OptionError("this fit was made without standard errors")
        return _frame(stored["matrix"]).set_axis(stored["names"], axis=0).set_axis(stored["names"], axis=1)

    @property
    def correlation(self) -> DataFrame:
        covariance = self.covariance
        errors = covariance.to_numpy().diagonal() ** 0.5
        return covariance / errors / errors[:, None]

    @property
    def table(self) -> DataFrame:
        """A row per observation, with predictions and residuals."""
        return _frame(self.columns("table"))

    @property
    def individuals(self) -> DataFrame:
        """A row per subject, with its random effects and parameters."""
        return _frame(self.columns("individuals"))

    @property
    def history(self) -> DataFrame:
        """A row per iteration."""
        return _frame(self.columns("history"))

    def _own(self, options: dict[str, Any], notes: list[str], *doubts: str) -> dict[str, Any]:
        """With the fit's solver, and its estimates where `params` gives no others."""
        values = self.estimates | self.model.values_from(options.get("params")).values
        lent = Lent(values, tuple(notes), (*doubts_about(self._result), *doubts), self.method == "pooled")
        return self._solver | options | {"params": lent}

    def _own_data(self, observations: Any) -> Population:
        """The fit's table, read again if the folder was opened with other lines of `@data`."""
        from pkdsl.data import load_population

        if (population := self.population) and self.model.data == self.settings["data"]:
            return population
        return load_population(
            Path(self.model.name).with_name(runs.DATA), self.model.checked, observations=observations
        )

    def _held_in_draws(self) -> list[str]:
        """Says what draws from the covariance leave at its estimate, and refuses where that would mislead most."""
        if self._result["covariance"] is None:
            raise OptionError("uncertainty needs a fit with standard errors")
        for reason in undetermined(self._result):
            raise OptionError(f"uncertainty needs every standard error, but {reason}; --fix one of them, and fit again")
        held = [row["name"] for row in self._result["parameters"] if not row["fixed"] and row["se"] is None]
        held += [row["name"] for row in self._result["networks"] if row["trained"]]
        return [f"the uncertainty leaves out that of {', '.join(held)}, for want of standard errors"] * bool(held)

    def _draws_given(self, params: Any) -> Floats | None:
        """The posterior's, with any values that `params` gives in their place."""
        if self._tree is None:
            return None
        from pkdsl.stats.domains import Domains

        domains, draws, given = (
            Domains(self.model.checked.parameters),
            self._draws(),
            self.model.values_from(params).values,
        )
        natural = self._natural(self.estimates | given)
        for parameter in domains.parameters:
            for index, element in enumerate(parameter.elements, domains.slices[parameter.name].start):
                # Half a matrix from elsewhere need not be positive definite.
                if {parameter.name, *(parameter.elements if parameter.kind == "psd" else [element])} & given.keys():
                    draws[..., index] = natural[index]
        return draws

    def simulate(self, data: Any = None, *, uncertainty: bool | None = None, **options: Any) -> Any:
        """As `Model.simulate`, at the estimates. Without data or a regimen it uses the fit's own data.

        With `uncertainty`, each replicate draws its parameters: from the posterior, which is the default for several,
        or from the estimates' covariance.
        """
        if data is None and all(options.get(name) is None for name in ("dose", "subjects", "covariates")):
            data = self._own_data("ignored")
        notes, doubts = [], self._held_in_draws() if uncertainty and not self._tree else []
        if self._tree and uncertainty is None and options.get("replicates", 1) == 1:
            # One draw would be neither the best guess nor the posterior's spread.
            uncertainty, notes = False, ["One replicate is at the estimates; several draw from the posterior."]
        draws = None if uncertainty is False else self._draws_given(options.get("params"))
        spread = self._result["covariance"] if uncertainty and draws is None else draws
        return self.model.simulate(data, **self._own(options, notes, *doubts), uncertainty=spread)

    def predict(self, data: Any = None, **options: Any) -> Any:
        """As `Model.predict`, at the estimates or over the posterior. Without data it uses the fit's own."""
        from pkdsl.analysis.excursions import clustering_in

        with quietly():
            own = {"method": self.method, "clustering": clustering_in(self.columns("table"))}
        population = self._own_data("optional") if data is None else self.model._read(data, "optional")
        notes = ["The log-likelihood is at the estimates, not over the posterior."] if self._tree else []
        if options.get("until") is not None and population.digest == self.population.digest:
            notes.append("The parameters were fitted to the later observations too, so this is no true forecast.")
        options = self._own(own | {"posterior": self._draws_given(options.get("params"))} | options, notes)
        return self.model.predict(population, **options)

    def conditional_samples(self, count: int = 10, seed: int = 0) -> DataFrame:
        """`count` draws of each subject's random effects, given its observations."""
        from pkdsl.analysis.conditional import conditional_samples

        return _frame(conditional_samples(self._study(), count, seed))

    def distill(self, **options: Any) -> Any:
        """Formulas in place of a network, refitted to the data and ranked. The manual's page has every option."""
        from pkdsl.api.distilling import distill

        return distill(self, **options)

    def importance(self, *data: Any, **options: Any) -> Any:
        """How much the likelihood of held-out subjects falls when each covariate is permuted among them."""
        from pkdsl.api.importance import importance

        return importance(self, *data, **options)

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Writes a run folder that stands alone."""
        from pkdsl.data import save_population, write_table

        runs.check_destination(Path(path), overwrite)
        if self._tree:
            runs.require_h5py(f"writing {Path(path) / runs.POSTERIOR}")
        versions = {name: sys.modules[name].__version__ for name in ("jax", "numpy") if name in sys.modules}
        versions = self.settings.get("versions") or {
            "pkdsl": __version__,
            "python": platform.python_version(),
            **versions,
        }
        names = {runs.MODEL, runs.DATA, runs.POSTERIOR, *(f"{name}.csv" for name in _TABLES)}
        with runs.replacing(Path(path), names | {runs.RECORD}) as draft:
            write_whole(draft / runs.MODEL, self.model.text.encode())
            save_population(self.population, draft / runs.DATA)
            for name in _TABLES:
                write_table(self.columns(name), draft / f"{name}.csv")
            if self._tree:
                from pkdsl.api.posterior_file import write_tree

                write_tree(self.inference_data, draft / runs.POSTERIOR)
            runs.write_record(draft, names, self.settings | {"versions": versions}, self._result)

    def _keep(self, path: PathLike, overwrite: bool) -> None:
        """Saves a fit that has just been made, which a full disk must not cost."""
        try:
            self.save(path, overwrite=overwrite)
        except OptionError as error:
            raise Unsaved(str(error), self) from None


class Unsaved(OptionError):
    """The run folder could not be written. `fit` is the finished fit, which `save` can write elsewhere."""

    def __init__(self, message: str, fit: Fit) -> None:
        super().__init__(message)
        self.fit = fit


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during a fit. `fit` is the best point so far, without standard errors."""

    def __init__(self, fit: Fit) -> None:
        super().__init__()
        self.fit = fit
