"""`@joint` and its `RBMDomain`: the variables of a restricted Boltzmann machine."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from pkdsl.language.calls import check_count, name_span, split_arguments
from pkdsl.language.diagnostics import Problem, unknown
from pkdsl.language.model import Joint, Text, Variable
from pkdsl.language.parameters import declared_name
from pkdsl.language.scope import Scope
from pkdsl.language.syntax import Node
from pkdsl.language.values import constant, elements, whole

MOST_HIDDEN, MOST_LEVELS = 2000, 101
_BLOCKS = ("metadata", "const", "param", "joint", "data")
_KINDS = {"Binary": ("missing",), "Gaussian": ("missing", "log", "lower", "upper"), "Levels": ("missing",)}
_FORM = "write name ∈ Binary, Gaussian or Levels(0:2), and then | VISIT if it is recorded at each visit"


def read_joint(scope: Scope, blocks: Mapping[str, Sequence[Node]]) -> Joint | None:
    scope.block, report = "param", scope.report
    for block, statements in blocks.items():
        if statements and block not in _BLOCKS:
            report.error(statements[0].span, f"a model with @joint has no @{block}; list every variable in @joint")
    name, *lines = blocks["joint"]
    hidden, visit = 0, None
    variables: dict[str, Variable] = {}
    with report.guard(name.span):
        if name.kind != "name" or not lines:
            raise Problem("name the machine and list its variables: @joint rbm begin ... end")
        hidden = _hidden_units(scope, name, [line for line in blocks["param"] if line.kind != "text"])
    for line in (line for line in lines if line.kind != "text"):
        with report.guard(line.span):
            names, kind, column = _parts(line)
            if column and visit and column.text.casefold() != visit.text.casefold():
                raise Problem(f"one column marks the visits, and an earlier line has '{visit.text}'", column.span)
            visit, variable = visit or column, _variable(scope, kind)
            for own in names:
                if own.text.casefold() in variables:
                    raise Problem(f"'{own.text}' is listed twice", own.span)
                variables[own.text.casefold()] = replace(variable, name=own.text, repeated=column is not None)
    if visit and visit.text.casefold() in variables:
        report.error(visit.span, f"'{visit.text}' marks the visits, so it cannot be a variable too")
    return None if report.errors else Joint(name.text, hidden, tuple(variables.values()), visit and visit.text)


def _hidden_units(scope: Scope, name: Node, parameters: Sequence[Node]) -> int:
    own = [line for line in parameters if (target := declared_name(line)) and target.text == name.text]
    if not own or own[0].operators != ("in",) or own[0].children[1].text != "RBMDomain":
        raise Problem(f"declare the machine in @param, as in {name.text} ∈ RBMDomain(32)")
    for other in (line for line in parameters if line is not own[0]):
        scope.report.error(other.span, "a model with @joint has one parameter, its RBMDomain")
    call = own[0].children[1]
    nodes, named = split_arguments(call, ("hidden",))
    nodes += named.values()
    check_count(call, len(nodes), 1, 1, "hidden")
    return whole(scope.value(nodes[0]), "the number of hidden units", MOST_HIDDEN, nodes[0].span)


def _parts(line: Node) -> tuple[list[Node], Node, Node | None]:
    """Of `a, b ∈ Kind | VISIT`, in which the commas bind last."""
    *names, last = line.members
    last, column = last.children if last.operators == ("|",) else (last, None)
    if last.kind != "comparison" or last.operators != ("in",):
        raise Problem(f"a model has one @joint; in it, {_FORM}" if line.kind == "name" else _FORM)
    names.append(last.children[0])
    for node in (*names, *filter(None, [column])):
        if node.kind not in ("name", "column"):
            raise Problem("a column's name is needed here", node.span)
    return names, last.children[1], column


def _variable(scope: Scope, node: Node) -> Variable:
    if node.kind not in ("name", "call"):
        raise Problem(_FORM, node.span)
    if node.text not in _KINDS:
        raise Problem(unknown("kind of variable", node.text, _KINDS), name_span(node))
    nodes, named = split_arguments(node, _KINDS[node.text])
    missing = _codes(scope, [named["missing"]]) if "missing" in named else None
    if node.text == "Gaussian":
        check_count(node, len(nodes), 0, 0, "log = true, lower = 0, upper = 100, missing = 999")
        lower, upper = (
            scope.constant(named[end]) if end in named else sign * float("inf")
            for end, sign in (("lower", -1), ("upper", 1))
        )
        if not lower < upper:
            raise Problem("the lower bound must be below the upper one", node.span)
        log = "log" in named and scope.flag(named["log"])
        return Variable("", "gaussian", missing=missing, log=log, lower=lower, upper=upper)
    levels = _codes(scope, nodes) or (0.0, 1.0) * (node.text == "Binary")
    if node.text == "Binary" and len(levels) != 2:
        raise Problem('Binary is 0 and 1, or takes two other values, as in Binary("no", "yes")', node.span)
    if not 2 <= len(levels) <= MOST_LEVELS:
        raise Problem(f'give 2 to {MOST_LEVELS} levels, as in Levels(0:2) or Levels("hip", "knee")', node.span)
    if len({type(level) for level in levels}) > 1 or len(set(levels)) < len(levels):
        raise Problem("the levels must differ, and be all numbers or all text", node.span)
    if {*levels} & {*(missing or ())}:
        raise Problem("a level cannot also mean missing", named["missing"].span)
    return Variable("", "binary" if node.text == "Binary" else "levels", levels=levels, missing=missing)


def _codes(scope: Scope, nodes: Sequence[Node]) -> tuple[float | str, ...]:
    nodes = [item for node in nodes for item in (node.children if node.kind in ("tuple", "vector") else [node])]
    items = [(item, node.span) for node in nodes for item in elements(scope.value(node))]
    return tuple(item.value if isinstance(item, Text) else float(constant(item, span)) for item, span in items)
