"""NONMEM's predictions for each kind of dosing record, through every way of solving."""

import pandas as pd
import pytest
from engine.oracle import Dose, Pk, solve

import pkdsl

MODEL = """
@covariates LAGT BIOAV DUR2 RAT2
@pre begin
    Ka = 1.5
    CL = 1.1
    Vc = 20
end
@dosecontrol begin
    lags = (Central = LAGT,)
    bioav = (Central = BIOAV,)
    rate = (Central = RAT2,)
    duration = (Central = DUR2,)
end
@dynamics Depots1Central1
@derived prediction = 1000 * Central / Vc
"""
PATHS = pytest.mark.parametrize("options", ["", "@options checklinear = false"], ids=["exact", "ode"])
# NONMEM's own results do not conserve mass where the lag is longer than the interval.
UNUSABLE = [409, 410, 411, 415, 509, 510, 610, 709, 809, 825, 909, 1009]

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def solved(options):
    return "ODE solver" if options else "exact"


def predicted_and_expected(folder, text):
    data, expected = (
        pd.read_csv(folder / name, na_values=".").rename(columns=str.upper) for name in ("data.csv", "expected.csv")
    )
    expected = expected[data.EVID.isin([0, 2])].reset_index(drop=True)
    return data, pkdsl.compile(text).simulate(folder / "data.csv").prediction, expected


@PATHS
def test_dosing(reference, agree, options):
    _, predicted, expected = predicted_and_expected(reference / "events/dosing", MODEL + options)
    assert expected.ID.nunique() == 29
    agree.close("dosing", f"29 dosing scenarios, {solved(options)}", predicted, expected.CP, rtol=2e-4, atol=1e-12)


@pytest.mark.slow
@PATHS
def test_steady_state_with_lags(reference, agree, options):
    data, predicted, expected = predicted_and_expected(reference / "events/steady_state_lag", MODEL + options)
    usable = ~expected.ID.isin(UNUSABLE)
    assert expected.ID[usable].nunique() == 16
    case = f"16 steady states with a lag, {solved(options)}"
    agree.close("dosing", case, predicted[usable], expected.CP[usable], rtol=2e-4, atol=1e-12)
    superposed = []
    for subject in UNUSABLE:
        records = [
            row.TIME if row.EVID == 0 else
            Dose(row.TIME, row.AMT, row.CMT - 1, row.RATE, row.II, row.ADDL, row.SS, row.EVID == 4,
                 row.LAGT, row.BIOAV, row.RAT2, row.DUR2)
            for row in data[subject == data.ID].itertuples()
        ]  # fmt: skip
        superposed.extend(solve(Pk(ka=1.5, k=1.1 / 20), records)[:, 1] * 1000 / 20)
    ours = pd.concat([predicted[subject == expected.ID] for subject in UNUSABLE])
    case = f"12 steady states with a long lag, {solved(options)}"
    agree.close("independent", case, ours, superposed, rtol=2e-5, atol=1e-9)


@PATHS
def test_time_varying_covariate(reference, agree, options):
    text = f"""
    @options begin
        interpolation = :next
        {options.removeprefix("@options")}
    end
    @covariates WT
    @pre begin
        Ka = 1.5
        CL = 1.1 * (WT / 70)^0.75
        Vc = 20
    end
    @dynamics Depots1Central1
    @derived prediction = 1000 * Central / Vc
    """
    _, predicted, expected = predicted_and_expected(reference / "events/time_varying_covariate", text)
    agree.close("dosing", f"a covariate that changes, {solved(options)}", predicted, expected.CP, rtol=2e-4)


def test_time_in_the_equations(reference, agree):
    text = """
    @covariates DOSE
    @init Size = 70
    @dynamics Size' = (0.6 - 0.4 * exp(-0.8 * t) * log(DOSE)) * Size
    @derived prediction = Size
    """
    _, predicted, expected = predicted_and_expected(reference / "events/explicit_time_ode", text)
    agree.close("dosing", "time in the equations", predicted, expected.Y, rtol=2e-4)


def test_other_event_records(reference, agree):
    text = """
    @options interpolation = :next
    @covariates EXPO
    @dynamics R' = 0.25 * (6 * exp(-0.15 * t) + 8 * EXPO / (2 + EXPO) - R)
    @derived prediction = R
    """
    _, predicted, expected = predicted_and_expected(reference / "events/other_event_records", text)
    agree.close("dosing", "EVID 2 and MDV 1", predicted, expected.PRED, rtol=2e-5)
