"""Lexemes to statements, carrying on after a syntax error so that one run finds them all."""

from functools import cache
from pkgutil import get_data
from typing import Any

from lark import Lark, Token, UnexpectedToken
from lark.lexer import Lexer

from pkdsl.language.diagnostics import Problem, Report
from pkdsl.language.layout import lay_out
from pkdsl.language.scanner import LEAVES, Lexeme, scan
from pkdsl.language.syntax import DEEPEST, Node, TreeBuilder

LEADING_OPERATOR = "to continue a line, put the operator at the end of the line before"
_JULIA_ONLY = ("for", "while", "function", "let", "return", "using", "import", "local", "global")
_UNSUPPORTED_BLOCKS = {"@reactions": "; write the equations in @dynamics", "@emmodel": "; write it as @model"}


class _FedLexer(Lexer):
    """Stands in for lark's lexer: `parse` feeds the tokens itself."""

    def __init__(self, configuration: Any) -> None: ...

    def lex(self, lexer_state: Any, parser_state: Any) -> Any:
        return iter(())


@cache
def _parser() -> Lark:
    rules = (get_data("pkdsl.grammar", "model.lark") or b"").decode()
    builder: Any = TreeBuilder()
    return Lark(rules, start="body", parser="lalr", lexer=_FedLexer, transformer=builder)


def parse(report: Report, *, bracketed: bool = False) -> tuple[Node, ...]:
    """The statements of the report's text; none if it has errors. `bracketed` reads it as one tuple."""
    scanned = list(scan(report))
    if foreign := [block for block in scanned if block.kind == "BLOCK" and block.text in _UNSUPPORTED_BLOCKS]:
        # These have a syntax of their own, and complaints about it would only distract.
        report.errors.clear()
        for block in foreign:
            report.error(block.span, f"{block.text} is not supported{_UNSUPPORTED_BLOCKS[block.text]}")
        return ()
    end = len(report.text.rstrip())
    if bracketed:
        scanned = [Lexeme("OPEN", "(", (0, 0)), *scanned, Lexeme("CLOSE", ")", (end, end))]
    if report.full:
        return ()
    lexemes = [*lay_out(scanned, report), Lexeme("_NEWLINE", "", (end, end))]
    state = _parser().parse_interactive("").parser_state
    # Where the statement being read began, and the parser's stacks at that point.
    start, states, values = 0, list(state.state_stack), []
    position = 0
    while position < len(lexemes) and not report.full:
        lexeme = lexemes[position]
        try:
            token = Token("LEAF" if lexeme.kind in LEAVES else lexeme.kind, lexeme)
            state.feed_token(token)
        except (UnexpectedToken, Problem) as error:
            resume = _statement_end(lexemes, start, position)
            if not any(skipped.kind == "BAD" for skipped in lexemes[start:resume]):
                problem = error if isinstance(error, Problem) else _explain(lexemes[start : position + 1], report)
                report.error(problem.span or lexeme.span, problem.message)
            state.state_stack[:], state.value_stack[:] = states, values
            start = position = resume
            continue
        position += 1
        if lexeme.kind in ("_NEWLINE", "BEGIN", "_ELSE"):
            if len(state.state_stack) > 20 * DEEPEST:
                report.error(lexeme.span, f"this is nested more than {DEEPEST} levels deep")
                break
            start, states, values = position, list(state.state_stack), list(state.value_stack)
    if not report.errors:
        with report.guard((end, end)):
            try:
                return state.feed_token(Token("$END", ""), is_end=True).children
            except UnexpectedToken:
                report.error((end, end), "the text ends in the middle of a statement")
    return ()


def _statement_end(lexemes: list[Lexeme], start: int, fault: int) -> int:
    """Where to resume: after the faulty line and any `if` or `begin` that it opened."""
    depth = 0
    for position in range(start, len(lexemes)):
        kind = lexemes[position].kind
        if kind == "END" and depth == 0 and position > start and position >= fault:
            return position
        depth = max(0, depth + (kind in ("BEGIN", "IF")) - (kind == "END"))
        if kind == "_NEWLINE" and depth == 0 and position >= fault:
            return position + 1
    return len(lexemes)


def _explain(statement: list[Lexeme], report: Report) -> Problem:
    """Why the last of these lexemes cannot follow the others."""
    *earlier, found = statement
    for word in statement:
        if word.kind == "name" and word.text in _JULIA_ONLY:
            return Problem(f"'{word.text}' is not supported in a model", word.span)
    shown = f"unexpected '{report.source(found.span)[:40] or found.text}'"
    if not earlier:
        if found.kind == "END":
            return Problem("this 'end' closes nothing")
        if found.kind == "TIMES" and found.text == "%":
            return Problem(f"{shown}; start a comment with '#'")
        binary = found.kind in ("TIMES", "POWER", "AND", "OR", "COMPARE", "_THEN", "_COLON")
        return Problem(f"{shown}; {LEADING_OPERATOR}" if binary else shown)
    last = earlier[-1]
    kinds = [lexeme.kind for lexeme in earlier]
    if found.kind == "ASSIGN" and found.text == "=":
        return Problem(f"{shown}; compare with '=='")
    if last.kind in (*LEAVES, "CLOSE", "MARK", "END"):
        if "\n" in report.source((last.span[1], found.span[0])):
            return Problem("a ')', a comma or an operator is missing after this", last.span)
        if found.kind in (*LEAVES, "NOT"):
            spelt = {"and": "&&", "or": "||", "AND": "&&", "OR": "||"}.get(found.text)
            advice = f"write '{spelt}'" if spelt else "is an operator, a comma or a line break missing before it?"
            return Problem(f"{shown}; {advice}")
        if kinds.count("_THEN") > kinds.count("_OTHERWISE"):
            return Problem("this '?' has no ':'; write 'condition ? a : b'", earlier[kinds.index("_THEN")].span)
    elif found.kind in ("_NEWLINE", "END", "CLOSE", "SEPARATOR"):
        return Problem(f"a value is missing after '{last.text}'", last.span)
    return Problem("this statement is incomplete" if found.kind == "_NEWLINE" else shown)
