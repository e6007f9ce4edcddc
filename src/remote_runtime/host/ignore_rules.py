"""Which names a `.gitignore` leaves out. pathspec translates the patterns."""

import os
import re
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from remote_runtime.system.folders import open_file


class _Rule(NamedTuple):
    regex: re.Pattern[str]
    ignores: bool
    is_for_folders: bool
    is_anchored: bool


class IgnoreRules:
    """The patterns of one file.

    They are asked about a folder before its contents, as git asks, so a pattern counts only where
    it matches the name itself. pathspec's own matching would let `!build` bring back `build/a.log`.
    """

    def __init__(self, lines: Iterable[str], *, is_strict: bool = False) -> None:
        self._rules: list[_Rule] = []
        for line in lines:
            try:
                self._rules += _rules_from(line)
            except (ValueError, re.error):
                if is_strict:  # git passes over such a line in a file
                    raise ValueError(f"exclude: {line!r} is not a gitignore pattern") from None
        self._rules.reverse()

    def ignores(self, name: str, is_folder: bool) -> bool | None:
        """`None` if no pattern matches it."""
        leaf = name.rpartition("/")[2]
        for regex, ignores, is_for_folders, is_anchored in self._rules:
            if is_folder or not is_for_folders:
                match = regex.search(name if is_anchored else leaf)
                if match and match.lastgroup is None:  # the group marks a match of a parent
                    return ignores
        return None


class Scope(NamedTuple):
    """Rules, and how a name in the given folder becomes a name in the folder that has them."""

    rules: IgnoreRules
    dropped_chars: int = 0
    """For rules below the given folder, the length of the path down to them."""
    added_prefix: str = ""
    """For rules above it, the path from them down to it."""

    def ignores(self, name: str, is_folder: bool) -> bool | None:
        return self.rules.ignores(self.added_prefix + name[self.dropped_chars :], is_folder)


def rules_in(folder: Path, names: Iterable[str]) -> list[IgnoreRules]:
    """The rules in a folder whose entries have these names, the strongest first."""
    files = [folder / ".gitignore"] if ".gitignore" in names else []
    if ".git" in names:
        files.append(_git_folder(folder / ".git") / "info/exclude")
    return [IgnoreRules(re.split("\r?\n", text)) for text in map(_read, files) if text]


def scopes_above(folder: Path) -> list[Scope]:
    """The rules of the repository that the folder is a part of, the strongest first."""
    if os.path.lexists(folder / ".git"):
        return []
    for top in folder.parents:
        if os.path.lexists(top / ".git"):
            return [
                Scope(rules, added_prefix=f"{folder.relative_to(parent).as_posix()}/")
                for parent in folder.parents[: folder.parents.index(top) + 1]
                for rules in rules_in(parent, [".gitignore", *[".git"] * (parent == top)])
            ]
    return []


def _rules_from(line: str) -> list[_Rule]:
    from pathspec import GitIgnoreSpec

    line = line if line.endswith("\\ ") else line.rstrip(" ")
    glob = line.removesuffix("/")
    return [
        _Rule(re.compile(each.regex.pattern, re.DOTALL), each.include, glob != line, "/" in glob)
        for each in GitIgnoreSpec.from_lines([glob], backend="simple").patterns
        if each.include is not None and each.regex is not None
    ]


def _git_folder(path: Path) -> Path:
    """In a worktree or a submodule, `.git` is a file that says where the folder is."""
    if not (pointer := _read(path)).startswith("gitdir: "):
        return path
    folder = path.parent / pointer.removeprefix("gitdir: ").strip()
    return folder / _read(folder / "commondir").strip()


def _read(path: Path) -> str:
    """Empty unless it is a regular file. An unreadable one raises: its rules may hide secrets."""
    with suppress(FileNotFoundError, NotADirectoryError):
        if stat.S_ISREG(os.lstat(path).st_mode):
            with open_file(path) as file:
                return os.fsdecode(file.read()).removeprefix("\ufeff")
    return ""
