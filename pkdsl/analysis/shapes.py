"""The field's functional forms: each as model text and as numbers, with the inputs that it suits."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from pkdsl.data.population import Floats

_NEAR_ZERO = 1e-3  # of the largest value


@dataclass(frozen=True, eq=False)
class Variable:
    """An input, freed of its centring and scaling, at each point of a sample."""

    label: str
    values: Floats
    # What it is compared with: a state's own baseline, or a round typical value. None for one that starts from 0.
    reference: Floats | float | None = None
    moving: bool = False  # whether it follows a state
    drained: bool = False  # whether the network takes away from that state, as elimination does

    @cached_property
    def levels(self) -> int:
        return len(np.unique(self.values))

    @cached_property
    def positive(self) -> bool:
        return bool(self.values.min() > 0) and self.reference is not None

    @cached_property
    def amount(self) -> bool:
        """Never negative, the solver's error aside."""
        return bool(self.values.min() >= -1e-6 * self.values.max())

    @cached_property
    def reaches_zero(self) -> bool:
        return bool(self.values.min() < _NEAR_ZERO * self.values.max())

    @property
    def is_drug(self) -> bool:
        """Whether it may be a concentration or a dose, as an age or a weight cannot."""
        return self.amount and (self.moving or self.reaches_zero)

    @property
    def rests(self) -> bool:
        return self.moving and self.positive

    @cached_property
    def sizes(self) -> Floats:
        """From low to beyond the highest."""
        sizes = np.abs(self.values[self.values != 0])
        return np.r_[np.maximum(np.quantile(sizes, [0.15, 0.6]), 0.01 * sizes.max()), 1.5 * sizes.max()]


class Coefficient(NamedTuple):
    """`starts` gives values to try first. `unit` is the power of the input's unit in its own."""

    role: str
    starts: Callable[[Variable], Any]
    lower: float = 0.0
    upper: float = math.inf
    unit: int = 0
    input: int = 0


@dataclass(frozen=True, eq=False)
class Shape:
    """In `template`, x and y are inputs, p is x as the base of a power, r its reference, and digits coefficients."""

    name: str
    template: str
    function: Callable[..., Any]  # of x, r, any y, and the coefficients
    suits: Callable[[Variable], bool]
    coefficients: tuple[Coefficient, ...] = ()
    amplitude: str = "scale"  # the role of a factor before it
    fraction: bool = False  # whether it stays between 0 and 1
    alone: bool = True  # whether it adds anything outside a product
    inputs: int = 1
    has_unit: bool = False  # whether its size depends on the input's unit


def _power(x: Any, exponent: Any) -> Any:
    return np.maximum(x, 0.0) ** exponent


_HALF = Coefficient("half", lambda v: v.sizes, unit=1)
_OTHER_HALF = _HALF._replace(input=1)
_IC50, _KM, _KI = _HALF._replace(role="ic50"), _HALF._replace(role="km"), _OTHER_HALF._replace(role="ki")
_KNEE = _HALF._replace(role="knee")
_CAPACITY = Coefficient("capacity", lambda v: v.values.max() * np.array([0.5, 1.1, 3.0]), unit=1)
_HILL = Coefficient("hill", lambda _: [1.0, 3.0], upper=20.0)
_EXPONENT = Coefficient("exponent", lambda _: [-0.7, 0.7], -math.inf)
_RISING = Coefficient("exponent", lambda _: [0.5, 1.5])
_FEEDBACK = Coefficient("gamma", lambda _: [0.2, 1.0])
_RATE = Coefficient("beta", lambda v: np.array([-3.0, -0.5, 1.0]) / np.ptp(v.values), -math.inf, unit=-1)
_SLOPE = Coefficient("slope", lambda v: np.array([-0.5, 0.5]) / np.ptp(v.values), -math.inf, unit=-1)
_ONSET = Coefficient("onset", lambda v: 1 / v.sizes, unit=-1)
_MIDPOINT = Coefficient("midpoint", lambda v: np.quantile(v.values, [0.25, 0.75]), -math.inf)
_EMAX, _IMAX = Coefficient("emax", lambda _: [1.0]), Coefficient("imax", lambda _: [0.6], upper=1.0)


def _centred(v: Variable) -> bool:
    return v.reference is not None and v.levels > 2


def _curved(v: Variable) -> bool:
    return v.levels > 2


def _amount(v: Variable) -> bool:
    return v.amount and _curved(v)


def _positive(v: Variable) -> bool:
    return v.positive and _curved(v)


def _from_zero(v: Variable) -> bool:
    return _amount(v) and not v.positive


def _rests(v: Variable) -> bool:
    return v.rests


def _drained(v: Variable) -> bool:
    return v.drained and v.amount


