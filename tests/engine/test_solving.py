"""Features beyond plain dosing, each against a formula or SciPy."""

import numpy as np
import pandas as pd
import pytest
from engine.checks import design, simulate_y
from scipy import integrate, linalg, stats

import pkdsl
from pkdsl.engine.tableaux import from_diffrax, method_named

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
TIMES = np.array([0.3, 0.9, 1.7, 3.1, 6.3, 12.7, 23.9])


def linear_model(matrix):
    rows = [f"X{i}' = " + " + ".join(f"({a}) * X{j}" for j, a in enumerate(row) if a) for i, row in enumerate(matrix)]
    return "@dynamics begin\n" + "\n".join(rows) + f"\nend\n@derived y = X{len(matrix) - 1}"


@pytest.mark.parametrize(
    ("matrix", "way"),
    [
        ([[-1.2, 0, 0], [1.2, -0.5, 0.1], [0, 0.3, -0.1]], "closed_form"),
        ([[-1.0, 0.2, 0.03], [0.5, -0.2, 0], [0.1, 0, -0.03]], "closed_form"),
        ([[-0.7, 0, 0], [0.7, -0.7, 0], [0, 0.7, -0.7]], "closed_form"),
        ([[0.1, 0], [1, 0.05]], "closed_form"),
        ([[-0.1, 1], [-1, -0.1]], "closed_form"),  # oscillates, so the formula must hand over
        ([[-1.1, 0, 1], [1, -1, 0], [0, 1, -1]], "closed_form"),  # a cycle, likewise
        ([[-300, 0, 0, 0], [300, -2, 0, 0], [0, 2, -1, 0], [0, 0, 1, -0.01]], "matrix_exponential"),
    ],
)
def test_linear_systems_match_the_matrix_exponential(matrix, way):
    model = pkdsl.compile(linear_model(matrix))
    assert len(model.show()["states"][way]) == len(matrix)
    expected = [100 * linalg.expm(np.array(matrix) * t)[-1, 0] for t in TIMES]
    np.testing.assert_allclose(model.simulate(design(TIMES, AMT=100)).y, expected, rtol=1e-10)


def test_peripheral_compartments_without_flow_drop_out():
    text = "@covariates Q1 Q2\n@pre begin\nCL = 2; Vc = 10; Vp1 = 5; Vp2 = 7\nend\n"
    text += "@dynamics Central1Periph2\n@derived y = Central"
    np.testing.assert_allclose(simulate_y(text, design(TIMES, AMT=100).assign(Q1=0, Q2=0)), 100 * np.exp(-0.2 * TIMES))


def test_a_washout_keeps_its_relative_accuracy():
    y = simulate_y("@dynamics X' = -2 * X\n@derived y = X", design([100], AMT=1, RATE=0.3))
    np.testing.assert_allclose(y, 0.15 * -np.expm1(-2 / 0.3) * np.exp(-2 * (100 - 1 / 0.3)))


@pytest.mark.parametrize("unit", [1e-12, 1, 1e9])
def test_the_unit_of_amounts_does_not_matter(unit):
    text = f"@dynamics X' = -8 * {unit} * X / (20 * {unit} + X)\n@derived y = X / {unit}"
    expected = integrate.solve_ivp(lambda t, x: -8 * x / (20 + x), (0, 24), [100], t_eval=TIMES, rtol=1e-11).y[0]
    np.testing.assert_allclose(simulate_y(text, design(TIMES, AMT=100 * unit)), expected, rtol=1e-4)


@pytest.mark.parametrize(
    ("interpolation", "area"), [("previous", [1, 2, 8, 11]), ("next", [3, 6, 16, 21]), ("linear", [1.5, 4, 12, 17])]
)
def test_interpolations(interpolation, area):
    text = f"@options interpolation = :{interpolation}\n@covariates W\n@dynamics X' = W\n@derived y = X"
    data = pd.DataFrame({"TIME": [0, 2, 4, 5], "W": [1, 3, 5, 5], "EVID": 2})
    np.testing.assert_allclose(simulate_y(text, data, times=[1, 2, 4, 5]), [*area[:3], area[2] + 5])


def test_a_dose_takes_its_controls_from_its_own_record():
    text = "@covariates F\n@dosecontrol begin\nbioav = F\nlags = 3\nend\n@dynamics X' = 0\n@derived y = X"
    data = pd.DataFrame({"TIME": [0, 1, 20], "AMT": [10, 0, 0], "II": 2, "ADDL": [1, 0, 0], "F": [0.5, 9, 9]})
    np.testing.assert_allclose(simulate_y(text, data), [0, 10])


