"""Fits one formula to a sampled network, in the metric that the data give."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import leastsq

from pkdsl.analysis.formulas import Formula, Shift, Terms, slots_of, term_values
from pkdsl.analysis.shapes import Coefficient, Variable
from pkdsl.data.population import Floats

_STEP, _FARTHEST = 1e-6, 12.0  # in the search's coordinates
_MOST_STARTS, _MOST_EVALUATIONS = 24, 30
_UNDETERMINED = 1e-3  # root of the objective's change for a unit step
_HOPELESS = 1e8
_STRETCH = Coefficient("", lambda v: 1 / v.sizes, unit=-1)


class Freedom(NamedTuple):
    """The changes of a network that the model's other parameters can undo exactly."""

    pivot: float | None = None  # scaling its distance from this value
    offset: bool = False  # adding a constant
    stretches: tuple[int, ...] = ()  # scaling one of these inputs


class Rest(NamedTuple):
    """These states stay at their baselines without drug only if the output is `level` at these inputs."""

    states: tuple[str, ...]
    variables: Sequence[Variable]
    level: float

    def is_kept_by(self, formula: Formula) -> bool:
        return bool(np.allclose(formula.curve(self.variables), self.level, rtol=0, atol=1e-12))


@dataclass(frozen=True, eq=False)
class Target:
    """A curve that differs from `values` by d costs the objective about |weigh(d)|²."""

    variables: Sequence[Variable]
    values: Floats
    basis: Floats  # [point, direction], orthonormal
    roots: Floats  # of the information along each
    elsewhere: float  # and across them all
    freedom: Freedom = Freedom()  # noqa: RUF009 - immutable
    exponentiated: bool = False  # whether the model takes the exponential of the network
    rest: Rest | None = None
    sizes: Floats | float = 1.0  # by point: what differences are relative to

    def exponential(self, near: Floats) -> Target:
        """The same for the exponential of a curve that is `near` these values. An offset becomes a factor."""
        freedom, sizes = Freedom(0.0 if self.freedom.offset else None, False, self.freedom.stretches), np.exp(near)
        return replace(self, values=sizes * (1 + self.values - near), sizes=sizes, freedom=freedom)

    def weigh(self, d: Floats) -> Floats:
        d = d / self.sizes
        return self.elsewhere * d + ((d @ self.basis) * (self.roots - self.elsewhere)) @ self.basis.T


class Fitted(NamedTuple):
    formula: Formula
    redundant: bool  # whether it would do as well with fewer parameters


