"""How a name finds its column."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from functools import lru_cache
from typing import SupportsInt

# Each role with the other headers that mean it. DOSE and CONC are not here: they are often covariates.
ROLES: dict[str, tuple[str, ...]] = {
    "id": ("usubjid", "subjid", "subject_id", "subject", "subj", "patient_id", "patient"),
    "time": ("datetime",),
    "date": ("dat1", "dat2", "dat3"),
    "amt": ("amount",),
    "dv": ("observation", "y"),
    "dvid": ("ytype", "obsid", "observation_id"),
    "evid": ("event_id",),
    "mdv": (),
    "cmt": (),
    "adm": ("admid", "administration_id"),
    "rate": ("infusion_rate",),
    "duration": ("tinf", "infusion_duration", "dur"),
    "ii": ("interdose_interval",),
    "addl": ("additional_doses",),
    "ss": ("steady_state",),
    "cens": ("censoring",),
    "limit": (),
    "periods": (),
}
ROLE_HEADERS = frozenset(name for role, others in ROLES.items() for name in (role, *others))
# A unit, as in `TIME (h)`, or the count that tells a repeated header from the first.
SUFFIX = re.compile(r"(?<=\S)\s*[(\[]([^()\[\]]*)[)\]]$")


def key(name: str) -> str:
    return re.sub(r"\W+", "_", name.casefold()).strip("_")


@lru_cache(maxsize=4096)
def spellings(header: str) -> frozenset[str]:
    """The keys that a header answers to. NONMEM's `DV=CONC` has two, and its `X=DROP` none."""
    parts = {key(part) for part in SUFFIX.sub("", header).split("=")}
    if len(parts) > 1 and parts & {"drop", "skip"}:
        # NONMEM needs its date column dropped, and still reads it.
        return frozenset(parts & {"date", *ROLES["date"]})
    return frozenset(parts | {key(header)})


def matches(name: str, headers: Iterable[str]) -> list[str]:
    """The headers that `name` may mean. Its exact spelling settles a tie, unless that header is repeated."""
    wanted = key(name)
    found = [header for header in headers if wanted in spellings(header)]
    return [name] if name in found and f"{name} (2)" not in found else found


def unique_headers(headers: Iterable[str]) -> list[str]:
    names: dict[str, None] = {}
    for position, header in enumerate(headers, 1):
        name = stem = header.strip() or f"column_{position}"
        count = 1
        while name in names:
            count += 1
            name = f"{stem} ({count})"
        names[name] = None
    return list(names)


def suggestion(name: str, choices: Iterable[str]) -> str:
    by_key = {choice.casefold(): choice for choice in choices}
    close = get_close_matches(name.casefold(), by_key, n=1)
    return f"; did you mean {by_key[close[0]]}?" if close else ""


def listed(items: Iterable[object], limit: int = 12) -> str:
    texts = [str(item) for item in items]
    return ", ".join(texts[:limit]) + (f" and {len(texts) - limit} more" if len(texts) > limit else "")


def counted(count: SupportsInt, noun: str) -> str:
    return f"{int(count)} {noun}{'' if count == 1 else 's'}"
