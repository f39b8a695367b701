"""Which cells a machine has, and how their values become its units."""

from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from pkdsl.data.cells import label
from pkdsl.data.names import listed
from pkdsl.data.patients import Patients
from pkdsl.data.population import Floats, Ints
from pkdsl.data.visits import Level
from pkdsl.errors import DataError
from pkdsl.joint.units import Block, Units
from pkdsl.language.model import Joint, Variable

_FARTHEST, _STRAY = 100.0, 2.0  # SDs: from the training data's mean, and beyond their range


class Cell(NamedTuple):
    """Positions in `Patients.values`. A Gaussian cell is standardised by its training data, after any logarithm."""

    variable: int
    visit: int
    centre: float = 0.0
    scale: float = 1.0
    least: float = 0.0
    most: float = 0.0


def _block(variable: Variable) -> Block:
    return Block(variable.kind, 1, len(variable.levels) if variable.kind == "levels" else 1)


def _gaussian(variable: Variable, values: Floats, index: int, visit: int) -> Cell:
    """`values` are [patient, visit]. A visit of very few patients borrows the spread of all."""
    scaled = np.log(values) if variable.log else values
    own = scaled[:, visit][~np.isnan(scaled[:, visit])]
    if np.nanmin(values) == np.nanmax(values):
        raise DataError(f"{variable.name} is always {label(np.nanmin(values))}; leave it out of @joint.")
    scale = own.std() if len(own) >= 5 and np.ptp(own) else np.nanstd(scaled)
    return Cell(index, visit, float(own.mean()), float(scale), float(np.nanmin(values)), float(np.nanmax(values)))


@dataclass(frozen=True)
class Coding:
    """An item that nobody answered at some visit has no cell there."""

    joint: Joint
    visits: tuple[Level, ...]
    cells: tuple[Cell, ...]

    @classmethod
    def of(cls, joint: Joint, patients: Patients) -> Coding:
        seen = np.asarray(~np.isnan(patients.values).all(0))
        if empty := [variable.name for variable, own in zip(joint.variables, seen, strict=True) if not own.any()]:
            raise DataError(f"There is no value at all of {listed(empty)}; leave that out of @joint.")
        cells = [
            _gaussian(variable, patients.values[:, index], index, visit)
            if (variable := joint.variables[index]).kind == "gaussian"
            else Cell(index, visit)
            for index, visit in np.argwhere(seen).tolist()
        ]
        if len(cells) < 2:
            raise DataError("A joint model needs at least two variables, or one at two visits.")
        return cls(joint, patients.visits, tuple(sorted(cells, key=lambda c: _block(joint.variables[c.variable]))))

    @classmethod
    def stored(cls, joint: Joint, result: dict[str, Any]) -> Coding:
        cells = (Cell(**{field: cell[field] for field in Cell._fields}) for cell in result["cells"])
        return cls(joint, tuple(result["visits"]), tuple(cells))

    @cached_property
    def variables(self) -> list[Variable]:
        """By cell."""
        return [self.joint.variables[cell.variable] for cell in self.cells]

    @cached_property
    def names(self) -> list[str]:
        pairs = zip(self.variables, self.cells, strict=True)
        return [f"{v.name}[{label(self.visits[cell.visit])}]" if v.repeated else v.name for v, cell in pairs]

    @cached_property
    def listed_order(self) -> list[int]:
        """The cells as `@joint` lists them."""
        return sorted(range(len(self.cells)), key=self.cells.__getitem__)

    @cached_property
    def units(self) -> Units:
        return Units(tuple(block._replace(cells=len(list(own))) for block, own in groupby(map(_block, self.variables))))

    @property
    def places(self) -> tuple[Ints, Ints]:
        return np.array([cell.variable for cell in self.cells]), np.array([cell.visit for cell in self.cells])

    def coded(self, cell: int, values: Floats) -> Floats:
        own = self.cells[cell]
        codes = ((np.log(values) if self.variables[cell].log else values) - own.centre) / own.scale
        if (far := np.abs(codes) > _FARTHEST).any():
            what = f"{self.names[cell]} = {label(values[far][0])} is over {_FARTHEST:g} SDs from the training data"
            raise DataError(f"{what}, which lie between {own.least:g} and {own.most:g}. Is it in other units?")
        return codes

    def decoded(self, cell: int, codes: Floats) -> Floats:
        own, variable = self.cells[cell], self.variables[cell]
        values = own.centre + own.scale * codes
        return (np.exp(values) if variable.log else values).clip(variable.lower, variable.upper)

    def values(self, patients: Patients) -> Floats:
        """[patient, cell], in the data's units."""
        return patients.values[:, *self.places]

    def codes(self, values: Floats) -> Floats:
        return np.stack([self.coded(cell, values[..., cell]) for cell in range(len(self.cells))], -1)

    def strays(self, patients: Patients) -> list[str]:
        """A warning for each variable with a value far outside its training data."""
        values, found = self.values(patients), {}
        for cell in np.flatnonzero(self.units.gaussian_cells).tolist():
            own, variable = self.cells[cell], self.variables[cell]
            scaled = np.log if variable.log else np.asarray
            nearest = values[:, cell].clip(own.least, own.most)
            if (far := np.abs(scaled(values[:, cell]) - scaled(nearest)) > _STRAY * own.scale).any():
                what = f"{self.names[cell]} = {values[far, cell][0]:g} is far outside the training data"
                found.setdefault(variable.name, f"{what}, {own.least:g} to {own.most:g}; is it in other units?")
        return list(found.values())

    def describe(self, patients: Patients) -> dict[str, Any]:
        """What `check` says of the data."""
        known, owners = (~np.isnan(self.values(patients))).sum(0), self.places[0]

        def counts(cells: Any) -> dict[str, int]:
            return {"observations": int(known[cells].sum()), "missing": int((patients.size - known[cells]).sum())}

        row_count = int((patients.source >= 0).sum())
        summary: dict[str, Any] = {"rows": row_count, "subjects": patients.size, "visits": list(self.visits)}
        summary |= counts(slice(None)) | {"visible_units": self.units.size}
        summary["variables"] = {own.name: counts(owners == index) for index, own in enumerate(self.joint.variables)}
        return summary | {"notes": list(patients.notes), "warnings": list(patients.warnings)}
