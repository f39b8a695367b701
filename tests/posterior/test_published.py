"""Against posteriordb's reference draws and NONMEM's NUTS, and calibration."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from posterior import calibration

import pkdsl

MODELS = Path(__file__).parent / "models"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "logged", "options"),
    [
        ("eight_schools", [], {}),
        ("lotka_volterra", [], {}),
        # A thousandth of the mass holds a twentieth of the variance of log V_m, so its SD takes many draws.
        ("one_cpt_michaelis_menten", ["K_m", "V_m"], {"draws": 25_000}),
    ],
)
def test_posteriordb(reference, case, logged, options):
    folder = reference / "posteriordb" / case
    model = pkdsl.load(MODELS / f"{case}.pkm", data=["id = school"] * (case == "eight_schools"))
    fit = model.fit(folder / "data.csv", method="nuts", **options)
    ours = pd.DataFrame(np.concatenate(fit._draws()), columns=list(fit.posterior))
    for school in range(8 * (case == "eight_schools")):
        ours[f"theta[{school + 1}]"] = (
            ours["mu"] + fit.inference_data["posterior/random_effects"][..., school, 0].values.ravel()
        )
    expected = pd.DataFrame(json.loads((folder / "expected.json").read_text())["posterior"]).T
    for name in logged:
        theirs, ours[name] = np.log(pd.read_csv(folder / "draws.csv")[name]), np.log(ours[name])
        expected.loc[name, ["mean", "sd"]] = theirs.mean(), theirs.std()
    shift, ratio = (ours.mean() - expected["mean"]).abs() / expected["sd"], (ours.std() / expected["sd"] - 1).abs()
    rhat = max(own["rhat"] for own in fit.posterior.values())
    print(f"{case}: means within {shift.max():.3f} SD, SDs within {ratio.max():.1%}, R-hat {rhat:.4f}")
    assert fit.converged and (shift < 0.15).all() and (ratio < 0.1).all() and rhat < 1.01


@pytest.mark.slow
def test_nonmem(reference):
    folder = reference / "nonmem/infusion_covariates"
    run = json.loads((folder / "expected.json").read_text())["nuts"]
    mean, sd = (
        np.hstack([own["theta"], *own["omega"], *own["sigma"]]) for own in (run["posterior_mean"], run["posterior_sd"])
    )
    ours = pd.DataFrame(
        pkdsl.load(MODELS / "infusion_covariates.pkm").fit(folder / "data.csv", method="nuts").posterior
    ).T
    shift, ratio = (ours["mean"] - mean).abs() / sd, (ours["sd"] / sd - 1).abs()
    print(f"NONMEM: means within {shift.max():.3f} SD, SDs within {ratio.max():.1%}, R-hat {ours['rhat'].max():.4f}")
    assert shift.max() < 0.15 and ratio.max() < 0.1 and ours["rhat"].max() < 1.01


@pytest.mark.slow
def test_ranks_are_uniform():
    assert min(calibration.p_values(40, 5).values()) > 0.001
