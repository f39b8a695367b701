"""What `tune` may vary, from Python values or from text such as `2,12,22` and `1e-3:0.1:log`."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from pkdsl.errors import OptionError

TUNABLE = {"learning_rate": float, "clip": float, "batch_size": int, "max_iterations": int, "seed": int}
JOINT_TUNABLE = {
    **dict.fromkeys(
        ["learning_rate", "momentum", "weight_decay", "reconstruction", "free_energy", "adversarial"], float
    ),
    **dict.fromkeys(["batch_size", "epochs", "max_iterations", "gibbs_steps", "seed"], int),
}
type Tunable = Mapping[str, type]


class Range(NamedTuple):
    low: float
    high: float
    log: bool

    @property
    def whole(self) -> bool:
        return isinstance(self.low, int) and isinstance(self.high, int)


type Space = dict[str, Range | list[Any]]


def _number(name: str, value: Any, tunable: Tunable) -> float:
    """Written without a point or an exponent it is whole, unless the option takes any number."""
    try:
        if not math.isfinite(number := float(value)):
            raise ValueError
    except TypeError, ValueError:
        raise OptionError(f"{name} takes numbers, as in 2,12,22 or 0.001:0.1:log, not {value!r}") from None
    return int(number) if str(value).strip().lstrip("+-").isdigit() and tunable.get(name) is not float else number


def _values(name: str, given: Any, tunable: Tunable) -> Range | list[Any]:
    if isinstance(given, str) and ":" in given:
        low, high, *rest = given.split(":")
        own = Range(_number(name, low, tunable), _number(name, high, tunable), bool(rest))
        if rest not in ([], ["log"]) or own.low >= own.high or (own.log and own.low <= 0):
            raise OptionError(f"a range is low:high, or low:high:log with both above 0; {name} has '{given}'")
        return own
    values = given.split(",") if isinstance(given, str) else given if hasattr(given, "__iter__") else [given]
    if not (numbers := list(dict.fromkeys(_number(name, value, tunable) for value in values))):
        raise OptionError(f"{name} has no values to try")
    return numbers


def read_space(given: Mapping[str, Any], tunable: Tunable = TUNABLE) -> Space:
    if not hasattr(given, "items") or not given:
        raise OptionError("say what to tune, as in --space width=2,12,22 --space learning_rate=0.001:0.1:log")
    return {name: _values(name, values, tunable) for name, values in given.items()}


def split_choice(choice: Mapping[str, Any], tunable: Tunable = TUNABLE) -> tuple[dict[str, Any], dict[str, Any]]:
    """The constants, and the fit's options."""
    options = {name: value for name, value in choice.items() if name in tunable}
    return {name: value for name, value in choice.items() if name not in options}, options
