"""The log likelihood inside a compiled sampler, of all the data or of a minibatch.

Data are arguments, so that another table of the same size reuses the executable.
"""

from typing import Any, Protocol

import jax
import numpy as np
from jax import lax
from jax import numpy as jnp

from pkdsl.engine.kernel import RESULT_HEADER, Kernel
from pkdsl.engine.rows import NO_OUTPUT
from pkdsl.engine.rowwise import row_loss, row_scope
from pkdsl.engine.tasks import Gradient
from pkdsl.estimate.problem import Problem


class LogLikelihood(Protocol):
    """Each array in `units` has a row per independent unit, and `common` holds what they share."""

    units: dict[str, Any]
    common: dict[str, Any]
    identity: tuple

    def __call__(self, natural: Any, effects: Any, shifts: Any, units: dict, common: dict) -> Any:
        """`effects` and their `shifts` are [effect, unit]."""
        ...

    def impatient(self, data: dict) -> dict:
        """With which a stiff solve soon gives up."""
        ...


class Walked:
    """Units are subjects. The walk gives the derivatives, under the solver's error control."""

    def __init__(self, problem: Problem) -> None:
        runner, schedule, self.problem = problem.runner, problem.runner.schedule, problem
        # Compiled code cannot change solver as it goes, so the search for the mode has chosen one.
        self._kernel = runner.kernel(Gradient(problem.lanes(1, True)), int(np.bitwise_or.reduce(runner.fallback)))
        padding = (1 << max(len(schedule.table) - 1, 255).bit_length()) - len(schedule.table)
        header = np.column_stack([schedule.offsets[:-1], schedule.offsets[1:], np.zeros(problem.size)])
        self.units = {"header": header, "covariates": schedule.covariates}
        self.common = {
            "table": np.pad(schedule.table, ((0, padding), (0, 0))),
            "settings": runner.kernel_settings(0, np.inf, problem.scales),
            "scales": problem.direction_scales(True),
        }
        self.identity = self._kernel.identity[:3]
        self._walk = jax.jit(self._results)  # traced once, for every function that calls it

    def impatient(self, data: dict) -> dict:
        return data | {
            "common": self.common | {"settings": self.problem.runner.kernel_settings(0, 1.0, self.problem.scales)}
        }

    def _results(self, table: Any, jobs: Any, settings: Any) -> Any:
        chosen = self._kernel
        kernel = Kernel(chosen.program, chosen.task, chosen.solver, len(table), len(jobs), 1)
        return kernel(table, jobs, jnp.concatenate([jnp.array([len(jobs)], float), settings[1:]]))[0]

    def __call__(self, natural: Any, effects: Any, shifts: Any, units: dict, common: dict) -> Any:
        program, count = self.problem.program, self.problem.effects
        inputs = [units["header"], jnp.tile(natural, (effects.shape[1], 1)), effects.T, units["covariates"]]
        results = self._walk(common["table"], lax.stop_gradient(jnp.concatenate(inputs, 1)), common["settings"])
        loss = jnp.where(results[:, 0] == 0, results[:, RESULT_HEADER], np.inf).sum()
        slopes = results[:, RESULT_HEADER + 1 :][:, : len(common["scales"])] / common["scales"]
        own = [natural[program.scalars[name], None] for name in program.directions]
        own += [natural[program.networks[name].weights] for name, _ in self.problem.networks]
        linear = (slopes[:, :count].T * (effects + shifts)).sum()
        linear += (slopes[:, count:].sum(0) * jnp.concatenate([np.zeros(0), *own])).sum()
        # It has the loss's value, and the linear part's gradient.
        return lax.stop_gradient(linear) - linear - loss


class Rowwise:
    """Units are observations, of a model without states or random effects."""

    def __init__(self, problem: Problem) -> None:
        runner, self.program = problem.runner, problem.program
        observed = runner.column("output") != NO_OUTPUT
        covariates = np.repeat(runner.schedule.covariates, runner.output_counts, axis=0)
        self.units, self.common = {"table": runner.schedule.table[observed], "covariates": covariates}, {}
        self.identity = (self.program.digest,)

    def impatient(self, data: dict) -> dict:
        return data

    def __call__(self, natural: Any, effects: Any, shifts: Any, units: dict, common: dict) -> Any:
        return -row_loss(self.program, *row_scope(self.program, natural, units["table"], units["covariates"]))[0]
