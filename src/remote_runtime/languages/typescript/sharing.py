"""In a session, makes a step's top-level declarations the session's, as `variables.js` explains."""

import json
from collections.abc import Iterable

from remote_runtime.languages.typescript.edits import Edits
from remote_runtime.languages.typescript.scopes import (
    FUNCTION_DECLARATIONS,
    Scopes,
    bound_by,
    unwrap,
)
from remote_runtime.languages.typescript.syntax import Node

_LOCAL_DECLARATIONS = frozenset(
    {"abstract_class_declaration", "class_declaration", "enum_declaration", "variable_declaration"}
)


def share_variables(root: Node, edits: Edits, scopes: Scopes) -> set[str]:
    """Return the names that are now globals, and so no longer the program's own."""
    hoisted = _hoistable_vars(root, edits, scopes)
    shared = set(hoisted)
    if hoisted:
        edits.close(0, f"$runtime.hoist({_as_list(hoisted)});")
    for statement in root.parts:
        node = unwrap(statement)
        if node.kind == "lexical_declaration":
            shared.update(_assign_globals(node, edits, scopes))
        elif node.kind == "variable_declaration" and hoisted:
            edits.replace(node.children[0].start, node.children[0].end, "0,")
        elif node.kind in _LOCAL_DECLARATIONS:
            names = map(edits.text, bound_by(node))
            edits.close(statement.end, f";$runtime.share({_as_list(names)});")
    return shared


def global_keyword(names: Iterable[str], *, is_constant: bool) -> str:
    """What stands for `const` or `let`. The declarators after it then read as assignments."""
    return f"$runtime.expect({_as_list(names)},{json.dumps(is_constant)}),"


def _hoistable_vars(root: Node, edits: Edits, scopes: Scopes) -> list[str]:
    """The names of the `var` statements, unless one of them is also declared in some other way."""
    plain, others = [], list(scopes.nested_vars)
    for node in map(unwrap, root.parts):
        if node.kind == "variable_declaration":
            plain.append(node)
        elif node.kind in FUNCTION_DECLARATIONS:
            others.append(node)
    names = dict.fromkeys(edits.text(name) for node in plain for name in bound_by(node))
    is_clash = any(edits.text(name) in names for node in others for name in bound_by(node))
    return [] if is_clash else list(names)


def _assign_globals(declaration: Node, edits: Edits, scopes: Scopes) -> list[str]:
    """Node can no longer see that this is a declaration, so its checks of one are made here."""
    keyword, names = declaration.children[0], []
    is_constant = edits.text(keyword) == "const"
    for name in bound_by(declaration):
        names.append(edits.text(name))
        if not scopes.is_first(name):
            raise edits.error(name.start, f"Identifier '{names[-1]}' has already been declared")
    for declarator in declaration.parts:
        if declarator.get("value") is None and is_constant:
            raise edits.error(declarator.start, "Missing initializer in const declaration")
        if declarator.get("value") is None:
            edits.close(declarator.end, " = undefined")
    edits.replace(keyword.start, keyword.end, global_keyword(names, is_constant=is_constant))
    return names


def _as_list(names: Iterable[str]) -> str:
    # Not `json.dumps`: an escape in a name means the same in a string.
    return "[" + ",".join(f'"{name}"' for name in names) + "]"
