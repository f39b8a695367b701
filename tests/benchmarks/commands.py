"""Times every command and its Python call: python tests/benchmarks/commands.py [COMMAND ...]

The inputs are simulated here: an indirect response to an oral drug, in 20 subjects and in 500. The searches, which
make tens of fits, get 100 subjects in place of 500. Python's time is a second call in one process.
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from timing import EXAMPLES, measured, print_header, print_row, timed

import pkdsl

TEXT = """
@const penalty = 1
@param begin
    tvka ~ LogNormal(0, 1)
    tvcl ~ LogNormal(1, 1)
    tvv  ~ LogNormal(3.5, 1)
    base ~ LogNormal(4, 1)
    kout ~ LogNormal(-1.5, 1)
    ec50 ~ LogNormal(1, 1)
    Ω    ∈ PDiagDomain([0.2, 0.1, 0.05]; prior = Exponential(0.3))
    σ    ∈ VectorDomain(2; init = [0.15, 3], prior = LogNormal(0, 2))
end
@random η ~ MvNormal(Ω)
@covariates WT
@pre begin
    Ka = tvka * exp(η[1])
    CL = tvcl * (WT / 70)^0.75 * exp(η[2])
    Vc = tvv * WT / 70
    R0 = base * exp(η[3])
end
@init R = R0
@vars cp = Central / Vc
@dynamics begin
    Depot'   = -Ka * Depot
    Central' = Ka * Depot - CL * cp
    R'       = kout * R0 - kout * R * (1 + 2 * cp / (ec50 + cp))
end
@derived begin
    conc ~ LogNormal(log(cp), σ[1])
    effect ~ Normal(R, σ[2])
end
"""
NEURAL = TEXT.replace("ec50 ~ LogNormal(1, 1)", "nn ∈ MLPDomain(1, 3, (1, identity); reg = L2(0.1 * penalty))").replace(
    "2 * cp / (ec50 + cp)", "nn(cp / 5)[1]"
)
SEARCHES = ("covsearch", "tune", "distill", "profile", "bootstrap", "sir", "fit nuts")


def write_inputs(count):
    rng, times = np.random.default_rng(count), [0, 0.5, 2, 4, 8, 16, 24, 48]
    table = pd.DataFrame({"ID": np.repeat(range(count), len(times)), "TIME": np.tile(times, count)})
    table = table.assign(AMT=rng.choice([100, 300], len(table)) * (table["TIME"] == 0))
    table = table.assign(
        WT=rng.normal(70, 12, count).round()[table["ID"]], AGE=rng.integers(20, 80, count)[table["ID"]]
    )
    for name, text in (("model", TEXT), ("neural", NEURAL)):
        Path(f"{name}.pkm").write_text(text, encoding="utf-8")
    pkdsl.load("model.pkm").simulate(table, as_data=True, out="data.csv", overwrite=True)
    pkdsl.load("model.pkm").fit("data.csv", out="run", overwrite=True)


def model():
    return pkdsl.load("model.pkm")


def run():
    return pkdsl.load_run("run")


# The command's words, and the same in Python.
COMMANDS = {
    "check": ("check model.pkm data.csv", lambda: model().check("data.csv")),
    "compile": ("compile model.pkm data.csv", lambda: model().show(data="data.csv")),
    "import": (
        f"import {EXAMPLES}/theophylline.mlxtran --out out/m.pkm",
        lambda: pkdsl.import_mlxtran(EXAMPLES / "theophylline.mlxtran"),
    ),
    "fit": ("fit model.pkm data.csv --out out/run", lambda: model().fit("data.csv")),
    "fit saem": ("fit model.pkm data.csv --method saem", lambda: model().fit("data.csv", method="saem")),
    "fit vi": ("fit model.pkm data.csv --method vi", lambda: model().fit("data.csv", method="vi")),
    "fit nuts": (
        "fit model.pkm data.csv --method nuts --warmup 200 --draws 200",
        lambda: model().fit("data.csv", method="nuts", warmup=200, draws=200),
    ),
    "simulate": ("simulate run --replicates 100 --out out/s.csv", lambda: run().simulate(replicates=100)),
    "predict": ("predict run data.csv --out out/p.csv", lambda: run().predict("data.csv")),
    "vpc": ("vpc run --out out/v.png", lambda: run().vpc()),
    "report": ("report run --out out/r.html", lambda: run().report("out/r.html", overwrite=True)),
    "compare": ("compare run run", lambda: pkdsl.compare("run", "run")),
    "importance": ("importance run data.csv", lambda: run().importance("data.csv")),
    "bootstrap": ("bootstrap run --samples 20", lambda: run().bootstrap(20)),
    "profile": ("profile run --parameters ec50", lambda: run().profile("ec50")),
    "sir": ("sir run --samples 500", lambda: run().sir(500)),
    "covsearch": (
        "covsearch model.pkm data.csv --parameters CL --covariates AGE",
        lambda: model().covsearch("data.csv", parameters=["CL"], covariates=["AGE"]),
    ),
    "tune": (
        "tune neural.pkm data.csv --space penalty=1,10 --folds 2",
        lambda: pkdsl.load("neural.pkm").tune("data.csv", {"penalty": [1, 10]}, folds=2),
    ),
    "distill": ("distill neural --out out/d.pkm", lambda: pkdsl.load_run("neural").distill()),
}


def cells(name):
    words, call = COMMANDS[name]
    if name == "distill":
        pkdsl.load("neural.pkm").fit("data.csv", out="neural", overwrite=True)
    shutil.rmtree("cache", ignore_errors=True)
    runs = []
    for _ in range(2):
        shutil.rmtree("out", ignore_errors=True)
        os.mkdir("out")
        runs.append(measured([sys.executable, "-m", "pkdsl", *words.split()]))
    if runs[1][0] < 4:  # otherwise what a first call loads is lost in the noise
        call()
    return f"{runs[0][0]:.1f}", f"{runs[1][0]:.1f}", f"{timed(call)[0]:.2f}", f"{runs[0][1]:.0f}"


if __name__ == "__main__":
    print_header(
        "Command", *(f"{size}: {what}" for size in ("Small", "Large") for what in ("cold", "cached", "Python", "MB"))
    )
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["PKDSL_CACHE_DIR"] = "cache"
        for name in sys.argv[1:] or COMMANDS:
            row = []
            for count in (20, 100 if name in SEARCHES else 500):
                fresh = not (folder := Path(scratch, str(count))).exists()
                folder.mkdir(exist_ok=True), os.chdir(folder)
                write_inputs(count) if fresh else None
                row += cells(name)
            print_row(name, *row)
