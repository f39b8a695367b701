"""A network's values, derivatives and starting weights, against numpy, SciPy and finite differences."""

import jax
import numpy as np
import pandas as pd
import pytest
from engine.checks import central
from estimate.test_gradients import assert_gradient
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats
from scipy.integrate import solve_ivp

import pkdsl

ACTIVATIONS = {
    "tanh": np.tanh,
    "relu": lambda x: np.maximum(x, 0),
    "leakyrelu": lambda x: np.maximum(x, 0.01 * x),
    "softplus": lambda x: np.log1p(np.exp(x)),
    "sigmoid": special.expit,
    "swish": lambda x: x * special.expit(x),
    "elu": lambda x: np.where(x > 0, x, np.expm1(x)),
    "identity": lambda x: x,
}


def perceptron(layers, weights, x):
    weights = list(weights)
    for units, activation, bias in layers:
        matrix = np.reshape([weights.pop(0) for _ in range(units * len(x))], (units, -1))
        x = ACTIVATIONS[activation](matrix @ x + ([weights.pop(0) for _ in range(units)] if bias else 0))
    assert not weights
    return x


def start_of(model, name="nn"):
    return np.array(next(p.init for p in model.checked.parameters if p.name == name))


@settings(max_examples=15)
@given(
    st.lists(st.tuples(st.integers(1, 4), st.sampled_from(list(ACTIVATIONS)), st.booleans()), min_size=1, max_size=3)
)
def test_any_architecture(layers):
    written = ", ".join(f"({units}, {activation}, {str(bias).lower()})" for units, activation, bias in layers)
    model = pkdsl.compile(f"@param nn ∈ MLPDomain(2, {written})\n@covariates X\n@derived y = nn([X, 2])")
    weights = np.random.default_rng(0).standard_normal(len(start_of(model)))
    rows = model.simulate({"X": [-0.7]}, params={"nn": weights}).filter(like="y[")
    np.testing.assert_allclose(rows.iloc[0], perceptron(layers, weights, [-0.7, 2]), atol=1e-12)


def test_fix_vary_and_first():
    model = pkdsl.compile("""
        @param nn ∈ MLPDomain(2, 2, (1, identity); init = (W1 = [1 2; 3 4], b1 = [5, 6], W2 = [7, 8], b2 = 9))
        @pre begin
            one = first ∘ fix(vary(nn; W1 = [0 0; 0.5 0], b2 = 1), -0.1)
            all = vary(nn, fill(-1, 9))
        end
        @derived begin
            a = one(-1.5); b = only(all(0.2, -1))
        end""")
    layers, row = [(2, "tanh", True), (1, "identity", True)], model.simulate(times=[0]).iloc[0]
    assert row.a == pytest.approx(perceptron(layers, [1, 2, 3.5, 4, 5, 6, 7, 8, 10], [-0.1, -1.5])[0])
    assert row.b == pytest.approx(perceptron(layers, range(9), [0.2, -1])[0])


KINETICS = """
@param begin
    nn ∈ MLPDomain(2, 3, (2, softplus); act = {activation}, init = (
        W1 = [0.3 0.5; -0.4 0.2; 0.2 -0.3], b1 = [-0.5, 1.1, 0.1], W2 = [0.4 -0.3 0.2; 0.1 0.3 -0.2], b2 = [-0.5, 0.2]))
    size ∈ MLPDomain(1, (1, identity); reg = L2(0.3), prior = Normal(0, 2), init = [0.4, 2.3])
    ka ∈ RealDomain(lower = 0, init = 1); lag ∈ RealDomain(lower = 0, init = 0.3)
    Ω ∈ PDiagDomain([0.1, 0.02]); σ ∈ RealDomain(lower = 0, init = 0.2)
end
@random η ~ MvNormal(Ω)
@covariates WT
@pre begin
    V = exp(size(WT / 70 - 1)[1])
    own = vary(nn; W1 = [η[2] 0; 0 0; 0 0])
end
@dosecontrol lags = (Depot = lag,)
@dynamics begin
    Depot' = -ka * Depot
    Central' = ka * Depot - 0.3 * own(Central / V, η[1])[1] * Central
end
@derived y ~ Normal(Central / V, σ * nn(Central / V, 0)[2])
"""
DESIGN = {"dose": "amt=60, ii=6, addl=1", "covariates": {"WT": [50, 70, 95]}, "times": [1, 3, 8, 14]}


