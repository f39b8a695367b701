"""Against a linear mixed model with known variances, whose posterior, evidence and LOO have formulas."""

import json
import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from typer.testing import CliRunner

import pkdsl
from pkdsl.cli import application

TEXT = """
@param begin
    level ~ Normal(1, 2)
    slope ~ Normal(0, 1)
    ω ∈ RealDomain(init = 0.7, fixed = true)
end
@random η ~ Normal(0, ω)
@derived y ~ Normal(level + η + slope * t, 0.5)
"""
IDS, TIMES = np.repeat(np.arange(8), 4), np.tile([0.0, 1, 2, 3], 8)
DESIGN = np.column_stack([np.ones(32), TIMES, np.eye(8)[IDS]])
MEAN, VARIANCE = np.r_[1.0, np.zeros(9)], np.r_[4, 1, [0.49] * 8]
RNG = np.random.default_rng(3)
Y = DESIGN @ RNG.normal(MEAN, VARIANCE**0.5) + 0.5 * RNG.standard_normal(32)
TABLE = pd.DataFrame({"ID": IDS, "TIME": TIMES, "y": Y})
COVARIANCE = np.linalg.inv(np.diag(1 / VARIANCE) + DESIGN.T @ DESIGN / 0.25)
CENTRE = COVARIANCE @ (MEAN / VARIANCE + DESIGN.T @ Y / 0.25)
MARGINAL = stats.multivariate_normal(DESIGN @ MEAN, DESIGN * VARIANCE @ DESIGN.T + 0.25 * np.eye(32))


@cache
def fitted(method, **options):
    return pkdsl.compile(TEXT).fit(TABLE, method=method, **options)


@pytest.mark.parametrize(
    ("method", "options"), [("nuts", {}), ("vi", {"draws": 4000}), ("vi", {"draws": 4000, "batch_size": 4})]
)
def test_moments(method, options):
    fit = fitted(method, **options)
    drawn = fit.inference_data["posterior"]
    draws = np.concatenate(np.dstack([drawn["level"], drawn["slope"], drawn["random_effects"][..., 0]]))
    sd = np.diag(COVARIANCE) ** 0.5
    assert fit.converged and not fit.warnings
    np.testing.assert_allclose((draws.mean(0) - CENTRE) / sd, 0, atol=0.1)
    np.testing.assert_allclose(draws.std(0), sd, rtol=0.07)
    assert fit.posterior["level"]["mean"] == pytest.approx(fit.estimates["level"])
    assert fit.standard_errors["slope"] == pytest.approx(draws[:, 1].std(), rel=1e-3)


def test_the_elbo_of_an_exact_family_is_the_evidence():
    assert fitted("vi", draws=4000).sampling["elbo"] == pytest.approx(MARGINAL.logpdf(Y), abs=1.0)


def test_loo():
    precision = np.linalg.inv(MARGINAL.cov)
    exact = stats.norm(0, np.diag(precision) ** -0.5).logpdf(precision @ (Y - MARGINAL.mean) / np.diag(precision))
    np.testing.assert_allclose(fitted("nuts").table["LOO"], exact, atol=0.1)
    assert fitted("nuts").loo["elpd"] == pytest.approx(exact.sum(), abs=0.3)


def test_threads_do_not_change_the_draws():
    one, three = (fitted("nuts", draws=100, threads=threads) for threads in (1, 3))
    assert one.inference_data["posterior"].equals(three.inference_data["posterior"])
    assert one.estimates != fitted("nuts", draws=100, seed=1).estimates


def test_predictions_for_a_known_and_a_new_subject():
    table = pd.concat([TABLE[TABLE.ID == 2], pd.DataFrame({"ID": [2, 99], "TIME": 12.0})])
    rows = fitted("nuts").predict(table).iloc[-2:]
    known, new = np.r_[1, 12, np.eye(8)[2]], np.r_[1, 12, np.zeros(8)]
    mean, sd = np.array([known, new]) @ CENTRE, np.sqrt([known @ COVARIANCE @ known, new @ COVARIANCE @ new + 0.49])
    for names, spread in (
        (["IPRED", "IPRED_SD", "IPRED_LOWER", "IPRED_UPPER"], sd),
        (["NEW_MEAN", "NEW_SD", "LOWER", "UPPER"], np.hypot(sd, 0.5)),
    ):
        expected = np.column_stack([mean, spread, mean - 1.645 * spread, mean + 1.645 * spread])
        np.testing.assert_allclose((rows[names] - expected) / spread[:, None], 0, atol=0.15)


