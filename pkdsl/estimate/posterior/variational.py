"""Stochastic variational inference (Kucukelbir and others 2017), on minibatches of subjects or of rows.

The family is normal in the whitened coordinates. blackjax's own would treat every subject's effects as
parameters of each step, so that a minibatch would save nothing and a full rank would not fit in memory.
"""

import math
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import lax
from jax import numpy as jnp

from pkdsl.data.population import Floats
from pkdsl.errors import OptionError, SolveError
from pkdsl.estimate.options import FitOptions
from pkdsl.estimate.posterior.density import Density, Whitening
from pkdsl.estimate.posterior.draws import Posterior
from pkdsl.estimate.posterior.likelihood import Rowwise
from pkdsl.estimate.posterior.nuts import DRAWS
from pkdsl.stats.functions import LOG_SQRT_2PI

_SUBJECTS, _ROWS = 32, 256  # in a minibatch
_RATE, _NETWORK_RATE, _CUT, _CUTS = 0.03, 0.01, 0.3, 3
_ROUND, _SCORING, _MOST_STEPS = 250, 50, 50_000  # steps
_PATIENCE, _AVERAGED = 3, 4  # rounds
_GAIN, _GAIN_PER_OBSERVATION = 0.1, 1e-4  # in the ELBO
_SETBACK = 30  # gains, past which the search goes back to its best
_NETWORK_SD = 0.01
_WIDEST_FULL_RANK = 3000


class Fitted(NamedTuple):
    posterior: Posterior
    trace: dict[int, float]  # the ELBO, by step
    settled: bool


def guide_for(density: Density, options: FitOptions) -> str:
    guide = options.guide or ("mean-field" if density.problem.networks else "full-rank")
    if guide == "full-rank" and density.count > _WIDEST_FULL_RANK:
        raise OptionError(f"full-rank takes up to {_WIDEST_FULL_RANK} parameters, not {density.count}; use mean-field")
    return guide


def _unit_count(density: Density) -> int:
    return len(density.data["units"]["covariates"])


def _drawn(family: dict, noise: Any) -> Any:
    """The parameters' whitened coordinates."""
    if "lower" in family:
        # Scaled, since Adam moves every entry by the same amount, and a row has many.
        noise = noise + jnp.tril(family["lower"], -1) @ noise / math.sqrt(len(noise))
    return family["mean"] + jnp.exp(family["log_sd"]) * noise


def _elbo(density: Density, family: dict, data: dict, whitening: Whitening, members: Any, key: Any) -> Any:
    """From one antithetic pair, whose odd errors cancel."""
    weight, effects = _unit_count(density) / len(members), density.problem.effects
    batch = data | {"units": {name: values[members] for name, values in data["units"].items()}}
    noise, own = jnp.split(jax.random.normal(key, (density.count + len(members) * effects,)), [density.count])
    mean, log_sd = family["effect_mean"][members], family["effect_log_sd"][members]

    def joint(sign: Any) -> Any:
        free = density.position(_drawn(family, sign * noise), whitening)
        return density.joint(free, mean + sign * jnp.exp(log_sd) * own.reshape(mean.shape), batch, weight)[0]

    return lax.map(joint, np.array([1.0, -1.0])).mean() + family["log_sd"].sum() + weight * log_sd.sum()


def _advance(density: Density, data: dict, whitening: Whitening, state: dict, plan: dict) -> tuple[dict, dict, Any]:
    """Gives the state, the family's mean over the steps, and the ELBO's with the share of steps that had one."""
    import optax

    adam: Any = optax.scale_by_adam(b2=0.99)
    key = jax.random.wrap_key_data(plan["key"])

    def step(index: Any, carry: tuple) -> tuple:
        state, mean, totals = carry
        arguments = (state["family"], data, whitening, plan["members"][index], jax.random.fold_in(key, index))
        value, gradient = jax.value_and_grad(partial(_elbo, density))(*arguments)
        finite = jnp.isfinite(value + sum(part.sum() for part in gradient.values()))
        direction, moments = adam.update(gradient, optax.ScaleByAdamState(*state["moments"]))
        family = jax.tree.map(lambda x, d: x + plan["rate"] * d, state["family"], direction)
        state = jax.tree.map(partial(jnp.where, finite), {"family": family, "moments": tuple(moments)}, state)
        mean = jax.tree.map(lambda total, x: total + x / plan["count"], mean, state["family"])
        return state, mean, totals + jnp.array([jnp.where(finite, value, 0.0), finite])

    start = (state, jax.tree.map(jnp.zeros_like, state["family"]), jnp.zeros(2))
    state, mean, (total, count) = lax.fori_loop(0, plan["count"], step, start)
    return state, mean, jnp.array([total / count, count / plan["count"]])


def _state(density: Density, options: FitOptions) -> dict:
    """Without a network the whitening is a Laplace approximation, which is a good start."""
    count, local = density.count, (_unit_count(density), density.problem.effects)
    log_sd = math.log(_NETWORK_SD) * bool(density.problem.networks)
    family: dict[str, Floats] = {"mean": np.zeros(count), "log_sd": np.full(count, log_sd)}
    family |= {"effect_mean": np.zeros(local), "effect_log_sd": np.zeros(local)}
    family |= {"lower": np.zeros((count, count))} if guide_for(density, options) == "full-rank" else {}
    zeros = jax.tree.map(np.zeros_like, family)
    return {"family": family, "moments": (np.int32(0), zeros, zeros)}


