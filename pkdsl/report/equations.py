"""Prints a checked model's equations as they were written, as plain text or as LaTeX."""

import math
import re
import unicodedata
from typing import Any

from pkdsl.language.model import Apply, CheckedModel, Distribution, Expr, Number, Parameter, Ref

_CHOICE, _LOGIC, _COMPARISON, _SUM, _PRODUCT, _POWER, _ATOM = range(7)
# Operation to its binding strength, its plain sign and its LaTeX one.
_INFIX = {
    "add": (_SUM, "+", "+"),
    "sub": (_SUM, "-", "-"),
    "mul": (_PRODUCT, "*", r"\cdot"),
    "div": (_PRODUCT, "/", "/"),
    "lt": (_COMPARISON, "<", "<"),
    "le": (_COMPARISON, "<=", r"\leq"),
    "gt": (_COMPARISON, ">", ">"),
    "ge": (_COMPARISON, ">=", r"\geq"),
    "eq": (_COMPARISON, "==", "="),
    "ne": (_COMPARISON, "!=", r"\neq"),
    "and": (_LOGIC, "&&", r"\wedge"),
    "or": (_LOGIC, "||", r"\vee"),
}
_OPEN = (Number(-math.inf), Number(math.inf))


class Notation:
    drawn, sign = "~", 1

    def __init__(self, networks: dict[str, Parameter] | None = None) -> None:
        self.networks = networks or {}

    def knowing(self, model: CheckedModel) -> Notation:
        return type(self)({p.name: p for p in model.parameters if p.layers})

    def _network(self, which: Any, output: Any, *args: Any) -> str:
        network = self.networks[which.name]
        count, index = network.layers[0].inputs, f"[{output.value + 1:g}]" * (network.layers[-1].units > 1)
        weights = [network.elements[int(position.value)].rpartition(".")[2] for position in args[count::2]]
        varied = [
            f"{self.name(w)} + {self.text(u, _PRODUCT)}" for w, u in zip(weights, args[count + 1 :: 2], strict=True)
        ]
        return self.name(network.name + index) + self.bracket(", ".join([*map(self.text, args[:count]), *varied]))

    def name(self, name: str) -> str:
        return name.lstrip("@")

    def number(self, value: float) -> str:
        return f"{value:.15g}".replace("inf", "Inf")

    def bracket(self, text: str) -> str:
        return f"({text})"

    def call(self, function: str, args: list[str]) -> str:
        return function + self.bracket(", ".join(args))

    def derivative(self, state: str) -> str:
        return f"{state}'"

    def special(self, op: str, args: tuple[Expr, ...]) -> tuple[str, int] | None:
        return (f"{self.text(args[0], _ATOM)}^{self.text(args[1], _ATOM)}", _POWER) if op == "pow" else None

    def text(self, expr: Expr, needed: int = _CHOICE) -> str:
        """In brackets if it binds less tightly than `needed`."""
        if isinstance(expr, Number):
            text, strength = self.number(expr.value), _ATOM if expr.value >= 0 else _SUM
        elif isinstance(expr, Ref):
            text, strength = self.name(expr.name), _ATOM
        else:
            assert isinstance(expr, Apply)
            text, strength = self.special(expr.op, expr.args) or self._operation(expr)
        return text if strength >= needed else self.bracket(text)

    def _operation(self, expr: Apply) -> tuple[str, int]:
        first, *rest = expr.args
        if expr.op == "network":
            return self._network(*expr.args), _ATOM
        if expr.op == "readout":
            return self._network(*expr.args[:2], *getattr(expr.args[2], "args", (None,))[1:]), _ATOM
        if expr.op == "neg":
            return f"-{self.text(first, _PRODUCT)}", _SUM
        if expr.op not in _INFIX:
            return self.call(expr.op, [self.text(arg) for arg in expr.args]), _ATOM
        strength, sign = _INFIX[expr.op][0], _INFIX[expr.op][self.sign]
        negated = isinstance(first, Apply) and first.op == "neg"
        text = self.text(first, _SUM if negated else strength + (strength < _SUM))
        for arg in rest:
            if expr.op == "add" and isinstance(arg, Apply) and arg.op == "neg":
                text += f" - {self.text(arg.args[0], _PRODUCT)}"
            else:
                text += f" {sign} {self.text(arg, strength + 1)}"
        return text, strength

    def distribution(self, distribution: Distribution) -> str:
        text = self.call(distribution.family, [self.text(arg) for arg in distribution.args])
        for wrapper in ("truncated", "censored"):
            if limits := getattr(distribution, wrapper):
                ends = [
                    (end, limit) for end, limit in zip(("lower", "upper"), limits, strict=True) if limit not in _OPEN
                ]
                text = self.call(wrapper, [text, *(f"{self.name(end)} = {self.text(limit)}" for end, limit in ends)])
        return text


