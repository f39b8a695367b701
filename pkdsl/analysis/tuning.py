"""Searches `@const` values and fit options for the best likelihood on held-out subjects. Optuna proposes them."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from pkdsl.analysis.permutation import fold_members
from pkdsl.analysis.space import Range, Space, split_choice
from pkdsl.data.population import Population
from pkdsl.errors import OptionError
from pkdsl.estimate.refit import refit
from pkdsl.estimate.setup import Setup
from pkdsl.jobs import Failure, Job, Workers
from pkdsl.language import check_text
from pkdsl.stats.domains import Domains

_REDUCTION = 3  # Hyperband's η


class Task(NamedTuple):
    setup: Setup
    text: str
    constants: Mapping[str, float]
    data: Sequence[str]
    folds: int  # 0 where the setup has validation data


def split(population: Population, folds: int, fold: int, seed: int) -> tuple[Population, Population]:
    held = list(fold_members(population.size, folds, seed))[fold]
    return population.subset(np.flatnonzero(~held)), population.subset(np.flatnonzero(held))


def trial_fit(task: Task, item: list[Any]) -> dict[str, Any]:
    (choice, iterations, fold), setup = item, task.setup
    constants, options = split_choice(choice)
    model = check_text(task.text, filename="the model", constants={**task.constants, **constants}, data=task.data)
    if (model.data, model.covariates, len(model.states)) != (
        setup.model.data,
        setup.model.covariates,
        len(setup.model.states),
    ):
        raise OptionError("a constant that changes how the data are read cannot be tuned")
    chosen = replace(setup.options, **options | ({"max_iterations": iterations} if iterations else {}))
    setup = replace(setup, model=model, start=Domains(model.parameters).start, options=chosen)
    if task.folds:
        training, validation = split(setup.population, task.folds, fold, task.setup.options.seed)
        setup = replace(setup, population=training, validation=validation)
    return {name: value for name, value in refit(setup).items() if name != "natural"}


def brackets(most: int) -> Iterator[list[tuple[int, int]]]:
    """Hyperband's (Li and others 2018): for each of its rungs, how many trials, and of how many iterations."""
    deepest = int(math.log(most, _REDUCTION) + 1e-9)
    for depth in range(deepest, -1, -1):
        count = math.ceil((deepest + 1) * _REDUCTION**depth / (depth + 1))
        yield [(count // _REDUCTION**k, round(most / _REDUCTION ** (depth - k))) for k in range(depth + 1)]


class Tuner:
    """Trials are proposed and scored in whole batches, so that the result is the same on any number of workers."""

    def __init__(self, job: Job, task: Any, folds: int, seed: int, space: Space, workers: Workers) -> None:
        """`job` fits one [choice, iterations, fold] of `task`, and gives what `trial_fit` does."""
        self.job, self.task, self.folds, self.seed, self.space, self.workers = job, task, folds, seed, space, workers
        self.rows: list[dict[str, Any]] = []

    def _score(self, choices: Mapping[int, dict[str, Any]], iterations: int | None, label: str) -> dict[int, float]:
        folds = range(self.folds or 1)
        items = [[choice, iterations, fold] for choice in choices.values() for fold in folds]
        results, losses = iter(self.workers.map(self.job, self.task, items, label)), {}
        for number, choice in choices.items():
            fits = [next(results) for _ in folds]
            error = next((fit.message for fit in fits if isinstance(fit, Failure)), None)
            loss = math.inf if error else -sum(fit["validation"] for fit in fits)
            losses[number] = loss if math.isfinite(loss) else math.inf
            kept = None if error else int(np.median([fit["kept"] for fit in fits]))
            own = {"iterations": iterations, "loss": losses[number], "kept": kept, "error": error}
            own["converged"] = not error and all(fit["converged"] for fit in fits)
            for name in {} if error else fits[0].get("scores", {}):
                own[f"held_out_{name}"] = float(np.mean([fit["scores"][name] for fit in fits]))
            self.rows.append({"trial": number + 1, "values": choice} | own)
        return losses

    def _study(self, sampler: Callable[[Any], Any]) -> tuple[Any, dict[str, Any]]:
        try:
            import optuna
        except ImportError:
            raise OptionError("this search needs Optuna: install pkdsl with its extra [tune]") from None
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        kinds = optuna.distributions

        def distribution(own: Range | list[Any]) -> Any:
            if not isinstance(own, Range):
                return kinds.CategoricalDistribution(own)
            kind: Any = kinds.IntDistribution if own.whole else kinds.FloatDistribution
            return kind(own.low, own.high, log=own.log)

        study = optuna.create_study(sampler=sampler(optuna.samplers)(seed=self.seed))
        return study, {name: distribution(own) for name, own in self.space.items()}

    def grid(self) -> None:
        if ranges := [name for name, own in self.space.items() if isinstance(own, Range)]:
            raise OptionError(f"a grid needs a list of values for {ranges[0]}, not a range")
        points = itertools.product(*self.space.values())
        self._score(dict(enumerate(dict(zip(self.space, point, strict=True)) for point in points)), None, "trials")

    def random(self, count: int) -> None:
        study, space = self._study(lambda samplers: samplers.RandomSampler)
        self._score({number: study.ask(space).params for number in range(count)}, None, "trials")

    def hyperband(self, most: int) -> None:
        study, space = self._study(lambda samplers: samplers.TPESampler)
        for position, rungs in enumerate(plan := list(brackets(most)), 1):
            choices = {trial.number: trial.params for trial in (study.ask(space) for _ in range(rungs[0][0]))}
            losses: dict[int, float] = dict.fromkeys(choices, 0.0)
            alive = list(choices)
            for count, iterations in rungs:
                alive = sorted(alive, key=losses.__getitem__)[:count]
                label = f"bracket {position} of {len(plan)}, {iterations} iterations"
                losses |= self._score({number: choices[number] for number in alive}, iterations, label)
            for number, loss in losses.items():
                study.tell(number, loss)
