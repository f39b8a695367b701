"""The data columns that a model reads, and the ways it reads each."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from pkdsl.language.diagnostics import Report, Span
from pkdsl.language.model import Covariate, Ref

type Interpolation = Literal["previous", "next", "linear"]


@dataclass(slots=True)
class Column:
    name: str
    span: Span
    # Each level that the column is compared with, and where that first happens.
    levels: dict[str, Span] = field(default_factory=dict)
    marks_occasions: bool = False
    is_index: bool = False
    index_limit: int | None = None
    # What @options asks for by name, and where.
    interpolation: tuple[Interpolation, Span] | None = None

    def level(self, level: str, span: Span) -> Ref:
        self.levels.setdefault(level, span)
        return Ref(self._level_name(level))

    def occasion(self) -> str:
        self.marks_occasions = True
        return f"{self.name}@occasion"

    def readings(self, used: set[str], default: Interpolation, report: Report) -> Iterator[Covariate]:
        """A covariate for each way in which the names in `used` read this column."""
        levels = [level for level in self.levels if self._level_name(level) in used]
        asked = self.interpolation[0] if self.interpolation else default
        stepwise = "previous" if asked == "linear" else asked
        if self.interpolation and asked == "linear" and (levels or self.marks_occasions or self.is_index):
            role = "is text" if levels else "marks occasions" if self.marks_occasions else "is an index"
            report.error(self.interpolation[1], f"'{self.name}' {role}, so it cannot be :linear")
        if self.name in used:
            if levels:
                message = f"'{self.name}' is compared with text here, but is used as a number elsewhere"
                report.error(self.levels[levels[0]], message)
            between = stepwise if self.is_index else asked
            yield Covariate(self.name, self.name, interpolation=between, index_limit=self.index_limit)
        for level in levels:
            yield Covariate(self._level_name(level), self.name, "level", level, stepwise)
        if self.marks_occasions:
            yield Covariate(self.occasion(), self.name, "occasion", interpolation=stepwise)
        elif self.name not in used and not levels:
            report.warn(self.span, f"the covariate '{self.name}' is never used")

    def _level_name(self, level: str) -> str:
        return f'{self.name}=="{level}"'
