"""The permutation measure, and its use on a model with a likelihood."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import pkdsl
from pkdsl.analysis.permutation import pair_rises, ranking

LINE = """
@param begin
    a ∈ RealDomain(init = 1); b ∈ RealDomain(init = 0.1); σ ∈ RealDomain(lower = 0, init = 1)
end
@covariates X G
@derived y ~ Normal(a * X + b * (G == "u"), σ)
"""


def subjects(seed, count=400):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=count)
    return pd.DataFrame(
        {"ID": range(count), "X": x, "G": rng.choice(["u", "v"], count), "y": x + rng.normal(size=count)}
    )


def test_a_rare_value_that_explains_nothing_is_seldom_significant():
    def p_value(seed):
        rng = np.random.default_rng(seed)
        rare, other = rng.random(100) < 0.15, rng.normal(size=100)
        rises = pair_rises(lambda donors: rare[donors] * (2 + other), np.ones(100, bool), 1 + seed % 3, rng)
        return ranking([{"rare": rises}], 100)[0]["p_value"]

    assert stats.binomtest(sum(p_value(seed) < 0.05 for seed in range(200)), 200, 0.05, "greater").pvalue > 0.01


def test_the_rise_is_that_of_the_held_out_likelihood():
    fit, other = pkdsl.compile(LINE).fit(subjects(0)), subjects(1)
    a, b, σ = fit.estimates.values()
    rest, x = (other.y - b * (other.G == "u")).to_numpy(), other.X.to_numpy()
    losses = -stats.norm.logpdf(rest[:, None], a * x, σ)  # [subject, donor]
    expected = losses[~np.eye(len(x), dtype=bool)].mean() - losses.diagonal().mean()
    first, second = fit.importance(other, repeats=30).variables
    assert (first["variable"], first["rise"]) == ("X", pytest.approx(expected, rel=0.05))
    assert first["p_value"] < 1e-6 and second["p_value"] > 0.05
    assert fit.importance(repeats=3).importance["X"] > 0.95
    assert fit.importance(in_sample=True, repeats=1).variables[0]["p_value"] is None


def test_the_fits_own_subjects_do_not_pass_for_held_out():
    fit, other = pkdsl.compile(LINE).fit(own := subjects(0)), subjects(1)
    again, mixed, new = (
        fit.importance(table, repeats=1).summary() for table in (own[::-2], pd.concat([own[:100], other[100:]]), other)
    )
    assert not again["held_out"] and again["variables"][0]["p_value"] is None
    assert mixed["warnings"][0].startswith("100 of the 400 subjects")
    assert new["held_out"] and not new["warnings"]
