"""Profile-likelihood intervals: where the objective, with all else refitted, has risen by a chi-square quantile."""

import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import NormalDist
from typing import Any

import numpy as np

from pkdsl.analysis.intervals import Found, reported
from pkdsl.errors import OptionError, SolveError
from pkdsl.estimate.refit import refit, refit_holding
from pkdsl.estimate.setup import Setup
from pkdsl.jobs import Failure, Workers
from pkdsl.stats.domains import Domains, holding, unknown_name

_MOST_FITS, _TOLERANCE = 30, 0.002  # of the square root of the rise
_AT_THE_BOUND = 14.0  # in a bounded parameter's logarithm or logit
_FIRST_STEP = 0.1  # of a coordinate's reach
_BETTER_OPTIMUM = 0.1


def profile_end(shared: tuple[Setup, float, float], item: tuple[str, int]) -> dict[str, Any]:
    """The root of the rise is nearly straight in the unbounded coordinate, so secants find the end in a few fits."""
    (setup, least, target), (name, side) = shared, item
    domains = Domains(holding(setup.model.parameters, setup.fixed))
    element, centre = domains.names.index(name), domains.to_free(setup.start)
    coordinate, bound = domains.free.tolist().index(element), (domains.upper if side > 0 else domains.lower)[element]
    distance, start = _FIRST_STEP * domains.reach(centre, setup.start)[coordinate], setup.start.copy()
    inside, outside, points = (0.0, 0.0), None, []
    for _ in range(_MOST_FITS):
        moved = centre + side * distance * (np.arange(len(centre)) == coordinate)
        value = start[element] = domains.to_natural(moved, setup.start)[0][element]
        try:
            fit = refit_holding(setup, {"start": start, "fix": [name]})
        except SolveError:
            distance = (inside[0] + distance) / 2
            continue
        root = math.sqrt(max(fit["ofv"] - least, 0.0))
        points.append([value, fit["ofv"] - least, fit["converged"]])
        if abs(root - target) < _TOLERANCE:
            return {"end": value if fit["converged"] else None, "points": points}
        if root < target and math.isfinite(bound) and distance > _AT_THE_BOUND:
            return {"end": bound, "points": points}
        if root < target:
            inside, start = (distance, root), np.array(fit["natural"])
        else:
            outside = distance, root
        if outside is None:
            distance *= min(1.05 * target / max(root, 1e-9), 4.0)
        else:
            share = (target - inside[1]) / (outside[1] - inside[1])
            distance = inside[0] + min(max(share, 0.03), 0.97) * (outside[0] - inside[0])
    return {"end": None, "points": points}


def _chosen(setup: Setup, wanted: Sequence[str]) -> tuple[list[str], list[str]]:
    """The elements to profile, and the full matrices, whose elements cannot be held one at a time."""
    free, parameters = reported(setup)[0], setup.model.parameters
    groups = {p.name: p.elements for p in parameters if set(p.elements) & set(free)} | {name: (name,) for name in free}
    if unknown := [name for name in wanted if name not in groups]:
        raise unknown_name("estimated parameter", unknown[0], groups)
    names = [name for name in free if not wanted or any(name in groups[own] for own in wanted)]
    full = [p for p in parameters if p.kind == "psd" and p.size > 1 and set(p.elements) & set(names)]
    return [name for name in names if not any(name in p.elements for p in full)], [p.name for p in full]


def profile(setup: Setup, wanted: Sequence[str], level: float, workers: Workers) -> Found:
    names, full = _chosen(setup, wanted)
    warnings = [f"{name} is a full matrix, which is not profiled; use bootstrap or sir for it" for name in full]
    if not names:
        raise OptionError(warnings[0])
    best = refit(setup)
    if not best["converged"]:
        raise SolveError("a profile needs an optimum to start from, and this fit does not converge")
    setup, target = replace(setup, start=np.array(best["natural"])), NormalDist().inv_cdf((1 + level) / 2)
    items = [(name, side) for name in names for side in (-1, 1)]
    results = workers.map(profile_end, (setup, best["ofv"], target), items, "profile")
    estimates = dict(zip(Domains(setup.model.parameters).names, best["natural"], strict=True))
    rows: dict[str, dict[str, Any]] = {
        name: {"name": name, "estimate": estimates[name], "median": None, "se": None} for name in names
    }
    points = [(name, estimates[name], 0.0, True) for name in names]
    for (name, side), result in zip(items, results, strict=True):
        end, failed = "upper" if side > 0 else "lower", isinstance(result, Failure)
        rows[name][end] = None if failed else result["end"]
        points += [] if failed else [(name, *point) for point in result["points"]]
        if rows[name][end] is None:
            reason = result.message if failed else "the objective stays flat, jumps, or cannot be optimised there"
            warnings.append(f"no {end} end was found for {name}: {reason}")
    if (lowest := min(points, key=lambda point: point[2]))[2] < -_BETTER_OPTIMUM:
        better = f"the objective is {-lowest[2]:.2f} lower with {lowest[0]} = {lowest[1]:.4g}"
        warnings.append(f"{better}, so this fit is not the best optimum; refit from there")
    name, value, rise, converged = map(np.array, zip(*sorted(points), strict=True))
    table = {"PARAMETER": name.astype(object), "VALUE": value, "RISE": rise, "CONVERGED": converged.astype(int)}
    return Found(list(rows.values()), {"fits": len(points) - len(names)}, table, warnings)
