"""Writes the TextMate grammar from the language's own tables: python scripts/textmate.py"""

import json
from pathlib import Path

from pkdsl.highlighting import textmate_grammar

TARGET = Path(__file__).parents[1] / "editors" / "vscode" / "syntaxes" / "pkm.tmLanguage.json"


def text() -> str:
    return json.dumps(textmate_grammar(), ensure_ascii=False, indent=2) + "\n"


if __name__ == "__main__":
    TARGET.write_text(text(), encoding="utf-8")