def test_time_after_dose_and_dose():
    text = "@dosecontrol lags = 1\n@dynamics X' = dose * tad\n@derived begin\ny = X\na = tad\nb = dose\nend"
    data = pd.DataFrame({"TIME": [1, 2, 3, 6, 7], "AMT": [0, 5, 0, 0, 0], "II": 4, "ADDL": [0, 1, 0, 0, 0]})
    rows = pkdsl.compile(text).simulate(data)
    assert (rows.a.tolist(), rows.b.tolist()) == ([0, 1, 4, 1], [0, 5, 5, 5])
    np.testing.assert_allclose(rows.y, [0, 2.5 + 5, 40 + 5, 42.5 + 10])


def test_one_dose_routed_to_two_states():
    text = """
    @dosecontrol begin
        route = (1 => (A, B), 2 => B)
        bioav = (A = 0.3, B = 0.7)
        lags = (B = 2,)
        duration = (A = 4,)
    end
    @dynamics begin
        A' = 0
        B' = 0
    end
    @derived y = 1000 * A + B
    """
    data = pd.DataFrame({"TIME": [0, 1, 3, 4, 9], "AMT": [100, 0, 0, 10, 0], "ADM": [1, None, None, 2, None]})
    np.testing.assert_allclose(simulate_y(text, data), [7500, 22570, 30077])


def test_a_row_that_is_dose_and_observation_sees_its_dose():
    data = pd.DataFrame({"TIME": [0, 1], "AMT": [10, 10], "DV": [9.0, 14.0]})
    text = "@data dose_rows = :observe\n@dynamics X' = -X\n@derived begin\ny = X\nc ~ Normal(X, 1)\nend"
    np.testing.assert_allclose(simulate_y(text, data), [10, 10 + 10 / np.e])


@pytest.mark.parametrize(("options", "first"), [("", 2), ("@options t0 = :first", 0)])
def test_a_reset_restores_init(options, first):
    data = pd.DataFrame({"TIME": [2, 3, 0, 1], "EVID": [0, 0, 3, 0]})
    text = f"{options}\n@init X = 5\n@dynamics X' = 1\n@derived y = X"
    np.testing.assert_allclose(simulate_y(text, data), [5 + first, 6 + first, 6])


@pytest.mark.parametrize("dose", [{"ADDL": 5}, {"SS": 1}])
def test_overlapping_transits_all_arrive(dose):
    text = "@dosecontrol transit = (X = (2.6, 5),)\n@dynamics X' = -0.3 * X\n@derived y = X"
    arrival = stats.gamma(3.6, scale=5 / 3.6).pdf

    def single(t):
        return integrate.quad(lambda s: 100 * arrival(s) * np.exp(-0.3 * (t - s)), 0, t, limit=200)[0] if t > 0 else 0

    doses = 3 * (np.arange(6) if "ADDL" in dose else -np.arange(30))
    expected = [sum(single(t - given) for given in doses) for t in TIMES]
    np.testing.assert_allclose(simulate_y(text, design(TIMES, AMT=100, II=3, **dose)), expected, rtol=2e-5)


TURNOVER = """
@init R = 50
@dynamics begin
    C' = -0.2 * C
    R' = 0.5 * (1 - C / (30 + C)) - 0.01 * R
    Area' = C
end
@derived begin
    y = R
    area = Area
end
"""


def test_a_slow_response_reaches_steady_state_beside_an_accumulator():
    model = pkdsl.compile(TURNOVER)
    steady = model.simulate(design([0.5, 12], AMT=100, II=12, SS=1))
    dosed = model.simulate(design([3600.5, 3612], AMT=100, II=12, ADDL=300))
    np.testing.assert_allclose(steady.y, dosed.y, rtol=1e-5)
    np.testing.assert_allclose(steady.area[1], 100 / 0.2)


def test_a_second_steady_state_does_not_double_a_baseline():
    text = "@init X = 10\n@dynamics X' = 1 - 0.1 * X\n@derived y = X"
    data = pd.DataFrame({"TIME": [0, 8, 9], "AMT": [50, 20, 0], "II": [24, 24, 0], "SS": [1, 2, 0]})
    np.testing.assert_allclose(
        simulate_y(text, data), 10 + (50 * np.exp(-0.9) + 20 * np.exp(-0.1)) / (1 - np.exp(-2.4))
    )


