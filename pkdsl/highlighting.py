"""Syntax highlighting for `.pkm`: one list of rules, as a Pygments lexer and as a TextMate grammar.

The patterns keep to what Python's `re` and TextMate's Oniguruma both read.
"""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from pygments.lexer import RegexLexer
from pygments.token import Comment, Keyword, Name, Number, Operator, Punctuation, String, Text, Whitespace

from pkdsl.language.arrays import ARRAY_FUNCTIONS
from pkdsl.language.blocks import BLOCKS
from pkdsl.language.closed_forms import CLOSED_FORMS
from pkdsl.language.distributions import _WRAPPERS
from pkdsl.language.expressions import CONSTANTS
from pkdsl.language.families import FAMILIES
from pkdsl.language.functions import SCALAR_FUNCTIONS
from pkdsl.language.joint import _KINDS as JOINT_KINDS
from pkdsl.language.network_calls import MAKERS
from pkdsl.language.parameters import _DOMAINS
from pkdsl.language.scanner import _DIGITS, _NAME, _SYNONYMS
from pkdsl.language.scanner import _KINDS as SPELLINGS
from pkdsl.language.scope import BUILT_IN

# The checker knows these by name, and has no table of them.
_OTHER_TYPES = ("MvNormal", "Constrained", "InverseWishart", "LKJ", "LKJCholesky", "RBMDomain", "L1", "L2")
_TYPES = (*FAMILIES, *_DOMAINS, *_OTHER_TYPES)
_FUNCTIONS = (*SCALAR_FUNCTIONS, *ARRAY_FUNCTIONS, *_WRAPPERS, *MAKERS, "cdf")
_KEYWORDS = [word for word in SPELLINGS if word.isalpha()]
_PUNCTUATION = [mark for mark, kind in SPELLINGS.items() if kind in ("OPEN", "OPEN_SQUARE", "CLOSE", "SEPARATOR")]
_OPERATORS = {*SPELLINGS, *_SYNONYMS} - {*_KEYWORDS, *_PUNCTUATION}

# Oniguruma's \w lacks the raised and lowered digits.
_LETTER = r"[\w\u0300-\u036f′″¹²³⁰-₎]"
_WORD = f"{_NAME}{_LETTER}*"
# A function's name, such as `gamma`, is an ordinary name unless it is called.
_CALLED, _WHOLE = r"(?=\.?\()", f"(?!{_LETTER})"
_COMMENT_START, _COMMENT_END, _LONG_TEXT = "#=", "=#", '"""'


class Rule(NamedTuple):
    pattern: str
    token: Any
    scope: str


def _any_of(words: Iterable[str]) -> str:
    return "(?:" + "|".join(map(re.escape, sorted(set(words), key=lambda word: (-len(word), word)))) + ")"


# The first that matches wins. Every name is taken whole, so that no word is found inside one.
RULES = [
    Rule(r"#.*", Comment.Single, "comment.line.number-sign"),
    Rule(r'(?:u|raw)?"(?:[^"\\\n]|\\.)*"', String.Double, "string.quoted.double"),
    Rule(r"`[^`\n]+`", String.Backtick, "string.quoted.other"),
    Rule(rf"(?<![\w)\]]):{_WORD}", String.Symbol, "constant.other.symbol"),
    Rule("@" + _any_of([*BLOCKS, "model"]) + _WHOLE, Keyword.Declaration, "keyword.other.block"),
    Rule(_any_of(_KEYWORDS) + _WHOLE, Keyword, "keyword.control"),
    Rule(_any_of(CONSTANTS) + _WHOLE, Keyword.Constant, "constant.language"),
    Rule(_any_of(_TYPES) + _CALLED, Keyword.Type, "support.type"),
    Rule(_any_of([*CLOSED_FORMS, *JOINT_KINDS]) + _WHOLE, Keyword.Type, "support.type"),
    Rule(_any_of(_FUNCTIONS) + _CALLED, Name.Builtin, "support.function"),
    Rule(_any_of(BUILT_IN) + _WHOLE, Name.Builtin.Pseudo, "variable.language"),
    Rule(rf"(?>{_WORD})'(?=\s*=(?!=))", Name.Function, "entity.name.function.derivative"),
    Rule(_WORD, Name, "meta.name"),
    Rule(rf"(?:{_DIGITS}(?:\.(?!\.)(?:{_DIGITS})?)?|\.{_DIGITS})(?:[eEf][+-]?[0-9]+)?", Number, "constant.numeric"),
    Rule(r"\.(?=\()|\.?" + _any_of(_OPERATORS), Operator, "keyword.operator"),
    Rule(_any_of(_PUNCTUATION), Punctuation, "punctuation"),
]


class PkmLexer(RegexLexer):
    name = "pkdsl"
    aliases = ["pkm", "pkdsl"]  # noqa: RUF012 - as Pygments declares them
    filenames = ["*.pkm"]  # noqa: RUF012
    tokens = {  # noqa: RUF012
        "root": [
            (_COMMENT_START, Comment.Multiline, "comment"),
            (rf"{_LONG_TEXT}[\s\S]*?{_LONG_TEXT}", String.Double),
            *((rule.pattern, rule.token) for rule in RULES),
            (r"\s+", Whitespace),
            (".", Text),
        ],
        "comment": [
            (_COMMENT_START, Comment.Multiline, "#push"),
            (_COMMENT_END, Comment.Multiline, "#pop"),
            (r"[^#=]+|.", Comment.Multiline),
        ],
    }


def textmate_grammar() -> dict[str, Any]:
    nested = {"include": "#comment"}
    return {
        "name": PkmLexer.name,
        "scopeName": "source.pkm",
        "fileTypes": ["pkm"],
        "patterns": [
            nested,
            {"name": "string.quoted.triple.pkm", "begin": _LONG_TEXT, "end": _LONG_TEXT},
            *({"name": f"{rule.scope}.pkm", "match": rule.pattern} for rule in RULES),
        ],
        "repository": {
            "comment": {"name": "comment.block.pkm", "begin": _COMMENT_START, "end": _COMMENT_END, "patterns": [nested]}
        },
    }
