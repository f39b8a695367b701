"""What the compiler hands to the engine. Plain data: loading a cached one needs no sympy."""

import hashlib
import re
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from pkdsl.language.model import Distribution, Expr, Layer, Ref

# Names that the engine binds, beside the parameters, effects, covariates, states and `model.TIME`.
ELAPSED = "@elapsed"  # since the start of the segment, the stretch between two events
DOSE_TIME = "@dose_time"  # of the last dose record
DOSED = "@dosed"  # 1 once there has been one


def start_of(state: str) -> str:
    """The state's value at the start of the segment."""
    return f"@start:{state}"


def inflow_of(state: str) -> str:
    """The sum of the infusions that run into the state."""
    return f"@inflow:{state}"


def previous_of(output: str) -> str:
    """An event output's cumulative hazard at its previous row."""
    return f"@previous:{output}"


def hidden_of(network: str) -> str:
    """A recurrent network's state before this record."""
    return f"@hidden:{network}"


def effect_on_occasion(effect: str, occasion: int) -> str:
    return f"{effect}@{occasion}"


def effect_of(name: str) -> str:
    """Without its occasion."""
    return re.sub(r"@\d+$", "", name)


def arguments_of(distribution: Distribution) -> list[str]:
    """The definitions that an output's distribution refers to."""
    exprs = (*distribution.args, *(distribution.truncated or ()), *(distribution.censored or ()))
    return [expr.name for expr in exprs if isinstance(expr, Ref)]


@dataclass(frozen=True)
class Features:
    """What a table asks of the model. Code is generated for this much and no more."""

    dosed: tuple[str, ...] = ()  # states
    infused: tuple[str, ...] = ()
    steady: bool = False
    superposed: bool = False  # whether a record has SS=2
    resets: bool = False
    censored: bool = False  # by CENS and LIMIT
    varying: tuple[str, ...] = ()  # covariates that change within a subject
    occasions: tuple[int, ...] = ()  # per random block: the most that any subject has


@dataclass(frozen=True)
class Dosing:
    """How a dose enters one state. Like every `str` in a program, each field names a definition."""

    state: str
    lag: str | None
    bioavailability: str | None
    rate: str | None
    duration: str | None
    transit: tuple[str, str] | None

    @property
    def names(self) -> tuple[str, ...]:
        controls = (self.lag, self.bioavailability, self.rate, self.duration, *(self.transit or ()))
        return tuple(name for name in controls if name)


@dataclass(frozen=True)
class Switch:
    """A condition in the dynamics. Its outcome `mode` is valid until the event function `margin` is negative."""

    mode: str
    margin: str
    components: tuple[str, ...]  # the smooth scalars or vectors whose minimum is `margin`
    magnitude: str  # of the terms in `margin`, which determines its rounding error
    is_threshold: bool  # whether the derivatives jump at a nonzero level, unlike at a kink or a sign test


type MonitorKind = Literal["event", "transition", "oscillation", "singularity", "power"]
MAX_UNMONITORED_EXPONENT = 4  # such a power is as smooth as the solver's own polynomial


@dataclass(frozen=True)
class Monitor:
    """A scalar or vector `argument` whose range within one solver step is restricted by the rule for `kind`."""

    kind: MonitorKind
    argument: str
    scale: str  # the magnitude of an event function's terms, the exponent of a power, and otherwise 1


@dataclass(frozen=True)
class Dynamics:
    """Each state is in exactly one of `closed_form`, `matrix` and `ode`."""

    derivatives: dict[str, str]  # of every state, infusions included
    closed_form: dict[str, str]  # the state's value after ELAPSED
    degenerate: str | None  # true where the closed form does not hold
    matrix: dict[str, tuple[str | None, ...]]  # rows of a linear system; a last column is the constant term
    ode: tuple[str, ...]
    switches: tuple[Switch, ...]
    monitors: tuple[Monitor, ...]
    driving_rates: tuple[str, ...]  # the eigenvalues of the closed-form states that drive the `ode` states
    passive: tuple[str, ...]  # `ode` states whose absolute error is never amplified or observed
    sensitive: tuple[str, ...]  # `ode` states that determine when a threshold is crossed
    rate_magnitudes: dict[str, str]  # of the terms of each `ode` state's derivative in which they can cancel
    linear: bool  # whether the states, accumulators aside, are a linear system that is autonomous between records
    # Cycles per time unit of each periodic term in the equations and dose controls. None if a term is aperiodic.
    frequencies: tuple[float, ...] | None
    # The rates out of a state and out of the one that it feeds, which the data may not tell apart.
    cascades: tuple[tuple[str, str], ...]
    accumulators: tuple[str, ...]  # states that no derivative depends on, such as an AUC


