"""A count observation. Mlxtran spells out its probabilities, and pkdsl names a distribution.

The same distribution can be typed in many ways, so the formula is recognised by its values: it must agree
with the distribution at many counts, for many values of its parts.
"""

import math
import operator
import random
from collections.abc import Callable, Iterator, Mapping
from itertools import permutations

from pkdsl.language.diagnostics import Problem
from pkdsl.language.syntax import Node, walk
from pkdsl.mlxtran.categories import probability_line
from pkdsl.mlxtran.draft import Draft
from pkdsl.mlxtran.expressions import expression, factor
from pkdsl.mlxtran.fields import Fields, name_of, refusal

# Only smooth operations: a formula with a branch could agree at every trial and still differ elsewhere.
_OPERATIONS: dict[str, Callable[..., float]] = {
    **{"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv, "^": math.pow},
    **{"exp": math.exp, "log": math.log, "gammaln": math.lgamma, "lgamma": math.lgamma},
    "factln": lambda n: math.lgamma(n + 1),
    "factorial": lambda n: math.gamma(n + 1),
}
_COUNTS = (0, 1, 2, 5, 11)
_TRIALS = 4
_MOST_PARTS = 12

type Values = Mapping[str, float]


def count_law(draft: Draft, name: str, fields: Fields) -> str:
    lines = [probability_line(item, name) for item in fields.others]
    if len(lines) != 1 or lines[0][0] not in ("", "log") or lines[0][1] != "=":
        raise Problem(f"a count needs one line, log(P({name} = k)) = ...", fields.span)
    link, _, level, formula = lines[0]
    count = name_of(level)
    varying = {count}
    for local, value in fields.items():
        if _names(value) & varying:
            varying.add(local)
        else:
            draft.define(draft.spell(local), expression(draft, value), fields.key_spans[local])
    nodes = [formula, *fields.values()]
    generator = random.Random(0)
    free = sorted({name for node in nodes for name in _names(node)} - {count, *fields})
    trials = [{name: generator.uniform(0.1, 0.9) for name in free} for _ in range(_TRIALS)]
    parts = [part for part in walk(nodes) if _names(part) and not _names(part) & varying]
    parts = list({draft.report.source(p.span): p for p in sorted(parts, key=_size)}.values())[:_MOST_PARTS]

    def agrees(density: Callable[..., float], chosen: tuple[Node, ...], values: Values, k: int) -> bool:
        known = {**values, count: float(k)}
        try:
            for local, value in fields.items():
                known[local] = _evaluate(value, known)
            typed, meant = _evaluate(formula, known), density(k, *(_evaluate(part, known) for part in chosen))
            return math.isclose(typed if link else math.log(typed), meant, rel_tol=1e-11, abs_tol=1e-11)
        except ArithmeticError, LookupError, TypeError, ValueError:
            return False

    for template, density, chosen in _candidates(parts):
        if all(agrees(density, chosen, values, k) for values in trials for k in _COUNTS):
            return template.format(*(factor(expression(draft, part)) for part in chosen))
    raise refusal("this count distribution", formula.span, "only Poisson and negative binomial ones are known")


def _negative_binomial(k: int, size: float, p: float) -> float:
    ways = math.lgamma(k + size) - math.lgamma(size) - math.lgamma(k + 1)
    return ways + size * math.log(p) + k * math.log(1 - p)


def _candidates(parts: list[Node]) -> Iterator[tuple[str, Callable[..., float], tuple[Node, ...]]]:
    single = {"Poisson({0})": lambda k, mean: k * math.log(mean) - mean - math.lgamma(k + 1)}
    double = {
        "NegativeBinomial({0}, {1})": _negative_binomial,
        "NegativeBinomial({0}, 1 - {1})": lambda k, r, q: _negative_binomial(k, r, 1 - q),
        "NegativeBinomial({0}, {0} / ({0} + {1}))": lambda k, r, mean: _negative_binomial(k, r, r / (r + mean)),
        "NegativeBinomial(1 / {0}, 1 / (1 + {0} * {1}))": lambda k, d, mean: _negative_binomial(
            k, 1 / d, 1 / (1 + d * mean)
        ),
    }
    for size, forms in enumerate((single, double), 1):
        for chosen in permutations(parts, size):
            yield from ((template, density, chosen) for template, density in forms.items())


def _names(node: Node) -> set[str]:
    return {inner.text for inner in walk([node]) if inner.kind == "name"}


def _size(node: Node) -> int:
    return node.span[1] - node.span[0]


def _evaluate(node: Node, known: Values) -> float:
    if node.kind in ("name", "number"):
        return known[node.text] if node.kind == "name" else float(node.text)
    result, *rest = (_evaluate(child, known) for child in node.children)
    if node.kind == "call":
        return _OPERATIONS[node.text](result, *rest)
    if node.kind == "prefix":
        return _OPERATIONS[node.operator](0.0, result)
    for symbol, operand in zip(node.operators, rest, strict=True):
        result = _OPERATIONS[symbol](result, operand)
    return result
