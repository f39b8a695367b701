"""Comparisons, predictive checks and findings as rows of text, for the terminal and for HTML."""

import textwrap
from typing import Any

from pkdsl.estimate.options import METHODS
from pkdsl.report.text import aligned, number, paragraphs

type Rows = list[list[str]]
NO_PROBLEM = "No check found a problem with this fit."
_CRITERIA = {
    "ofv": "objective",
    "loglikelihood": "log-likelihood",
    "aic": "AIC",
    "delta_aic": "ΔAIC",
    "bic": "BIC",
    "delta_bic": "ΔBIC",
    "loo": "LOO",
    "delta_loo": "ΔLOO",
    "delta_loo_se": "its SE",
    "validation_loglikelihood": "held-out log-likelihood",
}


def _decimals(value: float | None) -> str:
    return "" if value is None else f"{value:.2f}"


def _estimate(entry: dict[str, Any] | None) -> str:
    if entry is None:
        return "-"
    precision = " (fixed)" if entry["fixed"] else "" if entry["rse"] is None else f" ({number(entry['rse'], 2)}%)"
    return number(entry["estimate"]) + precision


def comparison_tables(comparison: dict[str, Any]) -> list[Rows]:
    runs = comparison["runs"]
    criteria = [["run", "method", "parameters", *_CRITERIA.values()]] + [
        [run["name"], METHODS[run["method"]], str(run["n_parameters"]), *(_decimals(run.get(key)) for key in _CRITERIA)]
        for run in runs
    ]
    tests = [["likelihood-ratio test", "fall in objective", "df", "p"]] + [
        [f"{t['larger']} against {t['smaller']}", _decimals(t["statistic"]), str(t["df"]), f"{t['p_value']:.3g}"]
        for t in comparison["tests"]
    ]
    estimates = [["estimate (RSE)", *(run["name"] for run in runs)]] + [
        [name, *(_estimate(by_run.get(run["name"])) for run in runs)]
        for name, by_run in comparison["estimates"].items()
    ]
    return [criteria, tests, estimates]


def comparison_remarks(comparison: dict[str, Any]) -> list[str]:
    best = [f"{name} by {_CRITERIA[key]}" for key, name in comparison["best"].items()]
    return [
        *(f"Not ranked: {reason}." for reason in comparison["reasons"]),
        *[f"Best: {', '.join(best)}."] * (bool(best) and len(comparison["runs"]) > 1),
        *filter(None, [comparison["caveat"]]),
        *(f"warning: {warning}" for warning in comparison["warnings"]),
    ]


def comparison_text(comparison: dict[str, Any]) -> str:
    return paragraphs(*map(aligned, comparison_tables(comparison)), "\n".join(comparison_remarks(comparison)))


def check_rows(checks: list[dict[str, Any]]) -> Rows:
    return [["output", "against", "statistics", "outside their bands", "p"]] + [
        [
            c["output"] + ", prediction-corrected" * c["prediction_corrected"],
            c["against"],
            str(c["statistics"]),
            str(c["outside"]),
            f"{c['p_value']:.2g}",
        ]
        for c in checks
    ]


def _written(summary: dict[str, Any], *keys: str) -> str:
    paths = [summary[key] for key in keys if summary.get(key)]
    return f"Wrote {' and '.join(paths)}." * bool(paths)


def vpc_text(summary: dict[str, Any]) -> str:
    head = f"{summary['replicates']} replicates, {100 * summary['level']:g}% bands."
    warnings = "\n".join(f"warning: {warning}" for warning in summary["warnings"])
    return paragraphs(head, aligned(check_rows(summary["checks"])), warnings, _written(summary, "out"))


def findings_text(summary: dict[str, Any]) -> str:
    findings = summary["findings"]
    lines = [NO_PROBLEM] * all(finding["level"] != "problem" for finding in findings)
    lines += [textwrap.fill(f"{f['level']}: {f['text']}", 100, subsequent_indent="  ") for f in findings]
    return paragraphs("\n".join(lines), _written(summary, "out", "table"))
