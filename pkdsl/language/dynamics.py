"""`@dynamics` and `@init`: the states, their equations and where they start."""

from collections.abc import Sequence

from pkdsl.language.closed_forms import CLOSED_FORMS
from pkdsl.language.diagnostics import Problem, did_you_mean, listing, unknown
from pkdsl.language.model import Expr, Ref, State
from pkdsl.language.scalars import ZERO
from pkdsl.language.scope import Binding
from pkdsl.language.statements import Runner, assignments_in
from pkdsl.language.syntax import Node
from pkdsl.language.values import scalar

MOST_STATES = 500


def _state_of(target: Node) -> Node | None:
    """The name in `X'`. A typeset prime is a letter to Julia, but here it can only mean the same."""
    if target.kind == "marked" and target.operator == "'" and target.children[0].kind == "name":
        return target.children[0]
    if target.kind == "name" and target.text.endswith("′"):
        return target._replace(text=target.text[:-1])
    return None


def _names_a_form(statement: Node) -> bool:
    return statement.kind == "name" or (statement.kind == "call" and not statement.children)


def find_states(statements: Sequence[Node]) -> list[Node]:
    """In the order in which `CMT` numbers them."""
    found: list[Node | None] = []
    for statement in statements:
        flows = CLOSED_FORMS.get(statement.text, []) if _names_a_form(statement) else []
        found += [Node("name", statement.span, flow.source) for flow in flows]
        found += [_state_of(target) for target, _ in assignments_in([statement])]
    states: dict[str, Node] = {}
    for state in filter(None, found):
        states.setdefault(state.text, state)
    return list(states.values())


def check_form_names(scope: Runner, statements: Sequence[Node]) -> None:
    for statement in filter(_names_a_form, statements):
        if statement.text not in CLOSED_FORMS:
            scope.report.error(statement.span, unknown("closed form", statement.text, CLOSED_FORMS))


def run_init(scope: Runner, statements: Sequence[Node]) -> None:
    def slot_key(target: Node, operator: str) -> str | None:
        name = target.text
        if name in scope.states:
            return f"{name}(0)"
        if target.kind == "name" and operator == "=":
            advice = f"give it an equation, {name}' = ..., or write ':=' for a temporary"
            raise Problem(f"'{name}' is not a state{did_you_mean(name, scope.states, advice)}", target.span)
        return None

    scope.run("init", statements, slot_key)


def run_dynamics(scope: Runner, statements: Sequence[Node]) -> None:
    def slot_key(target: Node, operator: str) -> str | None:
        if state := _state_of(target):
            return f"{state.text}'"
        if target.text in scope.states:
            raise Problem(f"a state's equation begins {target.text}' =; its start belongs in @init", target.span)
        return None

    scope.block = "dynamics"
    for statement in filter(_names_a_form, statements):
        with scope.report.guard(statement.span):
            _expand(scope, statement)
    scope.run("dynamics", [statement for statement in statements if not _names_a_form(statement)], slot_key)


def _expand(scope: Runner, form: Node) -> None:
    flows = CLOSED_FORMS[form.text]
    needed = list(dict.fromkeys(name for flow in flows for name in (flow.rate, flow.volume) if name))
    if missing := [name for name in needed if name not in scope.declared]:
        respelt = [name for name in scope.declared if name.casefold() in map(str.casefold, missing)]
        advice = f"case matters, and the model has {listing(respelt)}" if respelt else "define what is missing in @pre"
        raise Problem(f"{form.text} needs {listing(missing, most=12)}; {advice}")
    values = {name: scope.scalar(Node("name", form.span, name)) for name in needed}
    terms: dict[str, list[Expr]] = {flow.source: [] for flow in flows}
    for flow in flows:
        rate = scope.build("div", values[flow.rate], values[flow.volume]) if flow.volume else values[flow.rate]
        moved = scope.build("mul", rate, Ref(flow.source))
        terms[flow.source].append(scope.build("neg", moved))
        if flow.sink:
            terms[flow.sink].append(moved)
    for state, changes in terms.items():
        if f"{state}'" in scope.names:
            raise Problem(f"another closed form already gives the equation of '{state}'")
        scope.names[f"{state}'"] = Binding(scope.build("add", *changes), form.span, "dynamics")


def collect_states(scope: Runner) -> list[State]:
    def slot(key: str) -> Expr:
        binding = scope.names.get(key)
        if binding and binding.value is not None:
            with scope.report.guard(binding.span):
                return scalar(binding.value)
        return ZERO

    for name in scope.states:
        if f"{name}'" not in scope.names and not scope.report.errors:
            scope.report.error(scope.names[name].span, f"the state '{name}' has no equation in the branch taken")
    return [State(name, slot(f"{name}'"), slot(f"{name}(0)")) for name in scope.states]
