"""Joins the pieces of a fit: data, estimator, progress, checkpoint, tables and run folder."""

import contextlib
import copy
import time
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pkdsl import cache
from pkdsl.analysis.hazards import hazard_warnings
from pkdsl.analysis.individuals import individual_table
from pkdsl.analysis.loo import leave_one_out
from pkdsl.analysis.networks import network_note, network_rows, network_warnings
from pkdsl.analysis.posterior import posterior_summary
from pkdsl.analysis.residuals import fit_table, with_names
from pkdsl.analysis.summary import plain, summarise
from pkdsl.api import runs
from pkdsl.api.fit import Fit, Interrupted
from pkdsl.api.journal import Journal
from pkdsl.api.lending import Lent
from pkdsl.data.population import Floats, Population
from pkdsl.engine.remote import RemoteRunner
from pkdsl.engine.runner import Runner
from pkdsl.engine.settings import SolverSettings
from pkdsl.errors import OptionError
from pkdsl.estimate.driver import Fitter
from pkdsl.estimate.estimate import Estimate, Report
from pkdsl.estimate.options import SAMPLERS, FitOptions
from pkdsl.estimate.posterior.sampling import Sampled, sample
from pkdsl.estimate.problem import Problem
from pkdsl.stats.domains import Domains, check_fixable, holding

if TYPE_CHECKING:
    from pkdsl.api.model import Model


def _identity(model: Model, population: Population, options: FitOptions) -> str:
    chosen = (model.text, model.constants, options.method, sorted(options.fix), options.seed, options.nodes)
    return cache.digest(repr(chosen).encode(), population.digest.encode())


def fit(
    model: Model,
    population: Population,
    lent: Lent,
    options: FitOptions,
    settings: SolverSettings,
    *,
    validation: Population | None,
    client: Any,
    out: Path | None,
    overwrite: bool,
    resume: bool,
    progress: Callable[[str], None] | None,
    started: float,
) -> Fit:
    check_fixable(model.checked.parameters, options.fix)
    if held := [name for name in lent.untrained if name in options.fix]:
        raise OptionError(f"a fixed network needs its weights; give those of {held[0]} with --params")
    sampling = options.method in SAMPLERS and not options.evaluate
    unsuited = {"validation": validation, "cluster": client, "resume": resume}
    for name in (name for name, given in unsuited.items() if given and sampling):
        raise OptionError(f"{name} cannot go with {options.method}")
    if sampling and out is not None:
        runs.require_h5py(f"{options.method} can run without --out, but writing {out / runs.POSTERIOR}")
    domains, identity = Domains(holding(model.checked.parameters, options.fix)), _identity(model, population, options)
    checkpoint = cache.folder() / f"checkpoint-{identity}.json" if out is None else out / runs.CHECKPOINT
    journal = Journal(domains, checkpoint, identity, progress)
    earlier = journal.resume() if resume else []
    start = domains.with_values(lent.values, interior=not options.evaluate)
    journal(Report("compiling"))
    if client is not None and options.starts == 1:
        runner = RemoteRunner(model.checked, population, settings, client)
    else:
        runner = Runner(model.checked, population, "observations", settings)
    held_out = Runner(model.checked, validation, "observations", settings) if validation else None

    def result_of(estimate: Estimate, start: Floats, sampled: Sampled | None = None) -> Fit:
        tables = {
            "table": fit_table(estimate.at),
            "individuals": individual_table(estimate),
            "history": journal.history(),
        }
        summary = summarise(estimate, tables["table"])
        summary["warnings"] = [
            *model.checked.warnings,
            *population.warnings,
            *runner.warnings,
            *hazard_warnings(estimate.at),
            *summary["warnings"],
            *(lent.warnings if options.evaluate else ()),
        ]
        summary["networks"] = network_rows(estimate.at)
        summary["warnings"] += [warning for row in summary["networks"] for warning in network_warnings(row)]
        summary["notes"] = [*lent.notes, *population.notes, *runner.notes, *map(network_note, summary["networks"])]
        if runner.program.effects and not estimate.at.integrated:
            summary["notes"].append("A pooled fit holds the random effects at 0, so their variances play no part.")
        summary["evaluated"], tree = options.evaluate, None
        if sampled:
            from pkdsl.api.posterior_file import as_tree

            loo = leave_one_out(runner, sampled.posterior)
            summary |= posterior_summary(sampled, loo, summary)
            tables["table"] = with_names(tables["table"], {"LOO": loo.elpd, "PARETO_K": loo.pareto_k})
            tables["history"] = {
                "ITERATION": np.array([*sampled.trace], int),
                "ELBO": np.array([*sampled.trace.values()]),
            }
            tree = partial(copy.copy, as_tree(runner, domains, sampled.posterior, loo))
        summary["seconds"] = {**summary["seconds"], "total": time.perf_counter() - started}
        chosen = {"constants": model.constants, "data": model.data, "start": domains.values(start)}
        return Fit(
            model,
            plain(summary),
            plain(asdict(options) | asdict(settings) | chosen),
            lambda: population,
            tables.__getitem__,
            tree,
        )

    def optimised(problem: Problem) -> Fit:
        fitter = Fitter(problem, options, journal, held_out)
        try:
            return result_of(fitter.run(earlier, client), fitter.problem.start)
        except KeyboardInterrupt:
            if (best := journal.best) is None:
                raise
            journal.save()
            raise Interrupted(result_of(fitter.unfinished(best), fitter.problem.start)) from None

    with np.errstate(all="ignore"):
        problem = Problem(runner, start, frozenset(options.fix) | domains.on_bounds(start))
        sampled = sample(problem, options, journal.progress) if sampling else None
        fitted = (
            result_of(sampled.estimate, sampled.estimate.at.problem.start, sampled) if sampled else optimised(problem)
        )
    if out is not None:
        fitted._keep(out, overwrite or runs.is_unfinished(out))
    with contextlib.suppress(OSError):
        journal.checkpoint.unlink()
    return fitted
