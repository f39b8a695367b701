"""How a whole fit's time and memory grow with each kind of size: python tests/benchmarks/growth.py [KIND ...]

The cache is empty, and there are standard errors except with weights. Data are simulated from the model.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from timing import EXAMPLES, HERE, measured, print_header, print_row

import pkdsl

TIMES = [0.5, 1, 2, 4, 8, 12, 24]
ORAL = (EXAMPLES / "theophylline.pkm").read_text(encoding="utf-8")


def design(count, times=TIMES, doses=1, amount=300.0):
    rows = [{"TIME": 12.0 * k, "AMT": amount} for k in range(doses)] + [{"TIME": t, "AMT": 0.0} for t in times]
    one = pd.DataFrame(rows).sort_values("TIME", kind="stable")
    return pd.concat([one] * count).assign(ID=np.repeat(np.arange(count) + 1, len(one)))


def subjects(count):
    return ORAL, design(count), []


def records(count):
    return ORAL, design(100, np.linspace(0.1, 24, count)), []


def doses(count):
    text = (HERE / "models/oral_mm.pkm").read_text(encoding="utf-8")
    return text, design(50, [*TIMES[:4], *(12 * (count - 1) + np.array(TIMES))], count, 10_000.0), []


def states(count):
    """Flow-limited organs around a blood pool, with a liver that saturates."""
    rng = np.random.default_rng(0)
    flows, volumes = 300 * rng.dirichlet(np.full(count - 1, 4)), 60 * rng.dirichlet(np.full(count - 1, 4))
    exchanges = [
        f"{q:.4g} * (Blood / 5 - T{k} / ({v:.4g} * Kp))" for k, (q, v) in enumerate(zip(flows, volumes, strict=True))
    ]
    lines = [f"Blood' = -({' + '.join(exchanges)})", *(f"T{k}' = {own}" for k, own in enumerate(exchanges))]
    lines[1] += f" - Vm * T0 / ({volumes[0]:.4g} * Kp * 2 + T0)"
    text = "\n".join(
        [
            "@param begin",
            "tvkp ∈ RealDomain(lower = 0, init = 1.5)\ntvvm ∈ RealDomain(lower = 0, init = 15)",
            "Ω ∈ PDiagDomain([0.1, 0.1])\nσ ∈ RealDomain(lower = 0, init = 0.15)\nend\n@random η ~ MvNormal(Ω)",
            "@pre begin\nKp = tvkp * exp(η[1])\nVm = tvvm * exp(η[2])\nend\n@dynamics begin",
            *lines,
            "end\n@derived conc ~ LogNormal(log(Blood / 5), σ)",
        ]
    )
    return text, design(30), []


def effects(count):
    """One for each occasion, beside the subject's own three."""
    text = ORAL.replace("@random η ~ MvNormal(Ω)", "@random begin\nη ~ MvNormal(Ω)\nκ ~ Normal(0, 0.2) | OCC\nend")
    table = design(50, [12 * k + t for k in range(27) for t in (1, 4, 11)], 27)
    return text.replace("η[2]", "η[2] + κ"), table.assign(OCC=table["TIME"] // 12 * (count - 3) // 27), []


def weights(count):
    text = f"""
    @param begin
        nn ∈ MLPDomain(1, {count // 3}, (1, identity); reg = L2(1))
        σ ∈ RealDomain(lower = 0, init = 0.3)
    end
    @dynamics Central' = -0.1 * Central * exp(nn(Central / 150 - 1)[1])
    @derived conc ~ Normal(Central / 30, σ)
    """
    return text, design(100), ["--no-se", "--max-iterations", 10]


SIZES = {
    subjects: (500, 5000, 50_000),
    records: (20, 200, 2000),
    doses: (10, 100),
    states: (5, 50),
    effects: (4, 30),
    weights: (100, 1000),
}

if __name__ == "__main__":
    print_header("Of", "Size", "Whole (s)", "Compiling (s)", "Iterations", "Peak (MB)", "Converged")
    for kind, size in ((kind, size) for kind, sizes in SIZES.items() for size in sizes):
        if not sys.argv[1:] or {kind.__name__, f"{kind.__name__}:{size}"} & {*sys.argv}:
            with tempfile.TemporaryDirectory() as scratch:
                (text, table, options), model, data = kind(size), Path(scratch, "m.pkm"), Path(scratch, "d.csv")
                model.write_text(text, encoding="utf-8")
                pkdsl.load(model).simulate(table, as_data=True, out=data, seed=1)
                words = [sys.executable, "-m", "pkdsl", "fit", model, data, "--json", "--out", Path(scratch, "run")]
                seconds, megabytes, out = measured([*words, *options], PKDSL_CACHE_DIR=str(Path(scratch, "cache")))
            fit = json.loads(out)
            cells = (f"{seconds:.1f}", f"{fit['seconds']['compile']:.1f}", fit["iterations"], f"{megabytes:.0f}")
            print_row(kind.__name__, size, *cells, fit["converged"])
