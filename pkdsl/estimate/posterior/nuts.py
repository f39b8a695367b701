"""blackjax's No-U-Turn sampler (Hoffman and Gelman 2014), with a warm-up that the chains share.

After each window their draws and gradients together give the next metric, so it is dense after fewer draws than
one chain's window adaptation would need. Chains meet only there, so threads do not change the result.
"""

import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from functools import partial
from threading import Event
from typing import Any

import jax
import numpy as np
from jax import lax
from jax import numpy as jnp

from pkdsl.data.population import Floats
from pkdsl.engine.algebra import put
from pkdsl.errors import SolveError
from pkdsl.estimate.options import FitOptions
from pkdsl.estimate.posterior.density import Density, Whitening
from pkdsl.estimate.posterior.draws import Posterior, arviz

CHAINS, DRAWS, _WARMUP, MOST_DOUBLINGS = 4, 1000, 500, 10
# Rates of acceptance. Where draws diverge, sampling begins again with the next, which takes smaller steps.
_TARGETS, _STRAY_DIVERGENCES, _LOOKS = (0.85, 0.95, 0.99), 0.0005, 4
# Few observations leave a posterior far from normal, with narrow tails that long steps skip without diverging.
# They also make a step cheap, so such a posterior gets the smallest steps and more draws from the start.
_FEW_OBSERVATIONS, _DRAWS_IF_FEW = 100, 4000
# Sampling goes on, by default, until each parameter's SD is this well known; but not if the chains are far apart.
_SD_ERROR, _RHAT, _HOPELESS_RHAT, _MOST_ROUNDS = 0.03, 1.01, 1.2, 4
# Shares of the warm-up. The first and the last adapt only the step size.
_WINDOWS = (0.06, 0.1, 0.2, 0.44, 0.2)
_AT_ONCE, _SECONDS_AT_ONCE = 50, 0.5
_OVERDISPERSION = 1.5
STATISTICS = ("lp", "energy", "acceptance_rate", "step_size", "tree_depth", "n_steps", "diverging")


def _advance(density: Density, data: dict, whitening: Whitening, chain: dict, plan: dict) -> tuple[dict, dict]:
    """Up to _AT_ONCE draws."""
    from blackjax.adaptation.step_size import DualAveragingAdaptationState, dual_averaging_adaptation
    from blackjax.mcmc import hmc, nuts

    kernel: Any = nuts.build_kernel()
    begin, update, _ = dual_averaging_adaptation(plan["target"])
    log_density, key = partial(density.log_density, data, whitening), jax.random.wrap_key_data(chain["key"])

    def step(index: Any, carry: tuple) -> tuple:
        state, averaging, kept = carry
        adaptation = DualAveragingAdaptationState(*averaging)
        size = jnp.exp(jnp.where(plan["adapt"], adaptation.log_step_size, adaptation.log_step_size_avg))
        own = jax.random.fold_in(key, plan["first"] + index)
        state, info = kernel(own, state, log_density, size, np.ones(density.size), MOST_DOUBLINGS)
        averaging = jnp.where(plan["adapt"], jnp.array(update(adaptation, info.acceptance_rate), float), averaging)
        natural, effects = density.at(density.position(state.position, whitening), data)[1]
        statistics = [state.logdensity, info.energy, info.acceptance_rate, size, info.num_trajectory_expansions]
        draw = {
            "u": state.position,
            "gradient": state.logdensity_grad,
            "parameters": state.position[: density.count],
            "natural": natural,
            "effects": effects.reshape(-1),
            "statistics": jnp.array([*statistics, info.num_integration_steps, info.is_divergent], float),
        }
        return state, averaging, {name: put(kept[name], index, values) for name, values in draw.items()}

    widths = {"u": density.size, "gradient": density.size, "parameters": density.count, "natural": len(data["fixed"])}
    widths |= {"effects": density.size - density.count, "statistics": len(STATISTICS)}
    restarted = jnp.array(begin(jnp.exp(chain["averaging"][1])), float)
    state, averaging, kept = lax.fori_loop(
        0,
        plan["count"],
        step,
        (
            hmc.HMCState(chain["u"], chain["value"], chain["gradient"]),
            jnp.where(plan["restart"], restarted, chain["averaging"]),
            {name: jnp.zeros((_AT_ONCE, width)) for name, width in widths.items()},
        ),
    )
    return chain | dict(zip(("u", "value", "gradient"), state, strict=True)) | {"averaging": averaging}, kept


