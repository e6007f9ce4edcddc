"""Enums and namespaces: each becomes an object, and a function that fills it in place."""

import json
from collections import defaultdict

from remote_runtime.languages.typescript.edits import Edits
from remote_runtime.languages.typescript.scopes import STATEMENT_LISTS, Scopes, bound_by, unwrap
from remote_runtime.languages.typescript.syntax import Node

# Sets a member, by default to one more than the last, and maps a number back to its name.
_MEMBER_SETTER = (
    "((object, last) => (key, ...given) => {"
    " object[key] = last = given.length ? given[0] : last + 1;"
    ' if (typeof last !== "string") object[last] = key;'
    " return last; })"
)


class Containers:
    def __init__(self, edits: Edits, scopes: Scopes) -> None:
        self._edits = edits
        self._scopes = scopes
        self._members: defaultdict[tuple[Node, str], set[str]] = defaultdict(set)
        self._namespaces: set[tuple[Node, str]] = set()

    def enum(self, node: Node) -> None:
        edits, body = self._edits, node["body"]
        name = edits.text(node["name"])
        earlier = self._members[self._owner(node), name]
        members = [(member, self._key(member.get("name") or member)) for member in body.parts]
        # Initialisers name other members bare, so those that they name become constants.
        mentioned = {
            edits.text(inner)
            for inner in body.walk(lambda inner: inner.kind != "enum_declaration")
            if inner.kind in ("identifier", "shorthand_property_identifier")
        }
        head = f"{self._declare(node, node['name'])}(($runtime$set, $runtime$enum) => {{"
        head += "".join(
            f"const {key} = $runtime$enum.{key};" for key in sorted(earlier & mentioned)
        )
        edits.replace(node.start, body.start + 1, head)
        for member, key in members:
            earlier.add(key[1:-1])
            call = f"const {key[1:-1]} = " if key[1:-1] in mentioned else ""
            call += f"$runtime$set({key}"
            if equals := member.find("="):
                edits.replace(member.start, equals.end, call + ",")
                edits.close(member.end, ");")
            else:
                edits.replace(member.start, member.end, call + ");")
        for comma in body.children:
            if comma.kind == ",":
                edits.replace(comma.start, comma.end)
        edits.replace(body.end - 1, body.end, f"}})({_MEMBER_SETTER}({name}, -1), {name});")

    def namespace(self, node: Node) -> None:
        edits, body = self._edits, node["body"]
        if node["name"].kind == "string":
            raise edits.unsupported(node, "a module with a quoted name, without `declare`")
        names = [part for part in node["name"].walk() if part.named and not part.children]
        name = edits.text(names[0])
        # Each block would have to see the others' exports as variables.
        if (self._owner(node), name) in self._namespaces:
            raise edits.unsupported(node, "a namespace with values that is declared twice")
        self._namespaces.add((self._owner(node), name))
        head = self._declare(node, names[0]) + "{"
        for inner in map(edits.text, names[1:]):
            head += f"const $runtime$outer = {name};"
            head += f"{{const {inner} = $runtime$outer.{inner} ??= {{}}; {{"
            name = inner
        edits.replace(node.start, body.start + 1, head + "($runtime$namespace => {")
        edits.replace(body.end - 1, body.end, f"}})({name});" + "}" * (2 * len(names) - 1))
        for statement in body.parts:
            if statement.kind == "export_statement" and not self._scopes.is_inert(statement):
                self._publish(statement)

    def _publish(self, statement: Node) -> None:
        edits, declaration = self._edits, unwrap(statement)
        if declaration.find("'let'", "'var'"):
            raise edits.unsupported(statement, "`export let` and `export var` in a namespace")
        names = map(edits.text, bound_by(declaration))
        edits.close(statement.end, "".join(f";$runtime$namespace.{n} = {n};" for n in names))

    def _declare(self, node: Node, name: Node) -> str:
        """Declare the object, unless this adds to a class, function or enum of the same name."""
        if not self._scopes.is_first(name):
            return ";"
        keyword = "var" if self._owner(node).kind == "program" else "let"
        return f"{keyword} {self._edits.text(name)} = {{}};"

    def _owner(self, node: Node) -> Node:
        owner = node.parent
        if owner.kind in ("export_statement", "expression_statement"):
            owner = owner.parent
        if owner.kind not in STATEMENT_LISTS:
            raise self._edits.unsupported(node, "an enum or a namespace outside a block")
        return owner

    def _key(self, name: Node) -> str:
        """A member's name, as a string literal."""
        if name.kind == "computed_property_name":
            name = name.parts[0]
        text = self._edits.text(name)
        if name.kind == "property_identifier" and "\\" not in text:
            return json.dumps(text, ensure_ascii=False)
        if name.kind == "string" and "\n" not in text:
            return text
        raise self._edits.unsupported(name, "an enum member that is not named by a word or string")
