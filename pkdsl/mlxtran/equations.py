"""The assignments, conditions and ODEs of `PK:` and `EQUATION:` blocks."""

from collections.abc import Iterator

from pkdsl.language.diagnostics import Problem
from pkdsl.language.syntax import Node, walk
from pkdsl.mlxtran.draft import Definition, Draft
from pkdsl.mlxtran.expressions import expression
from pkdsl.mlxtran.fields import choice, constant, name_of, numeral, refusal, sides
from pkdsl.mlxtran.macros import Inlet, Macros
from pkdsl.mlxtran.parser import Statement

_DERIVATIVE = "ddt_"
_START_TIMES = ("t0", "t_0")
_INDENT = "    "


def read_structure(draft: Draft, statements: list[Statement]) -> tuple[list[Inlet], Node | None]:
    """Leaves the equations and macros in the draft. Returns the ways in for doses, and the start time."""
    macros, calls, models, equations, start = Macros(draft), [], [], [], None
    above: tuple[str, ...] = ()
    for statement in statements:
        node = statement.node
        with draft.report.guard(node.span):
            if node.kind == "call":
                calls.append(node)
            elif node.kind == "assignment" and _is_pkmodel(node.children[1]):
                models.append(node)
            elif node.children[0].text == "odeType":
                choice(node.children[1], "odeType", ("stiff", "nonStiff"))  # pkdsl chooses its own solver
                continue
            else:
                if node.children[0].text in _START_TIMES:
                    if start is not None:
                        raise Problem("the start time is set twice")
                    start = node.children[1]
                equations.append(statement)
                continue
            above += statement.comments
    for node in models:
        with draft.report.guard(node.span):
            macros.pkmodel(*node.children)
    read = {name for statement in statements for name in _reads(statement.node)}
    equations = [s for s in equations if s.node.children[0].text not in set(_START_TIMES) - read]
    _read_odes(draft, equations, calls, macros, read)
    # A depot leads the states, as in a model written by hand.
    depots = [inlet.state for inlet in macros.inlets if not inlet.infusible and "duration" not in inlet.controls]
    by_macro = [name for name in draft.states if _DERIVATIVE + name not in _all_targets(equations)]
    draft.states = {name: draft.states[name] for name in (*depots, *by_macro, *draft.states)}
    if draft.states:
        next(iter(draft.states.values())).above[:0] = above
    return macros.inlets, start


def _read_odes(draft: Draft, statements: list[Statement], calls: list[Node], macros: Macros, read: set[str]) -> None:
    targets = _all_targets(statements)
    for name, nodes in targets.items():
        with draft.report.guard(nodes[0].span):
            if name in _START_TIMES and not any(s.node.children[0] is nodes[0] for s in statements):
                raise refusal("a start time inside an 'if'")
            if name.startswith(_DERIVATIVE):
                if not name.removeprefix(_DERIVATIVE).isidentifier():
                    raise Problem("a derivative is written ddt_X, where X is a name")
                state = draft.add_state(draft.spell(name.removeprefix(_DERIVATIVE)), nodes[0].span)
                draft.states[state].terms.append(name)
    macros.expand(calls)
    for name, state in draft.states.items():
        if (initial := f"{name}_0") in targets or initial in draft.defined:
            state.initial = initial
    plain = []
    for statement in statements:
        with draft.report.guard(statement.node.span):
            name = statement.node.children[0].text
            if name in read or len(targets.get(name, ())) != 1 or not _inline(draft, statement):
                plain.append(statement)
    read_equations(draft, plain)


def _inline(draft: Draft, statement: Statement) -> bool:
    """A derivative or an initial value that is set once and never read needs no name of its own."""
    name, value = sides(statement.node)
    for state in draft.states.values():
        if state.terms[:1] == [name] and name.startswith(_DERIVATIVE):
            state.above, state.beside = list(statement.above), statement.beside
            text = expression(draft, value)
            # The macros' terms are added to it.
            loose = value.kind in ("either", "both", "comparison")
            state.terms[0] = f"({text})" if loose else text
            return True
        if state.initial == name and name not in draft.defined:
            state.initial, state.above_initial = expression(draft, value), list(statement.comments)
            return True
    return False


