"""First and second derivatives, where they are known to go wrong silently."""

import numpy as np
import pandas as pd
import pytest
from engine.checks import Derivatives, assert_derivatives, declare_parameters, design

TIMES = [0.3, 0.9, 1.7, 3.1, 6.3, 12.7, 23.9]
PATHS = pytest.mark.parametrize("options", ["", "@options checklinear = false"], ids=["exact", "ode"])


ORAL = """
@dynamics begin
    Depot' = -ka * Depot
    Central' = ka * Depot - k * Central
end
@derived y = Central
"""


def test_a_system_at_rest_with_no_effect():
    text = (
        declare_parameters(slope=0, kout=0.9)
        + """
    @init R = 100
    @dynamics begin
        C' = -0.2 * C
        R' = kout * 100 * exp(-slope * C) - kout * R
    end
    @derived y = R
    """
    )
    t = np.array([24.0, 40.0])
    value, first, _ = assert_derivatives(text, design(t, AMT=10))
    np.testing.assert_allclose(value, 100)
    np.testing.assert_allclose(first[:, 0], -900 * (np.exp(-0.2 * t) - np.exp(-0.9 * t)) / 0.7, rtol=1e-3)


@pytest.mark.parametrize(
    ("test", "switch"), [("t < ts", 2.5), ("t < ts", 3.1), ("t <= ts", 3.1), ("!(tad >= ts)", 2.5)]
)
def test_a_switch_in_time(test, switch):
    text = declare_parameters(ts=switch, a=0.1, b=0.3) + f"@dynamics X' = -({test} ? a : b) * X\n@derived y = X"
    t = np.array(TIMES)
    value, first, second = Derivatives(text, design(t, AMT=50))(np.array([switch, 0.1, 0.3]))
    exact = 50 * np.exp(-0.1 * np.minimum(t, switch) - 0.3 * np.maximum(t - switch, 0))
    np.testing.assert_allclose(value, exact, rtol=1e-5)
    smooth = t != switch
    np.testing.assert_allclose(first[smooth, 0], (0.2 * exact * (t > switch))[smooth], rtol=1e-5)
    np.testing.assert_allclose(second[smooth, 0, 0], (0.04 * exact * (t > switch))[smooth], rtol=1e-4, atol=1e-7)


@pytest.mark.parametrize(
    "rate",
    [
        "k * max(0, X - level)",
        "k * abs(X - level) * X / 50",
        "(X > level ? k : 0.1) * X",
        "k * X * (mod(t, level / 5) < 2)",
    ],
)
def test_kinks_and_jumps(rate):
    text = declare_parameters(k=0.3, level=21) + f"@dynamics X' = -0.05 * X - {rate}\n@derived y = X"
    *_, second = assert_derivatives(text, design(TIMES, AMT=50), 1e-4)
    assert abs(second[:, 1, 1]).max() > 1e-3


@PATHS
@pytest.mark.parametrize("rate", [0, 40, -1, -2])
@pytest.mark.slow
def test_dose_controls_at_steady_state(options, rate):
    text = (
        declare_parameters(ka=1.1, k=0.15, lag=6.6, f=0.7, d=2.35)
        + ORAL
        + options
        + """
    @dosecontrol begin
        lags = (Depot = lag,)
        bioav = (Depot = f,)
        rate = (Depot = 10 * d,)
        duration = (Depot = d,)
    end
    """
    )
    assert_derivatives(text, design(TIMES, AMT=100, RATE=rate, II=5, ADDL=3, SS=1))


def test_a_nonlinear_steady_state():
    text = declare_parameters(ka=1.1, k=12, km=30, lag=0.5) + ORAL.replace(
        "k * Central", "k * Central / (km + Central)"
    )
    assert_derivatives(text + "@dosecontrol lags = (Depot = lag,)", design(TIMES, AMT=100, II=10, SS=1), 1e-4)


@pytest.mark.parametrize("k", [0.5, 0.5 + 1e-7, 0.503, 0.52, 1e-7])
@pytest.mark.parametrize("rate", [0, 20])
def test_coinciding_rates(k, rate):
    assert_derivatives(declare_parameters(ka=0.5, k=k) + ORAL, design(TIMES, AMT=100, RATE=rate), 2e-5)


def test_three_compartments():
    text = (
        declare_parameters(Ka=1.1, CL=3, Vc=10, Q1=4, Vp1=25, Q2=0.7, Vp2=60)
        + "@dynamics Depots1Central1Periph2\n@derived y = Central"
    )
    assert_derivatives(text, design(TIMES, AMT=100), 1e-6)


def test_the_matrix_exponential():
    chain = "\n".join(f"T{i}' = ktr * (T{i - 1} - T{i})" for i in range(1, 4))
    text = (
        declare_parameters(ktr=1.5, k=0.2, lag=0.2)
        + f"""
    @dosecontrol lags = (T0 = lag,)
    @dynamics begin
        T0' = -ktr * T0
        {chain}
        Central' = ktr * T3 - k * Central
    end
    @derived y = Central
    """
    )
    assert Derivatives(text, design(TIMES, AMT=1)).runner.program.dynamics.matrix
    assert_derivatives(text, design(TIMES, AMT=100, RATE=50), 1e-6)


def test_transit_compartments():
    text = declare_parameters(ka=1.1, k=0.15, n=3.4, mtt=2.5) + ORAL + "@dosecontrol transit = (Depot = (n, mtt),)"
    assert_derivatives(text, design(TIMES, AMT=100, II=3, ADDL=3), 1e-4)


def test_a_power_of_a_concentration_that_starts_at_zero():
    text = declare_parameters(ka=1.1, k=0.15, hill=0.8, lag=0.5) + ORAL.replace(
        "y = Central", "y = Central^hill + sqrt(Central)"
    )
    assert_derivatives(text + "@dosecontrol lags = (Depot = lag,)", design([0, *TIMES], AMT=100))


def test_the_implicit_solver():
    text = declare_parameters(ka=1.1, k=12, km=30) + ORAL.replace("k * Central", "k * Central / (km + Central)")
    assert_derivatives(text, design(TIMES, AMT=100, RATE=40), 1e-4, solver="Kvaerno5")


def test_a_linear_covariate_with_a_lag():
    text = declare_parameters(ka=1.1, k=0.15, lag=0.5) + ORAL.replace("- k *", "- k * W *")
    text += "@covariates W\n@options interpolation = :linear\n@dosecontrol lags = (Depot = lag,)"
    assert_derivatives(text, design(TIMES, AMT=100).assign(W=pd.Series(np.linspace(1, 3, 8)) ** 2))
