"""Fits side by side: whether their likelihoods can be compared, and if so how they rank."""

import itertools
from typing import Any

import numpy as np

from pkdsl.analysis.findings import warning_finding
from pkdsl.analysis.loo import HIGH_K
from pkdsl.analysis.study import Study
from pkdsl.data.cells import label
from pkdsl.estimate.methods import approximate_method, choose_method
from pkdsl.estimate.options import METHODS, SAMPLERS

NESTING = (
    "A likelihood-ratio test holds only if the models are nested: the smaller is the larger with some "
    "parameters fixed. pkdsl cannot check that. Where it puts a parameter on its bound, such as a variance "
    "at 0, p is too large."
)
LOO = (
    "A difference in LOO under 4, or under twice its SE, decides nothing. LOO predicts an observation from its "
    "subject's others, so it hardly sees a covariate's effect; use --validation for that."
)
_CRITERIA = (
    "method",
    "converged",
    "n_subjects",
    "n_observations",
    "n_parameters",
    "ofv",
    "loglikelihood",
    "aic",
    "bic",
)


def _observations(study: Study) -> dict[str, np.ndarray]:
    """In an order that does not depend on that of the file's rows, or of the model's outputs."""
    observed = study.population.observations
    ids = np.array([label(own) for own in study.population.ids.tolist()])[study.subject]
    # A probability and a density have different units, so their logarithms cannot be subtracted.
    probability, event = study.censored.copy(), np.zeros(len(ids), bool)
    for output in study.outputs:
        probability[output.rows] |= output.kind in ("count", "categorical")
        event[output.rows] = output.kind == "event"
    order = np.lexsort((observed.value, study.time, ids))
    parts = {"id": ids, "time": study.time, "value": observed.value, "lower": observed.lower, "upper": observed.upper}
    # An event's density is per unit of time, so its time is part of what was observed.
    parts |= {"scale": probability + 2 * event, "wait": event * (study.time - study.population.start[study.subject])}
    parts |= {"loo": study.column("LOO")} if study.posterior else {}
    return {name: part[order] for name, part in parts.items()}


def _data_difference(one: Study, other: Study) -> str | None:
    a, b = _observations(one), _observations(other)

    def same(*names: str) -> bool:
        return all(np.allclose(a[name], b[name], 1e-9, 0) for name in names)

    if len(a["id"]) != len(b["id"]):
        return f"have different observations ({len(a['id'])} and {len(b['id'])} of them)"
    if not np.array_equal(a["id"], b["id"]):
        return "have different subjects"
    if not same("value"):
        return "have different observed values: other data, or the same data on another scale"
    if not same("lower", "upper", "scale"):
        return "differ in which observations are censored or discrete, and so have a probability"
    if not same("wait"):
        return "have different times of events: other data, or the same data in another unit"
    return None


def _subjects(study: Study) -> set[tuple[str, bytes]]:
    """Each ID with its times and values, since another trial may use the same IDs."""
    found = _observations(study)
    ids, starts = np.unique(found["id"], return_index=True)
    rows = np.split(np.column_stack([found["time"], found["value"]]), starts[1:])
    return {(own, values.tobytes()) for own, values in zip(ids.tolist(), rows, strict=True)}


def _not_held_out(studies: dict[str, Study], held_out: dict[str, Study]) -> list[str]:
    shared = {name: len(_subjects(study) & _subjects(held_out[name])) for name, study in studies.items()}
    return [
        f"{name} was fitted to {count} of the {held_out[name].population.size} validation subjects (the same IDs "
        "and observations), which flatters its held-out log-likelihood"
        for name, count in shared.items()
        if count
    ]


def _approximation(study: Study) -> str | None:
    """None where nothing is integrated out, so that the likelihood is exact."""
    nodes = study.result["nodes"]
    method = approximate_method(study.runner.program) if study.result["method"] == "adam" else study.result["method"]
    method = choose_method(study.runner.program, None) if study.posterior else method
    return METHODS[method] + f" with {nodes} nodes" * bool(nodes) if study.varies else None


def obstacles(studies: dict[str, Study]) -> list[str]:
    """Why these likelihoods cannot be ranked."""
    (first, reference), *others = studies.items()
    found = [f"{first} and {name} {why}" for name, other in others if (why := _data_difference(reference, other))]
    ways = {name: way for name, study in studies.items() if (way := _approximation(study))}
    if len(set(ways.values())) > 1:
        listing = ", ".join(f"{name} by {way}" for name, way in ways.items())
        found.append(
            f"the likelihoods are approximated differently ({listing}); "
            "evaluate them all by one method, with `fit --evaluate`"
        )
    return found


def _maximised(result: dict[str, Any]) -> bool:
    return (
        result["converged"]
        and result["log_prior"] is None
        and not result["evaluated"]
        and not result["networks"]
        and result["method"] not in ("adam", *SAMPLERS)
        and not result["validation"]
    )


