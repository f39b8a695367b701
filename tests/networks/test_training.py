"""Fits of networks recover the function that made the data, by every method."""

import numpy as np
import pandas as pd
import pytest

import pkdsl

COVARIATE = """
@param begin
    {clearance}
    v ∈ RealDomain(lower = 0, init = 20); Ω ∈ PDiagDomain([0.04]); σ ∈ RealDomain(lower = 0, init = 0.1)
end
@random η ~ MvNormal(Ω)
@covariates AGE
@pre begin
    CL = {typical} * exp(η[1]); Vc = v
end
@dynamics Central1
@derived y ~ LogNormal(log(Central / Vc), σ)
"""
NEURAL = COVARIATE.format(clearance="nn ∈ MLPDomain(1, 3, (1, identity))", typical="exp(nn(AGE)[1])")
LINEAR = (
    "@param nn ∈ MLPDomain(2, (1, identity, false); reg = {})\n@covariates A B\n@derived y ~ Normal(nn(A, B)[1], 1)"
)


def maturation(age):
    return 1 + 4 * age**3 / (50**3 + age**3)


def trial(subjects, seed):
    truth = pkdsl.compile(COVARIATE.format(clearance="", typical="(1 + 4 * AGE^3 / (50^3 + AGE^3))"))
    people = {"AGE": np.linspace(20, 120, subjects)}
    return truth.simulate(dose="amt=100", covariates=people, times=[1, 4, 10], as_data=True, seed=seed)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["pooled", "fo", "foce", "focei", "laplace", "agq", "saem", "adam"])
def test_every_method_learns_a_covariate_s_effect(method):
    fit, ages = pkdsl.compile(NEURAL).fit(trial(150, 0), method=method), np.linspace(30, 110, 9)
    assert fit.converged
    assert not fit.warnings
    np.testing.assert_allclose(np.exp(fit.network()(ages)), maturation(ages), rtol=0.15)
    assert abs(fit.estimates["v"] - 20) < 3.5 * fit.standard_errors["v"]


def test_standard_errors_allow_for_the_weights():
    """A linear network is a regression, whose errors are known without it."""
    data = trial(60, 1)
    neural = pkdsl.compile(NEURAL.replace("1, 3, (", "1, (")).fit(data, se="hessian")
    slope = "b ∈ VectorDomain(init = [0.01, 0.1])"
    plain = pkdsl.compile(COVARIATE.format(clearance=slope, typical="exp(b[1] * AGE + b[2])")).fit(data, se="hessian")
    assert neural.ofv == pytest.approx(plain.ofv, abs=0.01)
    np.testing.assert_allclose(neural.estimates["nn"], plain.estimates["b"], atol=2e-3)
    np.testing.assert_allclose(neural.parameters.se, plain.parameters.se[2:], rtol=0.03)


@pytest.mark.parametrize(("method", "options"), [("pooled", {}), ("adam", {"batch_size": 10, "learning_rate": 0.02})])
def test_a_penalised_linear_network_is_ridge_regression(method, options):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((40, 2))
    y = x @ [1, -2] + rng.standard_normal(40)
    text = LINEAR.format("L2(5)")
    fit = pkdsl.compile(text).fit({"ID": range(40), "A": x[:, 0], "B": x[:, 1], "DV": y}, method=method, **options)
    np.testing.assert_allclose(fit.estimates["nn"], np.linalg.solve(x.T @ x + 10 * np.eye(2), x.T @ y), atol=0.03)


def test_l1_drops_an_input_that_does_not_matter():
    x = np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]] * 5, float)
    text = LINEAR.format("L1(4)")
    fit = pkdsl.compile(text).fit({"A": x[:, 0], "B": x[:, 1], "DV": x @ [1, 0.1]}, se=False)
    np.testing.assert_allclose(fit.estimates["nn"], [0.8, 0], atol=5e-3)  # each shrunk by 4 / 20


@pytest.fixture(scope="module")
def validated():
    model = pkdsl.compile(NEURAL.replace("1, 3, (", "1, 12, ("))
    return model.fit(trial(15, 2), starts=3, validation=trial(40, 3), jitter=0.2)


@pytest.mark.slow
def test_validation_keeps_the_best_iterate_of_the_best_start(validated):
    history = validated.history
    assert validated.validation["loglikelihood"] == pytest.approx(history.VALIDATION.max(), abs=0.05)
    assert validated.validation["loglikelihood"] == pytest.approx(
        validated.predict(trial(40, 3)).attrs["loglikelihood"], abs=1e-3
    )
    assert validated.ofv > history.OFV.min() + 1
    first = history[history.ITERATION == 0]
    assert first.v.nunique() == 3
    assert (np.abs(first.v / 20 - 1) <= 0.2).all()


def test_a_run_with_a_network_comes_back(validated, tmp_path):
    validated.save(tmp_path / "run")
    opened = pkdsl.load_run(tmp_path / "run")
    assert opened.network()(50.0) == validated.network()(50.0)
    assert opened.network().weights["W1"].shape == (12, 1)
    again = opened.model.fit(trial(15, 2), params=tmp_path / "run", fix="nn")
    assert again.estimates["nn"] == validated.estimates["nn"]
    assert len(opened.simulate(replicates=3, uncertainty=True)) == 135
    (axes,) = opened.plot_network().axes
    assert (axes.get_xlabel(), len(axes.lines)) == ("AGE", 4)
    opened.report(tmp_path / "report.html", replicates=50)
    assert "Network nn" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_the_seed_decides_the_weights():
    fits = [
        pkdsl.compile(NEURAL).fit(trial(15, 2), max_iterations=3, se=False, seed=s, threads=n)
        for s, n in ((1, 1), (1, 2), (2, 1))
    ]
    assert fits[0].estimates == fits[1].estimates != fits[2].estimates


@pytest.mark.parametrize("method", ["focei", "saem", "adam"])
def test_validation_without_a_network(examples, method):
    data = pd.read_csv(examples / "theophylline.csv")
    fit = pkdsl.load(examples / "theophylline.pkm").fit(
        data.query("ID < 8"), validation=data.query("ID >= 8"), method=method
    )
    assert fit.validation["loglikelihood"] >= fit.history.VALIDATION.max() - 0.05


@pytest.mark.slow
def test_the_tutorial_s_models_run_unchanged(reference):
    friberg, ude = (pkdsl.load(reference.parent / "sources" / f"tutorial-{name}.pkm") for name in ("friberg", "ude"))
    trial = friberg.simulate(dose="amt=1100*ID", subjects=8, times="0:24:72, 120:96:600", as_data=True)
    fit = ude.fit(trial, starts=3)
    assert fit.converged
    assert fit.loglikelihood > friberg.fit(trial, evaluate=True, se=False).loglikelihood
