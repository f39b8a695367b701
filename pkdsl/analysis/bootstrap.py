"""Percentile intervals from refits of subjects drawn with replacement."""

from dataclasses import replace
from typing import Any

import numpy as np

from pkdsl.analysis.intervals import Found, reported
from pkdsl.data.population import Floats, Ints
from pkdsl.errors import OptionError, SolveError
from pkdsl.estimate.refit import failures, refit
from pkdsl.estimate.setup import Setup
from pkdsl.jobs import Failure, Workers
from pkdsl.stats.domains import Domains

_FEWEST_IN_A_TAIL = 2.5


def drawn_subjects(strata: Ints, seed: int, sample: int) -> Ints:
    rng = np.random.default_rng([seed, 7, sample])
    groups = [np.flatnonzero(strata == stratum) for stratum in np.unique(strata)]
    return np.sort(np.concatenate([rng.choice(group, len(group)) for group in groups]))


def resampled_fit(shared: tuple[Setup, Ints], sample: int) -> dict[str, Any]:
    setup, strata = shared
    return refit(replace(setup, subjects=drawn_subjects(strata, setup.options.seed, sample)))


def _off_bounds(setup: Setup, first_start: Floats) -> Floats:
    """A variance that has collapsed would start every sample where its gradient vanishes."""
    domains, start = Domains(setup.model.parameters), setup.start.copy()
    room = [np.minimum(x - domains.lower, domains.upper - x) for x in (start, first_start)]
    near = room[0] < 1e-3 * room[1]
    for p in domains.parameters:
        near[domains.slices[p.name]] |= p.kind == "psd" and near[domains.slices[p.name]].any()
    return np.where(near, first_start, start)


def bootstrap(setup: Setup, first_start: Floats, strata: Ints, count: int, level: float, workers: Workers) -> Found:
    sizes = np.bincount(strata)
    if sizes.max() < 2:
        raise OptionError("a bootstrap needs several subjects to draw from, in some stratum at least")
    shared = replace(setup, start=_off_bounds(setup, first_start)), strata
    results = workers.map(resampled_fit, shared, range(1, count + 1), "bootstrap")
    warnings = failures(results, "samples")
    fits = {sample: fit for sample, fit in enumerate(results, 1) if not isinstance(fit, Failure)}
    converged = np.array([fit["converged"] for fit in fits.values()], bool)
    if not converged.any():
        stuck = (
            "no sample's fit converged; they have the run's method and --max-iterations, so make that converge first"
        )
        raise SolveError(warnings[0] if warnings else stuck)
    names, positions = reported(setup)
    values = np.array([fit["natural"] for fit in fits.values()])[:, positions]
    values[np.array([np.isin(positions, fit["idle"]) for fit in fits.values()])] = np.nan
    warnings += [
        f"{missing} samples have no subject that bears on {name}, and are left out of its interval, which rests on "
        "very few subjects; try --stratify, or profile"
        for name, missing in zip(names, np.isnan(values).sum(0), strict=True)
        if missing
    ]
    if not converged.all():
        warnings.append(f"{np.sum(~converged)} samples did not converge and are left out, which may narrow intervals")
    if converged.sum() * (1 - level) / 2 < _FEWEST_IN_A_TAIL:
        warnings.append(f"{converged.sum()} samples are too few to place the ends of a {100 * level:g}% interval")
    if alone := np.sum(sizes == 1):
        warnings.append(f"{alone} strata have one subject, who is then in every sample; the intervals are too narrow")
    counts = {"samples": count, "converged": converged.sum(), "failed": count - len(fits), "strata": len(sizes)}
    table = {"SAMPLE": np.array(list(fits)), "CONVERGED": converged.astype(int)}
    table |= {"OFV": np.array([fit["ofv"] for fit in fits.values()])} | dict(zip(names, values.T, strict=True))
    return Found.of_draws(names, setup.start[positions], values[converged], level, counts, table, warnings)
