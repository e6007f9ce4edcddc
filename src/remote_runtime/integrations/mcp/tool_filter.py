"""Which of one server's tools its configuration lets through."""

import logging
from collections.abc import Collection
from difflib import get_close_matches
from fnmatch import fnmatchcase

from remote_runtime import ConfigurationError

_MOST_CHECKED = 50
_MOST_TOOLS = 500


class ToolFilter:
    def __init__(self, included: Collection[str] | None, excluded: Collection[str]) -> None:
        self._included = _patterns(["*"] if included is None else included)
        self._excluded = _patterns(excluded)
        names = [*(included or ()), *excluded]
        self._unchecked = {name for name in names if not has_wildcard(name)}

    def passes(self, tool: str) -> bool:
        is_included = any(fnmatchcase(tool, pattern) for pattern in self._included)
        return is_included and not any(fnmatchcase(tool, pattern) for pattern in self._excluded)

    def warn_of_misspellings(self, server: str | None, tools: Collection[str]) -> None:
        """Warn once of each near miss. Other unknown names may be meant for another server."""
        unknown, self._unchecked = self._unchecked.difference(tools), set()
        for name in sorted(unknown)[:_MOST_CHECKED]:
            for meant in get_close_matches(name, list(tools)[:_MOST_TOOLS], n=1, cutoff=0.9):
                problem = "The filter of %s names %r, which it does not have. Did you mean %r?"
                logging.getLogger("remote_runtime").warning(
                    problem, server or "a server", name, meant
                )


def has_wildcard(pattern: str) -> bool:
    return "*" in pattern or "?" in pattern


def _patterns(names: Collection[str]) -> list[str]:
    """A bracket in a name stands for itself."""
    if isinstance(names, str) or not all(isinstance(name, str) for name in names):
        raise ConfigurationError("include_tools and exclude_tools must be lists of names")
    return [name.replace("[", "[[]") for name in names]
