"""Which rows are doses and resets, and what each dose is."""

from dataclasses import dataclass

import numpy as np

from pkdsl.data.cells import as_numbers, distinct, gaps, is_whole, label, number
from pkdsl.data.names import counted, listed
from pkdsl.data.population import MODELLED_DURATION, MODELLED_RATE, Flags, Floats, Ints
from pkdsl.data.rows import Rows
from pkdsl.language.model import CheckedModel

# A rate and a duration are each rounded when they are written down.
_PRODUCT_TOLERANCE = 0.01


@dataclass(frozen=True)
class Doses:
    """Per row, as in `Records`."""

    amount: Floats
    targets: Flags
    rate: Floats
    interval: Floats
    additional: Ints
    steady: Ints


def read_events(rows: Rows) -> Ints:
    """Each row's EVID, from its column or else from its amount. A code that is no EVID counts as 2."""
    amount = rows.role_numbers("amt")
    rows.report(amount < 0, "An amount is negative", "write the amount given, which is 0 or more.", "amt")
    expr = rows.role("evid")
    if expr is None:
        at_steady_state = rows.role_numbers("ss", amount == 0) > 0
        constant = at_steady_state & (rows.role_numbers("rate", at_steady_state) != 0)
        constant &= rows.role_numbers("ii", constant) == 0
        return ((amount != 0) | constant | rows.is_blamed(rows.role("amt"))).astype(np.int64)
    evid = rows.role_numbers("evid")
    known = is_whole(evid) & (evid >= 0) & (evid <= 4)
    fix = "use 0 (observation), 1 (dose), 2 (other), 3 (reset) or 4 (reset and dose), with the state in CMT."
    rows.report(~known, "EVID is not 0, 1, 2, 3 or 4", fix, expr)
    dose = (evid == 1) | (evid == 4)
    fix = "set EVID to 1 if it is a dose, and otherwise empty the amount."
    rows.report(~dose & (amount > 0), "A row has an amount, but its EVID is not that of a dose", fix, expr, "amt")
    if (blank := gaps(rows.values(expr))).any():
        rows.notes.append(f"An empty EVID is read as 0: {rows.places(blank)}.")
    return np.where(rows.is_blamed(expr), 2, evid).astype(np.int64)


def read_doses(rows: Rows, model: CheckedModel, dose: Flags, other: Flags) -> Doses:
    """`other` marks the EVID 2 rows."""
    amount, rate, interval, additional, steady = (
        rows.role_numbers(role, dose) for role in ("amt", "rate", "ii", "addl", "ss")
    )
    constant = (steady > 0) & (amount == 0) & (interval == 0)
    if (expr := rows.role("amt")) is not None:
        fix = "write the amount, or 0 for a placebo."
        rows.report(dose & gaps(rows.values(expr)) & ~constant, "A dose has no amount", fix, expr, "evid")
    elif (dose & ~constant).any():
        rows.lacks("AMT", "add one, or name it in @data, as in `amt = DOSE`", " for the doses")
    _check_repeats(rows, amount, rate, interval, additional, steady)

    targets = _targets(rows, model, dose, other)
    rates = _rates(rows, model, targets, amount, rate, dose)
    no_rate = ~((rates > 0) | (rates == MODELLED_RATE)).any(axis=1) if model.states else rate == 0
    fix = "give it a rate for a constant infusion, or an amount and II for repeated doses."
    rows.report(constant & no_rate, "A steady-state row has neither an amount nor a rate", fix, "ss", "amt", "rate")
    rates[(amount == 0) & ~constant] = 0  # nothing to infuse
    _warn_of_unused_controls(rows, model, targets, rates)
    valid_counts = np.where(is_whole(additional), additional, 0).astype(np.int64)
    interval = np.where((additional > 0) | (steady > 0), interval, 0.0)
    return Doses(amount, targets, rates, interval, valid_counts, np.clip(steady, 0, 2).astype(np.int64))


