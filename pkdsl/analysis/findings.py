"""What a reviewer would remark on, in plain words.

A statistic of the residuals is judged against the same statistic of the replicates. A subject's NPDE are
uncorrelated but not independent, so the textbook tests would raise false alarms.
"""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from pkdsl.analysis.binning import assign_bins, bin_members
from pkdsl.analysis.effects import associations
from pkdsl.analysis.npde import Discrepancies
from pkdsl.analysis.study import Measured, Study
from pkdsl.analysis.variables import dosed_repeatedly, natural_axis, numeric
from pkdsl.analysis.vpc import OutputCheck
from pkdsl.data.cells import label
from pkdsl.data.names import listed
from pkdsl.data.population import Columns, Floats
from pkdsl.stats.functions import special

_HIGH_SHRINKAGE, _HIGH_RSE = 30.0, 50.0  # percent
_HIGH_CORRELATION, _HIGH_CONDITION = 0.95, 1000.0
_FALSE_ALARM = 0.005  # of one family of tests, on data from the model itself
_BEYOND_CHANCE = 3.3  # SDs of a statistic over the replicates
# With thousands of subjects every model is significantly wrong, so a deviation must also be this large.
_NOTABLE_SHIFT, _NOTABLE_SD_CHANGE, _NOTABLE_SHARE = 0.1, 0.1, 0.02
_INFLUENTIAL, _BEYOND_FIRST_ORDER = 2.0, 10.0  # standard errors
_LISTED = 5


class Finding(NamedTuple):
    """A "problem" casts doubt on the fit or the model. A "note" limits what can be read from it."""

    level: Literal["problem", "note"]
    topic: str
    text: str


def _problem(topic: str, *words: str) -> Finding:
    return Finding("problem", topic, " ".join(words))


def _note(topic: str, *words: str) -> Finding:
    return Finding("note", topic, " ".join(words))


def warning_finding(study: Study, warning: str) -> Finding:
    names = tuple(f"{p.name}{after}" for p in study.model.parameters for after in " [,")
    as_it_is = warning.startswith(names) or ": warning: " in warning
    text = (warning if as_it_is else warning[0].upper() + warning[1:]).rstrip(".") + "."
    if "ended at a bound" in warning or "is singular" in warning:
        return _problem("bound", text)
    if warning in study.result.get("sampling", {}).get("failures", ()):
        return _problem("convergence", text)
    if "objective too low" in warning:
        return _problem("objective", text)
    return _problem("precision", text) if "cannot determine" in warning else _note("warning", text)


def fit_findings(study: Study) -> Iterator[Finding]:
    result = study.result
    if not result["converged"]:
        yield _problem("convergence", "The fit did not converge, so nothing below is final.")
    yield from (warning_finding(study, warning) for warning in result["warnings"])
    # A covariance near 0 has a large relative error however well it is known.
    matrices = [p for p in study.model.parameters if p.kind == "psd"]
    covariances = {name for p in matrices for name, low in zip(p.elements, p.lower, strict=True) if low < 0}
    rows = [row for row in result["parameters"] if row["name"] not in covariances]
    vague = [f"{r['name']} ({r['rse']:.0f}%)" for r in rows if (r["rse"] or 0) > _HIGH_RSE]
    if vague:
        yield _note("precision", f"The relative standard error is above {_HIGH_RSE:g}% for {listed(vague)}.")
    names, correlation = study.correlation
    strong = np.argwhere(np.abs(np.triu(correlation, 1)) > _HIGH_CORRELATION)
    if pairs := listed((f"{names[i]} and {names[j]} ({correlation[i, j]:.2f})" for i, j in strong), _LISTED):
        yield _note("precision", f"These estimates are so correlated that neither is well known: {pairs}.")
    if (condition := result["condition_number"] or 0) > _HIGH_CONDITION:
        reason = "the model may have more parameters than the data support"
        yield _note("precision", f"The condition number is {condition:.0f}: {reason}.")


def _shrunk(shrinkage: dict[str, float | None]) -> str:
    return listed(f"{name} ({s:.0f}%)" for name, s in shrinkage.items() if s and s > _HIGH_SHRINKAGE)


def shrinkage_findings(study: Study) -> Iterator[Finding]:
    if high := _shrunk({row["name"]: row["shrinkage"] for row in study.result["random_effects"]}):
        yield _note(
            "shrinkage",
            f"Shrinkage is high for {high}. Individual estimates lean towards the typical value,",
            "so their plots can hide or invent a relationship.",
        )
    if study.varies and (high := _shrunk(study.result["residual_shrinkage"])):
        yield _note(
            "shrinkage",
            f"Shrinkage is high for the residuals of {high}. IPRED and IWRES flatter the fit;",
            "rely on the NPDE and the predictive checks.",
        )


def _unusual(statistic: Floats) -> bool:
    """Whether the real data set's value, the first, is beyond chance."""
    return bool(abs(statistic[0] - statistic[1:].mean()) > _BEYOND_CHANCE * statistic[1:].std() > 0)


def _trend(name: str, title: str, x: Floats, scores: Floats) -> Finding | None:
    bins = bin_members(assign_bins(x))
    if len(bins) < 2:
        return None
    means, counts = np.array([scores[rows].mean(0) for rows in bins]), np.array([len(rows) for rows in bins])
    deviations = means - counts @ means / counts.sum()
    standard = deviations / np.maximum(deviations[:, 1:].std(1, keepdims=True), 1e-12)
    # The cube root makes a sum of squares nearly normal.
    uneven = np.cbrt((standard**2).sum(0))
    slope = (counts * (np.cumsum(counts) - counts / 2)) @ deviations
    significant = (_unusual(uneven) and uneven[0] > uneven.mean()) or _unusual(slope)
    if not significant or np.sqrt(counts @ deviations[:, 0] ** 2 / counts.sum()) < _NOTABLE_SHIFT:
        return None
    high, low = (
        f"around {np.median(x[bins[k]]):.3g} (mean NPDE {means[k, 0]:+.2f})"
        for k in (standard[:, 0].argmax(), standard[:, 0].argmin())
    )
    axis = title.lower() if title.startswith(("Time", "Population ")) else title
    return _problem(
        "trend",
        f"The residuals of {name} have a trend against {axis}: they are highest {high} and lowest {low}.",
        "The structural model may be wrong.",
    )


