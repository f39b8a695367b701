"""Messages that say where a model is wrong, what is wrong, and what to try."""

import unicodedata
from collections.abc import Generator, Iterable
from contextlib import contextmanager

type Span = tuple[int, int]

MOST_ERRORS = 20
_EXCERPT_WIDTH = 120


class Problem(Exception):
    """A mistake that ends the checking of one statement. Without a span, the nearest syntax supplies one."""

    def __init__(self, message: str, span: Span | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.span = span


class AlreadyReported(Exception):
    """Ends a statement that depends on a faulty one, so that one mistake gives one message."""


class Report:
    """The errors and warnings about one text."""

    def __init__(self, text: str, filename: str) -> None:
        self.text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
        self.filename = filename
        self.errors: dict[tuple[Span, str], None] = {}
        self._warnings: dict[tuple[Span, str], None] = {}

    def error(self, span: Span, message: str) -> None:
        self.errors[span, message] = None

    def warn(self, span: Span, message: str) -> None:
        self._warnings[span, f"warning: {message}"] = None

    @contextmanager
    def guard(self, span: Span) -> Generator[None]:
        """Records a `Problem` and carries on after the `with`."""
        try:
            yield
        except Problem as problem:
            self.error(problem.span or span, problem.message)
        except AlreadyReported:
            pass

    @property
    def full(self) -> bool:
        """Whether more errors were found than will be shown, so that looking further is pointless."""
        return len(self.errors) > MOST_ERRORS

    def line(self, span: Span) -> int:
        return self.text.count("\n", 0, span[0]) + 1

    def source(self, span: Span) -> str:
        return self.text[span[0] : span[1]]

    def error_text(self) -> str:
        shown = [self._format(*error) for error in sorted(self.errors)[:MOST_ERRORS]]
        if self.full:
            shown.append(f"{self.filename}: stopped after {MOST_ERRORS} errors")
        return "\n".join(shown)

    def warning_texts(self) -> tuple[str, ...]:
        return tuple(self._format(*warning) for warning in sorted(self._warnings))

    def _format(self, span: Span, message: str) -> str:
        start, end = span
        line_start = self.text.rfind("\n", 0, start) + 1
        line = self.text[line_start:].partition("\n")[0]
        column = start - line_start
        first = column - _EXCERPT_WIDTH // 2 if column > _EXCERPT_WIDTH - 10 else 0
        last = first + _EXCERPT_WIDTH
        line = "".join(character if character.isprintable() else " " for character in line[: last + 1])
        before = ("..." if first else "") + line[first:column]
        excerpt = before + line[column:last] + ("..." if len(line) > last else "")
        carets = "^" * max(1, _width(line[column : min(last, end - line_start)]))
        number = str(self.line(span))
        return (
            f"{self.filename}:{number}:{column + 1}: {message}\n  {number} | {excerpt}".rstrip()
            + f"\n  {' ' * len(number)} | {' ' * _width(before)}{carets}"
        )


def _width(text: str) -> int:
    """Columns in a terminal."""
    return sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in text if not unicodedata.combining(c))


def did_you_mean(word: str, known: Iterable[str], otherwise: str = "") -> str:
    """The end of a message: the nearest known word, or else the advice in `otherwise`."""
    from difflib import get_close_matches  # Only a faulty model pays for this import.

    folded = {name.casefold(): name for name in sorted(known) if name != word}
    for match in get_close_matches(word.casefold(), folded, n=1, cutoff=0.65):
        return f"; did you mean '{folded[match]}'?"
    return f"; {otherwise}" if otherwise else ""


def unknown(what: str, word: str, known: Iterable[str]) -> str:
    """The message for a word that is not one of a short list."""
    known = list(known)
    choices = f"choose from {listing(known, 'or', most=20)}" if known else "there are none"
    return f"unknown {what} '{word}'{did_you_mean(word, known, choices)}"


def listing(words: Iterable[str], conjunction: str = "and", most: int = 6) -> str:
    *others, last = words
    if len(others) >= most:
        others, last = others[: most - 1], f"{len(others) + 2 - most} more"
    return f"{', '.join(others)} {conjunction} {last}" if others else last
