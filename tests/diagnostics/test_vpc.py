from html import unescape

import numpy as np
import pandas as pd
import pytest
from diagnostics import trials
from numpy.testing import assert_allclose
from scipy import stats

from pkdsl import OptionError
from pkdsl.analysis.binning import assign_bins
from pkdsl.analysis.predictive import kaplan_meier, predictive_check


def assert_nominal(shares, at_most=False):
    """Each trial's share of statistics outside their 95% bands. Trials are independent, and bins are not."""
    margin = 3.5 * stats.sem(shares)
    assert np.mean(shares) < 0.05 + margin
    assert at_most or np.mean(shares) > 0.05 - margin


@pytest.mark.slow
def test_bands_cover_at_their_nominal_rate(biphasic):
    fits = [biphasic.fit(trials.biphasic(seed), evaluate=True, se=False) for seed in range(100)]
    for corrected in (False, True):
        checks = [fit.vpc(corrected=corrected, replicates=200, seed=seed) for seed, fit in enumerate(fits)]
        assert_nominal([check.table.OUTSIDE.mean() for check in checks])
        p_values = [check.summary()["checks"][0]["p_value"] for check in checks]
        assert stats.kstest(p_values, "uniform").pvalue > 1e-3


def test_bands_of_discrete_outputs_cover_at_least_as_often(scored):
    fits = (scored.model.fit(trials.scores(seed, 40), evaluate=True, se=False) for seed in range(20))
    assert_nominal([fit.vpc(replicates=200, seed=s).table.OUTSIDE.mean() for s, fit in enumerate(fits)], True)


def test_kaplan_meier_bands_cover(survival):
    fits = (survival.model.fit(trials.events(seed, 100), evaluate=True, se=False) for seed in range(40))
    assert_nominal([fit.vpc(replicates=100, seed=s).table.OUTSIDE.mean() for s, fit in enumerate(fits)])


def test_a_wrong_model_fails(wrong):
    (check,) = wrong.vpc(corrected=True).summary()["checks"]
    assert check["outside"] > 0.2 * check["statistics"]
    assert check["p_value"] < 0.005


def test_observed_statistics_are_those_of_the_data(right, scored):
    data, table = trials.biphasic(0).dropna(), right.vpc(stratify="site", percentiles=[10, 50], bins=8).table
    expected = data.groupby(["SITE", "TIME"]).DV.quantile([0.1, 0.5])
    assert_allclose(table.OBSERVED, expected)
    assert list(table.STRATUM.unique()) == ["SITE = north", "SITE = south"]
    data, table = (trials.scores(0), scored.vpc(replicates=50).table.set_index(["OUTPUT", "STATISTIC"]).sort_index())
    for key, values in {
        ("grade", "fraction equal to 2"): data.grade == 2,
        ("fits", "mean"): data.fits,
        ("level", "fraction below the limit"): data.level == 0.4,
    }.items():
        assert_allclose(table.loc[key].sort_values("X").OBSERVED, values.groupby(data.X).mean())


def test_prediction_correction_removes_the_dose(right):
    table = right.table
    corrected = table.DV / table.PRED * table.groupby("TIME").PRED.transform("median")
    found = right.vpc(corrected=True, percentiles=[90], replicates=20).table
    assert_allclose(found.OBSERVED, corrected.groupby(table.TIME).quantile(0.9))


def sizes(check):
    return check.table.query("STATISTIC == 'percentile 50'").groupby("STRATUM").N.sum().to_dict()


@pytest.mark.parametrize("start", [0, 100])
def test_each_period_of_a_crossover_goes_with_its_own_dose(biphasic, start):
    first = trials.biphasic(0, 4).assign(AMT=lambda d: (d.AMT > 0) * 100, EVID=lambda d: (d.AMT > 0) * 4)
    baseline = first[first.AMT > 0].assign(AMT=0, EVID=3, TIME=-1)
    second = first.assign(AMT=3 * first.AMT, TIME=first.TIME + start)
    data = pd.concat([baseline, first, second]).sort_values("ID", kind="stable")
    check = biphasic.fit(data, evaluate=True, se=False).vpc(stratify="dose", replicates=50)
    assert sizes(check) == {"First dose = 100": 32, "First dose = 300": 32}


def test_thirds_are_of_subjects_however_often_they_were_sampled(biphasic):
    data = trials.biphasic(0, 12).assign(WT=lambda d: 320 + d.ID / 100).query("ID > 8 or TIME < 1")
    check = biphasic.fit(data, evaluate=True, se=False).vpc(stratify="WT", replicates=50)
    assert sizes(check) == {"WT 320.01 to 320.04": 8, "WT 320.05 to 320.08": 8, "WT 320.09 to 320.12": 32}


