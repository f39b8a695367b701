"""SAEM from Monolix's starting values. Its point and ours are scored by the same importance sampler."""

import json
from functools import cache

import numpy as np
import pytest
from reference.cases import MODELS

import pkdsl


def scored(model, data, params):
    return model.fit(data, params=params, evaluate=True, se=False, samples=20_000).importance_sampling


@cache
def case(folder):
    model, expected = (
        pkdsl.load(MODELS / f"monolix_{folder.name}.pkm"),
        json.loads((folder / "expected.json").read_text()),
    )
    assert {p.name: p.init[0] for p in model.checked.parameters} == pytest.approx(expected["initial"], rel=1e-5)
    return model, scored(model, folder / "data.csv", expected["final"])


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("name", ["theophylline", "warfarin_pk", "warfarin_pkpd"])
def test_saem_does_as_well_as_monolix(reference, agree, name, seed):
    folder = reference / "monolix" / name
    model, theirs = case(folder)
    fit = model.fit(folder / "data.csv", method="saem", seed=seed, se=False)
    ours = scored(model, folder / "data.csv", fit)
    assert fit.converged
    margin = 1 + 2 * np.hypot(ours["ofv_error"], theirs["ofv_error"])
    agree.below("monolix", f"{name}, seed {seed}", ours["ofv"], theirs["ofv"], margin=margin)
