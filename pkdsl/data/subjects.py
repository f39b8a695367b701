"""Whose each row is, when it happens, and the order in which rows act."""

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np

from pkdsl.data.cells import as_numbers, as_text, distinct, gaps, is_whole, label, objects, typed
from pkdsl.data.clock import is_clock, read_seconds
from pkdsl.data.names import SUFFIX, counted, listed
from pkdsl.data.population import Flags, Floats, Ints
from pkdsl.data.problems import Problem
from pkdsl.data.rows import Rows
from pkdsl.data.settings import SECONDS_IN
from pkdsl.language.model import CheckedModel, Expr

# Wide enough for 15 printed digits, and far below the 1e-6 that people add to put one record after another.
_DAY_HEADER = re.compile("day|date|datum", re.IGNORECASE)
_SAME_TIME = 1e-12


@dataclass(frozen=True)
class Timeline:
    """Per row, once the rows are grouped by subject, except `ids`."""

    ids: np.ndarray
    subject: Ints
    first: Flags
    time: Floats
    reset: Flags
    dated: bool


def read_timeline(rows: Rows, model: CheckedModel, reset: Flags, needs_time: bool) -> tuple[Timeline, Ints]:
    """Puts `rows` in acting order, and also returns that permutation."""
    ids, subject = identify(rows)
    time, seconds_per_unit = _read_times(rows, model, needs_time)
    order = np.argsort(subject, kind="stable")
    restart = rows.settings.choices.get("time_restart")
    if (periods := rows.role("periods")) is not None:
        order, restart = _by_period(rows, periods, subject, time, reset), "period"
    back = _goes_back(subject[order], time[order]) & ~reset[order]
    in_file_order = np.empty_like(back)
    in_file_order[order] = back
    if back.any():
        places = rows.places(in_file_order)
        if restart == "period":
            reset = reset | in_file_order
            rows.notes.append(f"A new period starts, with a reset, where time goes back: {places}.")
        elif restart == "subject":
            ids, subject = _split_subjects(ids, subject, order, back)
            order = np.argsort(subject, kind="stable")
            rows.notes.append(f"A new subject, named as in 1#2, starts where time goes back: {places}.")
        elif restart == "sort":
            order = _sort(rows, subject, time, reset, in_file_order)
            rows.notes.append(f"Rows were sorted by time within subjects, since time goes back: {places}.")
        else:
            fix = (
                "say why in @data: `time_restart = :period` (a new period, with a reset), "
                "`:subject` (the ID is used again for someone else) "
                "or `:sort` (the rows are out of order). `periods = COLUMN` numbers periods."
            )
            fix += " Clock times that pass midnight need a DATE column." if seconds_per_unit else ""
            rows.report(in_file_order, "Time goes back without a reset", fix, "time")
    _note_interleaving(rows, ids, subject, as_warning=restart == "subject")

    rows.at = rows.at[order]
    subject, time = subject[order], time[order]
    first = _starts(subject)
    if seconds_per_unit:
        _check_unread_days(rows, first, time)
        time = (time - time[first][subject]) / seconds_per_unit
    return Timeline(ids, subject, first, _snapped(subject, time), reset[order], bool(seconds_per_unit)), order


def _by_period(rows: Rows, periods: Expr, subject: Ints, time: Floats, reset: Flags) -> Ints:
    """A subject's periods by number, or named ones as they appear; within each, by time."""
    rows.report(gaps(rows.values(periods)), "A period is missing", "write it on each row.", periods)
    period = distinct(subject * len(subject) + distinct(rows.values(periods))[1])[1]
    numbers, text = as_numbers(rows.values(periods))
    order, back = np.argsort(period, kind="stable"), np.zeros(len(period), bool)
    back[order] = _goes_back(period[order], time[order]) & ~reset[order]
    if back.any():
        order = _sort(rows, period, time, reset, back)
        rows.notes.append(f"Rows were sorted by time within periods, since time goes back: {rows.places(back)}.")
    return order[np.lexsort(((period if text.any() else numbers)[order], subject[order]))]


def _starts(groups: np.ndarray) -> Flags:
    starts = np.ones(len(groups), dtype=bool)
    starts[1:] = groups[1:] != groups[:-1]
    return starts


