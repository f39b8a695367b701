"""Steady-state records, against explicit dose trains and formulas."""

import numpy as np
import pandas as pd
import pytest
from engine.checks import Derivatives, assert_derivatives, declare_parameters, design, simulate_y
from hypothesis import given, settings
from hypothesis import strategies as st

import pkdsl

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
SATURABLE = "@dynamics A' = -20 * A / (50 + A)\n@derived y = A"
CIRCADIAN = "0.03 * (1 + 0.5 * cos(2 * pi * (t - 4) / 24))"


def assert_matches_train(text, interval, dose_count=300, amount=100, start=0.0):
    """Compare SS=1 at `start` with `dose_count` explicit earlier doses at their real times. Return the values."""
    times = start + interval * np.array([0.25, 0.99])
    steady = design(times, TIME=start, AMT=amount, II=interval, SS=1)
    train = design(times, TIME=start - dose_count * interval, AMT=amount, II=interval, ADDL=dose_count)
    text = "@options t0 = :first\n" + text
    actual = simulate_y(text, steady)
    np.testing.assert_allclose(actual, simulate_y(text, train, rtol=1e-9), rtol=2e-5)
    return actual


def test_circadian_clearance_with_half_its_period():
    text = f"@dynamics A' = -{CIRCADIAN} * A\n@derived y = A"
    dose_times = -12.0 * np.arange(200)
    phases = 2 * np.pi * (np.r_[11.9, dose_times] - 4) / 24
    exponents = 0.03 * (11.9 - dose_times + 6 / np.pi * (np.sin(phases[0]) - np.sin(phases[1:])))
    actual = simulate_y(text, design([11.9], AMT=100, II=12, SS=1))
    np.testing.assert_allclose(actual, 100 * np.exp(-exponents).sum(), rtol=1e-5)


@pytest.mark.parametrize(
    ("rate", "interval"),
    [
        (CIRCADIAN, 7),
        (CIRCADIAN, 7.123),
        ("0.03 * (1 + 0.5 * sin(t))", 12),
        ("(0.01 + 0.3 * (100 < mod(t, 168) < 104))", 12),
        ("(t < 30 ? 0.01 : 0.05)", 12),
        ("0.03 * exp(1e-4 * t)", 12),
        ("0.03 * (1 + exp(-tad))", 12),
    ],
)
def test_time_dependent_equations_match_the_train(rate, interval):
    assert_matches_train(f"@dynamics A' = -{rate} * A\n@derived y = A", interval, start=53)


@pytest.mark.parametrize(
    "control",
    ["bioav = mod(t, 24) < 12 ? 1 : 0.5", "lags = 15 + 2 * cos(2 * pi * t / 24)", "lags = mod(t, 24) < 12 ? 30 : 1"],
)
def test_time_dependent_dose_controls_match_the_train(control):
    assert_matches_train(f"@dosecontrol {control}\n@dynamics A' = -0.05 * A\n@derived y = A", 12)


def test_hazard_of_time_does_not_prevent_a_steady_state():
    text = "@dynamics begin\nA' = -20 * A / (50 + A)\nHazard' = sqrt(t) * A\nend\n@derived y = A"
    data = design([5], AMT=100, II=12, SS=1)
    np.testing.assert_allclose(simulate_y(text, data), simulate_y(SATURABLE, data), rtol=1e-5)


@pytest.mark.parametrize("initial", [1, 1e-12, 500])
def test_logistic_growth_leaves_the_unstable_fixed_point(initial):
    text = f"@init R = {initial}\n@dynamics begin\nA' = -0.1 * A\n"
    text += "R' = 0.02 * R * (1 - R / 100) - 0.0001 * A * R\nend\n@derived y = R"
    np.testing.assert_allclose(assert_matches_train(text, 24)[0], 78.62, rtol=1e-4)


