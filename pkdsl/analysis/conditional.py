"""A finished fit's objective at its estimates, and draws from each subject's conditional distribution."""

import numpy as np

from pkdsl.analysis.residuals import with_names
from pkdsl.analysis.study import Study
from pkdsl.data.population import Columns
from pkdsl.errors import OptionError
from pkdsl.estimate.driver import Fitter
from pkdsl.estimate.importance import conditional_draws
from pkdsl.estimate.methods import approximate_method
from pkdsl.estimate.objective import Evaluation
from pkdsl.estimate.options import FitOptions, at_least
from pkdsl.estimate.problem import Problem
from pkdsl.stats.domains import Domains

_DRAWS_EACH, _FEWEST_DRAWS = 20, 2000  # weighted ones, from which the samples are picked


def evaluated(study: Study, method: str | None) -> Evaluation:
    """Without `method`, by the cheapest that suits the model."""
    fixed = {row["name"] for row in study.result["parameters"] if row["fixed"]}
    held = frozenset(fixed | Domains(study.model.parameters).on_bounds(study.natural))
    options = FitOptions(method or approximate_method(study.runner.program), evaluate=True, se=False)
    fitter = Fitter(Problem(study.runner, study.natural, held), options, lambda _: None)
    return fitter.search.evaluate(fitter.problem.origin)


def conditional_samples(study: Study, count: int, seed: int) -> Columns:
    at_least("count", count, 1)
    at_least("seed", seed, 0)
    if not study.varies:
        raise OptionError("this fit has no random effects")
    rng, draws = np.random.default_rng(seed), max(_DRAWS_EACH * count, _FEWEST_DRAWS)
    with np.errstate(all="ignore"):
        at = evaluated(study, None)
        parts = [conditional_draws(at, group, draws, rng).resample(count, rng) for group in at.problem.groups(draws)]
    effects = np.concatenate(parts).reshape(-1, at.problem.effects)
    labels = {"ID": np.repeat(study.population.ids, count), "DRAW": np.tile(np.arange(count) + 1, at.problem.size)}
    return with_names(labels, dict(zip(study.runner.program.effects, effects.T, strict=True)))
