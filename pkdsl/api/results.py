"""What `vpc` and `compare` give back, and the writing of their files and the report's."""

import copy
import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

from pkdsl.api.annotations import Columns, DataFrame, Figure, OutputCheck
from pkdsl.errors import OptionError
from pkdsl.files import PathLike, write_whole
from pkdsl.report import diagnostic_text

PICTURES, TABLES, PAGES = (".png", ".svg", ".pdf"), (".csv", ".tsv", ".parquet", ".xlsx"), (".html", ".htm")


def check_file(path: PathLike | None, suffixes: Collection[str] | None, overwrite: bool) -> None:
    """Called before the work, so that it is not lost to a bad path."""
    if path is None:
        return
    path = Path(path)
    if suffixes and path.suffix.lower() not in suffixes:
        raise OptionError(f"cannot write {path}: its name must end in one of {', '.join(suffixes)}")
    if os.path.isdir(path) or not os.path.isdir(path.parent):
        problem = "it is a folder" if os.path.isdir(path) else f"there is no folder {path.parent}"
        raise OptionError(f"cannot write {path}: {problem}")
    if os.path.exists(path) and not overwrite:
        raise OptionError(f"{path} exists; use --overwrite to replace it, or choose another name")


class Vpc:
    """The predictive checks of one or more outputs. In a notebook it shows as its picture."""

    def __init__(self, checks: list[OutputCheck], replicates: int, seed: int, warnings: list[str]) -> None:
        self.checks, self.replicates, self.seed, self.warnings = checks, replicates, seed, warnings

    def __repr__(self) -> str:
        return diagnostic_text.vpc_text(self.summary())

    def _repr_png_(self) -> bytes:
        from pkdsl.report.vpc_plot import vpc_plot

        return vpc_plot(self.checks)._repr_png_()

    def _repr_html_(self) -> str | None:
        """A notebook shows one form only, and the picture alone would hide the warnings."""
        from pkdsl.report.display import vpc_html

        return vpc_html(self._repr_png_(), self.warnings) if self.warnings else None

    def _columns(self) -> Columns:
        import numpy as np

        parts = [{"OUTPUT": np.full(len(c.check.table["X"]), c.output, object)} | c.check.table for c in self.checks]
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0] if name != "MEASURE"}

    @property
    def table(self) -> DataFrame:
        """A row per output, stratum, bin and statistic: its observed value, and its simulated band."""
        from pkdsl.data import to_frame

        return to_frame(self._columns())

    def summary(self) -> dict[str, Any]:
        """What `pkdsl vpc --json` prints."""
        from pkdsl.analysis.summary import plain

        columns = {name.lower(): plain(values) for name, values in self._columns().items()}
        return {
            "replicates": self.replicates,
            "seed": self.seed,
            "level": self.checks[0].level,
            "checks": [check.summary() for check in self.checks],
            "statistics": [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)],
            "warnings": list(self.warnings),
        }

    def plot(self, *, log: bool | None = None) -> Figure:
        from pkdsl.report.vpc_plot import vpc_plot

        return vpc_plot(self.checks, log)

    def save(self, path: PathLike, *, log: bool | None = None, overwrite: bool = False) -> None:
        """The picture or the table, as the file's name says."""
        check_file(path, PICTURES + TABLES, overwrite)
        if (suffix := Path(path).suffix.lower()) in PICTURES:
            from pkdsl.report.figures import rendered

            write_whole(path, rendered(self.plot(log=log), suffix[1:]))
        else:
            from pkdsl.data import write_table

            write_table(self._columns(), path)


class Comparison:
    def __init__(self, summary: dict[str, Any]) -> None:
        self._summary = summary
        self.comparable: bool = summary["comparable"]
        self.best: dict[str, str] = dict(summary["best"])

    def __repr__(self) -> str:
        return diagnostic_text.comparison_text(self._summary)

    def _repr_html_(self) -> str:
        from pkdsl.report.display import comparison_html

        return comparison_html(self._summary)

    def summary(self) -> dict[str, Any]:
        """What `pkdsl compare --json` prints."""
        return copy.deepcopy(self._summary)

    @property
    def table(self) -> DataFrame:
        """A row per run."""
        import pandas as pd

        return pd.DataFrame(self._summary["runs"]).set_index("name")

    @property
    def tests(self) -> DataFrame:
        """A row per likelihood-ratio test. Each holds only if its two models are nested."""
        import pandas as pd

        return pd.DataFrame(self._summary["tests"], columns=["smaller", "larger", "statistic", "df", "p_value"])

    @property
    def estimates(self) -> DataFrame:
        """A row per parameter, and a column per run."""
        import pandas as pd

        by_name = self._summary["estimates"]
        rows = [{run: entry["estimate"] for run, entry in by_run.items()} for by_run in by_name.values()]
        return pd.DataFrame(rows, index=list(by_name), columns=[run["name"] for run in self._summary["runs"]])
