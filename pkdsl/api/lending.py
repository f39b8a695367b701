"""Parameter values from `params`. Those typed by hand must all suit the model; a fit lends those that do."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from pkdsl.api import runs
from pkdsl.errors import OptionError
from pkdsl.language.model import CheckedModel, Parameter

if TYPE_CHECKING:
    from pkdsl.api.model import Model


class Lent(NamedTuple):
    values: dict[str, Any]
    notes: tuple[str, ...] = ()
    doubts: tuple[str, ...] = ()  # which matter where the values are used as they are, and not as a start
    pooled: bool = False
    without_init: tuple[str, ...] = ()  # networks

    @property
    def untrained(self) -> list[str]:
        given = {name.partition(".")[0] for name in self.values}
        return [name for name in self.without_init if name not in given]

    @property
    def warnings(self) -> list[str]:
        advice = "has random weights that no fit has trained, so these numbers mean nothing; use a run, or --params"
        return [*self.doubts, *(f"{name} {advice}" for name in self.untrained)]


def undetermined(result: Mapping[str, Any]) -> list[str]:
    return [
        text for text in result.get("warnings", ()) if "cannot determine" in text or "no standard errors for" in text
    ]


def doubts_about(result: Mapping[str, Any]) -> tuple[str, ...]:
    """Of a fit's summary, or of a checkpoint."""
    unfinished = ["these values come from a fit that did not converge"] * (not result.get("converged"))
    return (*unfinished, *(f"in the fit that gave these values, {text}" for text in undetermined(result)))


def _suited(parameter: Parameter, value: Any) -> dict[str, float]:
    """The free elements that the value has a place for. A full matrix and a diagonal one share their variances."""
    import numpy as np

    from pkdsl.stats.domains import elements_of

    try:
        elements = elements_of(parameter, np.array(value, float)).tolist()
    except OptionError, TypeError, ValueError:
        return {}
    rows = zip(parameter.elements, elements, parameter.lower, parameter.upper, strict=True)
    return {name: x for name, x, low, high in rows if low < x < high and parameter.is_free(name)}


def _from_other_model(model: CheckedModel, estimates: Mapping[str, Any]) -> Lent:
    shared = [parameter for parameter in model.parameters if parameter.name in estimates]
    if not shared:
        raise OptionError(f"that fit has none of this model's parameters: it has {', '.join(estimates)}")
    lent = {p.name: _suited(p, estimates[p.name]) for p in shared}
    kept = [p.name for p in shared if len(lent[p.name]) < len(p.elements)]
    note = f"Not taken whole from the other fit, being fixed here or of another size or range: {', '.join(kept)}."
    missing = [p.name for p in model.parameters if p.name not in estimates and not p.fixed]
    doubt = f"the other fit has no {', '.join(missing)}, so the model's own starting values are used for those"
    values = {name: x for own in lent.values() for name, x in own.items()}
    return Lent(values, (note,) * bool(kept), (doubt,) * bool(missing))


def _of_fit(model: Model, result: Mapping[str, Any], text: str | None, constants: Mapping[str, float] | None) -> Lent:
    """A fit of the very same text lends everything, what it held fixed too."""
    lent = Lent(result["estimates"]) if text == model.text else _from_other_model(model.checked, result["estimates"])
    note = "Of that posterior only the estimates are used; give its run in the model's place to draw from it."
    doubts = [*lent.doubts, *doubts_about(result)]
    if unset := [f"{name}={x:g}" for name, x in (constants or {}).items() if name not in model.constants]:
        doubts.append(f"the fit that gave these values had --set {', '.join(unset)}, and this model has not")
    notes = (*lent.notes, *[note] * ("posterior" in result))
    return Lent(lent.values, notes, tuple(doubts), result.get("method") == "pooled")


def _lent(model: Model, params: Any) -> Lent:
    if isinstance(params, Lent):
        return params
    if params is None or hasattr(params, "items"):
        return Lent(dict(params.items()) if params is not None else {})
    if hasattr(params, "estimates"):
        return _of_fit(model, params.summary(), params.model.text, params.model.constants)
    if not isinstance(params, str) and not hasattr(params, "__fspath__"):
        raise OptionError(f"params takes a mapping, a fit, a JSON file or a run folder, not {type(params).__name__}")
    path = Path(params)
    path = path / runs.CHECKPOINT if runs.is_unfinished(path) else path
    if path.is_dir() or (path.name == runs.RECORD and "format" in runs.read_json(path)):
        record = runs.read_record(folder := path if path.is_dir() else path.parent)
        text = runs.read_text(runs.intact(folder, record, runs.MODEL)) if (folder / runs.MODEL).exists() else None
        return _of_fit(model, record["result"], text, record["settings"]["constants"])
    if isinstance((content := runs.read_json(path)).get("estimates"), dict):
        return _of_fit(model, {"converged": "identity" not in content} | runs.read_sealed(path), None, None)
    return Lent(content)


def lend(model: Model, params: Any) -> Lent:
    without_init = tuple(p.name for p in model.checked.parameters if p.drawn or p.recurrent)
    return _lent(model, params)._replace(without_init=without_init)
