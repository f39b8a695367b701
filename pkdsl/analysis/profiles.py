"""Chosen subjects' curves on a fine grid of times."""

from dataclasses import dataclass

import numpy as np

from pkdsl.analysis.grid import periods_of, sampled_at, select
from pkdsl.analysis.study import Study, solved
from pkdsl.data.population import Columns, Floats, Ints, Population
from pkdsl.engine.runner import Runner
from pkdsl.engine.schedule import with_additional_doses
from pkdsl.engine.tasks import Values

_POINTS = 160
_MOST_DOSES_RESOLVED = 200
# Shares of the wait for the next dose. Curves turn fastest just after one.
_AFTER_DOSE = np.array([0.0, 1e-6, 0.005, 0.01, 0.02, 0.04, 0.08, 0.16, 0.32])


@dataclass(frozen=True)
class Profiles:
    """By point, except for the doses. `member` is a position among the chosen subjects."""

    member: Ints
    period: Ints
    time: Floats
    own: Columns
    typical: Columns
    dose_member: Ints
    dose_time: Floats

    def curve(self, member: int, values: Floats) -> tuple[Floats, Floats]:
        """With a gap wherever time goes back."""
        points = np.flatnonzero(self.member == member)
        breaks = np.flatnonzero(np.diff(self.period[points])) + 1
        values = np.broadcast_to(values, self.time.shape)
        return np.insert(self.time[points], breaks, np.nan), np.insert(values[points], breaks, np.nan)


def _fine_times(start: float, times: Floats, doses: Floats) -> Floats:
    """Of one period, from its records' times and its doses'."""
    end = times.max()
    doses = np.unique(doses[doses < end])[-_MOST_DOSES_RESOLVED:]
    after = doses[:, None] + np.diff(doses, append=end)[:, None] * _AFTER_DOSE
    return np.unique(np.r_[np.linspace(start, end, _POINTS), times, after.reshape(-1)])


def _gridded(study: Study, chosen: Population) -> tuple[Population, Ints, Floats]:
    """And each dose's record and time."""
    record, time, _ = with_additional_doses(chosen)
    periods, dose = periods_of(chosen), chosen.records.dose[record]
    starts = chosen.records.time[np.flatnonzero(np.diff(periods, prepend=-1))]
    if study.model.states:
        starts[periods[chosen.offsets[:-1]]] = chosen.start
    grids = [
        _fine_times(start, chosen.records.time[periods == period], time[dose & (periods[record] == period)])
        for period, start in enumerate(starts)
    ]
    period = np.repeat(np.arange(len(grids)), [len(grid) for grid in grids])
    return sampled_at(study.model, chosen, period, np.concatenate(grids)), record[dose], time[dose]


def _names(study: Study, variables: tuple[str, ...] = ()) -> tuple[str, ...]:
    """Always with the states and the outputs' arguments, so that the plots share one kernel."""
    program = study.runner.program
    return tuple(dict.fromkeys((*program.states, *program.arguments, *program.cumulative.values(), *variables)))


def prepare_kernels(study: Study) -> None:
    """Starts compiling for the replicates and for the curves, side by side."""
    runner = study.runner
    if runner.program.arguments:
        runner.prepare(Values(runner.program.arguments))
    if runner.program.states:
        first = select(study.population, np.arange(1))
        Runner(study.model, first, "samples", study.settings, runner.program.features).prepare(Values(_names(study)))


def profiles(study: Study, subjects: Ints, variables: tuple[str, ...] = ()) -> Profiles:
    chosen, names = select(study.population, subjects), _names(study, variables)
    gridded, dose_record, dose_time = _gridded(study, chosen)
    runner = Runner(study.model, gridded, "samples", study.settings, study.runner.program.features)
    own, typical = (solved(runner, names, np.arange(len(subjects)), study.inputs(subjects, t)) for t in (False, True))
    sample = gridded.records.sample
    member, period = gridded.subject_of_record[sample], periods_of(gridded)[sample]
    time = gridded.records.time[sample]
    return Profiles(member, period, time, own, typical, chosen.subject_of_record[dose_record], dose_time)
