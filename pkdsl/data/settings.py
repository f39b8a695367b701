"""The lines of `@data`, sorted by what they set."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from pkdsl.data.cells import label
from pkdsl.data.names import ROLE_HEADERS, ROLES, key, listed, suggestion
from pkdsl.data.problems import Problem, data_error
from pkdsl.language.dependencies import references
from pkdsl.language.model import Apply, CheckedModel, DataLine, Expr, Number, Ref, Text

SECONDS_IN = {
    **dict.fromkeys(["s", "sec", "second", "seconds"], 1.0),
    **dict.fromkeys(["min", "minute", "minutes"], 60.0),
    **dict.fromkeys(["h", "hr", "hrs", "hour", "hours"], 3600.0),
    **dict.fromkeys(["d", "day", "days"], 86400.0),
    **dict.fromkeys(["wk", "week", "weeks"], 7 * 86400.0),
    **dict.fromkeys(["yr", "year", "years"], 365.25 * 86400.0),
}
_CHOICES = {
    "time_restart": ("period", "subject", "sort"),
    "dose_rows": ("observe", "ignore"),
    "decimal": ("point", "comma"),
    "date_order": ("dmy", "mdy", "ymd"),
    "time_unit": ("seconds", "minutes", "hours", "days", "weeks", "years"),
}
_KEYS = ("where", *ROLES, *_CHOICES, "header", "missing", "sheet")
_NO_COLUMN = ((Text("none"),), (Ref("nothing"),))


@dataclass(frozen=True)
class Form:
    """What it takes to turn a file into columns."""

    header: tuple[str, ...] = ()
    decimal: str | None = None  # "point", "comma", None to tell from the cells, or "stored" for our own files
    sheet: str | float | None = None
    missing: tuple[str, ...] = ()
    expected: frozenset[str] = ROLE_HEADERS  # keys by which the header is told from a title
    identifiers: frozenset[str] = frozenset(("id", *ROLES["id"]))  # keys of the columns that name subjects


@dataclass
class Settings:
    where: DataLine | None = None
    roles: dict[str, tuple[Expr, ...]] = field(default_factory=dict)  # empty for `role = :none`
    outputs: dict[str, tuple[Expr, ...]] = field(default_factory=dict)
    covariates: dict[str, Expr] = field(default_factory=dict)
    choices: dict[str, str] = field(default_factory=dict)
    lists: dict[str, tuple[str, ...]] = field(default_factory=dict)
    sheet: str | float | None = None
    sources: dict[str, str] = field(default_factory=dict)  # each key's right-hand side as typed
    # Keys of the columns that the model reads.
    covariate_columns: frozenset[str] = frozenset()
    output_columns: frozenset[str] = frozenset()

    def expressions(self) -> list[Expr]:
        tuples = [self.where.values if self.where else (), *self.roles.values(), *self.outputs.values()]
        return [*(expr for values in tuples for expr in values), *self.covariates.values()]

    def form(self) -> Form:
        identifiers = Form.identifiers | _keys(self.roles.get("id", ()))
        expected = ROLE_HEADERS | self.covariate_columns | self.output_columns | _keys(self.expressions())
        header, missing = self.lists.get("header", ()), self.lists.get("missing", ())
        return Form(header, self.choices.get("decimal"), self.sheet, missing, expected, identifiers)


def read_settings(model: CheckedModel) -> Settings:
    """A later line replaces an earlier one with the same key."""
    outputs = [output.name for output in model.outputs if output.observed]
    covariates = [covariate.column for covariate in model.covariates]
    settings = Settings()
    problems = [_apply(line, settings, outputs, covariates) for line in model.data]
    if any(problems):
        raise data_error("@data", *filter(None, problems))
    settings.covariate_columns = _keys(settings.covariates.get(name, Ref(name)) for name in covariates)
    settings.output_columns = _keys(settings.outputs.get(name, (Ref(name),))[0] for name in outputs)
    return settings


def _keys(exprs: Iterable[Expr]) -> frozenset[str]:
    names = [{expr.value} if isinstance(expr, Text) else references(expr) for expr in exprs]
    return frozenset(key(name) for group in names for name in group)


def _apply(line: DataLine, settings: Settings, outputs: list[str], covariates: list[str]) -> Problem | None:
    known = [*_KEYS, *outputs, *covariates]
    name = line.key if line.key in known else next((k for k in known if key(k) == key(line.key)), None)
    if name is None:
        what = f"`{line.source}`: {line.key} is no setting, output or covariate{suggestion(line.key, known)}"
        return Problem(what, f"use one of {listed(dict.fromkeys(known), limit=50)}.")
    settings.sources[name] = line.source.partition("=")[2].strip()
    if name in outputs:
        form = _set_output(name, line.values, settings)
    elif name in covariates:
        form = _set_covariate(name, line.values, settings)
    elif name in ROLES:
        form = _set_role(name, line.values, settings)
    else:
        form = _set_option(name, line, settings)
    return Problem(f"`{line.source}` is not understood", f"write {form}.") if form else None


# Each of these returns the form that the line should have had, or None once it is stored.


def _set_output(name: str, values: tuple[Expr, ...], settings: Settings) -> str | None:
    if len(values) not in (1, 2):
        return f"`{name} = VALUES` or `{name} = (VALUES, ROWS)`"
    settings.outputs[name] = values
    return None


def _set_covariate(name: str, values: tuple[Expr, ...], settings: Settings) -> str | None:
    if len(values) != 1:
        return "one column or one expression"
    settings.covariates[name] = values[0]
    return _set_role(name, values, settings) if name in ROLES else None


def _set_role(name: str, values: tuple[Expr, ...], settings: Settings) -> str | None:
    if name == "time" and len(values) == 2:
        settings.roles.update(date=values[:1], time=values[1:])
    elif len(values) == 1 or (values and name == "id"):
        settings.roles[name] = () if values in _NO_COLUMN else values
    else:
        return "one column, one expression or :none"
    return None


def _set_option(name: str, line: DataLine, settings: Settings) -> str | None:
    words = [word_of(value) for value in line.values]
    if name == "where":
        if len(line.values) != 1:
            return "one condition, joining its parts with && or ||"
        settings.where = line
    elif name in _CHOICES:
        word = {",": "comma", ".": "point"}.get(words[0], words[0].lower()) if len(words) == 1 else ""
        if word not in (SECONDS_IN if name == "time_unit" else _CHOICES[name]):
            return f"one of {listed(':' + choice for choice in _CHOICES[name])}"
        settings.choices[name] = word
    elif name == "sheet":
        if len(words) != 1 or not words[0]:
            return '`sheet = "Name"` or `sheet = 2`'
        settings.sheet = line.values[0].value if isinstance(line.values[0], Number) else words[0]
    elif all(words):
        settings.lists[name] = tuple(words)
    else:
        return "`header = (ID, TIME, AMT, DV)`" if name == "header" else '`missing = (-99, "ND")`'
    return None


def word_of(expr: Expr) -> str:
    match expr:
        case Ref(name):
            return name
        case Text(value) | Number(value):
            return label(value)
        case Apply("neg", (Number(value),)):
            return label(-value)
        case _:
            return ""
