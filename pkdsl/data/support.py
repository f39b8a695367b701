"""Observed values that their distribution cannot give."""

import numpy as np

from pkdsl.data.cells import is_whole, label
from pkdsl.data.population import Floats
from pkdsl.data.rows import Rows
from pkdsl.language.model import Apply, Distribution, Expr, Number, Output

_POSITIVE = ("LogNormal", "Gamma", "Weibull")
_FIX = "correct the value, or leave it out with MDV 1 or `where` in @data."


def check_support(rows: Rows, output: Output, source: Expr, value: Floats, lower: Floats, upper: Floats) -> None:
    distribution = output.distribution
    family = distribution.family
    interval = lower < upper
    # At or beyond a `censored` limit a value only says which side it is on. A limit may vary by row.
    low, high = _limits(distribution.censored, unknown=(np.inf, -np.inf))
    exact = ~np.isnan(value) & ~interval & (value > low) & (value < high)

    fix = _FIX
    if span := _whole_range(distribution):
        least, most = span
        wrong = exact & ~(is_whole(value) & (value >= least) & (value <= most))
        wanted = f"a whole number from {least} {'up' if most == np.inf else f'to {label(most)}'}"
        wanted = "0 or 1" if span == (0, 1) else wanted
        if least == 1:
            fix = f"number the categories from 1, as in `{output.name} = DV + 1` in @data."
    elif family in _POSITIVE:
        wrong, wanted = (exact & (value <= 0)) | (interval & (upper <= 0)), "above 0"
        fix = "if it is below a limit, write the limit and CENS 1; else leave it out with MDV 1 or `where` in @data."
    elif family == "Exponential":
        wrong, wanted = (exact & (value < 0)) | (interval & (upper <= 0)), "0 or more"
    elif family == "Beta":
        wrong, wanted = (exact | interval) & ((upper <= 0) | (lower >= 1)), "between 0 and 1"
    else:
        wrong, wanted = np.zeros(len(value), dtype=bool), ""
    rows.report(wrong, f"{output.name} is {family}, so its values must be {wanted}", fix, source)

    low, high = _limits(distribution.truncated, unknown=(-np.inf, np.inf))
    what = f"{output.name} is truncated, so its values must lie from {label(low)} to {label(high)}"
    rows.report((exact | interval) & ((upper < low) | (lower > high)), what, _FIX, source)
    if family == "TimeToEvent":
        fix = "0 with CENS 0 is no event; 1 with CENS 1 and no LIMIT is an event at some time since the previous row."
        wrong = interval & ~((value == 1) & (upper == 1) & np.isinf(lower))
        rows.report(wrong, f"{output.name} is TimeToEvent, and CENS does not suit this value", fix, "cens", source)


def _whole_range(distribution: Distribution) -> tuple[int, float] | None:
    match distribution.family, distribution.args:
        case "Bernoulli" | "TimeToEvent", _:
            return 0, 1
        case "Categorical" | "OrderedLogistic", args:  # K probabilities, or a predictor and K - 1 cutpoints
            return 1, len(args)
        case "Binomial", (Number(trials), _):
            return 0, trials
        case "Poisson" | "NegativeBinomial" | "Binomial" | "Geometric", _:
            return 0, np.inf
        case _:
            return None


def _limits(limits: tuple[Expr, Expr] | None, unknown: tuple[float, float]) -> tuple[float, float]:
    if limits is None:
        return -np.inf, np.inf
    return _constant(limits[0], unknown[0]), _constant(limits[1], unknown[1])


def _constant(expr: Expr, unknown: float) -> float:
    match expr:
        case Number(value):
            return value
        case Apply("neg", (Number(value),)):
            return -value
        case _:
            return unknown