# Where two come to the same curve, the earlier is the one that is written.
SHAPES = (
    Shape("feedback", "({r} / {x})^{0}", lambda x, r, g: (r / x) ** g, _rests, (_FEEDBACK,)),
    Shape("linear", "({x} - {r})", lambda x, r: x - r, _centred, amplitude="slope", has_unit=True),
    Shape("linear", "({x} / {r})", lambda x, r: x / r, lambda v: _positive(v) and not v.moving, amplitude="slope"),
    Shape("linear", "{x}", lambda x, r: x, lambda _: True, amplitude="slope", has_unit=True),
    Shape("power", "({x} / {r})^{0}", lambda x, r, a: (x / r) ** a, _positive, (_EXPONENT,)),
    Shape("power", "{p}^{0}", lambda x, r, a: _power(x, a), _from_zero, (_RISING,), has_unit=True),
    Shape("Emax", "{x} / ({0} + {x})", lambda x, r, k: x / (k + x), _amount, (_HALF,), "top", fraction=True),
    Shape("Michaelis-Menten", "1 / ({0} + {x})", lambda x, r, k: 1 / (k + x), _drained, (_KM,), "vmax", has_unit=True),
    Shape("inhibition", "{0} / ({0} + {x})", lambda x, r, k: k / (k + x), _amount, (_IC50,), fraction=True),
    Shape("exponential", "exp({0} * ({x} - {r}))", lambda x, r, k: np.exp(k * (x - r)), _centred, (_RATE,)),
    Shape("exponential", "exp({0} * {x})", lambda x, r, k: np.exp(k * x), _curved, (_RATE,)),
    Shape("plateau", "(1 - exp(-{0} * {x}))", lambda x, r, k: -np.expm1(-k * x), _amount, (_ONSET,), "top", True),
    Shape("Gompertz", "log({0} / {x})", lambda x, r, k: np.log(k / x), _rests, (_CAPACITY,)),
    Shape("logistic growth", "(1 - {x} / {0})", lambda x, r, k: 1 - x / k, _rests, (_CAPACITY,)),
    Shape("log", "log({x} / {r})", lambda x, r: np.log(x / r), _positive, amplitude="slope"),
    Shape("log", "log(1 + {x} / {0})", lambda x, r, k: np.log1p(x / k), _amount, (_KNEE,), "slope"),
    Shape("saturable feedback", "({0} + {r}) / ({0} + {x})", lambda x, r, k: (k + r) / (k + x), _rests, (_HALF,)),
    Shape("saturable feedback", "({r} - {x}) / ({0} + {x})", lambda x, r, k: (r - x) / (k + x), _rests, (_HALF,)),
    Shape(
        "sigmoid Emax", "{p}^{1} / ({0}^{1} + {p}^{1})", lambda x, r, k, h: 1 - 1 / (1 + _power(x / k, h)),
        _amount, (_HALF, _HILL), "top", fraction=True,
    ),
    Shape(
        "sigmoid inhibition", "{0}^{1} / ({0}^{1} + {p}^{1})", lambda x, r, k, h: 1 / (1 + _power(x / k, h)),
        _amount, (_IC50, _HILL), fraction=True,
    ),
    Shape(
        "logistic", "logistic({0} * ({x} - {1}))", lambda x, r, k, m: 1 / (1 + np.exp(-k * (x - m))),
        lambda v: _curved(v) and not v.amount, (_RATE, _MIDPOINT), "top", fraction=True,
    ),
    Shape("linear", "(1 + {0} * ({x} - {r}))", lambda x, r, a: 1 + a * (x - r), _centred, (_SLOPE,), alone=False),
    Shape("linear", "(1 + {0} * {x})", lambda x, r, a: 1 + a * x, lambda v: not _centred(v), (_SLOPE,), alone=False),
    Shape(
        "Emax", "(1 + {0} * {x} / ({1} + {x}))", lambda x, r, a, k: 1 + a * x / (k + x),
        _amount, (_EMAX, _HALF._replace(role="ec50")), alone=False,
    ),
    Shape(
        "inhibition", "(1 - {0} * {x} / ({1} + {x}))", lambda x, r, a, k: 1 - a * x / (k + x),
        _amount, (_IMAX, _IC50), fraction=True, alone=False,
    ),
    Shape(
        "competitive inhibition", "{x} / ({0} * (1 + {y} / {1}) + {x})",
        lambda x, r, y, k, i: x / (k * (1 + y / i) + x), _amount, (_HALF, _KI), "top", fraction=True, inputs=2,
    ),
    Shape(
        "competitive inhibition", "1 / ({0} * (1 + {y} / {1}) + {x})", lambda x, r, y, k, i: 1 / (k * (1 + y / i) + x),
        _drained, (_KM, _KI), "vmax", inputs=2, has_unit=True,
    ),
    Shape(
        "additive Emax", "({x} / {0} + {y} / {1}) / (1 + {x} / {0} + {y} / {1})",
        lambda x, r, y, a, b: 1 - 1 / (1 + x / a + y / b), _amount, (_HALF, _OTHER_HALF), "top", True, inputs=2,
    ),
)  # fmt: skip
