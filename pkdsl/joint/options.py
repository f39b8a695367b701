"""What the training of a machine can be asked for. Imports no JAX, so that a mistake is reported at once."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from numbers import Real
from typing import Any

from pkdsl.errors import OptionError
from pkdsl.estimate.options import at_least, one_of

METHODS = {"pcd": "persistent contrastive divergence", "cd": "contrastive divergence"}
_UPDATES, _FEWEST_EPOCHS, _LEAST_BATCH, _BATCH = 3000, 10, 16, 64
_PRIOR_PRECISION = 2.0  # of the normal prior on each weight that the default decay amounts to


def refuse(options: Mapping[str, Any], command: str, **idle: Any) -> None:
    """Of keywords that other models take. `idle` has the values that ask for nothing."""
    for name, value in options.items():
        if value is not None and name != "threads" and (name not in idle or value != idle[name]):
            raise OptionError(f"{command} has no option '{name}' for a joint model")


@dataclass(frozen=True)
class TrainingOptions:
    """None leaves the choice to pkdsl."""

    method: str = "pcd"
    gibbs_steps: int = 5
    epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    momentum: float = 0.9
    weight_decay: float | None = None
    reconstruction: float = 0.0
    free_energy: float = 0.0
    adversarial: float = 0.0
    optimiser: str = "adam"
    annealing: bool = True
    holdout: float | None = None
    seed: int = 0

    @classmethod
    def of(cls, options: Mapping[str, Any], command: str) -> TrainingOptions:
        given = {name: value for name, value in options.items() if value is not None}
        if "max_iterations" in given:
            if "epochs" in given:
                raise OptionError("for a joint model max_iterations means epochs; give one of them")
            given["epochs"] = given.pop("max_iterations")
        own = {field.name: given.pop(field.name) for field in fields(cls) if field.name in given}
        at_least("threads", given.get("threads"), 1)
        refuse(given, command, se=False, fix=())
        return cls(**own)

    def __post_init__(self) -> None:
        object.__setattr__(self, "method", one_of("method for a joint model", self.method, METHODS))
        object.__setattr__(self, "optimiser", one_of("optimiser", self.optimiser, ("adam", "sgd")))
        for name, least in (("gibbs_steps", 1), ("epochs", 1), ("batch_size", 2), ("seed", 0)):
            at_least(name, getattr(self, name), least)
        limits = dict.fromkeys(
            ("learning_rate", "weight_decay", "reconstruction", "free_energy", "adversarial"), math.inf
        )
        for name, limit in (limits | {"momentum": 1, "holdout": 1}).items():
            if (value := getattr(self, name)) is not None and not (
                isinstance(value, Real) and 0 <= float(value) < limit
            ):
                raise OptionError(f"{name} must be at least 0{' and below 1' * (limit == 1)}, not {value!r}")
        if self.learning_rate == 0:
            raise OptionError("learning_rate must be above 0")

    def for_size(self, patients: int, hidden: int) -> TrainingOptions:
        batch = self.batch_size or min(max(patients // 2, _LEAST_BATCH), _BATCH)
        # Every hidden unit's step moves the same visible units.
        rate = (0.01 if self.optimiser == "adam" else 0.2 * (1 - self.momentum)) * min(1, (32 / hidden) ** 0.5)
        epochs = self.epochs or max(math.ceil(_UPDATES * batch / patients), _FEWEST_EPOCHS)
        decay = _PRIOR_PRECISION / patients if self.weight_decay is None else self.weight_decay
        return replace(
            self, batch_size=batch, epochs=epochs, learning_rate=self.learning_rate or rate, weight_decay=decay
        )
