"""Positive-definite matrices and their unbounded coordinates, on numpy arrays or on tracers."""

import math
from typing import Any

import numpy as np
from jax import lax
from jax import numpy as jnp

from pkdsl.data.population import Floats
from pkdsl.stats.jets import arrays, traced


def matrix_from(size: int, lower_triangle: Any) -> Any:
    row, column = np.maximum(*np.indices((size, size))), np.minimum(*np.indices((size, size)))
    return lower_triangle[row * (row + 1) // 2 + column]


def eliminated(matrix: Any) -> Any:
    """For [M, B] with M = R·Rᵀ, gives [Rᵀ, R⁻¹·B]. Any further axes are a batch.

    LAPACK would be a custom call, which a cached executable cannot hold safely.
    """
    size = len(matrix)

    def step(rest: Any, k: Any) -> tuple[Any, Any]:
        row = lax.dynamic_index_in_dim(rest, k, keepdims=False)
        row = row * lax.rsqrt(lax.dynamic_index_in_dim(row, k))
        return rest - row[:size, None] * row[None], row

    return lax.scan(step, jnp.asarray(matrix), np.arange(size), unroll=size <= 4)[1]


def inverse_and_log_determinant(matrix: Any) -> tuple[Any, Any]:
    if not traced(matrix):
        return np.linalg.inv(matrix), np.linalg.slogdet(matrix)[1]
    root, inverse = jnp.split(eliminated(jnp.concatenate([matrix, np.eye(len(matrix))], 1)), 2, 1)
    return (inverse[:, :, None] * inverse[:, None]).sum(0), 2 * jnp.log((root * np.eye(len(root))).sum(0)).sum()


class Covariance:
    """The coordinates are its Cholesky factor with a logarithmic diagonal, so that each way of becoming singular
    is one coordinate's going to minus infinity. Like the elements, they are a lower triangle, row by row."""

    def __init__(self, size: int) -> None:
        self.size, (self.rows, self.columns) = size, np.tril_indices(size)
        self.diagonal = self.rows == self.columns

    def _triangle(self, entries: Any) -> Any:
        return matrix_from(self.size, entries) * np.tri(self.size)

    def factor(self, x: Any) -> Any:
        xp = arrays(x)
        return self._triangle(xp.where(self.diagonal, xp.exp(x * self.diagonal), x))

    def _factor_slopes(self, x: Floats, factor: Floats) -> Floats:
        return np.diag(np.where(self.diagonal, factor[self.rows, self.columns], 1.0))

    def coordinates(self, factor: Floats) -> Floats:
        return np.where(self.diagonal, np.log(np.diag(factor))[self.rows], factor[self.rows, self.columns])

    def log_jacobian(self, x: Any) -> Any:
        return (x * self.diagonal * (self.size + 1 - self.rows)).sum() + self.size * math.log(2)

    def elements(self, x: Any) -> Any:
        factor = self.factor(x)
        return (factor[self.rows] * factor[self.columns]).sum(1)

    def jacobian(self, x: Floats) -> Floats:
        factor, rows, columns = self.factor(x), self.rows, self.columns
        i, j = rows[:, None], columns[:, None]
        return ((i == rows) * factor[j, columns] + (j == rows) * factor[i, columns]) @ self._factor_slopes(x, factor)


class Correlation(Covariance):
    """Each row of the factor is (sinh x, 1), scaled to length 1. With two effects, the correlation is tanh x."""

    def factor(self, x: Any) -> Any:
        xp = arrays(x)
        rows = self._triangle(xp.where(self.diagonal, 1.0, xp.sinh(x)))
        return rows / xp.sqrt((rows**2).sum(1, keepdims=True))

    def _factor_slopes(self, x: Floats, factor: Floats) -> Floats:
        entries = factor[self.rows, self.columns]
        within = (np.eye(len(x)) - np.outer(entries, entries)) * (self.rows[:, None] == self.rows)
        return within * np.diag(factor)[self.rows] * np.cosh(x)

    def coordinates(self, factor: Floats) -> Floats:
        return np.arcsinh(factor[self.rows, self.columns] / np.diag(factor)[self.rows])

    def log_jacobian(self, x: Any) -> Any:
        xp = arrays(x)
        diagonal = (self.factor(x) * np.eye(self.size)).sum(0)
        return (self.size + 1) * xp.log(diagonal).sum() + (xp.log(xp.cosh(x)) * ~self.diagonal).sum()

    def elements(self, x: Any) -> Any:
        return arrays(x).where(self.diagonal, 1.0, super().elements(x))
