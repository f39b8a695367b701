"""Where a model's inputs come from: the table, or `@param`."""

import math
from dataclasses import replace

from pkdsl.language.diagnostics import Problem, Span, did_you_mean, listing
from pkdsl.language.syntax import Node
from pkdsl.mlxtran.draft import Draft, Parameter
from pkdsl.mlxtran.fields import Fields, choice, number_of, numeral, refusal

_GOLDEN = (math.sqrt(5) - 1) / 2


def starting_value(value: Node) -> Parameter:
    """From a line of `<PARAMETER>`."""
    if value.kind != "braces":
        return Parameter(number_of(value))
    fields = Fields(value)
    fields.allow(("value", "method"))
    method = choice(fields["method"], "method", ("MLE", "FIXED", "MAP")) if "method" in fields else "MLE"
    if method == "MAP":
        raise refusal("the method MAP", fields["method"].span, "import with MLE, then add the prior to @param")
    return Parameter(number_of(fields["value"]), fixed=method == "FIXED")


def check_names(draft: Draft) -> None:
    """Every name that is read must be defined, or be one of Mlxtran's own."""
    for name, span in list(draft.read.items()):
        if name in draft.defined or name in ("t", "pi"):
            continue
        if name in ("tDose", "amtDose"):
            draft.define(name, "t - tad" if name == "tDose" else "dose", span)
            draft.note(span, "before a subject's first dose, amtDose is taken as 0 and tDose as t")
        elif name == "inftDose":
            draft.report.error(span, refusal("'inftDose'", advice="give the duration as a regressor").message)
        else:
            advice = did_you_mean(name, draft.defined, "if it is a parameter, list it in input")
            draft.report.error(span, f"unknown name '{name}'{advice}")


def settle_parameters(draft: Draft, starts: dict[str, Span]) -> None:
    """Gives each parameter the bounds that its use asks for, and a start if `starts` has no place for one."""
    for rank, (name, parameter) in enumerate(draft.parameters.items(), 1):
        wanted = draft.wanted.get(name)
        if name in starts:
            with draft.report.guard(starts[name]):
                draft.parameters[name] = _bounded(name, parameter, wanted, starts[name])
        elif name in draft.defined:
            # All different, since equal starts would leave interchangeable parameters equal for ever.
            draft.parameters[name] = wanted or Parameter(round(0.1 + 0.8 * (rank * _GOLDEN % 1), 3))
    if not draft.observations:
        return
    needed = draft.reach([*draft.observations.values(), *draft.random])
    idle = [name for name, p in draft.parameters.items() if name not in needed and not p.fixed]
    for name in idle:
        draft.parameters[name] = replace(draft.parameters[name], fixed=True)
    if idle:
        span = draft.defined.get(idle[0], (0, 0))
        draft.note(span, f"no fitted observation depends on {listing(idle, 'or')}, so each is fixed at its start")


def _bounded(name: str, given: Parameter, wanted: Parameter | None, span: Span) -> Parameter:
    if wanted is None:
        return given
    low = -math.inf if wanted.lower is None else wanted.lower
    high = math.inf if wanted.upper is None else wanted.upper
    if not (low <= given.start <= high if given.fixed else low < given.start < high):
        above = f" and below {numeral(high)}" if high < math.inf else ""
        raise Problem(f"{name} must start above {numeral(low)}{above}", span)
    return replace(given, lower=wanted.lower, upper=wanted.upper)
