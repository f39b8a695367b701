"""Compares pkdsl's predictions, under default settings, with the references."""

import warnings
from collections import Counter
from dataclasses import dataclass, field

import numpy as np
from engine.differential.problems import load_problem
from engine.differential.references import build_diffrax_solver
from engine.differential.regimens import build_dataset

import pkdsl

TOLERANCE = 1e-4
REFERENCE_TOLERANCE = 5e-6


@dataclass
class Report:
    counts: Counter = field(default_factory=Counter)
    rejections: Counter = field(default_factory=Counter)
    failures: list[tuple[str, str, str]] = field(default_factory=list)  # (problem label, kind, description)
    worst_errors: dict[str, tuple[float, str]] = field(default_factory=dict)  # by kind: (error, problem label)


def compare_predictions(problem, reference, times, actual, expected):
    """The largest error, and a description of where it occurs."""
    errors = problem.measure_errors(actual, expected, reference["scale"])
    row, column = np.unravel_index(errors.argmax(), errors.shape)
    values = f"{actual[row, column]:.8g}, expected {expected[row, column]:.8g}"
    return errors.max(), f"{problem.structure.states[column]} at t = {times[row]:g} is {values}"


def simulate_problem(model, problem):
    """[observation, state] for the sparse grid and for the grid with added observations."""
    structure = problem.structure
    with warnings.catch_warnings(action="ignore"):
        frame = model.simulate(build_dataset(problem.regimen), params=structure.select_parameters(problem.values))
    predictions = frame[[f"y_{name}" for name in structure.states]].to_numpy()
    return np.split(predictions, [len(problem.regimen.sparse_times)])


def check_problem(model, problem, reference, label, report):
    """Adds the results to `report`. If `model` is None, only the two references are compared."""
    sparse_times, all_times = problem.regimen.sparse_times, problem.regimen.all_times
    expected = {name: np.array(reference[name]) for name in ("scipy", "diffrax") if name in reference}

    def check_error(kind, times, actual, expected, tolerance=TOLERANCE):
        error, description = compare_predictions(problem, reference, times, actual, expected)
        report.worst_errors[kind] = max(report.worst_errors.get(kind, (0, "")), (error, label))
        if error > tolerance:
            report.failures.append((label, kind, f"{description} (error {error:.2g})"))

    if "diffrax" in expected:
        report.counts["problems with both references"] += 1
        check_error("references disagree", all_times, expected["diffrax"], expected["scipy"], REFERENCE_TOLERANCE)
    else:
        report.counts["diffeqsolve failed" if "diffrax_error" in reference else "too stiff for diffrax"] += 1
    if model is None:
        return
    try:
        sparse, dense = simulate_problem(model, problem)
    except Exception as error:
        report.failures.append((label, "pkdsl error", " ".join(f"{type(error).__name__}: {error}".split())))
        return
    rows, predictions = np.searchsorted(all_times, sparse_times), np.concatenate([sparse, dense])
    for name, values in expected.items():
        report.counts[f"comparisons with {name}"] += 1
        check_error(f"differs from {name}", sparse_times + all_times, predictions, np.r_[values[rows], values])
    check_error("depends on observations", sparse_times, sparse, dense[rows])
    if predictions.min() < 0:
        state = problem.structure.states[predictions.min(axis=0).argmin()]
        report.failures.append((label, "negative state", f"{state} is {predictions.min():.3g}"))


def check_structure(structure, seed, index, problem_indices, report, cache_directory=None, references_only=False):
    """Adds the results to `report` under labels `index:problem_index`. Returns the last problem and its reference."""
    model = diffrax_solver = None

    def compile_model(problem):
        """All problems use one model, whose initial parameter values are 1."""
        nonlocal model
        model = model or pkdsl.compile(structure.format_model(dict.fromkeys(sorted(problem.values), 1.0)))
        return model

    def solve_with_diffrax(system, history_length):
        nonlocal diffrax_solver
        diffrax_solver = diffrax_solver or build_diffrax_solver(compile_model(system.problem))
        return diffrax_solver(system, history_length)

    report.counts["structures"] += 1
    for problem_index in problem_indices:
        label = f"{index}:{problem_index}"
        problem, reference, rejections = load_problem(structure, f"{seed}/{label}", solve_with_diffrax, cache_directory)
        report.counts["problems"] += 1
        report.rejections.update(rejections)
        check_problem(None if references_only else compile_model(problem), problem, reference, label, report)
    return problem, reference
