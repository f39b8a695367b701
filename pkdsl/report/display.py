"""HTML from templates, which escape every value, and the displays of a notebook. Imports nothing heavy."""

import base64
from functools import cache
from typing import Any

import jinja2

from pkdsl.language.model import CheckedModel
from pkdsl.report import text
from pkdsl.report.diagnostic_text import Rows, comparison_remarks, comparison_tables
from pkdsl.report.mathml import typeset


def _filled(rows: Rows) -> list[tuple[str, ...]]:
    """Without the columns that are empty beneath their header."""
    return list(zip(*(column for column in zip(*rows, strict=True) if any(column[1:])), strict=True))


@cache
def _templates() -> jinja2.Environment:
    loader = jinja2.PackageLoader("pkdsl.report")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
    environment.filters["filled"] = _filled
    return environment


def render(template: str, **values: Any) -> str:
    return _templates().get_template(template).render(values).strip()


def headline(result: dict[str, Any]) -> list[str]:
    """The method, the verdict and the objective, in the terminal's words."""
    return [line.replace("   ", ", ") for line in text.fit_text(result).partition("\n\n")[0].splitlines()]


def fit_html(result: dict[str, Any]) -> str:
    tables = [text.parameter_rows(result), text.effect_rows(result)]
    return render(
        "display.html", above=headline(result), tables=tables, below=[f"warning: {w}" for w in result["warnings"]]
    )


def model_html(model: CheckedModel) -> str:
    parameters = [["parameter", "initial value", "lower", "upper", "fixed", "description"]] + [
        [
            name,
            text.number(init),
            *(text.number(x) * (abs(x) < float("inf")) for x in bounds),
            "yes" * (not p.is_free(name)),
            p.description,
        ]
        for p in model.parameters
        if not p.layers
        for name, init, *bounds in zip(p.elements, p.init, p.lower, p.upper, strict=True)
    ]
    above = [model.description] * bool(model.description)
    return render("display.html", above=above, equations=typeset(model), tables=[parameters], below=model.warnings)


def vpc_html(png: bytes, warnings: list[str]) -> str:
    return render("display.html", picture=base64.b64encode(png).decode(), below=[f"warning: {w}" for w in warnings])


def comparison_html(comparison: dict[str, Any]) -> str:
    return render("display.html", tables=comparison_tables(comparison), below=comparison_remarks(comparison))