def _plan(first: int, count: int, adapt: bool, restart: bool, target: float) -> dict:
    plan = {"first": first, "count": count, "adapt": adapt, "restart": restart, "target": target}
    return {name: np.asarray(value) for name, value in plan.items()}


def _chain(u: Floats, value: float, gradient: Floats, key: Any) -> dict:
    averaging = np.full(5, np.log(0.5 * len(u) ** -0.25))
    return {"u": u, "value": np.float64(value), "gradient": gradient, "averaging": averaging, "key": key}


def prepare_nuts(density: Density) -> Future:
    zeros, whitening = np.zeros(density.size), density.unwhitened(np.zeros(density.count), np.ones(density.count))
    arguments = (whitening, _chain(zeros, 0.0, zeros, np.zeros(2, np.uint32)), _plan(0, 0, True, True, 0.0))
    return density.compiled(("nuts",), partial(_advance, density), *arguments)


def _started(density: Density, whitening: Whitening, rng: np.random.Generator) -> dict:
    """Further from the mode than a draw would be, unless the density there is far below a normal's."""
    u, floor = rng.standard_normal(density.size), density.gradient(np.zeros(density.size), whitening)[0]
    u[: density.count] *= _OVERDISPERSION
    for share in 0.5 ** np.arange(30):
        value, gradient = density.gradient(share * u, whitening)
        if value > floor - 2 * (u @ u) - 20:
            return _chain(share * u, value, gradient, rng.integers(2**32, size=2, dtype=np.uint32))
    raise SolveError("the model cannot be evaluated anywhere around the posterior's mode")


def _power(matrix: Floats, exponent: float) -> Floats:
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * values**exponent) @ vectors.T


def _adapted(density: Density, whitening: Whitening, u: Floats, gradient: Floats) -> Whitening:
    """The geometric mean of the draws' covariance and the inverse of the gradients', which is exact for a normal."""
    spread, steepness, where = u.std(0) + 1e-9, gradient.std(0) + 1e-9, np.flatnonzero(density.dense)
    scale, shrink = np.sqrt(spread / steepness).clip(0.01, 100.0), np.eye(len(where)) * (1 + len(where)) / len(u)
    a, b = ((x[:, where] - x[:, where].mean(0)) / sd[where] for x, sd in ((u, spread), (gradient, steepness)))
    size = np.sqrt(spread * steepness)[where]
    a, b = ((x.T @ x / len(u) + shrink) * np.outer(size, size) for x in (a, b))
    covariance = _power(b, -0.5) @ _power(_power(b, 0.5) @ a @ _power(b, 0.5), 0.5) @ _power(b, -0.5)
    root = (whitening.root * scale[where]) @ _power(covariance, 0.5)
    return whitening._replace(scale=whitening.scale * scale, root=root)


