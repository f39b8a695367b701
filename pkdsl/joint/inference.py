"""What a machine says about patients: draws of their missing cells, each cell's distribution, and free energies.

Patients are [patient, cell] codes: a level's position, a standard score, or NaN where the cell is missing.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, logsumexp

from pkdsl.data.population import Flags, Floats
from pkdsl.joint import kernels
from pkdsl.joint.compiled import PAGE, on_rows, paged, run
from pkdsl.joint.kernels import SPACING, Support
from pkdsl.joint.machine import Machine, reconstruction_errors
from pkdsl.joint.noise import new_key
from pkdsl.joint.units import Units

_PILOT_PAIRS, _FORGOTTEN = 256, 0.15
_FIRST_LAG, LONGEST_LAG, _LAGS_OF_BURN_IN = 5, 160, 5
_LONGEST_THINNING = 10  # a mean over draws does not need them independent
_FORECAST_CHAINS, _FORECAST_STEPS = 8, 200
_USUAL_REACH = 8


class Beliefs(NamedTuple):
    """For each cell, log P(choice) as [patient, choice]. For a Gaussian one it is the log density along `grid`."""

    cells: list[Floats]
    gaussian: Flags
    grid: Floats

    def at(self, cell: int, codes: Floats) -> Floats:
        """At one code per patient, and NaN at a gap."""
        known, logs = np.nan_to_num(codes), self.cells[cell]
        if not self.gaussian[cell]:
            return np.where(np.isnan(codes), np.nan, logs[np.arange(len(logs)), known.astype(int)])
        return np.where(np.isnan(codes), np.nan, self._between(logs, known[:, None])[:, 0])

    def _between(self, logs: Floats, scores: Floats) -> Floats:
        """By the cubic through the four nearest points, which is exact for a normal density."""
        place = (scores - self.grid[0]) / SPACING
        first = (np.floor(place).astype(int) - 1).clip(0, len(self.grid) - 4)
        return sum(
            np.take_along_axis(logs, first + i, 1)
            * math.prod((place - first - j) / (i - j) for j in range(4) if j != i)
            for i in range(4)
        )

    def quantiles(self, cell: int, probabilities: list[float]) -> Floats:
        """[probability, patient], of a Gaussian cell."""
        edges = np.linspace(self.grid[0], self.grid[-1], 8 * len(self.grid))
        total = np.exp(self._between(self.cells[cell], (edges[None, 1:] + edges[:-1]) / 2)).cumsum(1)
        return np.column_stack([np.interp(probabilities, own / own[-1], edges[1:]) for own in total])

    def of(self, codes: Floats) -> Floats:
        return np.column_stack([self.at(cell, codes[:, cell]) for cell in range(len(self.cells))])


class Inference:
    """`lag` is a number of Gibbs steps in which a chain forgets where it was; `tuned_to` finds it."""

    def __init__(self, units: Units, machine: Machine, rng: np.random.Generator, lag: int = _FIRST_LAG) -> None:
        self.units, self.rng, self.lag, self.mixed = units, rng, lag, True
        self.machine = Machine(*(np.asarray(part, np.float32) for part in machine))

    def _chains(self, kernel: Callable, static: Any, settings: tuple, *arrays: np.ndarray) -> np.ndarray:
        def page(*rows: np.ndarray) -> np.ndarray:
            return run(kernel, static, self.machine, new_key(self.rng), *settings, *rows)

        return paged(page, *arrays)

    def _advanced(self, visible: Floats, held: Flags, steps: int, fresh: bool = False) -> Floats:
        return (
            visible
            if held.all()
            else self._chains(kernels.advance, self.units, (np.int32(steps), fresh), visible, held)
        )

    def _settled(self, codes: Floats) -> tuple[Floats, Flags]:
        visible, held = self.units.expand(codes)
        return self._advanced(visible, held, _LAGS_OF_BURN_IN * self.lag, fresh=True), held

    def tuned_to(self, codes: Floats) -> Inference:
        """Doubles the lag until the difference between two chains of one patient no longer outlasts it."""
        if not len(open_rows := np.flatnonzero(np.isnan(codes).any(1))):
            return self
        visible, held = self.units.expand(codes[np.tile(self.rng.choice(open_rows, _PILOT_PAIRS), 2)])

        def differences(visible: Floats) -> Floats:
            return np.subtract(*np.split(expit(visible @ self.machine.weights + self.machine.hidden_bias), 2))

        visible = self._advanced(visible, held, self.lag, fresh=True)
        while True:
            before, visible = differences(visible), self._advanced(visible, held, self.lag)
            after = differences(visible)
            spread = ((before**2 + after**2) / 2).sum(0)
            # A unit that hardly ever moves has too few moves for a correlation.
            self.mixed = bool(((before * after).sum(0) <= _FORGOTTEN * (spread + spread.mean())).all())
            if self.mixed or self.lag >= LONGEST_LAG:
                return self
            self.lag *= 2

    def draw(self, codes: Floats) -> Floats:
        """Each patient's missing cells, from a chain of its own."""
        return np.where(np.isnan(codes), self.units.collapse(self._settled(codes)[0]), codes)

    def _support(self, codes: Floats) -> Support:
        farthest = np.abs(np.nan_to_num(codes[:, self.units.gaussian_cells])).max(initial=0)
        return Support(self.units, _USUAL_REACH * math.ceil((farthest + 2) / _USUAL_REACH))

    def _beliefs(self, support: Support, blocks: list[Floats]) -> Beliefs:
        cells = [
            own - logsumexp(own, 1, keepdims=True) for block in blocks for own in block.swapaxes(0, 1).astype(float)
        ]
        cells = [
            own - math.log(SPACING) * gaussian for own, gaussian in zip(cells, self.units.gaussian_cells, strict=True)
        ]
        return Beliefs(cells, self.units.gaussian_cells, support.grid)

    def left_out(self, codes: Floats, draws: int = 32, covering: Floats | None = None) -> Beliefs:
        """Of each known cell, given the patient's other known cells. The grid reaches the codes of `covering`.

        The mean of exp(-ΔF) over draws of the missing cells is the ratio with those cells summed out.
        """
        support, (visible, held) = self._support(codes if covering is None else covering), self._settled(codes)
        falls = partial(on_rows, kernels.alternatives, support, self.machine)
        totals, rows = [block.copy() for block in falls(visible)], np.flatnonzero(~held.all(1))
        visible, held = visible[rows], held[rows]
        for _ in range(draws - 1 if len(rows) else 0):
            visible = self._advanced(visible, held, min(self.lag, _LONGEST_THINNING))
            for total, more in zip(totals, falls(visible), strict=True):
                total[rows] = np.logaddexp(total[rows], more)
        return self._beliefs(support, totals)

    def forecast(self, codes: Floats, covering: Floats) -> Beliefs:
        """Of each missing cell, given the known ones. The fewer the patients, the more chains each has."""
        support, copies = self._support(covering), max(PAGE // len(codes), 1)
        steps = np.int32(max(_FORECAST_STEPS, _LAGS_OF_BURN_IN * self.lag))
        totals: Any = None
        for _ in range(_FORECAST_CHAINS):
            found = self._chains(kernels.forecast, support, (steps,), *self._settled(np.tile(codes, (copies, 1))))
            found = [block.reshape(copies, len(codes), *block.shape[1:]).sum(0) for block in found]
            totals = found if totals is None else list(map(np.add, totals, found, strict=True))
        return self._beliefs(support, [np.log(np.maximum(total, np.finfo(np.float32).tiny)) for total in totals])

    def free_energy(self, codes: Floats, chains: int = 8, steps: int = 32) -> Floats:
        """-log Σ exp(-E) over the hidden units and the missing cells."""
        chains, steps = (chains, steps) if np.isnan(codes).any() else (1, 1)
        arrays = self.units.expand(np.tile(codes, (chains, 1)))
        logs = self._chains(kernels.annealed, self.units, (np.int32(steps),), *arrays).reshape(chains, -1)
        return math.log(chains) - logsumexp(logs.astype(float), 0)

    def reconstruction_errors(self, codes: Floats) -> tuple[Floats, Floats]:
        return on_rows(reconstruction_errors, self.units, self.machine, *self._settled(codes))
