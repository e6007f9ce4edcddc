"""Finds where tree-sitter parsed code differently from the official compiler, and corrects that.

The corrections are made in the *shadow*, a copy of the source that is only parsed: see `parsing`.
"""

import re
from itertools import pairwise

from remote_runtime.languages.typescript.edits import Edits
from remote_runtime.languages.typescript.scopes import ASSERTIONS
from remote_runtime.languages.typescript.syntax import Node, Reader

_MAX_OPEN_ANGLES = 8
_CONTINUES = frozenset({"(", "[", "`"})
_NEVER_IN_TYPES = frozenset({";", "&&", "||", "??", "==", "===", "!=", "!==", "+", "/"})
# Suffixes bind tighter than these, but the grammar applies `!` and `<T>(...)` to the whole.
_LOOSE_BINDING = frozenset(
    {
        "await_expression",
        "binary_expression",
        "type_assertion",
        "unary_expression",
        "update_expression",
    }
)
_TYPE_END = re.compile(rb"""[\w$)\]}"'`]|(?<!=)>""")
_BARE_NEWLINE = re.compile(rb"(?<!\\)\n")
_NEVER_ALONE = frozenset({b"let", b"export", b"await", b"new"})
_MEMBER_PREFIXES = frozenset({b"static", b"get", b"set"})

# Spaces and comments. The bounds keep a search linear where comments are never closed.
_SPACE_OR_COMMENTS = rb"(?:\s*+(?://.{0,200}+\n|/\*(?s:.{0,200}?)\*/)){0,4}+\s*+"
WORD_START = rb"(?<![\w$\\\x80-\xff])"
_NAME = (
    rb"(?:any|number|boolean|string|symbol|object|unknown|never|undefined"
    rb"|unique|keyof|infer|readonly|asserts|abstract|await|yield)(?![\w$])"
)
_LABEL = rb"(?:void|null|true|false|new|typeof|function|import|const)"
_COLON = _SPACE_OR_COMMENTS + rb"\??\s*+:"
# Where the grammar takes the name of a parameter or of a tuple's member for a keyword. Each of
# these words means the same to us as any other name, wherever else the pattern finds it.
_KEYWORD_AS_NAME = re.compile(
    b"|".join(
        (
            WORD_START + rb"(?=" + _NAME + _SPACE_OR_COMMENTS + rb"(?:[,:?)\]]|is\s++[\w${]))",
            WORD_START + rb"(?=" + _LABEL + _COLON + rb")",
            rb"(?<=[\[,.]) *+(?=this" + _COLON + rb")",
            rb"\basserts ++(?=" + _NAME + rb")",
        )
    )
)
_UNIQUE_SYMBOL = re.compile(rb"\bunique(?=[ \t]++symbol\b)")
_LONE_PATTERN = re.compile(
    rb"\(\s*+\{(?:[\w$]++\s*+(?::|(?=[,}\]]))|[\s,{}\[\]])*+\)(?=" + _SPACE_OR_COMMENTS + rb"=>)"
)
_KEY = re.compile(rb"(?<![\w$])[\w$]++\s*+:")
_BRACES_TO_BRACKETS = bytes.maketrans(b"{}", b"[]")


def plain_parameters(text: bytes) -> bytes:
    """Respell, at the same length, the parameters that the grammar would read as types.

    `(any) => void` becomes `(_ny) => void`, and `({a: b}) => void` becomes `([   b]) => void`.
    """
    text = _LONE_PATTERN.sub(
        lambda found: _KEY.sub(_spaces, found[0]).translate(_BRACES_TO_BRACKETS), text
    )
    text = _UNIQUE_SYMBOL.sub(_spaces, text)  # since it needs `symbol` to stay as it is
    plain = bytearray(text)
    for found in _KEYWORD_AS_NAME.finditer(text):
        plain[found.end()] = ord("_")
    return bytes(plain)


def _spaces(found: re.Match[bytes]) -> bytes:
    return b" " * len(found[0])


