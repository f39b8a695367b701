"""A joint model's draws and probabilities as tables, in the layout and units of the user's data."""

from collections.abc import Collection

import numpy as np

from pkdsl.data.cells import distinct, gaps, is_whole, label, objects
from pkdsl.data.names import matches
from pkdsl.data.patients import Patients
from pkdsl.data.population import Columns, Flags, Floats
from pkdsl.joint.coding import Coding
from pkdsl.joint.inference import Beliefs
from pkdsl.language.model import Variable


def _taken(column: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """With a gap for a row of -1."""
    if (rows >= 0).all():
        return column[rows]
    return np.where(rows >= 0, column[rows], np.array(None) if column.dtype == object else np.nan)


def _as_column(levels: Collection[float | str]) -> np.ndarray:
    if any(isinstance(level, str) for level in levels):
        return objects(map(label, levels))
    numbers = np.array(levels, float)
    return numbers.astype(np.int64) if is_whole(numbers).all() else numbers


def written(variable: Variable, values: Floats) -> np.ndarray:
    """The levels themselves in the place of their positions."""
    if variable.kind == "gaussian":
        return values
    return _taken(_as_column(variable.levels), np.nan_to_num(values, nan=-1).astype(int))


def steady_columns(patients: Patients) -> list[str]:
    """Those that never change within a patient, and so hold for a visit that the table lacks."""
    present = patients.source >= 0
    if present.sum(1).max() < 2:
        return []
    firsts = np.broadcast_to(patients.first_rows[:, None], present.shape)[present]
    codes = {name: np.where(gaps(column), -1, distinct(column)[1]) for name, column in patients.table.items()}
    return [name for name, own in codes.items() if (own[patients.source[present]] == own[firsts]).all()]


class Layout:
    """A row for each patient at each visit, whether or not the table has it."""

    def __init__(self, coding: Coding, patients: Patients, steady: Collection[str]) -> None:
        self.coding, self.patients = coding, patients
        self.visits = patients.source.shape[1]
        own, first = patients.source.ravel(), patients.first_rows.repeat(self.visits)
        copied = {*patients.id_headers, *steady}
        self.columns = {} if patients.id_headers else {self._header("ID"): patients.ids}
        for name, column in patients.table.items():
            self.columns.setdefault(name, _taken(column, np.where((own < 0) & (name in copied), first, own)))
        if coding.joint.visit:
            self.columns[self._header(coding.joint.visit)] = np.tile(_as_column(patients.visits), patients.size)

    def _header(self, name: str) -> str:
        read = self.patients.headers
        shared = list(read.values()).count(read.get(name, "")) != 1
        return next(iter(matches(name, self.patients.table)), name) if shared else read[name]

    def simulated(self, values: Floats, first: int | None) -> Columns:
        """From [replicate, patient, cell]. `first` is the first replicate's number, or None for no REP."""
        count = len(values)
        whole = np.tile(self.patients.values, (count, 1, 1, 1))
        whole[:, :, *self.coding.places] = values
        columns = {name: np.tile(column, count) for name, column in self.columns.items()}
        if first is not None:
            columns["REP"] = np.arange(first, first + count).repeat(self.patients.source.size)
        for index, variable in enumerate(self.coding.joint.variables):
            own = whole[:, :, index, np.arange(self.visits) * variable.repeated]
            columns[self._header(variable.name)] = written(variable, own.ravel())
        return columns

    def predicted(self, beliefs: Beliefs, level: float) -> Columns:
        added: Columns = {}
        for cell in self.coding.listed_order:
            variable = self.coding.variables[cell]
            if variable.kind == "gaussian":
                names = [f"{part}_{variable.name}" for part in ("PRED", "LOWER", "UPPER")]
                found = self.coding.decoded(cell, beliefs.quantiles(cell, [0.5, (1 - level) / 2, (1 + level) / 2]))
            else:
                names = [f"P_{variable.name}_{label(own)}" for own in variable.levels]
                found = np.exp(beliefs.cells[cell].T)
            visits = [self.coding.cells[cell].visit] if variable.repeated else slice(None)
            for name, own in zip(names, found, strict=True):
                added.setdefault(name, np.full(self.patients.source.shape, np.nan))[:, visits] = own[:, None]
        return self.columns | {name: values.ravel() for name, values in added.items()}


def log_densities(coding: Coding, beliefs: Beliefs, values: Floats) -> Floats:
    """[patient, cell]: of each value that is there, in the data's own units."""
    logged = np.array([variable.log for variable in coding.variables])
    stretch = np.array([cell.scale for cell in coding.cells]) * np.where(logged, values, 1)
    return beliefs.of(coding.codes(values)) - np.log(stretch)


def merged(held: Flags, left_out: Beliefs, forecast: Beliefs) -> Beliefs:
    """`held` is [patient, cell]."""
    parts = enumerate(zip(left_out.cells, forecast.cells, strict=True))
    return forecast._replace(cells=[np.where(held[:, [cell]], first, second) for cell, (first, second) in parts])


def answer_table(coding: Coding, patients: Patients, beliefs: Beliefs) -> Columns:
    """A row per value in the data, with its log probability or density given the patient's other values."""
    values, order = coding.values(patients), np.array(coding.listed_order)
    patient, position = np.nonzero(~np.isnan(values[:, order]))
    cell, places = order[position], coding.places
    texts = np.column_stack(
        [objects(map(label, written(*own))) for own in zip(coding.variables, values.T, strict=True)]
    )
    table = {"ID": patients.ids[patient], "VARIABLE": objects(variable.name for variable in coding.variables)[cell]}
    if patients.visits:
        repeated = np.array([variable.repeated for variable in coding.variables])
        table["VISIT"] = _taken(_as_column(patients.visits), np.where(repeated, places[1], -1)[cell])
    return table | {"DV": texts[patient, cell], "LOGP": log_densities(coding, beliefs, values)[patient, cell]}
