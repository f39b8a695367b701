"""The model's pure functions under the caller's own transformations."""

import jax
import numpy as np
import pytest
from engine.checks import central
from jax import numpy as jnp
from scipy import stats

import pkdsl


@pytest.fixture(scope="module", params=["theophylline", "warfarin"])
def functions(request, examples):
    return pkdsl.load(examples / f"{request.param}.pkm").functions(examples / f"{request.param}.csv", rtol=1e-9)


def test_values_are_those_of_a_fit(fit, files):
    functions = fit.model.functions(files[1])
    effects = fit.individuals[list(functions.effect_names)].to_numpy()
    np.testing.assert_allclose(jax.jit(functions.predictions)(fit.estimates, effects), fit.table.IPRED, atol=1e-12)
    observed = stats.norm(fit.table.IPRED, fit.estimates["σ"]).logpdf(fit.table.DV).sum()
    assert functions.loglikelihood(fit.estimates, effects) == pytest.approx(observed)
    drawn = stats.multivariate_normal(cov=fit.estimates["Ω"]).logpdf(effects).sum()
    assert functions.log_effects(fit.estimates, effects) == pytest.approx(drawn)


@pytest.mark.slow
def test_transformations(functions):
    shape = (len(functions.ids), len(functions.effect_names))

    def joint(x):
        params = {"tvcl": x[0] * functions.init["tvcl"], "Ω": x[1] * functions.init["Ω"]}
        effects = jnp.full(shape, 0.1) * x[2]
        return functions.loglikelihood(params, effects) + functions.log_effects(params, effects)

    x, value, gradient = np.array([1.1, 0.9, 0.5]), jax.jit(joint), jax.jit(jax.grad(joint))
    with jax.numpy_rank_promotion("raise"):
        np.testing.assert_allclose(gradient(x), central(value, x, 1e-4), rtol=1e-5)
        np.testing.assert_allclose(jax.jacfwd(joint)(x), gradient(x))
        np.testing.assert_allclose(jax.vmap(joint)(np.array([x, 2 * x])), [value(x), value(2 * x)])
        np.testing.assert_allclose(jax.hessian(joint)(x), central(gradient, x, 1e-4), rtol=1e-5, atol=1e-4)


def test_the_right_hand_side_s_jacobian(model):
    jacobian = jax.jit(jax.jacfwd(model.functions().rhs, 1))(0.0, jnp.ones(2), {"tvka": 2.0})
    np.testing.assert_allclose(jacobian, [[-2, 0], [2, -0.1]])


def test_a_misspelt_parameter(model):
    with pytest.raises(pkdsl.OptionError, match="did you mean 'tvka'"):
        model.functions().rhs(0.0, jnp.ones(2), {"tvkaa": 2.0})
