"""Locates the first zero crossing of an event function within an accepted step.

The step is repeated from its start with trial lengths from a bracketed Newton iteration. The iteration runs on jets,
so the length converges together with its derivatives.
"""

from typing import Any, NamedTuple

import numpy as np
from jax import lax
from jax import numpy as jnp

from pkdsl.compiler.program import Switch
from pkdsl.engine.interpolation import estimate_root
from pkdsl.engine.lanes import Lanes
from pkdsl.engine.monitors import ROUNDING_ERROR
from pkdsl.engine.runge_kutta import Step
from pkdsl.engine.segment import Modes, Segment
from pkdsl.stats.jets import Jet, Value, add, multiply, value_of, where, with_value

# The final length is past the root by this fraction, so that the condition has certainly changed.
ROOT_OFFSET = 1e-9
_OFFSET_IN_ROUNDING_ERRORS = 0.02  # and by this much of the event function's bound on rounding
_DERIVATIVE_TOLERANCE = 1e-6  # relative distance from the root within which an iteration's derivatives count
_MAX_TIE_DISTANCE = 1e3  # in lengths of a tied step
_MAX_ITERATIONS = 60


class RootSearch(NamedTuple):
    is_active: Any
    iteration_count: Any
    converged_count: Any  # consecutive iterations next to the root; each makes one more derivative exact
    length: Value  # of the next trial step
    low: Any  # bracket of the root
    high: Any
    limit: Any  # the length of the accepted step
    is_crossed: Any  # by switch, at `high`
    is_tied: Any  # whether the root coincides with the one that ended the previous step
    is_selected: Any  # by switch: the one whose root `length` follows

    @classmethod
    def create(cls, lanes: Lanes, switch_count: int) -> RootSearch:
        zero = np.float64(0.0)
        mask = np.zeros(switch_count, bool)
        return cls(np.False_, zero, zero, lanes.lift(0.0), zero, zero, zero, mask, np.False_, mask)


def _select_margin(margins: list[Value], is_selected: Any) -> Value:
    result = margins[0]
    for index in range(1, len(margins)):
        result = where(is_selected[index], margins[index], result)
    return result


def _compute_slopes(segment: Segment, modes: Modes, end: Any, size: Any, step: Step) -> Any:
    """Return each event function's time derivative along the trajectory, at the end of the step."""
    rates = step.last_increment[:, None] / size
    states = [Jet(value, rate) for value, rate in zip(step.states[:, 0], rates, strict=True)]
    names = [switch.margin for switch in segment.dynamics.switches]
    margins = segment.drop_derivatives().bind_time(Jet(end, np.ones(1)), modes).evaluate(names, states)
    return jnp.concatenate([margin.first if isinstance(margin, Jet) else np.zeros(1) for margin in margins])


def start_root_search(switches: tuple[Switch, ...], lanes: Lanes, samples: dict[str, Any], size: Any) -> RootSearch:
    """Return a search that is active if an event function is negative at the end of the step that `samples` cover."""
    columns, crossed_columns = [], []
    for switch in switches:
        values = jnp.concatenate([samples[name] for name in switch.components], axis=1)
        # A function that only fluctuates within its rounding error has no meaningful root.
        is_negligible = values[0] - values[-1] < ROUNDING_ERROR * samples[switch.magnitude][-1]
        columns.append(values)
        crossed_columns.append((values[-1] < 0) & ~is_negligible)
    is_crossed = jnp.array([jnp.any(mask) for mask in crossed_columns])

    def estimate_length() -> Any:
        values = jnp.concatenate(columns, axis=1)
        secant_roots = jnp.where(jnp.concatenate(crossed_columns), values[0] / (values[0] - values[-1]), np.inf)
        earliest = jnp.max(jnp.where(secant_roots == jnp.min(secant_roots), values, -np.inf), axis=1)
        return size * jnp.minimum(estimate_root(earliest) * (1.0 + ROOT_OFFSET), 1.0)

    is_active, zero = jnp.any(is_crossed), np.float64(0.0)
    length = lax.cond(is_active, estimate_length, lambda: size)
    return RootSearch(is_active, zero, zero, lanes.lift(length), zero, size, size, is_crossed, np.False_, is_crossed)


