"""A model's equations as MathML, which browsers typeset offline and without scripts."""

import math
import re
from html import escape

from pkdsl.language.model import CheckedModel, Expr
from pkdsl.report.equations import _ATOM, _POWER, Notation, equations

_SIGNS = {"-": "−", "*": "⋅", "<=": "≤", ">=": "≥", "==": "=", "!=": "≠", "&&": "∧", "||": "∨", "~": "∼"}
# A whole token, a tag, or one of the bare signs that `Notation` puts between them.
_PIECE = re.compile(r"(<(mi|mn|mo)\b[^>]*>[^<]*</\2>)|(</?m\w+>)|([<>=!]=|&&|\|\||\S)")


def _word(word: str) -> str:
    return f"<mn>{word}</mn>" if word.isdigit() else f"<mi>{escape(word)}</mi>"


class _MathML(Notation):
    def name(self, name: str) -> str:
        stem, *indices = [part for part in re.split(r"[_\[\],]", name.lstrip("@")) if part] or ["x"]
        if not indices:
            return _word(stem)
        return f"<msub>{_word(stem)}<mrow>{'<mo>,</mo>'.join(map(_word, indices))}</mrow></msub>"

    def number(self, value: float) -> str:
        digits, _, power = ("∞" if math.isinf(value) else f"{abs(value):.15g}").partition("e")
        scale = f"<mo>×</mo><msup><mn>10</mn><mn>{int(power or 0)}</mn></msup>".replace("-", "−")
        return "-" * (value < 0) + f"<mn>{digits}</mn>" + scale * bool(power)

    def bracket(self, text: str) -> str:
        text = "<mn>0</mn>" if text == "0" else text  # of an initial value
        return f"<mrow><mo>(</mo>{text}<mo>)</mo></mrow>"

    def call(self, function: str, args: list[str]) -> str:
        return _word(function) + self.bracket("<mo>,</mo>".join(f"<mrow>{arg}</mrow>" for arg in args))

    def derivative(self, state: str) -> str:
        d = '<mi mathvariant="normal">d</mi>'
        above = f'{d}<mo lspace="0" rspace="0.15em"></mo>{self.name(state)}'
        return f"<mfrac><mrow>{above}</mrow><mrow>{d}<mi>t</mi></mrow></mfrac>"

    def special(self, op: str, args: tuple[Expr, ...]) -> tuple[str, int] | None:
        if op == "sqrt":
            return f"<msqrt>{self.text(args[0])}</msqrt>", _ATOM
        if op not in ("div", "pow"):
            return None
        tag, first = ("mfrac", self.text(args[0])) if op == "div" else ("msup", self.text(args[0], _ATOM))
        return f"<{tag}><mrow>{first}</mrow><mrow>{self.text(args[1])}</mrow></{tag}>", _POWER


def _math(text: str) -> str:
    """Browsers never break a formula, so each outermost term is one of its own and the line can wrap."""
    pieces, depth = [], 0
    for token, _, tag, sign in _PIECE.findall(text):
        depth += (-1 if tag.startswith("</") else 1) if tag else 0
        breaks = sign in ("+", "-", "*") and not depth and bool(pieces)
        pieces.append('</math><wbr><math displaystyle="true">' * breaks)
        form = ' form="infix"' * breaks
        pieces.append(token or tag or f"<mo{form}>{escape(_SIGNS.get(sign, sign))}</mo>")
    return f'<math displaystyle="true">{"".join(pieces)}</math>'


def typeset(model: CheckedModel) -> list[tuple[str, ...]]:
    """Each equation's left side, relation and right side, as markup with the model's names escaped."""
    return [tuple(map(_math, line)) for line in equations(model, _MathML())]
