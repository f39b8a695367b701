"""A model without states, evaluated on all rows at once.

It needs no walk, so its networks can use matrix products and reverse mode. The definitions and the density are
those that the walk evaluates.
"""

from typing import Any

from jax import lax
from jax import numpy as jnp

from pkdsl.compiler.program import Program
from pkdsl.engine.rows import columns_of
from pkdsl.engine.scope import Scope
from pkdsl.language.model import TIME
from pkdsl.stats.observation import Observation


def is_rowwise(program: Program) -> bool:
    """Whether no row depends on those before it."""
    return not (program.states or program.cumulative or program.recurrent)


def row_scope(program: Program, natural: Any, table: Any, covariates: Any) -> tuple[Scope, dict]:
    """With the columns. `table` is [..., column] of a schedule, and `covariates` broadcast against its rows."""
    columns = {name: table[..., position] for position, name in enumerate(columns_of(program))}
    known = {name: columns["own", name] for name in program.stepped + program.sloped} | {TIME: columns["time"]}
    known |= {name: covariates[..., k] + 0.0 * columns["time"] for k, name in enumerate(program.constant_covariates)}
    return Scope.of(program, natural).bind(known), columns


def row_loss(program: Program, scope: Scope, columns: dict) -> tuple[Any, Any]:
    """-log likelihood, and its constant part."""
    scope, loss, constant = scope.hoist(program.arguments), 0.0, 0.0
    for position, output in enumerate(program.outputs):
        mine = columns["output"] == position

        def own_rows(x: Any, mine: Any = mine) -> Any:
            """The other rows' values may have no density, and in reverse mode their NaN would come through."""
            return jnp.where(mine, x, lax.stop_gradient(x))

        observation = Observation.of(program.outputs[output], lambda name: own_rows(scope[name]))
        score = observation.score(
            columns["value"], (columns["lower"], columns["upper"]) if program.features.censored else None
        )
        loss, constant = (
            loss - jnp.where(mine, score.log_density, 0.0).sum(),
            constant + jnp.where(mine, score.constant, 0.0).sum(),
        )
    return loss, constant