def _uneven_spread(name: str, prediction: Floats, scores: Floats) -> Finding | None:
    if len(bins := bin_members(assign_bins(prediction, 2))) < 2:
        return None
    low, high = (scores[own].std(0, dtype=float) + 1e-9 for own in bins)
    if not _unusual(np.log(high / low)) or abs(high[0] - low[0]) < 2 * _NOTABLE_SD_CHANGE:
        return None
    return _problem(
        "variability",
        f"The SD of the NPDE of {name} is {low[0]:.2f} at low predictions and {high[0]:.2f} at high ones.",
        "The residual error model may be wrong.",
    )


def residual_findings(study: Study, output: Measured, found: Discrepancies) -> Iterator[Finding]:
    name, rows = output.name, output.rows
    if output.kind == "event":
        return
    scores = np.where(np.isnan(found.npde[rows]), found.npd[rows], found.npde[rows])
    mean, sd = scores.mean(0, dtype=float), scores.std(0, dtype=float)
    if _unusual(mean) and abs(mean[0]) > _NOTABLE_SHIFT:
        yield _problem(
            "bias",
            f"The model predicts {name} too {'low' if mean[0] > 0 else 'high'}:",
            f"the mean of its NPDE is {mean[0]:+.2f}, where 0 is expected.",
        )
    if _unusual(sd) and abs(sd[0] - 1) > _NOTABLE_SD_CHANGE:
        yield _problem(
            "variability",
            f"The observations of {name} vary {'more' if sd[0] > 1 else 'less'} than the model says:",
            f"the SD of their NPDE is {sd[0]:.2f}, where 1 is expected.",
        )
    axes = [natural_axis(study, rows), *["tad"] * dosed_repeatedly(study.population), "pred"]
    variables = [numeric(study, axis) for axis in dict.fromkeys(axes)]
    trends = (_trend(name, title, x[rows], scores) for title, x in variables)
    # One misfit shows on several axes and in the spread, and is said once.
    if misfit := next(filter(None, trends), None) or _uneven_spread(name, study.column("PRED")[rows], scores):
        yield misfit


def vpc_findings(checks: list[OutputCheck], replicates: int) -> Iterator[Finding]:
    """At most one for each output."""
    outputs = dict.fromkeys(check.output for check in checks)
    if checks and 1 / (replicates + 1) > _FALSE_ALARM:
        yield _note(
            "vpc",
            f"With {replicates} replicates no predictive check can be found to fail:",
            f"that takes {1 / _FALSE_ALARM:.0f} or more.",
        )
    # Shared among the outputs, as far as the replicates can resolve so small a probability.
    threshold = min(_FALSE_ALARM, max(_FALSE_ALARM / max(len(outputs), 1), 1 / replicates))
    for output in outputs:
        for own in (own for own in checks if own.output == output):
            outside, chance = own.check.table["OUTSIDE"], 1 - own.level
            if own.check.p_value <= threshold and outside.mean() > 2 * chance:
                yield _problem(
                    "vpc",
                    f"The {'prediction-corrected ' * own.corrected}predictive check of {output} fails:",
                    f"{outside.sum()} of {len(outside)} observed statistics are outside their bands,",
                    f"where chance would put about {len(outside) * chance:.1f}.",
                )
                break


def outlier_findings(study: Study, residuals: Floats) -> Iterator[Finding]:
    ids, size = study.population.ids[study.subject], np.nan_to_num(np.abs(residuals))
    extreme = np.flatnonzero(size > -special().ndtri(_FALSE_ALARM / 2 / len(size)))
    places = [
        f"ID {label(ids[row])} at row {study.table['ROW'][row]} ({residuals[row]:+.1f})"
        for row in extreme[np.argsort(-size[extreme])]
    ]
    if places:
        yield _note(
            "outlier",
            f"These individual residuals are larger than chance allows: {listed(places, _LISTED)}.",
            "Check the records, or try heavier tails.",
        )


def influence_findings(influence: Columns) -> Iterator[Finding]:
    for subject in np.argsort(-np.abs(influence["SHIFT"]))[:_LISTED]:
        own, parameter, shift = (influence[name][subject] for name in ("ID", "PARAMETER", "SHIFT"))
        if (size := abs(shift)) > _INFLUENTIAL:
            amount = f"about {size:.1f}" if size < _BEYOND_FIRST_ORDER else "many"
            yield _note(
                "influence",
                f"ID {label(own)} is influential: without that subject, {parameter} would",
                f"{'rise' if shift > 0 else 'fall'} by {amount} standard errors.",
            )


def covariate_findings(study: Study) -> Iterator[Finding]:
    tested = associations(study)
    clear = [
        f"{a.effect} with {a.covariate} ({100 * a.explained:.0f}% of the variance of its ranks)"
        for a in tested
        if a.p_value * len(tested) < _FALSE_ALARM and a.explained > _NOTABLE_SHARE
    ]
    if pairs := listed(clear, _LISTED):
        yield _note("covariate", f"Random effects vary with covariates, which the model could use: {pairs}.")
