"""A trained machine together with the meaning of its cells, as a run folder keeps it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from pkdsl.data.cells import label, number, objects
from pkdsl.data.names import key, listed, suggestion
from pkdsl.data.patients import Patients
from pkdsl.data.population import Flags, Floats
from pkdsl.data.visits import positions
from pkdsl.errors import OptionError
from pkdsl.joint.coding import Coding
from pkdsl.joint.inference import Inference
from pkdsl.joint.machine import Machine
from pkdsl.language.model import Joint

_CHAINS_AT_ONCE, _UNITS_AT_ONCE = 2**15, 2**22


@dataclass(frozen=True)
class Trained:
    coding: Coding
    machine: Machine

    @classmethod
    def stored(cls, joint: Joint, result: dict[str, Any]) -> Trained:
        coding = Coding.stored(joint, result)
        machine = Machine(*(np.array(result["estimates"][f"{joint.name}.{part}"], float) for part in Machine._fields))
        if machine.weights.shape != (coding.units.size, joint.hidden) or coding.names != [
            cell["name"] for cell in result["cells"]
        ]:
            raise OptionError("the run's machine has other hidden units or variables than this model")
        return cls(coding, machine)

    @property
    def estimates(self) -> dict[str, Floats]:
        return {f"{self.coding.joint.name}.{part}": values for part, values in self.machine._asdict().items()}

    def inference(self, codes: Floats, seed: int) -> Inference:
        return Inference(self.coding.units, self.machine, np.random.default_rng([seed, 25])).tuned_to(codes)

    def named(self, names: Sequence[str]) -> Flags:
        """By cell. A variable's name means all its visits, and `item[14]` one."""
        coding, chosen = self.coding, np.zeros(len(self.coding.cells), bool)
        for name in names:
            own = [name.casefold() == cell.casefold() for cell in coding.names]
            own = own if any(own) else [key(name) == key(variable.name) for variable in coding.variables]
            if not any(own):
                known = [variable.name for variable in coding.joint.variables]
                hint = suggestion(name, [*known, *coding.names]) or f"; choose from {listed(known, 30)}"
                raise OptionError(f"'{name}' is no variable of @joint{hint}")
            chosen |= own
        return chosen

    def before(self, until: Any) -> Flags:
        """By cell: what a patient has once, and the visits before `until`."""
        visits = self.coding.visits
        if until is None:
            return np.ones(len(self.coding.cells), bool)
        if not visits:
            raise OptionError("until is a visit, and this model has none; name the variables to --redraw instead")
        first, time = positions(objects([until]), visits)[0], number(label(until))
        if first < 0 and not np.isnan(time) and all(isinstance(visit, Real) for visit in visits):
            first = (np.array(visits) < time).sum()
        if first < 0:
            raise OptionError(f"until must be a visit, one of {listed(map(label, visits), 50)}; not {until!r}")
        return (self.coding.places[1] < first) | ~np.array([variable.repeated for variable in self.coding.variables])

    def held(self, until: Any, given: Sequence[str], redraw: Sequence[str]) -> Flags:
        """By cell: whether a value in the data is kept."""
        kept, dropped = self.named(given), self.named(redraw)
        if (kept & dropped).any():
            raise OptionError(f"{self.coding.names[(kept & dropped).argmax()]} is both given and redrawn")
        return (self.before(until) | kept) & ~dropped

    @property
    def after_baseline(self) -> Any:
        """The `until` that keeps only the first visit."""
        return self.coding.visits[1] if len(self.coding.visits) > 1 else None

    def filled(self, inference: Inference, values: Floats) -> Floats:
        """[..., cell] in the data's units, with a draw for each NaN."""
        flat = values.reshape(-1, values.shape[-1])
        codes = inference.draw(self.coding.codes(flat))
        drawn = np.column_stack([self.coding.decoded(cell, own) for cell, own in enumerate(codes.T)])
        return np.where(np.isnan(flat), drawn, flat).reshape(values.shape)

    def copies(self, values: Floats, count: int) -> Iterator[Floats]:
        """[replicate, patient, cell], some replicates at a time."""
        step = max(min(_CHAINS_AT_ONCE, _UNITS_AT_ONCE // self.coding.units.size) // len(values), 1)
        return (np.tile(values, (min(step, count - start), 1, 1)) for start in range(0, count, step))

    def replicates(self, inference: Inference, values: Floats, count: int) -> Iterator[Floats]:
        return (self.filled(inference, copies) for copies in self.copies(values, count))

    def warnings(self, inference: Inference, patients: Patients) -> list[str]:
        unread = np.asarray(~np.isnan(patients.values).all(0))
        unread[self.coding.places] = False
        names = [f"{self.coding.joint.variables[i].name}[{label(patients.visits[j])}]" for i, j in np.argwhere(unread)]
        stuck = (
            "the Gibbs chains mix too slowly for their draws to be trusted; leave out cells that repeat each other, "
            "or train with more weight_decay"
        )
        return [
            *patients.warnings,
            *self.coding.strays(patients),
            *[f"the training data had no {listed(names)}, so those values are not used"] * bool(names),
            *[stuck] * (not inference.mixed),
        ]
