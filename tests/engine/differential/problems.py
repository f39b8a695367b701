"""Draws problems, calibrates their thresholds and kill rates on SciPy's solutions, and caches their references."""

import hashlib
import json
import math
import random

import numpy as np
from engine.differential.models import Sampler
from engine.differential.references import ReferenceSolverError, System, solve_with_scipy
from engine.differential.regimens import draw_log_uniform, draw_regimen
from scipy.optimize import brentq

CACHE_VERSION = 1  # increase after a change to the calibration or to the reference solvers
EXTREMUM_MARGIN = 0.004  # the least relative distance from a threshold to a local extremum
MAX_HISTORY_LENGTH = 3200
MAX_EXPLICIT_STEPS = 60_000  # diffrax's explicit solver is not run where its stability limit requires more steps


class RejectedProblemError(Exception):
    """The drawn values do not give a well-posed problem of the intended kind."""


class Problem:
    def __init__(self, structure, seed):
        self.structure, self.seed = structure, seed
        rng = random.Random(seed)
        self.regimen = draw_regimen(rng, structure)
        sampler = Sampler(rng, structure, self.regimen)
        self.values = {name: x for part in structure.parts for name, x in part.draw_parameters(sampler).items()}
        self.amount, self.rates = sampler.amount, sampler.rates
        self.regrowing = np.isin(structure.states, [name for part in structure.parts for name in part.regrowing])
        self.crossings = []  # breakpoints on both sides of each threshold crossing
        content = repr((CACHE_VERSION, seed, structure.text, self.regimen, self.values))
        self.cache_key = hashlib.sha256(content.encode()).hexdigest()[:32]

    def measure_errors(self, actual, expected, scale):
        """[observation, state], relative to the state's `scale`, or to `expected` for a regrowing state."""
        denominator = np.maximum(np.where(self.regrowing, np.abs(expected), scale), 1e-300)
        return np.nan_to_num(np.abs(actual - expected) / denominator, nan=np.inf)


def calibrate_threshold(problem, threshold, system, solution, rng):
    signal = solution.values[:, system.states.index(threshold.state)] / problem.values.get(threshold.divisor, 1)
    slopes = np.diff(signal)
    # Each segment repeats the previous segment's last value, which is an extremum only if the slope changes sign.
    changing = np.flatnonzero(slopes)
    turning = np.zeros(len(signal), bool)
    turning[[0, -1]] = True
    turning[changing[1:][np.diff(np.sign(slopes[changing])) != 0]] = True
    turning[:-1] |= np.diff(solution.in_history)
    extrema, visible = signal[turning], signal[~solution.in_history]
    low, high = visible.min(), visible.max()
    for _ in range(50):
        margin = draw_log_uniform(rng, 0.005, 0.05)
        if threshold.near_extremum:
            level = rng.choice([high * (1 - margin)] * 3 + [low * (1 + margin)] * 2)
        elif threshold.divisor or low < 1e-3 * high:
            level = high * draw_log_uniform(rng, 0.01, 0.8)
        else:
            level = low + (high - low) * rng.uniform(0.1, 0.9)
        levels = level * np.array(threshold.multiples)
        if level > max(low, 1e-3 * high) and (np.abs(extrema[:, None] / levels - 1) > EXTREMUM_MARGIN).all():
            break
    else:
        raise RejectedProblemError("no threshold is far enough from every extremum")
    problem.values[threshold.parameter] = float(level)
    indices = np.flatnonzero(np.diff(signal[:, None] > levels, axis=0).any(axis=1))
    problem.crossings += solution.times[np.r_[indices, indices + 1]].tolist()


