"""Results as plain text, for the terminal and for `print`."""

import math
from collections.abc import Sequence
from typing import Any

from pkdsl.estimate.options import METHODS


def number(value: float | None, digits: int = 4) -> str:
    return "" if value is None else f"{value:.0f}" if 10**digits <= abs(value) < 1e9 else f"{value:.{digits}g}"


def percent(value: float | None) -> str:
    return "" if value is None else f"{value:.1f}" if abs(value) < 1e4 else f"{value:.2g}"


def aligned(rows: Sequence[Sequence[str]]) -> str:
    """The first row is the header. Columns that are empty beneath it are left out."""
    columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
    widths = [max(map(len, column)) for column in columns]
    padded = [
        [cell.rjust(width) if index else cell.ljust(width) for cell in column]
        for index, (column, width) in enumerate(zip(columns, widths, strict=True))
    ]
    return "\n".join("  ".join(row).rstrip() for row in zip(*padded, strict=True))


def remark_lines(notes: Sequence[str], warnings: Sequence[str]) -> list[str]:
    return ["\n".join(notes), "\n".join(w if ": warning: " in w else f"warning: {w}" for w in warnings)]


def paragraphs(*parts: str) -> str:
    return "\n\n".join(part for part in parts if part)


def _mixing_cells(own: dict[str, Any] | None) -> list[str]:
    if not own or own["rhat"] is None:
        return [number(own["median"] if own else None), "", ""]
    return [number(own["median"]), f"{own['rhat']:.3f}", f"{own['ess_bulk'] or 0:.0f}"]


def parameter_rows(result: dict[str, Any]) -> list[list[str]]:
    posterior = result.get("posterior", {})
    moments = ["mean", "SD"] if posterior else ["estimate", "SE"]
    rows = [["parameter", *moments, "RSE %", "95% interval", "median", "R-hat", "ESS"]]
    for row in result["parameters"]:
        interval = (
            "" if row["lower"] is None else f"{number(row['lower'], 3)} to {number(row['upper'], 3) or 'infinity'}"
        )
        error = "fixed" if row["fixed"] else number(row["se"], 3)
        rows.append([row["name"], number(row["estimate"]), error, percent(row["rse"]), interval])
        rows[-1] += _mixing_cells(posterior.get(row["name"]))
    return rows


def effect_rows(result: dict[str, Any]) -> list[list[str]]:
    rows = [
        [r["name"], number(r["sd"], 3), percent(r["cv"]), percent(r["shrinkage"])] for r in result["random_effects"]
    ]
    rows += [
        [f"ε of {name}", "", "", percent(value)]
        for name, value in result["residual_shrinkage"].items()
        if result["random_effects"]
    ]
    rows = [[*row, ""] for row in rows]
    rows += [[", ".join(r["effects"]), "", "", "", f"{r['correlation']:.2f}"] for r in result["effect_correlations"]]
    return [["variability", "SD", "CV %", "shrinkage %", "correlation"], *rows]


def _start_rows(result: dict[str, Any]) -> list[list[str]]:
    """One row per distinct optimum, best first."""

    def held_out(start: dict) -> str:
        return f"{start['validation']['loglikelihood'] or -math.inf:.2f}" if start["validation"] else ""

    reached: list[list[dict]] = []
    for start in sorted((s for s in result["starts"] if s["ofv"] is not None), key=lambda s: s["ofv"]):
        first = reached[-1][0] if reached else None
        same = first and start["ofv"] - first["ofv"] < 0.05 and start["converged"] == first["converged"]
        reached[-1].append(start) if same else reached.append([start])
    rows = [
        [
            f"{g[0]['ofv']:.3f}",
            "yes" if g[0]["converged"] else "no",
            held_out(g[0]),
            ", ".join(map(str, sorted(s["start"] for s in g))),
        ]
        for g in reached
    ]
    failed = [str(start["start"]) for start in result["starts"] if start["ofv"] is None]
    header = ["optimum" + ", with priors" * (result["log_prior"] is not None), "converged", "held out", "starts"]
    return [header, *rows, *([["failed", "no", "", ", ".join(failed)]] if failed else [])]


