"""Fits from each case's own starting values, with default settings, against NONMEM's."""

import numpy as np
import pandas as pd
import pytest
from reference import independent
from reference.cases import Case, flat
from scipy.integrate import solve_ivp
from scipy.special import expit

OFV_ATOL = 3e-4


def errors_of(case, fit):
    """Our standard errors and NONMEM's, in two rows."""
    theirs = flat(case.values("se"))
    return np.array([flat(fit.standard_errors), theirs])[:, theirs > 0]


@pytest.mark.parametrize(
    ("name", "run", "se"),
    [
        ("wang2007", "focei", "sandwich"),
        ("phenobarbital", "focei", "sandwich"),
        ("oral_one_cpt", "focei", "sandwich"),
        ("infusion_covariates", "focei", "hessian"),
        ("theophylline_fo", "fo", "sandwich"),
        ("pk_binary_joint", "laplace", "hessian"),
    ],
)
def test_objective_and_standard_errors(reference, agree, name, run, se):
    case = Case(reference, name, run)
    fit = case.fit(method=run, se=se)
    assert fit.converged
    agree.close("objectives", f"{name}, {run}", fit.ofv, case.objective, atol=OFV_ATOL)
    agree.close("errors", f"{name}, {se}", *errors_of(case, fit), rtol=0.05)


@pytest.mark.slow
def test_tmdd(reference, agree):
    case = Case(reference, "tmdd_ode", "focei")
    fit = case.fit(se="hessian")
    assert fit.converged
    agree.close("objectives", "tmdd_ode, focei", fit.ofv, case.objective, atol=OFV_ATOL)
    agree.close("errors", "tmdd_ode, hessian", *errors_of(case, fit), rtol=0.05)


def test_moxonidine(reference, agree):
    case = Case(reference, "moxonidine", "focei")
    fit = case.fit()
    assert fit.converged
    agree.close("objectives", "moxonidine, focei", fit.ofv, case.objective, atol=OFV_ATOL)
    # NONMEM's standard error of th6 is 9% above ours. The next test is the referee.
    agree.close("errors", "moxonidine but for one, sandwich", *np.delete(errors_of(case, fit), 5, axis=1), rtol=0.05)


@pytest.mark.slow
def test_moxonidine_s_standard_errors_independently(reference, agree):
    case = Case(reference, "moxonidine", "focei")
    fit, subjects = case.fit(), []
    for _, rows in pd.read_csv(case.data).groupby("ID", sort=False):
        seen = rows[rows.EVID == 0]
        subjects.append((rows.AMT.max(), rows.WT.iloc[0], rows.CLCR.iloc[0], seen.TIME.to_numpy(), seen.DV.to_numpy()))
    modes = fit.individuals[["η[1]", "η[2]", "η[3]"]].to_numpy()

    def objective(x, amount, weight, clearance, time, y, start):
        def moments(eta):
            cl, v, ka = np.array([x[0] * (1 + x[6] * (clearance - 65)), x[1] * weight, x[2]]) * np.exp(eta)
            since = np.maximum(time - x[3], 0)
            f = amount * ka / (v * ka - cl) * (np.exp(-cl / v * since) - np.exp(-ka * since))
            return f, (x[4] * f + x[5]) ** 2

        return independent.focei(moments, y, x[7:], start)[0]

    def objectives(x):
        return np.array([objective(x, *subject, start) for subject, start in zip(subjects, modes, strict=True)])

    x, errors = fit.parameters.estimate.to_numpy(), fit.parameters.se.to_numpy()
    agree.close("independent", "moxonidine, objective", fit.ofv, objectives(x).sum(), atol=1e-4)
    sandwich = independent.sandwich(objectives, x, 0.02 * errors)
    agree.close("independent", "moxonidine, standard errors", errors, sandwich, rtol=0.01)


