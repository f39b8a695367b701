"""The passes that remove work without changing a value, and the last one, which leaves sympy."""

from itertools import count

import sympy
from sympy import Symbol

from pkdsl.compiler.system import Level, System, Term, in_order, number, operation_of
from pkdsl.language.model import Apply, Expr, Number, Ref

_LONGEST_INLINED = 6
_HIGHEST_POWER = 16


def _worth_inlining(term: Term, level: Level) -> bool:
    if term.is_Symbol:
        return True
    if term.is_Number:
        return not term.is_zero  # dividing by it would give sympy's complex infinity
    # `conc = Central / Vc` is opened so that `CL * conc` can hoist `CL / Vc`.
    factors = [factor.as_base_exp() for factor in sympy.Mul.make_args(term)]
    simple = all(base.is_Atom and abs(exponent) <= _HIGHEST_POWER for base, exponent in factors)
    return level == Level.MOMENT and simple and len(factors) <= _LONGEST_INLINED


def inline(system: System) -> System:
    """Substitutes constants, aliases and short products. Each stays defined, since a table may report it."""
    result = System(system.leaves)
    inlined: dict[Symbol, Term] = {}
    for symbol, original in system.definitions.items():
        term = original.xreplace(inlined)
        if term.has(sympy.zoo, sympy.nan):
            term = original
        elif term.is_Number:
            term = number(float(term))
        result.define(symbol, term)
        if _worth_inlining(term, result.level(term)):
            inlined[symbol] = term
    return result


def hoist(system: System) -> System:
    """Brackets each sum and product so that what changes least is combined first, outside the inner loops."""
    result = System(system.leaves, system.definitions)

    def regroup(term: Term) -> Term:
        if not term.args or operation_of(term) == "constant":
            return term
        args = [regroup(arg) for arg in term.args]
        if not (term.is_Add or term.is_Mul):
            return term.func(*args)
        levels = [result.level(arg) for arg in args]
        group: list[Term] = []
        for level in sorted(set(levels)):
            slower = [result.name(term.func(*group))] if len(group) > 1 else group
            group = slower + [arg for arg, own in zip(args, levels, strict=True) if own == level]
        return term.func(*group)

    for symbol, term in system.definitions.items():
        result.define(symbol, regroup(term))
    return System(system.leaves, in_order(result.definitions))


def share_subexpressions(system: System) -> System:
    names = (Symbol(f"@common{index}") for index in count())
    common, terms = sympy.cse(list(system.definitions.values()), symbols=names, order="none")
    definitions = dict(common) | dict(zip(system.definitions, terms, strict=True))
    return System(system.leaves, in_order(definitions))


def emit(system: System) -> dict[str, Expr]:
    """One operation per definition, so that the engine can hoist each on its own."""
    definitions: dict[str, Expr] = {}
    seen: dict[Apply, Ref] = {}

    def operand(term: Term) -> Expr:
        if term.is_Symbol:
            return Ref(term.name)
        if term.is_Number:
            return Number(float(term))
        if operation_of(term) == "constant":
            return Number(float(term.args[0].name))
        name = operation_of(term) or ("add" if term.is_Add else "mul" if term.is_Mul else "ipow")
        operation = Apply(name, tuple(map(operand, term.args)))
        if operation not in seen:
            seen[operation] = Ref(f"@op{len(seen)}")
            definitions[seen[operation].name] = operation
        return seen[operation]

    for symbol, term in system.definitions.items():
        definitions[symbol.name] = operand(term)
    return definitions
