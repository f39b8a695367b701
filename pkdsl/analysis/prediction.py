"""Predictions for subjects given their own observations, with their uncertainty and that of a new observation."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pkdsl.analysis.excursions import find_excursions, run_text
from pkdsl.analysis.simulation import draw_outputs, replacing_columns
from pkdsl.data.population import Columns, Flags, Floats, Ints
from pkdsl.engine.runner import Runner, unsolved
from pkdsl.engine.tasks import Values
from pkdsl.errors import SolveError
from pkdsl.estimate.importance import conditional_draws, even
from pkdsl.estimate.methods import approximate_method, objective_for
from pkdsl.estimate.objective import Evaluation
from pkdsl.estimate.posterior.draws import spread_over, values_at_draws
from pkdsl.stats.functions import special
from pkdsl.stats.observation import Observation

_DRAWS, _FEWEST_DRAWS, _MOST_NUMBERS = 4000, 200, 20_000_000
_PROPOSALS = 1000  # of a subject's effects
# Draws from a posterior at which each subject's effects are inferred: the most, and the fewest for many subjects.
_POINTS, _FEWEST_POINTS, _JOBS = 1000, 200, 10_000
_ERROR_NODES = 200
_KINDS = (
    "PRED",
    "IPRED",
    "LOWER",
    "UPPER",
    "NEW_MEAN",
    "NEW_SD",
    "IPRED_MEAN",
    "IPRED_SD",
    "IPRED_LOWER",
    "IPRED_UPPER",
)
_RUNS_SHOWN = 5
# Forecasts share their subject's unknown effects, so they leave a band together. Only this one makes a run of them.
_FORECAST_LEVEL = 0.999


class Band(NamedTuple):
    level: float
    clustering: float
    sustained: int | None  # the fewest observations of a sustained run
    forecast: Flags  # by observation: whether it is unknown to the prediction


@dataclass
class _Predictor:
    at: Evaluation
    runner: Runner
    posterior: Floats | None  # [chain, draw, element]
    level: float
    rng: np.random.Generator
    unknown: float = 0.0  # the largest share of one row's draws that could not be solved

    def __post_init__(self) -> None:
        self.program, self.warnings = self.runner.program, []
        self.names = tuple(dict.fromkeys(self.program.arguments + self.program.derived))

    def values(self, effects: Floats, whose: str) -> Columns:
        """At the estimates."""
        everyone = self.at.problem.everyone
        inputs = self.at.problem.inputs(self.at.point, everyone, effects)
        outcome = self.runner.run(Values(self.names), everyone, inputs, keep_values=True)
        failures = self.runner.failures(everyone, outcome.status, outcome.row)
        if whose == "IPRED" and failures and np.isnan(outcome.values).all():
            raise unsolved(failures)
        self.warnings += [f"{whose} is empty from {failure}" for failure in failures]
        return dict(zip(self.names, outcome.values.T, strict=True))

    def _effects_at(self, points: Floats, subjects: Ints) -> Floats:
        """[draw, subject, effect]. A subject's own data inform its effects, and leave the parameters as they are."""
        problem, parts = self.at.problem.on(subjects), []
        objective = objective_for(approximate_method(self.program), problem)
        centre = objective.from_effects(problem.origin, self.at.effects[subjects])
        each, proposals = _DRAWS // len(points), 8 * (2 + problem.effects)
        for natural in points:
            try:
                at = objective.at(problem.at(problem.domains.to_free(natural), exactly=natural), centre)
                draws = conditional_draws(at, problem.everyone, proposals, self.rng, even)
                parts.append(draws.resample(each, self.rng))
            except SolveError, np.linalg.LinAlgError:
                parts.append(np.full((len(subjects), each, problem.effects), np.nan))
        return np.concatenate(parts, 1).swapaxes(0, 1)

    def _values_at_estimates(self, subjects: Ints) -> Columns:
        """[draw, row]. Each proposal is solved once, however often it is picked."""
        draws, natural = conditional_draws(self.at, subjects, _PROPOSALS, self.rng, even), self.at.point.natural
        arguments = (np.broadcast_to(natural, (_PROPOSALS, len(natural))), draws.effects.swapaxes(0, 1), subjects)
        picks = np.repeat(draws.picks(_DRAWS, self.rng), self.runner.output_counts[subjects], 0).T
        values = values_at_draws(self.runner, self.program.arguments, *arguments)
        return {name: np.take_along_axis(own, picks, 0) for name, own in values.items()}

    def _draws(self, subjects: Ints) -> tuple[Floats, Floats, int]:
        """From the posterior: the parameters, the effects, and how many draws in a row share their parameters."""
        assert self.posterior is not None
        if self.at.integrated:
            points = spread_over(self.posterior, int(np.clip(_JOBS // self.at.problem.size, _FEWEST_POINTS, _POINTS)))
            each = _DRAWS // len(points)
            return np.repeat(points, each, 0), self._effects_at(points, subjects), each
        wanted = max(self.posterior[..., 0].size, _DRAWS // 4)
        count = min(wanted, _DRAWS, max(_MOST_NUMBERS // max(int(self.runner.output_counts.sum()), 1), _FEWEST_DRAWS))
        return spread_over(self.posterior, count), np.zeros((count, len(subjects), self.at.problem.effects)), 1

    def _described(self, draws: Floats, *kinds: str) -> Columns:
        """The mean, SD, limits and wider limits of [draw, row]."""
        draws, rows = np.sort(draws, axis=0), np.arange(draws.shape[1])
        # Draws that fail are often the most toxic ones, so each end allows for all of them lying beyond it.
        unknown, tail = np.isnan(draws).sum(0), int((1 - self.level) / 2 * len(draws))
        self.unknown = max(self.unknown, unknown.max(initial=0) / len(draws))
        solved = ~np.isnan(draws) | (unknown > tail)
        moments = [draws.mean(0, where=solved), draws.std(0, where=solved)]
        ends = np.where(unknown > tail, np.nan, [draws[np.maximum(tail - unknown, 0), rows], draws[-1 - tail]])
        far = min(int((1 - _FORECAST_LEVEL) / 2 * len(draws)), tail)
        return dict(zip(kinds, [*moments, *ends, draws[far], draws[-1 - far]], strict=False))

    def _centres(self, values: Columns, output: str, shape: tuple[int, ...]) -> tuple[Observation, Floats]:
        observation = Observation.of(self.program.outputs[output], values.__getitem__)
        return observation, np.broadcast_to(observation.family.prediction(), shape)

    def sampled(self, subjects: Ints) -> dict[str, Columns]:
        """By output and kind. With a posterior, under "" are the means of the model's own names."""
        if self.posterior is None:
            values = typical = self._values_at_estimates(subjects)
            count, step = _DRAWS, 1
        else:
            natural, effects, step = self._draws(subjects)
            values = typical = values_at_draws(self.runner, self.names, natural, effects, subjects)
            count = len(natural)
            if self.at.integrated:
                typical = values_at_draws(
                    self.runner, self.names, natural[::step], np.zeros_like(effects[::step]), subjects
                )
        shape = (count, self.runner.output_counts[subjects].sum())
        # Errors spread evenly along the sorted predictions, by the golden ratio, add next to no Monte Carlo noise.
        z, found = special().ndtri((np.arange(count) + 0.5) * (5**0.5 - 1) / 2 % 1), {}
        for output in self.program.observed:
            (observation, centres), errors = self._centres(values, output, shape), np.empty(shape)
            np.put_along_axis(errors, np.argsort(centres, axis=0), z[:, None], axis=0)
            found[output] = self._described(
                observation.quantile(errors), "NEW_MEAN", "NEW_SD", "LOWER", "UPPER", "low", "high"
            )
            found[output] |= self._described(centres, "IPRED_MEAN", "IPRED_SD", "IPRED_LOWER", "IPRED_UPPER")
            if self.posterior is not None:
                at_zero = self._centres(typical, output, (shape[0] // step, shape[1]))[1]
                found[output] |= {"IPRED": found[output]["IPRED_MEAN"], "PRED": _mean(at_zero)}
        derived = () if self.posterior is None else self.program.derived
        return found | {"": {name: _mean(values[name]) for name in derived}}

    def exact(self, values: Columns, size: int) -> dict[str, Columns]:
        """With known parameters and no random effects, the residual error is all there is."""
        nodes, weights = np.linspace(-6, 6, _ERROR_NODES), np.exp(-0.5 * np.linspace(-6, 6, _ERROR_NODES) ** 2)
        found = {}
        for output in self.program.observed:
            observation, centre = self._centres(values, output, (size,))
            ends = [observation.quantile(np.full(size, special().ndtri((1 + s * self.level) / 2))) for s in (-1, 1)]
            moments = np.zeros((2, size))
            for z, weight in zip(nodes, weights / weights.sum(), strict=True):
                moments += weight * (observation.quantile(np.full(size, z)) - centre) ** np.array([[1], [2]])
            new = [centre + moments[0], np.sqrt((moments[1] - moments[0] ** 2).clip(0))]
            found[output] = dict(zip(_KINDS[2:], [*ends, *new, centre, 0.0 * centre, centre, centre], strict=True))
        return found


def _mean(draws: Floats) -> Floats:
    return np.nansum(draws, 0) / (~np.isnan(draws)).sum(0)


def _by_output(predictor: _Predictor, typical: Columns, own: Columns) -> dict[str, Columns]:
    at, runner, program = predictor.at, predictor.runner, predictor.program
    size = int(runner.output_counts.sum())
    found: dict[str, Columns] = defaultdict(dict, {"": {name: own[name] for name in program.derived}})
    for kind, values in (("PRED", typical), ("IPRED", own)):
        for output, predictions in draw_outputs(runner, values, size, None, program.observed).items():
            found[output][kind] = predictions
    if at.integrated:
        # Larger groups with a posterior, since each has its modes found at every draw of the parameters.
        budget = _MOST_NUMBERS // (20 if predictor.posterior is None else 2)
        count = min(at.problem.size, 1 + _DRAWS * max(size, 4 * at.problem.size) // budget)
        parts = list(map(predictor.sampled, np.array_split(at.problem.everyone, count)))
    else:
        parts = [predictor.exact(own, size) if predictor.posterior is None else predictor.sampled(at.problem.everyone)]
    for output, kinds in parts[0].items():
        found[output] |= {kind: np.concatenate([part[output][kind] for part in parts]) for kind in kinds}
    return found


def _mark(found: dict[str, Columns], values: Columns, runner: Runner, band: Band) -> list[dict[str, Any]]:
    """Adds OUTSIDE and EXCURSION, and gives the sustained runs."""
    population, program, names = runner.population, runner.program, list(runner.program.outputs)
    observed, size = population.observations, int(runner.output_counts.sum())
    row, bands = (
        (np.cumsum(population.records.sample) - 1)[observed.record],
        np.full((2, 2, len(observed.value)), np.nan),
    )
    owned = {name: observed.output == names.index(name) for name in program.observed if name not in program.cumulative}
    for output, own in owned.items():
        usual = np.array([found[output][end][row[own]] for end in ("LOWER", "UPPER")])
        wide = [found[output][end][row[own]] for end in ("low", "high")] if band.forecast.any() else usual
        limits = np.array([usual, np.where(band.forecast[own], wide, usual)])
        # A value at or beyond a `censored` limit is only known to be there, so a band that reaches it holds it.
        for end, limit in enumerate(Observation.of(program.outputs[output], values.__getitem__).censored or ()):
            sign, edge = 2 * end - 1, np.broadcast_to(limit, size)[row[own]]
            limits[:, end] = np.where(sign * limits[:, end] >= sign * edge, sign * np.inf, limits[:, end])
            limits[:, 1 - end] = sign * np.minimum(sign * limits[:, 1 - end], sign * edge)
        bands[..., own] = limits
    excursions = find_excursions(population, names, bands, band.level, band.clustering, band.sustained)
    for output in program.observed:
        found[output] |= {"OUTSIDE": np.full(size, np.nan), "EXCURSION": np.full(size, "", object)}
        if (own := owned.get(output)) is not None:
            found[output]["OUTSIDE"][row[own]], found[output]["EXCURSION"][row[own]] = (x[own] for x in excursions[:2])
    return excursions.runs


def prediction_table(
    at: Evaluation, runner: Runner, posterior: Floats | None, band: Band, seed: int
) -> tuple[Columns, dict[str, Any]]:
    """With its remarks. `runner` is on the samples of the population that `at` was evaluated on."""
    predictor = _Predictor(at, runner, posterior, band.level, np.random.default_rng(seed))
    population, program, records = runner.population, runner.program, runner.population.records
    typical, own = predictor.values(0.0 * at.effects, "PRED"), predictor.values(at.effects, "IPRED")
    found = _by_output(predictor, typical, own)
    runs, kinds = _mark(found, own, runner, band), (*_KINDS, "OUTSIDE", "EXCURSION")
    if len(program.observed) == 1:
        columns = {kind: found[program.observed[0]][kind] for kind in kinds}
    else:
        claims = records.claims[records.sample][:, [name in program.observed for name in program.outputs]]
        single = list((claims & (claims.sum(1, keepdims=True) == 1)).T)
        columns = {
            kind: np.select(
                single, [found[name][kind] for name in program.observed], "" if kind == "EXCURSION" else np.nan
            )
            for kind in kinds
        }
        columns |= {f"{kind}_{name}": found[name][kind] for name in program.observed for kind in kinds}
    source = records.source[records.sample]
    order = np.argsort(source, kind="stable")
    table = {name: values[source[order]] for name, values in population.table.items()}
    # A name replaces a stale column, such as a simulation's, but not one that the model reads.
    read = {header.casefold() for header in population.roles.values()}
    derived = {name + "_" * (name.casefold() in read): values for name, values in found[""].items()}
    if predictor.unknown:
        predictor.warnings.append(
            f"the model cannot be solved for up to {predictor.unknown:.1%} of a subject's plausible effects; "
            "LOWER and UPPER allow for those, and are empty where they are too many"
        )
    more = [f"{len(runs) - _RUNS_SHOWN} more runs are sustained; see EXCURSION"] * (len(runs) > _RUNS_SHOWN)
    remarks = {
        "n_outside": sum(int(np.nansum(np.abs(found[name]["OUTSIDE"]))) for name in program.observed),
        "sustained": runs,
        "notes": [*map(run_text, runs[:_RUNS_SHOWN]), *more],
        "warnings": predictor.warnings,
    }
    return replacing_columns(table, {name: values[order] for name, values in (columns | derived).items()}), remarks
