"""A folder of the host's that a run is given, and the walk through it, which follows no link."""

import os
import stat
from collections.abc import Generator, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from remote_runtime.host.ignore_rules import IgnoreRules, Scope, rules_in, scopes_above
from remote_runtime.protocol.names import is_file_name, is_inner_link
from remote_runtime.system.folders import OpenFolder

BAD_NAME = "not sent: its name is too long, or is not UTF-8"
BAD_KIND = "not sent: it is a link or a special file"


class Folder:
    """A value for `files`: a folder, without what is ignored or excluded.

    `gitignore` honours `.gitignore` files and `.git/info/exclude`, which never hide `.git` itself.
    `exclude` takes patterns of the same form. They come first, so `!name` sends an ignored file.
    """

    def __init__(
        self, path: str | os.PathLike[str], *, gitignore: bool = False, exclude: Iterable[str] = ()
    ) -> None:
        patterns = [exclude] if isinstance(exclude, str) else list(exclude)
        if not all(isinstance(pattern, str) for pattern in patterns):
            raise TypeError("exclude must be a list of patterns, each a str")
        self._path = os.path.normpath(path)
        self._gitignore = gitignore
        self._patterns = patterns
        self._excluded = Scope(IgnoreRules(patterns, is_strict=True))

    def __repr__(self) -> str:
        return f"Folder({self._path!r}, gitignore={self._gitignore}, exclude={self._patterns})"

    def names(self) -> Iterator[str]:
        """The files and links that would be sent now, by their names in the folder."""
        for entry in walk(self):
            if entry.problem is None and not stat.S_ISDIR(entry.status.st_mode):
                yield entry.name


class Entry(NamedTuple):
    name: str
    parent: OpenFolder
    """Its folder, which is open until the next entry is asked for."""
    leaf: str
    status: os.stat_result
    link: str | None
    problem: str | None
    """Why it cannot be sent."""


class _Level(NamedTuple):
    prefix: str
    folder: OpenFolder
    leaves: Iterator[str]
    scopes: list[Scope] | None
    """The ignore rules that hold here, the strongest first. `None` where none are read."""


def walk(folder: Folder, under: str = "") -> Generator[Entry, None, None]:
    """Yield what is not left out, each folder before its contents. Names begin with `under`."""
    top = Path(os.path.realpath(folder._path))
    stack: list[_Level] = []  # not recursion, which a deep folder would exhaust

    def enter(prefix: str, opened: OpenFolder, scopes: list[Scope] | None) -> None:
        try:
            leaves = sorted(opened.leaves())
            if scopes is not None:
                own = [Scope(rules, len(prefix)) for rules in rules_in(top / prefix, leaves)]
                scopes = own + scopes
        except BaseException:
            opened.close()
            raise
        stack.append(_Level(prefix, opened, iter(leaves), scopes))

    try:
        scopes = scopes_above(top) if folder._gitignore else None
        enter("", OpenFolder(folder._path), scopes)
        while stack:
            prefix, parent, leaves, scopes = stack[-1]
            if (leaf := next(leaves, None)) is None:
                stack.pop().folder.close()
                continue
            name, status = prefix + leaf, parent.status_of(leaf)
            is_folder = stat.S_ISDIR(status.st_mode)
            scopes = None if leaf == ".git" else scopes
            if _is_left_out(name, is_folder, [folder._excluded, *(scopes or ())]):
                continue
            link = parent.target_of(leaf) if stat.S_ISLNK(status.st_mode) else None
            is_sendable = is_folder or stat.S_ISREG(status.st_mode) or is_inner_link(name, link)
            problem = None if is_sendable else BAD_KIND
            if not is_file_name(under + name):
                problem = BAD_NAME
            yield Entry(under + name, parent, leaf, status, link, problem)
            if is_folder and problem is None:
                enter(f"{name}/", OpenFolder(leaf, inside=parent), scopes)
    finally:
        for unfinished in stack:
            unfinished.folder.close()


def _is_left_out(name: str, is_folder: bool, scopes: list[Scope]) -> bool:
    for scope in scopes:
        if (verdict := scope.ignores(name, is_folder)) is not None:
            return verdict
    return False
