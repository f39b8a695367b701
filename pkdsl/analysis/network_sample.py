"""A fitted network where the subjects go, and how much the data say about it there."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from pkdsl.analysis.evaluating import evaluator, fitted_expressions, parameter_values, parts
from pkdsl.analysis.formula_fitting import Rest, Target
from pkdsl.analysis.network_sites import HOLE, Input, Usage
from pkdsl.analysis.profiles import profiles
from pkdsl.analysis.redundancy import Redundancy
from pkdsl.analysis.shapes import Variable
from pkdsl.analysis.study import Study, solved
from pkdsl.data.population import Columns, Floats
from pkdsl.engine.runner import Runner
from pkdsl.errors import OptionError
from pkdsl.estimate.methods import objective_for
from pkdsl.estimate.problem import Problem
from pkdsl.language.dependencies import reached, references
from pkdsl.language.model import TIME, Expr, Number, State
from pkdsl.language.syntax import walk
from pkdsl.stats.domains import Domains, holding
from pkdsl.stats.networks import Weights, network

_POINTS, _MOST_SUBJECTS = 240, 100
_RESOLVED = 1e-4  # of the weights' strongest way of moving the curve
_NUISANCE_SPREAD = 0.15  # of an optimiser's step: how far the linearisation in the other parameters is trusted


def _round(x: float) -> float:
    """To one digit if that is near, so that the model reads well."""
    return next(y for digits in (1, 2) if abs((y := float(f"{x:.{digits}g}")) - x) <= 0.1 * abs(x))


def _spread_over(values: np.ndarray, count: int) -> Any:
    """Positions, evenly by rank."""
    return np.argsort(values, kind="stable")[np.linspace(0, len(values) - 1, min(count, len(values))).astype(int)]


@dataclass(frozen=True, eq=False)
class Sample:
    """A point is a call at a moment of some subject."""

    study: Study
    usage: Usage
    fixed: frozenset[str]

    @cached_property
    def _moments(self) -> Columns:
        """The states, covariates, times and effects at the observations, and between them where that matters."""
        study, model = self.study, self.usage.model
        exprs = [*fitted_expressions(model), *self.usage.applications]
        made = {a.name for a in model.assignments} | {name for p in model.parameters for name in p.symbols}
        names, everyone = tuple(sorted(reached(model, exprs) - made)), np.arange(study.population.size)
        columns = solved(study.runner, names, everyone, study.inputs(everyone))
        moving = {TIME, "@tad", *(state.name for state in model.states)} & reached(model, self.usage.applications)
        if moving and self.usage.network.name in reached(model, [state.derivative for state in model.states]):
            between = profiles(study, np.unique(_spread_over(everyone, _MOST_SUBJECTS)), names).own
            columns = {name: np.r_[columns[name], between[name]] for name in names}
        return columns | {"@observed": np.arange(max(map(len, columns.values()), default=1)) < len(study.time)}

    def _value(self, leaves: Mapping[str, Any]) -> Any:
        return evaluator(self.usage.model, {**parameter_values(self.usage.model, self.study.natural), **leaves})

    @cached_property
    def leaves(self) -> Columns:
        """Moments spread over each input, both by how often it is visited and over its whole range."""
        moments, value = self._moments, self._value(self._moments)
        observed = moments["@observed"]
        args = np.array([value(arg) + 0.0 * observed for call in self.usage.calls for arg in call])
        columns = np.array([value(x) + 0.0 * observed for own in self.usage.inputs for x in own.inner])
        if not len(usable := np.flatnonzero(np.isfinite(args).all(0))):
            raise OptionError(f"the inputs of {self.usage.network.name} are not finite at any observation")
        usable = usable[np.unique(args[:, usable], axis=1, return_index=True)[1]]
        share, chosen = max(_POINTS // (3 * len(columns)), 8), [usable] * (len(usable) <= _POINTS)
        for column in columns:
            chosen += [own[_spread_over(column[own], share)] for own in (usable, usable[observed[usable]])]
            ordered = usable[np.argsort(column[usable])]
            steps = np.linspace(column[ordered[0]], column[ordered[-1]], share)
            chosen.append(ordered[np.searchsorted(column[ordered], steps).clip(max=len(ordered) - 1)])
        return {name: values[np.unique(np.concatenate(chosen))] for name, values in moments.items()}

    def _by_point(self, exprs: tuple[Expr, ...]) -> Floats:
        """From an expression for each call."""
        value = self._value(self.leaves)
        return np.concatenate([value(expr) + 0.0 * self.leaves["@observed"] for expr in exprs])

    def curve(self, output: int, effects: Mapping[str, float]) -> Floats:
        """By point. `effects` replace the subjects' own."""
        return self._curves(output, self._arguments(effects), self._weights)

    def _arguments(self, effects: Mapping[str, float]) -> list[list[Any]]:
        value = self._value({**self.leaves, **effects})
        return [[value(arg) for arg in call] for call in self.usage.calls]

    def _curves(self, output: int, calls: list[list[Any]], weights: Floats) -> Floats:
        own = Weights(self.usage.network.layers, weights)
        curves = [network(own, output, *args) + 0.0 * self.leaves["@observed"] for args in calls]
        return np.concatenate(curves).clip(*self.limits[output])

    @cached_property
    def limits(self) -> dict[int, tuple[float, float]]:
        return {output: self.usage.limits(output) for output in self.usage.outputs}

    @cached_property
    def _weights(self) -> Floats:
        return self.study.natural[self.study.runner.program.networks[self.usage.network.name].weights]

    @property
    def trained(self) -> bool:
        return not self.usage.network.fixed and self.usage.network.name not in self.fixed

    @property
    def typical(self) -> dict[str, float]:
        return dict.fromkeys(self.usage.effects, 0.0)

    def _states_of(self, own: Input) -> set[str]:
        return reached(self.usage.model, own.inner) & {state.name for state in self.usage.model.states}

    def baselines(self, own: Input) -> tuple[Expr, ...] | None:
        """By call, for an input that follows states which start above 0."""
        rests = tuple(map(self.usage.at_rest, own.inner))
        if not self._states_of(own) or self.usage.network.name in reached(self.usage.model, rests):
            return None
        if not (values := self._by_point(rests)).min() > 0:
            return None
        return (Number(1.0),) * len(rests) if np.allclose(values, 1.0, 1e-12, 0) and references(rests[0]) else rests

    def _variable(self, own: Input, output: int) -> Variable:
        values, states = self._by_point(own.inner), self._states_of(own)
        source = [node.text for node in walk(self.usage.source.blocks) if node.kind == "name"]
        names = [name.lstrip("@").partition("=")[0].partition("[")[0] for name in references(own.inner[0])]
        names = sorted({*names} & {*source}, key=lambda name: (name not in states, name))
        label = names[0] if names else f"x{own.position + 1}"
        variable = Variable(label, values, None, bool(states), self.redundancy.drains(output, states))
        if rests := self.baselines(own):
            return replace(variable, reference=self._by_point(rests))
        if states or variable.levels < 3 or not (middle := float(np.median(values))) or not values.min() > 0:
            return variable
        # The modeller's own centre, as in (WT - 70) / 15, is the first choice.
        written = [x.value for part in parts([own.outer]) for x in part.args if isinstance(x, Number)][::-1]
        low, high = np.quantile(values, [0.02, 1.0])
        centres = [x for x in written if low <= x <= 2 * high]
        return replace(variable, reference=centres[0] if centres else _round(middle))

    def _rest(self, output: int, variables: Sequence[Variable]) -> Rest | None:
        """Where the model says that a state starts in balance, and returns there, if the output is 0 or 1."""
        usage, states = self.usage, self.usage.model.states
        # With time or a covariate among its inputs, the network may well be meant to move the baseline.
        if not all(own.moving for own in variables) or TIME in reached(usage.model, usage.applications):
            return None
        value = self._value(self.leaves)
        initial = {state.name: value(state.initial) for state in states if state.name in self.leaves}
        known = {**parameter_values(usage.model, self.study.natural), **self.leaves, **initial}
        calls = [call for call in usage.applications if call.args[1] == Number(output)]

        def rate(state: State, level: float, excess: float = 0.0) -> Floats:
            own = known | {state.name: initial[state.name] * (1 + excess)}
            return evaluator(usage.model, own, dict.fromkeys(calls, np.float64(level)))(state.derivative)

        def balances(state: State, level: float) -> bool:
            return bool(np.all(np.abs(rate(state, level)) < -1e-9 * rate(state, level, 0.1)))

        moved = [own for own in states if own.name in initial and np.any(rate(own, 0.25) != rate(own, 0.75))]
        level = next((x for x in (0.0, 1.0) if moved and all(balances(state, x) for state in moved)), None)
        if level is None:
            return None
        inputs = [self._by_point(tuple(map(usage.at_rest, own.inner))) for own in usage.inputs]
        names = tuple(state.name for state in moved)
        # A drug that @init puts there is no rest.
        if any(x.any() and self._states_of(own) - {*names} for own, x in zip(usage.inputs, inputs, strict=True)):
            return None
        return Rest(names, [replace(own, values=x) for own, x in zip(variables, inputs, strict=True)], level)

    @cached_property
    def redundancy(self) -> Redundancy:
        domains = Domains(self.usage.model.parameters)
        held = holding(domains.parameters, self.fixed | domains.on_bounds(self.study.natural))
        # Not the sample's own moments: those may all be a subject's first, where some terms are still 0.
        moments = self._moments
        known = np.flatnonzero(np.isfinite(np.array(list(moments.values()))).all(0))
        spread = [known[_spread_over(values[known], _POINTS // 10)] for values in moments.values()]
        leaves = {name: values[np.unique(np.concatenate(spread))] for name, values in moments.items()}
        return Redundancy(self.usage, Domains(held), self.study.natural, leaves)

    @cached_property
    def _problem(self) -> Problem:
        """With this network's weights free, whatever the run did."""
        study, own = self.study, self.usage.network
        model = replace(
            study.model, parameters=tuple(replace(p, fixed=False) if p == own else p for p in study.model.parameters)
        )
        runner = Runner(model, study.population, "observations", study.settings)
        return Problem(
            runner, study.natural, self.fixed - {own.name} | Domains(model.parameters).on_bounds(study.natural)
        )

    @cached_property
    def _quadratic(self) -> tuple[Floats, Floats]:
        """The gradient and information of -log L for the weights, with the other parameters free to follow a little."""
        problem, study = self._problem, self.study
        objective = objective_for(study.result["method"], problem, study.result["nodes"])
        objective.prepare_gradient()
        at = objective.from_effects(problem.origin, study.effects)
        gradient, information = np.nan_to_num(at.scores.sum(0)), np.nan_to_num(at.information - at.prior_information)
        elements = problem.domains.free
        mine = np.isin(elements, np.arange(len(study.natural))[problem.domains.slices[self.usage.network.name]])
        rest = ~mine & ~np.isin(elements, self.redundancy.takers)
        spread = _NUISANCE_SPREAD * problem.domains.reach(at.point.free, at.point.natural)[rest]
        following = np.linalg.solve(
            information[np.ix_(rest, rest)] + np.diag(spread**-2.0), information[np.ix_(rest, mine)]
        )
        profiled = information[np.ix_(mine, mine)] - information[np.ix_(mine, rest)] @ following
        return gradient[mine] - gradient[rest] @ following, profiled

    @cached_property
    def _tangents(self) -> tuple[Floats, Floats]:
        """How the curves move, [output, point, weight], and the weights' change that moves each of their points."""
        calls, weights = self._arguments({}), self._weights

        def slope(index: int, output: int) -> Floats:
            step = np.where(np.arange(len(weights)) == index, 1e-5 * max(abs(weights[index]), 1e-2), 0.0)
            return (self._curves(output, calls, weights + step) - self._curves(output, calls, weights - step)) / (
                2 * step[index]
            )

        slopes = np.array([[slope(index, k) for index in range(len(weights))] for k in self.usage.outputs]).mT
        sizes = np.linalg.norm(slopes, axis=(0, 1))
        sizes = np.maximum(sizes, 1e-5 * sizes.max() + 1e-300)
        inverse = np.linalg.pinv(slopes.reshape(-1, len(weights)) / sizes, _RESOLVED) / sizes[:, None]
        return slopes / sizes, inverse.reshape(len(weights), *slopes.shape[:2])

    def _target(self, position: int, output: int) -> tuple[Target, float]:
        values, (slopes, inverse) = self.curve(output, self.typical), self._tangents
        basis, strengths, _ = np.linalg.svd(slopes[position], full_matrices=False)
        basis = basis[:, strengths >= _RESOLVED * strengths[0]]
        (gradient, information), moves = self._quadratic, inverse[:, position] @ basis
        known, axes = np.linalg.eigh(moves.T @ information @ moves)
        # Where the data are silent, straying from the network by its whole size costs one unit.
        floor = 1.0 / (len(values) * max(values.std(), 0.1 * np.abs(values).mean(), 1e-12) ** 2)
        known, basis = known.clip(0.0), basis @ axes
        # A penalty or an early stop leaves the network short of what the data ask for.
        wanted = values - basis @ (gradient @ moves @ axes / (known + floor))
        variables = [self._variable(own, output) for own in self.usage.inputs]
        elsewhere = float(np.sqrt(np.quantile(known + floor, 0.25)))
        freedom, exponentiated = self.redundancy.freedom(output), self.usage.is_exponent(output)
        rest = self._rest(output, variables)
        target = Target(variables, wanted, basis, np.sqrt(known + floor), elsewhere, freedom, exponentiated, rest)
        return target, float((known / (known + floor)).sum())

    @cached_property
    def _targets(self) -> dict[int, tuple[Target, float]]:
        return {output: self._target(position, output) for position, output in enumerate(self.usage.outputs)}

    @property
    def targets(self) -> dict[int, Target]:
        """By output."""
        return {output: target for output, (target, _) in self._targets.items()}

    @property
    def effective_weights(self) -> float:
        """How many ways of changing the curves the data determine."""
        return min(sum(count for _, count in self._targets.values()), len(self._weights))

    def typical_at(self, output: int, xs: Sequence[Floats]) -> Floats:
        """The typical subject's curve at these values of the variables."""
        args = [np.median(arg) for arg in self._arguments(self.typical)[0]]
        for own, x in zip(self.usage.inputs, xs, strict=True):
            args[own.position] = self._value({HOLE.name: x})(own.outer)
        return np.asarray(network(Weights(self.usage.network.layers, self._weights), output, *args)).clip(
            *self.limits[output]
        )

    def spreads(self, output: int) -> dict[str | None, Floats]:
        """By level of variability, [effect, point]: the curve's change for one SD of each of the network's effects."""
        value, spreads = self._value({}), {}
        for block in self.usage.model.random if self.study.varies else ():
            for k, name in enumerate(block.elements):
                if name in self.usage.effects and (sd := float(value(block.covariance[k][k])) ** 0.5):
                    up, down = (self.curve(output, self.typical | {name: x}) for x in (sd, -sd))
                    spreads.setdefault(block.occasion, []).append((up - down) / 2)
        return {level: np.array(rows) for level, rows in spreads.items()}
