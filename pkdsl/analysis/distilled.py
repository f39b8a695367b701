"""What a distillation found: its table, its verdicts, and the curves to draw."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.optimize import least_squares
from scipy.special import chdtri

from pkdsl.analysis.distillation import Candidate, Distiller
from pkdsl.analysis.formula_fitting import Freedom
from pkdsl.analysis.formulas import Formula, Shift, inputs_of
from pkdsl.analysis.network_sample import Sample
from pkdsl.data.names import counted
from pkdsl.data.population import Floats
from pkdsl.jobs import Failure

TIE = 4.0  # in BIC or in -2 log L: odds of about 7 to 1
_LEVEL = 0.01  # of the test against the network
_POORLY_FITTED = 25.0  # in the objective
_SHOWN, _GRID = 4, 200


def figures_of(distiller: Distiller, result: Mapping[str, Any]) -> dict[str, Any]:
    own = {key: result[key] for key in ("loglikelihood", "n_parameters", "validation", "converged")}
    return {"ofv": result["ofv"], "bic": distiller.bic(result)} | own


def input_names(distiller: Distiller) -> list[str]:
    return [distiller.printer(own.inner[0]) for own in distiller.sample.usage.inputs]


def candidate_row(distiller: Distiller, candidate: Candidate) -> dict[str, Any]:
    assert not isinstance(candidate.result, Failure)
    substitution, estimates = candidate.substitution, candidate.estimates
    behind = distiller.criterion(candidate.result) - distiller.criterion(distiller.ranked[0].result)
    used = {index for formula in candidate.formulas for index in inputs_of(formula.terms)}
    return {
        "formula": substitution.formula,
        "form": ", ".join(formula.kind for formula in candidate.formulas),
        **figures_of(distiller, candidate.result),
        "behind": behind,
        "inputs": [name for index, name in enumerate(input_names(distiller)) if index in used],
        "estimates": {own.name: estimates[own.name] for own in substitution.names.parameters},
        "random_effects": substitution.names.effects,
    }


def network_is_better(distiller: Distiller, network: Mapping[str, Any], best: Mapping[str, Any]) -> bool:
    """BIC would charge a network for every weight, and so never choose it. This is a likelihood-ratio test instead."""
    if best["validation"] is not None:
        return 2 * (network["validation"] - best["validation"]) > TIE
    usage = distiller.sample.usage
    weights = usage.network.size * distiller.sample.trained
    freedom = network["n_parameters"] - weights + distiller.sample.effective_weights - best["n_parameters"]
    return network["ofv"] - best["ofv"] < -chdtri(max(freedom, 1.0), _LEVEL)


def verdicts(summary: Mapping[str, Any]) -> Iterator[str]:
    (best, *others), network = summary["candidates"], summary["network"]
    if summary["network_is_better"]:
        held_out = best["validation"] is not None
        gap = 2 * (network["validation"] - best["validation"]) if held_out else best["ofv"] - network["ofv"]
        why = "on the held-out subjects" if held_out else "which is more than its flexibility explains"
        yield f"no formula does as well as the network, whose objective is {gap:.1f} lower, {why}; look at the plot"
        if resting := ", ".join(summary["at_rest"]):
            yield f"the network's lead may be a drift of {resting} without drug; if so, give the model a term for it"
    if best["ofv"] < network["ofv"] - _POORLY_FITTED:
        yield (
            f"the network fits much worse than a formula, by {network['ofv'] - best['ofv']:.0f}, so it may have misled "
            "the search; fit it again with --starts, or with a weaker penalty"
        )
    if tied := [row["formula"] for row in others if row["behind"] < TIE]:
        yield (
            f"the data cannot tell the first formula from {counted(len(tied), 'other')}, which may predict differently "
            f"outside these data: {'; '.join(tied)}"
        )
    if stuck := sum(not row["converged"] for row in summary["candidates"]):
        yield f"{stuck} of the formulas' fits did not converge, so the ranking may be off"


@dataclass(frozen=True)
class Panel:
    """One output against one input, with the others at their medians."""

    output: int
    input: str
    x: Floats
    visited: Floats
    network: Floats
    formulas: list[Floats]
    rescaled: bool  # whether other parameters took over from the formulas


def _on_its_scale(sample: Sample, output: int, formula: Formula) -> Formula:
    """What other parameters took over is put back, as it best matches the network."""
    target, shift = sample.targets[output], formula.shift
    pivot, curve = target.freedom.pivot, sample.curve(output, sample.typical)

    def shifted(at: Floats) -> Formula:
        scale = 1.0 if pivot is None else shift.scale * np.exp(at[0])
        offset = shift.offset + at[1] if target.freedom.offset else (pivot or 0.0) * (1 - scale)
        stretches = tuple((k, x * np.exp(step)) for (k, x), step in zip(shift.stretches, at[2:], strict=True))
        return replace(formula, shift=Shift(scale, offset, stretches))

    start = np.zeros(2 + len(shift.stretches))
    return shifted(least_squares(lambda at: np.nan_to_num(shifted(at).curve(target.variables) - curve), start).x)


def panels(distiller: Distiller, candidates: Sequence[Candidate]) -> Iterator[Panel]:
    sample = distiller.sample
    for output, target in sample.targets.items():
        fitted = [
            _on_its_scale(sample, output, c.substitution.fitted(output, c.estimates)) for c in candidates[:_SHOWN]
        ]
        for index, name in enumerate(input_names(distiller)):
            visited = target.variables[index].values
            # Between the two values of a category, the network's curve means nothing.
            x = np.linspace(visited.min(), visited.max(), _GRID if target.variables[index].levels > 2 else 2)
            variables = [
                replace(
                    v,
                    values=x if k == index else np.full(len(x), np.quantile(v.values, 0.5, method="lower")),
                    reference=None if v.reference is None else float(np.median(v.reference)),
                )
                for k, v in enumerate(target.variables)
            ]
            network = sample.typical_at(output, [v.values for v in variables])
            marks = visited[np.resize(sample.leaves["@observed"], len(visited))]
            curves = [formula.curve(variables).clip(*sample.limits[output]) for formula in fitted]
            yield Panel(output, name, x, marks, network, curves, target.freedom != Freedom())