def hold_until_start(draft: Draft, start: Node | None) -> None:
    """Monolix starts the states at `t_0`, or else at the subject's first dose or observation."""
    if not draft.states:
        return
    if start is None:
        draft.options.append("t0 = :first")
        return
    time = constant(start)
    if time is None or time < 0:
        raise refusal("a start time that is negative or not a number", start.span, "shift the times to start at 0")
    if time > 0:
        for state in draft.states.values():
            state.terms = [f"ifelse(t < {numeral(time)}, 0, {state.derivative})"]
        draft.note(start.span, f"the states rest until time {numeral(time)}, and keep any dose given before it")
    else:
        draft.note(
            start.span,
            "a subject with a record before time 0 starts at that record, where Monolix would hold the "
            "initial values until 0; this matters only if the states move before the first dose",
        )


def read_equations(draft: Draft, statements: list[Statement]) -> None:
    """Statements that set the same name become one definition, so that they keep their order."""
    owners: dict[str, Definition] = {}
    read_so_far: set[str] = set()
    for statement in statements:
        node = statement.node
        with draft.report.guard(node.span):
            targets = {draft.spell(name_of(target)): target for target in _targets(node)}
            new = [name for name in targets if name not in owners]
            for name, target in targets.items():
                if name in new or node.kind == "assignment":
                    draft.declare(name, target.span)
                elif name in read_so_far:
                    raise refusal(f"changing '{name}' after it has been used", target.span, "use two names")
            earlier = list({id(owners[name]): owners[name] for name in targets if name in owners}.values())
            merged = Definition(
                [*(name for other in earlier for name in other.names), *new],
                [*(line for other in earlier for line in other.lines), *(f"# {c}" for c in statement.above)],
                node.span,
            )
            owners |= dict.fromkeys(merged.names, merged)
            for name in new:
                if not _always_sets(node, targets[name].text):
                    draft.note(targets[name].span, f"{name} is taken as 0 where no branch of its 'if' sets it")
                    merged.lines.append(f"{name} = 0")
            first, *rest = _lines(draft, node)
            merged.lines += [first + f"  # {statement.beside}" * bool(statement.beside), *rest]
            read_so_far |= {draft.spell(name) for name in _reads(node)} - set(merged.names)
            if earlier:
                draft.definitions = [d for d in draft.definitions if not any(d is other for other in earlier)]
            draft.definitions.append(merged)


def _lines(draft: Draft, node: Node) -> Iterator[str]:
    if node.kind != "conditional":
        if node.kind == "call":
            raise refusal("a macro in this place", node.span, "put the condition in its arguments")
        name, value = sides(node)
        yield f"{draft.spell(name)} = {expression(draft, value)}"
        return
    for position, branch in enumerate(node.children):
        if branch.kind == "branch":
            test, branch = branch.children
            yield f"{'elseif' if position else 'if'} {expression(draft, test)}"
        else:
            yield "else"
        yield from (_INDENT + line for inner in branch.children for line in _lines(draft, inner))
    yield "end"


def _always_sets(node: Node, name: str) -> bool:
    if node.kind != "conditional":
        return node.kind == "assignment" and node.children[0].text == name
    bodies = [branch.children[1] if branch.kind == "branch" else branch for branch in node.children]
    complete = node.children[-1].kind == "body"
    return complete and all(any(_always_sets(inner, name) for inner in body.children) for body in bodies)


def _targets(node: Node) -> list[Node]:
    return [inner.children[0] for inner in walk([node]) if inner.kind == "assignment"]


def _all_targets(statements: list[Statement]) -> dict[str, list[Node]]:
    found: dict[str, list[Node]] = {}
    for statement in statements:
        for target in _targets(statement.node):
            found.setdefault(target.text, []).append(target)
    return found


def _reads(node: Node) -> set[str]:
    written = {target.span for target in _targets(node)}
    return {inner.text for inner in walk([node]) if inner.kind == "name" and inner.span not in written}


def _is_pkmodel(value: Node) -> bool:
    return value.kind == "call" and value.text == "pkmodel"
