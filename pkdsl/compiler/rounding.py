"""Builds bounds on the rounding error of expressions, so that the solver does not try to resolve noise.

An expression's magnitude is the size that it would have without cancellation. Its rounding error is a small multiple
of the machine epsilon times that.
"""

import sympy
from sympy import Symbol

from pkdsl.compiler.system import ONE, ZERO, Level, System, Term, call, in_order, operation_of

# Near a root of one of these, the rounding error is absolute instead of relative to the result.
_ABSOLUTE_ERROR_OPERATIONS = ("log", "loggamma", "sin", "cos", "tan", "network", "held_network")
_IDENTITY_NEAR_ZERO_OPERATIONS = ("tanh", "atan", "expm1", "log1p")


def _build_magnitude(system: System, term: Term, magnitudes: dict[Term, Term]) -> Term:
    """`magnitudes` has those of the definitions that `term` uses."""
    if term in magnitudes:
        return magnitudes[term]
    if term.is_Number:
        return abs(term)
    if term.is_Symbol or system.level(term) < Level.MOMENT:
        return call("abs", term)
    parts = [_build_magnitude(system, arg, magnitudes) for arg in term.args]
    operation = operation_of(term)
    if term.is_Add:
        return sympy.Add(*parts)
    if term.is_Mul:
        products = []
        for index, factor in enumerate(term.args):
            if system.level(factor) == Level.MOMENT:
                other_factors = sympy.Mul(*term.args[:index], *term.args[index + 1 :])
                products.append(parts[index] * call("abs", other_factors))
        return sympy.Add(*products)
    if term.is_Pow and term.exp > 0:
        return parts[0] * call("abs", term.base ** (term.exp - 1))
    if operation in ("pow", "sqrt") and not term.args[0].is_Number:
        return call("ifelse", term.args[0], parts[0] * call("abs", term / term.args[0]), ZERO)
    if operation == "ifelse":
        return call("ifelse", term.args[0], *parts[1:])
    if operation in _IDENTITY_NEAR_ZERO_OPERATIONS:
        return call("abs", term) + call("min", parts[0], ONE)
    return call("abs", term) + (ONE if operation in _ABSOLUTE_ERROR_OPERATIONS else ZERO)


def name_magnitudes(system: System, terms: list[Symbol]) -> list[Symbol]:
    """Add the magnitude of each of `terms` to `system`."""
    needed = system.reached(terms)
    magnitudes: dict[Term, Term] = {}
    for symbol, term in in_order(system.definitions).items():
        if symbol in needed:
            magnitudes[symbol] = system.atom(_build_magnitude(system, term, magnitudes))
    return [system.name(_build_magnitude(system, term, magnitudes)) for term in terms]


def has_cancelling_input(system: System, state: Symbol, derivative: Symbol) -> bool:
    """Return whether `derivative` has a difference, such as `R - R0`, that does not shrink together with `state`."""

    def is_multiple_of_state(term: Term) -> bool:
        while term in system.definitions:
            term = system.definitions[term]
        return state in sympy.Mul.make_args(term)

    visited: set[Term] = set()
    pending: list[Term] = [derivative]
    while pending:
        term = pending.pop()
        if term in visited or system.level(term) < Level.MOMENT:
            continue
        visited.add(term)
        inputs = [arg for arg in term.args if not is_multiple_of_state(arg)]
        is_difference = term.is_Add and len(inputs) > 1 and any(arg.as_coeff_Mul()[0] < 0 for arg in inputs)
        if is_difference or operation_of(term) in _ABSOLUTE_ERROR_OPERATIONS:
            return True
        if term in system.definitions:
            pending.append(system.definitions[term])
        elif not is_multiple_of_state(term):
            pending += inputs
    return False
