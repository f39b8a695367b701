"""Inputs, thresholds and small states that a solver can skip or lose, against formulas and SciPy."""

import numpy as np
import pandas as pd
import pytest
from engine.checks import Derivatives, assert_derivatives, declare_parameters, design, simulate_y
from scipy import integrate, optimize, special, stats

import pkdsl

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
ORAL = "Depot' = -Depot\nCentral' = Depot - 0.1 * Central"
SOLVER_PATHS = pytest.mark.parametrize("options", ["", "@options checklinear = false"], ids=["exact", "ode"])


def compute_concentration(t):
    """Of `ORAL` after 100 units, in a volume of 10. The peak is 7.743 at t = 2.558."""
    return 10 / 0.9 * (np.exp(-0.1 * t) - np.exp(-t))


def find_time_above(threshold):
    rise, fall = (
        optimize.brentq(lambda t: compute_concentration(t) - threshold, *ends) for ends in ((0, 2.558), (2.558, 900))
    )
    return fall - rise


@pytest.mark.parametrize(
    ("condition", "hours_per_day"),
    [
        ("8 < mod(t, 24) < 12", 4),
        ("mod(t, 24) >= 20", 4),
        ("abs(mod(t, 24) - 10) < 2", 4),
        ("(mod(t, 24) - 10)^2 < 1e-4", 0.02),
        ("sin(2 * pi * t / 24) > 0.5", 8),
        ("cos(2 * pi * (t - 5) / 24) > 0.9999", 24 * np.arccos(0.9999) / np.pi),
        ("floor(t) - 24 * floor(t / 24) == 7", 1),
        ("exp(-(mod(t, 24) - 16)^2) > 0.5", 2 * np.sqrt(np.log(2))),
    ],
)
def test_daily_window_acts_every_day(condition, hours_per_day):
    days = np.array([1, 2, 4, 7])
    text = f"@dynamics A' = -0.005 * A - ifelse({condition}, 0.3, 0) * A\n@derived y = A"
    expected = 100 * np.exp(-0.12 * days - 0.3 * hours_per_day * days)
    np.testing.assert_allclose(simulate_y(text, design(24 * days, AMT=100)), expected, rtol=2e-5)


@pytest.mark.parametrize("condition", ["abs(t - 52) < 2", "(t - 52)^2 < 4", "(t - 50) * (54 - t) > 0", "50 < tad < 54"])
def test_single_window_is_found_before_a_late_sample(condition):
    text = f"@dynamics A' = -ifelse({condition}, 0.3, 0) * A\n@derived y = A"
    np.testing.assert_allclose(simulate_y(text, design([8760], AMT=100)), 100 * np.exp(-1.2), rtol=1e-5)


def test_fit_recovers_the_rate_beside_a_daily_window():
    text = """
    @param begin
        k ∈ RealDomain(lower = 0, init = 0.005)
        σ ∈ RealDomain(lower = 0, init = 0.05)
    end
    @dynamics A' = -k * A - ifelse(8 < mod(t, 24) < 12, 0.3, 0) * A
    @derived y ~ LogNormal(log(A), σ)
    """
    t = 24.0 * np.arange(1, 8)
    log_values = np.log(100) - 0.055 * t + np.random.default_rng(0).normal(0, 0.05, len(t))
    fit = pkdsl.compile(text).fit(design(t, AMT=100).assign(DV=np.r_[np.nan, np.exp(log_values)]))
    least_squares = t @ (np.log(100) - 0.05 * t - log_values) / (t @ t)
    assert fit.converged
    np.testing.assert_allclose(fit.estimates["k"], least_squares, rtol=1e-3)


@SOLVER_PATHS
@pytest.mark.parametrize("threshold", [1e-6, 2, 7.5, 7.7])
def test_time_above_threshold_matches_the_roots(options, threshold):
    text = f"{options}\n@dynamics begin\n{ORAL}\nAbove' = Central / 10 > {threshold} ? 1 : 0\nend\n@derived y = Above"
    actual = [simulate_y(text, design([end], AMT=100))[0] for end in (168, 2000)]
    np.testing.assert_allclose(actual, find_time_above(threshold), rtol=1e-4)


def test_exposure_above_threshold_is_independent_of_the_window():
    model = pkdsl.compile(f"@dynamics begin\n{ORAL}\nend\n@derived above = Central / 10 > 7.7")
    for window in ("0:24", "0:2000"):
        exposure = model.simulate(dose="amt=100", exposure="above", window=window)
        np.testing.assert_allclose(exposure.AUC, find_time_above(7.7), rtol=1e-6)
        assert exposure.CMAX.tolist() == [1]


