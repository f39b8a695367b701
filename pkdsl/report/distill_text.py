"""A distillation as plain text."""

from typing import Any

from pkdsl.estimate.options import METHODS
from pkdsl.report.text import aligned, fit_text, paragraphs


def _row(label: str, row: dict[str, Any]) -> list[str]:
    figures = ["" if row[key] is None else f"{row[key]:.2f}" for key in ("ofv", "bic", "validation")]
    behind = f"{row['behind']:.1f}" if row.get("behind") else ""
    effects = " ".join(row.get("random_effects", ()))
    return [label, effects, str(row["n_parameters"]), *figures, behind, "" if row["converged"] else "not converged"]


def distill_text(summary: dict[str, Any]) -> str:
    network, best = summary["network"], summary["candidates"][0]
    by = "BIC" if summary["criterion"] == "bic" else "the held-out log-likelihood"
    rows = [["formula", "random effects", "parameters", "objective", "BIC", "held out", "behind", ""]]
    rows += [*(_row(row["formula"], row) for row in summary["candidates"]), _row("the network", network)]
    lines = [f"Chosen ({best['form']}): {best['formula']}"]
    lines += [f"It has no need of {', '.join(summary['dropped_inputs'])}."] * bool(summary["dropped_inputs"])
    if resting := ", ".join(summary["at_rest"]):
        lines += [f"Only formulas that leave {resting} at rest without drug were tried, as the model starts so."]
    lines += [f"Removed from the model: {', '.join(summary['removed'])}."]
    lines += [f"Wrote {summary['out']}."] * bool(summary["out"])
    return paragraphs(
        f"Formulas for {network['name']}, refitted ({METHODS[summary['method']]}) and ranked by {by}:",
        aligned(rows),
        "\n".join(lines),
        fit_text(summary["fit"]),
        "\n".join(f"warning: {warning}" for warning in summary["warnings"]),
    )
