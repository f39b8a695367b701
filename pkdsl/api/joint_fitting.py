"""Joins the pieces of a joint model's fit, and of its tuning."""

import time
from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from pkdsl.analysis.joint_rows import answer_table, steady_columns
from pkdsl.analysis.permutation import fold_members
from pkdsl.analysis.space import JOINT_TUNABLE, split_choice
from pkdsl.analysis.summary import plain
from pkdsl.api.joint_fit import JointFit
from pkdsl.api.outcomes import Selection
from pkdsl.api.searching import Search
from pkdsl.data.patients import Patients
from pkdsl.data.population import Floats
from pkdsl.errors import DataError, OptionError
from pkdsl.estimate.options import one_of
from pkdsl.joint import compiled, monitors
from pkdsl.joint.coding import Coding
from pkdsl.joint.fitting import fit_machine
from pkdsl.joint.options import TrainingOptions
from pkdsl.joint.trained import Trained
from pkdsl.joint.training import train

if TYPE_CHECKING:
    from pkdsl.api.joint_model import JointModel

_FEWEST_PATIENTS = 5
# The score of each loss, and the sign that makes more of it better.
_LOSSES = {"pseudo-likelihood": ("pseudo_likelihood", 1), "reconstruction": ("reconstruction_error", -1)}


def _coded(model: JointModel, patients: Patients, held_out: Patients | None) -> tuple[Coding, Floats, Floats | None]:
    if patients.size < _FEWEST_PATIENTS:
        raise DataError(f"A machine needs at least {_FEWEST_PATIENTS} patients, and the table has {patients.size}.")
    coding = Coding.of(model.joint, patients)
    validation = coding.codes(coding.values(held_out)) if held_out else None
    if validation is not None and np.isnan(validation).all():
        raise DataError("The validation table has no value of the model's variables.")
    return coding, coding.codes(coding.values(patients)), validation


def fit(
    model: JointModel,
    patients: Patients,
    held_out: Patients | None,
    options: TrainingOptions,
    progress: Callable[[str], None],
    threads: int | None,
    started: float,
) -> JointFit:
    (coding, codes, validation), compiling = _coded(model, patients, held_out), compiled.seconds()
    training = fit_machine(coding.units, model.joint.hidden, codes, options, validation, progress, threads)
    trained = Trained(coding, training.machine)
    inference = trained.inference(codes, options.seed)
    beliefs = inference.left_out(codes)
    table, described = answer_table(coding, patients, beliefs), coding.describe(patients)
    individuals = {"ID": patients.ids, "N": (~np.isnan(codes)).sum(1), "FREE_ENERGY": inference.free_energy(codes)}
    logs = beliefs.of(codes)
    individuals["PSEUDO_LIKELIHOOD"] = np.nansum(logs, 1) / np.maximum(individuals["N"], 1)
    warnings = [
        *model.checked.warnings,
        *trained.warnings(inference, patients),
        *((*held_out.warnings, *coding.strays(held_out)) if held_out else ()),
    ]
    warnings += [*filter(None, [training.unfinished]), *monitors.doubts(training.history)]
    total, compiling = time.perf_counter() - started, compiled.seconds() - compiling
    gap = training.history.get("FREE_ENERGY_GAP")
    summary = {
        "method": options.method,
        "converged": training.unfinished is None,
        "ofv": None,
        "loglikelihood": None,
        "n_subjects": patients.size,
        "n_observations": described["observations"],
        "n_missing": described["missing"],
        "visible_units": coding.units.size,
        "hidden_units": model.joint.hidden,
        "iterations": training.options.epochs,
        "training": asdict(training.options),
        "scores": monitors.summarised(inference, codes, logs, individuals["FREE_ENERGY"]),
        "validation": training.validation and training.validation | {"refitted": held_out is None},
        "free_energy_gap": None if gap is None else {"first": gap[0], "last": gap[-1]},
        "visits": coding.visits,
        "cells": [{"name": name, **cell._asdict()} for name, cell in zip(coding.names, coding.cells, strict=True)],
        "estimates": trained.estimates,
        "standard_errors": {},
        "notes": patients.notes,
        "warnings": warnings,
        "seconds": {"compile": compiling, "estimate": total - compiling, "covariance": 0.0, "total": total},
    }
    settings = asdict(options) | {"constants": model.constants, "data": model.data, "steady": steady_columns(patients)}
    tables = {"table": table, "individuals": individuals, "history": training.history}
    return JointFit(model, plain(summary), plain(settings), lambda: patients, tables.__getitem__)


