"""From a checked model to a program, as a sequence of named passes."""

from dataclasses import replace
from itertools import accumulate

from sympy import Symbol

from pkdsl.compiler import closed_form
from pkdsl.compiler.linear import any_of, cascades_of, find_nonlinear_terms, find_passive_states, linear_rows
from pkdsl.compiler.lower import draws_of, lower
from pkdsl.compiler.monitors import find_monitors
from pkdsl.compiler.mu import find_shifts, in_exponents
from pkdsl.compiler.periodicity import find_frequencies
from pkdsl.compiler.program import (
    DOSE_TIME,
    DOSED,
    Dosing,
    Dynamics,
    Features,
    Network,
    Program,
    Recurrent,
    arguments_of,
    effect_of,
    inflow_of,
    previous_of,
)
from pkdsl.compiler.rounding import has_cancelling_input, name_magnitudes
from pkdsl.compiler.simplify import emit, hoist, inline, share_subexpressions
from pkdsl.compiler.switches import name_switches
from pkdsl.compiler.system import ONE, ZERO, Level, System, reached, to_sympy
from pkdsl.language.model import (
    GAP,
    KINKED,
    LAST_DOSE,
    TIME,
    Apply,
    CheckedModel,
    Distribution,
    Expr,
    Number,
    Ref,
    State,
)
from pkdsl.language.usage import network_calls

# Beyond this many states the matrix exponential, which is cubic in them, loses to the ODE solver.
_LARGEST_MATRIX = 12


def _name(system: System, expr: Expr) -> str:
    return system.name(to_sympy(expr)).name


def _at_its_step(network: str, own: Recurrent, definitions: dict[str, Expr]) -> Recurrent:
    """Binding the state must hide the step itself, and not one of the names that stand for it."""
    applied = {name: expr for name, expr in definitions.items() if isinstance(expr, Apply)}
    (step,) = (name for name, expr in applied.items() if (expr.op, *expr.args[:1]) == ("recurrent", Ref(network)))
    return replace(own, state=step)


def _dosing(system: System, state: State) -> Dosing:
    controls = (state.lag, state.bioavailability, state.rate, state.duration)
    lag, fraction, rate, duration = (None if expr is None else _name(system, expr) for expr in controls)
    transit = state.transit and (_name(system, state.transit[0]), _name(system, state.transit[1]))
    return Dosing(state.name, lag, fraction, rate, duration, transit)


def _distribution(system: System, distribution: Distribution) -> Distribution:
    def named(exprs: tuple[Expr, ...] | None):  # noqa: ANN202
        return exprs and tuple(e if isinstance(e, Number) else Ref(_name(system, e)) for e in exprs)

    parts = {part: named(getattr(distribution, part)) for part in ("args", "truncated", "censored")}
    return replace(distribution, **parts)


def _networks(system: System, model: CheckedModel) -> tuple[dict[str, Network], dict[str, Recurrent]]:
    calls, networks, recurrent = network_calls(model) | network_calls(model, "recurrent"), {}, {}
    starts = accumulate((len(p.elements) for p in model.parameters), initial=0)
    for p, start in zip(model.parameters, starts, strict=False):
        named = tuple(tuple(_name(system, arg) for arg in args) for args in calls.get(p.name, ()))
        if p.recurrent and named:
            state = _name(system, Apply("recurrent", (Ref(p.name), *calls[p.name][0])))
            recurrent[p.name] = Recurrent(p.layers, start, p.size, state, named[0])
        elif p.layers:
            networks[p.name] = Network(p.layers, start, p.size, named)
    return networks, recurrent


def _plan_dynamics(
    system: System,
    model: CheckedModel,
    derivatives: dict[Symbol, Symbol],
    dosing: tuple[Dosing, ...],
    outputs: list[Symbol],
    formulas: bool,
) -> tuple[System, Dynamics]:
    """Chooses how each state is solved: by a formula, by the matrix exponential or by the ODE solver."""
    used = system.reached(derivatives.values())
    numerical = {entry.state for entry in dosing if entry.transit}
    if not model.solve_exactly:
        numerical = {state.name for state in derivatives}
    rows = linear_rows(system, derivatives, numerical)
    solved, rates, failures = closed_form.solve(system, rows if formulas else {})
    matrix = {}
    if len(solved) < len(rows) == len(derivatives) <= _LARGEST_MATRIX:
        solved, failures = {}, []
        columns = [*rows, ONE] if any(ONE in row for row in rows.values()) else list(rows)
        for state, row in rows.items():
            matrix[state.name] = tuple(system.name(row[key]).name if key in row else None for key in columns)
    formula_names = {state.name: system.name(formula).name for state, formula in solved.items()}
    degenerate = any_of(failures)
    degenerate = None if degenerate is None else system.name(degenerate).name
    ode = [state for state in derivatives if state not in solved and not matrix]
    cascades = tuple((system.name(a).name, system.name(b).name) for a, b in cascades_of(rows))

    # A steady state does not involve the accumulators.
    coupled = [derivative for state, derivative in derivatives.items() if state in used]
    linear = not find_nonlinear_terms(system, coupled, Level.SEGMENT) and Symbol(TIME) not in system.reached(coupled)
    frequencies = find_frequencies(system, [*coupled, *(Symbol(name) for entry in dosing for name in entry.names)])

    roots = [derivatives[state] for state in ode]
    drivers = system.reached(roots)
    driving_rates = [rate for state in solved if state in drivers for rate in rates[state] if not rate.is_zero]
    rate_names = tuple(system.name(rate).name for rate in dict.fromkeys(driving_rates))
    passive = find_passive_states(system, derivatives, outputs) if ode else set()
    activations = {Symbol(p.name): {layer.activation for layer in p.layers} for p in model.parameters}
    kinked = {network for network, names in activations.items() if names & set(KINKED)}
    smooth = {network for network, names in activations.items() if names - {*KINKED, "identity"}}
    system, switches, event_monitors = name_switches(system, roots, kinked)
    monitors = event_monitors + find_monitors(system, roots, set(ode), smooth)
    thresholds = [Symbol(switch.margin) for switch in switches if switch.is_threshold]
    sensitive = reached({**system.definitions, **derivatives}, thresholds)
    noisy = [state for state in ode if has_cancelling_input(system, state, derivatives[state])]
    magnitudes = name_magnitudes(system, [derivatives[state] for state in noisy])
    return system, Dynamics(
        derivatives={state.name: symbol.name for state, symbol in derivatives.items()},
        closed_form=formula_names,
        degenerate=degenerate,
        matrix=matrix,
        ode=tuple(state.name for state in ode),
        switches=switches,
        monitors=monitors,
        driving_rates=rate_names,
        passive=tuple(state.name for state in ode if state in passive),
        sensitive=tuple(state.name for state in ode if state in sensitive),
        rate_magnitudes={state.name: name.name for state, name in zip(noisy, magnitudes, strict=True)},
        linear=linear,
        frequencies=frequencies,
        cascades=cascades,
        accumulators=tuple(state.name for state in derivatives if state not in used),
    )


