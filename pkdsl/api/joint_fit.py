"""A trained joint model, in memory or opened from a run folder. Each method imports what it needs."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from pkdsl.api import runs
from pkdsl.api.annotations import Figure, Importance, JointVpc, Model
from pkdsl.api.fit import Fit
from pkdsl.errors import OptionError
from pkdsl.files import PathLike
from pkdsl.report import joint_text

if TYPE_CHECKING:
    from pkdsl.api.joint_model import JointModel
    from pkdsl.data.patients import Patients
    from pkdsl.joint.trained import Trained


def refusal(what: str, instead: str = "") -> OptionError:
    reason = "a joint model (an RBM) has no likelihood, equations or parameters with a meaning of their own"
    return OptionError(f"{what} does not apply: {reason}" + f"; {instead}" * bool(instead))


def _refusing(what: str, instead: str = "") -> Callable[..., NoReturn]:
    def method(*_: Any, **__: Any) -> NoReturn:
        raise refusal(what, instead)

    return method


class JointFit(Fit):
    """The manual's page on questionnaires has every option of its methods."""

    model: JointModel

    bootstrap, profile, sir, distill = map(_refusing, ("bootstrap", "profile", "sir", "distill"))
    # Every other diagnostic of a fit, and `compare`, starts from one of these.
    _study = _refusing(
        "comparing or diagnosing by likelihood", "`tune` and `predict` score machines on held-out patients"
    )
    _solver = network = property(_study)
    parameters = random_effects = covariance = property(
        _refusing("a table of estimates", "`estimates` has the weights")
    )

    @classmethod
    def stored(cls, folder: Path, record: dict[str, Any], model: Model, fitted: Model) -> JointFit:
        if model.checked.joint != fitted.checked.joint:
            raise OptionError("a constant that changes @joint or the number of hidden units needs a new fit")

        def patients() -> Patients:
            from pkdsl.data.patients import read_patients

            path = runs.intact(folder, record, runs.DATA)
            return read_patients(path, fitted.checked, record["result"]["visits"], stored=True)

        columns = Fit.stored(folder, record, model, fitted).columns
        return cls(model, record["result"], record["settings"], patients, columns)

    def __reduce__(self) -> tuple:
        return JointFit, super().__reduce__()[1]

    def __repr__(self) -> str:
        return joint_text.fit_text(self._result)

    def _repr_html_(self) -> str:
        from pkdsl.report.display import render

        below = [f"warning: {warning}" for warning in self._result["warnings"]]
        tables = [joint_text.score_rows(self._result)]
        return render("display.html", above=joint_text.headline(self._result), tables=tables, below=below)

    @cached_property
    def _trained(self) -> Trained:
        from pkdsl.joint.trained import Trained

        assert self.model.checked.joint is not None
        try:
            return Trained.stored(self.model.checked.joint, self._result)
        except KeyError, IndexError, TypeError, ValueError:
            raise OptionError(f"the run's {runs.RECORD} is damaged, or its {runs.MODEL} was changed") from None

    def _patients(self, data: Any) -> Patients:
        """The fit's own without `data`."""
        if data is None and self.model.data != self.settings["data"]:
            raise OptionError("--data says how to read another table; give DATA as well")
        return self.model._patients(self.population if data is None else data, self._result["visits"])

    def simulate(self, data: Any = None, **options: Any) -> Any:
        """The patients at every visit: the values that the data have are held, and all others drawn."""
        from pkdsl.api.joint_simulating import simulate

        return simulate(self, data, **options)

    def predict(self, data: Any = None, **options: Any) -> Any:
        """Each cell's probabilities, or median and interval, given the patient's other values."""
        from pkdsl.api.joint_simulating import predict

        return predict(self, data, **options)

    def score(self, data: Any = None, *, seed: int = 0) -> dict[str, float | None]:
        """The training monitors, on any patients."""
        from pkdsl.analysis.summary import plain
        from pkdsl.joint.monitors import scores

        coding = self._trained.coding
        codes = coding.codes(coding.values(self._patients(data)))
        return plain(scores(self._trained.inference(codes, seed), codes))

    def vpc(self, output: Any = None, **options: Any) -> JointVpc:
        """The answers at each visit, against those simulated from the first visit and the covariates."""
        from pkdsl.api.joint_checking import vpc

        return vpc(self, output, **options)

    def findings(self, **options: Any) -> list[dict[str, str]]:
        from pkdsl.api.joint_checking import findings, vpc

        return [finding._asdict() for finding in findings(self, vpc(self, None, **options))]

    def report(self, out: PathLike, **options: Any) -> dict[str, Any]:
        from pkdsl.api.joint_checking import report

        return report(self, out, **options)

    def importance(self, *data: Any, **options: Any) -> Importance:
        """How much the free energy of held-out patients rises when each cell is permuted among them."""
        from pkdsl.api.importance import importance
        from pkdsl.api.joint_checking import cell_work

        return importance(self, *data, work=cell_work, **options)

    def plot_convergence(self) -> Figure:
        """The training monitors by epoch."""
        from pkdsl.report.joint_plots import monitor_plot

        return monitor_plot(self.columns("history"))