def _plan(density: Density, options: FitOptions, count: int, rate: float, rng: np.random.Generator) -> dict:
    units = _unit_count(density)
    size = min(options.batch_size or (_ROWS if isinstance(density.likelihood, Rowwise) else _SUBJECTS), units)
    # Whole passes, so that every unit counts about as often.
    passes = [rng.permutation(units) for _ in range(math.ceil(_ROUND * size / units))]
    members = np.concatenate(passes)[: _ROUND * size].reshape(_ROUND, size)
    key = rng.integers(2**32, size=2, dtype=np.uint32)
    return {"members": members, "key": key, "count": np.int64(count), "rate": np.float64(rate)}


def _transformed(density: Density, data: dict, whitening: Whitening, family: dict, noise: Any, own: Any) -> tuple:
    z = family["effect_mean"] + jnp.exp(family["effect_log_sd"]) * own
    return density.joint(density.position(_drawn(family, noise), whitening), z, data)[1]


def prepare_vi(density: Density, options: FitOptions) -> tuple[Future, Future]:
    whitening, state = density.unwhitened(np.zeros(density.count), np.ones(density.count)), _state(density, options)
    plan, family = _plan(density, options, 0, 0.0, np.random.default_rng(0)), state["family"]
    noise = (family["mean"], family["effect_mean"])
    return (
        density.compiled(("vi",), partial(_advance, density), whitening, state, plan),
        density.compiled(("vi draw",), partial(_transformed, density), whitening, family, *noise),
    )


def _entropy_constant(density: Density, whitening: Whitening) -> float:
    scales = np.log(whitening.scale[: density.count][~density.dense]).sum() + np.linalg.slogdet(whitening.root)[1]
    return float(scales + density.size * (0.5 + LOG_SQRT_2PI))


def run_vi(density: Density, whitening: Whitening, options: FitOptions, progress: Callable[[str], None]) -> Fitted:
    """Cuts the learning rate whenever the ELBO stalls, and ends on the mean of the last iterates."""
    advance, transform = (future.result() for future in prepare_vi(density, options))
    problem, rng, state = density.problem, np.random.default_rng([options.seed, 8]), _state(density, options)
    data, constant = jax.device_put(density.data, jax.devices("cpu")[0]), _entropy_constant(density, whitening)
    usual = _NETWORK_RATE if problem.networks else _RATE
    rate = options.learning_rate or usual
    limit = _MOST_STEPS if options.max_iterations is None else options.max_iterations
    gain = _GAIN + _GAIN_PER_OBSERVATION * problem.runner.output_counts.sum()
    # The same minibatches and noise for every score, so that only the family's own progress shows.
    scoring = _plan(density, options, _SCORING, 0.0, rng)

    def score(family: dict) -> float:
        elbo, usable = np.asarray(advance(data, whitening, state | {"family": family}, scoring)[2])
        return float(elbo) + constant if usable > 0.5 else -math.inf

    best = (score(state["family"]), state)
    if not np.isfinite(mark := best[0]):
        raise SolveError("most draws have no finite density and gradient at the start; use nuts")
    steps, cuts, waited, trace, recent = 0, 0, 0, {}, []
    while steps < limit and not (cuts == _CUTS and len(recent) == _AVERAGED):
        count = min(_ROUND, limit - steps)
        state, mean, _ = advance(data, whitening, state, _plan(density, options, count, rate, rng))
        steps, recent, elbo = steps + count, [*recent, mean] if cuts == _CUTS else [mean], score(mean)
        trace[steps], (mark, waited) = elbo, (elbo, 0) if elbo > mark + gain else (mark, waited + 1)
        best = (elbo, state | {"family": mean}) if elbo > best[0] else best
        progress(f"step {steps}: ELBO {elbo:.1f}")
        if elbo < best[0] - _SETBACK * gain and (waited >= _PATIENCE or cuts == _CUTS):
            state, rate, cuts, waited, recent = best[1], rate * _CUT, min(cuts, _CUTS - 1), 0, []
        elif waited >= _PATIENCE and cuts < _CUTS:
            # A stall at a rate above the usual one says nothing of the optimum.
            rate, cuts, waited = rate * _CUT, cuts + (rate <= usual), 0
    family = jax.tree.map(lambda *parts: np.mean(parts, 0), *recent or [state["family"]])
    shapes = (family["mean"].shape, family["effect_mean"].shape)
    family = jax.device_put(family, jax.devices("cpu")[0])
    draws: list[tuple[Floats, Floats]] = [
        transform(data, whitening, family, *map(rng.standard_normal, shapes)) for _ in range(options.draws or DRAWS)
    ]
    natural, effects = (np.array(part)[None] for part in zip(*draws, strict=True))
    effects = effects if problem.effects else np.zeros((*natural.shape[:2], problem.size, 0))
    return Fitted(Posterior(natural, effects), trace, cuts == _CUTS)
