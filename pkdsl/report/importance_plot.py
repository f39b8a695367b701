"""The bars of `importance`."""

from typing import Any

from pkdsl.report import figures
from pkdsl.report.figures import BLUE, GREY, Picture, key, literal

_MOST_BARS, _SIGNIFICANT = 40, 0.05
_LABEL_INCHES = 2.2


def importance_plot(summary: dict[str, Any]) -> Picture:
    rows = summary["variables"][:_MOST_BARS]
    legend = [key(f"p < {_SIGNIFICANT:g} in Wilcoxon's test", BLUE, "s"), key("not significant", GREY, "s")]
    figure, (axes,) = figures.panels(1, 1, 1.2 + 0.22 * len(rows), legend * summary["held_out"])
    box, margin = axes.get_position(), _LABEL_INCHES / figure.get_figwidth()
    axes.set_position((margin, box.y0, box.x1 - margin, box.height))
    colours = [GREY if (row["p_value"] or 0) >= _SIGNIFICANT else BLUE for row in rows]
    axes.barh(range(len(rows)), [row["importance"] for row in rows], color=colours)
    axes.set(xlim=(0, None), ylim=(len(rows) - 0.4, -0.6))
    title = f"The first {len(rows)} of {len(summary['variables'])}" * (len(rows) < len(summary["variables"]))
    figures.titled(axes, f"Share of the rise in {summary['measure']}", "", title)
    axes.set_yticks(range(len(rows)), [literal(row["variable"], _LABEL_INCHES) for row in rows])
    return figure
