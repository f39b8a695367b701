"""What a run's values bring with them."""

import pandas as pd
import pytest

import pkdsl

TEXT = """
@const power = 1
@param begin
    a ∈ RealDomain(lower = 0, init = 1)
    σ ∈ RealDomain(lower = 0, init = 1)
end
@covariates WT
@derived y ~ Normal(a * WT^power, σ)
"""
TABLE = pd.DataFrame({"ID": range(6), "WT": [1, 2, 3, 4, 5, 6], "y": [2.1, 3.9, 6.2, 7.9, 10.1, 11.8]})


def test_lines_of_data_apply_to_the_runs_own_table(tmp_path):
    fit = pkdsl.compile(TEXT).fit(TABLE, out=tmp_path / "run")
    rows = pkdsl.load_run(tmp_path / "run", data=["WT = 10", "where = ID < 2"]).predict()
    assert rows["PRED"].tolist() == pytest.approx([10 * fit.estimates["a"]] * 2)
    assert "not the table's column" in str(rows.attrs["notes"])


def test_doubts_travel_with_the_values(tmp_path):
    run = tmp_path / "run"
    pkdsl.compile(TEXT, constants={"power": 2}).fit(TABLE, max_iterations=1, se=False, out=run)
    with pytest.warns(UserWarning, match="did not converge"):
        pkdsl.load_run(run).simulate()
    with pytest.warns(UserWarning) as caught:
        pkdsl.compile(TEXT.replace("σ", "s")).simulate(TABLE, params=run / "run.json")
    said = " ".join(str(warning.message) for warning in caught)
    assert "has no s," in said and "--set power=2" in said and "did not converge" in said


def test_uncertainty_is_refused_where_it_would_be_none():
    text = TEXT.replace("a * WT", "a * b * WT").replace("    σ ∈", "    b ∈ RealDomain(lower = 0, init = 1)\n    σ ∈")
    with pytest.raises(pkdsl.OptionError, match="cannot determine a, b"):
        pkdsl.compile(text).fit(TABLE).simulate(uncertainty=True, replicates=10)


def test_a_pooled_runs_values_have_no_random_effects():
    model = pkdsl.compile(TEXT.replace("a * WT", "a * exp(η) * WT") + "@random η ~ Normal(0, 1)")
    fit = model.fit(TABLE, method="pooled")
    assert model.simulate(TABLE, params=fit, residual=False)["y"].tolist() == pytest.approx(fit.table["PRED"].tolist())
