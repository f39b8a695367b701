"""One update of a machine: its gradient from a batch of patients and the model's own chains, and the step."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp

from pkdsl.joint import machine as rbm
from pkdsl.joint.machine import Array, Machine
from pkdsl.joint.noise import Key, fork
from pkdsl.joint.units import Units

# Of a Gaussian unit given the hidden ones, in SDs of its data. A value that many patients share would take it to 0.
NARROWEST = 0.2
_IMPUTING_STEPS = 3
_SQUARES_MEMORY = 0.999


class Plan(NamedTuple):
    """What the compiled code depends on. A term whose weight is 0 costs nothing."""

    units: Units
    gibbs_steps: int
    persistent: bool
    adam: bool
    incomplete: bool
    reconstructs: bool
    adversarial: bool


class Weights(NamedTuple):
    """Of the terms that are added to -log L per patient."""

    weight_decay: Array
    bias_decay: Array  # towards the start, for the visible units' own parameters
    reconstruction: Array
    free_energy: Array
    adversarial: Array


class State(NamedTuple):
    centred: Machine
    velocity: Machine
    squares: Machine
    chains: Array  # [chain, hidden]
    patients: Array  # [patient, visible], with the latest draw in each missing cell


def uncentred(centred: Machine, centre: Array) -> Machine:
    """Training measures units from their means, so that a step in a weight does not act as one in two biases."""
    weights = centred.weights
    return centred._replace(
        visible_bias=centred.visible_bias - weights.sum(1) / 2, hidden_bias=centred.hidden_bias - centre @ weights
    )


def critic(real: Array, imagined: Array) -> Array:
    """From -1 to 1: how far each imagined patient's neighbours, among the hidden activations, are real ones.

    This is the nearest-neighbour critic of Fisher and others (2018), with weights that fall steeply with distance
    in the place of a sort.
    """
    count = len(imagined)
    others = jnp.concatenate([real, imagined])
    squared = (imagined**2).sum(1)[:, None] + (others**2).sum(1) - 2 * imagined @ others.T
    squared = jnp.where(jnp.eye(count, len(others), len(real), dtype=bool), jnp.inf, jnp.maximum(squared, 0) + 1e-4)
    nearness = (squared.min(1, keepdims=True) / squared) ** 4
    to_real, to_imagined = nearness[:, : len(real)].mean(1), nearness[:, len(real) :].sum(1) / (count - 1)
    return (to_real - to_imagined) / (to_real + to_imagined)


def cost(plan: Plan, weights: Weights, machine: Machine, real: Array, known: Array, imagined: Array) -> Array:
    """Its gradient is that of the penalised -log L, where `imagined` and the missing cells are the machine's draws."""
    both = jnp.concatenate([real, imagined])
    own_energy, model_energy = jnp.split(rbm.free_energy(plan.units, machine, both), [len(real)])
    total = (1 + weights.free_energy) * own_energy.mean() - model_energy.mean()
    total += weights.weight_decay * (machine.weights**2).sum() / 2
    if plan.reconstructs:
        entropy, squares = rbm.reconstruction_errors(plan.units, machine, real, known)
        total += weights.reconstruction * (entropy + squares).mean()
    if plan.adversarial:
        # The gradient of the critic's mean under the model is its covariance with that of -F.
        activations = jnp.split(jax.nn.sigmoid(rbm.hidden_field(machine, both)), [len(real)])
        verdict = jax.lax.stop_gradient(critic(*activations))
        total += weights.adversarial * ((verdict - verdict.mean()) * model_energy).sum() / (len(verdict) - 1)
    return total


def draws(plan: Plan, machine: Machine, real: Array, known: Array, chains: Array, key: Key) -> tuple[Array, ...]:
    """The patients with their missing cells drawn anew, the imagined ones, and where the chains then are."""
    units = plan.units
    if plan.incomplete:
        real = rbm.gibbs(units, machine, real, known, fork(key, 0), _IMPUTING_STEPS)
    if not plan.persistent:
        chains = rbm.draw_binary(rbm.hidden_field(machine, real), fork(key, 1))
    imagined = rbm.draw_visible(units, machine, rbm.visible_field(machine, chains), fork(key, 2))
    if plan.gibbs_steps > 1:
        imagined = rbm.gibbs(units, machine, imagined, False, fork(key, 3), plan.gibbs_steps - 1)
    # Written as `cost` has it, so that XLA multiplies only once.
    field = rbm.hidden_field(machine, jnp.concatenate([real, imagined]))[len(real) :]
    return real, imagined, rbm.draw_binary(field, fork(key, 4))


def _stepped(plan: Plan, state: State, gradient: Machine, rate: Array, momentum: Array, count: Array) -> State:
    velocity = direction = jax.tree.map(lambda old, new: momentum * old + new, state.velocity, gradient)
    squares = state.squares
    if plan.adam:
        squares = jax.tree.map(lambda old, new: _SQUARES_MEMORY * old + new**2, squares, gradient)
        first, second = ((1 - memory) / (1 - memory**count) for memory in (momentum, _SQUARES_MEMORY))
        direction = jax.tree.map(lambda v, s: first * v / (jnp.sqrt(second * s) + 1e-6), velocity, squares)
    centred = jax.tree.map(lambda value, step: value - rate * step, state.centred, direction)
    centred = centred._replace(log_precision=jnp.minimum(centred.log_precision, -2 * math.log(NARROWEST)))
    return state._replace(centred=centred, velocity=velocity, squares=squares)


class Stretch(NamedTuple):
    """The next `count` updates, after `done`. The arrays have a fixed length."""

    batches: Array  # [update, patient of its batch]
    rates: Array
    done: Array
    count: Array


class Constants(NamedTuple):
    known: Array  # [patient, visible]
    centre: Array
    first_bias: Array
    weights: Weights
    momentum: Array


def learn(plan: Plan, state: State, constants: Constants, stretch: Stretch, key: Key) -> State:
    known, centre, first_bias, weights, momentum = constants

    def total(centred: Machine, *batch: Array) -> Array:
        # Without this, a cell that few patients answered would rule out every level that they did not choose.
        strayed = ((centred.visible_bias - first_bias) ** 2 + centred.log_precision**2).sum() / 2
        return cost(plan, weights, uncentred(centred, centre), *batch) + weights.bias_decay * strayed

    def update(number: Array, state: State) -> State:
        batch, machine = stretch.batches[number], uncentred(state.centred, centre)
        own = known[batch]
        real, imagined, chains = draws(plan, machine, state.patients[batch], own, state.chains, fork(key, number))
        gradient = jax.grad(total)(state.centred, real, own, imagined)
        count = (stretch.done + number + 1).astype(momentum.dtype)
        state = _stepped(plan, state, gradient, stretch.rates[number], momentum, count)
        patients = state.patients.at[batch].set(real) if plan.incomplete else state.patients
        return state._replace(chains=chains, patients=patients)

    return jax.lax.fori_loop(0, stretch.count, update, state)
