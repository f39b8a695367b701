"""Edits a model's text in place, so that its comments and layout stay."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from pkdsl.language import check_text
from pkdsl.language.diagnostics import Report, Span
from pkdsl.language.model import CheckedModel, Parameter
from pkdsl.language.parameters import declared_name
from pkdsl.language.parser import parse
from pkdsl.language.syntax import Node, walk

type Edit = tuple[Span, str]
_DEFINING = ("const", "param", "covariates", "random", "pre", "vars", "init", "dynamics", "derived")
_GONE = "\0"  # marks where something was taken out, until the lines are tidied


def edited(text: str, edits: Iterable[Edit]) -> str:
    for (start, stop), new in sorted(edits, reverse=True):
        text = text[:start] + new + text[stop:]
    return text


@dataclass(frozen=True, eq=False)
class Source:
    """A model's text, with what `--set` and `--data` add to it."""

    text: str
    constants: Mapping[str, float]
    data: Sequence[str]

    def __post_init__(self) -> None:
        object.__setattr__(self, "text", Report(self.text, "").text)  # with the line ends that spans count

    @cached_property
    def blocks(self) -> list[Node]:
        return [node for node in walk(parse(Report(self.text, ""))) if node.kind == "block" and node.text != "model"]

    @cached_property
    def names(self) -> set[str]:
        return {node.text for node in walk(self.blocks) if node.kind in ("name", "call")}

    def of(self, node: Node) -> str:
        return self.text[slice(*node.span)]

    def check(self, text: str | None = None) -> CheckedModel:
        return check_text(text or self.text, constants=self.constants, data=self.data)

    def with_edits(self, edits: Iterable[Edit]) -> Source:
        return replace(self, text=edited(self.text, edits))

    def statements(self, name: str) -> list[tuple[Node, Node]]:
        """Of the blocks of that name, each with its block."""
        return [(block, statement) for block in self.blocks if block.text == name for statement in block.children]

    def is_one_line(self, block: Node) -> bool:
        return not re.match(r"(\s|#.*)*begin\b", self.text[block.span[1] :])

    def _indent(self, position: int) -> str:
        line = self.text[self.text.rfind("\n", 0, position) + 1 : position]
        return line[: len(line) - len(line.lstrip())]

    def _beside(self, block: Node, statement: Node, lines: Sequence[str]) -> str:
        """The lines as they stand in that statement's place: in its block, or in one like it."""
        if not self.is_one_line(block):
            return ("\n" + self._indent(statement.span[0])).join(lines)
        return self.block_text(block.text, lines, block)

    def block_text(self, name: str, lines: Sequence[str], beside: Node) -> str:
        parts = [f"@{name} {lines[0]}"] if len(lines) == 1 else [f"@{name} begin", *(f"    {x}" for x in lines), "end"]
        return ("\n" + self._indent(beside.span[0])).join(parts)

    def after(self, block: Node, statement: Node, lines: Sequence[str]) -> Edit:
        end = statement.span[1]
        end += len(rest[0]) if (rest := re.match(r"[ \t]*#(?!=).*", self.text[end:])) else 0
        start = (block if self.is_one_line(block) else statement).span[0]
        return (end, end), f"\n{self._indent(start)}{self._beside(block, statement, lines)}"

    def before(self, block: Node, statement: Node, lines: Sequence[str]) -> Edit:
        start = (block if self.is_one_line(block) else statement).span[0]
        return (start, start), f"{self._beside(block, statement, lines)}\n{self._indent(start)}"

    def before_block(self, block: Node, name: str, lines: Sequence[str]) -> Edit:
        return (block.span[0], block.span[0]), f"{self.block_text(name, lines, block)}\n{self._indent(block.span[0])}"


def _targets(block: Node, statement: Node) -> list[Node]:
    """The names that a statement defines."""
    if block.text == "param":
        return [name] if (name := declared_name(statement)) else []
    if block.text == "covariates":
        return [member for member in statement.members if member.kind == "name"]
    sides = [node.children[0] for node in walk([statement]) if node.kind == "assignment"]
    return [node for node in walk(sides) if node.kind == "name"] if block.text in _DEFINING else []


def read_names(source: Source) -> set[str]:
    """Those that some statement reads, other than one that defines them."""
    names = set()
    for block in source.blocks:
        for statement in block.children:
            own = {target.text for target in _targets(block, statement)}
            names |= {node.text for node in walk([statement]) if node.kind in ("name", "call")} - own
    return names


