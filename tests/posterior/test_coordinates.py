"""Jacobians, priors and the log posterior's gradient."""

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import integrate, stats

import pkdsl
from pkdsl.analysis.prior_draws import drawn_from_prior
from pkdsl.engine.runner import Runner
from pkdsl.engine.settings import SolverSettings
from pkdsl.estimate.posterior.density import Density
from pkdsl.estimate.posterior.likelihood import Walked
from pkdsl.estimate.problem import Problem
from pkdsl.stats.domains import Domains
from pkdsl.stats.priors import log_prior


def parameters(*lines):
    return pkdsl.compile("@param begin\n" + "\n".join(lines) + "\nend").checked.parameters


EVERY = Domains(
    parameters(
        "a ~ Beta(2, 3)",
        "b ∈ RealDomain(upper = 4, prior = Normal(1, 2))",
        "held ∈ RealDomain(init = 2, fixed = true)",
        "C ~ LKJCholesky(3, 2.5)",
        "v ~ Constrained(MvNormal([1, 2], [1 0.5; 0.5 2]); lower = [0, -Inf])",
        "Ω ~ InverseWishart(5, [2 0.5 0; 0.5 1 0; 0 0 1])",
        "D ∈ PDiagDomain([1, 0]; fixed = [false, true], prior = InverseGamma(2, 1))",
    )
)
traced_prior = jax.jit(jax.value_and_grad(lambda natural: log_prior(EVERY.parameters, natural)[0]))
traced_map = jax.jit(lambda free: EVERY.with_log_jacobian(free, EVERY.start))


@settings(derandomize=True, max_examples=25, deadline=None)
@given(arrays(float, len(EVERY.free), elements=st.floats(-1.5, 1.5)))
def test_jacobians_match_differences_on_arrays_and_tracers(free):
    natural, jacobian = EVERY.to_natural(free, EVERY.start)
    moved = [
        [EVERY.to_natural(free + sign * step, EVERY.start)[0] for sign in (1, -1)] for step in 1e-6 * np.eye(len(free))
    ]
    differences = np.array([up - down for up, down in moved]).T / 2e-6
    np.testing.assert_allclose(jacobian, differences, atol=1e-6)
    np.testing.assert_allclose(EVERY.to_free(natural), free, atol=1e-9)
    for same, log_jacobian in (EVERY.with_log_jacobian(free, EVERY.start), traced_map(free)):
        np.testing.assert_allclose(same, natural, atol=1e-12)
        assert log_jacobian == pytest.approx(np.linalg.slogdet(differences[EVERY.free])[1], abs=1e-5)
    with np.errstate(all="ignore"):
        value, gradient = log_prior(EVERY.parameters, natural)
    traced_value, traced_gradient = traced_prior(natural)
    assert traced_value == pytest.approx(value)
    np.testing.assert_allclose(traced_gradient[EVERY.free], gradient[EVERY.free], rtol=1e-6, atol=1e-8)


def test_lkj_is_a_density_with_beta_margins():
    pair, triple = parameters("C ~ LKJ(2, 3)"), parameters("C ~ LKJ(3, 1)")
    value = log_prior(pair, np.array([1, 0.3, 1]))[0]
    assert value == pytest.approx(stats.beta(3, 3, loc=-1, scale=2).logpdf(0.3))
    # The 3 by 3 correlation matrices have the volume π² / 2.
    assert log_prior(triple, np.array([1, 0.3, 1, 0.1, -0.2, 1]))[0] == pytest.approx(-np.log(np.pi**2 / 2))
    assert integrate.quad(lambda r: np.exp(log_prior(pair, np.array([1, r, 1]))[0]), -1, 1)[0] == pytest.approx(1)


