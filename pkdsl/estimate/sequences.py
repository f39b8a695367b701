"""Trains recurrent networks, in reverse mode over whole batches of subjects.

Such a model has no equations to solve, so its schedule can be read as padded sequences.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import jax
import numpy as np
from jax import lax
from jax import numpy as jnp

from pkdsl.compiler.program import Program
from pkdsl.data.population import Floats, Ints
from pkdsl.engine.rows import NO_OUTPUT, columns_of
from pkdsl.engine.rowwise import row_loss, row_scope
from pkdsl.engine.runner import Runner
from pkdsl.engine.scope import Scope
from pkdsl.errors import SolveError
from pkdsl.estimate.adam import batch_size, descend_by_adam
from pkdsl.estimate.estimate import FINISHED, Report
from pkdsl.estimate.options import FitOptions
from pkdsl.estimate.problem import Problem
from pkdsl.language.model import Ref, weight_arrays
from pkdsl.stats.networks import Weights
from pkdsl.stats.priors import log_prior
from pkdsl.stats.recurrent import recurrent, scaling, sizes

_PATIENCE = 160  # epochs after the best on the held-out subjects
_WEIGHT_REACH = 0.3


def _scope(program: Program, natural: Any, table: Any, covariates: Any) -> tuple[Scope, dict]:
    """`table` is [subject, row, column]."""
    return row_scope(program, natural, table, covariates[:, None])


def _states(weights: Weights, fresh: Any, reset: Any, inputs: list[Any]) -> Any:
    def step(hidden: Any, row: tuple) -> tuple:
        hidden = jnp.where(row[0][:, None] > 0, recurrent(weights, hidden * (1 - row[1][:, None]), *row[2:]), hidden)
        return hidden, hidden

    by_row = tuple(jnp.broadcast_to(x, fresh.shape).T for x in (fresh, reset, *inputs))
    return lax.scan(step, jnp.zeros((len(fresh), sizes(weights.layers)[1])), by_row)[1].swapaxes(0, 1)


def _loss(program: Program, natural: Any, table: Any, covariates: Any) -> tuple[Any, Any]:
    """-log likelihood, and its constant part."""
    scope, columns = _scope(program, natural, table, covariates)
    for name, own in program.recurrent.items():
        scope = scope.bind(
            {own.state: _states(scope[name], columns["fresh"], columns.get("reset", 0.0), scope.evaluate(own.inputs))}
        )
    return row_loss(program, scope, columns)


class _Keyed:
    """Lets a program be the key of a cache."""

    def __init__(self, program: Program) -> None:
        self.program = program

    def __hash__(self) -> int:
        return hash(self.program.digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Keyed) and other.program.digest == self.program.digest


@lru_cache(maxsize=128)
def _gradient_for(keyed: _Keyed) -> Callable:
    def loss(natural: Any, table: Any, covariates: Any) -> tuple:
        with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
            return _loss(keyed.program, natural, table, covariates)

    return jax.jit(jax.value_and_grad(loss, has_aux=True), compiler_options={"xla_backend_optimization_level": 1})


class Sequences:
    """Every call has one shape, so that one compiled function serves batches, totals and held-out subjects."""

    def __init__(self, runner: Runner, subjects: Ints, rows: int, batch: int) -> None:
        self.program, self.batch, schedule = runner.program, batch, runner.schedule
        counts, self.gradient_of = runner.row_counts[subjects, None], _gradient_for(_Keyed(runner.program))
        # Padding repeats a subject's last row, without its output.
        last = np.maximum(schedule.offsets[subjects, None] + np.minimum(np.arange(rows), counts - 1), 0)
        self.table, self.covariates = schedule.table[last], schedule.covariates[subjects]
        self.output = columns_of(self.program).index("output")
        self.table[np.arange(rows) >= counts, self.output] = NO_OUTPUT

    def at(self, natural: Floats, members: Ints) -> tuple[float, float, Floats]:
        """The loss, its constant and its gradient."""
        padded = np.resize(members, self.batch)
        table = self.table[padded]
        table[len(members) :, :, self.output] = NO_OUTPUT
        (loss, constant), gradient = self.gradient_of(natural, table, self.covariates[padded])
        return float(loss), float(constant), np.asarray(gradient)

    def total(self, natural: Floats) -> tuple[float, float]:
        everyone = np.arange(len(self.table))
        parts = [self.at(natural, everyone[first : first + self.batch])[:2] for first in everyone[:: self.batch]]
        loss, constant = np.sum(parts, axis=0)
        return (loss if np.isfinite(loss) else math.inf), constant


def _located_by(program: Program, name: str, output: int, columns: dict) -> Floats:
    """The observations whose location is this very output of the network, on the scale on which it is."""
    found = [np.zeros(0)]
    for position, distribution in enumerate(program.outputs.values()):
        if distribution.family in ("Normal", "LogNormal", "StudentT"):
            expr = distribution.args[distribution.family == "StudentT" and len(distribution.args) > 1]
            while isinstance(expr, Ref) and expr.name in program.definitions:
                expr = program.definitions[expr.name]
            args: Any = getattr(expr, "args", ())
            if getattr(expr, "op", "") == "readout" and args[0] == Ref(name) and args[1].value == output:
                values = columns["value"][columns["output"] == position]
                found.append(np.log(values) if distribution.family == "LogNormal" else values)
    return np.concatenate(found)


def _varies(x: Any) -> bool:
    return bool(np.ptp(np.asarray(x)) > 1e-9 * np.abs(x).max())


def _constant_inputs(name: str, natural: Floats, data: Sequences) -> list[str]:
    inputs = _scope(data.program, natural, data.table, data.covariates)[0].evaluate(data.program.recurrent[name].inputs)
    message = "input {} of {} never varies in these data, so the network cannot predict its effect"
    return [message.format(k, name) for k, x in enumerate(inputs, 1) if not _varies(x)]


def _drawn(name: str, natural: Floats, data: Sequences, rng: np.random.Generator) -> Floats:
    """Glorot's weights, and scales that make the inputs and the outputs about 1."""
    program, own = data.program, data.program.recurrent[name]
    scope, columns = _scope(program, natural, data.table, data.covariates)
    weights = Weights(own.layers, np.zeros(own.size))
    for key, array in weight_arrays(own.layers).items():
        if key.startswith("W"):
            array.of(weights.values)[:] = rng.uniform(-1, 1, array.shape) * math.sqrt(6 / sum(array.shape))
    input_centre, input_scale, output_centre, output_scale = scaling(weights)
    for k, x in enumerate(scope.evaluate(own.inputs)):
        input_centre[k], input_scale[k] = (np.mean(x), np.std(x)) if _varies(x) else (np.max(x), 1.0)
        # No gradient would ever reach a constant's weights, and random ones would act on any other value.
        weight_arrays(own.layers)["W1"].of(weights.values)[:, k] *= _varies(x)
    for k in range(len(output_scale)):
        y = _located_by(program, name, k, columns)
        output_centre[k] = y.mean() if len(y) and own.layers[-1].activation == "identity" else 0.0
        output_scale[k] = np.sqrt(np.mean((y - output_centre[k]) ** 2)) if len(y) and _varies(y) else 1.0
    return weights.values


