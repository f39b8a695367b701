"""Runs a block's assignments and `if` statements, so that each name is left with one assignment."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from pkdsl.language.diagnostics import AlreadyReported, Problem, Report
from pkdsl.language.model import Number, Ref
from pkdsl.language.parser import LEADING_OPERATOR
from pkdsl.language.scalars import ONE, ZERO
from pkdsl.language.scope import BUILT_IN, Binding, Scope, leaves
from pkdsl.language.syntax import Node, branches, mentions
from pkdsl.language.values import Value, as_vector, scalar

# A slot is a target that is no name, such as a derivative. Given a target and its operator, this returns the
# key under which the scope holds the slot, or None for an ordinary name.
type SlotKey = Callable[[Node, str], str | None]


def assignments_in(statements: Iterable[Node]) -> Iterator[tuple[Node, str]]:
    """The target and operator of every assignment, also inside `if` and `begin`."""
    for statement in statements:
        if statement.kind == "assignment":
            yield from ((target, statement.operator) for target in statement.children[0].members)
        elif statement.kind in ("conditional", "branch", "begin", "body"):
            yield from assignments_in(statement.children)


def setting(statement: Node, form: str) -> tuple[Node, Node]:
    """The name and value of a `name = value` line."""
    if statement.kind != "assignment" or statement.operator != "=" or statement.children[0].kind != "name":
        raise Problem(f"expected {form}", statement.span)
    return statement.children[0], statement.children[1]


def _no_slots(target: Node, operator: str) -> None:
    return None


class Runner(Scope):
    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self._slot_key: SlotKey = _no_slots
        # The names that the branch in hand has assigned.
        self._touched: dict[str, None] = {}
        self._branch_depth = 0

    def run(
        self,
        block: str,
        statements: Sequence[Node],
        slot_key: SlotKey = _no_slots,
        draw: Callable[[Node, Node], None] | None = None,
    ) -> None:
        """`draw` takes the two sides of each `~` line, in a block that may have them."""
        self.block, self._slot_key = block, slot_key
        last = {t.text: i for i, statement in enumerate(statements) for t, _ in assignments_in([statement])}
        for position, statement in enumerate(statements):
            if self.report.full:
                return
            with self.report.guard(statement.span):
                if draw and statement.kind == "assignment" and statement.operator == "~":
                    draw(*statement.children)
                else:
                    self._execute(statement)
            for target, _ in assignments_in([statement]):
                if target.kind == "name" and self.report.errors:
                    self.poison(target)
                # Earlier values of an updated name stay inline, so only the last one bears the name.
                if last[target.text] == position:
                    self._settle(target.text)

    def _settle(self, name: str) -> None:
        binding = self.names.get(name)
        if binding is None or binding.value is None or binding.block != self.block or name in self.states:
            return
        if binding.definition is None:
            binding.definition = binding.value
            binding.value = self.emit(name, binding.value, binding.reported)

    def _execute(self, statement: Node) -> None:
        if statement.kind == "assignment":
            self._assign(statement)
        elif statement.kind == "conditional":
            self._if_statement(statement)
        elif statement.kind == "begin":
            self._execute_all(statement.children[0].children)
        elif statement.kind == "block":
            raise Problem(f"'@{statement.text}' cannot stand inside @{self.block}", statement.span)
        elif statement.kind != "text":
            raise self._idle(statement)

    def _execute_all(self, statements: Sequence[Node]) -> None:
        for statement in statements:
            self._execute(statement)

    def _idle(self, statement: Node) -> Problem:
        start = statement.span[0]
        if (sign := self.report.text[start]) in "+-−–":
            return Problem(f"a line that begins with '{sign}' is not part of the one before; {LEADING_OPERATOR}")
        advice = "assign with '=', not '=='" if statement.operator == "==" else "write name = value"
        return Problem(f"this line has no effect; {advice}", statement.span)

    def _assign(self, statement: Node) -> None:
        left, right = statement.children
        operator = statement.operator
        if operator == "~":
            advice = "'~' cannot stand inside 'if'; put the condition in the distribution's arguments"
            if self.block not in ("derived", "observed"):
                advice = f"@{self.block} assigns with '='; '~' belongs in @param, @random or @derived"
            raise Problem(advice, statement.span)
        keys = [self._key(target, operator) for target in left.members]
        is_copy = operator in ("=", ":=") and right.kind == "name" and keys == [right.text]
        if is_copy and self._copies(left):
            return
        value = self.value(right)
        if left.kind != "tuple":
            self._bind(keys[0], left, value, operator, mentions(right, left.text))
            return
        parts = as_vector(value, right.span)
        if len(parts) != len(keys):
            raise Problem(f"there are {len(keys)} names for {len(parts)} values", statement.span)
        for key, target, part in zip(keys, left.children, parts, strict=True):
            self._bind(key, target, part, operator, mentions(right, target.text))

    def _key(self, target: Node, operator: str) -> str:
        if key := self._slot_key(target, operator):
            return key
        if target.kind == "name":
            return target.text
        reasons = {
            "marked": "a derivative belongs in @dynamics",
            "index": "an element cannot be assigned; build the whole vector, as in x = [a, b]",
            "call": "functions cannot be defined in a model",
        }
        reason = reasons.get(target.kind, "only a name can stand on the left of '='")
        if self.block == "dynamics" and target.kind in ("product", "call"):
            reason = "write a derivative as Central' = ..."
        raise Problem(reason, target.span)

    def _copies(self, target: Node) -> bool:
        """Handles `CL = CL`, which Pumas once required and which changes nothing."""
        name = target.text
        if name in BUILT_IN and name != "t" and name not in self.names:
            self.names[name] = Binding(Ref(BUILT_IN[name]), target.span, self.block)
            self._touched[name] = None
            return True
        self.value(target)
        self._report_name(name)
        return name in self.names

    def _report_name(self, name: str) -> None:
        self.build.spend(len(self.assignments) // 100)
        elements = []
        for position, assignment in enumerate(self.assignments):
            if assignment.name.partition("[")[0] == name:
                self.assignments[position] = replace(assignment, reported=True)
                elements.append(assignment.name)
        binding = self.names.get(name)
        # A covariate is a column of the results already.
        if self.block in ("derived", "observed") and binding and binding.value and name not in self.columns:
            self.repeated += elements or [x.name for x in leaves(binding.value) if isinstance(x, Ref)]

    def _bind(self, key: str, target: Node, value: Value, operator: str, reads_itself: bool) -> None:
        earlier = self.names.get(key)
        updates = operator not in ("=", ":=")
        if earlier is None and updates:
            raise Problem(f"'{operator}' needs an earlier value in @{self.block}", target.span)
        if earlier is None and key == target.text:
            self.check_new(target)
        elif earlier is not None:
            if earlier.block != self.block or (key in self.states):
                if value == earlier.definition and not updates:
                    self._report_name(key)
                    return
                self.check_new(target)
            if earlier.value is None and not earlier.refusal:
                raise AlreadyReported
            if not (updates or self._branch_depth or (reads_itself and key == target.text)):
                shown = self.report.source(target.span)
                line = self.report.line(earlier.span)
                raise Problem(f"{_quoted(shown)} is already set on line {line}; remove one of the two", target.span)
            if updates:
                if earlier.value is None:
                    raise Problem(f"'{target.text}' {earlier.refusal}", target.span)
                value = self.arithmetic(operator[0], earlier.value, value)
        reported = earlier.reported if earlier and updates else operator == "="
        self.names[key] = Binding(value, earlier.span if earlier else target.span, self.block, reported)
        self._touched[key] = None

    def _branch(self, statements: Sequence[Node], result: Node | None = None) -> tuple[dict[str, Binding], Value]:
        """What a branch assigns, and the value of `result` after it, leaving the scope as it was."""
        names, touched = self.names, self._touched
        self.build.spend(len(names) // 100)
        self.names, self._touched = dict(names), {}
        self._branch_depth += 1
        try:
            self._execute_all(statements)
            value = ZERO if result is None else self.value(result)
            return {key: self.names[key] for key in self._touched}, value
        finally:
            self.names, self._touched = names, touched
            self._branch_depth -= 1

    def _if_statement(self, statement: Node) -> None:
        taken: list[tuple[Value, dict[str, Binding]]] = []
        for test, body in [*branches(statement), (None, Node("body", statement.span))]:
            condition = ONE if test is None else scalar(self.value(test), test.span)
            if condition != ZERO:
                with self.guarded():
                    taken.append((condition, self._branch(body.children)[0]))
                if isinstance(condition, Number):
                    break
        for key, first in {key: binding for _, made in reversed(taken) for key, binding in made.items()}.items():
            options = [(condition, made.get(key) or self.names.get(key)) for condition, made in taken]
            self.names[key] = self._merged(key, first, options)
            self._touched[key] = None

    def _merged(self, key: str, first: Binding, options: list[tuple[Value, Binding | None]]) -> Binding:
        values = [(test, option.value) for test, option in options if option and option.value is not None]
        if len(values) < len(options):
            refusal = "has no value in one branch of the 'if'; set it in every branch, or before the 'if'"
            # A name that only serves its own branch does no harm.
            if not first.read:
                raise Problem(f"{_quoted(self.report.source(first.span))} {refusal}", first.span)
            return replace(first, value=None, refusal=refusal)
        result = values.pop()[1]
        try:
            for condition, value in reversed(values):
                result = self.choose(condition, value, result)
        except Problem as problem:
            raise Problem(problem.message, first.span) from None
        return replace(first, value=result, read=False)

    def body_value(self, body: Node, whole: Node) -> Value:
        if not body.children or body.children[-1].kind == "assignment":
            raise Problem("each branch must end in a value here, not in an assignment or nothing", whole.span)
        *statements, result = body.children
        if statements and self.report.text[result.span[0]] == "+":
            raise Problem(self._idle(result).message, result.span)
        made, value = self._branch(statements, result)
        for key, binding in made.items():
            if key in self.names:
                raise Problem("a name from outside cannot be changed inside an expression", binding.span)
        return value


def _quoted(target: str) -> str:
    return target if target.endswith("'") else f"'{target}'"
