"""The rows being read: their values by role or expression, and what is found along the way."""

from collections.abc import Sequence

import numpy as np

from pkdsl.data.cells import as_numbers, gaps, label, shown
from pkdsl.data.expressions import GAP_NAME, Evaluator
from pkdsl.data.names import ROLES, counted, listed, matches, spellings, suggestion
from pkdsl.data.population import Flags, Floats, Ints
from pkdsl.data.problems import EXAMPLES_SHOWN, Problem, data_error
from pkdsl.data.settings import Settings
from pkdsl.data.table import Table
from pkdsl.language.dependencies import references
from pkdsl.language.model import Expr, Ref, Text

_NUMBER_FIX = "write a number or leave the cell empty. If the text means a gap, list it in @data under `missing`."
_COMMA_FIX = "say what the comma is, with `decimal = :comma` or, if it marks thousands, `decimal = :point` in @data."


class Rows:
    """Masks and values are over `at`, the table positions still in use, in their present order."""

    def __init__(self, table: Table, settings: Settings) -> None:
        self.table = table
        self.settings = settings
        self.at: Ints = np.arange(len(table.row_numbers))
        self.notes = list(table.notes)
        self.warnings: list[str] = []
        self.problems: list[Problem] = []
        self.left_out: dict[str, int] = {}
        self.read_as_is: dict[str, str] = {}
        self._headers: dict[str, str | None] = {}
        # A cell is blamed once, so that one fault does not come back as the faults it causes.
        self._blamed: dict[str, Flags] = {}
        self.roles = {role: exprs for role in ROLES if (exprs := self._find_role(role))}
        for role, exprs in self.roles.items():
            if len(exprs) == 1 and role != "date":
                self.remember(role, exprs[0])

    def __len__(self) -> int:
        return len(self.at)

    # Finding columns

    def _find_role(self, role: str) -> tuple[Expr, ...]:
        if role in self.settings.roles:
            literal = role in ("cmt", "adm", "dvid")
            return tuple(self.named(expr, may_be_text=literal) for expr in self.settings.roles[role])
        taken = self.settings.covariate_columns | (self.settings.output_columns if role != "dv" else set())
        for name in (role, *ROLES[role]):
            # A covariate such as a disease's DURATION is the model's, whatever else the word can mean.
            if name in taken and role != "id" and (name != role or role in ("duration", "limit", "date")):
                continue
            found = [header for header in self.table.columns if name in spellings(header)]
            if len(found) > 1 and role != "date":
                fix = f"rename all but one, or choose in @data, as in `{role} = {found[0]}`."
                self.problems.append(Problem(f"{role.upper()} could be any of the columns {listed(found)}", fix))
            if found:
                self._headers[f"@{role}"] = found[0]
                return (Ref(f"@{role}"),)
        return ()

    def named(self, expr: Expr, *, may_be_text: bool = False) -> Expr:
        """Text on its own names a column, for headers that are no valid names."""
        is_name = isinstance(expr, Text) and (not may_be_text or self.has(expr.value))
        return Ref(expr.value) if is_name and isinstance(expr, Text) else expr

    def has(self, name: str) -> bool:
        return bool(matches(name, self.table.columns))

    def has_all(self, expr: Expr) -> bool:
        return all(self._headers.get(name) or name == GAP_NAME or self.has(name) for name in references(expr))

    def header(self, name: str) -> str | None:
        """The column that `name` means. If there is none, or several, that is reported."""
        if name not in self._headers:
            found = matches(name, self.table.columns)
            self._headers[name] = found[0] if found else None
            if len(found) > 1:
                what = f"{name} could be any of the columns {listed(found)}"
                self.problems.append(Problem(what, "rename all but one."))
            elif not found and name != GAP_NAME:
                self.lacks(name, "check the spelling in @data")
        return self._headers[name]

    def lacks(self, name: str, fix: str, purpose: str = "") -> None:
        what = f"There is no column {name}{purpose}{suggestion(name, self.table.columns)}"
        self.problems.append(Problem(what, f"{fix}. The columns are {listed(self.table.columns, limit=30)}."))

    def headers(self, *exprs: Expr) -> list[str]:
        names = (name for expr in exprs for name in sorted(references(expr)))
        return list(dict.fromkeys(header for name in names if (header := self.header(name))))

    def title(self, expr: Expr, key: str) -> str:
        """What to call an expression in a note: its column, or the `@data` line's own words."""
        return (isinstance(expr, Ref) and self.header(expr.name)) or self.settings.sources.get(key, key)

    def remember(self, key: str, expr: Expr) -> None:
        if isinstance(expr, Ref) and self.has_all(expr) and (header := self.header(expr.name)):
            self.read_as_is[key] = header

    def role(self, role: str) -> Expr | None:
        return self.roles[role][0] if role in self.roles else None

    # Reading values

    def _column(self, name: str) -> np.ndarray | None:
        header = self.header(name)
        return None if header is None else self.table.columns[header]

    def _evaluator(self, keep_gaps: bool, text_fix: str) -> Evaluator:
        def on_text(operand: Expr, at: Ints, values: np.ndarray) -> None:
            headers = self.headers(operand)
            has_comma = any("," in text and text[-1].isdigit() for text in values[:EXAMPLES_SHOWN])
            what = f"{listed(headers) or shown(values[0])} is not a number"
            self._report(at, what, _COMMA_FIX if has_comma else text_fix, headers)

        return Evaluator(self._column, on_text, keep_gaps)

    def values(self, expr: Expr, where: Flags | None = None, *, keep_gaps: bool = False) -> np.ndarray:
        """Numbers or text, for the rows in `where` alone."""
        return self._evaluator(keep_gaps, _NUMBER_FIX).values(expr, self.at if where is None else self.at[where])

    def numbers(
        self, expr: Expr, where: Flags | None = None, *, keep_gaps: bool = False, text_fix: str = _NUMBER_FIX
    ) -> Floats:
        """One finite number per row, or NaN: for a gap, outside `where`, and for a reported fault."""
        at = self.at if where is None else self.at[where]
        found = self._evaluator(keep_gaps, text_fix).numbers(expr, at)
        if not np.isfinite(found).all():
            found[self._not_finite(expr, at, found)] = np.nan
        if where is None:
            return found
        numbers = np.full(len(self), np.nan)
        numbers[where] = found
        return numbers

    def has_value(self, expr: Expr, *, keep_gaps: bool = True) -> Flags:
        """Where `expr` gives something, even something wrong. It judges and reports no value."""
        has_cells = self.empty_cells(expr).sum(axis=0) == 0
        if isinstance(expr, Ref):
            return has_cells & (self.header(expr.name) is not None)
        return has_cells | ~gaps(Evaluator(self._column, lambda *_: None, keep_gaps).values(expr, self.at))

    def empty_cells(self, expr: Expr) -> Flags:
        """[column of `expr`, row]"""
        masks = [gaps(self.table.columns[header][self.at]) for header in self.headers(expr)]
        return np.array(masks, dtype=bool).reshape(len(masks), len(self))

    def _not_finite(self, expr: Expr, at: Ints, found: Floats) -> Flags:
        headers = self.headers(expr)
        wrong = np.isinf(found)
        if isinstance(expr, Ref):
            self._report(at[wrong], f"{listed(headers)} is infinite", "write a finite number.", headers)
            return wrong
        if len(headers) == len(references(expr)):  # else `missing` is written in it, or a column is lacking
            wrong |= np.isnan(found) & ~np.any([gaps(self.table.columns[h][at]) for h in headers], axis=0)
        fix = "correct the value, or guard the expression with ifelse."
        self._report(at[wrong], f"An expression of {listed(headers)} in @data has no finite value", fix, headers)
        return wrong

    def role_numbers(self, role: str, where: Flags | None = None) -> Floats:
        """As `numbers`, with 0 for NaN, which is what a gap means in NONMEM's event columns."""
        expr = self.role(role)
        if expr is None:
            return np.zeros(len(self))
        numbers = self.numbers(expr, where)
        return np.where(np.isnan(numbers), 0.0, numbers)

    def is_numeric(self, expr: Expr) -> bool:
        return bool(np.isfinite(as_numbers(self.values(expr))[0]).all())

    # Telling the user

    def leave_out(self, where: Flags, reason: str) -> None:
        self.count(where, reason)
        self.at = self.at[~where]

    def count(self, where: Flags, reason: str) -> None:
        """Notes rows that are left out of the records, or of the likelihood."""
        if where.any():
            self.left_out[reason] = int(where.sum())
            self.notes.append(f"Left out {counted(where.sum(), 'row')} {reason}: {self.places(where)}.")

    def places(self, where: Flags) -> str:
        numbers = np.sort(self.table.row_numbers[self.at[where]])
        more = f" and {len(numbers) - EXAMPLES_SHOWN} more" if len(numbers) > EXAMPLES_SHOWN else ""
        return f"row {listed(numbers[:EXAMPLES_SHOWN])}{more}"

    def report(self, where: Flags, what: str, fix: str, *show: Expr | str | None) -> None:
        """`show` has the roles or expressions whose cells are quoted. The first is the one at fault."""
        if where.any():
            exprs = [self.role(item) if isinstance(item, str) else item for item in show]
            self._report(self.at[where], what, fix, self.headers(*filter(None, exprs)))

    def _report(self, at: Ints, what: str, fix: str, headers: Sequence[str]) -> None:
        if headers:
            blamed = self._blamed.setdefault(headers[0], np.zeros(len(self.table.row_numbers), dtype=bool))
            at = at[~blamed[at]]
            blamed[at] = True
        if len(at):
            examples = tuple(self._example(position, headers) for position in np.sort(at)[:EXAMPLES_SHOWN])
            self.problems.append(Problem(what, fix, examples, len(at)))

    def _example(self, position: int, headers: Sequence[str]) -> str:
        columns = self.table.columns
        subject = "-".join(label(columns[header][position]) for header in self.headers(*self.roles.get("id", ())))
        place = f"{f'ID {subject}, ' if subject else ''}row {self.table.row_numbers[position]}"
        cells = ", ".join(f"{header} is {shown(columns[header][position])}" for header in headers)
        return f"{place}: {cells}" if cells else place

    def is_blamed(self, expr: Expr | None) -> Flags:
        """The rows in which a cell that `expr` reads has been reported."""
        found = [self._blamed[h][self.at] for h in (self.headers(expr) if expr else ()) if h in self._blamed]
        return np.logical_or.reduce([np.zeros(len(self), dtype=bool), *found])

    def stop_at_problems(self) -> None:
        if self.problems:
            raise data_error(self.table.name, *self.problems)
