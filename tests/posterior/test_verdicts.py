"""A posterior that cannot be trusted says so."""

import numpy as np
import pandas as pd
import pytest

import pkdsl

RNG = np.random.default_rng(0)
X = np.linspace(0.5, 8, 120)
CURVE = pd.DataFrame({"x": X, "y": 3 * X / (2 + X) + 0.1 * RNG.standard_normal(120)})


def fit(parameters, mean, method="nuts", table=CURVE, **options):
    text = f"@param begin\n{parameters}\nσ ~ Uniform(0, 5)\nend\n@covariates x\n@derived y ~ Normal({mean}, σ)"
    return pkdsl.compile(text).fit(table, method=method, **options)


@pytest.mark.slow
def test_a_plateau_beyond_a_sharp_peak_is_improper():
    result = fit("top ∈ RealDomain(init = 2)\nhalf ∈ RealDomain(lower = 0, init = 1)", "top * x / (half + x)")
    assert result.posterior["half"]["rhat"] < 1.01 and result.posterior["half"]["sd"] < 0.2
    assert not result.converged and "improper" in result.warnings[0] and "half" in result.warnings[0]


@pytest.mark.slow
def test_flat_priors_are_named_and_may_be_proper():
    result = fit("a ∈ RealDomain()\nb ∈ RealDomain()", "a + b * x")
    assert result.converged and result.sampling["without_prior"] == ["a", "b"]
    assert result.warnings == ["no prior is given for a, b, so each has a flat one on its own scale"]
    assert result.estimates["b"] == pytest.approx(np.polyfit(X, CURVE.y, 1)[0], abs=0.002)


@pytest.mark.slow
def test_a_mode_that_the_chains_leave_out_is_no_convergence():
    result = fit("a ~ Constrained(LogNormal(0, 1); init = 1.5)", "(4 * log(a))^2", draws=300)
    assert not result.converged and "another mode" in result.warnings[0]


def test_a_network_needs_a_prior():
    with pytest.raises(pkdsl.OptionError, match="improper"):
        fit("nn ∈ MLPDomain(1, 3, (1, identity))", "nn(x)[1]")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "options"), [("nuts", {"draws": 150, "warmup": 150, "chains": 2}), ("vi", {"guide": "full-rank"})]
)
def test_a_network_is_sure_only_near_its_data(method, options):
    result = fit("nn ∈ MLPDomain(1, 4, (1, identity); prior = Normal(0, 1))", "nn(x / 4 - 1)[1]", method, **options)
    rows = result.predict(pd.DataFrame({"x": [2.0, 5.0, -6.0]}))
    np.testing.assert_allclose(rows["IPRED"][:2], [1.5, 15 / 7], atol=0.08)
    assert rows["IPRED_SD"][2] > 3 * rows["IPRED_SD"][1]


def test_too_few_steps_are_no_convergence():
    result = fit("a ∈ RealDomain()\nb ∈ RealDomain()", "a + b * x", "vi", max_iterations=100)
    assert not result.converged and "ELBO" in result.warnings[-1]


@pytest.mark.slow
def test_a_plateau_is_improper_in_a_population_too():
    table = CURVE.assign(ID=np.arange(120) % 6)
    text = """
    @param begin
        top ∈ RealDomain(lower = 0, init = 2)
        half ∈ RealDomain(lower = 0, init = 1)
        ω ∈ RealDomain(lower = 0, init = 0.1)
    end
    @random η ~ Normal(0, ω)
    @covariates x
    @derived y ~ Normal(top * exp(η) * x / (half + x), 0.1)
    """
    result = pkdsl.compile(text).fit(table, method="nuts", draws=100, warmup=100)
    assert not result.converged and "improper" in result.sampling["failures"][0]


def test_a_wild_learning_rate_costs_only_steps():
    usual, wild = (
        fit("a ∈ RealDomain()\nb ∈ RealDomain()", "a + b * x", "vi", learning_rate=rate) for rate in (None, 30)
    )
    assert wild.converged and wild.standard_errors == pytest.approx(usual.standard_errors, rel=0.15)
