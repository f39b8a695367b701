"""What spaces, line ends, commas and colons mean, which in Julia depends on what surrounds them."""

from dataclasses import dataclass
from itertools import pairwise

from pkdsl.language.diagnostics import Report, Span
from pkdsl.language.scanner import LEAVES, Lexeme

_ENDS_OPERAND = {*LEAVES, "CLOSE", "MARK", "END"}
_STARTS_OPERAND = {*LEAVES, "OPEN", "OPEN_SQUARE", "NOT", "IF"}
_ENDS_LINE = _ENDS_OPERAND | {"BLOCK", "BAD"}
_NOTHING = Lexeme("_NEWLINE", "", (-1, -1))


@dataclass(slots=True)
class _Context:
    """`kind` is "top", "begin", "if", "(", "index" or "array"."""

    kind: str
    opener: Lexeme = _NOTHING
    block: str = ""
    open_questions: int = 0
    broadcasting: bool = False
    in_condition: bool = False

    @property
    def holds_statements(self) -> bool:
        return self.kind in ("top", "begin", "if")


def lay_out(lexemes: list[Lexeme], report: Report) -> list[Lexeme]:
    """The lexemes as the grammar wants them. Every `begin` and `if` in the result has its `end`."""
    layout = _Layout(report)
    padded = [*_match_brackets(lexemes, report), _NOTHING]
    for lexeme, following in pairwise(padded):
        layout.take(lexeme, following)
    layout.close_until("")
    return layout.out


def _match_brackets(lexemes: list[Lexeme], report: Report) -> list[Lexeme]:
    """Marks lone brackets as bad, so that one of them cannot swallow the lines that follow."""
    marked = list(lexemes)
    unclosed: list[int] = []

    def reject(position: int) -> None:
        lone = marked[position]
        fault = "closes nothing" if lone.kind == "CLOSE" else "is never closed"
        report.error(lone.span, f"this '{lone.text}' {fault}")
        marked[position] = lone._replace(kind="BAD")

    for position, lexeme in enumerate(lexemes):
        if lexeme.kind in ("OPEN", "OPEN_SQUARE"):
            unclosed.append(position)
        elif lexeme.kind == "CLOSE":
            opener = "(" if lexeme.text == ")" else "["
            if not any(lexemes[earlier].text == opener for earlier in unclosed[-2:]):
                reject(position)
                continue
            while lexemes[innermost := unclosed.pop()].text != opener:
                reject(innermost)
        while unclosed and (lexeme.kind == "BLOCK" or position == len(lexemes) - 1):
            reject(unclosed.pop())
    return marked


