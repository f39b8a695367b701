"""Each library model is simulated by the command in its own comment, and one subject is solved again by SciPy."""

import json
import re
import shlex
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.integrate import solve_ivp
from scipy.special import lambertw
from typer.testing import CliRunner

import pkdsl
from pkdsl.cli import application


def run(*words):
    return CliRunner().invoke(application(), list(words))


def solved(rates, start, times, doses=()):
    """From time 0, with boluses into the first state. A sample precedes a later dose at its time."""
    state, rows = np.array(start, float), []
    stops = sorted({0, *dict(doses), times[-1]})
    for begin, end in pairwise(stops):
        state[0] += dict(doses).get(begin, 0)
        course = solve_ivp(rates, (begin, end), state, "LSODA", dense_output=True, rtol=1e-10, atol=1e-12).sol
        rows += [course(t) for t in times[len(rows) :] if t <= end]
        state = course(end)
    return np.array(rows).T


def compartments(p, t, oral, outer):
    """In concentrations, where the models have amounts."""
    flows, volumes = np.array(outer).reshape(-1, 2).T

    def rates(_, x):
        exchange = flows * (x[1] - x[2:])
        return [-ka * x[0], (ka * x[0] - p.CL * x[1] - exchange.sum()) / p.Vc, *(exchange / volumes)]

    ka, first = (p.Ka, [100, 0]) if oral else (0, [0, 100 / p.Vc])
    return {"cp": solved(rates, first + [0] * len(flows), t)[1]}


def bateman(p, t):
    k = p.CL / p.Vc
    return 100 / p.Vc * p.Ka / (p.Ka - k) * (np.exp(-k * t) - np.exp(-p.Ka * t))


def transit(p, t):
    def rates(s, x):
        return [100 * arrival(s) - p.Ka * x[0], p.Ka * x[0] / p.Vc - p.CL / p.Vc * x[1]]

    arrival = stats.gamma(p.n + 1, scale=p.MTT / (p.n + 1)).pdf
    return {"cp": solved(rates, [0, 0], t)[1]}


def saturable(p, t):
    first = 300 / p.Vc
    return {"cp": p.Km * lambertw(first / p.Km * np.exp((first - p.Vmax / p.Vc * t) / p.Km)).real}


def indirect(on_production, inhibits):
    def expected(p, t):
        def rates(s, r):
            c = bateman(p, s)
            factor = 1 - p.Imax * c / (p.IC50 + c) if inhibits else 1 + p.Smax * c / (p.SC50 + c)
            return p.kout * (p.R0 * factor - r if on_production else p.R0 - factor * r)

        return {"conc": bateman(p, t), "resp": solved(rates, [p.R0], t)[0]}

    return expected


def effect_compartment(p, t):
    site = bateman(SimpleNamespace(CL=p.CL, Vc=p.Vc, Ka=p.ke0), t)
    return {"conc": 100 / p.Vc * np.exp(-p.CL / p.Vc * t), "effect": p.E0 + p.Emax * site / (p.EC50 + site)}


def tmdd(p, t, kon, koff, first):
    def rates(_, x):
        drug, tissue, target, both = x
        bind, out = kon * drug * target - koff * both, p.Q * (drug - tissue)
        return [-(p.CL * drug + out) / p.Vc - bind, out / p.Vp, p.kdeg * (p.R0 - target) - bind, bind - p.kint * both]

    drug, _, target, both = solved(rates, [500 / p.Vc - first, 0, p.R0 - first, first], t)
    return {"drug": drug, "target": target + both}


def tmdd_qss(p, t):
    """The full model with very fast binding, begun in equilibrium."""
    total, kon = 500 / p.Vc, 1e7
    bound = np.roots([1, -(total + p.R0 + p.Kss), total * p.R0]).min()
    return tmdd(p, t, kon, p.Kss * kon - p.kint, bound)


def simeoni(p, t):
    def rates(_, x):
        kill, growth = p.k2 * x[0] * x[1], x[1] / np.linalg.norm([1 / p.λ0, x[1:].sum() / p.λ1], 20)
        return [-p.CL / p.Vc * x[0], growth - kill, *-np.diff([kill, *(p.k1 * x[2:])])]

    return {"weight": solved(rates, [0, p.w0, 0, 0, 0], t, [(day, 30 / p.Vc) for day in (8, 12, 16)])[1:].sum(0)}


def friberg(p, t):
    def rates(s, x):
        k = p.CL / p.Vc
        c = 150 / p.CL * -np.expm1(-k * min(s, 1)) * np.exp(-k * max(s - 1, 0))
        return -4 / p.MTT * np.diff([x[0] * (1 - p.slope * c) * (p.Circ0 / x[4]) ** p.γ, *x])

    return {"neutrophils": solved(rates, [p.Circ0] * 5, t)[4]}


