"""What the plots share: a grid of panels, the colours, and the treatment of users' text.

Nothing here touches pyplot or rcParams, so the caller's own figures stay as they were.
"""

import io
import math
import textwrap
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import FixedLocator, FuncFormatter, LogLocator, MaxNLocator, NullLocator

from pkdsl.analysis.binning import assign_bins, bin_members
from pkdsl.data.population import Floats

# Okabe and Ito's colours, which stay apart under each kind of colour blindness.
BLUE, VERMILION, GREEN, ORANGE, SKY, PURPLE = "#0072B2", "#D55E00", "#009E73", "#E69F00", "#56B4E9", "#CC79A7"
INK, GREY = "#1A1A1A", "#777777"

WIDTH = 10.0  # inches, as are the margins
_LEFT, _RIGHT, _BELOW, _ABOVE, _LEGEND = 0.78, 0.14, 0.52, 0.3, 0.32
_TEXT, _SMALL, _TINY = 9.5, 8.5, 7.5  # points
_CHARACTERS_PER_INCH = 12.5
_DPI = 130
_WIDE_RANGE = 100.0


class Picture(Figure):
    """A figure that shows itself in a notebook, which a plain one does only once pyplot has been used."""

    def _repr_png_(self) -> bytes:
        return rendered(self, "png", 100)


def rendered(figure: Figure, form: str, dpi: int = _DPI) -> bytes:
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        # An ID in a script that the font lacks becomes a box, which is no reason for a page of warnings.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(buffer, format=form, dpi=dpi, facecolor="white")
    return buffer.getvalue()


def literal(text: str, inches: float = WIDTH) -> str:
    """Cut to fit, and with nothing that matplotlib would take for mathematics."""
    text, most = "".join(c if c.isprintable() else " " for c in text), int(inches * _CHARACTERS_PER_INCH)
    return (text if len(text) <= most else f"{text[: most - 1]}…").replace("$", r"\$")


def _tick(value: float, _: Any) -> str:
    text = f"{value:.6g}" if value == 0 or 1e-4 <= abs(value) < 1e6 else f"{value:.3g}"
    return text.replace("e+0", "e").replace("e-0", "e-").replace("-", "−")


def panels(count: int, columns: int, height: float, legend: Sequence[Artist] = ()) -> tuple[Picture, list[Axes]]:
    """Laid out by fixed margins: measuring every label would take three times as long as drawing."""
    columns = min(columns, max(count, 1))
    rows, width = math.ceil(count / columns), min(WIDTH, 3.0 + 3.5 * columns)
    characters = sum(len(str(entry.get_label())) + 8 for entry in legend)
    across = max(math.ceil(len(legend) / math.ceil(characters / (15 * width) + 1e-9)), 1)
    total, cell = rows * height + _LEGEND * math.ceil(len(legend) / across), width / columns
    figure, axes = Picture(figsize=(width, total)), []
    figure.set_layout_engine("none")
    for index in range(count):
        row, column = divmod(index, columns)
        left, bottom = column * cell + _LEFT, (rows - 1 - row) * height + _BELOW
        box = (left / width, bottom / total, (cell - _LEFT - _RIGHT) / width, (height - _BELOW - _ABOVE) / total)
        own = figure.add_axes(box)
        own.spines[["top", "right"]].set_visible(False)
        own.tick_params(labelsize=_SMALL, length=3, pad=2)
        for axis, most in ((own.xaxis, int(cell * 1.4) + 1), (own.yaxis, int(height * 1.5) + 1)):
            axis.set_major_locator(MaxNLocator(most, steps=[1, 2, 2.5, 5, 10]))
            axis.set_major_formatter(FuncFormatter(_tick))
        axes.append(own)
    if legend:
        figure.legend(handles=legend, loc="upper center", ncols=across, frameon=False, fontsize=_SMALL)
    return figure, axes


def _shown_ticks(axis: Axis) -> tuple[Floats, float]:
    """And the inches that the longest of their labels takes."""
    ticks, (low, high) = np.asarray(axis.get_majorticklocs()), axis.get_view_interval()
    ticks = ticks[(ticks >= low) & (ticks <= high)]
    return ticks, max((len(_tick(round(tick, 12), None)) for tick in ticks), default=1) / _CHARACTERS_PER_INCH


def _thin_ticks(axes: Axes) -> None:
    """Locators know how many ticks fit, but not how long their labels are."""
    ticks, needed = _shown_ticks(axes.xaxis)
    if len(ticks) > 1 and not isinstance(axes.xaxis.get_major_locator(), FixedLocator):
        inches = axes.get_xaxis_transform().transform(np.column_stack([ticks, 0 * ticks]))[:, 0] / axes.figure.dpi
        if (step := math.ceil(needed / np.diff(inches).min())) > 1:
            axes.xaxis.set_major_locator(FixedLocator(ticks[::step].tolist()))


