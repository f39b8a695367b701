"""A joint model's patients with some of their values changed, against the same patients unchanged."""

import copy
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from pkdsl.analysis.joint_rows import written
from pkdsl.data.cells import as_numbers, gaps, label, objects, shown
from pkdsl.data.expressions import evaluate
from pkdsl.data.names import key, listed
from pkdsl.data.population import Flags, Floats
from pkdsl.data.visits import positions
from pkdsl.errors import DataError, OptionError
from pkdsl.joint.inference import Inference
from pkdsl.joint.trained import Trained
from pkdsl.language import parse_settings
from pkdsl.language.dependencies import references
from pkdsl.language.model import DataLine

ARMS = ("unchanged", "changed")
LEVEL = 0.95


class Scenario:
    """Lines such as `conc = min(conc, 4)`, each of which sees the unchanged values."""

    def __init__(self, trained: Trained, texts: Sequence[str]) -> None:
        self.trained, self.coding, self.text = trained, trained.coding, ", ".join(texts)
        self.lines = parse_settings(self.text, origin="--scenario")
        if not self.lines or any(len(line.values) != 1 for line in self.lines):
            raise OptionError('a scenario gives variables new values, as in "conc = min(conc, 4)"')
        self.cells: Flags = trained.named([line.key for line in self.lines])
        self.warnings: dict[str, None] = {}

    def _new_values(self, line: DataLine, cell: int, values: Floats) -> Floats:
        coding, variable, visit = self.coding, self.coding.variables[cell], self.coding.cells[cell].visit
        read = {*map(key, references(line.values[0])), key(variable.name)}
        columns = {
            own.name: written(own, values[:, other])
            for other, own in enumerate(coding.variables)
            if key(own.name) in read
            and (not own.repeated or (variable.repeated and coding.cells[other].visit == visit))
        }
        if variable.repeated and coding.joint.visit:
            columns[coding.joint.visit] = objects([label(coding.visits[visit])] * len(values))
        if unknown := read - {*map(key, columns)}:
            sees = "the variables of its own visit, and " * variable.repeated + "those that a patient has once"
            raise OptionError(f"`{line.source}` cannot use {listed(unknown)}: {coding.names[cell]} sees only {sees}")
        try:
            found = evaluate(line.values[0], columns)
        except DataError as error:
            raise OptionError(f"`{line.source}`: {error}") from None
        if variable.kind == "gaussian":
            new = as_numbers(found)[0]
            wrong = ~np.isfinite(new) | (new < variable.lower) | (new > variable.upper) | (variable.log & (new <= 0))
        else:
            new = positions(found, variable.levels).astype(float)
            wrong = (new < 0) | gaps(found)
        if wrong.any():
            raise OptionError(f"`{line.source}` gives {shown(found[wrong][0])}, which {variable.name} cannot be")
        own, moved = coding.cells[cell], new[new != values[:, cell]]
        if variable.kind == "gaussian" and ((moved < own.least) | (moved > own.most)).any():
            span = f"{own.least:.4g} to {own.most:.4g}"
            self.warnings[f"the scenario takes {variable.name} beyond its training data, {span}"] = None
        return new

    def arms(self, inference: Inference, values: Floats, count: int) -> Iterator[tuple[Floats, Floats]]:
        """[replicate, patient, cell] in each arm, from the same random numbers.

        A missing value of a variable in the scenario is drawn first, so that the change applies to it as well.
        """
        read = {key(name) for line in self.lines for name in references(line.values[0])}
        inputs = self.cells | np.array([key(variable.name) in read for variable in self.coding.variables])
        for copies in self.trained.copies(values, count):
            drawn = self.trained.filled(inference, copies) if np.isnan(values[:, inputs]).any() else copies
            flat = drawn.reshape(-1, drawn.shape[-1])
            changed = flat.copy()
            for line in self.lines:
                for cell in np.flatnonzero(self.trained.named([line.key])).tolist():
                    changed[:, cell] = self._new_values(line, cell, flat)
            twin, kept = copy.deepcopy(inference), inputs | ~np.isnan(values)
            yield (
                self.trained.filled(twin, np.where(kept, drawn, np.nan)),
                self.trained.filled(inference, np.where(kept, changed.reshape(drawn.shape), np.nan)),
            )

    def comparison(self, inference: Inference, values: Floats, count: int, shown: Flags) -> list[dict[str, Any]]:
        """A row per cell and level: the fraction of the patients with it, or the median of a Gaussian cell."""
        coding = self.coding
        wanted = [
            (cell, level)
            for cell in coding.listed_order
            if shown[cell]
            for level in list(range(len(coding.variables[cell].levels)))[coding.variables[cell].kind == "binary" :]
            or [None]
        ]

        def statistics(trials: Floats) -> Floats:
            return np.array(
                [np.median(trials[..., c], 1) if k is None else (trials[..., c] == k).mean(1) for c, k in wanted]
            )

        found = np.concatenate([list(map(statistics, arms)) for arms in self.arms(inference, values, count)], axis=-1)
        rows = []
        for (cell, level), trials in zip(wanted, found.swapaxes(0, 1), strict=True):
            variable = coding.variables[cell]
            row: dict[str, Any] = {"variable": variable.name}
            row["level"] = None if level is None else variable.levels[level]
            row["visit"] = coding.visits[coding.cells[cell].visit] if variable.repeated else None
            for arm, own in zip(ARMS, trials, strict=True):
                row |= {arm: own.mean(), f"{arm}_band": np.quantile(own, [(1 - LEVEL) / 2, (1 + LEVEL) / 2])}
            rows.append(row | {"difference": (trials[1] - trials[0]).mean()})
        return rows
