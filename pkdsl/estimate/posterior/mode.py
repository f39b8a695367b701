"""The posterior's mode and its curvature there, from which sampling starts."""

import numpy as np

from pkdsl.data.population import Floats
from pkdsl.errors import SolveError
from pkdsl.estimate.posterior.density import Density, Whitening

_MOST_ITERATIONS, _FARTHEST = 300, 25.0  # the second in reaches
_STEP, _GAIN, _FIRST_STEPS = 1e-4, 1e-6, 10  # the last to one reach
_WEIGHT_SCALE = 0.1  # of a weight's unit


def _polished(density: Density, free: Floats) -> Floats:
    """The estimators' optimum lacks the Jacobian, and so may have a variance at 0, where there is no mass."""
    from scipy.optimize import minimize

    whitening = density.unwhitened(free, density.domains.reach(free, density.problem.start))
    rest = np.zeros(density.size - density.count)
    first, slope = density.gradient(np.zeros(density.size), whitening)
    if not np.isfinite(first):
        raise SolveError("the posterior has no finite density and gradient at the starting values")
    # The search's first step is the gradient itself, and a long one ends where the equations are slow to solve.
    best, size = (first, free), max(1.0, _FIRST_STEPS * float(np.linalg.norm(slope[: density.count])))

    def loss(u: Floats) -> tuple[float, Floats]:
        nonlocal best
        value, gradient = density.gradient(np.r_[u, rest], whitening)
        if value > best[0]:
            best = (value, density.position(u, whitening))
        # A finite penalty, from which the line search can step back.
        return ((first - value) / size, -gradient[: len(u)] / size) if np.isfinite(value) else (10.0, 0.0 * u)

    options = {"maxiter": _MOST_ITERATIONS, "ftol": _GAIN / size, "gtol": _GAIN / size}
    minimize(
        loss, 0.0 * free, jac=True, method="L-BFGS-B", bounds=[(-_FARTHEST, _FARTHEST)] * len(free), options=options
    )
    return best[1]


def whitening_at_mode(density: Density, free: Floats) -> Whitening:
    """From a point near the mode. Where the posterior is flat, a scale is at most the coordinate's reach."""
    domains, free, where = density.domains, _polished(density, free), np.flatnonzero(density.dense)
    reach = domains.reach(free, density.problem.start) * np.where(domains.is_weight[domains.free], _WEIGHT_SCALE, 1.0)
    plain, hessian = density.unwhitened(free, reach), np.zeros((len(where),) * 2)
    for row, coordinate in enumerate(where):
        step = _STEP * (np.arange(density.size) == coordinate)
        up, down = (density.gradient(sign * step, plain)[1][where] for sign in (1, -1))
        hessian[row] = np.nan_to_num((down - up) / (2 * _STEP), posinf=0.0, neginf=0.0)
    values, vectors = np.linalg.eigh((hessian + hessian.T) / 2)
    return plain._replace(root=plain.root @ (vectors / np.sqrt(np.abs(values).clip(1.0))) @ vectors.T)