def test_a_check_says_where_it_falls_short(right):
    assert not right.vpc(stratify=None, replicates=39).warnings
    for options, warning in (
        ({"bins": "0,2,8"}, "leaves out 80 of 320 observations"),
        ({"stratify": "AMT"}, "AMT is the same at every observation of conc; 'dose'"),
        ({"level": 0.99}, "hold only 96.1% of trials"),
    ):
        check = right.vpc(replicates=50, **options)
        assert warning in str(check)
        assert warning in unescape(check._repr_html_())


def test_measurements_hidden_by_another_row_s_limit_are_counted(biphasic):
    data = trials.biphasic(0, 6).assign(CENS=0)
    data.loc[8, ["DV", "CENS"]] = 2.0, 1
    fit, warning = biphasic.fit(data, evaluate=True, se=False), f"treat {(data.DV < 2).sum()} measured values of conc"
    assert warning in str(fit.vpc(replicates=50))
    assert warning in str(fit.findings(replicates=50))


def test_the_statistics_need_only_arrays():
    rng = np.random.default_rng(0)
    x = np.repeat([1.0, 2.0], 401)
    check = predictive_check(x, rng.normal(x), rng.normal(x[:, None], size=(802, 4000)), percentiles=[50])
    # The median of 401 normal values has this SD.
    half = 1.96 * np.sqrt(np.pi / 2 / 401)
    assert_allclose(check.table["LOWER"], [1 - half, 2 - half], atol=0.01)
    assert_allclose(check.table["UPPER"], [1 + half, 2 + half], atol=0.01)


def test_kaplan_meier_agrees_with_scipy():
    data = trials.events(0).round()
    time, event, at = data.TIME.to_numpy(), data.DV.to_numpy() == 1, np.arange(0.0, 50.0, 2.5)
    expected = stats.ecdf(stats.CensoredData.right_censored(time, ~event)).sf.evaluate(at)
    assert_allclose(kaplan_meier(time, event, at), expected)


def test_simulated_survival_is_the_model_s(survival):
    table = survival.vpc(stratify="ARM").table
    hazard = survival.estimates["rate"] * np.exp(survival.estimates["effect"] * (table.STRATUM == "ARM = 1"))
    assert_allclose(table.MEDIAN, np.exp(-hazard * table.X), atol=0.01)


def test_a_missing_effect_on_the_hazard_shows_in_the_strata(survival):
    fit = survival.model.fit(trials.events(0), params={"effect": 0}, fix="effect")
    assert fit.vpc(stratify="ARM", replicates=300).summary()["checks"][0]["p_value"] < 0.005


def test_bins_follow_clusters_and_keep_ties_together():
    nominal = np.repeat(trials.TIMES, 30)
    jittered = nominal * np.random.default_rng(0).uniform(0.95, 1.05, len(nominal))
    assert (assign_bins(nominal) == np.repeat(np.arange(8), 30)).all()
    assert (assign_bins(jittered, 8) == np.repeat(np.arange(8), 30)).all()
    automatic = assign_bins(jittered)
    assert all(len(set(nominal[automatic == code])) == 1 for code in set(automatic))
    assert np.bincount(assign_bins(np.random.default_rng(0).lognormal(size=500))).min() >= 10
    assert list(assign_bins(np.array([0, 1, 2, 3, 9, np.nan]), np.array([0.0, 2, 8]))) == [0, 0, 0, 1, -1, -1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"output": "cnoc"}, "did you mean 'conc'"),
        ({"against": "WTT"}, "did you mean WT"),
        ({"against": "SITE"}, "holds text"),
        ({"bins": "3,2"}, "rising edges"),
        ({"bins": 2.5}, "rising edges"),
        ({"bins": [100, 200]}, "within the bins"),
        ({"percentiles": "5,100"}, "between 0 and 100"),
        ({"percentiles": "0.05,0.5,0.95"}, "such as 5,50,95"),
        ({"against": "DV"}, "is the outcome"),
        ({"stratify": "dv"}, "is the outcome"),
        ({"against": ["WT"]}, "one name"),
        ({"level": 95}, "between 0 and 1"),
        ({"replicates": 3}, "at least 20"),
        ({"replicates": 10**8}, "memory"),
        ({"seed": -1}, "seed"),
        ({"colour": "red"}, "unknown option"),
        ({"out": "vpc.gif"}, "must end in"),
    ],
)
def test_bad_options(right, options, message):
    with pytest.raises(OptionError, match=message):
        right.vpc(**options)
