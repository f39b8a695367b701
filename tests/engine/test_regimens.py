"""Random regimens that cross the dosing features."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from engine.oracle import Dose, Pk, solve, table
from hypothesis import given, settings
from hypothesis import strategies as st

import pkdsl

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

TEXT = """
@param begin
    ka ∈ RealDomain(lower = 0, init = 1.3)
    k ∈ RealDomain(lower = 0, init = 0.4)
end
@covariates LAG BIOAV RAT DUR
@dosecontrol begin
    lags = (Central = LAG,)
    bioav = (Central = BIOAV,)
    rate = (Central = RAT,)
    duration = (Central = DUR,)
end
@vars out = k * Central SATURABLE
@dynamics begin
    Depot' = -ka * Depot
    Central' = ka * Depot - out
    Gone' = out
end
"""
LINEAR = TEXT.replace("SATURABLE", "")
# An infusion into the depot is too long a path for the closed form once `Gone` is counted.
MODELS = {
    "closed form": pkdsl.compile(LINEAR.replace("Gone' = out", "Gone' = 0")),
    "matrix": pkdsl.compile(LINEAR),
    "ode": pkdsl.compile(LINEAR + "@options checklinear = false"),
}
SATURABLE = pkdsl.compile(TEXT.replace("SATURABLE", "+ 20 * Central / (15 + Central)"))
# A second subject who uses every feature, so that all regimens share one compiled kernel.
EVERY_FEATURE = table(
    [
        Dose(0, 1, 0, 1, 5, ss=1, reset=True),
        Dose(1, 1, 1, 1, lag=1, bioav=2, modelled_rate=2, modelled_duration=2),
        2.0,
    ],
    2,
)


def run(model, records, **params):
    data = pd.concat([table(records), EVERY_FEATURE])
    rows = model.simulate(data, params=params, variables=["Depot", "Central", "Gone"], rtol=1e-8)
    return rows.loc[rows.ID == 1, ["Depot", "Central", "Gone"]].to_numpy()


def halves(low, high):
    """On a coarse grid, so that events often coincide."""
    return st.integers(2 * low, 2 * high).map(lambda n: n / 2)


@st.composite
def regimens(draw, steady=(0, 0, 1, 2), resets=True):
    records, time = [], 0.0
    for _ in range(draw(st.integers(1, 4))):
        state, ss, addl = draw(st.integers(0, 1)), draw(st.sampled_from(steady)), draw(st.integers(0, 3))
        reset = resets and draw(st.integers(0, 4)) == 0
        time = draw(halves(0, 3)) if reset else time
        dose = Dose(
            time, draw(st.sampled_from([30, 100])), state,
            draw(st.sampled_from([0, 0, 10, 40, -1, -2][: 4 + 2 * state])),
            draw(halves(3, 8)) if ss or addl else 0, addl, ss, reset,
            draw(st.just(0) | halves(0, 9)), draw(st.sampled_from([1, 0.6])), draw(halves(5, 20)), draw(halves(1, 9)),
        )  # fmt: skip
        records.append(replace(dose, amt=0, rate=7, ii=0, addl=0) if ss == 1 and draw(st.integers(0, 3)) == 0 else dose)
        for gap in draw(st.lists(halves(0, 6), min_size=1, max_size=4)):
            records.append(time := time + gap)
        time += draw(halves(0, 2))
    return records


def close(actual, expected, tolerance=1e-6):
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


@given(regimens(), st.sampled_from([1.3, 0.4, 0.4 + 1e-9, 0.401]))
@settings(max_examples=60)
@pytest.mark.slow
def test_every_path_agrees_with_scipy(records, ka):
    expected = solve(Pk(ka, 0.4), records)[:, :2]
    for model in MODELS.values():
        close(run(model, records, ka=ka)[:, :2], expected)


@given(regimens(steady=(0, 1)))
@settings(max_examples=30)
def test_a_saturable_model_agrees_with_scipy(records):
    close(run(SATURABLE, records)[:, :2], solve(Pk(1.3, 0.4, 20, 15), records)[:, :2], 1e-5)


@given(regimens(steady=(0,), resets=False), st.sampled_from(list(MODELS)))
def test_linear_models_superpose(records, path):
    alone = [[r for r in records if r is dose or not isinstance(r, Dose)] for dose in records if isinstance(dose, Dose)]
    close(run(MODELS[path], records), sum(run(MODELS[path], own) for own in alone))


@given(regimens(steady=(0,), resets=False), st.sampled_from([MODELS["matrix"], MODELS["ode"], SATURABLE]))
def test_mass_balances(records, model):
    given_in_all = sum(r.input(0)[3] * (r.addl + 1) for r in records if isinstance(r, Dose))
    close(run(model, [*records, records[-1] + 80])[-1].sum(), given_in_all)


@given(regimens(), st.sampled_from([*MODELS.values(), SATURABLE]), st.data())
def test_an_extra_observation_changes_nothing(records, model, data):
    samples = [i for i, r in enumerate(records) if not isinstance(r, Dose)]
    chosen = data.draw(st.sampled_from(range(len(samples))))
    before = records[samples[chosen] - 1]
    before = before.time if isinstance(before, Dose) else before
    extra = before + data.draw(st.sampled_from([0, 0.3, 1])) * (records[samples[chosen]] - before)
    more = [*records[: samples[chosen]], extra, *records[samples[chosen] :]]
    close(np.delete(run(model, more), chosen, axis=0), run(model, records))


@given(regimens(steady=(0,), resets=False), st.sampled_from([*MODELS.values(), SATURABLE]))
def test_addl_equals_the_doses_written_out(records, model):
    doses = [r for r in records if isinstance(r, Dose)]
    plain = [replace(r, addl=0) if isinstance(r, Dose) else r for r in records]
    plain += [replace(d, time=d.time + k * d.ii, addl=0) for d in doses for k in range(1, d.addl + 1)]
    close(run(model, records), run(model, sorted(plain, key=lambda r: r.time if isinstance(r, Dose) else r)))
