"""Determines whether the dynamics are periodic in time, which a steady state's fixed point requires."""

import math

from sympy import Symbol

from pkdsl.compiler.program import DOSE_TIME
from pkdsl.compiler.system import System, Term, operation_of
from pkdsl.language.model import TIME

_PERIODS = {"sin": 2 * math.pi, "cos": 2 * math.pi, "tan": math.pi}


class _AperiodicError(Exception):
    pass


def find_frequencies(system: System, roots: list[Symbol]) -> tuple[float, ...] | None:
    """Return the frequency of each periodic term in `roots`, or None unless `roots` are provably periodic.

    When the clock and the doses are shifted by a common period T, each term changes by its drift times T. A
    frequency must be a literal: with an estimated one, the derivative of the steady state is not periodic.
    """
    drifts: dict[Term, float] = {Symbol(TIME): 1.0, Symbol(DOSE_TIME): 1.0}
    frequencies: list[float] = []

    def compute_drift(term: Term) -> float:
        if not term.args:
            return drifts.get(term, 0.0)
        argument_drifts = [compute_drift(arg) for arg in term.args]
        if not any(argument_drifts):
            return 0.0
        if term.is_Add:
            total = math.fsum(argument_drifts)
            return total if abs(total) > 1e-12 * max(map(abs, argument_drifts)) else 0.0
        if term.is_Mul and len(term.args) == 2 and term.args[0].is_Number:
            return float(term.args[0]) * argument_drifts[1]
        operation = operation_of(term)
        if operation == "floor":
            frequencies.append(abs(argument_drifts[0]))
            return argument_drifts[0]
        if operation in _PERIODS:
            frequencies.append(abs(argument_drifts[0]) / _PERIODS[operation])
            return 0.0
        raise _AperiodicError

    needed = system.reached(roots)
    try:
        for symbol, term in system.definitions.items():
            if symbol in needed:
                drifts[symbol] = compute_drift(term)
    except _AperiodicError:
        return None
    if any(drifts.get(root) for root in roots):
        return None
    return tuple(dict.fromkeys(frequencies))