@pytest.mark.parametrize(
    ("line", "element", "law"),
    [
        ("C ~ LKJ(4, 2)", 8, stats.beta(3, 3, loc=-1, scale=2)),
        ("Ω ~ InverseWishart(6, [2 0.5; 0.5 1])", 0, stats.invgamma(2.5, scale=1)),
        ("x ~ Constrained(Cauchy(0, 2); lower = 0)", 0, stats.halfcauchy(scale=2)),
        ("x ~ Uniform(1, 3)", 0, stats.uniform(1, 2)),
        ("x ∈ PDiagDomain(2; prior = InverseGamma(3, 2))", 1, stats.invgamma(3, scale=2)),
        ("x ~ Constrained(MvNormal([0, 1], [1 0.5; 0.5 2]); lower = [0, -Inf])", 0, stats.halfnorm()),
        ("nn ∈ MLPDomain(1, (1, identity); reg = L2(2))", 0, stats.norm(0, 0.5)),
    ],
)
def test_draws_from_priors(line, element, law):
    with np.errstate(all="ignore"):
        draws = drawn_from_prior(parameters(line)[0], 2000, np.random.default_rng(0))
    assert stats.kstest(draws[:, element], law.cdf).pvalue > 0.001


EVERYTHING = """
@param begin
    tvcl ~ LogNormal(1, 0.5)
    tvv  ~ LogNormal(3, 0.5)
    power ~ Normal(0.75, 0.3)
    tlag ~ LogNormal(-1, 0.3)
    Ω ~ InverseWishart(6, 0.3 * I(2))
    ω ~ Gamma(4, 0.05)
    σ ~ Gamma(4, 0.05)
    nn ∈ MLPDomain(1, 2, (1, identity); prior = Normal(0, 1))
end
@random begin
    η ~ MvNormal(Ω)
    κ ~ Normal(0, ω) | OCC
end
@covariates WT
@pre begin
    CL = tvcl * (WT / 70)^power * exp(η[1] + κ)
    Vc = tvv * exp(η[2]) + power
end
@dosecontrol lags = (Depot = tlag,)
@dynamics begin
    Depot' = -Depot
    Central' = Depot - CL / Vc * Central * (1 + 0.1 * nn(Central / 100)[1])
end
@derived begin
    conc ~ censored(Normal(Central / Vc, σ); lower = 2)
    ill ~ Bernoulli(logistic(Central / Vc - tvv / 10))
end
"""


@pytest.mark.slow
def test_the_log_posterior_has_its_gradient_and_its_value_with_every_feature():
    rows = {"TIME": [0, 2, 9, 12, 15, 30], "AMT": [100, 0, 0, 80, 0, 0], "OCC": [1, 1, 1, 2, 2, 2]}
    rows |= {"SS": [1, 0, 0, 0, 0, 0], "II": [12, 0, 0, 0, 0, 0], "RATE": [0, 0, 0, 40, 0, 0]}
    rows |= {"conc": [None, 5, 3, None, 5.5, 2], "ill": [None, 1, 0, None, 1, 0]}
    table = pd.concat(pd.DataFrame(rows | {"ID": weight, "WT": weight}) for weight in (55, 90))
    model = pkdsl.compile(EVERYTHING)
    runner = Runner(model.checked, model._read(table, "required"), "observations", SolverSettings(1e-10, 1e-12))
    problem = Problem(runner, Domains(model.checked.parameters).start)
    density, rng = Density(problem, Walked(problem), np.zeros(len(problem.origin.free), bool)), np.random.default_rng(1)
    density.expand_about(problem.origin, np.zeros((2, problem.effects)))
    whitening, u = (
        density.unwhitened(problem.origin.free, np.full(density.count, 0.2)),
        rng.standard_normal(density.size),
    )
    value, gradient = density.gradient(u, whitening)
    steps = 1e-5 * np.eye(density.size)
    differences = [
        (density.gradient(u + h, whitening)[0] - density.gradient(u - h, whitening)[0]) / 2e-5 for h in steps
    ]
    np.testing.assert_allclose(gradient, differences, rtol=1e-4, atol=1e-4)

    mapped = jax.jit(lambda position: density.at(position, density.data)[1])
    position, free = density.position(u, whitening), problem.domains.free

    def flat(position):
        natural, effects = mapped(position)
        return np.r_[natural[free], effects.ravel()]

    natural, effects = map(np.asarray, mapped(position))
    point = problem.at(position[: density.count])
    expected = (
        log_prior(problem.domains.parameters, natural)[0]
        - problem.measure(point, problem.everyone, effects, 1).loss.sum()
    )
    expected += stats.multivariate_normal(cov=point.covariance).logpdf(effects).sum()
    expected += np.linalg.slogdet([(flat(position + h) - flat(position - h)) / 2e-5 for h in steps])[1]
    assert value == pytest.approx(expected, abs=1e-4)
