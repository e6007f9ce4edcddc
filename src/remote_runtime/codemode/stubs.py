"""JSON Schemas as the signatures that a model would write against."""

import json
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby, islice
from typing import TYPE_CHECKING, Any

from remote_runtime.codemode.sizes import json_size
from remote_runtime.codemode.workload import checkpoint

if TYPE_CHECKING:
    from remote_runtime.codemode.catalogue import Entry

_MAX_DEPTH = 4
# References can make a small schema vast, so its types get a number of parts and of characters.
_MAX_PARTS = 400
_LEAST_CHARS = 500
_MOST_SCHEMA_CHARS = 40_000
_DEFAULT_CHARS = 500
_FIELD_CHARS = 16  # what a field takes besides its name
_SIMPLE = {
    "string": ("str", "string"),
    "integer": ("int", "number"),
    "number": ("float", "number"),
    "boolean": ("bool", "boolean"),
    "null": ("None", "null"),
}
_JSON_TYPES = {int: "integer", bool: "boolean", type(None): "null"}


def signature(entry: "Entry", language: str, *, name: str | None = None) -> str:
    is_python = language == "python"
    types = _Types(entry.tool.input_schema, is_python)
    returned = entry.tool.output_schema
    result = _Types(returned or {}, is_python).of(returned)
    parts = []
    for alias, parameter in entry.parameters.items():
        kind, default = types.of(parameter.schema), parameter.schema.get("default", ...)
        if is_python:
            is_short = json_size(default, _DEFAULT_CHARS) < _DEFAULT_CHARS
            shown = repr(default) if is_short and default is not ... else "..."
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
        self._chars_left = max(_LEAST_CHARS, json_size(root, _MOST_SCHEMA_CHARS) * 5 // 4)

    def of(self, schema: Any, depth: int = 0) -> str:
        checkpoint()
        self._parts_left -= 1
        if not isinstance(schema, Mapping) or depth > 2 * _MAX_DEPTH or self._parts_left < 0:
            return self._choose("Any", "any")
        match schema:
            case {"$ref": str(reference)}:
                return self.of(resolve(self._root, reference), depth + 1)
            case {"const": str() | int() | None as value}:
                return self._literal([value])
            case {"enum": list() | tuple() as values} if values and all(
                isinstance(value, str | int | None) for value in values[:_MOST_SCHEMA_CHARS]
            ):
                return self._literal(values)
            case {"anyOf": [*options]} | {"oneOf": [*options]} | {"allOf": [_] as options} if (
                options
            ):
                # One more than the parts that are left, which then stands for the rest.
                options = options[: self._parts_left + 1]
                return " | ".join(dict.fromkeys(self.of(option, depth + 1) for option in options))
            case {"type": [*kinds]} if kinds:
                options = [{**schema, "type": kind} for kind in kinds[:10]]
                return self.of({"anyOf": options}, depth)
            case {"type": "array"}:
                item = self._item(schema.get("items"), depth)
                return self._choose(f"list[{item}]", f"Array<{item}>")
            case {"properties": Mapping() as properties} if properties:
                return self._record(properties, required_in(schema), depth + 2)
            case {"type": "object"}:
                item = self._item(schema.get("additionalProperties"), depth)
                return self._choose(f"dict[str, {item}]", f"Record<string, {item}>")
            case {"type": "string", "format": "binary"}:
                return self._choose("bytes", "Uint8Array")
            case {"type": str(kind)} if kind in _SIMPLE:
                return self._choose(*_SIMPLE[kind])
        return self._choose("Any", "any")

    def _item(self, schema: Any, depth: int) -> str:
        return self.of(schema if self._spend(_FIELD_CHARS) else None, depth + 1)

    def _record(self, properties: Mapping[Any, Any], required: set[str], depth: int) -> str:
        names = list(islice(properties, _MOST_SCHEMA_CHARS))
        if not self._spend(json_size(names, _MOST_SCHEMA_CHARS * 2) + _FIELD_CHARS * len(names)):
            return self._choose("dict[str, Any]", "Record<string, any>")
        fields = []
        for name, schema in properties.items():
            key, kind = json.dumps(name), self.of(schema, depth)
            if name in required:
                fields.append(f"{key}: {kind}")
            else:
                fields.append(self._choose(f"{key}: NotRequired[{kind}]", f"{key}?: {kind}"))
        return self._choose(f"TypedDict[{{{', '.join(fields)}}}]", f"{{ {'; '.join(fields)} }}")

    def _literal(self, values: Sequence[Any]) -> str:
        """The values themselves if there is room for them, and otherwise only their types."""
        if json_size(values, self._chars_left + 1) <= self._chars_left:
            python = f"Literal[{', '.join(map(repr, values))}]"
            text = self._choose(python, " | ".join(map(json.dumps, values)))
            if self._spend(len(text)):
                return text
        kinds = dict.fromkeys(map(type, values[:_MOST_SCHEMA_CHARS]))
        return " | ".join(self._choose(*_SIMPLE[_JSON_TYPES.get(kind, "string")]) for kind in kinds)

    def _spend(self, chars: int) -> bool:
        if has_room := chars <= self._chars_left:
            self._chars_left -= chars
        return has_room

    def _choose(self, python: str, typescript: str) -> str:
        return python if self._is_python else typescript


def resolve(root: Mapping[str, Any], reference: str) -> Any:
    node: Any = root if reference.startswith("#") else None
    for step in reference.split("/")[1:]:
        node = node.get(step) if isinstance(node, Mapping) else None
    return node


def required_in(schema: Mapping[str, Any]) -> set[str]:
    names = schema.get("required")
    return {name for name in names if isinstance(name, str)} if isinstance(names, list) else set()