def identify(rows: Rows) -> tuple[np.ndarray, Ints]:
    if "id" not in rows.roles:
        rows.notes.append("There is no ID column, so the table is one subject.")
        return np.array([1]), np.zeros(len(rows), dtype=np.int64)
    parts = []
    for expr in rows.roles["id"]:
        values = rows.values(expr)
        if rows.headers(expr):
            rows.report(gaps(values), "An ID is missing", "write the subject's ID on each of its rows.", expr)
        parts.append(_identifiers(values))
    if len(parts) == 1:
        _warn_of_lookalikes(rows, parts[0][0])
        return parts[0]
    subject = np.zeros(len(rows), dtype=np.int64)
    for levels, codes in parts:
        subject = distinct(subject * len(levels) + codes)[1]
    first = np.unique(subject, return_index=True)[1]
    texts = [map(label, levels[codes[first]]) for levels, codes in parts]
    return _made_distinct(["-".join(names) for names in zip(*texts, strict=True)]), subject


def _identifiers(values: np.ndarray) -> tuple[np.ndarray, Ints]:
    """Whole numbers or else text, however the file happened to store them."""
    levels, codes = distinct(values)
    if levels.dtype == object:
        # Text in rows that were left out may be all that kept the column from being numbers.
        levels, merged = distinct(typed(objects(map(label, levels)), identifier=True))
        codes = merged[codes]
    if levels.dtype == np.float64:
        levels = levels.astype(np.int64) if is_whole(levels).all() else as_text(levels)
    return levels, codes


def _warn_of_lookalikes(rows: Rows, ids: np.ndarray) -> None:
    if ids.dtype != object:
        return
    numbers, text = as_numbers(ids)
    cells = zip(ids, numbers.tolist(), text.tolist(), strict=True)
    alike = [label(name).casefold() if is_text else value for name, value, is_text in cells]
    counts = Counter(alike)
    if twins := [name for name, likeness in zip(ids, alike, strict=True) if counts[likeness] > 1]:
        rows.warnings.append(f"These IDs look alike, and are read as different subjects: {listed(twins)}.")
    if not text.all() and (marked := [name for name in ids[text] if re.fullmatch(r"[Cc@]\s*\d*", name)]):
        rows.warnings.append(
            f"These IDs are read as subjects: {listed(marked)}. If their rows are comments, start them with #."
        )


def _made_distinct(names: list[str]) -> np.ndarray:
    taken, seen = set(names), Counter[str]()
    for index, name in enumerate(names):
        seen[name] += 1
        if seen[name] > 1:
            while f"{name}#{seen[name]}" in taken:
                seen[name] += 1
            names[index] = f"{name}#{seen[name]}"
    return objects(names)


def _split_subjects(ids: np.ndarray, subject: Ints, order: Ints, back: Flags) -> tuple[np.ndarray, Ints]:
    person = np.empty_like(subject)
    person[order] = np.cumsum(_starts(subject[order]) | back)
    person = distinct(person)[1]
    first = np.unique(person, return_index=True)[1]
    return _made_distinct([label(name) for name in ids[subject[first]]]), person


def _note_interleaving(rows: Rows, ids: np.ndarray, subject: Ints, *, as_warning: bool) -> None:
    scattered = ids[np.bincount(subject[_starts(subject)]) > 1]
    if len(scattered) and not rows.problems:
        (rows.warnings if as_warning else rows.notes).append(
            f"Rows that lie apart were brought together for {counted(len(scattered), 'subject')}: "
            f"ID {listed(scattered, limit=5)}."
        )


