"""How kernels are compiled and run."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import equinox.internal
import jax
import numpy as np
import pandas as pd
import pytest
from engine.checks import Derivatives, central, design

import pkdsl
from pkdsl.engine import executables
from pkdsl.engine.lanes import Lanes
from pkdsl.engine.tasks import Values

EXAMPLES = Path(__file__).parents[2] / "examples"
THEOPHYLLINE = [EXAMPLES / "theophylline.pkm", EXAMPLES / "theophylline.csv"]
SATURABLE = """
@param begin
    vm ∈ RealDomain(init = 12)
    lag ∈ RealDomain(init = 0.4)
end
@dosecontrol lags = lag
@dynamics X' = -vm * X / (30 + X)
@derived y = X
"""


@pytest.mark.parametrize("solver", ["Tsit5", "Kvaerno5"])
def test_the_loops_stay_native(solver):
    engine = Derivatives(SATURABLE, design([1], AMT=100, RATE=50, II=12, SS=1), solver=solver)
    text = executables.executable_for(engine.runner.kernel(Values(("y",), engine.lanes))).result().as_text()
    entry = text[text.index("\nENTRY") :]
    assert "xla_cpu_small_call" in entry
    assert " while(" not in entry


@pytest.mark.slow
def test_reverse_mode_passes_through_the_walk_and_its_sensitivities():
    engine = Derivatives(SATURABLE, design([1, 3], AMT=100), rtol=1e-9)
    schedule, lanes = engine.runner.schedule, Lanes(("vm",), 1)
    loop = partial(equinox.internal.while_loop, kind="checkpointed", checkpoints=4)
    kernel = replace(
        engine.runner.kernel(Values(("y",), lanes)), rows=len(schedule.table), jobs=1, outputs=2, loop=loop
    )
    settings = engine.runner.kernel_settings(1, np.inf, np.ones(1))

    def sensitivity(x):
        jobs = jax.numpy.concatenate([np.array([0.0, len(schedule.table), 0.0]), x])[None]
        return kernel(schedule.table, jobs, settings)[1][1, 1]

    expected = central(lambda x: engine(x)[1][1, 0], engine.start, 1e-3)
    np.testing.assert_allclose(jax.jit(jax.grad(sensitivity))(engine.start), expected, rtol=1e-5)


def test_a_refit_compiles_nothing(monkeypatch):
    text, data = THEOPHYLLINE[0].read_text(), pd.read_csv(THEOPHYLLINE[1])
    pkdsl.compile(text).fit(data)
    monkeypatch.setattr(executables, "lower", lambda kernel: pytest.fail("a kernel was traced"))
    larger = pd.concat([data.assign(ID=data.ID + 20 * copy) for copy in range(30)])
    assert pkdsl.compile(text.replace("init = 1.5", "init = 2")).fit(larger, params={"tvcl": 2}).n_subjects == 360
    assert pkdsl.compile(text).fit(data[data.ID < 9], fix="tvv").converged


def test_results_do_not_depend_on_the_threads():
    model = pkdsl.load(THEOPHYLLINE[0])
    data = model.simulate(THEOPHYLLINE[1], replicates=20, as_data=True)
    one, three = (model.fit(data, threads=threads) for threads in (1, 3))
    assert (one.estimates, one.standard_errors) == (three.estimates, three.standard_errors)


def test_a_subject_larger_than_a_page():
    model = pkdsl.compile("@dynamics X' = -0.01 * X\n@derived y = X")
    data = pd.concat([design(np.arange(1, n), AMT=1).assign(ID=i) for i, n in enumerate([3, 20_000, 5, 1, 4])])
    rows = model.simulate(data)
    np.testing.assert_allclose(rows.y, np.exp(-0.01 * rows.TIME))


@pytest.mark.slow
def test_the_cache_spares_sympy_and_damage_is_only_a_miss(tmp_path):
    script = (
        "import json, sys, pkdsl; fit = pkdsl.load(sys.argv[1]).fit(sys.argv[2]);"
        "print(json.dumps([fit.ofv, sorted({'sympy', 'diffrax', 'pandas', 'scipy'} & sys.modules.keys())]))"
    )

    def run():
        environment = os.environ | {"PKDSL_CACHE_DIR": str(tmp_path)}
        command = [sys.executable, "-c", script, *THEOPHYLLINE]
        return json.loads(subprocess.run(command, env=environment, capture_output=True, check=True).stdout)

    ofv, imported = run()
    assert imported == ["sympy"]
    assert run() == [ofv, []]
    for position, entry in enumerate(sorted(tmp_path.iterdir())):
        content = entry.read_bytes()
        entry.write_bytes(content[: len(content) // 2] if position % 2 else content[:-9] + b"damaged!!")
    assert run() == [ofv, ["sympy"]]
