"""The function that a network has learnt, alone or with the formulas that stand for it."""

import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes

from pkdsl.analysis.networks import slices
from pkdsl.analysis.study import Study
from pkdsl.data.population import Floats
from pkdsl.language.usage import network_calls
from pkdsl.report import figures
from pkdsl.report.equations import PLAIN
from pkdsl.report.figures import BLUE, GREEN, GREY, INK, PURPLE, VERMILION, Picture, key, titled

if TYPE_CHECKING:
    from pkdsl.analysis.distilled import Panel

_MOST_PANELS, _MOST_MARKS = 24, 400
_FORMULA_STYLES = ((VERMILION, "-"), (BLUE, "--"), (GREEN, "--"), (PURPLE, ":"))


def _rug(axes: Axes, visited: Floats) -> None:
    marks = np.sort(visited)[:: max(len(visited) // _MOST_MARKS, 1)]
    axes.plot(marks, np.full(len(marks), 0.02), "|", color=GREY, alpha=0.5, transform=axes.get_xaxis_transform())


def network_plot(study: Study, name: str) -> Picture:
    every, notation = slices(study, name), PLAIN.knowing(study.model)
    shown, calls = every[:_MOST_PANELS], network_calls(study.model)[name]
    legend = [key("fitted", INK), key("inputs at the observations", GREY, "|")]
    legend += [key("other starts", VERMILION, "--")] * bool(shown[0].starts)
    legend += [key("subjects, over their own inputs", BLUE)] * bool(shown[0].subjects)
    figure, panels = figures.panels(len(shown), 2 if len(shown) == 4 else 3, 2.9, legend)
    for axes, own in zip(panels, shown, strict=True):
        for curve in own.subjects:
            axes.plot(*curve, color=BLUE, linewidth=0.7, alpha=0.45, marker="." if not np.ptp(curve.x) else "")
        for curve in own.starts:
            axes.plot(*curve, color=VERMILION, linewidth=1.0, linestyle="--")
        axes.plot(*own.typical, color=INK, linewidth=1.8)
        _rug(axes, own.visited)
        label = " or ".join(dict.fromkeys(notation.text(call[own.input]) for call in calls))
        output = f"{name}[{own.output + 1}]" if every[-1].output else name
        titled(axes, label, output, "other inputs at their medians" * bool(every[-1].input))
    return figure


def formula_plot(every: Sequence[Panel], name: str, formulas: Sequence[str]) -> Picture:
    """`formulas` are best first."""
    shown, styles = every[:_MOST_PANELS], list(zip(formulas, _FORMULA_STYLES, strict=False))
    # Formulas are long, so the legend has a panel of its own.
    figure, (*panels, last) = figures.panels(len(shown) + 1, 2 if len(shown) in (1, 3) else 3, 3.3)
    width = int(12 * last.bbox.width / figure.dpi)
    legend = [key("the network", INK), key("inputs at the observations", GREY, "|")]
    for rank, (text, style) in enumerate(styles, 1):
        lines = textwrap.wrap(f"{rank}. {text}", width, max_lines=3, placeholder=" …")
        legend.append(key("\n".join(map(figures.literal, lines)), *style))
    last.set_axis_off()
    title = "formulas are put on the network's scale" if any(own.rescaled for own in shown) else None
    last.legend(
        handles=legend, loc="center left", bbox_to_anchor=(-0.12, 0.5), frameon=False, fontsize=9.5, title=title
    )
    outputs = {own.output for own in every}
    for axes, own in zip(panels, shown, strict=False):
        axes.plot(own.x, own.network, color=INK, linewidth=2.6)
        for rank, (curve, (colour, style)) in enumerate(zip(own.formulas, _FORMULA_STYLES, strict=False)):
            axes.plot(own.x, curve, color=colour, linestyle=style, linewidth=1.2 if rank else 1.8, zorder=9 - rank)
        _rug(axes, own.visited)
        label = f"{name}[{own.output + 1}]" if outputs != {0} else name
        titled(axes, own.input, label, "other inputs at their medians" * (len(every) > len(outputs)))
    # On one scale, so that an input without effect looks it.
    for output in outputs:
        row = [axes for axes, own in zip(panels, shown, strict=False) if own.output == output]
        limits = [limit for axes in row for limit in axes.get_ylim()]
        for axes in row:
            axes.set_ylim(min(limits), max(limits))
    return figure
