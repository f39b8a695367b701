"""A posterior's summary, and whether it can be trusted, in plain words."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from pkdsl.analysis.loo import HIGH_K, Loo
from pkdsl.analysis.summary import covariance_entries
from pkdsl.data.names import counted, listed
from pkdsl.data.population import Floats
from pkdsl.estimate.posterior.draws import arviz
from pkdsl.estimate.posterior.nuts import MOST_DOUBLINGS
from pkdsl.estimate.posterior.sampling import Sampled
from pkdsl.stats.priors import without_prior

# After Vehtari and others (2021). Past the first of each pair there is a warning, and past the second a failure.
_RHAT, _ESS = (1.01, 1.05), (400, 100)
_DIVERGENT_SHARE, _DEEP_SHARE, _LOW_BFMI = 0.01, 0.1, 0.3
_LISTED = 6


def _mixing(draws: Floats) -> dict[str, Floats]:
    """Of [chain, draw, scalar]."""
    axes: dict[str, Any] = {"chain_axis": 0, "draw_axis": 1}
    # One chain is judged by its halves.
    halves = draws if len(draws) > 1 else draws[0, : draws.shape[1] // 2 * 2].reshape(2, -1, draws.shape[2])
    with warnings.catch_warnings(action="ignore"):
        return {
            "rhat": arviz().rhat(halves, **axes),
            "ess_bulk": arviz().ess(draws, **axes),
            "ess_tail": arviz().ess(draws, method="tail", prob=(0.05, 0.95), **axes),
        }


def _quick_rhat(draws: Floats) -> Floats:
    """Without ranks, for the thousands of effects and observations. Of [chain, draw, ...]."""
    halves = draws[:, : draws.shape[1] // 2 * 2].reshape(2 * len(draws), draws.shape[1] // 2, *draws.shape[2:])
    return np.sqrt(1 + halves.mean(1).var(0, ddof=1) / halves.var(1).mean(0).clip(1e-24))


def _chain_faults(sampled: Sampled, scalars: dict[str, dict], loo: Loo) -> Iterator[tuple[bool, str]]:
    """Each with whether it spoils the result."""
    posterior, problem = sampled.posterior, sampled.estimate.at.problem
    statistics, longer = posterior.statistics, "raise --warmup and --draws"
    density = {key: values[0] for key, values in _mixing(statistics["lp"][..., None]).items()}
    judged = scalars | {"the log density": density}
    rhat = {name: np.nan_to_num(own["rhat"], nan=np.inf) for name, own in judged.items()}
    if high := [name for name in sorted(rhat, key=rhat.__getitem__, reverse=True) if rhat[name] > _RHAT[0]]:
        shown = listed((f"{name} ({rhat[name]:.3f})" for name in high), _LISTED)
        yield rhat[high[0]] > _RHAT[1], f"the chains disagree: R-hat is above {_RHAT[0]} for {shown}; {longer}"
    ess = {name: np.nan_to_num(min(own["ess_bulk"], own["ess_tail"])) for name, own in judged.items()}
    if low := [name for name in sorted(ess, key=ess.__getitem__) if ess[name] < _ESS[0]]:
        shown = listed((f"{name} ({ess[name]:.0f})" for name in low), _LISTED)
        yield ess[low[0]] < _ESS[1], f"the draws are worth fewer than {_ESS[0]} independent ones for {shown}; {longer}"
    if len(split := np.flatnonzero((_quick_rhat(posterior.effects) > 2 * _RHAT[1] - 1).any(1))):
        ids = listed(problem.runner.population.ids[split], _LISTED)
        yield True, f"the chains disagree on the random effects of ID {ids}, which may have several modes; {longer}"
    if problem.networks and (count := int((_quick_rhat(loo.log_densities) > 2 * _RHAT[1] - 1).sum())):
        yield True, f"the chains disagree on what the network predicts, at {counted(count, 'observation')}; {longer}"
    if count := int(statistics["diverging"].sum()):
        yield (
            count > _DIVERGENT_SHARE * statistics["diverging"].size,
            f"{count} of {statistics['diverging'].size} draws diverged: the sampler met a part of the posterior that "
            "it cannot follow, and may have missed it; try firmer priors, or a --target-accept nearer to 1",
        )
    if (share := np.mean(statistics["n_steps"] >= 2**MOST_DOUBLINGS - 1)) > _DEEP_SHARE:
        yield False, f"{share:.0%} of the draws took the most steps allowed, which is slow but biases nothing"
    if ((np.diff(statistics["energy"]) ** 2).mean(1) < _LOW_BFMI * statistics["energy"].var(1)).any():
        yield False, f"a chain's E-BFMI is below {_LOW_BFMI}, so it may not reach the tails; try firmer priors"


def _faults(sampled: Sampled, scalars: dict[str, dict], loo: Loo) -> Iterator[tuple[bool, str]]:
    if sampled.improper:
        yield (
            True,
            f"the posterior is improper: its density does not fall away along {listed(sampled.improper, _LISTED)}, "
            "so these summaries mean nothing; give each a prior, or two finite bounds",
        )
    if flat := without_prior(sampled.estimate.at.problem.domains.parameters):
        yield False, f"no prior is given for {', '.join(p.name for p in flat)}, so each has a flat one on its own scale"
    if sampled.rivals:
        yield (
            True,
            f"the posterior has another mode, about as high, at {listed(sampled.rivals, _LISTED)}, and these draws "
            "leave it out; choose between them with bounds or priors",
        )
    if not sampled.settled:
        yield True, "the ELBO was still rising at the last step; raise --max-iterations"
    if sampled.guide is None and not sampled.improper:
        yield from _chain_faults(sampled, scalars, loo)


def _notes(sampled: Sampled, loo: dict[str, Any]) -> Iterator[str]:
    if sampled.guide:
        yield (
            "Variational inference fits a normal distribution to the posterior. It misses skew and other modes, and "
            "its intervals are often too narrow: confirm with nuts those that matter."
        )
    else:
        yield (
            f"R-hat compares the chains, and should be under {_RHAT[0]}. ESS is how many independent draws they are "
            f"worth, and should be over {_ESS[0]}. A divergence is a draw that the sampler could not follow."
        )
    yield "LOO is the log density of each observation when it is left out, summed: higher predicts better." + (
        f" It is too high for {counted(loo['unreliable'], 'observation')} on which the fit leans heavily "
        f"(Pareto k above {HIGH_K})."
    ) * bool(loo["unreliable"])


def posterior_summary(sampled: Sampled, loo: Loo, summary: dict[str, Any]) -> dict[str, Any]:
    """What takes the place of `summary`'s own entries, which are those at the posterior's centre."""
    posterior, domains = sampled.posterior, sampled.estimate.at.problem.domains
    shown = domains.free[~domains.is_weight[domains.free]]
    names, draws, flat = (
        [domains.names[i] for i in shown],
        posterior.natural[..., shown],
        np.concatenate(posterior.natural),
    )
    errors = np.full(len(domains.names), np.nan)
    errors[domains.free] = flat[:, domains.free].std(0, ddof=1)
    columns = {"mean": draws.mean((0, 1)), "sd": errors[shown]}
    columns |= dict(zip(("lower", "median", "upper"), np.quantile(flat[:, shown], [0.025, 0.5, 0.975], 0), strict=True))
    unknown = dict.fromkeys(("rhat", "ess_bulk", "ess_tail"), np.full(len(shown), np.nan))
    columns |= _mixing(draws) if len(shown) and not sampled.guide else unknown
    scalars = {name: {key: values[k] for key, values in columns.items()} for k, name in enumerate(names)}

    def with_posterior(row: dict[str, Any]) -> dict[str, Any]:
        if (own := scalars.get(row["name"])) is None:
            return row
        spread = {"se": own["sd"], "rse": 100 * own["sd"] / np.abs(own["mean"])}
        return row | spread | {"estimate": own["mean"], "lower": own["lower"], "upper": own["upper"]}

    faults, scores, statistics = list(_faults(sampled, scalars, loo)), loo.summary(), posterior.statistics
    matrix = np.atleast_2d(np.cov(flat[:, shown].T)) if len(shown) else np.zeros((0, 0))
    return {
        "converged": not any(spoils for spoils, _ in faults),
        "standard_errors": domains.values(errors),
        "parameters": list(map(with_posterior, summary["parameters"])),
        **covariance_entries("posterior", names, matrix),
        "posterior": scalars,
        "sampling": {
            "chains": len(draws),
            "draws": draws.shape[1],
            "divergences": statistics["diverging"].sum() if statistics else None,
            "gradients": statistics["n_steps"].sum() if statistics else None,
            "guide": sampled.guide,
            "elbo": sampled.trace[max(sampled.trace)] if sampled.trace else None,
            "failures": [text for spoils, text in faults if spoils],
            "without_prior": [p.name for p in without_prior(domains.parameters)],
        },
        "loo": scores,
        "notes": [*summary["notes"], *_notes(sampled, scores)],
        "warnings": [*(text for _, text in faults), *summary["warnings"]],
    }