@SOLVER_PATHS
@pytest.mark.parametrize(
    ("expression", "function"),
    [
        ("logistic(200 * (cp - 7.7))", lambda c: special.expit(200 * (c - 7.7))),
        ("cp^200 / (7.7^200 + cp^200)", lambda c: c**200 / (7.7**200 + c**200)),
        ("exp(-((cp - 0.5) / 0.01)^2)", lambda c: np.exp(-(((c - 0.5) / 0.01) ** 2))),
        ("cp^8 / (1e-32 + cp^8) / (1 + (cp / 2e-4)^8)", lambda c: c**8 / (1e-32 + c**8) / (1 + (c / 2e-4) ** 8)),
        ("max(cp - 7.7, 0)^1.5", lambda c: np.maximum(c - 7.7, 0) ** 1.5),
    ],
)
def test_steep_function_of_a_state_is_resolved(options, expression, function):
    text = f"{options}\n@vars cp = Central / 10\n@dynamics begin\n{ORAL}\nA' = {expression}\nend\n@derived y = A"
    t = np.r_[0, np.geomspace(1e-7, 300, 400_000)]
    expected = integrate.trapezoid(function(compute_concentration(t)), t)
    np.testing.assert_allclose(simulate_y(text, design([2000], AMT=100)), expected, rtol=1e-4)


@pytest.mark.parametrize("rate", [1, 4, 1000])
def test_short_lived_dose_acts_before_a_late_sample(rate):
    text = f"""
    @init Tumor = 100
    @dynamics begin
        Depot' = -{2 * rate} * Depot
        Central' = {2 * rate} * Depot - {rate} * Central
        Tumor' = 0.0001 * Tumor - {0.005 * rate} * Central * Tumor
    end
    @derived y = Tumor
    """
    for times in ([2016], [24, 2016], [8760]):
        expected = 100 * np.exp(0.0001 * times[-1] - 0.5)
        np.testing.assert_allclose(simulate_y(text, design(times, AMT=100))[-1], expected, rtol=1e-5)


def test_transient_after_a_covariate_change_is_resolved():
    text = """
    @covariates K
    @dynamics begin
        Depot' = -2 * K * Depot
        Central' = 2 * K * Depot - K * Central
        Effect' = Central^2
    end
    @derived y = Effect
    """
    data = pd.DataFrame({"TIME": [0, 1000, 9000], "AMT": [1, 0, 0], "K": [0, 5, 5]})
    np.testing.assert_allclose(simulate_y(text, data), [0, 1 / 15], rtol=1e-5)


def test_narrow_transit_input_arrives():
    text = "@dosecontrol transit = (X = (2000, 300),)\n@dynamics X' = -1e-4 * X\n@derived y = X"
    arrival = stats.gamma(2001, scale=300 / 2001)
    expected = 100 * arrival.expect(lambda s: np.exp(-1e-4 * (5000 - s)), lb=200, ub=400)
    np.testing.assert_allclose(simulate_y(text, design([5000], AMT=100)), expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("expression", "function"),
    [
        ("20 * exp(-(t - 16)^2)", lambda t: 20 * np.exp(-((t - 16) ** 2))),
        ("20 * exp(-((t - 16) / 0.01)^2)", lambda t: 20 * np.exp(-(((t - 16) / 0.01) ** 2))),
        ("2 / (1 + ((t - 16) / 0.02)^4)", lambda t: 2 / (1 + ((t - 16) / 0.02) ** 4)),
        ("tanh(30 * (t - 15)) - tanh(30 * (t - 16))", lambda t: np.tanh(30 * (t - 15)) - np.tanh(30 * (t - 16))),
        ("5 * sin(t / 10)^2000", lambda t: 5 * np.sin(t / 10) ** 2000),
        ("1 / (1 + (15 / t)^99) / (1 + (t / 16)^99)", lambda t: 1 / (1 + (15 / t) ** 99) / (1 + (t / 16) ** 99)),
    ],
)
def test_smooth_pulse_into_a_system_at_rest(expression, function):
    text = f"@init A = 10\n@dynamics A' = 1 + {expression} - 0.1 * A\n@derived y = A"
    t = np.linspace(1, 24, 200_000)
    expected = 10 + integrate.trapezoid(function(t) * np.exp(-0.1 * (24 - t)), t)
    np.testing.assert_allclose(simulate_y(text, design([24])), expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("activation", "weights", "area"),
    [
        ("tanh", "W1 = [40, 40, 1], b1 = [-600, -640, 0], W2 = [1, -1, 0]", 2),
        ("relu", "W1 = [1, 1, 1], b1 = [-15, -16, -17], W2 = [1, -2, 1]", 1),
    ],
)
def test_pulse_from_a_network(activation, weights, area):
    text = f"@param nn ∈ MLPDomain(1, 3, (1, identity); act = {activation}, init = ({weights}, b2 = 0))\n"
    text += "@dynamics A' = nn(t)[1]\n@derived y = A"
    np.testing.assert_allclose(simulate_y(text, design([1000])), area, rtol=1e-5)