@pytest.mark.parametrize("activation", ["tanh", "relu"])
def test_a_neural_ode_agrees_with_scipy(activation):
    model = pkdsl.compile(KINETICS.format(activation=activation))
    layers, weights = [(3, activation, True), (2, "softplus", True)], start_of(model)
    volume = np.exp(2.3)

    def rate(t, a):
        entering = sum(60 * np.exp(given - t) for given in (0.3, 6.3) if t >= given)
        return entering - 0.3 * perceptron(layers, weights, [a[0] / volume, 0])[0] * a

    expected = solve_ivp(rate, (0, 14), [0.0], t_eval=DESIGN["times"], rtol=1e-11, atol=1e-11, max_step=0.05).y[0]
    rows = model.simulate(**DESIGN, variability=False, residual=False).query("WT == 70")
    np.testing.assert_allclose(rows.y, expected / volume, rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("activation", "method"),
    [*(("tanh", method) for method in ("pooled", "fo", "foce", "focei", "laplace", "agq")), ("relu", "focei")],
)
def test_gradients(activation, method):
    model = pkdsl.compile(KINETICS.format(activation=activation))
    assert_gradient(model, model.simulate(**DESIGN, as_data=True), method)


@pytest.mark.slow
def test_gradients_at_steady_state():
    model = pkdsl.compile(KINETICS.format(activation="tanh"))
    assert_gradient(model, model.simulate(**DESIGN | {"dose": "amt=30, rate=20, ii=15, ss=1"}, as_data=True), "pooled")


@pytest.mark.slow
def test_embedding_and_generated_source():
    model = pkdsl.compile(KINETICS.format(activation="relu"))
    data = model.simulate(**DESIGN, as_data=True)
    functions, weights = model.functions(data, rtol=1e-10), start_of(model)
    loss = jax.jit(lambda weights: functions.loglikelihood({"nn": weights}))
    np.testing.assert_allclose(jax.grad(loss)(weights), central(loss, weights, 1e-4), rtol=1e-5, atol=1e-5)
    with pytest.raises(pkdsl.OptionError, match="first derivatives only"):
        jax.hessian(loss)(weights)

    fit, names = model.fit(data, evaluate=True, se=False), {}
    exec(model.show("jax")["text"], names)
    given = {"nn": fit.network("nn"), "size": fit.network("size"), "ka": 1.0, "WT": 80.0, "η[1]": 0.1, "η[2]": 0.2}
    expected = functions.rhs(0.0, [5.0, 30.0], {}, [0.1, 0.2], {"WT": 80})
    np.testing.assert_allclose(names["rhs"](0.0, np.array([5.0, 30.0]), given), expected)
    assert "nn[1](Central / V, η[1], W1[1,1] + η[2])" in model.show()["text"]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("reg = L2(0.5)", -0.5 * 30),
        ("reg = L1(2; output = false)", -2 * 7),
        ("reg = L2(; bias = false, input = false)", -9),
        ("prior = Normal(0, 2)", stats.norm(0, 2).logpdf([1, -2, 3, 4]).sum()),
    ],
)
def test_penalties(options, expected):
    model = pkdsl.compile(
        f"@param nn ∈ MLPDomain(1, 1, (1, identity); init = [1, -2, 3, 4], {options})\n@derived y ~ Normal(nn(1)[1], 1)"
    )
    assert model.fit({"DV": [1]}, evaluate=True, se=False).log_prior == pytest.approx(expected)


@pytest.mark.slow
@pytest.mark.parametrize("activation", ["relu", "tanh"])
@pytest.mark.parametrize("bias", ["true", "false"])
@given(scale=st.sampled_from([1e-4, 1.0, 1e5]), centre=st.sampled_from([-30, 0, 3]), seed=st.integers(0, 99))
@settings(max_examples=12)
def test_no_unit_starts_idle(activation, bias, scale, centre, seed):
    text = f"@param nn ∈ MLPDomain(2, 12, 12, (1, identity); act = {activation}, bias = {bias})\n@covariates X Z\n"
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"X": scale * (centre + rng.standard_normal(60)), "Z": rng.lognormal(4, 1, 60), "DV": 1.0})
    fit = pkdsl.compile(f"{text}@derived y ~ Normal(nn(X, Z)[1], 1)").fit(data, max_iterations=0, se=False, seed=seed)
    assert fit.network().units.RESPONDING.min() > 0.1


def test_idle_units_are_found():
    weights = [1, 1, 0, -9, 1, 0, 0, 0, 0, 50, 1, 1, 0]
    text = f"@param nn ∈ MLPDomain(1, (2, relu), (2, tanh), (1, identity); init = {weights})"
    fit = pkdsl.compile(f"{text}\n@covariates X\n@derived y ~ Normal(nn(X)[1], 1)").fit(
        {"X": [0.5, 1], "DV": [1, 2]}, evaluate=True, se=False
    )
    assert fit.network().units.STATE.tolist() == ["active", "dead", "active", "saturated"]
    assert any("1 dead and 1 saturated" in note for note in fit.notes)
