"""Goodness of fit, and the distributions of the residuals."""

import numpy as np
from matplotlib.axes import Axes

from pkdsl.analysis.assessment import Assessment
from pkdsl.analysis.study import Measured
from pkdsl.analysis.variables import dosed_repeatedly, natural_axis, numeric, spread
from pkdsl.data.population import Flags, Floats
from pkdsl.errors import OptionError
from pkdsl.report import figures
from pkdsl.report.figures import BLUE, GREY, INK, ORANGE, VERMILION, Picture, dots, key, titled
from pkdsl.stats.functions import special

_BAND, _REACH = 1.96, 8.0
_FEW_CENSORED = 0.02


def _residuals(assessment: Assessment, output: Measured) -> dict[str, Floats]:
    """Those that suit the output. CWRES and IWRES would leave out its censored rows, and so look biased."""
    study, rows = assessment.study, output.rows
    found = {}
    if output.family in ("Normal", "LogNormal") and not study.censored[rows].any():
        found = {name: study.column(name)[rows] for name in ("WRES", "CWRES", "IWRES")[0 if study.varies else 2 :]}
    if "IWRES" not in found or not np.allclose(found["IWRES"], assessment.quantile_residuals[rows], equal_nan=True):
        found = {"Quantile residual": assessment.quantile_residuals[rows]}
    if output.kind != "event":
        npde = assessment.discrepancies.npde[rows, 0]
        found |= {"NPDE": npde} if np.isfinite(npde).any() else {"NPD": assessment.discrepancies.npd[rows, 0]}
    return {name: values.astype(float) for name, values in found.items() if np.isfinite(values).any()}


def _scatter(axes: Axes, x: Floats, y: Floats, censored: Flags) -> None:
    dots(axes, x[~censored], y[~censored], crowd=len(x))
    dots(axes, x[censored], y[censored], ORANGE, "v", crowd=len(x))


def _agreement(axes: Axes, prediction: Floats, observed: Floats, censored: Flags, log: bool) -> None:
    shown = np.isfinite(prediction) & ((prediction > 0) & (observed > 0) if log else True)
    x, y = prediction[shown], observed[shown]
    _scatter(axes, x, y, censored[shown])
    # The values that escape censoring are a biased sample, whose trend leaves the diagonal under any model.
    if censored.mean() <= _FEW_CENSORED:
        figures.trend(axes, x[~censored[shown]], y[~censored[shown]], log)
    if len(x):
        ends = [min(x.min(), y.min()), max(x.max(), y.max())]
        axes.plot(ends, ends, color=INK, linewidth=0.7)
        figures.logarithmic(axes, "xy" * log)


def _calibration(axes: Axes, prediction: Floats, observed: Floats) -> None:
    """Discrete values lie on a few lines, so their means in bins of the prediction are shown."""
    x, mean = figures.binned(prediction, observed)
    error = figures.binned(prediction, observed, centre=lambda y: y.std() / np.sqrt(len(y)))[1]
    axes.errorbar(x, mean, _BAND * error, fmt="o", color=BLUE, markersize=4, linewidth=1)
    if len(x):
        ends = [min(x.min(), mean.min()), max(x.max(), mean.max())]
        axes.plot(ends, ends, color=INK, linewidth=0.7)


def goodness_of_fit(assessment: Assessment, output: Measured, log: bool | None = None) -> Picture:
    study, rows, name = assessment.study, output.rows, output.name
    if output.kind == "event":
        # Its times and predictions follow from the events themselves, so they would show a trend in any fit.
        raise OptionError(f"{name} is an event, which is judged by its predictive check and its residuals")
    observed, censored = study.clamped[rows], study.censored[rows]
    predictions = {"Population prediction": study.column("PRED")[rows]}
    individual = {"Individual prediction": study.column("IPRED")[rows]} if study.varies else predictions
    along = [natural_axis(study, rows), *["tad"] * dosed_repeatedly(study.population)]
    variables = {title: x[rows] for title, x in (numeric(study, axis) for axis in along) if spread(x[rows])}
    first = dict(list(variables.items())[:1])
    views = [
        (residual, values, title, x)
        for residual, values in _residuals(assessment, output).items()
        if residual != "WRES"
        for title, x in (
            first | individual if residual in ("IWRES", "Quantile residual") else variables | predictions
        ).items()
    ]
    predictions = predictions | individual
    legend = [
        key("observation" if output.kind == "continuous" else "residual, or mean with 95% interval", BLUE, "o"),
        key("trend", VERMILION),
    ]
    legend += [key("censored", ORANGE, "v")] * bool(censored.any())
    count = len(predictions) + len(views)
    figure, axes = figures.panels(count, 4 if count in (7, 8, 10) else 2 if count == 4 else 3, 2.6, legend)
    for own, (title, prediction) in zip(axes, predictions.items(), strict=False):
        if output.kind == "continuous":
            _agreement(own, prediction, observed, censored, figures.wants_log(observed, log))
        else:
            _calibration(own, prediction, observed)
        titled(own, title, f"{'Observed' if output.kind == 'continuous' else 'Mean observed'} {name}")
    for own, (residual, values, title, x) in zip(axes[len(predictions) :], views, strict=True):
        _scatter(own, x, values, censored)
        figures.reference(own, 0, -_BAND, _BAND)
        figures.trend(own, x, values)
        titled(own, title, residual)
    return figure


def _histogram(axes: Axes, values: Floats) -> None:
    # One wild value would squeeze the rest into a single bar. The QQ plot shows it.
    reach = np.clip(np.abs(values).max(), 3.5, _REACH)
    edges = np.linspace(-reach, reach, int(np.clip(2 * np.sqrt(len(values)), 10, 50)))
    axes.stairs(np.histogram(values, edges)[0] / len(values) / np.diff(edges), edges, fill=True, color=BLUE, alpha=0.5)
    z = np.linspace(-reach, reach, 400)
    axes.plot(z, np.exp(-0.5 * z**2) / np.sqrt(2 * np.pi), color=INK, linewidth=1)


def quantile_plot(axes: Axes, values: Floats) -> None:
    """Against the standard normal, with the pointwise 95% band of independent values."""
    count = len(values)
    ranks = np.unique(np.linspace(1, count, 60).round())
    band = [special().ndtri(special().betaincinv(ranks, count + 1 - ranks, p)) for p in (0.025, 0.975)]
    expected = special().ndtri((np.arange(count) + 0.5) / count)
    axes.fill_between(expected[ranks.astype(int) - 1], *band, color=GREY, alpha=0.3, linewidth=0)
    axes.plot(expected[[0, -1]], expected[[0, -1]], color=INK, linewidth=0.7)
    dots(axes, expected, np.sort(values))


def residual_distributions(assessment: Assessment, output: Measured) -> Picture:
    residuals = {name: own[np.isfinite(own)] for name, own in _residuals(assessment, output).items()}
    legend = [key("standard normal", INK), key("95% band, if independent", GREY, "band")]
    figure, axes = figures.panels(2 * len(residuals), max(len(residuals), 2), 2.4, legend)
    for index, (name, values) in enumerate(residuals.items()):
        above, below = axes[index], axes[index + len(residuals)]
        _histogram(above, values)
        beyond = int((np.abs(values) > _REACH).sum())
        summary = f"mean {values.mean():z.2f}, SD {values.std():.2f}"
        summary += f"; {beyond}\N{NBSP}beyond\N{NBSP}±{_REACH:g}" * bool(beyond)
        titled(above, name, "Density", summary)
        quantile_plot(below, values)
        titled(below, "Normal quantile", name)
    return figure