def _sampling_lines(result: dict[str, Any]) -> list[str]:
    own, loo = result["sampling"], result["loo"]
    if own["guide"]:
        drawn = f"{own['guide']}, {result['iterations']} steps, ELBO {number(own['elbo'], 6) or 'unknown'}"
    else:
        drawn = f"{own['chains']} chains of {own['draws']} draws, {own['divergences']} divergent"
    scores = (number(loo[key], digits) or "unknown" for key, digits in (("elpd", 5), ("se", 3), ("p_loo", 3)))
    return [drawn, "LOO {}, SE {}, with {} effective parameters".format(*scores)]


def fit_text(result: dict[str, Any]) -> str:
    sampled = "posterior" in result
    verdict = "converged" + f" in {result['iterations']} iterations" * (not sampled)
    verdict = verdict if result["converged"] else "NOT CONVERGED"
    verdict = "evaluated at the given parameters" if result["evaluated"] else verdict
    method = METHODS[result["method"]]
    size = f"{result['n_subjects']} subjects, {result['n_observations']} observations"
    lines = [
        f"{method[0].upper()}{method[1:]}, {size}: {verdict}",
        f"objective {result['ofv']:.3f}   log-likelihood {result['loglikelihood']:.3f}   "
        f"AIC {result['aic']:.2f}   BIC {result['bic']:.2f}",
    ]
    if sampled:
        lines[1:] = _sampling_lines(result)
    elif result["log_prior"] is not None:
        lines.append(
            f"log prior, less any penalty, {result['log_prior']:.3f}, which the estimates maximise with the likelihood"
        )
    if held_out := result["validation"]:
        kept = f", the best of any iterate: number {held_out['iteration']}" * (not result["evaluated"])
        lines.append(f"held-out log-likelihood {held_out['loglikelihood'] or -math.inf:.3f}{kept}")
    if marginal := result["importance_sampling"]:
        lines.append(
            f"objective by importance sampling {marginal['ofv']:.2f}, Monte Carlo SD {marginal['ofv_error']:.2f}"
        )
    footer = f"Standard errors: {result['se_method']}. " if result["se_method"] and not sampled else ""
    footer += f"Condition number {number(result['condition_number'], 3)}. " if result["condition_number"] else ""
    footer += f"Took {result['seconds']['total']:.1f} s, {result['seconds']['compile']:.1f} s of it compiling."
    tables = map(aligned, (parameter_rows(result), effect_rows(result), _start_rows(result)))
    return paragraphs("\n".join(lines), *tables, *remark_lines([*result["notes"], footer], result["warnings"]))


def check_text(summary: dict[str, Any]) -> str:
    outputs = [f"{name} ~ {family}" for name, family in summary["outputs"].items()]
    parts = {key.replace("_", " "): summary[key] for key in ("parameters", "random_effects", "covariates", "states")}
    lines = [f"{summary['model']} is valid."]
    lines += [f"  {label}: {', '.join(names)}" for label, names in (parts | {"outputs": outputs}).items() if names]
    if (data := summary.get("data")) is None:
        return paragraphs("\n".join(lines), *remark_lines([], summary["warnings"]))
    doses = f"{data['doses']} dose records" + f" and {data['additional_doses']} additional doses" * bool(
        data["additional_doses"]
    )
    counts = (
        f"{data['rows']} rows: {data['subjects']} subjects, {doses}, {sum(data['observations'].values())} observations."
    )
    return paragraphs(
        "\n".join(lines), *remark_lines([counts, *data["notes"]], [*summary["warnings"], *data["warnings"]])
    )


def listing_text(listing: dict[str, Any]) -> str:
    """The plan is in comments, so that the whole can be saved as it is."""
    mark = "%" if listing["form"] == "latex" else "#"
    return paragraphs(listing["text"], "\n".join(f"{mark} {line}" for line in listing["plan"]))


def written_text(summary: dict[str, Any]) -> str:
    lines = [f"Wrote {summary['rows']} rows to {summary['out']}: {', '.join(summary['columns'])}."]
    if summary.get("loglikelihood") is not None:
        lines.append(f"Log-likelihood {summary['loglikelihood']:.3f}, of {summary['n_observations']} observations.")
        lines.append(f"The predictions rest on {summary['n_used']} of them.")
    if "n_outside" in summary:
        lines.append(f"Observations outside their bands: {summary['n_outside']}.")
    return paragraphs(*remark_lines([*lines, *summary["notes"]], summary["warnings"]))
