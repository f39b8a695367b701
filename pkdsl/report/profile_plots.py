"""Curves over time: individual fits, states, and profiles by group."""

from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from pkdsl.analysis.profiles import Profiles, profiles
from pkdsl.analysis.study import Measured, Study
from pkdsl.analysis.variables import natural_axis, numeric, spread, strata, time_title
from pkdsl.data.cells import label
from pkdsl.data.population import Floats, Ints
from pkdsl.errors import OptionError
from pkdsl.report import figures
from pkdsl.report.figures import BLUE, GREEN, GREY, INK, ORANGE, VERMILION, Picture, key, titled
from pkdsl.stats.domains import unknown_name
from pkdsl.stats.observation import Observation

_Z_90 = 1.6448536269514722
_MOST_LINES = 100
_SMALL_GROUP, _MOST_BINS = 10, 24


def has_course(study: Study) -> bool:
    """A recurrent network has none between its records: more of them would change it."""
    return spread(study.population.records.time) and not study.runner.program.recurrent


def evenly(items: Ints, most: int) -> Ints:
    return items[np.unique(np.linspace(0, len(items) - 1, min(most, len(items))).round().astype(int))]


def _profiles(study: Study, subjects: Ints, variables: tuple[str, ...] = ()) -> Profiles:
    if not has_course(study):
        raise OptionError("the data have no times, so there is no curve to draw")
    return profiles(study, subjects, variables)


def _log_scale(axes: Axes, observed: Floats) -> None:
    """A curve that starts from 0 would otherwise stretch the axis without end."""
    if len(positive := observed[observed > 0]):
        axes.set_ylim(float(positive.min()) / 3, max(axes.get_ylim()[1], float(positive.max())) * 1.5)
        figures.logarithmic(axes)


def individual_fits(study: Study, output: Measured, subjects: Ints, log: bool | None = None) -> Picture:
    curves, program, event = _profiles(study, subjects), study.runner.program, output.kind == "event"
    own, typical = (
        Observation.of(program.outputs[output.name], part.__getitem__) for part in (curves.own, curves.typical)
    )
    lines = [own.family.prediction(), typical.family.prediction()]
    if event:
        lines = [np.exp(-part[program.cumulative[output.name]]) for part in (curves.own, curves.typical)]
    banded = output.kind in ("continuous", "count")
    band = [replace(own, clamped=False).quantile(np.full(len(curves.time), z)) for z in (-_Z_90, _Z_90) if banded]
    legend = [key("event (1) or none (0)" if event else "observed", INK, "o"), key("individual prediction", BLUE)]
    legend += [key("population prediction", VERMILION, "--")] * study.varies
    legend += [key("90% of residual error", BLUE, "band")] * banded
    legend += [key("censored", ORANGE, "v")] * bool(study.censored[output.rows].any())
    legend += [key("dose", GREEN, "^")] * bool(len(curves.dose_time))
    figure, panels = figures.panels(len(subjects), 4, 2.0 if len(subjects) > 2 else 3.0, legend)
    log = output.kind == "continuous" and figures.wants_log(study.clamped[output.rows], log)
    for member, (axes, subject) in enumerate(zip(panels, subjects, strict=True)):
        rows = output.rows[study.subject[output.rows] == subject]
        if band:
            (time, low), (_, high) = (curves.curve(member, edge) for edge in band)
            axes.fill_between(time, low, high, color=BLUE, alpha=0.18, linewidth=0)
        if study.varies:
            axes.plot(*curves.curve(member, lines[1]), "--", color=VERMILION, linewidth=1)
        axes.plot(*curves.curve(member, lines[0]), color=BLUE, linewidth=1.3)
        for marked, colour, marker in ((~study.censored[rows], INK, "o"), (study.censored[rows], ORANGE, "v")):
            axes.plot(study.time[rows[marked]], study.clamped[rows[marked]], marker, color=colour, markersize=3.2)
        doses = curves.dose_time[curves.dose_member == member]
        along_bottom = axes.get_xaxis_transform()
        axes.plot(doses, np.full(len(doses), 0.025), "^", color=GREEN, markersize=4, transform=along_bottom)
        if log:
            _log_scale(axes, study.clamped[rows])
        titled(
            axes,
            time_title(study),
            "P(no event yet)" if event else output.name,
            f"ID {label(study.population.ids[subject])}",
        )
    return figure


