"""The checked model: all that the rest of pkdsl knows about a `.pkm` file.

Everything here is scalar, immutable and free of source positions. Vectors and matrices are spelt out as
elements named `θ[2]` or `Ω[2,1]`, every name is assigned once, and `if` statements have become `ifelse`.
"""

import itertools
import math
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

# Built-in names start with `@`, so that no name in a model can collide with them.
TIME = "@t"
TIME_AFTER_DOSE = "@tad"
LAST_DOSE = "@dose"
GAP = "@gap"  # the time since the previous record, for a recurrent network


@dataclass(frozen=True, slots=True)
class Number:
    value: float


@dataclass(frozen=True, slots=True)
class Text:
    """A string literal. Only `@data` expressions hold one."""

    value: str


@dataclass(frozen=True, slots=True)
class Ref:
    name: str


@dataclass(frozen=True, slots=True)
class Apply:
    """`op` is a key of `OPERATIONS`. True and false are 1 and 0."""

    op: str
    args: tuple[Expr, ...]


Expr = Number | Text | Ref | Apply

# Operation to number of arguments, None for any number. `pick(i, a, b, ...)` is the i-th of a, b, ... from 1.
# `network(nn, k, x..., j, u, ...)` is output k, from 0, at the inputs x, with each offset u added to weight j.
# `recurrent(rnn, x...)` is a recurrent network's state after this record, and `readout(rnn, k, state)` its output.
OPERATIONS: dict[str, int | None] = {
    **dict.fromkeys(["add", "mul", "pick", "network", "recurrent", "readout"]),
    **dict.fromkeys(["sub", "div", "pow", "min", "max", "mod"], 2),
    **dict.fromkeys(["lt", "le", "gt", "ge", "eq", "ne", "and", "or"], 2),
    **dict.fromkeys(["neg", "not", "abs", "floor", "exp", "expm1", "log", "log1p", "sqrt"], 1),
    **dict.fromkeys(["sin", "cos", "tan", "atan", "tanh", "logistic", "softplus", "loggamma", "normcdf"], 1),
    "ifelse": 3,
}


@dataclass(frozen=True, slots=True)
class Distribution:
    """`family` is its name in the language, and `args` are in that call's order with vectors spelt out.

    A `truncated` or `censored` wrapper gives (lower, upper), with an infinite `Number` for an open end.
    Truncation applies first. `clamped` is false for `censored_latent`, whose draws ignore the limits.
    """

    family: str
    args: tuple[Expr, ...]
    truncated: tuple[Expr, Expr] | None = None
    censored: tuple[Expr, Expr] | None = None
    clamped: bool = True


KINKED = ("relu", "leakyrelu")


@dataclass(frozen=True, slots=True)
class Layer:
    inputs: int
    units: int
    activation: str
    bias: bool

    @property
    def size(self) -> int:
        return self.units * (self.inputs + self.bias)


class WeightArray(NamedTuple):
    start: int
    shape: tuple[int, ...]

    @property
    def positions(self) -> range:
        return range(self.start, self.start + math.prod(self.shape))

    @property
    def labels(self) -> list[str]:
        return [f"[{','.join(map(str, at))}]" for at in itertools.product(*(range(1, n + 1) for n in self.shape))]

    def of(self, weights: Any) -> Any:
        """From [..., weight]."""
        return weights[..., self.start : self.positions.stop].reshape(*weights.shape[:-1], *self.shape)


def weight_arrays(layers: tuple[Layer, ...]) -> dict[str, WeightArray]:
    """W1, b1, W2, ... in the order of a network's elements. A matrix is [unit, input], row by row."""
    arrays, start = {}, 0
    for number, layer in enumerate(layers, 1):
        arrays[f"W{number}"] = WeightArray(start, (layer.units, layer.inputs))
        if layer.bias:
            arrays[f"b{number}"] = WeightArray(start + layer.units * layer.inputs, (layer.units,))
        start += layer.size
    return arrays


@dataclass(frozen=True, slots=True)
class Penalty:
    """Adds Σ strength · |weight|^power to -log L."""

    power: int
    strengths: tuple[float, ...]


@dataclass(frozen=True, slots=True)
class Parameter:
    """A population parameter. `elements`, `init`, `lower` and `upper` have one entry per free number.

    Those are the one value of a "real", the entries of a "vector", the variances of a "diagonal" matrix, and
    the lower triangle, row by row, of a "psd" matrix. Variances have `lower` 0. Those of a "network" are its
    weights, which expressions refer to only as a whole, by the parameter's name.
    """

    name: str
    kind: Literal["real", "vector", "diagonal", "psd", "network"]
    size: int
    elements: tuple[str, ...]
    init: tuple[float, ...]
    lower: tuple[float, ...]
    upper: tuple[float, ...]
    fixed: bool = False
    prior: Distribution | None = None
    description: str = ""
    held: tuple[str, ...] = ()  # elements of a "vector" or "diagonal" that are fixed, while the rest are not
    layers: tuple[Layer, ...] = ()
    recurrent: bool = False  # then the first layer is the cell, and the scaling follows the weights
    penalty: Penalty | None = None
    drawn: bool = False  # whether a fit replaces `init` by weights that suit its data

    @property
    def symbols(self) -> tuple[str, ...]:
        """The names by which expressions refer to it."""
        return (self.name,) if self.layers else self.elements

    @property
    def is_correlation(self) -> bool:
        """Then it is a "psd" matrix whose diagonal is held at 1."""
        return self.prior is not None and self.prior.family == "LKJ"

    def is_free(self, element: str) -> bool:
        return not self.fixed and element not in self.held


