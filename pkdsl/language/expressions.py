"""Syntax to values. What a name means is left to subclasses, since a model and `@data` differ in that."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Sequence
from contextlib import contextmanager
from functools import partial

from pkdsl.language import arrays
from pkdsl.language.calls import check_count, name_span, split_arguments
from pkdsl.language.diagnostics import AlreadyReported, Problem, Report, Span, did_you_mean
from pkdsl.language.functions import SCALAR_FUNCTIONS
from pkdsl.language.model import Expr, Number, Text
from pkdsl.language.scalars import ONE, ZERO, Builder
from pkdsl.language.syntax import Node, branches
from pkdsl.language.values import (
    LONGEST_VECTOR,
    Array,
    Identity,
    Record,
    Value,
    array,
    broadcast,
    constant,
    describe,
    elements,
    is_matrix,
    scalar,
    vector,
    whole,
)

CONSTANTS: dict[str, Value] = {
    **dict.fromkeys(["pi", "π"], Number(math.pi)),
    **dict.fromkeys(["Inf", "∞"], Number(math.inf)),
    "ℯ": Number(math.e),
    "true": ONE,
    "false": ZERO,
}
_COMPARISONS = {"==": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}
_MISPLACED = {
    "pair": "'=>' belongs in 'route'; for 'at least', write '>='",
    "keyword": "unexpected '='; to compare, write '=='",
    "assignment": "a statement can assign only once; to compare, write '==', or start a new line",
    "marked": "'...' can only follow an argument of a function",
}

# A branch's condition, None for `else`, and how to work out its value.
type Branch = tuple[Node | None, Callable[[], Value]]


class Evaluator(ABC):
    # Whether a condition may choose between texts.
    chooses_text = False

    def __init__(self, report: Report) -> None:
        self.report = report
        self.build = Builder()
        # How many conditions guard the expression in hand.
        self.guards = 0
        self._axis_lengths: list[int] = []

    @abstractmethod
    def lookup(self, node: Node) -> Value:
        """The value of a name or a quoted column."""

    @abstractmethod
    def compare_text(self, other: Expr, text: Text, span: Span) -> Expr:
        """`other == text`."""

    @abstractmethod
    def body_value(self, body: Node, whole: Node) -> Value:
        """The value of the statements in one branch of an `if`, or in `begin ... end`."""

    def note_index(self, index: Expr, length: int) -> None:  # noqa: B027
        """Called for an index that is known only once there are data."""

    def explain_call(self, call: Node) -> str:
        """Why something that is not a function cannot be called, if there is more to say than that."""
        return ""

    def value(self, node: Node) -> Value:
        try:
            if node.kind == "block":
                raise Problem(f"'@{node.text}' is not supported inside an expression")
            if node.kind in _MISPLACED and node.operator != "'":
                raise Problem(_MISPLACED[node.kind])
            result = getattr(self, f"_{node.kind}")(node)
            if isinstance(result, Array):
                self.build.spend(len(result.items) // 10)
            return result
        except Problem as problem:
            problem.span = problem.span or node.span
            raise

    def values(self, nodes: Sequence[Node]) -> list[Value]:
        """Reports the mistakes in all of them, not only the first."""
        results = []
        for node in nodes:
            if not self.report.full:
                with self.report.guard(node.span):
                    results.append(self.value(node))
        if len(results) < len(nodes):
            raise AlreadyReported
        return results

    def scalar(self, node: Node) -> Expr:
        return scalar(self.value(node), node.span)

    def constant(self, node: Node) -> float:
        return constant(self.value(node), node.span)

    def flag(self, node: Node) -> bool:
        if node.kind in ("text", "word") or (value := self.constant(node)) not in (0, 1):
            raise Problem("this must be true or false", node.span)
        return bool(value)

    def arguments(self, nodes: Sequence[Node]) -> list[Value]:
        """The values of a call's arguments, with `v...` spread out."""
        spread = [node.kind == "marked" and node.operator == "..." for node in nodes]
        values = self.values([n.children[0] if s else n for n, s in zip(nodes, spread, strict=True)])
        return [item for v, s in zip(values, spread, strict=True) for item in (elements(v) if s else [v])]

    @contextmanager
    def guarded(self) -> Generator[None]:
        self.guards += 1
        try:
            yield
        finally:
            self.guards -= 1

    def choose(self, condition: Value, a: Value, b: Value) -> Value:
        if isinstance(a, Record) and isinstance(b, Record) and a.fields.keys() == b.fields.keys():
            return Record({k: self.choose(condition, a.fields[k], b.fields[k]) for k in a.fields}, a.spans)
        if not isinstance(condition, Array) and describe(a) != describe(b) and Text not in (type(a), type(b)):
            raise Problem(f"one branch gives {describe(a)} and another {describe(b)}")
        if isinstance(a, Record):
            raise Problem("the branches must name the same states")
        for test in elements(condition):
            scalar(test)
        return broadcast(partial(self.build, "ifelse"), [condition, a, b], text=self.chooses_text)

    def _number(self, node: Node) -> Value:
        if math.isinf(number := float(node.text)):
            raise Problem("this number is too large; the limit is about 1.8e308")
        return Number(number)

    def _name(self, node: Node) -> Value:
        if node.text == "end" and self._axis_lengths:
            return Number(float(self._axis_lengths[-1]))
        return self.lookup(node)

    def _column(self, node: Node) -> Value:
        return self.lookup(node)

    def _text(self, node: Node) -> Value:
        return Text(node.text)

    _word = _text

    def _tuple(self, node: Node) -> Value:
        if not any(child.kind == "keyword" for child in node.children):
            return self._vector(node)
        spans: dict[str, Span] = {}
        for child in node.children:
            if child.kind != "keyword" or child.text in spans:
                raise Problem("each item of a named tuple needs a name of its own", child.span)
            spans[child.text] = child.children[0].span
        values = self.values([child.children[1] for child in node.children])
        return Record(dict(zip(spans, values, strict=True)), spans)

    def _vector(self, node: Node) -> Value:
        return vector([scalar(value, text=True) for value in self.arguments(node.children)])

    def _matrix(self, node: Node) -> Value:
        return arrays.concatenate([self.values(row.children) for row in node.children])

    def _range(self, node: Node) -> Value:
        first, *steps, last = (self.constant(child) for child in node.children)
        step = steps[0] if steps else 1.0
        if len(steps) > 1 or step == 0 or not 0 <= (count := (last - first) / step) < LONGEST_VECTOR:
            raise Problem(f"a range is first:last or first:step:last, with 1 to {LONGEST_VECTOR} elements")
        return vector([Number(first + i * step) for i in range(int(count + 1e-9) + 1)])

    def _marked(self, node: Node) -> Value:
        return arrays.transpose(self.value(node.children[0]))

    def _prefix(self, node: Node) -> Value:
        op = {"-": "neg", "+": "add", "!": "not", "√": "sqrt"}[node.operator]
        return broadcast(partial(self.build, op), [self.value(node.children[0])])

    def _power(self, node: Node) -> Value:
        return self.arithmetic(node.operator, *self.values(node.children))

    def _sum(self, node: Node) -> Value:
        def add(first: Expr, *others: Expr) -> Expr:
            if node.operators == ("-",):
                return self.build("sub", first, *others)
            signed = zip(node.operators, others, strict=True)
            return self.build("add", first, *(self.build("neg", x) if s == "-" else x for s, x in signed))

        return broadcast(add, self.values(node.children))

    def _product(self, node: Node) -> Value:
        values = self.values(node.children)
        factors = values[:1]
        for operator, value in zip(node.operators, values[1:], strict=True):
            if operator.endswith("*") and not any(isinstance(v, Array | Identity) for v in (factors[0], value)):
                factors.append(value)
            else:
                factors = [self.arithmetic(operator, self._multiplied(factors), value)]
        return self._multiplied(factors)

    def _multiplied(self, factors: list[Value]) -> Value:
        return factors[0] if len(factors) == 1 else broadcast(partial(self.build, "mul"), factors)

    def arithmetic(self, operator: str, left: Value, right: Value) -> Value:
        if any(is_matrix(value) or isinstance(value, Identity) for value in (left, right)):
            if operator == "*" or (operator == ".*" and not isinstance(left, Array)):
                return arrays.multiply(self.build, left, right)
            if operator in ("/", "./") and not isinstance(right, Array):
                return arrays.multiply(self.build, left, self.build("div", 1, scalar(right)))
            if operator in ("/", "^"):
                raise Problem(f"'{operator}' is not supported for matrices; '.{operator}' works by element")
        if operator in ("%", "÷"):
            lower = SCALAR_FUNCTIONS["rem" if operator == "%" else "div"].lower
            return broadcast(partial(lower, self.build), [left, right])
        if operator == "∘":
            raise Problem("'∘' can only stand in first ∘ network")
        op = {"+": "add", "-": "sub", "*": "mul", "/": "div", "^": "pow"}[operator[-1]]
        return broadcast(partial(self.build, op), [left, right])

    def _either(self, node: Node) -> Value:
        op = "or" if node.kind == "either" else "and"
        with self.guarded():
            return broadcast(lambda *tests: self.build.balanced(op, tests), self.values(node.children))

    _both = _either

    def _comparison(self, node: Node) -> Value:
        values = self.values(node.children)
        tests = []
        for operator, left, right in zip(node.operators, values, values[1:], strict=False):
            if operator in _COMPARISONS:
                tests.append(broadcast(partial(self._compare, operator, node.span), [left, right], text=True))
                continue
            subject = scalar(left, text=True)
            found = [self._compare("==", node.span, subject, item) for item in elements(right)]
            member = self.build.balanced("or", found)
            tests.append(member if operator == "in" else self.build("not", member))
        return broadcast(lambda *parts: self.build.balanced("and", parts), tests)

    def _compare(self, operator: str, span: Span, left: Expr, right: Expr) -> Expr:
        other, text = (right, left) if isinstance(left, Text) else (left, right)
        if not isinstance(text, Text):
            return self.build(_COMPARISONS[operator], left, right)
        if operator not in ("==", "!="):
            raise Problem("text can be compared only with '==', '!=' or 'in'")
        equal = Number(float(other == text)) if isinstance(other, Text) else self.compare_text(other, text, span)
        return equal if operator == "==" else self.build("not", equal)

    def _choice(self, node: Node) -> Value:
        condition, a, b = node.children[:3]
        return self._branches([(condition, partial(self.value, a)), (None, partial(self.value, b))])

    def _conditional(self, node: Node) -> Value:
        if node.children[-1].kind == "branch":
            raise Problem("an 'if' that gives a value needs an 'else'", (node.span[0], node.span[0] + 2))
        return self._branches([(test, partial(self.body_value, body, node)) for test, body in branches(node)])

    def _begin(self, node: Node) -> Value:
        return self.body_value(node.children[0], node)

    def _branches(self, choices: Sequence[Branch]) -> Value:
        taken: list[tuple[Value, Value]] = []
        for test, outcome in choices:
            condition = ONE if test is None else self.value(test)
            # A constant condition removes the dead branch unread, as it may only make sense when alive.
            if condition != ZERO:
                with self.guarded():
                    taken.append((condition, outcome()))
                if isinstance(condition, Number):
                    break
        result = taken.pop()[1]
        for condition, value in reversed(taken):
            result = self.choose(condition, value, result)
        return result

    def _index(self, node: Node) -> Value:
        base, *indices = node.children
        source = self.value(base)
        if not isinstance(source, Array):
            raise Problem(f"'{self.report.source(base.span)[:40]}' is {describe(source)}, so it has no elements")
        if len(indices) != len(source.shape):
            needed = "one index" if len(source.shape) == 1 else "two indices"
            raise Problem(f"{describe(source)} takes {needed}, not {len(indices)}")
        axes = [self._axis(index, length) for index, length in zip(indices, source.shape, strict=True)]
        rows = source.rows
        columns = elements(axes[1]) if len(axes) == 2 else (ONE,)
        shape = tuple(len(axis.items) for axis in axes if isinstance(axis, Array))
        items = (
            self._pick(i, rows, lambda row, j=j: self._pick(j, row, lambda item: item))
            for i in elements(axes[0])
            for j in columns
        )
        return array(shape, items) if shape else next(items)

    def _axis(self, index: Node, length: int) -> Value:
        if index.kind == "name" and index.text == ":":
            return vector([Number(i + 1.0) for i in range(length)])
        self._axis_lengths.append(length)
        try:
            value = self.value(index)
        finally:
            self._axis_lengths.pop()
        for item in elements(value):
            if isinstance(item, Number):
                whole(item, "this index", length, index.span)
            else:
                self.note_index(scalar(item, index.span), length)
        return value

    def _pick(self, index: Expr, choices: Sequence, read: Callable[..., Expr]) -> Expr:
        if isinstance(index, Number):
            return read(choices[int(index.value) - 1])
        return self.build("pick", index, *(scalar(read(choice)) for choice in choices))

    def _call(self, node: Node) -> Value:
        name = node.text
        if name == "cdf" and [n.text for n in node.children[:1] if n.kind == "call"] == ["Normal"]:
            return self._normal_cdf(node)
        if name not in SCALAR_FUNCTIONS and name not in arrays.ARRAY_FUNCTIONS and name != "ifelse":
            known = [*SCALAR_FUNCTIONS, *arrays.ARRAY_FUNCTIONS, "ifelse"]
            advice = "; the natural logarithm is 'log'" if name == "ln" else did_you_mean(name, known)
            raise Problem(self.explain_call(node) or f"unknown function '{name}'{advice}", name_span(node))
        nodes, _ = split_arguments(node)
        if name == "ifelse":
            check_count(node, len(nodes), 3, 3, "condition, a, b")
            return self._choice(node)
        arguments = self.arguments(nodes)
        lower, fewest, most = SCALAR_FUNCTIONS.get(name) or arrays.ARRAY_FUNCTIONS[name]
        check_count(node, len(arguments), fewest, most)
        if name not in SCALAR_FUNCTIONS:
            return lower(self.build, *arguments)
        if any(map(is_matrix, arguments)):
            raise Problem(f"{name} of a matrix is not supported; apply it to diag(M) or to an element")
        return broadcast(partial(SCALAR_FUNCTIONS[name].lower, self.build), arguments)

    def _normal_cdf(self, node: Node) -> Value:
        check_count(node, len(node.children), 2, 2, "Normal(μ, σ), x")
        normal, x = node.children
        given = [self.scalar(argument) for argument in normal.children]
        check_count(normal, len(given), 0, 2)
        mean, sd = (*given, *(ZERO, ONE)[len(given) :])
        return self.build("normcdf", self.build("div", self.build("sub", self.scalar(x), mean), sd))
