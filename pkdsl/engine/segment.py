"""The equations between two consecutive events, as functions of the time elapsed since the first."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from jax import numpy as jnp

from pkdsl.compiler.program import ELAPSED, Dynamics, inflow_of
from pkdsl.engine.lanes import Lanes
from pkdsl.engine.scope import Scope
from pkdsl.language.model import TIME, Ref
from pkdsl.stats.jets import Value, add, multiply, value_of

# Conditions see a clock that is ahead by this fraction. A switch at the time of a record then always belongs to the
# earlier segment, where rounding would otherwise drop its derivative or count it twice.
_CLOCK_OFFSET = 1e-13

type Modes = dict[str, Value]


class TransitInput(NamedTuple):
    compute_rates: Callable[[Value], dict[str, Value]]  # from a time to the inflow of each state
    max_step: Any


@dataclass(frozen=True)
class RightHandSide:
    """The equations at one time, as functions of the integrated states."""

    dynamics: Dynamics
    scope: Scope

    def evaluate(self, names: list[str], states: list[Value]) -> list[Value]:
        return self.scope.bind(dict(zip(self.dynamics.ode, states, strict=True))).evaluate(names)

    def rates(self, states: list[Value]) -> list[Value]:
        return self.evaluate([self.dynamics.derivatives[name] for name in self.dynamics.ode], states)

    def hoist_time_terms(self) -> RightHandSide:
        """Compute the terms that do not depend on the integrated states, so that a Newton iteration reuses them."""
        return replace(self, scope=self.scope.hoist(self.dynamics.derivatives[name] for name in self.dynamics.ode))

    def compute_rate_magnitudes(self, values: Any) -> Any:
        """Return the magnitude of the terms in each derivative, or 0 where they cannot cancel."""
        names = self.dynamics.rate_magnitudes
        plain = replace(self, scope=self.scope.without_derivatives())
        magnitudes = dict(zip(names, plain.evaluate(list(names.values()), list(values)), strict=True))
        return jnp.array([magnitudes.get(state, 0.0) for state in self.dynamics.ode])

    def jacobian(self, values: list[Value]) -> Any:
        lanes = Lanes(self.dynamics.ode, 1)
        seeded = [lanes.seed(name, value, 1.0) for name, value in zip(lanes.names, values, strict=True)]
        rates = replace(self, scope=self.scope.without_derivatives()).rates(seeded)
        return lanes.pack(rates)[:, 1 : 1 + len(values)]


@dataclass(frozen=True)
class Segment:
    dynamics: Dynamics
    scope: Scope  # binds everything that is constant within the segment
    start: Value
    span: Value
    linear_covariates: dict[str, tuple[Any, Any, Any]]  # by name: a time, the value at that time, and the slope
    transit: TransitInput | None

    def drop_derivatives(self) -> Segment:
        """Return a copy for evaluating conditions and monitors, which do not read the transit input."""
        scope = self.scope.without_derivatives()
        return replace(self, scope=scope, start=value_of(self.start), transit=None)

    def bind_time(self, elapsed: Value, modes: Modes) -> RightHandSide:
        """Return the equations after `elapsed`, with the outcomes of the conditions in `modes` fixed."""
        time = add(self.start, elapsed)
        bindings = {TIME: time, ELAPSED: elapsed, **modes}
        if self.dynamics.switches:
            bindings[TIME] = add(time, _CLOCK_OFFSET * jnp.abs(value_of(time)))
        for name, (origin, value, slope) in self.linear_covariates.items():
            bindings[name] = add(value, multiply(add(time, -origin), slope))
        if self.transit:
            bindings |= {inflow_of(state): rate for state, rate in self.transit.compute_rates(time).items()}
        formulas = {state: Ref(name) for state, name in self.dynamics.closed_form.items()}
        scope = Scope({**self.scope.definitions, **formulas}, self.scope.values)
        return RightHandSide(self.dynamics, scope.bind(bindings))