class _Layout:
    def __init__(self, report: Report) -> None:
        self.report = report
        self.out: list[Lexeme] = []
        self.stack = [_Context("top")]
        self.last = _NOTHING
        self.block = ""
        # `else if` is legal with an `end` each, and the likeliest cause where one is missing.
        self.else_if: Span | None = None

    def take(self, lexeme: Lexeme, following: Lexeme) -> None:
        context, kind = self.stack[-1], lexeme.kind
        if kind == "BROADCAST":
            context.broadcasting = True
        elif kind == "_NEWLINE":
            self._line_end(lexeme, following)
        elif kind == "SEPARATOR" and context.holds_statements:
            if lexeme.text == ";":
                self._end_statement(lexeme)
            else:
                self._emit(lexeme._replace(kind="_COMMA"))
        elif kind == "_COLON":
            self._colon(lexeme, following)
        elif kind == "name" and self.last.kind == "word" and not self.last.text:
            self.out.pop()
            self._emit(Lexeme("word", lexeme.text, (self.last.span[0], lexeme.span[1])))
        elif kind == "END" and not context.holds_statements:
            self._emit(lexeme._replace(kind="name"))
        else:
            self._between_operands(lexeme, following)
            self._nest(lexeme)

    def close_until(self, block: str) -> None:
        """Reports and supplies the `end`s that are missing before a block, or before the end of the text."""
        while len(self.stack) > 1 and not (block and self.stack[-1].block == "@model"):
            context = self.stack.pop()
            if context.holds_statements:
                if self.else_if and self.else_if > context.opener.span:
                    self.report.error(self.else_if, "an 'end' is missing; write 'elseif' as one word")
                else:
                    self.report.error(context.opener.span, f"this '{context.opener.text}' has no 'end'")
                for kind in ("_NEWLINE", "END", "_NEWLINE"):
                    self._insert(kind, "")

    def _emit(self, lexeme: Lexeme) -> None:
        self.out.append(lexeme)
        self.last = lexeme

    def _insert(self, kind: str, text: str) -> None:
        end = max(0, self.last.span[1])
        self._emit(Lexeme(kind, text, (end, end)))

    def _end_statement(self, lexeme: Lexeme) -> None:
        context = self.stack[-1]
        context.open_questions, context.broadcasting, context.in_condition = 0, False, False
        if context.kind == "top" or context.block == "@model":
            self.block = ""
        self._emit(lexeme._replace(kind="_NEWLINE"))

    def _line_end(self, lexeme: Lexeme, following: Lexeme) -> None:
        context = self.stack[-1]
        if context.holds_statements:
            # A line that ends in an operator goes on, unless what follows cannot be its operand.
            cut_short = following.kind in ("END", "BLOCK", "_ELSE", "_ELSEIF")
            if self.last.kind == "BLOCK" and following.kind == "BEGIN":
                return
            if self.last.kind in _ENDS_LINE or (cut_short and self.last.kind != "_NEWLINE"):
                self._end_statement(lexeme)
        elif context.kind == "array" and self.last.kind in _ENDS_OPERAND:
            another_row = following.kind not in ("SEPARATOR", "CLOSE", "_NEWLINE")
            if another_row:
                self._insert("SEPARATOR", ";")

    def _colon(self, lexeme: Lexeme, following: Lexeme) -> None:
        context = self.stack[-1]
        if self.last.kind in _ENDS_OPERAND and context.open_questions:
            context.open_questions -= 1
            self._emit(lexeme._replace(kind="_OTHERWISE"))
        elif self.last.kind in _ENDS_OPERAND:
            self._emit(lexeme)
        elif following.kind == "name" and following.span[0] == lexeme.span[1]:
            self._emit(Lexeme("word", "", lexeme.span))
        else:
            self._emit(lexeme._replace(kind="name") if context.kind == "index" else lexeme)

    def _between_operands(self, lexeme: Lexeme, following: Lexeme) -> None:
        """Inserts what is meant where one operand directly follows another."""
        context, last = self.stack[-1], self.last
        # A comprehension is left as it is, for the parser to refuse by name.
        if last.kind not in _ENDS_OPERAND or (context.kind == "array" and lexeme.text == "for"):
            return
        starts = lexeme.kind in _STARTS_OPERAND
        if last.span[1] == lexeme.span[0]:
            coefficient = last.kind == "number" and lexeme.kind in ("name", "OPEN")
            if coefficient or (last.text == ")" and last.kind == "CLOSE" and lexeme.kind == "name"):
                self._insert("POWER", "*")
        elif context.kind == "array":
            if starts or (lexeme.kind == "SIGN" and following.span[0] == lexeme.span[1]):
                self._insert("SEPARATOR", " ")
        elif starts and context.holds_statements:
            describes = last.kind == "text" and lexeme.kind == "name" and context.block == "@param"
            if context.in_condition or describes:
                self._end_statement(Lexeme("", "", (last.span[1], last.span[1])))
            elif self.block == "@covariates":
                self._insert("_COMMA", ",")

    def _nest(self, lexeme: Lexeme) -> None:
        context, kind = self.stack[-1], lexeme.kind
        if kind == "BLOCK" and self.last.kind == "_NEWLINE":
            self.close_until(lexeme.text)
        if kind == "BLOCK":
            self.block = lexeme.text
        elif kind == "BEGIN":
            self.stack.append(_Context("begin", lexeme, self.last.text if self.last.kind == "BLOCK" else ""))
        elif kind == "IF":
            same_line = "\n" not in self.report.source((self.last.span[1], lexeme.span[0]))
            if self.last.kind == "_ELSE" and same_line:
                self.else_if = (self.last.span[0], lexeme.span[1])
            self.stack.append(_Context("if", lexeme, in_condition=True))
        elif kind in ("OPEN", "OPEN_SQUARE"):
            square = "index" if self.last.kind in _ENDS_OPERAND else "array"
            self.stack.append(_Context("(" if kind == "OPEN" else square, broadcasting=context.broadcasting))
        elif kind == "CLOSE":
            while len(self.stack) > 1 and self.stack.pop().holds_statements:
                pass
        elif kind == "END" and len(self.stack) > 1:
            self.stack.pop()
        elif kind == "_ELSEIF":
            context.in_condition = True
        elif kind == "_THEN":
            context.open_questions += 1
        elif context.broadcasting and kind in ("TIMES", "POWER") and lexeme.text in "*/^":
            lexeme = lexeme._replace(text="." + lexeme.text)
        self._emit(lexeme)
