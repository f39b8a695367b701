"""Injects faults into fits, caches and run folders. As a script: faults.py TIMES

Each function injects one, and asserts that nothing stored is lost and nothing wrong is given as right.
"""

import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from functools import cache
from pathlib import Path

import pkdsl

EXAMPLES = Path(__file__).parents[2] / "examples"
MODEL, DATA = EXAMPLES / "theophylline.pkm", EXAMPLES / "theophylline.csv"
SAVING = """
import pickle, sys, pkdsl
fit = pkdsl.load_run(sys.argv[1])
fit = pickle.loads(pickle.dumps(fit))
while True:
    fit.save(sys.argv[1], overwrite=True)
    print(flush=True)
"""


@cache
def truth():
    return pkdsl.load(MODEL).fit(DATA)


def contents(fit):
    return (
        fit.estimates,
        fit.ofv,
        fit.model.text,
        fit.population.digest,
        *(t.to_csv() for t in (fit.table, fit.individuals, fit.history)),
    )


def stored(folder):
    shutil.rmtree(run := folder / "run", ignore_errors=True)
    truth().save(run)
    (run / "notes.txt").write_text("mine")
    return run


def assert_whole(run):
    assert contents(pkdsl.load_run(run))[:4] == contents(truth())[:4] and (run / "notes.txt").read_text() == "mine"


def started(folder, *words, **limits):
    """A pkdsl process, under limits such as FSIZE=100."""
    capped = "".join(f"resource.setrlimit(resource.RLIMIT_{name}, ({n}, {n}));" for name, n in limits.items())
    code = f"import resource, pkdsl.cli; {capped} pkdsl.cli.main()"
    environment = os.environ | {"PKDSL_CACHE_DIR": str(folder / "cache"), "PYTHONDONTWRITEBYTECODE": "1"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
    return subprocess.Popen([sys.executable, "-c", code, *map(str, words)], cwd=folder, env=environment, **pipes)


def fitting(folder, *words, **limits):
    return started(folder, "fit", MODEL, DATA, "--json", *words, **limits)


def assert_right(process):
    out, errors = process.communicate()
    assert "Traceback" not in errors and json.loads(out)["ofv"] == truth().ofv, errors


def damage(path, rng):
    content, kind = bytearray(path.read_bytes()), rng.choice(["flip", "flip", "digit", "cut", "empty", "delete"])
    where = rng.choice([k for k, byte in enumerate(content) if chr(byte).isdigit() or kind != "digit"] or [0])
    content[where : where + 1] = bytes(
        byte ^ 1 << rng.randrange(8 if kind == "flip" else 1) for byte in content[where : where + 1]
    )
    path.unlink() if kind == "delete" else path.write_bytes(content[: {"cut": where, "empty": 0}.get(kind)])


def killed_fit(folder, rng):
    run = stored(folder)
    shutil.rmtree(folder / "cache", ignore_errors=True)
    process = fitting(folder, "--out", run, "--overwrite")
    time.sleep(rng.uniform(0.2, 2.5))
    process.kill(), process.communicate()
    assert_whole(run)
    assert_right(fitting(folder, "--out", run, "--overwrite"))


def killed_save(folder, rng):
    with subprocess.Popen([sys.executable, "-c", SAVING, run := stored(folder)], stdout=subprocess.PIPE) as process:
        assert process.stdout.readline()
        time.sleep(rng.uniform(0, 0.05))
        process.kill()
    assert_whole(run)


def full_disk(folder, rng):
    """Writes fail part-way, at a limit on the size of any file."""
    process = fitting(folder, "--out", run := stored(folder), "--overwrite", FSIZE=rng.randrange(12_000))
    assert_right(process)
    assert process.returncode == 2
    assert_whole(run)


def damaged_cache(folder, rng):
    if not (folder / "cache").exists():
        assert_right(fitting(folder))
    for path in (folder / "cache").glob("[!.]*"):
        if rng.random() < 0.7:
            damage(path, rng)
    assert_right(fitting(folder))


def shared_cache(folder, rng):
    shutil.rmtree(folder / "cache", ignore_errors=True)
    for process in [fitting(folder), fitting(folder)]:
        assert_right(process)


def damaged_run(folder, rng):
    expected = contents(pkdsl.load_run(run := stored(folder)))
    damage(rng.choice(sorted(run.iterdir())), rng)
    try:
        found = contents(pkdsl.load_run(run))
    except pkdsl.PkdslError:
        return
    assert found == expected


FAULTS = {killed_fit: 1, killed_save: 3, full_disk: 1, damaged_cache: 1, shared_cache: 1, damaged_run: 100}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for fault, weight in FAULTS.items():
            for seed in range(count := weight * int(sys.argv[1])):
                fault(Path(scratch), random.Random(seed))
            print(f"{fault.__name__}: {count} injected, all survived", flush=True)
