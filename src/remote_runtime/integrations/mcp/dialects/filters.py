"""Clients' tool filters, as the two lists that `McpServer` takes.

Where a client's rule cannot be put exactly, the result allows less than the client, never more.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from remote_runtime.integrations.mcp.document import Node
from remote_runtime.integrations.mcp.tool_filter import has_wildcard

_DENY_LISTS = ("disabledTools", "excludeTools", "disabled_tools")
# Each allow-list, and whether "*" means every tool in it. Gemini and Codex compare whole names.
_ALLOW_LISTS = {"tools": True, "enabledTools": True, "includeTools": False, "enabled_tools": False}
_VARIABLE = re.compile(r"\$[{A-Za-z_]|\{(?:env|file):")


@dataclass
class ToolLists:
    """Names or patterns. An `include` of `None` is every tool, and excluding wins."""

    include: list[str] | None = None
    exclude: list[str] = field(default_factory=list)

    def keep_only(self, allowed: Collection[str]) -> None:
        """Narrow `include` to what is also allowed by these names or patterns."""
        if self.include is None:
            self.include = list(allowed)
            return
        exact, patterns = set(allowed), [item for item in allowed if has_wildcard(item)]
        self.include = [
            name
            for name in self.include
            if name in exact
            or (not has_wildcard(name) and any(fnmatchcase(name, each) for each in patterns))
        ]


def filter_of_entry(fields: Mapping[str, Node], notes: list[str]) -> ToolLists:
    """These keys are read in every client's file, since entries are pasted between files."""
    tools = ToolLists()
    for key in _DENY_LISTS:
        tools.exclude += names_in(fields.get(key))
    for key, star_means_all in _ALLOW_LISTS.items():
        if (node := fields.get(key)) is None:
            continue
        names = ["*"] if node.value == "*" else names_in(node)
        if star_means_all and "*" in names:
            continue
        if any(map(has_wildcard, names)):
            notes.append(f"{node.place} takes whole names, so a wildcard in it allows nothing")
        if key == "includeTools":  # Gemini reads "search(anything)" as the tool "search".
            names = [name.partition("(")[0] for name in names]
        tools.keep_only([name for name in names if not has_wildcard(name)])
    return tools


def names_in(node: Node | None) -> list[str]:
    return [plain_name(item.text(), item) for item in node.items()] if node else []


def plain_name(name: str, node: Node) -> str:
    """Some clients expand variables in a filter, where an unexpanded one would deny nothing."""
    if _VARIABLE.search(name):
        raise node.refuse("a variable is not expanded here; write the name itself")
    return name.strip()


def after_prefix(pattern: str, prefix: str) -> list[str]:
    """Turn a pattern for `prefix` plus a tool's name into patterns for the name alone.

    A `*` can end inside the prefix or after it, so there may be several: after `git_`, the pattern
    `*_log` leaves both `*_log` and `log`.
    """
    pattern = re.sub(r"\*+", "*", pattern)
    positions = {0}
    for char in prefix:
        positions |= {at + 1 for at in positions if pattern[at : at + 1] == "*"}
        staying = {at for at in positions if pattern[at : at + 1] == "*"}
        positions = staying | {at + 1 for at in positions if pattern[at : at + 1] in (char, "?")}
    return [pattern[at:] for at in sorted(positions) if at < len(pattern)]


def original_spellings(pattern: str) -> Iterator[str]:
    """Widen a denial that names tools as a client does, with `_` in place of other punctuation.

    Next to a `*`, a `?` would make `list_*` deny `listen`, so there the usual marks are tried.
    """
    widened = re.sub(r"(?<!\*)_(?!\*)", "?", pattern)
    yield from dict.fromkeys(widened.replace("_", mark) for mark in "_./: ")
