"""Draws virtual subjects, and solves the model for them."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pkdsl.analysis.grid import sampled_at, select
from pkdsl.analysis.regimen import Design
from pkdsl.compiler.program import Program
from pkdsl.data.population import Columns, Floats, Ints
from pkdsl.engine.runner import Runner
from pkdsl.engine.scope import Scope
from pkdsl.engine.tasks import Values
from pkdsl.errors import OptionError
from pkdsl.stats.domains import Domains

ROWS_AT_ONCE = 1 << 20


def parameter_draws(domains: Domains, natural: Floats, covariance: dict[str, Any], count: int, seed: int) -> Floats:
    """Normal on the unbounded scale, so that every draw is valid. Those without a standard error stay put."""
    free = domains.to_free(natural)
    known = [domains.names.index(name) for name in covariance["names"]]
    jacobian = domains.to_natural(free, natural)[1]
    moving = np.isin(domains.free, known)
    units = np.abs(jacobian[known]).max(1, keepdims=True)
    inverse = np.linalg.pinv(jacobian[known][:, moving] / units) / units.T
    values, vectors = np.linalg.eigh(inverse @ np.array(covariance["matrix"]) @ inverse.T)
    draws = np.tile(free, (count, 1))
    draws[:, moving] += (
        np.random.default_rng([seed, 2]).standard_normal((count, len(values))) @ (vectors * np.sqrt(values.clip(0))).T
    )
    return np.array([domains.to_natural(draw, natural)[0] for draw in draws])


def covariance_roots(program: Program, parameters: Floats) -> Floats:
    size = len(program.effects)
    matrices = np.zeros((len(parameters), size, size))
    scope = Scope.of(program, parameters.T)
    for i, j, name in program.covariance:
        matrices[:, i, j] = matrices[:, j, i] = scope[name]
    sd = np.sqrt(np.einsum("nii->ni", matrices))
    scale = np.where(sd > 0, sd, 1.0)
    try:
        # By way of the correlations, with a trace of independence, so that a variance of 0 is allowed.
        return sd[..., None] * np.linalg.cholesky(matrices / scale[..., None] / scale[:, None] + 1e-12 * np.eye(size))
    except np.linalg.LinAlgError:
        raise OptionError("the covariance of the random effects is not positive semi-definite") from None


@dataclass(frozen=True)
class Batch:
    """Some virtual subjects of one design: each is a subject in a replicate."""

    runner: Runner
    design: Design
    replicate: Ints
    subject: Ints
    inputs: Floats
    failures: list[str] = field(default_factory=list)
    failed: set[int] = field(default_factory=set)

    @property
    def template(self) -> Ints:
        return self.design.template[self.subject]

    def values(self, names: tuple[str, ...]) -> Columns:
        """At each virtual subject's samples in turn. One that cannot be solved has NaN from there on."""
        outcome = self.runner.run(Values(names), self.template, self.inputs, keep_values=True)
        if outcome.status.any():
            ids = None if self.design.people is None else self.design.people["ID"][self.subject]
            self.failures.extend(self.runner.failures(self.template, outcome.status, outcome.row, ids))
            self.failed.update(np.flatnonzero(outcome.status).tolist())
        return dict(zip(names, outcome.values.T, strict=True))

    def values_at(self, names: tuple[str, ...], members: Ints, times: Floats, rows: Ints | None = None) -> Columns:
        """Values at `times`, [row, time], for subjects whose time never goes back.

        `rows` has each row's index into `members`, by default one row for each. Rows must be sorted by it and by time.
        """
        runner, indices = self.runner, np.arange(len(members))
        chosen = select(runner.population, self.template[members])
        owners = np.repeat(indices if rows is None else rows, times.shape[1])
        population = sampled_at(runner.model, chosen, owners, times.reshape(-1))
        own = Runner(runner.model, population, "samples", runner.settings, runner.program.features)
        values = own.run(Values(names), indices, self.inputs[members], keep_values=True).values
        return {name: x.reshape(times.shape) for name, x in zip(names, values.T, strict=True)}


def batches(
    runner: Runner,
    design: Design,
    parameters: Floats,
    replicates: int,
    variability: bool,
    seed: int,
    rows_each: int = 0,
) -> Iterator[Batch]:
    """`parameters` has one row, or one per replicate. Every design gets the same effects from the same seed."""
    program, size = runner.program, len(design.template)
    rng, roots = np.random.default_rng([seed, 0]), covariance_roots(program, parameters)
    constant = [covariate.name in program.constant_covariates for covariate in runner.model.covariates]
    covariates = (
        runner.schedule.covariates if design.covariates is None else design.covariates[:, np.array(constant, bool)]
    )
    each = max(runner.output_counts[design.template].mean(), rows_each, len(program.inputs) / 10, 1)
    at_once = max(int(ROWS_AT_ONCE / each), 1)
    for start in range(0, size * replicates, at_once):
        replicate, subject = np.divmod(np.arange(start, min(start + at_once, size * replicates)), size)
        own = replicate * (len(parameters) > 1)
        normal = rng.standard_normal((len(subject), len(program.effects))) * variability
        effects = np.einsum("nij,nj->ni", roots[own], normal) if len(parameters) > 1 else normal @ roots[0].T
        yield Batch(
            runner, design, replicate, subject, np.column_stack([parameters[own], effects, covariates[subject]])
        )
