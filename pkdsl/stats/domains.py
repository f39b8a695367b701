"""Maps the free parameters to unbounded coordinates, and to and from the values that users see."""

import difflib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from pkdsl.data.population import Floats
from pkdsl.errors import OptionError
from pkdsl.language.model import Parameter
from pkdsl.stats.jets import arrays
from pkdsl.stats.matrices import Correlation, Covariance, matrix_from


def shaped(parameter: Parameter, elements: Floats) -> Any:
    """A float, a vector or a square matrix."""
    if parameter.kind == "psd":
        return matrix_from(parameter.size, elements)
    return (
        float(elements[0])
        if parameter.kind == "real"
        else np.diag(elements)
        if parameter.kind == "diagonal"
        else elements
    )


def elements_of(parameter: Parameter, value: Any) -> Any:
    """The inverse of `shaped`, for numpy and JAX arrays. A diagonal matrix may be given as its variances."""
    size = parameter.size
    if value.shape == (size, size) and parameter.kind in ("diagonal", "psd"):
        return ((value + value.T) / 2)[np.tril_indices(size)] if parameter.kind == "psd" else value.diagonal()
    if value.size == len(parameter.elements) and value.ndim <= 1 and (parameter.kind != "psd" or size == 1):
        return value.reshape(-1)
    expected = {"real": "one number", "vector": f"{size} numbers", "diagonal": f"{size} variances"}
    expected["network"] = f"{size} weights, as one list"
    raise OptionError(f"{parameter.name} takes {expected.get(parameter.kind, f'a {size} by {size} matrix')}")


def _checked_elements(parameter: Parameter, value: Any) -> Floats:
    try:
        array = np.array(value, float)
    except TypeError, ValueError:
        raise OptionError(f"{parameter.name} must be a number or a list of numbers, not {value!r}") from None
    elements = elements_of(parameter, array)
    if array.ndim == 2 and not np.allclose(array, shaped(parameter, elements), 1e-8, 0):
        raise OptionError(f"{parameter.name} must be {'symmetric' if parameter.kind == 'psd' else 'diagonal'}")
    return elements


def unknown_name(kind: str, name: str, known: Iterable[str]) -> OptionError:
    known = list(known)
    close = difflib.get_close_matches(name, known, 1)
    return OptionError(
        f"unknown {kind} '{name}'; "
        + (f"did you mean '{close[0]}'?" if close else f"the model has {', '.join(known) or 'none'}")
    )


def check_fixable(parameters: Iterable[Parameter], fix: Iterable[str]) -> None:
    names = dict.fromkeys(name for parameter in parameters for name in (parameter.name, *parameter.elements))
    if unknown := [name for name in fix if name not in names]:
        raise unknown_name("parameter to fix", unknown[0], names)


def has_free_network(parameters: Iterable[Parameter], fix: Collection[str]) -> bool:
    return any(p.layers and not p.fixed and p.name not in fix for p in parameters)


def holding(parameters: Iterable[Parameter], names: Collection[str]) -> tuple[Parameter, ...]:
    """With these parameters, or elements of them, fixed as well."""

    def held(parameter: Parameter) -> Parameter:
        own = tuple(name for name in parameter.elements if name in names or name in parameter.held)
        if parameter.fixed or parameter.name in names or len(own) == len(parameter.elements):
            return replace(parameter, fixed=True, held=())
        if (added := [name for name in own if name not in parameter.held]) and parameter.kind in ("psd", "network"):
            raise OptionError(f"{parameter.name} can only be fixed as a whole, not {added[0]} alone")
        return replace(parameter, held=own)

    return tuple(map(held, parameters))


