"""Mistakes that would otherwise give plausible numbers."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pkdsl

THEOPHYLLINE = pd.read_csv(Path(__file__).parents[2] / "examples" / "theophylline.csv")
CURVE = pkdsl.compile("""
@param begin
    nn ∈ MLPDomain(1, 4, (1, identity))
    σ ∈ RealDomain(lower = 0, init = 100)
end
@derived conc ~ Normal(nn(t)[1], σ)
""")


def test_weights_that_nobody_trained_are_not_used_silently():
    with pytest.warns(UserWarning, match="no fit has trained"):
        CURVE.predict(THEOPHYLLINE)
    with pytest.raises(pkdsl.OptionError, match="needs its weights"):
        CURVE.fit(THEOPHYLLINE, fix="nn")
    assert any("no fit has trained" in text for text in CURVE.fit(THEOPHYLLINE, evaluate=True).warnings)


def test_the_unit_of_the_observations_does_not_matter():
    small, large = (CURVE.fit(THEOPHYLLINE.assign(DV=unit * THEOPHYLLINE.DV)) for unit in (1, 1000))
    assert large.estimates["σ"] == pytest.approx(1000 * small.estimates["σ"], rel=0.03)


def test_an_input_that_is_always_0_changes_nothing():
    text = """
    @param begin
        nn ∈ MLPDomain(2, 3, (1, identity))
        σ ∈ RealDomain(lower = 0, init = 1)
    end
    @covariates C AGE
    @derived y ~ Normal(nn(C / 10, (AGE - 50) / 20)[1], σ)
    """
    c = np.linspace(0, 30, 100)
    y = 3 + 5 * c / (2 + c) + np.random.default_rng(0).normal(0, 0.2, 100)
    fit = pkdsl.compile(text).fit({"C": c, "AGE": 50 + 0 * c, "y": y}, se=False)
    assert fit.estimates["σ"] == pytest.approx(0.2, rel=0.15) and "input 2 of nn never varies" in str(fit.warnings)
    assert fit.network()(1.0, 2.0) == pytest.approx(fit.network()(1.0, 0.0))