def build_program(model: CheckedModel, features: Features, formulas: bool) -> Program:
    system = lower(model, features)
    dosing = tuple(_dosing(system, state) for state in model.states if state.name in features.dosed)
    in_transit = {entry.state for entry in dosing if entry.transit}
    derivatives = {}
    for state in model.states:
        inflow = Symbol(inflow_of(state.name)) if state.name in {*features.infused, *in_transit} else ZERO
        derivatives[Symbol(state.name)] = system.name(to_sympy(state.derivative) + inflow)
    initial = {state.name: _name(system, state.initial) for state in model.states}
    outputs = {output.name: _distribution(system, output.distribution) for output in model.outputs}
    cumulative = {}
    for name, distribution in outputs.items():
        if distribution.family == "TimeToEvent":
            hazard, total = distribution.args
            cumulative[name] = _name(system, total)
            increase = Ref(_name(system, Apply("sub", (total, Ref(previous_of(name))))))
            outputs[name] = replace(distribution, args=(hazard, increase))
    observed = tuple(output.name for output in model.outputs if output.observed)
    effects, covariance = [], []
    for block, names in draws_of(model, features):
        for i, row in enumerate(block.covariance):
            entries = [(j, entry) for j, entry in enumerate(row[: i + 1]) if entry != Number(0.0)]
            covariance += [(len(effects) + i, len(effects) + j, _name(system, entry)) for j, entry in entries]
        effects += names

    networks, recurrent = _networks(system, model)

    system = inline(system)
    controls = [name for entry in dosing for name in entry.names]
    moving = [*derivatives.values(), *map(Symbol, [*initial.values(), *controls])]
    roots = moving + [Symbol(name) for output in observed for name in arguments_of(outputs[output])]
    free = [element for p in model.parameters if not p.fixed and not p.layers for element in p.elements]
    positive = {Symbol(e) for p in model.parameters for e, low in zip(p.elements, p.lower, strict=True) if low >= 0}
    shifts, unshifted = find_shifts(system, roots, [*map(Symbol, effects)], {*map(Symbol, free)}, positive)
    shift_names = {effect.name: system.name(shift).name for effect, shift in shifts.items()}
    exponentiated = in_exponents(system)
    fitted, dynamic = system.reached(roots), system.reached(moving)
    drawn = [Symbol(name) for distribution in outputs.values() for name in arguments_of(distribution)]
    used = system.reached([*(Symbol(assignment.name) for assignment in model.assignments), *roots, *drawn])
    history = [name for name in (LAST_DOSE, DOSE_TIME, DOSED, GAP) if Symbol(name) in used]

    derived = [a.name for a in model.assignments if a.reported and a.block in ("derived", "observed")]
    reported = [*drawn, *map(Symbol, [*derived, *model.repeated])]
    system, dynamics = _plan_dynamics(system, model, derivatives, dosing, reported, formulas)
    system = share_subexpressions(hoist(system))

    def covariates(level: Level) -> tuple[str, ...]:
        return tuple(c.name for c in model.covariates if system.leaves[Symbol(c.name)] == level)

    definitions = emit(system)
    return Program(
        features=features,
        definitions=definitions,
        parameters=tuple(element for parameter in model.parameters for element in parameter.elements),
        effects=tuple(effects),
        exponential=tuple(name for name in effects if Symbol(effect_of(name)) in exponentiated),
        constant_covariates=covariates(Level.POPULATION),
        stepped=(*covariates(Level.RECORD), *history),
        sloped=covariates(Level.MOMENT),
        initial=initial,
        dosing=dosing,
        dynamics=dynamics,
        outputs=outputs,
        cumulative=cumulative,
        observed=observed,
        derived=tuple(dict.fromkeys([*derived, *model.repeated])),
        covariance=tuple(covariance),
        shifts=shift_names,
        shared=tuple(name for name in free if Symbol(name) in fitted - unshifted),
        directions=tuple(name for name in free if Symbol(name) in unshifted),
        dynamic_inputs=tuple(leaf.name for leaf in system.leaves if leaf in dynamic),
        networks=networks,
        recurrent={name: _at_its_step(name, own, definitions) for name, own in recurrent.items()},
    )
