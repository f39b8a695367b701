"""The covariance of the estimates, and which parameters are at fault where it cannot be had."""

from dataclasses import dataclass

import numpy as np

from pkdsl.data.population import Floats
from pkdsl.estimate.objective import Evaluation, Objective

_STEP = 0.02  # of each coordinate's standard error, were the others known
_FLAT = 1e-3  # information over a whole step's reach, below which a bounded parameter is at its bound
_SINGULAR, _CURVED = 1e-8, 3e-3
_INVOLVED = 1e-3  # squared weight of a coordinate in a direction at fault


@dataclass(frozen=True)
class Uncertainty:
    kind: str
    curvature: Floats | None
    natural: Floats  # [element, element], NaN for those at fault or fixed
    warnings: tuple[str, ...]
    descent: Floats | None = None  # a direction along which the objective curves down


def _names(evaluation: Evaluation, coordinates: np.ndarray) -> str:
    """Without weights, which are never determined one by one and need not be."""
    domains = evaluation.problem.domains
    return ", ".join(domains.names[element] for element in domains.free[coordinates] if not domains.is_weight[element])


def at_bounds(evaluation: Evaluation) -> np.ndarray:
    point, domains = evaluation.point, evaluation.problem.domains
    information = np.diag(evaluation.information)
    flat = information * domains.reach(point.free, point.natural) ** 2 < _FLAT
    return flat & (information > 0) & (domains.outward(point.free) != 0)


def held_at_bounds(evaluation: Evaluation) -> np.ndarray:
    """Those at a bound that the data, by the score test, would rather have elsewhere."""
    pull = evaluation.gradient * evaluation.problem.domains.outward(evaluation.point.free)
    return at_bounds(evaluation) & (pull > 2.0 * np.sqrt(np.diag(evaluation.information)))


def _determined(evaluation: Evaluation, kept: np.ndarray, curvature: Floats | None) -> tuple[Floats, np.ndarray]:
    """A basis of the kept coordinates' directions that the data determine, and the coordinates outside it."""
    information = evaluation.information[kept][:, kept]
    scale = np.sqrt(np.where(np.diag(information) > 0, np.diag(information), 1.0))
    values, vectors = np.linalg.eigh(information / np.outer(scale, scale))
    basis = np.zeros((len(kept), len(values)))
    basis[kept] = vectors / scale[:, None]
    null = values < _SINGULAR
    if curvature is not None:
        # Where two exchangeable rates meet, the linearised model is singular although the objective is not.
        null &= np.abs(np.einsum("ik,ij,jk->k", basis, np.nan_to_num(curvature), basis)) < _CURVED
    undetermined = np.zeros(len(kept), bool)
    undetermined[kept] = (vectors[:, null] ** 2).sum(1) > _INVOLVED
    return basis[:, ~null], undetermined


def identification_warnings(evaluation: Evaluation, curvature: Floats | None) -> list[str]:
    bound, warnings = at_bounds(evaluation), []
    domains = evaluation.problem.domains
    for parameter in domains.parameters:
        where = domains.slices[parameter.name]
        own = bound & (domains.free >= where.start) & (domains.free < where.stop)
        if own.any() and parameter.kind == "psd":
            warnings.append(f"{parameter.name} is singular: a variance is 0, or some effects are perfectly correlated")
        elif own.any():
            warnings.append(f"{_names(evaluation, own)} ended at a bound, or no longer affects the fit")
    if undetermined := _names(evaluation, _determined(evaluation, ~bound, curvature)[1]):
        warnings.append(f"the data cannot determine {undetermined}: other values fit as well")
    return warnings


def hessian(objective: Objective, optimum: Evaluation, coordinates: np.ndarray) -> Floats:
    """By central differences of the exact gradient. A row is NaN where the model fails on either side.

    With a network it is the linearised model's: the weights are too many, and holding them would understate
    every error. Only the variances' block, for which that model is poor, is then taken by differences.
    """
    point, problem = optimum.point, optimum.problem
    if problem.networks:
        coordinates = (
            coordinates
            & (problem.residual | point.covariance_slopes.any((0, 1)))
            & bool(problem.effects and optimum.integrated)
        )
    reach = optimum.problem.domains.reach(point.free, point.natural)
    steps = np.diag(_STEP * np.minimum(np.diag(optimum.information) ** -0.5, reach))
    rows = np.full((len(steps), len(steps)), np.nan)
    for index in np.flatnonzero(coordinates):
        up, down = (objective.attempt(point.free + sign * steps[index], optimum) for sign in (1, -1))
        if up and down:
            rows[index] = (up.gradient - down.gradient) / (2 * steps[index, index])
    return np.where(np.outer(coordinates, coordinates), rows, optimum.information) if problem.networks else rows


def uncertainty(optimum: Evaluation, kind: str, curvature: Floats | None) -> Uncertainty:
    """`curvature` is the Hessian's rows, which the score method does without."""
    warnings, descent = [], None
    kept = ~at_bounds(optimum)
    scatter = optimum.scores.T @ optimum.scores + optimum.prior_information
    matrix = scatter if curvature is None else curvature
    if (failed := kept & np.isnan(matrix).any(1)).any():
        warnings.append(f"no standard errors for {_names(optimum, failed)}: the model fails just beside the estimate")
        kept &= ~failed
    basis, faulty = _determined(optimum, kept, curvature)
    matrix = np.nan_to_num(matrix)
    values, vectors = np.linalg.eigh(basis.T @ (matrix + matrix.T) @ basis / 2)
    directions, positive = basis @ vectors, values > _SINGULAR
    if not positive.all():
        weights = (directions[:, ~positive] ** 2).sum(1) * np.diag(optimum.information)
        involved = weights > 10 * _INVOLVED
        reason = "too few subjects inform them" if curvature is None else "the objective does not curve upwards there"
        warnings += [f"no standard errors for {names}: {reason}" for names in [_names(optimum, involved)] if names]
        faulty |= involved
        descent = None if curvature is None or optimum.problem.networks else directions[:, 0]
    free = (directions[:, positive] / values[positive]) @ directions[:, positive].T
    if kind == "sandwich":
        free = free @ scatter @ free

    jacobian, domains = optimum.point.jacobian, optimum.problem.domains
    natural = jacobian @ free @ jacobian.T
    unknown = (jacobian[:, faulty] != 0).any(1) | ~(jacobian[:, kept] != 0).any(1)
    unknown[domains.free[faulty]] = True
    unknown |= domains.is_weight
    natural[unknown], natural[:, unknown] = np.nan, np.nan
    return Uncertainty(kind, curvature, natural, tuple(warnings), descent)
