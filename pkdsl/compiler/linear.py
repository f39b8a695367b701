"""Finds the states whose equations are linear, with coefficients that hold from one event to the next."""

from graphlib import TopologicalSorter

import sympy
from sympy import Symbol

from pkdsl.compiler.system import ONE, ZERO, Level, System, Term, call, operation_of

# State to its coefficient. The key ONE has the constant term.
Row = dict[Term, Term]


def linear_rows(system: System, derivatives: dict[Symbol, Term], excluded: set[str]) -> dict[Symbol, Row]:
    """The rows of the largest linear system that no other state feeds."""
    known: dict[Symbol, Row | None] = {state: {state: ONE} for state in derivatives}

    def row_of(term: Term) -> Row | None:
        if system.level(term) < Level.MOMENT:
            return {ONE: term}
        if term.is_Symbol:
            return known.get(term)
        if term.is_Mul:
            moving = [factor for factor in term.args if system.level(factor) == Level.MOMENT]
            row = row_of(moving[0]) if len(moving) == 1 else None
            scale = sympy.Mul(*(factor for factor in term.args if factor is not moving[0]))
            return None if row is None else {key: scale * value for key, value in row.items()}
        if term.is_Add:
            parts, combine = term.args, sympy.Add
        elif operation_of(term) in ("ifelse", "pick") and system.level(term.args[0]) < Level.MOMENT:
            parts, combine = term.args[1:], lambda *values: term.func(term.args[0], *values)
        else:
            return None
        rows = [row for row in map(row_of, parts) if row is not None]
        if len(rows) < len(parts):
            return None
        keys = dict.fromkeys(key for row in rows for key in row)
        return {key: combine(*(row.get(key, ZERO) for row in rows)) for key in keys}

    def named(row: Row | None) -> Row | None:
        return None if row is None else {k: system.atom(v) for k, v in row.items() if not v.is_zero}

    needed = system.reached(derivatives.values())
    for symbol, term in list(system.definitions.items()):
        if symbol in needed and system.level(term) == Level.MOMENT:
            known[symbol] = named(row_of(term))
    found = {state: named(row_of(term)) for state, term in derivatives.items() if state.name not in excluded}
    rows = {state: row for state, row in found.items() if row is not None}
    while fed := [state for state, row in rows.items() if any(k != ONE and k not in rows for k in row)]:
        rows = {state: row for state, row in rows.items() if state not in fed}
    return rows


def blocks_of(rows: dict[Symbol, Row]) -> list[tuple[Symbol, ...]]:
    """Groups of states that exchange with each other, each after the groups that feed it."""
    upstream = {state: {state, *row} - {ONE} for state, row in rows.items()}
    for via in rows:
        for sources in upstream.values():
            if via in sources:
                sources |= upstream[via]
    block = {a: tuple(b for b in rows if b in upstream[a] and a in upstream[b]) for a in rows}
    feeds = {own: [block[b] for b in rows if b in upstream[a] and b not in own] for a, own in block.items()}
    return list(TopologicalSorter(feeds).static_order())


def cascades_of(rows: dict[Symbol, Row]) -> list[tuple[Term, Term]]:
    """The rates out of each depot and out of the single compartment that it empties into."""
    lone = [state for state, *others in blocks_of(rows) if not others and state in rows[state]]
    depots = [state for state in lone if rows[state].keys() <= {state, ONE}]
    return [(-rows[a][a], -rows[b][b]) for a in depots for b in lone if a != b and a in rows[b]]


def find_nonlinear_terms(system: System, roots: list[Term], constant_level: Level) -> list[Term]:
    """Return the outermost terms that keep `roots` from being affine, with coefficients up to `constant_level`."""
    nonlinear, visited, pending = [], set(), list(roots)
    while pending:
        term = pending.pop()
        if term in visited or system.level(term) <= constant_level:
            continue
        visited.add(term)
        varying = [arg for arg in term.args if system.level(arg) > constant_level]
        is_constant_choice = operation_of(term) in ("ifelse", "pick") and term.args[0] not in varying
        if term.is_Symbol:
            pending.append(system.definitions.get(term, ZERO))
        elif term.is_Add or (term.is_Mul and len(varying) == 1) or is_constant_choice:
            pending += varying
        else:
            nonlinear.append(term)
    return nonlinear


def find_passive_states(system: System, derivatives: dict[Symbol, Term], outputs: list[Symbol]) -> set[Symbol]:
    """Return the states that act only linearly, are on no feedback cycle, and that `outputs` do not read.

    Such a state, a depot for example, cannot regrow, so its relative error is irrelevant once it is negligible.
    """
    nonlinear = find_nonlinear_terms(system, list(derivatives.values()), Level.SUBJECT)
    candidates = derivatives.keys() - system.reached([*nonlinear, *outputs])
    if not candidates:
        return set()
    dependencies = {
        state: dict.fromkeys(system.reached([derivative]) & derivatives.keys(), ONE)
        for state, derivative in derivatives.items()
    }
    return candidates & {block[0] for block in blocks_of(dependencies) if len(block) == 1}


def any_of(conditions: list[Term]) -> Term | None:
    return call("gt", sympy.Add(*conditions), ZERO) if conditions else None
