"""Converting a Python function's arguments with pydantic, without holding up other threads.

pydantic would hold the GIL from start to end. So its schema is given a call into Python at each
item of a collection and at each union, which is a `checkpoint`.
"""

import functools
from collections import Counter
from contextvars import ContextVar
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import SchemaValidator, core_schema

from remote_runtime.codemode.errors import PROBLEMS_SHOWN
from remote_runtime.codemode.workload import checkpoint, is_large, leave_loop

_MOST_ERRORS = 5000  # pydantic describes either all of them or none
_FREE_VISITS = 20
_MOST_REVISITS = 20_000
_ITEMS_KEYS = {
    "list": "items_schema",
    "set": "items_schema",
    "frozenset": "items_schema",
    "tuple": "items_schema",
    "dict": "values_schema",
}
_NOT_SCHEMAS = {"default", "expected", "members", "metadata", "serialization", "config"}
_CHECKPOINT_LABELS = ("function-before[_at_item(), ", "function-before[_at_union(), ")


class Converter:
    def __init__(self, model: type[BaseModel]) -> None:
        self._model = model
        self._validator = functools.cache(self._build_validator)

    def convert(self, arguments: dict[str, Any]) -> Any:
        """Return an instance of the model, or raise."""
        if fail_fast := is_large(arguments):
            leave_loop()
        token = _visits.set(_Visits())
        try:
            return self._validator(fail_fast).validate_python(arguments)
        finally:
            _visits.reset(token)

    def problems_with(self, arguments: dict[str, Any]) -> list[str]:
        try:
            self.convert(arguments)
        except _TooAmbiguousError:
            # Unlike a schema check, this cannot be left out: the function needs its result.
            return ["the arguments nest too deeply in unions to be converted; flatten them"]
        except ValidationError as error:
            if error.error_count() > _MOST_ERRORS:
                return [f"the arguments have {error.error_count()} mistakes"]
            errors = error.errors(include_url=False)[:PROBLEMS_SHOWN]
            return [f"{'.'.join(map(_label, e['loc']))}: {e['msg']}" for e in errors]
        return []

    def _build_validator(self, fail_fast: bool) -> SchemaValidator:
        schema = _with_checkpoints(self._model.__pydantic_core_schema__, fail_fast)
        try:
            # Otherwise each model's existing validator, which has no checkpoints, would be used.
            return SchemaValidator(schema, _use_prebuilt=False)
        except TypeError:  # an older pydantic
            return SchemaValidator(schema)


class _TooAmbiguousError(Exception):
    pass


class _Visits:
    """A recursive union tries each choice at each level, and so meets one value over and over."""

    def __init__(self) -> None:
        self._counts: Counter[int] = Counter()
        self._revisits = 0

    def add(self, value: object) -> None:
        self._counts[id(value)] += 1
        self._revisits += self._counts[id(value)] > _FREE_VISITS
        if self._revisits > _MOST_REVISITS:
            raise _TooAmbiguousError


_visits: ContextVar[_Visits] = ContextVar("visits")


def _at_item(value: object) -> object:
    checkpoint()
    return value


def _at_union(value: object) -> object:
    checkpoint()
    # A lazy `Iterable` is converted later, while the function runs.
    if isinstance(value, list | dict) and (visits := _visits.get(None)) is not None:
        visits.add(value)
    return value


def _with_checkpoints(node: Any, fail_fast: bool) -> Any:
    if type(node) in (list, tuple):
        return type(node)(_with_checkpoints(part, fail_fast) for part in node)
    if not isinstance(node, dict):
        return node
    kind = node.get("type")
    if not isinstance(kind, str):  # a table of fields or choices
        return {key: _with_checkpoints(part, fail_fast) for key, part in node.items()}
    if kind == "json":  # a checkpoint would have it validated as Python, which is stricter
        return node
    copy = {
        k: part if k in _NOT_SCHEMAS else _with_checkpoints(part, fail_fast)
        for k, part in node.items()
    }
    before = core_schema.no_info_before_validator_function
    if kind == "union":
        return before(_at_union, copy, ref=copy.pop("ref", None))
    if (key := _ITEMS_KEYS.get(kind)) and (items := copy.get(key)):
        is_many = isinstance(items, list)
        copy[key] = [before(_at_item, i) for i in items] if is_many else before(_at_item, items)
        if fail_fast:
            copy["fail_fast"] = True
    return copy


def _label(step: int | str) -> str:
    """One part of an error's path, less the checkpoints that pydantic names in a union's types."""
    label = str(step)
    if len(label) > 1000:
        return "..."
    for ours in _CHECKPOINT_LABELS:
        label = label.replace(ours, "").removesuffix("]" * label.count(ours))
    return label
