"""Clock times and dates, as seconds."""

import datetime
import re

import numpy as np

from pkdsl.data.cells import as_numbers, distinct, gaps, label
from pkdsl.data.names import spellings
from pkdsl.data.population import Floats
from pkdsl.data.rows import Rows
from pkdsl.language.model import Expr

_DAY = 86400.0
_EPOCH = datetime.date(1970, 1, 1)
_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:size]: month for month, name in enumerate(_MONTH_NAMES.split(), 1) for size in (3, 4, 9)}
_CLOCK = (
    r"(?P<hour>\d+):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d(?:\.\d+)?))?\s*(?P<half>[ap]m)?"
    r"\s*(?P<zone>z|utc|[+-]\d\d(?::?\d\d)?)?"
)
_DATE = r"(\d{1,4}(?!\d)|[a-z]{3,9})[-/. ]*(\d{1,2}(?!\d)|[a-z]{3,9})[-/., ]*(\d{4}|\d{1,2})"
_STAMP = re.compile(rf"{_DATE}(?:(?:t|:|,?\s+){_CLOCK})?")
_CLOCK_ALONE = re.compile(_CLOCK)
_NONMEM_ORDERS = {"dat1": "dmy", "dat2": "ymd", "dat3": "ydm"}


def is_clock(values: np.ndarray) -> bool:
    """Whether most of the values are clock times or dates."""
    if values.dtype != object:
        return False
    texts = [label(value).lower() for value in values[~gaps(values)][:100]]
    return 2 * sum(bool(_CLOCK_ALONE.fullmatch(text) or _STAMP.fullmatch(text)) for text in texts) > len(texts)


def read_seconds(rows: Rows, time: Expr | None, date: Expr | None) -> Floats:
    """`time` may carry its own dates, and then `date` is not needed."""
    if time is None:
        assert date is not None
        return _dates(rows, date)
    values = rows.values(time)
    levels, codes = distinct(values)
    texts = [label(level).lower() for level in levels]
    if any(map(_STAMP.fullmatch, texts)):
        return _dates(rows, time)
    if is_clock(values):
        seconds = np.array([_clock_seconds(_CLOCK_ALONE.fullmatch(text)) for text in texts])[codes]
        fix = "write every time as hh:mm or hh:mm:ss, or every time as a number."
        rows.report(np.isnan(seconds) & ~gaps(values), "A time is not a clock time, as the others are", fix, time)
    else:
        seconds = 3600 * rows.numbers(time)
    if date is None:
        return seconds
    rows.report(gaps(rows.values(date)), "A date is missing", "give every row its date.", date)
    return seconds + _dates(rows, date, midnight=True)


def _clock_seconds(match: re.Match[str] | None) -> float:
    if match is None:
        return np.nan
    if match["hour"] is None:
        return 0.0
    hour = int(match["hour"])
    if match["half"]:
        if not 1 <= hour <= 12:
            return np.nan
        hour = hour % 12 + 12 * (match["half"] == "pm")
    offset = 0
    if (zone := (match["zone"] or "z").replace(":", ""))[0] in "+-":
        offset = int(zone[0] + "1") * (60 * int(zone[1:3]) + int(zone[3:] or 0))
    return 3600 * hour + 60 * (int(match["minute"]) - offset) + float(match["second"] or 0)


def _day(fields: tuple[str, ...], order: str) -> float:
    """Days since 1970. A year in front or a month's name settles the order, whatever `order` says."""
    if len(fields[0]) == 4 and fields[0].isdigit():
        order = "ydm" if order == "ydm" else "ymd"
    elif fields[0].isalpha():
        order = "mdy"
    elif fields[1].isalpha() and (order != "ymd" or len(fields[2]) == 4):
        order = "dmy"
    part = dict(zip(order, fields, strict=True))
    try:
        year = int(part["y"])
        if len(part["y"]) <= 2:
            year += 2000 if year < 69 else 1900
        month = _MONTHS.get(part["m"]) or int(part["m"])
        return (datetime.date(year, month, int(part["d"])) - _EPOCH).days
    except ValueError:
        return np.nan


def _dates(rows: Rows, expr: Expr, *, midnight: bool = False) -> Floats:
    values = rows.values(expr)
    numbers, text = as_numbers(values)
    if not text.any():
        compact = np.abs(numbers) >= 1e6
        rows.report(compact, "A date has no separators", "write it as 2024-01-31.", expr)
        return _DAY * numbers  # day numbers
    levels, codes = distinct(values)
    stamps = [_STAMP.fullmatch(label(level).lower()) for level in levels]
    fields = [stamp.groups()[:3] if stamp else () for stamp in stamps]
    readings = {}
    for order in _orders(rows, expr, fields):
        days = {date: _day(date, order) if date else np.nan for date in set(fields)}
        readings[order] = np.array([days[date] for date in fields])
    failures = {order: np.isnan(days).sum() for order, days in readings.items()}
    best, *rivals = (order for order in readings if failures[order] == min(failures.values()))
    for rival in rivals:
        fix = f"add `date_order = :{best}` or `date_order = :{rival}` to @data, or write dates as 2024-01-31."
        differs = np.abs(readings[rival] - readings[best]) > 0
        rows.report(differs[codes], "The order of day, month and year is ambiguous", fix, expr)
    seconds = _DAY * readings[best] + (0 if midnight else np.array(list(map(_clock_seconds, stamps))))
    fix = "write it like the other dates, or as 2024-01-31 08:30."
    rows.report((np.isnan(seconds) & ~gaps(levels))[codes], "A date is not understood", fix, expr)

    zoned = np.array([bool(stamp and stamp["zone"]) for stamp in stamps])
    if zoned.any():
        fix = "give every time its zone, or none."
        rows.report((~zoned & ~gaps(levels))[codes], "A time has no zone, while others have", fix, expr)
    if any(date and len(date[0]) <= 2 and date[1].isdigit() for date in fields):
        words = {"d": "day", "m": "month", "y": "year"}
        rows.notes.append(f"Dates are read as {'/'.join(words[letter] for letter in best)}.")
    return seconds[codes]


def _orders(rows: Rows, expr: Expr, fields: list[tuple[str, ...]]) -> list[str]:
    if order := rows.settings.choices.get("date_order"):
        return [order]
    named = [_NONMEM_ORDERS[k] for header in rows.headers(expr) for k in spellings(header) if k in _NONMEM_ORDERS]
    if named:
        return named[:1]
    short_years = any(date and date[1].isdigit() and max(map(len, date)) <= 2 for date in fields)
    return ["dmy", "mdy", "ymd"] if short_years else ["dmy", "mdy"]
