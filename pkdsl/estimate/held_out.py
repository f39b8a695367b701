"""Scores a search's iterates on subjects that it does not fit, and keeps the best."""

import math

from pkdsl.errors import SolveError
from pkdsl.estimate.objective import Evaluation, Objective
from pkdsl.estimate.problem import Point


class HeldOut:
    def __init__(self, objective: Objective) -> None:
        self.objective = objective
        self._latest: Evaluation | None = None
        self.loss, self.iteration = math.inf, 0
        self.point: Point | None = None

    def score(self, point: Point, iteration: int) -> float:
        """-log likelihood, which is infinite where the model fails for those subjects."""
        try:
            self._latest = self.objective.at(self.objective.problem.at(point.free), self._latest)
        except SolveError:
            return math.inf
        if (loss := float(self._latest.losses.sum())) < self.loss:
            self.loss, self.iteration, self.point = loss, iteration, point
        return loss