@pytest.mark.parametrize(("initial", "level"), [(25, 10), (38, 10), (44, 100), (60, 100), (300, 100)])
def test_bistable_system_reaches_the_attractor_of_its_initial_state(initial, level):
    text = f"@init R = {initial}\n@dynamics begin\nA' = -0.1 * A\n"
    text += "R' = -1e-6 * (R - 10) * (R - 40) * (R - 100) - 1e-6 * A * R\nend\n@derived y = R"
    np.testing.assert_allclose(assert_matches_train(text, 24, 1500), level, rtol=0.05)


@pytest.mark.parametrize(("initial", "kill_rate"), [(0, 0), (50, 0.002)])
def test_absent_or_eradicated_population_is_zero(initial, kill_rate):
    text = f"@init R = {initial}\n@dynamics begin\nA' = -0.1 * A\n"
    text += f"R' = 0.02 * R * (1 - R / 100) - {kill_rate} * A * R\nend\n@derived y = R"
    assert simulate_y(text, design([6, 5000], AMT=100, II=24, SS=1)).tolist() == [0, 0]


def test_limit_that_depends_on_the_path():
    text = "@init W = 1\n@dynamics begin\nA' = -(0.1 + 0.01 * D) * A\nW' = -0.01 * W\nD' = 0.001 * W * A\nend\n"
    assert_matches_train(text + "@derived y = A", 12)


def test_conserved_total_keeps_its_derivative():
    text = declare_parameters(total=5, kon=0.01) + "@init R = total\n@dynamics begin\nL' = -0.1 * L\n"
    text += "R' = 0.2 * P - kon * L * R\nP' = kon * L * R - 0.2 * P\nend\n@derived y = P"
    value, first, _ = assert_derivatives(text, design([3], AMT=100, II=12, SS=1), 1e-4)
    np.testing.assert_allclose(first[:, 0], value / 5, rtol=1e-5)


@pytest.mark.parametrize("period", ["24", "period"])
@pytest.mark.slow
def test_derivatives_with_a_rhythm(period):
    text = declare_parameters(k=0.03, period=24, lag=13)
    text += f"@dosecontrol lags = lag\n@dynamics A' = -k * (1 + 0.5 * cos(2 * pi * t / {period})) * A\n@derived y = A"
    actual = Derivatives(text, design([3], AMT=100, II=12, SS=1))
    expected = Derivatives(text, design([3], TIME=-1200, AMT=100, II=12, ADDL=100), rtol=1e-9)
    for found, reference in zip(actual(actual.start), expected(actual.start), strict=True):
        np.testing.assert_allclose(found, reference, rtol=1e-4, atol=1e-6 * np.abs(reference).max())


@pytest.mark.parametrize(
    ("dynamics", "reason"),
    [
        ("A' = -0.01 * (1 + 0.01 * t) * A", "the equations depend on t"),
        ("A' = -0.1 * sqrt(t) * A", "the equations depend on t"),
        ("A' = 0.01 * A * (1 + A / (1 + A))", "a state grows without bound"),
        (
            "begin\nA' = -A\nX' = 1 + 1e-3 * A + X^2 * Y - 4 * X\nY' = 3 * X - X^2 * Y\nend",
            "the states did not converge",
        ),
    ],
)
def test_missing_steady_state_names_its_reason(dynamics, reason):
    with pytest.raises(pkdsl.SolveError, match=f"no steady state( was found)?: {reason}"):
        simulate_y(f"@dynamics {dynamics}\n@derived y = A", design([1], AMT=100, II=12, SS=1))


def test_two_trains_with_saturable_elimination_equal_one():
    data = pd.DataFrame({"TIME": [0, 12, 23.9], "AMT": [200, 200, 0], "II": [24, 24, 0], "SS": [1, 2, 0]})
    rows = pkdsl.compile(SATURABLE).simulate(data)
    np.testing.assert_allclose(rows.y, simulate_y(SATURABLE, design([11.9], AMT=200, II=12, SS=1)), rtol=1e-5)
    np.testing.assert_allclose(rows.y, 164.73, rtol=1e-4)


