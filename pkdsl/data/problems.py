"""The one message that lists what is wrong with a table."""

from dataclasses import dataclass

from pkdsl.data.names import counted
from pkdsl.errors import DataError

EXAMPLES_SHOWN = 5
KINDS_SHOWN = 15


@dataclass(frozen=True)
class Problem:
    """One kind of fault. `examples` are the first few of the `rows` that have it."""

    what: str
    fix: str
    examples: tuple[str, ...] = ()
    rows: int = 0

    def __str__(self) -> str:
        lines = [f"{self.what} ({counted(self.rows, 'row')})" if self.rows else self.what, *self.examples]
        if self.rows > len(self.examples):
            lines.append(f"and {self.rows - len(self.examples)} more")
        return "\n  ".join([*lines, f"Fix: {self.fix}"])


def data_error(source: str, *problems: Problem) -> DataError:
    kinds = list(dict.fromkeys(problems))
    parts = [f"{source} has {counted(len(kinds), 'problem')}:", *map(str, kinds[:KINDS_SHOWN])]
    if len(kinds) > KINDS_SHOWN:
        parts.append(f"and {counted(len(kinds) - KINDS_SHOWN, 'more problem')}")
    return DataError("\n\n".join(parts))
