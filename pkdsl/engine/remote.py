"""Spreads one fit's subjects over a cluster's workers, each of which keeps its share of the data."""

import itertools
import pickle
from typing import Any

import numpy as np

from pkdsl.data.population import Floats, Ints, Population
from pkdsl.engine.runner import Runner
from pkdsl.engine.settings import SolverSettings
from pkdsl.engine.tasks import Task
from pkdsl.language.model import CheckedModel


def _runner_from(pickled: bytes) -> Runner:
    return Runner(*pickle.loads(pickled))


class RemoteRunner(Runner):
    def __init__(self, model: CheckedModel, population: Population, settings: SolverSettings, client: Any) -> None:
        super().__init__(model, population, "observations", settings)
        self.client, addresses = client, list(client.nthreads())
        even = np.linspace(0, self.schedule.offsets[-1], len(addresses) + 1)[1:-1]
        self.firsts = np.unique(np.r_[0, np.searchsorted(self.schedule.offsets, even), population.size])
        self.shares = []
        for address, (first, stop) in zip(addresses, itertools.pairwise(self.firsts), strict=False):
            arguments = (
                model,
                population.subset(np.arange(first, stop)),
                "observations",
                settings,
                self.program.features,
            )
            place = {"workers": [address], "allow_other_workers": True, "pure": False}
            self.shares.append((client.submit(_runner_from, pickle.dumps(arguments), **place), place))

    def prepare(self, *tasks: Task) -> None:
        """Each worker compiles for itself."""

    def run_with(self, task: Task, fallback: int, subjects: Ints, inputs: Floats, scales: Floats, keep: bool) -> tuple:
        owner = np.searchsorted(self.firsts, subjects, side="right") - 1
        starts, futures = np.flatnonzero(np.diff(owner, prepend=-1)), []
        for start, stop in itertools.pairwise([*starts, len(subjects)]):
            (share, place), own = self.shares[owner[start]], subjects[start:stop] - self.firsts[owner[start]]
            futures.append(
                self.client.submit(
                    Runner.run_with, share, task, fallback, own, inputs[start:stop], scales, keep, **place
                )
            )
        results, values = map(np.concatenate, zip(*self.client.gather(futures), strict=True))
        results[:, 1] += self.schedule.offsets[self.firsts[owner]]
        return results, values
