"""The fitted data set, simulated again many times."""

from dataclasses import dataclass, replace

import numpy as np

from pkdsl.analysis.cohort import batches
from pkdsl.analysis.regimen import Design
from pkdsl.analysis.simulation import sample_rows
from pkdsl.analysis.study import Study, solved
from pkdsl.data.names import listed
from pkdsl.data.population import Floats
from pkdsl.errors import OptionError, SolveError
from pkdsl.estimate.options import at_least
from pkdsl.estimate.posterior.draws import spread_over
from pkdsl.stats.observation import Observation

_USUAL, _FEWEST_BY_DEFAULT, _FEWEST = 1000, 200, 20
_VALUES_BY_DEFAULT, _MOST_VALUES = 10_000_000, 250_000_000


def replicate_count(study: Study, asked: int | None) -> int:
    """Large data sets get fewer by default, to bound time and memory."""
    at_least("replicates", asked, _FEWEST)
    size = len(study.time)
    count = asked or int(np.clip(_VALUES_BY_DEFAULT // size, _FEWEST_BY_DEFAULT, _USUAL))
    if count * size > _MOST_VALUES:
        raise OptionError(
            f"{count} replicates of {size} observations would not fit in memory; ask for at most {_MOST_VALUES // size}"
        )
    return count


@dataclass(frozen=True)
class Replicates:
    values: Floats  # [observation, replicate], before any censoring
    seed: int
    warnings: list[str]


def _replace_failures(study: Study, values: Floats, rng: np.random.Generator) -> int:
    """A virtual subject that could not be simulated gives way to another replicate of the same subject."""
    failed, count = ~np.isfinite(values), 0
    offsets = study.runner.schedule.output_offsets
    for subject in np.unique(study.subject[failed.any(1)]):
        rows = slice(offsets[subject], offsets[subject + 1])
        bad = failed[rows].any(0)
        if bad.all():
            raise SolveError(f"ID {listed(study.population.ids[[subject]])} cannot be simulated at these estimates")
        values[rows, bad] = values[rows, rng.choice(np.flatnonzero(~bad), bad.sum())]
        count += int(bad.sum())
    return count


def simulate_replicates(study: Study, count: int, seed: int) -> Replicates:
    runner, population, program = study.runner, study.population, study.runner.program
    values, rng = np.zeros((len(study.time), count)), np.random.default_rng([seed, 1])
    position = {name: index for index, name in enumerate(program.outputs)}
    design = Design(population, np.arange(population.size))
    parameters = spread_over(study.draws, count, seed) if study.posterior else study.natural[None]
    for batch in batches(runner, design, parameters, count, study.varies, seed):
        arguments = solved(runner, program.arguments, batch.template, batch.inputs)
        rows = sample_rows(runner, batch.template)
        replicate = np.repeat(batch.replicate, runner.output_counts[batch.template])
        z = rng.standard_normal(len(rows))
        # The rows of an event are where they are because of it, so they are no design to simulate on.
        for output in (output for output in study.outputs if output.kind != "event"):
            own = population.observations.output[rows] == position[output.name]
            picked = {name: column[own] for name, column in arguments.items()}
            observation = Observation.of(program.outputs[output.name], picked.__getitem__)
            values[rows[own], replicate[own]] = replace(observation, clamped=False).quantile(z[own])
    failures = _replace_failures(study, values, rng)
    warning = (
        f"{failures} of {count * population.size} virtual subjects could not be simulated, and were "
        "replaced by other replicates of the same subjects"
    )
    return Replicates(values, seed, [warning] * bool(failures))
