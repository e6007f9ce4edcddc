"""Blanks out types, and adds semicolons or parentheses where the rest would parse differently."""

from itertools import pairwise

from remote_runtime.languages.typescript.classes import assign_parameter_properties
from remote_runtime.languages.typescript.containers import Containers
from remote_runtime.languages.typescript.edits import Edits
from remote_runtime.languages.typescript.scopes import (
    ASSERTIONS,
    NAMESPACES,
    STATEMENT_LISTS,
    TYPES,
    Scopes,
)
from remote_runtime.languages.typescript.syntax import Node

_MODIFIERS = frozenset({"accessibility_modifier", "override_modifier", "'readonly'"})
_SIGNATURES = frozenset({"abstract_method_signature", "index_signature", "method_signature"})
_LISTS = STATEMENT_LISTS | {"class_body"}
_TIGHTER_THAN_AS = frozenset({"**", "*", "/", "%", "+", "-", "<<", ">>", ">>>"})
_LOOSER_THAN_AS = frozenset({"==", "!=", "===", "!==", "&", "^", "|", "&&", "||", "??"})
_REFUSED = {
    "decorator": "decorators",
    "'accessor'": "`accessor` fields",
    "'using'": "`using` declarations",
    "html_comment": "HTML comments",
}


class Eraser:
    def __init__(self, edits: Edits, scopes: Scopes) -> None:
        self._edits = edits
        self._scopes = scopes
        self._containers = Containers(edits, scopes)
        self._removed: set[Node] = set()
        self._operand_starts: dict[Node, int] = {}

    def run(self, root: Node) -> None:
        lists = []
        for node in root.walk(lambda node: node not in self._removed):
            if node not in self._removed:
                self._visit(node)
            if node.kind in _LISTS and node not in self._removed:
                lists.append(node)
        for node in lists:
            self._add_semicolons(node)

    def _visit(self, node: Node) -> None:
        edits, kind = self._edits, node.kind
        if kind in _REFUSED:
            raise edits.unsupported(node, _REFUSED[kind])
        if not node.children:
            if kind == "hash_bang_line":
                edits.replace(node.start, node.end)
            elif node.named and edits.source.startswith(b"$runtime", node.start):
                self._check_name(node)
            elif kind == "<" and edits.source.startswith(b"<!--", node.start):
                edits.close(node.end, " ")  # In a script this would start a comment.
        elif kind in TYPES:
            if node.parent.kind == "parenthesized_expression":
                raise edits.error(node.start, "Invalid syntax: a type annotation on an expression")
            self._erase(node)
        elif kind in _SIGNATURES or self._scopes.is_type_only(node):
            self._erase(node, ";")
        else:
            self._visit_construct(node)

    def _visit_construct(self, node: Node) -> None:
        edits = self._edits
        match node.kind:
            case "as_expression" | "satisfies_expression":
                self._assertion(node)
            case "type_assertion":
                self._erase(node.children[0], "(")
                edits.close(node.end, ")")
            case "non_null_expression":
                self._erase(node.children[-1])
            case "arrow_function":
                self._arrow(node)
            case "required_parameter" | "optional_parameter" if node["pattern"].kind == "this":
                following = node.parent.children[2]
                self._erase(node)
                if following.kind == ",":
                    self._erase(following)
            case "public_field_definition" if node.find("'declare'", "'abstract'"):
                if node.find("decorator"):
                    raise edits.unsupported(node, "decorators")
                self._erase(node, ";")
            case (
                "required_parameter"
                | "optional_parameter"
                | "public_field_definition"
                | "method_definition"
                | "variable_declarator"
            ):
                for child in node.children:
                    if child.kind in _MODIFIERS or child.kind in ("?", "!"):
                        self._erase(child)
            case "abstract_class_declaration":
                self._abstract_class(node)
            case "class_body":
                assign_parameter_properties(node, edits)
                for child in node.children:
                    if child.kind == ",":
                        edits.replace(child.start, child.end, ";")
            case "meta_property" if node.children[0].kind == "'import'":
                edits.replace(node.start, node.end, "$runtime.meta")
            case "enum_declaration":
                self._containers.enum(node)
            case kind if kind in NAMESPACES:
                self._containers.namespace(node)
            case "import_statement" | "import_alias":
                self._module_statement(node)
                self._removed.add(node)
            case "export_statement":
                self._module_statement(node)
                if self._scopes.is_inert(node):
                    self._removed.add(node)
                elif declaration := node.get("declaration"):
                    self._drop_export(node, declaration)

    def _erase(self, node: Node, text: str = "") -> None:
        self._edits.erase(node.start, node.end, text)
        self._removed.add(node)

    def _check_name(self, node: Node) -> None:
        if node.kind not in ("property_identifier", "string_fragment"):
            raise self._edits.unsupported(node, "names that start with `$runtime`")

    def _module_statement(self, node: Node) -> None:
        owner = node.parent.parent if node.parent.kind == "export_statement" else node.parent
        if owner.kind == "program":
            return
        if owner.parent.kind not in NAMESPACES:
            raise self._edits.error(node.start, "`import` and `export` belong at the top level")
        if node.kind != "export_statement" or not node.get("declaration") or node.find("'default'"):
            raise self._edits.unsupported(node, "imports and export lists in a namespace")

    def _drop_export(self, node: Node, declaration: Node) -> None:
        if declaration.kind != "import_alias":
            self._edits.replace(node.start, declaration.start)

    def _abstract_class(self, node: Node) -> None:
        keyword = node.find("'abstract'")
        assert keyword is not None
        if b"\n" in self._edits.source[keyword.end : node["name"].start].partition(b"class")[0]:
            raise self._edits.unsupported(node, "a line break after `abstract`")
        self._erase(keyword)

    def _assertion(self, node: Node) -> None:
        operand, keyword, target = node.children[0], node.children[1], node.children[-1]
        self._edits.erase(keyword.start, node.end)
        self._removed.add(target)
        parent = node.parent
        if _is_cut_short(node):
            raise self._edits.unsupported(keyword, "an assertion that needs parentheses around it")
        if parent.kind != "binary_expression" or node.field != "left":
            return
        # `a + b as T * c` multiplies the sum.
        if parent["operator"].kind in _TIGHTER_THAN_AS:
            self._edits.open(self._operand_start(operand), "(")
            self._edits.close(node.end, ")")

    def _operand_start(self, operand: Node) -> int:
        """Where the left side of `as` starts: the grammar lets it reach over `&&` and the like."""
        path = [operand]
        while (node := path[-1]) not in self._operand_starts:
            if node.kind == "binary_expression":
                path.append(node["right" if node["operator"].kind in _LOOSER_THAN_AS else "left"])
            elif node.kind in ASSERTIONS:
                path.append(node.children[0])
            else:
                self._operand_starts[node] = node.start
        start = self._operand_starts[node]
        self._operand_starts.update(dict.fromkeys(path, start))
        return start

    def _arrow(self, node: Node) -> None:
        """Move the parentheses over types of many lines, where no line may break."""
        edits, parameters = self._edits, node.get("parameters")
        if parameters is None:
            return
        generics, result, arrow = (
            node.get("type_parameters"),
            node.get("return_type"),
            node.find("=>"),
        )
        if generics and b"\n" in edits.source[generics.start : parameters.start]:
            self._erase(generics, "(")
            edits.replace(parameters.start, parameters.start + 1)
        if result and arrow and b"\n" in edits.source[parameters.end : arrow.start]:
            edits.replace(parameters.end - 1, parameters.end)
            edits.open(arrow.start, ")")

    def _add_semicolons(self, node: Node) -> None:
        """Spell out an implied semicolon wherever the code on either side of it has changed."""
        edits = self._edits
        for first, second in pairwise(node.children):
            if not first.named or not second.named or edits.source[first.end - 1] == ord(";"):
                continue
            if edits.changes_end(first) or edits.changes_start(second):
                edits.terminate(first.end)


def _is_cut_short(assertion: Node) -> bool:
    """Whether what follows the type could only be more of it, and would be left to run as code."""
    node = assertion
    while node.parent.kind == "instantiation_expression":
        node = node.parent
    if node.parent.kind == "binary_expression" and node.field == "left":
        operator = node.parent["operator"].kind
        generic = assertion.children[-1].kind.endswith("type_identifier")
        return operator in ("|", "&") or (operator == "<" and generic)
    return node.field in ("object", "function")