class Corrector:
    """Changes the shadow source, one round for each parse."""

    def __init__(self, reader: Reader, edits: Edits, shadow: bytearray) -> None:
        self._reader = reader
        self._edits = edits
        self._shadow = shadow
        self._following: dict[int, Node] = {}
        self._guessed_semicolons: set[int] = set()

    def correct(self, root: Node, *, failed: bool) -> bool:
        """Say whether the shadow changed, and so must be parsed again."""
        before = bytes(self._shadow)
        tokens = [node for node in root.walk() if not node.children and node.end > node.start]
        self._following = {token.end: following for token, following in pairwise(tokens)}
        if failed and self._separate_call_signatures(tokens):
            return True
        for node in root.walk():
            if node.kind in ASSERTIONS:
                self._extend_type(node)
        if self._shadow != before:
            return True  # The rest of a type was read as code, and would be corrected as code.
        self._correct_tokens(tokens)
        statement_start = -1
        for node in root.walk():
            if node.kind == "expression_statement":
                statement_start = node.start
            elif node.kind == "export_statement" and (value := node.get("value")):
                statement_start = value.start if self._shadow[value.start] != ord("{") else -1
            elif node.named:
                self._correct_node(node, node.start == statement_start, failed)
        return self._shadow != before

    def wrong_guess(self, root: Node) -> int | None:
        """The offset of a guessed separator that turned out not to be inside a type."""
        for node in root.walk() if self._guessed_semicolons else ():
            guessed = node.kind == ";" and node.start in self._guessed_semicolons
            if guessed and node.parent.kind not in ("object_type", "interface_body"):
                return node.start
        return None

    def _separate_call_signatures(self, tokens: list[Node]) -> bool:
        """In an object type, the grammar wants a semicolon before a line like `<T>(x: T): T`."""
        known = len(self._guessed_semicolons)
        for token, following in pairwise(tokens):
            if following.kind != "<" or self._shadow.startswith(b" ", following.end):
                continue
            if _TYPE_END.match(self._shadow, token.end - 1) and self._ends_line(token):
                self._blank(token.end, following.start)
                self._shadow[token.end] = ord(";")
                self._guessed_semicolons.add(token.end)
        return len(self._guessed_semicolons) > known

    def _correct_node(self, node: Node, starts_statement: bool, failed: bool) -> None:
        match node.kind:
            case "non_null_expression" if node.children[0].kind in _LOOSE_BINDING:
                if self._shadow[node.children[0].end - 1] != ord(">"):  # as in `a < b > !c`
                    self._erase(node.end - 1, node.end)
            case "string" if not failed and _BARE_NEWLINE.search(
                self._shadow, node.start, node.end
            ):
                raise self._edits.error(node.start, "Invalid syntax: a string is not closed")
            case "type_arguments":
                self._correct_type_arguments(node)
            case "as_expression" | "satisfies_expression":
                self._split_if_continued(node)
            case "parenthesized_expression" if annotation := node.get("type"):
                self._force_parameters(node, annotation)
            case "parenthesized_type":
                self._force_function_type(node)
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
                name, following = node.children[-1], self._following.get(node.end)
                is_method = following is not None and following.kind == "("
                if name.field == "name" and (is_method or self._bytes(name) in _MEMBER_PREFIXES):
                    self._join(node)

    def _extend_type(self, assertion: Node) -> None:
        """Simplify the types in `x as A.B.C` and `x as A<B>[C]`, which are cut short."""
        target, following = assertion.children[-1], self._following.get(assertion.end)
        if following and following.kind == "<" and following.parent.kind == "type_arguments":
            self._erase(following.start, following.parent.end)
        if following is None or following.kind != ".":
            return
        while target.children and target.kind != "nested_type_identifier":
            target = target.children[-1]
        if target.children:
            self._shadow[target.start : target.end] = b"_" * (target.end - target.start)

    def _force_parameters(self, group: Node, annotation: Node) -> None:
        """In `a ? (x: T): U => b : c`, write `(x?)`, which can only start an arrow function."""
        following = self._following.get(group.end)
        if following and following.kind == ":":
            self._erase(annotation.start, annotation.end)
            self._shadow[annotation.start] = ord("?")

    def _force_function_type(self, group: Node) -> None:
        """In `(a): (b) => C => d`, write `()`, since the result's type is `(b) => C`."""
        arrow = self._following.get(group.end)
        if arrow is None or arrow.kind != "=>" or arrow.parent.kind != "arrow_function":
            return
        body = arrow.parent.children[-1]
        while body.kind == "arrow_function" and not body.get("return_type"):
            if body.children[0].field == "parameter":
                if self._is_type(self._bytes(group) + b"=>_"):
                    self._blank(group.start + 1, group.end - 1)
                return
            body = body.children[-1]

    def _keep_logical_operators(self, arguments: Node) -> bool:
        """In `a < b[0] && c > (d)` the grammar sees a type with two `&`. Write `??` for them."""
        call = arguments.parent.get("arguments")
        if call and call.kind == "arguments" and not call.parts:
            return False  # `> ()` ends no comparison.
        starts = [
            token.start
            for token in arguments.walk()
            if token.kind in ("&", "|") and self._shadow.startswith((b"&&", b"||"), token.start)
        ]
        for start in starts:
            self._shadow[start : start + 2] = b"??"
        return bool(starts)

    def _correct_type_arguments(self, node: Node) -> None:
        owner = node.parent
        following = self._following.get(node.end)
        if owner.kind.endswith("_expression") and self._keep_logical_operators(node):
            return
        if owner.kind == "call_expression":
            if owner.children[0].kind in _LOOSE_BINDING:
                self._erase(node.start, node.end)
        elif following and owner.kind in ("instantiation_expression", "new_expression", "ERROR"):
            if following.kind == "`":
                self._erase(node.start, node.end)
            elif owner.kind != "ERROR" and (
                following.kind in ("+", "-", "<", ">")
                or self._shadow.startswith((b">>", b">="), node.end - 1)
                or (following.kind in ("[", "++", "--", "!") and not self._ends_line(node))
            ):
                self._shadow[node.start] = ord("%")  # Comparisons, as in `i < a[0] >> 1`.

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
                if self._is_type(b"_" + self._shadow[start : closing.end]):
                    self._erase(start, closing.end)
                    angles.clear()
                    return

    def _is_type(self, text: bytes) -> bool:
        text = text.replace(b"&&", b"??").replace(b"||", b"??")
        return self._reader.accepts(b"let _: " + plain_parameters(text) + b";")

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
            # Last in the gap, so that the statement does not seem to end inside a comment.
            self._shadow[following.start - 1] = ord(";")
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
