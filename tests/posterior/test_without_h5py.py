"""Python 3.15 has no h5py. Everything but reading and writing posterior.nc must work there."""

import json
import pickle
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

import pkdsl
from pkdsl.cli import application

STORED_RUN = Path(__file__).parents[1] / "api" / "stored" / "format_2_posterior"
MODEL, DATA = STORED_RUN / "model.pkm", STORED_RUN / "data.csv"
EXPECTED_MESSAGE = r"posterior\.nc needs h5py.*Python 3\.14.*pip install h5py"


@pytest.fixture(autouse=True)
def block_h5py(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "h5py", None)
    monkeypatch.chdir(tmp_path)


def run_command(*arguments):
    result = CliRunner().invoke(application(), [*map(str, arguments), "--json"], catch_exceptions=False)
    return result.exit_code, json.loads(result.stdout)


@pytest.mark.parametrize("method", ["nuts", "vi"])
def test_fit_with_out_fails_before_compiling(method, tmp_path):
    messages = []
    with pytest.raises(pkdsl.OptionError, match=f"{method} can run without --out.*{EXPECTED_MESSAGE}"):
        pkdsl.load(MODEL).fit(DATA, method=method, out="run", progress=messages.append)
    assert messages == []
    assert list(tmp_path.iterdir()) == []


def test_posterior_in_memory_works_but_cannot_be_saved(tmp_path):
    model = pkdsl.compile("@param level ~ Normal(0, 10)\n@derived y ~ Normal(level, 1)")
    fit = model.fit({"ID": [1, 1, 2, 2], "TIME": [0, 1, 0, 1], "y": [1.0, 2, 3, 4]}, method="vi")
    with pytest.raises(pkdsl.OptionError, match=f"writing .*{EXPECTED_MESSAGE}"):
        fit.save("run")
    assert list(tmp_path.iterdir()) == []
    restored = pickle.loads(pickle.dumps(fit))
    assert float(restored.inference_data["posterior/level"].mean()) == pytest.approx(10 / 4.01, abs=0.1)
    assert len(restored.simulate(replicates=3)) == 12


@pytest.mark.parametrize(
    "arguments",
    [
        ["simulate", STORED_RUN, "--replicates", 2, "--out", "simulated.csv"],
        ["predict", STORED_RUN, DATA, "--out", "predicted.csv"],
        ["vpc", STORED_RUN, "--out", "vpc.png"],
        ["report", STORED_RUN, "--out", "report.html"],
        ["fit", MODEL, DATA, "--method", "nuts", "--out", "run"],
    ],
    ids=lambda arguments: arguments[0],
)
def test_command_that_needs_posterior_file_fails_without_output(arguments, tmp_path):
    exit_code, result = run_command(*arguments)
    assert exit_code == 2
    assert "posterior.nc needs h5py" in result["error"]
    assert list(tmp_path.iterdir()) == []


@pytest.mark.filterwarnings("ignore:these values come from a fit that did not converge")
def test_stored_posterior_opens_without_its_draws():
    fit = pkdsl.load_run(STORED_RUN)
    assert fit.posterior["tvcl"]["mean"] == pytest.approx(fit.estimates["tvcl"])
    assert len(fit.simulate(replicates=2, uncertainty=False)) == 2 * fit.n_observations
    assert pkdsl.compare({"first": fit, "second": fit}).comparable
    with pytest.raises(pkdsl.OptionError, match=f"reading .*{EXPECTED_MESSAGE}"):
        _ = fit.inference_data


def test_evaluation_is_saved_because_it_has_no_draws():
    fit = pkdsl.load(MODEL).fit(DATA, method="nuts", params=STORED_RUN, evaluate=True, out="run")
    assert pkdsl.load_run("run").ofv == fit.ofv == pytest.approx(pkdsl.load_run(STORED_RUN).ofv, abs=1e-3)
