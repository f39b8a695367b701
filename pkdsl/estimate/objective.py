"""What the optimiser asks of a method: -log likelihood at a point, its gradient, and a guess at its Hessian."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from pkdsl.data.population import Floats
from pkdsl.errors import SolveError
from pkdsl.estimate.failure import failure
from pkdsl.estimate.modes import expected_hessian
from pkdsl.estimate.problem import Local, Point, Problem
from pkdsl.stats.priors import has_prior, log_prior, weight_stiffness


@dataclass(frozen=True)
class Evaluation:
    problem: Problem
    point: Point
    effects: Floats  # [subject, effect]
    local: Local  # at those effects
    losses: Floats  # each subject's -log likelihood
    # Neither is needed at a point that the line search rejects. The first measures again, with the weights.
    measure_weights: Callable[[], Local]
    compute_scores: Callable[[Local], Floats]
    slopes: Floats  # [subject, direction, coordinate], for the directions that `local` has
    integrated: bool = True  # whether the effects are integrated out, rather than held at 0
    guards: Floats | float = 0.0  # steer the search, and are no part of the likelihood

    def _prior_at(self, natural: Floats, jacobian: Floats) -> tuple[float, Floats]:
        value, gradient = log_prior(self.problem.domains.parameters, natural)
        return -value, -gradient @ jacobian

    @cached_property
    def prior(self) -> tuple[float, Floats]:
        """-log prior density, and its gradient."""
        return self._prior_at(self.point.natural, self.point.jacobian)

    @cached_property
    def value(self) -> float:
        return float(self.losses.sum() + np.sum(self.guards) + self.prior[0])

    @cached_property
    def wide(self) -> Local:
        """`local` with the weights' directions."""
        return self.measure_weights() if self.problem.networks else self.local

    @property
    def widest_known(self) -> Local:
        return vars(self).get("wide", self.local)

    @cached_property
    def scores(self) -> Floats:
        if self.problem.networks and not np.isfinite(self.wide.loss).all():
            return np.full((self.problem.size, len(self.point.free)), np.nan)
        return self.compute_scores(self.wide)

    @cached_property
    def gradient(self) -> Floats:
        return self.scores.sum(0) + self.prior[1]

    @cached_property
    def prior_information(self) -> Floats:
        """The prior's Hessian, made positive."""
        free, domains = self.point.free, self.problem.domains
        information = np.diag(weight_stiffness(domains.parameters, self.point.natural)[domains.free])
        if has_prior([p for p in domains.parameters if not p.layers]):
            own = np.flatnonzero(~domains.is_weight[domains.free])
            steps = 1e-6 * np.eye(len(free))[own]
            moved = [self._prior_at(*domains.to_natural(free + step, self.point.natural))[1] for step in steps]
            hessian = (np.array(moved) - self.prior[1])[:, own] / 1e-6
            values, vectors = np.linalg.eigh(hessian + hessian.T)
            information[np.ix_(own, own)] = (vectors * np.abs(values) / 2) @ vectors.T
        return information

    def _through_slopes(self, by_direction: Floats) -> Floats:
        flat = self.slopes.reshape(self.slopes.shape[0] * self.slopes.shape[1], self.slopes.shape[2])
        return flat.T @ (by_direction @ self.slopes).reshape(flat.shape)

    def _about_covariance(self, about_shift: Floats) -> Floats:
        """½ Σ tr(Q ∂Ω Q ∂Ω), where Q is each subject's information about a shift of its effects."""
        count, size = about_shift.shape[:2]
        flat = about_shift.reshape(count, size * size)
        pairs = (flat.T @ flat).reshape((size,) * 4).transpose(0, 2, 1, 3).reshape(size * size, size * size)
        slopes = self.point.covariance_slopes.reshape(size * size, len(self.point.free))
        return 0.5 * slopes.T @ pairs @ slopes

    def _about_weights(self) -> Floats:
        """The weights' rows and columns of the information."""
        wide, size, named = self.wide, self.problem.effects * self.integrated, self.slopes.shape[1]
        assert wide.factors is not None
        across, among = wide.information[:, :, named:], wide.factors.T @ wide.factors
        if size:
            absorbed = np.linalg.solve(expected_hessian(self.point, wide), across[:, :size])
            among -= np.tensordot(across[:, :size], absorbed, ([0, 1], [0, 1]))
            across = across - wide.information[:, :, :size] @ absorbed
        half = np.zeros((len(self.point.free),) * 2)
        half[:, self.point.weights] = np.tensordot(self.slopes, across, ([0, 1], [0, 1]))
        half[np.ix_(self.point.weights, self.point.weights)] += among / 2
        return half + half.T

    @cached_property
    def information(self) -> Floats:
        """Of the model linearised at the modes. Unlike the scores' products it has full rank with few subjects."""
        local, size = self.wide, self.problem.effects
        marginal = local.information[:, :, : self.slopes.shape[1]].copy()
        rest = self.prior_information + (self._about_weights() if self.problem.networks else 0.0)
        if not (self.integrated and size):
            return self._through_slopes(marginal) + rest
        absorbed = np.linalg.solve(expected_hessian(self.point, local), marginal[:, :size])
        marginal -= marginal[:, :, :size] @ absorbed
        # The same rows again, in a form that does not cancel when the data are rich.
        marginal[:, :size, size:] = (self.point.precision @ absorbed)[:, :, size:]
        marginal[:, size:, :size] = marginal[:, :size, size:].mT
        sparse = np.einsum("nii->ni", local.information[:, :size, :size]) < np.diag(self.point.precision)
        stable = self.point.precision @ absorbed[:, :, :size]
        marginal[:, :size, :size] = np.where(sparse[:, :, None] | sparse[:, None], marginal[:, :size, :size], stable)
        total = self._through_slopes(marginal) + self._about_covariance(marginal[:, :size, :size])
        return (total + total.T) / 2 + rest

    @cached_property
    def complete_information(self) -> Floats:
        """As if the effects had been observed. Steps scaled by this are EM steps: short, but never collapsing."""
        size = self.problem.effects
        if not (self.integrated and size):
            return np.zeros_like(self.information)
        complete = np.zeros((self.problem.size, self.slopes.shape[1], self.slopes.shape[1]))
        complete[:, :size, :size] = self.point.precision * np.outer(self.point.varies, self.point.varies)
        return self._through_slopes(complete) + self._about_covariance(complete[:, :size, :size])


