"""Whether a link that a program made would stay inside `--out`, given the links already there."""

import os
import stat
import unicodedata
from collections import defaultdict
from collections.abc import Mapping
from itertools import dropwhile

from remote_runtime.cli.out_folder import OutFolder

_MOST_HOPS = 64


class LinkChecker:
    def __init__(self, out: OutFolder, new: Mapping[str, str]) -> None:
        self._out = out
        self._new: defaultdict[str, list[str]] = defaultdict(list)
        for name, target in new.items():
            self._new[_folded(name)].append(target)

    def stays_inside(self, name: str, target: str) -> bool:
        """Any new link may fail to be made, so each route is tried: through it, and without it."""
        routes: list[tuple[str, str, list[str]]] = [(name, target, [])]
        for _ in range(_MOST_HOPS):
            link, target, rest = routes.pop()
            if (parts := _destination(link, target)) is None:
                return False
            parts += rest
            for end in range(1, len(parts) + 1):
                place = "/".join(parts[:end])
                routes += ((place, each, parts[end:]) for each in self._targets_at(place))
            if not routes:
                return True
        return False

    def _targets_at(self, name: str) -> list[str]:
        targets = self._new.get(_folded(name), [])
        if (found := self._out.find(name)) is None or not stat.S_ISLNK(found.st_mode):
            return targets
        try:
            return [*targets, os.readlink(self._out.path_of(name))]
        except OSError:
            return ["/"]  # it could lead anywhere


def _destination(name: str, target: str) -> list[str] | None:
    """`None` if it may be outside. A `..` after a name could follow another link out."""
    folder = name.split("/")[:-1]
    parts = [part for part in target.split("/") if part not in ("", ".")]
    rest = list(dropwhile("..".__eq__, parts))
    depth = len(folder) - (len(parts) - len(rest))
    if not target or target.startswith("/") or "\0" in target or ".." in rest or depth < 0:
        return None
    return folder[:depth] + rest


def _folded(name: str) -> str:
    return unicodedata.normalize("NFD", name).casefold()  # some disks tell neither apart