@pytest.mark.parametrize("rate", ["-4 * X / (10 + X)", "0.01 * X", "0"])
def test_no_steady_state_gets_a_message(rate):
    with pytest.raises(pkdsl.SolveError, match=r"ID 1 \(row 1\): the dosing has no steady state"):
        simulate_y(f"@dynamics X' = {rate}\n@derived y = X", design([1], AMT=100, II=24, SS=1))


def test_a_steady_state_close_to_saturation():
    text = "@dynamics X' = -4.3 * X / (10 + X)\n@derived y = X"
    # Over one interval: 10 ln(peak / trough) + 100 = 4.3 · 24.
    np.testing.assert_allclose(simulate_y(text, design([24], AMT=100, II=24, SS=1)), 100 / np.expm1(0.32), rtol=1e-4)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("@dynamics X' = X^2", "a state became infinite"),
        ("@dynamics X' = sqrt(50 - X)", "a state became infinite or undefined"),
        ("@dosecontrol lags = 99 - dose\n@dynamics X' = -X", "lag, bioavailability"),
        ("@dynamics X' = X > 99 ? -1 : 1", "ran out of steps"),
    ],
)
def test_failures_are_named(text, message):
    with pytest.raises(pkdsl.SolveError, match=message):
        simulate_y(text + "\n@derived y = X", design([5], AMT=100), max_steps=2000)


ROBERTSON = """
@param begin
    k1 ∈ RealDomain(lower = 0, init = 0.04)
    k3 ∈ RealDomain(lower = 0, init = 1e4)
    σ ∈ RealDomain(lower = 0, init = 0.02)
end
@init A = 1
@dynamics begin
    A' = -k1 * A + k3 * B * C
    B' = k1 * A - k3 * B * C - 3e7 * B^2
    C' = 3e7 * B^2
end
@derived y ~ LogNormal(log(A), σ)
"""

BINDING = """
@param begin
    tvkel ∈ RealDomain(lower = 0, init = 0.05)
    kint ∈ RealDomain(lower = 0, init = 0.2)
    ω ∈ RealDomain(lower = 0, init = 0.3)
    σ ∈ RealDomain(lower = 0, init = 0.1)
end
@random η ~ Normal(0, ω)
@pre kel = tvkel * exp(η)
@init R = 5
@vars binding := 5000 * L * R - 5000 * P
@dynamics begin
    L' = -kel * L - binding
    R' = 0.5 - 0.1 * R - binding
    P' = binding - kint * P
end
@derived y ~ LogNormal(log(L), σ)
"""


def robertson(t, y):
    a, b, c = y
    return [-0.04 * a + 1e4 * b * c, 0.04 * a - 1e4 * b * c - 3e7 * b**2, 3e7 * b**2]


def binding(t, y):
    bound = 5000 * y[0] * y[1] - 5000 * y[2]
    return [-0.05 * y[0] - bound, 0.5 - 0.1 * y[1] - bound, bound - 0.2 * y[2]]


@pytest.mark.parametrize(
    ("text", "system", "start", "times", "dose", "subjects"),
    [
        (ROBERTSON, robertson, [1, 0, 0], np.geomspace(1e-2, 1e7, 28), {}, 1),
        (BINDING, binding, [30, 5, 0], np.geomspace(0.1, 60, 10), {"AMT": 30}, 12),
    ],
    ids=["Robertson", "target binding"],
)
@pytest.mark.slow
def test_stiff_models_simulate_and_fit_with_default_settings(text, system, start, times, dose, subjects):
    model, data = pkdsl.compile(text), design(times, **dose)
    expected = integrate.solve_ivp(system, (0, times[-1]), start, "Radau", times, rtol=1e-10, atol=1e-14).y[0]
    np.testing.assert_allclose(model.simulate(data, variability=False, residual=False).y, expected, rtol=1e-4)
    truth = {p.name: p.init[0] for p in model.checked.parameters}
    fit = model.fit(
        model.simulate(data, replicates=subjects, as_data=True), params={k: 1.7 * x for k, x in truth.items()}
    )
    assert fit.converged
    assert any("stiff" in note for note in fit.notes)
    for name, value in truth.items():
        assert abs(fit.estimates[name] - value) < 4 * fit.standard_errors[name]


def test_the_default_tableau_is_diffraxs():
    np.testing.assert_equal(vars(method_named("Tsit5")), vars(from_diffrax("Tsit5")))