@pytest.mark.parametrize("solver", ["auto", "Kvaerno5"])
@pytest.mark.parametrize(("kill_rate", "times"), [(2.2, [48, 96, 120]), (3, [48, 168]), (15, [60, 900, 1000])])
def test_regrowing_state_keeps_its_relative_accuracy(solver, kill_rate, times):
    text = (
        declare_parameters(kill=kill_rate)
        + """
    @init N = 1e6
    @dynamics begin
        C' = -0.1 * C
        N' = 0.5 * N * (1 - N / 1e9) - kill * C / (10 + C) * N
    end
    @derived y = N
    """
    )

    def compute_log_rate(t, log_count):
        return 0.5 * (1 - np.exp(log_count) / 1e9) - kill_rate / (1 + 0.05 * np.exp(0.1 * t))

    solution = integrate.solve_ivp(compute_log_rate, (0, 1000), [np.log(1e6)], t_eval=times, rtol=1e-12, max_step=1)
    actual = simulate_y(text, design(times, AMT=200, CMT="C"), solver=solver)
    np.testing.assert_allclose(actual, np.exp(solution.y[0]), rtol=1e-4)


@pytest.mark.parametrize("unit", [1, 1e-13, 1e-25])
def test_saturable_washout_keeps_its_relative_accuracy(unit):
    text = declare_parameters(unit=unit) + "@dynamics X' = -20 * unit * X / (20 * unit + X)\n@derived y = X / unit"
    t = np.array([1, 20, 90, 300])
    expected = 20 * special.wrightomega(np.log(5) + 5 - t)
    np.testing.assert_allclose(simulate_y(text, design(t, AMT=100 * unit)), expected, rtol=1e-4)


def test_chain_restarts_after_a_complete_washout():
    chain = "\n".join(f"X{i}' = 2 * (X{i - 1} - X{i})" for i in range(1, 12))
    text = f"@options checklinear = false\n@dynamics begin\nX0' = -2 * X0\n{chain}\nend\n@derived y = X11"
    actual = simulate_y(text, design([5, 205, 405], AMT=1, II=200, ADDL=2))
    np.testing.assert_allclose(actual, stats.poisson.pmf(11, 10), rtol=1e-4)


@pytest.mark.parametrize(
    ("rate", "expected"),
    [("X > 0 ? -2 : 0", [6, 0]), ("-3 * max(X, 0)^(2 / 3)", [1, 0]), ("-sqrt(X)", [(8**0.5 - 0.5) ** 2, 0])],
)
def test_depleted_state_stays_at_zero(rate, expected):
    actual = simulate_y(f"@dynamics X' = {rate}\n@derived y = X", design([1, 50], AMT=8))
    np.testing.assert_allclose(actual, expected, rtol=1e-5)


@pytest.mark.parametrize("rate", ["max(R - 37.3, 0)", "R - 37.3", "R > 37.3 ? R - 37.3 : 0", "max(log(R / 37.3), 0)"])
def test_rounding_noise_at_baseline_does_not_stall_the_solver(rate):
    text = f"""
    @init R = 37.3
    @dynamics begin
        C' = -0.5 * C
        R' = 0.3 * 37.3 * (1 + C / (1 + C)) - 0.3 * R
        E' = ({rate}) - E
    end
    @derived y = E
    """
    np.testing.assert_allclose(simulate_y(text, design([3000], AMT=10)), 0, atol=1e-4)


def test_derivatives_of_a_daily_window():
    text = declare_parameters(start=8, width=4, k=0.3)
    text += "@dynamics A' = -ifelse(start < mod(t, 24) < start + width, k, 0) * A\n@derived y = log(A)"
    value, first, second = Derivatives(text, design([168], AMT=1))(np.array([8.0, 4.0, 0.3]))
    np.testing.assert_allclose(value, -8.4, rtol=1e-5)
    np.testing.assert_allclose(first[0], [0, -2.1, -28], atol=1e-4)
    np.testing.assert_allclose(second[0], [[0, 0, 0], [0, 0, -7], [0, -7, 0]], atol=1e-3)


