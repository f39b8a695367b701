"""Markov chains on the random effects, and the estimate of the likelihood's gradient that they give."""

import math
from dataclasses import replace

import numpy as np

from pkdsl.data.population import Floats
from pkdsl.estimate.failure import failure
from pkdsl.estimate.modes import apply, carried, descend, expected_hessian, first_effects, outer
from pkdsl.estimate.objective import Evaluation
from pkdsl.estimate.problem import Local, Point, Problem
from pkdsl.stats.priors import log_prior

_MEMORY = 0.85  # the old value's share in each subject's running centre and information
_FREEDOM = 5.0  # of the Student t proposal about that centre


def _bound(point: Point, effects: Floats, roots: Floats, loss: Floats) -> float:
    """-log of the joint density over the transported one, up to a constant. `roots` are triangular."""
    entropy = np.log(np.einsum("nii->ni", roots)).sum()
    return float((loss + point.penalty(effects) + point.log_root_determinant).sum() - entropy)


class Chains:
    """Arrays are by chain, with a subject's chains next to each other."""

    def __init__(self, problem: Problem, start: Point, count: int, rng: np.random.Generator) -> None:
        effects = first_effects(problem.measure, start, problem.everyone)
        effects, local = descend(problem.measure, start, problem.everyone, effects, 1)
        if not np.isfinite(local.loss).all():
            raise failure(problem, start, local)
        if problem.networks:
            local = problem.measure(start, problem.everyone, effects, 1, weights=True)
        owner = np.repeat(problem.everyone, count)
        self.problem, self.count, self.rng = problem.on(problem.subjects[owner]), count, rng
        self.point, self.effects, self.centre = self.problem.at(start.free), effects[owner], effects[owner]
        self.running, self.loss = local.take(owner), local.loss[owner]
        self.roots = self._roots(self.point)
        self.stride, self.adaptation = np.full(len(owner), 1.5 / math.sqrt(problem.effects)), 0.1
        self.about_weights = np.zeros(len(start.weights))  # a typical chain's information about each
        # With "variability at the first stage": each chain's own offsets of the coordinates, and their SDs.
        self.offsets, self.spread = np.zeros((len(owner), len(start.free))), np.zeros(len(start.free))

    def _roots(self, point: Point) -> Floats:
        """Of each subject's approximate conditional covariance."""
        own = self.running.take(self.problem.everyone[:: self.count])
        return np.repeat(np.linalg.inv(np.linalg.cholesky(expected_hessian(point, own))).mT, self.count, axis=0)

    def _measure(self, point: Point, effects: Floats, offsets: Floats, order: int, exploring: bool) -> Local:
        if offsets.any():
            domains = self.problem.domains
            varied = np.isin(np.arange(len(point.natural)), domains.free[offsets.any(0)])
            point = replace(
                point,
                natural=np.where(varied, domains.to_scalars(point.free + offsets, point.natural)[0], point.natural),
            )
        return self.problem.measure(point, self.problem.everyone, effects, order, exploring, weights=True)

    def _try(self, effects: Floats, offsets: Floats, log_ratio: Floats | float) -> np.ndarray:
        """Metropolis-Hastings. `log_ratio` is the part that is not the observations' likelihood."""
        loss = self._measure(self.point, effects, offsets, 0, exploring=True).loss
        taken = np.log(self.rng.random(len(loss))) < self.loss - loss + log_ratio
        self.loss[taken], self.effects[taken], self.offsets[taken] = loss[taken], effects[taken], offsets[taken]
        return taken

    def _try_effects(self, effects: Floats, log_proposal_ratio: Floats | float = 0.0) -> np.ndarray:
        return self._try(
            effects, self.offsets, self.point.penalty(self.effects) - self.point.penalty(effects) + log_proposal_ratio
        )

    def move(self) -> None:
        point, rng, (count, size) = self.point, self.rng, self.effects.shape
        # One effect redrawn from its prior given the rest, which is how a chain crosses between modes.
        chosen, effects = rng.integers(size, size=count), self.effects.copy()
        pull, precision = (effects * point.precision[chosen]).sum(1), np.diag(point.precision)[chosen]
        effects[np.arange(count), chosen] += (rng.standard_normal(count) * np.sqrt(precision) - pull) / precision
        self._try(effects, self.offsets, 0.0)

        # A fresh draw about the subject's centre, which is nearly always taken where its posterior is normal.
        draw = rng.standard_normal((count, size)) * np.sqrt(_FREEDOM / rng.chisquare(_FREEDOM, (count, 1)))
        here = np.linalg.solve(self.roots, (self.effects - self.centre)[..., None])[..., 0]
        new, old = (np.log1p((z**2).sum(1) / _FREEDOM) for z in (draw, here))
        self._try_effects(self.centre + apply(self.roots, draw), (_FREEDOM + size) / 2 * (new - old))

        for _ in range(1 + size // 4):
            step = self.stride[:, None] * apply(self.roots, rng.standard_normal((count, size)))
            self.stride *= np.exp(self.adaptation * (self._try_effects(self.effects + step) - 0.3))
        if self.spread.any():
            self._move_offsets()

    def _move_offsets(self) -> None:
        varied, slopes = self.spread > 0, self.point.slopes
        weights = np.where(varied, self.spread**-2.0, 0.0)
        informed = (slopes * (self.running.information[:, :, : slopes.shape[1]] @ slopes)).sum(1)
        informed[:, self.point.weights] = self.about_weights
        sizes = np.where(varied, (informed + weights) ** -0.5, 0.0) / math.sqrt(varied.sum())
        for _ in range(3):
            offsets = self.offsets + 1.5 * sizes * self.rng.standard_normal(sizes.shape)
            self._try(self.effects, offsets, 0.5 * (self.offsets**2 - offsets**2) @ weights)

    def _pooled(self, by_chain: Floats) -> Floats:
        return np.repeat(by_chain.reshape(-1, self.count, *by_chain.shape[1:]).mean(1), self.count, axis=0)

    def evaluate(self) -> Evaluation:
        """Scores whose expectations are the marginal likelihood's, summed over a subject's chains.

        By Stein's identity the joint gradient for the effects has mean 0, and its product with them the
        identity matrix. Subtracting both removes all noise where the posterior is normal, and adds no bias.
        """
        point, size, running = self.point, self.problem.effects, self.running
        local = self._measure(point, self.effects, self.offsets, 1, exploring=False)
        solved = np.isfinite(local.loss)
        gradient = np.where(solved[:, None], local.gradient, 0.0)
        spread = self.roots @ self.roots.mT
        excess = apply(spread, gradient[:, :size] + self.effects @ point.precision)
        aim = self.effects - excess - self.centre
        second = outer(self.centre + 2.0 * aim, self.centre) + outer(aim, self.effects - self.centre)
        by_covariance = point.precision @ (spread @ running.information[:, :size, :size] - second @ point.precision)
        by_direction = gradient - apply(running.information[:, :size].mT, excess)
        scores = (
            point.direction_scores(by_direction, point.slopes) + point.spread_scores(0.5 * by_covariance)
        ) * solved[:, None]

        # Far from normal, the aim overshoots; the chain's own position is always a fair sample.
        tame = solved & (np.abs(aim) < 2.0 * np.sqrt(np.einsum("nii->ni", spread))).all(1)
        self.centre += (1 - _MEMORY) * self._pooled(np.where(tame[:, None], aim, self.effects - self.centre))
        latest = self._pooled(np.where(solved[:, None, None], local.information, running.information))
        self.running = running._replace(information=_MEMORY * running.information + (1 - _MEMORY) * latest)
        if local.factors is not None:
            known = np.where(solved[:, None, None], local.information, 0.0)
            factors = np.nan_to_num(local.factors)
            local = local._replace(loss=self.loss, information=known, factors=factors)
            self.about_weights = np.square(factors).sum(0) / len(solved)
        return Evaluation(
            self.problem, point, self.effects, running, self.loss, lambda: local, lambda _: scores, point.slopes
        )

    def _prior(self, point: Point) -> float:
        return -log_prior(self.problem.domains.parameters, point.natural)[0]

    def carry_to(self, point: Point, allowed: float) -> bool:
        """Moves the chains as their normal approximations move. False, and no change, if they fit clearly worse.

        The moved chains give a lower bound on the new point's likelihood, with the old one's random numbers.
        """
        before, size, roots = self.point, self.problem.effects, self._roots(point)
        moved = point.position - before.position
        push = apply(self.running.information[:, :size], moved) + self.centre @ (point.precision - before.precision)
        step = -apply(roots @ roots.mT, push)
        centre = self.centre + carried(point, self.running, moved[:, :size] * point.varies, step, 1.0)
        effects = centre + apply(roots, np.linalg.solve(self.roots, (self.effects - self.centre)[..., None])[..., 0])
        loss = self._measure(point, effects, self.offsets, 0, exploring=False).loss
        worse = _bound(point, effects, roots, loss) - _bound(before, self.effects, self.roots, self.loss)
        if solved := bool(worse / self.count + self._prior(point) - self._prior(before) < allowed):
            self.point, self.centre, self.effects, self.roots, self.loss = point, centre, effects, roots, loss
        return solved
