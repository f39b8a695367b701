"""`@random`: every effect becomes a zero-mean normal, with an assignment on top where it needs one."""

from collections.abc import Sequence

from pkdsl.language.covariances import check_covariance, read_mv_normal, variance
from pkdsl.language.covariates import Column
from pkdsl.language.dependencies import references
from pkdsl.language.diagnostics import Problem, listing
from pkdsl.language.distributions import read_distribution
from pkdsl.language.model import Expr, Parameter, RandomBlock, Ref
from pkdsl.language.scalars import ZERO, value_at
from pkdsl.language.scope import Scope
from pkdsl.language.syntax import Node
from pkdsl.language.values import vector


def read_random(scope: Scope, statements: Sequence[Node], parameters: Sequence[Parameter]) -> list[RandomBlock]:
    scope.block = "random"
    start = {name: x for p in parameters for name, x in zip(p.elements, p.init, strict=True)}
    blocks = []
    for statement in statements:
        with scope.report.guard(statement.span):
            if statement.kind == "assignment" and statement.operator == "~":
                blocks.append(_block(scope, *statement.children, start=start))
            elif statement.kind != "text":
                raise Problem("declare a random effect as η ~ Normal(0, ω), or η ~ MvNormal(Ω)")
        if statement.kind in ("assignment", "comparison"):
            scope.poison(statement.children[0])
    return blocks


def _block(scope: Scope, target: Node, call: Node, start: dict[str, float]) -> RandomBlock:
    scope.check_new(target)
    name, occasion = target.text, None
    if call.operators == ("|",):
        call, column = call.children
        occasion = _occasion(scope, column)
    is_vector = call.kind == "call" and call.text in ("MvNormal", "MvLogNormal")
    with scope.without_temporaries():
        if is_vector:
            means, rows = read_mv_normal(scope, call)
            family = call.text.removeprefix("Mv")
        else:
            law = read_distribution(scope, call, ("Normal", "LogNormal", "MvNormal"), "a random effect")
            means, rows, family = law.args[:1], [(variance(scope.build, law.args[1]),)], law.family
    if strangers := {used for row in rows for entry in row for used in references(entry)} - start.keys():
        shown = listing(f"'{stranger.lstrip('@')}'" for stranger in sorted(strangers))
        raise Problem(f"a variance can depend only on parameters, not {shown}; scale the effect in @pre", call.span)
    at_start = [[value_at(entry, start) for entry in row] for row in rows]
    check_covariance(at_start, f"at the starting values, the covariance of '{name}'", call.span, singular=True)
    scope.build.spend(len(rows) ** 2 // 10)

    elements: list[str] = []
    values: list[Expr] = []
    for position, mean in enumerate(means):
        element = f"{name}[{position + 1}]" if is_vector else name
        is_plain = mean == ZERO and family == "Normal"
        elements.append(element if is_plain else f"η({element})")
        value: Expr = Ref(elements[-1])
        if not is_plain:
            value = value if mean == ZERO else scope.build("add", mean, value)
            scope.emit(element, scope.build("exp", value) if family == "LogNormal" else value, reported=True)
        values.append(Ref(element))
    scope.define(target, vector(values) if is_vector else values[0])
    size = range(len(rows))
    covariance = tuple(tuple(rows[max(i, j)][min(i, j)] for j in size) for i in size)
    return RandomBlock(name, tuple(elements), covariance, occasion)


def _occasion(scope: Scope, node: Node) -> str:
    """Nothing but a column can follow `|`, so it need not be listed in @covariates."""
    if node.kind != "name" or (node.text in scope.declared and node.text not in scope.columns):
        raise Problem("a covariate that marks the occasions must follow '|'", node.span)
    return scope.columns.setdefault(node.text, Column(node.text, node.span)).occasion()