def continue_root_search(
    search: RootSearch, segment: Segment, lanes: Lanes, modes: Modes, elapsed: Value, step: Step
) -> RootSearch:
    """Update the search after a trial step of `search.length`. The result is inactive if that step may be kept."""
    switches, size, end = segment.dynamics.switches, value_of(search.length), add(elapsed, search.length)
    names = [switch.margin for switch in switches] + [switch.magnitude for switch in switches]
    results = segment.bind_time(end, modes).evaluate(names, lanes.unpack(step.states))
    margins = results[: len(switches)]
    values, magnitudes = jnp.array([value_of(result) for result in results]).reshape(2, -1)
    rounding = ROUNDING_ERROR * magnitudes

    is_negative = (values < 0) & (search.is_crossed | (values < -rounding))
    is_past = jnp.any(is_negative)
    is_crossed = jnp.where(is_past, is_negative, search.is_crossed)
    low, high = jnp.where(is_past, search.low, size), jnp.where(is_past, size, search.high)

    candidates = jnp.where(is_crossed, values, np.inf)
    indices = np.arange(len(switches))
    is_selected = indices == jnp.min(jnp.where(candidates == jnp.min(candidates), indices, len(switches)))
    slope = jnp.min(jnp.where(is_selected, _compute_slopes(segment, modes, value_of(end), size, step), np.inf))
    resolution = jnp.max(jnp.where(is_selected, _OFFSET_IN_ROUNDING_ERRORS * rounding, 0.0)) / -slope
    offset = ROOT_OFFSET * (size + 1e-3 * search.limit) + jnp.where(resolution > 0, resolution, 0.0)
    newton = add(add(search.length, multiply(_select_margin(margins, is_selected), -1.0 / slope)), offset)
    lowest = jnp.where(search.is_tied, -_MAX_TIE_DISTANCE * size - 2.0 * offset, low)
    is_usable = (slope < 0) & (value_of(newton) >= lowest) & (value_of(newton) <= high + 2.0 * offset)
    length = where(is_usable, newton, 0.5 * (low + high))

    iteration_count = search.iteration_count + 1
    next_size = jnp.where(iteration_count >= _MAX_ITERATIONS, high, jnp.minimum(value_of(length), search.limit))
    next_size = jnp.where(search.is_tied, size, next_size)
    change = jnp.abs(next_size - size)
    converged_count = jnp.where(change <= _DERIVATIVE_TOLERANCE * size + offset, search.converged_count + 1, 0.0)
    is_converged = (is_past | search.is_tied) & (change <= offset) & (converged_count > lanes.order)
    is_active = ~is_converged & (iteration_count <= _MAX_ITERATIONS)
    length = lanes.lift(with_value(length, next_size))
    return RootSearch(
        is_active,
        iteration_count,
        converged_count,
        length,
        low,
        high,
        search.limit,
        is_crossed,
        search.is_tied,
        is_selected,
    )


def start_tied_search(finished: RootSearch, lanes: Lanes) -> RootSearch:
    """Return a search for another switch that crossed in the step that `finished` ended, inactive if there is none.

    Two roots that coincide have different derivatives. Each therefore gets a step of its own, of negligible length.
    """
    is_crossed, zero = finished.is_crossed & ~finished.is_selected, np.float64(0.0)
    size = jnp.where(finished.is_tied, finished.limit, ROOT_OFFSET * finished.limit)
    return RootSearch(
        jnp.any(is_crossed), zero, zero, lanes.lift(size), zero, size, size, is_crossed, np.True_, is_crossed
    )
