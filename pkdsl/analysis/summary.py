"""A fit's results as plain values, ready for JSON."""

import math
from typing import Any

import numpy as np

from pkdsl.analysis.individuals import informed
from pkdsl.compiler.program import effect_of
from pkdsl.data.population import Columns, Floats
from pkdsl.estimate.estimate import Estimate, Report
from pkdsl.stats.domains import Domains
from pkdsl.stats.priors import has_prior

_Z_95 = 1.959963984540054


def plain(value: Any) -> Any:
    """With lists for arrays, and None for what is not finite."""
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _intervals(domains: Domains, natural: Floats, errors: Floats) -> Floats:
    """Wald intervals on the scale on which each element is unbounded, so that they stay within its bounds."""
    low, high = domains.lower, domains.upper
    below, above = (np.where(np.isfinite(low), natural - low, 1.0), np.where(np.isfinite(high), high - natural, 1.0))
    slope = np.isfinite(low) / below + np.isfinite(high) / above
    steps = _Z_95 * np.array([[-1.0], [1.0]]) * errors
    odds = below / above * np.exp(steps * slope)
    cases = [np.isfinite(low + high), np.isfinite(low), np.isfinite(high)]
    return np.select(cases, [low + (high - low) / (1 + 1 / odds), low + odds, high - 1 / odds], natural + steps)


def _parameter_rows(domains: Domains, natural: Floats, errors: Floats) -> list[dict]:
    lower, upper = _intervals(domains, natural, errors)
    columns = {
        "name": domains.names,
        "estimate": natural,
        "se": errors,
        "rse": 100 * errors / np.abs(natural),
        "lower": lower,
        "upper": upper,
        "fixed": ~np.isin(np.arange(len(natural)), domains.free),
    }
    return [{key: values[i] for key, values in columns.items()} for i in np.flatnonzero(~domains.is_weight)]


def _effect_rows(estimate: Estimate) -> list[dict]:
    at, program = estimate.at, estimate.at.problem.program
    names, known = np.array([effect_of(name) for name in program.effects]), informed(at)
    rows = []
    for name in dict.fromkeys(names.tolist()) if at.integrated else ():
        own = names == name
        variance, values = np.diag(at.point.covariance)[own][0], at.effects[:, own][known[:, own]]
        # As in NONMEM, the modes' SD has the denominator of the estimate that it is compared with.
        shrinkage = 100 * (1 - values.std() / math.sqrt(variance)) if len(values) > 1 and variance > 1e-30 else math.nan
        cv = 100 * np.sqrt(np.expm1(variance)) if program.effects[own.argmax()] in program.exponential else math.nan
        rows.append({"name": name, "sd": round(math.sqrt(variance), 18), "cv": cv, "shrinkage": shrinkage})
    return rows


def _effect_correlations(estimate: Estimate) -> list[dict]:
    names, covariance = [effect_of(name) for name in estimate.at.problem.program.effects], estimate.at.point.covariance
    pairs = zip(*np.nonzero(np.tril(covariance, -1) * estimate.at.integrated), strict=True)
    found = {(names[j], names[i]): covariance[i, j] / np.sqrt(covariance[i, i] * covariance[j, j]) for i, j in pairs}
    return [{"effects": pair, "correlation": value} for pair, value in found.items()]


def _residual_shrinkage(table: Columns) -> dict[str, float]:
    by_output = {name: table["IWRES"][table["OUTPUT"] == name] for name in dict.fromkeys(table["OUTPUT"])}
    known = {name: values[np.isfinite(values)] for name, values in by_output.items()}
    return {name: 100 * (1 - np.sqrt(np.mean(values**2))) for name, values in known.items() if len(values) > 1}


def covariance_entries(kind: str, names: list[str], covariance: Floats) -> dict[str, Any]:
    known = np.flatnonzero(np.diag(covariance) > 0)
    matrix = covariance[np.ix_(known, known)]
    spectrum = np.linalg.eigvalsh(np.nan_to_num(matrix / np.sqrt(np.outer(np.diag(matrix), np.diag(matrix)))))
    return {
        "se_method": kind,
        "condition_number": spectrum[-1] / spectrum[0] if len(known) and spectrum[0] > 0 else None,
        "covariance": {"names": [names[i] for i in known], "matrix": matrix},
    }


def _covariance(estimate: Estimate) -> dict[str, Any]:
    if estimate.uncertainty is None:
        return {"se_method": None, "condition_number": None, "covariance": None}
    return covariance_entries(
        estimate.uncertainty.kind, estimate.at.problem.domains.names, estimate.uncertainty.natural
    )


def _validation(estimate: Estimate) -> dict[str, Any] | None:
    return estimate.validation and dict(zip(("loglikelihood", "iteration"), estimate.validation, strict=True))


def _start_row(domains: Domains, start: int, end: Report | None) -> dict[str, Any]:
    if end is None or end.natural is None:
        return {"start": start, "ofv": None, "converged": False, "estimates": None, "validation": None}
    validation = None if math.isnan(end.validation) else {"loglikelihood": end.validation, "iteration": end.kept}
    own = {"start": start, "ofv": end.ofv, "converged": end.converged}
    return own | {"estimates": domains.values(end.natural), "validation": validation}


def summarise(estimate: Estimate, table: Columns) -> dict[str, Any]:
    at, problem = estimate.at, estimate.at.problem
    domains, natural = problem.domains, at.point.natural
    uncertainty, marginal = estimate.uncertainty, estimate.marginal
    errors = np.sqrt(np.diag(uncertainty.natural)) if uncertainty else np.full(len(natural), np.nan)
    loglikelihood, count, observations = -estimate.losses.sum(), len(domains.free), len(table["DV"])
    count += sum(layer.size for name in problem.recurrent for layer in problem.program.recurrent[name].layers)
    return {
        "method": estimate.method,
        "nodes": estimate.nodes,
        "converged": estimate.converged,
        "ofv": estimate.ofvs(estimate.losses).sum(),
        "loglikelihood": loglikelihood,
        "log_prior": -at.prior[0] if has_prior(domains.parameters) else None,
        "aic": 2 * count - 2 * loglikelihood,
        "bic": count * math.log(observations) - 2 * loglikelihood,
        "n_subjects": problem.size,
        "n_observations": observations,
        "n_parameters": count,
        "iterations": estimate.iterations,
        "estimates": domains.values(natural),
        "standard_errors": domains.values(errors) if uncertainty else None,
        "parameters": _parameter_rows(domains, natural, errors),
        "random_effects": _effect_rows(estimate),
        "effect_correlations": _effect_correlations(estimate),
        "residual_shrinkage": _residual_shrinkage(table),
        **_covariance(estimate),
        "importance_sampling": marginal
        and {
            "ofv": estimate.ofvs(marginal.losses).sum(),
            "loglikelihood": -marginal.losses.sum(),
            "ofv_error": 2 * marginal.error,
        },
        "validation": _validation(estimate),
        "starts": [_start_row(domains, *entry) for entry in estimate.optima.items()]
        if len(estimate.optima) > 1
        else [],
        "warnings": list(estimate.warnings),
        "seconds": estimate.seconds,
    }
