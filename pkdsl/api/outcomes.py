"""What the commands that make many fits give back."""

import copy
from collections.abc import Callable
from typing import Any

from pkdsl.api.annotations import Columns, DataFrame, Fit
from pkdsl.api.results import TABLES, check_file
from pkdsl.files import PathLike


class Outcome:
    """Each key of `summary()`, such as `intervals` or `warnings`, is also an attribute."""

    def __init__(self, summary: dict[str, Any], columns: Columns, text: Callable[[dict[str, Any]], str]) -> None:
        from pkdsl.analysis.summary import plain

        self._summary, self._columns, self._text = plain(summary), columns, text

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self._summary:
            raise AttributeError(f"this result has no attribute '{name}'")
        return copy.deepcopy(self._summary[name])

    def __repr__(self) -> str:
        return self._text(self._summary)

    def summary(self) -> dict[str, Any]:
        """What the command prints with `--json`."""
        return copy.deepcopy(self._summary)

    @property
    def table(self) -> DataFrame:
        """A row per fit or draw."""
        from pkdsl.data import to_frame

        return to_frame(self._columns)

    def save(self, path: PathLike | None, *, overwrite: bool = False) -> None:
        """Writes `table`."""
        from pkdsl.data import write_table

        check_file(path, TABLES, overwrite)
        if path is not None:
            write_table(self._columns, path)


def columns_of(rows: list[dict[str, Any]]) -> Columns:
    import numpy as np

    def column(values: list[Any]) -> np.ndarray:
        if any(isinstance(value, str) for value in values):
            return np.array([value or "" for value in values], object)
        return np.array(values, np.int64 if all(isinstance(value, int) for value in values) else float)

    return {name: column([row[name] for row in rows]) for name in rows[0]}


class Selection(Outcome):
    """With the `fit` of the model that was chosen."""

    def __init__(self, fit: Fit, summary: dict[str, Any], rows: list[dict[str, Any]], text: Callable) -> None:
        super().__init__(summary | {"fit": fit.summary()}, columns_of(rows), text)
        self.fit = fit
