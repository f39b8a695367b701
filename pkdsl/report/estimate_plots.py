"""The path of the search, and the random effects."""

import itertools

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from pkdsl.analysis.effects import associations, estimated_effects, is_grouping
from pkdsl.analysis.study import Study
from pkdsl.analysis.variables import baseline_covariates, groups, spread
from pkdsl.data.cells import as_numbers, gaps
from pkdsl.data.names import matches
from pkdsl.data.population import Columns, Floats
from pkdsl.errors import OptionError
from pkdsl.report import figures
from pkdsl.report.figures import BLUE, INK, VERMILION, Picture, dots, key, titled
from pkdsl.report.residual_plots import quantile_plot
from pkdsl.stats.domains import unknown_name

_MOST_PANELS = 16
_BOOKKEEPING = ("START", "ITERATION", "OFV", "GRADIENT", "VALIDATION")


def convergence(history: Columns) -> Picture:
    """The objective and the gradient's norm, or for SAEM, which has neither on the way, each parameter."""
    columns = {name: as_numbers(values)[0] for name, values in history.items()}
    if not len(iteration := columns.get("ITERATION", ())):
        raise OptionError("this fit made no iterations, so it has no trace")
    if searched := np.isfinite(columns.get("OFV", np.nan)).any():
        paths = {"Objective": columns["OFV"], "Norm of the gradient": columns["GRADIENT"]}
    else:
        paths = {name: own for name, own in columns.items() if name not in _BOOKKEEPING and spread(own)}
    paths["Held-out log-likelihood"] = columns.get("VALIDATION", np.zeros(0))
    paths = {name: values for name, values in paths.items() if np.isfinite(values).any()}
    figure, panels = figures.panels(len(paths), 4, 2.6 if searched else 1.9)
    searches = np.split(np.arange(len(iteration)), np.flatnonzero(np.diff(iteration) <= 0) + 1)
    for axes, (name, values) in zip(panels, paths.items(), strict=True):
        for steps in (own[np.isfinite(values[own])] for own in searches):
            axes.plot(
                columns["ITERATION"][steps], values[steps], color=BLUE, linewidth=1.2, marker="." if searched else ""
            )
        if name == "Norm of the gradient" and (values > 0).any():
            figures.logarithmic(axes)
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
        titled(axes, "Iteration", name, f"{len(searches)} searches" * (len(searches) > 1))
    return figure


def _effects(study: Study) -> dict[str, Floats]:
    if not (effects := estimated_effects(study)):
        raise OptionError("this fit has no estimates of random effects")
    return effects


def _correlation(x: Floats, y: Floats) -> float:
    known = np.isfinite(x + y)
    return float(np.corrcoef(x[known], y[known])[0, 1]) if spread(x[known]) and spread(y[known]) else 0.0


def effect_plots(study: Study) -> Picture:
    """Each effect's distribution, then the pairs; of very many, those that are most correlated."""
    effects = _effects(study)
    pairs = {
        (a, b): _correlation(effects[a].reshape(-1), effects[b].reshape(-1))
        for a, b in itertools.combinations(effects, 2)
        if effects[a].shape == effects[b].shape
    }
    strongest = sorted(pairs, key=lambda pair: -abs(pairs[pair]))[: max(_MOST_PANELS - len(effects), 4)]
    count = len(effects) + len(strongest)
    figure, panels = figures.panels(count, 3 if count in (3, 6) else 4, 2.1 if count > 6 else 2.5)
    variability = {row["name"].lstrip("@"): row for row in study.result["random_effects"]}
    for axes, (name, values) in zip(panels, effects.items(), strict=False):
        quantile_plot(axes, values[np.isfinite(values)] / (variability[name]["sd"] or 1.0))
        titled(axes, "Normal quantile", f"{name} / its SD", f"shrinkage {variability[name]['shrinkage'] or 0:.0f}%")
    for axes, (a, b) in zip(panels[len(effects) :], (pair for pair in pairs if pair in strongest), strict=True):
        x, y = effects[a].reshape(-1), effects[b].reshape(-1)
        dots(axes, x, y)
        figures.reference(axes, 0)
        figures.trend(axes, x, y)
        titled(axes, a, b, f"r = {pairs[a, b]:.2f}")
    return figure


def _by_level(axes: Axes, covariate: np.ndarray, effect: Floats) -> None:
    known = np.isfinite(effect) & ~gaps(covariate)
    names, codes = groups("", covariate[known])
    # Spread by the golden ratio, which looks even and needs no seed.
    dots(axes, codes + 0.5 * (np.arange(len(codes)) * 0.618034 % 1 - 0.5), effect[known])
    for code in range(len(names)):
        low, median, high = np.quantile(effect[known][codes == code], [0.25, 0.5, 0.75])
        axes.plot(code + 0.32 * np.array([-1, 1, 1, -1, -1]), [low, low, high, high, low], color=INK, linewidth=0.7)
        axes.plot([code - 0.32, code + 0.32], [median, median], color=VERMILION, linewidth=1.6)
    room = max(axes.bbox.width / axes.figure.dpi / max(len(names), 1), 0.17)
    axes.set_xticks(range(len(names)), [figures.literal(name.removeprefix(" = "), room) for name in names])


def covariate_plots(study: Study, names: list[str]) -> Picture:
    """Without `names`, of very many pairs those with the clearest association."""
    effects, covariates = _effects(study), baseline_covariates(study)
    if unknown := [name for name in names if not matches(name, covariates)]:
        raise unknown_name("covariate that differs between subjects", unknown[0], covariates)
    wanted = [matches(name, covariates)[0] for name in names] or list(covariates)
    tested = {(a.effect, a.covariate): a for a in associations(study) if a.covariate in wanted}
    if not (shown := list(tested)[: None if names else _MOST_PANELS]):
        raise OptionError("no covariate differs between subjects who have random effects")
    pairs = [(effect, name) for effect in effects for name in wanted if (effect, name) in shown]
    columns = 3 if len(wanted) == 3 and len(shown) == len(tested) else 4
    figure, panels = figures.panels(
        len(pairs), columns, 2.1, [key("subject", BLUE, "o"), key("trend or median", VERMILION)]
    )
    for axes, (effect, name) in zip(panels, pairs, strict=True):
        x, y = covariates[name], effects[effect][:, 0]
        if is_grouping(x):
            _by_level(axes, x, y)
        else:
            dots(axes, x, y)
            figures.trend(axes, x.astype(float), y)
        figures.reference(axes, 0)
        titled(axes, name, effect, f"p = {tested[effect, name].p_value:.2g}")
    return figure
