"""Passing and sustained excursions, and the glucose example."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import pkdsl

EXAMPLE = Path(__file__).parents[2] / "examples/glucose"
NOISE = pkdsl.compile("@param μ ∈ RealDomain(init = 0)\n@derived y ~ Normal(μ, 1)")


def test_sides_and_kinds():
    y = np.zeros(60)
    y[3], y[10:12], y[40:52] = -3, 3, 2
    rows = NOISE.predict(pd.DataFrame({"TIME": np.arange(60), "y": y}))
    assert rows["OUTSIDE"].tolist() == np.sign(y).tolist()
    assert rows["EXCURSION"][y != 0].tolist() == ["passing"] * 3 + ["sustained"] * 12
    assert [(run["start"], run["end"], run["above"]) for run in rows.attrs["sustained"]] == [(40, 51, 12)]
    assert not NOISE.predict(pd.DataFrame({"TIME": np.arange(60), "y": y}), sustained=48).attrs["sustained"]


def test_the_right_model_is_seldom_accused():
    table = pd.DataFrame({"ID": np.repeat(range(300), 200), "y": np.random.default_rng(0).standard_normal(60_000)})
    assert len(NOISE.predict(table).attrs["sustained"]) <= 9


def test_a_sensors_correlated_errors_are_allowed_for():
    noise = np.convolve(np.random.default_rng(0).standard_normal(12_011), np.ones(12), "valid") / 12**0.5
    table = pd.DataFrame({"TIME": np.arange(12_000), "y": noise})
    assert NOISE.predict(table[6000:]).attrs["sustained"]
    fit = NOISE.fit(table[:6000])
    assert not fit.predict(table[6000:]).attrs["sustained"]
    assert fit.predict(table[6000:].assign(y=noise[6000:] + 1.5 * (np.arange(6000) > 5000))).attrs["sustained"]


def test_moments_of_a_new_observation_and_censored_rows():
    model = pkdsl.compile(
        "@param μ ∈ RealDomain(init = 0)\n@covariates low\n@derived y ~ censored(LogNormal(μ, 0.5); lower = low)"
    )
    rows = model.predict(pd.DataFrame({"low": [1e-9, 0.6, 0.3, 5], "y": [1, 0, 0, 0]}))
    law = stats.lognorm(0.5)
    assert rows.loc[0, ["NEW_MEAN", "NEW_SD", "IPRED_SD"]].tolist() == pytest.approx(
        [law.mean(), law.std(), 0], rel=1e-4
    )
    assert rows["OUTSIDE"].tolist() == [0, 0, -1, 0]


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE)
    import run

    return run


def test_features_use_the_past_alone_and_span_no_gap(example):
    exports = example.read_exports(EXAMPLE / "data")
    whole, now = example.features(exports), pd.Timestamp("2024-03-15 13:20")
    early = example.features({name: table[table["time"] <= now] for name, table in exports.items()})
    pd.testing.assert_frame_equal(early[example.NAMES], whole[example.NAMES][: len(early)])
    gap = pd.Timestamp("2024-03-14")
    exports["glucose"].loc[exports["glucose"]["time"] < gap, "amount"] += 50
    after = whole["clock"] > gap
    pd.testing.assert_frame_equal(example.features(exports)[after], whole[after])
    assert whole.loc[~after, "later"].tail(6).isna().all()


def test_exports_as_people_save_them(example, tmp_path):
    shutil.copytree(EXAMPLE / "data", tmp_path, dirs_exist_ok=True)
    for path in tmp_path.iterdir():
        table = pd.read_csv(path, parse_dates=["time"])
        table = table.assign(glucose=table["glucose"] / 18.016) if "glucose" in table else table
        table[::-1].to_csv(path, sep=";", decimal=",", date_format="%d.%m.%Y %H:%M", index=False, encoding="utf-8-sig")
    theirs, clean = (example.features(example.read_exports(folder)) for folder in (tmp_path, EXAMPLE / "data"))
    pd.testing.assert_frame_equal(theirs, clean, check_dtype=False)
    for path in tmp_path.iterdir():
        path.write_text("time,carb dose value\n01/02/2024 10:00,5\n")
    with pytest.raises(example.ExportError, match="day first"):
        example.read_exports(tmp_path)


@pytest.mark.slow
def test_resistance_is_sustained_and_a_late_bolus_is_not(example):
    train, test = example.split(example.features(example.read_exports(EXAMPLE / "data")), 7)
    rows = example.forecast("student", train, test)[1]
    day = rows["clock"].dt.day
    late = rows[(day == 26) & (rows["clock"].dt.hour >= 19)]
    assert (late["EXCURSION"] == "passing").sum() > 15 and "sustained" not in set(
        rows["EXCURSION"][(day > 1) & (day < 28)]
    )
    assert (rows["EXCURSION"][day >= 29] == "sustained").mean() > 0.3


def test_forecasts_that_share_an_effect_are_no_run():
    model = pkdsl.compile("@param μ ∈ RealDomain(init = 0)\n@random η ~ Normal(0, 1)\n@derived y ~ Normal(μ + η, 0.2)")
    table = pd.DataFrame({"ID": np.repeat([1, 2], 12), "TIME": np.tile(range(12), 2), "y": np.repeat([2.3, 6], 12)})
    assert model.predict(table, until=0)["EXCURSION"].tolist() == ["undecided"] * 12 + ["sustained"] * 12