@dataclass(frozen=True, slots=True)
class RandomBlock:
    """Jointly normal effects with mean zero. `covariance` is square and refers to parameter elements only.

    Any other mean, or a log-normal effect, is an assignment on top of such a block. With `occasion`, the
    name of a `Covariate`, there is one independent draw per value of that covariate.
    """

    name: str
    elements: tuple[str, ...]
    covariance: tuple[tuple[Expr, ...], ...]
    occasion: str | None = None


@dataclass(frozen=True, slots=True)
class Covariate:
    """A number that the model reads from each record, under `name`.

    `reading` is "number" for the column's value; "level" for 1 where the column equals `level` and 0
    elsewhere, which is what `SEX == "F"` becomes; and "occasion" for the rank, from 1, of the column's value
    by first appearance within the subject. `index_limit` is set where the value indexes a vector that long.
    """

    name: str
    column: str
    reading: Literal["number", "level", "occasion"] = "number"
    level: str | None = None
    interpolation: Literal["previous", "next", "linear"] = "previous"
    index_limit: int | None = None


@dataclass(frozen=True, slots=True)
class Assignment:
    """`reported` is true for the user's `=` names, and false for `:=` names and the checker's temporaries."""

    name: str
    value: Expr
    block: Literal["random", "pre", "dosecontrol", "init", "vars", "derived", "observed"]
    reported: bool = True


@dataclass(frozen=True, slots=True)
class State:
    """Only `derivative` depends on states. The rest may use parameters, effects, covariates and time.

    `transit` is (number of compartments, mean transit time) for doses that reach the state through a chain.
    """

    name: str
    derivative: Expr
    initial: Expr = Number(0.0)
    lag: Expr | None = None
    bioavailability: Expr | None = None
    rate: Expr | None = None
    duration: Expr | None = None
    transit: tuple[Expr, Expr] | None = None


@dataclass(frozen=True, slots=True)
class Output:
    """`observed` is false for a `~` line of `@observed`, which is simulated but never fitted."""

    name: str
    distribution: Distribution
    observed: bool = True


@dataclass(frozen=True, slots=True)
class DataLine:
    """One `key = value` of `@data`, unchecked against any table: a `Ref` names a column, `:word` is
    `Text("word")`, and a tuple has several `values`. `source` is the line as typed, for messages."""

    key: str
    values: tuple[Expr, ...]
    source: str


@dataclass(frozen=True, slots=True)
class Variable:
    """A line of `@joint`. A `repeated` one has a value at each visit, and any other has one per patient.

    `missing` is None where the variable has no codes of its own, and so takes those of `@data`.
    """

    name: str
    kind: Literal["binary", "gaussian", "levels"]
    repeated: bool = False
    levels: tuple[float | str, ...] = ()
    missing: tuple[float | str, ...] | None = None
    log: bool = False
    lower: float = -math.inf
    upper: float = math.inf


@dataclass(frozen=True, slots=True)
class Joint:
    """A restricted Boltzmann machine. `visit` is the column that follows `|`."""

    name: str
    hidden: int
    variables: tuple[Variable, ...]
    visit: str | None


@dataclass(frozen=True, slots=True)
class CheckedModel:
    """`assignments` are in an order in which each refers only to earlier ones."""

    parameters: tuple[Parameter, ...]
    random: tuple[RandomBlock, ...]
    covariates: tuple[Covariate, ...]
    assignments: tuple[Assignment, ...]
    states: tuple[State, ...]
    outputs: tuple[Output, ...]
    # Names from other blocks that @derived or @observed repeats, as in `Central = Central`, to report them.
    repeated: tuple[str, ...] = ()
    # Dose code (ADM or CMT) to the states that each get the whole amount. Empty where CMT names the state.
    routes: tuple[tuple[int | str, tuple[str, ...]], ...] = ()
    data: tuple[DataLine, ...] = ()
    # Whether @init holds at the first record rather than at time 0.
    starts_at_first_record: bool = False
    # False for `@options checklinear = false`, which sends a linear system to the ODE solver.
    solve_exactly: bool = True
    description: str = ""
    time_unit: str = ""
    warnings: tuple[str, ...] = ()
    # A model with this has nothing else but `data` and its metadata.
    joint: Joint | None = None
