"""Finds the smooth operations in the dynamics that can form a pulse narrower than a solver step.

Error control samples the right-hand side at a few times per step, so it does not detect `exp(-(t - 16)^2)` between two
samples. The argument of such an operation varies slowly, and `engine/monitors.py` restricts its range within a step.
"""

import sympy
from sympy import Symbol

from pkdsl.compiler.linear import find_nonlinear_terms
from pkdsl.compiler.program import MAX_UNMONITORED_EXPONENT, Monitor, MonitorKind
from pkdsl.compiler.system import ONE, Level, System, Term, call, operation_of
from pkdsl.language.model import TIME

_TRANSITIONS = ("exp", "expm1", "logistic", "tanh", "softplus", "normcdf", "atan")
_OSCILLATIONS = ("sin", "cos", "tan")


def _is_affine_in_states(system: System, term: Term) -> bool:
    return Symbol(TIME) not in system.reached([term]) and not find_nonlinear_terms(system, [term], Level.SEGMENT)


def _find_unresolved_sums(system: System, base: Term) -> list[Term]:
    """Return the factors of `base` that can change by a large factor in a step that resolves every state."""
    sums, visited, pending = [], set(), [base]
    while pending:
        term = pending.pop()
        if term in visited or system.level(term) < Level.MOMENT:
            continue
        visited.add(term)
        if term in system.definitions:
            pending.append(system.definitions[term])
        elif term.is_Mul:
            pending += term.args
        elif operation_of(term) in ("ifelse", "pick"):
            pending += term.args[1:]
        elif term.is_Pow:
            pending.append(term.base)
        elif term.is_Add and not _is_affine_in_states(system, term):
            sums.append(term)
    return sums


def find_monitors(
    system: System, roots: list[Symbol], ode_states: set[Symbol], smooth_networks: set[Symbol]
) -> tuple[Monitor, ...]:
    """Return a monitor for each steep operation that `roots` use, and add its argument to `system`."""
    monitors: dict[Monitor, None] = {}

    def add_monitor(kind: MonitorKind, argument: Term, scale: Term = ONE) -> None:
        if system.level(argument) == Level.MOMENT:
            monitors[Monitor(kind, system.name(argument).name, system.name(scale).name)] = None

    def monitor_power(base: Term, exponent: Term) -> None:
        if not (exponent.is_Integer and exponent > 0):
            for term in _find_unresolved_sums(system, base):
                add_monitor("singularity", term)
        if exponent.is_Number and abs(exponent) <= MAX_UNMONITORED_EXPONENT:
            return
        # Error control already samples the peak of an integrated state closely.
        uncontrolled = (system.reached([base]) & system.leaves.keys()) - ode_states
        if any(system.level(leaf) == Level.MOMENT for leaf in uncontrolled):
            add_monitor("power", base, exponent)
        if system.level(exponent) == Level.MOMENT:
            add_monitor("transition", exponent * call("log", base))

    needed = system.reached(roots)
    definitions = [term for symbol, term in system.definitions.items() if symbol in needed]
    for term in (node for definition in definitions for node in sympy.preorder_traversal(definition)):
        match operation_of(term), *term.args:
            case operation, argument if operation in _TRANSITIONS:
                add_monitor("transition", argument)
            case operation, argument if operation in _OSCILLATIONS:
                add_monitor("oscillation", argument)
            case "sqrt" | "log" | "log1p", argument:
                monitor_power(argument, -ONE)
            case "pow", base, exponent:
                monitor_power(base, exponent)
            case None, base, exponent if term.is_Pow:
                monitor_power(base, exponent)
            case ("network", network, _, *inputs) | ("held_network", network, _, _, *inputs):
                if network in smooth_networks:
                    add_monitor("transition", call("smooth_arguments", network, *inputs))
    return tuple(monitors)
