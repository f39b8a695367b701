"""From a fitted network to a formula, and the model with that formula written in."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from pkdsl.analysis import distilled
from pkdsl.analysis.distillation import Candidate, Distiller, evaluate
from pkdsl.analysis.model_edits import Source
from pkdsl.analysis.network_sample import Sample
from pkdsl.analysis.network_sites import Usage
from pkdsl.analysis.substitution import Written
from pkdsl.api import runs
from pkdsl.api.annotations import Figure, Fit
from pkdsl.api.diagnostics import quietly
from pkdsl.api.model import Model
from pkdsl.api.networks import network_named
from pkdsl.api.outcomes import Selection
from pkdsl.api.results import PICTURES, TABLES, check_file, write_whole
from pkdsl.api.searching import still_needed
from pkdsl.engine.settings import SolverSettings
from pkdsl.errors import OptionError
from pkdsl.estimate.methods import choose_method
from pkdsl.estimate.options import FitOptions, at_least
from pkdsl.estimate.refit import failures
from pkdsl.estimate.setup import Setup
from pkdsl.files import PathLike
from pkdsl.jobs import Failure, Workers, connected
from pkdsl.language.model import Parameter
from pkdsl.report.distill_text import distill_text
from pkdsl.report.equations import PLAIN
from pkdsl.stats.domains import Domains, has_free_network

_SAMPLERS = ("nuts", "vi")
_NOT_FOR_RANKING = ("adam", *_SAMPLERS)  # they end at no optimum
_COLUMNS = ("formula", "form", "n_parameters", "ofv", "bic", "validation", "behind", "converged")


class Distillation(Selection):
    """`fit` is the first formula's, and `model` its text."""

    def __init__(self, fit: Fit, summary: dict[str, Any], panels: list[distilled.Panel]) -> None:
        rows = [{key: row[key] for key in _COLUMNS} for row in summary["candidates"]]
        super().__init__(fit, summary, rows, distill_text)
        self._panels = panels

    def plot(self) -> Figure:
        """The network and the best formulas against each input."""
        from pkdsl.report.network_plot import formula_plot

        return formula_plot(self._panels, self.network["name"], [row["formula"] for row in self.candidates])


def _setup(fit: Fit, settings: SolverSettings, method: str | None, seed: int, validation: Any) -> Setup:
    """The network's model at its estimates, with the options for every refit."""
    own = fit._setup(seed, settings, exact=False)
    if method is not None or fit.method in _NOT_FOR_RANKING:
        options = FitOptions(method, own.options.fix, se=False, seed=seed)
    else:
        options = replace(own.options, evaluate=False, max_iterations=None)
    if options.method in _NOT_FOR_RANKING:
        raise OptionError(f"{options.method} cannot rank formulas; leave the method out, or use one such as focei")
    held_out = None if validation is None else fit.model._read(validation, "required")
    fixed = own.fixed | Domains(own.model.parameters).on_bounds(own.start)
    return replace(own, options=options, validation=held_out, fixed=fixed)


def _check_trained(fit: Fit, network: Parameter) -> None:
    if fit.method in _SAMPLERS:
        raise OptionError("the mean of a posterior's weights is no fitted network; fit it by a method such as focei")
    if network.drawn and fit.estimates[network.name] == list(network.init):
        raise OptionError(f"{network.name} has random weights that no fit has trained, so there is nothing to distil")


def _network_figures(fit: Fit, distiller: Distiller) -> dict[str, Any]:
    """By the same method as the formulas'."""
    setup, result = distiller.setup, fit.summary() | {"validation": None}
    if setup.options.method != fit.method:
        result = evaluate(setup) | {"converged": fit.converged}
    elif setup.validation:
        result["validation"] = evaluate(setup)["validation"]
    return distilled.figures_of(distiller, result)


def _fit_of(fit: Fit, best: Candidate, written: Written, **options: Any) -> Fit:
    """With standard errors and tables, which the refits go without."""
    source, setup = written.source, best.setup
    assert setup is not None
    model = Model(source.text, fit.model.name, source.constants, source.data)
    own = {
        name: getattr(setup.options, name)
        for name in ("method", "fix", "seed", "nodes", "chains", "annealing", "variability")
    }
    if has_free_network(setup.model.parameters, setup.options.fix):
        own["validation"] = setup.validation  # without which another network would go on to overfit
    values = Domains(setup.model.parameters).values(best.natural)
    return model.fit(setup.population, params=values, **own, **options)