def _removals(source: Source, dead: Collection[str]) -> Iterator[Edit]:
    for block in source.blocks:
        for previous, statement in zip((None, *block.children), block.children, strict=False):
            targets = _targets(block, statement)
            if targets and all(target.text in dead for target in targets):
                yield (block.span[0] if source.is_one_line(block) else statement.span[0], statement.span[1]), _GONE
                yield from [(previous.span, _GONE)] if previous and previous.kind == "text" else []
            elif block.text == "covariates" and any(target.text in dead for target in targets):
                separator = ", " if "," in source.of(statement) else " "
                yield statement.span, separator.join(target.text for target in targets if target.text not in dead)


def _tidied(text: str) -> str:
    """Without the semicolons, lines and blocks that removals have left empty. Their comments stay."""
    text = re.sub(rf"{_GONE}[ \t]*;[ \t]*|;[ \t]*{_GONE}", _GONE, text)
    text = re.sub(rf"@\w+\s+begin\s*{_GONE}[\s{_GONE}]*end\b", _GONE, text)
    text = re.sub(rf"^[ \t]*{_GONE}[ \t{_GONE}]*(\n|\Z)", "", text, flags=re.M)
    return re.sub(rf"{_GONE}[ \t]*(?=#)(?<=[ \t]{_GONE})|{_GONE}", "", re.sub(rf"(?<=\s){_GONE}[ \t]+", "", text))


def pruned(source: Source, were_read: set[str], kept: Collection[str]) -> tuple[Source, list[str]]:
    """Without the definitions that were read once and no longer are, nor those that only they read; and their names."""
    removed: list[str] = []
    while edits := list(_removals(source, were_read - read_names(source) - {*kept})):
        new = replace(source, text=_tidied(edited(source.text, edits)))
        removed += sorted(_defined(source) - _defined(new))
        source = new
    constants = {name: value for name, value in source.constants.items() if name not in removed}
    return replace(source, constants=constants), removed


def _defined(source: Source) -> set[str]:
    return {target.text for block in source.blocks for own in block.children for target in _targets(block, own)}


def new_starts(source: Source, values: Mapping[str, float]) -> Iterator[Edit]:
    """For those of these parameters that are a `RealDomain`."""
    for _, statement in source.statements("param"):
        name = declared_name(statement)
        if name and name.text in values and (domain := statement.children[-1]).text == "RealDomain":
            start, close = f"{values[name.text]:.4g}", source.text.rindex(")", 0, domain.span[1])
            if not (inits := [own for own in domain.children if own.text == "init"]):
                end = domain.children[-1].span[1] if domain.children else close
                yield (end, end), ", " * bool(domain.children) + f"init = {start}"
            else:
                yield inits[0].children[-1].span, start


def _smaller_domain(matrix: Parameter, kept: list[int]) -> str:
    init, name = dict(zip(matrix.elements, matrix.init, strict=True)), matrix.name
    rows = [[f"{init.get(f'{name}[{max(i, j)},{min(i, j)}]', 0):.12g}" for j in kept] for i in kept]
    flags = [str(not matrix.is_free(f"{name}[{i},{i}]")).lower() for i in kept]
    fixed = "" if "true" not in flags else f"; fixed = {'true' if 'false' not in flags else f'[{chr(44).join(flags)}]'}"
    if matrix.kind == "psd" and len(kept) > 1:
        return f"PSDDomain([{'; '.join(map(' '.join, rows))}]{fixed})"
    return f"PDiagDomain([{', '.join(row[k] for k, row in enumerate(rows))}]{fixed})"


def without_effects(source: Source, model: CheckedModel, dead: Collection[str]) -> tuple[Source, dict[str, str]]:
    """Takes elements out of `η ~ MvNormal(Ω)` and out of Ω. Gives each new element of such an Ω its old name."""
    edits, old_names = [], {}
    for _, statement in source.statements("random"):
        block = next((b for b in model.random if statement.children and b.name == statement.children[0].text), None)
        kept = [k for k, element in enumerate(block.elements, 1) if element not in dead] if block else []
        if block is None or len(kept) in (0, len(block.elements)):
            continue
        used = {node.text for node in walk([statement])}
        matrices = [p for p in model.parameters if p.name in used and p.kind in ("diagonal", "psd") and not p.prior]
        for matrix in matrices:
            (declaration,) = (
                s for b, s in source.statements("param") if any(t.text == matrix.name for t in _targets(b, s))
            )
            edits.append((declaration.children[-1].span, _smaller_domain(matrix, kept)))
            places = list(enumerate(kept, 1))
            old_names |= {f"{matrix.name}[{i},{j}]": f"{matrix.name}[{a},{b}]" for i, a in places for j, b in places}
        for node in walk(source.blocks) if matrices else ():
            if node.kind == "index" and node.children[0].text == block.name:
                numbers = [part for part in walk(node.children[1:]) if part.text.isdecimal() and int(part.text) in kept]
                edits += [(number.span, str(kept.index(int(number.text)) + 1)) for number in numbers]
    return source.with_edits(edits), old_names
