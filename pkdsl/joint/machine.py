"""The mixed-variate machine (Tran, Phung and Venkatesh), with binary hidden units h and visible units v:

    E(v, h) = Σ precision · v²/2 - visible_bias · v - hidden_bias · h - v · weights · h

Only Gaussian units have the first term, and the units of one cell with levels are one-hot.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from pkdsl.joint.noise import Key, fork, uniform
from pkdsl.joint.units import Units

type Array = Any


class Machine(NamedTuple):
    weights: Array  # [visible, hidden]
    visible_bias: Array
    hidden_bias: Array
    log_precision: Array  # by visible unit, and 0 unless it is Gaussian


@jax.custom_jvp
def softplus(x: Array) -> Array:
    return jnp.maximum(x, 0) + jnp.log(1 + jnp.exp(-jnp.abs(x)))


# With this slope a gradient needs no logarithms.
softplus.defjvps(lambda tangent, _, x: tangent * jax.nn.sigmoid(x))


def joined(parts: list[Array]) -> Array:
    """Undoes `Units.split`."""
    return jnp.concatenate([part.reshape(*part.shape[:-2], -1) for part in parts], axis=-1)


def hidden_field(machine: Machine, visible: Array) -> Array:
    return visible @ machine.weights + machine.hidden_bias


def visible_field(machine: Machine, hidden: Array) -> Array:
    return hidden @ machine.weights.T + machine.visible_bias


def own_terms(units: Units, machine: Machine, visible: Array) -> Array:
    """Each visible unit's share of -E that no hidden unit has a part in."""
    return visible * (machine.visible_bias - jnp.where(units.gaussian, jnp.exp(machine.log_precision), 0) * visible / 2)


def free_energy(units: Units, machine: Machine, visible: Array) -> Array:
    """-log Σ_h exp(-E), of complete patients."""
    return -own_terms(units, machine, visible).sum(-1) - softplus(hidden_field(machine, visible)).sum(-1)


def visible_mean(units: Units, machine: Machine, field: Array) -> Array:
    parts = []
    for block, own, log_precision in units.split(field, machine.log_precision):
        if block.kind == "gaussian":
            parts.append(own * jnp.exp(-log_precision))
        else:
            parts.append(jax.nn.sigmoid(own) if block.kind == "binary" else jax.nn.softmax(own))
    return joined(parts)


def log_normaliser(units: Units, machine: Machine, field: Array) -> Array:
    """Of each cell's distribution under this field, in equal shares by unit."""
    parts = []
    for block, own, log_precision in units.split(field, machine.log_precision):
        if block.kind == "gaussian":
            parts.append((own**2 * jnp.exp(-log_precision) - log_precision + jnp.log(2 * jnp.pi).astype(own.dtype)) / 2)
        elif block.kind == "binary":
            parts.append(softplus(own))
        else:
            parts.append(jnp.broadcast_to(jax.nn.logsumexp(own, -1, keepdims=True) / block.width, own.shape))
    return joined(parts)


def draw_binary(field: Array, key: Key) -> Array:
    return (uniform(key, field) * (1 + jnp.exp(-field)) < 1).astype(field.dtype)


def _draw_level(field: Array, key: Key) -> Array:
    """The running sum is a matrix product, which XLA does faster than a sum along a short axis."""
    width = field.shape[-1]
    running = jnp.exp(field - field.max(-1, keepdims=True)) @ jnp.triu(jnp.ones((width, width), field.dtype))
    target = uniform(key, running[..., -1:]) * running[..., -1:]
    return jax.nn.one_hot((running[..., :-1] < target).sum(-1, dtype=jnp.int32), width, dtype=field.dtype)


def draw_visible(units: Units, machine: Machine, field: Array, key: Key) -> Array:
    parts = []
    for number, (block, own, log_precision) in enumerate(units.split(field, machine.log_precision)):
        own_key = fork(key, number)
        if block.kind == "gaussian":
            noise = 2**0.5 * jax.lax.erf_inv(2 * uniform(own_key, own) - 1)
            parts.append(own * jnp.exp(-log_precision) + noise * jnp.exp(-log_precision / 2))
        elif block.kind == "binary":
            parts.append(draw_binary(own, own_key))
        else:
            parts.append(_draw_level(own, own_key))
    return joined(parts)


def sweep(units: Units, machine: Machine, visible: Array, key: Key) -> tuple[Array, Array]:
    """One step of block Gibbs sampling: the new visible units, and the field that they were drawn from."""
    field = visible_field(machine, draw_binary(hidden_field(machine, visible), fork(key, 0)))
    return draw_visible(units, machine, field, fork(key, 1)), field


def gibbs(units: Units, machine: Machine, visible: Array, held: Array, key: Key, steps: Array) -> Array:
    """`held` units keep their values."""

    def step(number: Array, now: Array) -> Array:
        return jnp.where(held, now, sweep(units, machine, now, fork(key, number))[0])

    return jax.lax.fori_loop(0, steps, step, visible)


def reconstruction_errors(units: Units, machine: Machine, visible: Array, known: Array) -> tuple[Array, Array]:
    """By patient, after one pass of means up and down: the known cells' cross-entropy, and their squared error."""
    field = visible_field(machine, jax.nn.sigmoid(hidden_field(machine, visible)))
    entropy = log_normaliser(units, machine, field) - visible * field
    squares = (visible - field * jnp.exp(-machine.log_precision)) ** 2
    return jnp.where(known & ~units.gaussian, entropy, 0).sum(-1), jnp.where(known & units.gaussian, squares, 0).sum(-1)
