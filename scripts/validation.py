"""Writes the validation page from what the tests in tests/reference compared.

`python scripts/validation.py` runs them, which takes minutes and needs ../shared/reference. Or give it the file from
`pytest -m "" tests/reference --junitxml=FILE -o junit_family=xunit1`.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

ROOT = Path(__file__).parents[1]
TARGET = ROOT / "docs" / "validation.md"
INTRODUCTION = """\
# Validation

<!-- Written by scripts/validation.py from the tests in tests/reference. Change those, and run the script. -->

Each row is a comparison that `pytest -m "" tests/reference` makes, and `python scripts/validation.py` rewrites this
page. The other tools' data and results are in `../shared/reference`, outside the repository because of their licences.
Fits begin at each case's own starting values, and objectives are [as NONMEM defines them](fitting.md#the-objective).

*Allowed* is the test's limit on the difference. Where a row compares several numbers, it shows the pair that comes
nearest to that limit.
"""
# By the name that a test gives: the heading, what pkdsl is compared with, and a note.
TABLES = {
    "objectives": (
        "NONMEM's objectives",
        "NONMEM",
        "Lower is better. NONMEM's fit of `warfarin_pkpd` is not at an optimum. `two_cpt_blq` has censored data; at "
        "NONMEM's\nestimates one subject's Hessian is nearly singular and its objective differs by 0.2, so that "
        "subject is left out.",
    ),
    "errors": (
        "NONMEM's standard errors",
        "NONMEM",
        "One of moxonidine's is 9% from NONMEM's. NONMEM's three for `weibull_tte` are 5%, 8% and 57% below pkdsl's. "
        "In both\ncases an [independent calculation](#independent-calculations) confirms pkdsl's.",
    ),
    "dosing": (
        "NONMEM's predictions",
        "NONMEM",
        "The scenarios cross boluses, infusions, lags, bioavailability, `ADDL`, steady states and resets. With a lag "
        "longer than\nthe interval, NONMEM's steady states do not conserve mass, so those are compared with "
        "[superposition](#independent-calculations).",
    ),
    "monolix": (
        "Monolix's SAEM",
        "Monolix",
        "The objective at each tool's estimates, both by pkdsl's importance sampler. The limit is 1 and twice the "
        "Monte Carlo error.",
    ),
    "nlmixr2": ("nlmixr2", "nlmixr2", "FOCE-I objectives at the same parameters, and one simulation."),
    "optima": ("Optima", "To beat", "FOCE-I, against a bound from the best objective known for each case."),
    "independent": (
        "Independent calculations",
        "Independent",
        "Where pkdsl and NONMEM differ, the referee is a program in NumPy and SciPy that shares no code with pkdsl.",
    ),
}
ELSEWHERE = """\
## Generated models

`python tests/engine/differential/run.py` generates models, regimens and sparse sampling grids. It compares pkdsl's
default solution with SciPy's at a small maximum step, and with `diffrax.diffeqsolve` on the model's own right-hand
side. It also checks that added observations change no prediction, and that no positive state turns negative. The limit
is 1e-4 of a state's largest value, or a relative 1e-4 for a state that regrows. `pytest` runs a seeded sample.

With the defaults, all 2,000 problems from 200 model structures pass, and the largest error is 7.7e-5. For 139 of them,
mostly stiff, SciPy is the only reference.

## Other checks

| Compared with | What | Where |
|---|---|---|
| NONMEM's tables | `PRED`, `IPRED` and `CWRES` to 1e-3, and `NPDE` within its Monte Carlo error | `tests/diagnostics` |
| Monolix's predictions | imported projects | [Monolix](monolix.md#agreement-with-monolix) |
| posteriordb and NONMEM | posteriors | `tests/posterior` |
| Formulas and SciPy | each model of the [library](library.md) | `tests/test_library.py` |
"""


def comparisons(results: Path) -> list[dict[str, Any]]:
    root = ElementTree.parse(results).getroot()
    if any(element.tag in ("failure", "error", "skipped") for element in root.iter()):
        sys.exit("the page is written only from a run in which every test passed")
    return [json.loads(entry.attrib["value"]) for entry in root.iter("property") if entry.get("name") == "agreement"]


def _line(row: dict[str, Any]) -> str:
    case = row["case"] + f" ({row['count']:,} numbers)" * (row["count"] > 1)
    ours, theirs = row["ours"], row["theirs"]
    return f"| {case} | {ours:.7g} | {theirs:.7g} | {ours - theirs:+.2g} | {row['allowed']} |\n"


def text(rows: list[dict[str, Any]]) -> str:
    if (found := {row["table"] for row in rows}) != TABLES.keys():
        sys.exit(f"the tests and this script disagree on the tables {sorted(found ^ TABLES.keys())}")
    sections = [
        f"## {heading}\n\n{note}\n\n| Case | pkdsl | {other} | Difference | Allowed |\n|---|--:|--:|--:|---|\n"
        + "".join(_line(row) for row in rows if row["table"] == name)
        for name, (heading, other, note) in TABLES.items()
    ]
    return "\n".join([INTRODUCTION, *sections, ELSEWHERE])


def measured() -> list[dict[str, Any]]:
    with tempfile.TemporaryDirectory() as folder:
        results = Path(folder) / "results.xml"
        words = ["-m", "", "tests/reference", f"--junitxml={results}", "-o", "junit_family=xunit1"]
        subprocess.run([sys.executable, "-m", "pytest", *words], cwd=ROOT, check=False)
        return comparisons(results)


if __name__ == "__main__":
    TARGET.write_text(text(comparisons(Path(sys.argv[1])) if sys.argv[1:] else measured()), encoding="utf-8")
