"""Chooses among models: covariate effects by stepwise tests, and constants and options by held-out likelihood."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from pkdsl.analysis.covariate_effects import FORMS, candidates, with_effects
from pkdsl.analysis.covariate_search import Stepwise
from pkdsl.analysis.space import TUNABLE, Range, Space, Tunable, read_space, split_choice
from pkdsl.analysis.tuning import Task, Tuner, trial_fit
from pkdsl.api import runs
from pkdsl.api.diagnostics import Names, quietly
from pkdsl.api.fit import Fit
from pkdsl.api.model import Model, Parameters
from pkdsl.api.outcomes import Selection
from pkdsl.api.results import TABLES, check_file, write_whole
from pkdsl.engine.settings import SolverSettings
from pkdsl.errors import ModelError, OptionError, SolveError
from pkdsl.estimate.options import FitOptions, at_least, name_list, one_of, probability
from pkdsl.estimate.setup import Setup
from pkdsl.files import PathLike
from pkdsl.jobs import Job, workers_for
from pkdsl.report import batch_text
from pkdsl.stats.domains import Domains, check_fixable, has_free_network

SEARCHES = ("hyperband", "random", "grid")
_TRIALS, _BUDGET, _FOLDS = 30, 81, 5


def still_needed(model: Model, fix: Sequence[str], with_params: bool) -> list[str]:
    """A warning of the options that a chosen model's text does not hold, if there are any."""
    needed = [f"--set {name}={x:g}" for name, x in model.constants.items()] + [f"--data '{x}'" for x in model.data]
    needed += [f"--fix {','.join(fix)}" + " and its --params" * with_params] * bool(fix)
    return [f"the chosen model still needs {' '.join(needed)}"] * bool(needed)


def covsearch(
    model: Model,
    data: Any,
    *,
    parameters: Names = (),
    covariates: Names = (),
    categorical: Names = (),
    forms: Names = FORMS,
    forward: float = 0.01,
    backward: float = 0.001,
    method: str | None = None,
    params: Parameters = None,
    fix: Names = (),
    out: PathLike | None = None,
    table: PathLike | None = None,
    overwrite: bool = False,
    cluster: Any = None,
    progress: Callable[[str], None] | None = None,
    **solver: Any,
) -> Selection:
    probability("forward", forward)
    probability("backward", backward)
    check_file(out, (".pkm",), overwrite)
    check_file(table, TABLES, overwrite)
    options, settings = FitOptions(method, tuple(name_list(fix)), se=False), SolverSettings.of(solver)
    check_fixable(model.checked.parameters, options.fix)
    if options.method in ("saem", "adam") or has_free_network(model.checked.parameters, options.fix):
        raise OptionError("covsearch tests differences between exact optima, which saem, adam and free networks lack")
    named = [name_list(names) for names in (parameters, covariates, categorical)]
    shapes = list(dict.fromkeys(one_of("form", form, FORMS) for form in name_list(forms)))
    if not (named[0] and (named[1] or named[2]) and shapes):
        raise OptionError("say what to search, as in --parameters CL,Vc --covariates WT,SEX")
    effects = candidates(model.text, model.checked, model._read(data, "required"), named[0], named[1], named[2], shapes)

    def model_of(text: str) -> Model:
        return Model(text, model.name, model.constants, model.data)

    try:
        whole = model_of(with_effects(model.text, effects, {}))
    except ModelError as error:
        raise OptionError(f"with these effects written in, the model is not valid:\n{error}") from None
    start = Domains(whole.checked.parameters).with_values(model.values_from(params).values, interior=True)
    setup = Setup(whole.checked, whole._read(data, "required"), settings, start, frozenset(options.fix), options)
    with quietly(), workers_for(setup.identity, cluster, settings.threads, progress) as workers:
        search = Stepwise(setup, effects, workers)
        search.run(forward, backward)
        chosen = model_of(with_effects(model.text, search.chosen, search.estimates))
        values = {name: search.estimates[name] for p in chosen.checked.parameters for name in p.elements}
        fit = chosen.fit(data, params=values, method=method, fix=options.fix, **solver)
    summary = {
        "selected": [
            {key: getattr(e, key) for key in ("parameter", "covariate", "form", "factor")} for e in search.chosen
        ],
        "base_ofv": search.base_ofv,
        "ofv": fit.ofv,
        "forward": forward,
        "backward": backward,
        "steps": search.steps,
        "model": chosen.text,
        "out": out and str(out),
        "warnings": search.warnings + still_needed(model, options.fix, params is not None),
    }
    selection = Selection(fit, summary, search.steps, batch_text.covsearch_text)
    if out is not None:
        steps = "".join(f"# {line}".rstrip() + "\n" for line in batch_text.steps_text(selection.summary()).splitlines())
        write_whole(out, f"{chosen.text.rstrip()}\n\n{steps}".encode())
    selection.save(table, overwrite=overwrite)
    return selection


