"""A joint model through the library and the command line."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import pkdsl
from pkdsl.cli import application

STORED = Path(__file__).parents[1] / "api" / "stored" / "format_2_rbm"
ITEMS = ["insomnia", "dreams", "sleepwalking", "auditory", "visual", "tactile", "mmse"]
QUICK = {"epochs": 150, "weight_decay": 0.03}


@pytest.fixture(scope="module")
def table(examples):
    return pd.read_csv(examples / "proms" / "symptoms.csv")


@pytest.fixture(scope="module")
def model(examples):
    return pkdsl.load(examples / "proms" / "symptoms.pkm")


@pytest.fixture(scope="module")
def fit(model, table):
    return model.fit(table, **QUICK)


def command(*words):
    done = CliRunner().invoke(application(), list(map(str, words)), catch_exceptions=False)
    return done.exit_code, done.stdout, done.stderr


def test_a_run_comes_back_whole_and_a_seed_repeats(model, table, fit, tmp_path):
    again = model.fit(table, **QUICK, threads=1, out=tmp_path / "run")
    opened = pickle.loads(pickle.dumps(pkdsl.load_run(tmp_path / "run")))
    assert (opened.summary(), opened.estimates) == (again.summary(), fit.estimates)
    assert (fit.converged, fit.ofv, fit.loglikelihood, fit.warnings) == (True, None, None, [])
    pd.testing.assert_frame_equal(opened.simulate(until=14, seed=3), fit.simulate(until=14, seed=3))
    pd.testing.assert_frame_equal(model.simulate(table, params=tmp_path / "run"), fit.simulate())
    assert not fit.simulate(until=14, seed=4).equals(fit.simulate(until=14, seed=3))


def test_a_first_visit_gives_trajectories_in_the_tables_layout(fit, table):
    baseline = table[table.DAY == 0]
    trials = fit.simulate(baseline, replicates=3)
    assert list(trials) == [*table, "REP"] and len(trials) == 3 * 3 * 196
    first = trials.query("DAY == 0 and REP == 2").drop(columns="REP").to_numpy()
    assert ((first == baseline) | (baseline == 9)).all(axis=None)
    assert trials[ITEMS].isin([0, 1, 2]).all(axis=None) and (trials.groupby("ID").conc.nunique() == 1).all()


def test_probabilities_are_the_frequencies_of_draws_and_ignore_what_is_held_back(fit, table):
    few = table[table.ID <= 3]
    predicted = fit.predict(few, until=14, redraw="conc")
    trials = fit.simulate(few, until=14, redraw="conc", replicates=4000).query("DAY == 14")
    later = predicted[predicted.DAY == 14]
    np.testing.assert_allclose((trials.mmse == 2).groupby(trials.ID).mean(), later.P_mmse_2, atol=0.03)
    np.testing.assert_allclose(trials.groupby("ID").conc.quantile(0.95), later.UPPER_conc, rtol=0.08)
    alone = fit.predict(few[few.DAY == 0].drop(columns="conc").assign(conc=np.nan))
    np.testing.assert_array_equal(alone.P_mmse_2, predicted.P_mmse_2)
    answers = later[later.dreams != 9]
    chances = np.where(answers.dreams == 1, answers.P_dreams_1, answers.P_dreams_0)
    assert predicted.attrs["log_loss"]["dreams[14]"] == pytest.approx(-np.log(chances).mean())


def test_a_cap_lowers_the_symptoms_that_exposure_drives(fit, table, tmp_path):
    table = table.assign(conc=table.conc.where(table.ID > 20))
    capped = fit.simulate(table, scenario="conc = min(conc, 4)", plot=tmp_path / "cap.png")
    changes = {(row["variable"], row["visit"]): row["difference"] for row in capped.attrs["comparison"]}
    assert capped.conc.max() == 4 and (tmp_path / "cap.png").exists()
    assert max(changes["insomnia", 14], changes["dreams", 14]) < -0.03 < changes["auditory", 14]


def test_a_scenario_leaves_the_covariates_and_first_visit_of_new_patients_alone(fit):
    capped = fit.simulate(subjects=100, scenario="conc = min(conc, 2)", variables="insomnia,cd4")
    changes = {(row["variable"], row["visit"]): row["difference"] for row in capped.attrs["comparison"]}
    assert changes["cd4", None] == changes["insomnia", 0] == 0 and changes["insomnia", 14] < -0.03


def test_importance_knows_the_patients_of_the_training(fit, table):
    assert not fit.importance(table[table.ID > 150], variables="conc", repeats=1).summary()["held_out"]


def test_the_check_counts_only_answers_that_were_given(fit, table, tmp_path):
    check = fit.vpc("mmse", replicates=60, histograms=tmp_path / "bars.png")
    row = check.table.query("VISIT == '84' and STATISTIC == 'fraction equal to 2'").iloc[0]
    answers = table.query("DAY == 84 and mmse != 9").mmse
    assert (len(answers), (answers == 2).mean()) == (row.N, row.OBSERVED) and row.LOWER < row.OBSERVED < row.UPPER
    assert np.median(check.checks[0].fractions[row.name]) == pytest.approx(row.MEDIAN)
    worse = table.assign(mmse=np.where(table.DAY > 0, 2, table.mmse))
    assert fit.vpc("mmse", validation=worse, stratify="conc", replicates=60).summary()["checks"][0]["p_value"] < 0.02


def test_a_value_on_one_row_puts_all_a_patients_visits_in_its_stratum(fit, table):
    first, every = (
        fit.vpc("mmse", validation=own, stratify="conc", replicates=40).table
        for own in (table.assign(conc=table.conc.where(table.DAY == 0)), table)
    )
    pd.testing.assert_frame_equal(first, every)


def test_other_units_bring_a_warning(fit, table):
    few = table[table.ID <= 3]
    with pytest.warns(UserWarning, match="conc = 2560 is far outside"):
        fit.simulate(few.assign(conc=1000 * few.conc))


def test_importance_ranks_only_what_the_table_has(fit, table):
    baseline = table[table.DAY == 0]
    assert list(fit.importance(baseline, variables="mmse", repeats=1).importance) == ["mmse[0]"]
    with pytest.raises(pkdsl.OptionError, match="no answers to explain"):
        fit.importance(baseline, until=14)


@pytest.mark.parametrize("until", [None, 14])
def test_importance_finds_the_planted_drivers(fit, until):
    rows = fit.importance(until=until, variables="conc,cd4,vl,height", folds=3).variables
    assert rows[-1]["variable"] == "height" and rows[-1]["p_value"] > 0.05
    assert max(row["p_value"] for row in rows[:-1]) < 0.01
    assert sum(row["importance"] for row in rows) == pytest.approx(1)


def test_tuning_prefers_a_machine_that_has_learnt(model, table):
    result = model.tune(table, {"weight_decay": [0.03, 3]}, epochs=100, folds=3)
    assert result.best == {"weight_decay": 0.03} and result.fit.training["weight_decay"] == 0.03
    assert result.loss == pytest.approx(
        -result.trials[0]["held_out_pseudo_likelihood"] * result.fit.n_observations, 0.01
    )


def test_too_short_a_training_is_not_converged(examples):
    status, text, _ = command("fit", *(examples / "proms" / f"symptoms.{end}" for end in ("pkm", "csv")), "--epochs", 2)
    assert status == 3 and "NOT CONVERGED" in text


def test_a_stored_run_opens_with_the_probabilities_of_its_weights(tmp_path):
    status, text, _ = command("predict", STORED, STORED / "data.csv", "--out", tmp_path / "p.csv", "--json")
    assert (status, json.loads(text)["loglikelihood"]) == (0, None)
    fit = pkdsl.load_run(STORED)
    weights, bias, hidden_bias = (
        np.array(fit.estimates[f"rbm.{x}"]) for x in ("weights", "visible_bias", "hidden_bias")
    )
    # The units are itch before, itch after, and the standard score of log dose.
    dose = fit.cells[2]
    states = np.array([[1, after, (np.log(20) - dose["centre"]) / dose["scale"]] for after in (0, 1)])
    odds = np.exp(np.diff(states @ bias + np.logaddexp(0, states @ weights + hidden_bias).sum(1)))[0]
    predicted = fit.predict({"ID": ["new"], "VISIT": ["before"], "itch": ["yes"], "dose": [20]})
    assert predicted.P_itch_yes[1] == pytest.approx(odds / (1 + odds), abs=0.005)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["compare", STORED, STORED], "does not apply"),
        (["compare", STORED, "--validation", STORED / "data.csv"], "does not apply"),
        (["bootstrap", STORED], "does not apply"),
        (["covsearch", STORED, STORED / "data.csv"], "does not apply"),
        (["fit", STORED, STORED / "data.csv", "--method", "foce"], "pcd, cd"),
        (["fit", STORED, STORED / "data.csv", "--starts", "2"], "no option 'starts'"),
        (["simulate", STORED / "model.pkm", "--out", "x.csv"], "until it is fitted"),
        (["simulate", STORED, "--until", "aftr", "--out", "x.csv"], "one of before, after"),
        (["simulate", STORED, "--scenario", "dose = 0", "--out", "x.csv"], "which dose cannot be"),
        (["simulate", STORED, "--scenario", "dos = 1", "--out", "x.csv"], "did you mean dose"),
        (["vpc", STORED, "--stratify", "itch"], "is simulated"),
    ],
)
def test_what_makes_no_sense_is_refused(words, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    status, _, error = command(*words)
    assert status == 2 and message in error
