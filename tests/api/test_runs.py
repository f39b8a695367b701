"""Run folders."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import pkdsl

# Folders that released versions wrote. They are never regenerated.
STORED = sorted((Path(__file__).parent / "stored").iterdir())


def test_a_run_comes_back_whole(fit, tmp_path):
    fit.save(tmp_path / "run")
    opened = pkdsl.load_run((tmp_path / "run").rename(tmp_path / "moved"))
    assert opened.summary() == fit.summary()
    for name in ("table", "individuals", "history"):
        pd.testing.assert_frame_equal(getattr(opened, name), getattr(fit, name), check_dtype=False, check_exact=True)
    pd.testing.assert_frame_equal(opened.simulate(seed=3), fit.simulate(seed=3), check_dtype=False)


@pytest.mark.parametrize("folder", STORED, ids=lambda folder: folder.name)
def test_stored_runs_open(folder, tmp_path, request):
    if (folder / "posterior.nc").exists():
        request.getfixturevalue("h5py")
    fit = pkdsl.load_run(folder)
    assert (len(fit.table), len(fit.individuals)) == (fit.n_observations, fit.n_subjects)
    assert len(fit.history) > 1 or float(fit.inference_data["posterior/tvcl"].mean()) == pytest.approx(
        fit.estimates["tvcl"]
    )
    assert fit.predict().attrs["loglikelihood"] == pytest.approx(fit.loglikelihood, abs=1e-4)
    assert fit.report(tmp_path / "report.html", replicates=50)["bytes"] > 0


def test_nothing_is_replaced_unless_asked(fit, tmp_path):
    fit.save(run := tmp_path / "run")
    (run / "notes.txt").write_text("mine")
    with pytest.raises(pkdsl.OptionError, match="--overwrite"):
        fit.save(run)
    fit.save(run, overwrite=True)
    assert (run / "notes.txt").read_text() == "mine"
    with pytest.raises(pkdsl.OptionError, match="never replaced"):
        fit.save(tmp_path, overwrite=True)


def test_a_failed_write_leaves_the_old_run(fit, tmp_path, monkeypatch):
    fit.save(run := tmp_path / "run")

    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("pkdsl.api.runs.write_json", full)
    with pytest.raises(pkdsl.OptionError, match="No space"):
        fit.save(run, overwrite=True)
    assert pkdsl.load_run(run).ofv == fit.ofv
    assert [entry.name for entry in tmp_path.iterdir()] == ["run"]


@pytest.mark.parametrize(("change", "message"), [({"format": 99}, "newer pkdsl"), ({"result": 1}, "damaged")])
def test_an_unreadable_record_is_explained(tmp_path, change, message):
    record = shutil.copytree(STORED[0], tmp_path / "run") / "run.json"
    record.write_text(json.dumps(json.loads(record.read_text(encoding="utf-8")) | change))
    with pytest.raises(pkdsl.OptionError, match=message):
        pkdsl.load_run(record.parent)
