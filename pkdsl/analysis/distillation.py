"""Refits the likeliest formulas to the data, in rounds, and ranks them."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pkdsl.analysis.carried_effects import Carried, Counterparts
from pkdsl.analysis.formula_search import score, search
from pkdsl.analysis.formulas import Formula, slots_of
from pkdsl.analysis.network_sample import Sample
from pkdsl.analysis.substitution import Choice, Printer, Substitution, Written
from pkdsl.data.population import Floats, Population
from pkdsl.errors import ModelError, SolveError
from pkdsl.estimate.driver import Fitter
from pkdsl.estimate.estimate import Estimate
from pkdsl.estimate.options import FitOptions
from pkdsl.estimate.search import CLEARLY_BETTER
from pkdsl.estimate.setup import Setup
from pkdsl.estimate.starts import declared_start
from pkdsl.jobs import Failure, Workers
from pkdsl.language.model import CheckedModel
from pkdsl.stats.domains import Domains

_OUT_OF_REACH = 60.0  # in BIC, as the search expects it: too far behind to be worth a fit
_LEAST_FITS, _RELATIVES, _PLACINGS, _ANALOGUES, _RIVALS, _ROUNDS = 3, 3, 4, 1, 2, 2
_MOST_LATER = 10  # fits after the first round, since each takes seconds to compile

type Formulas = tuple[Formula, ...]  # one for each output


def for_model(population: Population, old: CheckedModel, new: CheckedModel) -> Population:
    """Without the covariates and states that the new model lacks."""
    records, names = population.records, [covariate.name for covariate in old.covariates]
    covariates = records.covariates[:, [names.index(covariate.name) for covariate in new.covariates]]
    states = [[state.name for state in old.states].index(state.name) for state in new.states]
    own = {"covariates": covariates, "targets": records.targets[:, states], "rate": records.rate[:, states]}
    return replace(population, records=replace(records, **own))


def _figures(found: Estimate, fitter: Fitter) -> dict[str, Any]:
    return {
        "ofv": float(found.ofvs(found.losses).sum()),
        "loglikelihood": -float(found.losses.sum()),
        "n_parameters": len(fitter.problem.domains.free),
        "validation": found.validation and float(found.validation[0]),
        "converged": bool(found.converged),
        "natural": found.at.point.natural.tolist(),
    }


def evaluate(setup: Setup) -> dict[str, Any]:
    fitter = Fitter(setup.problem(), replace(setup.options, evaluate=True), lambda _: None, setup.held_out())
    return _figures(fitter.search.validated(fitter.search.estimate_at(fitter.problem.origin, True, 0, 1)), fitter)


def refit(setups: Sequence[Setup], item: int) -> dict[str, Any]:
    """From the network's estimates, and from the model's own starts too, since a network can distort the rest."""
    setup = setups[item]
    fitter = Fitter(setup.problem(), setup.options, lambda _: None, setup.held_out())
    problem, search, ends, errors = fitter.problem, fitter.search, [], []
    for point in [problem.origin, declared_start(problem)][: 1 if fitter.method == "saem" or problem.networks else 2]:
        try:
            if not len(point.free):
                ends.append(search.estimate_at(point, True, 0, 1))
            else:
                # Only another network, which would overfit, stops for the held-out subjects.
                ends.append(search.run(point, 1) if problem.networks else search.to_optimum(point, 1))
        except SolveError as error:
            errors.append(error)
    if not ends:
        raise errors[0]
    return _figures(search.validated(min(ends, key=lambda end: end.value - CLEARLY_BETTER * end.converged)), fitter)


@dataclass(frozen=True, eq=False)
class Candidate:
    substitution: Substitution
    setup: Setup | None
    result: dict[str, Any] | Failure

    @property
    def formulas(self) -> Formulas:
        return tuple(choice.formula for choice in self.substitution.choices.values())

    @property
    def natural(self) -> Floats:
        assert isinstance(self.result, dict)
        return np.array(self.result["natural"])

    @property
    def estimates(self) -> dict[str, float]:
        """By element."""
        assert self.setup
        return dict(zip(Domains(self.setup.model.parameters).names, self.natural.tolist(), strict=True))

    @property
    def written(self) -> Written:
        """With the new parameters starting at their estimates."""
        return self.substitution.written(self.estimates)


class Distiller:
    """`setup` is the network's own, at its estimates."""

    def __init__(self, sample: Sample, setup: Setup, printer: Printer, workers: Workers) -> None:
        self.sample, self.setup, self.printer, self.workers = sample, setup, printer, workers
        self.cost = math.log(len(setup.population.observations.value))
        self.tried: list[Candidate] = []
        self._most = 0
        self._spreads = {output: sample.spreads(output) for output in sample.targets}

    def bic(self, result: Mapping[str, Any]) -> float:
        return self.cost * result["n_parameters"] - 2 * result["loglikelihood"]

    def criterion(self, result: Mapping[str, Any] | Failure) -> float:
        """On the scale of an objective."""
        if isinstance(result, Failure):
            return math.inf
        return -2 * result["validation"] if self.setup.validation else self.bic(result)

    @property
    def ranked(self) -> list[Candidate]:
        """Each formula once, with the random effects that suit it best."""
        best: dict[Formulas, Candidate] = {}
        for candidate in sorted(self.tried, key=lambda candidate: self.criterion(candidate.result)):
            best.setdefault(candidate.formulas, candidate)
        return list(best.values())

    def _setup_for(self, substitution: Substitution) -> Setup:
        setup, written = self.setup, substitution.written({})
        model, old = written.source.check(), substitution.start

        domains = Domains(model.parameters)
        before = {name: written.old_names.get(name, name) for name in domains.names}
        start: Floats = np.array(
            [old.get(before[name], x) for name, x in zip(domains.names, domains.start, strict=True)]
        )
        fix = [name for name in domains.names if before[name] in setup.options.fix]
        fix += [p.name for p in model.parameters if p.name in setup.options.fix and p.name not in fix]
        options = replace(setup.options, fix=tuple(fix))
        if not model.random:
            options = FitOptions(fix=options.fix, se=False, seed=options.seed)
        populations = [own and for_model(own, setup.model, model) for own in (setup.population, setup.validation)]
        assert populations[0]
        fixed = frozenset(fix) | domains.on_bounds(start)
        return Setup(model, populations[0], setup.settings, start, fixed, options, populations[1])

    def _fit(self, proposals: Sequence[Sequence[Choice]], label: str) -> None:
        def key(choices: Any) -> tuple:
            return tuple((own.formula, frozenset(effect[:2] for effect in own.effects)) for own in choices)

        known, ready = {key(candidate.substitution.choices.values()) for candidate in self.tried}, []
        new = [choices for own, choices in {key(x): x for x in proposals}.items() if own not in known]
        for choices in new[: max(self._most - len(self.tried), 0)]:
            substitution = Substitution(self.sample, dict(zip(self.sample.targets, choices, strict=True)), self.printer)
            try:
                ready.append((substitution, self._setup_for(substitution)))
            except ModelError as error:
                self.tried.append(Candidate(substitution, None, Failure(f"the rewritten model is not valid:\n{error}")))
        results = self.workers.map(refit, [setup for _, setup in ready], list(range(len(ready))), label)
        self.tried += [Candidate(own, setup, result) for (own, setup), result in zip(ready, results, strict=True)]

    def _counterparts(self, formulas: Formulas) -> list[Counterparts]:
        targets = self.sample.targets.items()
        return [Counterparts(f, own, self._spreads[k]) for f, (k, own) in zip(formulas, targets, strict=True)]

    def _proposal(self, formulas: Formulas) -> list[Choice]:
        return [Choice(own.formula, own.best()) for own in self._counterparts(formulas)]

    def _score(self, formulas: Formulas) -> float:
        return sum(score(formula, self.cost) for formula in formulas)

    def _shortlist(self, found: list[Formulas], count: int) -> list[Formulas]:
        """In turn the best, the best of each plain kind and the best of each size: the search only guesses."""
        reach = self._score(found[0]) + _OUT_OF_REACH
        near = [own for rank, own in enumerate(found) if rank < _LEAST_FITS or self._score(own) < reach]
        size = {own: sum(len(formula.free) for formula in own) for own in near}
        by_size = {size[own]: own for own in reversed(near) if size[own] <= size[near[0]] + 1}
        plain: dict[tuple, Formulas] = {}
        for own in (own for own in near if not any(formula.repeats for formula in own)):
            plain.setdefault(tuple((formula.terms, formula.logged) for formula in own), own)
        turns = itertools.zip_longest(near, plain.values(), sorted(by_size.values(), key=self._score))
        return list(dict.fromkeys(own for turn in turns for own in turn if own))[:count]

    def _relatives(self, found: list[Formulas], leader: Formulas) -> list[Formulas]:
        """The untried formulas with some or all of the leader's factors, and no more parameters."""
        tried = {candidate.formulas for candidate in self.tried}

        def related(own: Formula, other: Formula) -> bool:
            return {*own.factors} <= {*other.factors} and len(own.free) <= len(other.free)

        reach = self._score(leader) + 2 * _OUT_OF_REACH
        near = (own for own in found if own not in tried and self._score(own) < reach)
        return [own for own in near if all(map(related, own, leader, strict=True))][:_RELATIVES]

    def _smaller(self, each: list[list[Formula]], leader: Formulas) -> Iterator[Formulas]:
        """With one output's formula exchanged for the likeliest that has fewer parameters."""
        for k, (formulas, own) in enumerate(zip(each, leader, strict=True)):
            smaller = next((formula for formula in formulas if len(formula.free) < len(own.free)), None)
            if smaller and score(smaller, self.cost) < score(own, self.cost) + _OUT_OF_REACH:
                yield (*leader[:k], smaller, *leader[k + 1 :])

    def _analogues(self, found: list[Formulas], leader: Formulas) -> list[Formulas]:
        """The untried formulas that differ from the leader only in their shapes, and so can vary as it does."""

        def outline(formulas: Formulas) -> list[tuple]:
            return [(len(f.free), {k: f.values[k] for k in f.held}, [x.inputs for x in f.factors]) for f in formulas]

        tried, reach = {candidate.formulas for candidate in self.tried}, self._score(leader) + _OUT_OF_REACH
        near = (own for own in found if own not in tried and self._score(own) < reach)
        return [own for own in near if outline(own) == outline(leader)][:_ANALOGUES]

    def _other_placings(self, leader: Candidate) -> Iterator[list[Choice]]:
        choices = list(leader.substitution.choices.values())
        for k, counterparts in enumerate(self._counterparts(leader.formulas)):
            for effects in itertools.islice(counterparts.others(choices[k].effects), _PLACINGS):
                yield [*choices[:k], Choice(choices[k].formula, effects), *choices[k + 1 :]]

    def _placed_like(self, formulas: Formulas, leader: Candidate) -> list[Choice]:
        """With the leader's random effects on the parameters of the same roles, so that the comparison is fair."""

        def roles(formula: Formula) -> list[Any]:
            return [(s.input, s.coefficient.unit) if s.coefficient else s.term for s in slots_of(formula.terms)]

        def moved(effect: Carried, old: Formula, new: Formula) -> Carried | None:
            if effect.place < 0:
                return effect
            role = roles(old)[effect.place]
            return effect._replace(place=roles(new).index(role)) if role in roles(new) else None

        choices = []
        for own, (old, effects) in zip(self._counterparts(formulas), leader.substitution.choices.values(), strict=True):
            wanted = own.at([x for effect in effects if (x := moved(effect, old, own.formula))])
            choices.append(Choice(own.formula, wanted if len(wanted) == len(effects) else own.best()))
        return choices

    def run(self, count: int) -> None:
        """`count` formulas, and then the leader's simpler relatives and other places for its random effects."""
        self._most = count + max(count, _MOST_LATER)
        each = [search(target, self.cost) for target in self.sample.targets.values()]
        most = int(5000 ** (1 / len(each)))
        found = sorted(itertools.product(*(own[:most] for own in each)), key=self._score)
        if not found:
            raise SolveError(f"no formula can follow {self.sample.usage.network.name}; look at its plot")
        self._fit([self._proposal(own) for own in self._shortlist(found, count)], "fitting formulas")
        for _ in range(_ROUNDS):
            leader = self.ranked[0]
            if isinstance(leader.result, Failure):
                raise SolveError(f"no formula could be fitted; the first failed with: {leader.result.message}")
            self._fit(list(self._other_placings(leader)), "placing random effects")
            leader, *others = self.ranked
            rivals = [*self._analogues(found, leader.formulas), *(own.formulas for own in others[:_RIVALS])]
            rivals = rivals * any(self._spreads.values()) + list(self._smaller(each, leader.formulas))
            close = [
                own for own in others[:2] if self.criterion(own.result) < self.criterion(leader.result) + self.cost
            ]
            relatives = itertools.zip_longest(*(self._relatives(found, own.formulas) for own in (leader, *close)))
            rivals += list(dict.fromkeys(own for turn in relatives for own in turn if own))[:_RELATIVES]
            self._fit([self._placed_like(own, leader) for own in rivals], "fitting the nearest rivals")
            if self.ranked[0] is leader:
                break
