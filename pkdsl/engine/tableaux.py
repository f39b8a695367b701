"""The coefficients of diffrax's Runge-Kutta methods."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

# The default's (Tsitouras 2011) are spelt out, since importing diffrax would be a seventh of a cold fit.
_TSIT5_STAGES = (
    (0.161,),
    (-0.008480655492356989, 0.335480655492357),
    (2.8971530571054935, -6.359448489975075, 4.3622954328695815),
    (5.325864828439257, -11.748883564062828, 7.4955393428898365, -0.09249506636175525),
    (5.86145544294642, -12.92096931784711, 8.159367898576159, -0.071584973281401, -0.028269050394068383),
    (0.09646076681806523, 0.01, 0.4798896504144996, 1.379008574103742, -3.290069515436081, 2.324710524099774),
)
_TSIT5_TIMES = (0.161, 0.327, 0.9, 0.9800255409045097, 1.0, 1.0)
_TSIT5_ERROR = (
    0.0017800110522257773,
    0.0008164344596567463,
    -0.007880878010261994,
    0.1447110071732629,
    -0.5823571654525552,
    0.45808210592918686,
    -0.015151515151515152,
)


@dataclass(frozen=True)
class Method:
    """The last stage of each of these methods is the step's result."""

    stages: np.ndarray
    times: np.ndarray
    error: np.ndarray
    order: int
    diagonal: float  # 0 for an explicit method
    predictor: np.ndarray


def _method(
    stages: Sequence, times: Sequence, error: Sequence, order: int, diagonal: float, predictor: Sequence
) -> Method:
    def square(rows: Sequence) -> np.ndarray:
        return np.array([np.pad(row, (0, len(error) - len(row))) for row in ([], *rows)])

    return Method(square(stages), np.r_[0.0, times], np.array(error), order, diagonal, square(predictor))


def from_diffrax(name: str) -> Method:
    import diffrax

    solver = getattr(diffrax, name)()
    own = solver.tableau
    assert np.allclose(own.b_sol[:-1], own.a_lower[-1])
    diagonal = float(own.a_diagonal[-1]) if own.implicit else 0.0
    return _method(own.a_lower, own.c, own.b_error, solver.order(None), diagonal, own.a_predictor or ())


@cache
def method_named(name: str) -> Method:
    return _method(_TSIT5_STAGES, _TSIT5_TIMES, _TSIT5_ERROR, 5, 0.0, ()) if name == "Tsit5" else from_diffrax(name)
