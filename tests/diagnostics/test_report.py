"""The report, the plots, the notebook displays and the commands."""

import json
import re
import subprocess
import sys
from html import escape
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from diagnostics import trials
from matplotlib import rcParams
from numpy.testing import assert_allclose
from typer.testing import CliRunner

import pkdsl
from pkdsl.cli import application
from pkdsl.report.figures import VERMILION
from pkdsl.report.mathml import typeset

AWKWARD = ["<script>alert(1)</script>", "$x^$", "=1+1", "_\\$患者"]


@pytest.fixture(scope="module")
def awkward(biphasic):
    """With such text for IDs, levels and a column's name, and a second period after a reset."""
    first, second = (
        trials.biphasic(seed, 4).assign(EVID=lambda d, e=e: (d.AMT > 0) * e) for seed, e in enumerate((1, 4))
    )
    data = pd.concat([first, second]).sort_values("ID", kind="stable").drop(columns=["WT", "SITE"])
    data = data.assign(ID=np.repeat(AWKWARD, 18), **{"<b>$a_$": np.repeat(AWKWARD[:2], 36)})
    return biphasic.fit(data, se=False)


def run(*words):
    return CliRunner().invoke(application(), list(map(str, words)))


def assert_legible(figure):
    """Both axes of each panel are labelled, and all text is within the figure and clear of other text."""
    figure.draw_without_rendering()
    texts = [text for legend in figure.legends for text in legend.get_texts()]
    assert len({text.get_text() for text in texts}) == len(texts)
    for axes in figure.axes:
        assert axes.get_xlabel()
        assert axes.get_ylabel()
        texts += [axes.xaxis.label, axes.yaxis.label, axes._left_title]
        texts += [tick.label1 for axis in (axes.xaxis, axes.yaxis) for tick in axis._update_ticks()]
    boxes = [(text.get_text(), text.get_window_extent()) for text in texts if text.get_text()]
    for index, (text, box) in enumerate(boxes):
        assert all(figure.bbox.contains(*corner) for corner in box.corners()), text
        assert not [(text, other) for other, its in boxes[:index] if box.overlaps(its)]


def test_a_report_stands_alone_and_says_what_is_wrong(wrong, tmp_path):
    wrong.save(tmp_path / "run")
    out, table = tmp_path / "report.html", tmp_path / "residuals.csv"
    result = run("report", tmp_path / "run", "--out", out, "--table", table, "--json")
    assert result.exit_code == 0
    page, findings = out.read_text(encoding="utf-8"), json.loads(result.stdout)["findings"]
    assert trials.problems(findings) >= {"trend", "vpc"}
    assert "have a trend against time" in page
    assert "is left out" not in page
    assert page.count('src="data:image/png') == page.count("<img") == 9
    assert not re.search(r'<script|<link|https?:|src="(?!data:)', page)
    assert_allclose(pd.read_csv(table).NPDE, wrong.residuals().NPDE)


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("method", ["pooled", "saem", "evaluated", "scored", "survival"])
def test_every_kind_of_fit_has_a_whole_report(request, biphasic, method, tmp_path):
    if method in ("scored", "survival"):
        fit = request.getfixturevalue(method)
    else:
        fit = biphasic.fit(trials.biphasic(0, 4), **{"evaluate": True} if method == "evaluated" else {"method": method})
    fit.save(tmp_path / "run")
    summary = pkdsl.load_run(tmp_path / "run").report(tmp_path / "report.html", replicates=50)
    assert summary["checks"]
    assert not [finding for finding in summary["findings"] if "left out" in finding["text"]]


