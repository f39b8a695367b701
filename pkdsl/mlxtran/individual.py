"""The `DEFINITION:` block of `[INDIVIDUAL]`: typical values, covariates and random effects."""

from dataclasses import dataclass, field
from statistics import NormalDist

from pkdsl.language.diagnostics import Problem, Span, listing, unknown
from pkdsl.language.syntax import Node
from pkdsl.mlxtran.covariates import Categorical
from pkdsl.mlxtran.draft import Draft, Parameter
from pkdsl.mlxtran.expressions import expression, factor
from pkdsl.mlxtran.fields import Fields, choice, constant, members, name_of, numeral, refusal, sides
from pkdsl.mlxtran.links import from_unit, limits, to_unit
from pkdsl.mlxtran.parser import Statement

_DISTRIBUTIONS = ("normal", "logNormal", "logitNormal", "probitNormal")
_FIELDS = ("distribution", "typical", "mean", "covariate", "coefficient", "sd", "var", "varlevel")
_SUBJECT = "id"


@dataclass
class _Level:
    """The random effects that are drawn together: once per subject, or once per occasion."""

    symbol: str
    occasion: str = ""
    spreads: dict[str, str] = field(default_factory=dict)
    effects: dict[str, str] = field(default_factory=dict)
    correlations: dict[frozenset[str], str] = field(default_factory=dict)

    def blocks(self) -> list[list[str]]:
        groups = {name: frozenset([name]) for name in self.spreads}
        for pair in self.correlations:
            joined = frozenset().union(*(groups[name] for name in pair))
            groups |= dict.fromkeys(joined, joined)
        return [[name for name in self.spreads if name in group] for group in dict.fromkeys(groups.values())]


