"""Simulates the times of events, by inverting the cumulative hazard."""

import numpy as np

from pkdsl.analysis.cohort import Batch
from pkdsl.data.population import Floats, Ints

GRID_POINTS = 33
_ZOOMS = 3


def event_times(
    batch: Batch, hazard: str, members: Ints, ends: Floats, most: int, rng: np.random.Generator
) -> tuple[Ints, Floats]:
    """Who has each event and when, up to `most` each, from the start of their time to `ends`."""
    starts = batch.runner.population.start[batch.template[members]]
    total = batch.values_at((hazard,), members, ends[:, None])[hazard][:, 0]
    # Events are a unit Poisson process on the scale of the cumulative hazard.
    owners, targets, reached, active = [], [], np.zeros(len(members)), np.arange(len(members))
    while len(active) and len(owners) < most:
        reached[active] += rng.standard_exponential(len(active))
        active = active[reached[active] < total[active]]
        owners.append(active)
        targets.append(reached[active])
    owner, target = np.concatenate(owners), np.concatenate(targets)
    if not len(owner):
        return owner, target
    low, high, events = starts[owner], ends[owner], np.arange(len(owner))
    for zoom in range(_ZOOMS):
        times = np.linspace(low, high, GRID_POINTS, axis=1)
        values = np.nan_to_num(batch.values_at((hazard,), members[owner], times)[hazard])
        past = np.clip((values < target[:, None]).sum(1), 1, GRID_POINTS - 1)
        low, high, below, above = (part[events, side] for part in (times, values) for side in (past - 1, past))
        if zoom == _ZOOMS - 1:
            high = low + (high - low) * np.nan_to_num((target - below) / (above - below), nan=1.0).clip(1e-6, 1.0)
    return members[owner], high
