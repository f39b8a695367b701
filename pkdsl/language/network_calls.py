"""Networks in expressions: calling one, filling in some of its inputs, and varying its weights."""

from typing import TYPE_CHECKING

from pkdsl.language.calls import check_count, split_arguments
from pkdsl.language.diagnostics import Problem
from pkdsl.language.model import Expr, Number, Ref, weight_arrays
from pkdsl.language.scalars import ZERO
from pkdsl.language.syntax import Node
from pkdsl.language.values import Network, Record, Value, by_position, describe, elements, scalar, vector

if TYPE_CHECKING:
    from pkdsl.language.scope import Scope

MOST_VARIED = 50
MAKERS = ("fix", "vary")


def _network(scope: Scope, node: Node) -> Network:
    if not isinstance(value := scope.value(node), Network):
        raise Problem(f"a network is needed here, but this is {describe(value)}", node.span)
    return value


def _inputs(scope: Scope, network: Network, nodes: list[Node]) -> tuple[Expr, ...]:
    return network.inputs + tuple(scalar(item) for value in scope.arguments(nodes) for item in elements(value))


def call(scope: Scope, network: Network, node: Node) -> Value:
    inputs, wanted = _inputs(scope, network, split_arguments(node)[0]), network.layers[0].inputs
    wanted -= network.layers[1].inputs if network.recurrent else 0
    if len(inputs) != wanted:
        filled = f", {len(network.inputs)} of them from fix" * bool(network.inputs)
        raise Problem(f"{network.name} takes {wanted} input{'s' * (wanted > 1)}, but here gets {len(inputs)}{filled}")
    offsets = [part for position, offset in network.offsets for part in (Number(float(position)), offset)]
    count = 1 if network.single else network.layers[-1].units
    if network.recurrent:
        if scope.block != "derived":
            raise Problem(f"{network.name} runs over a subject's records, so only @derived can call it")
        operation, args = "readout", [scope.build("recurrent", Ref(network.name), *inputs)]
    else:
        operation, args = "network", [*inputs, *offsets]
    outputs = [scope.build(operation, Ref(network.name), output, *args) for output in range(count)]
    return outputs[0] if network.single else vector(outputs)


def make(scope: Scope, node: Node) -> Network:
    """`fix(nn, x…)` gives the first inputs. `vary(nn, η)` and `vary(nn; W1 = …)` add to the weights."""
    positional = [child for child in node.children if child.kind != "keyword"]
    check_count(node, len(positional), 1, 2 if node.text == "vary" else len(positional) + 1, "network, ...")
    network = _network(scope, positional[0])
    if node.text == "fix":
        return network._replace(inputs=_inputs(scope, network, split_arguments(node)[0][1:]))
    if network.recurrent:
        raise Problem("a recurrent network's weights cannot vary")
    _, named = split_arguments(node, list(weight_arrays(network.layers)))
    if bool(named) == (len(positional) == 2):
        raise Problem("write vary(network, offsets) for all weights, or name arrays, as in vary(network; b1 = η)")
    given = Record({key: scope.value(own) for key, own in named.items()}, {}) if named else scope.value(positional[1])
    offsets = by_position(network.name, network.layers, given, node.span).items()
    varied = network.offsets + tuple((position, scalar(offset)) for position, offset in offsets if offset != ZERO)
    if len(varied) > MOST_VARIED:
        raise Problem(f"at most {MOST_VARIED} weights can vary; give the network random effects as inputs instead")
    return network._replace(offsets=varied)


def compose(scope: Scope, node: Node) -> Network:
    """`first ∘ nn` gives a number where `nn` gives a vector."""
    if node.operators != ("∘",) or node.children[0].text not in ("first", "only"):
        raise Problem("'∘' can only stand in first ∘ network")
    return _network(scope, node.children[1])._replace(single=True)
