"""What a machine with the default settings makes of two real surveys. The tests and the benchmark share it."""

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

import pkdsl

ITEMS = ["mo", "sc", "ua", "pd", "ad"]
EQ5D = """
@param rbm ∈ RBMDomain(32)
@joint rbm begin
    mo, sc, ua, pd, ad ∈ Levels(1:3; missing = 9) | time
    vas ∈ Gaussian(lower = 0, upper = 100, missing = 999) | time
    procedure ∈ Levels("Hip Replacement", "Knee Replacement", "Groin Hernia", "Varicose Vein")
end
"""
MOOD = """
@param rbm ∈ RBMDomain(32)
@joint rbm begin
    sleepy, drowsy, jittery, energetic, tense, calm, at_ease ∈ Levels(0:3) | time
    drug ∈ Binary(1, 2) | time
end
@data begin
    id = (study, id)
    where = id != missing && time <= 2
end
"""


def second_visit(reference, seed):
    """By item, for half of the patients given their first visit: the largest error of a simulated proportion, that
    of a multinomial regression, and the ratio of the two log-losses."""
    table = pd.read_csv(reference / "proms" / "nhs_eq5d" / "data.csv")
    before, after = (table[table.time == visit].set_index("id") for visit in ("Pre-op", "Post-op"))
    held = np.random.default_rng(seed).permutation(len(before)) % 2 == 0
    fit = pkdsl.compile(EQ5D).fit(table[table.id.isin(before.index[~held])], seed=seed)
    baseline = before[held].reset_index()
    simulated, predicted = fit.simulate(baseline, replicates=20, seed=seed), fit.predict(baseline, seed=seed)
    simulated, predicted = (own[own.time == "Post-op"].set_index("id") for own in (simulated, predicted))
    vas = before.vas.where(before.vas != 999)
    inputs = pd.get_dummies(before[[*ITEMS, "procedure"]].astype(str))
    inputs = inputs.assign(vas=((vas - vas.mean()) / vas.std()).fillna(0), no_vas=vas.isna())
    rows = {}
    for item in ITEMS:
        answers = after[item].loc[before.index]
        training, test = (answers[own & (answers != 9)] for own in (~held, held))
        regression = LogisticRegression(max_iter=1000).fit(inputs.loc[training.index], training)
        theirs = pd.DataFrame(regression.predict_proba(inputs.loc[test.index]), columns=regression.classes_)
        # A level that the training half lacks gets half an answer, or the regression's loss would be infinite.
        theirs = theirs.reindex(columns=[1, 2, 3], fill_value=0.5 / len(training)).to_numpy()
        ours = predicted.loc[test.index, [f"P_{item}_{level}" for level in (1, 2, 3)]].to_numpy()
        observed, drawn = (np.eye(3)[own - 1] for own in (test, simulated.loc[test.index, item]))
        errors = [np.abs(own.mean(0) - observed.mean(0)).max() for own in (drawn, theirs)]
        rows[item] = [*errors, np.log(ours[observed == 1]).mean() / np.log(theirs[observed == 1]).mean()]
    return pd.DataFrame(rows, index=["error", "regression_error", "log_loss_ratio"]).T


def caffeine_effects(reference, seed):
    """For two items at the first occasion: the simulated and the observed mean on caffeine less that on placebo."""
    table = pd.read_csv(reference / "proms" / "caffeine_mood" / "data.csv")
    fit, observed = pkdsl.compile(MOOD).fit(table, seed=seed), table.query("time == 1").groupby("drug")
    placebo, caffeine = (
        fit.simulate(table.assign(drug=drug), until=1, given="drug", replicates=3, seed=seed).query("time == 1")
        for drug in (1, 2)
    )
    return {
        item: (caffeine[item].mean() - placebo[item].mean(), observed[item].mean().diff()[2])
        for item in ("sleepy", "jittery")
    }
