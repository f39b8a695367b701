"""Mlxtran expressions as pkdsl text. Both rank their operators alike, so brackets stay as typed."""

import math
import re

from pkdsl.language.diagnostics import Problem, Span, did_you_mean
from pkdsl.language.syntax import Node
from pkdsl.mlxtran.draft import Draft
from pkdsl.mlxtran.fields import number_of, numeral, refusal

_SAME = "abs sqrt exp log log10 logit normcdf sin cos tan atan sinh cosh tanh floor ceil factorial"
# Each function's name in pkdsl, and how many arguments it takes.
_FUNCTIONS = {name: (name, 1) for name in _SAME.split()} | {
    "invlogit": ("logistic", 1),
    "gammaln": ("loggamma", 1),
    "lgamma": ("loggamma", 1),
    "factln": ("logfactorial", 1),
    "min": ("min", 2),
    "max": ("max", 2),
    "rem": ("rem", 2),
}
_REFUSED = {
    "delay": "pkdsl has no delay differential equations",
    **dict.fromkeys(["bsmm", "wsmm"], "pkdsl has no mixture models"),
    **dict.fromkeys(["probit", "norminv", "qnorm", "asin", "acos", "atan2"], "pkdsl has no such function"),
}
_OPERATORS = {"~=": "!=", "~": "!", "&": "&&", "|": "||"}
_CHAINS = ("either", "both", "comparison", "sum", "product")


def expression(draft: Draft, node: Node) -> str:
    if node.kind == "number":
        return numeral(number_of(node))
    if node.kind == "name":
        name = draft.spell(node.text)
        draft.read.setdefault(name, node.span)
        return name
    if node.kind == "call":
        return _call(draft, node)
    if node.kind not in ("group", "prefix", "power", *_CHAINS):
        raise Problem("a number or a formula is needed here", node.span)
    first, *rest = (expression(draft, child) for child in node.children)
    operators = [_OPERATORS.get(operator, operator) for operator in node.operators]
    if node.kind == "group":
        return f"({first})"
    if node.kind == "prefix":
        inner = f"({first})" if node.children[0].kind == "prefix" else first
        return inner if operators[0] == "+" else operators[0] + inner
    if node.kind == "power":
        exponent = node.children[1]
        while exponent.kind == "prefix":
            exponent = exponent.children[0]
        if exponent.kind == "power":
            raise Problem("a^b^c can be read in two ways; add brackets", node.span)
        return f"{first}^{factor(rest[0])}"
    return first + "".join(f" {operator} {operand}" for operator, operand in zip(operators, rest, strict=True))


def _call(draft: Draft, node: Node) -> str:
    if node.text in _REFUSED:
        raise refusal(f"'{node.text}'", node.span, _REFUSED[node.text])
    if node.text == "pkmodel":
        raise Problem("pkmodel needs a line of its own outside any 'if': Cc = pkmodel(...)", node.span)
    if node.text not in _FUNCTIONS:
        raise Problem(f"unknown function '{node.text}'{did_you_mean(node.text, _FUNCTIONS)}", node.span)
    name, count = _FUNCTIONS[node.text]
    if len(node.children) != count:
        raise Problem(f"'{node.text}' takes {count} argument{'s' * (count > 1)}", node.span)
    return f"{name}({', '.join(expression(draft, child) for child in node.children)})"


def factor(text: str) -> str:
    """In brackets, unless it is one name, number, call or bracket."""
    depth = 0
    for character in text:
        depth += (character == "(") - (character == ")")
        if depth == 0 and not (character.isalnum() or character in "_.)"):
            return f"({text})"
    return text


def quoted(text: str, span: Span, mark: str = '"') -> str:
    if not text.isprintable() or re.search(r'["`\\$“”„]', text):
        raise refusal(f"the text {text!r}", span, "remove its quotes and special characters")
    return mark + text + mark


def literals(labels: list[str], span: Span) -> list[str]:
    """The codes of one column: numbers if all are, since the column is then read as numbers."""
    try:
        if all(math.isfinite(float(label)) and "_" not in label for label in labels):
            return [numeral(float(label)) for label in labels]
    except ValueError:
        pass
    return [quoted(label, span) for label in labels]


def among(name: str, codes: list[str]) -> str:
    return f"{name} == {codes[0]}" if len(codes) == 1 else f"{name} in ({', '.join(codes)})"
