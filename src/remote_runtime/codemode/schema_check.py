"""Checking arguments against a JSON Schema, within an allowance of CPU time.

`jsonschema` does the checking. It is given keywords and views of the arguments that watch the
clock, and its few keywords that can take very long in one step are replaced.

A keyword that runs out of time, or cannot be checked at all, is undecided and left to the tool.
So is any `oneOf`, `not` or the like above it, since a guess there could refuse valid arguments.
"""

import functools
import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import suppress
from contextvars import ContextVar
from itertools import islice
from typing import Any

from jsonschema import ValidationError
from jsonschema.validators import extend, validator_for
from referencing import Registry

from remote_runtime.codemode import bounded_regex
from remote_runtime.codemode.errors import PROBLEMS_SHOWN
from remote_runtime.codemode.sizes import json_size, shown
from remote_runtime.codemode.workload import checkpoint

_Keyword = Callable[[Any, Any, Any, Any], Iterable[ValidationError] | None]

_BASE_SECONDS = 0.05
_SECONDS_PER_BYTE = 4e-6
_MOST_BYTES = 100_000  # larger arguments earn no more time
_OUTLINE_SECONDS = 0.02
_MAX_NESTING = 150
_PROBLEM_CHARS = 1000
_SHORT_ENUM = 50
# These ask whether a subschema holds, so they need a sure answer from it.
_BRANCHING = {
    *("anyOf", "oneOf", "not", "if", "contains"),
    *("unevaluatedItems", "unevaluatedProperties", "type", "disallow"),
}
# What is still checked of lists and objects when the time is up.
_OUTLINE = {
    *("$ref", "allOf", "type", "properties", "required", "dependentRequired"),
    *("minItems", "maxItems", "minProperties", "maxProperties"),
}


def problems_with(arguments: dict[str, Any], schema: Mapping[str, Any]) -> list[str]:
    """Raises if the schema is itself invalid."""
    schema = dict(schema)
    # With a registry of its own, it never fetches a remote `$ref`.
    validator = _bounded_class(validator_for(schema))(schema, registry=Registry())
    seconds = _BASE_SECONDS + _SECONDS_PER_BYTE * json_size(arguments, _MOST_BYTES)
    whole = _Pass(schema, seconds, is_outline=False)
    errors = whole.errors(validator, arguments)
    if whole.is_out_of_time and not errors:
        # One costly argument must not hide a plain mistake in another.
        errors = _Pass(schema, _OUTLINE_SECONDS, is_outline=True).errors(validator, arguments)
    return [_describe(error) for error in errors]


def _describe(error: ValidationError) -> str:
    # What is too long is left out whole, since this text has yet to be redacted.
    path = ".".join(step if len(step) <= 200 else "..." for step in map(str, error.absolute_path))
    is_short = len(error.message) <= _PROBLEM_CHARS
    message = error.message if is_short else f"it does not satisfy the schema's {error.validator}"
    return f"{path}: {message}".removeprefix(": ")


class _UndecidedError(Exception):
    pass


class _Pass:
    """One walk over the arguments. With `is_outline`, it checks only their rough shape."""

    def __init__(self, schema: Mapping[str, Any], seconds: float, *, is_outline: bool) -> None:
        self.is_outline = is_outline
        self.is_out_of_time = False
        self.nesting = self.open_branches = 0
        self._schema = schema
        self._seconds_left = seconds
        self._ticked_at = time.thread_time()
        self._longest_gap = 0.0

    def errors(self, validator: Any, arguments: dict[str, Any]) -> list[ValidationError]:
        token = _current_pass.set(self)
        found: list[ValidationError] = []
        try:
            with suppress(_UndecidedError):
                found.extend(islice(validator.iter_errors(_view(arguments)), PROBLEMS_SHOWN))
        finally:
            _current_pass.reset(token)
        return found

    def tick(self) -> None:
        """Charge the CPU time since the last tick, and raise if none is left."""
        checkpoint()
        now = time.thread_time()
        gap, self._ticked_at = now - self._ticked_at, now
        # The longest gap is free, or one garbage collection could let a plain mistake through.
        self._seconds_left -= min(gap, self._longest_gap)
        self._longest_gap = max(gap, self._longest_gap)
        if self._seconds_left < 0:
            self.is_out_of_time = True
            raise _UndecidedError

    @functools.cached_property
    def has_name_patterns(self) -> bool:
        pending: list[Any] = [self._schema]
        while pending:
            self.tick()
            if isinstance(part := pending.pop(), Mapping):
                if "patternProperties" in part:
                    return True
                pending += part.values()
            elif isinstance(part, list | tuple):
                pending += part
        return False


_current_pass: ContextVar[_Pass] = ContextVar("pass")


def _view(value: Any) -> Any:
    """The value as a subclass that checks the clock when it is read, and has a short `repr`."""
    _current_pass.get().tick()
    kind = _VIEWS.get(type(value))
    return value if kind is None else kind(value)


class _Text(str):
    def __repr__(self) -> str:
        return super().__repr__() if len(self) < 200 else f"a text of {len(self)} characters"


class _Bytes(bytes):
    def __repr__(self) -> str:
        return super().__repr__() if len(self) < 200 else f"a value of {len(self)} bytes"


class _List(list[Any]):
    def __getitem__(self, place: Any) -> Any:
        return _view(super().__getitem__(place))

    def __iter__(self) -> Iterator[Any]:
        return map(_view, super().__iter__())

    def __repr__(self) -> str:
        return shown(self.copy()) if len(self) < 100 else f"a list of length {len(self)}"


