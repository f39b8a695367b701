"""Monolix's administrations as `@dosecontrol`.

In Monolix `p` scales an infusion's rate, and a row's rate is ignored where the macro has `ka` or `Tk0`. In
pkdsl `bioav` scales the duration, and a row's rate always counts. Where that matters, the row's duration
becomes a covariate and a modelled duration, which does act as in Monolix.
"""

from typing import NamedTuple

from pkdsl.mlxtran.draft import Definition, Draft
from pkdsl.mlxtran.expressions import factor
from pkdsl.mlxtran.fields import refusal
from pkdsl.mlxtran.macros import Inlet

_NEUTRAL = {"lags": "0", "bioav": "1", "duration": "0", "transit": ""}


class DoseColumns(NamedTuple):
    """A project's columns, each empty if it has none."""

    amount: str
    rate: str
    duration: str
    adm: str


_USUAL = DoseColumns("AMT", "RATE", "", "ADM")


def route_doses(draft: Draft, inlets: list[Inlet], columns: DoseColumns | None) -> None:
    """`columns` is None for a structural model, whose table is unknown."""
    if not inlets:
        if draft.states:
            # Without a macro, Monolix's doses enter no state.
            next(iter(draft.states.values())).controls["bioav"] = "0"
            draft.data |= dict.fromkeys(["adm", "cmt", "rate", "duration"], ":none")
        return
    inlets = _read_infusions(draft, inlets, columns) if columns else _any_infusions(draft, inlets)
    by_state: dict[str, list[Inlet]] = {}
    for inlet in inlets:
        targets = draft.routes.setdefault(inlet.adm, [])
        if inlet.state in targets:
            problem = refusal(f"a second bolus or zero-order input of type {inlet.adm} into {inlet.state}")
            draft.report.error(inlet.span, problem.message)
        targets.append(inlet.state)
        by_state.setdefault(inlet.state, []).append(inlet)
    kind = ""
    for state, own in by_state.items():
        for control, neutral in _NEUTRAL.items():
            *earlier, value = values = [inlet.controls.get(control, neutral) for inlet in own]
            if len(set(values)) > 1:
                if not kind:
                    column = (columns or _USUAL).adm
                    source = f"ifelse({column} == missing || {column} == 0, 1, {column})" if column else "1"
                    kind = _covariate(draft, "dose_type", source)
                for inlet, other in reversed(list(zip(own, earlier, strict=False))):
                    value = f"ifelse({kind} == {inlet.adm}, {other}, {value})"
            if value != neutral:
                draft.states[state].controls[control] = value
    if columns and not columns.adm and 1 not in draft.routes:
        draft.data["adm"] = "1"  # pkdsl would give every dose to a lone route, whatever its code


def _covariate(draft: Draft, name: str, source: str) -> str:
    name = draft.declare(draft.fresh(name), (0, 0))
    draft.covariates.append(name)
    draft.data[name] = source
    return name


def _read_infusions(draft: Draft, inlets: list[Inlet], columns: DoseColumns) -> list[Inlet]:
    given = columns.rate or columns.duration
    if given and all(inlet.infusible and "bioav" not in inlet.controls for inlet in inlets):
        # A negative value asks for nothing in Monolix: the dose is a bolus.
        draft.data["rate" if columns.rate else "duration"] = f"max({given}, 0)"
        return inlets
    if given:
        draft.data |= dict.fromkeys(["rate", "duration"], ":none")
    if not given or not any(inlet.infusible for inlet in inlets):
        return inlets
    length, known = given, f"{given} != missing && {given} > 0"
    if columns.rate:
        length, known = f"{columns.amount} / {given}", f"{known} && {columns.amount} != missing"
    duration = _covariate(draft, "infusion_time", f"ifelse({known}, {length}, 0)")
    return [i._replace(controls=i.controls | {"duration": duration}) if i.infusible else i for i in inlets]


def _any_infusions(draft: Draft, inlets: list[Inlet]) -> list[Inlet]:
    """As far as it can, writes a model that is right whether or not the table has rates."""
    infusible = [inlet for inlet in inlets if inlet.infusible]
    if not infusible:
        draft.data |= dict.fromkeys(["rate", "duration"], ":none")
        return inlets
    scaled = [inlet for inlet in infusible if "bioav" in inlet.controls]
    changing = {"t", "tDose", "amtDose", *draft.covariates, *draft.states}
    if any("duration" in inlet.controls for inlet in inlets) or any(
        draft.reach([inlet.controls["bioav"]]) & changing
        or inlet.controls["bioav"] == "0"
        or sum(other.state == inlet.state for other in inlets) > 1
        for inlet in scaled
    ):
        draft.note(
            infusible[0].span,
            "to treat infusions as Monolix does, @data reads infusion_time from AMT and RATE; "
            "set it to 0 there if the table has no infusions, or to the column of durations",
        )
        return _read_infusions(draft, inlets, _USUAL)
    if len(infusible) < len(inlets):
        draft.note(
            next(inlet.span for inlet in inlets if not inlet.infusible),
            "Monolix ignores the rate of a dose that is absorbed with ka, and pkdsl does not; "
            "leave RATE and TINF empty on such rows",
        )
    return [_rescale(draft, inlet) if inlet in scaled else inlet for inlet in inlets]


def _rescale(draft: Draft, inlet: Inlet) -> Inlet:
    """The whole dose enters a state that holds the amount over p, so that p scales an infusion's rate."""
    controls = dict(inlet.controls)
    share, name = controls.pop("bioav"), draft.declare(draft.fresh(f"{inlet.state}_unscaled"), inlet.span)
    state = draft.states[name] = draft.states.pop(inlet.state)
    state.terms = [f"{factor(state.derivative)} / {share}"]
    state.initial = state.initial and f"{factor(state.initial)} / {share}"
    reason = f"# Unlike bioav, this keeps an infusion's duration. It needs {share} to be constant in time."
    draft.definitions.append(Definition([inlet.state], [reason, f"{inlet.state} = {share} * {name}"], inlet.span))
    return inlet._replace(state=name, controls=controls)
