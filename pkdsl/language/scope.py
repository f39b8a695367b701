"""The names of a model: what each stands for, and which blocks may see it."""

from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from pkdsl.language import network_calls
from pkdsl.language.covariates import Column
from pkdsl.language.dependencies import references
from pkdsl.language.diagnostics import AlreadyReported, Problem, Report, Span, did_you_mean
from pkdsl.language.expressions import CONSTANTS, Evaluator
from pkdsl.language.families import FAMILIES
from pkdsl.language.model import GAP, LAST_DOSE, TIME, TIME_AFTER_DOSE, Assignment, Expr, Number, Ref, Text
from pkdsl.language.scalars import ONE
from pkdsl.language.syntax import Node
from pkdsl.language.values import Array, Identity, Network, Record, Value, scalar

BUILT_IN = {"t": TIME, "tad": TIME_AFTER_DOSE, "dose": LAST_DOSE}
_CONSTANT_BLOCKS = ("const", "options", "metadata", "param")
_STATE_FREE_BLOCKS = ("random", "pre", "init", "dosecontrol")


@dataclass(slots=True)
class Binding:
    """`value` is None where the definition is faulty. `refusal` says why a name may not be read."""

    value: Value | None
    span: Span
    block: str
    reported: bool = True
    read: bool = False
    refusal: str = ""
    # The right-hand side, once `value` has become a reference to it.
    definition: Value | None = None


def leaves(value: Value) -> Iterator[Expr]:
    if isinstance(value, Record):
        for field in value.fields.values():
            yield from leaves(field)
    elif isinstance(value, Array):
        yield from value.items
    elif isinstance(value, Network):
        yield from (*value.inputs, *(offset for _, offset in value.offsets))
    else:
        yield value.scale if isinstance(value, Identity) else value


