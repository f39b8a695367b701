"""The results of many fits, as plain text."""

from typing import Any

from pkdsl.report import joint_text
from pkdsl.report.text import aligned, fit_text, number, paragraphs

_HEADINGS = {
    "bootstrap": "Bootstrap: {converged} of {samples} samples converged, and {failed} failed.",
    "profile": "Profile likelihood, from {fits} fits.",
    "sir": "Sampling importance resampling: {samples} draws, worth {effective} independent ones.",
}
_BEST_TRIALS = 10


def _warnings(summary: dict[str, Any]) -> str:
    return "\n".join(f"warning: {warning}" for warning in summary["warnings"])


def intervals_text(summary: dict[str, Any]) -> str:
    rows = [["parameter", "estimate", "median", "SE", f"{100 * summary['level']:g}% interval"]]
    for row in summary["parameters"]:
        ends = " to ".join(number(row[end]) or "unknown" for end in ("lower", "upper"))
        rows.append([row["name"], number(row["estimate"]), number(row["median"]), number(row["se"], 3), ends])
    return paragraphs(_HEADINGS[summary["kind"]].format(**summary), aligned(rows), _warnings(summary))


def steps_text(summary: dict[str, Any]) -> str:
    rows = [["effect", "step", "df", "objective", "change", "p", "outcome"]]
    for row in summary["steps"]:
        verb = "added" if row["direction"] == "forward" else "removed"
        outcome = verb if row["taken"] else "not converged" if not row["converged"] else "kept" * (verb == "removed")
        figures = ["" if row[key] is None else f"{row[key]:.2f}" for key in ("ofv", "change")]
        effect = f"{'+' if verb == 'added' else '-'} {row['covariate']} on {row['parameter']}, {row['form']}"
        rows.append([effect, str(row["step"]), str(row["df"]), *figures, number(row["p_value"], 2), outcome])
    heading = "Covariate search from the objective {base_ofv:.2f}: in at p < {forward:g}, kept at p < {backward:g}."
    return paragraphs(heading.format(**summary), aligned(rows))


def covsearch_text(summary: dict[str, Any]) -> str:
    factors = "".join(f"\n  {effect['parameter']} * {effect['factor']}" for effect in summary["selected"])
    chosen = f"Chosen:{factors or ' no effect.'}" + f"\nWrote {summary['out']}." * bool(summary["out"])
    return paragraphs(steps_text(summary), chosen, fit_text(summary["fit"]), _warnings(summary))


def tune_text(summary: dict[str, Any]) -> str:
    scored = sorted((row for row in summary["trials"] if row["loss"] is not None), key=lambda row: row["loss"])
    rows = [["trial", *summary["best"], "iterations", "held-out loss"]]
    for row in scored[:_BEST_TRIALS]:
        values = map(number, [*row["values"].values(), row["iterations"]])
        rows.append([str(row["trial"]), *values, f"{row['loss']:.2f}"])
    by = f"{summary['folds']}-fold cross-validation" if summary["folds"] else "the validation data"
    heading = f"The best of {len(summary['trials'])} trials ({summary['search']}), by {by}:"
    fitted = (joint_text.fit_text if "hidden_units" in summary["fit"] else fit_text)(summary["fit"])
    return paragraphs(heading, aligned(rows), "The fit with the first:", fitted, _warnings(summary))


def importance_text(summary: dict[str, Any]) -> str:
    rows = [["variable", "importance", "rise", "p"]] + [
        [row["variable"], f"{row['importance']:.3f}", number(row["rise"], 3), number(row["p_value"], 2)]
        for row in summary["variables"]
    ]
    subjects = f"{summary['n_subjects']} {'held-out subjects' if summary['held_out'] else 'subjects of the fit itself'}"
    heading = f"The rise in {summary['measure']} per subject, of {subjects}"
    heading += f" in {summary['folds']} folds" * bool(summary["folds"])
    written = f"Wrote {summary['out']}." * bool(summary["out"])
    return paragraphs(f"{heading}, when a variable is permuted:", aligned(rows), _warnings(summary), written)
