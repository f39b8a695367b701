"""A model's statements, sorted by section, with those of the model file that a project names."""

from collections.abc import Callable
from pathlib import Path

from pkdsl.errors import OptionError
from pkdsl.language.diagnostics import Problem, Span
from pkdsl.language.syntax import Node, walk
from pkdsl.mlxtran.columns import file_name
from pkdsl.mlxtran.fields import members, name_of, refusal, sides
from pkdsl.mlxtran.library import PREFIX, library_model
from pkdsl.mlxtran.parser import Statement, parse
from pkdsl.mlxtran.sources import Sources

type ReadText = Callable[[Path], str]

# Each place that can be translated, and the key under which its statements are kept.
_PLACES = {
    **{("DATAFILE", section, ""): section for section in ("FILEINFO", "CONTENT", "SETTINGS")},
    **{(part, "", ""): part for part in ("DATAFILE", "FIT", "PARAMETER")},
    **{
        ("MODEL", section, block): f"{section} {block}".strip()
        for section in ("COVARIATE", "INDIVIDUAL", "LONGITUDINAL")
        for block in ("", "EQUATION", "DEFINITION")
    },
    ("MODEL", "LONGITUDINAL", "PK"): "LONGITUDINAL EQUATION",
    ("MODEL", "LONGITUDINAL", "OUTPUT"): "OUTPUT",
}
_ADVICE = {
    "POPULATION": "import without it, then add the priors to @param",
    "FILTER": "import without it, then add a `where` line to @data",
    "DATA_FORMATTING": "export the formatted table from Monolix, and base the project on that",
    "INPUT": "save the model with Monolix 2016 or later",
}


class Sections:
    def __init__(self, name: str, read_text: ReadText) -> None:
        self.report = Sources(name)
        self.description: list[str] = []
        self._statements: dict[str, list[Statement]] = {key: [] for key in _PLACES.values()}
        if name.startswith(PREFIX):
            span = (0, self.report.add(name, name)[1] - 1)
            with self.report.guard(span):
                self._add(library_model(name, span), name)
            return
        self._add(read_text(Path(name)), name)
        for node in self.values("LONGITUDINAL", "file")[:1]:
            with self.report.guard(node.span):
                self._add_model(file_name(node), node.span, Path(name).parent, read_text)
        for node in self.values("LONGITUDINAL", "file")[1:]:
            self.report.error(node.span, "a project names one model file, and that file names no other")

    def _add_model(self, name: str, span: Span, folder: Path, read_text: ReadText) -> None:
        if name.startswith(PREFIX):
            self._add(library_model(name, span), name)
            return
        if not name.isprintable():
            raise Problem("this is not a file's name")
        path = folder / name.replace("\\", "/")
        try:
            self._add(read_text(path), str(path))
        except OptionError as error:
            raise Problem(str(error)) from None

    def _add(self, text: str, name: str) -> None:
        document = parse(self.report, self.report.add(text, name))
        self.description += document.description
        for block in document.blocks:
            if block.path in _PLACES:
                self._statements[_PLACES[block.path]] += block.statements
            elif block.statements:
                heading = self.report.source(block.span)
                if block.path == ("MODEL", "", ""):
                    self.report.error(block.statements[0].node.span, "a model begins with [LONGITUDINAL]")
                    continue
                advice = next((_ADVICE[word] for word in block.path if word in _ADVICE), "")
                place = " ".join(word for word in block.path if word not in ("", "MODEL", "DATAFILE"))
                self.report.error(block.span, refusal(f"the section {place or heading}", advice=advice).message)

    def __getitem__(self, key: str) -> list[Statement]:
        return self._statements[key]

    def values(self, key: str, name: str) -> list[Node]:
        """What is assigned to `name` in a section."""
        nodes = (statement.node for statement in self[key] if statement.node.kind == "assignment")
        return [node.children[1] for node in nodes if node.children[0].text == name]

    def listed(self, key: str, name: str) -> dict[str, Span]:
        """The names in lines such as `input = {a, b}`."""
        found: dict[str, Span] = {}
        for value in self.values(key, name):
            for node in members(value):
                with self.report.guard(node.span):
                    found.setdefault(name_of(node), node.span)
        return found

    def each(self, key: str, read: Callable[[str, Node], object], *, but: tuple[str, ...] = ()) -> None:
        """Hands each `name = value` of a section to `read`, and records its mistakes."""
        for statement in self[key]:
            with self.report.guard(statement.node.span):
                name, value = sides(statement.node)
                if name not in but:
                    read(name, value)

    def assigned(self, *keys: str) -> set[str]:
        nodes = walk(statement.node for key in keys for statement in self[key])
        return {node.children[0].text for node in nodes if node.kind == "assignment"}

    def names(self) -> set[str]:
        nodes = (statement.node for statements in self._statements.values() for statement in statements)
        names = {node.text for node in walk(nodes) if node.kind == "name"}
        return names | {name.removeprefix("ddt_") for name in names}
