"""A project's `<DATAFILE>` and `<FIT>`, as `@data` lines."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import NamedTuple

from pkdsl.language.diagnostics import Problem, Span, listing, unknown
from pkdsl.language.syntax import Node
from pkdsl.mlxtran.dosing import DoseColumns
from pkdsl.mlxtran.draft import Draft
from pkdsl.mlxtran.expressions import among, literals, quoted
from pkdsl.mlxtran.fields import Fields, choice, label_of, members, refusal, sides
from pkdsl.mlxtran.observations import Observation

_ROLES = {"identifier": "id", "time": "time", "amount": "amt", "administration": "adm", "rate": "rate"}
_ROLES |= {"infusiontime": "duration", "interdoseinterval": "ii", "additionaldose": "addl", "steadystate": "ss"}
_ROLES |= {"eventidentifier": "evid", "missingdependentvariable": "mdv", "censored": "cens", "limit": "limit"}
_ROLES |= {"observation": "dv", "observationtype": "dvid"}
_LISTS = ("covariate", "regressor", "occasion", "ignoredline", "ignore", "nominaltime")
_DETAILS = {"observation": ("name", "yname", "ytype", "type"), "covariate": ("type",), "steadystate": ("nbdoses",)}
_NOT_NAMES = ("begin", "end", "if", "else", "elseif", "in", "true", "false", "pi", "Inf")
# These change only what Monolix displays.
_DISPLAY_SETTINGS = ("dataType", "units", "timeUnit", "amountUnit", "volumeUnit")


class Conventions(NamedTuple):
    """What the data reader takes for granted: its roles, and the roles that it sees in a header."""

    roles: Collection[str]
    roles_of: Callable[[str], list[str]]


def spelt(header: str, span: Span) -> str:
    return header if header.isidentifier() and header not in _NOT_NAMES else quoted(header, span, "`")


@dataclass
class Columns:
    draft: Draft
    file: str = ""
    header: list[str] = field(default_factory=list)
    roles: dict[str, str] = field(default_factory=dict)
    uses: dict[str, dict[str, Span]] = field(default_factory=lambda: {use: {} for use in _LISTS})
    observation: Fields | None = None
    linear: bool = False  # whether regressors are interpolated

    def read(self, section: str, node: Node) -> None:
        name, value = sides(node)
        if section == "CONTENT":
            self._read_column(name, Fields(value), node.children[0].span)
        elif name == "file":
            self.file = file_name(value)
        elif name == "header":
            self.header = [label_of(column) for column in members(value)]
        elif name == "regressorType":
            self.linear = choice(value, name, ("lastCarriedForward", "linearInterpolation")).startswith("linear")
        elif name == "sheet":
            self.draft.data["sheet"] = quoted(label_of(value), value.span)
        elif name not in ("delimiter", *_DISPLAY_SETTINGS):
            raise refusal(f"the data setting '{name}'", node.children[0].span)

    def _read_column(self, name: str, fields: Fields, span: Span) -> None:
        use = choice(fields["use"], "use", (*_ROLES, *_LISTS))
        fields.allow(("use", *_DETAILS.get(use, ())))
        if self.header and name not in self.header:
            raise Problem(unknown("column", name, self.header), span)
        if use in _LISTS:
            self.uses[use][name] = span
            return
        role = _ROLES[use]
        if role in self.roles or {role, *self.roles} >= {"rate", "duration"}:
            raise refusal(f"a second column like {use}", span)
        self.roles[role] = spelt(name, span)
        if use == "observation":
            self.observation = fields
        elif use == "steadystate":
            count = label_of(fields["nbdoses"]) if "nbdoses" in fields else "5"
            self.draft.note(
                span,
                f"Monolix imitates a steady state by {count} earlier doses, and pkdsl solves for it; "
                "where that many fall short, as with a long half-life, pkdsl's amounts are higher",
            )

    @property
    def doses(self) -> DoseColumns:
        return DoseColumns(*(self.roles.get(role, "") for role in ("amt", "rate", "duration", "adm")))

    @property
    def regressors(self) -> list[str]:
        """In the table's order, which is all that Monolix matches them by."""
        return [name for name in self.header or self.uses["regressor"] if name in self.uses["regressor"]]

    def write_roles(self, conventions: Conventions) -> None:
        data = self.draft.data
        if skipped := [f"{spelt(name, span)} != 1" for name, span in self.uses["ignoredline"].items()]:
            data["where"] = " && ".join(skipped)
        for role, column in self.roles.items():
            if role not in ("dv", "dvid"):
                data[role] = column
        # Monolix reads only the columns that it is told of, and pkdsl would recognise others by their names.
        seen = [role for name in self.header for role in conventions.roles_of(name)]
        for role in seen if self.header else conventions.roles:
            if role not in ("dv", "dvid"):
                data.setdefault(role, ":none")
        if "amt" in self.roles:
            data["dose_rows"] = ":ignore" if "evid" in self.roles else ":observe"
        if "time" in self.roles and not self.uses["occasion"]:
            data["time_restart"] = ":sort"
        for name, span in list(self.uses["occasion"].items())[:1]:
            data["periods"] = spelt(name, span)
            self.draft.note(span, "an occasion that begins before the last one has ended starts with a washout")

    def write_observations(self, data: Node, observations: list[Observation]) -> None:
        """`data` is what `<FIT>` pairs with the observations: their names in the table, or their codes."""
        fields, lines = self.observation, self.draft.data
        if fields is None:
            raise Problem("no column has use = observation", data.span)
        if len(members(data)) != len(observations):
            raise Problem("data and model must list the same number of observations", data.span)
        column, kind = self.roles["dv"], self.roles.get("dvid")
        codes = _codes(fields, members(data)) if kind else []
        if not kind and len(observations) > 1:
            raise Problem("several observations need a column with use = observationtype", data.span)
        limit = self.roles.get("limit", "")
        for position, (name, recode) in enumerate(observations):
            lines[name] = f"({recode(column)}, {kind} == {codes[position]})" if codes else recode(column)
            if limit and recode(limit) != limit:
                choose = f"ifelse({kind} == {codes[position]}, {{}}, {lines['limit']})" if codes else "{}"
                lines["limit"] = choose.replace("{}", recode(limit), 1)
        if kind and codes:
            # Unlike `where`, this keeps the doses and regressors on the other rows.
            unfitted = f"{kind} != {codes[0]}" if len(codes) == 1 else f"!({among(kind, codes)})"
            mdv = self.roles.get("mdv")
            lines["mdv"] = f"ifelse({unfitted}, 1, {mdv})" if mdv else unfitted


def _codes(fields: Fields, fitted: tuple[Node, ...]) -> list[str]:
    """Each fitted observation's code in the observation-type column; none if the project gives none."""
    given = fields.get("yname") or fields.get("ytype")
    if given is None and len(fitted) == 1:
        return []
    codes = [label_of(code) for code in members(given or fields["yname"])]
    names = [label_of(name) for name in members(fields["name"])] if "name" in fields else codes
    if len(names) != len(codes) or not codes:
        raise Problem("give one yname for each name", fields.span)
    spellings = literals(codes, fields.span)
    by_label = dict(zip(codes, spellings, strict=True)) | dict(zip(names, spellings, strict=True))
    for node in fitted:
        if label_of(node) not in by_label and (len(codes) > 1 or "name" in fields):
            raise Problem(f"the table has no observation '{label_of(node)}'; it has {listing(names)}", node.span)
    return [by_label.get(label_of(node), spellings[0]) for node in fitted]


def file_name(value: Node) -> str:
    """From `'name'`, or from newer versions' `{path = 'name'}`."""
    return label_of(Fields(value)["path"] if value.kind == "braces" else value)
