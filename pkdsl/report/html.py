"""The report: one HTML file with everything in it."""

import base64
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from pkdsl.analysis.assessment import Assessment
from pkdsl.analysis.effects import associations, estimated_effects
from pkdsl.analysis.profiles import prepare_kernels
from pkdsl.analysis.study import Measured, Study
from pkdsl.analysis.variables import numeric, spread
from pkdsl.data import describe
from pkdsl.data.names import counted
from pkdsl.data.population import Columns, Ints
from pkdsl.language.usage import network_calls
from pkdsl.report import estimate_plots, posterior_plots, profile_plots, residual_plots, summaries, text
from pkdsl.report.diagnostic_text import NO_PROBLEM
from pkdsl.report.display import headline, render
from pkdsl.report.figures import Picture, rendered
from pkdsl.report.mathml import typeset
from pkdsl.report.network_plot import network_plot
from pkdsl.report.vpc_plot import vpc_plot
from pkdsl.version import __version__

# Drawing is most of a report's time, at a twentieth of a second for each panel.
_PAGE, _WORST, _MOST_STATES, _MOST_LISTED = 20, 8, 12, 60
_PIXELS_PER_INCH = 100
_CAPTIONS = {
    "Visual predictive check": "The thin line in a band is the median of the simulations. By chance about one "
    "statistic in 20 is outside its band; here {counts}.",
    "Goodness of fit": "Observations should scatter around the diagonal, and residuals around 0 with 95% "
    "between the dotted lines.",
    "Distribution of the residuals": "Each should be near the standard normal. Shrinkage narrows those at "
    "a subject's own estimates: IWRES and the quantile residuals. WRES can be wild even for the right model.",
    "Individual fits": "{chosen}",
    "Profiles by dose": "By the first dose of each subject or period, in thirds where doses are many.",
    "Distributions and pairs": "Each should follow the diagonal, less steeply by its shrinkage. A "
    "correlation suggests a full covariance matrix. Of many pairs, the most correlated are shown.",
    "Against covariates": "A trend suggests a covariate for the model. Each p is of a rank test, not "
    "adjusted for their number. Of many pairs, the clearest are shown.",
    "The learnt function": "It is known only where the starts agree and the inputs are dense.",
    "Over time": "At each subject's own estimates.",
    "Trace": "The objective, the ELBO, or each of SAEM's parameters, should be flat at the end.",
    "Chains": "They should overlap, with no drift and no flat stretch. Of many parameters, the worst are shown.",
    "Posterior and prior": "A posterior that looks like its prior has learnt little from the data.",
    "Prior and posterior predictive": "Data from the prior should be possible and span the real ones, and data from "
    "the posterior should resemble them. A parameter without a prior takes the posterior's draws in both.",
}

type Draw = Callable[[], Picture]


class Image(NamedTuple):
    width: int
    data: str


class Plot(NamedTuple):
    title: str
    caption: str
    image: Image


class Section(NamedTuple):
    title: str
    plots: list[Plot]


def image_of(figure: Picture) -> Image:
    """A bitmap, whose size does not grow with the data."""
    return Image(round(figure.get_figwidth() * _PIXELS_PER_INCH), base64.b64encode(rendered(figure, "png")).decode())


def _section(assessment: Assessment, title: str, plots: dict[str, Draw], **details: str) -> Section:
    """`details` go into the captions."""
    drawn = {name: assessment.attempt(f"The plot “{name}”, under “{title}”,", draw) for name, draw in plots.items()}
    return Section(
        title,
        [Plot(name, _CAPTIONS[name].format(**details), image_of(figure)) for name, figure in drawn.items() if figure],
    )


def _shown_subjects(assessment: Assessment, output: Measured) -> tuple[Ints, str]:
    subjects, member = np.unique(assessment.study.subject[output.rows], return_inverse=True)
    if len(subjects) <= _PAGE:
        return subjects, "Every subject."
    squares = np.nan_to_num(assessment.quantile_residuals[output.rows]) ** 2
    worst = subjects[np.argsort(-np.bincount(member, squares) / np.bincount(member))[:_WORST]]
    others = profile_plots.evenly(np.setdiff1d(subjects, worst), _PAGE - _WORST)
    caption = f"{len(others)} of {len(subjects)} subjects, then the {_WORST} with the largest residuals."
    return np.r_[others, worst], caption


