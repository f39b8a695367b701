"""Small dense algebra. LAPACK or a large dot would stop XLA from compiling the loop around it natively."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import lax
from jax import numpy as jnp

from pkdsl.engine.lanes import Lanes


def at(array: Any, index: Any) -> Any:
    return lax.dynamic_index_in_dim(array, index, keepdims=False, allow_negative_indices=False)


def put(array: Any, index: Any, value: Any) -> Any:
    return lax.dynamic_update_index_in_dim(array, value, index, 0, allow_negative_indices=False)


def select(condition: Any, a: Any, b: Any) -> Any:
    return jax.tree.map(lambda x, y: jnp.where(condition, x, y), a, b)


def repeat(loop: Callable[..., Any], count: Any, body: Callable[[Any, Any], Any], start: Any) -> Any:
    """`fori_loop` for a count that is known only at run time, on the walk's own kind of loop."""
    return loop(lambda state: state[0] < count, lambda state: (state[0] + 1, body(*state)), (0, start))[1]


def product(a: Any, b: Any) -> Any:
    def accumulate(k: Any, total: Any) -> Any:
        return total + lax.dynamic_slice_in_dim(a, k, 1, 1, allow_negative_indices=False) * at(b, k)[None]

    return lax.fori_loop(0, b.shape[0], accumulate, jnp.zeros((a.shape[0], b.shape[1])))


def inverse(matrix: Any) -> Any:
    """Gauss-Jordan elimination without pivoting, for an implicit step's matrix I - hJ.

    Exchanging rows would turn structural zeros into rounding errors, through which a large state perturbs a tiny one.
    A pivot near 0 only makes the step fail, and a shorter step has pivots near 1.
    """
    size = matrix.shape[0]

    def eliminate(k: Any, table: Any) -> Any:
        column = lax.dynamic_index_in_dim(table, k, 1, keepdims=False, allow_negative_indices=False)
        pivot_row = at(table, k) / at(column, k)
        return put(table - column[:, None] * pivot_row[None], k, pivot_row)

    return lax.fori_loop(0, size, eliminate, jnp.concatenate([matrix, jnp.eye(size)], axis=1))[:, size:]


def jet_product(lanes: Lanes, a: Any, b: Any) -> Any:
    """The matrix product of packed jets, [row, k, coefficient] by [k, column, coefficient]."""
    count = lanes.count
    derivative = np.arange(lanes.width) > 0

    def accumulate(k: Any, total: Any) -> Any:
        x, y = lax.dynamic_slice_in_dim(a, k, 1, 1, allow_negative_indices=False), at(b, k)[None]
        total = total + x * y[..., :1]
        if count:
            total = total + x[..., :1] * jnp.where(derivative, y, 0.0)
        if count and lanes.order == 2:
            second = total[..., 1 + count :] + x[..., 1 : 1 + count] * y[..., 1 : 1 + count]
            total = lax.dynamic_update_slice(total, second, (0, 0, 1 + count))
        return total

    return lax.fori_loop(0, b.shape[0], accumulate, jnp.zeros((a.shape[0], *b.shape[1:])))
