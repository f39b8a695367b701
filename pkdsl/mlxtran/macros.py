"""`pkmodel` and the PK macros, written out as states and flows."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from pkdsl.language.diagnostics import Problem, Span, unknown
from pkdsl.language.syntax import Node
from pkdsl.mlxtran.draft import Draft, Parameter, names_in
from pkdsl.mlxtran.expressions import expression, factor
from pkdsl.mlxtran.fields import Fields, members, name_of, refusal

_ABSORPTION = ("Tlag", "p", "Tk0", "ka", "Ktr", "Mtt")
_ELIMINATION = ("k", "Cl", "Vm", "Km")
_MEASURES = ("amount", "volume", "concentration")
_EXCHANGE = re.compile(r"k(?:(\d)(\d)|_?(\d{1,9})_(\d{1,9}))")
# No two rates are equal, since a fit cannot leave a start at which they could swap roles.
_STARTS = {"V": 10, "volume": 10, "Cl": 2, "k": 0.1, "Vm": 5, "Km": 2, "Tlag": 0.5, "Tk0": 2, "ka": 1}
_STARTS |= {"p": 0.7, "Ktr": 3, "Mtt": 1.5, "ke0": 0.6, "kt": 0.15, "k12": 0.4, "k21": 0.3, "k13": 0.08}
_OTHER_RATE = 0.05
# Compartments come first, so that the others can refer to them.
_ORDER = ("compartment", "peripheral")


class Inlet(NamedTuple):
    """One way in for the doses of a type. `infusible` says whether a row's rate counts."""

    adm: int
    state: str
    controls: dict[str, str]
    infusible: bool
    span: Span


class Compartment(NamedTuple):
    amount: str
    volume: str = "1"

    @property
    def concentration(self) -> str:
        return self.amount if self.volume == "1" else f"{self.amount} / {self.volume}"


