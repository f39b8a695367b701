"""Compares fits, in memory or in run folders."""

from collections.abc import Mapping, Sequence
from typing import Any

from pkdsl.api.fit import Fit
from pkdsl.api.joint_fit import refusal
from pkdsl.api.loading import load_run
from pkdsl.api.model import Model
from pkdsl.api.results import Comparison
from pkdsl.engine.settings import SolverSettings
from pkdsl.errors import OptionError, PkdslError
from pkdsl.estimate.options import at_least
from pkdsl.files import PathLike

type Run = Fit | PathLike


def _named(runs: tuple[Any, ...]) -> dict[str, Run]:
    """A folder goes by its path, and a fit by its folder or its model's file; numbered where that is not enough."""
    if len(runs) == 1 and isinstance(runs[0], Mapping):
        return {str(name): run for name, run in runs[0].items()}
    runs = tuple(runs[0]) if len(runs) == 1 and isinstance(runs[0], list | tuple) else runs
    names = [run._name if isinstance(run, Fit) else str(run) for run in runs]
    return {
        f"{name} ({position})" if names.count(name) > 1 else name: run
        for position, (name, run) in enumerate(zip(names, runs, strict=True), 1)
    }


def _evaluated(name: str, fit: Fit, table: Any, data: str | Sequence[str], seed: int, solver: dict[str, Any]) -> Fit:
    method = {key: fit.settings[key] for key in ("nodes", "samples")} | {"method": fit.method}
    lines = [*fit.model.data, *([data] if isinstance(data, str) else data)]
    model = Model(fit.model.text, fit.model.name, fit.model.constants, lines)
    try:
        return model.fit(table, params=fit, evaluate=True, se=False, seed=seed, **method, **fit._solver | solver)
    except PkdslError as error:
        raise type(error)(f"{name} cannot score the validation data: {error}") from None


def compare(
    *runs: Run | Sequence[Run] | Mapping[str, Run],
    validation: Any = None,
    data: str | Sequence[str] = (),
    seed: int = 0,
    **solver: Any,
) -> Comparison:
    """Takes fits or run folders, or a mapping of names to them, and ranks them if they are comparable.

    `validation` is a table of other subjects, on which each run is evaluated at its estimates. `data` adds or
    replaces lines of `@data` for reading it.
    """
    SolverSettings.of(solver)
    at_least("seed", seed, 0)
    named = _named(runs)
    if wrong := [run for run in named.values() if not isinstance(run, Fit | str) and not hasattr(run, "__fspath__")]:
        raise OptionError(f"compare takes fits and run folders, not {type(wrong[0]).__name__}")
    if len(named) < (2 if validation is None else 1):
        raise OptionError("compare needs at least two runs, or one and validation data")
    if data and validation is None:
        raise OptionError("data is for reading the validation table")
    fits = {name: run if isinstance(run, Fit) else load_run(run) for name, run in named.items()}
    if any(fit.model.checked.joint for fit in fits.values()):
        raise refusal("compare", "`tune` and `predict` score machines on held-out patients")
    from pkdsl.analysis.comparison import comparison
    from pkdsl.analysis.summary import plain

    held_out = None
    if validation is not None:
        held_out = {name: _evaluated(name, fit, validation, data, seed, solver)._study() for name, fit in fits.items()}
    return Comparison(plain(comparison({name: fit._study() for name, fit in fits.items()}, held_out)))
