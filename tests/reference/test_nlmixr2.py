"""The benchmark's cases: the objective at the starting values, the optimum, and far-off starts."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pkdsl

EXAMPLES, MODELS = Path(__file__).parents[2] / "examples", Path(__file__).parents[1] / "benchmarks" / "models"
# The model, the table, and the best objective that is known from another tool.
CASES = {
    "theo_ode": (EXAMPLES / "theophylline.pkm", "theo_sd", 116.804),
    "pheno": (EXAMPLES / "phenobarbital.pkm", "pheno_sd", 585.64),
    "bolus_2cpt": (MODELS / "bolus_2cpt.pkm", "Bolus_2CPT", 20167.82),
    "oral_mm": (MODELS / "oral_mm.pkm", "Oral_1CPTMM", 19890.11),
    "wbc_friberg": (MODELS / "wbc_friberg.pkm", "wbcSim", 459.95),
    "warfarin_pkpd": (EXAMPLES / "warfarin.pkm", "warfarin", 1236.0),
}


def opened(reference, name):
    model, table, _ = CASES[name]
    return pkdsl.load(model), reference / "data" / f"{table}.csv"


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_the_start_and_the_optimum(reference, agree, name):
    model, data = opened(reference, name)
    theirs = json.loads((reference / "nlmixr2" / name / "eval.json").read_text())["ofv"]
    start = model.fit(data, evaluate=True, se=False).ofv
    # Where a lag gives a subject several modes, a better one than nlmixr2's may be found.
    if name == "warfarin_pkpd":
        agree.below("nlmixr2", f"{name}, at the starting values", start, theirs, margin=0.01)
    else:
        agree.close("nlmixr2", f"{name}, at the starting values", start, theirs, atol=0.01)
    fit = model.fit(data)
    assert fit.converged
    agree.below("optima", name, fit.ofv, CASES[name][2])


@pytest.mark.slow
def test_simulation(reference, agree):
    from benchmarks.simulated import PD, PK

    folder = reference / "nlmixr2" / "simulation"
    people, expected = pd.read_csv(folder / "first5_parameters.csv"), pd.read_csv(folder / "first5.csv")
    rows = pkdsl.compile(PK + PD).simulate(dose="amt=100, ii=24, addl=6", covariates=people, times="2:2:200")
    agree.close("nlmixr2", "a PK/PD simulation by rxode2", rows[["cp", "resp"]], expected[["cp", "resp"]], rtol=2e-6)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["theo_ode", "pheno", "oral_mm"])
def test_starts_up_to_five_times_off(reference, name):
    model, data = opened(reference, name)
    best, rng = model.fit(data, se=False), np.random.default_rng(0)
    centre = best.parameters.estimate
    fits = [model.fit(data, params=dict(centre * 5 ** rng.uniform(-1, 1, len(centre))), se=False) for _ in range(20)]
    missed = [fit for fit in fits if fit.ofv > best.ofv + 0.05]
    print(name, sorted(round(fit.ofv, 2) for fit in fits))
    assert len(missed) <= 1
    assert not any(fit.converged for fit in missed)
