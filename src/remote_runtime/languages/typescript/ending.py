"""Finds a program's entry point, and makes its function return the result."""

from collections.abc import Iterator

from remote_runtime.languages.typescript.edits import Edits
from remote_runtime.languages.typescript.scopes import (
    ASSERTIONS,
    FUNCTION_DECLARATIONS,
    FUNCTION_EXPRESSIONS,
    Scopes,
    unwrap,
)
from remote_runtime.languages.typescript.syntax import Node

_DEFAULT = "$runtime$default"
_WRAPPERS = ASSERTIONS | {"parenthesized_expression"}


def return_result(root: Node, edits: Edits, scopes: Scopes, *, is_script: bool) -> str | None:
    """Return the name of the function that is called for the program, if there is one."""
    statements = [statement for statement in root.parts if not scopes.is_inert(statement)]
    default = _default_export(root, edits, scopes)
    if is_script:
        return None
    if default:
        edits.close(root.parts[-1].end, f";return $runtime.settle({default});")
        return default
    if not statements:
        return None
    last = statements[-1]
    node = unwrap(last)
    if node.kind in FUNCTION_DECLARATIONS and len(statements) == 1:
        edits.close(last.end, f";return $runtime.lone({edits.text(node['name'])});")
        return edits.text(node["name"])
    if node.kind == "expression_statement":
        value = node.children[0]
        call = "$runtime.settle" if _is_function(value) else "$runtime.last"
        edits.open(value.start, f"return {call}((")  # twice, since it may hold a comma
        edits.close(value.end, "))")
    elif _is_shorthand_object(node):
        edits.open(node.start, "return $runtime.last(")
        edits.close(node.end, ")")
    return None


def uncalled_functions(root: Node, edits: Edits, scopes: Scopes) -> Iterator[str]:
    for node in map(unwrap, root.parts):
        functions = [node] if node.kind in FUNCTION_DECLARATIONS else []
        if node.kind in ("lexical_declaration", "variable_declaration"):
            functions = [each for each in node.parts if _is_function(each.get("value") or each)]
        for function in functions:
            if not scopes.is_mentioned_outside(name := edits.text(function["name"]), function):
                yield name


def is_strict(root: Node, edits: Edits) -> bool:
    """Whether it is a module, or asks for strict mode."""
    code = [statement for statement in root.parts if statement.kind != "hash_bang_line"]
    if code and edits.text(code[0]).rstrip("; ") in ('"use strict"', "'use strict'"):
        return True
    return any(statement.kind in ("import_statement", "export_statement") for statement in code)


def _default_export(root: Node, edits: Edits, scopes: Scopes) -> str | None:
    """The name of the variable that holds the default export, if there is one."""
    found = None
    types = {
        edits.text(name)
        for statement in root.parts
        if scopes.is_type_only(statement) and (name := unwrap(statement).get("name"))
    } - set(scopes.names_in(root))
    for statement in root.parts:
        if statement.kind != "export_statement" or scopes.is_type_only(statement):
            continue
        for variable in _defaults_in(statement, edits, types):
            if found:
                raise edits.error(statement.start, "A program can have only one default export")
            found = variable
    return found


def _defaults_in(statement: Node, edits: Edits, types: set[str]) -> list[str]:
    if statement.find("'default'", "="):
        if declaration := statement.get("declaration"):
            return [edits.text(declaration["name"])]
        value = statement.parts[-1]
        if edits.text(value) in types:
            edits.replace(statement.start, statement.end, ";")
            return []
        edits.replace(statement.start, value.start, f"const {_DEFAULT} =")
        edits.terminate(value.end)
        return [_DEFAULT]
    clause = statement.find("export_clause")
    if clause is None or statement.find("'type'"):
        return []
    names = [
        edits.text(specifier["name"])
        for specifier in clause.parts
        if edits.text(specifier.children[-1]).strip("\"'") == "default"
        and not specifier.find("'type'")
    ]
    if names and statement.get("source"):
        raise edits.unsupported(statement, "a default export that comes from another module")
    return [name for name in names if name not in types]


def _is_function(node: Node) -> bool:
    while node.kind in _WRAPPERS:
        node = node.parts[0]
    return node.kind in FUNCTION_EXPRESSIONS


def _is_shorthand_object(node: Node) -> bool:
    """Whether a block is `{}` or `{a, b}`, which a REPL takes for an object."""
    if node.kind != "statement_block" or len(node.parts) > 1:
        return False
    kinds = ("expression_statement", "sequence_expression", "identifier", ",")
    return all(inner.kind in kinds for part in node.parts for inner in part.walk())
