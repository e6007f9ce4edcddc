"""Saves what a session has changed in its shell, and makes the same changes to another shell.

Whatever is the same as in a pristine shell belongs to the sandbox, and is left out.

`index.json` maps the name of each changed item (see `shell_items`) to its entry: null if it was
removed, `{"attributes", "value"}`, or `{"file"}`, which names the file that has a large entry.
A value is null, a text, or for an array a map of texts. A text that depends on its sandbox is a
list of parts: plain texts, `{"place": "work" | "home"}` for the path of a folder, and
`{"base": name}` for a variable's pristine value.

This is a stored format: a later release must still read it.
"""

from __future__ import annotations

import json
import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from runner_source.saving import DAMAGED, FROM_LATER_RELEASE
from runner_source.saving.shell_items import FOLDER, UMASK, VARIABLE, Item, ShellItems
from runner_source.worker.shell_state import ShellState

_INDEX = "index.json"
_FORMAT = 1
_LARGE_ENTRY_CHARS = 32 * 1024
_NAME = re.compile(rf"{VARIABLE.pattern}|(alias|shopt) [^\0]+|[^\0]+\(\)|{UMASK}")


class SavedShell:
    """`places` has the paths of the folders `work` and `home`, in that order."""

    def __init__(self, shell: str, state: ShellState, places: dict[str, str]) -> None:
        self._shell = shell
        self._state = state
        self._places = places
        # A path may follow an option's letter, as in `-I$PWD`, but not a part of another path.
        paths = "|".join(f"(?P<{name}>{re.escape(path)})" for name, path in places.items())
        self._place = re.compile(rf"(?:(?<![\w.])|(?<=-[A-Za-z]))(?:{paths})(?![\w.-])")
        self._pristine: dict[str, Item] = {}
        self._restored: dict[str, tuple[Item | None, object]] = {}
        """Each item as it was restored, with its entry. That is saved again while the item stays
        so, even if it makes no difference in this sandbox: it may in the next."""

    def save(self, folder: str) -> dict[str, str]:
        """Return the items that were left out. There are none, since a shell has only text."""
        with self._items(folder) as items:
            current = items.read()
        entries = {}
        for number, name in enumerate(self._changed_in(current)):
            entries[name] = self._entry_for(name, current.get(name))
            if len(text := json.dumps(entries[name])) > _LARGE_ENTRY_CHARS:
                entries[name] = {"file": f"{number}.json"}
                Path(folder, f"{number}.json").write_text(text)
        Path(folder, _INDEX).write_text(json.dumps({"format": _FORMAT, "items": entries}))
        return {}

    def restore(
        self, folder: str, only: Sequence[str] | None, inputs: Mapping[str, str]
    ) -> dict[str, str]:
        """Return the items that could not be restored, with the reasons."""
        entries = _read_index(folder)
        if only is not None:  # A session that has gone on in another folder is not moved back.
            entries = {name: entries[name] for name in only if name in entries and name != FOLDER}
        failed: dict[str, str] = {}
        changes: dict[str, Item | None] = {}
        with self._items(folder) as items:
            before = items.read()
            taken = set(self._changed_in(before))
            for name in (name for name in entries if name not in taken):
                try:
                    entries[name] = _whole_entry(entries[name], folder)
                    changes[name] = self._item_for(name, entries[name])
                except (OSError, ValueError, LookupError, TypeError, RecursionError):
                    failed[name] = DAMAGED
            given = {name: Item(text, "x") for name, text in inputs.items() if name not in taken}
            items.change({**given, **changes}, before)
            after = items.read()
        for name, wanted in changes.items():
            if _is_as_wanted(name, after.get(name), wanted):
                self._restored[name] = (after.get(name), entries[name])
            else:
                failed[name] = self._why_refused(name)
        return failed

    @contextmanager
    def _items(self, folder: str) -> Iterator[ShellItems]:
        scratch = f"{folder}/.scratch"
        os.makedirs(scratch, exist_ok=True)
        try:
            if not self._pristine:
                new_state = ShellState(scratch, self._state.is_bash)
                pristine = ShellItems(self._shell, new_state, scratch).read()
                self._pristine = {**pristine, FOLDER: Item(self._places["work"], "x")}
            yield ShellItems(self._shell, self._state, scratch)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)

    def _changed_in(self, current: Mapping[str, Item]) -> list[str]:
        names = current.keys() | self._pristine.keys()
        changed = {name for name in names if current.get(name) != self._pristine.get(name)}
        kept = {name for name, (item, _) in self._restored.items() if current.get(name) == item}
        return sorted(changed | kept)

    def _why_refused(self, name: str) -> str:
        if name == FOLDER:
            return "that folder is gone, so the shell is in the working folder"
        if self._state.is_bash:
            return "this sandbox's bash does not accept it"
        return "this sandbox has no bash, and its sh keeps only exported variables"

    # From items to entries.

    def _entry_for(self, name: str, item: Item | None) -> object:
        if name in self._restored and self._restored[name][0] == item:
            return self._restored[name][1]
        if item is None:
            return None
        value: object = item.value
        if isinstance(item.value, dict):
            value = {key: self._portable(text, name) for key, text in sorted(item.value.items())}
        elif item.value is not None:
            value = self._portable(item.value, name)
        return {"attributes": item.attributes, "value": value}

    def _portable(self, text: str, name: str) -> object:
        parts = self._parts_of(text, name)
        return text if parts == [text] else [part for part in parts if part]

    def _parts_of(self, text: str, name: str) -> list[object]:
        """Split a text around a pristine value in it, as after `PATH=more:$PATH` or `old=$PATH`."""
        is_extensible = name != FOLDER and name in self._pristine and VARIABLE.fullmatch(name)
        for base in (name, "PATH") if is_extensible else ("PATH",):
            inherited = self._base_value(base)
            if not inherited or inherited not in text or inherited in self._places.values():
                continue
            if found := re.search(rf"(?<![^: ]){re.escape(inherited)}(?![^: ])", text):
                before = self._with_places(text[: found.start()], name)
                return [*before, {"base": base}, *self._with_places(text[found.end() :], name)]
        return self._with_places(text, name)

    def _with_places(self, text: str, name: str) -> list[object]:
        """Split a text around the paths of the work and home folders.

        The home folder may be `/tmp`, which a function or an alias means literally, so only a
        variable has that one replaced.
        """
        parts: list[object] = []
        start = 0
        for found in self._place.finditer(text) if self._places["home"] in text else ():
            if found.lastgroup == "work" or VARIABLE.fullmatch(name):
                parts += [text[start : found.start()], {"place": found.lastgroup}]
                start = found.end()
        return [*parts, text[start:]]

    def _base_value(self, name: str) -> str:
        value = self._pristine.get(name, Item(None)).value
        return value if isinstance(value, str) else ""

    # From entries to items. An entry may be anything at all.

    def _item_for(self, name: str, entry: Any) -> Item | None:
        if not _NAME.fullmatch(name):
            raise ValueError(name)
        if entry is None:
            return None
        attributes, value = entry["attributes"], entry["value"]
        if not re.fullmatch("[A-Za-z]*", attributes):
            raise ValueError(attributes)
        if isinstance(value, dict):
            return Item({_text(key): self._join(it) for key, it in value.items()}, attributes)
        return Item(None if value is None else self._join(value), attributes)

    def _join(self, parts: Any) -> str:
        if isinstance(parts, str):
            return _text(parts)
        text, follows_nothing = "", False
        for part in parts:
            if isinstance(part, str):
                piece = part.removeprefix(":") if follows_nothing and not text else part
            elif "place" in part:
                piece = self._places[part["place"]]
            else:
                piece = self._base_value(part["base"])
            # An empty entry in a search path would stand for the current folder.
            text, follows_nothing = (text + piece if piece else text.removesuffix(":")), not piece
        return _text(text)


def _read_index(folder: str) -> dict[str, Any]:
    try:
        index = json.loads(Path(folder, _INDEX).read_text())
        if index["format"] == _FORMAT:
            return dict(index["items"])
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        raise ValueError(DAMAGED) from None
    raise ValueError(FROM_LATER_RELEASE)


def _whole_entry(entry: Any, folder: str) -> object:
    if entry is None or "file" not in entry:
        return entry
    return json.loads(Path(folder, os.path.basename(entry["file"])).read_text())


def _text(text: str) -> str:
    if b"\0" in os.fsencode(text):
        raise ValueError("no shell can hold a NUL")
    return text


def _is_as_wanted(name: str, item: Item | None, wanted: Item | None) -> bool:
    """Each version of bash lays out a function in its own way."""
    if item is None or wanted is None:
        return item is wanted
    return name.endswith("()") or item.value == wanted.value
