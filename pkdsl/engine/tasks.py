"""What a walk can be asked for: named values at each row, or the likelihood with its derivatives."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, Protocol

import numpy as np
from jax import lax
from jax import numpy as jnp

from pkdsl.compiler.program import Program
from pkdsl.engine.lanes import Lanes
from pkdsl.engine.rows import Row
from pkdsl.engine.scope import Scope
from pkdsl.engine.status import Status, fail_if
from pkdsl.language.model import Distribution
from pkdsl.stats.families import Normal
from pkdsl.stats.jets import Jet, Value, multiply, value_of, where
from pkdsl.stats.observation import Observation, Score


def _for_own_output(row: Row, scope: Scope, compute: Callable[[Observation], Any]) -> Any:
    program = row.program
    observations = (Observation.of(program.outputs[name], scope.__getitem__) for name in program.observed)
    position, index = (np.cumsum([name in program.observed for name in program.outputs]) - 1, row["output"].astype(int))
    index = index if len(program.observed) == len(position) else jnp.asarray(position)[index]
    return lax.switch(index, [partial(compute, observation) for observation in observations])


def _score(observation: Observation, row: Row) -> Score:
    return observation.score(row["value"], (row["lower"], row["upper"]) if row.program.features.censored else None)


@cache
def _channel_count(distribution: Distribution) -> int:
    with np.errstate(all="ignore"):
        return len(Observation.of(distribution, lambda _: np.float64(0.5)).family.channels())


class Task(Protocol):
    @property
    def lanes(self) -> Lanes: ...

    def needs(self, program: Program) -> tuple[str, ...]: ...

    def totals(self, program: Program) -> dict[str, tuple[int, ...]]:
        """The shapes of what is summed over a subject's rows."""
        ...

    def row_width(self, program: Program) -> int: ...

    def visit(self, row: Row, scope: Scope, status: Any) -> tuple[dict[str, Any], Any, Any]:
        """For a row with an output: its part of each total, its own values, and the status."""
        ...


@dataclass(frozen=True)
class Values:
    """Each row gives [name, coefficient], flattened."""

    names: tuple[str, ...]
    lanes: Lanes = Lanes()  # noqa: RUF009 - immutable

    def needs(self, program: Program) -> tuple[str, ...]:
        return self.names

    def totals(self, program: Program) -> dict[str, tuple[int, ...]]:
        return {}

    def row_width(self, program: Program) -> int:
        return len(self.names) * self.lanes.width

    def visit(self, row: Row, scope: Scope, status: Any) -> tuple[dict[str, Any], Any, Any]:
        return {}, self.lanes.pack(scope.evaluate(self.names)).reshape(-1) if self.names else None, status