def _tests(results: dict[str, dict[str, Any]]) -> list[dict[str, Any]]:
    """Of each run against the first and against the one before it, where both maximised their likelihood."""
    from scipy.special import chdtrc

    names, tests = list(results), []
    for pair in dict.fromkeys([*((names[0], name) for name in names[1:]), *itertools.pairwise(names)]):
        smaller, larger = sorted(pair, key=lambda name: results[name]["n_parameters"])
        freedom = results[larger]["n_parameters"] - results[smaller]["n_parameters"]
        if freedom and all(_maximised(results[name]) for name in pair):
            gain = 2 * (results[larger]["loglikelihood"] - results[smaller]["loglikelihood"])
            tests.append(
                {
                    "smaller": smaller,
                    "larger": larger,
                    "statistic": gain,
                    "df": freedom,
                    "p_value": chdtrc(freedom, max(gain, 0.0)),
                }
            )
    return tests


def _cautions(results: dict[str, dict[str, Any]], tests: list[dict[str, Any]]) -> list[str]:
    cautions = []
    for name, result in results.items():
        sampled = result["method"] == "saem" and result["importance_sampling"]
        unreliable = result["loo"]["unreliable"] if "loo" in result else 0
        remarks = {
            f"has too high a LOO for {unreliable} of its observations (Pareto k above {HIGH_K})": unreliable,
            "did not converge, so it is in no test": not result["converged"],
            "has priors, so its estimates do not maximise the likelihood and it is in no test": result["log_prior"]
            is not None
            and "loo" not in result,
            "was evaluated at given parameters; it is in no test, and its rank may mean little": result["evaluated"],
            f"has a Monte Carlo SD of {sampled['ofv_error'] if sampled else 0:.2f} in its objective": sampled,
        }
        cautions += [f"{name} {remark}" for remark, holds in remarks.items() if holds]
    return cautions + [
        f"{test['larger']} fits worse than the smaller {test['smaller']}: "
        "they are not nested, or it is at a local optimum"
        for test in tests
        if test["statistic"] < -0.1
    ]


def _ranked(rows: list[dict[str, Any]], key: str, sign: float) -> str:
    """Adds each row's distance from the best, and names the best."""
    best = min(rows, key=lambda row: sign * row[key])
    for row in rows:
        row[f"delta_{key}"] = row[key] - best[key]
    return best["name"]


def _rank_by_loo(rows: list[dict[str, Any]], studies: dict[str, Study]) -> str:
    """A difference's SE comes from the observations' own differences, which cancel most of each sum's error."""
    best = _ranked(rows, "loo", -1)
    for row in rows:
        differences = _observations(studies[row["name"]])["loo"] - _observations(studies[best])["loo"]
        row["delta_loo_se"] = np.sqrt(len(differences) * differences.var())
    return best


def comparison(studies: dict[str, Study], held_out: dict[str, Study] | None) -> dict[str, Any]:
    """`held_out` has the same runs, evaluated on other data."""
    results = {name: study.result for name, study in studies.items()}
    rows = [{"name": name} | {key: result[key] for key in _CRITERIA} for name, result in results.items()]
    reasons, best = obstacles(studies), {}
    sampled = [row for row in rows if studies[row["name"]].posterior]
    for row in sampled:
        # A posterior's mean maximises nothing, so it has no information criterion.
        row |= {
            "loo": np.nan_to_num(np.float64(results[row["name"]]["loo"]["elpd"]), nan=-np.inf),
            "aic": None,
            "bic": None,
        }
    if 0 < len(sampled) < len(rows):
        reasons.append("posteriors have LOO and the other runs AIC and BIC; compare them on --validation data")
    if not reasons and sampled:
        best = {"loo": _rank_by_loo(rows, studies)}
    elif not reasons:
        best = {"aic": _ranked(rows, "aic", 1), "bic": _ranked(rows, "bic", 1)}
    tests = [] if reasons else _tests(results)
    warnings = _cautions(results, tests) + [
        f"in {name}, {warning}"
        for name, study in studies.items()
        for warning in study.result["warnings"]
        if warning_finding(study, warning).level == "problem"
    ]
    if not reasons and np.ptp([row["ofv"] + 2 * row["loglikelihood"] for row in rows]) > 0.005:
        warnings.append("the objectives leave out different constants, so compare the log-likelihoods instead")
    if held_out:
        warnings += _not_held_out(studies, held_out)
        for row in rows:
            row["validation_loglikelihood"] = held_out[row["name"]].result["loglikelihood"]
        if unequal := obstacles(held_out):
            warnings += [f"on the validation data, {reason}; so that is not ranked" for reason in unequal]
        else:
            best["validation_loglikelihood"] = _ranked(rows, "validation_loglikelihood", -1)
    estimates: dict[str, dict[str, Any]] = {}
    for name, result in results.items():
        for row in result["parameters"]:
            estimates.setdefault(row["name"], {})[name] = {key: row[key] for key in ("estimate", "se", "rse", "fixed")}
    return {
        "comparable": not reasons,
        "reasons": reasons,
        "runs": rows,
        "best": best,
        "tests": tests,
        "caveat": NESTING if tests else LOO if "loo" in best else None,
        "estimates": estimates,
        "warnings": warnings,
    }
