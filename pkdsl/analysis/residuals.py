"""The table of a fit: a row per observation with its predictions and residuals."""

from dataclasses import dataclass

import numpy as np

from pkdsl.data.population import Columns, Floats, Ints
from pkdsl.engine.tasks import Likelihood
from pkdsl.estimate.modes import apply
from pkdsl.estimate.objective import Evaluation
from pkdsl.stats.families import Normal
from pkdsl.stats.observation import Observation

# Beyond this many observations of one subject, a square root of their covariance would take seconds.
_LARGEST_DECOMPOSED = 500


@dataclass(frozen=True)
class Predicted:
    """By observation, at some effects. `residual` and `sd` are NaN where it is not normal and exactly known."""

    values: Columns
    prediction: Floats
    residual: Floats  # on the scale on which the observation is normal
    sd: Floats
    gradient: Floats  # of the mean on that scale, [observation, effect]
    censored: np.ndarray
    log_density: Floats


def observations_of(at: Evaluation, values: Columns) -> list[tuple[Ints, Observation]]:
    """Each output's rows, and its distribution on them."""
    program, outputs = at.problem.program, at.problem.runner.population.observations.output
    rows = {name: np.flatnonzero(outputs == position) for position, name in enumerate(program.outputs)}
    return [
        (own, Observation.of(program.outputs[output], lambda name, own=own: values[name][own]))
        for output, own in rows.items()
        if len(own)
    ]


def predicted(at: Evaluation, effects: Floats) -> Predicted:
    problem, observed = at.problem, at.problem.runner.population.observations
    names = Likelihood(problem.lanes(1)).needs(problem.program)
    # NaN where the typical subject is impossible, although the real one is not.
    table = problem.run(at.point, problem.everyone, effects, 1, keep_values=True).values
    values = dict(zip(names, table[:, 1 : 1 + len(names)].T, strict=True))
    prediction, residual, sd = np.full((3, len(table)), np.nan)
    censored = observed.lower < observed.upper
    for rows, observation in observations_of(at, values):
        family, y = observation.family, observed.value[rows]
        prediction[rows] = family.prediction()
        if observation.censored:
            censored[rows] |= (y <= observation.censored[0]) | (y >= observation.censored[1])
        if isinstance(family, Normal):
            residual[rows], sd[rows] = family.transform(y) - family.mean, family.sd
    gradient = table[:, 1 + len(names) :] / problem.scales[: problem.effects]
    return Predicted(values, prediction, np.where(censored, np.nan, residual), sd, gradient, censored, table[:, 0])


def by_size(subject: Ints, rows: Ints) -> list[Ints]:
    """The rows as [subject, row] blocks, one for each number of rows that a subject has."""
    sizes = np.bincount(subject[rows])[subject[rows]]
    return [rows[sizes == size].reshape(-1, size) for size in np.unique(sizes)]


def _decorrelated(subject: Ints, residual: Floats, sd: Floats, loading: Floats) -> Floats:
    """Times the symmetric inverse root of each subject's covariance, loading·loadingᵀ + sd², as in NONMEM."""
    result = np.full(len(residual), np.nan)
    for block in by_size(subject, np.flatnonzero(np.isfinite(residual + loading.sum(1)) & (sd > 0))):
        r, s, g = residual[block], sd[block], loading[block]
        if block.shape[1] <= _LARGEST_DECOMPOSED:
            values, vectors = np.linalg.eigh(g @ g.mT + s[..., None] ** 2 * np.eye(block.shape[1]))
            result[block] = apply(
                vectors, apply(vectors.mT, r) / np.sqrt(np.maximum(values, s.min(1, keepdims=True) ** 2))
            )
        else:
            vectors, values, _ = np.linalg.svd(g / s[..., None], full_matrices=False)
            result[block] = r / s + apply(vectors, ((1 + values**2) ** -0.5 - 1) * apply(vectors.mT, r / s))
    return result


def fit_table(at: Evaluation) -> Columns:
    runner = at.problem.runner
    population, program = runner.population, runner.program
    observed = population.observations
    subject = population.subject_of_record[observed.record]
    own, typical = predicted(at, at.effects), predicted(at, 0.0 * at.effects)
    factor = at.point.factor * at.integrated
    linearised = own.residual + (own.gradient * at.effects[subject]).sum(1)
    columns = {
        "ID": population.ids[subject],
        "TIME": population.records.time[observed.record],
        "DV": observed.value,
        "PRED": typical.prediction,
        "IPRED": own.prediction,
        "IWRES": own.residual / own.sd,
        "CWRES": _decorrelated(subject, linearised, own.sd, own.gradient @ factor),
        "WRES": _decorrelated(subject, typical.residual, typical.sd, typical.gradient @ factor),
        "OUTPUT": np.array(list(program.outputs), object)[observed.output],
        "ROW": population.row_numbers[population.records.source[observed.record]],
    }
    if own.censored.any():
        columns["CENSORED"] = own.censored.astype(np.int64)
    return with_names(columns, {name: own.values[name] for name in program.derived})


def with_names(columns: Columns, named: Columns) -> Columns:
    """Adds the model's own names, with an underscore after any that a fixed column has taken."""
    return columns | {name + "_" * (name in columns): values for name, values in named.items()}