@pytest.mark.slow
def test_warfarin_is_matched_and_then_beaten(reference, agree):
    case = Case(reference, "warfarin_pkpd", "focei_5eta")
    matched = case.fit(params=case.values("final"), evaluate=True, se=False)
    agree.close("objectives", "warfarin_pkpd, focei, at NONMEM's estimates", matched.ofv, case.objective, atol=OFV_ATOL)
    fit = case.fit(se=False)
    assert fit.converged
    agree.below("objectives", "warfarin_pkpd, focei", fit.ofv, case.objective, margin=-0.5)
    th, variances = [None, *fit.parameters.estimate[:11]], fit.parameters.estimate[11:].to_numpy()

    def objective(rows, start):
        seen = rows[rows.EVID == 0]
        times, position = np.unique(seen.TIME, return_inverse=True)

        def moments(eta):
            cl, v, ec50, kout, e0 = np.exp(np.array([th[k] for k in (3, 4, 8, 9, 10)]) + eta)
            ktr, ka = np.exp(th[1:3])

            def rates(_, a):
                effect = expit(th[7]) * a[2] / (ec50 * v + a[2])
                return -ktr * a[0], ktr * a[0] - ka * a[1], ka * a[1] - cl / v * a[2], kout * (e0 * (1 - effect) - a[3])

            begun = np.array([rows.AMT.max(), 0, 0, e0])
            a = solve_ivp(rates, (0, times[-1]), begun, "DOP853", times, rtol=1e-8, atol=1e-8).y[:, position]
            pk = seen.DVID.to_numpy() == 1
            return np.where(pk, a[2] / v, a[3]), np.where(pk, th[6] ** 2 + (th[5] * a[2] / v) ** 2, th[11] ** 2)

        return independent.focei(moments, seen.DV.to_numpy(), variances, start, tolerance=1e-3)[0]

    modes = fit.individuals[[f"η[{k}]" for k in range(1, 6)]].to_numpy()
    subjects = [rows for _, rows in pd.read_csv(case.data, na_values=".").groupby("ID", sort=False)]
    expected = sum(map(objective, subjects, modes, strict=True))
    agree.close("independent", "warfarin_pkpd, objective", fit.ofv, expected, atol=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["focei", "foce"])
def test_occasions(reference, agree, method):
    case = Case(reference, "occasion_variability", method)
    ofv = case.fit(method=method, evaluate=True, se=False).ofv
    agree.close("objectives", f"occasion_variability, {method}, at given values", ofv, case.objective, atol=OFV_ATOL)


@pytest.mark.parametrize(("run", "method"), [("laplace", "laplace"), ("no_frailty", "pooled")])
def test_weibull(reference, agree, run, method):
    case = Case(reference, "weibull_tte", run)
    fit = case.fit(method=method)
    assert fit.converged
    agree.close("objectives", f"weibull_tte, {method}", fit.ofv, case.objective, atol=OFV_ATOL)


def test_weibull_s_standard_errors_independently(reference, agree):
    """NONMEM's are 5%, 8% and 57% below these."""
    case = Case(reference, "weibull_tte", "laplace")
    fit, rows = case.fit(method="laplace", se="hessian"), pd.read_csv(case.data)
    time, y = rows.TIME.to_numpy(), rows.DV.to_numpy()

    def objectives(x):
        eta = np.zeros(len(time))
        for _ in range(50):  # Newton's steps to the modes; u is the log of the cumulative hazard
            u = np.exp(x[1] + eta) * (np.log(time) - x[0])
            curvature = (u + u**2) * np.exp(u) - y * u + 1 / x[2]
            eta -= np.clip((u * np.exp(u) - y * (1 + u) + eta / x[2]) / curvature, -0.2, 0.2)
        return 2 * (np.exp(u) - y * (x[1] + eta + u - np.log(time))) + eta**2 / x[2] + np.log(x[2] * curvature)

    x, errors = fit.parameters.estimate.to_numpy(), fit.parameters.se.to_numpy()
    theirs = independent.inverse_hessian(objectives, x, 0.005 * errors)
    agree.close("independent", "weibull_tte, standard errors", errors, theirs, rtol=0.01)


@pytest.mark.slow
def test_censoring_is_matched_and_then_beaten(reference, agree):
    case = Case(reference, "two_cpt_blq", "laplace")
    ours = case.fit(params=case.values("final"), evaluate=True, se=False).individuals
    theirs = pd.read_csv(case.folder / "laplace_individual.csv")
    # ID 10's Hessian is nearly singular there, and NONMEM's own table does not add up to its total.
    by_subject = ours.OFV[ours.ID != 10], theirs.OBJ[theirs.ID != 10]
    agree.close("objectives", "two_cpt_blq, laplace, by subject at NONMEM's estimates", *by_subject, atol=OFV_ATOL)
    fit = case.fit(se=False)
    assert fit.converged
    agree.below("objectives", "two_cpt_blq, laplace", fit.ofv, case.objective)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "run"), [("two_cpt_blq", "imp"), ("pk_binary_joint", "saem_imp")])
def test_importance_sampling(reference, agree, name, run):
    case = Case(reference, name, run)
    sampled = case.fit(params=case.values("final"), evaluate=True, se=False, samples=3000).importance_sampling
    # NONMEM's figure has a Monte Carlo error of its own, taken to be no smaller than ours.
    allowed = 3 * np.sqrt(2) * sampled["ofv_error"]
    agree.close("objectives", f"{name}, importance sampling", sampled["ofv"], case.objective, atol=allowed)