SUPERPOSED = pkdsl.compile("""
@options t0 = :first
@dosecontrol lags = (Depot = 7.3,)
@dynamics begin
    Depot' = -0.8 * Depot
    A' = 0.8 * Depot - 0.1 * (1 + 0.3 * exp(-tad)) * A - 20 * A / (50 + A)
end
@derived y = A
""")


@st.composite
def generate_superposed_records(draw):
    """Return dose records at distinct times. All three trains and the plain infusion keep one compiled kernel."""
    times = np.cumsum([draw(st.sampled_from([0.7, 5.1, 26.3])) for _ in range(4)])
    codes = [draw(st.sampled_from([1, 2])), *draw(st.permutations([0, 2])), 2]
    records = []
    for time, code in zip(times, codes, strict=True):
        record = {"TIME": time, "EVID": 1, "SS": code, "AMT": 60, "RATE": 4, "CMT": "A", "II": 0}
        if code:
            record["II"] = draw(st.sampled_from([6, 8, 24]))
            record |= draw(st.sampled_from([{}, {"RATE": 0}, {"RATE": 0, "CMT": "Depot"}]))
        records.append(record)
    return records


@given(generate_superposed_records())
@settings(max_examples=20)
@pytest.mark.slow
def test_superposed_trains_match_explicit_doses(records):
    samples = [{"TIME": records[-1]["TIME"] + delay, "EVID": 0} for delay in (0.3, 9.9)]
    explicit = [
        record | {"TIME": record["TIME"] - k * record["II"], "SS": 0, "II": 0}
        for record in records
        for k in range(600 // record["II"] if record["SS"] else 1)
    ]
    expected = SUPERPOSED.simulate(pd.DataFrame(explicit + samples).sort_values("TIME"), rtol=1e-9).y
    np.testing.assert_allclose(SUPERPOSED.simulate(pd.DataFrame(records + samples)).y, expected, rtol=2e-5)


@pytest.mark.parametrize("infusion_first", [True, False])
def test_constant_infusion_superposed_with_a_train(infusion_first):
    infusion_end, last_dose = (0, 30) if infusion_first else (30, 0)
    steady = [
        {"TIME": infusion_end, "EVID": 1, "AMT": 0, "RATE": 5, "SS": 2 - infusion_first},
        {"TIME": last_dose, "EVID": 1, "AMT": 100, "II": 12, "SS": 1 + infusion_first},
    ]
    explicit = [
        {"TIME": infusion_end - 1000, "EVID": 1, "AMT": 5000, "RATE": 5},
        {"TIME": last_dose - 1200, "EVID": 1, "AMT": 100, "II": 12, "ADDL": 100},
    ]
    actual, expected = (
        simulate_y(SATURABLE, pd.DataFrame([*doses, {"TIME": 33, "EVID": 0}]).sort_values("TIME"))
        for doses in (steady, explicit)
    )
    np.testing.assert_allclose(actual, expected, rtol=2e-5)


def test_replay_leaves_earlier_rows_and_accumulators_unchanged():
    text = "@covariates W\n@dynamics begin\nA' = -W * A / (50 + A)\nArea' = A\nend\n"
    model = pkdsl.compile(text + "@derived begin\ny = A\narea = Area\nend")
    data = pd.DataFrame(
        {
            "TIME": [0, 5, 12, 12, 12, 20],
            "AMT": [100, 0, 0, 100, 0, 0],
            "II": [24, 0, 0, 24, 0, 0],
            "SS": [1, 0, 0, 2, 0, 0],
            "W": [20, 30, 30, 20, 20, 20],
        }
    )
    rows = model.simulate(data)
    np.testing.assert_allclose(rows[["y", "area"]][:2], model.simulate(data[:3])[["y", "area"]], rtol=1e-5)
    assert rows.area[2] == rows.area[1]
    joint = data.assign(II=[12, 0, 0, 0, 0, 0], SS=[1, 0, 0, 0, 0, 0])
    np.testing.assert_allclose(rows.y[2:], model.simulate(joint).y[2:], rtol=2e-5)


def test_derivatives_of_superposed_trains():
    text = declare_parameters(vm=20, km=50, lag=13) + "@dosecontrol lags = lag\n"
    data = pd.DataFrame({"TIME": [0, 8, 15], "AMT": [100, 70, 0], "II": [24, 12, 0], "SS": [1, 2, 0]})
    assert_derivatives(text + "@dynamics A' = -vm * A / (km + A)\n@derived y = A", data, 1e-4)


def test_trains_without_a_common_period_are_rejected():
    data = pd.DataFrame({"TIME": [0, 8, 15], "AMT": [100, 70, 0], "II": [24, 12.0071, 0], "SS": [1, 2, 0]})
    with pytest.raises(pkdsl.DataError, match=r"ID 1: SS=2 combines dose trains with II = 24, 12\.0071"):
        simulate_y(SATURABLE, data)


@pytest.mark.parametrize("earlier", [{"EVID": 0}, {"EVID": 3}, {"EVID": 1, "AMT": 50}])
def test_superposed_record_at_the_time_of_the_first_record_doses_once(earlier):
    sample = {"TIME": 3, "EVID": 0}
    steady = [{"TIME": 0, **earlier}, {"TIME": 0, "EVID": 1, "AMT": 100, "II": 12, "SS": 2}, sample]
    train = {"TIME": -1200, "EVID": 1, "AMT": 100, "II": 12, "ADDL": 99}
    explicit = [train, {"TIME": 0, "EVID": 1, "AMT": 100 + earlier.get("AMT", 0)}, sample]
    actual, expected = (simulate_y(SATURABLE, pd.DataFrame(records))[-1] for records in (steady, explicit))
    np.testing.assert_allclose(actual, expected, rtol=2e-5)


def test_replay_ignores_the_covariates_of_discarded_records():
    text = "@covariates K\n@dynamics A' = -K * A / (200 + A)\n@derived y = A"
    data = pd.DataFrame(
        {
            "TIME": [0, 100, 101, 104],
            "EVID": [1, 1, 1, 0],
            "AMT": [10, 0, 100, 0],
            "RATE": [0, 5, 0, 0],
            "II": [0, 0, 12, 0],
            "SS": [0, 1, 2, 0],
        }
    )
    expected = simulate_y(text, data.assign(K=30))
    np.testing.assert_allclose(simulate_y(text, data.assign(K=[5, 30, 30, 30])), expected, rtol=1e-5)


@pytest.mark.parametrize("start", [600, 6000])
def test_steady_state_includes_a_lasting_change_long_before_it(start):
    text = "@init Enzyme = 1\n@dynamics begin\nA' = -0.1 * Enzyme * A\nEnzyme' = 0 < t < 200 ? 0.005 : 0\nend\n"
    actual = simulate_y(text + "@derived y = A", design([start + 11], TIME=start, AMT=100, II=12, SS=1))
    np.testing.assert_allclose(actual, 100 * np.exp(-2.2) / -np.expm1(-2.4), rtol=1e-5)


def test_constant_infusion_with_a_rhythm_in_seconds():
    text = "@options t0 = :first\n@dynamics A' = -1e-5 * (1 + 0.5 * cos(2 * pi * t / 86400)) * A\n@derived y = A"
    expected = simulate_y(text, design([100], TIME=-3e6, AMT=3e6, RATE=1), rtol=1e-9)
    np.testing.assert_allclose(simulate_y(text, design([100], AMT=0, RATE=1, SS=1)), expected, rtol=2e-5)


@pytest.mark.parametrize("rtol", [1e-6, 1e-10])
def test_linear_conserved_pair_has_a_steady_state(rtol):
    text = declare_parameters(on=1) + "@init R = 5\n@dynamics begin\nA' = -0.1 * A\n"
    model = pkdsl.compile(text + "R' = 0.37 * P - on * R\nP' = on * R - 0.37 * P\nend\n@derived y = P")
    for on in np.linspace(0.1, 2, 9):
        rows = model.simulate(design([3], AMT=100, II=12, SS=1), params={"on": on}, rtol=rtol)
        np.testing.assert_allclose(rows.y, 5 * on / (on + 0.37), rtol=1e-5)
