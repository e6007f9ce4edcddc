"""Which statements exist when the program runs, and which names they declare and use."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator

from remote_runtime.languages.typescript.edits import Edits
from remote_runtime.languages.typescript.syntax import Node

FUNCTION_DECLARATIONS = frozenset({"function_declaration", "generator_function_declaration"})
FUNCTION_EXPRESSIONS = frozenset({"arrow_function", "function_expression", "generator_function"})
NAMESPACES = frozenset({"internal_module", "module"})
ASSERTIONS = frozenset({"as_expression", "satisfies_expression"})
STATEMENT_LISTS = frozenset({"program", "statement_block", "switch_case", "switch_default"})
TYPES = frozenset(
    {
        "asserts_annotation",
        "implements_clause",
        "type_annotation",
        "type_arguments",
        "type_parameters",
        "type_predicate_annotation",
    }
)

_TYPE_DECLARATIONS = frozenset(
    {"ambient_declaration", "function_signature", "interface_declaration", "type_alias_declaration"}
)
_NAMED = (
    FUNCTION_DECLARATIONS
    | NAMESPACES
    | {"abstract_class_declaration", "class_declaration", "enum_declaration"}
)
_FUNCTIONS = FUNCTION_DECLARATIONS | FUNCTION_EXPRESSIONS | {"method_definition"}
_VAR_SCOPES = _FUNCTIONS | NAMESPACES | {"class_static_block"}
_BLOCKS = frozenset(
    {"catch_clause", "for_in_statement", "for_statement", "statement_block", "switch_body"}
)
_WITHOUT_USES = frozenset(
    {
        "abstract_method_signature",
        "export_specifier",
        "import_alias",
        "import_statement",
        "index_signature",
        "method_signature",
    }
)


def unwrap(statement: Node) -> Node:
    """The declaration in a statement, without its `export`."""
    if statement.kind == "export_statement":
        return statement.get("declaration") or statement
    if statement.kind == "expression_statement" and statement.children[0].kind in NAMESPACES:
        return statement.children[0]
    return statement


def bound_by(declaration: Node) -> Iterator[Node]:
    """The identifiers that a declaration or a pattern binds."""
    pending = [declaration]
    while pending:
        node = pending.pop()
        if node.kind in ("identifier", "shorthand_property_identifier_pattern"):
            yield node
        elif node.kind in _NAMED:
            name = node["name"]
            while name.children:
                name = name.children[0]
            yield name
        elif node.kind == "pair_pattern":
            pending.append(node["value"])
        elif target := node.get("name") or node.get("pattern") or node.get("left"):
            pending.append(target)
        else:
            pending.extend(reversed(node.parts))


class Scopes:
    def __init__(self, root: Node, edits: Edits) -> None:
        self._edits = edits
        self._root = root
        self._empty_namespaces: set[Node] = set()
        self._names: defaultdict[Node, dict[str, Node]] = defaultdict(dict)
        self.nested_vars: list[Node] = []
        """The declarations in blocks whose names are hoisted to the top level."""
        self._uses: defaultdict[str, list[int]] = defaultdict(list)
        # Inner namespaces come first, as they decide whether the outer ones hold anything.
        for node in reversed([node for node in root.walk() if node.kind in NAMESPACES]):
            body = node.get("body")
            if body is None or all(map(self.is_inert, body.parts)):
                self._empty_namespaces.add(node)
        self._collect()

    def is_type_only(self, statement: Node) -> bool:
        node = unwrap(statement)
        return node.kind in _TYPE_DECLARATIONS or node in self._empty_namespaces

    def is_inert(self, statement: Node) -> bool:
        """Whether a statement does nothing where it stands."""
        node = unwrap(statement)
        if node.kind == "export_statement":
            return not (node.get("value") or node.find("="))
        inert = ("empty_statement", "hash_bang_line", "import_statement")
        return node.kind in inert or self.is_type_only(node)

    def names_in(self, scope: Node) -> list[str]:
        return list(self._names[scope])

    def is_first(self, name: Node) -> bool:
        """Whether this is the first declaration of the name in its scope."""
        scope = name.parent
        while scope.kind in ("nested_identifier", "member_expression"):
            scope = scope.parent
        while scope.kind not in _BLOCKS and scope is not self._root:
            scope = scope.parent
        return self._names[scope].get(self._edits.text(name)) is name

    def used_as_values(self, names: set[str]) -> set[str]:
        """Those of the top-level `names` that are used somewhere they are not shadowed."""
        shadows: defaultdict[str, list[tuple[int, int]]] = defaultdict(list)
        for scope, declared in self._names.items():
            if scope is not self._root:
                for name in declared:
                    shadows[name].append((scope.start, scope.end))
        return {name for name in names if _any_outside(self._uses[name], shadows[name])}

    def is_mentioned_outside(self, name: str, node: Node) -> bool:
        return any(not node.start <= offset < node.end for offset in self._uses[name])

    def _collect(self) -> None:
        pending = [(self._root, self._root, self._root)]
        while pending:
            node, block, function = pending.pop()
            kind = node.kind
            if kind in ("identifier", "shorthand_property_identifier"):
                self._uses[self._edits.text(node)].append(node.start)
            elif kind == "export_specifier" and self._edits.text(node.children[-1]) == "default":
                self._uses[self._edits.text(node["name"])].append(node.start)
            if not node.children or kind in TYPES or self._is_skipped(node):
                continue
            if kind in _NAMED or kind == "lexical_declaration":
                self._declare(block, node)
            elif kind == "variable_declaration":
                self._declare(function, node)
            elif kind == "formal_parameters":
                self._declare(node.parent, node)
            elif kind == "for_in_statement" and (keyword := node.get("kind")):
                self._declare(function if keyword.kind == "'var'" else node, node["left"])
            elif kind in ("catch_clause", "arrow_function") and node.get("parameter"):
                self._declare(node, node["parameter"])
            elif kind in FUNCTION_EXPRESSIONS and node.get("name"):
                self._declare(node, node["name"])
            block = node if kind in _BLOCKS else block
            function = node if kind in _VAR_SCOPES else function
            children = node.children
            if kind in ASSERTIONS:
                children = children[:1]
            pending.extend((child, block, function) for child in reversed(children) if child.named)

    def _is_skipped(self, node: Node) -> bool:
        return node.kind in _WITHOUT_USES or self.is_type_only(node)

    def _declare(self, scope: Node, declaration: Node) -> None:
        if scope is self._root and declaration.parent.kind not in ("program", "export_statement"):
            self.nested_vars.append(declaration)
        for name in bound_by(declaration):
            self._names[scope].setdefault(self._edits.text(name), name)


def _any_outside(offsets: list[int], spans: list[tuple[int, int]]) -> bool:
    outermost: list[tuple[int, int]] = []
    for start, end in sorted(spans, key=lambda span: (span[0], -span[1])):
        if not outermost or start >= outermost[-1][1]:
            outermost.append((start, end))
    for offset in offsets:
        index = bisect_right(outermost, offset, key=lambda span: span[0])
        if not index or offset >= outermost[index - 1][1]:
            return True
    return False
