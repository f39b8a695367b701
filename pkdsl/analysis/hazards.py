"""Checks that each event's cumulative hazard is the integral of its hazard, which the model only asserts."""

import numpy as np

from pkdsl.analysis.grid import sampled_at, select
from pkdsl.analysis.study import solved
from pkdsl.engine.runner import Runner
from pkdsl.estimate.objective import Evaluation
from pkdsl.language.model import Ref

_SUBJECTS = 20
_SHARES = 0.618 * np.array([1 - 1e-3, 1, 1 + 1e-3])  # of the follow-up, and so unlikely to be at a jump


def hazard_warnings(at: Evaluation) -> list[str]:
    problem, runner = at.problem, at.problem.runner
    program, population = runner.program, runner.population
    hazards = {output: program.outputs[output].args[0] for output in program.cumulative}
    ends = population.records.time[population.offsets[1:] - 1]
    plain = np.bincount(population.subject_of_record, population.records.reset) == 0
    subjects = np.flatnonzero(plain & (ends > population.start))[:_SUBJECTS]
    if not hazards or not len(subjects):
        return []
    members, begins = np.arange(len(subjects)), population.start[subjects, None]
    times = begins + (ends[subjects, None] - begins) * _SHARES
    sampled = sampled_at(runner.model, select(population, subjects), np.repeat(members, 3), times.reshape(-1))
    names = (*program.cumulative.values(), *(hazard.name for hazard in hazards.values() if isinstance(hazard, Ref)))
    own = Runner(runner.model, sampled, "samples", runner.settings, program.features)
    values = solved(own, names, members, problem.inputs(at.point, subjects, at.effects[subjects]))
    warnings = []
    for output, hazard in hazards.items():
        total = values[program.cumulative[output]].reshape(-1, 3)
        slope = (total[:, 2] - total[:, 0]) / (times[:, 2] - times[:, 0])
        rate = values[hazard.name][1::3] if isinstance(hazard, Ref) else getattr(hazard, "value", np.nan)
        if np.mean(np.abs(slope - rate) > 0.02 * np.abs(rate)) > 0.5:
            warnings.append(
                f"the second argument of {output}'s TimeToEvent is not the integral of its first, "
                "so this likelihood is meaningless; the order is the hazard, then the cumulative hazard"
            )
    return warnings
