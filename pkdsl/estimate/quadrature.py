"""Adaptive Gauss-Hermite quadrature about each subject's mode. With one node it is Laplace's method."""

import itertools
from typing import NamedTuple

import numpy as np

from pkdsl.data.population import Floats, Ints
from pkdsl.estimate.conditional import Conditional
from pkdsl.estimate.modes import exact_hessian
from pkdsl.estimate.objective import Evaluation
from pkdsl.estimate.problem import Local, Point, Problem

_DIFFERENCE = 3e-3  # in the mode's SDs
_FLATTEST = 0.2  # curvature at a mode, relative to the prior's, that goes unpenalised


def _guard(point: Point, hessian: Floats) -> tuple[Floats, Floats, Floats]:
    """A penalty on each mode that is far flatter than the prior, with its derivatives for the Hessian and Ω.

    Where two modes merge the Hessian is singular, and Laplace's objective falls without limit although the
    likelihood does nothing of the kind. Unguarded, the search would end there.
    """
    values, vectors = np.linalg.eigh(point.factor.T @ hessian @ point.factor)
    shortfall = np.maximum(np.log(_FLATTEST / np.maximum(values, 1e-12)), 0.0)
    directions = point.factor @ vectors
    by_hessian = (directions * (-shortfall / values)[:, None]) @ directions.mT
    by_covariance = point.precision @ (directions * -shortfall[:, None]) @ directions.mT @ point.precision
    return 0.5 * (shortfall**2).sum(1), by_hessian, by_covariance


class _Moments(NamedTuple):
    """Averages over each subject's nodes, weighted by their shares of its likelihood."""

    loss: Floats  # -log of the sum over the nodes
    gradient: Floats
    pull: Floats  # the prior's part of the gradient for the effects
    squared_pull: Floats
    stretch: Floats  # the whole gradient for the effects times the node


class Quadrature(Conditional):
    def __init__(self, problem: Problem, nodes: int) -> None:
        super().__init__(problem)
        points, weights = np.polynomial.hermite_e.hermegauss(nodes)
        grid = np.array(list(itertools.product(range(nodes), repeat=problem.effects)))
        self.nodes = points[grid]
        self.log_weights = (np.log(weights / weights.sum()) + points**2 / 2)[grid].sum(1)

    def hessian(self, point: Point, local: Local) -> Floats:
        return exact_hessian(point, local)

    def approximation(self, point: Point, effects: Floats, local: Local) -> Floats:
        return super().approximation(point, effects, local) + _guard(point, self.hessian(point, local))[0]

    def _moments(self, point: Point, subjects: Ints, modes: Floats, local: Local, roots: Floats) -> _Moments:
        """Along the directions that `local` has."""
        (count, size), weights = self.nodes.shape, local.factors is not None
        effects = modes[subjects, None] + self.nodes @ roots[subjects].mT
        if count == 1:
            at_nodes = local.take(subjects)
        else:
            at_nodes = self.measure(point, np.repeat(subjects, count), effects.reshape(-1, size), 1, True, weights)
        logs = self.log_weights - at_nodes.loss.reshape(-1, count) - point.penalty(effects)
        largest = logs.max(1)
        shares = np.exp(logs - largest[:, None])
        total = shares.sum(1)
        shares = (shares / total[:, None])[..., None]
        gradient = np.where(shares > 0, at_nodes.gradient.reshape(len(subjects), count, -1), 0.0)
        pull = effects @ point.precision
        stretch = (shares * (gradient[..., :size] + pull)).mT @ self.nodes
        weighted = shares * pull
        return _Moments(
            -largest - np.log(total), (shares * gradient).sum(1), weighted.sum(1), weighted.mT @ pull, stretch
        )

    def _by_hessian(self, point: Point, modes: Floats, roots: Floats, weights: Floats) -> Floats:
        """½ tr(R Y Rᵀ ∂H) along each direction. These third derivatives are differences of exact second ones."""
        size, everyone = self.problem.effects, self.problem.everyone
        moves = _DIFFERENCE * np.concatenate([roots.mT, -roots.mT], axis=1)
        beside = self.measure(
            point, np.repeat(everyone, 2 * size), (modes[:, None] + moves).reshape(-1, size), 2, True, weights=True
        )
        curvature = np.where(np.isfinite(beside.loss)[:, None, None], beside.curvature, np.nan)
        up, down = np.moveaxis(curvature.reshape(len(modes), 2, size, size, -1), 1, 0)
        return np.einsum("nek,nked->nd", roots @ weights, up - down) / (4 * _DIFFERENCE)

    def integrate(self, point: Point, effects: Floats, local: Local) -> Evaluation:
        problem, size = self.problem, self.problem.effects
        # The Hessian's determinant feels an error in the mode at first order, so the last step is really taken.
        effects = effects + self.last_step(point, effects, self.require(local))[0]
        local = self.require(self.measure(point, problem.everyone, effects, 2))
        hessian = exact_hessian(point, local)
        factors, (guards, guard_by_hessian, guard_by_covariance) = np.linalg.cholesky(hessian), _guard(point, hessian)
        roots = np.linalg.inv(factors).mT

        def moments_of(local: Local) -> _Moments:
            parts = [self._moments(point, group, effects, local, roots) for group in problem.groups(len(self.nodes))]
            return _Moments(*map(np.concatenate, zip(*parts, strict=True)))

        narrow = moments_of(local)
        losses = narrow.loss + point.log_root_determinant + np.log(np.einsum("nii->ni", factors)).sum(1)

        def scores(local: Local) -> Floats:
            moments = moments_of(local) if problem.networks else narrow
            # The nodes move with the Hessian's Cholesky factor. An exact integral would not notice: Y would be 0.
            misfit = np.eye(size) - roots.mT @ moments.stretch
            weights = np.triu(misfit) + np.triu(misfit, 1).mT + 2.0 * factors.mT @ guard_by_hessian @ factors
            by_hessian = self._by_hessian(point, effects, roots, weights)
            whitened = point.precision @ roots
            by_covariance = 0.5 * (point.precision - moments.squared_pull - whitened @ weights @ whitened.mT)
            by_covariance += guard_by_covariance
            by_mode = moments.gradient[:, :size] + moments.pull + by_hessian[:, :size]
            return self.scores(point, local, effects, moments.gradient + by_hessian, by_covariance, by_mode)

        return Evaluation(
            problem, point, effects, local, losses, self.widen(point, effects), scores, point.slopes, guards=guards
        )
