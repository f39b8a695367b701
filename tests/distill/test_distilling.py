"""Whole distillations, checked against models written out in full and against SciPy."""

import json

import numpy as np
import pandas as pd
import pytest
from distill.systems import SYSTEMS
from scipy.optimize import curve_fit
from typer.testing import CliRunner

import pkdsl
from pkdsl.cli import application
from pkdsl.errors import OptionError

CURVE = """# The user's own comment.
@param begin
    nn ∈ MLPDomain({}, (1, identity); reg = L2(0.01))
    σ  ∈ RealDomain(lower = 0, init = 1)  # And another.
end
@covariates C AGE
@derived y ~ Normal({}, σ)
"""
EFFECT = CURVE.format("2, 3", "nn(C / 10, (AGE - 50) / 20)[1]")


def emax(c, e0, top, half):
    return e0 + top * c / (half + c)


def table(seed, curve=lambda c: emax(c, 3, 5, 2), levels=(0, 0.5, 1, 2, 4, 8, 16, 32)):
    rng = np.random.default_rng(seed)
    c = np.resize(levels, 160)
    columns = {"ID": np.arange(160), "C": c, "AGE": rng.uniform(20, 80, 160).round()}
    return pd.DataFrame(columns | {"y": curve(c) + rng.normal(0, 0.2, 160)})


@pytest.fixture(scope="module")
def neural():
    return pkdsl.compile(EFFECT).fit(table(0), se=False)


def test_the_command_writes_the_model_that_least_squares_finds(neural, tmp_path):
    neural.save(tmp_path / "run")
    files = {"out": "best.pkm", "plot": "best.png", "table": "best.csv", "run": "best"}
    words = ["distill", str(tmp_path / "run"), "--json", "--candidates", "3"]
    words += [word for option, name in files.items() for word in (f"--{option}", str(tmp_path / name))]
    done = CliRunner().invoke(application(), words)
    assert done.exit_code == 0, done.output
    result, data = json.loads(done.stdout), table(0)
    best, exact = result["candidates"][0], curve_fit(emax, data.C, data.y, [1, 1, 1])[0]
    assert best["formula"] == "e0 + emax * C / (C50 + C)"
    assert list(best["estimates"].values()) == pytest.approx(exact, rel=1e-3)
    ofv = 160 * (1 + np.log(np.mean((data.y - emax(data.C, *exact)) ** 2)))
    assert [best["ofv"], best["bic"]] == pytest.approx([ofv, ofv + 160 * np.log(2 * np.pi) + 4 * np.log(160)], abs=0.01)
    assert (bics := [row["bic"] for row in result["candidates"]]) == sorted(bics)
    assert (result["dropped_inputs"], result["network_is_better"]) == (["AGE"], False)
    assert result["network"]["bic"] == pytest.approx(neural.bic)

    written = pkdsl.load(tmp_path / "best.pkm")
    assert written.text.startswith("# The user's own comment.\n")
    assert "    σ  ∈ RealDomain(lower = 0, init = 1)  # And another.\n" in written.text
    assert written.fit(data.drop(columns="AGE")).ofv == pytest.approx(ofv, abs=0.01)
    assert pkdsl.load_run(tmp_path / "best").predict().attrs["loglikelihood"] == pytest.approx(best["loglikelihood"])
    assert pd.read_csv(tmp_path / "best.csv").formula[0] == best["formula"]
    assert (tmp_path / "best.png").read_bytes().startswith(b"\x89PNG")
    again = CliRunner().invoke(application(), words)
    assert (again.exit_code, json.loads(again.stdout)["kind"]) == (2, "OptionError")


def test_held_out_subjects_rank_the_same_on_any_number_of_threads(neural):
    one, two = (neural.distill(validation=table(1), candidates=3, threads=count) for count in (1, 2))
    assert one.candidates == two.candidates
    assert (scores := [row["validation"] for row in one.candidates]) == sorted(scores, reverse=True)
    assert scores[0] == pytest.approx(one.fit.predict(table(1)).attrs["loglikelihood"], abs=0.01)
    assert one.network["validation"] == pytest.approx(neural.predict(table(1)).attrs["loglikelihood"])
    assert "held-out" in repr(one)


@pytest.mark.slow
def test_another_network_does_not_go_on_to_overfit_after_the_ranking():
    text = CURVE.format("1, 3", "nn(C / 10)[1] + other((AGE - 50) / 10)[1]")
    model = pkdsl.compile(text.replace("    σ ", "    other ∈ MLPDomain(1, 12, (1, identity))\n    σ ", 1))
    result = model.fit(table(0), se=False, validation=table(1)).distill(network="nn", validation=table(1), candidates=1)
    assert result.fit.predict(table(1)).attrs["loglikelihood"] > result.candidates[0]["validation"] - 0.01


def test_three_doses_cannot_tell_the_shapes_apart():
    data = table(2, levels=(0, 2, 8))
    result = pkdsl.compile(EFFECT).fit(data, se=False).distill(candidates=3)
    assert result.tied
    assert any("cannot tell" in warning for warning in result.warnings)


