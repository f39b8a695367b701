"""Finds the places in a formula where a random effect does what the network's own effects did."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pkdsl.analysis.formula_fitting import Target
from pkdsl.analysis.formulas import Formula
from pkdsl.analysis.shapes import Variable
from pkdsl.data.population import Floats

# Beside a slot, which an effect multiplies: added to the whole formula, or multiplying it.
LEVEL, SIZE = -1, -2
_WORTH_AN_EFFECT = 0.05  # of the variance between the subjects' curves
_SD_RANGE = (0.05, 0.7)  # to start from


class Carried(NamedTuple):
    place: int
    occasion: str | None
    sd: float


@dataclass(frozen=True, eq=False)
class Counterparts:
    """`spreads` are by level of variability, [effect, point]."""

    formula: Formula
    target: Target
    spreads: Mapping[str | None, Floats]

    def _slopes_at(self, variables: Sequence[Variable]) -> dict[int, Floats]:
        """By place, the curve's change for a unit of the effect."""
        formula, curve = self.formula, self.formula.curve(variables)
        slopes = {}
        for index in (index for index in formula.free if index):
            moved = formula.values * np.where(np.arange(len(formula.values)) == index, 1 + 1e-6, 1.0)
            slopes[index] = (replace(formula, values=moved).curve(variables) - curve) / 1e-6
        shift, level = formula.shift, np.full(len(curve), formula.shift.scale)
        size = curve - shift.offset - shift.scale * formula.cancelled
        return slopes | ({SIZE: level} if formula.logged else {SIZE: size, LEVEL: level})

    @cached_property
    def _slopes(self) -> dict[int, Floats]:
        """Not of an effect that would move a baseline at rest. Of two that act alike, only the first."""
        slopes = self._slopes_at(self.target.variables)
        if self.target.rest:
            at_rest = self._slopes_at(self.target.rest.variables)
            slopes = {place: slope for place, slope in slopes.items() if np.allclose(at_rest[place], 0.0)}
        distinct: dict[int, Floats] = {}
        for place, slope in slopes.items():
            if slope.any() and all(
                abs(x @ slope) < (1 - 1e-8) * np.sqrt((x @ x) * (slope @ slope)) for x in distinct.values()
            ):
                distinct[place] = slope
        return distinct

    def _fit(self, places: Sequence[int], occasion: str | None) -> tuple[float, list[Carried]]:
        """The share of the variance that effects in these places account for."""
        spread = self.spreads[occasion].T
        if not places or not spread.any():
            return 0.0, []
        columns = np.column_stack([self._slopes[place] for place in places])
        loadings = np.linalg.lstsq(columns, spread)[0]
        curve = self._slopes.get(SIZE, self.formula.curve(self.target.variables))
        size = float(np.abs(curve).mean()) / self.formula.shift.scale
        carried = [
            Carried(place, occasion, max(float(sd), 0.01 * size) if place == LEVEL else float(sd.clip(*_SD_RANGE)))
            for place, sd in zip(places, np.linalg.norm(loadings, axis=1), strict=True)
        ]
        return float(((columns @ loadings) ** 2).sum() / (spread**2).sum()), carried

    def best(self) -> tuple[Carried, ...]:
        """No more than the network had."""
        carried = []
        for occasion, spread in self.spreads.items():
            places: list[int] = []
            while len(places) < min(len(spread), len(self._slopes)):
                shares = {new: self._fit([*places, new], occasion)[0] for new in self._slopes if new not in places}
                if max(shares.values()) < self._fit(places, occasion)[0] + _WORTH_AN_EFFECT:
                    break
                places.append(max(shares, key=shares.__getitem__))
            carried += self._fit(sorted(places), occasion)[1]
        return tuple(carried)

    def others(self, current: Sequence[Carried]) -> Iterator[tuple[Carried, ...]]:
        """With one effect dropped, moved or added, the likeliest first."""
        for occasion, spread in self.spreads.items():
            places = {own.place for own in current if own.occasion == occasion}
            fewer = [places - {place} for place in sorted(places)]
            bases = fewer + [places] * (len(places) < len(spread))
            changed = [sorted(base | {new}) for base in bases for new in self._slopes if new not in places]
            changed.sort(key=lambda own: -self._fit(own, occasion)[0])
            for own in [*map(sorted, fewer), *changed]:
                yield (*(x for x in current if x.occasion != occasion), *self._fit(own, occasion)[1])

    def at(self, wanted: Sequence[Carried]) -> tuple[Carried, ...]:
        """Those of them that this formula has a place for."""
        return tuple(own for own in wanted if own.place in self._slopes)
