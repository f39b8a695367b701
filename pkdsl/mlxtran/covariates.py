"""The categorical covariates of `[COVARIATE]`, and the groups made from them."""

from typing import NamedTuple

from pkdsl.language.diagnostics import Problem, unknown
from pkdsl.language.syntax import Node
from pkdsl.mlxtran.draft import Draft
from pkdsl.mlxtran.expressions import among, literals
from pkdsl.mlxtran.fields import Fields, choice, label_of, members, name_of, refusal


class Categorical(NamedTuple):
    """`codes` has the column's values for each category, as pkdsl text."""

    column: str
    codes: dict[str, list[str]]

    def test(self, category: str) -> str:
        return f"({among(self.column, self.codes[category])})"


def categories_of(value: Node) -> list[str]:
    """From `{type = categorical, categories = {...}}`."""
    fields = Fields(value)
    fields.allow(("type", "categories"))
    choice(fields["type"], "type", ("categorical",))
    labels = [label_of(category) for category in members(fields["categories"])]
    if not labels or len(set(labels)) < len(labels):
        raise Problem("list each category once", fields["categories"].span)
    return labels


def column_categories(draft: Draft, name: str, value: Node) -> Categorical:
    labels = categories_of(value)
    codes = literals(labels, value.span)
    return Categorical(draft.spell(name), {label: [code] for label, code in zip(labels, codes, strict=True)})


def grouped_categories(value: Node, known: dict[str, Categorical]) -> Categorical:
    """From `{transform = SEX, categories = {F = {0}, M = {1}}, reference = M}`."""
    fields = Fields(value)
    if "transform" not in fields:
        raise refusal("a latent or simulated covariate", value.span, "pkdsl has no mixture models")
    # The reference is the category whose coefficient is 0, so the coefficients say it again.
    fields.allow(("transform", "categories", "reference"))
    if (name := name_of(fields["transform"])) not in known:
        raise Problem(unknown("categorical covariate", name, known), fields["transform"].span)
    source, groups = known[name], {}
    unplaced = dict(source.codes)
    for group in members(fields["categories"]):
        if group.kind != "field" or not members(group.children[1]) or label_of(group.children[0]) in groups:
            raise Problem("expected a new group = {categories}", group.span)
        codes = groups[label_of(group.children[0])] = []
        for member in members(group.children[1]):
            if label_of(member) not in unplaced:
                raise Problem(unknown("ungrouped category", label_of(member), unplaced), member.span)
            codes += unplaced.pop(label_of(member))
    if unplaced:
        raise Problem(f"the category '{next(iter(unplaced))}' is in no group", fields["categories"].span)
    return Categorical(source.column, groups)
