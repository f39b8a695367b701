"""`MLPDomain` and `RNNDomain`: a neural network's layers, the penalty or prior on its weights, and their start."""

import math
import random
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from pkdsl.language.calls import check_count, split_arguments
from pkdsl.language.diagnostics import Problem, unknown
from pkdsl.language.distributions import read_distribution
from pkdsl.language.model import Distribution, Layer, Number, Parameter, Penalty, weight_arrays
from pkdsl.language.scope import Scope
from pkdsl.language.syntax import Node
from pkdsl.language.values import LONGEST_VECTOR, by_position, constant, whole

MOST_WEIGHTS, MOST_RECURRENT_WEIGHTS = 5000, 50_000
_ACTIVATIONS = {
    name: name for name in ("tanh", "relu", "leakyrelu", "softplus", "identity", "logistic", "elu", "swish")
}
_ACTIVATIONS |= {"sigmoid": "logistic", "σ": "logistic"}
_GATES = {"plain": 1, "gru": 3}
_SCALING = (("centre", 0.0), ("scale", 1.0))
_PENALISED = ("input", "output", "bias")


class _Defaults(NamedTuple):
    activation: str
    bias: bool


def _activation(scope: Scope, node: Node) -> str:
    """A name, or one of several by a constant, as in [relu, tanh][k]."""
    if node.kind == "index" and len(node.children) == 2 and node.children[0].kind in ("vector", "tuple"):
        choices, index = node.children[0].children, node.children[1]
        node = choices[whole(scope.value(index), "this index", len(choices), index.span) - 1]
    if node.kind not in ("name", "word") or node.text not in _ACTIVATIONS:
        raise Problem(unknown("activation", node.text or "?", _ACTIVATIONS), node.span)
    return _ACTIVATIONS[node.text]


def _layer(scope: Scope, node: Node, inputs: int, defaults: _Defaults) -> Layer:
    width, *options = node.members
    activation, bias = defaults
    if len(options) > 2:
        raise Problem("a layer is a width, or (width, activation, bias)", node.span)
    if options and (len(options) == 2 or options[0].text not in ("true", "false")):
        activation = _activation(scope, options.pop(0))
    bias = scope.flag(options[0]) if options else bias
    return Layer(inputs, whole(scope.value(width), "a layer's width", LONGEST_VECTOR, width.span), activation, bias)


def _layers(scope: Scope, nodes: list[Node], inputs: int, defaults: _Defaults) -> tuple[Layer, ...]:
    """`widths...` gives several, so that a constant can set the depth."""
    layers: list[Layer] = []
    for node in nodes:
        for width in scope.arguments([node]) if node.operator == "..." else [None]:
            units = None if width is None else whole(width, "a layer's width", LONGEST_VECTOR, node.span)
            layers.append(Layer(inputs, units, *defaults) if units else _layer(scope, node, inputs, defaults))
            inputs = layers[-1].units
    return tuple(layers)


def _check_size(scope: Scope, call: Node, last: Node, layers: tuple[Layer, ...], most: int) -> int:
    if (size := sum(layer.size for layer in layers)) > most:
        raise Problem(f"this network has {size:,} weights; the limit is {most:,}", call.span)
    if len(last.members) == 1 and (activation := layers[-1].activation) in ("tanh", "logistic", "relu"):
        advice = f"for any value, end with ({layers[-1].units}, identity)"
        scope.report.warn(last.span, f"the last layer's {activation} limits the output's range; {advice}")
    return size


def _network(name: str, layers: tuple[Layer, ...], init: list[float], more: Sequence[str] = ()) -> Parameter:
    labels = [f"{key}{label}" for key, array in weight_arrays(layers).items() for label in array.labels]
    elements, size = tuple(f"{name}.{label}" for label in (*labels, *more)), len(init)
    return Parameter(
        name, "network", size, elements, tuple(init), (-math.inf,) * size, (math.inf,) * size, layers=layers
    )