def _check_repeats(
    rows: Rows, amount: Floats, rate: Floats, interval: Floats, additional: Floats, steady: Floats
) -> None:
    rows.report(interval < 0, "II is negative", "write the time between doses.", "ii")
    fix = "write how many doses follow this one."
    rows.report((additional < 0) | ~is_whole(additional), "ADDL is not a whole number from 0 up", fix, "addl")
    fix = "use 1 to replace earlier doses by the steady state, or 2 to add it to them."
    rows.report((steady != 0) & (steady != 1) & (steady != 2), "SS is not 0, 1 or 2", fix, "ss")
    no_interval = (interval == 0) & ~rows.is_blamed(rows.role("ii"))
    fix = "give the time between doses in II."
    rows.report(no_interval & (additional > 0), "Additional doses have no interval", fix, "addl", "ii")
    rows.report(no_interval & (steady > 0) & (amount > 0), "A steady-state dose has no interval", fix, "ss", "ii")
    wrong = (steady > 0) & (amount == 0) & (rate > 0) & (interval > 0)
    fix = "set II to 0 for a constant infusion, or give the amount of each dose."
    rows.report(wrong, "A steady-state infusion has an interval but no amount", fix, "ii", "amt", "rate")


def _targets(rows: Rows, model: CheckedModel, dose: Flags, other: Flags) -> Flags:
    names = [state.name for state in model.states]
    targets = np.zeros((len(rows), len(names)), dtype=bool)
    if names and other.any() and (cmt := rows.role("cmt")):
        fix = "compartments cannot be switched off; use a reset (EVID 3), or leave the row out with `where`."
        rows.report(other & (as_numbers(rows.values(cmt))[0] < 0), "CMT is negative", fix, cmt, "evid")
    if not names or not dose.any():
        return targets
    role = "adm" if "adm" in rows.roles and (model.routes or "cmt" not in rows.roles) else "cmt"
    expr = rows.role(role)
    levels, codes = distinct(rows.values(expr, dose) if expr else np.ones(dose.sum()))
    # An empty code, or NONMEM's 0, means the default.
    texts = ["1" if not text or number(text) == 0 else text for text in map(label, levels)]
    if expr is None and len(model.routes) == 1:
        texts = [str(model.routes[0][0])]
    chosen = [_states_for(text, names, model, role) for text in texts]
    targets[dose] = np.array([[name in states for name in names] for states in chosen])[codes]

    if model.routes:
        what = f"A dose's {role.upper()} has no route"
        fix = f"use one of {listed(code for code, _ in model.routes)}, or add it to `route` in @dosecontrol."
    elif role == "adm":
        what = "The model does not say where a dose with this ADM goes"
        fix = "add `route = (1 => Depot, 2 => Central)` to @dosecontrol, or `cmt = ADM` to @data if it numbers states."
    else:
        what = "A dose's CMT is not a state of the model"
        states = listed(f"{position} ({name})" for position, name in enumerate(names, 1))
        fix = f"use {states}, or map the codes with `route` in @dosecontrol."
    rows.report(dose & ~targets.any(axis=1), what, fix, expr)
    if expr and (blank := dose & gaps(rows.values(expr))).any():
        rows.notes.append(f"An empty {role.upper()} on a dose is read as 1: {rows.places(blank)}.")
    counts = zip(names, targets.sum(axis=0), strict=True)
    shares = [f"{name} ({counted(count, 'row')})" for name, count in counts if count]
    rows.notes.append(f"Doses go into {listed(shares)}.")
    return targets


def _states_for(code: str, names: list[str], model: CheckedModel, role: str) -> tuple[str, ...]:
    options: list[tuple[int | str, tuple[str, ...]]] = [*model.routes, *((name, (name,)) for name in names)]
    if not model.routes:
        options += [(position, (name,)) for position, name in enumerate(names[:1] if role == "adm" else names, 1)]
    exact = [states for option, states in options if option in (code, number(code))]
    loose = [states for option, states in options if str(option).casefold() == code.casefold()]
    return exact[0] if exact else loose[0] if len(set(loose)) == 1 else ()


