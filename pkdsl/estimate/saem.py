"""Stochastic approximation EM (Kuhn and Lavielle 2005), in Monolix's two phases.

Each iteration moves the chains and then steps along the score that they give. At first it is an EM step,
scaled by the information that observed effects would carry. EM crawls where the data say little about the
effects, so later steps are scaled by the marginal information, which the score's low noise allows.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pkdsl.data.population import Floats
from pkdsl.estimate.chains import Chains
from pkdsl.estimate.optimiser import gain_within, step_within
from pkdsl.estimate.options import FitOptions
from pkdsl.estimate.problem import Point, Problem

_FEWEST_CHAINS = 100  # over all subjects
_BURN_IN = 5
_EARLY, _SLOWEST_DECAY = 40, 0.9  # EM iterations, and the least share of a variance that annealing keeps in each
_GAIN, _DAMPING = 0.3, 0.02  # of later steps, and the complete information's share in their scale
# Keeps the score's noise from throwing about what the data leave open, such as a network's weights.
_RIDGE = 10.0
_SETBACK = 1.0  # in log likelihood, beyond which a step is shortened
_DRIFT, _SETTLED = 0.1, 0.05  # squared distances
_WINDOW = 20
_LEFT_TO_GAIN = 1.0
_MOST_EXPLORING, _SMOOTHING = 400, (60, 300)
_FIRST_SPREAD, _LAST_SPREAD = 0.3, 0.003  # of the artificial variability, in each coordinate's reach


@dataclass(frozen=True)
class Path:
    point: Point
    iterations: int
    converged: bool


class _Run:
    def __init__(self, problem: Problem, start: Point, options: FitOptions, rng: np.random.Generator) -> None:
        self.options, self.domains = options, problem.domains
        self.chains = Chains(problem, start, options.chains or math.ceil(_FEWEST_CHAINS / problem.size), rng)
        names = np.array(self.domains.names)[self.domains.free]
        self.residual = problem.residual
        self.unvaried = np.isin(names, problem.program.directions) & ~self.residual
        self.unvaried[problem.weights] = True
        self.information = self.metric = np.eye(len(names))
        self.ridge = _RIDGE
        self.gradients: list[Floats] = []

    def _least_steps(self, point: Point, reach: Floats) -> Floats:
        """Simulated annealing: variances fall only slowly, so that the chains keep exploring."""
        rates = (np.einsum("eep->ep", point.covariance_slopes) / np.diag(point.covariance)[:, None]).max(0)
        slowed = (self.domains.outward(point.free) < 0) & ((rates > 0) | self.residual)
        return np.where(slowed, math.log(_SLOWEST_DECAY) / np.where(self.residual, 2.0, np.maximum(rates, 1.0)), -reach)

    def iterate(self, gain: float, early: float | None = None) -> None:
        """`early` is how far the EM iterations have got, from 0 to 1."""
        chains, point = self.chains, self.chains.point
        reach = self.domains.reach(point.free, point.natural) / 2
        first_stage = self.options.variability == "first-stage" and early is not None
        chains.spread = (
            first_stage * _FIRST_SPREAD * (_LAST_SPREAD / _FIRST_SPREAD) ** (early or 0) * reach * self.unvaried
        )
        chains.move()
        sampled = chains.evaluate()
        priors = sampled.prior_information * (1 - 1 / chains.count)
        self.information = sampled.information / chains.count + priors
        damping = sampled.complete_information / chains.count
        if early is None:
            # Unlimited, it would hold a typical value still as soon as its effect's variance became small.
            share = np.sqrt(np.minimum(_DAMPING, (np.diag(self.information) + reach**-2.0) / np.diag(damping)))
            damping = damping * np.outer(share, share)
        self.metric = self.information + damping + np.diag(self.ridge * self.unvaried / reach**2)
        gradient = sampled.scores.sum(0) / chains.count + sampled.prior[1]
        self.gradients.append(gradient)
        low = self._least_steps(point, reach) if early is not None and self.options.annealing else -reach
        # A parameter with artificial variability moves to its chains' mean instead.
        scored, recentred = chains.spread == 0, chains.offsets.mean(0)
        step = step_within(self.metric, gain * gradient, low * scored, reach * scored, point.weights)
        chains.offsets = (chains.offsets - recentred) * ~scored
        for share in (1.0, 0.3, 0.1, 0.0):
            if chains.carry_to(chains.problem.at(point.free + share * step + recentred), _SETBACK if share else np.inf):
                break
        self.ridge = max(0.9 * self.ridge, _RIDGE) if share == 1.0 else min(2.0 * self.ridge, 1e3 * _RIDGE)

    def promised(self, count: int) -> float:
        """The gain in log likelihood that the mean of the last gradients still promises."""
        point, gradient = self.chains.point, np.mean(self.gradients[-count:], axis=0)
        return gain_within(self.metric, gradient, self.domains.reach(point.free, point.natural), point.weights)

    def distance(self, differences: Floats) -> float:
        """Their mean square in standard errors, which a drift that changes no prediction does not add to."""
        return float(np.mean(((differences @ self.information) * differences).sum(-1)))


def run_saem(
    problem: Problem, start: Point, options: FitOptions, rng: np.random.Generator, observe: Callable[[int, Point], None]
) -> Path:
    """`observe` sees each iteration's estimates."""
    run = _Run(problem, start, options, rng)
    chains, path = run.chains, []
    for _ in range(_BURN_IN):
        chains.move()
    most = _MOST_EXPLORING if options.max_iterations is None else options.max_iterations
    stationary = False
    while len(path) < most and not stationary:
        run.iterate(1.0, len(path) / _EARLY) if len(path) < _EARLY else run.iterate(_GAIN)
        path.append(chains.point.free)
        observe(len(path), chains.point)
        if len(path) >= _EARLY + 2 * _WINDOW:
            earlier, later = np.array(path[-2 * _WINDOW : -_WINDOW]), np.array(path[-_WINDOW:])
            # A drift counts only beyond what the iterates' own wandering explains.
            stationary = (
                run.distance(later.mean(0) - earlier.mean(0)) < _DRIFT + run.distance(later - later.mean(0)) / 2
            )

    # Steps that shrink more slowly than 1/k, and the average of the iterates, forget a poor start quickly.
    chains.adaptation, averages = 0.0, [np.mean(path[-_WINDOW // 2 :], axis=0) if path else start.free]
    for k in range(1, (_SMOOTHING[1] if path else 0) + 1):
        run.iterate(_GAIN * (1.0 + k / 10.0) ** -0.7)
        averages.append(averages[-1] + (chains.point.free - averages[-1]) / (k + _WINDOW // 2))
        observe(len(path) + k, problem.at(averages[-1]))
        if k >= _SMOOTHING[0] and run.distance(averages[-1] - averages[-2 * _WINDOW]) < _SETTLED:
            break
    # Iterates also stand still where the model fails at every step, and only the gradient shows that.
    converged = stationary and run.promised(len(averages) - 1) < _LEFT_TO_GAIN
    return Path(problem.at(averages[-1]), len(path) + len(averages) - 1, converged)