@pytest.mark.filterwarnings("ignore:Glyph")
def test_users_text_stays_text(awkward, tmp_path):
    awkward.report(tmp_path / "r.html", table=tmp_path / "r.csv", title=AWKWARD[0], replicates=50)
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert "<script" not in page
    assert "<b>$" not in page
    assert all(escape(text) in page for text in AWKWARD)
    assert '\n"\'=1+1"' in (tmp_path / "r.csv").read_text(encoding="utf-8")
    assert "<script" not in pkdsl.compare({AWKWARD[0]: awkward, "b": awkward})._repr_html_()
    check = awkward.vpc(stratify="<b>$a_$", replicates=50, out=tmp_path / "vpc.svg")
    assert not list(ElementTree.parse(tmp_path / "vpc.svg").iterfind(".//{*}script"))
    for figure in (check.plot(), awkward.plot_individuals(), awkward.plot_covariates()):
        assert_legible(figure)


@pytest.mark.slow
def test_plots_are_legible_and_leave_matplotlib_alone(right, scored, survival):
    before = dict(rcParams)
    figures = [right.plot_convergence(), right.plot_effects(), right.plot_covariates(), right.plot_states("cp")]
    figures += [right.plot_goodness_of_fit(log=True), right.plot_residuals(), right.plot_profiles(log=True)]
    figures += [right.plot_individuals(ids=[3, 5], log=True), right.vpc(stratify="WT").plot(log=True)]
    figures += [scored.vpc().plot(), scored.plot_goodness_of_fit("grade"), survival.vpc(replicates=50).plot()]
    for figure in figures:
        assert_legible(figure)
    assert figures[0]._repr_png_().startswith(b"\x89PNG")
    assert dict(rcParams) == before


def test_long_ticks_and_titles_stay_readable(biphasic):
    data = trials.biphasic(0, 6).assign(SITE=lambda d: "University hospital, ward " + (d.ID % 3).astype(str))
    data = data.assign(DV=data.DV * np.exp(-0.5 * data.TIME))
    fit = biphasic.fit(data, params={"tvcl": 19}, evaluate=True, se=False)
    assert_legible(fit.plot_goodness_of_fit(replicates=50))
    assert_legible(figure := fit.plot_profiles(by="SITE"))
    assert " ".join(figure.axes[2].get_title("left").split()).endswith("ward 2 (n = 2)")
    assert_allclose(figure.axes[2].lines[-1].get_xdata(), trials.TIMES)


def test_strata_share_their_axes_and_the_legend_names_what_is_drawn(right):
    figure = right.vpc(stratify="dose", percentiles=[10, 90], replicates=50).plot()
    assert len({(axes.get_xlim(), axes.get_ylim(), axes.get_yscale()) for axes in figure.axes}) == 1
    assert not [text for text in figure.legends[0].get_texts() if "median" in text.get_text()]


@pytest.mark.slow
def test_a_value_beyond_a_limit_is_shown_at_the_limit(scored, tmp_path):
    data = trials.scores(0, 20).assign(level=lambda d: d.level.where(d.level > 0.4, -99))
    fit = scored.model.fit(data, evaluate=True, se=False)
    for figure in (fit.vpc("level", replicates=50).plot(), fit.plot_goodness_of_fit("level", replicates=50)):
        assert figure.axes[0].get_ylim()[0] > -2
    assert VERMILION not in {line.get_color() for line in figure.axes[0].lines}  # the trend, which would be biased
    profile = fit.plot_profiles("level").axes[0]
    assert min(line.get_ydata().min() for line in profile.lines) == 0.4
    # Everyone has the same predictions, so a corrected check would be the plain one again.
    assert len(fit.report(tmp_path / "r.html", replicates=50)["checks"]) == 3
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert "(0.4 to " in page
    assert f"2 (n = {(data.grade == 2).sum()})" in page


def test_a_wild_residual_leaves_the_histogram_readable(biphasic):
    data = trials.biphasic(0, 6)
    data.loc[3, "DV"] *= 100
    axes = biphasic.fit(data, evaluate=True, se=False).plot_residuals(replicates=50).axes[0]
    assert axes.get_xlim()[1] < 10
    assert "beyond" in axes.get_title("left")


