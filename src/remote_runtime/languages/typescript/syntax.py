"""Runs tree-sitter within a time budget, and copies its tree into plain objects.

The copy has no comments, and knows each node's parent, which tree-sitter searches for from the
root each time. Trees can be as deep as the source is long, so nothing here recurses.
"""

import time
from collections.abc import Callable, Iterator, Sequence

import tree_sitter
import tree_sitter_typescript

from remote_runtime.languages.typescript.program import OutOfTimeError

_TYPESCRIPT = tree_sitter.Language(tree_sitter_typescript.language_typescript())
_TSX = tree_sitter.Language(tree_sitter_typescript.language_tsx())
_CHUNK_BYTES = 16  # only between chunks is the clock read, and can another thread run
_ATOMS = frozenset({"string", "regex"})


class Node:
    __slots__ = ("children", "end", "field", "kind", "named", "parent", "start")

    def __init__(self, node: tree_sitter.Node, field: str | None, parent: "Node | None") -> None:
        self.named = node.is_named
        # Keywords are quoted, because `class`, `string` and others also name kinds of node.
        kind = node.type
        self.kind: str = f"'{kind}'" if not self.named and kind[:1].isalpha() else kind
        self.start = node.start_byte
        self.end = node.end_byte
        self.field = field
        self.parent: Node = parent or self
        self.children: Sequence[Node] = ()

    def get(self, field: str) -> "Node | None":
        return next((child for child in self.children if child.field == field), None)

    def __getitem__(self, field: str) -> "Node":
        child = self.get(field)
        if child is None:
            raise KeyError(f"{self.kind} has no {field}")
        return child

    def find(self, *kinds: str) -> "Node | None":
        return next((child for child in self.children if child.kind in kinds), None)

    @property
    def parts(self) -> "list[Node]":
        """The children that are not punctuation or keywords."""
        return [child for child in self.children if child.named]

    def walk(self, enter: "Callable[[Node], bool] | None" = None) -> "Iterator[Node]":
        """This node and all below it in source order, going inside those that `enter` accepts."""
        pending = [self]
        while pending:
            node = pending.pop()
            yield node
            if node.children and (enter is None or enter(node)):
                pending.extend(reversed(node.children))


class Reader:
    """All the parses of one program, which share one budget."""

    def __init__(self, cpu_seconds: float) -> None:
        self._deadline = time.thread_time() + cpu_seconds

    def read(self, text: bytes, *, jsx: bool = False) -> tuple[Node, int | None]:
        """The tree, and the offset of its first error if it has one."""
        root = self._parse(text, _TSX if jsx else _TYPESCRIPT).root_node
        return _copy(root), _first_error(root)

    def accepts(self, text: bytes) -> bool:
        return not self._parse(text, _TYPESCRIPT).root_node.has_error

    def _parse(self, text: bytes, language: tree_sitter.Language) -> tree_sitter.Tree:
        stopped_at: int | None = None

        # Ending the input early also stops the lexer's rescans, which no progress callback sees.
        def chunk(offset: int, _point: object) -> bytes:
            nonlocal stopped_at
            if stopped_at is None and time.thread_time() > self._deadline:
                stopped_at = offset
            return text[offset : offset + _CHUNK_BYTES] if stopped_at is None else b""

        tree = tree_sitter.Parser(language).parse(chunk)
        if stopped_at is not None:
            line = text.count(b"\n", 0, stopped_at) + 1
            raise OutOfTimeError("The program takes too long to parse", line)
        return tree


def _copy(root: tree_sitter.Node) -> Node:
    top = Node(root, None, None)
    cursor = root.walk()
    if not cursor.goto_first_child():
        return top
    parent, siblings = top, list[Node]()
    above: list[list[Node]] = []
    while True:
        original = cursor.node
        assert original is not None
        node = Node(original, cursor.field_name, parent)
        if node.kind != "comment":
            siblings.append(node)
            if node.kind not in _ATOMS and cursor.goto_first_child():
                above.append(siblings)
                parent, siblings = node, []
                continue
        while not cursor.goto_next_sibling():
            parent.children = siblings
            if parent is top:
                return top
            if siblings:  # Leave out a trailing comment.
                parent.end = siblings[-1].end
            cursor.goto_parent()
            parent, siblings = parent.parent, above.pop()


def _first_error(root: tree_sitter.Node) -> int | None:
    if not root.has_error:
        return None
    node = root
    while child := next((child for child in node.children if child.has_error), None):
        node = child
    if node.is_error:
        # An error can swallow the sound statements before it.
        for child in node.children:
            if not child.type.endswith(("_statement", "_declaration", "comment")):
                return child.start_byte
    return node.start_byte
