"""A framework's tools, as the functions of a program and as text for a model."""

import re
import unicodedata
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from typing import Any

from remote_runtime import Files, Mode, identifier_for
from remote_runtime.integrations._endings import CallError
from remote_runtime.integrations._signatures import Schema, signature
from remote_runtime.integrations._threads import Function

Dispatch = Callable[[str, dict[str, Any]], Awaitable[Any]]
"""Calls a tool by its own name, with keyword arguments."""

PARAMETERS: dict[str, Any] = {
    "type": "object",
    "properties": {"code": {"type": "string", "description": "The whole program."}},
    "required": ["code"],
    "additionalProperties": False,
}

STATE_IS_KEPT = (
    "Variables and files are kept for the whole conversation, so use what earlier code left."
)
_NOTHING_IS_KEPT = "Each call starts afresh: no variable or file is kept."
_RETURNS = {
    "function": "You get back what it prints and the value of its last expression, or its error.",
    "notebook": "It runs as a notebook cell: you get back what it prints, what it passes to "
    "`display`, and a display of its last expression, or its error.",
    "script": "It runs as a script: you get back what it prints, or its error. Its last expression "
    "is ignored, so print what you want to see.",
}
_IMAGES = "You also see the charts and images that it displays."
_LISTED_FILES = 20
_HOW_TO_CALL = {
    "python": "Await each, with keyword arguments; top-level `await` and `asyncio.gather` work.",
    "typescript": "Await each, with one object; top-level `await` and `Promise.all` work.",
}
_HOW_A_SCRIPT_CALLS = (
    "Await each, with keyword arguments, in an `async def` that you give to `asyncio.run`."
)


@dataclass(frozen=True)
class Entry:
    name: str
    description: str | None
    parameters: Schema
    returns: Schema | None = None


class Catalog:
    def __init__(
        self,
        entries: Iterable[Entry],
        language: str,
        mode: Mode = "function",
        *,
        has_images: bool = False,
        files: Files | None = None,
        keeps_state: bool = False,
        grants: str = "",
    ) -> None:
        listed = list(entries)
        if language == "shell" and listed:
            raise ValueError("a shell program cannot call tools; drop them, or change the language")
        self._language = "typescript" if language == "javascript" else language
        self._mode = mode
        self._has_images = has_images
        self._on_sandbox = (
            (STATE_IS_KEPT if keeps_state else _NOTHING_IS_KEPT) + describe_files(files) + grants
        )
        self._entries = dict(zip(_aliases([entry.name for entry in listed]), listed, strict=True))

    def describe(self) -> str:
        if self._language == "shell":
            return (
                f"Run a shell script in a sandbox. You get back what it prints. {self._on_sandbox}"
            )
        title = "Python" if self._language == "python" else "TypeScript"
        returns = _RETURNS[self._mode] + f" {_IMAGES}" * self._has_images
        parts = [f"Run a {title} program in a sandbox. {returns} {self._on_sandbox}"]
        if self._entries:
            how, is_script = _HOW_TO_CALL[self._language], self._mode == "script"
            if is_script and self._language == "python":  # which has no top-level `await`
                how = _HOW_A_SCRIPT_CALLS
            shows = "prints it" if is_script else "prints it or ends with it"
            parts.append(
                f"These functions are already defined in it. {how} "
                f"They return plain data, which you see only if the program {shows}. "
                "A failed call raises `HostError`."
            )
        for alias, entry in self._entries.items():
            parts.append(
                signature(alias, entry.description, entry.parameters, entry.returns, self._language)
            )
        return "\n\n".join(parts)

    def functions(self, dispatch: Dispatch) -> dict[str, Function]:
        return {alias: self._function(alias, dispatch) for alias in self._entries}

    def _function(self, alias: str, dispatch: Dispatch) -> Function:
        entry = self._entries[alias]

        async def call(*args: Any, **kwargs: Any) -> Any:
            if self._language == "typescript" and len(args) == 1 and isinstance(args[0], dict):
                kwargs = args[0]
                args = ()
            return await dispatch(entry.name, _bind(alias, entry.parameters, args, kwargs))

        return call


def describe_files(files: Files | None) -> str:
    """A sentence to append, which tells a model of the files that it is given."""
    if not files:
        return ""
    names = [repr(name) for name in files if name != "."]
    if len(names) > _LISTED_FILES or "." in files:  # which is a folder's whole contents
        names = [*names[:_LISTED_FILES], "other files" if names else "files"]
    return f" The working folder starts with {', '.join(names)}."


def _bind(
    alias: str, schema: Schema, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> dict[str, Any]:
    """Only what the model was offered gets through, so a hidden argument cannot be forged."""
    names = list(schema.get("properties", ()))
    arguments = dict(zip(names, args, strict=False))
    is_open = schema.get("additionalProperties", "properties" not in schema) is not False
    if len(args) > len(names):
        problem = f"got {len(args)} positional arguments"
    elif repeated := arguments.keys() & kwargs.keys():
        problem = f"got {min(repeated)!r} twice"
    elif not is_open and (unknown := kwargs.keys() - set(names)):
        problem = f"has no argument {min(unknown)!r}"
    else:
        return arguments | kwargs
    raise CallError(f"{alias}() {problem}; it takes {', '.join(names) or 'none'}")


def _aliases(names: list[str]) -> list[str]:
    """A name for each tool that a program can use. One that is usable as it is never changes."""
    taken = {"HostError", *filter(_is_usable, names)}
    aliases = []
    for place, name in enumerate(names):
        if name in names[:place]:
            raise ValueError(f"two tools are named {name!r}")
        alias = name
        if name == "HostError" or not _is_usable(name):
            alias = re.sub(r"[^A-Za-z0-9_]", "_", unicodedata.normalize("NFKC", name))
            if not alias[:1].isalpha():
                alias = f"tool_{alias}"
            while alias in taken or not _is_usable(alias):
                alias += "_"
            taken.add(alias)
        aliases.append(alias)
    return aliases


def _is_usable(name: str) -> bool:
    return identifier_for(name) == name
