"""`simulate` and `predict` of a trained joint model."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pkdsl.analysis.joint_rows import Layout, log_densities, merged
from pkdsl.analysis.joint_scenario import Scenario
from pkdsl.analysis.joint_vpc import usual_replicates
from pkdsl.analysis.summary import plain
from pkdsl.api.diagnostics import Names
from pkdsl.api.results import PICTURES, TABLES, check_file, write_whole
from pkdsl.api.simulating import deliver
from pkdsl.data.names import listed
from pkdsl.data.patients import unknown_patients
from pkdsl.data.population import Columns
from pkdsl.errors import OptionError
from pkdsl.estimate.options import at_least, name_list
from pkdsl.files import PathLike
from pkdsl.joint.options import refuse

if TYPE_CHECKING:
    from pkdsl.api.joint_fit import JointFit

_MOST_NAMED = 12
_NOTHING_TO_DRAW = "say which answers to draw anew, with --until VISIT or --redraw NAMES"


def simulate(
    fit: JointFit,
    data: Any,
    *,
    subjects: int | None = None,
    replicates: int = 1,
    until: Any = None,
    given: Names = (),
    redraw: Names = (),
    scenario: Names = (),
    plot: PathLike | None = None,
    variables: Names = (),
    as_data: bool = False,
    seed: int = 0,
    out: PathLike | None = None,
    overwrite: bool = False,
    **others: Any,
) -> Any:
    refuse(others, "simulate", residual=True, variability=True, uncertainty=False)
    for name, value, least in (("subjects", subjects, 1), ("replicates", replicates, 1), ("seed", seed, 0)):
        at_least(name, value, least)
    check_file(out, TABLES, overwrite)
    check_file(plot, PICTURES, overwrite)
    if subjects and data is not None:
        raise OptionError("give either DATA or a number of new subjects, not both")
    if (plot or variables) and not scenario:
        raise OptionError("plot and variables are for a scenario; vpc plots the model against its data")
    if as_data and replicates > 1:
        raise OptionError("as_data gives one table to fit, so it cannot go with several replicates")
    trained, coding = fit._trained, fit._trained.coding
    patients = unknown_patients(coding.joint, coding.visits, subjects) if subjects else fit._patients(data)
    changes = Scenario(trained, [scenario] if isinstance(scenario, str) else scenario) if scenario else None
    given, redraw = name_list(given), name_list(redraw)
    if changes and until is None and not redraw:
        # Answers that were given under the old conditions would hold the new ones in place.
        until = trained.after_baseline
    held = trained.held(until, given, redraw) | (changes.cells if changes else False)
    values = np.where(held, coding.values(patients), np.nan)
    inference = trained.inference(coding.codes(values), seed)
    drawn = np.isnan(values)
    notes = [*patients.notes, f"Held {(~drawn).sum()} values of the data, and drew {drawn.sum()} in each replicate."]
    remarks: dict[str, Any] = {"seed": seed, "notes": notes, "warnings": trained.warnings(inference, patients)}
    if changes:
        own = changes.cells
        # Were gaps in these drawn after the change, they would follow it, and confound its effect.
        earlier = trained.before(trained.after_baseline if until is None else until)
        changes.cells = own | (held & (earlier | trained.named(given)))
        if not (outcomes := drawn.all(0) & ~changes.cells).any():
            raise OptionError(f"the data leave the scenario nothing to act on; {_NOTHING_TO_DRAW}")
        if (same := ~outcomes & ~own).any():
            names = listed([coding.names[cell] for cell in coding.listed_order if same[cell]], _MOST_NAMED)
            notes.append(f"The scenario cannot act on what is held, nor through it: {names}.")
        shown = trained.named(name_list(variables) or [coding.variables[i].name for i in np.flatnonzero(outcomes)])
        count = max(replicates, usual_replicates(patients.size, inference.lag))
        comparison = changes.comparison(inference, values, count, shown)
        remarks |= plain({"scenario": changes.text, "comparison": comparison, "plot": plot and str(plot)})
        remarks["warnings"] += list(changes.warnings)
        if plot is not None:
            from pkdsl.report.figures import rendered
            from pkdsl.report.joint_plots import scenario_plot

            figure = scenario_plot(remarks["comparison"], changes.text, coding.joint.visit or "", coding.visits)
            write_whole(plot, rendered(figure, Path(plot).suffix.lower()[1:]))
    elif not drawn.all(0).any():
        notes.append(f"Only gaps were filled in; {_NOTHING_TO_DRAW}.")

    def parts() -> Iterator[Columns]:
        layout, first = Layout(coding, patients, fit.settings["steady"]), 1
        changed = (arms[1] for arms in changes.arms(inference, values, replicates)) if changes else None
        for trials in changed or trained.replicates(inference, values, replicates):
            yield layout.simulated(trials, None if as_data else first)
            first += len(trials)

    return deliver(parts(), out, lambda: remarks)


def predict(
    fit: JointFit,
    data: Any,
    *,
    level: float = 0.9,
    until: Any = None,
    given: Names = (),
    redraw: Names = (),
    seed: int = 0,
    out: PathLike | None = None,
    overwrite: bool = False,
    **others: Any,
) -> Any:
    refuse(others, "predict")
    at_least("seed", seed, 0)
    if not 0 < level <= 0.999:
        raise OptionError(f"level must be above 0 and at most 0.999, such as 0.9, not {level}")
    check_file(out, TABLES, overwrite)
    trained, coding, patients = fit._trained, fit._trained.coding, fit._patients(data)
    values = coding.values(patients)
    whole = coding.codes(values)
    codes = np.where(trained.held(until, name_list(given), name_list(redraw)), whole, np.nan)
    inference, used = trained.inference(codes, seed), ~np.isnan(codes)
    beliefs = inference.left_out(codes, covering=whole)
    if not used.all():
        beliefs = merged(used, beliefs, inference.forecast(codes, covering=whole))
    logs = np.where(used, np.nan, log_densities(coding, beliefs, values))
    scored = [cell for cell in coding.listed_order if not np.isnan(logs[:, cell]).all()]
    remarks = {
        "loglikelihood": None,
        "log_loss": {coding.names[cell]: -np.nanmean(logs[:, cell]) for cell in scored},
        "n_subjects": patients.size,
        "n_observations": (~np.isnan(values)).sum(),
        "n_used": used.sum(),
        "notes": patients.notes,
        "warnings": trained.warnings(inference, patients),
    }
    table = Layout(coding, patients, fit.settings["steady"]).predicted(beliefs, level)
    return deliver([table], out, lambda: plain(remarks))
