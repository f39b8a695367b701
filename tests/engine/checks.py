"""Finite differences, to hold derivatives against."""

import numpy as np
import pandas as pd

import pkdsl
from pkdsl.engine.lanes import Lanes
from pkdsl.engine.runner import Runner
from pkdsl.engine.settings import SolverSettings
from pkdsl.engine.tasks import Values


def central(function, x, step):
    """[..., coordinate], by the five-point formula."""
    moves = np.diag(np.broadcast_to(step, len(x)))
    columns = [
        (8 * (function(x + h) - function(x - h)) - function(x + 2 * h) + function(x - 2 * h)) / (12 * h.sum())
        for h in moves
    ]
    return np.stack(columns, axis=-1)


def design(times, **dose):
    doses = [{"TIME": 0, "EVID": 1, **dose}] if dose else []
    return pd.DataFrame([*doses, *({"TIME": time, "EVID": 0} for time in times)])


def declare_parameters(**starts):
    return "@param begin\n" + "".join(f"{name} ∈ RealDomain(init = {x})\n" for name, x in starts.items()) + "end\n"


def simulate_y(text, data, **options):
    return pkdsl.compile(text).simulate(data, **options).y.to_numpy()


class Derivatives:
    """Of the model's `y` with respect to all its parameters, by the engine."""

    def __init__(self, text, data, **settings):
        model = pkdsl.compile(text)
        self.runner = Runner(model.checked, model._read(data, "ignored"), "samples", SolverSettings(**settings))
        names = self.runner.program.parameters
        self.lanes = Lanes(names, 2, len(names))
        self.start = np.array([x for p in model.checked.parameters for x in p.init])

    def __call__(self, x):
        inputs = np.r_[x, self.runner.schedule.covariates[0]][None]
        outcome = self.runner.run(Values(("y",), self.lanes), np.array([0]), inputs, keep_values=True)
        assert not outcome.status.any(), outcome.status
        jets = outcome.values
        return jets[:, 0], jets[:, 1 : 1 + len(x)], self.lanes.hessian(jets[:, 1 + self.lanes.count :])


def assert_derivatives(text, data, tolerance=2e-5, **settings):
    """At default tolerances, against differences of solutions at tight ones. Gives the value and derivatives."""
    engine, tight = Derivatives(text, data, **settings), Derivatives(text, data, **settings, rtol=1e-11, atol=1e-13)
    x = engine.start
    found, step = engine(x), 1e-4 * np.where(x == 0, 1, np.abs(x))
    expected = tight(x)[0], central(lambda x: tight(x)[0], x, step), central(lambda x: tight(x)[1], x, step)
    for actual, wanted in zip(found, expected, strict=True):
        # The solver holds a derivative's error below its tolerance times the larger of it and the value.
        scale = max(np.abs(wanted).max(), np.abs(expected[0]).max())
        np.testing.assert_allclose(actual, wanted, rtol=tolerance, atol=tolerance * scale)
    return found
