"""The steps from a structural model or a project to a checked `.pkm` text."""

from pathlib import Path
from typing import NamedTuple

from pkdsl.errors import ModelError
from pkdsl.language import check_text
from pkdsl.language.diagnostics import Problem, Span, listing, unknown
from pkdsl.language.syntax import Node, walk
from pkdsl.mlxtran.columns import Columns, Conventions, spelt
from pkdsl.mlxtran.covariates import Categorical, categories_of, column_categories, grouped_categories
from pkdsl.mlxtran.dosing import route_doses
from pkdsl.mlxtran.draft import Draft, Parameter
from pkdsl.mlxtran.equations import hold_until_start, read_equations, read_structure
from pkdsl.mlxtran.expressions import among
from pkdsl.mlxtran.fields import Fields, choice, refusal
from pkdsl.mlxtran.individual import Individuals
from pkdsl.mlxtran.inputs import check_names, settle_parameters, starting_value
from pkdsl.mlxtran.observations import Observation, read_observation
from pkdsl.mlxtran.sections import ReadText, Sections
from pkdsl.mlxtran.writer import write

_MODEL_SECTIONS = ("COVARIATE", "INDIVIDUAL", "LONGITUDINAL")
_SETTINGS = ("where", "header", "sheet", "missing", "decimal", "dose_rows", "time_restart")


class Translation(NamedTuple):
    """`data_file` is the table that a project names, if it does."""

    text: str
    warnings: tuple[str, ...]
    data_file: Path | None


def translate(name: str, read_text: ReadText, conventions: Conventions) -> Translation:
    """`name` is a path or a `lib:` name. Raises a `ModelError` that lists every problem found."""
    sections, text, table = Sections(name, read_text), "", ""
    report = sections.report
    if not report.errors:
        with report.guard((0, 0)):
            translator = _Translator(sections, conventions)
            translator.draft.description[:0] = [f"Imported from Monolix's {Path(name).name}."]
            text, table = translator.run(), translator.columns.file
    if report.errors:
        raise ModelError(report.error_text())
    try:
        check_text(text, filename="translation")
    except ModelError as error:
        raise ModelError(
            f"{name}:1:1: this model cannot be translated, since pkdsl would refuse it:\n{error}"
        ) from None
    data_file = Path(name).parent / table.replace("\\", "/") if table else None
    return Translation(text, report.warning_texts(), data_file)