def _title(axes: Axes, title: str, inches: float) -> None:
    """A long one is set smaller and on two lines, since its end is what tells a panel from the next."""
    size, lines = _TEXT, [title]
    if len(title) > inches * _CHARACTERS_PER_INCH:
        size, inches = _TINY, inches * _TEXT / _TINY
        first, *rest = textwrap.wrap(title, int(inches * _CHARACTERS_PER_INCH)) or [""]
        lines = [first, *[" ".join(rest)] * bool(rest)]
    text = "\n".join(literal(line, inches) for line in lines)
    axes.set_title(text, fontsize=size, loc="left", y=1.0, pad=4 if size == _TEXT else 3, linespacing=1.0)


def titled(axes: Axes, x: str, y: str, title: str = "") -> None:
    width, height = axes.bbox.width / axes.figure.dpi, axes.bbox.height / axes.figure.dpi
    axes.set_xlabel(literal(x, width + 0.3), fontsize=_TEXT)
    axes.set_ylabel(literal(y, height + 0.6), fontsize=_TEXT)
    # Given positions save matplotlib a search for them.
    axes.xaxis.set_label_coords(0.5, -0.25 / height)
    axes.yaxis.set_label_coords(-min(0.16 + _shown_ticks(axes.yaxis)[1], _LEFT - 0.18) / width, 0.5)
    _thin_ticks(axes)
    _title(axes, title, width + 0.1)


def wants_log(values: Floats, asked: bool | None) -> bool:
    """Unless asked, where all values are positive and their bulk spans several powers of ten."""
    known = values[np.isfinite(values)]
    if asked is not None or not len(known) or known.min() <= 0:
        return bool(asked) and bool((known > 0).any())
    return bool(np.quantile(known, 0.98) > _WIDE_RANGE * np.quantile(known, 0.02))


def logarithmic(axes: Axes, which: str = "y") -> None:
    """Call it once the limits are known."""
    for name in which:
        (axes.set_xscale if name == "x" else axes.set_yscale)("log")
        axis, (low, high) = (axes.xaxis, axes.get_xlim()) if name == "x" else (axes.yaxis, axes.get_ylim())
        narrow = high < 50 * low
        axis.set_major_locator(LogLocator(subs=(1, 2, 5), numticks=10) if narrow else LogLocator(numticks=5))
        axis.set_minor_locator(NullLocator())
        axis.set_major_formatter(FuncFormatter(_tick))


def share_limits(panels: Sequence[Axes]) -> None:
    """Groups can be compared by eye only on the same axes."""
    x, y = np.array([axes.get_xlim() for axes in panels]), np.array([axes.get_ylim() for axes in panels])
    for axes in panels:
        axes.set(xlim=(x.min(), x.max()), ylim=(y.min(), y.max()))


def dots(axes: Axes, x: Floats, y: Floats, colour: str = BLUE, marker: str = "o", crowd: int = 0) -> None:
    """Smaller and paler the more there are."""
    count = max(crowd, len(x), 1)
    size, alpha = (
        np.interp(np.log10(count), [1.5, 4], [4.2, 1.6]),
        np.interp(np.log10(count), [1.3, 4.5], [0.8, 0.15]),
    )
    axes.plot(x, y, marker, color=colour, markersize=size, alpha=alpha, markeredgewidth=0, rasterized=count > 5000)


def binned(x: Floats, y: Floats, bins: int | None = None, centre: Any = np.mean) -> tuple[Floats, Floats]:
    known = np.isfinite(x) & np.isfinite(y)
    members = bin_members(assign_bins(x[known], bins))
    return np.array([np.median(x[known][own]) for own in members]), np.array([centre(y[known][own]) for own in members])


def _smoothed(x: Floats, y: Floats) -> tuple[Floats, Floats]:
    """A local linear fit, as loess makes. The fewer the points, the closer it is to a straight line."""
    known = np.isfinite(x) & np.isfinite(y)
    x, y = x[known], y[known]
    if len(np.unique(x)) < 5:
        return binned(x, y)
    at, fitted = np.unique(np.quantile(x, np.linspace(0.01, 0.99, 25), method="nearest")), []
    span = min(0.3 + 50 / len(x), 1.0)
    for centre in at:
        offset = x - centre
        reach = max(float(np.quantile(np.abs(offset), span)), np.ptp(x) / 6) * (1 + 40 / len(x))
        root = (1 - np.minimum(np.abs(offset) / reach, 1) ** 3) ** 1.5
        fitted.append(np.linalg.lstsq(np.column_stack([root, root * offset / reach]), root * y)[0][0])
    return at, np.array(fitted)


def trend(axes: Axes, x: Floats, y: Floats, log: bool = False) -> None:
    curve = np.exp(_smoothed(np.log(x), np.log(y))) if log else _smoothed(x, y)
    axes.plot(*curve, color=VERMILION, linewidth=1.6)


def reference(axes: Axes, *levels: float) -> None:
    """The first is solid."""
    for index, level in enumerate(levels):
        axes.axhline(level, color=INK if index == 0 else GREY, linewidth=0.7, linestyle=":" if index else "-")


def key(label: str, colour: str, style: str = "-") -> Artist:
    """An entry of a legend. `style` is a line's, a marker, or "band"."""
    if style == "band":
        return Patch(facecolor=colour, alpha=0.3, label=label)
    if style in ("-", "--", ":"):
        return Line2D([], [], color=colour, label=label, linestyle=style)
    return Line2D([], [], color=colour, label=label, linestyle="", marker=style, markersize=5)
