"""NPDE and quantile residuals, against NONMEM, SciPy and data from known models."""

import numpy as np
import pandas as pd
import pytest
from diagnostics import trials
from numpy.testing import assert_allclose
from reference.cases import Case
from scipy import stats

import pkdsl
from pkdsl.analysis.variables import time_after_dose


def at_nonmem_estimates(reference, name):
    case = Case(reference, name, "focei")
    fit = case.fit(params=case.values("final"), evaluate=True, se=False)
    table = pd.read_csv(case.folder / "focei_table.csv")
    return fit, table[table.AMT == 0].reset_index()


@pytest.mark.parametrize("name", ["phenobarbital", "moxonidine"])
def test_predictions_and_residuals_match_nonmem(reference, name):
    fit, nonmem = at_nonmem_estimates(reference, name)
    ours = fit.residuals(replicates=20)
    for column in ("PRED", "IPRED"):
        assert_allclose(ours[column], nonmem[column], rtol=1e-3)
    assert_allclose(ours.CWRES, nonmem.CWRES, rtol=0, atol=1e-3)
    assert_allclose(ours.TAD, nonmem.TAD, rtol=5e-5)  # the table has five digits
    if name == "moxonidine":
        assert_allclose(ours.IWRES, -nonmem.IWRES, rtol=0, atol=1e-3)  # that run defines it as IPRED - DV


@pytest.mark.slow
def test_npde_match_nonmem_within_its_monte_carlo_error(reference):
    fit, nonmem = at_nonmem_estimates(reference, "phenobarbital")
    exact = fit.residuals(replicates=10_000).NPDE
    # NONMEM's are multiples of 1/300 on the probability scale: it used its default of 300 replicates.
    noise = [np.std(fit.residuals(replicates=300, seed=seed).NPDE - exact) for seed in range(1, 21)]
    assert np.std(nonmem.NPDE - exact) < np.mean(noise) + 3 * np.std(noise)
    assert abs(np.mean(nonmem.NPDE - exact)) < 3 * np.mean(noise) / np.sqrt(len(exact))


def assert_standard_normal(values):
    assert stats.kstest(values, "norm").pvalue > 1e-3
    assert abs(values.std() - 1) < 3.5 / np.sqrt(2 * len(values))


def test_npde_are_standard_normal_and_uncorrelated_under_the_true_model(biphasic):
    table = biphasic.fit(trials.biphasic(1, 400), evaluate=True, se=False).residuals()
    assert_standard_normal(table.NPDE)
    npde, npd = (np.corrcoef(table[name].to_numpy().reshape(400, -1).T) for name in ("NPDE", "NPD"))
    assert np.abs(npde - np.eye(8)).max() < 4 / np.sqrt(400)
    assert np.diag(npd, 1).min() > 0.4


def test_npde_show_a_wrong_model(wrong):
    assert wrong.residuals().groupby("TIME").NPDE.mean().abs().max() > 5 / np.sqrt(40)


def test_npde_of_discrete_and_censored_outputs_are_standard_normal(scored):
    for _, table in scored.residuals().groupby("OUTPUT"):
        assert_standard_normal(table.NPDE)


def test_npde_with_cens_are_standard_normal(biphasic):
    data = trials.biphasic(2, 200)
    data = data.assign(CENS=(data.DV < 1.5) * 1, DV=data.DV.clip(lower=1.5))
    fit = biphasic.fit(data, evaluate=True, se=False)
    assert_standard_normal(fit.residuals().NPDE)
    below = fit.vpc(replicates=200).table.query("STATISTIC == 'fraction below the limit'")
    assert_allclose(below.OBSERVED, data[data.TIME > 0].groupby("TIME").CENS.mean())


def test_quantile_residuals_lie_in_the_range_that_scipy_gives(scored):
    table = scored.residuals(replicates=20).assign(u=lambda t: stats.norm.cdf(t.QRES))
    counts, level = table[table.OUTPUT == "fits"], table[table.OUTPUT == "level"]
    low, high = (stats.poisson.cdf(counts.DV - step, np.exp(counts.x)) for step in (1, 0))
    censored = level[level.CENSORED == 1]
    for share in ((counts.u - low) / (high - low), censored.u / stats.norm.cdf(0.4, censored.x, 0.5)):
        assert share.between(0, 1).all()
        assert stats.kstest(share, "uniform").pvalue > 1e-3
    exact = level[level.CENSORED == 0]
    assert_allclose(exact.QRES, (exact.DV - exact.x) / 0.5)


def test_quantile_residuals_of_events(survival):
    table, data = survival.residuals(replicates=20), trials.events(0)
    hazard = survival.estimates["rate"] * np.exp(survival.estimates["effect"] * data.ARM)
    reached, event = stats.norm.ppf(stats.expon.cdf(hazard * data.TIME)), data.DV == 1
    assert_allclose(table.QRES[event], reached[event], atol=1e-8)
    assert (reached[~event] < table.QRES[~event]).all()
    assert table.NPDE.isna().all()


def test_a_seed_gives_the_same_residuals_from_a_folder_and_on_any_threads(right, tmp_path):
    right.save(tmp_path / "run")
    first = right.residuals(replicates=100, seed=3, threads=1)
    assert first.NPDE.equals(pkdsl.load_run(tmp_path / "run").residuals(replicates=100, seed=3, threads=2).NPDE)
    assert not first.NPDE.equals(right.residuals(replicates=100, seed=4).NPDE)


def test_too_few_replicates_to_decorrelate_is_said(biphasic):
    data = trials.biphasic(0, 3)
    data = pd.concat([data, data[data.TIME > 0].assign(TIME=lambda d: d.TIME + 0.1)])
    fit = biphasic.fit(data.sort_values(["ID", "TIME"]), evaluate=True, se=False)
    with pytest.warns(UserWarning, match="32 replicates or more"):
        table = fit.residuals(replicates=20)
    assert table.NPDE.isna().all()
    assert table.NPD.notna().all()


def test_time_after_dose_counts_additional_doses_and_resets(biphasic):
    rows = [(0, 0, 0, 0), (1, 1, 2, 12), (14, 0, 0, 0), (25, 0, 0, 0), (60, 0, 0, 0), (0, 3, 0, 0), (2, 0, 0, 0)]
    data = pd.DataFrame(rows, columns=["TIME", "EVID", "ADDL", "II"]).assign(AMT=lambda d: (d.EVID == 1) * 10, DV=1.0)
    population = biphasic._read(data, "required")
    assert_allclose(time_after_dose(population)[population.observations.record], [np.nan, 1, 12, 35, np.nan])
