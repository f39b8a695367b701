"""Which directions the jets follow, and how their lanes become gradients and Hessians."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from jax import lax
from jax import numpy as jnp

from pkdsl.stats.jets import Jet, Value, value_of

_VECTOR_WIDTH = 4


@dataclass(frozen=True)
class Lanes:
    """One lane per name, and at second order one along the sum of each pair of names.

    Mixed derivatives are needed only where one of the two is among the first `paired` names. After the names
    come the weights of `networks`, each given with its size.
    """

    names: tuple[str, ...] = ()
    order: int = 0
    paired: int = 0
    networks: tuple[tuple[str, int], ...] = ()

    @cached_property
    def _directions(self) -> list[str | tuple[str, int]]:
        return [*self.names, *((name, weight) for name, size in self.networks for weight in range(size))]

    @property
    def size(self) -> int:
        """The number of directions."""
        return len(self._directions)

    @cached_property
    def _lanes(self) -> list[tuple[int, ...]]:
        size = self.size if self.order else 0
        pairs = [(i, j) for i in range(self.paired) for j in range(i + 1, size)] if self.order == 2 else []
        lanes = [*((i,) for i in range(size)), *pairs]
        return lanes + [()] * (-len(lanes) % _VECTOR_WIDTH if len(lanes) > 2 else 0)

    @cached_property
    def _positions(self) -> dict[tuple[int, ...], int]:
        return {lane: position for position, lane in enumerate(self._lanes)}

    @property
    def count(self) -> int:
        return len(self._lanes)

    @property
    def width(self) -> int:
        """Of a packed jet."""
        return 1 + self.order * self.count

    def seed(self, name: str, value: Value, scale: Value) -> Value:
        if name in (sizes := dict(self.networks)) and self.count:
            moved = np.array([lane[-1] if lane else -1 for lane in self._lanes]) - self._directions.index((name, 0))
            return replace(
                value, along=np.where((moved >= 0) & (moved < sizes[name]), moved, sizes[name]), order=self.order
            )
        if name not in self.names or not self.count:
            return value
        index = self.names.index(name)
        first = np.array([float(index in lane) for lane in self._lanes]) * scale
        return Jet(value, first, np.zeros(self.count) if self.order == 2 else None)

    def lift(self, x: Value) -> Value:
        """With every coefficient present, as a loop's carry needs."""
        if isinstance(x, Jet):
            return x
        zeros = np.zeros(self.count)
        x = np.float64(x) if isinstance(x, float) else x
        return Jet(x, zeros, zeros if self.order == 2 else None) if self.count else x

    def write(self, buffer: Any, where: tuple, jets: Sequence[Value]) -> Any:
        """Packs the jets into the rows of `buffer[where]`, which must be zero.

        Written part by part into a loop's carry, the lanes are vectorised. Concatenated, they are not.
        """
        for row, jet in enumerate(jets):
            parts = (jet.value, jet.first, jet.second) if isinstance(jet, Jet) else (jet,)
            for column, part in zip((0, 1, 1 + self.count), parts, strict=False):
                if part is not None:
                    block = lax.reshape(part, (1,) * (buffer.ndim - 1) + (np.size(part),))
                    buffer = lax.dynamic_update_slice(
                        buffer, block, (*where, row, column), allow_negative_indices=False
                    )
        return buffer

    def pack(self, jets: Sequence[Value]) -> Any:
        """As the rows of a matrix."""
        return self.write(jnp.zeros((len(jets), self.width)), (), jets)

    def unpack(self, packed: Any) -> list[Value]:
        def part(row: int, start: int, shape: tuple[int, ...]) -> Any:
            return lax.reshape(lax.slice(packed, (row, start), (row + 1, start + max(shape, default=1))), shape)

        def jet(row: int) -> Value:
            lanes = [part(row, 1 + k * self.count, (self.count,)) for k in range(self.order if self.count else 0)]
            return Jet(part(row, 0, ()), *lanes) if lanes else part(row, 0, ())

        return [jet(row) for row in range(packed.shape[0])]

    def only(self, names: Sequence[str]) -> Lanes:
        kept = [i for i, name in enumerate(self.names) if name in names]
        networks = tuple(network for network in self.networks if network[0] in names)
        return Lanes(tuple(self.names[i] for i in kept), self.order, sum(i < self.paired for i in kept), networks)

    def widen(self, x: Value, narrow: Lanes) -> Value:
        """A jet on `narrow`'s lanes, which cover all that it depends on, as one on these."""
        if narrow == self or not isinstance(x, Jet):
            return x
        known = {direction: i for i, direction in enumerate(narrow._directions)}
        position = {i: known[direction] for i, direction in enumerate(self._directions) if direction in known}
        lanes = [tuple(position[i] for i in lane if i in position) for lane in self._lanes]
        source = np.array([narrow._positions[lane] if lane else 0 for lane in lanes])
        used = np.array([float(bool(lane)) for lane in lanes])
        first, second = (
            None if part is None else jnp.asarray(part).at[source].get(mode="promise_in_bounds") * used
            for part in (x.first, x.second)
        )
        return Jet(value_of(x), first, second)

    @cached_property
    def _pairs(self) -> np.ndarray:
        """[paired name, direction]: the lane along both."""
        pairs = [[self._positions[tuple(sorted({i, j}))] for j in range(self.size)] for i in range(self.paired)]
        return np.array(pairs, int).reshape(self.paired, self.size)

    def hessian(self, second: Any) -> Any:
        """[..., paired name, direction], from second-order coefficients [..., lane]."""
        # Along one name twice, the coefficient is four times that along it once.
        along_both = second[..., self._pairs] * (1.0 + 3.0 * np.eye(self.paired, self.size))
        return along_both - second[..., : self.paired, None] - second[..., None, : self.size]
