"""A multilayer perceptron as an operation on jets.

Reverse mode runs through the network alone, and gives the derivatives for all its weights in one pass. The
lanes then carry those through the equations, so they obey the solver's error control as every other does.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import jax
import numpy as np
from jax import lax
from jax import numpy as jnp

from pkdsl.language.model import KINKED, Layer, weight_arrays
from pkdsl.stats.jets import Jet, Value, arrays, traced, value_of

MARGIN = -1  # in place of an output: the least distance of a kinked unit from its kink
_LEAK = 0.01
# Of the array library, the unit's argument, and whether it counts as positive.
ACTIVATIONS: dict[str, Callable[[Any, Any, Any], Any]] = {
    "identity": lambda xp, x, on: x,
    "tanh": lambda xp, x, on: xp.tanh(x),
    "logistic": lambda xp, x, on: 0.5 + 0.5 * xp.tanh(0.5 * x),
    "swish": lambda xp, x, on: x * (0.5 + 0.5 * xp.tanh(0.5 * x)),
    "softplus": lambda xp, x, on: xp.logaddexp(x, 0.0),
    "elu": lambda xp, x, on: xp.where(on, x, xp.expm1(xp.where(on, 0.0, x))),
    "relu": lambda xp, x, on: x * on,
    "leakyrelu": lambda xp, x, on: xp.where(on, x, _LEAK * x),
}


@dataclass(frozen=True)
class Weights:
    layers: tuple[Layer, ...]
    values: Any
    along: np.ndarray | None = None  # the weight that each lane moves, or one past the last for none
    order: int = 0

    def plain(self) -> Weights:
        return replace(self, along=None, order=0)


def times(matrix: Any, x: Any) -> Any:
    if traced(matrix, x) and x.ndim == 1:
        return (matrix * x).sum(-1)  # a dot would stop XLA from compiling the loop around it natively
    return x @ matrix.T if matrix.ndim == 2 else (matrix @ x[..., None])[..., 0]


def run_layers(layers: tuple[Layer, ...], weights: Any, x: Any, held: Any = None) -> list[tuple[Any, Any]]:
    """Each layer's arguments and outputs, [..., unit]. `held` says for each kinked unit whether it is on."""
    xp, parts, results, kinks = arrays(weights, x), weight_arrays(layers), [], 0
    for number, layer in enumerate(layers, 1):
        argument = times(parts[f"W{number}"].of(weights), x)
        argument = argument + parts[f"b{number}"].of(weights) if layer.bias else argument
        on = argument > 0
        if held is not None and layer.activation in KINKED:
            on = held[kinks : (kinks := kinks + layer.units)]
        results.append((argument, x := ACTIVATIONS[layer.activation](xp, argument, on)))
    return results


def _kinked_arguments(layers: tuple[Layer, ...], results: list[tuple[Any, Any]]) -> Any:
    return jnp.concatenate([own[0] for layer, own in zip(layers, results, strict=True) if layer.activation in KINKED])


def _sign_kinked_arguments(layers: tuple[Layer, ...], results: list[tuple[Any, Any]], held: Any) -> Any:
    return jnp.where(held, 1.0, -1.0) * _kinked_arguments(layers, results)


def _split(weights: Weights, args: tuple[Value, ...]) -> tuple[list[Value], Callable[..., list[tuple[Any, Any]]]]:
    """The inputs and then the offsets, and the layers as a function of those and of the weights."""
    count = weights.layers[0].inputs
    varied = np.array(args[count::2], int)[:, None] == np.arange(sum(layer.size for layer in weights.layers))

    def run(numbers: list[Value], values: Any, held: Any = None) -> list[tuple[Any, Any]]:
        xp = arrays(values, *numbers)
        x = xp.stack(xp.broadcast_arrays(*numbers[:count]), -1)
        for position, offset in zip(varied, numbers[count:], strict=True):
            values = values + xp.where(position, xp.asarray(offset)[..., None], 0.0)
        return run_layers(weights.layers, values, x, held)

    return [*args[:count], *args[count + 1 :: 2]], run


def pattern(weights: Weights, *args: Value) -> Any:
    numbers, run = _split(weights, args)
    return _kinked_arguments(weights.layers, run(list(map(value_of, numbers)), weights.values)) > 0


def compute_kink_margins(weights: Weights, held: Any, *args: Value) -> Any:
    """Return each kinked unit's argument, signed to be positive while the activation pattern `held` is valid."""
    numbers, run = _split(weights, args)
    return _sign_kinked_arguments(weights.layers, run(numbers, weights.values, held), held)


def compute_smooth_arguments(weights: Weights, *args: Value) -> Any:
    """Return the arguments of the units whose activation is smooth and nonlinear."""
    numbers, run = _split(weights, args)
    layers = zip(weights.layers, run(numbers, weights.values), strict=True)
    return jnp.concatenate([result[0] for layer, result in layers if layer.activation not in (*KINKED, "identity")])


def held_network(weights: Weights, output: float, held: Any, *args: Value) -> Value:
    """`args` are the inputs, and then a weight's position and its offset for each weight that varies."""
    numbers, run = _split(weights, args)
    moving = {position: number for position, number in enumerate(numbers) if isinstance(number, Jet)}

    def function(moved: Any, values: Any) -> Any:
        own = {position: moved[index] for index, position in enumerate(moving)}
        results = run([own.get(position, number) for position, number in enumerate(numbers)], values, held)
        if output == MARGIN:
            return jnp.min(_sign_kinked_arguments(weights.layers, results, held))
        return results[-1][1][..., int(output)]

    if not moving and weights.along is None:
        return function((), weights.values)
    return _on_jets(function, list(moving.values()), weights)


def network(weights: Weights, output: float, *args: Value) -> Value:
    return held_network(weights, output, None, *args)


def _on_jets(function: Callable[[Any, Any], Any], jets: list[Jet], weights: Weights) -> Jet:
    """The chain rule. Second derivatives between two weights are left out, as no method uses them."""
    point, along = jnp.array([jet.value for jet in jets], float), weights.along
    second_order = weights.order == 2 or any(jet.second is not None for jet in jets)

    def slopes(point: Any) -> tuple[Any, Any, Any]:
        value, (by_input, by_weight) = jax.value_and_grad(function, (0, 1))(point, weights.values)
        return value, by_input, jnp.pad(by_weight, (0, 1))

    def in_lanes(by_weight: Any) -> list[Any]:
        return [] if along is None else [by_weight.at[along].get(mode="promise_in_bounds")]

    def combined(factors: Any, lanes: list[Any]) -> list[Any]:
        return [lax.mul(factors[index], own) for index, own in enumerate(lanes)]

    firsts = [jet.first for jet in jets]
    if not second_order or not jets:
        value, by_input, by_weight = slopes(point)
        first = reduce(lax.add, combined(by_input, firsts) + in_lanes(by_weight))
        return Jet(value, first, jnp.zeros_like(first) if second_order else None)
    (value, by_input, by_weight), along_input = jax.linearize(slopes, point)
    _, bends, mixed = jax.vmap(along_input)(np.eye(len(jets)))
    halved = bends * (1 - 0.5 * np.eye(len(jets)))
    terms = combined(by_input, [jet.second for jet in jets])
    for index, own in enumerate(firsts):
        terms.append(own * reduce(lax.add, combined(halved[index], firsts[: index + 1]) + in_lanes(mixed[index])))
    return Jet(value, reduce(lax.add, combined(by_input, firsts) + in_lanes(by_weight)), reduce(lax.add, terms))
