"""The fit that a job makes: one start, and no standard errors."""

from dataclasses import replace
from typing import Any

import numpy as np

from pkdsl.estimate.driver import Fitter
from pkdsl.estimate.options import FitOptions
from pkdsl.estimate.setup import Setup
from pkdsl.jobs import Failure


def refit(setup: Setup) -> dict[str, Any]:
    """Held-out subjects score the optimum. Only a network, which would overfit on the way there, stops for them."""
    fitter = Fitter(setup.problem(), setup.options, lambda _: None, setup.held_out())
    if setup.validation and not (fitter.problem.networks or fitter.problem.recurrent):
        found = fitter.search.validated(fitter.search.to_optimum(fitter.problem.origin, 1))
        end = found.end
    else:
        end, found = fitter.one_start(1, None)
    assert end.natural is not None
    return {
        "ofv": float(end.ofv),
        "converged": bool(end.converged),
        "natural": end.natural.tolist(),
        "validation": float(end.validation),
        "kept": int(end.kept),
        # The elements on which these subjects have no bearing at all.
        "idle": fitter.problem.domains.free[np.diag(found.at.information) == 0].tolist() if found else [],
    }


def refit_holding(setup: Setup, item: dict[str, Any]) -> dict[str, Any]:
    """From the item's `start`, with the parameters that it names in `fix` held there as well."""
    return refit(replace(setup, start=np.array(item["start"]), fixed=setup.fixed | {*item["fix"]}))


def exactly_optimised(setup: Setup) -> Setup:
    """Differences between objectives need a method that ends at its optimum, without Monte Carlo noise."""
    if setup.options.method not in ("saem", "adam"):
        return setup
    return replace(setup, options=FitOptions(seed=setup.options.seed, se=False))


def failures(results: list[Any], what: str) -> list[str]:
    """A warning about those jobs that failed, if any did."""
    failed = [result.message for result in results if isinstance(result, Failure)]
    return [f"{len(failed)} of {len(results)} {what} failed; the first with: {message}" for message in failed[:1]]
