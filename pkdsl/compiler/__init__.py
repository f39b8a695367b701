"""Checked model to program. sympy is imported only when the cache does not have the answer."""

from dataclasses import replace
from functools import lru_cache

from pkdsl import cache
from pkdsl.compiler.program import Features, Program
from pkdsl.language.model import CheckedModel


@lru_cache(maxsize=256)
def _program(model: CheckedModel, features: Features, formulas: bool) -> Program:
    key = cache.key_of(model, features, formulas)
    if (program := cache.read(key)) is None:
        from pkdsl.compiler.pipeline import build_program

        program = build_program(model, features, formulas)
        cache.write(key, program)
    return program


def compile_program(model: CheckedModel, features: Features, formulas: bool = True) -> Program:
    """`formulas` is false for the program that takes over where a closed form is degenerate."""
    parameters = tuple(
        replace(p, init=(), upper=(), prior=None, penalty=None, drawn=False, description="") for p in model.parameters
    )
    return _program(replace(model, parameters=parameters, data=(), warnings=()), features, formulas)