def _rates(rows: Rows, model: CheckedModel, targets: Flags, amount: Floats, rate: Floats, dose: Flags) -> Floats:
    states = model.states
    has_rate = targets & np.array([state.rate is not None for state in states], dtype=bool)
    has_duration = targets & np.array([state.duration is not None for state in states], dtype=bool)
    wants_rate, wants_duration = rate == MODELLED_RATE, rate == MODELLED_DURATION
    fix = "use a rate above 0, 0 for a bolus, -1 for a modelled rate or -2 for a modelled duration."
    rows.report((rate < 0) & ~wants_rate & ~wants_duration, "RATE is negative, but not -1 or -2", fix, "rate")

    duration = rows.role_numbers("duration", dose)
    rows.report(duration < 0, "A duration is negative", "write how long the infusion lasts.", "duration")
    modelled = (has_rate | has_duration).any(axis=1)
    timed = (duration > 0) & ((rate == 0) | (wants_duration & ~modelled))
    clash = (duration > 0) & (rate > 0) & (amount > 0)
    clash &= np.abs(rate * duration - amount) > _PRODUCT_TOLERANCE * amount
    fix = "correct one of them, or ignore a column in @data, as in `duration = :none`."
    rows.report(clash, "Rate times duration is not the amount", fix, "duration", "rate", "amt")
    given = np.where(timed, amount / np.where(timed, duration, 1), np.maximum(rate, 0))

    if "rate" not in rows.roles:
        wants_duration = modelled & ~timed
        both = wants_duration & (has_rate & has_duration).any(axis=1)
        fix = "add a RATE column with -1 for the rate or -2 for the duration, or keep one of them in @dosecontrol."
        rows.report(both, "A dose could take the model's rate or its duration", fix, "amt")
    dosed = targets.any(axis=1)
    fix = "add `{}` for the dose's state to @dosecontrol, or write the rate itself."
    lacking = wants_rate & dosed & ~has_rate.any(axis=1)
    rows.report(lacking, "RATE is -1, but the model has no rate there", fix.format("rate"), "rate", "cmt")
    lacking = wants_duration & dosed & ~modelled & ~timed
    rows.report(lacking, "RATE is -2, but the model has no duration there", fix.format("duration"), "rate", "cmt")

    rates = np.where(targets, given[:, None], 0.0)
    # Pumas writes -2 for a modelled rate too.
    rates[has_rate & (wants_rate | wants_duration)[:, None]] = MODELLED_RATE
    rates[has_duration & wants_duration[:, None]] = MODELLED_DURATION
    for position, state in enumerate(states):
        if state.transit is not None:
            fix = "give it as a bolus, or send it to another state."
            what = f"An infusion goes into {state.name}, which has transit compartments"
            rows.report(rates[:, position] != 0, what, fix, "rate", "duration", "amt")
    return rates


def _warn_of_unused_controls(rows: Rows, model: CheckedModel, targets: Flags, rates: Floats) -> None:
    dosed = targets.sum(axis=0)
    for position, state in enumerate(model.states):
        controls = {"lag": state.lag, "bioavailability": state.bioavailability, "transit": state.transit}
        controls |= {"rate": state.rate, "duration": state.duration}
        present = [name for name, value in controls.items() if value is not None]
        if present and not dosed[position]:
            rows.warnings.append(
                f"No dose goes into {state.name}, so the model's {listed(present)} there has no effect."
            )
            continue
        for name, code in (("rate", MODELLED_RATE), ("duration", MODELLED_DURATION)):
            if name in present and not (rates[:, position] == code).any():
                rows.warnings.append(f"No dose uses the model's {name} for {state.name}: that takes RATE {code:.0f}.")
