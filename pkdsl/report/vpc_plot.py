"""The picture of a visual predictive check."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from pkdsl.analysis.predictive import FRACTION, MEAN, SURVIVAL, VALUE
from pkdsl.analysis.vpc import OutputCheck
from pkdsl.data.population import Columns, Floats
from pkdsl.errors import OptionError
from pkdsl.report import figures
from pkdsl.report.figures import BLUE, GREY, INK, ORANGE, VERMILION, Picture, key, titled

_MOST_TICKS, _MOST_PANELS, _MOST_BARS = 8, 240, 20


def _drawable(count: int) -> int:
    if count > _MOST_PANELS:
        raise OptionError(f"that picture would have {count} panels; choose among the outputs with --output")
    return count


def _split(table: Columns, by: np.ndarray) -> list[Columns]:
    return [{name: column[by == value] for name, column in table.items()} for value in dict.fromkeys(by)]


def _views(checks: Sequence[OutputCheck]) -> list[tuple[OutputCheck, Columns]]:
    """Percentiles share a view, and every other statistic has its own. Correction changes only percentiles."""
    views: dict[tuple[str, str, str], tuple[OutputCheck, Columns]] = {}
    for check in checks:
        table = check.check.table
        for view in _split(table, np.where(table["MEASURE"] == VALUE, VALUE, table["STATISTIC"])):
            views.setdefault((check.output, check.axis, _quantity(check, view)), (check, view))
    return list(views.values())


def draw_band(axes: Axes, x: Floats, lower: Floats, upper: Floats, colour: str) -> None:
    if len(x) > 1:
        axes.fill_between(x, lower, upper, color=colour, alpha=0.3, linewidth=0)
    else:
        axes.vlines(x, lower, upper, color=colour, alpha=0.3, linewidth=24)


def named_ticks(axes: Axes, ticks: Mapping[float, str]) -> None:
    shown = list(ticks)[:: math.ceil(len(ticks) / _MOST_TICKS)]
    axes.set_xticks(shown, [figures.literal(ticks[place], max(2.6 / len(shown), 0.4)) for place in shown])
    margin = (shown[-1] - shown[0]) * (0.3 if len(shown) == 2 else 0.08) or 0.5
    axes.set_xlim(min(ticks) - margin, max(ticks) + margin)


def _draw_statistic(axes: Axes, own: Columns, colour: str, style: str) -> None:
    x, survival = own["X"], own["MEASURE"][0] == SURVIVAL
    draw_band(axes, x, own["LOWER"], own["UPPER"], colour)
    axes.plot(x, own["MEDIAN"], color=colour, linewidth=0.8)
    axes.plot(x, own["OBSERVED"], style, color=INK, linewidth=1.3, marker="" if survival else ".", markersize=4)
    outside = own["OUTSIDE"] == 1
    axes.plot(x[outside], own["OBSERVED"][outside], "D", color=VERMILION, markersize=2.5 if survival else 4.5)


def _level(check: OutputCheck, statistic: str) -> str:
    return f"{check.output} = {statistic.removeprefix('fraction equal to ')}"


def _quantity(check: OutputCheck, panel: Columns) -> str:
    measure, name = panel["MEASURE"][0], panel["STATISTIC"][0]
    if measure == VALUE:
        return f"Prediction-corrected {check.output}" if check.corrected else check.output
    if measure == FRACTION:
        return f"Fraction with {_level(check, name)}"
    return f"Mean {check.output}" if measure == MEAN else name.capitalize()


def _draw_panel(axes: Axes, check: OutputCheck, panel: Columns) -> None:
    is_value, stratum = panel["MEASURE"][0] == VALUE, panel["STRATUM"][0]
    if is_value and check.points:
        x, y, strata = check.points
        shown = (strata == stratum) & (x >= panel["FROM"].min()) & (x <= panel["TO"].max())
        figures.dots(axes, x[shown], y[shown], GREY, crowd=1000)
    for name in dict.fromkeys(panel["STATISTIC"]):
        outer = is_value and name != "percentile 50"
        own = {column: values[panel["STATISTIC"] == name] for column, values in panel.items()}
        _draw_statistic(axes, own, BLUE if outer else ORANGE, "--" if outer else "-")


def _draw_view(panels: list[Axes], check: OutputCheck, view: Columns, log: bool | None) -> None:
    """A panel for each stratum, all on one scale."""
    strata = list(zip(panels, _split(view, view["STRATUM"]), strict=True))
    values = np.r_[view["OBSERVED"], view["LOWER"], view["UPPER"]]
    log = bool(view["MEASURE"][0] == VALUE) and figures.wants_log(values, log)
    for axes, panel in strata:
        _draw_panel(axes, check, panel)
        if log:
            axes.set_yscale("log")
    figures.share_limits(panels)
    for axes, panel in strata:
        figures.logarithmic(axes, "y" * log)
        if check.ticks:
            named_ticks(axes, check.ticks)
        title = ": ".join(filter(None, [check.output, panel["STRATUM"][0]]))
        titled(axes, check.axis, _quantity(check, panel), title)


def _legend(checks: Sequence[OutputCheck]) -> list[Artist]:
    names = dict.fromkeys(name for check in checks for name in check.check.table["STATISTIC"])
    outer = [name.rpartition(" ")[2] for name in names if name.startswith("percentile") and name != "percentile 50"]
    # The first word of a statistic's name says what it is: a fraction or a mean.
    words = dict.fromkeys("median" if name == "percentile 50" else name.partition(" ")[0] for name in names)
    kinds = [(" or ".join(word for word in words if word != "percentile"), "-", ORANGE)]
    kinds += [(f"percentile{'s' * (len(outer) > 1)} {', '.join(outer)}", "--", BLUE)] * bool(outer)
    legend = [
        entry
        for name, style, colour in kinds
        if name
        for entry in (
            key(f"observed {name}", INK, style),
            key(f"simulated {name}: {100 * checks[0].level:g}% band", colour, "band"),
        )
    ]
    has_points = any(check.points and VALUE in check.check.table["MEASURE"] for check in checks)
    return legend + [key("observation", GREY, "o")] * has_points + [key("outside its band", VERMILION, "D")]


def vpc_plot(checks: Sequence[OutputCheck], log: bool | None = None) -> Picture:
    views = _views(checks)
    strata = [len(set(view["STRATUM"])) for _, view in views]
    count = _drawable(sum(strata))
    columns = strata[0] if strata[0] in (2, 3) else 2 if count in (2, 4) else 3
    figure, panels = figures.panels(count, columns, 3.6 if count <= 2 else 3.0, _legend(checks))
    for (check, view), size, end in zip(views, strata, np.cumsum(strata), strict=True):
        _draw_view(panels[end - size : end], check, view, log)
    return figure


def histogram_plot(checks: Sequence[OutputCheck]) -> Picture:
    rows = [(check, row, fractions) for check in checks for row, fractions in (check.fractions or {}).items()]
    if not rows:
        raise OptionError("histograms are of proportions, and no output with levels was simulated")
    legend = [
        key("simulated trials", ORANGE, "band"),
        key("observed", INK),
        key("observed, outside its band", VERMILION),
    ]
    figure, panels = figures.panels(_drawable(len(rows)), 4 if len(rows) > 6 else 3, 2.0, legend)
    for axes, (check, row, fractions) in zip(panels, rows, strict=True):
        own = {name: column[row] for name, column in check.check.table.items()}
        # Each bar takes the same number of possible counts, or the shape would be a comb.
        counts = np.round(fractions * own["N"])
        step = math.ceil((np.ptp(counts) + 1) / _MOST_BARS)
        heights, edges = np.histogram(counts, np.arange(counts.min(), counts.max() + step + 1, step) - 0.5)
        axes.stairs(heights, edges / own["N"], fill=True, color=ORANGE, alpha=0.5)
        axes.axvline(own["OBSERVED"], color=VERMILION if own["OUTSIDE"] else INK)
        place = [f"{check.axis} {own['VISIT']}".strip(), own["STRATUM"]]
        titled(axes, "Fraction", "Trials", ", ".join(filter(None, [_level(check, own["STATISTIC"]), *place])))
    return figure