def _spaghetti(axes: Axes, lines: list[tuple[Floats, Floats]], colour: str) -> None:
    segments = [np.column_stack(line) for line in lines]
    alpha = float(np.interp(len(lines), [1, 12, _MOST_LINES], [1.0, 0.55, 0.25]))
    axes.add_collection(LineCollection(segments, colors=colour, alpha=alpha, linewidths=0.8))
    axes.autoscale_view()


def state_profiles(study: Study, names: tuple[str, ...], subjects: Ints | None = None) -> Picture:
    """Each subject's own curve of each state or other name."""
    model = study.model
    known = [*(s.name for s in model.states), *(a.name for a in model.assignments if not a.name.startswith("@"))]
    if unknown := [name for name in names if name not in known]:
        raise unknown_name("variable", unknown[0], known)
    if not (names := names or study.runner.program.states):
        raise OptionError(f"the model has no states; name what to draw, from {', '.join(known) or 'its assignments'}")
    subjects = evenly(np.arange(study.population.size), _MOST_LINES) if subjects is None else subjects
    curves = _profiles(study, subjects, names)
    legend = [key(f"individual predictions, {len(subjects)} of {study.population.size} subjects", BLUE)]
    figure, panels = figures.panels(len(names), 2 if len(names) == 4 else 3, 2.6, legend)
    for axes, name in zip(panels, names, strict=True):
        _spaghetti(axes, [curves.curve(member, curves.own[name]) for member in range(len(subjects))], BLUE)
        titled(axes, time_title(study), name)
    return figure


def group_profiles(study: Study, output: Measured, by: list[str], log: bool | None = None) -> Picture:
    """Observations and predictions in a panel for each group."""
    names, codes = strata(study, by, output.rows)
    axis, x = numeric(study, natural_axis(study, output.rows))
    continuous = output.kind == "continuous"
    centre, word = (np.median, "median") if continuous else (np.mean, "mean")
    summaries = [("observed", study.clamped, INK, "-"), ("PRED", study.column("PRED"), VERMILION, "--")]
    summaries += [("IPRED", study.column("IPRED"), BLUE, "-")] * study.varies
    legend = [key(f"{word} {name}", colour, style) for name, _, colour, style in summaries]
    figure, panels = figures.panels(
        len(names), 2 if len(names) == 4 else 3, 2.8, legend + [key("subjects", GREY)] * continuous
    )
    titles, limits = [], study.limits(output) if study.censored[output.rows].any() else (-np.inf, np.inf)
    for code, (axes, title) in enumerate(zip(panels, names, strict=True)):
        rows = output.rows[codes == code]
        members = np.unique(study.subject[rows])
        if continuous:
            shown = rows[np.isin(study.subject[rows], evenly(members, _MOST_LINES))]
            breaks = np.flatnonzero((np.diff(study.subject[shown]) != 0) | (np.diff(x[shown]) < 0)) + 1
            _spaghetti(axes, [(x[own], study.clamped[own]) for own in np.split(shown, breaks)], GREY)
            figures.dots(axes, x[shown], study.clamped[shown], GREY, crowd=1000)
        # A median needs fewer values than a check's percentiles do, so a small group keeps its sampling times.
        bins = min(len(rows) // len(members), _MOST_BINS) if 1 < len(members) < _SMALL_GROUP else None
        for _, values, colour, style in summaries:
            # Predictions are censored as the observations are, or they would seem too low below a limit.
            own = values[output.rows].clip(*limits)[codes == code]
            axes.plot(*figures.binned(x[rows], own, bins, centre), style, color=colour, linewidth=1.6, marker=".")
        if continuous and figures.wants_log(study.clamped[output.rows], log):
            _log_scale(axes, study.clamped[rows])
        titles.append(f"{title} (n = {len(members)})")
    figures.share_limits(panels)
    for axes, title in zip(panels, titles, strict=True):
        titled(axes, axis, output.name, title)
    return figure
