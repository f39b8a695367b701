"""Quick, seeded versions of fuzzing.py and faults.py, and the stated limits."""

import json
import random
import re
import sys

import pytest
from robustness import faults, fuzzing

import pkdsl


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("make", [fuzzing.model, fuzzing.mlxtran, fuzzing.table])
def test_damaged_input_gives_a_result_or_a_message(make):
    accepted, found = fuzzing.fuzz(make, 150)
    assert not found and 0 < accepted < 150


@pytest.mark.slow
@pytest.mark.parametrize("fault", faults.FAULTS)
def test_faults_lose_nothing(fault, tmp_path):
    for seed in range(faults.FAULTS[fault]):
        fault(tmp_path, random.Random(seed))


def test_a_run_that_a_kill_left_between_two_names_comes_back(tmp_path):
    run = faults.stored(tmp_path)
    run.rename(tmp_path / ".run.0.old")
    with pytest.raises(pkdsl.OptionError, match="not a run folder"):
        pkdsl.load_run(run)
    (tmp_path / ".run.0.partial").mkdir()
    faults.assert_whole(run)


def test_line_ends_are_no_damage(tmp_path):
    for path in (run := faults.stored(tmp_path)).iterdir():
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert faults.contents(pkdsl.load_run(run)) == faults.contents(faults.truth())


def test_opening_a_model_or_a_run_executes_nothing(tmp_path, monkeypatch):
    run, code = faults.stored(tmp_path), "__import__('pathlib').Path('ran').touch()"
    monkeypatch.chdir(tmp_path)
    for text in (f"@pre a = {code}", f'@data where = X == "{code}"', "@pre begin\nexec = 1\neval = exec + 1\nend"):
        try:
            pkdsl.compile(text).show("jax")
        except pkdsl.ModelError as error:
            assert "<model>:1" in str(error)
    record = json.loads((run / "run.json").read_text(encoding="utf-8"))
    del record["checksum"], record["files"]
    (run / "run.json").write_text(json.dumps(record | {"format": 1}))
    (run / "table.csv").write_bytes(b"cpathlib\nPath\n(S'ran'\ntR.")
    assert "pathlib" in str(pkdsl.load_run(run).table)
    assert not (tmp_path / "ran").exists()


ORAL = faults.MODEL.read_text(encoding="utf-8")
EXCESS = {
    "weights": ("@param nn ∈ MLPDomain(1000, 1000, 1000, (1, identity))", None, ["check"]),
    "doses": (ORAL, "TIME,AMT,II,ADDL,DV\n0,1,1e-6,2000000000,.\n5000,.,.,.,1\n", ["fit"]),
    "times": (ORAL, None, ["simulate", "--dose", "amt=1", "--times", "0:1e-9:100", "--out", "o.csv"]),
    "subjects": (ORAL, None, ["simulate", "--dose", "amt=1", "--times", "1", "--subjects", 10**12, "--out", "o.csv"]),
    "replicates": (ORAL, faults.DATA.read_text(), ["simulate", "--replicates", 10**12, "--out", "o.csv"]),
    "draws": (ORAL, faults.DATA.read_text(), ["fit", "--method", "nuts", "--draws", 10**10]),
    "occasions": (
        "@param ω ∈ RealDomain(lower = 0)\n@random κ ~ Normal(0, ω) | OCC\n@derived y ~ Normal(κ, 1)",
        "OCC,y\n" + "".join(f"{k},1\n" for k in range(5000)),
        ["fit"],
    ),
    "states": ("@dynamics begin\n" + "".join(f"A{k}' = -A{k}^2\n" for k in range(5000)) + "end", None, ["compile"]),
}


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits on a process")
@pytest.mark.parametrize("case", EXCESS)
def test_excess_is_refused_within_a_cap_on_memory_and_time(case, tmp_path):
    text, table, (verb, *options) = EXCESS[case]
    (tmp_path / "m.pkm").write_text(text, encoding="utf-8")
    (tmp_path / "d.csv").write_text(table or "")
    process = faults.started(tmp_path, verb, "m.pkm", *["d.csv"] * bool(table), *options, DATA=3 << 30, CPU=30)
    message = process.communicate()[1]
    assert process.returncode == 2 and re.search("limit|at most|2 to 5,000,000", message), message[-500:]
