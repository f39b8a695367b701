"""From text to a checked model, block by block."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from pkdsl.errors import ModelError
from pkdsl.language.blocks import sort_blocks
from pkdsl.language.covariates import Column, Interpolation
from pkdsl.language.data_lines import read_lines, read_overrides
from pkdsl.language.dependencies import closure
from pkdsl.language.diagnostics import Report
from pkdsl.language.distributions import OUTPUT_FAMILIES, read_distribution
from pkdsl.language.dose_control import apply_controls, run_dose_control
from pkdsl.language.dynamics import MOST_STATES, check_form_names, collect_states, find_states, run_dynamics, run_init
from pkdsl.language.joint import read_joint
from pkdsl.language.model import CheckedModel, DataLine, Output, Ref
from pkdsl.language.options import read_constants, read_metadata, read_options
from pkdsl.language.parameters import declared_name, read_parameters
from pkdsl.language.parser import parse
from pkdsl.language.random_effects import read_random
from pkdsl.language.scalars import TooLarge
from pkdsl.language.statements import Runner, assignments_in
from pkdsl.language.syntax import Node
from pkdsl.language.usage import check_reach, check_recurrent, check_unread_names, output_expressions, state_expressions

type Blocks = dict[str, list[Node]]


def check_text(
    text: str, *, filename: str = "<model>", constants: Mapping[str, float] | None = None, data: Sequence[str] = ()
) -> CheckedModel:
    """Checks a model, or raises `ModelError` with all that is wrong with it.

    `constants` replaces the values of `@const` names. Each string of `data` adds a line to `@data`, or
    replaces the line with its key.
    """
    report = Report(text, filename)
    statements = parse(report)
    _stop_on_errors(report)
    blocks = sort_blocks(statements, report)
    scope = Runner(report)
    check_form_names(scope, blocks["dynamics"])
    # Without all the blocks and states, most other messages would be about the names that they define.
    _stop_on_errors(report)
    try:
        model = _check(scope, blocks, constants or {}, data)
    except TooLarge as excess:
        raise ModelError(f"{filename}: {excess}") from None
    if not (report.errors or model.joint):
        check_unread_names(scope)
        check_recurrent(scope, model)
    if not (report.errors or model.joint):
        check_reach(scope, model)
    _stop_on_errors(report)
    return replace(model, warnings=report.warning_texts())


def _stop_on_errors(report: Report) -> None:
    if report.errors:
        raise ModelError(report.error_text())


def _check(scope: Runner, blocks: Blocks, constants: Mapping[str, float], data: Sequence[str]) -> CheckedModel:
    states = find_states(blocks["dynamics"])
    if len(states) > MOST_STATES:
        scope.report.error(states[MOST_STATES].span, f"there are {len(states)} states, and the limit is {MOST_STATES}")
        _stop_on_errors(scope.report)
    _declare(scope, blocks, states)
    metadata = read_metadata(scope, blocks["metadata"])
    read_constants(scope, blocks["const"], constants)
    data_lines = _data_lines(scope, blocks["data"], data)
    described: dict[str, Any] = {
        "data": data_lines,
        "description": metadata.get("desc", ""),
        "time_unit": metadata.get("timeu", ""),
    }
    if blocks["joint"]:
        return CheckedModel((), (), (), (), (), (), joint=read_joint(scope, blocks), **described)
    parameters = read_parameters(scope, blocks["param"])
    _define_covariates(scope, blocks["covariates"])
    scope.block = "dynamics"
    for state in states:
        with scope.report.guard(state.span):
            scope.define_state(state)
    random = read_random(scope, blocks["random"], parameters)
    options = read_options(scope, blocks["options"])
    scope.run("pre", blocks["pre"])
    scope.run("vars", blocks["vars"])
    routes = run_dose_control(scope, blocks["dosecontrol"])
    run_init(scope, blocks["init"])
    run_dynamics(scope, blocks["dynamics"])
    outputs = [*_outputs(scope, "derived", blocks["derived"]), *_outputs(scope, "observed", blocks["observed"])]
    model = CheckedModel(
        parameters=tuple(parameters),
        random=tuple(random),
        covariates=(),
        assignments=tuple(scope.assignments),
        states=tuple(apply_controls(scope, collect_states(scope))),
        outputs=tuple(outputs),
        repeated=tuple(scope.repeated),
        routes=tuple(routes),
        starts_at_first_record=options.starts_at_first_record,
        solve_exactly=options.solve_exactly,
        **described,
    )
    return _with_covariates(scope, model, options.interpolation)


def _declare(scope: Runner, blocks: Blocks, states: Sequence[Node]) -> None:
    """Notes every definition in advance, to tell a name that comes too late from one that is misspelt."""
    found = [("param", name) for name in map(declared_name, blocks["param"]) if name]
    found += [("covariates", name) for statement in blocks["covariates"] for name in statement.members]
    found += [("dynamics", state) for state in states]
    for block in ("const", "random", "pre", "vars", "dosecontrol", "init", "dynamics", "derived", "observed"):
        found += [(block, target) for target, _ in assignments_in(blocks[block])]
    for block, node in found:
        if node.kind == "name":
            scope.declared.setdefault(node.text, (block, node.span))


def _data_lines(scope: Runner, statements: Sequence[Node], overrides: Sequence[str]) -> tuple[DataLine, ...]:
    constants = {name: binding.value for name, binding in scope.names.items() if binding.value is not None}
    lines, given = read_lines(scope.report, statements, constants), read_overrides(overrides, constants)
    if "where" in lines and "where" in given:
        span = next(s.span for s in statements if s.children and s.children[0].text == "where")
        scope.report.warn(span, f"'{given['where'].source}' replaces this filter; join them with && to keep both")
    return tuple((lines | given).values())


def _define_covariates(scope: Runner, statements: Sequence[Node]) -> None:
    scope.block = "covariates"
    for statement in statements:
        for node in statement.members if statement.kind != "text" else ():
            with scope.report.guard(node.span):
                scope.define(node, Ref(node.text))
                scope.columns[node.text] = Column(node.text, node.span)


def _outputs(scope: Runner, block: str, statements: Sequence[Node]) -> list[Output]:
    outputs = []

    def draw(target: Node, node: Node) -> None:
        scope.check_new(target)
        distribution = read_distribution(scope, node, OUTPUT_FAMILIES, "an output")
        scope.define(target, None, "is a '~' output, which no expression can use; use its prediction")
        outputs.append(Output(target.text, distribution, observed=block == "derived"))

    scope.run(block, statements, draw=draw)
    return outputs


def _with_covariates(scope: Runner, model: CheckedModel, interpolation: Interpolation) -> CheckedModel:
    # A copy of a text column, such as `sex = SEX`, was only ever another name for it.
    text = {Ref(name) for name, column in scope.columns.items() if column.levels}
    assignments = tuple(a for a in model.assignments if not (isinstance(a.value, Ref) and a.value in text))
    equations = [expr for state in model.states for expr in state_expressions(state)]
    used = closure({}, [*(a.value for a in assignments), *equations, *output_expressions(model.outputs)])
    readings = (column.readings(used, interpolation, scope.report) for column in scope.columns.values())
    return replace(model, assignments=assignments, covariates=tuple(c for reading in readings for c in reading))
