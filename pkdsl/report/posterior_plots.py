"""Plots of a posterior: its chains, its margins, and the data that it and the prior predict."""

import numpy as np

from pkdsl.analysis.prior_draws import prior_draws, simulated_at
from pkdsl.analysis.study import Study
from pkdsl.errors import OptionError
from pkdsl.estimate.posterior.draws import spread_over
from pkdsl.report import figures
from pkdsl.report.figures import BLUE, GREEN, INK, ORANGE, PURPLE, SKY, VERMILION, Picture, key, titled
from pkdsl.stats.domains import Domains
from pkdsl.stats.priors import without_prior

_MOST_PANELS, _MOST_POINTS, _BINS = 24, 1000, 40
_PRIOR_DRAWS, _DATA_SETS = 20_000, 50
_CHAINS = (BLUE, VERMILION, GREEN, ORANGE, PURPLE, SKY)


def _shown(study: Study) -> dict[str, int]:
    """Each scalar's position among the elements. Of many, those that mixed worst."""
    _, names, scalars = study.draws, Domains(study.model.parameters).names, study.result["posterior"]
    if not scalars:
        raise OptionError("this posterior has no parameter but a network's weights")
    worst = sorted(scalars, key=lambda name: -(scalars[name]["rhat"] or 0))[:_MOST_PANELS]
    return {name: names.index(name) for name in scalars if name in worst}


def traces(study: Study) -> Picture:
    shown, draws = _shown(study), study.draws
    figure, panels = figures.panels(len(shown), 4, 1.7)
    kept = np.arange(draws.shape[1])[:: -(-draws.shape[1] // _MOST_POINTS)]
    for axes, (name, element) in zip(panels, shown.items(), strict=True):
        for number, chain in enumerate(draws[..., element]):
            axes.plot(kept, chain[kept], color=_CHAINS[number % len(_CHAINS)], linewidth=0.4, alpha=0.6)
        if figures.wants_log(draws[..., element].reshape(-1), None):
            figures.logarithmic(axes)
        own = study.result["posterior"][name]
        titled(axes, "Draw", name, f"R-hat {own['rhat']:.3f}, ESS {own['ess_bulk'] or 0:.0f}" if own["rhat"] else "")
    return figure


def marginals(study: Study) -> Picture:
    shown, draws = _shown(study), np.concatenate(study.draws)
    weights = sum(len(p.elements) for p in study.model.parameters if p.layers)
    priors = prior_draws(study, _PRIOR_DRAWS // (1 + weights // 100), np.random.default_rng(0))
    flat = {element for parameter in without_prior(study.model.parameters) for element in parameter.elements}
    legend = [key("posterior", BLUE, "band"), key("95% interval", INK), key("prior", VERMILION)]
    figure, panels = figures.panels(len(shown), 4, 1.7, legend)
    for axes, (name, element) in zip(panels, shown.items(), strict=True):
        own, scalar = draws[:, element], study.result["posterior"][name]
        edges = np.histogram_bin_edges(own, _BINS, tuple(np.quantile(own, [0.002, 0.99])))
        axes.stairs(np.histogram(own, edges)[0] / len(own) / np.diff(edges), edges, fill=True, color=BLUE, alpha=0.3)
        axes.plot([scalar["lower"], scalar["upper"]], [0, 0], color=INK, linewidth=2.5, clip_on=False)
        if name not in flat:
            coarse = edges[::4]
            heights = np.histogram(priors[:, element], coarse)[0] / len(priors) / np.diff(coarse)
            axes.plot((coarse[1:] + coarse[:-1]) / 2, heights, color=VERMILION, linewidth=1.2)
        axes.set_yticks([])
        titled(axes, name, "Density", "flat prior" * (name in flat))
    return figure


def predictive(study: Study, seed: int) -> Picture:
    """Quantile functions, which need no bins and suit counts as well."""
    rng, shares = np.random.default_rng([seed, 3]), np.linspace(0, 1, 101)
    sources = {"prior": prior_draws(study, _DATA_SETS, rng), "posterior": spread_over(study.draws, _DATA_SETS, seed)}
    simulated = {source: simulated_at(study, natural, rng) for source, natural in sources.items()}
    if not (outputs := [output for output in study.outputs if output.name in simulated["prior"]]):
        raise OptionError("the times of events have only the visual predictive check")
    figure, panels = figures.panels(
        2 * len(outputs),
        2,
        2.8,
        [key("observed", INK), key("from the prior", VERMILION), key("from the posterior", BLUE)],
    )
    for axes, (output, source) in zip(
        panels, ((output, source) for output in outputs for source in sources), strict=True
    ):
        values, observed = simulated[source][output.name], np.quantile(study.clamped[output.rows], shares)
        curves = np.quantile(values[np.isfinite(values).all(1)].clip(*study.limits(output)), shares, axis=1)
        axes.plot(curves, shares, color=VERMILION if source == "prior" else BLUE, linewidth=0.6, alpha=0.35)
        axes.plot(observed, shares, color=INK, linewidth=1.6)
        if curves.size:
            # One wild draw from a prior must not flatten the rest.
            low, high = min(observed[0], np.quantile(curves[0], 0.15)), max(observed[-1], np.quantile(curves[-1], 0.85))
            axes.set_xlim(low - 0.02 * (high - low), high + 0.02 * (high - low) + (high == low))
        unsolved = _DATA_SETS - curves.shape[1]
        titled(axes, output.name, "Share at or below", f"From the {source}" + f"; {unsolved} unsolved" * bool(unsolved))
    return figure
