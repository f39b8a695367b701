"""A row per subject: empirical Bayes estimates, individual parameters and its share of the objective."""

import numpy as np

from pkdsl.analysis.residuals import with_names
from pkdsl.compiler.program import DOSE_TIME, DOSED
from pkdsl.data.population import Columns, Floats
from pkdsl.engine.scope import Scope
from pkdsl.estimate.estimate import Estimate
from pkdsl.estimate.modes import expected_hessian
from pkdsl.estimate.objective import Evaluation
from pkdsl.language.model import LAST_DOSE, TIME


def _parameters(at: Evaluation) -> Columns:
    """The names of @pre, at each subject's first record."""
    runner = at.problem.runner
    program, records, first = runner.program, runner.population.records, runner.population.offsets[:-1]
    known = dict(zip(program.effects, at.effects.T, strict=True))
    known |= {c.name: column for c, column in zip(runner.model.covariates, records.covariates[first].T, strict=True)}
    known |= {TIME: records.time[first], DOSE_TIME: records.time[first]}
    known |= {LAST_DOSE: records.amount[first], DOSED: records.dose[first] * 1.0}
    names = [a.name for a in runner.model.assignments if a.reported and a.block in ("random", "pre")]
    values = Scope.of(program, at.point.natural).bind(known).evaluate(names)
    return {name: np.zeros(len(first)) + value for name, value in zip(names, values, strict=True)}


def informed(at: Evaluation) -> np.ndarray:
    """[subject, effect]: whether the subject's data say anything about the effect."""
    return np.einsum("nii->ni", at.local.information)[:, : at.problem.effects] > 0


def individual_table(estimate: Estimate) -> Columns:
    at, runner = estimate.at, estimate.at.problem.runner
    columns = {"ID": runner.population.ids, "N": runner.output_counts, "OFV": estimate.ofvs(estimate.losses)}
    parts: dict[str, Floats] = {}
    if at.integrated:
        spread = np.linalg.inv(expected_hessian(at.point, at.local))
        parts = {"": at.effects, "_se": np.sqrt(np.einsum("nii->ni", spread))}
    if estimate.marginal:
        parts |= {"_mean": estimate.marginal.mean, "_sd": estimate.marginal.sd}
    effects = runner.program.effects
    named = {name + suffix: part[:, i] for suffix, part in parts.items() for i, name in enumerate(effects)}
    return with_names(columns, named | _parameters(at))
