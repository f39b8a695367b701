"""A joint model and its results as text. Imports nothing heavy."""

import math
from typing import Any

from pkdsl.joint.options import METHODS
from pkdsl.language.model import Variable
from pkdsl.report import text
from pkdsl.report.diagnostic_text import Rows
from pkdsl.report.text import aligned, number, paragraphs

MONITORS = {
    "cross_entropy": "cross-entropy",
    "squared_error": "squared error",
    "pseudo_likelihood": "log pseudo-likelihood",
    "free_energy": "free energy",
}
_MOST_CHANGES = 30
_ENERGY = {
    "equations": "E(v, h) = Σ precision * v^2 / 2 - visible_bias' * v - hidden_bias' * h - v' * weights * h",
    "latex": r"E(v, h) = \tfrac12 \sum_i \lambda_i v_i^2 - a^\top v - b^\top h - v^\top W h",
}


def level_text(level: float | str | None) -> str:
    return "" if level is None else level if isinstance(level, str) else f"{level:.12g}"


def declaration(variable: Variable, visit: str | None) -> str:
    """As `@joint` would have it."""

    def codes(values: tuple[float | str, ...]) -> list[str]:
        return [f'"{value}"' if isinstance(value, str) else level_text(value) for value in values]

    arguments = codes(variable.levels) * ((variable.kind, variable.levels) != ("binary", (0, 1)))
    arguments += ["log = true"] * variable.log
    arguments += [
        f"{end} = {x:g}" for end, x in (("lower", variable.lower), ("upper", variable.upper)) if math.isfinite(x)
    ]
    arguments += [f"missing = [{', '.join(codes(variable.missing or ()))}]"] * (variable.missing is not None)
    return (
        variable.kind.capitalize() + f"({', '.join(arguments)})" * bool(arguments) + f" | {visit}" * variable.repeated
    )


def variable_rows(summary: dict[str, Any]) -> Rows:
    counts = summary.get("data", {}).get("variables", {})
    return [["variable", "kind", "values", "missing"]] + [
        [name, kind, *(str(counts[name][key]) if counts else "" for key in ("observations", "missing"))]
        for name, kind in summary["variables"].items()
    ]


def check_text(summary: dict[str, Any]) -> str:
    data = summary.get("data", {"notes": [], "warnings": []})
    notes = (
        ["{rows} rows: {subjects} patients, {visible_units} visible units.".format(**data)] if "rows" in data else []
    )
    heading = (
        f"{summary['model']} is valid: a restricted Boltzmann machine with {summary['hidden_units']} hidden units."
    )
    remarks = text.remark_lines([*notes, *data["notes"]], [*summary["warnings"], *data["warnings"]])
    return paragraphs(heading, aligned(variable_rows(summary)), *remarks)


def listing(summary: dict[str, Any], form: str) -> dict[str, Any]:
    plan = [f"h: {summary['hidden_units']} binary hidden units. v: the visible ones, from"]
    plan += [f"  {name} ∈ {kind}" for name, kind in summary["variables"].items()]
    plan += ["P(v, h) is proportional to exp(-E). Only Gaussian units have a precision, and levels are one-hot."]
    return {"form": form, "text": _ENERGY[form], "plan": plan}


def headline(result: dict[str, Any]) -> list[str]:
    own = result["training"]
    verdict = f"converged in {own['epochs']} epochs" if result["converged"] else "NOT CONVERGED"
    settings = ("gibbs_steps", "batch_size", "learning_rate", "momentum", "weight_decay")
    shown = [*settings, *(name for name in ("reconstruction", "free_energy", "adversarial") if own[name])]
    return [
        "Restricted Boltzmann machine, {n_subjects} patients, {n_observations} values, {n_missing} missing: ".format(
            **result
        )
        + verdict,
        "{visible_units} visible and {hidden_units} hidden units, by {}".format(METHODS[result["method"]], **result),
        f"{own['optimiser']}: " + ", ".join(f"{name} {number(own[name], 3)}" for name in shown),
    ]


def score_rows(result: dict[str, Any]) -> Rows:
    held_out = result["validation"] or {}
    return [["monitor", "training", "held out"]] + [
        [title, number(result["scores"][name]), number(held_out.get(name) if name != "free_energy" else None)]
        for name, title in MONITORS.items()
        if result["scores"][name] is not None
    ]


def validation_notes(result: dict[str, Any]) -> list[str]:
    if not (held_out := result["validation"]):
        return []
    trial = " from a first training; the machine was then trained on all" * held_out["refitted"]
    gap = "Their free energy less the others' went from {first:+.2f} to {last:+.2f}.".format(
        **result["free_energy_gap"]
    )
    return [f"{held_out['n_subjects']} patients were held out{trial}.", gap]


def fit_text(result: dict[str, Any]) -> str:
    took = "Took {total:.1f} s, {compile:.1f} s of it compiling.".format(**result["seconds"])
    remarks = text.remark_lines([*validation_notes(result), *result["notes"], took], result["warnings"])
    return paragraphs("\n".join(headline(result)), aligned(score_rows(result)), *remarks)


def largest_changes(comparison: list[dict[str, Any]], most: int) -> list[dict[str, Any]]:
    """The rows of the statistics that change most against their spread, at all their visits."""

    def size(row: dict[str, Any]) -> float:
        return abs(row["difference"]) / (row["unchanged_band"][1] - row["unchanged_band"][0] or math.inf)

    ranked = dict.fromkeys((row["variable"], row["level"]) for row in sorted(comparison, key=size, reverse=True))
    kept = list(ranked)[:most]
    return [row for row in comparison if (row["variable"], row["level"]) in kept]


def written_text(summary: dict[str, Any]) -> str:
    losses = [["held-back values", "log-loss"], *([name, number(x)] for name, x in summary.get("log_loss", {}).items())]
    changes = [["fraction or median", "visit", "unchanged", "scenario", "difference"]] + [
        [
            row["variable"] + f" = {level_text(row['level'])}" * (row["level"] is not None),
            level_text(row["visit"]),
            *(number(row[arm], 3) for arm in ("unchanged", "changed")),
            f"{row['difference']:+.2g}",
        ]
        for row in largest_changes(summary.get("comparison", []), _MOST_CHANGES)
    ]
    plotted = f"Wrote {summary['plot']}." if summary.get("plot") else ""
    return paragraphs(aligned(losses), aligned(changes), text.written_text(summary), plotted)
