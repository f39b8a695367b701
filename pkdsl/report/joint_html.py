"""The report of a joint model, in the template that every report has."""

from collections.abc import Sequence
from html import escape
from typing import Any

import numpy as np

from pkdsl.analysis.findings import Finding
from pkdsl.analysis.vpc import OutputCheck
from pkdsl.data.cells import label
from pkdsl.data.population import Columns
from pkdsl.report import joint_text
from pkdsl.report.diagnostic_text import NO_PROBLEM, Rows, check_rows
from pkdsl.report.display import render
from pkdsl.report.html import Plot, Section, image_of
from pkdsl.report.importance_plot import importance_plot
from pkdsl.report.joint_plots import monitor_plot
from pkdsl.report.text import number
from pkdsl.report.vpc_plot import histogram_plot, vpc_plot
from pkdsl.version import __version__

_MOST_STATISTICS, _MOST_LISTED = 90, 20
_MONITORS = "The curves should be flat at the end. Held-out ones that turn away, or a growing gap, mean overfitting."
_BANDS = (
    "A band of no width is of values that were held. A machine learns its own patients' overall proportions first, "
    "so `pkdsl vpc` with --stratify or --validation is the harder test."
)
_HISTOGRAMS = "Each observed proportion should lie within its simulated ones."
_IMPORTANCE = (
    "Of the training patients, which flatters a variable that the machine has overfitted. "
    "`pkdsl importance` ranks on held-out patients, and tests each variable."
)


def _worst(checks: Sequence[OutputCheck]) -> tuple[list[OutputCheck], str]:
    """As many as can be drawn in a few seconds."""
    ranked = sorted(checks, key=lambda check: check.check.p_value)
    sizes = np.cumsum([len(check.check.table["X"]) for check in ranked])
    kept = {check.output for check in ranked[: max((sizes <= _MOST_STATISTICS).sum(), 1)]}
    remark = f" These are the {len(kept)} worst of {len(checks)} variables." * (len(kept) < len(checks))
    return [check for check in checks if check.output in kept], remark


def _patient_rows(individuals: Columns) -> Rows:
    ids, counts, scores = (individuals[name] for name in ("ID", "N", "PSEUDO_LIKELIHOOD"))
    rows = [[label(ids[i]), label(counts[i]), number(float(scores[i]), 3)] for i in np.argsort(scores)[:_MOST_LISTED]]
    return [["ID", "values", "log pseudo-likelihood per value"], *rows]


def report_html(
    title: str,
    source: str,
    model: dict[str, Any],
    result: dict[str, Any],
    findings: Sequence[Finding],
    checks: Sequence[OutputCheck],
    importance: dict[str, Any],
    history: Columns,
    individuals: Columns,
    footer: str,
) -> str:
    shown, remark = _worst(checks)
    predictive = [Plot("Visual predictive check", _BANDS + remark, image_of(vpc_plot(shown)))]
    if any(check.fractions for check in shown):
        predictive.append(Plot("Simulated proportions", _HISTOGRAMS, image_of(histogram_plot(shown))))
    sections = [
        Section("Training", [Plot("Monitors", _MONITORS, image_of(monitor_plot(history)))]),
        Section("Predictive checks", predictive),
        Section("Importance", [Plot("By permutation", _IMPORTANCE, image_of(importance_plot(importance)))]),
    ]
    return render(
        "report.html",
        title=title,
        headline=joint_text.headline(result),
        findings=findings,
        no_problem=NO_PROBLEM,
        estimates=[joint_text.score_rows(result), check_rows([check.summary() for check in checks])],
        precision=[*joint_text.validation_notes(result), "The weights are in the run's run.json."],
        equations=[(escape(name), "∈", escape(kind)) for name, kind in model["variables"].items()],
        data_notes=["{rows} rows, {subjects} patients.".format(**model["data"]), *result["notes"]],
        data=[joint_text.variable_rows(model)],
        sections=sections,
        subjects=_patient_rows(individuals),
        subjects_caption="The patients whose answers surprise the machine most. The run's individuals.csv has all.",
        source=source,
        footer=f"pkdsl {__version__}. {footer}",
    )
