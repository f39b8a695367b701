"""The marginal likelihood, and each subject's conditional distribution, by importance sampling."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pkdsl.data.population import Floats, Ints
from pkdsl.estimate.conditional import log_root_determinants
from pkdsl.estimate.modes import expected_hessian, outer
from pkdsl.estimate.objective import Evaluation
from pkdsl.stats.functions import special

_FREEDOM = 6.0  # of the Student t proposal, whose heavy tails keep the weights bounded
_FROM_PRIOR = 0.05  # share of the draws, which covers modes that the proposal misses
_PILOT, _FEWEST_PILOTED = 0.25, 100


@dataclass(frozen=True)
class Draws:
    effects: Floats  # [subject, draw, effect]
    weights: Floats  # [subject, draw], which sum to 1
    losses: Floats  # each subject's -log likelihood

    @property
    def mean(self) -> Floats:
        return (self.weights[..., None] * self.effects).sum(1)

    @property
    def covariance(self) -> Floats:
        centred = self.effects - self.mean[:, None]
        return (self.weights[..., None] * centred).mT @ centred

    @property
    def variances(self) -> Floats:
        """The Monte Carlo variance of each loss."""
        return (self.weights**2).sum(1) - 1.0 / self.weights.shape[1]

    def picks(self, count: int, rng: np.random.Generator) -> Ints:
        """[subject, pick] among the draws, equally weighted and in random order."""
        ladder = (rng.random((len(self.weights), 1)) + np.arange(count)) / count
        chosen = [np.searchsorted(np.cumsum(w)[:-1], u) for w, u in zip(self.weights, ladder, strict=True)]
        return rng.permuted(chosen, axis=1)

    def resample(self, count: int, rng: np.random.Generator) -> Floats:
        """[subject, pick, effect]"""
        return np.take_along_axis(self.effects, self.picks(count, rng)[..., None], axis=1)


def _random(shape: tuple[int, int, int], rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Normal deviates, and the chi-squared ones that make Student's t of them."""
    return rng.standard_normal(shape), rng.chisquare(_FREEDOM, (*shape[:2], 1))


def even(shape: tuple[int, int, int], rng: np.random.Generator) -> tuple[Floats, Floats]:
    """As random ones, but from Roberts's lattice: several times as precise, with no estimate of their error."""
    subjects, count, size = shape
    root = 2.0
    for _ in range(30):
        root = (1 + root) ** (1 / (size + 2))
    lattice = np.arange(count)[:, None] * root ** -np.arange(1.0, size + 2)
    normal = special().ndtri((lattice[:, 1:] + rng.random((subjects, 1, size))) % 1)
    return normal, special().chdtri(_FREEDOM, (lattice[:, :1] + rng.random()) % 1)


def _draw(
    at: Evaluation,
    subjects: Ints,
    centre: Floats,
    spread: Floats,
    count: int,
    rng: np.random.Generator,
    deviates: Callable,
) -> Draws:
    point, size = at.point, at.problem.effects
    from_prior = math.ceil(_FROM_PRIOR * count)
    root = np.linalg.cholesky(spread)
    normal, squares = deviates((len(subjects), count, size), rng)
    heavy = normal * np.sqrt(_FREEDOM / squares)
    effects = centre[:, None] + heavy @ root.mT
    effects[:, :from_prior] = normal[:, :from_prior] @ point.factor.T

    log_prior = -point.penalty(effects) - point.log_root_determinant - size / 2 * math.log(2 * math.pi)
    distance = (((effects - centre[:, None]) @ np.linalg.inv(root).mT) ** 2).sum(2)
    constant = math.lgamma((_FREEDOM + size) / 2) - math.lgamma(_FREEDOM / 2) - size / 2 * math.log(_FREEDOM * math.pi)
    log_t = constant - log_root_determinants(spread)[:, None] - (_FREEDOM + size) / 2 * np.log1p(distance / _FREEDOM)
    share = from_prior / count
    log_proposal = np.logaddexp(math.log(share) + log_prior, math.log1p(-share) + log_t)
    loss = at.problem.measure(point, np.repeat(subjects, count), effects.reshape(-1, size), 0, True).loss
    logs = log_prior - log_proposal - loss.reshape(-1, count)
    largest = logs.max(1)
    weights = np.exp(logs - largest[:, None])
    return Draws(effects, weights / weights.sum(1)[:, None], -largest - np.log(weights.mean(1)))


def conditional_draws(
    at: Evaluation, subjects: Ints, count: int, rng: np.random.Generator, deviates: Callable = _random
) -> Draws:
    """A pilot run at the mode's Gaussian finds the mean and covariance, which then shape the proposal."""
    mode, spread = at.effects[subjects], np.linalg.inv(expected_hessian(at.point, at.local.take(subjects)))
    if count < _FEWEST_PILOTED:
        return _draw(at, subjects, mode, spread, count, rng, deviates)
    pilot = _draw(at, subjects, mode, 1.2 * spread, max(int(_PILOT * count), 50), rng, deviates)
    effective = 1.0 / (pilot.weights**2).sum(1)
    trust = (effective / (effective + 2.0 * at.problem.effects))[:, None]
    moved = pilot.mean - mode
    spread = spread + trust[..., None] * (pilot.covariance - spread + (1 - trust[..., None]) * outer(moved, moved))
    return _draw(at, subjects, mode + trust * moved, spread, count, rng, deviates)


@dataclass(frozen=True)
class Marginal:
    losses: Floats
    error: float  # the Monte Carlo SD of their sum
    mean: Floats  # of each subject's effects
    sd: Floats


def marginal_likelihood(at: Evaluation, count: int, rng: np.random.Generator) -> Marginal:
    parts = []
    for subjects in at.problem.groups(count):
        draws = conditional_draws(at, subjects, count, rng)
        parts.append((draws.losses, draws.variances, draws.mean, np.sqrt(np.einsum("nii->ni", draws.covariance))))
    losses, variances, mean, sd = map(np.concatenate, zip(*parts, strict=True))
    return Marginal(losses, math.sqrt(max(variances.sum(), 0.0)), mean, sd)