class _Overfitting(Exception):
    pass


def train_recurrent(
    problem: Problem,
    natural: Floats,
    redraw: bool,
    options: FitOptions,
    held_out: Runner | None,
    start: int,
    report: Callable[[Report], None],
) -> Report:
    """From `natural`, with new weights for its recurrent networks if asked, or if they have none yet."""
    domains, runner, rng = problem.domains, problem.runner, np.random.default_rng([options.seed, 6, start])
    rows, batch = (
        max(int(own.row_counts.max()) for own in filter(None, (runner, held_out))),
        batch_size(options, problem.size),
    )
    data, natural = Sequences(runner, problem.subjects, rows, batch), natural.copy()
    validation = Sequences(held_out, np.arange(held_out.population.size), rows, batch) if held_out else None
    weights = np.zeros(0, int)
    for name in problem.recurrent:
        own = problem.program.recurrent[name]
        if redraw or (natural[own.weights] == domains.start[own.weights]).all():
            natural[own.weights] = _drawn(name, natural, data, rng)
        weights = np.r_[weights, own.start + np.arange(sum(layer.size for layer in own.layers))]
    count = len(domains.free)

    def values_at(x: Floats) -> tuple[Floats, Floats]:
        values, slopes = domains.to_scalars(x[:count], natural)
        values[weights] = x[count:]
        return values, slopes

    def gradient(x: Floats, members: Ints) -> Floats:
        values, slopes = values_at(x)
        own = data.at(values, members)[2] / len(members) - log_prior(domains.parameters, values)[1] / problem.size
        return np.r_[(own * slopes)[domains.free], own[weights]]

    best = Report(FINISHED, start, ofv=math.inf, validation=-math.inf)

    def value(x: Floats, epoch: int) -> float:
        nonlocal best
        values = values_at(x)[0]
        loss, constant = data.total(values)
        loss -= log_prior(domains.parameters, values)[0]
        score = -validation.total(values)[0] if validation else math.nan
        now = Report("estimating", start, epoch, values, 2 * (loss - constant), validation=score, kept=epoch)
        if np.isfinite(loss):
            report(now)
            best = now if (now.validation > best.validation if validation else now.ofv < best.ofv) else best
        if validation and epoch - best.kept >= _PATIENCE:
            raise _Overfitting(epoch)
        return loss

    def reach(x: Floats) -> Floats:
        return np.r_[domains.reach(x[:count], natural), np.full(len(weights), _WEIGHT_REACH)]

    try:
        _, epochs, warning = descend_by_adam(
            np.r_[domains.to_free(natural), natural[weights]], problem.size, gradient, value, reach, options, rng
        )
    except _Overfitting as stop:
        epochs, warning = stop.args[0], None
    if best.natural is None:
        raise SolveError("the observations have no finite likelihood at the recurrent network's starting weights")
    constant = [text for name in problem.recurrent for text in _constant_inputs(name, best.natural, data)]
    warnings = (*filter(None, [warning]), *constant)
    return best._replace(stage=FINISHED, iteration=epochs, converged=not warning, warnings=warnings)