def test_a_wave_is_left_to_the_network():
    data = table(3, lambda c: np.sin(c / 2), np.linspace(0, 30, 40))
    result = pkdsl.compile(CURVE.format("1, 8", "nn(C / 10)[1]")).fit(data, se=False).distill(candidates=1)
    assert result.network_is_better
    assert "no formula does as well" in repr(result)


@pytest.mark.slow
def test_a_covariate_network_hands_over_its_scale_and_its_random_effect():
    template = """@param begin
        {}
        tvcl ∈ RealDomain(lower = 0, init = 4); σ ∈ RealDomain(lower = 0, init = 1)
        Ω ∈ PDiagDomain({})
    end
    @random η ~ MvNormal(Ω)
    @covariates WT
    @pre CL = tvcl * {}
    @derived y ~ Normal(CL * t + η[{}], σ)"""
    power = "a ∈ RealDomain(init = 0.6)"
    truth = pkdsl.compile(template.format(power, "[0.04, 4]", "(WT / 70)^a * exp(η[1])", 2))
    people = {"WT": np.geomspace(3, 150, 80).round(1)}
    data = truth.simulate(covariates=people, times=[0, 2, 5, 10], as_data=True, seed=1)
    network = "nn ∈ MLPDomain(2, 2, (1, identity); reg = L2(0.1))"
    neural = pkdsl.compile(template.format(network, "[1, 4]", "exp(nn(log(WT / 70), η[1])[1])", 2))
    result, wanted = neural.fit(data, se=False).distill(candidates=2), truth.fit(data)
    assert "@pre CL = tvcl * (WT / 70)^exponent * exp(η_CL)\n" in result.model
    assert "CL * t + η[1]" in result.model
    assert (result.fit.ofv, result.fit.n_parameters) == (pytest.approx(wanted.ofv, abs=0.01), wanted.n_parameters)
    assert result.fit.estimates["ω_CL"] ** 2 == pytest.approx(wanted.estimates["Ω"][0][0], rel=0.01)


@pytest.mark.slow
def test_each_output_gets_a_formula_and_a_term_that_starts_at_0_still_counts():
    text = """@param begin
        nn ∈ MLPDomain(2, 4, (2, identity); reg = L2(0.1))
        b ∈ RealDomain(lower = 0, init = 1); σ ∈ RealDomain(lower = 0, init = 1)
    end
    @covariates WT AGE
    @pre u, v = nn(WT / 70, (AGE - 50) / 20)
    @derived y ~ Normal(u + b * exp(v) * t, σ)"""
    rng = np.random.default_rng(4)
    people = pd.DataFrame({"ID": range(60), "WT": rng.uniform(5, 120, 60), "AGE": rng.uniform(20, 80, 60)})
    data = people.merge(pd.DataFrame({"TIME": [0, 1, 2, 4]}), "cross")

    def curve(rows, scale, power, b, slope):
        return scale * (rows.WT / 70) ** power + b * np.exp(slope * (rows.AGE - 50)) * rows.TIME

    data["y"] = curve(data, 5, 0.5, 2, 0.03) + rng.normal(0, 0.1, len(data))
    result = pkdsl.compile(text).fit(data, se=False).distill(candidates=2)
    exact = curve_fit(lambda _, *values: curve(data, *values), data.TIME, data.y, [1, 1, 1, 0.01])[0]
    assert result.fit.n_parameters == 5
    assert result.fit.table.PRED.to_numpy() == pytest.approx(curve(data, *exact), rel=1e-3)


def test_a_network_in_the_dynamics_leads_to_the_true_model():
    system = SYSTEMS["inhibited production"]
    data = system.data(0)
    result = system.neural.fit(data, se=False).distill(candidates=2)
    truth, (found,) = (
        system.truth.fit(data, se=False),
        [row for row in result.candidates if row["formula"] == system.term],
    )
    assert found["ofv"] == pytest.approx(truth.ofv, abs=0.01)
    assert found["estimates"] == pytest.approx({name: truth.estimates[name] for name in system.parameters}, rel=1e-3)
    assert result.fit.bic <= truth.bic + 0.01
    assert result.at_rest == ["Response"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"network": "n"}, "unknown network"),
        ({"candidates": 0}, "at least 1"),
        ({"out": "model.txt"}, "must end in"),
        ({"method": "adam"}, "cannot rank"),
        ({"method": "focei"}, "random effects"),
    ],
)
def test_bad_options_are_explained(neural, options, message):
    with pytest.raises(OptionError, match=message):
        neural.distill(**options)


def test_a_poorly_fitted_network_is_called_so():
    strangled = pkdsl.compile(EFFECT.replace("L2(0.01)", "L2(30)")).fit(table(0), se=False)
    assert any("fits much worse" in warning for warning in strangled.distill(candidates=2).warnings)


def test_only_a_trained_network_can_be_distilled():
    with pytest.raises(OptionError, match="no fit has trained"):
        pkdsl.compile(EFFECT).fit(table(0), evaluate=True, se=False).distill()