class Domains:
    """`natural` arrays have every element of every parameter; `free` ones have the estimated coordinates.

    A bounded number becomes a logarithm or a logit, and a full matrix a form of its Cholesky factor.
    """

    def __init__(self, parameters: tuple[Parameter, ...], units: Floats | None = None) -> None:
        """`units` is by element: the least reach of an unbounded one."""
        self.parameters = parameters
        self.names = [element for p in parameters for element in p.elements]
        self.start, self.lower, self.upper = (
            np.array([x for p in parameters for x in getattr(p, part)], float) for part in ("init", "lower", "upper")
        )
        self.units = np.full(len(self.names), 1.5) if units is None else units
        self.is_weight = np.array([bool(p.layers) for p in parameters for _ in p.elements], bool)
        ends = np.cumsum([len(p.elements) for p in parameters])
        self.slices = {p.name: slice(end - len(p.elements), end) for p, end in zip(parameters, ends, strict=True)}
        self.free = np.flatnonzero([p.is_free(name) for p in parameters for name in p.elements])
        self._matrices = [
            (self.slices[p.name], (Correlation if p.is_correlation else Covariance)(p.size))
            for p in parameters
            if p.kind == "psd" and not p.fixed
        ]
        scalar = np.array([p.is_free(name) and p.kind != "psd" for p in parameters for name in p.elements], bool)
        low, high = scalar & np.isfinite(self.lower), scalar & np.isfinite(self.upper)
        self._both, self._one = low & high, low ^ high
        self._bound = np.where(low, self.lower, np.where(high, self.upper, 0.0))
        self._sign, self._width = np.where(low, 1.0, -1.0), np.where(self._both, self.upper - self._bound, 1.0)
        self._is_free = np.isin(np.arange(len(self.names)), self.free)
        # The direction in which each coordinate approaches a bound: -1, or 2 for either, or 0 for none.
        bounded = np.where(low & high, 2, np.where(low | high, -1, 0))
        for where, matrix in self._matrices:
            bounded[where] = 2 if isinstance(matrix, Correlation) else np.where(matrix.diagonal, -1, 0)
        self._bounded = bounded[self.free]

    def values(self, natural: Floats) -> dict[str, Any]:
        return {p.name: shaped(p, natural[self.slices[p.name]]) for p in self.parameters}

    def with_values(self, values: Mapping[str, Any], *, interior: bool) -> Floats:
        """The start, with these values in place. A fit needs its free ones in the `interior` of their domains."""
        natural, by_name = self.start.copy(), {p.name: p for p in self.parameters}
        for name, value in values.items():
            if name in by_name:
                natural[self.slices[name]] = _checked_elements(by_name[name], value)
            elif name in self.names and isinstance(value, Real):
                natural[self.names.index(name)] = value
            else:
                raise unknown_name("parameter", name, by_name)
        for p in self.parameters:
            own = natural[self.slices[p.name]]
            for element, x, low, high in zip(p.elements, own, p.lower, p.upper, strict=True):
                strict = interior and p.is_free(element)
                if not np.isfinite(x) or not (low < x < high if strict else low <= x <= high):
                    raise OptionError(f"{element} = {x:g} must lie {'strictly ' * strict}between {low:g} and {high:g}")
            if p.kind == "psd":
                matrix = matrix_from(p.size, own)
                scale = np.sqrt(np.where(np.diag(matrix) > 0, np.diag(matrix), 1.0))
                if np.linalg.eigvalsh(matrix / np.outer(scale, scale))[0] <= (
                    1e-15 if interior and not p.fixed else -1e-12
                ):
                    raise OptionError(f"{p.name} must be positive definite")
                if p.is_correlation and not np.allclose(np.diag(matrix), 1.0):
                    raise OptionError(f"{p.name} is a correlation matrix, so its diagonal must be 1")
        return natural

    def on_bounds(self, natural: Floats) -> set[str]:
        """The elements and matrices that have no coordinates at these values, which can still be evaluated."""
        edge = (natural == self.lower) | (natural == self.upper)
        matrices = {p.name for p in self.parameters if p.kind == "psd" and edge[self.slices[p.name]].any()}
        return matrices | {self.names[index] for index in np.flatnonzero(edge)}

    def to_free(self, natural: Floats) -> Floats:
        x, one, both = natural.copy(), self._one, self._both
        x[one] = np.log(self._sign[one] * (natural[one] - self._bound[one]))
        x[both] = np.log((natural[both] - self.lower[both]) / (self.upper[both] - natural[both]))
        for where, matrix in self._matrices:
            x[where] = matrix.coordinates(np.linalg.cholesky(matrix_from(matrix.size, natural[where])))
        return x[self.free]

    def to_scalars(self, free: Any, fixed: Any) -> tuple[Any, Any]:
        """For any number of points: the elements outside full matrices, and their slopes."""
        xp = arrays(free, fixed)
        if len(self.free) < len(self.names):
            free = free[..., np.cumsum(self._is_free) - 1] if len(self.free) else xp.zeros((*free.shape[:-1], 1))
            free = xp.where(self._is_free, free, fixed)
        grown = self._sign * xp.exp(xp.where(self._one, free, 0.0))
        natural, slopes = xp.where(self._one, self._bound + grown, free), xp.where(self._one, grown, 1.0)
        if self._both.any():
            share, rest = (1 / (1 + xp.exp(sign * xp.where(self._both, free, 0.0))) for sign in (-1, 1))
            natural = xp.where(self._both, self._bound + self._width * share, natural)
            slopes = xp.where(self._both, self._width * share * rest, slopes)
        return natural, slopes

    def to_natural(self, free: Floats, fixed: Floats) -> tuple[Floats, Floats]:
        """With the Jacobian, [element, coordinate]. Elements that are not free come from `fixed`."""
        natural, slopes = self.to_scalars(free, fixed)
        jacobian = np.zeros((len(natural), len(free)))
        jacobian[self.free, np.arange(len(free))] = slopes[self.free]
        for where, matrix in self._matrices:
            own = (self.free >= where.start) & (self.free < where.stop)
            jacobian[where, own] = matrix.jacobian(natural[where])[:, self._is_free[where]]
            natural[where] = matrix.elements(natural[where])
        return natural, jacobian

    def with_log_jacobian(self, free: Any, fixed: Any) -> tuple[Any, Any]:
        """As `to_natural`, on tracers too, with what a density over the elements gains as one over the coordinates."""
        xp, (natural, slopes) = arrays(free, fixed), self.to_scalars(free, fixed)
        total = xp.log(xp.abs(slopes)).sum()
        for where, matrix in self._matrices:
            total += matrix.log_jacobian(natural[where])
            natural = xp.concatenate([natural[: where.start], matrix.elements(natural[where]), natural[where.stop :]])
        return natural, total

    def reach(self, free: Floats, fixed: Floats) -> Floats:
        """How far one step may sensibly move each coordinate."""
        reach = np.ones(len(fixed))
        reach[self.free] = np.where(self._bounded == 0, np.maximum(np.abs(free), self.units[self.free]), 1.5)
        natural = self.with_log_jacobian(free, fixed)[0] if self._matrices else fixed
        for where, matrix in self._matrices:
            reach[where] = np.where(matrix.diagonal, 0.75, np.sqrt(natural[where][matrix.diagonal])[matrix.rows])
        return reach[self.free]

    def outward(self, free: Floats) -> Floats:
        """The sign of a move towards each coordinate's nearer bound, or 0 if it has none."""
        return np.where(self._bounded == 2, np.sign(free), self._bounded)
