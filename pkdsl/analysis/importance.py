"""The jobs of `importance`: each scores one set of subjects, after a fit to the others if it is a fold."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pkdsl.analysis.permutation import Rises, fold_members, pair_rises
from pkdsl.analysis.tuning import split
from pkdsl.data.population import Flags, Floats, Ints, Population
from pkdsl.errors import SolveError
from pkdsl.estimate.driver import Fitter
from pkdsl.estimate.options import FitOptions
from pkdsl.estimate.refit import refit
from pkdsl.estimate.setup import Setup
from pkdsl.joint.inference import Beliefs
from pkdsl.joint.options import TrainingOptions
from pkdsl.joint.trained import Trained
from pkdsl.joint.training import train
from pkdsl.stats.domains import Domains

_EXACT_METHODS = ("pooled", "fo", "foce", "focei", "laplace", "agq")


class Design(NamedTuple):
    folds: int  # 0 scores the subjects as they are
    repeats: int
    seed: int


class Covariates(NamedTuple):
    setup: Setup  # with the subjects to score
    estimates: Floats
    columns: dict[str, list[int]]  # each covariate's readings, among the records' covariates
    design: Design


class Cells(NamedTuple):
    trained: Trained
    options: TrainingOptions
    codes: Floats
    chosen: Flags
    given: Flags | None  # with these, only the loss of the other cells counts
    design: Design


def _donated(population: Population, readings: list[int], donors: Ints) -> Population:
    """A covariate that changes is taken from the donor's latest record, at the same time since the first."""
    records, offsets = population.records, population.offsets
    covariates, steps = records.covariates.copy(), np.diff(records.time, prepend=0).clip(0)
    # A clock that runs on where a new period restarts time.
    clock = np.cumsum(steps) - np.cumsum(steps)[offsets[:-1]][population.subject_of_record]
    for subject in np.flatnonzero(donors != np.arange(len(donors))):
        own, other = (slice(offsets[index], offsets[index + 1]) for index in (subject, donors[subject]))
        latest = np.searchsorted(clock[other], clock[own] + 1e-6, side="right") - 1
        covariates[own, readings] = records.covariates[other][latest][:, readings]
    return replace(population, records=replace(records, covariates=covariates))


def covariate_rises(task: Covariates, fold: int) -> dict[str, Rises]:
    setup, natural, (folds, repeats, seed) = task.setup, task.estimates, task.design
    population = setup.population
    if folds:
        training, population = split(population, folds, fold, seed)
        natural = np.array(refit(replace(setup, population=training))["natural"])
    method = setup.options.method if setup.options.method in _EXACT_METHODS else None
    options = FitOptions(method, evaluate=True, se=False, seed=seed, nodes=setup.options.nodes)
    fixed = frozenset(
        Domains(setup.model.parameters).on_bounds(natural) | {p.name for p in setup.model.parameters if p.layers}
    )

    def rises(name: str) -> Rises:
        def losses(donors: Ints) -> Floats:
            swapped = replace(setup, population=_donated(population, task.columns[name], donors))
            try:
                return (
                    Fitter(replace(swapped, start=natural, fixed=fixed).problem(), options, lambda _: None).run().losses
                )
            except SolveError as error:
                raise SolveError(f"the model cannot be evaluated once subjects swap {name}: {error}") from None

        return pair_rises(losses, np.ones(population.size, bool), repeats, np.random.default_rng([seed, 26, fold]))

    return {name: rises(name) for name in task.columns}


def cell_rises(task: Cells, fold: int) -> dict[str, Rises]:
    """The free energy rises by as much as the log probability of the cell, given the others, falls."""
    trained, codes, (folds, repeats, seed) = task.trained, task.codes, task.design
    coding = trained.coding
    if folds:
        held = list(fold_members(len(codes), folds, seed))[fold]
        trained, codes = (
            Trained(coding, train(coding.units, coding.joint.hidden, codes[~held], task.options)),
            codes[held],
        )

    def beliefs(codes: Floats) -> Beliefs:
        return trained.inference(codes, seed).left_out(codes)

    joint, given = beliefs(codes), task.given is not None and beliefs(np.where(task.given, codes, np.nan))

    def rises(cell: int) -> Rises:
        def losses(donors: Ints) -> Floats:
            return (given.at(cell, codes[donors, cell]) if given else 0) - joint.at(cell, codes[donors, cell])

        return pair_rises(losses, ~np.isnan(codes[:, cell]), repeats, np.random.default_rng([seed, 26, fold]))

    return {coding.names[cell]: rises(cell) for cell in coding.listed_order if task.chosen[cell]}
