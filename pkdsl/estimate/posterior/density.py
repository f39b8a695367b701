"""The log posterior, in coordinates in which it is close to a standard normal.

A position is the parameters' whitened coordinates, and then each subject's standardised effects. Those are
non-centred about a normal approximation of the subject's conditional distribution (Tan 2021). Without data that
is the usual η = L·z, and with much data it approaches the centred form. It is an exact change of variables, so a
poor approximation costs time and never accuracy.
"""

from collections.abc import Callable
from concurrent.futures import Future
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import lax
from jax import numpy as jnp

from pkdsl.data.population import Floats
from pkdsl.engine.executables import NATIVE_OPTIONS, QUICK_OPTIONS, compiled
from pkdsl.engine.scope import Scope
from pkdsl.estimate.posterior.likelihood import LogLikelihood, Rowwise
from pkdsl.estimate.problem import NO_VARIANCE, Point, Problem
from pkdsl.stats.functions import LOG_SQRT_2PI
from pkdsl.stats.jets import Jet, Value, arrays
from pkdsl.stats.matrices import eliminated
from pkdsl.stats.priors import log_prior


class Whitening(NamedTuple):
    """position = centre + scale · u, where the coordinates that share a full `root` take it in place of a scale."""

    centre: Floats
    scale: Floats
    root: Floats


