"""A machine small enough to enumerate, against sums over all its states. The Gaussian unit is summed along a grid."""

import itertools

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.special import logsumexp

from pkdsl.joint import learning, noise
from pkdsl.joint import machine as rbm
from pkdsl.joint.inference import Inference
from pkdsl.joint.machine import Machine
from pkdsl.joint.options import TrainingOptions
from pkdsl.joint.training import train
from pkdsl.joint.units import Block, Units
from pkdsl.runtime import start_jax

start_jax()
UNITS = Units((Block("binary", 2), Block("gaussian", 1), Block("levels", 1, 3)))
STEP, NAN = 0.1, np.nan
CODES = np.array(list(itertools.product((0, 1), (0, 1), np.arange(-140, 141) * STEP, range(3))))
VISIBLE = np.column_stack([CODES[:, :3], np.eye(3)[CODES[:, 3].astype(int)]])
HIDDEN = np.array(list(itertools.product((0.0, 1.0), repeat=3)))
PATIENTS = np.array([[1, 0, 0.5, 2], [NAN, 1, -1.2, 0], [0, NAN, NAN, 1], [1, NAN, 0.3, NAN], [NAN] * 4])


def machine_of(seed):
    rng = np.random.default_rng(seed)
    return Machine(
        rng.normal(0, 0.8, (6, 3)), rng.normal(0, 0.5, 6), rng.normal(0, 0.5, 3), np.eye(6)[2] * rng.random()
    )


def minus_energy(m):
    """[visible state, hidden state]"""
    own = VISIBLE @ m.visible_bias - np.exp(m.log_precision[2]) * VISIBLE[:, 2] ** 2 / 2
    return own[:, None] + HIDDEN @ m.hidden_bias + VISIBLE @ m.weights @ HIDDEN.T


def agreeing(patient):
    return (np.isclose(CODES, patient) | np.isnan(patient)).all(1)


def free_energy(m, patient):
    return -logsumexp(minus_energy(m)[agreeing(patient)]) - np.log(STEP) * np.isnan(patient[2])


def distribution(m, patient):
    weights = np.exp(minus_energy(m)).sum(1) * agreeing(patient)
    return weights / weights.sum()


def inference(m, codes=PATIENTS):
    return Inference(UNITS, m, np.random.default_rng(0)).tuned_to(codes)


def differences(function, m):
    flat, unflatten = np.concatenate([np.ravel(x) for x in m]), lambda x: np.split(x, [18, 24, 27])

    def at(x):
        weights, *rest = unflatten(x)
        return function(Machine(weights.reshape(6, 3), *rest))

    return np.array([(at(flat + step) - at(flat - step)) / 2e-5 for step in 1e-5 * np.eye(len(flat))])


@settings(max_examples=5)
@given(st.integers(0, 10**6))
def test_free_energy_with_and_without_missing_cells(seed):
    m = machine_of(seed)
    np.testing.assert_allclose(
        rbm.free_energy(UNITS, m, VISIBLE), -logsumexp(minus_energy(m), 1), rtol=1e-12, atol=1e-12
    )
    exact = [free_energy(m, patient) for patient in PATIENTS]
    found = inference(m).free_energy(PATIENTS, chains=256, steps=256)
    assert found[0] == pytest.approx(exact[0], abs=1e-5)
    np.testing.assert_allclose(found, exact, atol=0.05)


def test_each_layer_given_the_other():
    joint = np.exp(minus_energy(m := machine_of(1)))
    hidden, visible = joint / joint.sum(1, keepdims=True) @ HIDDEN, (joint / joint.sum(0)).T @ VISIBLE
    np.testing.assert_allclose(jax.nn.sigmoid(rbm.hidden_field(m, VISIBLE)), hidden, atol=1e-12)
    np.testing.assert_allclose(rbm.visible_mean(UNITS, m, rbm.visible_field(m, HIDDEN)), visible, atol=1e-10)


@pytest.mark.parametrize("seed", range(2))
def test_each_cell_given_the_known_others(seed):
    own = inference(m := machine_of(seed))
    left_out, forecast = own.left_out(PATIENTS, draws=1500), own.forecast(PATIENTS, PATIENTS)
    for (row, patient), cell in itertools.product(enumerate(PATIENTS), range(4)):
        others = np.where(np.arange(4) == cell, NAN, patient)
        values, place = np.unique(CODES[:, cell], return_inverse=True)
        exact, beliefs = np.bincount(place, distribution(m, others)), forecast if np.isnan(patient[cell]) else left_out
        tolerance = 1e-5 if row == 0 else 0.02  # a complete patient needs no sampling
        if cell != 2:
            np.testing.assert_allclose(np.exp(beliefs.cells[cell][row]), exact, atol=tolerance)
            continue
        density = np.exp(beliefs.at(cell, np.full(len(PATIENTS), 0.7))[row])
        assert density == pytest.approx(exact[np.isclose(values, 0.7)][0] / STEP, abs=max(tolerance, 1e-4))
        quantiles = np.interp([0.05, 0.5, 0.95], exact.cumsum(), values + STEP / 2)
        np.testing.assert_allclose(beliefs.quantiles(cell, [0.05, 0.5, 0.95])[:, row], quantiles, atol=0.05)


@pytest.mark.parametrize("patient", PATIENTS[1:], ids=str)
def test_clamped_gibbs_draws_have_the_exact_distribution(patient):
    def classes(codes):
        return (codes @ [1, 2, 0, 4] + 12 * np.digitize(codes[:, 2], [-1.05, 0.05, 1.05])).astype(int)

    codes = np.tile(patient, (40_000, 1))
    drawn = inference(m := machine_of(2), codes).draw(codes)
    assert (drawn == codes)[~np.isnan(codes)].all()
    expected, counts = np.bincount(classes(CODES), distribution(m, patient)), np.bincount(classes(drawn), minlength=48)
    assert stats.chisquare(counts[expected > 0], len(codes) * expected[expected > 0]).pvalue > 0.001


