"""One step of a diffrax Runge-Kutta method on jets, with an error estimate that covers the derivatives.

`diffeqsolve` itself controls the error of the values alone, which lets a system at rest take steps that
ruin its derivatives. It also holds run-time checks that keep a kernel from being native or cached.
"""

from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from jax import lax
from jax import numpy as jnp

from pkdsl.engine.algebra import at, inverse, product, put
from pkdsl.engine.lanes import Lanes
from pkdsl.engine.segment import Modes, RightHandSide, Segment
from pkdsl.engine.step_control import StepTolerances
from pkdsl.engine.tableaux import Method
from pkdsl.stats.jets import Value, add, multiply, value_of

_NEWTON_ITERATIONS = 10
_NEWTON_TOLERANCE = 0.03  # of the step's own
_RATE_ROUNDING_ERROR = 1e-14  # relative to the magnitude of a derivative's terms
_TIME_ROUNDING_ERROR = 1e-15


class Step(NamedTuple):
    states: Any  # packed
    error: Any  # at most 1 if the step is good enough
    first_increment: Any  # the length times the rates at the start, packed
    last_increment: Any  # the same at the end, for the values only
    stiff: Any  # whether stability, not accuracy, limited it


def _combine(weights: Any, stages: Any) -> Any:
    return sum(weights[k] * stages[k] for k in range(stages.shape[0]))


def take_step(
    method: Method,
    lanes: Lanes,
    segment: Segment,
    modes: Modes,
    elapsed: Value,
    length: Value,
    states: Any,
    tolerances: StepTolerances,
) -> Step:
    step_size = jnp.abs(value_of(length))

    def increment(field: RightHandSide, y: Any) -> list[Value]:
        return [multiply(rate, length) for rate in field.rates(lanes.unpack(y))]

    def size(change: Any, y: Any, noise: Any) -> Any:
        squares = lax.stop_gradient(change / tolerances.compute_error_scale(states, y, noise)) ** 2
        # Thousands of weights' lanes would drown the others in one mean.
        parts = (squares, squares[:, : 1 + len(lanes.names)]) if lanes.networks else (squares,)
        return jnp.sqrt(reduce(jnp.maximum, map(jnp.mean, parts)))

    newton = None
    if method.diagonal:
        # One matrix serves the value and every lane, since each obeys the same linearised equation.
        jacobian = segment.bind_time(elapsed, modes).jacobian([value_of(state) for state in lanes.unpack(states)])
        newton = inverse(np.eye(len(states)) - method.diagonal * value_of(length) * jacobian)

    def solve_stage(index: Any, field: RightHandSide, base: Any, guess: Any, noise: Any) -> tuple[Any, Any]:
        diagonal = jnp.where(index == 0, 0.0, method.diagonal)

        def iterate(state: tuple) -> tuple:
            count, z, _ = state
            residual = lanes.pack(increment(field, base + diagonal * z)) - z
            change = jnp.where(index == 0, residual, product(newton, residual))
            return count + 1, z + change, size(diagonal * change, base + diagonal * (z + change), noise)

        def unsettled(state: tuple) -> Any:
            return (state[0] < _NEWTON_ITERATIONS) & (state[2] > _NEWTON_TOLERANCE)

        _, z, left = lax.while_loop(unsettled, iterate, (0, guess, np.inf))
        z = jnp.where(left <= _NEWTON_TOLERANCE, z, np.nan)
        return z, base + diagonal * z

    def stage(index: Any, carry: tuple) -> tuple:
        stages = carry[0]
        y = states + _combine(at(method.stages, index), stages[:-1])
        field = segment.bind_time(add(elapsed, multiply(length, at(method.times, index))), modes).hoist_time_terms()
        noise = carry[2]
        if segment.dynamics.rate_magnitudes:
            noise = _RATE_ROUNDING_ERROR * step_size * field.compute_rate_magnitudes(y[:, 0])
        if not method.diagonal:
            return lanes.write(stages, (index,), increment(field, y)), y, noise
        z, y = solve_stage(index, field, y, _combine(at(method.predictor, index), stages[:-1]), noise)
        return put(stages, index, z), y, noise

    count = len(method.times)
    noise = np.zeros(len(states))  # the rounding error of each state's increment
    stages, result, noise = lax.fori_loop(0, count, stage, (jnp.zeros((count, *states.shape)), states, noise))
    error = _combine(method.error, stages)
    values = stages[..., 0]
    # The stage times are rounded too, which matters for a very short step late in a history.
    time = jnp.abs(value_of(segment.start) + value_of(elapsed))
    noise += _TIME_ROUNDING_ERROR * time / step_size * jnp.abs(values[-1] - values[0])
    stiff = False
    if method.diagonal:
        error = product(newton, error)  # or the estimate would grow with the stiff components' rates
    else:
        # Hairer's test: the last two stages' slopes estimate the step times the largest eigenvalue.
        # Each state is scaled by its tolerance, or a large state would hide the stiffness of a small one.
        scale = tolerances.compute_error_scale(states[:, :1], result[:, :1], noise)[:, 0]
        apart = _combine(method.stages[-1] - method.stages[-2], values) / scale
        stiff = jnp.sum(((values[-1] - values[-2]) / scale) ** 2) > 4.0 * jnp.sum(apart**2)
    return Step(result, size(error, result, noise), stages[0], values[-1], stiff)
