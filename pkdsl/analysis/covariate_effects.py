"""The effects that a covariate search may try, and the model's text with some of them written in."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pkdsl.data.cells import as_numbers, gaps, label
from pkdsl.data.names import matches
from pkdsl.data.population import Population
from pkdsl.errors import OptionError
from pkdsl.language.diagnostics import Report, Span
from pkdsl.language.model import CheckedModel
from pkdsl.language.parser import parse
from pkdsl.language.syntax import Node, walk
from pkdsl.stats.domains import unknown_name

FORMS = ("linear", "power", "exponential")
_MOST_LEVELS = 12


class Effect(NamedTuple):
    """A factor on `parameter`, which is 1 where its coefficients are 0."""

    parameter: str
    covariate: str
    form: str
    coefficients: tuple[str, ...]
    factor: str
    bounds: str = ""


class _Setting(NamedTuple):
    block: Node
    statement: Node  # one of the block's own: the assignment, or the `if` around it
    assignment: Node


def _settings(blocks: Sequence[Node]) -> dict[str, list[_Setting]]:
    """By name in @pre, each place that sets it."""
    found: dict[str, list[_Setting]] = {}
    for block in (block for block in blocks if block.text == "pre"):
        for statement, node in ((own, node) for own in block.children for node in walk([own])):
            for target in node.children[0].members if node.kind == "assignment" else ():
                if target.kind == "name":
                    found.setdefault(target.text, []).append(_Setting(block, statement, node))
    return found


def _multiplied(text: str, name: str, settings: list[_Setting], factors: str) -> tuple[Span, str]:
    """The edit that puts the factors on a name's final value: in its one assignment, or after its last."""
    block, statement, assignment = settings[-1]
    target, side = assignment.children
    if len(settings) == 1 and statement == assignment and target.kind == "name" and side.kind != "assignment":
        bare = side.kind in ("name", "number", "call", "index") or set(side.operators or "?") <= {"*", "/", "^"}
        return side.span, ("{}" if bare else "({})").format(text[slice(*side.span)]) + factors
    after = f"{name} {':=' if assignment.operator == ':=' else '='} {name}{factors}"
    alone = "begin" not in text[block.span[1] : block.children[0].span[0]]
    return (statement.span[1], statement.span[1]), f"\n@pre {after}" if alone else f"\n    {after}"


def column_values(model: CheckedModel, population: Population, name: str) -> tuple[np.ndarray, np.ndarray]:
    """On every record that has one, and whose each is."""
    own = [k for k, covariate in enumerate(model.covariates) if covariate.name == name]
    headers = matches(name, population.table)
    if not (own or headers):
        raise unknown_name("column", name, population.table)
    records = population.records
    values = records.covariates[:, own[0]] if own else population.table[headers[0]][records.source]
    known = ~gaps(values)
    return values[known], population.subject_of_record[known]


def _effects(
    parameter: str, name: str, values: np.ndarray, firsts: np.ndarray, forms: Sequence[str] | None, stem: str
) -> Iterator[Effect]:
    """Without `forms`, the categorical one."""
    if forms is None:
        text = as_numbers(values)[1].any()
        spelt = {x: json.dumps(label(x), ensure_ascii=False) if text else label(x) for x in set(values.tolist())}
        every, at_first = set(spelt.values()), [spelt[x] for x in firsts.tolist()]
        _, *levels = sorted(every, key=lambda level: (-at_first.count(level), level))
        if len(levels) >= _MOST_LEVELS:
            raise OptionError(f"{name} has {len(every)} levels, too many for a categorical effect")
        words = ["".join(filter(str.isalnum, level)) for level in levels]
        words = words if len(set(words)) == len(words) else [str(k) for k in range(len(words))]
        names = tuple(f"{stem}_{word}" for word in words)
        terms = " + ".join(f"{own} * ({name} == {level})" for own, level in zip(names, levels, strict=True))
        yield Effect(parameter, name, "categorical", names, f"exp({terms})")
        return
    x, centre = as_numbers(values)[0], float(f"{np.median(as_numbers(firsts)[0]):.4g}")
    shifted = f"({name} {'-' if centre > 0 else '+'} {abs(centre):g})" if centre else name
    for form in forms:
        own = f"{stem}_{form[:3]}"
        if form == "linear":
            # The factor stays positive over the values in the data.
            ends = {"lower": max(x.max() - centre, 0), "upper": min(x.min() - centre, 0)}
            bounds = "".join(f"{end} = {-0.999 / far:.4g}, " for end, far in ends.items() if far)
            yield Effect(parameter, name, form, (own,), f"(1 + {own} * {shifted})", bounds)
        elif form == "exponential":
            yield Effect(parameter, name, form, (own,), f"exp({own} * {shifted})")
        elif x.min() > 0:
            yield Effect(parameter, name, form, (own,), f"({name} / {centre:g})^{own}")


def candidates(
    text: str,
    model: CheckedModel,
    population: Population,
    parameters: Sequence[str],
    covariates: Sequence[str],
    categorical: Sequence[str],
    forms: Sequence[str],
) -> list[Effect]:
    assigned, effects = _settings(parse(Report(text, ""))), []
    if unknown := [name for name in parameters if not assigned.get(name)]:
        raise unknown_name("name in @pre", unknown[0], assigned)
    for name in dict.fromkeys([*covariates, *categorical]):
        values, subjects = column_values(model, population, name)
        firsts = values[np.unique(subjects, return_index=True)[1]]
        if not name.isidentifier():
            raise OptionError(f"'{name}' cannot be a name in a model; rename its column")
        if (count := len(set(values.tolist()))) < 2:
            raise OptionError(f"{name} is the same for everyone, so its effect cannot be estimated")
        own = None if name in categorical or count == 2 or as_numbers(values)[1].any() else forms
        for parameter in dict.fromkeys(parameters):
            stem = f"{name}_on_{parameter}"
            while stem in text:
                stem += "2"
            if not (found := list(_effects(parameter, name, values, firsts, own, stem))):
                raise OptionError(f"{name} is not always positive, so it can have no power effect")
            effects += found
    return effects


def _rounded(x: float) -> str:
    """Towards 0, so that an estimate next to a bound stays within it."""
    return f"{0.999 * x:.4g}"


def with_effects(text: str, effects: Sequence[Effect], values: Mapping[str, float]) -> str:
    """The user's own text, with its comments and layout. A coefficient without a value starts at 0."""
    if not effects:
        return text
    blocks, text = parse(report := Report(text, "")), report.text
    edits = []
    for parameter, settings in _settings(blocks).items():
        if factors := "".join(f" * {effect.factor}" for effect in effects if effect.parameter == parameter):
            edits.append(_multiplied(text, parameter, settings, factors))
    lines = [
        f"    {name} ∈ RealDomain({effect.bounds}init = {_rounded(values.get(name, 0.0))})"
        for effect in effects
        for name in effect.coefficients
    ]
    declared = {name.text for name in walk(block for block in blocks if block.text == "covariates")}
    columns = [name for name in dict.fromkeys(effect.covariate for effect in effects) if name not in declared]
    lines = ["@param begin", *lines, "end", *[f"@covariates {' '.join(columns)}"] * bool(columns), ""]
    first = next(block for block in blocks if block.text == "pre").span[0]
    for (start, stop), new in sorted([*edits, ((first, first), "\n".join(lines))], reverse=True):
        text = text[:start] + new + text[stop:]
    return text
