"""The report's tables about the data, the estimates' correlation and the subjects."""

import numpy as np

from pkdsl.analysis.effects import is_grouping
from pkdsl.analysis.study import Measured, Study
from pkdsl.analysis.variables import baseline_covariates, first_doses, groups, spread
from pkdsl.data.cells import as_numbers, gaps, label
from pkdsl.data.names import counted
from pkdsl.data.population import Floats, Ints
from pkdsl.report.diagnostic_text import Rows
from pkdsl.report.text import number

_LARGEST_MATRIX = 18
_MOST_COLUMNS = 12


def _range(values: Floats) -> str:
    low, middle, high = (number(float(x)) for x in np.nanquantile(values, [0, 0.5, 1]))
    return middle if low == high else f"{middle} ({low} to {high})"


def _levels(values: np.ndarray) -> str:
    levels, codes = groups("", values)
    counts = zip(levels, np.bincount(codes), strict=True)
    return ", ".join(f"{level.removeprefix(' = ').strip()} (n = {count})" for level, count in counts)


def _values(study: Study, output: Measured) -> str:
    values = study.clamped[output.rows]
    if output.kind == "event":
        return counted(np.maximum(values, study.censored[output.rows]).sum(), "event")
    return _levels(values) if output.kind == "categorical" else _range(values)


def output_rows(study: Study) -> Rows:
    return [["output", "family", "subjects", "observations", "censored", "median (range), or counts"]] + [
        [
            output.name,
            output.family,
            str(len(np.unique(study.subject[output.rows]))),
            str(len(output.rows)),
            str(study.censored[output.rows].sum() or ""),
            _values(study, output),
        ]
        for output in study.outputs
    ]


def covariate_rows(study: Study) -> Rows:
    rows, doses = ([["by subject", "median (range), or counts", "missing"]], first_doses(study.population))
    for name, values in [*[("First dose", doses)] * bool(doses.any()), *baseline_covariates(study).items()]:
        missing = gaps(values)
        described = _levels(values[~missing]) if is_grouping(values) else _range(values.astype(float))
        rows.append([name, described, str(missing.sum() or "")])
    return rows


def correlation_rows(study: Study) -> Rows:
    """The lower triangle, or where that would not fit a page the strongest pairs."""
    names, correlation = study.correlation
    if len(names) < 2:
        return []
    if len(names) <= _LARGEST_MATRIX:
        return [["", *names[:-1]]] + [
            [names[i], *(f"{correlation[i, j]:z.2f}" * (j < i) for j in range(len(names) - 1))]
            for i in range(1, len(names))
        ]
    first, second = np.triu_indices(len(names), 1)
    strongest = np.argsort(-np.abs(correlation[first, second]))[:_LARGEST_MATRIX]
    return [["strongest pairs", "correlation"]] + [
        [f"{names[i]} and {names[j]}", f"{correlation[i, j]:.2f}"]
        for i, j in zip(first[strongest], second[strongest], strict=True)
    ]


def subject_rows(study: Study, subjects: Ints) -> Rows:
    """The objective, and those of the model's own names that differ between subjects."""
    own = [a.name for a in study.model.assignments if a.name in study.individuals and a.name not in ("ID", "N", "OFV")]
    columns = {name: as_numbers(study.individuals[name])[0] for name in ("N", "OFV", *own)}
    names = ["N", "OFV", *[name for name in own if spread(columns[name])][:_MOST_COLUMNS]]
    return [["ID", "observations", "objective", *names[2:]]] + [
        [label(study.population.ids[subject]), *(number(float(columns[name][subject])) for name in names)]
        for subject in subjects
    ]
