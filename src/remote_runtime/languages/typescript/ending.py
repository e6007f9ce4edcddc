"""Makes the function return the program's result."""

from remote_runtime.languages.typescript.edits import Edits
from remote_runtime.languages.typescript.scopes import (
    FUNCTION_DECLARATIONS,
    FUNCTION_EXPRESSIONS,
    Scopes,
    unwrap,
)
from remote_runtime.languages.typescript.syntax import Node

_DEFAULT = "$runtime$default"
_WRAPPERS = ("parenthesized_expression", "as_expression", "satisfies_expression")


def return_result(root: Node, edits: Edits, scopes: Scopes) -> None:
    statements = [statement for statement in root.parts if not scopes.is_inert(statement)]
    if default := _default_export(root, edits, scopes):
        edits.close(root.parts[-1].end, f";return $runtime.settle({default});")
        return
    if not statements:
        return
    last, lone = statements[-1], len(statements) == 1
    node = unwrap(last)
    if node.kind in FUNCTION_DECLARATIONS and lone:
        edits.close(last.end, f";return $runtime.lone({edits.text(node['name'])});")
    elif node.kind == "expression_statement":
        value = node.children[0]
        call = "$runtime.settle" if lone and _is_function(value) else "$runtime.last"
        edits.open(value.start, f"return {call}((")  # twice, since it may hold a comma
        edits.close(value.end, "))")
    elif _is_shorthand_object(node):
        edits.open(node.start, "return (")
        edits.close(node.end, ")")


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
