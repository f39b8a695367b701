"""The figures for distill: python tests/benchmarks/distill.py [simulated|warfarin|neutropenia] [options]

`simulated` recovers known formulas from simulated data. The other two time the whole process with an empty cache.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from timing import EXAMPLES, HERE, print_header, print_row, timed

import pkdsl

sys.path.append(str(HERE.parent / "distill"))
from systems import SYSTEMS

SEEDS = (201, 202, 203, 204, 205)


def recovery(system, seed, folder):
    """How the winner counts: as the true form, as its equal, or as a miss; and the cells of its row."""
    data = system.data(seed)
    truth = system.truth.fit(data, se=False)
    neural = pkdsl.load_run(folder) if folder.exists() else system.neural.fit(data, se=False, seed=seed, out=folder)
    started = time.perf_counter()
    found = neural.distill()
    best = found.candidates[0]
    no_larger = best["n_parameters"] <= truth.n_parameters
    # The same shapes with a number held at 0 or 1 are another formula, so the count must agree as well.
    same = best["form"] in system.forms and best["n_parameters"] == truth.n_parameters
    verdict = "true form" if same else "as good" if no_larger and best["ofv"] <= truth.ofv + 2 else "MISS"
    extra = best["n_parameters"] - truth.n_parameters
    notes = "tied" * bool(found.tied) + " network better" * found.network_is_better
    figures = [f"{best['ofv'] - truth.ofv:+.1f}", f"{extra:+d}", found.fits, f"{time.perf_counter() - started:.0f}"]
    return verdict, [f"`{best['formula']}`", *figures, notes]


def simulated(options, folder):
    print_header(
        "System", "Seed", "Verdict", "Winner", "Objective less truth's", "More parameters", "Fits", "Seconds", ""
    )
    verdicts = []
    for name, system in SYSTEMS.items():
        for seed in options.seeds if not options.only or any(word in name for word in options.only) else ():
            verdict, cells = recovery(system, seed, (options.keep or folder) / f"{name} {seed}")
            verdicts.append(verdict)
            print_row(name, seed, verdict, *cells)
    print(
        f"\n{len(verdicts) - verdicts.count('MISS')} of {len(verdicts)}, {verdicts.count('true form')} as the true form"
    )


def whole_process(folder, fit, *more):
    fit.save(folder / "run", overwrite=True)
    words = [
        "distill",
        folder / "run",
        "--out",
        folder / "model.pkm",
        "--run",
        folder / "best",
        "--overwrite",
        "--json",
    ]
    cold = os.environ | {"PKDSL_CACHE_DIR": tempfile.mkdtemp(dir=folder)}
    seconds, done = timed(
        lambda: subprocess.run([sys.executable, "-m", "pkdsl", *words, *more], capture_output=True, env=cold)
    )
    if done.returncode not in (0, 3):
        sys.exit(done.stderr.decode())
    formula = f"`{json.loads(done.stdout)['candidates'][0]['formula']}`" + ", not converged" * bool(done.returncode)
    return seconds, formula, pkdsl.load_run(folder / "best")


def warfarin(options, folder):
    data = EXAMPLES / "warfarin.csv"
    print_header("Network", "Seed", "Seconds", "Winner", "Objective", "The network's", "The Imax model's")
    for path, method in (
        (EXAMPLES / "warfarin_node" / "mlp.pkm", "focei"),
        (HERE / "models" / "warfarin_node.pkm", "saem"),
    ):
        for seed in options.seeds if not options.only or method in options.only else ():
            own = {"method": method, "seed": seed, "se": False}
            imax, neural = pkdsl.load(EXAMPLES / "warfarin.pkm").fit(data, **own), pkdsl.load(path).fit(data, **own)
            seconds, found, best = whole_process(folder, neural)
            print_row(method, seed, f"{seconds:.0f}", found, *(f"{fit.ofv:.1f}" for fit in (best, neural, imax)))


def neutropenia(options, folder):
    """The design of the example. The network was stopped by validation data, so the formulas are ranked both ways."""
    friberg, ude = (pkdsl.load(EXAMPLES / "neutropenia" / f"{name}.pkm") for name in ("friberg", "ude"))
    design = {"dose": "amt=1100*LEVEL", "covariates": {"LEVEL": np.repeat(np.arange(1, 11), 10)}, "as_data": True}
    print_header("Seed", "Ranked by", "Seconds", "Winner", "Test loss", "The UDE's")
    for seed in options.seeds:
        trial = friberg.simulate(times="0:24:72, 120:96:600", seed=seed, **design)
        training, validation, test = map(trial.query, ["LEVEL <= 8 and ID % 10 == 1", "LEVEL == 9", "LEVEL == 10"])
        neural = ude.fit(training, starts=3, validation=validation)
        validation.to_csv(held_out := folder / "validation.csv", index=False)
        for criterion, words in (("validation", ["--validation", held_out]), ("BIC", [])):
            if not options.only or criterion in options.only:
                seconds, found, best = whole_process(folder, neural, *words)
                losses = [-fit.predict(test).attrs["loglikelihood"] for fit in (best, neural)]
                print_row(seed, criterion, f"{seconds:.0f}", found, *(f"{loss:.1f}" for loss in losses))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (simulated, warfarin, neutropenia)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=parts)
    parser.add_argument("--seeds", nargs="+", type=int, default=SEEDS)
    parser.add_argument(
        "--only", nargs="+", metavar="WORD", help="words of systems' names; focei or saem; validation or BIC"
    )
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keeps the networks' fits for another run")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["PKDSL_CACHE_DIR"] = str(options.keep or scratch)
        for name in [options.part] if options.part else parts:
            parts[name](options, Path(scratch))
