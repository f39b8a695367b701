"""Text that a model compares with a column, and that the column may spell differently."""

from collections.abc import Collection, Iterator
from difflib import SequenceMatcher

import numpy as np

from pkdsl.data.cells import distinct, label, number, shown
from pkdsl.data.names import listed
from pkdsl.data.rows import Rows
from pkdsl.language.model import Apply, Expr, Ref, Text


def check_levels(rows: Rows, source: Expr, name: str, levels: Collection[str], *, warn: bool = True) -> None:
    """A comparison with a misspelt level is always false, and nothing else would show it."""
    found, codes = distinct(rows.values(source, keep_gaps=True))
    texts = [label(value) for value in found]
    for level in levels:
        occurs = level in texts or (found.dtype != object and number(level) in found)
        # Beside the level itself, only another case is surely a slip.
        near = [
            text not in levels and (text.casefold() == level.casefold() or (not occurs and _alike(text, level)))
            for text in texts
        ]
        if any(near):
            what = f'{name} is compared with "{level}", which the table spells differently'
            rows.report(np.array(near)[codes], what, "spell it the same way in the model and the table.", source)
        elif not occurs and warn:
            values = listed((shown(text) for text in texts if text), limit=8)
            rows.warnings.append(f'{name} is compared with "{level}", which never occurs. Its values are {values}.')


def _alike(first: str, second: str) -> bool:
    """Whether one is the other's initial, abbreviation or typo: not Male and Female, nor Arm A and B."""
    short, long = sorted(("".join(filter(str.isalnum, text.casefold())) for text in (first, second)), key=len)
    if short and short == long and short.isalpha():
        return True
    if not (first.isalpha() and second.isalpha()):
        return False
    if long.startswith(short):
        return len(long) >= 4 or short + long in ("yyes", "nno")
    typo = sorted(short) == sorted(long) or SequenceMatcher(None, short, long).ratio() >= 0.9
    return len(short) >= 4 and short[0] == long[0] and typo


def check_compared_text(rows: Rows) -> None:
    """The same for `@data`, where text such as "BLQ" may well be absent from one table."""
    compared: dict[str, list[str]] = {}
    for expr in rows.settings.expressions():
        for name, level in _comparisons(expr):
            compared.setdefault(name, []).append(level)
    for name, levels in compared.items():
        if rows.has(name):
            check_levels(rows, Ref(name), name, dict.fromkeys(levels), warn=False)


def _comparisons(expr: Expr) -> Iterator[tuple[str, str]]:
    match expr:
        case Apply("eq" | "ne", (Ref(name), Text(level)) | (Text(level), Ref(name))):
            yield name, level
        case Apply(_, args):
            for arg in args:
                yield from _comparisons(arg)
        case _:
            pass
