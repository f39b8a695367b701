import numpy as np
import pytest
from diagnostics import trials


def texts(fit, topic):
    return " ".join(finding["text"] for finding in fit.findings() if finding["topic"] == topic)


@pytest.mark.slow
def test_the_true_model_is_seldom_accused(biphasic):
    fits = (biphasic.fit(trials.biphasic(seed, 30)) for seed in range(40))
    found = [fit.findings(replicates=400, seed=seed) for seed, fit in enumerate(fits)]
    alarms = [trials.problems(own) | {f["topic"] for f in own} & {"influence", "outlier", "covariate"} for own in found]
    assert sum(map(bool, alarms)) <= 4


def test_a_wrong_structure_is_always_found(biphasic):
    for seed in range(5):
        fit = biphasic.fit(trials.biphasic(seed), params={"fast": 0}, fix="fast")
        assert trials.problems(fit.findings(seed=seed)) >= {"trend", "vpc"}


def test_wrong_parameters_are_named_with_their_direction(biphasic):
    def at(**params):
        return biphasic.fit(trials.biphasic(0), params=params, evaluate=True, se=False)

    assert "too low" in texts(at(tvv=45, tvcl=6), "bias")
    assert "vary more" in texts(at(σ=0.08), "variability")
    assert "η[1]" in texts(at(σ=1.5), "shrinkage")


def test_a_missing_covariate_is_suggested(biphasic):
    data = trials.biphasic(0)
    assert "η[2] with WT" in texts(biphasic.fit(data.assign(DV=data.DV * (70 / data.WT) ** 2)), "covariate")


def test_a_mistyped_value_is_located(biphasic):
    data = trials.biphasic(0)
    data.loc[22, "DV"] *= 3
    assert "ID 3 at row 23" in texts(biphasic.fit(data), "outlier")


def test_a_subject_with_the_wrong_dose_is_influential(biphasic):
    data = trials.biphasic(0)
    data.loc[data.ID == 7, "AMT"] *= 10
    assert "ID 7 is influential" in texts(biphasic.fit(data), "influence")


@pytest.mark.slow
def test_influence_foretells_a_refit_without_the_subject(biphasic):
    data = trials.biphasic(0)
    fit = biphasic.fit(data, se="hessian")
    whole, foretold = fit.parameters, fit.influence()
    actual = [
        ((biphasic.fit(data[own != data.ID], params=fit, se=False).parameters.estimate - whole.estimate) / whole.se)[
            name
        ]
        for own, name in zip(foretold.ID, foretold.PARAMETER, strict=True)
    ]
    assert np.corrcoef(actual, foretold.SHIFT)[0, 1] > 0.98
    assert 0.8 < np.polyfit(foretold.SHIFT, actual, 1)[0] < 1.25


def test_an_unfinished_fit_and_a_bound_are_problems(biphasic):
    data = trials.biphasic(0)
    assert "convergence" in trials.problems(biphasic.fit(data, params={"tvcl": 9}, max_iterations=1).findings())
    alike = data.assign(DV=np.tile(data.DV[:9].to_numpy() * [[1], [3]], (20, 1)).ravel())
    assert "bound" in trials.problems(biphasic.fit(alike).findings())


def test_too_few_replicates_do_not_pass_for_a_good_check(wrong):
    assert any("no predictive check can be found to fail" in f["text"] for f in wrong.findings(replicates=100))
    assert "vpc" in trials.problems(wrong.findings(replicates=200))
