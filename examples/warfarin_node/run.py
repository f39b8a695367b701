"""A neural ODE for warfarin's effect, in five runs: python examples/warfarin_node/run.py FOLDER"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import pkdsl

HERE, out = Path(__file__).parent, Path(sys.argv[1])
out.mkdir(exist_ok=True)


def fit(model, **options):
    return pkdsl.load(HERE / model).fit(HERE.parent / "warfarin.csv", se=False, **options)


# With an effect on every weight, and then without annealing, so that the needless variances can vanish.
# One chain per subject selects the same two weights as the default of four, in less time.
first = fit("all_effects.pkm", method="saem", chains=1)
second = fit("all_effects.pkm", method="saem", params=first, annealing=False, chains=1)
print("SDs of the weights' effects:", second.random_effects.sd.filter(like="ζ").round(3).tolist())
runs = {
    "all effects": first,
    "all effects, no annealing": second,
    "two effects": fit("two_effects.pkm", method="saem", params=second),
    "two effects, first-stage variability": fit(
        "two_effects.pkm", method="saem", params=second, variability="first-stage"
    ),
    "MLPDomain, FOCE-I": fit("mlp.pkm", starts=3, samples=3000),
    "Imax": fit("../warfarin.pkm", method="saem"),
}


def inhibition(run, cp):
    estimates = run.estimates
    if "imax" in estimates:
        return estimates["imax"] * cp / (estimates["tvic50"] + cp)
    if "nn" in estimates:
        return run.network()(cp)
    return np.maximum(np.outer(cp, estimates["W1"]) + estimates["b1"], 0) @ estimates["W2"] + estimates["b2"]


figure, cp = Figure(figsize=(7, 4.5), layout="constrained"), np.linspace(0, 16, 200)
axes = figure.add_subplot(xlabel="Warfarin (mg/L)", ylabel="Inhibition of production")
for (name, run), style in zip(runs.items(), ["C0:", "C0--", "C1:", "C1--", "C4-", "k-"], strict=True):
    print(f"{name}: objective {run.importance_sampling['ofv']:.1f}" + ", not converged" * (not run.converged))
    axes.plot(cp, np.minimum(inhibition(run, cp), 1), style, label=name)
axes.legend()
figure.savefig(out / "inhibition.png", dpi=130)
runs["two effects"].report(out / "two_effects.html", overwrite=True)
runs["MLPDomain, FOCE-I"].report(out / "mlp.html", overwrite=True)
print(f"Wrote inhibition.png, two_effects.html and mlp.html to {out}.")
