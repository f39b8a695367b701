"""From one start to an optimum, with another try where the first is of a kind that often misleads."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pkdsl.data.population import Floats
from pkdsl.errors import SolveError
from pkdsl.estimate import covariance, starts
from pkdsl.estimate.adam import run_adam
from pkdsl.estimate.estimate import Estimate, Report
from pkdsl.estimate.held_out import HeldOut
from pkdsl.estimate.importance import Marginal, marginal_likelihood
from pkdsl.estimate.methods import approximate_method, objective_for
from pkdsl.estimate.objective import Evaluation, Objective
from pkdsl.estimate.optimiser import Optimum, promised_gain
from pkdsl.estimate.options import FitOptions
from pkdsl.estimate.problem import Point, Problem
from pkdsl.estimate.saem import run_saem
from pkdsl.estimate.training import optimise

CLEARLY_BETTER = 0.05  # in log likelihood, as are the next three
_FLIP_FLOP_MARGIN = 5.0
_SUSPECT_GAIN, _WORTH_ANOTHER_SAEM = 5.0, 1.5
_MOST_ITERATIONS, _MOST_WITH_NETWORKS = 300, 1000
_CHECKING_ITERATIONS = 30
_SAMPLES, _ROUGH_SAMPLES = 3000, 300
_PATIENCE, _SCORE_SAEM_EVERY = 30, 10  # iterations
_RUNAWAY = 1e4  # times its start


class _Overfitting(Exception):
    """Ends a search whose iterates have long stopped improving on the held-out subjects."""


class Search:
    def __init__(
        self,
        method: str,
        problem: Problem,
        options: FitOptions,
        report: Callable[[Report], None],
        held_out: Problem | None,
    ) -> None:
        self.method, self.problem, self.options, self.report = method, problem, options, report
        if method == "saem":
            problem.prepare(1, 0, weights=True)
        self.objective = objective_for(method, problem, options.nodes)
        if problem.networks:
            self.objective.prepare_gradient()
        self._scorer = objective_for(method, held_out, options.nodes) if held_out else None
        self._held_out: HeldOut | None = None  # of the start under way

    def _observe(
        self, point: Point, start: int, iteration: int, ofv: float = math.nan, gradient: float = math.nan
    ) -> None:
        held_out, loss = self._held_out, math.nan
        if held_out and (self.method != "saem" or iteration % _SCORE_SAEM_EVERY == 0):
            loss = held_out.score(point, iteration)
        self.report(Report("estimating", start, iteration, point.natural, ofv, gradient, validation=-loss))
        patience = _PATIENCE * (4 if self.method in ("saem", "adam") else 1)
        if held_out and held_out.point and self.problem.networks and iteration - held_out.iteration >= patience:
            raise _Overfitting(iteration)

    def rng(self, *purpose: int) -> np.random.Generator:
        return np.random.default_rng([self.options.seed, *purpose])

    def evaluate(self, point: Point, effects: Floats | None = None) -> Evaluation:
        at = self.objective.first(point) if effects is None else self.objective.from_effects(point, effects)
        return self.objective.explore(at) or at

    def marginal(self, at: Evaluation) -> Marginal:
        self.report(Report("importance sampling"))
        return marginal_likelihood(at, self.options.samples or _SAMPLES, self.rng(0))

    def estimate_at(
        self, point: Point, converged: bool, iterations: int, start: int, effects: Floats | None = None
    ) -> Estimate:
        at = self.evaluate(point, effects)
        marginal = self.marginal(at) if self.method == "saem" else None
        return Estimate(self.method, at, converged, iterations, marginal=marginal, start=start)

    def _minimise(self, objective: Objective, at: Evaluation, start: int, warm: bool = False) -> Optimum:
        def observe(iteration: int, current: Evaluation) -> None:
            ofv = 2.0 * float(current.losses.sum() + current.prior[0] - current.local.constant.sum())
            # Adam has no use for the whole gradient, which would double its cost.
            norm = math.nan if self.method == "adam" else float(np.linalg.norm(current.gradient))
            self._observe(current.point, start, iteration, ofv, norm)

        if self.method == "adam":
            return run_adam(objective, at, observe, self.options, self.rng(4, start))
        if (limit := self.options.max_iterations) is None:
            limit = _MOST_WITH_NETWORKS if self.problem.networks else _MOST_ITERATIONS
        return optimise(objective, at, limit, observe, warm)

    def _approximate(self) -> Objective:
        return objective_for(approximate_method(self.problem.program), self.problem)

    def descend(self, at: Evaluation, start: int, warm: bool = False) -> Estimate:
        found = self._minimise(self.objective, at, start, warm)
        warnings = (found.warning,) if found.warning else ()
        return Estimate(self.method, found.evaluation, found.converged, found.iterations, warnings, start=start)

    def _saem(self, point: Point, start: int) -> Estimate:
        def observe(iteration: int, point: Point) -> None:
            self._observe(point, start, iteration)

        path = run_saem(self.problem, point, self.options, self.rng(1, start), observe)
        found = self.estimate_at(path.point, path.converged, path.iterations, start)
        advice = "SAEM did not settle at an optimum; raise --max-iterations, or try other starting values"
        return found if path.converged else found.warned(advice)

    def _checked_saem(self, point: Point, start: int) -> Estimate:
        """On a plateau, or with a variance at 0, SAEM stands still. A search on exact gradients gets away."""
        found = self._saem(point, start)
        sound = not covariance.held_at_bounds(found.at).any() and promised_gain(found.at) < _SUSPECT_GAIN
        if (sound and found.converged) or (self.options.max_iterations is not None and not found.converged):
            return found
        self.report(Report("checking the optimum"))
        approximate = self._approximate()
        other = optimise(approximate, approximate.at(found.at.point, found.at), _CHECKING_ITERATIONS).evaluation
        sampled = marginal_likelihood(other, _ROUGH_SAMPLES, self.rng(3))
        if not found.value - sampled.losses.sum() - other.prior[0] > _WORTH_ANOTHER_SAEM + 2.0 * sampled.error:
            return found
        return min(found, self._saem(other.point, start), key=lambda estimate: estimate.value)

    def _once(self, point: Point, start: int) -> Estimate:
        if self.method == "saem":
            return self._checked_saem(point, start)
        if self.method != "agq":
            # From an earlier optimum, a subject's nearest mode may be far from its best, and lead the search away.
            return self.descend(self.evaluate(point), start)
        approximate = self._approximate()
        near = self._minimise(approximate, approximate.first(point), start).evaluation
        return self.descend(self.objective.at(near.point, near), start, warm=True)

    def _attempt(self, point: Point, start: int) -> Estimate | None:
        try:
            return self._once(point, start)
        except SolveError:
            return None

    def _lost(self, point: Point, found: Estimate) -> str | None:
        """Why the end of a search is no optimum, although nothing near it is better."""
        at, domains = found.at, self.problem.domains
        if 2 * np.sum(idle := np.delete(np.diag(at.information), at.point.weights) == 0) > len(idle):
            return "the predictions do not depend on most of the parameters here, as when they are all 0"
        grown = at.point.natural > _RUNAWAY * np.maximum(np.abs(point.natural), np.abs(domains.start))
        spread = np.diag(at.point.covariance) > _RUNAWAY * np.diag(point.covariance).clip(1.0)
        ran = covariance.at_bounds(at) & grown[domains.free]
        names = ", ".join(domains.names[element] for element in domains.free[ran])
        return f"{names} and a variance grew without limit" if ran.any() and spread.any() else None

    def _with_twin(self, found: Estimate, start: int) -> Estimate:
        """Absorption and elimination can trade places, so an optimum on the slow side is weighed against its twin."""
        problem = self.problem
        if not found.converged or (flipped := starts.flipped_start(problem, found.at.point)) is None:
            return found
        twin = self._attempt(flipped, start)
        if not twin or not twin.converged or starts.flipped_start(problem, twin.at.point) is not None:
            return found
        # The data say little about which is which, so the model's own starting values get the benefit of doubt.
        declared = starts.declared_start(problem)
        margin = -_FLIP_FLOP_MARGIN if starts.flipped_start(problem, declared) is None else CLEARLY_BETTER
        chosen, other, side = (twin, found, "slower") if found.value - twin.value > margin else (found, twin, "faster")
        return chosen.warned(
            f"flip-flop: another optimum, with absorption {side} than elimination, has the objective "
            f"{other.ofvs(other.losses).sum():.2f}; only knowledge of the drug can choose, by bounds or `init` values"
        )

    def validated(self, found: Estimate) -> Estimate:
        if not self._scorer:
            return found
        loss = HeldOut(self._scorer).score(found.at.point, 0)
        return replace(found, validation=(-loss, found.iterations))

    def run(self, point: Point, start: int) -> Estimate:
        """With held-out subjects, the result is the iterate that suits them best."""
        if not self._scorer:
            return self.to_optimum(point, start)
        self._held_out = held_out = HeldOut(self._scorer)
        try:
            found = self.to_optimum(point, start)
        except _Overfitting as stop:
            converged, iterations, warnings = True, stop.args[0], ()
        else:
            if (loss := held_out.score(found.at.point, found.iterations)) < held_out.loss + CLEARLY_BETTER:
                return replace(found, validation=(-loss, found.iterations))
            converged, iterations, warnings = found.converged, found.iterations, found.warnings
        finally:
            self._held_out = None
        if held_out.point is None:
            raise SolveError("the model cannot be evaluated on the validation data at any iterate")
        kept = self.estimate_at(self.problem.at(held_out.point.free), converged, iterations, start)
        return replace(kept, validation=(-held_out.loss, held_out.iteration)).warned(*warnings)

    def to_optimum(self, point: Point, start: int) -> Estimate:
        found = self._once(point, start)
        if self._lost(point, found):
            for retry in (lambda: starts.pooled_start(self.problem), lambda: starts.declared_start(self.problem)):
                again = self._attempt(retry(), start)
                if again and again.value < found.value and not self._lost(point, found := again):
                    break
        if reason := self._lost(point, found):
            return replace(found, converged=False).warned(f"{reason}; try other starting values, or --starts")
        return self._with_twin(found, start)