class _Dict(dict[Any, Any]):
    def __getitem__(self, key: Any) -> Any:
        return _view(super().__getitem__(key))

    def __iter__(self) -> Iterator[Any]:
        return map(_view, super().__iter__())

    def items(self) -> Any:
        return ((key, self[key]) for key in self)

    def __repr__(self) -> str:
        is_short = len(self) < 50
        return shown(dict(super().items())) if is_short else f"an object of size {len(self)}"


_VIEWS: dict[type, type] = {str: _Text, bytes: _Bytes, list: _List, dict: _Dict}


@functools.cache
def _bounded_class(dialect: Any) -> Any:
    keywords = dict(dialect.VALIDATORS)
    for name in keywords.keys() & _REPLACEMENTS.keys():
        keywords[name] = functools.partial(_REPLACEMENTS[name], keywords[name])
    bounded = extend(dialect, {n: _bounded(n, k) for n, k in keywords.items()})  # type: ignore[no-untyped-call]
    evolve = bounded.evolve

    def evolve_in_bounds(validator: Any, **changes: Any) -> Any:
        _current_pass.get().tick()
        schema = changes.get("schema", validator.schema)
        # At a `$schema`, as in a reference to the root, it would go back to an unbounded class.
        if isinstance(schema, Mapping) and "$schema" in schema:
            if validator_for(schema, default=dialect) is not dialect:
                raise _UndecidedError
            changes["schema"] = {key: part for key, part in schema.items() if key != "$schema"}
        return evolve(validator, **changes)

    bounded.evolve = evolve_in_bounds
    return bounded


def _bounded(name: str, keyword: _Keyword) -> _Keyword:
    is_branching = name in _BRANCHING

    def check(validator: Any, value: Any, instance: Any, schema: Any) -> list[ValidationError]:
        walk = _current_pass.get()
        is_in_branch = walk.open_branches > 0
        errors: list[ValidationError] = []
        walk.nesting += 1
        walk.open_branches += is_branching
        try:
            walk.tick()
            is_costly = name not in _OUTLINE and isinstance(instance, list | dict)
            if walk.nesting > _MAX_NESTING or (walk.is_outline and is_costly):
                raise _UndecidedError
            # Under a branch, one error settles the matter, and the rest could be very many.
            wanted = 1 if is_in_branch else PROBLEMS_SHOWN
            errors.extend(islice(keyword(validator, value, instance, schema) or (), wanted))
        except (_UndecidedError, RecursionError):
            if is_in_branch:
                raise _UndecidedError from None
        finally:
            walk.nesting -= 1
            walk.open_branches -= is_branching
        return errors

    return check


def _matches(pattern: str, text: str) -> bool:
    _current_pass.get().tick()
    if (is_found := bounded_regex.search(pattern, text)) is None:
        raise _UndecidedError
    return is_found


def _pattern(_: _Keyword, validator: Any, pattern: str, instance: Any, schema: Any) -> Any:
    if isinstance(instance, str) and not _matches(pattern, instance):
        yield ValidationError(f"{instance!r} does not match {pattern!r}")


def _pattern_properties(_: _Keyword, validator: Any, parts: Any, instance: Any, schema: Any) -> Any:
    if isinstance(instance, dict):
        for pattern, part in parts.items():
            for key in instance:
                if _matches(pattern, key):
                    yield from validator.descend(instance[key], part, path=key)


def _additional_properties(
    usual: _Keyword, validator: Any, allowed: Any, instance: Any, schema: Any
) -> Any:
    if isinstance(instance, dict) and (by_pattern := schema.get("patternProperties")):
        matched = (key for key in instance if any(_matches(each, key) for each in by_pattern))
        schema = {"properties": {*schema.get("properties", ()), *matched}}
    return usual(validator, allowed, instance, schema)


def _unevaluated_properties(
    usual: _Keyword, validator: Any, allowed: Any, instance: Any, schema: Any
) -> Any:
    if _current_pass.get().has_name_patterns:  # it would match them with `re`
        raise _UndecidedError
    return usual(validator, allowed, instance, schema)


def _unique_items(_: _Keyword, validator: Any, is_wanted: Any, instance: Any, schema: Any) -> Any:
    if is_wanted and isinstance(instance, list):
        seen: set[Hashable] = set()
        for key in map(_hashable, instance):
            if key in seen:
                yield ValidationError(f"{instance!r} has non-unique elements")
                return
            seen.add(key)


def _hashable(value: Any) -> Hashable:
    if isinstance(value, list):
        return ("array", *map(_hashable, value))
    if isinstance(value, dict):
        return frozenset((key, _hashable(item)) for key, item in value.items())
    return (isinstance(value, bool), value)  # in JSON, true is not 1


def _enum(usual: _Keyword, validator: Any, options: Any, instance: Any, schema: Any) -> Any:
    if len(options) <= _SHORT_ENUM:
        return usual(validator, options, instance, schema)
    if isinstance(instance, list | dict) or instance in (0, 1):  # where JSON's equality differs
        is_listed = not any(usual(validator, _List(options), instance, schema) or ())
    else:
        is_listed = instance in options
    if is_listed:
        return ()
    examples = ", ".join(map(shown, options[:5]))
    return [ValidationError(f"{instance!r} is not one of {len(options)} values: {examples}, ...")]


_REPLACEMENTS: dict[str, Callable[..., Any]] = {
    "additionalProperties": _additional_properties,
    "enum": _enum,
    "pattern": _pattern,
    "patternProperties": _pattern_properties,
    "unevaluatedProperties": _unevaluated_properties,
    "uniqueItems": _unique_items,
}
