"""What a fit can be asked for. Imports no JAX, so that a mistake is reported at once."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from pkdsl.errors import OptionError

METHODS = {
    "pooled": "pooled",
    "fo": "FO",
    "foce": "FOCE",
    "focei": "FOCE-I",
    "laplace": "Laplace",
    "agq": "adaptive quadrature",
    "saem": "SAEM",
    "adam": "Adam",
    "nuts": "NUTS",
    "vi": "variational inference",
}
SAMPLERS = ("nuts", "vi")
GUIDES = ("mean-field", "full-rank")
COVARIANCES = ("sandwich", "hessian", "score")
TREATMENTS = ("none", "first-stage")
# Without a method, one of Adam's options chooses it.
_ONLY_FOR = {
    **dict.fromkeys(["learning_rate", "batch_size"], (None, "adam", "vi")),
    **dict.fromkeys(["annealing", "variability"], ("saem",)),
    **dict.fromkeys(["warmup", "target_accept"], ("nuts",)),
    "clip": (None, "adam"),
    "nodes": ("agq",),
    "chains": ("saem", "nuts"),
    "draws": SAMPLERS,
    "guide": ("vi",),
}


def one_of(name: str, value: Any, choices: Any) -> str:
    if not isinstance(value, str) or value.lower() not in choices:
        raise OptionError(f"unknown {name} {value!r}; choose from {', '.join(choices)}")
    return value.lower()


def at_least(name: str, value: Any, least: int) -> None:
    if value is not None and (isinstance(value, bool) or not hasattr(value, "__index__") or value < least):
        raise OptionError(f"{name} must be a whole number of at least {least}, not {value!r}")


def probability(name: str, value: Any) -> None:
    if not (isinstance(value, int | float) and 0 < value < 1):
        raise OptionError(f"{name} must lie between 0 and 1, not {value!r}")


def name_list(given: str | Iterable[str] | None) -> list[str]:
    """Commas separate names too, except within an index such as Ω[1,1]."""
    given = () if given is None else given
    parts = (re.split(r",(?![^[]*])", str(names)) for names in ([given] if isinstance(given, str) else given))
    return [name.strip() for names in parts for name in names if name.strip()]


@dataclass(frozen=True)
class FitOptions:
    """None leaves the choice to pkdsl. `se` may also be False, for no standard errors."""

    method: str | None = None
    fix: tuple[str, ...] = ()
    evaluate: bool = False
    se: str | bool | None = None
    starts: int = 1
    auto_start: bool = False
    max_iterations: int | None = None
    seed: int = 0
    nodes: int | None = None
    samples: int | None = None
    chains: int | None = None
    annealing: bool = True
    variability: str = "none"
    jitter: float | None = None
    learning_rate: float | None = None
    batch_size: int | None = None
    clip: float | None = None
    draws: int | None = None
    warmup: int | None = None
    target_accept: float | None = None
    guide: str | None = None

    def __post_init__(self) -> None:
        if self.method is not None:
            object.__setattr__(self, "method", one_of("method", str(self.method).replace("-", ""), METHODS))
        if self.se is True:
            object.__setattr__(self, "se", None)
        if self.se not in (None, False):
            object.__setattr__(self, "se", one_of("se", self.se, COVARIANCES))
        object.__setattr__(self, "variability", one_of("variability", self.variability, TREATMENTS))
        object.__setattr__(self, "fix", (self.fix,) if isinstance(self.fix, str) else tuple(self.fix))
        for name, least in (
            ("starts", 1),
            ("max_iterations", 0),
            ("seed", 0),
            ("nodes", 1),
            ("samples", 100),
            ("chains", 1),
            ("batch_size", 1),
            ("draws", 100),
            ("warmup", 20),
        ):
            at_least(name, getattr(self, name), least)
        for name in ("learning_rate", "clip"):
            if (value := getattr(self, name)) is not None and not (
                isinstance(value, int | float) and 0 < value < math.inf
            ):
                raise OptionError(f"{name} must be a positive number, not {value!r}")
        if self.jitter is not None and not (
            isinstance(self.jitter, int | float) and 0 <= self.jitter < 1 < self.starts
        ):
            raise OptionError("jitter is a fraction from 0 to below 1, such as 0.4, for use with several starts")
        if self.target_accept is not None:
            probability("target_accept", self.target_accept)
        if self.guide is not None:
            spelt = {guide.replace("-", ""): guide for guide in GUIDES}.get(str(self.guide).lower(), self.guide)
            object.__setattr__(self, "guide", one_of("guide", spelt, GUIDES))
        if self.evaluate and (self.starts > 1 or self.auto_start):
            raise OptionError("evaluate keeps the parameters as they are, so it cannot go with starts or auto_start")
        for name, methods in _ONLY_FOR.items():
            if getattr(self, name) != getattr(FitOptions, name) and self.method not in methods:
                raise OptionError(f"{name} is for the method {' or '.join(filter(None, methods))}")
        if self.method in SAMPLERS and (self.se or self.samples):
            raise OptionError(f"{self.method} gives a posterior, so it cannot go with se or samples")