class Density:
    def __init__(self, problem: Problem, likelihood: LogLikelihood, dense: np.ndarray) -> None:
        """`dense` marks the coordinates of the parameters that the whitening's root covers."""
        self.problem, self.likelihood, self.domains, self.dense = problem, likelihood, problem.domains, dense
        self.count = len(self.domains.free)
        self.size = self.count + problem.size * problem.effects
        coordinate = {self.domains.names[element]: i for i, element in enumerate(self.domains.free)}
        # The directions that are free, each with its coordinate.
        self._moving = {k: coordinate[name] for k, name in enumerate(problem.program.directions) if name in coordinate}
        self.data: dict[str, Any] = {
            "units": dict(likelihood.units),
            "common": likelihood.common,
            "fixed": problem.start,
        }
        self.data["origin"], effects = np.zeros(self.count), problem.effects
        if effects:
            shapes = {"pull": (effects,), "information": (effects, effects), "cross": (effects, len(self._moving))}
            self.data["units"] |= {name: np.zeros((problem.size, *shape)) for name, shape in shapes.items()}

    def expand_about(self, point: Point, effects: Floats) -> None:
        """Takes each subject's likelihood as normal, with its gradient and information at these effects."""
        problem, count = self.problem, self.problem.effects
        local = problem.measure(point, problem.everyone, effects, 1)
        information, rows = local.information[:, :count, :count], count + np.array(list(self._moving), int)
        pull = (information @ (effects + point.position[:, :count])[..., None])[..., 0] - local.gradient[:, :count]
        cross = local.information[:, :count, rows] * point.slopes[0, rows, list(self._moving.values())]
        self.data["units"] |= {"pull": pull, "information": information, "cross": cross}
        self.data |= {"origin": point.free, "fixed": point.natural}

    def compiled(self, name: tuple, function: Callable[..., Any], *arguments: Any) -> Future:
        """`function` takes the data, and then arguments like these."""
        parameters = [
            (p.name, p.kind, p.lower, p.upper, p.fixed, p.held, p.prior, p.penalty) for p in self.domains.parameters
        ]
        identity = (*name, *self.likelihood.identity, repr(parameters), self.dense.tobytes())
        options = QUICK_OPTIONS if isinstance(self.likelihood, Rowwise) else NATIVE_OPTIONS
        return compiled(identity, function, (self.data, *arguments), options)

    def _shifts(self, natural: Any, others: Any, covariates: Any) -> Any:
        """[effect, subject], as a function of the parameters that only shift effects. The rest are as in `others`."""
        program = self.problem.program
        shared = jnp.array([natural[program.scalars[name]] for name in program.shared], float)
        values, lanes = lax.stop_gradient(shared), np.eye(len(program.shared))
        scope = Scope.of(program, lax.stop_gradient(others))
        scope = scope.bind({name: Jet(values[k], lanes[k]) for k, name in enumerate(program.shared)})

        def linearised(shift: Value) -> Any:
            if not isinstance(shift, Jet):
                return 0.0
            # A factor of exactly 0, such as a covariate's, leaves the effect nothing to act on.
            value, slopes = (jnp.where(jnp.isfinite(shift.value), x, 0.0) for x in (shift.value, shift.first))
            return value + (slopes * (shared - values)).sum()

        def of_subject(own: Any) -> Any:
            known = scope.bind(dict(zip(program.constant_covariates, jnp.unstack(own), strict=True)))
            shifts = dict(zip(program.shifts, known.evaluate(program.shifts.values()), strict=True))
            return jnp.array([linearised(shifts.get(effect)) for effect in program.effects], float)

        return jax.vmap(of_subject, out_axes=1)(covariates)

    def _effects(self, free: Any, natural: Any, z: Any, data: dict) -> tuple[Any, Any]:
        """With their log density and the Jacobian's. Subjects are the last axis, along which XLA vectorises."""
        program, size = self.problem.program, self.problem.effects
        pull, information, cross = (
            jnp.moveaxis(data["units"][name], 0, -1) for name in ("pull", "information", "cross")
        )
        scope = Scope.of(program, natural).hoist(name for *_, name in program.covariance)
        entries = {cell: scope[name] for i, j, name in program.covariance for cell in ((i, j), (j, i))}
        covariance = jnp.array([[entries.get((i, j), 0.0) for j in range(size)] for i in range(size)], float)
        upper = eliminated(covariance + NO_VARIANCE * np.eye(size))[..., None]

        def times(matrix: Any, vectors: Any) -> Any:
            return (matrix * vectors[None]).sum(1)

        for k, coordinate in enumerate(self._moving.values()):
            pull -= cross[:, k] * (free[coordinate] - data["origin"][coordinate])
        identity = jnp.broadcast_to(np.eye(size)[..., None], information.shape)
        precision = identity + ((upper[:, :, None] * information[None]).sum(1)[:, None] * upper[None]).sum(2)
        shifts = self._shifts(natural, data["fixed"], data["units"]["covariates"])
        right = times(upper, pull - times(information, shifts))
        rows = eliminated(jnp.concatenate([precision, right[:, None], identity], 1))
        whitened = (rows[:, size + 1 :] * (rows[:, size] + z)[:, None]).sum(0)
        log_density = -0.5 * whitened**2 - jnp.log((rows[:, :size] * identity).sum(1)) - LOG_SQRT_2PI
        return times(upper.swapaxes(0, 1), whitened), log_density.sum()

    def joint(self, free: Any, z: Any, data: dict, weight: Any = 1.0) -> tuple[Any, tuple[Any, Any]]:
        """With the parameters and the effects. `z` is [unit, effect], and each unit counts `weight` times."""
        natural, total = self.domains.with_log_jacobian(free, data["fixed"])
        effects, shifts, own = z.T, 0.0, 0.0
        if self.problem.effects:
            shifts = self._shifts(natural, natural, data["units"]["covariates"])
            effects, own = self._effects(free, natural, z.T, data)
        own += self.likelihood(natural, effects, shifts, data["units"], data["common"])
        return total + log_prior(self.domains.parameters, natural)[0] + weight * own, (natural, effects.T)

    def at(self, position: Any, data: dict) -> tuple[Any, tuple[Any, Any]]:
        z = position[self.count :].reshape(self.problem.size, self.problem.effects)
        return self.joint(position[: self.count], z, data)

    def position(self, u: Any, whitening: Whitening) -> Any:
        """`u` may be only the parameters' part."""
        centre, scale, root = whitening
        steps = scale[: len(u)] * u
        if len(root):
            where = np.flatnonzero(self.dense)
            mixed = (root * u[where]).sum(1)[np.maximum(np.cumsum(self.dense) - 1, 0)]
            xp = arrays(u)
            steps = xp.concatenate([xp.where(self.dense, mixed, steps[: self.count]), steps[self.count :]])
        return centre[: len(u)] + steps

    def whitened(self, position: Floats, whitening: Whitening) -> Floats:
        """The inverse of `position`."""
        offset, where = position - whitening.centre, np.flatnonzero(self.dense)
        u = offset / whitening.scale
        u[where] = np.linalg.solve(whitening.root, offset[where])
        return u

    def log_density(self, data: dict, whitening: Whitening, u: Any) -> Any:
        return self.at(self.position(u, whitening), data)[0]

    def unwhitened(self, centre: Floats, scale: Floats) -> Whitening:
        """From the parameters' centre and scale. The effects are standardised already."""
        rest = self.size - self.count
        return Whitening(np.r_[centre, np.zeros(rest)], np.r_[scale, np.ones(rest)], np.diag(scale[self.dense]))

    @cached_property
    def _gradient(self) -> Future:
        blank = self.unwhitened(np.zeros(self.count), np.ones(self.count))
        return self.compiled(("gradient",), jax.value_and_grad(self.log_density, 2), blank, np.zeros(self.size))

    def prepare_gradient(self) -> Future:
        return self._gradient

    def gradient(self, u: Floats, whitening: Whitening, data: dict | None = None) -> tuple[float, Floats]:
        """With the log density before it, which is -inf where the model cannot be evaluated."""
        value, gradient = map(np.asarray, self._gradient.result()(data or self.data, whitening, u))
        return float(value) if np.isfinite(value + gradient.sum()) else -np.inf, gradient