def calibrate_growth(problem, system, solution, rng):
    """Sets `growth` and `kill` so that `log(N)' = growth - kill * drive` reaches `nadir` and then recovers."""
    evaluate, times = system.compile_function(["drive"]), solution.times
    drive = np.array([evaluate(0.0, 0.0, y)[0] for y in solution.values])
    exposure = np.r_[0, np.cumsum(np.diff(times) * (drive[1:] + drive[:-1]) / 2)]
    recovery_time = times[-1] - times[exposure.searchsorted(0.95 * exposure[-1])]
    if recovery_time < 0.2 * times[-1]:
        raise RejectedProblemError("the drug effect lasts too long for regrowth")
    inoculum, capacity, nadir = (math.log(problem.values[name]) for name in ("inoculum", "capacity", "nadir"))
    growth = (capacity - nadir) / (rng.uniform(0.5, 1.3) * recovery_time)

    def compute_nadir_error(kill):
        unbounded = inoculum + growth * times - kill * exposure
        return np.min(unbounded - np.maximum.accumulate(np.maximum(unbounded - capacity, 0))) - nadir

    if compute_nadir_error(1e3) > 0:
        raise RejectedProblemError("the nadir requires a kill rate above 1e3")
    problem.values |= {"growth": float(growth), "kill": brentq(compute_nadir_error, 0, 1e3, rtol=1e-6)}
    problem.rates.append(growth)
    if "Virus" in problem.structure.states:
        problem.rates.append(problem.values["clearance"] * (growth + problem.values["kill"]))


def calibrate_problem(problem, history_length):
    rng, problem.crossings = random.Random(f"{problem.seed}/calibration"), []
    for index, part in enumerate(problem.structure.parts):
        if part.threshold:
            system = System(problem, index)
            solution = solve_with_scipy(system, history_length, rtol=1e-8)
            calibrate_threshold(problem, part.threshold, system, solution, rng)
        elif part.calibrated_growth:
            calibrate_growth(problem, System(problem, index), solution, rng)


def compute_reference(problem, solve_with_diffrax):
    """The calibrated parameter values and both solutions, in a form that JSON can store."""
    history_length = max(200, math.ceil(22 / min(problem.rates))) if problem.structure.steady_state else 0
    while True:
        calibrate_problem(problem, history_length)
        system = System(problem)
        solution = solve_with_scipy(system, history_length)
        if not history_length:
            break
        # The error falls exponentially with the history's length, so that of the full history is about the square.
        shorter = solve_with_scipy(system, history_length // 2, rtol=1e-9)
        if problem.measure_errors(shorter.observed, solution.observed, solution.scale).max() < 3e-5:
            break
        if (history_length := 2 * history_length) > MAX_HISTORY_LENGTH:
            raise RejectedProblemError("the dose train converges too slowly")
    if problem.structure.regrowth:
        counts = solution.values[:, system.states.index("Response")]
        if not 1e-150 < counts.min() < 1e-10 or counts[counts.argmin() :].max() < math.sqrt(counts.min()):
            raise RejectedProblemError("the state does not fall to between 1e-150 and 1e-10 and regrow")

    reference = {"values": problem.values, "scale": solution.scale.tolist(), "scipy": solution.observed.tolist()}
    # A longer history than SciPy's makes the comparison of the references a second test of convergence.
    history_length = history_length * 5 // 4
    duration = problem.regimen.end_time + history_length * (1 + problem.structure.superposition)
    if duration * max(problem.rates) / 3 < MAX_EXPLICIT_STEPS:
        try:
            reference["diffrax"] = solve_with_diffrax(system, history_length).observed.tolist()
        except ReferenceSolverError as error:
            reference["diffrax_error"] = str(error)
    return reference


def load_problem(structure, seed, solve_with_diffrax, cache_directory=None):
    """The first accepted draw for `seed`, its reference, and the reasons for which earlier draws were rejected."""
    rejections = []
    for attempt in range(100):
        problem = Problem(structure, f"{seed}/{attempt}")
        path = cache_directory and cache_directory / f"{problem.cache_key}.json"
        if path and path.exists():
            reference = json.loads(path.read_text())
        else:
            try:
                reference = compute_reference(problem, solve_with_diffrax)
            except (RejectedProblemError, ReferenceSolverError) as error:
                reference = {"rejection": str(error)}
            if path:
                path.with_suffix(".tmp").write_text(json.dumps(reference))
                path.with_suffix(".tmp").replace(path)
        if "rejection" not in reference:
            problem.values = reference["values"]
            return problem, reference, rejections
        rejections.append(reference["rejection"])
    raise RuntimeError(f"every draw for seed {seed} was rejected: {set(rejections)}")