def test_chains_that_do_not_mix_are_noticed():
    weights = np.outer([40, 40, 0, 0, 0, 0], [1, 1, 1])
    assert not inference(Machine(weights, -weights.sum(1) / 2, -weights.sum(0) / 2, np.zeros(6))).mixed
    assert inference(machine_of(0)).mixed


def sampled_gradient(m, copies, persistent=True, **weights):
    """As training takes it, with chains that have had time to settle."""
    plan = learning.Plan(UNITS, 4, persistent, False, True, "reconstruction" in weights, "adversarial" in weights)
    weights = learning.Weights(**dict.fromkeys(learning.Weights._fields, 0.0) | weights)
    real, known = UNITS.expand(np.tile(PATIENTS, (copies, 1)))
    real, chains, rng = real.astype(float), np.zeros((len(real), 3)), np.random.default_rng(0)
    draws = jax.jit(lambda real, chains, key: learning.draws(plan, m, real, known, chains, key))
    for _ in range(8):
        real, imagined, chains = draws(real, chains, noise.new_key(rng))
    gradient = jax.jit(jax.grad(lambda m: learning.cost(plan, weights, m, real, known, imagined)))(m)
    return np.concatenate([np.ravel(x) for x in gradient])


def loss(m):
    return np.mean([free_energy(m, patient) for patient in PATIENTS]) - free_energy(m, PATIENTS[-1])


def test_likelihood_gradient_with_missing_cells():
    exact = differences(loss, m := machine_of(3))
    assert np.abs(exact).max() > 0.2
    np.testing.assert_allclose(sampled_gradient(m, 40_000), exact, atol=0.015)


def test_gradient_with_decay_free_energy_and_adversary(monkeypatch):
    m = machine_of(3)
    monkeypatch.setattr(learning, "critic", lambda _, imagined: 2 * imagined[:, 0] - 1)
    verdicts = np.tanh((VISIBLE @ m.weights + m.hidden_bias)[:, 0] / 2)

    def penalised(m):
        energy = np.mean([free_energy(m, patient) for patient in PATIENTS])
        return loss(m) + 0.1 * (m.weights**2).sum() / 2 + 0.3 * energy - 2 * distribution(m, PATIENTS[-1]) @ verdicts

    found = sampled_gradient(m, 40_000, weight_decay=0.1, free_energy=0.3, adversarial=2.0)
    np.testing.assert_allclose(found, differences(penalised, m), atol=0.02)


def test_the_critic_tells_draws_near_patients_from_draws_near_each_other():
    real = np.random.default_rng(0).random((20, 8))
    verdicts = learning.critic(real, np.r_[real[:10] + 0.01, real[10:] / 100 + 3])
    assert (verdicts[:10] > 0.9).all() and (verdicts[10:] < -0.9).all()


def test_reconstruction_errors_count_only_known_cells():
    m, (visible, known) = machine_of(4), UNITS.expand(PATIENTS[[0, 0]])
    known[1, [0, 2]] = False
    field = 1 / (1 + np.exp(-visible[0] @ m.weights - m.hidden_bias)) @ m.weights.T + m.visible_bias
    parts = [np.logaddexp(0, -field[0]), np.logaddexp(0, field[1]), logsumexp(field[3:]) - field[5]]
    squares = (0.5 - field[2] / np.exp(m.log_precision[2])) ** 2
    found = rbm.reconstruction_errors(UNITS, m, visible, known)
    np.testing.assert_allclose(found, [[sum(parts), sum(parts[1:])], [squares, 0]], rtol=1e-6)


@pytest.mark.parametrize("options", [{}, {"method": "cd", "optimiser": "sgd"}], ids=str)
def test_training_recovers_a_distribution_whose_gaps_depend_on_another_cell(options):
    weights = np.array([[3, 0, 0], [3, 0, 1], [1.5, 1, 0], [0, 2, 0], [1, 0, 0], [0, -2, 2]])
    tied = learning.uncentred(
        Machine(weights, *map(np.zeros, (6, 3, 6))), np.array([1 / 2, 1 / 2, 0, 1 / 3, 1 / 3, 1 / 3])
    )
    truth, rng = distribution(tied, PATIENTS[-1]), np.random.default_rng(0)
    codes = CODES[rng.choice(len(CODES), 4000, p=truth)]
    codes[(codes[:, 0] == 1) & (rng.random(len(codes)) < 0.7), 1:3] = NAN
    learnt = distribution(train(UNITS, 3, codes, TrainingOptions(**options)), PATIENTS[-1])
    margins = [np.bincount(own, truth)[own] for own in (np.unique(x, return_inverse=True)[1] for x in CODES.T)]
    assert stats.entropy(truth, learnt) < 0.1 * stats.entropy(truth, np.prod(margins, 0))


def test_noise_is_uniform_and_unrelated_between_places_and_keys():
    key = noise.new_key(np.random.default_rng(0))
    numbers = np.array([noise.uniform(noise.fork(key, number), np.zeros(50_000)) for number in range(8)])
    assert stats.kstest(numbers.ravel(), "uniform").pvalue > 0.001
    shifted = np.r_[numbers, np.roll(numbers, 1, 1), np.roll(numbers, 32, 1)]
    assert np.abs(np.corrcoef(shifted) - np.eye(24)).max() < 4.5 / 50_000**0.5
