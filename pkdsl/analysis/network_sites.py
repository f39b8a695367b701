"""Where a model's text calls a network, and what the calls' inputs stand for."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from pkdsl.analysis.evaluating import fitted_expressions, parts, rewritten
from pkdsl.analysis.model_edits import Source, edited
from pkdsl.errors import OptionError
from pkdsl.language.dependencies import closure, reached, references
from pkdsl.language.model import Apply, CheckedModel, Expr, Number, Parameter, Ref
from pkdsl.language.syntax import Node
from pkdsl.language.usage import output_expressions, state_expressions

HOLE = Ref("@input")
_MARK = 918273645.5  # and those after it: numbers that no model has


class Site(NamedTuple):
    path: tuple[Node, ...]  # from its block down to the call
    single: bool  # whether it gives a number, by `first ∘`
    args: tuple[Expr, ...] | None  # None in a branch that a constant rules out


class Input(NamedTuple):
    position: int
    inner: tuple[Expr, ...]  # by distinct call
    outer: Expr  # of HOLE: the centring and scaling, which a formula has no need of


def _paths(nodes: Iterable[Node], above: tuple[Node, ...] = ()) -> Iterator[tuple[Node, ...]]:
    for node in nodes:
        yield (*above, node)
        yield from _paths(node.children, (*above, node))


def _calls(source: Source, name: str) -> list[tuple[tuple[Node, ...], bool]]:
    """Of the network, under its own name or another."""
    single, paths = {name: False}, list(_paths(source.blocks))

    def alias(node: Node) -> bool | None:
        if node.kind == "call" and node.text in ("fix", "vary") and node.children:
            return alias(node.children[0])
        if node.operators == ("∘",):
            return None if alias(node.children[1]) is None else True
        return single.get(node.text) if node.kind == "name" else None

    assignments = [path[-1] for path in paths if path[-1].kind == "assignment"]
    for target, side in [node.children for node in assignments] * 3:  # blocks may come in any order
        for member, value in zip(target.members, side.members, strict=False):
            if (kind := alias(value)) is not None:
                single[member.text] = kind
    return [(path, single[path[-1].text]) for path in paths if path[-1].kind == "call" and path[-1].text in single]


def _all_expressions(model: CheckedModel) -> list[Expr]:
    return [*(a.value for a in model.assignments), *fitted_expressions(model), *output_expressions(model.outputs)]


@dataclass(frozen=True, eq=False)
class Usage:
    """One network in one model."""

    source: Source
    model: CheckedModel
    network: Parameter

    @cached_property
    def sites(self) -> list[Site]:
        """Each call gets a mark added to it, and so the checker itself says what its arguments come to."""
        calls = _calls(self.source, self.network.name)
        nodes = [path[-1] for path, _ in calls]
        if any(node in nodes for path, _ in calls for node in path[:-1]):
            raise OptionError(f"{self.network.name} is among its own inputs, so it has no one formula")
        marks = [(node.span, f"({self.source.of(node)} .+ {_MARK + k})") for k, node in enumerate(nodes)]
        marked = self.source.check(edited(self.source.text, marks))
        # The checker numbers its temporaries, so those of the marked text mean nothing in the model.
        temporaries = {a.name: a.value for a in marked.assignments if "@" in a.name}

        def spelt_out(expr: Expr) -> Expr | None:
            value = temporaries.get(expr.name) if isinstance(expr, Ref) else None
            return value and rewritten(value, spelt_out)

        args = {}
        for expr in parts(_all_expressions(marked)):
            if expr.op == "add" and isinstance(mark := expr.args[-1], Number) and 0 <= mark.value - _MARK < len(calls):
                call = rewritten(expr.args[0], spelt_out)
                args[int(mark.value - _MARK)] = call.args[2:] if isinstance(call, Apply) else None
        return [Site(path, single, args.get(k)) for k, (path, single) in enumerate(calls)]

    @cached_property
    def calls(self) -> list[tuple[Expr, ...]]:
        """The distinct arguments: inputs, and then a position and an offset for each weight that varies."""
        return list(dict.fromkeys(site.args for site in self.sites if site.args is not None))

    def is_call(self, expr: Expr) -> bool:
        return isinstance(expr, Apply) and expr.op == "network" and expr.args[0] == Ref(self.network.name)

    @cached_property
    def applications(self) -> list[Apply]:
        """Each output of each call, as the model has them."""
        return list(dict.fromkeys(filter(self.is_call, parts(_all_expressions(self.model)))))

    @cached_property
    def outputs(self) -> list[int]:
        """Those that the text reads."""
        picked = [picked_output(site)[0] for site in self.sites if site.args is not None]
        return list(range(self.network.layers[-1].units)) if None in picked else sorted({k or 0 for k in picked})

    def limits(self, output: int) -> tuple[float, float]:
        """Those that min, max or clamp put on an output, beyond which the data say nothing about it."""
        definitions = {a.name: a.value for a in self.model.assignments}

        def of(expr: Expr) -> tuple[float, float] | None:
            if isinstance(expr, Ref) and expr.name in definitions:
                return of(definitions[expr.name])
            if not isinstance(expr, Apply):
                return None
            if self.is_call(expr):
                return (-math.inf, math.inf) if expr.args[1] == Number(output) else None
            for limit, other in (expr.args, expr.args[::-1]) if expr.op in ("min", "max") else ():
                if isinstance(limit, Number) and (inner := of(other)):
                    return (inner[0], limit.value) if expr.op == "min" else (limit.value, inner[1])
            return None

        found = [own for expr in parts(_all_expressions(self.model)) if (own := of(expr))]
        return max((low for low, _ in found), default=-math.inf), min((high for _, high in found), default=math.inf)

    def is_exponent(self, output: int) -> bool:
        """Whether the output is a term of an exponential's argument."""
        definitions = {a.name: a.value for a in self.model.assignments}

        def has_term(expr: Expr) -> bool:
            if isinstance(expr, Apply):
                return (
                    expr.args[1] == Number(output)
                    if self.is_call(expr)
                    else expr.op == "add" and any(map(has_term, expr.args))
                )
            return isinstance(expr, Ref) and expr.name in definitions and has_term(definitions[expr.name])

        return any(expr.op == "exp" and has_term(expr.args[0]) for expr in parts(_all_expressions(self.model)))

    def needed(self, kept: Sequence[Expr]) -> set[str]:
        """The names that the likelihood depends on once the network is a function of `kept` alone."""

        def cut(expr: Expr) -> Expr:
            return rewritten(expr, lambda part: Apply("add", tuple(kept)) if self.is_call(part) else None)

        definitions = {a.name: [cut(a.value)] for a in self.model.assignments}
        definitions |= {state.name: list(map(cut, state_expressions(state))) for state in self.model.states}
        return closure(definitions, map(cut, output_expressions(o for o in self.model.outputs if o.observed)))

    def _is_data(self, exprs: Iterable[Expr]) -> bool:
        """Whether they depend on more than parameters and random effects."""
        model = self.model
        made = {a.name for a in model.assignments} | {name for p in model.parameters for name in p.symbols}
        return bool(reached(model, exprs) - made - {name for block in model.random for name in block.elements})

    @cached_property
    def effects(self) -> list[str]:
        """The random effects that act only through the network, on its weights or as inputs of their own."""
        count = self.network.layers[0].inputs
        columns = [[call[k] for call in self.calls] for k in range(count)]
        elsewhere = self.needed([expr for column in columns if self._is_data(column) for expr in column])
        inside = reached(self.model, [arg for call in self.calls for arg in call]) - elsewhere
        return [name for block in self.model.random for name in block.elements if name in inside]

    @cached_property
    def inputs(self) -> list[Input]:
        """Those that are not just such effects."""
        count = self.network.layers[0].inputs
        if self._is_data(offset for call in self.calls for offset in call[count:]):
            raise OptionError(f"covariates or time vary the weights of {self.network.name}; make them inputs instead")
        columns = [tuple(call[k] for call in self.calls) for k in range(count)]
        own = [k for k, column in enumerate(columns) if reached(self.model, column).isdisjoint(self.effects)]
        if not own:
            raise OptionError(f"{self.network.name} has only random effects as inputs, so there is no curve to distil")
        return [self._peeled(Input(k, columns[k], HOLE)) for k in own]

    @cached_property
    def _scalings(self) -> set[str]:
        """The parameters that serve only the network's inputs."""
        return {p.name for p in self.model.parameters if p.kind == "real"} - self.needed([])

    def _layer(self, expr: Expr) -> tuple[Expr, Expr] | None:
        """What is within one step of centring or scaling, and that step."""
        if isinstance(expr, Ref):
            value = next((a.value for a in self.model.assignments if a.name == expr.name), None)
            if value is None or any("@" in name[1:] for name in references(value)):
                return None
            # A name such as cp = Central / 30 has units that mean something, unless it is centred too.
            moving = not reached(self.model, [value]).isdisjoint(state.name for state in self.model.states)
            centred = any(part.op in ("sub", "log") for part in parts([value]))
            if expr.name in self.needed([]) or (moving and not centred):
                return None
            return (value, HOLE) if isinstance(value, Ref) else self._layer(value)
        if not isinstance(expr, Apply) or expr.op not in ("add", "sub", "mul", "div", "neg", "log", "log1p", "sqrt"):
            return None
        varying = [k for k, arg in enumerate(expr.args) if not references(arg) <= self._scalings]
        if len(varying) != 1 or (expr.op == "div" and varying == [1]):
            return None
        return expr.args[varying[0]], Apply(
            expr.op, tuple(HOLE if k in varying else x for k, x in enumerate(expr.args))
        )

    def _peeled(self, own: Input) -> Input:
        layers = [self._layer(expr) for expr in own.inner]
        found = [layer for layer in layers if layer]
        if len(found) < len(layers) or len({step for _, step in found}) > 1:
            return own
        outer = rewritten(own.outer, lambda part: found[0][1] if part == HOLE else None)
        return self._peeled(Input(own.position, tuple(inner for inner, _ in found), outer))

    def at_rest(self, expr: Expr) -> Expr:
        """With each state at its initial value, in names that every block after @pre can see."""
        initial = {state.name: state.initial for state in self.model.states}
        assigned = self.model.assignments
        hidden = {a.name: a.value for a in assigned if a.block not in ("pre", "random") or "@" in a.name} | initial

        def change(part: Expr) -> Expr | None:
            return self.at_rest(hidden[part.name]) if isinstance(part, Ref) and part.name in hidden else None

        return rewritten(expr, change)


def picked_output(site: Site) -> tuple[int | None, tuple[Node, ...]]:
    """Which output the text takes from a call, or None for all, and the path to the whole of that expression."""
    *_, parent, call = site.path
    if site.single:
        return 0, site.path
    if parent.kind == "call" and parent.text in ("first", "only"):
        return 0, site.path[:-1]
    if parent.kind == "index" and parent.children[0] == call and parent.children[-1].text.isdecimal():
        return int(parent.children[-1].text) - 1, site.path[:-1]
    return None, site.path
