"""How far the estimates would move without each subject, to first order and so without refitting."""

import numpy as np

from pkdsl.analysis.conditional import evaluated
from pkdsl.analysis.study import Study
from pkdsl.data.population import Columns
from pkdsl.estimate.covariance import at_bounds
from pkdsl.estimate.options import SAMPLERS


def influence(study: Study) -> Columns:
    """By subject: the PARAMETER that would move most, its SHIFT in standard errors, and Cook's DISTANCE."""
    # The scores of the cheapest method are as good a guide as those of quadrature.
    method = None if study.result["method"] in ("agq", "saem", *SAMPLERS) else study.result["method"]
    at = evaluated(study, method)
    size, domains = study.population.size, at.problem.domains
    shifts, distance = np.zeros((size, len(domains.names))), np.zeros(size)
    if len(domains.free) and size > 1 and (moving := ~at_bounds(at) & (np.diag(at.information) > 0)).any():
        scale = np.sqrt(np.diag(at.information)[moving])
        inverse = np.linalg.pinv(at.information[moving][:, moving] / np.outer(scale, scale), 1e-10, hermitian=True)
        # Away from this objective's optimum the scores share a pull, which is no one subject's doing.
        optimal = method and study.result["converged"] and not study.result["evaluated"]
        centre = 0.0 if optimal else np.median(at.scores, axis=0)
        # The other subjects hold (size - 1) / size of the information.
        scores = (at.scores - centre)[:, moving] / scale * size / (size - 1)
        jacobian = at.point.jacobian[:, moving] / scale
        errors = np.sqrt(np.einsum("ij,jk,ik->i", jacobian, inverse, jacobian))
        shifts = scores @ inverse @ jacobian.T / np.where(errors > 0, errors, np.inf)
        distance = np.sqrt((scores @ inverse * scores).sum(1))
    shifts[:, domains.is_weight] = 0.0
    largest = np.abs(shifts).argmax(1)
    return {
        "ID": study.population.ids,
        "PARAMETER": np.array(domains.names, object)[largest],
        "SHIFT": shifts[np.arange(size), largest],
        "DISTANCE": distance,
    }
