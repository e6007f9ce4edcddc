"""A tool's JSON schemas, written as a signature for a model to read."""

import json
import keyword
from collections.abc import Mapping
from typing import Any

Schema = Mapping[str, Any]

_MAX_DEPTH = 5
_WORDS = {
    "python": {
        "string": "str",
        "integer": "int",
        "number": "float",
        "boolean": "bool",
        "null": "None",
        "array": "list[{}]",
        "object": "dict[str, {}]",
        "any": "Any",
    },
    "typescript": {
        "string": "string",
        "integer": "number",
        "number": "number",
        "boolean": "boolean",
        "null": "null",
        "array": "Array<{}>",
        "object": "Record<string, {}>",
        "any": "unknown",
    },
}


def signature(
    name: str, description: str | None, parameters: Schema, returns: Schema | None, language: str
) -> str:
    types = _Types(parameters, language)
    result = _Types(returns or {}, language).of(returns)
    notes = (description or "").strip().splitlines()
    for parameter, schema in parameters.get("properties", {}).items():
        if isinstance(schema, Mapping) and schema.get("description"):
            notes += f"{parameter}: {schema['description']}".splitlines()
    if language == "python":
        head = f"async def {name}({_keywords(parameters, types)}) -> {result}"
        return "\n".join([head, *(f"    {note}".rstrip() for note in notes)])
    arguments = f"args: {types.of(parameters)}" if parameters.get("properties") else ""
    head = f"function {name}({arguments}): Promise<{result}>"
    return "\n".join([*(f"// {note}".rstrip() for note in notes), head])


def _keywords(parameters: Schema, types: "_Types") -> str:
    plain, awkward = [], []
    for name, schema in parameters.get("properties", {}).items():
        default = ""
        if isinstance(schema, Mapping) and "default" in schema:
            default = f" = {schema['default']!r}"
        elif name not in parameters.get("required", ()):
            default = " = ..."
        if name.isidentifier() and not keyword.iskeyword(name):
            plain.append(f"{name}: {types.of(schema)}{default}")
        else:
            awkward.append(f"{json.dumps(name)}: {types.of(schema)}{default}")
    return ", ".join(["*"] * bool(plain) + plain + [f"**{{{', '.join(awkward)}}}"] * bool(awkward))


class _Types:
    def __init__(self, root: Schema, language: str) -> None:
        self._definitions = {**root.get("definitions", {}), **root.get("$defs", {})}
        self._is_python = language == "python"
        self._words = _WORDS[language]

    def of(self, schema: object, depth: int = 0, within: tuple[str, ...] = ()) -> str:
        if not isinstance(schema, Mapping) or depth > _MAX_DEPTH:
            return self._words["any"]
        if "$ref" in schema:
            name = str(schema["$ref"]).rpartition("/")[2]
            target = None if name in within else self._definitions.get(name)
            return self.of(target, depth, (*within, name))
        if values := [schema["const"]] if "const" in schema else schema.get("enum"):
            if self._is_python:
                return f"Literal[{', '.join(map(repr, values))}]"
            return " | ".join(json.dumps(value, ensure_ascii=False) for value in values)
        kind = schema.get("type", "object" if "properties" in schema else "any")
        options = schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf", [])[:1]
        if isinstance(kind, list):
            options = [{**schema, "type": one} for one in kind]
        if options:
            return " | ".join(dict.fromkeys(self.of(one, depth, within) for one in options))
        if kind == "object" and schema.get("properties"):
            fields = (
                f"{json.dumps(name)}{'?' * (name not in schema.get('required', ()))}: "
                + self.of(field, depth + 1, within)
                for name, field in schema["properties"].items()
            )
            return f"{{{', '.join(fields)}}}"
        inner = schema.get("items" if kind == "array" else "additionalProperties")
        return self._words.get(str(kind), self._words["any"]).format(
            self.of(inner, depth + 1, within)
        )