def _latex_word(word: str) -> str:
    pieces = []
    for run in re.findall(r"[A-Za-z0-9]+|.", unicodedata.normalize("NFKC", word)):
        greek = re.fullmatch(r"GREEK (SMALL|CAPITAL) LETTER (\w+)", unicodedata.name(run[0], ""))
        letter = greek[2].lower().replace("lamda", "lambda") if greek else ""
        if greek and greek[1] == "CAPITAL":
            pieces.append(f"\\{letter.title()} " if run in "ΓΔΘΛΞΠΣΥΦΨΩ" else rf"\mathrm{{{letter[0].upper()}}}")
        elif greek:
            pieces.append("o" if letter == "omicron" else f"\\{letter} ")
        else:
            pieces.append(rf"\mathrm{{{run}}}" if run.isalnum() else "=" * (run == "=") or r"\,")
    return "".join(pieces).strip()


class _Latex(Notation):
    drawn, sign = r"\sim", 2

    def name(self, name: str) -> str:
        stem, *indices = [part for part in re.split(r"[_\[\],]", name.lstrip("@")) if part] or ["x"]
        return "{" + _latex_word(stem) + "}" + ("_{" + ",".join(map(_latex_word, indices)) + "}" if indices else "")

    def number(self, value: float) -> str:
        if math.isinf(value):
            return "-" * (value < 0) + r"\infty"
        return re.sub(r"e\+?(-?)0*(\d+)", r" \\times 10^{\1\2}", f"{value:.15g}")

    def bracket(self, text: str) -> str:
        return rf"\left({text}\right)"

    def call(self, function: str, args: list[str]) -> str:
        return super().call(rf"\operatorname{{{function}}}", args)

    def derivative(self, state: str) -> str:
        return rf"\frac{{d\,{self.name(state)}}}{{dt}}"

    def special(self, op: str, args: tuple[Expr, ...]) -> tuple[str, int] | None:
        match op:
            case "div":
                return rf"\frac{{{self.text(args[0])}}}{{{self.text(args[1])}}}", _POWER
            case "pow":
                return f"{{{self.text(args[0], _ATOM)}}}^{{{self.text(args[1])}}}", _POWER
            case "sqrt":
                return rf"\sqrt{{{self.text(args[0])}}}", _ATOM
        return None


PLAIN, LATEX = Notation(), _Latex()


def equations(model: CheckedModel, notation: Notation) -> list[tuple[str, str, str]]:
    """Each as its left side, its relation and its right side."""

    notation = notation.knowing(model)

    def assignments(*blocks: str) -> list[tuple[str, str, str]]:
        return [(notation.name(a.name), "=", notation.text(a.value)) for a in model.assignments if a.block in blocks]

    lines = assignments("random", "pre", "dosecontrol", "init")
    for state in model.states:
        controls = {"lag": state.lag, "bioav": state.bioavailability, "rate": state.rate, "duration": state.duration}
        controls |= dict(zip(("compartments", "mtt"), state.transit or (), strict=False))
        name = notation.name(state.name)
        lines += [
            (notation.call(control, [name]), "=", notation.text(expr)) for control, expr in controls.items() if expr
        ]
        lines += [(name + notation.bracket("0"), "=", notation.text(state.initial))] * (state.initial != Number(0.0))
    lines += assignments("vars")
    lines += [(notation.derivative(state.name), "=", notation.text(state.derivative)) for state in model.states]
    lines += assignments("derived", "observed")
    return lines + [
        (notation.name(o.name), notation.drawn, notation.distribution(o.distribution)) for o in model.outputs
    ]
