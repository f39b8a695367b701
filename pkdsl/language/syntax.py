"""The syntax tree, and the callbacks that build it from the grammar's rules."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from lark import Tree

from pkdsl.language.diagnostics import Problem, Span
from pkdsl.language.scanner import Lexeme

# The checker recurses over the tree, and must stay well inside Python's stack.
DEEPEST = 100


class Node(NamedTuple):
    """`kind` is a kind of leaf, or the name of a grammar rule.

    `text` is a leaf's value or the name of a block, function or keyword. `operators` lie between `children`.
    """

    kind: str
    span: Span
    text: str = ""
    children: tuple[Node, ...] = ()
    operators: tuple[str, ...] = ()
    depth: int = 1

    @property
    def operator(self) -> str:
        return self.operators[0] if self.operators else ""

    @property
    def members(self) -> tuple[Node, ...]:
        """The items of a tuple, or else the node alone."""
        return self.children if self.kind == "tuple" else (self,)


def walk(nodes: Iterable[Node]) -> Iterator[Node]:
    for node in nodes:
        yield node
        yield from walk(node.children)


def branches(conditional: Node) -> list[tuple[Node | None, Node]]:
    """The condition and body of each branch of an `if`. The condition of `else` is None."""
    return [(c.children[0], c.children[1]) if c.kind == "branch" else (None, c) for c in conditional.children]


def mentions(node: Node, name: str) -> bool:
    return any(part.kind == "name" and part.text == name for part in walk([node]))


def _node(kind: str, parts: Sequence[Any], text: str = "", children: Sequence[Node] | None = None) -> Node:
    """A node that spans `parts`, which are nodes and lark tokens that hold a lexeme."""
    items = [part if isinstance(part, Node) else part.value for part in parts]
    if children is None:
        children = [item for item in items if isinstance(item, Node)]
    operators = tuple(item.text for item in items if isinstance(item, Lexeme))
    span = (items[0].span[0], items[-1].span[1]) if items else (0, 0)
    depth = 1 + max((child.depth for child in children), default=0)
    if depth > DEEPEST:
        raise Problem(f"this is nested more than {DEEPEST} levels deep; give its parts names", span)
    return Node(kind, span, text, tuple(children), operators, depth)


def _arguments(items: list[Any]) -> list[Node]:
    """As in Julia, a bare name after `;` is short for `name = name`."""
    nodes: list[Node] = []
    named = False
    for item in items:
        if not isinstance(item, Node):
            named = named or item.value.text == ";"
        else:
            nodes.append(_node("keyword", [item, item], item.text) if named and item.kind == "name" else item)
    return nodes


class TreeBuilder:
    """Lark calls the method named after each rule. Rules without one become a plain node."""

    def __default__(self, rule: str, parts: list[Any], meta: None = None) -> Any:
        if rule.startswith("_"):
            return Tree(rule, parts)  # A repetition, which lark splices into its parent.
        return _node(str(rule), parts)

    def leaf(self, parts: list[Any]) -> Node:
        lexeme = parts[0].value
        return Node(lexeme.kind, lexeme.span, lexeme.text)

    def block(self, parts: list[Any]) -> Node:
        content = parts[1:]
        if content and content[0].kind == "begin":
            content = content[0].children[0].children
        return _node("block", parts[:1], parts[0].value.text[1:], content)

    def named_block(self, parts: list[Any]) -> Node:
        """Its first child is the name."""
        block, name, begin, body, _ = parts
        if block.value.text != "@joint":
            raise Problem(f"unexpected 'begin'; it must directly follow {block.value.text}", begin.value.span)
        return _node("block", [block], "joint", [self.leaf([name]), *body.children])

    def keyword(self, parts: list[Any]) -> Node:
        name, sign, _ = parts
        if name.kind not in ("name", "column") or sign.value.text != "=":
            raise Problem(f"unexpected '{sign.value.text}'; compare with '=='", sign.value.span)
        return _node("keyword", parts, name.text)

    def items(self, parts: list[Any]) -> Any:
        for before, part in zip([None, *parts], parts, strict=False):
            if not isinstance(part, Node) and not isinstance(before, Node) and part.value.text == ",":
                raise Problem("a value is missing before this ','", part.value.span)
        return parts

    def group(self, parts: list[Any]) -> Node:
        opener, items, closer = parts
        whole = _node("tuple", [opener, closer], children=_arguments(items))
        if len(items) == len(whole.children) == 1 and items[0].kind != "keyword":
            return items[0]._replace(span=whole.span)
        return whole

    def call(self, parts: list[Any]) -> Node:
        function, opener, items, closer = parts
        if function.kind != "name":
            raise Problem("unexpected '('; write '*' to multiply", opener.value.span)
        return _node("call", [function, closer], function.text, _arguments(items))

    def index(self, parts: list[Any]) -> Node:
        return _node("index", [parts[0], parts[3]], children=[parts[0], *_arguments(parts[2])])

    def array(self, parts: list[Any]) -> Node:
        opener, items, closer = parts
        separators = {item.value.text for item in items if not isinstance(item, Node)}
        whole = _node("vector", [opener, closer], children=[i for i in items if isinstance(i, Node)])
        if separators <= {","}:
            return whole
        if "," in separators:
            raise Problem("write a vector as [1, 2] and a matrix as [1 2; 3 4]; this mixes the two", whole.span)
        rows: list[list[Node]] = [[]]
        for item in items:
            if isinstance(item, Node):
                rows[-1].append(item)
            elif item.value.text == ";":
                rows.append([])
        return _node("matrix", [opener, closer], children=[_node("row", row) for row in rows if row])