def test_simulations_draw_from_the_posterior():
    fit, options = (
        fitted("nuts"),
        {"times": [10], "subjects": 1, "replicates": 3000, "variability": False, "residual": False},
    )
    far = np.r_[1, 10, np.zeros(8)]
    assert fit.simulate(**options)["y"].std() == pytest.approx(np.sqrt(far @ COVARIANCE @ far), rel=0.06)
    assert fit.simulate(**options, params={"slope": 0})["y"].std() == pytest.approx(COVARIANCE[0, 0] ** 0.5, rel=0.06)
    assert fit.simulate(**options, uncertainty=False)["y"].std() == pytest.approx(0, abs=1e-9)
    # The subjects of one replicate share its parameters, so their mean varies by more than their own effects allow.
    means = fit._assess(2000).replicates.values.mean(0)
    average = np.r_[1, 1.5, np.zeros(8)]
    assert means.var() == pytest.approx(average @ COVARIANCE @ average + 0.49 / 8 + 0.25 / 32, rel=0.12)


@pytest.mark.usefixtures("h5py")
def test_a_run_folder_opens_in_pkdsl_and_in_arviz(tmp_path):
    fit = fitted("nuts")
    fit.save(tmp_path / "run")
    for again in (pkdsl.load_run(tmp_path / "run"), pickle.loads(pickle.dumps(fit))):
        pd.testing.assert_frame_equal(again.simulate(replicates=3), fit.simulate(replicates=3), check_dtype=False)
    arviz = pytest.importorskip("arviz")
    stored = arviz.from_netcdf(tmp_path / "run/posterior.nc")
    assert float(arviz.ess(stored)["slope"]) == pytest.approx(fit.posterior["slope"]["ess_bulk"])
    assert float(arviz.rhat(stored)["level"]) == pytest.approx(fit.posterior["level"]["rhat"])
    assert arviz.loo(stored).elpd == pytest.approx(fit.loo["elpd"], abs=0.05)


@pytest.mark.usefixtures("h5py")
def test_damaged_draws_are_an_error(tmp_path):
    fitted("nuts").save(tmp_path / "run")
    content = bytearray((path := tmp_path / "run/posterior.nc").read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    with pytest.raises(pkdsl.OptionError, match=r"posterior\.nc"):
        pkdsl.load_run(tmp_path / "run").simulate(replicates=2)


@pytest.mark.usefixtures("h5py")
def test_commands(tmp_path):
    def run(*words):
        done = CliRunner().invoke(application(), [*map(str, words), "--json"], catch_exceptions=False)
        return done.exit_code, json.loads(done.stdout)

    TABLE.to_csv(data := tmp_path / "data.csv", index=False)
    (model := tmp_path / "model.pkm").write_text(TEXT, encoding="utf-8")
    (values := tmp_path / "values.json").write_text('{"slope": 1}')
    full, held, plain = (tmp_path / name for name in ("full", "held", "plain"))
    assert {"mean", "sd", "rhat", "ess_bulk"} <= run(
        "fit", model, data, "--method", "nuts", "--draws", 500, "--out", full
    )[1]["posterior"]["slope"].keys()
    assert run("fit", model, data, "--method", "vi", "--fix", "slope", "--params", values, "--out", held)[0] == 0
    ranked = run("compare", held, full)[1]
    assert (
        ranked["best"] == {"loo": str(full)}
        and ranked["runs"][0]["delta_loo"] < -2 * ranked["runs"][0]["delta_loo_se"] < 0
    )
    run("fit", model, data, "--out", plain)
    assert not run("compare", plain, full)[1]["comparable"]
    for folder in (full, held):
        assert run("report", folder, "--out", folder / "report.html", "--replicates", 50)[0] == 0
        assert (
            "Prior and posterior predictive"
            in (folder / "report.html").read_text(encoding="utf-8").partition('id="data"')[2]
        )
    assert "posterior" in run("bootstrap", full)[1]["error"]
    assert "nuts" in run("fit", model, data, "--warmup", 100)[1]["error"]
