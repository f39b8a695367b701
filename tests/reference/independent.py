"""Objectives and standard errors in plain numpy and SciPy, sharing nothing with pkdsl."""

import numpy as np
from scipy.optimize import minimize


def focei(moments, y, variances, start, tolerance=1e-7):
    """One subject's objective and mode. `moments(η)` gives the means and variances, for complex η too."""

    def slopes(eta):
        moved = np.array([moments(eta + 1e-30j * direction) for direction in np.eye(len(eta))])
        return *moved[0].real, *(moved.imag / 1e-30).transpose(1, 0, 2)

    def joint(eta):
        mean, variance, by_mean, by_variance = slopes(eta)
        residual = y - mean
        value = np.sum(np.log(variance) + residual**2 / variance) + np.sum(eta**2 / variances)
        gradient = by_variance @ (1 / variance - residual**2 / variance**2) - 2 * by_mean @ (residual / variance)
        return value, gradient + 2 * eta / variances

    found = minimize(joint, start, jac=True, options={"gtol": tolerance})
    _, variance, by_mean, by_variance = slopes(found.x)
    information = (by_mean / variance) @ by_mean.T + (by_variance / variance**2) @ by_variance.T / 2
    return found.fun + np.log(variances).sum() + np.linalg.slogdet(information + np.diag(1 / variances))[1], found.x


def _differences(objectives, x, steps):
    """The Hessian and the subjects' gradients, per step, of `objectives(x)`, which gives each subject's -2 log L."""
    moves = np.diag(steps)
    centre = objectives(x).sum()
    up, down = (np.array([objectives(x + sign * move) for move in moves]) for sign in (1, -1))
    bends = up.sum(1) + down.sum(1) - 2 * centre
    hessian = np.diag(bends)
    for i, j in zip(*np.tril_indices(len(x), -1), strict=True):
        along = sum(objectives(x + sign * (moves[i] + moves[j])).sum() - centre for sign in (1, -1))
        hessian[i, j] = hessian[j, i] = (along - bends[i] - bends[j]) / 2
    return hessian, (up - down) / 2


def sandwich(objectives, x, steps):
    influence = np.linalg.solve(*_differences(objectives, x, steps))
    return steps * np.sqrt((influence**2).sum(1))


def inverse_hessian(objectives, x, steps):
    return steps * np.sqrt(2 * np.diag(np.linalg.inv(_differences(objectives, x, steps)[0])))
