"""Mu-referencing: finds the parameters that act only as a shift of a random effect.

In `tvcl * (WT/70)^b * exp(η)` the model sees just `η + log(tvcl) + b·log(WT/70)`. So the derivatives for
`tvcl` and `b` follow from the one for `η`. The expression itself is left as it is.
"""

from collections import defaultdict

import sympy
from sympy import Symbol

from pkdsl.compiler.system import ONE, ZERO, Level, System, Term, call, operation_of, reached, symbols_in


def _logarithms(system: System, free: set[Symbol], positive: set[Symbol]):  # noqa: ANN202
    """A function giving a factor's logarithm up to a constant, or None if a parameter could make it 0."""
    known: dict[Symbol, Term | None] = dict.fromkeys(free)
    known |= {symbol: call("log", symbol) for symbol in free & positive}
    moved = set(free)

    def log_of(term: Term) -> Term | None:
        if moved.isdisjoint(symbols_in(term)):
            return ZERO
        if term.is_Symbol:
            return known[term]
        operation = operation_of(term)
        if operation == "exp":
            return term.args[0]
        if term.is_Pow or operation == "pow":
            base, exponent = term.args
            return None if log_of(base) is None else exponent * call("log", call("abs", base))
        if term.is_Mul or operation in ("ifelse", "pick"):
            logs: list[Term] = [log_of(arg) for arg in (term.args if term.is_Mul else term.args[1:])]
            if not any(log is None for log in logs):
                return sympy.Add(*logs) if term.is_Mul else term.func(term.args[0], *logs)
        return None

    for symbol, term in list(system.definitions.items()):
        if system.level(term) == Level.POPULATION and not moved.isdisjoint(symbols_in(term)):
            log = log_of(term)
            known[symbol] = None if log is None else system.atom(log)
            moved.add(symbol)
    return log_of


def find_shifts(
    system: System, roots: list[Symbol], effects: list[Symbol], free: set[Symbol], positive: set[Symbol]
) -> tuple[dict[Symbol, Term], set[Symbol]]:
    """Each effect's shift, and the symbols that the roots still reach once those shifts are taken out."""
    log_of = _logarithms(system, free, positive)
    needed = system.reached(roots)
    rest = {symbol: term for symbol, term in system.definitions.items() if symbol in needed}
    users: dict[Symbol, list[Symbol | None]] = defaultdict(list, {root: [None] for root in roots})
    for symbol, term in rest.items():
        for used in symbols_in(term):
            users[used].append(symbol)

    def absorb(term: Term, carrier: Symbol, scale: str | None, shift: list[Term]) -> tuple[Term, str | None]:
        """Moves the carrier's partners into `shift`. Gives what is left, and the scale on which it acts."""
        if term == carrier:
            return term, scale
        position = next(i for i, arg in enumerate(term.args) if carrier in symbols_in(arg))
        inner, scale = absorb(term.args[position], carrier, scale, shift)
        kept = []
        for arg in term.args[:position] + term.args[position + 1 :]:
            part = None
            if system.level(arg) == Level.POPULATION:
                part = arg if term.is_Add and scale == "sum" else None
                part = log_of(arg) if term.is_Mul and scale == "product" else part
            kept.append(arg if part is None else ZERO if term.is_Add else ONE)
            shift += [] if part is None else [part]
        kept.insert(position, inner)
        if scale == "sum" and operation_of(term) == "exp":
            return term.func(*kept), "product"
        goes_on = (scale == "sum" and term.is_Add) or (scale == "product" and term.is_Mul)
        return term.func(*kept), scale if goes_on else None

    shifts = {}
    for effect in effects:
        carrier, scale, shift = effect, "sum", []
        while scale and len(users[carrier]) == 1 and (user := users[carrier][0]) is not None:
            if carrier not in symbols_in(rest[user]):
                break
            rest[user], scale = absorb(rest[user], carrier, scale, shift)
            carrier = user
        if shift:
            shifts[effect] = sympy.Add(*shift)
    return shifts, reached(rest, roots)


def in_exponents(system: System) -> set[Symbol]:
    """The symbols that are, through any definitions, a term of some exponential's argument.

    One with a number added to it, as in exp(x) / (1 + exp(x)), is not log-normal and does not count.
    """
    terms = system.definitions.values()
    sums = [total for term in terms for total in term.atoms(sympy.Add) if any(arg.is_Number for arg in total.args)]
    offset = {system.definitions.get(arg, arg) for total in sums for arg in total.args}
    exponentials = {f for term in terms for f in term.atoms(sympy.Function) if operation_of(f) == "exp"} - offset
    pending, found = [exponential.args[0] for exponential in exponentials], set()
    while pending:
        for term in sympy.Add.make_args(pending.pop()):
            if isinstance(term, Symbol) and term not in found:
                found.add(term)
                pending.append(system.definitions.get(term, ZERO))
    return found