class _Chains:
    def __init__(
        self, density: Density, whitening: Whitening, options: FitOptions, progress: Callable[[str], None]
    ) -> None:
        self.density, self.whitening, self.progress = density, whitening, progress
        seeds = ([options.seed, 7, number] for number in range(options.chains or CHAINS))
        self.chains = [_started(density, whitening, np.random.default_rng(seed)) for seed in seeds]
        self.advance, self.data = prepare_nuts(density).result(), jax.device_put(density.data, jax.devices("cpu")[0])
        self.done, self.stopped = [0] * len(self.chains), Event()
        self.pool = ThreadPoolExecutor(density.problem.runner.threads, thread_name_prefix="pkdsl-chain")

    def close(self) -> None:
        self.stopped.set()
        self.pool.shutdown(cancel_futures=True)

    def run(self, length: int, target: float | None, stage: str) -> dict[str, Floats]:
        """[chain, draw, ...]. With a target, the step size adapts."""
        wanted = ("u", "gradient") if target else ("parameters", "natural", "effects", "statistics")
        end = self.done[0] + length

        def of_chain(number: int) -> list[Floats]:
            parts, at_once = [], 1
            while (size := min(at_once, end - self.done[number])) and not self.stopped.is_set():
                started = time.perf_counter()
                plan = _plan(self.done[number], size, bool(target), bool(target) and not parts, target or 0.0)
                self.chains[number], kept = self.advance(self.data, self.whitening, self.chains[number], plan)
                parts.append([np.asarray(kept[name])[:size] for name in wanted])
                at_once = int(np.clip(size * _SECONDS_AT_ONCE / (time.perf_counter() - started), 1, _AT_ONCE))
                self.done[number] += size
                self.progress(f"{stage}: the chains are at draws {', '.join(map(str, self.done))}")
            return list(map(np.concatenate, zip(*parts, strict=True)))

        by_chain = self.pool.map(of_chain, range(len(self.chains)))
        return dict(zip(wanted, map(np.stack, zip(*by_chain, strict=True)), strict=True))

    def warm_up(self, lengths: list[int], target: float, end: int) -> None:
        for window, length in enumerate(lengths):
            seen = self.run(length, target, f"warm-up, of {end} draws in all")
            u, gradient = np.concatenate(seen["u"]), np.concatenate(seen["gradient"])
            if 0 < window < len(lengths) - 1 and len(u) >= 20:
                density, old, self.whitening = (
                    self.density,
                    self.whitening,
                    _adapted(self.density, self.whitening, u, gradient),
                )
                for chain in self.chains:
                    moved = density.whitened(density.position(np.asarray(chain["u"]), old), self.whitening)
                    value, slope = density.gradient(moved, self.whitening)
                    chain |= {"u": moved, "value": np.float64(value), "gradient": slope}

    def sample(self, draws: int, tolerated: float, end: int) -> dict[str, Floats] | None:
        """None as soon as more than that share of them have diverged."""
        parts = []
        for piece in np.array_split(range(draws), _LOOKS):
            parts.append(self.run(len(piece), None, f"sampling, of {end} draws in all"))
            if sum(part["statistics"][..., -1].sum() for part in parts) > tolerated * draws * len(self.chains):
                return None
        return _joined(parts)


def _joined(parts: list[dict[str, Floats]]) -> dict[str, Floats]:
    return {name: np.concatenate([part[name] for part in parts], 1) for name in parts[0]}


def _worth_more(draws: Floats) -> bool:
    """Of [chain, draw, coordinate]."""
    rhat = np.max(arviz().rhat(draws, 0, 1)) if len(draws) > 1 else 1.0
    error = np.max(arviz().mcse(draws, 0, 1, method="sd") / draws.std((0, 1)))
    return bool(rhat < _HOPELESS_RHAT and (rhat > _RHAT or error > _SD_ERROR))


def run_nuts(density: Density, whitening: Whitening, options: FitOptions, progress: Callable[[str], None]) -> Posterior:
    windows = np.diff(np.round((options.warmup or _WARMUP) * np.cumsum([0, *_WINDOWS])).astype(int)).tolist()
    # A network's weights have no normal shape and no values to agree on, so more of either would not help.
    plain = not density.problem.networks
    few = plain and density.problem.runner.output_counts.sum() <= _FEW_OBSERVATIONS
    targets = [options.target_accept] if options.target_accept else _TARGETS[-1:] if few else _TARGETS
    draws, kept = options.draws or (_DRAWS_IF_FEW if few else DRAWS), None
    with closing(_Chains(density, whitening, options, progress)) as chains:
        for target in targets:
            end, last = chains.done[0] + sum(windows) + draws, target == targets[-1]
            chains.warm_up(windows, target, end)
            if kept := chains.sample(draws, 1.0 if last else _STRAY_DIVERGENCES, end):
                break
        assert kept is not None
        for _ in range(_MOST_ROUNDS - 1 if plain and not options.draws else 0):
            if _worth_more(kept["parameters"]):
                kept = _joined([kept, chains.run(draws, None, f"sampling on, to {chains.done[0] + draws} draws")])
    statistics = dict(zip(STATISTICS, np.moveaxis(kept["statistics"], -1, 0), strict=True))
    statistics |= {name: statistics[name].astype(int) for name in ("tree_depth", "n_steps")}
    effects = kept["effects"].reshape(*kept["effects"].shape[:2], density.problem.size, density.problem.effects)
    return Posterior(kept["natural"], effects, statistics | {"diverging": statistics["diverging"] > 0})
