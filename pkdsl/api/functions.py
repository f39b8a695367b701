"""The model as pure JAX functions, for the caller's own `jit`, `grad`, `jacfwd`, `hessian` and `vmap`."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import jax
import numpy as np
from jax import numpy as jnp

from pkdsl.compiler import compile_program
from pkdsl.compiler.program import DOSE_TIME, DOSED, Features
from pkdsl.data.population import Population
from pkdsl.engine.kernel import Kernel
from pkdsl.engine.lanes import Lanes
from pkdsl.engine.runner import Runner
from pkdsl.engine.scope import Scope
from pkdsl.engine.settings import SolverSettings
from pkdsl.engine.tasks import Scored
from pkdsl.errors import OptionError
from pkdsl.estimate.problem import Problem
from pkdsl.language.model import LAST_DOSE, TIME, CheckedModel
from pkdsl.stats.domains import Domains, elements_of, unknown_name
from pkdsl.stats.functions import LOG_SQRT_2PI

type Params = Mapping[str, Any]


def _differentiable(values: Callable, slopes: Callable, owner: np.ndarray) -> Callable:
    """A function of [subject, input] whose derivative is `slopes`: linear in the tangent, so it transposes."""
    function = jax.custom_jvp(values)

    @function.defjvp
    def _(primals: tuple, tangents: tuple) -> tuple:
        return function(*primals), jnp.einsum("r...i,ri->r...", slopes(*primals), tangents[0][owner])

    return function


def _vector(what: str, values: Any, names: tuple[str, ...]) -> Any:
    if (values := jnp.asarray(values, float)).shape != (len(names),):
        raise OptionError(f"{what} must hold {', '.join(names) or 'nothing'}, but has the shape {values.shape}")
    return values


class Functions:
    """`params` maps names to values shaped like `init`'s; any that it leaves out keep their starting values.

    `effects` is [subject, effect], in the order of `ids` and `effect_names`, and 0 unless given. Derivatives
    up to the second order are the solver's error-controlled sensitivities. Where a solve fails, results are NaN.
    """

    def __init__(self, model: CheckedModel, population: Population | None, settings: SolverSettings) -> None:
        if any(p.recurrent for p in model.parameters):
            raise OptionError("a model with a recurrent network cannot be taken as JAX functions")
        # The caller may differentiate with respect to any parameter, a fixed one too.
        self._model = replace(model, parameters=tuple(replace(p, fixed=False, held=()) for p in model.parameters))
        self._population, self._settings, self._domains = population, settings, Domains(model.parameters)
        self._bare = compile_program(self._model, Features(occasions=(1,) * len(model.random)))
        self.init: dict[str, Any] = jax.tree.map(jnp.asarray, self._domains.values(self._domains.start))
        self.state_names = self._bare.states

    def _natural(self, params: Params) -> Any:
        if unknown := [name for name in params if name not in self.init]:
            raise unknown_name("parameter", unknown[0], self.init)
        values = {**self.init, **params}
        return jnp.concatenate(
            [jnp.zeros(0), *(elements_of(p, jnp.asarray(values[p.name], float)) for p in self._model.parameters)]
        )

    def _scope(self, params: Params, effects: Any, covariates: Mapping[str, Any] | None, t: Any) -> Scope:
        program, given = self._bare, covariates or {}
        effects = jnp.zeros(len(program.effects)) if effects is None else _vector("effects", effects, program.effects)
        t = jnp.asarray(t, float)
        known = {TIME: t, LAST_DOSE: jnp.asarray(given.get("dose", 0.0), float), DOSED: 1.0}
        known[DOSE_TIME] = t - given.get("tad", 0.0)
        for covariate in self._model.covariates:
            if covariate.reading != "occasion" and covariate.column not in given:
                raise OptionError(f"the covariate {covariate.column} needs a value")
            value = 1.0 if covariate.reading == "occasion" else given[covariate.column]
            known[covariate.name] = jnp.asarray(
                str(value) == covariate.level if covariate.reading == "level" else value, float
            )
        return Scope.of(program, jnp.concatenate([self._natural(params), effects])).bind(known)

    def rhs(
        self, t: Any, states: Any, params: Params, effects: Any = None, covariates: Mapping[str, Any] | None = None
    ) -> Any:
        """One subject's derivatives, without doses. `covariates` may also give `tad` and `dose`."""
        scope = self._scope(params, effects, covariates, t).bind(
            dict(zip(self.state_names, _vector("states", states, self.state_names), strict=True))
        )
        return jnp.array(scope.evaluate(self._bare.dynamics.derivatives.values()))

    def initial(self, params: Params, effects: Any = None, covariates: Mapping[str, Any] | None = None) -> Any:
        """One subject's states at time 0."""
        return jnp.array(self._scope(params, effects, covariates, 0.0).evaluate(self._bare.initial.values()))

    @cached_property
    def _problem(self) -> Problem:
        if self._population is None:
            raise OptionError("predictions and likelihoods need data: call model.functions(data)")
        runner = Runner(self._model, self._population, "observations", self._settings)
        problem = Problem(runner, self._domains.start, frozenset(p.name for p in self._model.parameters))
        if runner.program.dynamics.ode or runner.program.dynamics.degenerate:
            # A pure function cannot change solver as it goes, so the starting values choose one.
            problem.run(problem.origin, problem.everyone, np.zeros((problem.size, problem.effects)), 0)
        return problem

    @property
    def ids(self) -> np.ndarray:
        return self._problem.runner.population.ids

    @property
    def effect_names(self) -> tuple[str, ...]:
        return self._bare.effects if self._population is None else self._problem.program.effects

    @cached_property
    def _scored(self) -> Callable:
        """From [subject, input] to [observation, prediction or log density]."""
        problem, runner = self._problem, self._problem.runner
        program, schedule = runner.program, runner.schedule
        names = program.shared + program.directions + program.effects
        sizes = np.abs(np.r_[problem.start, np.diag(problem.origin.covariance) ** 0.5])
        columns = np.array([program.inputs.index(name) for name in names], int)
        scales = np.where(sizes > 1e-10, sizes, 1.0)[columns]
        # Each lane's derivative, as one for each input.
        identity, networks = np.eye(len(program.inputs)), program.networks
        spread = np.concatenate(
            [identity[columns] / scales[:, None], *(identity[own.weights] for own in networks.values())]
        )
        owner = np.repeat(problem.everyone, runner.output_counts)
        header = np.column_stack([schedule.offsets[:-1], schedule.offsets[1:], schedule.output_offsets[:-1]])

        def of_order(order: int) -> Callable:
            lanes = Lanes(names, order, len(names), tuple((name, own.size) for name, own in networks.items()))
            chosen = runner.kernel(Scored(lanes), int(np.bitwise_or.reduce(runner.fallback)))
            kernel = Kernel(chosen.program, chosen.task, chosen.solver, len(schedule.table), problem.size, len(owner))
            settings = runner.kernel_settings(problem.size, np.inf, scales)

            @jax.custom_batching.sequential_vmap
            def solve(inputs: Any) -> Any:
                if order == 2 and networks:
                    raise OptionError("a model with a network has first derivatives only")
                with (
                    jax.numpy_rank_promotion("allow"),
                    jax.numpy_dtype_promotion("standard"),
                    np.errstate(all="ignore"),
                ):
                    results, rows = kernel(
                        jnp.asarray(schedule.table), jnp.column_stack([header, inputs]), jnp.asarray(settings)
                    )
                    rows = jnp.where(results[owner, :1] == 0, rows[: len(owner)], np.nan).reshape(len(owner), 2, -1)
                    if order == 2:
                        return spread.T @ lanes.hessian(rows[..., 1 + lanes.count :]) @ spread
                    return rows[..., 1 : 1 + lanes.size] @ spread if order else rows[..., 0]

            return solve

        return _differentiable(of_order(0), _differentiable(of_order(1), of_order(2), owner), owner)

    def _effects(self, effects: Any) -> Any:
        shape = (self._problem.size, self._problem.effects)
        if effects is not None and jnp.shape(effects) != shape:
            raise OptionError(f"effects must have the shape {shape}, subjects by effects, not {jnp.shape(effects)}")
        return jnp.zeros(shape) if effects is None else jnp.asarray(effects, float)

    def _rows(self, params: Params, effects: Any) -> Any:
        with jax.ensure_compile_time_eval():
            problem = self._problem
        natural = jnp.tile(self._natural(params), (problem.size, 1))
        return self._compiled(
            jnp.concatenate([natural, self._effects(effects), problem.runner.schedule.covariates], axis=1)
        )

    @cached_property
    def _compiled(self) -> Callable:
        return jax.jit(self._scored)

    def predictions(self, params: Params, effects: Any = None) -> Any:
        """One per observation, in the order of a fit's table."""
        return self._rows(params, effects)[:, 0]

    def log_densities(self, params: Params, effects: Any = None) -> Any:
        """Of each observation, given the effects."""
        return self._rows(params, effects)[:, 1]

    def loglikelihood(self, params: Params, effects: Any = None) -> Any:
        """log p(observations | params, effects), with every constant."""
        return self.log_densities(params, effects).sum()

    def log_effects(self, params: Params, effects: Any) -> Any:
        """log p(effects | params). Added to `loglikelihood`, it gives the joint density."""
        program, effects = self._problem.program, self._effects(effects)
        scope = Scope.of(program, self._natural(params))
        covariance = jnp.zeros((len(program.effects),) * 2)
        for i, j, name in program.covariance:
            covariance = covariance.at[(i, j), (j, i)].set(scope[name])
        factor = jnp.linalg.cholesky(covariance)
        whitened = jnp.linalg.solve(factor, effects.T)
        return -0.5 * (whitened**2).sum() - len(effects) * (jnp.log(jnp.diag(factor)) + LOG_SQRT_2PI).sum()
