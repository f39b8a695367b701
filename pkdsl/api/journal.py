"""Keeps a fit's iterations, shows them, and writes the checkpoint from which it can resume."""

import contextlib
import math
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from pkdsl.analysis.summary import plain
from pkdsl.api import runs
from pkdsl.data.population import Columns
from pkdsl.errors import OptionError
from pkdsl.estimate.estimate import FINISHED, Report
from pkdsl.stats.domains import Domains

_CHECKPOINT_SECONDS = 1.0
_HISTORY = {"START": "start", "ITERATION": "iteration", "OFV": "ofv", "GRADIENT": "gradient"}


class Journal:
    """`identity` is a digest of what a resumed fit must share with the one that was stopped."""

    def __init__(
        self, domains: Domains, checkpoint: Path, identity: str, progress: Callable[[str], None] | None
    ) -> None:
        self.domains, self.checkpoint, self.identity = domains, checkpoint, identity
        self.progress = progress or (lambda _: None)
        self.iterations: list[Report] = []
        self.latest: dict[int, Report] = {}  # by start
        self.saved = time.monotonic()

    def __call__(self, report: Report) -> None:
        if report.natural is None:
            self.progress(report.stage)
            return
        self.latest[report.start] = report
        if time.monotonic() - self.saved > _CHECKPOINT_SECONDS:
            self.save()
        if report.stage != FINISHED:
            self.iterations.append(report._replace(natural=report.natural[~self.domains.is_weight]))
            start, objective = f"start {report.start}, " * (report.start > 1), f": objective {report.ofv:.3f}"
            self.progress(f"{start}iteration {report.iteration}" + objective * math.isfinite(report.ofv))

    @property
    def best(self) -> Report | None:
        """A start of SAEM that is under way has no objective, and counts only if none has finished."""

        def losses(report: Report) -> list[float]:
            return np.nan_to_num([-report.validation, report.ofv], nan=np.inf).tolist()

        return min(self.latest.values(), key=losses, default=None)

    def save(self) -> None:
        self.saved = time.monotonic()
        if (best := self.best) is not None and best.natural is not None:
            starts = [report._asdict() for report in self.latest.values()]
            content = {"estimates": self.domains.values(best.natural), "identity": self.identity, "starts": starts}
            # A full disk must not end the fit, whose results can still be printed.
            with contextlib.suppress(OSError, OptionError):
                self.checkpoint.parent.mkdir(parents=True, exist_ok=True)
                runs.write_sealed(self.checkpoint, plain(content))

    def resume(self) -> list[Report]:
        if not self.checkpoint.is_file():
            raise OptionError("there is no unfinished fit of this model and data to resume")
        content = runs.read_sealed(self.checkpoint)
        if content.get("identity") != self.identity:
            raise OptionError(
                "the unfinished fit had another model, table, method, seed or fixed parameters; "
                f"to start from its best point all the same, use --params {self.checkpoint}"
            )
        for stored in content["starts"]:
            numbers = {key: np.array(stored[key], float)[()] for key in ("natural", "ofv", "validation")}
            self.latest[stored["start"]] = Report(**stored | numbers)
        return list(self.latest.values())

    def history(self) -> Columns:
        names = [name for name, weight in zip(self.domains.names, self.domains.is_weight, strict=True) if not weight]
        reports = sorted(self.iterations, key=lambda report: report.start)
        values = np.array([report.natural for report in reports]).reshape(len(reports), len(names))
        columns = {name: np.array([getattr(report, field) for report in reports]) for name, field in _HISTORY.items()}
        if np.isfinite(held_out := np.array([report.validation for report in reports])).any():
            columns["VALIDATION"] = np.where(np.isfinite(held_out), held_out, np.nan)
        return {name + "_" * (name in columns): values[:, i] for i, name in enumerate(names)} | columns
