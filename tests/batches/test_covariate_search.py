from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pkdsl
from pkdsl.analysis.covariate_effects import Effect, with_effects

EXAMPLES = Path(__file__).parents[2] / "examples"
BASE = """# The user's own comment.
@param begin
    tvcl ∈ RealDomain(lower = 0, init = {cl})
    tvv  ∈ RealDomain(lower = 0, init = {v})
    Ω    ∈ PDiagDomain([0.04, 0.04])
    σ    ∈ RealDomain(lower = 0, init = 0.1)
end
@random η ~ MvNormal(Ω)
@pre begin
    CL = tvcl * exp(η[1])
    Vc = tvv / 2 * exp(η[2]) + tvv / 2 * exp(η[2])  # a sum, which a factor must cover
end
@dynamics Central1
@derived conc ~ Normal(Central / Vc, σ * Central / Vc)
"""


def chosen(result):
    return {(effect["parameter"], effect["covariate"]) for effect in result.selected}


def test_weight_is_found_on_phenobarbital_and_the_file_gives_the_same_fit(tmp_path):
    model, data = pkdsl.compile(BASE.format(cl=0.006, v=1.3).replace("\n", "\r\n")), EXAMPLES / "phenobarbital.csv"
    result = model.covsearch(data, parameters="CL,Vc", covariates="WT,APGR", out=tmp_path / "chosen.pkm")
    assert chosen(result) == {("CL", "WT"), ("Vc", "WT")}
    assert result.base_ofv == pytest.approx(model.fit(data).ofv, abs=0.01)
    last = [step for step in result.steps if step["taken"]][-1]
    assert pkdsl.load(tmp_path / "chosen.pkm").fit(data).ofv == pytest.approx(last["ofv"], abs=0.01)
    assert "# The user's own comment." in result.model
    assert "# + WT on Vc" in (tmp_path / "chosen.pkm").read_text(encoding="utf-8")


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_planted_effects_are_found_and_decoys_left_out(seed):
    rng, text = np.random.default_rng(seed), BASE.format(cl=2, v=20)
    people = pd.DataFrame({"WT": rng.lognormal(4.2, 0.25, 120), "AGE": rng.uniform(20, 80, 120)})
    people = people.assign(SEX=rng.choice(["F", "M"], 120), SITE=rng.choice([1, 2, 3], 120))
    truth = text.replace("tvcl *", 'tvcl * (WT / 70)^0.75 * exp(0.3 * (SEX == "F")) *')
    trial = pkdsl.compile(truth.replace("@pre", "@covariates WT SEX\n@pre")).simulate(
        dose="amt=100", covariates=people, times="1, 4, 12, 24", as_data=True, seed=seed
    )
    result = pkdsl.compile(text).covsearch(trial, parameters=["CL", "Vc"], covariates="WT,AGE,SEX", categorical="SITE")
    assert chosen(result) == {("CL", "WT"), ("CL", "SEX")}
    assert {step["df"] for step in result.steps if step["covariate"] == "SITE"} == {2}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"parameters": "Cl", "covariates": "WT"}, "unknown name in @pre"),
        ({"parameters": "CL", "covariates": "WGT"}, "did you mean 'WT'"),
        ({"parameters": "CL", "categorical": "WT"}, "too many"),
        ({"parameters": "CL"}, "say what to search"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(pkdsl.OptionError, match=message):
        pkdsl.compile(BASE.format(cl=1, v=1)).covsearch(EXAMPLES / "phenobarbital.csv", **options)


@pytest.mark.parametrize(
    "pre",
    [
        "@pre M = a + 3",
        "@pre begin\n M = a; M += 3\nend",
        "@pre begin\n M = a; K = M\n if WT > 0\n  M = K + 3\n end\nend",
        "@pre if WT > 0\n M = a + 3\nelse\n M = a\nend",
    ],
)
def test_an_effect_multiplies_the_final_value_once(pre):
    text = f"@param a ∈ RealDomain(init = 1)\n@covariates WT\n{pre}\n@pre Y = M\n@derived y ~ Normal(Y, 1)"
    written = with_effects(text, [Effect("M", "WT", "power", ("b",), "(WT / 70)^b")], {})
    table = {"ID": [1], "TIME": [0], "WT": [140], "y": [0]}
    assert pkdsl.compile(written).predict(table, params={"b": 1}).PRED.tolist() == pytest.approx([8])
