"""What is compiled for a trained machine. Each function takes a page of patients."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from pkdsl.joint import machine as rbm
from pkdsl.joint.learning import NARROWEST
from pkdsl.joint.machine import Array, Machine
from pkdsl.joint.noise import Key, fork
from pkdsl.joint.units import Block, Units

# Fine enough for the trapezoidal rule to integrate the narrowest Gaussian unit to five digits.
SPACING = 1.25 * NARROWEST
_MEAN_FIELD_STEPS, _AT_ONCE = 8, 4


class Support(NamedTuple):
    """The values at which distributions are given: each level, or standard scores from -`reach` to `reach`."""

    units: Units
    reach: int

    @property
    def grid(self) -> np.ndarray:
        return np.linspace(-self.reach, self.reach, round(2 * self.reach / SPACING) + 1)

    def choices(self, block: Block) -> np.ndarray:
        """[choice, unit of the cell]"""
        if block.kind == "levels":
            return np.eye(block.width, dtype=np.float32)
        return (self.grid if block.kind == "gaussian" else np.arange(2)).astype(np.float32)[:, None]


def _own_choices(block: Block, choices: Array, field: Array, log_precision: Array) -> Array:
    """[..., cell, choice]: -E of each, apart from the hidden units' terms."""
    square = jnp.exp(log_precision) * choices[:, 0] ** 2 / 2 if block.kind == "gaussian" else 0
    return field @ choices.T - square


def advance(units: Units, machine: Machine, key: Key, steps: Array, fresh: Array, visible: Array, held: Array) -> Array:
    """Clamped chains. `fresh` ones start from hidden units that are tossed like coins."""
    tossed = rbm.draw_binary(jnp.zeros((len(visible), len(machine.hidden_bias)), visible.dtype), fork(key, 0))
    start = rbm.draw_visible(units, machine, rbm.visible_field(machine, tossed), fork(key, 1))
    return rbm.gibbs(units, machine, jnp.where(fresh & ~held, start, visible), held, fork(key, 2), steps)


def forecast(support: Support, machine: Machine, key: Key, steps: Array, visible: Array, held: Array) -> list[Array]:
    """By block, [patient, cell, choice]: the mean of P(choice | hidden units) along clamped chains."""
    units = support.units

    def probabilities(field: Array) -> list[Array]:
        parts = units.split(field, machine.log_precision)
        return [jax.nn.softmax(_own_choices(block, support.choices(block), *own)) for block, *own in parts]

    def step(number: Array, carried: tuple[Array, list[Array]]) -> tuple[Array, list[Array]]:
        now, totals = carried
        drawn, field = rbm.sweep(units, machine, now, fork(key, number))
        return jnp.where(held, now, drawn), jax.tree.map(jnp.add, totals, probabilities(field))

    totals = jax.lax.fori_loop(0, steps, step, (visible, jax.tree.map(jnp.zeros_like, probabilities(visible))))[1]
    return [total / steps for total in totals]


def _summed_softplus(first: Array, second: Array) -> Array:
    """Of first + second, over their first axis. A few terms at a time share a logarithm and stay in registers."""
    padding = [(0, -len(first) % _AT_ONCE), *[(0, 0)] * (first.ndim - 1)]
    parts = (jnp.pad(x, padding, constant_values=-jnp.inf).reshape(-1, _AT_ONCE, *x.shape[1:]) for x in (first, second))

    def add(total: Array, few: tuple[Array, ...]) -> tuple[Array, None]:
        fields = [few[0][i] + few[1][i] for i in range(_AT_ONCE)]
        product = math.prod(1 + jnp.exp(-jnp.abs(field)) for field in fields)
        return total + sum(jnp.maximum(field, 0) for field in fields) + jnp.log(product), None

    return jax.lax.scan(add, jnp.zeros_like(first[0] + second[0]), tuple(parts))[0]


def alternatives(support: Support, machine: Machine, visible: Array) -> list[Array]:
    """By block, [patient, cell, choice]: how much the free energy falls if the cell takes that choice instead."""
    units, field = support.units, rbm.hidden_field(machine, visible)
    arrays = visible, rbm.own_terms(units, machine, visible), machine.visible_bias, machine.log_precision
    falls, now = [], rbm.softplus(field).sum(-1)
    for block, own, terms, bias, log_precision, weights in units.split(*arrays, machine.weights.T):
        choices = support.choices(block)
        without = field.T[:, None] - jnp.einsum("pcu,hcu->hcp", own, weights)
        hidden = _summed_softplus(without[:, :, None], jnp.einsum("ku,hcu->hck", choices, weights)[..., None]) - now
        direct = _own_choices(block, choices, bias, log_precision) - terms.sum(-1, keepdims=True)
        falls.append(hidden.transpose(2, 0, 1) + direct)
    return falls


def annealed(units: Units, machine: Machine, key: Key, steps: Array, visible: Array, known: Array) -> Array:
    """The log of an unbiased estimate of exp(-F), with the missing cells summed out. Exact if there are none.

    Annealed importance sampling (Neal 2001), from the mean-field distribution of the missing cells.
    """

    def settle(_: Array, mean: Array) -> Array:
        field = rbm.visible_field(machine, jax.nn.sigmoid(rbm.hidden_field(machine, mean)))
        return jnp.where(known, visible, rbm.visible_mean(units, machine, field))

    mean = jax.lax.fori_loop(0, _MEAN_FIELD_STEPS, settle, visible)
    first_hidden = rbm.hidden_field(machine, mean)
    first_visible = rbm.visible_field(machine, jax.nn.sigmoid(first_hidden))
    normaliser = rbm.log_normaliser(units, machine, first_visible)
    total = jnp.where(known, rbm.own_terms(units, machine, visible), normaliser).sum(-1)

    def step(number: Array, carried: tuple[Array, Array]) -> tuple[Array, Array]:
        field, total = carried
        own_key, (before, after) = fork(key, number), (((number + n) / steps).astype(total.dtype) for n in (0, 1))
        drawn = jnp.where(known, visible, rbm.draw_visible(units, machine, field, fork(own_key, 0)))
        shift = (drawn - mean) @ machine.weights
        total += (rbm.softplus(first_hidden + after * shift) - rbm.softplus(first_hidden + before * shift)).sum(-1)
        total += (after - before) * jnp.where(known, 0, drawn * (machine.visible_bias - first_visible)).sum(-1)
        hidden = rbm.draw_binary(first_hidden + after * shift, fork(own_key, 1))
        return (1 - after) * first_visible + after * rbm.visible_field(machine, hidden), total

    return jax.lax.fori_loop(0, steps, step, (first_visible, total + rbm.softplus(first_hidden).sum(-1)))[1]
