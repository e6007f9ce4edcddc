"""Finds where tree-sitter read code otherwise than the official compiler, and steers it."""

import re
from itertools import pairwise

from remote_runtime.languages.typescript.edits import Edits
from remote_runtime.languages.typescript.syntax import Node, Reader

_MAX_OPEN_ANGLES = 8
_CONTINUES = frozenset({"(", "[", "`"})
_NEVER_IN_TYPES = frozenset({";", "&&", "||", "??", "==", "===", "!=", "!==", "+", "/"})
# Suffixes bind tighter than these, but the grammar applies `!` and `<T>(...)` to the whole.
_LOOSE = frozenset(
    {
        "await_expression",
        "binary_expression",
        "type_assertion",
        "unary_expression",
        "update_expression",
    }
)
_TYPE_END = re.compile(rb"""[\w$>)\]}"'`]""")
_NEVER_ALONE = frozenset({b"let", b"export", b"await", b"new"})
_MEMBER_PREFIXES = frozenset({b"static", b"get", b"set"})


class Corrector:
    """Changes the shadow source, one round for each parse."""

    def __init__(self, reader: Reader, edits: Edits, shadow: bytearray) -> None:
        self._reader = reader
        self._edits = edits
        self._shadow = shadow
        self._following: dict[int, Node] = {}
        self._guesses: set[int] = set()

    def correct(self, root: Node, *, failed: bool) -> bool:
        """Say whether the shadow changed, and so must be parsed again."""
        before = bytes(self._shadow)
        tokens = [node for node in root.walk() if not node.children and node.end > node.start]
        self._following = {token.end: following for token, following in pairwise(tokens)}
        if failed and self._separate_call_signatures(tokens):
            return True
        self._correct_tokens(tokens)
        statement_start = -1
        for node in root.walk():
            if node.kind == "expression_statement":
                statement_start = node.start
            elif node.kind == "export_statement" and (value := node.get("value")):
                statement_start = value.start if self._shadow[value.start] != ord("{") else -1
            elif node.named:
                self._correct_node(node, node.start == statement_start)
        return self._shadow != before

    def wrong_guess(self, root: Node) -> int | None:
        """The offset of a guessed separator that turned out not to be inside a type."""
        for node in root.walk() if self._guesses else ():
            guessed = node.kind == ";" and node.start in self._guesses
            if guessed and node.parent.kind not in ("object_type", "interface_body"):
                return node.start
        return None

    def _separate_call_signatures(self, tokens: list[Node]) -> bool:
        """In an object type, the grammar wants a semicolon before a line like `<T>(x: T): T`."""
        known = len(self._guesses)
        for token, following in pairwise(tokens):
            if following.kind != "<" or self._shadow[following.end] == ord(" "):
                continue
            if (
                _TYPE_END.match(self._shadow, token.end - 1)
                and token.kind != "=>"
                and self._ends_line(token)
            ):
                self._blank(token.end, following.start)
                self._shadow[token.end] = ord(";")
                self._guesses.add(token.end)
        return len(self._guesses) > known

    def _correct_node(self, node: Node, starts_statement: bool) -> None:
        match node.kind:
            case "non_null_expression" if node.children[0].kind in _LOOSE:
                self._erase(node.end - 1, node.end)
            case "type_arguments":
                self._correct_type_arguments(node)
            case "as_expression" | "satisfies_expression":
                self._split_if_continued(node)
            case "update_expression" if not node.children[-1].named:
                self._split_if_continued(node)
            case "lookup_type" | "array_type":
                self._split_if_continued(node.children[0])
            case "object" if starts_statement:
                self._split_if_continued(node)
            case "function_expression" | "generator_function" | "class" | "internal_module":
                if starts_statement and node.parent.end > node.end:
                    self._split_declaration(node)
            case "identifier" if self._bytes(node) in _NEVER_ALONE:
                self._join(node)
            case "public_field_definition":
                name = node.children[-1]
                if name.field == "name" and self._bytes(name) in _MEMBER_PREFIXES:
                    self._join(node)

    def _correct_type_arguments(self, node: Node) -> None:
        owner = node.parent
        following = self._following.get(node.end)
        if owner.kind == "call_expression":
            if owner.children[0].kind in _LOOSE:
                self._erase(node.start, node.end)
        elif following and owner.kind in ("instantiation_expression", "new_expression", "ERROR"):
            if following.kind == "`":
                self._erase(node.start, node.end)
            elif owner.kind != "ERROR" and (
                following.kind in ("+", "-")
                or (following.kind in ("[", "++", "--") and not self._ends_line(node))
            ):
                self._shadow[node.start] = ord("%")  # Comparisons, as in `f(a < b, c > -1)`.

    def _correct_tokens(self, tokens: list[Node]) -> None:
        # For each open bracket: whether it opens an arrow's body, and each `<` left open in it.
        brackets: list[tuple[bool, list[int]]] = [(False, [])]
        previous = ""
        for token in tokens:
            kind, angles = token.kind, brackets[-1][1]
            if kind in ("(", "[", "{", "${"):
                brackets.append((kind == "{" and previous == "=>", []))
            elif kind in (")", "]", "}"):
                if len(brackets) > 1 and brackets.pop()[0]:
                    self._split_if_continued(token)
            elif kind in _NEVER_IN_TYPES:
                angles.clear()
            elif token.parent.kind in ("binary_expression", "ERROR"):
                if kind in ("<", "<<"):
                    angles.append(token.start)
                    del angles[:-_MAX_OPEN_ANGLES]
                elif kind in (">", ">>", ">>>") and angles:
                    self._erase_if_type_arguments(angles, token)
            previous = kind

    def _erase_if_type_arguments(self, angles: list[int], closing: Node) -> None:
        following = self._following.get(closing.end)
        if following is None or following.kind in ("+", "-", "<", ">"):
            return
        if following.kind in ("(", "`") or self._ends_line(closing):
            for start in angles:
                if self._reader.accepts(b"let _: _" + self._shadow[start : closing.end] + b";"):
                    self._erase(start, closing.end)
                    angles.clear()
                    return

    def _split_declaration(self, node: Node) -> None:
        following = self._following.get(node.end)
        if following is None or following.kind == ";":
            return
        # A nameless function can only be an expression, unless it is the default export.
        if node.get("name") or self._ends_line(node):
            self._split(node, following)

    def _split_if_continued(self, node: Node) -> None:
        following = self._following.get(node.end)
        if following and following.kind in _CONTINUES and self._ends_line(node):
            self._split(node, following)

    def _split(self, node: Node, following: Node) -> None:
        if following.start > node.end:
            self._blank(node.end, following.start)
            self._shadow[node.end] = ord(";")
            self._edits.terminate(node.end)

    def _join(self, node: Node) -> None:
        following = self._following.get(node.end)
        if following and self._ends_line(node):
            self._blank(node.end, following.start)

    def _erase(self, start: int, end: int) -> None:
        self._blank(start, end)
        self._edits.erase(start, end)

    def _blank(self, start: int, end: int) -> None:
        self._shadow[start:end] = b" " * (end - start)

    def _ends_line(self, node: Node) -> bool:
        return b"\n" in self._shadow[node.end : self._following[node.end].start]

    def _bytes(self, node: Node) -> bytes:
        return bytes(self._shadow[node.start : node.end])
