"""Draws from a posterior, and the model's values at them."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from typing import Any

import jax
import numpy as np
from jax import numpy as jnp

from pkdsl.compiler.program import Program
from pkdsl.data.population import Columns, Floats, Ints
from pkdsl.engine.executables import QUICK_OPTIONS, compiled
from pkdsl.engine.rows import NO_OUTPUT
from pkdsl.engine.rowwise import is_rowwise, row_scope
from pkdsl.engine.runner import Runner
from pkdsl.engine.schedule import ranks_within
from pkdsl.engine.tasks import Values

_NUMBERS_AT_ONCE = 1 << 22


@dataclass(frozen=True)
class Posterior:
    natural: Floats  # [chain, draw, element]
    effects: Floats  # [chain, draw, subject, effect]
    statistics: dict[str, np.ndarray] = field(default_factory=dict)  # [chain, draw], under ArviZ's names


def arviz() -> Any:
    """Its statistics on plain arrays, which take a second to import."""
    return import_module("arviz_stats.base").array_stats


def spread_over(draws: np.ndarray, count: int, seed: int = 0) -> np.ndarray:
    """`count` of [chain, draw, ...], evenly spaced, in random order."""
    flat = draws.reshape(draws.shape[0] * draws.shape[1], *draws.shape[2:])
    rng = np.random.default_rng([seed, 9])
    return flat[rng.permutation((np.arange(count) + rng.random()) * len(flat) // count).astype(int)]


def _row_values(program: Program, names: tuple, table: Any, covariates: Any, natural: Any, effects: Any) -> Any:
    scope = row_scope(program, natural, table, covariates)[0].bind(dict(zip(program.effects, effects.T, strict=True)))
    return jnp.stack([jnp.broadcast_to(x, len(table)) for x in scope.evaluate(names)], -1)


def values_at_draws(
    runner: Runner, names: tuple[str, ...], natural: Floats, effects: Floats, subjects: Ints, exploring: bool = False
) -> Columns:
    """[draw, row] for these subjects' rows, from [draw, element] and [draw, subject, effect]. NaN where it fails."""
    program, schedule, counts = runner.program, runner.schedule, runner.output_counts[subjects]

    def walked() -> Iterator[Floats]:
        each = len(subjects) * len(program.inputs) + counts.sum() * len(names)
        for own in np.array_split(
            np.arange(len(natural)), min(1 + len(natural) * each // _NUMBERS_AT_ONCE, len(natural))
        ):
            jobs, by_subject = np.repeat(subjects, len(own)), np.concatenate(effects[own].swapaxes(0, 1))
            inputs = np.column_stack([np.tile(natural[own], (len(subjects), 1)), by_subject, schedule.covariates[jobs]])
            first = np.repeat((np.cumsum(counts) - counts) * len(own), counts) + ranks_within(counts)
            rows = first + np.repeat(counts, counts) * np.arange(len(own))[:, None]
            yield runner.run(Values(names), jobs, inputs, keep_values=True, exploring=exploring).values[rows]

    def row_by_row() -> Iterator[Floats]:
        mine = np.repeat(np.isin(np.arange(runner.population.size), subjects), runner.row_counts)
        table = schedule.table[mine & (runner.column("output") != NO_OUTPUT)]
        covariates = np.repeat(schedule.covariates[subjects], counts, 0)
        rows, arguments = np.repeat(np.arange(len(subjects)), counts), (table, covariates, natural[0])
        function = partial(_row_values, program, names)
        evaluate = compiled(
            ("rows", program.digest, names), function, (*arguments, effects[0][rows]), QUICK_OPTIONS
        ).result()
        table, covariates = jax.device_put((table, covariates), jax.devices("cpu")[0])
        for parameters, own in zip(natural, effects, strict=True):
            yield np.asarray(evaluate(table, covariates, parameters, own[rows]))[None]

    if not names or not counts.any():
        return dict.fromkeys(names, np.zeros((len(natural), 0)))
    values = np.concatenate(list(row_by_row() if is_rowwise(program) and program.networks else walked()))
    return dict(zip(names, np.moveaxis(values, -1, 0), strict=True))
