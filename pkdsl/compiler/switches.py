"""Names each condition in the dynamics that can change between events, and gives it an event function.

The solver keeps a condition's outcome fixed during a step and locates the time at which it changes. Stepping across
`t < tswitch` would give a derivative of 0 for `tswitch`, and across `max(0, x)` a wrong second derivative.
"""

from sympy import Mul, Symbol

from pkdsl.compiler.program import Monitor, Switch
from pkdsl.compiler.rounding import name_magnitudes
from pkdsl.compiler.system import ONE, ZERO, Level, System, Term, call, in_order, operation_of


def _is_multiple_of_leaves(system: System, term: Term) -> bool:
    """Return whether `term` has the sign of a state or a product of states, up to a constant factor."""
    return all(factor in system.leaves or system.level(factor) < Level.MOMENT for factor in Mul.make_args(term))


def name_switches(
    system: System, roots: list[Symbol], kinked: set[Symbol]
) -> tuple[System, tuple[Switch, ...], tuple[Monitor, ...]]:
    """Rewrite the definitions that `roots` use in terms of modes. Return them, the switches and their monitors.

    `kinked` are the networks with ReLUs, all of whose units make one switch.
    """
    result = System(system.leaves, system.definitions)
    margins: dict[Symbol, Symbol] = {}
    # By mode: the smooth functions whose minimum is the margin, and the term that has their rounding error.
    components: dict[Symbol, list[Symbol]] = {}
    operands: dict[Symbol, Symbol] = {}
    thresholds: set[Symbol] = set()

    def add_switch(mode: Symbol, margin: Term, smooth_parts: list[Term], operand: Term) -> Symbol:
        margins[mode] = result.name(margin)
        components[mode] = [result.name(part) for part in smooth_parts]
        operands[mode] = result.name(operand)
        return mode

    def add_comparison(comparison: str, a: Term, b: Term) -> Symbol:
        excess = result.name(a - b if comparison in ("gt", "ge") else b - a)
        is_strict = comparison in ("gt", "lt")
        mode = result.name(call("gt" if is_strict else "ge", excess, ZERO))
        margin = call("exclude_zero", (2 * mode - 1) * excess, mode if is_strict else 1 - mode)
        return add_switch(mode, margin, [margin], excess)

    def rewrite(term: Term) -> Term:
        if not term.args or result.level(term) < Level.MOMENT:
            return term
        args = [rewrite(arg) for arg in term.args]
        match operation_of(term), *args:
            case "lt" | "le" | "gt" | "ge" as comparison, a, b:
                mode = add_comparison(comparison, a, b)
                if not _is_multiple_of_leaves(result, a - b):
                    thresholds.add(mode)
                return mode
            case "max" | "min" as extreme, a, b:
                a, b = result.atom(a), result.atom(b)
                return call("ifelse", add_comparison("lt" if extreme == "max" else "gt", a, b), b, a)
            case "abs", a:
                a = result.name(a)
                return (2 * add_comparison("ge", a, ZERO) - 1) * a
            case "network", network, output, *rest if network in kinked:
                rest = [result.atom(arg) for arg in rest]
                mode = result.name(call("pattern", network, *rest))
                margin = call("held_network", network, -ONE, mode, *rest)
                add_switch(mode, margin, [call("kink_margins", network, mode, *rest)], ONE)
                return call("held_network", network, output, mode, *rest)
            case "floor", a:
                a = result.name(a)
                mode = result.name(call("floor", a))
                thresholds.add(mode)
                distances = [a - mode, call("exclude_zero", mode + 1 - a, ONE)]
                return add_switch(mode, call("min", *distances), distances, a)
        return term.func(*args)

    needed = system.reached(roots)
    for symbol, term in system.definitions.items():
        if symbol in needed:
            result.define(symbol, rewrite(term))
    switches, monitors = [], []
    for mode, magnitude in zip(operands, name_magnitudes(result, list(operands.values())), strict=True):
        names = tuple(component.name for component in components[mode])
        switches.append(Switch(mode.name, margins[mode].name, names, magnitude.name, mode in thresholds))
        monitors += [Monitor("event", name, magnitude.name) for name in names]
    return System(system.leaves, in_order(result.definitions)), tuple(switches), tuple(monitors)