EXPECTED = {
    "pk_iv_1cpt": lambda p, t: {"cp": 100 / p.Vc * np.exp(-p.CL / p.Vc * t)},
    "pk_iv_2cpt": lambda p, t: compartments(p, t, False, [p.Q, p.Vp]),
    "pk_iv_3cpt": lambda p, t: compartments(p, t, False, [p.Q1, p.Vp1, p.Q2, p.Vp2]),
    "pk_oral_1cpt": lambda p, t: {"cp": bateman(p, t)},
    "pk_oral_2cpt": lambda p, t: compartments(p, t, True, [p.Q, p.Vp]),
    "pk_oral_3cpt": lambda p, t: compartments(p, t, True, [p.Q1, p.Vp1, p.Q2, p.Vp2]),
    "pk_oral_lag": lambda p, t: {"cp": bateman(p, np.maximum(t - p.Tlag, 0))},
    "pk_oral_transit": transit,
    "pk_saturable": saturable,
    "indirect_inhibit_production": indirect(on_production=True, inhibits=True),
    "indirect_inhibit_loss": indirect(on_production=False, inhibits=True),
    "indirect_stimulate_production": indirect(on_production=True, inhibits=False),
    "indirect_stimulate_loss": indirect(on_production=False, inhibits=False),
    "effect_compartment": effect_compartment,
    "tmdd_full": lambda p, t: tmdd(p, t, p.kon, p.koff, 0),
    "tmdd_qss": tmdd_qss,
    "tumour_simeoni": simeoni,
    "tumour_claret": lambda p, t: {"diameter": p.y0 * np.exp(p.kg * t + p.kd / p.λ * np.expm1(-p.λ * t))},
    "myelosuppression": friberg,
}


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def simulated(name, *more):
    """The rows from the comment's command, and the starting values."""
    model = pkdsl.library(name, out="my model.pkm")
    _, *words = shlex.split(re.search(r"^# Simulate: (.*)", model.text, re.M)[1])
    done = run(*words, *more, "--json")
    assert done.exit_code == 0, done.output
    assert json.loads(done.stdout)["warnings"] == []
    return pd.read_csv("rows.csv"), {p.name: p.init[0] for p in model.checked.parameters}


def test_every_model_is_annotated_checked_and_tested():
    assert set(pkdsl.library()) == {*EXPECTED, "event_weibull", "event_repeated"}
    for name in pkdsl.library():
        model = pkdsl.library(name)
        assert model.check()["warnings"] == [], name
        assert re.findall(r"^# (Units|Columns|Simulate):", model.text, re.M) == ["Units", "Columns", "Simulate"], name


@pytest.mark.parametrize("name", EXPECTED)
def test_a_subject_s_course(name):
    individual = re.findall(r"(\w+) += (tv\w+) \* exp\((η\[\d\])\)", pkdsl.library(name).text)
    rows, values = simulated(name, "--no-residual", *(f"--variable={effect}" for *_, effect in individual))
    rows = rows[rows.ID == 1]
    values |= {own: values[typical] * np.exp(rows[effect].iloc[0]) for own, typical, effect in individual}
    for column, expected in EXPECTED[name](SimpleNamespace(**values), rows.TIME.to_numpy(float)).items():
        ours = rows["conc" if column == "cp" else column]
        np.testing.assert_allclose(ours, expected, rtol=2e-5, atol=1e-7 * expected.max())


def test_weibull_times():
    rows, p = simulated("event_weibull", "--subjects=2000")
    law = stats.weibull_min(p["shape"], scale=p["scale"] * np.exp(-p["β"] / p["shape"]))
    rows = rows[rows.EVID == 0]
    happened = rows.DV == 1
    assert len(rows) == 2000
    assert stats.binomtest(happened.sum(), 2000, law.cdf(365)).pvalue > 0.01
    assert stats.kstest(law.cdf(rows.TIME[happened]) / law.cdf(365), "uniform").pvalue > 0.01


@pytest.mark.slow
def test_repeated_events():
    rows, p = simulated("event_repeated", "--subjects=2000")
    counts = rows.groupby("ID").DV.sum()

    def rates(_, x):
        return [-p["CL"] / p["Vc"] * x[0], p["tvh0"] / (1 + x[0] / p["IC50"])]

    typical = solved(rates, [0, 0], [168], [(24 * day, 100 / p["Vc"]) for day in range(7)])[1, 0]
    assert counts.mean() == pytest.approx(typical * np.exp(p["Ω"] / 2), abs=3 * counts.sem())


def test_the_command_lists_prints_and_copies():
    assert json.loads(run("library", "--json").stdout) == {"models": pkdsl.library()}
    assert re.search(r"^pk_iv_1cpt +One compartment", run("library").stdout, re.M)
    assert run("library", "tmdd_qss").stdout == pkdsl.library("tmdd_qss").text
    copied = json.loads(run("library", "tmdd_qss", "--out", "mine.pkm", "--json").stdout)
    assert pkdsl.load(copied["out"]).text == copied["text"]
    assert run("library", "pk_iv_1cpt", "--out", "mine.pkm").exit_code == 2
    assert pkdsl.load("mine.pkm").text == copied["text"]
    assert run("library", "pk_iv_1cpt", "--out", "mine.pkm", "--overwrite").exit_code == 0
    assert pkdsl.load("mine.pkm").check()["states"] == ["Central"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["tmdd_qs"], "did you mean 'tmdd_qss'"),
        (["../../examples/warfarin"], "has no model"),
        (["--out", "mine.pkm"], "name the model"),
        (["tmdd_qss", "--out", "mine.csv"], "must end in one of .pkm"),
        (["tmdd_qss", "--out", "absent/mine.pkm"], "there is no folder"),
    ],
)
def test_refusals(words, message, tmp_path):
    done = run("library", *words)
    assert done.exit_code == 2
    assert message in done.stderr
    assert not any(tmp_path.iterdir())
