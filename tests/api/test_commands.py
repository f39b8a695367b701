"""The command line: output, exit status, and what is left on disk."""

import json
import signal
import subprocess
import sys
import time

import pandas as pd
import pytest
from typer.testing import CliRunner

import pkdsl
from pkdsl.cli import application


def run(*words, status=0):
    result = CliRunner().invoke(application(), list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_fit_prints_one_object(files):
    result = json.loads(run("fit", *files, "--json").stdout)
    assert result["ofv"] == pytest.approx(116.803, abs=1e-3)
    assert (result["method"], result["converged"], result["n_subjects"], result["n_observations"]) == (
        "focei",
        True,
        12,
        132,
    )
    assert result["estimates"].keys() == result["standard_errors"].keys() == {"tvka", "tvcl", "tvv", "Ω", "σ"}
    assert result["seconds"].keys() == {"compile", "estimate", "covariance", "total"}


def test_fit_prints_a_table(files):
    text = run("fit", *files).stdout
    assert all(part in text for part in ("objective 116.803", "AIC", "RSE %", "95% interval", "CV %", "shrinkage %"))


def test_a_run_feeds_the_other_commands(files, tmp_path):
    run("fit", *files, "--out", "run")
    again = json.loads(run("fit", *files, "--params", "run", "--evaluate", "--no-se", "--json").stdout)
    assert again["ofv"] == pytest.approx(116.803, abs=1e-3)
    run("simulate", "run", "--out", "simulated.csv", "--replicates", 2)
    assert len(pd.read_csv("simulated.csv")) == 264
    predicted = json.loads(run("predict", "run", files[1], "--out", "predicted.csv", "--json").stdout)
    assert predicted["loglikelihood"] == pytest.approx(again["loglikelihood"])
    assert "--overwrite" in run("simulate", "run", "--out", "simulated.csv", status=2).stderr


def test_an_unconverged_fit_is_written_with_status_3(files):
    assert "NOT CONVERGED" in run("fit", *files, "--max-iterations", 1, "--out", "run", status=3).stdout
    assert not pkdsl.load_run("run").converged


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--method", "its"], "unknown method"),
        (["--fix", "tvcll"], "did you mean 'tvcl'"),
        (["--se", "score", "--no-se"], "contradict"),
        (["--rtol", "0"], "rtol must be"),
        (["--params", "none.json"], "cannot read"),
        (["--resume"], "no unfinished fit"),
        (["--data", "where = ID < 0"], "where"),
    ],
)
def test_bad_options(files, options, message):
    assert message in run("fit", *files, *options, status=2).stderr


def test_check_and_compile(files):
    assert "12 subjects, 12 dose records, 132 observations" in run("check", *files).stdout
    assert "solved exactly in closed form: Depot, Central" in run("compile", files[0]).stdout


@pytest.mark.skipif(sys.platform == "win32", reason="signals differ")
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_fit_resumes(files, tmp_path, stop):
    words = ["fit", *map(str, files), "--out", "run", "--json", "--starts"]
    restore = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler); "  # a background job ignores it
    program = [sys.executable, "-c", restore + "from pkdsl.cli import main; main()"]
    with subprocess.Popen([*program, *words, "100000"], stdout=subprocess.PIPE) as process:
        while not (tmp_path / "run" / "checkpoint.json").exists() and process.poll() is None:
            time.sleep(0.05)
        process.send_signal(stop)
        output = process.communicate()[0]
    if stop == signal.SIGINT:
        assert process.returncode == 3
        assert not json.loads(output)["converged"]
    assert "--resume" in run(*words, 1, status=2).stderr
    assert "another model, table, method" in run(*words, 1, "--resume", "--method", "fo", status=2).stderr
    resumed = json.loads(run(*words, 1, "--resume").stdout)
    assert [start["start"] for start in resumed["starts"]] == list(range(1, len(resumed["starts"]) + 1))
    assert resumed["ofv"] == pytest.approx(116.803, abs=1e-3)
    assert not (tmp_path / "run" / "checkpoint.json").exists()