def _output_section(assessment: Assessment, output: Measured) -> Section:
    study = assessment.study
    checks = [check for check in assessment.checks if check.output == output.name]
    counts = ", and ".join(
        "{outside} of {statistics}{} (p = {p_value:.2g})".format(" when corrected" * c.corrected, **c.summary())
        for c in checks
    )
    subjects, chosen = _shown_subjects(assessment, output)
    plots: dict[str, Draw] = {"Visual predictive check": partial(vpc_plot, checks)} if checks else {}
    if output.kind != "event":
        plots["Goodness of fit"] = partial(residual_plots.goodness_of_fit, assessment, output)
    plots["Distribution of the residuals"] = partial(residual_plots.residual_distributions, assessment, output)
    if profile_plots.has_course(study) and output.kind != "event":
        plots["Individual fits"] = partial(profile_plots.individual_fits, study, output, subjects)
        if spread(numeric(study, "dose").values[output.rows]):
            plots["Profiles by dose"] = partial(profile_plots.group_profiles, study, output, ["dose"])
    return _section(assessment, f"Output {output.name}", plots, counts=counts, chosen=chosen)


def _sections(assessment: Assessment, history: Columns) -> list[Section]:
    study = assessment.study
    others: dict[str, dict[str, Draw]] = {}
    for name in network_calls(study.model):
        others[f"Network {name}"] = {"The learnt function": partial(network_plot, study, name)}
    if estimated_effects(study):
        others["Random effects"] = {"Distributions and pairs": partial(estimate_plots.effect_plots, study)}
    if associations(study):
        others["Random effects"]["Against covariates"] = partial(estimate_plots.covariate_plots, study, [])
    if (states := study.runner.program.states[:_MOST_STATES]) and profile_plots.has_course(study):
        others["States"] = {"Over time": partial(profile_plots.state_profiles, study, states)}
    if study.posterior:
        others["Posterior"] = (
            {"Chains": partial(posterior_plots.traces, study)} if study.result["method"] == "nuts" else {}
        )
        others["Posterior"]["Posterior and prior"] = partial(posterior_plots.marginals, study)
        others["Posterior"]["Prior and posterior predictive"] = partial(
            posterior_plots.predictive, study, assessment.seed
        )
    if len(history.get("ITERATION", ())):
        others["Convergence"] = {"Trace": partial(estimate_plots.convergence, history)}
    return [
        *(_output_section(assessment, output) for output in study.outputs),
        *(_section(assessment, title, plots) for title, plots in others.items()),
    ]


def _listed_subjects(study: Study) -> tuple[Ints, str]:
    size = study.population.size
    if size <= _MOST_LISTED:
        return np.arange(size), "Each subject's share of the objective, and its own parameters."
    each = study.individuals["OFV"] / np.maximum(study.individuals["N"], 1)
    caption = f"The {_PAGE} with the largest objective per observation. The run's individuals.csv has all."
    return np.argsort(-each)[:_PAGE], caption


def report_html(assessment: Assessment, history: Columns, title: str, source: str) -> str:
    study, result = assessment.study, assessment.study.result
    prepare_kernels(study)
    sections = _sections(assessment, history)
    data, (subjects, subjects_caption) = describe(study.population, study.model), _listed_subjects(study)
    counts = {"row": data["rows"], "subject": data["subjects"], "dose": data["doses"] + data["additional_doses"]}
    precision = (
        f"Standard errors: {result['se_method']}." if result["se_method"] else "This fit has no standard errors."
    )
    precision += f" Condition number {text.number(result['condition_number'], 3)}." * bool(result["condition_number"])
    return render(
        "report.html",
        title=title,
        headline=[*filter(None, [study.model.description]), *headline(result)],
        findings=assessment.findings,
        no_problem=NO_PROBLEM,
        estimates=[text.parameter_rows(result), text.effect_rows(result)],
        precision=[] if study.posterior else [precision],
        correlation=summaries.correlation_rows(study),
        equations=typeset(study.model),
        data_notes=[", ".join(counted(count, noun) for noun, count in counts.items()) + ".", *result["notes"]],
        data=[summaries.output_rows(study), summaries.covariate_rows(study)],
        sections=sections,
        subjects=summaries.subject_rows(study, subjects),
        subjects_caption=subjects_caption,
        source=source,
        footer=f"pkdsl {__version__}. Simulations: {assessment.count} replicates, seed {assessment.seed}.",
    )
