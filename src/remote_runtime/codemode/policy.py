"""Which tools a program may call, and which it may not mix."""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from fnmatch import fnmatchcase
from itertools import accumulate
from typing import Any, Literal

from remote_runtime import ConfigurationError, identifier_for


@dataclass(frozen=True, kw_only=True)
class ToolCall:
    """A call that awaits approval. The names are the server's own, and the arguments are valid."""

    server: str
    tool: str
    arguments: Mapping[str, Any]
    client: str | None
    spelling: str = field(default="", compare=False)
    """The tool's name in programs, such as `my_files.read_file`."""
    read_only: bool | None = field(default=None, compare=False)
    """As in `Tool`."""
    destructive: bool | None = field(default=None, compare=False)
    """As in `Tool`."""

    def matches(self, patterns: Sequence[str]) -> bool:
        """Whether `deny` would cover this call, if it had these patterns."""
        alias = self.spelling.partition(".")[2] or self.tool
        return matches_tool(patterns, self.server, self.tool, alias)


@dataclass(frozen=True)
class Group:
    """Once a run or session touches one strict group, the other strict groups are closed to it."""

    servers: Sequence[str]
    _: KW_ONLY
    mode: Literal["strict", "open"] = "strict"

    def __post_init__(self) -> None:
        _check_names(self.servers, "a group's servers")
        if self.mode not in ("strict", "open"):
            raise ConfigurationError(f'a group\'s mode is "strict" or "open", not {self.mode!r}')


@dataclass(frozen=True, kw_only=True)
class Policy:
    """Patterns are `server`, `server.tool`, or either with `*`. Denying wins."""

    allow: Sequence[str] | None = None
    deny: Sequence[str] = ()
    approve: Callable[[ToolCall], Awaitable[bool] | bool] | None = None
    """Asked before each tool call, which goes ahead only on `True`. To say why it refuses, it can
    raise a `ToolError` with the code `not-approved`."""
    groups: Mapping[str, Group] = field(default_factory=dict)

    def __post_init__(self) -> None:
        _check_names(self.allow or (), "allow")
        _check_names(self.deny, "deny")
        if not all(isinstance(group, Group) for group in self.groups.values()):
            raise ConfigurationError("groups must map each name to a Group")


def check_patterns(policy: Policy, servers: Collection[str]) -> None:
    """A misspelled server in `deny` would deny nothing, in silence."""
    for pattern in (*(policy.allow or ()), *policy.deny):
        if not any(could_reach(pattern, server) for server in servers):
            raise ConfigurationError(f"the pattern {pattern!r} matches no server")


def could_reach(pattern: str, server: str) -> bool:
    """Whether it could match some tool of that server. A wildcard can span the dot."""
    return any(fnmatchcase(f"{server}.", start) for start in accumulate(f"{pattern}.*"))


def full_names(server: str, *tools: str) -> list[str]:
    """Each tool as `server.tool`, under both the server's own name and its name in programs."""
    return [f"{name}.{tool}" for name in (server, identifier_for(server)) for tool in tools]


def matches_tool(patterns: Sequence[str], server: str, tool: str, alias: str) -> bool:
    """Whether a pattern matches any spelling of the tool.

    That includes its usual spelling even if its `alias` has a number, as in `get_user_2`.
    """
    usual = identifier_for(tool, is_global=False)
    return _matches(patterns, full_names(server, tool, alias, usual))


def _matches(patterns: Sequence[str], spellings: Collection[str]) -> bool:
    forms = [form for pattern in patterns for form in (pattern, f"{pattern}.*")]
    return any(fnmatchcase(name, form) for name in spellings for form in forms)


def permits(policy: Policy, *spellings: str) -> bool:
    is_allowed = policy.allow is None or _matches(policy.allow, spellings)
    return is_allowed and not _matches(policy.deny, spellings)


def strict_groups(policy: Policy, servers: Collection[str]) -> dict[str, str]:
    """Map each server that is in a strict group to that group's name."""
    groups: dict[str, str] = {}
    for name, group in policy.groups.items():
        for server in group.servers:
            if server not in servers:
                known = ", ".join(servers) or "none"
                raise ConfigurationError(
                    f"group {name!r}: no server is {server!r}; there are {known}"
                )
            if group.mode == "strict" and groups.setdefault(server, name) != name:
                raise ConfigurationError(f"the server {server!r} is in two strict groups")
    return groups


def _check_names(names: object, what: str) -> None:
    # A bare string would be read as a list of its characters, and so match nothing.
    if not isinstance(names, list | tuple | set | frozenset) or not all(
        isinstance(name, str) for name in names
    ):
        raise ConfigurationError(f"{what} must be a list of names")
