"""Which names an expression depends on."""

from collections.abc import Iterable, Mapping

from pkdsl.language.model import Apply, CheckedModel, Expr, Ref


def references(expr: Expr) -> set[str]:
    """The names written in `expr` itself."""
    names: set[str] = set()
    pending = [expr]
    while pending:
        node = pending.pop()
        if isinstance(node, Ref):
            names.add(node.name)
        elif isinstance(node, Apply):
            pending.extend(node.args)
    return names


def closure(definitions: Mapping[str, Iterable[Expr]], exprs: Iterable[Expr]) -> set[str]:
    """The names in `exprs`, those in their `definitions`, and so on."""
    names: set[str] = set()
    pending = list(exprs)
    while pending:
        for name in references(pending.pop()) - names:
            names.add(name)
            pending.extend(definitions.get(name, ()))
    return names


def reached(model: CheckedModel, exprs: Iterable[Expr]) -> set[str]:
    """Every name that `exprs` depend on through assignments. A state is listed, but not followed."""
    return closure({assignment.name: (assignment.value,) for assignment in model.assignments}, exprs)