@dataclass(frozen=True)
class _Weighted:
    layers: tuple[Layer, ...]
    start: int  # among the parameters' elements
    size: int

    @property
    def weights(self) -> slice:
        return slice(self.start, self.start + self.size)


@dataclass(frozen=True)
class Network(_Weighted):
    calls: tuple[tuple[str, ...], ...]  # each one's arguments: inputs, then positions and offsets of varied weights


@dataclass(frozen=True)
class Recurrent(_Weighted):
    state: str  # after this record
    inputs: tuple[str, ...]


@dataclass(frozen=True)
class Program:
    """`definitions` are single operations, each after those it refers to."""

    features: Features
    definitions: dict[str, Expr]
    parameters: tuple[str, ...]  # every element of every parameter
    effects: tuple[str, ...]
    exponential: tuple[str, ...]  # the effects that act as exp(η), and so have a CV
    constant_covariates: tuple[str, ...]
    stepped: tuple[str, ...]  # covariates and dose history that are constant between records
    sloped: tuple[str, ...]  # covariates that are linear between records
    initial: dict[str, str]  # by state, in the model's order
    dosing: tuple[Dosing, ...]
    dynamics: Dynamics
    outputs: dict[str, Distribution]  # whose arguments are each a `Ref` or a `Number`
    cumulative: dict[str, str]  # by event output: its cumulative hazard, whose increase is its second argument
    observed: tuple[str, ...]  # the outputs that enter the likelihood
    derived: tuple[str, ...]  # the names that @derived and @observed report
    covariance: tuple[tuple[int, int, str], ...]  # the lower triangle's non-zero entries, over `effects`
    # Mu-referencing: `shared` parameters act only as shifts of effects, so need no derivative of their own.
    shifts: dict[str, str]
    shared: tuple[str, ...]
    directions: tuple[str, ...]  # the other free parameters that reach the observations
    dynamic_inputs: tuple[str, ...]  # the leaves that reach the states
    networks: dict[str, Network]
    recurrent: dict[str, Recurrent]

    @property
    def weighted(self) -> dict[str, Network | Recurrent]:
        return self.networks | self.recurrent

    @cached_property
    def scalars(self) -> dict[str, int]:
        """The position of each input that is not a network's weight."""
        weights = {name for network in self.weighted.values() for name in self.parameters[network.weights]}
        return {name: position for position, name in enumerate(self.inputs) if name not in weights}

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(repr(self).encode()).hexdigest()

    @property
    def gaussian(self) -> bool:
        """Whether every observation is normal, or log-normal, and exactly known."""
        outputs = [self.outputs[name] for name in self.observed]
        plain = all(d.family in ("Normal", "LogNormal") and not d.censored and not d.truncated for d in outputs)
        return plain and not self.features.censored

    @property
    def arguments(self) -> tuple[str, ...]:
        """Of the observed outputs' distributions."""
        return tuple(dict.fromkeys(name for output in self.observed for name in arguments_of(self.outputs[output])))

    @property
    def replays_history(self) -> bool:
        """Whether SS=2 is solved by repeating the subject's history, because solutions cannot be added."""
        return self.features.superposed and not self.dynamics.linear

    @property
    def states(self) -> tuple[str, ...]:
        return tuple(self.initial)

    @property
    def inputs(self) -> tuple[str, ...]:
        """What is fixed for one subject's walk."""
        return self.parameters + self.effects + self.constant_covariates
