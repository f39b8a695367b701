"""The names, bounds and starts of a formula's parameters, in the field's words."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from pkdsl.analysis.carried_effects import LEVEL, SIZE, Carried
from pkdsl.analysis.formulas import Formula, Slot, inputs_of, slots_of
from pkdsl.analysis.shapes import Variable

_WORDS = {
    "stimulates": {"top": "emax", "half": "ec50"},
    "inhibits": {"top": "imax", "half": "ic50"},
    "eliminates": {"top": "vmax", "half": "km"},
}
_NEAR_BOUND = 0.98


class Declared(NamedTuple):
    name: str
    value: float
    lower: float = 0.0
    upper: float = math.inf

    def domain(self, value: float) -> str:
        """Rounding must not put a start on a bound."""
        bounds = [f"{end} = {x:g}, " for end, x in (("lower", self.lower), ("upper", self.upper)) if math.isfinite(x)]
        return f"RealDomain({''.join(bounds)}init = {min(value, 0.999 * self.upper):.4g})"


def _action(formula: Formula, term: int, variable: Variable, subtracted: bool) -> str:
    positive = formula.values[1 + term] > 0
    if variable.drained and positive and not subtracted:
        return "eliminates"
    return "stimulates" if positive != subtracted else "inhibits"


def is_fraction(formula: Formula) -> bool:
    """Whether it stays between 0 and 1, given an amplitude of at most 1."""
    if (
        formula.logged
        or len(formula.terms) != 1
        or 0 not in formula.held
        or not all(f.shape.fraction for f in formula.factors)
    ):
        return False
    return 0 < formula.values[1] * (-1 if formula.values[0] else 1) <= 1


def declarations(formula: Formula, variables: Sequence[Variable], subtracted: bool) -> dict[int, Declared]:
    """By free slot. `subtracted` says that the model takes the formula from 1, so that more of it means less."""
    several = len(inputs_of(formula.terms)) > 1

    def declared(slot: Slot, value: float) -> Declared:
        if slot.term is None:
            return Declared("e0", value, 0.0 if value > 0 else -math.inf)
        factors = formula.terms[slot.term]
        leading = slot.factor or next((f for f in factors if f.shape.amplitude in ("top", "vmax")), factors[0])
        variable = variables[slot.input if slot.factor else leading.inputs[0]]
        action = _action(formula, slot.term, variable, subtracted)
        role = slot.coefficient.role if slot.coefficient else leading.shape.amplitude
        if slot.coefficient and not variable.moving and role in ("half", "ec50", "ic50"):
            return Declared(f"{variable.label}50", value)
        if role == "half" and leading.shape.amplitude != "top":
            action = ""
        name = _WORDS.get(action, {}).get(role, role)
        named_by_input = bool(slot.factor or len(formula.terms) > 1) and name not in ("km", "ki")
        name += f"_{variable.label}" * (several and named_by_input)
        if slot.coefficient:
            own = slot.coefficient
            return Declared(name, min(value, _NEAR_BOUND * own.upper), own.lower, own.upper)
        if action == "inhibits" and is_fraction(formula):
            return Declared(name, min(abs(value), _NEAR_BOUND), upper=1.0)
        return Declared(name, abs(value))

    slots = slots_of(formula.terms)
    return {index: declared(slots[index], float(formula.values[index])) for index in formula.free}


@dataclass
class Names:
    """What formulas add to a model, in names that it does not have yet. Mappings are by output, and then by place."""

    taken: set[str]
    words: dict[int, dict[int, str]] = field(default_factory=dict)  # as the formula has them
    typical: dict[int, dict[int, str]] = field(default_factory=dict)  # the population's parameters
    parameters: list[Declared] = field(default_factory=list)
    effects: list[str] = field(default_factory=list)
    random: list[str] = field(default_factory=list)  # lines of @random
    pre: list[str] = field(default_factory=list)

    def _fresh(self, stem: str) -> str:
        name = next(x for k in itertools.count(1) if (x := stem + f"_{k}" * (k > 1)) not in self.taken)
        self.taken.add(name)
        return name

    def _effect(self, on: str, carried: Carried) -> str:
        column = (carried.occasion or "").partition("@")[0]
        effect, sd = self._fresh(f"{'κ' if column else 'η'}_{on}"), self._fresh(f"ω_{on}" + f"_{column}" * bool(column))
        self.parameters.append(Declared(sd, carried.sd))
        self.effects.append(effect)
        self.random.append(f"{effect} ~ Normal(0, {sd})" + f" | {column}" * bool(column))
        return effect

    def add(
        self, output: int, declared: Mapping[int, Declared], effects: Sequence[Carried], suffix: str, whole: str
    ) -> None:
        """`whole` names the formula's own value."""
        words, typical = self.words.setdefault(output, {}), self.typical.setdefault(output, {})
        for place, own in declared.items():
            name = words[place] = self._fresh(own.name + suffix)
            typical[place] = self._fresh(f"tv{name}") if any(effect.place == place for effect in effects) else name
            self.parameters.append(own._replace(name=typical[place]))
        for place in dict.fromkeys(effect.place for effect in effects):
            total = " + ".join(self._effect(words.get(place, whole), x) for x in effects if x.place == place)
            if place in (LEVEL, SIZE):
                words[place] = total
            elif declared[place].upper == 1:
                self.pre.append(f"{words[place]} = logistic(logit({typical[place]}) + {total})")
            else:
                self.pre.append(f"{words[place]} = {typical[place]} * exp({total})")
