"""A checked model, and everything that can be done with one."""

import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pkdsl.api import runs
from pkdsl.api.annotations import Functions, Population, Selection
from pkdsl.api.fit import Fit
from pkdsl.api.lending import Lent, lend
from pkdsl.engine.settings import SolverSettings
from pkdsl.errors import ModelError, OptionError
from pkdsl.estimate.options import FitOptions, one_of
from pkdsl.files import PathLike
from pkdsl.jobs import connected
from pkdsl.language import check_text

# A mapping of names to values, a fit, a JSON file or a run folder.
type Parameters = Mapping[str, Any] | Fit | PathLike | None


class Model:
    """Made by `pkdsl.load` or `pkdsl.compile`. Machine code is generated when data first need it."""

    def __init__(self, text: str, name: str, constants: Mapping[str, float] | None, data: str | Sequence[str]) -> None:
        self.text, self.name, self.constants = text, name, dict(constants or {})
        self.data = [data] if isinstance(data, str) else list(data)
        self.checked = check_text(text, filename=name, constants=self.constants, data=self.data)

    def __repr__(self) -> str:
        from pkdsl.report.text import check_text

        return check_text(self.check())

    def _repr_html_(self) -> str:
        from pkdsl.report.display import model_html

        return model_html(self.checked)

    def _read(self, data: Any, observations: Any) -> Population:
        from pkdsl.data import Population, read_population

        return data if isinstance(data, Population) else read_population(data, self.checked, observations=observations)

    def _require_outputs(self, purpose: str) -> None:
        if not any(output.observed for output in self.checked.outputs):
            raise ModelError(
                f"{self.name}: there is nothing to {purpose}; add a line such as `conc ~ Normal(cp, σ)` to @derived"
            )

    def values_from(self, params: Parameters) -> Lent:
        return lend(self, params)

    def check(self, data: Any = None) -> dict[str, Any]:
        """What was understood of the model and, if given, of the data. Raises an error that lists every problem."""
        model = self.checked
        summary: dict[str, Any] = {
            "model": self.name,
            "parameters": [parameter.name for parameter in model.parameters],
            "random_effects": [element for block in model.random for element in block.elements],
            "covariates": list(dict.fromkeys(covariate.column for covariate in model.covariates)),
            "states": [state.name for state in model.states],
            "outputs": {output.name: output.distribution.family for output in model.outputs},
            "warnings": list(model.warnings),
        }
        if data is not None:
            from pkdsl.data import describe

            summary["data"] = describe(self._read(data, "optional"), model)
        return summary

    def show(self, form: str = "equations", data: Any = None) -> dict[str, Any]:
        """The model as "equations", "latex" or "jax" under `text`, and under `plan` how it will be solved."""
        from pkdsl.report.listing import FORMS, listing

        population = None if data is None else self._read(data, "optional")
        return listing(self.checked, one_of("form", form, FORMS), population)

    def fit(
        self,
        data: Any,
        *,
        method: str | None = None,
        params: Parameters = None,
        fix: str | Sequence[str] | Mapping[str, Any] = (),
        evaluate: bool = False,
        se: str | bool | None = None,
        starts: int = 1,
        auto_start: bool = False,
        max_iterations: int | None = None,
        seed: int = 0,
        nodes: int | None = None,
        samples: int | None = None,
        chains: int | None = None,
        annealing: bool = True,
        variability: str = "none",
        jitter: float | None = None,
        validation: Any = None,
        learning_rate: float | None = None,
        batch_size: int | None = None,
        clip: float | None = None,
        draws: int | None = None,
        warmup: int | None = None,
        target_accept: float | None = None,
        guide: str | None = None,
        cluster: Any = None,
        out: PathLike | None = None,
        overwrite: bool = False,
        resume: bool = False,
        progress: Callable[[str], None] | None = None,
        **solver: Any,
    ) -> Fit:
        """Fits a file or a data frame. `solver` takes rtol, atol, solver, max_steps and threads."""
        started = time.perf_counter()
        self._require_outputs("fit")
        options = FitOptions(
            method, tuple([fix] if isinstance(fix, str) else fix), evaluate, se, starts, auto_start, max_iterations,
            seed, nodes, samples, chains, annealing, variability, jitter, learning_rate, batch_size, clip,
            draws, warmup, target_accept, guide,
        )  # fmt: skip
        settings, values = SolverSettings.of(solver), self.values_from(params)
        if isinstance(fix, Mapping):
            values.values.update(fix)
        if progress is not None and not callable(progress):
            raise OptionError("progress takes a function of one line of text, such as print")
        folder = None if out is None else Path(out)
        if folder is not None:
            runs.check_destination(folder, overwrite, resume)
        population = self._read(data, "required")
        from pkdsl.api.fitting import fit

        with connected(cluster) as client:
            return fit(
                self,
                population,
                values,
                options,
                settings,
                validation=None if validation is None else self._read(validation, "required"),
                client=client,
                out=folder,
                overwrite=overwrite,
                resume=resume,
                progress=progress,
                started=started,
            )

    def simulate(
        self, data: Any = None, *, params: Parameters = None, out: PathLike | None = None, **options: Any
    ) -> Any:
        """A data frame of simulated rows, or with `out` a summary of the file that they were streamed to.

        The design is `data`, or a regimen: `dose`, `times`, and `subjects` or `covariates`. The manual's page
        on simulation has every option.
        """
        from pkdsl.api.simulating import simulate

        population = None if data is None else self._read(data, "ignored")
        return simulate(self.checked, population, self.values_from(params), out, **options)

    def predict(self, data: Any, *, params: Parameters = None, out: PathLike | None = None, **options: Any) -> Any:
        """Each row's prediction and interval, given its subject's observations: those before `until`, if set.

        A data frame whose `attrs` have the log-likelihood, or with `out` a summary of the file.
        """
        from pkdsl.api.simulating import predict

        self._require_outputs("predict")
        return predict(self.checked, self._read(data, "optional"), self.values_from(params), out, **options)

    def covsearch(self, data: Any, **options: Any) -> Selection:
        """Stepwise selection of `covariates` on `parameters`. The manual's page on many fits has every option."""
        from pkdsl.api.searching import covsearch

        self._require_outputs("fit")
        return covsearch(self, data, **options)

    def tune(self, data: Any, space: Mapping[str, Any], **options: Any) -> Selection:
        """Searches `space`, which maps `@const` names and fit options to lists, or to ranges such as "1:100:log"."""
        from pkdsl.api.searching import tune

        self._require_outputs("fit")
        return tune(self, data, space, **options)

    def functions(self, data: Any = None, **solver: Any) -> Functions:
        """Pure JAX functions: the right-hand side and, given data, the predictions and log-likelihood."""
        from pkdsl.api.functions import Functions

        population = None if data is None else self._read(data, "required")
        return Functions(self.checked, population, SolverSettings.of(solver))