@dataclass
class Individuals:
    """`needed` has the names that a fitted observation depends on: no other can have a random effect."""

    draft: Draft
    categoricals: dict[str, Categorical]
    occasions: list[str]
    needed: set[str]
    _levels: dict[str, _Level] = field(default_factory=dict)
    _probits: dict[str, str] = field(default_factory=dict)

    def read(self, statements: list[Statement]) -> None:
        report, parameters = self.draft.report, []
        definitions = [s for s in statements if not s.node.children or s.node.children[0].text != "correlation"]
        for statement in definitions:
            with report.guard(statement.node.span):
                given, value = sides(statement.node)
                fields = Fields(value, {"prediction": "typical", "reference": "typical"})
                name = self.draft.spell(given)
                self.draft.declare(name, statement.node.children[0].span)
                self._note_spreads(name, fields)
                parameters.append((name, fields, statement))
        for statement in statements:
            if statement not in definitions and not report.errors:
                with report.guard(statement.node.span):
                    self._correlate(Fields(sides(statement.node)[1]))
        for level in self._levels.values():
            self._draw(level)
        for name, fields, statement in parameters:
            with report.guard(statement.node.span):
                value = self._value(name, fields) + f"  # {statement.beside}" * bool(statement.beside)
                self.draft.define(name, value, self.draft.defined.pop(name))
                self.draft.definitions[-1].lines[:0] = [f"# {comment}" for comment in statement.above]

    def _term(self, node: Node, wanted: Parameter | None = None) -> str:
        text = expression(self.draft, node)
        if wanted:
            self.draft.wanted[text] = wanted
        return factor(text)

    def _level(self, node: Node | None) -> _Level:
        key = _SUBJECT if node is None else "".join(self.draft.report.source(node.span).split()).casefold()
        if key not in self._levels and node is not None and key != _SUBJECT:
            if key.count("*") != 1 or not key.startswith(f"{_SUBJECT}*") or len(self.occasions) > 1:
                raise refusal(f"the level '{key}'", node.span, "pkdsl has subjects and one level of occasions")
            if not self.occasions or any(level.occasion for level in self._levels.values()):
                raise refusal(f"the level '{key}'", node.span, "it needs a column with use = occasion")
            self._levels[key] = _Level("κ", self.occasions[0])
        return self._levels.setdefault(key, _Level("η"))

    def _note_spreads(self, name: str, fields: Fields) -> None:
        flags = [item for item in fields.others if self.draft.report.source(item.span) == "no-variability"]
        fields.others = [item for item in fields.others if item not in flags]
        law = choice(fields["distribution"], "distribution", _DISTRIBUTIONS)
        fields.allow((*_FIELDS, *["min", "max"] * (law == "logitNormal")))
        if flags:
            if "sd" in fields or "var" in fields:
                raise Problem("a parameter with no-variability has no sd or var", flags[0].span)
            return
        kind = fields.one_of("sd", "var")
        spreads = members(fields[kind])
        levels = members(fields["varlevel"]) if "varlevel" in fields else (None,)
        if len(spreads) != len(levels) or len({id(self._level(level)) for level in levels}) < len(levels):
            raise Problem(f"give one {kind} for each varlevel", fields[kind].span)
        for level, spread in zip(map(self._level, levels), spreads, strict=True):
            text = self._term(spread, Parameter(1, lower=0))
            held = self.draft.parameters.get(text)
            if name not in self.needed:
                self.draft.note(spread.span, f"{name} affects no fitted observation, so it has no random effect")
            elif constant(spread) != 0 and not (held and held.fixed and held.start == 0):
                level.spreads[name] = text if kind == "sd" else f"sqrt({text})"

    def _correlate(self, fields: Fields) -> None:
        level = self._level(fields.get("level"))
        items, fields.others = fields.others, []
        fields.allow(("level",))
        for item in items:
            left = item.children[0] if item.kind == "field" else item
            if item.kind != "field" or left.text != "r" or len(left.children) != 2:
                raise Problem("expected r(first, second) = name", item.span)
            pair = frozenset(self.draft.spell(name_of(node)) for node in left.children)
            if len(pair) < 2 or pair in level.correlations:
                raise Problem("a correlation joins two parameters, once", left.span)
            value = self._term(item.children[1], Parameter(0, lower=-1, upper=1))
            for name in sorted(pair):
                if name not in level.spreads and (name in self.needed or name not in self.draft.defined):
                    raise Problem(unknown("random effect", name, level.spreads), left.span)
            if pair <= set(level.spreads):
                level.correlations[pair] = value

    def _draw(self, level: _Level) -> None:
        for names in level.blocks():
            symbol = self.draft.fresh("_".join([level.symbol, *names]))
            spreads = ", ".join(level.spreads[name] for name in names)
            if len(names) == 1:
                law, level.effects[names[0]] = f"Normal(0, {spreads})", symbol
            else:
                rows = (
                    " ".join(level.correlations.get(frozenset([a, b]), str(int(a == b))) for b in names) for a in names
                )
                law = f"MvNormal(Diagonal([{spreads}]) * [{'; '.join(rows)}] * Diagonal([{spreads}]))"
                level.effects |= {name: f"{symbol}[{rank}]" for rank, name in enumerate(names, 1)}
            self.draft.random.append(f"{symbol} ~ {law}" + f" | {level.occasion}" * bool(level.occasion))

    def _covariate_terms(self, fields: Fields) -> list[str]:
        if "covariate" not in fields and "coefficient" not in fields:
            return []
        covariates, given = members(fields["covariate"]), fields["coefficient"]
        coefficients = members(given)
        if len(covariates) == 1 and len(coefficients) > 1:
            coefficients = (given,)
        if len(covariates) != len(coefficients):
            raise Problem("give one coefficient for each covariate", given.span)
        terms = []
        for covariate, coefficient in zip(covariates, coefficients, strict=True):
            categorical = self.categoricals.get(name_of(covariate))
            values = [categorical.test(label) for label in categorical.codes] if categorical else []
            values = values or [expression(self.draft, covariate)]
            if len(members(coefficient)) != len(values):
                each = f" for each of {listing(categorical.codes)}" if categorical else ""
                raise Problem(f"{covariate.text} needs one coefficient{each}", coefficient.span)
            for weight, value in zip(members(coefficient), values, strict=True):
                if constant(weight) != 0:
                    terms.append(f"{self._term(weight)} * {value}")
        return terms

    def _value(self, name: str, fields: Fields) -> str:
        """Covariates and random effects add up on the scale on which the parameter is normal."""
        law, (low, high) = choice(fields["distribution"], "distribution", _DISTRIBUTIONS), limits(fields)
        effects = [level.effects[name] for level in self._levels.values() if name in level.effects]
        shifts = self._covariate_terms(fields) + effects
        if fields.one_of("typical", "mean") == "mean":
            centre = self._term(fields["mean"])
        else:
            bounds = {"normal": (None, None), "logNormal": (0, None)}.get(law, (low, high))
            centre = self._term(fields["typical"], Parameter((low + high) / 2, *bounds))
            if not shifts:
                return centre
            if law == "logNormal":
                return f"{centre} * exp({' + '.join(shifts)})"
            if law == "logitNormal":
                centre = f"logit({to_unit(centre, low, high)})"
            elif law == "probitNormal":
                centre = self._probit(centre, fields["typical"])
        total = " + ".join([centre, *shifts])
        if law == "logitNormal":
            return from_unit(f"logistic({total})", low, high)
        return {"normal": total, "logNormal": f"exp({total})", "probitNormal": f"normcdf({total})"}[law]

    def _probit(self, typical: str, node: Node) -> str:
        """pkdsl has no probit function, so the typical value is estimated on that scale."""
        if typical in self._probits:
            return self._probits[typical]
        parameter = self.draft.parameters.pop(typical, None)
        quantile = _normal_quantile(parameter.start if parameter else constant(node), node.span)
        if parameter is None:
            return numeral(quantile)
        name = self._probits[typical] = self.draft.fresh(f"{typical}_probit")
        self.draft.parameters[name] = Parameter(quantile, fixed=parameter.fixed)
        self.draft.define(typical, f"normcdf({name})", self.draft.defined.pop(typical))
        self.draft.note(node.span, f"{typical} is estimated as {name}; {typical} = normcdf({name})")
        return name


def _normal_quantile(share: float | None, span: Span) -> float:
    if share is None or not 0 < share < 1:
        raise Problem("a probitNormal's typical value must be a parameter or a number, between 0 and 1", span)
    return NormalDist().inv_cdf(share)