class _Task(NamedTuple):
    model: JointModel
    coding: Coding
    codes: Floats
    validation: Floats | None
    options: TrainingOptions
    folds: int
    loss: str


def _at(model: JointModel, options: TrainingOptions, choice: Mapping[str, Any]) -> tuple[JointModel, TrainingOptions]:
    constants, own = split_choice(choice, JOINT_TUNABLE)
    chosen = type(model)(model.text, model.name, model.constants | constants, model.data)
    if (replace(chosen.joint, hidden=0), chosen.checked.data) != (replace(model.joint, hidden=0), model.checked.data):
        raise OptionError("a constant that changes how the data are read cannot be tuned")
    return chosen, replace(options, **{name.replace("max_iterations", "epochs"): value for name, value in own.items()})


def _trial(task: _Task, item: list[Any]) -> dict[str, Any]:
    (choice, epochs, fold), codes, held_out = item, task.codes, task.validation
    model, options = _at(task.model, task.options, choice)
    # Defaults are those of the whole table, so that the last fit trains as the folds did.
    options = replace(options, epochs=epochs or options.epochs).for_size(len(codes), model.joint.hidden)
    if held_out is None:
        held = list(fold_members(len(codes), task.folds, task.options.seed))[fold]
        codes, held_out = codes[~held], codes[held]
    trained = Trained(task.coding, train(task.coding.units, model.joint.hidden, codes, options))
    scores, (name, sign) = monitors.scores(trained.inference(held_out, options.seed), held_out), _LOSSES[task.loss]
    shown = {key: float(scores[key]) for key in ("pseudo_likelihood", "reconstruction_error", "free_energy")}
    total = sign * shown[name] * int((~np.isnan(held_out)).sum())
    return {"validation": total, "kept": options.epochs, "converged": True, "scores": shown}


def tune(
    model: JointModel,
    data: Any,
    space: Mapping[str, Any],
    *,
    loss: str = "pseudo-likelihood",
    validation: Any = None,
    **options: Any,
) -> Selection:
    search, rest = Search.of(space, JOINT_TUNABLE, validation is not None, options)
    chosen, loss = TrainingOptions.of(rest | {"seed": search.seed}, "tune"), one_of("loss", loss, _LOSSES)
    if search.kind == "hyperband" and (chosen.epochs or "epochs" in search.space):
        raise OptionError("hyperband sets the epochs itself, up to its budget")
    _at(model, chosen, search.first_choice)  # a misspelt name is told before the work
    patients = model._patients(data)
    held_out = None if validation is None else model._patients(validation, patients.visits)
    coding, codes, held_codes = _coded(model, patients, held_out)
    task = _Task(model, coding, codes, held_codes, chosen, search.folds, loss)
    tables = [own.tobytes() for own in (codes, held_codes) if own is not None]
    identity = model.text, model.constants, chosen, search.folds, loss, tables
    rows, best, warnings = search.run(_trial, task, identity, patients.size, rest.get("threads"))
    model, chosen = _at(model, chosen, best["values"])
    chosen = replace(chosen, epochs=best["kept"]).for_size(patients.size, model.joint.hidden)
    fitted = model.fit(patients, validation=held_out, **search.destination, **asdict(chosen))
    return search.selection(fitted, rows, best, warnings, criterion=loss)
