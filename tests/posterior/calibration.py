"""Simulation-based calibration (Talts and others 2018), on data made by formula. As a script: calibration.py TRIALS"""

import sys

import numpy as np
import pandas as pd
from scipy import stats

import pkdsl

MODEL = pkdsl.compile("""
@param begin
    tvcl ~ LogNormal(1, 0.3)
    tvv  ~ LogNormal(3, 0.3)
    ω    ∈ VectorDomain(2; prior = Gamma(4, 0.08))
    C    ~ LKJCholesky(2, 3)
    σ    ~ Uniform(0.05, 0.3)
end
@random η ~ MvNormal(cor2cov(C, ω))
@pre begin
    CL = tvcl * exp(η[1])
    Vc = tvv * exp(η[2])
end
@dynamics Central1
@derived conc ~ LogNormal(log(Central / Vc), σ)
""")
NAMES = ["tvcl", "tvv", "ω[1]", "ω[2]", "C[2,1]", "σ", "η[1] of ID 1"]
SUBJECTS, TIMES, KEPT = 5, np.array([0.0, 1, 6, 16]), 49


def ranks(seed):
    """Of the true values among the posterior's draws, from 0 to KEPT."""
    rng = np.random.default_rng([seed, 77])
    tvcl, tvv, sds = rng.lognormal(1, 0.3), rng.lognormal(3, 0.3), rng.gamma(4, 0.08, 2)
    rho, sigma = 2 * rng.beta(3, 3) - 1, rng.uniform(0.05, 0.3)
    effects = rng.multivariate_normal([0, 0], np.outer(sds, sds) * [[1, rho], [rho, 1]], SUBJECTS)
    cl, v = (np.array([tvcl, tvv]) * np.exp(effects)).T[..., None]
    conc = 100 / v * np.exp(-cl / v * TIMES + sigma * rng.standard_normal((SUBJECTS, 4)))
    time = np.tile(TIMES, SUBJECTS)
    table = pd.DataFrame({"ID": np.repeat(range(SUBJECTS), 4), "TIME": time, "AMT": 100 * (time == 0)})
    table["DV"] = np.where(time > 0, conc.ravel(), np.nan)
    fit = MODEL.fit(table, method="nuts", chains=1, warmup=150, draws=KEPT * 5, starts=2, seed=seed)
    drawn = fit.inference_data["posterior"].to_dataset().isel(chain=0, draw=slice(None, None, 5))
    columns = [drawn.tvcl, drawn.tvv, *drawn.ω.T, drawn.C[:, 1, 0], drawn.σ, drawn.random_effects[:, 0, 0]]
    return ([tvcl, tvv, *sds, rho, sigma, effects[0, 0]] > np.array(columns).T).sum(0)


def p_values(trials, bins):
    """By quantity, of a chi-squared test that its ranks are uniform."""
    found = np.array([ranks(seed) for seed in range(trials)]) * bins // (KEPT + 1)
    return {
        name: stats.chisquare(np.bincount(own, minlength=bins)).pvalue for name, own in zip(NAMES, found.T, strict=True)
    }


if __name__ == "__main__":
    print(*(f"{name}: p = {p:.3f}" for name, p in p_values(int(sys.argv[1]), 10).items()), sep="\n")
