"""Times whole fits beside nlmixr2's: python tests/benchmarks/fits.py [CASE ...]

Rscript must be on the PATH, with nlmixr2, nlmixr2data and jsonlite. A run of every case takes 20 minutes.
"""

import json
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
from timing import EXAMPLES, HERE, command, median_of, print_header, print_row, rscript, timed

import pkdsl

MODELS = HERE / "models"
# The model, the table, and the outer optimiser with which nlmixr2 does best. Its FOCEI does not finish the network.
FOCEI = {
    "bolus_2cpt": (MODELS / "bolus_2cpt.pkm", "Bolus_2CPT", "nlminb"),
    "warfarin_pkpd": (EXAMPLES / "warfarin.pkm", "warfarin", "bobyqa"),
    "oral_mm": (MODELS / "oral_mm.pkm", "Oral_1CPTMM", "bobyqa"),
    "wbc_friberg": (MODELS / "wbc_friberg.pkm", "wbcSim", "bobyqa"),
    "warfarin_node": (MODELS / "warfarin_node.pkm", "warfarin", None),
    "pheno": (EXAMPLES / "phenobarbital.pkm", "pheno_sd", "bobyqa"),
    "theo_closed": (MODELS / "theo_closed.pkm", "theo_sd", "bobyqa"),
    "theo_ode": (EXAMPLES / "theophylline.pkm", "theo_sd", "bobyqa"),
}
WEIGHTS = " ".join(next(p.elements for p in pkdsl.load(MODELS / "warfarin_node.pkm").checked.parameters if p.layers))
# What nlmixr2's thetas are, in its order. The typical values are logarithms, and imax is a logit.
THETAS = {
    "oral_mm": "tvka tvv tvvm tvkm σ",
    "warfarin_pkpd": "tvlag tvka tvcl tvv σ_add σ_prop tvr0 tvkout tvic50 imax σ_pca",
    "warfarin_node": f"tvlag tvka tvcl tvv σ_add σ_prop tvr0 tvkout {WEIGHTS} σ_pca",
}
DEFAULT_CASES = [*(case for case in FOCEI if FOCEI[case][2]), *(f"{case}:saem" for case in THETAS)]


def ours(folder, model, data, *options):
    """With an empty cache, and then with a full one. Standard errors and the run folder are included."""

    def fit(cache):
        words = ["fit", model, data, "--json", "--out", folder / "run", "--overwrite", *options]
        return json.loads(command(cache, *words))

    cold, result = median_of(3, lambda: fit(tempfile.mkdtemp(dir=folder)))
    fit(folder / "cache")
    return cold, median_of(3, lambda: fit(folder / "cache"))[0], result


def scored(model, data, params):
    fit = pkdsl.load(model).fit(data, params=params, evaluate=True, se=False, samples=10_000)
    return fit.importance_sampling["ofv"]


def their_estimates(case, result):
    def natural(name, x):
        return np.exp(x) if name.startswith("tv") else 1 / (1 + np.exp(-x)) if name == "imax" else x

    thetas = zip(THETAS[case].split(), result["theta"], strict=True)
    return {name: natural(name, x) for name, x in thetas} | {"Ω": result["omega"]}


def compare(folder, name):
    case, _, saem = name.partition(":")
    model, table, optimiser = FOCEI[case]
    data, script = folder / f"{table}.csv", HERE / "nlmixr2" / f"{case}.R"
    theirs, their_fit = timed(lambda: rscript("fit.R", script, data, saem or optimiser, 1))
    cold, cached, our_fit = ours(folder, model, data, *(["--method", "saem"] if saem else []))
    objectives = [their_fit.get("ofv"), our_fit["ofv"]]
    if saem:
        objectives = [scored(model, data, at) for at in (their_estimates(case, their_fit), our_fit["estimates"])]
    times = (f"{seconds:.1f} s ({theirs / seconds:.1f}×)" for seconds in (cold, cached))
    print_row(name, f"{theirs:.1f} s", *times, *(f"{ofv:.2f}" for ofv in objectives))


def second_fit(folder, case):
    model, table, optimiser = FOCEI[case]
    data = folder / f"{table}.csv"
    theirs = rscript("fit.R", HERE / "nlmixr2" / f"{case}.R", data, optimiser, 2)["seconds"]
    pkdsl.load(model).fit(data)
    seconds = median_of(9, lambda: pkdsl.load(model).fit(data))[0]
    print(f"{case}, second fit in one process: nlmixr2 {theirs:.2f} s, pkdsl {seconds:.3f} s ({theirs / seconds:.0f}×)")


def main(folder, cases):
    os.environ["PKDSL_CACHE_DIR"] = str(folder / "cache")
    rscript("export.R", folder)
    print_header("Case", "nlmixr2", "pkdsl, empty cache", "pkdsl, cached", "nlmixr2's objective", "pkdsl's")
    for case in cases:
        compare(folder, case)
    for case in filter(lambda case: case.startswith("theo"), cases):
        second_fit(folder, case)
    model, data = EXAMPLES / "warfarin.pkm", EXAMPLES / "warfarin.csv"
    for words in (["--help"], ["check", model], ["check", model, data]):
        seconds = median_of(5, lambda words=words: command(folder / "cache", *words))[0]
        print(f"pkdsl {' '.join(Path(word).name for word in words)}: {seconds:.2f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), sys.argv[1:] or DEFAULT_CASES)