def test_individual_curves_pass_through_the_table_s_predictions(awkward):
    rows = awkward.table.query("ID == '=1+1'")
    (axes,) = awkward.plot_individuals(ids="=1+1").axes
    for line, column in zip(axes.lines, ("PRED", "IPRED"), strict=False):
        time, value = line.get_data()
        assert np.isnan(time).sum() == 1  # between the periods
        assert_allclose(value[np.isin(time, trials.TIMES)], rows[column])


def test_plots_refuse_what_they_cannot_draw(right, scored, survival):
    for draw, message in (
        (lambda: right.plot_individuals(ids=[99]), "no subject has the ID 99"),
        (lambda: right.plot_states("Centrl"), "did you mean 'Central'"),
        (lambda: right.plot_covariates("AGE"), "unknown covariate"),
        (scored.plot_residuals, "say which output"),
        (scored.plot_convergence, "no iterations"),
        (scored.plot_states, "no states"),
        (lambda: scored.plot_individuals("fits"), "no times"),
        (survival.plot_effects, "no estimates of random effects"),
        (lambda: survival.vpc(corrected=True), "continuous"),
    ):
        with pytest.raises(pkdsl.OptionError, match=message):
            draw()


def test_equations_are_well_formed_mathml(right):
    text = """@param a ∈ RealDomain(init = 1)
        @covariates S W
        @derived y ~ Normal((S == "<i>") - (W <= -1e-7 && a < 2) / sqrt(a)^2, a)"""
    lines = typeset(pkdsl.compile(text).checked)
    root = ElementTree.fromstring(f"<p>{''.join(map(''.join, lines)).replace('<wbr>', '')}</p>")
    assert all(not element.tail and (element.tag in ("mi", "mn", "mo") or not element.text) for element in root.iter())
    assert {"≤", "<", "∧", "∼"} <= {element.text for element in root.iter("mo")}
    assert all(len(element) == 2 for tag in ("mfrac", "msup", "msub") for element in root.iter(tag))
    assert "<mfrac>" in right.model._repr_html_()
    assert "<td>tvcl</td>" in right._repr_html_()


def test_commands(right, wrong, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    right.save("two")
    wrong.save("one")
    trials.biphasic(9, 6).to_csv("held.csv", index=False)
    result = run("vpc", "two", "--stratify", "dose", "--corrected", "--bins", "0,1,8,24", "--out", "v.csv", "--json")
    assert len(json.loads(result.stdout)["statistics"]) == len(pd.read_csv("v.csv")) == 2 * 3 * 3
    assert "Wrote v.pdf" in run("vpc", "two", "--out", "v.pdf", "--against", "tad").stdout
    assert run("vpc", "two", "--out", "v.csv", "--overwrite").exit_code == 0
    result = run("compare", "one", "two", "--validation", "held.csv", "--data", "where = ID < 4", "--json")
    assert set(json.loads(result.stdout)["best"].values()) == {"two"}
    assert "two against one" in run("compare", "one", "two").stdout
    for words, message in (
        (["vpc", "two", "--out", "v.csv"], "--overwrite"),
        (["report", "two", "--out", "v.csv"], "must end in"),
        (["report", "two", "--out", "r.html", "--table", "v.csv"], "--overwrite"),
        (["report", "two", "--out", "missing/r.html"], "no folder"),
        (["report", "held.csv", "--out", "r.html"], "not a run folder"),
        (["compare", "one", "two", "--validation", "none.csv"], "none.csv"),
    ):
        result = run(*words, "--json")
        assert result.exit_code == 2
        assert message in json.loads(result.stdout)["error"]


def test_the_commands_and_a_model_s_display_import_nothing_heavy():
    display = f"pkdsl.compile({trials.EVENTS!r})._repr_html_()"
    code = f"import sys, pkdsl.cli.diagnostics; {display}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"numpy", "jax", "matplotlib"} & set(loaded)
