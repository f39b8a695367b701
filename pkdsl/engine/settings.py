"""How the equations are solved. Imports no JAX, so that options are checked at once."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from pkdsl.errors import OptionError

EXPLICIT = ("Tsit5", "Dopri5", "Dopri8")
IMPLICIT = ("Kvaerno5", "Kvaerno4", "Kvaerno3")


@dataclass(frozen=True)
class SolverSettings:
    """`solver` "auto" is Tsit5, and Kvaerno5 for each subject that turns out to be stiff."""

    rtol: float = 1e-6
    atol: float = 1e-9
    solver: str = "auto"
    max_steps: int = 100_000
    threads: int | None = None

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> SolverSettings:
        """From the keywords that a function has no other use for."""
        if unknown := sorted(options.keys() - {field.name for field in fields(cls)}):
            raise OptionError(f"unknown option '{unknown[0]}', or one that is for another kind of model")
        return cls(**options)

    def __post_init__(self) -> None:
        known: dict[str, str] = {name.lower(): name for name in ("auto", *EXPLICIT, *IMPLICIT)}
        if str(self.solver).lower() not in known:
            raise OptionError(f"unknown solver '{self.solver}'; choose from {', '.join(known.values())}")
        object.__setattr__(self, "solver", known[self.solver.lower()])
        if not 1e-14 <= self.rtol <= 0.01:
            raise OptionError(f"rtol must be between 1e-14 and 0.01, not {self.rtol}")
        if not 0 < self.atol < float("inf"):
            raise OptionError(f"atol must be positive, not {self.atol}")
        for name in ("max_steps", "threads"):
            if (value := getattr(self, name)) is not None and value < 1:
                raise OptionError(f"{name} must be at least 1, not {value}")
