"""The columns of a schedule, the flat table of events that the walk reads."""

from copy import copy
from enum import IntEnum
from functools import cached_property
from typing import Any

from jax import lax

from pkdsl.compiler.program import DOSE_TIME, Program
from pkdsl.engine.algebra import at
from pkdsl.language.model import TIME


class Steady(IntEnum):
    NO = 0
    REPLACE = 1
    ADD = 2
    # Precedes each ADD, without a dose, so that a baseline is not counted twice.
    SUBTRACT = 3
    # The remaining codes occur in a replay; see `superposition.py`.
    CYCLE = 4  # a further dose in each period of the following REPLACE row
    START_INFUSION = 5
    STOP_INFUSION = 6


NO_OUTPUT = -1
EVERY_OUTPUT = -2

Column = str | tuple[str, str]


def columns_of(program: Program) -> list[Column]:
    """Each row ends the interval that began at `since`, and then acts.

    A covariate has its `own` value for the row's dose or observation, and the one in force `during` the
    interval, at its end. `output` is the position of the row's output, or one of the two codes above.
    """
    features = program.features
    columns: list[Column] = ["time", "since", "output", "value"]
    columns += ["lower", "upper"] if features.censored else []
    columns += ["fresh"] if program.recurrent else []  # whether it is its record's first row
    columns += ["reset"] if features.resets else []
    columns += ["changed"] if program.stepped else []  # whether a `during` value differs from the previous row's
    # `repeats` is the number of intervals after which the equations repeat, or 0 if they are not known to.
    columns += ["steady", "interval", "repeats"] if features.steady else []
    # `cycle_size` counts the doses in an interval, and `cycle_gap` is the time from this one to the next.
    columns += ["replayed", "cycle_size", "cycle_gap"] if program.replays_history else []
    columns += [("amount", dosing.state) for dosing in program.dosing]
    columns += [("rate", state) for state in features.infused]
    columns += [(kind, name) for kind in ("own", "during") for name in program.stepped + program.sloped]
    return columns + [("slope", name) for name in program.sloped]


class Row:
    """One row inside a kernel."""

    def __init__(self, program: Program, table: Any, index: Any) -> None:
        self.program, self.table, self.index = program, table, index
        self._cells = at(table, index)
        self._time = None

    def move_to(self, time: Any) -> Row:
        """Return this dose row as if it were at `time`, for an earlier dose of a steady state."""
        moved = copy(self)
        moved._time = time
        return moved

    @cached_property
    def _positions(self) -> dict[Column, int]:
        return {column: position for position, column in enumerate(columns_of(self.program))}

    def __getitem__(self, column: Column) -> Any:
        if self._time is not None and column in ("time", ("own", DOSE_TIME)):
            return self._time
        return lax.index_in_dim(self._cells, self._positions[column], keepdims=False)

    def own_values(self) -> dict[str, Any]:
        names = self.program.stepped + self.program.sloped
        return {TIME: self["time"], **{name: self["own", name] for name in names}}
