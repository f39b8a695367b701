"""The predictive check, the importance of the cells and the report of a trained joint model."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pkdsl.analysis.findings import Finding
from pkdsl.analysis.importance import Cells, Design, cell_rises
from pkdsl.analysis.joint_vpc import JointChecks, usual_replicates
from pkdsl.analysis.predictive import PERCENTILES
from pkdsl.analysis.vpc import VpcOptions, band_warnings
from pkdsl.api.annotations import Figure
from pkdsl.api.diagnostics import Names, quietly
from pkdsl.api.importance import Work, identities
from pkdsl.api.results import PAGES, PICTURES, TABLES, Vpc, check_file, write_whole
from pkdsl.data import write_table
from pkdsl.errors import OptionError
from pkdsl.estimate.options import at_least, name_list
from pkdsl.files import PathLike
from pkdsl.joint.options import TrainingOptions, refuse

if TYPE_CHECKING:
    from pkdsl.api.joint_fit import JointFit

_FALSE_ALARM = 0.01  # of a check, whose least p is set by its replicates


class JointVpc(Vpc):
    def plot_histograms(self) -> Figure:
        """Each simulated proportion over the replicates, with the observed one."""
        from pkdsl.report.vpc_plot import histogram_plot

        return histogram_plot(self.checks)


def vpc(
    fit: JointFit,
    output: Names | None,
    *,
    validation: Any = None,
    until: Any = None,
    given: Names = (),
    redraw: Names = (),
    stratify: Names = (),
    percentiles: str | Sequence[float] = PERCENTILES,
    level: float = 0.95,
    replicates: int | None = None,
    seed: int = 0,
    out: PathLike | None = None,
    histograms: PathLike | None = None,
    log: bool | None = None,
    overwrite: bool = False,
    **others: Any,
) -> JointVpc:
    refuse(others, "vpc", corrected=False, against="time")
    at_least("replicates", replicates, 2)
    at_least("seed", seed, 0)
    check_file(out, PICTURES + TABLES, overwrite)
    check_file(histograms, PICTURES, overwrite)
    options = VpcOptions.of(stratify=stratify, percentiles=percentiles, level=level)
    trained, coding, patients = fit._trained, fit._trained.coding, fit._patients(validation)
    given, redraw = name_list(given), name_list(redraw)
    held = trained.held(trained.after_baseline if until is None and not redraw else until, given, redraw)
    if held.all() and until is None:
        # Without later visits, nothing tells outcomes from covariates.
        held = ~trained.named(name_list(output)) if output and not given else trained.named(given)
    values = coding.values(patients)
    checked = ~held & ~np.isnan(values).all(0) & (trained.named(name_list(output)) if output else True)
    if not checked.any():
        raise OptionError("none of those values is both observed and simulated; see --until, --given and --redraw")
    checks = JointChecks(coding, patients, held, options)
    values = np.where(held, values, np.nan)
    inference = trained.inference(coding.codes(values), seed)
    count = replicates or usual_replicates(patients.size, inference.lag)
    simulated = np.concatenate([part.astype(np.float32) for part in trained.replicates(inference, values, count)])
    owners = coding.places[0]
    with quietly():
        found = [checks.of(np.flatnonzero(owners == own), simulated) for own in np.unique(owners[checked])]
    result = JointVpc(found, count, seed, [*trained.warnings(inference, patients), *band_warnings(count, level)])
    if histograms is not None:
        from pkdsl.report.figures import rendered

        write_whole(histograms, rendered(result.plot_histograms(), Path(histograms).suffix.lower()[1:]))
    if out is not None:
        result.save(out, log=log, overwrite=overwrite)
    return result


def cell_work(fit: JointFit, data: Any, names: list[str], design: Design, until: Any = None, **others: Any) -> Work:
    refuse(others, "importance")
    trained, coding, patients = fit._trained, fit._trained.coding, fit._patients(data)
    options, codes = TrainingOptions(**fit.summary()["training"]), coding.codes(coding.values(patients))
    earlier, seen = trained.before(until), (~np.isnan(codes)).sum(0) > 0
    chosen = earlier & seen & (trained.named(names) if names else True)
    if not chosen.any():
        raise OptionError("the data have no value of those variables" + " before that visit" * (until is not None))
    if until is not None and not seen[~earlier].any():
        raise OptionError("the data have no answers to explain from that visit on; choose an earlier until")
    task = Cells(trained, options, codes, chosen, None if until is None else earlier, design)
    scored, fitted = (identities(own.ids, coding.values(own)) for own in (patients, fit._patients(None)))
    return Work(cell_rises, task, scored, fitted, [*patients.warnings, *coding.strays(patients)])


def findings(fit: JointFit, checks: Vpc) -> list[Finding]:
    result = fit.summary()
    found = [Finding("problem", "fit", f"{text[0].upper()}{text[1:]}") for text in result["warnings"]]
    found += [Finding("note", "vpc", text) for text in checks.warnings if text not in result["warnings"]]
    for check in (
        own.summary() for own in checks.checks if own.check.p_value <= max(_FALSE_ALARM, 1 / (checks.replicates + 1))
    ):
        text = "The simulations miss {output}: {outside} of {statistics} statistics are outside their bands."
        found.append(Finding("problem", "vpc", text.format(**check)))
    if result["validation"] is None:
        found.append(Finding("note", "validation", "No patients were held out, so overfitting would not show."))
    return sorted(found, key=lambda finding: finding.level != "problem")


def report(
    fit: JointFit,
    out: PathLike,
    *,
    table: PathLike | None = None,
    title: str | None = None,
    overwrite: bool = False,
    **options: Any,
) -> dict[str, Any]:
    check_file(out, PAGES, overwrite)
    check_file(table, TABLES, overwrite)
    from pkdsl.report.joint_html import report_html

    checks = vpc(fit, None, **options)
    remarks, ranked = findings(fit, checks), fit.importance(in_sample=True, seed=checks.seed).summary()
    tables = {name: fit.columns(name) for name in ("history", "individuals")}
    with quietly():
        page = report_html(
            title or f"Fit of {fit._name}", fit.model.text, fit.model.check(fit.population), fit.summary(), remarks,
            checks.checks, ranked, **tables, footer=f"Simulations: {checks.replicates} replicates, seed {checks.seed}.",
        )  # fmt: skip
    if table is not None:
        write_table(fit.columns("table"), table)
    write_whole(out, content := page.encode(errors="replace"))
    summary: dict[str, Any] = {"out": str(out), "table": table and str(table), "bytes": len(content)}
    summary |= {"replicates": checks.replicates, "seed": checks.seed, "findings": [own._asdict() for own in remarks]}
    return summary | {"checks": [check.summary() for check in checks.checks]}
