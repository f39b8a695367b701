"""The pkdsl model while it is being put together. Its expressions are already text."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from pkdsl.language.diagnostics import Problem, Span
from pkdsl.mlxtran.sources import Sources

# A name that is read or set, in text that the importer wrote: not a function, and not inside quotes.
NAME = re.compile(r'"[^"]*"|#.*|(?<![\w.])(?P<name>[^\W\d]\w*)(?![\w(])')
_KEYWORDS = ("begin", "in", "true", "false")


def names_in(*texts: str) -> set[str]:
    return {found["name"] for text in texts for found in NAME.finditer(text) if found["name"]}


@dataclass
class Parameter:
    start: float
    lower: float | None = None
    upper: float | None = None
    fixed: bool = False


@dataclass
class Definition:
    """Lines that stay together: one assignment, or every statement that takes part in setting `names`."""

    names: list[str]
    lines: list[str]
    span: Span

    @property
    def reads(self) -> set[str]:
        return names_in(*self.lines) - set(self.names)


@dataclass
class State:
    span: Span
    # What is added to the derivative; a term that begins with "-" is taken away.
    terms: list[str] = field(default_factory=list)
    initial: str = ""
    controls: dict[str, str] = field(default_factory=dict)
    above: list[str] = field(default_factory=list)
    beside: str = ""
    above_initial: list[str] = field(default_factory=list)

    @property
    def derivative(self) -> str:
        first, *rest = self.terms or ["0"]
        return first + "".join(f" - {term[1:]}" if term[0] == "-" else f" + {term}" for term in rest)


class Draft:
    def __init__(self, report: Sources, taken: Iterable[str]) -> None:
        self.report = report
        self.description: list[str] = []
        self.notes: list[str] = []
        self.data: dict[str, str] = {}
        self.parameters: dict[str, Parameter] = {}
        self.random: list[str] = []
        self.covariates: list[str] = []
        self.linear: list[str] = []  # the covariates that are interpolated
        self.options: list[str] = []
        self.definitions: list[Definition] = []
        self.states: dict[str, State] = {}
        self.routes: dict[int, list[str]] = {}
        self.outputs: list[str] = []
        self.observations: dict[str, str] = {}
        self.advice: list[str] = []
        # Where each name is defined and first read, and the domain that its use asks of it.
        self.defined: dict[str, Span] = {}
        self.read: dict[str, Span] = {}
        self.wanted: dict[str, Parameter] = {}
        self._taken = set(taken)
        self._spellings: dict[str, str] = {}
        self.avoid(_KEYWORDS)

    def fresh(self, name: str) -> str:
        """A name of our own that the user's text does not have."""
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name

    def avoid(self, names: Iterable[str]) -> None:
        """Respells any of the user's names that would mean something else in pkdsl."""
        for name in names:
            if name in self._taken and name not in self._spellings:
                self._spellings[name] = self.fresh(name)

    def spell(self, name: str) -> str:
        return self._spellings.get(name, name)

    def declare(self, name: str, span: Span) -> str:
        if name == "t":
            raise Problem("'t' is time and cannot be defined", span)
        if name in self.defined:
            raise Problem(f"'{name}' is defined twice", span)
        self.defined[name] = span
        return name

    def define(self, name: str, value: str, span: Span) -> str:
        self.definitions.append(Definition([self.declare(name, span)], [f"{name} = {value}"], span))
        return name

    def add_state(self, name: str, span: Span) -> str:
        self.states[self.declare(name, span)] = State(span)
        return name

    def note(self, span: Span, message: str) -> None:
        """Something that Monolix may do differently: a warning now, and a comment in the model for later."""
        self.report.warn(span, message)
        if message not in self.notes:
            self.notes.append(message)

    def reach(self, texts: Iterable[str]) -> set[str]:
        """Every name that these depend on, through definitions and states."""
        reads = {name: found for d in self.definitions for found in [d.reads] for name in d.names}
        for name, state in self.states.items():
            reads[name] = names_in(*state.terms, state.initial, *state.controls.values())
        reached: set[str] = set()
        pending = names_in(*texts)
        while pending:
            reached |= pending
            pending = {other for name in pending for other in reads.get(name, ())} - reached
        return reached