def _cautions(fit: Fit, chosen: Fit, distiller: Distiller) -> Iterator[str]:
    if not fit.converged:
        yield "the network's own fit had not converged"
    yield from failures([candidate.result for candidate in distiller.tried], "formulas")
    if chosen.method == "saem":
        yield "SAEM's objectives are noisy by about a unit; --method focei or laplace ranks close formulas exactly"
    if others := chosen.model.values_from(None).untrained:
        yield f"the written model has no weights for {', '.join(others)}; --run keeps its fit, which has"
    declared, held = Domains(chosen.model.checked.parameters), chosen.settings["fix"]
    starts, ends = dict(zip(declared.names, declared.start, strict=True)), distiller.ranked[0].estimates
    moved = any(ends[name] != starts[name] for name in starts if {name, name.partition("[")[0]} & {*held})
    yield from still_needed(chosen.model, held, moved)


def _summary(fit: Fit, name: str, distiller: Distiller, ranked: list[Candidate]) -> dict[str, Any]:
    rows = [distilled.candidate_row(distiller, candidate) for candidate in ranked]
    network = {"name": name} | _network_figures(fit, distiller)
    rests = [target.rest for target in distiller.sample.targets.values()]
    return {
        "criterion": "validation" if distiller.setup.validation else "bic",
        "candidates": rows,
        "network": network,
        "network_is_better": bool(distilled.network_is_better(distiller, network, rows[0])),
        "tied": [row["formula"] for row in rows[1:] if row["behind"] < distilled.TIE],
        "dropped_inputs": [own for own in distilled.input_names(distiller) if own not in rows[0]["inputs"]],
        "at_rest": sorted({name for rest in rests if rest for name in rest.states}),
        "fits": len(distiller.tried),
    }


def distill(
    fit: Fit,
    *,
    network: str | None = None,
    candidates: int = 8,
    validation: Any = None,
    method: str | None = None,
    seed: int | None = None,
    out: PathLike | None = None,
    plot: PathLike | None = None,
    table: PathLike | None = None,
    run: PathLike | None = None,
    overwrite: bool = False,
    cluster: Any = None,
    progress: Callable[[str], None] | None = None,
    **solver: Any,
) -> Distillation:
    at_least("candidates", candidates, 1)
    for path, suffixes in ((out, (".pkm",)), (plot, PICTURES), (table, TABLES)):
        check_file(path, suffixes, overwrite)
    if run is not None:
        runs.check_destination(Path(run), overwrite)
    model, solver = fit.model, fit._solver | solver
    chosen, settings = network_named(model.checked, network), SolverSettings.of(solver)
    _check_trained(fit, chosen)
    setup = _setup(fit, settings, method, fit.settings["seed"] if seed is None else seed, validation)
    usage = Usage(Source(model.text, model.constants, model.data), model.checked, chosen)
    with quietly(), connected(cluster) as client:
        if progress:
            progress("searching for formulas")
        sample = Sample(fit._study(**solver), usage, frozenset(setup.options.fix))
        choose_method(sample.study.runner.program, setup.options.method)
        distiller = Distiller(
            sample, setup, PLAIN.knowing(model.checked).text, Workers(client, settings.threads, progress)
        )
        distiller.run(candidates)
        ranked = [candidate for candidate in distiller.ranked if not isinstance(candidate.result, Failure)]
        summary, written = _summary(fit, chosen.name, distiller, ranked), ranked[0].written
        best = _fit_of(fit, ranked[0], written, progress=progress, **solver)
        summary |= {"method": best.method, "removed": written.removed, "model": written.source.text}
        summary |= {
            "out": out and str(out),
            "warnings": [*distilled.verdicts(summary), *_cautions(fit, best, distiller)],
        }
        result = Distillation(best, summary, list(distilled.panels(distiller, ranked)))
        if out is not None:
            write_whole(out, written.source.text.encode())
        if run is not None:
            best.save(run, overwrite=overwrite)
        result.save(table, overwrite=overwrite)
        if plot is not None:
            from pkdsl.report.figures import rendered

            write_whole(plot, rendered(result.plot(), Path(plot).suffix.lower()[1:]))
    return result
