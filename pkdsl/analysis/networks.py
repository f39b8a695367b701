"""What a fitted network does over the inputs that the observations visit."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pkdsl.analysis.study import Study
from pkdsl.data.names import counted
from pkdsl.data.population import Columns, Floats, Ints
from pkdsl.estimate.objective import Evaluation
from pkdsl.estimate.weights import call_arguments
from pkdsl.language.model import KINKED, Layer
from pkdsl.stats.domains import Domains
from pkdsl.stats.networks import ACTIVATIONS, Weights, network, run_layers

_FLAT = 0.02  # of the activation's greatest slope
_RAW_INPUT = 30
_POINTS, _MOST_SUBJECTS = 200, 40


def unit_table(layers: tuple[Layer, ...], weights: Floats, x: Floats) -> Columns:
    """By unit with an activation: its argument's range, the share of inputs at which it responds, and its state."""
    rows = []
    for number, (layer, (arguments, _)) in enumerate(zip(layers, run_layers(layers, weights, x), strict=True), 1):
        up, down = (ACTIVATIONS[layer.activation](np, at, at > 0) for at in (arguments + 1e-4, arguments - 1e-4))
        responding = (np.abs(up - down) / 2e-4 > _FLAT * (0.25 if layer.activation == "logistic" else 1.0)).mean(0)
        fault = "dead" if layer.activation in KINKED else "saturated"
        for unit, (own, share) in enumerate(zip(arguments.T, responding, strict=True), 1):
            rows += [(number, unit, own.min(), own.max(), share, "active" if share else fault)] * (
                layer.activation != "identity"
            )
    names = ("LAYER", "UNIT", "LOWEST", "HIGHEST", "RESPONDING", "STATE")
    return {name: np.array([row[index] for row in rows]) for index, name in enumerate(names)}


def network_rows(at: Evaluation) -> list[dict[str, Any]]:
    problem, rows = at.problem, []
    visited = call_arguments(problem.runner, problem.subjects, problem.inputs(at.point, problem.everyone, at.effects))
    for name, own in problem.program.networks.items():
        x = np.concatenate(
            [call[:, : own.layers[0].inputs] for call in visited[name]] or [np.zeros((1, own.layers[0].inputs))]
        )
        states = unit_table(own.layers, at.point.natural[own.weights], np.nan_to_num(x))["STATE"].tolist()
        counts = {"units": len(states)} | {state: states.count(state) for state in ("dead", "saturated")}
        counts["penalised"] = any(p.name == name and bool(p.penalty or p.prior) for p in problem.domains.parameters)
        counts["largest_input"] = np.sqrt((np.nan_to_num(x) ** 2).mean(0)).max()
        counts["constant_inputs"] = (1 + np.flatnonzero(np.ptp(x, axis=0) == 0)).tolist() * (len(x) > 1)
        rows.append({"name": name, "weights": own.size, "trained": name in dict(problem.networks)} | counts)
    return rows


def network_note(row: dict[str, Any]) -> str:
    idle = " and ".join(f"{row[state]} {state}" for state in ("dead", "saturated") if row[state]) or "none idle"
    weights = counted(row["weights"], "weight") + (
        ", which have no meaning or error one by one" if row["trained"] else ", fixed"
    )
    return f"{row['name']}: {weights}. It has {counted(row['units'], 'nonlinear unit')}, {idle} at the observations."


def network_warnings(row: dict[str, Any]) -> Iterator[str]:
    if row["trained"] and row["dead"] + row["saturated"] == row["units"] > 0:
        yield f"no unit of {row['name']} responds to its inputs; try --starts, or a smaller --learning-rate or penalty"
    for number in row["constant_inputs"] * row["trained"]:
        yield f"input {number} of {row['name']} never varies in these data, so the network cannot predict its effect"
    if row["trained"] and row["penalised"] and (size := row["largest_input"]) > _RAW_INPUT:
        yield (
            f"an input of {row['name']} is about {size:.0f}, which defeats a penalty and can stop a search early; "
            "centre and scale it, as in (WT - 70) / 15"
        )


class Curve(NamedTuple):
    x: Floats
    y: Floats


@dataclass(frozen=True)
class Slice:
    """One output against one input, with the other inputs at their medians."""

    output: int
    input: int
    visited: Floats
    typical: Curve
    starts: list[Curve]
    subjects: list[Curve]


def visits(study: Study, name: str, natural: Floats | None = None) -> list[Floats]:
    """For each call, [observation, argument], at the fit's estimates or at these."""
    everyone = np.arange(study.population.size)
    inputs = study.inputs(everyone)
    inputs[:, : len(study.natural)] = study.natural if natural is None else natural
    return call_arguments(study.runner, everyone, inputs)[name]


def _stacked(calls: list[Floats], inputs: int) -> Floats:
    return np.concatenate([call[:, :inputs] for call in calls])


def _matched(best: Floats, other: Floats, at: Floats) -> Floats:
    """Another start's input where the best one's is `at`. They differ by any scale that is itself estimated."""
    known = np.isfinite(best + other)
    if not known.any() or not np.ptp(best[known]):
        return np.zeros_like(at) + np.nanmedian(other)
    return np.polyval(np.polyfit(best[known], other[known], 1), at)


def slices(study: Study, name: str) -> list[Slice]:
    own, domains = study.runner.program.networks[name], Domains(study.model.parameters)
    count, calls = own.layers[0].inputs, visits(study, name)
    x, weights = _stacked(calls, count), Weights(own.layers, study.natural[own.weights])
    others = [
        start["estimates"]
        for start in study.result["starts"]
        if start["estimates"] not in (None, study.result["estimates"])
    ]
    starts = [domains.with_values(estimates, interior=False) for estimates in others]
    start_inputs = [_stacked(visits(study, name, natural), count) for natural in starts]
    chosen: Ints = np.unique(study.subject)[:: max(study.population.size // _MOST_SUBJECTS, 1)]
    members = [call[study.subject == subject] for call in calls for subject in chosen if call.shape[1] > 1]

    def along(index: int, points: Floats) -> list[Any]:
        grid = np.linspace(np.nanmin(points[:, index]), np.nanmax(points[:, index]), _POINTS)
        return [grid if column == index else np.float64(np.nanmedian(values)) for column, values in enumerate(points.T)]

    def slice_of(output: int, index: int) -> Slice:
        args, by_start = along(index, x), []
        for natural, inputs in zip(starts, start_inputs, strict=True):
            matched = [_matched(best, other, at) for best, other, at in zip(x.T, inputs.T, args, strict=True)]
            by_start.append(Curve(args[index], network(Weights(own.layers, natural[own.weights]), output, *matched)))
        by_subject = [
            Curve(own[index], network(weights, output, *own)) for own in (along(index, rows) for rows in members)
        ]
        return Slice(
            output, index, x[:, index], Curve(args[index], network(weights, output, *args)), by_start, by_subject
        )

    return [slice_of(output, index) for output in range(own.layers[-1].units) for index in range(count)]
