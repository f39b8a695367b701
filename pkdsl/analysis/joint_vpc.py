"""The predictive check of a joint model: each variable's answers over the visits, against simulated ones."""

from collections.abc import Sequence
from itertools import compress
from numbers import Real

import numpy as np

from pkdsl.analysis.joint_rows import written
from pkdsl.analysis.predictive import predictive_check
from pkdsl.analysis.variables import groups
from pkdsl.analysis.vpc import OutputCheck, VpcOptions
from pkdsl.data.cells import label, objects
from pkdsl.data.names import listed, matches, suggestion
from pkdsl.data.patients import Patients
from pkdsl.data.population import Flags, Floats, Ints
from pkdsl.data.visits import Level
from pkdsl.errors import OptionError
from pkdsl.joint.coding import Coding

_CHAINS, _FEWEST, _MOST = 100_000, 100, 500
_USUAL_LAG, _FOR_A_BAND = 10, 40
_MOST_STRATA = 25


def usual_replicates(patients: int, lag: int) -> int:
    """Fewer of many patients, and where the chains are long."""
    count = min(max(_CHAINS // patients, _FEWEST), _MOST)
    return max(count * _USUAL_LAG // max(lag, _USUAL_LAG), _FOR_A_BAND)


def visit_axis(visits: Sequence[Level]) -> dict[float, str]:
    """Where each visit lies along a plot, and its name."""
    numeric = all(isinstance(visit, Real) for visit in visits) and list(visits) == sorted(visits)
    return {float(visit if numeric else position): label(visit) for position, visit in enumerate(visits)} or {0.0: ""}


def _strata(coding: Coding, patients: Patients, names: list[str], held: Flags) -> tuple[np.ndarray, Ints]:
    """[patient, visit]: each one's name, and its place in their order."""
    rows = np.where(patients.source >= 0, patients.source, patients.first_rows[:, None]).ravel()
    redrawn = {patients.headers.get(v.name, v.name) for v in compress(coding.variables, (~held).tolist())}
    read = {patients.headers.get(v.name): (index, v) for index, v in enumerate(coding.joint.variables)}
    parts = [objects([""] * len(rows))] * (not names)
    place = np.zeros(len(rows), np.int64)
    for name in names:
        if not (found := matches(name, patients.table)):
            hint = suggestion(name, patients.table) or f"; choose from {listed(patients.table, 30)}"
            raise OptionError(f"unknown column '{name}'{hint}")
        if found[0] in redrawn:
            raise OptionError(f"{found[0]} is simulated, so it cannot make strata; keep its values with --given")
        column = patients.table[found[0]][rows]
        if found[0] in read:
            # As the model has it: a patient's one value holds at every visit, and a missing code is a gap.
            index, variable = read[found[0]]
            visits = np.arange(patients.source.shape[1]) * variable.repeated
            column = written(variable, patients.values[:, index, visits].ravel())
        titles, codes = groups(found[0], column)
        parts.append(objects(titles)[codes])
        place = place * len(titles) + codes
    labels = objects(map(", ".join, zip(*parts, strict=True)))
    if len(set(labels)) > _MOST_STRATA:
        raise OptionError(f"that gives {len(set(labels))} strata; the limit is {_MOST_STRATA}")
    return labels.reshape(patients.source.shape), place.reshape(patients.source.shape)


class JointChecks:
    """Simulated values count only where the data have one, so that dropout does not look like misfit."""

    def __init__(self, coding: Coding, patients: Patients, held: Flags, options: VpcOptions) -> None:
        self.coding, self.held, self.options = coding, held, options
        self.observed = coding.values(patients).astype(np.float32)
        self.strata, self.places = _strata(coding, patients, options.stratify, held)

    def of(self, cells: Ints, simulated: Floats) -> OutputCheck:
        """One variable's check, from [replicate, patient, cell]."""
        variable, axis = self.coding.variables[cells[0]], visit_axis(self.coding.visits)
        patient, position = np.nonzero(~np.isnan(self.observed[:, cells]))
        visit = self.coding.places[1][cells[position]]
        order = np.argsort(self.places[patient, visit], kind="stable")
        patient, cell, visit = patient[order], cells[position[order]], visit[order]
        places = np.array(list(axis))
        x, labels, draws = places[visit], self.strata[patient, visit], simulated[:, patient, cell].T
        check = predictive_check(
            x,
            self.observed[patient, cell].astype(float),
            draws,
            kind="continuous" if variable.kind == "gaussian" else "categorical",
            strata=labels,
            bins=np.r_[-np.inf, places],
            percentiles=self.options.percentiles,
            level=self.options.level,
        )
        table, fractions = check.table, {}
        table["VISIT"] = objects(axis[own] * variable.repeated for own in table["X"])
        for row in range(len(table["X"]) if variable.levels else 0):
            words, _, level = table["STATISTIC"][row].rpartition(" ")
            table["STATISTIC"][row] = f"{words} {label(variable.levels[int(level)])}"
            own = (x == table["X"][row]) & (labels == table["STRATUM"][row])
            if not self.held[cell[own][0]]:
                fractions[row] = (draws[own] == int(level)).mean(0)
        title, ticks = (self.coding.joint.visit or "", axis) if variable.repeated else ("", {float(places[0]): ""})
        return OutputCheck(variable.name, title, False, self.options.level, check, None, ticks, fractions)