@pytest.mark.parametrize("condition", ["t < ts", "t <= ts", "t / 24 < ts / 24"])
def test_switch_at_the_time_of_a_record_has_its_derivative(condition):
    text = declare_parameters(ts=1) + f"@dynamics X' = {condition} ? 1 : 0\n@derived y = X"
    times = np.round(np.cumsum(np.linspace(0.1, 2.3, 23)), 1)
    engine = Derivatives(text, design(times, AMT=1, II=0.7, ADDL=50))
    derivatives = [engine(np.array([switch]))[1][-1, 0] for switch in times[:-1]]
    np.testing.assert_allclose(derivatives, 1, rtol=1e-6)


@pytest.mark.parametrize(
    ("starts", "equation", "dose"),
    [
        ({"level": 7.5, "k": 0.1}, "A' = Central / 10 > level", 100),
        ({"level": 16, "k": 0.1}, "A' = exp(-(t - level)^2) - 1e-3 * A", 100),
        ({"level": 2.2, "k": 0.1}, "A' = (0.5 - level * Central / (10 + Central)) * A", 200),
    ],
)
def test_derivatives_with_one_late_sample(starts, equation, dose):
    text = declare_parameters(**starts) + f"@dynamics begin\n{ORAL.replace('0.1', 'k')}\n{equation}\nend\n"
    _, first, _ = assert_derivatives(text + "@init A = 1\n@derived y = log(A)", design([120], AMT=dose), 1e-4)
    assert abs(first[0, 0]) > 1e-4


@pytest.mark.parametrize("switch_time", [5, 24])
def test_coincident_switches_keep_their_own_derivatives(switch_time):
    text = declare_parameters(t1=switch_time, t2=switch_time)
    text += "@dynamics X' = -(0.1 * (t > t1) + 0.3 * (t > t2) + 0.05 * (mod(t, 24) < 4)) * X\n@derived y = X"
    engine = Derivatives(text, design([24, 30], AMT=100))
    value, first, second = (part[-1] for part in engine(engine.start))
    np.testing.assert_allclose(value, 100 * np.exp(-0.4 * (31 - switch_time)), rtol=1e-5)
    np.testing.assert_allclose(first / value, [0.1, 0.3], rtol=1e-5)
    np.testing.assert_allclose(second / value, np.outer([0.1, 0.3], [0.1, 0.3]), rtol=1e-4)


@pytest.mark.parametrize(
    ("rate", "area"),
    [
        ("600 * (t / 0.1) / (1 + t / 0.1)^4", 10),
        ("100 * t / (1 + t)^8", 100 / 42),
        ("60 * (A / 1e-10)^2 / (1 + A / 1e-10)^4", 10),
        ("60 * (A / 1e-15)^2 / (1 + A / 1e-15)^4", 10),
    ],
)
def test_rational_pulse_acts_before_a_late_sample(rate, area):
    text = f"@init X = 100\n@dynamics begin\nA' = -A\nX' = {rate}\nend\n@derived y = X"
    np.testing.assert_allclose(simulate_y(text, design([8760], AMT=100)), 100 + area, rtol=1e-5)


def test_tiny_state_can_become_negative():
    np.testing.assert_allclose(simulate_y("@dynamics X' = -1e-20 * (1 + t)\n@derived y = X", design([4])), -1.2e-19)


def test_exposure_finds_the_highest_of_several_peaks():
    model = pkdsl.compile("@dynamics begin\nA' = -3 * A + 0.05 * B\nB' = 2 * A - 0.05 * B\nend\n@derived y = A")
    dose = "amt=100, duration=0.5, ii=4, addl=5; time=24, amt=120, duration=0.5"
    exposure = model.simulate(dose=dose, exposure="y", window="0:336")
    np.testing.assert_allclose(exposure.CMAX, model.simulate(dose=dose, times=[24.5]).y, rtol=1e-5)
    np.testing.assert_allclose(exposure.TMAX, 24.5, atol=1e-4)


def test_exposure_finds_a_narrow_peak_beside_a_broad_one():
    model = pkdsl.compile("@dynamics A' = -0.1 * A\n@derived y = A + 200 * exp(-((t - 100) / 0.2)^2)")
    exposure = model.simulate(dose="amt=100", exposure="y", window="0:168")
    np.testing.assert_allclose(exposure.CMAX, 200 + 100 * np.exp(-10), rtol=1e-6)
