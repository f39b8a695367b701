"""Ranks a fit's covariates, or all the cells of a joint model, by permuting each."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pkdsl.analysis.importance import Covariates, Design, covariate_rises
from pkdsl.analysis.permutation import ranking
from pkdsl.api.annotations import Figure, Fit
from pkdsl.api.diagnostics import Names, quietly
from pkdsl.api.outcomes import Outcome, columns_of
from pkdsl.api.results import PICTURES, TABLES, check_file, write_whole
from pkdsl.data.cells import label
from pkdsl.data.population import Floats, Population
from pkdsl.engine.settings import SolverSettings
from pkdsl.errors import OptionError, SolveError
from pkdsl.estimate.options import FitOptions, at_least, name_list
from pkdsl.estimate.setup import Setup
from pkdsl.files import PathLike
from pkdsl.jobs import Failure, Job, Workers, connected
from pkdsl.report.batch_text import importance_text
from pkdsl.stats.domains import unknown_name

_FOLDS = 5
_BY_CHANCE = 0.1  # the share of subjects that may resemble the fit's own, as in a short questionnaire without IDs
type Identities = list[tuple[str, bytes]]  # by subject


class Work(NamedTuple):
    job: Job
    task: Any
    scored: Identities
    fitted: Identities
    warnings: list[str]


def identities(ids: np.ndarray, values: Iterable[Floats]) -> Identities:
    """Two studies often number their subjects alike, so the values count as well."""
    return [(label(name), np.nan_to_num(own, nan=np.inf).tobytes()) for name, own in zip(ids, values, strict=True)]


def _subjects(population: Population) -> Identities:
    observations = population.observations
    ends = np.searchsorted(observations.record, population.offsets[1:-1])
    return identities(population.ids, np.split(observations.value, ends))


class Importance(Outcome):
    """`variables` has a row for each, the most important first. In a notebook it shows as its bar plot."""

    def plot(self) -> Figure:
        from pkdsl.report.importance_plot import importance_plot

        return importance_plot(self._summary)

    def _repr_png_(self) -> bytes:
        from pkdsl.report.importance_plot import importance_plot

        return importance_plot(self._summary)._repr_png_()

    def save(self, path: PathLike | None, *, overwrite: bool = False) -> None:
        """The plot or the table, as the file's name says."""
        check_file(path, PICTURES + TABLES, overwrite)
        if path is not None and (suffix := Path(path).suffix.lower()) in PICTURES:
            from pkdsl.report.figures import rendered

            write_whole(path, rendered(self.plot(), suffix[1:]))
        else:
            super().save(path, overwrite=overwrite)


def _covariate_work(fit: Fit, data: Any, names: list[str], design: Design, **solver: Any) -> Work:
    if solver.pop("until", None) is not None:
        raise OptionError("until is a visit of a joint model, and this model is not one")
    settings, columns = SolverSettings.of(fit._solver | solver), {}
    for position, covariate in enumerate(fit.model.checked.covariates):
        if covariate.reading != "occasion":
            columns.setdefault(covariate.column, []).append(position)
    if not columns:
        raise OptionError("this model uses no covariate to permute; covsearch tries those that it lacks")
    if unknown := [name for name in names if name not in columns]:
        raise unknown_name("covariate", unknown[0], columns)
    result = fit.summary()
    estimates, sampled = fit._natural(result["estimates"]), "posterior" in result
    if design.folds and (sampled or result["validation"] or result["evaluated"]):
        how = "was only evaluated" if result["evaluated"] else "was stopped by validation data"
        what = f"a run that {'has a posterior' if sampled else how} is not refitted to folds"
        raise OptionError(f"{what}; give DATA with other subjects, or --in-sample")
    if design.folds:
        # From the first start, since the estimates have seen every fold.
        setup = replace(fit._setup(design.seed, settings, exact=False), start=fit._natural(fit.settings["start"]))
    else:
        population = fit.population if data is None else fit.model._read(data, "required")
        options = FitOptions(None if sampled else result["method"], nodes=fit.settings["nodes"])
        setup = Setup(fit.model.checked, population, settings, estimates, frozenset(), options)
    task = Covariates(setup, estimates, {name: columns[name] for name in names or columns}, design)
    scored = setup.population
    return Work(covariate_rises, task, _subjects(scored), _subjects(fit.population), [*scored.warnings])


def importance(
    fit: Fit,
    data: Any = None,
    *,
    variables: Names = (),
    folds: int | None = None,
    in_sample: bool = False,
    repeats: int = 20,
    seed: int = 0,
    out: PathLike | None = None,
    table: PathLike | None = None,
    overwrite: bool = False,
    cluster: Any = None,
    progress: Callable[[str], None] | None = None,
    work: Callable[..., Work] = _covariate_work,
    **options: Any,
) -> Importance:
    """Scores `data`, of other subjects; or else the fit's own, each under a refit to the other `folds`."""
    for name, value, least in (("folds", folds, 2), ("repeats", repeats, 1), ("seed", seed, 0)):
        at_least(name, value, least)
    if sum((data is not None, folds is not None, in_sample)) > 1:
        raise OptionError("give one of DATA, folds and in_sample")
    check_file(out, PICTURES + TABLES, overwrite)
    check_file(table, TABLES, overwrite)
    design = Design(0 if in_sample or data is not None else folds or _FOLDS, repeats, seed)
    job, task, scored, fitted, warnings = work(fit, data, name_list(variables), design, **options)
    size = len(scored)
    if data is not None and (seen := len({*scored} & {*fitted})) > _BY_CHANCE * size:
        in_sample = seen == size
        what = f"{seen} of the {size} subjects have the ID and values of one that the run was fitted to"
        warnings.append(f"{what}; they are not held out, which flatters whatever was overfitted")
    if size < 2 * max(design.folds, 1):
        raise OptionError(
            f"{size} subjects are too few to swap their values" + f" in {design.folds} folds" * bool(design.folds)
        )
    with quietly(), connected(cluster) as client:
        found = Workers(client, options.get("threads"), progress).map(job, task, range(design.folds or 1), "folds")
        if failed := [own.message for own in found if isinstance(own, Failure)]:
            raise SolveError(failed[0])
        rows = ranking(found, size)
    if not np.isfinite([row["rise"] for row in rows]).all():
        raise SolveError("the model gives some subject no finite likelihood once values are swapped")
    if in_sample:
        # The fit has learnt these subjects' chance associations too, which a test would take for real ones.
        rows = [row | {"p_value": None} for row in rows]
    measure = "free energy" if fit.model.checked.joint else "negative log-likelihood"
    summary: dict[str, Any] = {"measure": measure, "n_subjects": size}
    summary |= {"held_out": not in_sample, "folds": design.folds or None, "repeats": repeats, "seed": seed}
    summary |= {"variables": rows, "importance": {row["variable"]: row["importance"] for row in rows}}
    summary |= {"out": out and str(out), "warnings": ["the run had not converged"] * (not fit.converged) + warnings}
    result = Importance(summary, columns_of(rows), importance_text)
    for path in (out, table):
        result.save(path, overwrite=overwrite)
    return result
