"""What a fit reports on the way, and what it ends with."""

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from pkdsl.data.population import Floats
from pkdsl.estimate.covariance import Uncertainty
from pkdsl.estimate.importance import Marginal
from pkdsl.estimate.objective import Evaluation

FINISHED = "finished"


class Report(NamedTuple):
    """One step of a fit, or with the stage FINISHED the end of a start. SAEM has no objective on the way."""

    stage: str
    start: int = 0
    iteration: int = 0
    natural: Floats | None = None
    ofv: float = math.nan  # with the priors' part
    gradient: float = math.nan
    converged: bool = False
    validation: float = math.nan  # log likelihood
    kept: int = 0  # the iteration that it chose
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Estimate:
    method: str
    at: Evaluation
    converged: bool
    iterations: int
    warnings: tuple[str, ...] = ()
    marginal: Marginal | None = None
    uncertainty: Uncertainty | None = None
    start: int = 1
    optima: dict[int, Report | None] = field(default_factory=dict)  # by start; None where the model failed
    nodes: int | None = None
    validation: tuple[float, int] | None = None  # the held-out log likelihood, and the iteration that is kept
    seconds: dict[str, float] = field(default_factory=dict)

    @property
    def losses(self) -> Floats:
        return self.marginal.losses if self.marginal and self.method == "saem" else self.at.losses

    @property
    def value(self) -> float:
        return float(self.losses.sum() + self.at.prior[0])

    @property
    def penalised_ofv(self) -> float:
        return 2.0 * float(self.value - self.at.local.constant.sum())

    @property
    def end(self) -> Report:
        validation, kept = self.validation or (math.nan, self.iterations)
        own = (self.start, self.iterations, self.at.point.natural, self.penalised_ofv, math.nan, self.converged)
        return Report(FINISHED, *own, validation, kept, self.warnings)

    def ofvs(self, losses: Floats) -> Floats:
        return 2.0 * (losses - self.at.local.constant)

    def warned(self, *warnings: str) -> Estimate:
        return replace(self, warnings=(*self.warnings, *warnings))
