import json
import tomllib
from importlib.metadata import EntryPoint
from pathlib import Path

import pytest
from pygments.token import Comment, Keyword, Name, Number, Operator, String, Text, Whitespace

from pkdsl.highlighting import PkmLexer

ROOT = Path(__file__).parents[1]


def tokens(text):
    return [(word, token) for token, word in PkmLexer().get_tokens(text) if token is not Whitespace]


@pytest.mark.parametrize(
    ("text", "word", "token"),
    [
        ("@param begin", "@param", Keyword.Declaration),
        ("@param begin", "begin", Keyword),
        ("ω² ∈ RealDomain(init = 1e-3)", "ω²", Name),
        ("ω² ∈ RealDomain(init = 1e-3)", "∈", Operator),
        ("ω² ∈ RealDomain(init = 1e-3)", "RealDomain", Keyword.Type),
        ("ω² ∈ RealDomain(init = 1e-3)", "1e-3", Number),
        ("@dynamics Central1Periph1", "Central1Periph1", Keyword.Type),
        ("y ~ Normal.(cp, σ)", "Normal", Keyword.Type),
        ("x = 2gamma(a)", "gamma", Name.Builtin),
        ("x = 2gamma", "gamma", Name),
        ("x = ending + tvcl", "ending", Name),
        ("x = exp(-k * t)", "t", Name.Builtin.Pseudo),
        ("A' = B' # it's", "A'", Name.Function),
        ("A' = B' # it's", "# it's", Comment.Single),
        ('SEX == "F # M"', '"F # M"', String.Double),
        ("interpolation = :next", ":next", String.Symbol),
        ("v[2:end]", "end", Keyword),
        ("conc = `Conc (mg/L)`", "`Conc (mg/L)`", String.Backtick),
    ],
)
def test_a_word_gets_its_kind(text, word, token):
    assert (word, token) in tokens(text)


def test_comments_nest():
    assert [word for word, token in tokens("a #= b #= c =#\n d =# e") if token is not Comment.Multiline] == ["a", "e"]


def test_every_character_of_the_shipped_models_has_a_kind():
    models = [*ROOT.glob("examples/**/*.pkm"), *ROOT.glob("pkdsl/library/*.pkm")]
    assert len(models) > 20
    for model in models:
        assert [word for word, token in tokens(model.read_text(encoding="utf-8")) if token is Text] == [], model


def test_pygments_is_told_of_the_lexer():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    (target,) = project["entry-points"]["pygments.lexers"].values()
    assert EntryPoint("pkm", target, "pygments.lexers").load() is PkmLexer


def test_the_extension_names_its_files():
    folder = ROOT / "editors" / "vscode"
    parts = json.loads((folder / "package.json").read_text())["contributes"]
    (language,), (grammar,) = parts["languages"], parts["grammars"]
    assert json.loads((folder / language["configuration"]).read_text())["comments"]["lineComment"] == "#"
    assert json.loads((folder / grammar["path"]).read_text(encoding="utf-8"))["scopeName"] == grammar["scopeName"]
    assert grammar["language"] == language["id"]
