"""Starting weights that suit the inputs that the data produce: no unit is dead and none is saturated."""

import numpy as np

from pkdsl.data.population import Floats, Ints
from pkdsl.engine.runner import Runner
from pkdsl.engine.tasks import Values
from pkdsl.estimate.problem import Problem
from pkdsl.language.model import KINKED, Layer, weight_arrays
from pkdsl.stats.networks import run_layers

_MOST_SUBJECTS = 200
_ROUNDING = 1e-13
_SPREAD = 0.8  # of a hidden unit's argument
_LARGE_LEVELS = (30.0, 300.0, 3e3, 3e4, 3e5)
_OUTPUT_SPREAD = 0.05  # small, so that the first solution is close to the one whose inputs were seen


def call_arguments(runner: Runner, subjects: Ints, inputs: Floats) -> dict[str, list[Floats]]:
    """By network and call, [observation, argument]."""
    calls = {name: own.calls for name, own in runner.program.networks.items()}
    if not (names := tuple(dict.fromkeys(name for own in calls.values() for call in own for name in call))):
        return {name: [] for name in calls}
    values = runner.run(Values(names), subjects, inputs, keep_values=True, exploring=True).values
    return {name: [values[:, list(map(names.index, call))] for call in own] for name, own in calls.items()}


def _visited(problem: Problem, natural: Floats, rng: np.random.Generator) -> dict[str, Floats]:
    """By network that is trained, [observation, input], for subjects with random effects of their own."""
    jobs = np.unique(np.linspace(0, problem.size - 1, _MOST_SUBJECTS).astype(int))
    effects = rng.standard_normal((len(jobs), problem.effects)) @ problem.origin.factor.T
    inputs = problem.inputs(problem.origin, jobs, effects)
    inputs[:, : len(natural)] = natural
    calls, visited = call_arguments(problem.runner, problem.subjects[jobs], inputs), {}
    for name, _ in problem.networks:
        x = np.concatenate([call[:, : problem.program.networks[name].layers[0].inputs] for call in calls[name]])
        usable = np.isfinite(x).all(1)
        x = x[usable] if usable.any() else rng.standard_normal((100, x.shape[1]))
        # (AGE - 50) / 20 at 50 may round to 1e-16, which would pass for the input's scale.
        visited[name] = x * ((np.ptp(x, axis=0) > 0) | (np.abs(x[0]) > _ROUNDING))
    return visited


def _scales(x: Floats) -> Floats:
    """An input that barely varies yet, such as a state at rest, may soon move by a share of its size."""
    scales = np.hypot(x.std(0), 0.25 * x.mean(0))
    return np.where(scales > 0, scales, 1.0)


def _hidden(layer: Layer, x: Floats, rng: np.random.Generator) -> Floats:
    directions = rng.standard_normal((layer.units, layer.inputs))
    matrix = _SPREAD * directions / np.linalg.norm(directions, axis=1, keepdims=True) / _scales(x)
    # No gradient reaches the weights of an input that stays 0, and random ones would act on any other value.
    matrix *= x.any(0) | ~x.any()
    arguments = x @ matrix.T
    if layer.bias:
        # Each unit turns at another place among the inputs.
        shares = rng.permutation(np.linspace(0.1, 0.9, layer.units + 2)[1:-1])
        bias = 0.05 * rng.standard_normal(layer.units) - np.diag(np.quantile(arguments, shares, axis=0))
    else:
        bias, shrink = np.zeros(layer.units), np.maximum(np.sqrt((arguments**2).mean(0)) / _SPREAD, 1.0)
        matrix, arguments = matrix / shrink[:, None], arguments / shrink
    sign = np.where((arguments + bias > 0).mean(0) < 0.2, -1.0, 1.0)
    return np.r_[(sign[:, None] * matrix).ravel(), sign * bias if layer.bias else []]


def _output(layer: Layer, x: Floats | None, level: float, rng: np.random.Generator) -> Floats:
    """Without `x`, a constant."""
    matrix, centre = np.zeros((layer.units, layer.inputs)), np.zeros(layer.inputs)
    if x is not None:
        spread = _OUTPUT_SPREAD * max(level, 1.0)
        matrix, centre = spread * rng.standard_normal(matrix.shape) / _scales(x) / layer.inputs**0.5, x.mean(0)
    kinked = layer.activation in KINKED
    if not layer.bias:
        return (np.abs(matrix) * np.sign(centre) if kinked else matrix).ravel()
    return np.r_[matrix.ravel(), max(level, 0.5 * kinked) - matrix @ centre]


def _drawn(layers: tuple[Layer, ...], x: Floats, level: float, rng: np.random.Generator) -> Floats:
    parts = []
    for layer in layers[:-1]:
        parts.append(_hidden(layer, x, rng))
        x = run_layers((layer,), parts[-1], x)[0][1]
    return np.concatenate([*parts, _output(layers[-1], x, level, rng)])


def with_new_weights(problem: Problem, natural: Floats, names: list[str], rng: np.random.Generator) -> Floats:
    """Each output's argument starts near 0, or near 1 if that fits better, as it does for a factor or a volume.

    An output that is itself a large number, such as a concentration in ng/mL, starts at its order of magnitude.
    """
    candidates = []
    unbounded = all(problem.program.networks[name].layers[-1].activation not in ("tanh", "logistic") for name in names)
    for level in (0.0, 1.0, *_LARGE_LEVELS * unbounded) if names else ():
        if level > 1 and min(candidates, key=lambda candidate: candidate[0]) is not candidates[-1]:
            break
        own = natural.copy()
        for network in map(problem.program.networks.__getitem__, names):
            last = network.layers[-1]
            own[network.weights][-last.size :] = _output(last, None, level, rng)
        for name, x in _visited(problem, own, rng).items():
            if name in names:
                network = problem.program.networks[name]
                own[network.weights] = _drawn(network.layers, x, level, rng)
        point, effects = problem.at(problem.domains.to_free(own)), np.zeros((problem.size, problem.effects))
        losses = problem.measure(point, problem.everyone, effects, 1, exploring=True).loss
        candidates.append(((np.isinf(losses).sum(), losses[np.isfinite(losses)].sum()), own))
    return min(candidates, key=lambda candidate: candidate[0])[1] if names else natural


def prepared(problem: Problem, rng: np.random.Generator) -> Problem:
    """With new weights where none were given, and with each weight's unit: what moves its argument by about 1."""
    domains = problem.domains
    declared = {
        p.name for p in domains.parameters if p.drawn and (problem.start[domains.slices[p.name]] == p.init).all()
    }
    start = with_new_weights(problem, problem.start, [name for name, _ in problem.networks if name in declared], rng)
    units = domains.units.copy()
    for name, x in _visited(problem, start, rng).items():
        network = problem.program.networks[name]
        own, arrays = units[network.weights], weight_arrays(network.layers)
        own[:] = 1.0
        outputs = [output for _, output in run_layers(network.layers, start[network.weights], x)]
        for number, entering in enumerate([x, *outputs[:-1]], 1):
            size = np.sqrt((entering**2).mean(0))
            arrays[f"W{number}"].of(own)[:] = 1.0 / (np.where(size > 0, size, 1.0) if number == 1 else size.clip(0.5))
        if (size := np.sqrt((outputs[-1] ** 2).mean())) > _LARGE_LEVELS[0] / 2:
            own[-network.layers[-1].size :] *= size
    return Problem(problem.runner, start, problem.fixed, problem.subjects, units)
