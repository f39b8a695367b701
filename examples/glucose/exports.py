"""Reads one person's exports: glucose.csv, meals.csv, bolus.csv and, if there is one, basal.csv.

Each has the time in its first column. The amount is in the other column that is named like it.
"""

import re
import sys

import pandas as pd

AMOUNTS = {"glucose": "value|glucose|sgv|bg", "meals": "carb", "bolus": "dose|bolus|unit", "basal": "dose|rate"}
MG_PER_MMOL = 18.016
ORDERS = {"dmy": "%d/%m/%Y", "mdy": "%m/%d/%Y"}


class ExportError(Exception):
    pass


def _table(path):
    try:
        table = pd.read_csv(path, sep=None, engine="python", encoding="utf-8-sig", dtype=str)
    except (OSError, ValueError) as error:
        raise ExportError(f"cannot read {path}: {error}") from None
    table = table.dropna(how="all").apply(lambda column: column.str.strip())
    named = [name for name in table.columns[1:] if re.search(AMOUNTS[path.stem], name, re.I)]
    if len(named) != 1:
        like, found = AMOUNTS[path.stem].replace("|", " or "), ", ".join(named) or "none"
        raise ExportError(f"{path} needs exactly one column named like {like}, and has {found}")
    text = table[named[0]].str.replace(",", ".")
    # A sensor writes these beyond its range, and they count as a gap.
    text = text.mask(text.str.fullmatch("low?|hi(gh)?|", case=False, na=False))
    amount = pd.to_numeric(text, errors="coerce")
    if (wrong := text.notna() & ~(amount >= 0)).any():
        raise ExportError(f"{path}, row {wrong.idxmax() + 2}: '{text[wrong.idxmax()]}' is not an amount")
    kinds = [name for name in table.columns if "kind" in name.lower()]
    slow = table[kinds[0]].str.upper().eq("L") if kinds else False
    return pd.DataFrame({"stamp": table.iloc[:, 0], "amount": amount, "slow": slow}).dropna(subset="amount")


def _times(stamps, order):
    """ISO dates read as they are. Others need the order of day and month, unless only one order is possible."""
    parts = stamps.fillna("").str.extract(r"^(\d\d?[./-]\d\d?[./-]\d{4})[ ,T]+(.+)$")
    iso = pd.to_datetime(stamps.where(parts[0].isna()), format="ISO8601", errors="coerce", utc=True)
    if (zoned := stamps.str.contains(r":\d\d(?:\.\d+)? ?(?:Z|[+-]\d\d:?\d*)$", na=False)).any():
        if not zoned.all():
            raise ExportError("some times have a zone and some have none; give all of them one way")
        iso = iso.dt.tz_convert(pd.Timestamp(stamps.iloc[0]).tz)
    iso = iso.dt.tz_localize(None)
    clock = pd.to_datetime("2000-01-01 " + parts[1], format="mixed", errors="coerce") - pd.Timestamp("2000-01-01")
    days = parts[0].str.replace(r"[.-]", "/", regex=True)
    readings = [iso.fillna(pd.to_datetime(days, format=ORDERS[o], errors="coerce") + clock) for o in order]
    readings.sort(key=lambda times: times.isna().sum())
    if (unread := readings[0].isna()).any():
        name, row = unread.idxmax()
        raise ExportError(f"{name}.csv, row {row + 2}: '{stamps[name, row]}' is not a date and time")
    if readings[-1].notna().all() and not readings[0].equals(readings[-1]):
        raise ExportError("the dates could be day first or month first; say --dates dmy or --dates mdy")
    return readings[0]


def read_exports(folder, dates=None):
    """By file, a table of `time` and `amount` in order of time. Glucose is in mg/dL."""
    names = [name for name in AMOUNTS if name != "basal" or (folder / "basal.csv").exists()]
    rows = pd.concat({name: _table(folder / f"{name}.csv") for name in names})
    if (untimed := rows["stamp"].str.fullmatch(r"[\d./-]{8,10}", na=False)).any():
        print(f"warning: left out {untimed.sum()} rows that have a date but no time of day", file=sys.stderr)
    rows = rows[~untimed]
    rows["time"] = _times(rows["stamp"], [dates] if dates else list(ORDERS))
    tables = {name: rows[rows.index.get_level_values(0) == name].sort_values("time", kind="stable") for name in AMOUNTS}
    glucose = tables["glucose"].groupby("time", as_index=False)["amount"].mean()
    if glucose.empty:
        raise ExportError("glucose.csv has no readings")
    # No one's usual glucose is below 35 mg/dL, or above 35 mmol/L.
    glucose["amount"] *= MG_PER_MMOL if glucose["amount"].median() < 35 else 1
    return tables | {"glucose": glucose}
