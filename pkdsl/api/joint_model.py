"""A model with `@joint`: a restricted Boltzmann machine."""

import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from pkdsl.api import runs
from pkdsl.api.annotations import Selection
from pkdsl.api.joint_fit import JointFit, refusal
from pkdsl.api.model import Model, Parameters
from pkdsl.errors import OptionError
from pkdsl.estimate.options import one_of
from pkdsl.files import PathLike
from pkdsl.joint.options import TrainingOptions
from pkdsl.language.model import Joint
from pkdsl.report import joint_text

if TYPE_CHECKING:
    from pkdsl.data.patients import Patients
    from pkdsl.data.visits import Level


class JointModel(Model):
    """The manual's page on questionnaires has every option of its methods."""

    @property
    def joint(self) -> Joint:
        assert self.checked.joint is not None
        return self.checked.joint

    def __repr__(self) -> str:
        return joint_text.check_text(self.check())

    def _repr_html_(self) -> str:
        from pkdsl.report.display import render

        above = [self.checked.description] * bool(self.checked.description)
        return render("display.html", above=above, tables=[joint_text.variable_rows(self.check())])

    def _patients(self, data: Any, visits: Sequence[Level] | None = None) -> Patients:
        from pkdsl.data.patients import Patients, read_patients

        return data if isinstance(data, Patients) else read_patients(data, self.checked, visits)

    def check(self, data: Any = None) -> dict[str, Any]:
        joint = self.joint
        summary: dict[str, Any] = {"model": self.name, "parameters": [joint.name], "hidden_units": joint.hidden}
        summary["variables"] = {v.name: joint_text.declaration(v, joint.visit) for v in joint.variables}
        summary["warnings"] = list(self.checked.warnings)
        if data is not None:
            from pkdsl.joint.coding import Coding

            patients = self._patients(data)
            summary["data"] = Coding.of(joint, patients).describe(patients)
        return summary

    def show(self, form: str = "equations", data: Any = None) -> dict[str, Any]:
        if one_of("form", form, ("equations", "latex", "jax")) == "jax":
            raise OptionError("a joint model has no code of its own to show; choose equations or latex")
        return joint_text.listing(self.check(data), form.lower())

    def fit(
        self,
        data: Any,
        *,
        validation: Any = None,
        out: PathLike | None = None,
        overwrite: bool = False,
        progress: Callable[[str], None] | None = None,
        **options: Any,
    ) -> JointFit:
        """Trains the machine. `options` are the fields of `TrainingOptions`."""
        started, chosen = time.perf_counter(), TrainingOptions.of(options, "fit")
        if progress is not None and not callable(progress):
            raise OptionError("progress takes a function of one line of text, such as print")
        if out is not None:
            runs.check_destination(Path(out), overwrite)
        patients = self._patients(data)
        held_out = None if validation is None else self._patients(validation, patients.visits)
        from pkdsl.api.joint_fitting import fit

        fitted = fit(self, patients, held_out, chosen, progress or (lambda _: None), options.get("threads"), started)
        if out is not None:
            fitted._keep(out, overwrite)
        return fitted

    def tune(self, data: Any, space: Mapping[str, Any], **options: Any) -> Selection:
        from pkdsl.api.joint_fitting import tune

        return tune(self, data, space, **options)

    def _lent(self, params: Parameters) -> JointFit:
        """That run's machine, with this model's way of reading tables."""
        from pkdsl.api.loading import load_run

        run = load_run(params) if isinstance(params, str | Path) and Path(params).is_dir() else params
        if not isinstance(run, JointFit):
            raise OptionError("a joint model has no weights until it is fitted; give its run folder")
        if run.model.checked.joint != self.joint:
            raise OptionError("that run has another @joint than this model; give the run in the model's place")
        return JointFit(self, run.summary(), run.settings, lambda: run.population, run.columns)

    def simulate(self, data: Any = None, *, params: Parameters = None, **options: Any) -> Any:
        return self._lent(params).simulate(data, **options)

    def predict(self, data: Any, *, params: Parameters = None, **options: Any) -> Any:
        return self._lent(params).predict(data, **options)

    def covsearch(self, data: Any, **options: Any) -> NoReturn:
        raise refusal("covsearch", "`importance` ranks its variables")

    def functions(self, data: Any = None, **solver: Any) -> NoReturn:
        raise refusal("functions")
