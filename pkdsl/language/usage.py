"""Definitions that have no effect, which is how most typing mistakes spoil a model in silence."""

import re
from collections.abc import Iterable, Iterator, Sequence

from pkdsl.language.dependencies import closure, reached
from pkdsl.language.diagnostics import did_you_mean, listing
from pkdsl.language.dose_control import CONTROLS
from pkdsl.language.model import Apply, CheckedModel, Expr, Output, Ref, State
from pkdsl.language.scope import Scope
from pkdsl.language.values import Record

# In NONMEM, or in another closed form, such a name acts by being defined.
_ACTS_ELSEWHERE = re.compile(r"(ALAG|[FRDS])\d|Ka|Q|Vp")


def state_expressions(state: State) -> list[Expr]:
    controls = (state.lag, state.bioavailability, state.rate, state.duration, *(state.transit or ()))
    return [state.derivative, state.initial, *(control for control in controls if control is not None)]


def output_expressions(outputs: Iterable[Output]) -> Iterator[Expr]:
    for output in outputs:
        law = output.distribution
        yield from (*law.args, *(law.truncated or ()), *(law.censored or ()))


def network_calls(model: CheckedModel, operation: str = "network") -> dict[str, list[tuple[Expr, ...]]]:
    """By network, the arguments of each distinct call: its inputs, and then what varies its weights."""
    pending = [*(a.value for a in model.assignments), *(x for state in model.states for x in state_expressions(state))]
    pending += output_expressions(model.outputs)
    calls: dict[str, dict[tuple[Expr, ...], None]] = {}
    for expr in pending:
        if isinstance(expr, Apply):
            pending += expr.args
            if expr.op == operation and isinstance(network := expr.args[0], Ref):
                calls.setdefault(network.name, {})[expr.args[1 + (operation == "network") :]] = None
    return {name: list(own) for name, own in calls.items()}


def check_recurrent(scope: Scope, model: CheckedModel) -> None:
    unobserved = {*(name for p in model.parameters for name in p.symbols), *(state.name for state in model.states)}
    unobserved |= {element for block in model.random for element in block.elements}
    for name, calls in network_calls(model, "recurrent").items():
        if len(calls) > 1:
            scope.report.error(scope.names[name].span, f"'{name}' has one state, so it can be called only once")
        if others := sorted(reached(model, calls[0]) & unobserved):
            what = f"the inputs of '{name}' can only be data, such as gap, dose and covariates, not {listing(others)}"
            scope.report.error(scope.names[name].span, what)


def check_unread_names(scope: Scope) -> None:
    """In these places a name that nothing reads is a misspelt control or a derivative without its prime."""
    for name, binding in scope.names.items():
        if binding.read or name in scope.states or name.startswith("@") or name.endswith(("'", ")")):
            continue
        if binding.block == "pre" and _ACTS_ELSEWHERE.fullmatch(name) and scope.states:
            advice = "doses are controlled in @dosecontrol, and only the equations of @dynamics are solved"
            scope.report.warn(binding.span, f"'{name}' is never used, and has no meaning of its own; {advice}")
        elif binding.block == "dynamics":
            scope.report.error(binding.span, f"'{name}' is never used; a state's equation begins {name}' =")
        elif binding.block == "dosecontrol" or isinstance(binding.value, Record):
            controls = [*CONTROLS, "route"]
            advice = did_you_mean(name, controls, f"@dosecontrol sets {listing(controls)}")
            scope.report.error(binding.span, f"'{name}' is never used, and does not act on doses{advice}")


def check_reach(scope: Scope, model: CheckedModel) -> None:
    """What the likelihood does not depend on cannot be estimated."""
    definitions: dict[str, Sequence[Expr]] = {a.name: [a.value] for a in model.assignments}
    definitions |= {state.name: state_expressions(state) for state in model.states}
    fitted = [output for output in model.outputs if output.observed]
    roots = list(output_expressions(fitted or model.outputs))
    if not fitted:
        roots += [Ref(a.name) for a in model.assignments if a.block != "random"]
        roots += [Ref(state.name) for state in model.states]
    live = closure(definitions, roots)
    # An idle effect is reported itself, so its variance need not be.
    variances = closure({}, (entry for block in model.random for row in block.covariance for entry in row))

    def judge(what: str, name: str, elements: Sequence[str], used: set[str], fatal: bool, advice: str) -> None:
        idle = [element.removeprefix("η(").removesuffix(")") for element in elements if element not in used]
        if not idle:
            return
        shown = [f"'{name}'"] if len(idle) == len(elements) else [f"'{element}'" for element in idle]
        subject = f"the {what}{'s' * (len(shown) > 1)} {listing(shown)} affect{'s' * (len(shown) == 1)}"
        if fatal:
            scope.report.error(scope.names[name].span, f"{subject} no '~' output in @derived; {advice}")
        else:
            scope.report.warn(scope.names[name].span, f"{subject} no output")

    used = live | variances
    for parameter in model.parameters:
        fatal = bool(fitted) and not parameter.fixed
        symbols = [name for name in parameter.symbols if name not in parameter.held]
        judge("parameter", parameter.name, symbols, used, fatal, "use it, remove it, or fix it")
    for block in model.random:
        judge("random effect", block.name, block.elements, live, bool(fitted), "use it or remove it")