@dataclass
class Macros:
    draft: Draft
    inlets: list[Inlet] = field(default_factory=list)
    compartments: dict[int, Compartment] = field(default_factory=dict)

    def expand(self, calls: list[Node]) -> None:
        for call in sorted(calls, key=lambda call: (*_ORDER, call.text).index(call.text)):
            with self.draft.report.guard(call.span):
                self._expand(call)

    def _expand(self, call: Node) -> None:
        known = {
            "compartment": (self._compartment, ("cmt", *_MEASURES)),
            "peripheral": (self._peripheral, _MEASURES),
            "iv": (self._administration, ("adm", "cmt", "Tlag", "p")),
            "oral": (self._oral, ("adm", "cmt", *_ABSORPTION)),
            "absorption": (self._oral, ("adm", "cmt", *_ABSORPTION)),
            "depot": (self._depot, ("adm", "target", *_ABSORPTION)),
            "elimination": (self._elimination, ("cmt", "V", *_ELIMINATION)),
            "transfer": (self._transfer, ("from", "to", "kt")),
            "effect": (self._effect, ("cmt", "ke0", "concentration")),
        }
        if call.text in ("empty", "reset"):
            raise refusal(f"the macro '{call.text}'", advice="pkdsl resets only a whole subject, with EVID 3")
        if call.text not in known:
            raise Problem(unknown("macro", call.text, known))
        expand, names = known[call.text]
        fields = Fields(call, {"type": "adm"})
        fields.allow([*names, *(filter(_EXCHANGE.fullmatch, fields) if call.text == "peripheral" else ())])
        expand(fields)

    def pkmodel(self, target: Node, call: Node) -> None:
        fields, outputs = Fields(call), members(target)
        fields.allow(("V", "ke0", "k12", "k21", "k13", "k31", *_ABSORPTION, *_ELIMINATION))
        if not 1 <= len(outputs) <= 1 + ("ke0" in fields):
            raise Problem("write Cc = pkmodel(...), or {Cc, Ce} = pkmodel(..., ke0)", target.span)
        central = Compartment(self._state(None, "Central", call.span), self._value(fields, "V"))
        self.draft.define(self._name(outputs[0]), central.concentration, outputs[0].span)
        self._administer(fields, central.amount)
        self._eliminate(fields, central)
        for out, back in (("k12", "k21"), ("k13", "k31")):
            if out in fields or back in fields:
                outer = self._state(None, "Peripheral" + out[2] * ("k13" in fields), call.span)
                self._flow(central.amount, outer, self._value(fields, out))
                self._flow(outer, central.amount, self._value(fields, back))
        if "ke0" in fields:
            self._equilibrate(fields, central, outputs[1] if outputs[1:] else None)

    def _name(self, node: Node) -> str:
        return self.draft.spell(name_of(node))

    def _value(self, fields: Fields, name: str) -> str:
        text = expression(self.draft, fields[name])
        if fields[name].kind == "name":
            self.draft.wanted.setdefault(text, Parameter(_STARTS.get(name, _OTHER_RATE), lower=0))
        elif name == "p":
            # As in p = 1 - F, which the usual start of 1 would make 0.
            for part in names_in(text):
                self.draft.wanted.setdefault(part, Parameter(0.3))
        return factor(text)

    def _state(self, given: Node | None, usual: str, span: Span) -> str:
        if given is None:
            return self.draft.add_state(self.draft.fresh(usual), span)
        return self.draft.add_state(self._name(given), given.span)

    def _flow(self, source: str, sink: str | None, rate: str) -> None:
        self.draft.states[source].terms.append(f"-{rate} * {source}")
        if sink is not None:
            self.draft.states[sink].terms.append(f"{rate} * {source}")

    def _find(self, fields: Fields, name: str = "cmt") -> Compartment:
        if (label := fields.whole(name)) not in self.compartments:
            raise Problem(f"there is no compartment {label}; define it with compartment(cmt = {label}, ...)")
        return self.compartments[label]

    def _add(self, fields: Fields, label: int, usual: str) -> Compartment:
        if label in self.compartments:
            raise Problem(f"compartment {label} is defined twice")
        amount = self._state(fields.get("amount"), usual, fields.span)
        made = Compartment(amount, self._value(fields, "volume") if "volume" in fields else "1")
        self.compartments[label] = made
        if node := fields.get("concentration"):
            self.draft.define(self._name(node), made.concentration, node.span)
        return made

    def _compartment(self, fields: Fields) -> None:
        label = fields.whole("cmt")
        self._add(fields, label, "Central" if label == 1 else f"Compartment{label}")

    def _peripheral(self, fields: Fields) -> None:
        rates = {
            tuple(int(label) for label in found.groups() if label): name
            for name in fields
            if (found := _EXCHANGE.fullmatch(name))
        }
        outward = [pair for pair in rates if pair[0] in self.compartments and pair[1] not in self.compartments]
        if len(rates) != 2 or not outward or outward[0][::-1] not in rates:
            raise Problem("peripheral needs kij and kji, where i is a compartment and j is a new one")
        inner, outer = outward[0]
        centre, periphery = self.compartments[inner], self._add(fields, outer, f"Peripheral{outer}")
        self._flow(centre.amount, periphery.amount, self._value(fields, rates[inner, outer]))
        self._flow(periphery.amount, centre.amount, self._value(fields, rates[outer, inner]))

    def _administration(self, fields: Fields) -> None:
        self._administer(fields, self._find(fields).amount)

    def _oral(self, fields: Fields) -> None:
        fields.one_of("ka", "Tk0")
        self._administration(fields)

    def _depot(self, fields: Fields) -> None:
        if (target := self._name(fields["target"])) not in self.draft.states:
            raise Problem(unknown("state", target, self.draft.states), fields["target"].span)
        self._administer(fields, target)

    def _administer(self, fields: Fields, state: str) -> None:
        named = {"lags": "Tlag", "bioav": "p", "duration": "Tk0"}
        controls = {control: self._value(fields, name) for control, name in named.items() if name in fields}
        if "Ktr" in fields or "Mtt" in fields:
            rate, time = self._value(fields, "Ktr"), self._value(fields, "Mtt")
            controls["transit"] = f"({rate} * {time} - 1, {time})"
        if "ka" in fields or "transit" in controls:
            rate = self._value(fields, "ka")
            fields.one_of("ka", "Tk0")
            depots = sum(inlet.state.startswith("Depot") for inlet in self.inlets)
            depot = self._state(None, f"Depot{depots + 1 if depots else ''}", fields.span)
            self._flow(depot, state, rate)
            state = depot
        infusible = "ka" not in fields and "Tk0" not in fields
        self.inlets.append(Inlet(fields.whole("adm"), state, controls, infusible, fields.span))

    def _elimination(self, fields: Fields) -> None:
        source = self._find(fields)
        self._eliminate(fields, source._replace(volume=self._value(fields, "V")) if "V" in fields else source)

    def _eliminate(self, fields: Fields, source: Compartment) -> None:
        kind = fields.one_of("k", "Cl", "Vm")
        rate = self._value(fields, kind)
        if kind == "Vm":
            # Vm is an amount per time, and Km a concentration.
            level = source.concentration
            self.draft.states[source.amount].terms.append(
                f"-{rate} * {level} / ({self._value(fields, 'Km')} + {level})"
            )
        elif "Km" in fields:
            raise Problem(f"Km goes with Vm, not with {kind}")
        else:
            self._flow(source.amount, None, f"{rate} / {source.volume}" if kind == "Cl" else rate)

    def _transfer(self, fields: Fields) -> None:
        source, sink = self._find(fields, "from"), self._find(fields, "to")
        self._flow(source.amount, sink.amount, self._value(fields, "kt"))

    def _effect(self, fields: Fields) -> None:
        self._equilibrate(fields, self._find(fields), fields["concentration"])

    def _equilibrate(self, fields: Fields, source: Compartment, name: Node | None) -> None:
        effect = self._state(name, "Ce", fields.span)
        self.draft.states[effect].terms.append(f"{self._value(fields, 'ke0')} * ({source.concentration} - {effect})")
