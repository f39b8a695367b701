"""The first pass: the checked model's assignments and equations as a sympy system."""

from sympy import Symbol

from pkdsl.compiler.program import (
    DOSE_TIME,
    DOSED,
    ELAPSED,
    Features,
    effect_on_occasion,
    hidden_of,
    inflow_of,
    previous_of,
    start_of,
)
from pkdsl.compiler.system import Level, System, call, to_sympy
from pkdsl.language.model import GAP, LAST_DOSE, TIME, TIME_AFTER_DOSE, CheckedModel, RandomBlock


def draws_of(model: CheckedModel, features: Features) -> list[tuple[RandomBlock, tuple[str, ...]]]:
    """Each independent draw from a block, with its effects' names: one draw, or one per occasion."""
    draws = []
    for block, occasions in zip(model.random, features.occasions, strict=True):
        if block.occasion is None:
            draws.append((block, block.elements))
        else:
            for occasion in range(1, occasions + 1):
                draws.append((block, tuple(effect_on_occasion(name, occasion) for name in block.elements)))
    return draws


def lower(model: CheckedModel, features: Features) -> System:
    # A network counts as the subject's, which keeps it out of the shifts that are evaluated outside a kernel.
    levels = {name: Level.SUBJECT if p.layers else Level.POPULATION for p in model.parameters for name in p.symbols}
    levels |= {effect: Level.SUBJECT for _, effects in draws_of(model, features) for effect in effects}
    for covariate in model.covariates:
        varying = Level.MOMENT if covariate.interpolation == "linear" else Level.RECORD
        levels[covariate.name] = varying if covariate.name in features.varying else Level.POPULATION
    levels |= dict.fromkeys([LAST_DOSE, DOSE_TIME, DOSED, GAP], Level.RECORD)
    levels |= {hidden_of(p.name): Level.MOMENT for p in model.parameters if p.recurrent}
    levels |= dict.fromkeys([TIME, ELAPSED, *(previous_of(output.name) for output in model.outputs)], Level.MOMENT)
    for name in (state.name for state in model.states):
        levels |= {name: Level.MOMENT, start_of(name): Level.SEGMENT, inflow_of(name): Level.SEGMENT}

    system = System({Symbol(name): level for name, level in levels.items()})
    system.define(Symbol(TIME_AFTER_DOSE), (Symbol(TIME) - Symbol(DOSE_TIME)) * Symbol(DOSED))
    for block, occasions in zip(model.random, features.occasions, strict=True):
        for name in block.elements if block.occasion else ():
            choices = [Symbol(effect_on_occasion(name, occasion + 1)) for occasion in range(occasions)]
            system.define(Symbol(name), call("pick", Symbol(block.occasion), *choices))
    for assignment in model.assignments:
        system.define(Symbol(assignment.name), to_sympy(assignment.value))
    return system
