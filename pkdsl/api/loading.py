"""Opens models and run folders."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pkdsl.api import runs
from pkdsl.api.fit import Fit
from pkdsl.api.joint_fit import JointFit
from pkdsl.api.joint_model import JointModel
from pkdsl.api.model import Model
from pkdsl.files import PathLike


def _model(*description: Any) -> Model:
    model = Model(*description)
    return JointModel(*description) if model.checked.joint else model


def compile(text: str, *, constants: Mapping[str, float] | None = None, data: str | Sequence[str] = ()) -> Model:
    """Checks a model's text. `constants` overrides `@const` values, and `data` adds or replaces lines of `@data`."""
    return _model(text, "<model>", constants, data)


def load(path: PathLike, *, constants: Mapping[str, float] | None = None, data: str | Sequence[str] = ()) -> Model:
    """As `compile`, from a `.pkm` file."""
    return _model(runs.read_text(path), str(path), constants, data)


def load_run(path: PathLike, *, constants: Mapping[str, float] | None = None, data: str | Sequence[str] = ()) -> Fit:
    """Opens a run folder. `data` adds or replaces lines of its model's `@data`, for use on other tables."""
    folder = Path(path).absolute()
    record = runs.read_record(Path(path))
    settings = record["settings"]
    fitted = model = load(
        runs.intact(folder, record, runs.MODEL), constants=settings["constants"], data=settings["data"]
    )
    if constants or data:
        lines = [*fitted.data, *([data] if isinstance(data, str) else data)]
        model = load(folder / runs.MODEL, constants={**fitted.constants, **(constants or {})}, data=lines)

    return (JointFit if fitted.checked.joint else Fit).stored(folder, record, model, fitted)
