"""Solves any small linear system exactly, by the matrix exponential."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jax import lax
from jax import numpy as jnp

from pkdsl.engine.algebra import at, jet_product, put, repeat
from pkdsl.engine.lanes import Lanes
from pkdsl.stats.jets import Value, multiply

_TERMS = 14  # of the Taylor series, for a norm of at most 1/2
_MOST_HALVINGS = 60


def propagate(
    lanes: Lanes, matrix: list[list[Value]], span: Value, start: list[Value], loop: Callable[..., Any]
) -> list[Value]:
    """exp(matrix · span) · start, by scaling and squaring. A zero entry is None."""
    size = len(start)
    entries = [(i, j) for i, row in enumerate(matrix) for j, entry in enumerate(row) if entry is not None]
    packed = lanes.pack([multiply(matrix[i][j], span) for i, j in entries])
    rows, columns = (jnp.asarray(index) for index in zip(*entries, strict=True))
    # A constant input's size says nothing about how fast the system moves.
    rates = np.array([j < len(matrix) for _, j in entries])
    norm = jnp.sum(jnp.where(rates, jnp.abs(packed[:, 0]), 0.0))
    halvings = jnp.nan_to_num(jnp.clip(jnp.ceil(jnp.log2(2.0 * norm)), 0, _MOST_HALVINGS))
    packed = packed * jnp.exp2(-halvings)
    identity = np.zeros((size, size, lanes.width))
    identity[..., 0] = np.eye(size)

    def horner(k: Any, total: Any) -> Any:
        def add_entry(index: Any, result: Any) -> Any:
            entry = at(packed, index)[None, None] / (_TERMS - k)
            term = jet_product(lanes, entry, at(total, at(columns, index))[None])[0]
            return put(result, at(rows, index), at(result, at(rows, index)) + term)

        return lax.fori_loop(0, len(entries), add_entry, identity)

    exponential = lax.fori_loop(0, _TERMS, horner, identity)
    exponential = repeat(loop, halvings, lambda _, e: jet_product(lanes, e, e), exponential)
    return lanes.unpack(jet_product(lanes, exponential, lanes.pack(start)[:, None])[:, 0])
