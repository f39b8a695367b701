"""Interpolates functions of time and the states over one solver step by polynomials.

A polynomial lies between its smallest and largest Bernstein coefficients, and is monotone if they are. Samples are
[node, function], and coefficients are lists of rows, so that XLA fuses the comparisons of them.
"""

import math
from functools import reduce
from typing import Any

import jax
import numpy as np
from jax import numpy as jnp

from pkdsl.engine.runge_kutta import Step
from pkdsl.engine.segment import Modes, Segment

_DEGREE = 7
_NODES = 0.5 - 0.5 * np.cos(np.pi * np.arange(_DEGREE + 1) / _DEGREE)
_TO_BERNSTEIN = np.linalg.inv(
    [[math.comb(_DEGREE, k) * x**k * (1 - x) ** (_DEGREE - k) for k in range(_DEGREE + 1)] for x in _NODES]
)
_TO_BERNSTEIN[[0, -1]] = np.eye(_DEGREE + 1)[[0, -1]]  # exactly, since the sign at an end matters
_TO_MONOMIAL = np.linalg.inv(np.vander(_NODES))
_ROOT_ITERATIONS = 5


def sample_step(
    segment: Segment, modes: Modes, names: list[str], elapsed: Any, size: Any, start: Any, step: Step
) -> dict[str, Any]:
    """Evaluate the scalar or vector definitions `names` at the nodes. `start` has the integrated states' values."""
    change = step.states[:, 0] - start
    first, last = step.first_increment[:, 0], step.last_increment
    segment = segment.drop_derivatives()

    def sample(x: Any) -> list[Any]:
        # Cubic Hermite interpolation, written to be exact at both ends.
        linear = (1 - x) * start + x * step.states[:, 0]
        states = linear + x * (1 - x) * ((1 - x) * (first - change) + x * (change - last))
        values = segment.bind_time(elapsed + x * size, modes).evaluate(names, list(states))
        return [jnp.atleast_1d(value) for value in values]

    return dict(zip(names, jax.vmap(sample)(_NODES), strict=True))


def compute_bernstein_coefficients(samples: Any) -> list[Any]:
    """An infinite sample at an end, such as log(C) at C = 0, is replaced by its neighbor."""
    neighbors = jnp.concatenate([samples[1:2], samples[1:-1], samples[-2:-1]])
    samples = jnp.where(jnp.isfinite(samples), samples, neighbors)
    # A dot would keep XLA from compiling the enclosing loop natively.
    return list(jnp.sum(_TO_BERNSTEIN[:, :, None] * samples, axis=1))


def compute_bounds(values: list[Any]) -> tuple[Any, Any]:
    return reduce(jnp.minimum, values), reduce(jnp.maximum, values)


def estimate_root(samples: Any) -> Any:
    """Return the fraction of the step at which a decreasing function has its root. `samples` is [node]."""
    coefficients = jnp.sum(_TO_MONOMIAL * samples, axis=1)

    def refine(_: Any, x: Any) -> Any:
        value, slope = 0.0, 0.0
        for coefficient in coefficients:
            value, slope = value * x + coefficient, slope * x + value
        return jnp.clip(x - value / slope, 0.0, 1.0)

    root = jax.lax.fori_loop(0, _ROOT_ITERATIONS, refine, samples[0] / (samples[0] - samples[-1]))
    return jnp.where(root > 0, root, 0.5)
