"""A recurrent network: one cell, then dense layers, with the scaling of its inputs and outputs."""

from typing import Any

from pkdsl.language.model import Layer, weight_arrays
from pkdsl.stats.jets import Value, arrays
from pkdsl.stats.networks import ACTIVATIONS, Weights, run_layers, times


def sizes(layers: tuple[Layer, ...]) -> tuple[int, int, int]:
    """Of the inputs, the hidden state and the outputs."""
    return layers[0].inputs - layers[1].inputs, layers[1].inputs, layers[-1].units


def scaling(weights: Weights) -> tuple[Any, Any, Any, Any]:
    """The inputs' centres and scales, and the outputs'. They follow the weights."""
    (inputs, _, outputs), own = sizes(weights.layers), weights.values[sum(layer.size for layer in weights.layers) :]
    return own[:inputs], own[inputs : 2 * inputs], own[2 * inputs : -outputs], own[-outputs:]


def recurrent(weights: Weights, hidden: Any, *inputs: Value) -> Any:
    """The hidden state after one record. The cell's matrix has the inputs' columns and then the state's."""
    xp, cell, (count, size, _) = arrays(weights.values, hidden, *inputs), weights.layers[0], sizes(weights.layers)
    parts, (centre, scale, _, _) = weight_arrays(weights.layers), scaling(weights)
    matrix, x = parts["W1"].of(weights.values), (xp.stack(xp.broadcast_arrays(*inputs), -1) - centre) / scale
    new, old = times(matrix[:, :count], x) + parts["b1"].of(weights.values), times(matrix[:, count:], hidden)
    if cell.units == size:
        return ACTIVATIONS[cell.activation](xp, new + old, new + old > 0)
    # A gated recurrent unit (Cho and others 2014): rows for the reset gate, the update gate and the candidate.
    gates = ACTIVATIONS["logistic"](xp, (new + old)[..., : 2 * size], None)
    candidate = new[..., 2 * size :] + gates[..., :size] * old[..., 2 * size :]
    return gates[..., size:] * hidden + (1 - gates[..., size:]) * ACTIVATIONS[cell.activation](
        xp, candidate, candidate > 0
    )


def readout(weights: Weights, output: float, hidden: Any) -> Value:
    *_, centre, scale = scaling(weights)
    dense = run_layers(weights.layers[1:], weights.values[weights.layers[0].size :], hidden)[-1][1]
    return (centre + scale * dense)[..., int(output)]
