"""JSON Schemas as the signatures that a model would write against."""

import json
from collections.abc import Iterable, Mapping
from itertools import groupby
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from remote_runtime.codemode.catalogue import Entry

_MAX_DEPTH = 4
_MAX_PARTS = 400  # references can make a small schema vast
_SIMPLE = {
    "string": ("str", "string"),
    "integer": ("int", "number"),
    "number": ("float", "number"),
    "boolean": ("bool", "boolean"),
    "null": ("None", "null"),
}


def signature(entry: "Entry", language: str, *, name: str | None = None) -> str:
    is_python = language == "python"
    types = _Types(entry.tool.input_schema, is_python)
    returned = entry.tool.output_schema
    result = _Types(returned or {}, is_python).of(returned)
    parts = []
    for alias, parameter in entry.parameters.items():
        kind, default = types.of(parameter.schema), parameter.schema.get("default", ...)
        if is_python:
            shown = "..." if default is ... else f"{default!r}"
            parts.append(f"{alias}: {kind}" + ("" if parameter.required else f" = {shown}"))
        else:
            parts.append(f"{alias}{'' if parameter.required else '?'}: {kind}")
    name = name or entry.name
    if is_python:
        return f"{name}({', '.join(['*', *parts]) if parts else ''}) -> {result}"
    optional = "" if any(parameter.required for parameter in entry.parameters.values()) else "?"
    arguments = f"args{optional}: {{ {'; '.join(parts)} }}" if parts else ""
    return f"{name}({arguments}): Promise<{result}>"


def render(entries: Iterable["Entry"], language: str) -> str:
    """Valid source in that language, to put in a prompt."""
    blocks = []
    for server, members in groupby(entries, key=lambda entry: entry.server):
        if language == "python":
            lines = [f"class {server}:", *(_python_stub(entry) for entry in members)]
        else:
            lines = [f"declare const {server}: {{", *map(_typescript_stub, members), "};"]
        blocks.append("\n".join(lines) + "\n")
    return "\n".join(blocks)


def _notes(entry: "Entry") -> list[str]:
    notes = [entry.tool.description]
    notes += [f"{alias}: {p.description}" for alias, p in entry.parameters.items() if p.description]
    return [" ".join(note.replace("\0", "").split()) for note in notes if note]


def _python_stub(entry: "Entry") -> str:
    comments = "".join(f"    # {note}\n" for note in _notes(entry))
    return f"{comments}    async def {signature(entry, 'python', name=entry.alias)}: ..."


def _typescript_stub(entry: "Entry") -> str:
    comments = "".join(f"  // {note}\n" for note in _notes(entry))
    name = '"new"' if entry.alias == "new" else entry.alias  # which would declare a constructor
    return f"{comments}  {signature(entry, 'typescript', name=name)};"


class _Types:
    def __init__(self, root: Mapping[str, Any], is_python: bool) -> None:
        self._root = root
        self._is_python = is_python
        self._parts_left = _MAX_PARTS

    def of(self, schema: Any, depth: int = 0) -> str:
        self._parts_left -= 1
        if not isinstance(schema, Mapping) or depth > 2 * _MAX_DEPTH or self._parts_left < 0:
            return self._choose("Any", "any")
        match schema:
            case {"$ref": str(reference)}:
                return self.of(resolve(self._root, reference), depth + 1)
            case {"const": str() | int() | None as value}:
                return self._literal([value])
            case {"enum": [*values]} if values and all(
                isinstance(v, str | int | None) for v in values
            ):
                return self._literal(values)
            case {"anyOf": [*options]} | {"oneOf": [*options]} | {"allOf": [_] as options} if (
                options
            ):
                return " | ".join(dict.fromkeys(self.of(option, depth + 1) for option in options))
            case {"type": [*kinds]} if kinds:
                return self.of({"anyOf": [{**schema, "type": kind} for kind in kinds]}, depth)
            case {"type": "array"}:
                item = self.of(schema.get("items"), depth + 1)
                return self._choose(f"list[{item}]", f"Array<{item}>")
            case {"properties": {**properties}} if properties:
                return self._record(properties, required_in(schema), depth + 2)
            case {"type": "object"}:
                item = self.of(schema.get("additionalProperties"), depth + 1)
                return self._choose(f"dict[str, {item}]", f"Record<string, {item}>")
            case {"type": "string", "format": "binary"}:
                return self._choose("bytes", "Uint8Array")
            case {"type": str(kind)} if kind in _SIMPLE:
                return self._choose(*_SIMPLE[kind])
        return self._choose("Any", "any")

    def _record(self, properties: dict[Any, Any], required: list[Any], depth: int) -> str:
        fields = []
        for name, schema in properties.items():
            key, kind = json.dumps(name), self.of(schema, depth)
            if name in required:
                fields.append(f"{key}: {kind}")
            else:
                fields.append(self._choose(f"{key}: NotRequired[{kind}]", f"{key}?: {kind}"))
        return self._choose(f"TypedDict[{{{', '.join(fields)}}}]", f"{{ {'; '.join(fields)} }}")

    def _literal(self, values: list[Any]) -> str:
        python = f"Literal[{', '.join(map(repr, values))}]"
        return self._choose(python, " | ".join(map(json.dumps, values)))

    def _choose(self, python: str, typescript: str) -> str:
        return python if self._is_python else typescript


def resolve(root: Mapping[str, Any], reference: str) -> Any:
    node: Any = root if reference.startswith("#") else None
    for step in reference.split("/")[1:]:
        node = node.get(step) if isinstance(node, Mapping) else None
    return node


def required_in(schema: Mapping[str, Any]) -> list[Any]:
    required = schema.get("required")
    return required if isinstance(required, list) else []