class _Projection:
    """Variable projection: the search is over the shapes' coefficients, and the rest is linear least squares."""

    def __init__(self, target: Target, terms: Terms, held: Mapping[int, float], freedom: Freedom) -> None:
        self.target, self.terms, self.held, self.freedom = target, terms, held, freedom
        slots, self.first = slots_of(terms), 1 + len(terms)
        self.linear = [index for index in range(self.first) if index not in held]
        self.searched = [index for index in range(self.first, len(slots)) if index not in held]
        self.count = len(slots)
        kinds = [(own, slots[index].input) for index in self.searched if (own := slots[index].coefficient)]
        kinds += [(_STRETCH, index) for index in freedom.stretches]
        self.starts = [np.array(own.starts(target.variables[index]), float) for own, index in kinds]
        self.units = np.array([np.abs(starts).mean() or 1.0 for starts in self.starts])
        self.logged = np.array([own.lower == 0 for own, _ in kinds], bool)
        self.uppers = np.array([own.upper for own, _ in kinds])

    def coordinates(self, natural: Floats) -> Floats:
        odds = np.abs(natural / self.units / (1 - np.minimum(natural / self.uppers, 1 - 1e-9)))
        return np.where(self.logged, np.log(odds), natural / self.units)

    def natural(self, at: Floats) -> Floats:
        size = self.units * np.exp(at.clip(-_FARTHEST, _FARTHEST))
        return np.where(self.logged, size / (1 + size / self.uppers), at * self.units)

    def solve(self, at: Floats) -> tuple[Floats, Floats, Floats]:
        """For [trial, coordinate]: the residuals, the linear coefficients, and their columns' cosines."""
        target, freedom, natural = self.target, self.freedom, self.natural(at).T[:, :, None]
        known = {**self.held, **dict(zip(self.searched, natural, strict=False))}
        stretches = dict(zip(freedom.stretches, natural[len(self.searched) :], strict=True))
        xs = [v.values * stretches[k] if k in stretches else v.values for k, v in enumerate(target.variables)]
        coefficients = [known[index] for index in range(self.first, self.count)]
        parts = [1.0, *term_values(self.terms, coefficients, xs, [v.reference for v in target.variables])]
        settled = sum(self.held[index] * parts[index] for index in range(self.first) if index in self.held)
        columns = [parts[index] for index in self.linear] + [1.0] * freedom.offset
        if freedom.pivot is not None:
            columns, settled = [*columns, settled - freedom.pivot], freedom.pivot
        stacked = np.empty((len(at), len(columns) + 1, len(target.values)))
        for index, column in enumerate([target.values - settled, *columns]):
            stacked[:, index] = column
        failed = ~(np.abs(stacked).max((1, 2)) < 1e100)
        stacked[failed] = 0.0
        stacked = target.weigh(stacked.reshape(-1, stacked.shape[2])).reshape(stacked.shape)
        products = stacked[:, 1:] @ stacked.mT
        sizes = np.sqrt(np.einsum("nii->ni", products[:, :, 1:])) + 1e-150
        cosines = products[:, :, 1:] / sizes[:, None] / sizes[:, :, None]
        ridge = 1e-13 * np.eye(len(columns))
        linear = np.linalg.solve(cosines + ridge, products[:, :, :1] / sizes[:, :, None])[:, :, 0] / sizes
        residuals = stacked[:, 0] - (linear[:, None] @ stacked[:, 1:])[:, 0]
        residuals[failed] = _HOPELESS
        return residuals, linear, cosines

    def jacobian(self, at: Floats) -> Floats:
        residuals = self.solve(at + _STEP * np.eye(len(at) + 1, len(at), -1))[0]
        return (residuals[1:] - residuals[0]) / _STEP

    def best_start(self, hints: Mapping[int, float]) -> Floats:
        grid = np.array(list(itertools.product(*self.starts)), float)
        if len(grid) > _MOST_STARTS:
            grid = grid[np.random.default_rng(0).permutation(len(grid))[:_MOST_STARTS]]
        hinted = grid.copy()
        for column, index in enumerate(self.searched):
            hinted[:, column] = hints.get(index, hinted[:, column])
        trials = self.coordinates(np.unique(np.concatenate([grid, hinted]), axis=0))
        return trials[np.argmin((self.solve(trials)[0] ** 2).sum(1))]

    def fit(self, hints: Mapping[int, float]) -> Fitted | None:
        at, redundant = np.zeros(0), False
        if len(self.starts) >= len(self.target.values):
            return None
        if self.starts:
            options = {"col_deriv": True, "full_output": True, "ftol": 1e-5, "diag": np.ones(len(self.starts))}
            start = self.best_start(hints)
            at = leastsq(
                lambda x: self.solve(x[None])[0][0],
                start,
                Dfun=self.jacobian,
                maxfev=_MOST_EVALUATIONS,
                factor=1,
                **options,
            )[0]
            spectrum = np.linalg.svd(self.jacobian(at), compute_uv=False)
            redundant = spectrum[-1] < max(_UNDETERMINED, 1e-5 * spectrum[0])
        (residuals,), (linear,), (cosines,) = self.solve(at[None])
        redundant = redundant or np.linalg.eigvalsh(cosines).min(initial=1.0) < 1e-11
        pivot, natural = self.freedom.pivot, self.natural(at)
        scale = 1.0 if pivot is None else float(linear[-1])
        if not (scale > 0 and residuals[0] != _HOPELESS):
            return None
        offset = (linear[len(self.linear)] if self.freedom.offset else 0.0) + (pivot or 0.0) * (1 - scale)
        stretches = tuple(zip(self.freedom.stretches, natural[len(self.searched) :].tolist(), strict=True))
        values = np.zeros(self.count)
        values[list(self.held)] = list(self.held.values())
        values[self.linear], values[self.searched] = linear[: len(self.linear)] / scale, natural[: len(self.searched)]
        shift, loss = Shift(scale, float(offset), stretches, pivot), float(residuals @ residuals)
        return Fitted(Formula(self.terms, values, frozenset(self.held), shift, loss), bool(redundant))


def fit_formula(
    target: Target, terms: Terms, held: Mapping[int, float], freedom: Freedom, hints: Mapping[int, float]
) -> Fitted | None:
    """`held` and `hints`, which are values to start from, are by slot. None if it cannot follow the network at all."""
    with np.errstate(all="ignore"):
        fitted = _Projection(target, terms, held, freedom).fit(hints)
    return fitted if fitted and math.isfinite(fitted.formula.loss) else None
