"""How a patient's cells lie along the visible layer. A cell is one variable at one visit."""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import numpy as np

type Kind = Literal["binary", "gaussian", "levels"]


class Block(NamedTuple):
    """Neighbouring cells of one kind, each with `width` units."""

    kind: Kind
    cells: int
    width: int = 1


class Units(NamedTuple):
    blocks: tuple[Block, ...]

    @property
    def size(self) -> int:
        return sum(block.cells * block.width for block in self.blocks)

    @property
    def widths(self) -> np.ndarray:
        return np.array([block.width for block in self.blocks for _ in range(block.cells)])

    @property
    def gaussian(self) -> np.ndarray:
        """By unit."""
        return np.concatenate([np.full(b.cells * b.width, b.kind == "gaussian") for b in self.blocks])

    @property
    def gaussian_cells(self) -> np.ndarray:
        return np.concatenate([np.full(block.cells, block.kind == "gaussian") for block in self.blocks])

    def split(self, *arrays: Any) -> Iterator[tuple[Any, ...]]:
        """Each block, with its part of each [..., unit] as [..., cell, unit of the cell]."""
        start = 0
        for block in self.blocks:
            stop = start + block.cells * block.width
            yield block, *(x[..., start:stop].reshape(*x.shape[:-1], block.cells, block.width) for x in arrays)
            start = stop

    def expand(self, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The units, and which are known, from [patient, cell]: a level's position, a standard score or NaN."""
        repeated = np.repeat(codes, self.widths, axis=-1)
        position = np.concatenate([np.arange(width) for width in self.widths])
        one_hot = np.repeat(self.widths > 1, self.widths)
        return np.where(one_hot, repeated == position, np.nan_to_num(repeated)).astype(np.float32), ~np.isnan(repeated)

    def collapse(self, visible: np.ndarray) -> np.ndarray:
        parts = [own.argmax(-1) if block.width > 1 else own[..., 0] for block, own in self.split(visible)]
        return np.concatenate(parts, axis=-1, dtype=float)