class Unsolved(SolveError):
    """Most of these are a line search's trial points, so saying why is left to `Objective.first`."""

    def __init__(self, local: Local) -> None:
        super().__init__("the model cannot be evaluated at these parameters")
        self.local = local


class Objective:
    """One method on one problem."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem

    def prepare_gradient(self) -> None:
        """Starts compiling what the weights' derivatives take."""
        raise NotImplementedError

    def at(self, point: Point, near: Evaluation | None) -> Evaluation:
        """Raises SolveError where the model cannot be evaluated. `near` is an evaluation to start from."""
        raise NotImplementedError

    def from_effects(self, point: Point, effects: Floats) -> Evaluation:
        """As `at`, with the search for each subject's effects starting from these."""
        return self.at(point, None)

    def first(self, point: Point) -> Evaluation:
        """As `at`, with nothing to start from, and with an error that explains itself."""
        try:
            return self.at(point, None)
        except Unsolved as error:
            raise failure(self.problem, point, error.local) from None

    def explore(self, evaluation: Evaluation) -> Evaluation | None:
        """A better evaluation of the same point, if fresh starts of the effects find one."""
        return None

    def attempt(self, free: Floats, near: Evaluation) -> Evaluation | None:
        try:
            evaluation = self.at(self.problem.at(free), near)
        except SolveError, np.linalg.LinAlgError:
            return None
        return evaluation if np.isfinite(evaluation.value) else None

    def require(self, local: Local) -> Local:
        if not np.isfinite(local.loss).all():
            raise Unsolved(local)
        return local


class Pooled(Objective):
    """Every random effect is 0."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        problem.prepare(1)

    def prepare_gradient(self) -> None:
        self.problem.prepare(1, weights=True)

    def at(self, point: Point, near: Evaluation | None) -> Evaluation:
        problem = self.problem
        effects = np.zeros((problem.size, problem.effects))
        local = self.require(problem.measure(point, problem.everyone, effects, 1))
        widen = partial(problem.measure, point, problem.everyone, effects, 1, weights=True)

        def scores(wide: Local) -> Floats:
            return point.direction_scores(wide.gradient, point.slopes)

        return Evaluation(problem, point, effects, local, local.loss, widen, scores, point.slopes, integrated=False)
