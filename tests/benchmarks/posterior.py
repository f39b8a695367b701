"""NUTS beside CmdStan: the smallest bulk ESS per second. CMDSTAN names its folder, with its compiler on the PATH.

Both take 4 chains of 500 + 1000 draws on all cores, at a target acceptance of 0.85 and from the same starting values.
"Whole" includes compiling the model, but not building CmdStan itself.
"""

import json
import os
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats
from timing import HERE, command, output, print_header, print_row, timed

import pkdsl

TIMES, DOSES = [0.25, 0.5, 1, 2, 4, 6, 9, 12, 18], [200, 400, 800] * 4


def lotka_volterra(folder):
    table = pd.read_csv(HERE.parents[2] / "shared/reference/posteriordb/lotka_volterra/data.csv")
    start = {"theta": [0.5, 0.03, 0.8, 0.03], "z_init": [30, 5], "sigma": [0.4, 0.4]}
    return HERE.parent / "posterior/models/lotka_volterra.pkm", table, {"N": len(table)} | table.to_dict("list"), start


def saturable(folder):
    model = HERE / "models/saturable_bayes.pkm"
    design = [{"ID": i, "TIME": t, "AMT": dose * (t == 0)} for i, dose in enumerate(DOSES) for t in [0, *TIMES]]
    table = pkdsl.load(model).simulate(pd.DataFrame(design), as_data=True, seed=1)
    conc = table.loc[table["TIME"] > 0, "conc" if "conc" in table else "DV"].to_numpy().reshape(len(DOSES), -1)
    start = {"tvka": 1, "tvvm": 20, "tvv": 30, "km": 4, "sigma": 0.15, "omega": [0.25] * 3}
    return model, table, {"N": len(DOSES), "T": len(TIMES), "time": TIMES, "dose": DOSES, "conc": conc.tolist()}, start


def stan(folder, name, data, start):
    """Seconds compiling and sampling, and the draws by name."""
    shutil.copy(HERE / "stan" / f"{name}.stan", folder)
    each = {f"log_{p}": [np.log(start[f"tv{p}"])] * data["N"] for p in ("ka", "vm", "v") if f"tv{p}" in start}
    for file, content in (("data.json", data), ("init.json", start | each)):
        (folder / file).write_text(json.dumps(content))
    compiling = timed(lambda: output(["make", "-C", os.environ["CMDSTAN"], folder / name]))[0]

    def chain(k):
        words = f"sample num_warmup=500 adapt delta=0.85 id={k} random seed=1 init={folder}/init.json"
        output([folder / name, *words.split(), "data", f"file={folder}/data.json", "output", f"file={folder}/{k}.csv"])
        return pd.read_csv(folder / f"{k}.csv", comment="#")

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        sampling, chains = timed(lambda: list(pool.map(chain, range(1, 5))))
    return compiling, sampling, {name: np.array([own[name] for own in chains]) for name in chains[0]}


print_header("Model", "Tool", "Whole (s)", "Sampling (s)", "Smallest ESS", "ESS/s whole", "ESS/s sampling")
for case in (lotka_volterra, saturable):
    with tempfile.TemporaryDirectory() as scratch:
        model, table, data, start = case(folder := Path(scratch))
        table.to_csv(folder / "data.csv", index=False)
        (folder / "start.json").write_text(json.dumps(start))
        words = f"--method nuts --draws 1000 --target-accept 0.85 --params {folder}/start.json --json".split()
        whole, text = timed(lambda: command(folder / "cache", "fit", model, folder / "data.csv", *words))  # noqa: B023
        ours, (compiling, sampling, draws) = json.loads(text), stan(folder, case.__name__, data, start)
    theirs = {name: draws[name.replace("[", ".").rstrip("]")] for name in ours["posterior"]}
    rows = {
        "pkdsl": (whole, ours["seconds"]["estimate"], min(own["ess_bulk"] for own in ours["posterior"].values())),
        "CmdStan": (compiling + sampling, sampling, min(float(array_stats.ess(own)) for own in theirs.values())),
    }
    for tool, (total, alone, ess) in rows.items():
        print_row(case.__name__, tool, *(f"{x:.1f}" for x in (total, alone, ess, ess / total, ess / alone)))
    gap = max(abs(own["mean"] - theirs[name].mean()) / own["sd"] for name, own in ours["posterior"].items())
    print(f"The means differ by at most {gap:.2f} SD.")
