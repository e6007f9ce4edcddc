"""Turns static imports into loads that run before the rest, and drops those of types."""

import json
import re
from dataclasses import dataclass

from remote_runtime.languages.typescript.edits import Edits
from remote_runtime.languages.typescript.scopes import Scopes, unwrap
from remote_runtime.languages.typescript.sharing import global_keyword
from remote_runtime.languages.typescript.syntax import Node

_TYPE_EXPORT = re.compile(r"export\s+type\b")


@dataclass(frozen=True)
class _Binding:
    local: str
    exported: str | None
    """The export's name as a string literal, or None for the whole module."""


def load_imports(root: Node, edits: Edits, scopes: Scopes, *, as_globals: bool) -> list[str]:
    """Rewrite imports and export lists, and return the local names that they declare."""
    statements = [
        statement
        for statement in root.parts
        if unwrap(statement).kind in ("import_statement", "import_alias")
        or (unwrap(statement).kind == "export_statement" and scopes.is_inert(statement))
    ]
    if not statements:
        return []
    loader = _Loader(statements, edits, scopes, as_globals)
    first = next((part.start for part in root.parts if not scopes.is_inert(part)), root.end)
    hoisted = []
    for statement in statements:
        node = unwrap(statement)
        code = loader.translate(node)
        stays = node.kind == "import_alias" or node.find("import_require_clause")
        if statement.start > first and not stays:
            hoisted.append(code)
            code = ""
        edits.replace(statement.start, statement.end, code or ";")
    if hoisted:
        edits.close(first, ";" + "".join(hoisted))
    return loader.declared


class _Loader:
    def __init__(
        self, statements: list[Node], edits: Edits, scopes: Scopes, as_globals: bool
    ) -> None:
        self._edits = edits
        self._as_globals = as_globals
        self.declared: list[str] = []
        names = {
            edits.text(node)
            for statement in statements
            for node in statement.walk()
            if node.kind == "identifier"
        }
        self._values = scopes.used_as_values(names)
        for statement in reversed(statements):
            alias = unwrap(statement)
            if alias.kind == "import_alias" and edits.text(alias.parts[0]) in self._values:
                self._values.add(edits.text(alias.parts[1]).partition(".")[0].strip())
        # A name that is never mentioned is kept: a session's next run may be the one to use it.
        self._types = edits.words_in_types() - self._values

    def translate(self, node: Node) -> str:
        edits = self._edits
        if node.find("'typeof'"):
            raise edits.unsupported(node, "`import typeof`")
        if node.find("'type'") or _TYPE_EXPORT.match(edits.text(node)):
            return ""
        if node.kind == "import_alias":
            name, target = edits.text(node.parts[0]), node.parts[1]
            path = "".join(edits.text(part) for part in target.walk() if not part.children)
            return self._constant(name, path) if name in self._values else ""
        if clause := node.find("import_require_clause"):
            name, value = edits.text(clause.parts[0]), f"require({self._string(clause['source'])})"
            return "" if name in self._types else self._constant(name, value)
        if node.kind == "export_statement":
            listed = node.find("export_clause")
            only_types = listed and listed.parts and all(p.find("'type'") for p in listed.parts)
            return f"{self._load(node, [])};" if node.get("source") and not only_types else ""
        return self._import(node)

    def _import(self, node: Node) -> str:
        clause = node.find("import_clause")
        listed = self._bindings(clause) if clause else []
        kept = [binding for binding in listed if binding and binding.local not in self._types]
        if listed and not kept:
            return ""
        # An unused name may be a type, which the module has no export for.
        required = [b.exported for b in kept if b.exported and b.local in self._values]
        value, code = self._load(node, required), ""
        for binding in kept:
            if binding.exported is None:
                code, value = self._constant(binding.local, value), binding.local
        named = [binding for binding in kept if binding.exported]
        if not named:
            return code or f"{value};"
        keyword = self._keyword([binding.local for binding in named])
        pattern = ", ".join(f"{binding.exported}: {binding.local}" for binding in named)
        return f"{code}{keyword} {{{pattern}}} = {value};"

    def _bindings(self, clause: Node) -> list[_Binding | None]:
        """What the clause lists, with None for a name that is marked as a type."""
        text = self._edits.text
        bindings: list[_Binding | None] = []
        for part in clause.parts:
            if part.kind == "identifier":
                bindings.append(_Binding(text(part), '"default"'))
            elif part.kind == "namespace_import":
                bindings.append(_Binding(text(part.parts[0]), None))
            else:
                for specifier in part.parts:
                    name = specifier["name"]
                    binding = _Binding(text(specifier.get("alias") or name), self._string(name))
                    bindings.append(None if specifier.find("'type'") else binding)
        return bindings

    def _constant(self, name: str, value: str) -> str:
        return f"{self._keyword([name])} {name} = {value};"

    def _keyword(self, names: list[str]) -> str:
        if self._as_globals:
            return global_keyword(names, is_constant=True)
        self.declared += names
        return "const"

    def _load(self, node: Node, required: list[str]) -> str:
        attributes = "undefined"
        if clause := node.find("import_attribute"):
            pairs = []
            for pair in clause.parts[0].parts:
                if pair.kind != "pair" or pair["value"].kind != "string":
                    raise self._edits.error(pair.start, "An import attribute must be a string")
                pairs.append(f"{self._string(pair['key'])}: {self._string(pair['value'])}")
            attributes = f"{{{', '.join(pairs)}}}"
        specifier = self._string(node["source"])
        return f"await $runtime.load({specifier}, [{', '.join(required)}], {attributes})"

    def _string(self, node: Node) -> str:
        """A word or a string, as a string literal of one line."""
        text = self._edits.text(node)
        if node.kind == "string":
            return text.replace("\\\n", "")
        return json.dumps(text, ensure_ascii=False)