@dataclass(frozen=True)
class Search:
    """The options of `tune` that are the same for every kind of model. `folds` is 0 with validation data."""

    space: Space
    search: str | None = None
    trials: int | None = None
    budget: int | None = None
    folds: int = 0
    seed: int = 0
    out: PathLike | None = None
    table: PathLike | None = None
    overwrite: bool = False
    cluster: Any = None
    progress: Callable[[str], None] | None = None

    @classmethod
    def of(
        cls, space: Any, tunable: Tunable, validated: bool, options: dict[str, Any]
    ) -> tuple[Search, dict[str, Any]]:
        """And the options that are not its own."""
        own = {field.name: options[field.name] for field in fields(cls) if options.get(field.name) is not None}
        for name, least in (("trials", 1), ("budget", 3), ("folds", 2)):
            at_least(name, own.get(name), least)
        if validated and "folds" in own:
            raise OptionError("give validation data or a number of folds, not both")
        own.setdefault("folds", 0 if validated else _FOLDS)
        search = cls(read_space(space, tunable), **own)
        check_file(search.table, TABLES, search.overwrite)
        if search.out is not None:
            runs.check_destination(Path(search.out), search.overwrite)
        if (search.trials and search.kind != "random") or (search.budget and search.kind != "hyperband"):
            raise OptionError("trials is for the random search, and budget for hyperband")
        if search.kind == "hyperband" and "max_iterations" in search.space:
            raise OptionError("hyperband sets the iterations itself, up to its budget")
        return search, {name: value for name, value in options.items() if name not in cls.__dataclass_fields__}

    @property
    def kind(self) -> str:
        ranged = any(isinstance(own, Range) for own in self.space.values())
        usual = "hyperband" if self.budget else "random" if self.trials or ranged else "grid"
        return one_of("search", self.search or usual, SEARCHES)

    @property
    def first_choice(self) -> dict[str, Any]:
        return {name: own[0] for name, own in self.space.items()}

    @property
    def destination(self) -> dict[str, Any]:
        """For the last fit."""
        return {"out": self.out, "overwrite": self.overwrite, "progress": self.progress}

    def run(
        self, job: Job, task: Any, identity: object, size: int, threads: int | None
    ) -> tuple[list, dict, list[str]]:
        """The trials, the best of them, and any warnings."""
        if self.folds > size:
            raise OptionError(f"{self.folds} folds need as many subjects, and there are {size}")
        with quietly(), workers_for(identity, self.cluster, threads, self.progress) as workers:
            tuner = Tuner(job, task, self.folds, self.seed, self.space, workers)
            if self.kind == "grid":
                tuner.grid()
            elif self.kind == "random":
                tuner.random(self.trials or _TRIALS)
            else:
                tuner.hyperband(self.budget or _BUDGET)
        errors = [row["error"] for row in tuner.rows if row["error"]]
        if math.isinf((best := min(tuner.rows, key=lambda row: row["loss"]))["loss"]):
            raise SolveError(f"every trial failed; the first with: {(errors or ['no finite likelihood'])[0]}")
        failed = f"{len(errors)} of {len(tuner.rows)} trials failed; the first with: "
        return tuner.rows, best, [failed + error for error in errors[:1]]

    def selection(self, fit: Fit, trials: list, best: dict, warnings: list[str], **more: Any) -> Selection:
        summary = {"search": self.kind, "folds": self.folds or None, "best": best["values"], "loss": best["loss"]}
        summary |= more | {"trials": trials, "out": self.out and str(self.out), "warnings": warnings}
        rows = [
            {"trial": row["trial"], **row["values"]} | {k: row.get(k) for k in best if k != "values"} for row in trials
        ]
        selection = Selection(fit, summary, rows, batch_text.tune_text)
        selection.save(self.table, overwrite=self.overwrite)
        return selection


def tune(
    model: Model,
    data: Any,
    space: Mapping[str, Any],
    *,
    validation: Any = None,
    method: str | None = None,
    fix: Names = (),
    **others: Any,
) -> Selection:
    search, solver = Search.of(space, TUNABLE, validation is not None, others)
    options, settings = FitOptions(method, tuple(name_list(fix)), se=False, seed=search.seed), SolverSettings.of(solver)
    check_fixable(model.checked.parameters, options.fix)
    if held := [name for name in model.values_from(None).untrained if name in options.fix]:
        raise OptionError(f"a fixed network needs its weights, and the model's text has none for {held[0]}")

    def at(choice: Mapping[str, Any]) -> tuple[Model, dict[str, Any]]:
        constants, own = split_choice(choice)
        replace(options, **own)
        return Model(model.text, model.name, model.constants | constants, model.data), own

    at(search.first_choice)  # a misspelt name is told before the work
    population = model._read(data, "required")
    held_out = None if validation is None else model._read(validation, "required")
    start = Domains(model.checked.parameters).start
    setup = Setup(model.checked, population, settings, start, frozenset(options.fix), options, held_out)
    task = Task(setup, model.text, model.constants, model.data, search.folds)
    identity = setup.identity, model.text, model.constants, search.folds
    trials, best, warnings = search.run(trial_fit, task, identity, population.size, settings.threads)
    chosen, own = at(best["values"])
    if not has_free_network(chosen.checked.parameters, options.fix):
        held_out = None
    elif search.folds:
        # With no subjects left to stop it, a network trains for as long as suited the folds.
        own["max_iterations"] = max(best["kept"], 1)
        warnings.append(f"the last fit stops after {own['max_iterations']} iterations on purpose, as the folds did")
    own = {"method": method, "fix": options.fix, "seed": search.seed, "validation": held_out} | own | solver
    fit = chosen.fit(population, **search.destination, **own)
    if not (best["converged"] or has_free_network(chosen.checked.parameters, options.fix)):
        warnings.append("the best trial had not converged, so the ranking may only reflect speed; raise the budget")
    return search.selection(fit, trials, best, warnings)
