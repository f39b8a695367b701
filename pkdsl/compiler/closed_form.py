"""Writes the solution of a linear system as a sum of exponentials and their convolutions.

Within a block of up to three exchanging states the eigenvalues have formulas and are distinct. Rates of
different blocks may coincide (Ka = CL/V), so material that passes from one to another is followed by a
convolution of their exponentials, which is smooth there, rather than by partial fractions.
"""

import math
from typing import NamedTuple

import sympy
from sympy import Symbol

from pkdsl.compiler.linear import Row, blocks_of
from pkdsl.compiler.program import ELAPSED, start_of
from pkdsl.compiler.system import ONE, ZERO, System, Term, call

_LARGEST_BLOCK = 3
_LONGEST_PATH = 3
_MOST_PATHS = 16
_CLOSEST = 1e-4  # relative gap between a block's eigenvalues below which second derivatives lose accuracy

Matrix = list[list[Term]]
# The rates that material has passed through, to its weight in the state.
Paths = dict[tuple[Term, ...], Term]


def _eigenvalues(system: System, a: Matrix) -> tuple[list[Term], Term | None]:
    """With a test that is true where they are complex or too close."""
    if len(a) == 1:
        return [a[0][0]], None
    trace = system.atom(sum(a[i][i] for i in range(len(a))))
    if len(a) == 2:
        squared_gap = system.name((a[0][0] - a[1][1]) ** 2 + 4 * a[0][1] * a[1][0])
        gap = system.name(call("sqrt", squared_gap))
        values = [(trace - gap) / 2, (trace + gap) / 2]
        return [system.name(value) for value in values], call("le", squared_gap, (_CLOSEST * trace) ** 2)
    # The trigonometric solution of the cubic, on the matrix less its mean eigenvalue.
    b = [[system.atom(a[i][j] - trace / 3) if i == j else a[i][j] for j in range(3)] for i in range(3)]
    squared_radius = system.name(sum(b[i][j] * b[j][i] for i in range(3) for j in range(3)) / 6)
    radius = system.name(call("sqrt", squared_radius))
    determinant = sum(b[0][j] * (b[1][j - 2] * b[2][j - 1] - b[1][j - 1] * b[2][j - 2]) for j in range(3))
    cosine = system.name(determinant / (2 * radius * squared_radius))
    angle = system.name(call("acos", cosine) / 3)
    values = [trace / 3 + 2 * radius * call("cos", angle + k * 2 * math.pi / 3) for k in range(3)]
    apart = call("and", call("gt", squared_radius, ZERO), call("gt", 1 - cosine**2, 10 * _CLOSEST**2))
    return [system.name(value) for value in values], call("not", apart)


def _projector(system: System, a: Matrix, value: Term, others: list[Term]) -> Matrix:
    """Onto the eigenvalue's own direction, by Lagrange's formula."""
    size = range(len(a))
    result = [[ONE if i == j else ZERO for j in size] for i in size]
    for other in others:
        over_gap = system.name(1 / (value - other))
        shifted = [[system.atom(a[i][j] - other) if i == j else a[i][j] for j in size] for i in size]
        product = [[sum(result[i][k] * shifted[k][j] for k in size) for j in size] for i in size]
        result = [[system.atom(entry * over_gap) for entry in row] for row in product]
    return result


def _convolution(system: System, rates: tuple[Term, ...]) -> Term:
    time = Symbol(ELAPSED)
    first = ONE if rates[0].is_zero else system.name(call("decay", rates[0] * time))
    gaps = [system.atom(rate - rates[0]) for rate in rates[1:]]
    if len(rates) == 1:
        return first
    if all(gap.is_zero for gap in gaps):
        return system.name(first * time ** len(gaps) / math.factorial(len(gaps)))
    if len(rates) == 2:
        return system.name(call("convolve2", time, gaps[0], 1 / gaps[0], first, _convolution(system, rates[1:])))
    a, b, c = rates
    pairs = [_convolution(system, pair) for pair in ((a, b), (a, c), (b, c))]
    return system.name(call("convolve3", time, *gaps, first, *pairs))


def _drive(state: Symbol, row: Row, solved: dict[Symbol, Paths]) -> Paths:
    """What enters a block at this state: its own start, its constant input, and what flows from upstream."""
    drive: Paths = {(): Symbol(start_of(state.name))}
    for source, coefficient in row.items():
        for path, weight in ({(ZERO,): ONE} if source == ONE else solved.get(source, {})).items():
            drive[path] = drive.get(path, ZERO) + coefficient * weight
    return drive


class Solution(NamedTuple):
    formulas: dict[Symbol, Term]  # of the states that have a short one
    rates: dict[Symbol, list[Term]]  # of the exponentials in each formula
    failures: list[Term]  # conditions under which the formulas are invalid


def solve(system: System, rows: dict[Symbol, Row]) -> Solution:
    solved: dict[Symbol, Paths] = {}
    failures = []
    for block in blocks_of(rows):
        sources = {source for state in block for source in rows[state]} - {ONE, *block}
        if len(block) > _LARGEST_BLOCK or not sources <= solved.keys():
            continue
        drives = [_drive(state, rows[state], solved) for state in block]
        paths = list(dict.fromkeys(path for drive in drives for path in drive))
        if max(map(len, paths)) >= _LONGEST_PATH or len(paths) * len(block) > _MOST_PATHS:
            continue
        a = [[rows[i].get(j, ZERO) for j in block] for i in block]
        values, failure = _eigenvalues(system, a)
        failures += [] if failure is None else [failure]
        solved |= {state: {} for state in block}
        for value in values:
            projector = _projector(system, a, value, [other for other in values if other is not value])
            for path in paths:
                entering = [system.atom(drive.get(path, ZERO)) for drive in drives]
                for state, weights in zip(block, projector, strict=True):
                    weight = sum(w * amount for w, amount in zip(weights, entering, strict=True))
                    key = (*path, value)
                    solved[state][key] = system.atom(solved[state].get(key, ZERO) + weight)
    formulas = {
        state: sympy.Add(*(weight * _convolution(system, path) for path, weight in paths.items()))
        for state, paths in solved.items()
    }
    rates = {state: [rate for path in paths for rate in path] for state, paths in solved.items()}
    return Solution(formulas, rates, failures)