class _Translator:
    def __init__(self, sections: Sections, conventions: Conventions) -> None:
        self.sections, self.conventions, self.report = sections, conventions, sections.report
        self.draft = Draft(sections.report, sections.names())
        self.draft.description += sections.description
        self.columns = Columns(self.draft)
        self.is_project = bool(sections["CONTENT"])
        self.categoricals: dict[str, Categorical] = {}
        self.starts: dict[str, Span] = {}
        self.inputs: dict[str, Span] = {}
        for section in _MODEL_SECTIONS:
            self.inputs |= sections.listed(section, "input")

    def run(self) -> str:
        draft, sections = self.draft, self.sections
        if not sections["LONGITUDINAL"] and not sections["LONGITUDINAL EQUATION"]:
            raise Problem("there is no model here; Mlxtran has a [LONGITUDINAL] section with its input")
        self._avoid_clashes()
        self._read_table()
        self._read_covariates()
        self._read_regressors()
        self._read_parameters()
        read_equations(draft, sections["INDIVIDUAL EQUATION"])
        individual = sections.assigned("INDIVIDUAL DEFINITION")
        # Declared for now, so that an initial value or a clash can be seen.
        draft.defined |= dict.fromkeys(map(draft.spell, individual), (0, 0))
        inlets, start = read_structure(draft, sections["LONGITUDINAL EQUATION"])
        self._read_observations()
        hold_until_start(draft, start)
        for name in individual:
            del draft.defined[draft.spell(name)]
        route_doses(draft, inlets, self.columns.doses if self.is_project else None)
        self._read_individuals()
        if self.report.errors:
            return ""
        check_names(draft)
        settle_parameters(draft, self.starts)
        self._advise()
        return "" if self.report.errors else write(draft)

    def _avoid_clashes(self) -> None:
        names = self.sections.names()
        if names & {"tDose", "amtDose"}:
            self.draft.avoid(["tad", "dose"])
        if self.is_project:
            # A covariate or an output has a line in @data, where a role's name would set the role.
            facing = {*self.sections.listed("COVARIATE", "input"), *self.sections.listed("FIT", "model")}
            facing |= self.sections.assigned("LONGITUDINAL")
            self.draft.avoid(sorted(facing & {*self.conventions.roles, *_SETTINGS} - {"dv"}))
        for name in sorted({"t0", "t_0"} & set(self.inputs)):
            self.report.error(self.inputs[name], refusal("a start time that is an input").message)

    def _read_table(self) -> None:
        for section in ("DATAFILE", "FILEINFO", "CONTENT", "SETTINGS"):
            for statement in self.sections[section]:
                with self.report.guard(statement.node.span):
                    self.columns.read(section, statement.node)
        if self.is_project:
            self.columns.write_roles(self.conventions)

    def _take_column(self, name: str, column: str, span: Span) -> str:
        name = self.draft.declare(self.draft.spell(name), span)
        self.draft.covariates.append(name)
        if (source := spelt(column, span)) != name:
            self.draft.data[name] = source
        return name

    def _read_covariates(self) -> None:
        draft, sections, known = self.draft, self.sections, self.categoricals
        listed = sections.listed("COVARIATE", "input")
        tagged = {name: span for name, span in self.inputs.items() if name in self.columns.uses["covariate"]}
        for name, span in (tagged if self.is_project else listed).items():
            with self.report.guard(span):
                self._take_column(name, name, span)

        def declare(name: str, value: Node) -> None:
            known[name] = categorical = column_categories(draft, name, value)
            if categorical.column not in draft.covariates:
                raise refusal(f"the categorical covariate '{name}'", value.span, "it is not a column of the table")
            # A category that the project does not know must not pass for the reference.
            column, codes = spelt(name, value.span), [code for [code] in categorical.codes.values()]
            draft.data[categorical.column] = f"ifelse({among(column, codes)}, {column}, missing)"

        def reorder(name: str, value: Node) -> None:
            """Coefficients follow the order of the categories in [INDIVIDUAL]."""
            if name not in known:
                declare(name, value)
            labels, (column, codes) = categories_of(value), known[name]
            if set(labels) != set(codes):
                raise Problem(f"[COVARIATE] gives {name} other categories: {listing(codes or ['none'])}", value.span)
            known[name] = Categorical(column, {label: codes[label] for label in labels})

        sections.each("COVARIATE", declare, but=("input",))
        sections.each("COVARIATE DEFINITION", lambda name, v: known.update({name: grouped_categories(v, known)}))
        sections.each("INDIVIDUAL", reorder, but=("input",))
        read_equations(draft, sections["COVARIATE EQUATION"])

    def _read_regressors(self) -> None:
        declared: dict[str, Span] = {}

        def declare(name: str, value: Node) -> None:
            fields = Fields(value)
            fields.allow(("use",))
            choice(fields["use"], "use", ("regressor",))
            if name not in self.inputs:
                raise Problem(f"the regressor '{name}' must be listed in input")
            declared[name] = value.span

        self.sections.each("LONGITUDINAL", declare, but=("input", "file"))
        names = [name for name in self.sections.listed("LONGITUDINAL", "input") if name in declared]
        if not names:
            return
        span, columns = declared[names[0]], self.columns.regressors if self.is_project else names
        if len(columns) != len(names):
            message = f"the model has {len(names)} regressors, and {len(columns)} columns have use = regressor"
            self.report.error(span, message)
        pairs = dict(zip(names, columns, strict=False))
        for name in names:
            with self.report.guard(declared[name]):
                self._take_column(name, pairs.get(name, name), self.inputs[name])
        if self.columns.linear:
            self.draft.linear = [self.draft.spell(name) for name in names]
        if not self.is_project:
            message = f"pkdsl finds the columns of {listing(names)} by name, where Monolix goes by their order"
            self.draft.note(span, message)
        elif len(names) > 1 and (names != list(declared) or names != columns):
            shown = listing([f"{name} reads {column}" for name, column in pairs.items()] or ["none"], most=20)
            self.draft.note(span, f"as in Monolix, regressors go by their order in input and the table: {shown}")

    def _read_parameters(self) -> None:
        """An input that nothing else supplies is a parameter."""
        draft, sections, given = self.draft, self.sections, {}
        sections.each("PARAMETER", lambda name, value: given.update({name: (starting_value(value), value.span)}))
        supplied = set(self.categoricals) | sections.assigned(
            "COVARIATE EQUATION", "COVARIATE DEFINITION", "INDIVIDUAL EQUATION", "INDIVIDUAL DEFINITION"
        )
        for name, span in self.inputs.items():
            if name in supplied or (spelling := draft.spell(name)) in draft.covariates:
                continue
            with self.report.guard(span):
                draft.parameters[draft.declare(spelling, span)] = Parameter(1)
                if name in given:
                    draft.parameters[spelling], self.starts[spelling] = given[name]
                elif self.is_project and not self.report.errors:
                    raise Problem(f"the input '{name}' is not a column, not defined, and not in <PARAMETER>")

    def _read_observations(self) -> None:
        draft, sections = self.draft, self.sections
        defined = sections.assigned("LONGITUDINAL DEFINITION")
        fitted = sections.listed("FIT", "model") if self.is_project else dict.fromkeys(defined, (0, 0))
        made: dict[str, Observation] = {}
        for node, *_ in sections["LONGITUDINAL DEFINITION"]:
            with self.report.guard(node.span):
                name = node.children[0].text if node.kind == "assignment" else ""
                if name and name not in fitted:
                    draft.note(node.children[0].span, f"{name} is left out, since <FIT> pairs it with no data")
                else:
                    made[name] = read_observation(draft, node)
        for name, span in fitted.items():
            if name not in defined:
                self.report.error(span, unknown("observation", name, sorted(defined)))
        if not self.is_project:
            draft.data |= {o.name: o.recode("DV") for o in made.values() if o.recode("DV") != "DV"}
        elif not fitted or not (data := sections.values("FIT", "data")):
            self.report.error((0, 0), "a project needs <FIT> with data = ... and model = ...")
        elif set(fitted) <= set(made):
            with self.report.guard(data[0].span):
                self.columns.write_observations(data[0], [made[name] for name in fitted])

        def refuse(name: str, value: Node) -> None:
            raise Problem(unknown("setting", name, ("output", "table")))

        sections.each("OUTPUT", refuse, but=("output", "table"))
        for name, span in (sections.listed("OUTPUT", "output") | sections.listed("OUTPUT", "table")).items():
            if name not in defined:
                draft.outputs.append(draft.spell(name))
                draft.read.setdefault(draft.spell(name), span)
        if not draft.outputs and not defined:
            self.report.error((0, 0), "the model has no output; add OUTPUT: with output = {...}")

    def _read_individuals(self) -> None:
        draft, occasions = self.draft, []
        for name, span in self.columns.uses["occasion"].items():
            with self.report.guard(span):
                occasions.append(self._take_column(draft.fresh("occasion"), name, span))
        statements = self.sections["INDIVIDUAL DEFINITION"]
        # One individual parameter may be another's typical value or covariate.
        fields = (node for node in walk(statement.node for statement in statements) if node.kind == "field")
        linked = [draft.spell(node.text) for node in walk(f.children[1] for f in fields) if node.kind == "name"]
        needed = draft.reach([*(draft.observations.values() or draft.outputs), *linked])
        Individuals(draft, self.categoricals, occasions, needed).read(statements)
        for name in sorted(draft.reach(needed) & set(self.columns.uses["covariate"]) - set(self.categoricals)):
            message = f"Monolix keeps one value of {name} for a subject or occasion, and pkdsl follows the rows"
            draft.note(self.columns.uses["covariate"][name], f"{message}; check that it does not change")

    def _advise(self) -> None:
        draft = self.draft
        if not draft.observations:
            output = draft.outputs[0]
            draft.advice.append(
                "For a fit: set the starting values; add σ to @param, and a line such as "
                f"`y ~ Normal({output}, σ)` to @derived for each measured output; and for a parameter that "
                "varies between subjects, draw `η ~ Normal(0, ω)` in @random and use it in @pre."
            )
        if not self.is_project and draft.routes:
            draft.advice.append(
                "If a row is both a dose and an observation, add `dose_rows = :observe` to @data. "
                "A steady state is solved for here, where Monolix imitates it by 5 doses."
            )
