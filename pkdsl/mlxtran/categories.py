"""A categorical observation, given by its probabilities or its cumulative probabilities."""

from collections.abc import Callable
from itertools import pairwise

from pkdsl.language.diagnostics import Problem
from pkdsl.language.syntax import Node
from pkdsl.mlxtran.draft import Draft
from pkdsl.mlxtran.expressions import expression, factor
from pkdsl.mlxtran.fields import Fields, members, number_of, numeral, refusal

_INVERSES = {"logit": "logistic", "probit": "normcdf", "log": "exp"}


def probability_line(item: Node, name: str) -> tuple[str, str, Node, Node]:
    """The link, the relation, the level and the value in `link(P(name <= level)) = value`."""
    if item.kind == "conditional":
        raise refusal("an 'if' inside a definition", item.span, "move it to EQUATION:")
    if item.kind == "field":
        left, value = item.children
        link = left.text if left.kind == "call" and left.text in _INVERSES and len(left.children) == 1 else ""
        event = left.children[0] if link else left
        if event.kind == "call" and event.text == "P" and len(event.children) == 1:
            test = event.children[0]
            relation = "=" if test.kind == "field" else test.operator
            if relation in ("=", "<=") and test.children[0].text == name:
                return link, relation, test.children[1], value
    raise refusal("this probability", item.span, f"write it as P({name} = ...) or P({name} <= ...)")


def category_law(draft: Draft, name: str, fields: Fields) -> tuple[str, Callable[[str], str]]:
    """The distribution, and the way from the table's categories to pkdsl's."""
    levels = [number_of(level) for level in members(fields["categories"])]
    if len(levels) < 2 or any(low >= high for low, high in pairwise(levels)):
        raise Problem("list two or more categories, in rising order", fields["categories"].span)
    for local, value in fields.items():
        if local != "categories":
            draft.define(draft.spell(local), expression(draft, value), fields.key_spans[local])
    given: dict[float, str] = {}
    relations = set()
    for item in fields.others:
        link, relation, level, value = probability_line(item, name)
        if number_of(level) not in levels or number_of(level) in given:
            raise Problem("each of the categories may have one probability", level.span)
        text = expression(draft, value)
        given[number_of(level)] = f"{_INVERSES[link]}({text})" if link else factor(text)
        relations.add(relation)
    if relations == {"<="} and sorted(given) == levels[:-1]:
        below = [given[level] for level in levels[:-1]]
        shares = [below[0], *(f"{high} - {low}" for low, high in pairwise([*below, "1"]))]
    elif relations == {"="} and len(given) >= len(levels) - 1:
        shares = [given.get(level, " - ".join(["1", *given.values()])) for level in levels]
    else:
        advice = f"give P({name} = k) for all categories but one, or P({name} <= k) for all but the last"
        raise refusal("this set of probabilities", fields.span, advice)
    if levels == [0, 1]:
        return f"Bernoulli({shares[1]})", str
    law = f"Categorical({', '.join(shares)})"
    if levels == list(range(1, len(levels) + 1)):
        return law, str
    shown = ", ".join(map(numeral, levels))
    draft.note(fields["categories"].span, f"the categories {shown} of {name} are 1 to {len(levels)} in results")

    def recode(column: str) -> str:
        if all(high - low == 1 for low, high in pairwise(levels)):
            return f"{column} + {factor(numeral(1 - levels[0]))}"
        # Any other value becomes 0, which the reader refuses.
        return " + ".join(f"{rank} * ({column} == {numeral(level)})" for rank, level in enumerate(levels, 1))

    return law, recode
