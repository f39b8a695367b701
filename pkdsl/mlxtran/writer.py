"""A finished draft as the text of a `.pkm` file."""

import textwrap
from collections.abc import Iterable, Iterator

from pkdsl.language.diagnostics import Problem, listing
from pkdsl.language.dose_control import CONTROLS
from pkdsl.mlxtran.draft import NAME, Definition, Draft, Parameter, names_in
from pkdsl.mlxtran.fields import numeral

_WIDTH = 110


def write(draft: Draft) -> str:
    definitions = _in_order(draft.definitions)
    _check_state_free(draft)
    read = {name for definition in definitions for name in definition.reads}
    for state in draft.states.values():
        read |= names_in(*state.terms, state.initial, *state.controls.values())
    # A name in @derived must be defined there, so an output that the model itself reads has two names.
    last = [d for d in definitions if len(d.names) == 1 and d.names[0] in set(draft.outputs) - read]
    derived, renamed = [line for definition in last for line in definition.lines], {}
    echoes = []
    for name in draft.outputs:
        if name in draft.parameters or name in draft.covariates or name == "t":
            echoes.append(f"{draft.fresh(f'{name}_output')} = {name}")
        elif not any(name in definition.names for definition in last):
            renamed[name] = draft.fresh(f"{name}_state" if name in draft.states else f"{name}_value")
            echoes.append(f"{name} = {renamed[name]}")

    # In @pre, a name such as `rate` would be taken for a dose control.
    moving = {"t", "tad", "dose", *CONTROLS, *draft.states}
    fixed, varying = [], []
    for definition in definitions:
        if moving & names_in(*definition.lines):
            moving |= set(definition.names)
        if definition not in last:
            (varying if moving & set(definition.names) else fixed).extend(definition.lines)

    def respell(lines: Iterable[str]) -> list[str]:
        return [NAME.sub(lambda found: renamed.get(found["name"], found[0]), line) for line in lines]

    used = names_in(*fixed, *varying, *derived, *echoes, *draft.random, *draft.observations.values()) | read
    covariates = [name for name in draft.covariates if name in used]
    data = {key: value for key, value in draft.data.items() if key in covariates or key not in draft.covariates}
    draws = [f"{name} ~ {law}" for name, law in draft.observations.items()]
    controls = dict(_dose_control(draft))
    linear = [f"{name} = :linear" for name in covariates if name in draft.linear]
    blocks = {
        "data": [f"{key} = {value}" for key, value in data.items()],
        "param": list(_parameters(draft.parameters)),
        "covariates": [" ".join(covariates)] * bool(covariates),
        "random": draft.random,
        "options": draft.options + [f"interpolation = {_tuple(linear)}"] * bool(linear),
        "pre": respell(fixed),
        "vars": respell(varying),
        "dosecontrol": [f"{key} = {value}" for key, value in zip(controls, respell(controls.values()), strict=True)],
        "init": respell(_initial_values(draft)),
        "dynamics": respell(_dynamics(draft)),
        "derived": [*respell(derived), *echoes, *draws],
    }
    lines = [*_comment(draft.description), *_comment((f"Note: {note}." for note in draft.notes), "#   ")]
    for name, content in blocks.items():
        if len(content) == 1 and name != "param":
            lines.append(f"@{name} {content[0]}")
        elif content:
            lines += [f"@{name} begin", *(f"    {line}" for line in content), "end"]
    return "\n".join([*lines, *_comment(draft.advice), ""])


def _comment(paragraphs: Iterable[str], hanging: str = "# ") -> Iterator[str]:
    for paragraph in paragraphs:
        yield from textwrap.wrap(
            paragraph, _WIDTH, initial_indent="# ", subsequent_indent=hanging, break_long_words=False
        )


def _in_order(definitions: list[Definition]) -> list[Definition]:
    """As typed, except that each follows what it reads."""
    waiting = [(definition, definition.reads) for definition in definitions]
    undefined = {name for definition in definitions for name in definition.names}
    ordered = []
    while waiting:
        ready = next((i for i, (_, reads) in enumerate(waiting) if not reads & undefined), None)
        if ready is None:
            raise Problem(f"{listing(sorted(undefined))} wait on a circle of definitions", waiting[0][0].span)
        ordered.append(waiting.pop(ready)[0])
        undefined -= set(ordered[-1].names)
    return ordered


def _check_state_free(draft: Draft) -> None:
    for name, state in draft.states.items():
        for what, texts in (("initial value", [state.initial]), ("dosing", state.controls.values())):
            if draft.reach(texts) & set(draft.states):
                raise Problem(f"the {what} of {name} depends on a state, which cannot be translated", state.span)


def _parameters(parameters: dict[str, Parameter]) -> Iterator[str]:
    width = max(map(len, parameters), default=0)
    for name, parameter in parameters.items():
        given = {"lower": parameter.lower, "upper": parameter.upper, "init": parameter.start}
        arguments = [f"{key} = {numeral(value)}" for key, value in given.items() if value is not None]
        yield f"{name:{width}} ∈ RealDomain({', '.join(arguments + ['fixed = true'] * parameter.fixed)})"


def _tuple(items: list[str]) -> str:
    return f"({', '.join(items)}{',' * (len(items) == 1)})"


def _dose_control(draft: Draft) -> Iterator[tuple[str, str]]:
    if draft.routes:
        routes = sorted(draft.routes.items())
        yield "route", _tuple([f"{adm} => {_tuple(to) if to[1:] else to[0]}" for adm, to in routes])
    for control in CONTROLS:
        states = draft.states.items()
        if given := [f"{name} = {state.controls[control]}" for name, state in states if control in state.controls]:
            yield control, _tuple(given)


def _initial_values(draft: Draft) -> Iterator[str]:
    for name, state in draft.states.items():
        if state.initial:
            yield from (f"# {comment}" for comment in state.above_initial)
            yield f"{name} = {state.initial}"


def _dynamics(draft: Draft) -> Iterator[str]:
    for name, state in draft.states.items():
        yield from (f"# {comment}" for comment in state.above)
        yield f"{name}' = {state.derivative}" + f"  # {state.beside}" * bool(state.beside)