def _read_times(rows: Rows, model: CheckedModel, needs_time: bool) -> tuple[Floats, float | None]:
    """Times as they stand, or seconds together with the seconds in the model's unit."""
    time, date = rows.role("time"), rows.role("date")
    clock = time is not None and is_clock(rows.values(time))
    # Beside times that are numbers, a date is only for information, unless it is asked for as NONMEM does.
    asked = date is not None and ("date" in rows.settings.roles or "=" in rows.title(date, "date"))
    if not (clock or asked or (time is None and needs_time and date and is_clock(rows.values(date)))):
        if date is not None and needs_time:
            rows.notes.append(f"{rows.title(date, 'date')} is not read, since the times are plain numbers.")
        date = None
    if time is None and date is None:
        if needs_time:
            rows.lacks("TIME", "add one, or name it in @data, as in `time = HOURS`")
        return np.zeros(len(rows)), None
    source = time or date
    assert source is not None
    title = rows.title(source, "time")
    if not (needs_time or clock or "time" in rows.settings.roles or rows.is_numeric(source)):
        rows.notes.append(f"{title} is not read: it does not hold a time for every row, and the model needs none.")
        rows.read_as_is.pop("time", None)
        return np.zeros(len(rows)), None
    if rows.headers(source):
        fix = "give the row a time, or leave it out with `where` in @data."
        rows.report(gaps(rows.values(source)), "A time is missing", fix, source)
    if not clock and date is None:
        _check_unit(rows, title, model)
        return rows.numbers(source), None

    unit = rows.settings.choices.get("time_unit") or model.time_unit or "hours"
    if unit.lower() not in SECONDS_IN:
        fix = "add `time_unit = :hours` to @data, or :seconds, :minutes, :days, :weeks or :years."
        rows.problems.append(Problem(f'Clock times cannot be converted to the model\'s unit, "{unit}"', fix))
    rows.read_as_is.pop("time", None)
    seconds = read_seconds(rows, time, date)
    columns = " and ".join(rows.headers(*filter(None, (date, time))))
    rows.notes.append(f"Time is read from {columns}, in {unit} since each subject's first record.")
    return seconds, SECONDS_IN.get(unit.lower(), 1.0)


def _check_unread_days(rows: Rows, first: Flags, seconds: Floats) -> None:
    """Clock times alone put all of a subject's records on one day."""
    if rows.role("date") is None and "date" not in rows.settings.roles and np.abs(seconds).max() < SECONDS_IN["day"]:
        for header in filter(_DAY_HEADER.search, rows.table.columns):
            if (~first[1:] & (np.diff(distinct(rows.table.columns[header][rows.at])[1]) != 0)).any():
                fix = f"add `date = {header}` to @data, or `date = :none` if the times are all on one day."
                rows.problems.append(Problem(f"{header} changes within a subject, but only clock times are read", fix))


def _check_unit(rows: Rows, title: str, model: CheckedModel) -> None:
    suffix = SUFFIX.search(title) if title in rows.table.columns else None
    given, wanted = (SECONDS_IN.get(suffix[1].lower() if suffix else ""), SECONDS_IN.get(model.time_unit.lower()))
    if given and wanted and given != wanted:
        what = f"{title} is not in the model's unit of time, {model.time_unit}"
        fix = f"convert it in @data, as in `time = TIME * {given:g} / {wanted:g}`, and any II or RATE too."
        # A run that was fitted so must still open.
        rows.warnings.append(f"{what}.") if rows.table.stored else rows.problems.append(Problem(what, fix))
    if "time_unit" in rows.settings.choices:
        rows.warnings.append(f"`time_unit` applies to clock times and dates only. {title} is read as it stands.")


def _steps(subject: Ints, time: Floats) -> tuple[Floats, Floats]:
    """The time since the subject's previous row, infinite for its first, and how much of that is rounding."""
    step = np.empty_like(time)
    step[1:] = time[1:] - time[:-1]
    step[_starts(subject)] = np.inf
    return step, _SAME_TIME * np.maximum(np.abs(time), 1)


def _goes_back(subject: Ints, time: Floats) -> Flags:
    step, rounding = _steps(subject, time)
    return step < -rounding


def _snapped(subject: Ints, time: Floats) -> Floats:
    step, rounding = _steps(subject, time)
    return time[np.maximum.accumulate(np.where(np.abs(step) <= rounding, 0, np.arange(len(time))))]


def _sort(rows: Rows, subject: Ints, time: Floats, reset: Flags, back: Flags) -> Ints:
    """Rows at one time keep their order in the file. Subjects that are in order stay as they are."""
    unsorted = np.isin(subject, subject[back])
    key = np.where(unsorted, time, 0.0)
    order = np.lexsort((key, subject))
    key[order] = _snapped(subject[order], key[order])
    order = np.lexsort((key, subject))
    opening = np.zeros(len(subject), dtype=bool)
    opening[order] = key[order] == key[order][_starts(subject[order])][subject[order]]
    repeated = np.bincount(subject, weights=reset)[subject] > 1
    opens_file = np.zeros(len(subject), dtype=bool)
    opens_file[np.unique(subject, return_index=True)[1]] = True
    fix = "put this subject's rows in order in the file, since times alone do not say which period a row is in."
    doubtful = reset & unsorted & (repeated | ~opening | ~opens_file)
    rows.report(doubtful, "Rows cannot be sorted across a reset", fix, "evid", "time")
    return order
