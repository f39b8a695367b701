"""Simulates a study shaped like that of Bisaso and others (2025), whose own data are private."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

import pkdsl

HERE, PATIENTS, DOSE, INTERVAL = Path(__file__).parent, 196, 600, 24
DRIVERS, IRRELEVANT = ("conc", "cd4", "vl"), "height"
# Each item's log odds at baseline, and their change per SD of log concentration, CD4 count and viral load.
# The drug acts only after baseline.
ITEMS = {
    "insomnia": (-1.0, 1.3, 0.0, 0.0),
    "dreams": (-0.8, 1.5, 0.0, 0.0),
    "sleepwalking": (-2.4, 0.8, 0.0, 0.0),
    "auditory": (-2.0, 0.0, 0.0, 1.2),
    "visual": (-2.0, 0.0, 0.0, 1.2),
    "tactile": (-2.2, 0.0, -0.8, 0.0),
    "mmse": (-0.8, 0.0, -1.4, 0.0),
}
TREATED = {0: 0.0, 14: 1.0, 84: 0.6}  # by day: the drug's effect wanes


def mid_dose(individuals, ka):
    """The concentration halfway through a dosing interval at steady state, from each patient's own estimates."""
    ke = individuals.CL / individuals.Vc
    eliminated, absorbed = (np.exp(-k * INTERVAL / 2) / (1 - np.exp(-k * INTERVAL)) for k in (ke, ka))
    return (DOSE * ka / (individuals.Vc * (ka - ke)) * (eliminated - absorbed)).to_numpy()


def study(seed):
    """The PK fit, and a row per patient and visit."""
    rng, pk = np.random.default_rng(seed), pkdsl.load(HERE / "efavirenz.pkm")
    people = pd.DataFrame({"POOR": rng.binomial(1, 0.2, PATIENTS), "WT": rng.normal(55, 8, PATIENTS).round()})
    regimen = f"amt={DOSE}, ii={INTERVAL}, ss=1"
    fit = pk.fit(pk.simulate(dose=regimen, covariates=people, times="2, 8, 23", as_data=True, seed=seed))

    patients = pd.DataFrame(
        {"ID": fit.individuals.ID, "conc": mid_dose(fit.individuals, fit.estimates["tvka"]).round(2)}
    )
    patients["cd4"], patients["vl"] = rng.lognormal([5.0, 11.5], [0.6, 1.2], (PATIENTS, 2)).round().T
    patients[IRRELEVANT] = rng.normal(163, 8, PATIENTS).round()
    logs = np.log(patients[list(DRIVERS)])
    conc, cd4, vl = ((logs - logs.mean()) / logs.std()).to_numpy().T
    frailty, visits = rng.normal(0, 0.7, PATIENTS), [patients.assign(DAY=day) for day in TREATED]
    for item, (baseline, *slopes) in ITEMS.items():
        proneness = baseline + frailty + rng.normal(0, 0.8, PATIENTS) + slopes[1] * cd4 + slopes[2] * vl
        for visit, treated in zip(visits, TREATED.values(), strict=True):
            odds, chance = proneness + treated * (0.8 + slopes[0] * conc), rng.random(PATIENTS)
            answers = (chance < expit(odds)).astype(int) + (item == "mmse") * (chance < expit(odds - 2))
            visit[item] = np.where(rng.random(PATIENTS) < 0.02, 9, answers)
    visits[-1] = visits[-1][rng.random(PATIENTS) > 0.08]  # dropout
    table = pd.concat(visits).sort_values(["ID", "DAY"])
    return fit, table[["ID", "DAY", *ITEMS, *DRIVERS, IRRELEVANT]].reset_index(drop=True)
