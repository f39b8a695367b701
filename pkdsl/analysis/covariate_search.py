"""Stepwise selection of covariate effects (Jonsson and Karlsson 1998).

One model holds every candidate, and an effect is left out by holding its coefficients at 0. So the whole
search compiles once.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from pkdsl.analysis.covariate_effects import Effect
from pkdsl.errors import SolveError
from pkdsl.estimate.refit import refit_holding
from pkdsl.estimate.setup import Setup
from pkdsl.jobs import Failure, Workers
from pkdsl.stats.domains import Domains
from pkdsl.stats.functions import special


class Stepwise:
    def __init__(self, setup: Setup, effects: Sequence[Effect], workers: Workers) -> None:
        self.setup, self.effects, self.workers = setup, effects, workers
        self.names = Domains(setup.model.parameters).names
        self.chosen: list[Effect] = []
        self.steps: list[dict[str, Any]] = []
        self.warnings: list[str] = []
        self.fit = refit_holding(setup, self._item([], setup.start))
        self.base_ofv = self.fit["ofv"]
        if not self.fit["converged"]:
            raise SolveError("the model does not converge without covariates; find better starting values first")

    def _item(self, present: Sequence[Effect], start: Any) -> dict[str, Any]:
        absent = [name for effect in self.effects if effect not in present for name in effect.coefficients]
        return {"start": np.where(np.isin(self.names, absent), 0.0, start).tolist(), "fix": absent}

    def _toggled(self, effect: Effect) -> list[Effect]:
        return [own for own in self.chosen if own != effect] if effect in self.chosen else [*self.chosen, effect]

    def _step(self, forward: bool, threshold: float) -> bool:
        taken = {effect[:2] for effect in self.chosen}
        if not (tried := [e for e in self.effects if e[:2] not in taken] if forward else self.chosen):
            return False
        number, direction = 1 + (self.steps[-1]["step"] if self.steps else 0), "forward" if forward else "backward"
        items = [self._item(self._toggled(effect), self.fit["natural"]) for effect in tried]
        fits = self.workers.map(refit_holding, self.setup, items, f"step {number}, {direction}")
        rows: list[dict[str, Any]] = []
        for effect, fit in zip(tried, fits, strict=True):
            failed, df = isinstance(fit, Failure), len(effect.coefficients)
            change, converged = math.nan if failed else fit["ofv"] - self.fit["ofv"], not failed and fit["converged"]
            # A fit that stopped short understates the gain of adding an effect, and overstates the loss without it.
            p_value = float(special().chdtrc(df, np.maximum(-change if forward else change, 0.0)))
            if not converged:
                reason = f"failed: {fit.message}" if failed else "did not converge, and was passed over"
                self.warnings.append(
                    f"step {number}: {effect.covariate} on {effect.parameter}, {effect.form}, {reason}"
                )
            rows.append(
                {"step": number, "direction": direction, "parameter": effect.parameter, "covariate": effect.covariate}
                | {"form": effect.form, "df": df, "ofv": self.fit["ofv"] + change, "change": change}
                | {"p_value": p_value, "converged": converged, "taken": False}
            )
        self.steps += rows
        passing = [k for k, row in enumerate(rows) if row["converged"] and (row["p_value"] < threshold) == forward]
        if not passing:
            return False
        best = min(passing, key=lambda k: (rows[k]["p_value"] * (1 if forward else -1), rows[k]["change"]))
        self.chosen, self.fit, rows[best]["taken"] = self._toggled(tried[best]), fits[best], True
        return True

    def run(self, forward: float, backward: float) -> None:
        while self._step(True, forward):
            pass
        while self._step(False, backward):
            pass

    @property
    def estimates(self) -> dict[str, float]:
        return dict(zip(self.names, self.fit["natural"], strict=True))
