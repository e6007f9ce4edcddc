"""Parameter properties: `constructor(private x: T)` declares a field and assigns it."""

from remote_runtime.languages.typescript.edits import Edits
from remote_runtime.languages.typescript.scopes import FUNCTION_EXPRESSIONS
from remote_runtime.languages.typescript.syntax import Node

_CONSTRUCTOR_NAMES = ("constructor", '"constructor"', "'constructor'")


def assign_parameter_properties(body: Node, edits: Edits) -> None:
    for member in body.parts:
        if member.kind != "method_definition" or member.find("'static'"):
            continue
        if edits.text(member["name"]) in _CONSTRUCTOR_NAMES and (
            names := _property_names(member, edits)
        ):
            edits.close(body.start + 1, "".join(f"{name};" for name in names))
            steps = [f"this.{name} = {name};" for name in names] + _defer_initialisers(body, edits)
            edits.close(_where_this_is_ready(member, edits), ";" + "".join(steps))


def _property_names(constructor: Node, edits: Edits) -> list[str]:
    names = []
    for parameter in constructor["parameters"].parts:
        if parameter.find("accessibility_modifier", "override_modifier", "'readonly'"):
            if parameter["pattern"].kind != "identifier":
                raise edits.unsupported(parameter, "a pattern as a parameter property")
            names.append(edits.text(parameter["pattern"]))
    return names


def _where_this_is_ready(constructor: Node, edits: Edits) -> int:
    heritage = constructor.parent.parent.find("class_heritage")
    if heritage is None or heritage.find("extends_clause") is None:
        return constructor["body"].start + 1
    for statement in constructor["body"].parts:
        call = statement.find("call_expression")
        if statement.kind == "expression_statement" and call and call.find("super"):
            return statement.end
    raise edits.unsupported(
        constructor, "parameter properties without `super()` as a statement of the constructor"
    )


def _defer_initialisers(body: Node, edits: Edits) -> list[str]:
    """Let field initialisers read parameter properties, which they would otherwise run before.

    From the first that mentions `this`, each becomes a private method where it stands, so that
    its line and scope are kept. The result is the constructor's calls to them.
    """
    calls: list[str] = []
    for field in body.parts:
        value = field.get("value")
        if value is None or value.kind in FUNCTION_EXPRESSIONS or field.find("'static'"):
            continue
        inside = value.walk(lambda node: node.kind != "class_body")
        if not calls and not any(node.kind == "this" for node in inside):
            continue
        name, equals = field["name"], field.find("=")
        if name.kind == "computed_property_name":
            raise edits.unsupported(
                name, "a computed field that is initialised after a parameter property is read"
            )
        assert equals is not None
        method = f"#$runtime{len(calls)}"
        edits.replace(equals.start, equals.end, f";{method}() {{ return (")
        edits.close(value.end, ") }")
        key = edits.text(name)
        target = f"[{key}]" if name.kind in ("string", "number") else f".{key}"
        calls.append(f"this{target} = this.{method}();")
    return calls
