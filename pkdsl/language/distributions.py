"""The right-hand side of `~`, for scalar distributions."""

import math
from collections.abc import Collection
from dataclasses import replace
from itertools import pairwise

from pkdsl.language.calls import check_count, name_span, split_arguments
from pkdsl.language.diagnostics import Problem, unknown
from pkdsl.language.families import FAMILIES, RULES
from pkdsl.language.model import Distribution, Expr, Number
from pkdsl.language.scope import Scope
from pkdsl.language.syntax import Node
from pkdsl.language.values import elements, scalar

OUTPUT_FAMILIES = [name for name, family in FAMILIES.items() if family.is_output]
_WRAPPERS = ("truncated", "Truncated", "censored", "Censored", "censored_latent")
_OPEN_ENDS = {"lower": Number(-math.inf), "upper": Number(math.inf)}


def read_distribution(scope: Scope, node: Node, families: Collection[str], role: str) -> Distribution:
    """`role` is "an output", "a prior" or "a random effect", and `families` are those that suit it."""
    if node.kind == "choice" or (node.kind == "call" and node.text == "ifelse" and len(node.children) == 3):
        return _either(scope, node, families, role)
    if node.kind != "call":
        raise Problem("a distribution must follow '~', such as Normal(μ, σ)", node.span)
    if node.text in _WRAPPERS:
        return _wrapped(scope, node, families, role)
    name = "StudentT" if node.text == "TDist" else node.text
    if name not in families or name not in FAMILIES:
        if name in FAMILIES or name in ("MvNormal", "InverseWishart"):
            raise Problem(f"{node.text} is not supported for {role}; use {', '.join(families)}", name_span(node))
        raise Problem(unknown("distribution", name, families), name_span(node))
    family = FAMILIES[name]
    nodes, _ = split_arguments(node)
    values = scope.arguments(nodes)
    spans = [n.span for n in nodes] if len(nodes) == len(values) else [node.span] * len(values)
    located = list(zip(values, spans, strict=True))
    if family.open_ended:
        scalars = name == "OrderedLogistic"
        located[scalars:] = [(item, span) for value, span in located[scalars:] for item in elements(value)]
    count = len(family.rules)
    # An output without its spread is valid Julia, but never what was meant.
    defaults = family.defaults if role != "an output" or node.text == "TDist" else ()
    check_count(node, len(located), count - len(defaults), math.inf if family.open_ended else count, family.usage)
    args = [scalar(value, span) for value, span in located]
    for position, argument in enumerate(args):
        demand, holds = RULES[family.rules[min(position, count - 1)]]
        if isinstance(argument, Number) and not holds(argument.value):
            message = f"this argument of {node.text}({family.usage}) must be {demand}, not {argument.value:g}"
            raise Problem(message, located[position][1])
    args += [Number(float(x)) for x in defaults[len(defaults) - count + len(args) :]]
    _check_constants(name, [x.value if isinstance(x, Number) else math.nan for x in args], node)
    return Distribution(name, tuple(args))


def _check_constants(family: str, values: list[float], node: Node) -> None:
    """What is not constant is NaN, which fails every comparison."""
    if family == "Categorical" and abs(sum(values) - 1) > 1e-6:
        raise Problem(f"the probabilities add up to {sum(values):g}, not 1", node.span)
    ordered = {"OrderedLogistic": values[1:], "Uniform": values}.get(family, [])
    if any(low >= high for low, high in pairwise(ordered)):
        raise Problem(f"the {'limits' if family == 'Uniform' else 'cutpoints'} must increase", node.span)


def _wrapped(scope: Scope, call: Node, families: Collection[str], role: str) -> Distribution:
    nodes, named = split_arguments(call, list(_OPEN_ENDS))
    if len(nodes) == 3 and not named:
        named = dict(zip(_OPEN_ENDS, nodes[1:], strict=True))
    elif len(nodes) != 1 or not named:
        raise Problem(f"write {call.text}(D, lower, upper), or {call.text}(D; lower = ...)", call.span)
    inner = read_distribution(scope, nodes[0], families, role)

    def limit(end: str) -> Expr:
        node = named.get(end)
        is_open = node is None or (node.kind == "name" and node.text == "nothing")
        return _OPEN_ENDS[end] if node is None or is_open else scope.scalar(node)

    lower, upper = limit("lower"), limit("upper")
    if isinstance(lower, Number) and isinstance(upper, Number) and lower.value >= upper.value:
        raise Problem(f"the lower limit {lower.value:g} is not below the upper limit {upper.value:g}", call.span)
    truncates = call.text.casefold() == "truncated"
    if inner.family == "TimeToEvent":
        raise Problem("TimeToEvent takes its censoring from the data: 1 for an event, 0 for none", call.span)
    if inner.censored or (truncates and inner.truncated):
        raise Problem("the only nesting allowed is censored(truncated(...))", call.span)
    if role == "a random effect" or (role == "a prior" and not truncates):
        raise Problem(f"{call.text} is not supported for {role}", name_span(call))
    if truncates:
        return replace(inner, truncated=(lower, upper))
    return replace(inner, censored=(lower, upper), clamped=call.text != "censored_latent")


def _either(scope: Scope, node: Node, families: Collection[str], role: str) -> Distribution:
    """`c ? Normal(a, b) : Normal(d, e)` is one distribution whose arguments depend on `c`."""
    condition = scope.scalar(node.children[0])
    with scope.guarded():
        a, b = (read_distribution(scope, child, families, role) for child in node.children[1:])
    if isinstance(condition, Number):
        return a if condition.value else b
    if replace(a, args=()) != replace(b, args=()) or len(a.args) != len(b.args):
        raise Problem("both branches need the same distribution and limits; or use two outputs", node.span)
    pairs = zip(a.args, b.args, strict=True)
    return replace(a, args=tuple(x if x == y else scope.build("ifelse", condition, x, y) for x, y in pairs))
