"""`@param`: domains, bounds and starting values."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

from pkdsl.language.calls import check_count, name_span, split_arguments
from pkdsl.language.covariances import check_covariance, read_mv_normal
from pkdsl.language.diagnostics import Problem, Span, unknown
from pkdsl.language.distributions import read_distribution
from pkdsl.language.families import FAMILIES
from pkdsl.language.model import Distribution, Expr, Number, Parameter, Ref
from pkdsl.language.networks import read_network, read_recurrent
from pkdsl.language.scalars import ZERO
from pkdsl.language.scope import Scope
from pkdsl.language.syntax import Node
from pkdsl.language.values import (
    LONGEST_VECTOR,
    WIDEST_MATRIX,
    Array,
    Network,
    Value,
    as_square,
    as_vector,
    constant,
    diagonal,
    is_matrix,
    square,
    vector,
    whole,
)

_UNSUPPORTED = {
    "ConstDomain": "; write RealDomain(init = ..., fixed = true), or use @const",
    "Wishart": "; use an InverseWishart or an LKJCholesky prior",
}
_DOMAINS = ("RealDomain", "VectorDomain", "PDiagDomain", "PSDDomain", "MLPDomain", "RNNDomain")
_PRIOR_FAMILIES = [name for name, family in FAMILIES.items() if family.centre]
_BOX = ("lower", "upper", "init", "fixed")


def declared_name(statement: Node) -> Node | None:
    """The name in `name ∈ Domain` or `name ~ Prior`, or in a near miss."""
    if statement.kind in ("comparison", "assignment") and statement.children[0].kind == "name":
        return statement.children[0]
    return None


def read_parameters(scope: Scope, statements: Sequence[Node]) -> list[Parameter]:
    scope.block = "param"
    parameters: list[tuple[Node, Parameter | None]] = []
    description = ""
    for statement in statements:
        if statement.kind == "text":
            description = " ".join(statement.text.split())
            continue
        parameter = None
        with scope.report.guard(statement.span):
            parameter = replace(_declaration(scope, statement), description=description)
            scope.build.spend(len(parameter.elements))
        if target := declared_name(statement):
            parameters.append((target, parameter))
        description = ""
    # Bound only now, since bounds and priors may not depend on another parameter.
    for target, parameter in parameters:
        with scope.report.guard(target.span):
            scope.define(target, _value(parameter) if parameter else None)
    return [parameter for _, parameter in parameters if parameter]


def _value(parameter: Parameter) -> Value:
    if parameter.layers:
        return Network(parameter.name, parameter.layers, parameter.recurrent)
    entries = [Ref(element) for element in parameter.elements]
    if parameter.kind == "psd":
        return square(parameter.size, lambda i, j: entries[max(i, j) * (max(i, j) + 1) // 2 + min(i, j)])
    if parameter.kind == "diagonal":
        return diagonal(entries)
    return entries[0] if parameter.kind == "real" else vector(entries)


def _declaration(scope: Scope, statement: Node) -> Parameter:
    target, call = declared_name(statement), statement.children[-1] if statement.children else statement
    if target is None or statement.operators not in (("in",), ("~",)) or call.kind != "call":
        name = target.text if target else "name"
        raise Problem(f"declare a parameter as {name} ∈ RealDomain(init = ...), or {name} ~ Normal(...)")
    name = target.text
    if call.text in _UNSUPPORTED:
        raise Problem(f"{call.text} is not supported{_UNSUPPORTED[call.text]}", name_span(call))
    if call.text == "RBMDomain":
        raise Problem(f"an RBMDomain needs its variables, in @joint {name} begin ... end", name_span(call))
    if statement.operator == "~":
        if call.text in _DOMAINS:
            raise Problem(f"a domain follows '∈' or 'in'; write {name} ∈ {call.text}(...)")
        return _with_prior(scope, name, call)
    if call.text in ("MLPDomain", "RNNDomain"):
        return (read_network if call.text == "MLPDomain" else read_recurrent)(scope, name, call)
    if call.text in ("PDiagDomain", "PSDDomain"):
        return _matrix_domain(scope, name, call)
    if call.text in FAMILIES or call.text in ("Constrained", "InverseWishart", "LKJ", "LKJCholesky"):
        raise Problem(f"a prior follows '~'; write {name} ~ {call.text}(...)")
    if call.text not in _DOMAINS:
        raise Problem(unknown("domain", call.text, _DOMAINS), name_span(call))
    nodes, named = split_arguments(call, (*_BOX, "prior"))
    prior = named.pop("prior", None)
    if call.text == "RealDomain":
        if nodes:
            raise Problem("name the arguments, as in RealDomain(lower = 0, init = 1)", nodes[0].span)
        return _each_with_prior(scope, name, None, named, call.span, prior)
    given = [value for value in scope.values(list(named.values())) if isinstance(value, Array)]
    check_count(call, len(nodes), 0 if given else 1, 1, "n; lower, upper, init")
    size = whole(scope.value(nodes[0]), "the size", LONGEST_VECTOR, nodes[0].span) if nodes else given[0].shape[0]
    return _each_with_prior(scope, name, size, named, call.span, prior)


def _boxed(
    scope: Scope,
    name: str,
    size: int | None,
    named: dict[str, Node],
    span: Span,
    support: tuple[float, float] = (-math.inf, math.inf),
    centres: Sequence[float] = (),
) -> Parameter:
    """A scalar, where `size` is None, or a vector, between bounds."""
    names = [name] if size is None else [f"{name}[{i + 1}]" for i in range(size)]

    def numbers(keyword: str, default: float) -> list[float]:
        if keyword not in named:
            return [default] * len(names)
        value, where = scope.value(named[keyword]), named[keyword].span
        items = as_vector(value, where) if size and isinstance(value, Array) else [value] * len(names)
        if len(items) != len(names):
            raise Problem(f"'{keyword}' has {len(items)} values, but '{name}' has {size} elements", where)
        return [constant(item, where) for item in items]

    lower = [max(bound, support[0]) for bound in numbers("lower", -math.inf)]
    upper = [min(bound, support[1]) for bound in numbers("upper", math.inf)]
    fixed = _fixed(scope, named, "init" in named, len(names))
    init = numbers("init", math.nan)
    for i, (element, low, high) in enumerate(zip(names, lower, upper, strict=True)):
        if low > high or (low == high and not fixed[i]):
            advice = "; to hold it, write fixed = true" if low == high else ""
            raise Problem(f"the lower bound of '{element}', {low:g}, is not below its upper bound{advice}", span)
        if "init" not in named:
            init[i] = centres[i] if centres and low < centres[i] < high else _default_start(low, high)
        _check_start(element, init[i], low, high, fixed[i], named["init"].span if "init" in named else span)
    kind = "real" if size is None else "vector"
    return _holding(Parameter(name, kind, len(names), tuple(names), tuple(init), tuple(lower), tuple(upper)), fixed)


def _fixed(scope: Scope, named: dict[str, Node], has_value: bool, size: int) -> list[bool]:
    """For each element: one flag for all, or a vector of them."""
    if (node := named.get("fixed")) is None:
        return [False] * size
    flags = [scope.flag(item) for item in node.children] if node.kind == "vector" else [scope.flag(node)] * size
    if len(flags) != size:
        raise Problem(
            f"'fixed' takes true or false, or {size} of them" if size > 1 else "this must be true or false", node.span
        )
    if any(flags) and not has_value:
        raise Problem("a fixed parameter needs its value; add init = ...", node.span)
    return flags


def _holding(parameter: Parameter, fixed: list[bool]) -> Parameter:
    held = () if all(fixed) else tuple(compress(parameter.elements, fixed))
    return replace(parameter, fixed=all(fixed), held=held)


def _default_start(lower: float, upper: float) -> float:
    if math.isfinite(lower) and math.isfinite(upper):
        return lower / 2 + upper / 2
    if lower < 0 < upper:
        return 0.0
    return max(1.0, 2 * lower) if math.isfinite(lower) else min(-1.0, 2 * upper)


def _check_start(element: str, start: float, lower: float, upper: float, fixed: bool, span: Span) -> None:
    begins = f"'{element}' starts at {start:g}"
    if not math.isfinite(start):
        raise Problem(f"{begins}; give it a finite value", span)
    if not lower <= start <= upper:
        side = f"below its lower bound {lower:g}" if start < lower else f"above its upper bound {upper:g}"
        raise Problem(f"{begins}, {side}", span)
    if start in (lower, upper) and not fixed:
        flag = "mark it true in fixed = [...]" if element.endswith("]") else "add fixed = true"
        raise Problem(f"{begins}, on its bound, where it cannot move; start inside, or {flag}", span)


def _matrix_domain(scope: Scope, name: str, call: Node) -> Parameter:
    nodes, named = split_arguments(call, ("init", "fixed", "prior"))
    check_count(call, len(nodes), 0 if "init" in named else 1, 1, "n")
    node = named.get("init") or nodes[0]
    start = scope.value(node)
    has_value = isinstance(start, Array)
    if not has_value and "init" not in named:
        size = whole(start, f"the size (for variances, write {call.text}([...]))", WIDEST_MATRIX, node.span)
        start = diagonal([Number(1.0)] * size)
    rows = _numbers(start if is_matrix(start) else diagonal(as_vector(start, node.span)), node.span)
    if nodes and "init" in named and scope.constant(nodes[0]) != len(rows):
        raise Problem(f"the size does not match 'init', which is for {len(rows)} variances", nodes[0].span)
    fixed = _fixed(scope, named, has_value, len(rows))
    matrix = _matrix(name, "psd" if call.text == "PSDDomain" else "diagonal", rows, fixed, node.span)
    if (law := named.get("prior")) is None:
        return matrix
    if matrix.kind == "psd":
        raise Problem(f"write {name} ~ InverseWishart(df, matrix), or use LKJCholesky with cor2cov", law.span)
    prior, (lower, upper), _ = _scalar_prior(scope, law, law.span)
    for element, start, held in zip(matrix.elements, matrix.init, fixed, strict=True):
        _check_start(element, start, max(lower, 0.0), upper, held, node.span)
    return replace(matrix, lower=(max(lower, 0.0),) * len(rows), upper=(upper,) * len(rows), prior=prior)


def _numbers(matrix: Value, span: Span) -> list[list[float]]:
    return [[constant(entry, span) for entry in row] for row in as_square(matrix, span)]


def _matrix(name: str, kind: Any, rows: list[list[float]], fixed: list[bool], span: Span) -> Parameter:
    size = len(rows)
    if kind == "psd" and any(fixed) != all(fixed):
        raise Problem("a full matrix is fixed as a whole; give the fixed effects a matrix of their own", span)
    if kind == "diagonal" and any(rows[i][j] for i in range(size) for j in range(size) if i != j):
        raise Problem("this matrix is not diagonal; use PSDDomain for correlated effects", span)
    for i in range(size):
        _check_start(f"{name}[{i + 1},{i + 1}]", rows[i][i], 0, math.inf, fixed[i], span)
    check_covariance(rows, f"the start of '{name}'", span, singular=any(fixed))
    cells = [(i, j) for i in range(size) for j in range(i + 1) if kind == "psd" or i == j]
    parameter = Parameter(
        name,
        kind,
        size,
        elements=tuple(f"{name}[{i + 1},{j + 1}]" for i, j in cells),
        init=tuple(rows[i][j] for i, j in cells),
        lower=tuple(0.0 if i == j else -math.inf for i, j in cells),
        upper=(math.inf,) * len(cells),
    )
    return _holding(parameter, fixed)


def _with_prior(scope: Scope, name: str, call: Node) -> Parameter:
    named: dict[str, Node] = {}
    span = call.span
    if call.text == "Constrained":
        nodes, named = split_arguments(call, _BOX)
        check_count(call, len(nodes), 1, 1, "D; lower, upper, init")
        call = nodes[0]
    if call.kind == "call" and call.text == "InverseWishart":
        return _inverse_wishart(scope, name, call, named)
    if call.kind == "call" and call.text in ("LKJ", "LKJCholesky"):
        return _lkj(scope, name, call, named)
    if call.kind == "call" and call.text == "MvNormal":
        mean, rows = read_mv_normal(scope, call)
        check_covariance([_constants(row, span) for row in rows], "the prior's covariance", span, singular=False)
        parameter = _boxed(scope, name, len(mean), named, span, centres=_constants(mean, span))
        return replace(parameter, prior=Distribution("MvNormal", (*mean, *(x for row in rows for x in row))))
    return _each_with_prior(scope, name, None, named, span, call)


def _each_with_prior(
    scope: Scope, name: str, size: int | None, named: dict[str, Node], span: Span, call: Node | None
) -> Parameter:
    if call is None:
        return _boxed(scope, name, size, named, span)
    prior, support, centre = _scalar_prior(scope, call, span)
    return replace(_boxed(scope, name, size, named, span, support, [centre] * (size or 1)), prior=prior)


def _scalar_prior(scope: Scope, call: Node, span: Span) -> tuple[Distribution, tuple[float, float], float]:
    """With its support, and a central value."""
    prior = read_distribution(scope, call, _PRIOR_FAMILIES, "a prior")
    family, args = FAMILIES[prior.family], _constants(prior.args, span)
    if prior.family in ("Normal", "LogNormal") and prior.args[1] == ZERO:
        raise Problem("a prior's standard deviation must be positive; to hold a value, write fixed = true", span)
    lower, upper = args if prior.family == "Uniform" else family.support
    if prior.truncated:
        low, high = _constants(prior.truncated, span)
        lower, upper = max(lower, low), min(upper, high)
    return prior, (lower, upper), family.centre(*args) if family.centre else math.nan


def _constants(exprs: Sequence[Expr], span: Span) -> list[float]:
    return [constant(expr, span) for expr in exprs]


def _inverse_wishart(scope: Scope, name: str, call: Node, named: dict[str, Node]) -> Parameter:
    nodes, _ = split_arguments(call)
    check_count(call, len(nodes), 2, 2, "df, matrix")
    freedom, scale = scope.constant(nodes[0]), _numbers(scope.value(nodes[1]), nodes[1].span)
    size = len(scale)
    check_covariance(scale, "the scale matrix", nodes[1].span, singular=False)
    if not size - 1 < freedom < math.inf:
        raise Problem(f"the degrees of freedom must be more than {size - 1}", nodes[0].span)
    for bound in named.keys() & {"lower", "upper"}:
        raise Problem("a covariance matrix takes no bounds", named[bound].span)
    # The mean where there is one, and otherwise the mode.
    divisor = freedom - size - 1 if freedom > size + 1 else freedom + size + 1
    start, span = [[entry / divisor for entry in row] for row in scale], call.span
    if "init" in named:
        span = named["init"].span
        start = _numbers(scope.value(named["init"]), span)
        if len(start) != size:
            raise Problem(f"'init' must be {size}×{size}, like the scale matrix", span)
    prior = Distribution("InverseWishart", (Number(freedom), *(Number(x) for row in scale for x in row)))
    return replace(_matrix(name, "psd", start, _fixed(scope, named, "init" in named, size), span), prior=prior)


def _lkj(scope: Scope, name: str, call: Node, named: dict[str, Node]) -> Parameter:
    """A correlation matrix: a full one whose diagonal is held at 1."""
    nodes, _ = split_arguments(call)
    check_count(call, len(nodes), 2, 2, "n, shape")
    size, shape = whole(scope.value(nodes[0]), "the size", WIDEST_MATRIX, nodes[0].span), scope.constant(nodes[1])
    if size < 2 or not 0 < shape < math.inf:
        raise Problem(f"{call.text} needs a size of 2 or more, and a positive shape", call.span)
    for bound in named.keys() & {"lower", "upper"}:
        raise Problem("a correlation matrix takes no bounds", named[bound].span)
    span = named["init"].span if "init" in named else call.span
    start = _numbers(scope.value(named["init"]) if "init" in named else diagonal([Number(1.0)] * size), span)
    if [row[i] for i, row in enumerate(start)] != [1.0] * size:
        raise Problem(f"'init' must be a {size}×{size} matrix with 1 on its diagonal", span)
    matrix = _matrix(name, "psd", start, _fixed(scope, named, "init" in named, size), span)
    ones = () if matrix.fixed else tuple(f"{name}[{i},{i}]" for i in range(1, size + 1))
    return replace(matrix, prior=Distribution("LKJ", (Number(shape),)), held=ones)