def _penalty(scope: Scope, call: Node, layers: tuple[Layer, ...]) -> Penalty:
    if call.kind != "call" or call.text not in ("L1", "L2"):
        raise Problem("reg takes L1(strength), L2(strength) or nothing; a prior is prior = Normal(0, 1)", call.span)
    nodes, named = split_arguments(call, _PENALISED)
    check_count(call, len(nodes), 0, 1, "strength")
    if not 0 <= (strength := scope.constant(nodes[0]) if nodes else 1.0) < math.inf:
        raise Problem("the strength must be 0 or more", call.span)
    spared = {part for part, node in named.items() if not scope.flag(node)}
    kinds = {"input": ["W1"], "output": [f"W{len(layers)}"], "bias": [f"b{k + 1}" for k in range(len(layers))]}
    arrays = {array for part in spared for array in kinds[part]}
    each = [strength * (name not in arrays) for name, array in weight_arrays(layers).items() for _ in array.positions]
    return Penalty(int(call.text[1]), tuple(each))


def _prior(scope: Scope, node: Node) -> Distribution:
    prior = read_distribution(scope, node, ("Normal", "StudentT", "TDist", "Cauchy"), "a prior on weights")
    if prior.truncated or min(constant(arg, node.span) for arg in prior.args[-1:] or [Number(1.0)]) <= 0:
        raise Problem("a prior on weights needs a positive scale, and no limits", node.span)
    return prior


def _glorot(name: str, layers: tuple[Layer, ...]) -> list[float]:
    """The same for every run. It serves a simulation; a fit draws weights that suit its data."""
    rng, weights = random.Random(name), []
    for layer in layers:
        limit = math.sqrt(6 / (layer.inputs + layer.units))
        weights += [rng.uniform(-limit, limit) for _ in range(layer.inputs * layer.units)]
        weights += [0.0] * layer.units * layer.bias
    return weights


def read_network(scope: Scope, name: str, call: Node) -> Parameter:
    nodes, named = split_arguments(call, ("act", "bias", "reg", "prior", "init", "fixed", "backend"))
    check_count(call, len(nodes), 2, math.inf, "inputs, width, ..., (outputs, identity)")
    named = {key: node for key, node in named.items() if (node.kind, node.text) != ("name", "nothing")}
    activation = _activation(scope, named["act"]) if "act" in named else "tanh"
    defaults = _Defaults(activation, scope.flag(named["bias"]) if "bias" in named else True)
    inputs = whole(scope.value(nodes[0]), "the number of inputs", LONGEST_VECTOR, nodes[0].span)
    layers = _layers(scope, nodes[1:], inputs, defaults)
    size = _check_size(scope, call, nodes[-1], layers, MOST_WEIGHTS)

    init, fixed = _glorot(name, layers), "fixed" in named and scope.flag(named["fixed"])
    if node := named.get("init"):
        if len(given := by_position(name, layers, scope.value(node), node.span)) < size:
            raise Problem(f"'init' needs all of {', '.join(weight_arrays(layers))}", node.span)
        init = [constant(given[position], node.span) for position in range(size)]
    elif fixed:
        raise Problem("a fixed network needs its weights; add init = ..., or use --params with --fix", call.span)
    return replace(
        _network(name, layers, init),
        fixed=fixed,
        prior=_prior(scope, named["prior"]) if "prior" in named else None,
        penalty=_penalty(scope, named["reg"], layers) if "reg" in named else None,
        drawn="init" not in named,
    )


def read_recurrent(scope: Scope, name: str, call: Node) -> Parameter:
    nodes, named = split_arguments(call, ("act", "cell"))
    check_count(call, len(nodes), 3, math.inf, "inputs, hidden, ..., (outputs, identity)")
    activation = _activation(scope, named["act"]) if "act" in named else "tanh"
    if (cell := named["cell"].text.lower() if "cell" in named else "plain") not in _GATES:
        raise Problem(unknown("cell", cell, _GATES), named["cell"].span)
    inputs, hidden = (whole(scope.value(node), "this size", LONGEST_VECTOR, node.span) for node in nodes[:2])
    dense = _layers(scope, nodes[2:], hidden, _Defaults(activation, True))
    layers = (Layer(inputs + hidden, hidden * _GATES[cell], activation, True), *dense)
    _check_size(scope, call, nodes[-1], layers, MOST_RECURRENT_WEIGHTS)
    sides = (("input", inputs), ("output", layers[-1].units))
    scaling = {f"{side}_{part}[{k + 1}]": x for side, count in sides for part, x in _SCALING for k in range(count)}
    return replace(_network(name, layers, [*_glorot(name, layers), *scaling.values()], list(scaling)), recurrent=True)
