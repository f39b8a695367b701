"""Searches sums and products of shapes for the formulas that a sampled network allows."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from pkdsl.analysis.formula_fitting import Freedom, Target, fit_formula
from pkdsl.analysis.formulas import Factor, Formula, Shift, Terms, factors_for, inputs_of, slots_of, term_values
from pkdsl.data.population import Floats

MOST_INPUTS = 3
_BEAM, _MOST_STRUCTURES, _POLISHED = 3, 1200, 20
_MOST_PARAMETERS = 8
_TURNING = 1.1  # a curve's range, over the difference between its ends
_HOPELESS = 100  # parameters' worth behind the best
_SAME_CURVE, _SAME_BEYOND = 0.02, 0.01  # in the objective, and as a share of the curve's size
# In the objective. There are so many compound formulas that some will fit by chance.
_PER_FACTOR, _PER_REPEAT = 1.0, 3.0


def _ordered(terms: list[list[Factor]]) -> Terms:
    return tuple(sorted(tuple(sorted(term, key=lambda f: (f.inputs, f.position))) for term in terms if term))


def _neighbours(terms: Terms, factors: list[Factor], most: int) -> Iterator[Terms]:
    """With a factor taken out, exchanged or added."""
    lists = [list(term) for term in terms]
    for k, term in enumerate(lists):
        others = lists[:k] + lists[k + 1 :]
        for position, old in enumerate(term):
            rest = term[:position] + term[position + 1 :]
            yield _ordered([*others, rest])
            yield from (_ordered([*others, [*rest, new]]) for new in factors if new.inputs[0] in old.inputs)
    for new in factors if sum(map(len, terms)) < most else ():
        yield _ordered([*lists, [new]])
        yield from (_ordered([*lists[:k], [*term, new], *lists[k + 1 :]]) for k, term in enumerate(lists))


def _sensible(terms: Terms) -> bool:
    """An input has at most two shapes: as two terms by themselves, or times the input itself, as in x * log(K / x)."""
    for a, b in itertools.combinations(terms, 2):
        if len(a) + len(b) > 2 and set(inputs_of((a,))) & set(inputs_of((b,))):
            return False
    firsts = [factor.inputs[0] for term in terms for factor in term]
    for term in terms:
        if len(term) == 1 and not term[0].shape.alone:
            return False
        for a, b in itertools.combinations(term, 2):
            if set(a.inputs) & set(b.inputs) and "{x}" not in (a.shape.template, b.shape.template):
                return False
    repeats = max(map(firsts.count, firsts), default=0)
    return repeats <= 2 and len(inputs_of(terms)) <= MOST_INPUTS and len(slots_of(terms)) <= _MOST_PARAMETERS + 2


def _hints(terms: Terms, source: Formula) -> dict[int, float]:
    known = {slot[1:]: value for slot, value in zip(slots_of(source.terms), source.values, strict=True) if slot.factor}
    return {index: known[slot[1:]] for index, slot in enumerate(slots_of(terms)) if slot[1:] in known}


def score(formula: Formula, cost: float) -> float:
    """`cost` is that of a parameter."""
    compound = _PER_FACTOR * max(len(formula.factors) - 1, 0) + _PER_REPEAT * formula.repeats
    return formula.loss + cost * len(formula.free) + compound


def _structures(target: Target, cost: float) -> list[Formula]:
    """Best first, each with all its numbers free. The best few of each size are varied until none is new."""
    factors = list(factors_for(target.variables))
    most = 2 if len({factor.inputs[0] for factor in factors}) < 2 else 3
    constant = Formula((), np.zeros(1))
    found: dict[Terms, Formula | None] = {}
    varied: set[Terms] = set()
    # A flux is often its state times a rate, and then neither factor looks like it alone.
    states = [own for own in factors if own.shape.template == "{x}" and target.variables[own.inputs[0]].moving]
    fluxes = [_ordered([[state, rate]]) for state in states for rate in factors if rate.inputs == state.inputs]
    pending, source = [(), *_neighbours((), factors, most), *fluxes], constant
    while True:
        for terms in (terms for terms in pending if terms not in found and _sensible(terms)):
            fitted = fit_formula(target, terms, {}, Freedom(), _hints(terms, source))
            found[terms] = fitted and fitted.formula
        varied.add(source.terms)
        ranked = sorted(filter(None, found.values()), key=lambda formula: score(formula, cost))
        beams = ([own for own in ranked if len(own.factors) == size][:_BEAM] for size in range(1, most + 1))
        fresh = [formula for beam in beams for formula in beam if formula.terms not in varied]
        if not fresh or len(found) > _MOST_STRUCTURES:
            return ranked
        source = fresh[0]
        pending = list(_neighbours(source.terms, factors, most))


def _unit_amplitudes(formula: Formula, freedom: Freedom, constant: float | None) -> Iterator[dict[int, float]]:
    """An amplitude of ±1 means something where the model sets the scale, or for a pure ratio, as in full inhibition."""
    shapes, single = [factor.shape for factor in formula.factors], len(formula.terms) == 1
    if freedom.pivot is not None and constant in (None, freedom.pivot):
        for k in range(1, len(formula.terms) + 1):
            yield from ({k: sign} for sign in ((1.0, -1.0) if single else (np.sign(formula.values[k]),)))
    elif single and constant == 1 and all(shape.fraction for shape in shapes):
        yield {1: -1.0}
    elif (
        single
        and constant == 0
        and (freedom.stretches or all(shape.amplitude != "slope" and not shape.has_unit for shape in shapes))
    ):
        yield from ({1: 1.0}, {1: -1.0})


def _restrictions(formula: Formula, freedom: Freedom) -> Iterator[dict[int, float]]:
    """The ways to hold its constant, an amplitude, and a scale that the model already has."""
    slots, scales = slots_of(formula.terms), []
    for stretched in freedom.stretches:
        own = [k for k, x in enumerate(slots) if x.coefficient and x.coefficient.unit and x.input == stretched]
        scales.append([*({k: np.sign(formula.values[k])} for k in own[:1]), {}])
    for constant in dict.fromkeys([0.0, 1.0, freedom.pivot, None]):
        for parts in itertools.product([*_unit_amplitudes(formula, freedom, constant), {}], *scales):
            yield {k: x for part in parts for k, x in part.items()} | ({} if constant is None else {0: constant})


def _plainness(formula: Formula) -> tuple:
    return (
        len(formula.factors),
        bool(formula.values[0] - formula.cancelled),
        [factor.position for factor in formula.factors],
    )


def _distinct(target: Target, formulas: list[Formula]) -> list[Formula]:
    """Of one curve written in several ways, the plainest. Those that part beyond the data all stay."""
    beyond = [replace(variable, values=1.5 * variable.values) for variable in target.variables]
    tolerance = _SAME_BEYOND * np.abs(target.values).max()
    kept: list[tuple[Formula, Floats, Floats]] = []
    for formula in sorted(formulas, key=lambda formula: (len(formula.free), _plainness(formula))):
        within, outside = target.weigh(formula.curve(target.variables)), formula.curve(beyond)
        if not any(
            ((within - its_within) ** 2).sum() < _SAME_CURVE
            and len(other.free) == len(formula.free)
            and not np.abs(outside - its_outside).max() > tolerance
            for other, its_within, its_outside in kept
        ):
            kept.append((formula, within, outside))
    return [formula for formula, *_ in kept]


def _cancels(target: Target, formula: Formula) -> bool:
    """Whether two terms of one input pull against each other, and yet make no peak or trough."""
    xs, references = [v.values for v in target.variables], [v.reference for v in target.variables]
    terms = term_values(formula.terms, list(formula.values[1 + len(formula.terms) :]), xs, references)
    for a, b in itertools.combinations(range(len(terms)), 2):
        if len(shared := inputs_of((formula.terms[a], formula.terms[b]))) == 1:
            first, second = ((formula.values[1 + k] * terms[k])[np.argsort(xs[shared[0]])] for k in (a, b))
            total, opposed = first + second, (first[-1] - first[0]) * (second[-1] - second[0]) < 0
            if opposed and np.ptp(total) < _TURNING * abs(total[-1] - total[0]):
                return True
    return False


def _fit_with_freedom(target: Target, like: Formula, held: dict[int, float]) -> Formula | None:
    used = inputs_of(like.terms)
    freedom = target.freedom._replace(stretches=tuple(k for k in target.freedom.stretches if k in used))
    fitted = fit_formula(target, like.terms, held, freedom, _hints(like.terms, like))
    if not fitted or fitted.redundant or len(fitted.formula.free) > _MOST_PARAMETERS:
        return None
    return None if _cancels(target, fitted.formula) else fitted.formula


def _formulas(target: Target, cost: float) -> Iterator[Formula]:
    structures = _structures(target, cost)
    reach = score(structures[0], cost) + _HOPELESS * cost if structures else 0.0
    simple = [formula for formula in structures if len(formula.factors) <= 1 and formula.loss < reach]
    compound = [[formula for formula in structures if len(formula.factors) == size][:_POLISHED] for size in (2, 3)]
    for structure in itertools.chain(simple, *compound):
        used = [k for k in target.freedom.stretches if k in inputs_of(structure.terms)]
        ways = _restrictions(structure, target.freedom._replace(stretches=tuple(used)))
        yield from filter(None, (_fit_with_freedom(target, structure, held) for held in ways))


def _logarithms(target: Target, cost: float) -> Iterator[Formula]:
    """In exp(nn(WT)) the field's forms, such as allometry times maturation, are those of the exponential."""

    def logged(formula: Formula) -> Formula:
        shift = Shift(offset=float(np.log(formula.shift.scale)), stretches=formula.shift.stretches)
        own = replace(formula, logged=True, shift=shift)
        return replace(own, loss=float((target.weigh(own.curve(target.variables) - target.values) ** 2).sum()))

    for formula in map(logged, _formulas(target.exponential(target.values), cost)):
        if formula.terms and np.isfinite(formula.loss):
            # Once more, now that the logarithm can be linearised at the formula itself.
            held = {index: formula.values[index] for index in formula.held}
            again = _fit_with_freedom(target.exponential(formula.curve(target.variables)), formula, held)
            yield closer if again and (closer := logged(again)).loss < formula.loss else formula


def search(target: Target, cost: float) -> list[Formula]:
    """Best first, by the expected objective and `cost` for each parameter. None has a redundant parameter."""
    with np.errstate(all="ignore"):
        formulas = [*_formulas(target, cost), *(_logarithms(target, cost) if target.exponentiated else ())]
        formulas = [own for own in formulas if not target.rest or target.rest.is_kept_by(own)]
        return sorted(_distinct(target, formulas), key=lambda formula: score(formula, cost))
