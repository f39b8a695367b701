"""Which visit each row of a joint model's table belongs to."""

from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

import numpy as np

from pkdsl.data.cells import as_numbers, distinct, gaps, label, shown
from pkdsl.data.names import listed
from pkdsl.data.population import Ints
from pkdsl.data.problems import Problem
from pkdsl.data.rows import Rows
from pkdsl.language.model import Expr

type Level = float | str
MOST_VISITS = 50


def positions(values: np.ndarray, levels: Sequence[Level]) -> Ints:
    """Among the levels, or -1. A number matches by its value, and text by its spelling."""
    found, codes = distinct(values)
    known = {label(level): position for position, level in enumerate(levels)}
    spellings = zip(map(label, found), map(label, as_numbers(found)[0]), strict=True)
    return np.array([known.get(text, known.get(number, -1)) for text, number in spellings], np.int64)[codes]


def _in_order(rows: Rows, values: np.ndarray, patient: Ints) -> list[Level]:
    """Numbers rise. Text is in the order of the patients' own rows, if that leaves no doubt."""
    numbers, text = as_numbers(values)
    if not text.any():
        return np.unique(numbers).tolist()
    sorter = TopologicalSorter({label(value): () for value in values})
    steps = set()
    once = np.sort(np.unique(patient * len(values) + distinct(values)[1], return_index=True)[1])
    for first, second in pairwise(once[np.argsort(patient[once], kind="stable")]):
        if patient[first] == patient[second]:
            steps.add((values[first], values[second]))
            sorter.add(label(values[second]), label(values[first]))
    try:
        order: list[Level] = list(sorter.static_order())
    except CycleError:
        order = []
    if not order or not steps.issuperset(pairwise(order)):
        names = listed(map(shown, distinct(values)[0]))
        fix = f"list them in @data from first to last, as in `visits = ({names})`."
        rows.problems.append(Problem("The patients' rows do not tell the order of the visits", fix))
    return order


def read_visits(rows: Rows, source: Expr, patient: Ints, known: Sequence[Level]) -> tuple[list[Level], Ints]:
    """All the visits, which are `known` or else found, and each row's position among them."""
    values = rows.values(source)
    rows.report(gaps(values), "A visit is missing", "write it, or leave the row out with `where` in @data.", source)
    rows.stop_at_problems()
    if not known and (count := len(distinct(values)[0])) > MOST_VISITS:
        what = f"{listed(rows.headers(source))} has {count} values, and there can be at most {MOST_VISITS} visits"
        rows.problems.append(Problem(what, "use the planned visits rather than the actual times."))
        rows.stop_at_problems()
    visits = list(known) or _in_order(rows, values, patient)
    rows.stop_at_problems()
    visit = positions(values, visits)
    fix = f"use one of {listed(map(shown, visits), MOST_VISITS)}, or leave the row out with `where` in @data."
    rows.report(visit < 0, "A visit is not one of the model's", fix, source)
    return visits, visit


def settle_repeats(rows: Rows, slot: Ints, keep: str | None, what: str, *show: Expr | str | None) -> Ints:
    """The rows to keep, where several fill one `slot`."""
    order = np.arange(len(slot))[:: -1 if keep == "last" else 1]
    _, first, group, counts = np.unique(slot[order], return_index=True, return_inverse=True, return_counts=True)
    kept = np.sort(order[first])
    if keep is None:
        fix = "correct them, or choose in @data with `duplicates = :first` or `:last`."
        fix += " For items that are recorded at several visits, write `| VISIT` in @joint." * (show[0] == "id")
        rows.report(counts[group] > 1, what, fix, *show)
    else:
        rows.leave_out(~np.isin(np.arange(len(slot)), kept), f"by `duplicates = :{keep}`")
    return kept
