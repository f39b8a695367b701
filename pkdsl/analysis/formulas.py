"""A formula: a constant plus terms, each a product of shapes with a factor before it."""

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pkdsl.analysis.shapes import SHAPES, Coefficient, Shape, Variable
from pkdsl.data.population import Floats


class Factor(NamedTuple):
    position: int  # in SHAPES
    inputs: tuple[int, ...]

    @property
    def shape(self) -> Shape:
        return SHAPES[self.position]


type Terms = tuple[tuple[Factor, ...], ...]


class Slot(NamedTuple):
    """A place for a number. They come in this order: the constant, each term's amplitude, the shapes' coefficients."""

    term: int | None = None
    factor: Factor | None = None
    coefficient: Coefficient | None = None

    @property
    def input(self) -> int:
        assert self.factor and self.coefficient
        return self.factor.inputs[self.coefficient.input]


class Spelling(NamedTuple):
    """How one call of the network writes a variable: alone, as the base of a power, and its reference."""

    x: str
    p: str
    r: str


class Shift(NamedTuple):
    """What the model's own parameters take over: it is `offset + scale * f(stretches * x)` that matches the network."""

    scale: float = 1.0
    offset: float = 0.0
    stretches: tuple[tuple[int, float], ...] = ()
    pivot: float | None = None  # the value that the scaling leaves as it is


def factors_for(variables: Sequence[Variable]) -> Iterator[Factor]:
    varying = [index for index, variable in enumerate(variables) if variable.levels > 1]
    for position, shape in enumerate(SHAPES):
        for first, *others in itertools.permutations(varying, shape.inputs):
            if shape.suits(variables[first]) and (not others or all(variables[k].is_drug for k in (first, *others))):
                yield Factor(position, (first, *others))


def slots_of(terms: Terms) -> list[Slot]:
    own = [Slot(k, factor, c) for k, term in enumerate(terms) for factor in term for c in factor.shape.coefficients]
    return [Slot(), *(Slot(k) for k in range(len(terms))), *own]


def inputs_of(terms: Terms) -> list[int]:
    return sorted({index for term in terms for factor in term for index in factor.inputs})


def term_values(terms: Terms, coefficients: Sequence[Any], xs: Sequence[Any], references: Sequence[Any]) -> list[Any]:
    """Without their amplitudes."""
    remaining = iter(coefficients)

    def value(factor: Factor) -> Any:
        first, *others = factor.inputs
        own = itertools.islice(remaining, len(factor.shape.coefficients))
        return factor.shape.function(xs[first], references[first], *(xs[other] for other in others), *own)

    return [math.prod(map(value, term)) for term in terms]


@dataclass(frozen=True, eq=False)
class Formula:
    """`values` are by slot. A `held` one is no parameter, and is 0, 1 or -1."""

    terms: Terms
    values: Floats
    held: frozenset[int] = frozenset()
    shift: Shift = Shift()  # noqa: RUF009 - immutable
    loss: float = math.nan  # the objective that it is expected to have, up to a constant
    logged: bool = False  # whether the network is its logarithm, as in exp(nn(WT))

    @property
    def free(self) -> list[int]:
        return [index for index in range(len(self.values)) if index not in self.held]

    @property
    def factors(self) -> list[Factor]:
        return [factor for term in self.terms for factor in term]

    @property
    def cancelled(self) -> float:
        """The constant, if it is there only to cancel the model's own, as -1 is in `1 + nn(WT)`."""
        return float(self.values[0]) if 0 in self.held and self.values[0] == self.shift.pivot else 0.0

    @property
    def repeats(self) -> int:
        """How many of its factors are of an input that has another."""
        return len(self.factors) - len({factor.inputs[0] for factor in self.factors})

    @property
    def kind(self) -> str:
        return " + ".join(" × ".join(factor.shape.name for factor in term) for term in self.terms) or "constant"

    def curve(self, variables: Sequence[Variable]) -> Floats:
        """On the network's scale."""
        stretches, count = dict(self.shift.stretches), len(self.terms)
        xs = [variable.values * stretches.get(index, 1.0) for index, variable in enumerate(variables)]
        terms = term_values(self.terms, list(self.values[1 + count :]), xs, [v.reference for v in variables])
        total = self.values[0] + sum(amplitude * term for amplitude, term in zip(self.values[1:], terms, strict=False))
        return (
            self.shift.offset
            + self.shift.scale * (np.log(total) if self.logged else total)
            + np.zeros(len(xs[0]) if xs else 1)
        )

    def text(self, names: dict[int, str], spellings: Sequence[Spelling]) -> str:
        """`names` is by free slot. An amplitude's sign is written out, so its parameter is its size."""
        words = [names.get(index, f"{value:g}") for index, value in enumerate(self.values)]
        coefficients, text = iter(words[1 + len(self.terms) :]), words[0] * (words[0] != "0")
        signed = []
        for index, term in enumerate(self.terms, 1):
            parts = [names[index]] if index in names else []
            for factor in term:
                own = itertools.islice(coefficients, len(factor.shape.coefficients))
                x, y = spellings[factor.inputs[0]], spellings[factor.inputs[-1]].x
                parts.append(factor.shape.template.format(*own, y=y, **x._asdict()))
            signed.append(("-" if self.values[index] < 0 else "+", " * ".join(parts)))
        for sign, product in sorted(signed, key=lambda term: term[0] == "-"):
            text += (f" {sign} " if text else sign.strip("+")) + product
        return _tidied(text or "0")


_NAME = r"[^\W\d]\w*"
_TIDYING = (
    (r" \* 1 / ", " / "),
    (r" / 1(?![\w.^])", ""),
    (r"(?<=[(-])1 \* ", ""),
    (rf"(?<![\w.])1\^{_NAME}", "1"),
    (rf"\(1 / \(({_NAME}) / ({_NAME})\)\)", r"(\2 / \1)"),
    (r"\((\([^()]*\))\)", r"\1"),
    (rf"(?<![\w\]])\(({_NAME})\)", r"\1"),
)


def _tidied(text: str) -> str:
    """Without the factors of 1 and the brackets that held coefficients leave."""
    for pattern, replacement in _TIDYING:
        text = re.sub(pattern, replacement, text)
    return text