@dataclass(frozen=True)
class Likelihood:
    """`loss` is -log p(observations | inputs) as a packed jet, and `information` its expected Hessian.

    At second order a normal model also gives the parts of the information's derivative, which FOCE-I needs.
    At first order each row gives its log density, the values of `needs`, and its prediction's gradient.

    With networks, `information` has no rows for their weights. Each row gives its factors instead: vectors
    whose outer products add up to the information among the weights.
    """

    lanes: Lanes

    @property
    def _tabled(self) -> bool:
        return self.lanes.order == 1 and not self.lanes.networks

    def needs(self, program: Program) -> tuple[str, ...]:
        return tuple(dict.fromkeys(program.arguments + program.derived)) if self._tabled else program.arguments

    def totals(self, program: Program) -> dict[str, tuple[int, ...]]:
        lanes = self.lanes
        shapes = {"loss": (lanes.width,), "constant": ()}
        if lanes.count:
            shapes["information"] = (len(lanes.names), lanes.size)
        if lanes.order == 2 and program.gaussian:
            shapes |= {"bend": (lanes.paired, lanes.count), "reweight": (lanes.paired, lanes.paired, lanes.size)}
        return shapes

    def row_width(self, program: Program) -> int:
        if self._tabled:
            return 1 + len(self.needs(program)) + self.lanes.paired
        weights = self.lanes.size - len(self.lanes.names)
        return weights and weights * max(_channel_count(program.outputs[name]) for name in program.observed)

    def _sums(self, observation: Observation, row: Row) -> tuple[dict[str, Any], Any]:
        """With the prediction's gradient, or with networks the factors."""
        program, lanes = row.program, self.lanes
        named, size, effects = len(lanes.names), lanes.size, lanes.paired
        score, factors = _score(observation, row), [np.zeros(0)]
        totals = {name: jnp.zeros(shape) for name, shape in self.totals(program).items()}
        totals["loss"] = lanes.pack([multiply(score.log_density, -1.0)])[0]
        totals["constant"] += value_of(score.constant)
        channels = observation.family.channels() if lanes.count else []
        for value, weight in channels:
            if isinstance(value, Jet):
                slope, share = value.first[:size], value_of(weight) * score.informative
                share = where(jnp.isfinite(share), share, 0.0)
                totals["information"] += (share * slope[:named])[:, None] * slope[None]
                factors += [jnp.sqrt(share) * slope[named:]] if lanes.networks else []
                if "bend" in totals:
                    totals["bend"] += (share * slope[:effects])[:, None] * value.second[None]
                if "bend" in totals and isinstance(weight, Jet):
                    outer = slope[:effects, None] * slope[None, :effects]
                    totals["reweight"] += outer[..., None] * weight.first[None, None, :size]
        if lanes.networks:
            return totals, jnp.concatenate([*factors, np.zeros(self.row_width(program) - sum(map(len, factors)))])
        return totals, lanes.lift(channels[0][0]).first[:effects] if channels else np.zeros(0)

    def visit(self, row: Row, scope: Scope, status: Any) -> tuple[dict[str, Any], Any, Any]:
        program = row.program
        scope = scope.hoist(program.arguments)
        totals, gradient = _for_own_output(row, scope, lambda observation: self._sums(observation, row))
        status = fail_if(status, ~jnp.isfinite(jnp.sum(totals["loss"])), Status.DENSITY_NOT_FINITE)
        if not self._tabled:
            return totals, gradient if self.lanes.networks else None, status
        own: list[Value] = [-totals["loss"][0], *map(value_of, scope.evaluate(self.needs(program)))]
        return totals, jnp.concatenate([jnp.array(own), gradient]), status


@dataclass(frozen=True)
class Gradient:
    """Only the `loss` of `Likelihood`."""

    lanes: Lanes

    def needs(self, program: Program) -> tuple[str, ...]:
        return program.arguments

    def totals(self, program: Program) -> dict[str, tuple[int, ...]]:
        return {"loss": (self.lanes.width,)}

    def row_width(self, program: Program) -> int:
        return 0

    def visit(self, row: Row, scope: Scope, status: Any) -> tuple[dict[str, Any], Any, Any]:
        def loss(observation: Observation) -> Any:
            return self.lanes.pack([multiply(_score(observation, row).log_density, -1.0)])[0]

        return {"loss": _for_own_output(row, scope.hoist(row.program.arguments), loss)}, None, status


@dataclass(frozen=True)
class _TwoJets:
    lanes: Lanes

    def needs(self, program: Program) -> tuple[str, ...]:
        return program.arguments

    def totals(self, program: Program) -> dict[str, tuple[int, ...]]:
        return {"constant": ()}

    def row_width(self, program: Program) -> int:
        return 2 * self.lanes.width

    def parts(self, observation: Observation, row: Row) -> tuple[Value, Value, Value]:
        """The row's constant, and its two jets."""
        raise NotImplementedError

    def visit(self, row: Row, scope: Scope, status: Any) -> tuple[dict[str, Any], Any, Any]:
        def packed(observation: Observation) -> tuple[Any, Any]:
            constant, *jets = self.parts(observation, row)
            return jnp.float64(constant), self.lanes.pack(jets).reshape(-1)

        constant, values = _for_own_output(row, scope, packed)
        return {"constant": constant}, values, status


class Standardised(_TwoJets):
    """For normal outputs, each row gives its residual, undivided, and its SD."""

    def parts(self, observation: Observation, row: Row) -> tuple[Value, Value, Value]:
        family, y = observation.family, row["value"]
        assert isinstance(family, Normal)
        return family.constant(y), family.transform(y) - family.mean, family.sd


class Scored(_TwoJets):
    """Each row gives its prediction and its log density."""

    def parts(self, observation: Observation, row: Row) -> tuple[Value, Value, Value]:
        score = _score(observation, row)
        return score.constant, observation.family.prediction(), score.log_density


def split_totals(shapes: dict[str, tuple[int, ...]], flat: Any) -> dict[str, Any]:
    """[..., flattened totals] as arrays by name."""
    parts, start = {}, 0
    for name, shape in shapes.items():
        parts[name] = flat[..., start : (start := start + math.prod(shape))].reshape(*flat.shape[:-1], *shape)
    return parts