class Scope(Evaluator):
    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.block = "const"
        self.names: dict[str, Binding] = {}
        # The block and place of every definition in the model, including those not yet reached.
        self.declared: dict[str, tuple[str, Span]] = {}
        self.columns: dict[str, Column] = {}
        self.states: list[str] = []
        self.assignments: list[Assignment] = []
        self.repeated: list[str] = []
        self._stateful: set[str] = set()
        self.build.name_it = self._temporary

    def define(self, target: Node, value: Value | None, refusal: str = "") -> None:
        """Binds a name that cannot be updated."""
        self.check_new(target)
        self.names[target.text] = Binding(value, target.span, self.block, refusal=refusal)

    def define_state(self, target: Node) -> None:
        self.define(target, Ref(target.text))
        self.states.append(target.text)
        self._stateful.add(target.text)

    def check_new(self, target: Node) -> None:
        if target.kind != "name":
            raise Problem("a plain name is needed here", target.span)
        if target.text in ("t", "true", "false"):
            meaning = "time" if target.text == "t" else "a truth value"
            raise Problem(f"'{target.text}' is {meaning} and cannot be defined; choose another name", target.span)
        if earlier := self.names.get(target.text):
            place = self.place(earlier.block, earlier.span)
            raise Problem(f"'{target.text}' is already defined {place}; choose another name", target.span)

    def poison(self, target: Node) -> None:
        """Keeps later uses of a name quiet after its definition has failed."""
        self.names.setdefault(target.text, Binding(None, target.span, self.block, read=True))

    def place(self, block: str, span: Span) -> str:
        return f"in @{block} on line {self.report.line(span)}"

    @contextmanager
    def without_temporaries(self) -> Generator[None]:
        self.build.name_it = None
        try:
            yield
        finally:
            self.build.name_it = self._temporary

    def emit(self, name: str, value: Value, reported: bool) -> Value:
        """Adds the assignments for a name, and returns what later uses of it stand for."""
        if isinstance(value, Array):
            labelled = zip(value.labels, value.items, strict=True)
            return Array(value.shape, tuple(self._emit(name + label, x, reported) for label, x in labelled))
        return value if isinstance(value, Record | Identity | Network) else self._emit(name, value, reported)

    def _emit(self, name: str, value: Expr, reported: bool) -> Expr:
        if isinstance(value, Text):
            return value
        self.build.spend(1)
        block: Any = "vars" if self.block == "dynamics" else self.block
        self.assignments.append(Assignment(name, value, block, reported))
        if references(value) & self._stateful:
            self._stateful.add(name)
        # Constants and columns stay recognisable, so that they can still serve as a size, an index or text.
        return value if isinstance(value, Number) or self._column_of(value) else Ref(name)

    def _temporary(self, value: Expr) -> Ref:
        name = f"part@{len(self.assignments) + 1}"
        self._emit(name, value, reported=False)
        return Ref(name)

    def _column_of(self, expr: Expr) -> Column | None:
        return self.columns.get(expr.name) if isinstance(expr, Ref) else None

    def lookup(self, node: Node) -> Value:
        name = node.text
        if node.kind == "column":
            raise Problem(f"backticks work only in @data; give the column a name there, as in x = `{name}`")
        binding = self.names.get(name)
        if binding is None:
            return self._built_in(node)
        binding.read = True
        if binding.refusal:
            raise Problem(f"'{name}' {binding.refusal}")
        if binding.value is None:
            raise AlreadyReported
        if self.block in _STATE_FREE_BLOCKS and any(references(x) & self._stateful for x in leaves(binding.value)):
            fault = "is a state" if name in self.states else "depends on a state"
            advice = "; move this line to @vars" if self.block == "pre" else ""
            raise Problem(f"'{name}' {fault}, which @{self.block} cannot use{advice}")
        return binding.value

    def _call(self, node: Node) -> Value:
        binding = self.names.get(node.text)
        if binding and isinstance(binding.value, Network):
            self.lookup(node)
            return network_calls.call(self, binding.value, node)
        return network_calls.make(self, node) if node.text in network_calls.MAKERS else super()._call(node)

    def _product(self, node: Node) -> Value:
        return network_calls.compose(self, node) if "∘" in node.operators else super()._product(node)

    def _built_in(self, node: Node) -> Value:
        name = node.text
        if name in self.declared and name != "t":
            raise Problem(self._too_early(node))
        if name in BUILT_IN:
            if self.block in _CONSTANT_BLOCKS:
                raise Problem(f"'{name}' is not a constant, so @{self.block} cannot use it")
            return Ref(BUILT_IN[name])
        if (
            name == "gap"
            and self.block == "derived"
            and any(getattr(b.value, "recurrent", 0) for b in self.names.values())
        ):
            return Ref(GAP)
        if name in CONSTANTS:
            return CONSTANTS[name]
        if name == "I":
            return Identity(ONE)
        raise Problem(f"unknown name '{name}'{self._guess(name)}")

    def _guess(self, name: str) -> str:
        if name[-1] in "²³" and name[:-1] in self.declared:
            return f"; write a power as {name[:-1]}^{'²³'.index(name[-1]) + 2}"
        if name.casefold() == "time":
            return "; time is 't'"
        advice = {
            "pre": "if it is a data column, list it in @covariates",
            "dynamics": f"if it is a state, give it an equation: {name}' = ...",
        }
        return did_you_mean(name, [*self.declared, "tad", "dose", "Inf", "true", "false"], advice.get(self.block, ""))

    def _too_early(self, node: Node) -> str:
        name = node.text
        block, span = self.declared[name]
        line = self.report.line(span)
        if block == self.block == "param":
            return f"'{name}' is a parameter, but bounds, starts and priors can use only @const names"
        if block == self.block and line == self.report.line(node.span):
            advice = f"; a state's equation begins {name}' =" if block == "dynamics" else ""
            return f"'{name}' is used in its own definition{advice}"
        if block == self.block:
            return f"'{name}' is used before its definition on line {line}"
        if self.block in _CONSTANT_BLOCKS:
            return f"'{name}' is defined {self.place(block, span)}, but @{self.block} can use only @const names"
        advice = "; move it to @vars" if self.block == "dynamics" else ""
        return f"'{name}' is defined {self.place(block, span)}, which @{self.block} cannot see{advice}"

    def compare_text(self, other: Expr, text: Text, span: Span) -> Expr:
        if column := self._column_of(scalar(other)):
            return column.level(text.value, span)
        raise Problem("only a covariate can be compared with text")

    def note_index(self, index: Expr, length: int) -> None:
        if column := self._column_of(index):
            column.is_index = True
            # Under a condition, as in `OCC > 0 ? κ[OCC] : 0`, other values may be quite right.
            if not self.guards:
                column.index_limit = min(length, column.index_limit or length)

    def explain_call(self, call: Node) -> str:
        name = call.text
        if name in FAMILIES or name in ("MvNormal", "truncated", "censored", "Censored", "censored_latent"):
            return f"{name} is a distribution, which can only follow '~', as in y ~ {name}(...)"
        if (binding := self.names.get(name)) and binding.value is None and not binding.refusal:
            raise AlreadyReported
        if name in BUILT_IN:
            return f"'{name}' is not a function; write it without brackets"
        if name in self.declared:
            return f"'{name}' is not a function; multiply with {name} * (...), or index with {name}[...]"
        return ""
