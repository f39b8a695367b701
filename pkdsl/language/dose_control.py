"""`@dosecontrol`: what happens to a dose on its way into a state."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from pkdsl.language.diagnostics import Problem, Span, unknown
from pkdsl.language.model import Expr, Number, State
from pkdsl.language.scope import Binding
from pkdsl.language.statements import Runner
from pkdsl.language.syntax import Node
from pkdsl.language.values import Array, Record, Value, as_vector, scalar

# Each control, and the field of `State` that it sets.
CONTROLS = {"lags": "lag", "bioav": "bioavailability", "rate": "rate", "duration": "duration", "transit": "transit"}

type Route = tuple[int | str, tuple[str, ...]]


def run_dose_control(scope: Runner, statements: Sequence[Node]) -> list[Route]:
    """Leaves the controls in the scope for `apply_controls`."""

    def slot_key(target: Node, operator: str) -> str | None:
        return f"@{target.text}" if target.kind == "name" and target.text in CONTROLS else None

    routing = [s for s in statements if s.kind == "assignment" and s.children[0].text == "route"]
    scope.run("dosecontrol", [s for s in statements if not any(s is route for route in routing)], slot_key)
    routes: dict[int | str, tuple[str, ...]] = {}
    for statement in routing:
        given = statement.children[1]
        for pair in given.children if given.kind == "vector" else given.members:
            with scope.report.guard(pair.span):
                code, targets = _route(scope, pair)
                if code in routes:
                    raise Problem(f"the code {code} is routed twice; list its states together, as (A, B)")
                routes[code] = targets
    return list(routes.items())


def _route(scope: Runner, pair: Node) -> Route:
    if pair.kind != "pair":
        raise Problem("write a route as (1 => Depot, 2 => Central)")
    code, targets = pair.children
    states = targets.children if targets.kind == "vector" else targets.members
    names = tuple(_state(scope, state.text or scope.report.source(state.span), state.span) for state in states)
    if not names or len(set(names)) < len(names):
        raise Problem("list each state that gets the dose once", targets.span)
    if code.kind in ("text", "word"):
        return code.text, names
    if not (number := scope.constant(code)).is_integer():
        raise Problem("a dose code is a whole number, or text in quotes", code.span)
    return int(number), names


def _state(scope: Runner, name: str, span: Span) -> str:
    if name not in scope.states:
        raise Problem(unknown("state", name, scope.states), span)
    return name


def apply_controls(scope: Runner, states: Sequence[State]) -> list[State]:
    changes: dict[str, dict[str, Any]] = {state.name: {} for state in states}
    for control, field in CONTROLS.items():
        binding = scope.names.get(f"@{control}") or _old_style(scope, control)
        if binding is None or binding.value is None:
            continue
        with scope.report.guard(binding.span):
            if not states:
                raise Problem(f"'{control}' acts on doses into states, and the model has no @dynamics")
            for state, value, span in _by_state(scope, control, binding.value, binding.span):
                changes[state][field] = _chain(value, span) if control == "transit" else _amount(value, span)
    return [replace(state, **changes[state.name]) for state in states]


def _old_style(scope: Runner, control: str) -> Binding | None:
    """Pumas once took the controls from @pre, where `rate` is also a natural name for other things."""
    binding = scope.names.get(control)
    if binding is None or binding.block != "pre" or not scope.states:
        return None
    if isinstance(binding.value, Record):
        binding.read = True
        return binding
    if control == "transit":
        return None
    if binding.read:
        advice = "set it in @dosecontrol if it should act on doses, and otherwise rename it"
        scope.report.warn(binding.span, f"'{control}' is an ordinary name here, since the model reads it; {advice}")
        return None
    scope.report.warn(binding.span, f"'{control}' in @pre acts on every dose; move it to @dosecontrol")
    return binding


def _by_state(scope: Runner, control: str, value: Value, span: Span) -> Iterator[tuple[str, Value, Span]]:
    if isinstance(value, Record):
        for name, field in value.fields.items():
            yield _state(scope, name, value.spans[name]), field, value.spans[name]
    elif isinstance(value, Array) or control == "transit":
        example = "(n, mtt)" if control == "transit" else "..."
        raise Problem(f"name the states, as in {control} = ({scope.states[0]} = {example},)")
    else:
        yield from ((state, value, span) for state in scope.states)


def _amount(value: Value, span: Span) -> Expr:
    amount = scalar(value, span)
    if isinstance(amount, Number) and amount.value < 0:
        raise Problem(f"a dose control cannot be negative, and this is {amount.value:g}", span)
    return amount


def _chain(value: Value, span: Span) -> tuple[Expr, ...]:
    if not isinstance(value, Array) or value.shape != (2,):
        raise Problem("a transit chain is (number of compartments, mean transit time)", span)
    return tuple(_amount(item, span) for item in as_vector(value, span))
