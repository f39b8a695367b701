"""Text to lexemes, forgiving what word processors and web pages do to pasted code."""

import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

from pkdsl.language.diagnostics import Report, Span

MOST_CHARACTERS = 500_000
LONGEST_NAME = 200


class Lexeme(NamedTuple):
    """`kind` is a terminal of the grammar, one of `LEAVES`, or "BAD" where an error has been reported."""

    kind: str
    text: str
    span: Span


LEAVES = ("number", "name", "text", "word", "column")

_SPELLINGS = {
    "ASSIGN": "= := ~ += -= *= /= ^=",
    "OR": "|| |",
    "AND": "&& &",
    "COMPARE": "== != <= >= < > in ∉",
    "SIGN": "+ -",
    "TIMES": "* / % ÷ ∘",
    "NOT": "! √",
    "POWER": "^",
    "MARK": "' ...",
    "OPEN": "(",
    "OPEN_SQUARE": "[",
    "CLOSE": ") ]",
    "SEPARATOR": ", ;",
    "BEGIN": "begin",
    "IF": "if",
    "END": "end",
    "_ELSEIF": "elseif",
    "_ELSE": "else",
    "_COLON": ":",
    "_THEN": "?",
    "_ARROW": "=>",
    "BROADCAST": "@.",
}
_KINDS = {spelling: kind for kind, spellings in _SPELLINGS.items() for spelling in spellings.split()}
_SYNONYMS = {"∈": "in", "∊": "in", "≤": "<=", "≥": ">=", "≠": "!="}
# One character for one, so that positions in the text hold.
_PLAIN = str.maketrans("−–—‐‑“”„‘’×·⋅∗∼\u200b\ufeff", '-----"""\'\'****~  ')
# Julia folds these beyond NFC: the micro sign and the open e.
_SAME_LETTER = str.maketrans("\u00b5\u025b", "\u03bc\u03b5")
_ADVICE = {
    "**": "write a power with '^'",
    "//": "divide with '/', and start a comment with '#'",
    "<-": "assign with '=', or write '< -' to compare with a negative number",
    "~=": "write '!=' for 'not equal'",
    "->": "functions cannot be defined in a model",
    "{": "use 'begin ... end' for a block and '[...]' for a vector",
    '"': "this text has no closing quote",
    "`": "this column name has no closing backtick",
}

_NAME = r"(?:[^\W\d]|[∞∂∇])[\w\u0300-\u036f′″₊₋⁺⁻∞∂]*"
_DIGITS = r"[0-9]+(?:_[0-9]+)*"
_LEXEME = re.compile(
    rf"""(?P<skip>[^\S\n]+|\#(?!=).*|\.(?=\()|(?:Pumas|Distributions|Base)\.(?=\w))
    |(?P<comment>\#=)
    |(?P<_NEWLINE>\n)
    |(?P<number>(?:{_DIGITS}(?:\.(?!\.)(?:{_DIGITS})?)?|\.{_DIGITS})(?:[eEf][+-]?[0-9]+)?)
    |(?P<text>(?:u|raw)?(?:\"\"\"[\s\S]*?\"\"\"|"(?:[^"\\\n]|\\.)*")|(?<![\w)\]'\u0300-\u036f])'[^'\n=]*'(?!\w))
    |(?P<column>`[^`\n]+`)
    |(?P<name>{_NAME})
    |(?P<BLOCK>@\w+)
    |(?P<operator>\.\.\.|@\.|\.?(?:\*\*|//|->|=>|&&|\|\||[-+*/^:=!<>~]=|[-+*/^%÷=~<>!&|∈∉≤≥≠])|.)""",
    re.VERBOSE,
)


def scan(report: Report) -> Iterator[Lexeme]:
    if len(report.text) > MOST_CHARACTERS:
        report.error((0, 1), f"the text is longer than the limit of {MOST_CHARACTERS:,} characters")
        return
    text = report.text.translate(_PLAIN)
    position = 0
    while not report.full and (match := _LEXEME.match(text, position)):
        kind, position = str(match.lastgroup), match.end()
        if kind == "comment":
            position = _comment_end(text, match.start(), report)
        elif kind != "skip":
            yield _lexeme(kind, match.group(), match.span(), report)


def normal_name(name: str) -> str:
    return unicodedata.normalize("NFC", name).translate(_SAME_LETTER)


def advice(spelling: str) -> str:
    """The end of a message about a spelling borrowed from another language."""
    return f"; {_ADVICE[spelling]}" if spelling in _ADVICE else ""


def _lexeme(kind: str, text: str, span: Span, report: Report) -> Lexeme:
    if kind in ("text", "column"):
        # Taken from the original, since a level or a column may really hold a typographic dash.
        opening = len(text) - len(text.lstrip("uraw"))
        quotes = 3 if text.startswith('"""', opening) else 1
        content = report.source(span)[opening + quotes : -quotes]
        return Lexeme(kind, re.sub(r'\\(["\\$t])', _unescape, content) if kind == "text" else content, span)
    if kind == "number":
        return Lexeme(kind, text.replace("f", "e"), span)
    if kind == "name":
        if len(text) > LONGEST_NAME:
            report.error(span, f"this name is longer than the limit of {LONGEST_NAME} characters")
            return Lexeme("BAD", text, span)
        return Lexeme(_KINDS.get(text, kind), normal_name(text), span)
    if kind != "operator":
        return Lexeme(kind, text, span)
    bare = text if text in (".", "...") else text.removeprefix(".")
    bare = _SYNONYMS.get(bare, bare)
    if bare not in _KINDS:
        shown = f"'{text}'" if text.isprintable() else f"character U+{ord(text[0]):04X}"
        report.error(span, f"unexpected {shown}{advice(bare)}")
        return Lexeme("BAD", text, span)
    # The dot matters only where the plain operator is a matrix operation.
    return Lexeme(_KINDS[bare], text if text in (".*", "./", ".^") else bare, span)


def _unescape(match: re.Match[str]) -> str:
    return "\t" if match[1] == "t" else match[1]


def _comment_end(text: str, start: int, report: Report) -> int:
    depth = 0
    for mark in re.compile("#=|=#").finditer(text, start):
        depth += 1 if mark.group() == "#=" else -1
        if depth == 0:
            return mark.end()
    report.error((start, start + 2), "this comment is never closed; end it with '=#', or write '# ='")
    return len(text)
