"""A joint model's training monitors, and a scenario against the unchanged patients."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pkdsl.analysis.joint_scenario import ARMS, LEVEL
from pkdsl.analysis.joint_vpc import visit_axis
from pkdsl.data.cells import as_numbers
from pkdsl.data.population import Columns
from pkdsl.data.visits import Level
from pkdsl.report import figures
from pkdsl.report.figures import BLUE, INK, VERMILION, Picture, key, literal, titled
from pkdsl.report.joint_text import largest_changes, level_text
from pkdsl.report.vpc_plot import draw_band, named_ticks

_MONITORS = {
    "CROSS_ENTROPY": ("Cross-entropy of the reconstruction", "Per answer"),
    "SQUARED_ERROR": ("Squared error of the reconstruction", "Per standardised value"),
    "PSEUDO_LIKELIHOOD": ("Log pseudo-likelihood", "Per value"),
    "FREE_ENERGY_GAP": ("Free energy: held out less training", "Per patient"),
}
_MOST_PANELS = 24


def monitor_plot(history: Columns) -> Picture:
    curves = {name: own for name, column in history.items() if np.isfinite(own := as_numbers(column)[0]).any()}
    shown = [name for name in _MONITORS if name in curves]
    legend = [
        key("training patients", BLUE),
        *[key("held-out patients", VERMILION, "--")] * ("FREE_ENERGY_GAP" in shown),
    ]
    figure, panels = figures.panels(len(shown), 3 if len(shown) == 3 else 2, 2.8, legend)
    for axes, name in zip(panels, shown, strict=True):
        axes.plot(curves["EPOCH"], curves[name], color=INK if name.endswith("GAP") else BLUE)
        if name.endswith("GAP"):
            figures.reference(axes, 0)
        elif f"VALIDATION_{name}" in curves:
            axes.plot(curves["EPOCH"], curves[f"VALIDATION_{name}"], "--", color=VERMILION)
        titled(axes, "Epoch", _MONITORS[name][1], _MONITORS[name][0])
    return figure


def scenario_plot(comparison: list[dict[str, Any]], scenario: str, axis: str, visits: Sequence[Level]) -> Picture:
    series: dict[tuple[str, Any], list[dict[str, Any]]] = {}
    for row in largest_changes(comparison, _MOST_PANELS):
        series.setdefault((row["variable"], row["level"]), []).append(row)
    styles, ticks = ((BLUE, "-"), (VERMILION, "--")), visit_axis(visits)
    legend = [key(name, *style) for name, style in zip(("unchanged", literal(scenario, 3)), styles, strict=True)]
    legend += [key(f"{100 * LEVEL:g}% of simulated trials", figures.GREY, "band")]
    figure, panels = figures.panels(len(series), 2 if len(series) in (2, 4) else 3, 2.8, legend)
    places = dict(zip(visits, ticks, strict=False))
    for axes, ((name, level), rows) in zip(panels, series.items(), strict=True):
        x, repeated = np.array([places.get(row["visit"], 0.0) for row in rows]), rows[0]["visit"] is not None
        for offset, (arm, (colour, style)) in enumerate(zip(ARMS, styles, strict=True)):
            own = x if repeated else x + offset
            band = np.array([row[f"{arm}_band"] for row in rows])
            draw_band(axes, own, band[:, 0], band[:, 1], colour=colour)
            axes.plot(own, [row[arm] for row in rows], style, color=colour, marker="o", markersize=3)
        named_ticks(axes, ticks if repeated else dict(zip((0.0, 1.0), ARMS, strict=True)))
        quantity = f"Median {name}" if level is None else f"Fraction with {name} = {level_text(level)}"
        titled(axes, axis * repeated, quantity, name)
    return figure
