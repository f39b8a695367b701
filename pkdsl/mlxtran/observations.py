"""The `DEFINITION:` block of `[LONGITUDINAL]`: how each observation is distributed."""

from collections.abc import Callable
from typing import NamedTuple

from pkdsl.language.syntax import Node
from pkdsl.mlxtran.categories import category_law
from pkdsl.mlxtran.counts import count_law
from pkdsl.mlxtran.draft import Draft, Parameter
from pkdsl.mlxtran.expressions import expression, factor
from pkdsl.mlxtran.fields import Fields, choice, numeral, refusal, sides
from pkdsl.mlxtran.links import from_unit, limits, to_unit

# The letters are the arguments, in order.
_ERROR_MODELS = {"constant": "a", "proportional": "b", "combined1": "ab", "combined2": "ab"}
_ERROR_MODELS |= {"proportionalc": "bc", "combined1c": "abc", "combined2c": "abc"}
_STARTS = {"a": 1.0, "b": 0.3, "c": 1.0}
_FOR_SIMULATION = ("maxEventNumber", "rightCensoringTime", "intervalLength")


class Observation(NamedTuple):
    """`recode` turns a column's expression into the values that pkdsl's output takes."""

    name: str
    recode: Callable[[str], str] = str


def read_observation(draft: Draft, node: Node) -> Observation:
    given, value = sides(node)
    fields, span = Fields(value, {"typical": "prediction"}), node.children[0].span
    kinds = ("continuous", "count", "categorical", "event")
    kind = choice(fields.pop("type"), "type", kinds) if "type" in fields else "continuous"
    for name in ("autocorrelation", "autoCorrCoef", "dependence"):
        if name in fields:
            raise refusal(f"'{name}'", fields.key_spans[name], "pkdsl's observations are independent")
    observation = Observation(draft.declare(draft.spell(given), span))
    if kind == "continuous":
        observation, law = _continuous(draft, observation.name, fields)
    elif kind == "categorical":
        law, recode = category_law(draft, given, fields)
        observation = observation._replace(recode=recode)
    else:
        law = count_law(draft, given, fields) if kind == "count" else _event(draft, observation.name, fields)
    draft.observations[observation.name] = law
    return observation


def _continuous(draft: Draft, name: str, fields: Fields) -> tuple[Observation, str]:
    law = choice(fields["distribution"], "distribution", ("normal", "logNormal", "logitNormal"))
    fields.allow(("distribution", "prediction", "errorModel", "sd", *["min", "max"] * (law == "logitNormal")))
    centre = expression(draft, fields["prediction"])
    if law == "normal":
        return Observation(name), f"Normal({centre}, {_spread(draft, fields, factor(centre))})"
    if law == "logNormal":
        return Observation(name), f"LogNormal(log({centre}), {_spread(draft, fields, f'log({centre})')})"
    low, high = limits(fields)
    logit, centre = draft.fresh(f"{name}_logit"), f"logit({to_unit(centre, low, high)})"
    draft.note(
        fields["distribution"].span,
        f"{name} is fitted, predicted and simulated on the logit scale, as {logit}, so its likelihood "
        f"differs from Monolix's by a constant; {name} = {from_unit(f'logistic({logit})', low, high)}, "
        f"between {numeral(low)} and {numeral(high)}",
    )
    observation = Observation(logit, lambda column: f"logit({to_unit(column, low, high)})")
    return observation, f"Normal({centre}, {_spread(draft, fields, centre)})"


def _spread(draft: Draft, fields: Fields, centre: str) -> str:
    """The standard deviation. As in Monolix, it follows the prediction on the transformed scale."""
    if fields.one_of("errorModel", "sd") == "sd":
        kind, arguments = "constant", (fields["sd"],)
    else:
        call = fields["errorModel"]
        kind = choice(call._replace(kind="name") if call.kind == "call" else call, "error model", _ERROR_MODELS)
        arguments = call.children
    letters = _ERROR_MODELS[kind]
    if f"{kind}c" in _ERROR_MODELS and len(arguments) == len(letters) + 1:
        letters += "c"
    if len(arguments) != len(letters):
        raise refusal("this error model", fields["errorModel"].span, f"write {kind}({', '.join(letters)})")
    terms = {letter: factor(expression(draft, node)) for letter, node in zip(letters, arguments, strict=True)}
    for letter, text in terms.items():
        draft.wanted[text] = Parameter(_STARTS[letter], lower=0)
    if "b" not in terms:
        return terms["a"]
    if "c" in terms:
        centre = f"abs({centre})^{terms['c']}"
    if "a" not in terms:
        return f"{terms['b']} * {centre if 'c' in terms else f'abs({centre})'}"
    if kind.startswith("combined2"):
        return f"sqrt({terms['a']}^2 + ({terms['b']} * {centre})^2)"
    # A logarithm is often negative, and the sign of g in f + g * e makes no difference.
    total = f"{terms['a']} + {terms['b']} * {centre}"
    return f"abs({total})" if centre.startswith(("log(", "logit(")) else total


def _event(draft: Draft, name: str, fields: Fields) -> str:
    fields.allow(("hazard", "eventType", *_FOR_SIMULATION))
    if (kind := fields.get("eventType")) and choice(kind, "eventType", ("exact", "intervalCensored")) != "exact":
        raise refusal("'intervalCensored'", kind.span, "use exact, and mark such events with CENS 1 in the table")
    for setting in _FOR_SIMULATION:
        if setting in fields:
            message = f"{setting} is left out: it acts only on Monolix's simulations, and not on a fit"
            draft.note(fields.key_spans[setting], message)
    hazard = expression(draft, fields["hazard"])
    total = draft.add_state(draft.fresh(f"{name}_cumulative_hazard"), fields.span)
    draft.states[total].terms.append(hazard)
    draft.note(
        fields["hazard"].span,
        f"the risk of {name} runs from the time at which the states start, and in Monolix from each "
        f"subject's first {name} row; if that is later, make the hazard 0 until then",
    )
    return f"TimeToEvent({hazard}, {total})"
