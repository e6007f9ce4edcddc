"""A client's file of MCP servers, and our own settings in it."""

import os
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path

from remote_runtime import ConfigurationError, Runtime, identifier_for
from remote_runtime.codemode import RESERVED_NAMES, CodeMode, Group, Policy
from remote_runtime.codemode.policy import could_reach
from remote_runtime.integrations.mcp import dialects, entries
from remote_runtime.integrations.mcp.approvals import Approvals
from remote_runtime.integrations.mcp.dialects.common import Dialect
from remote_runtime.integrations.mcp.document import Node, UnavailableError, read_document
from remote_runtime.integrations.mcp.source import McpServer
from remote_runtime.integrations.mcp.variables import Syntax, Variables

_LIST_KEYS = ("mcpServers", "servers")
_SETTINGS_KEY = "remoteRuntime"
_SERVER_KEYS = ("command", "url", *_LIST_KEYS)
_TIMEOUTS = {"connectSeconds": "connect_seconds", "callSeconds": "call_seconds"}
_SETTINGS = ("allow", "deny", "approve", "approveDestructive", "groups", "audit", *_TIMEOUTS)


@dataclass(kw_only=True)
class Config:
    """What `read_config` found. It may be changed before `code_mode` is called."""

    servers: dict[str, McpServer] = field(default_factory=dict)
    unavailable: dict[str, str] = field(default_factory=dict)
    """The servers whose entries cannot work, each with the reason and a remedy."""
    policy: Policy = field(default_factory=Policy)
    audit: Path | None = None
    secrets: set[str] = field(default_factory=set, repr=False)
    notes: list[str] = field(default_factory=list)
    """What was skipped or ignored, where its author might not expect that."""

    def code_mode(self, *, runtime: Runtime | None = None) -> CodeMode:
        # The caller may have supplied a server in place of one that was unavailable.
        missing = {name: why for name, why in self.unavailable.items() if name not in self.servers}
        return CodeMode(
            self.servers,
            unavailable=missing,
            runtime=runtime,
            policy=self.policy,
            audit=self.audit,
            secrets=self.secrets,
        )


def read_config(path: str | os.PathLike[str]) -> Config:
    """Nothing is started. An entry that cannot work makes only its own server unavailable.

    Any other fault raises `ConfigurationError`, naming its place. So does a file whose entries are
    all malformed.
    """
    file = Path(os.path.expanduser(path))
    try:
        return _config_from(read_document(file), file.absolute())
    except ConfigurationError as error:
        raise ConfigurationError(f"{os.fspath(path)}: {error}") from None


def _config_from(root: Node, file: Path) -> Config:
    top, config = root.fields(), Config()
    dialect = dialects.dialect_of(root, file, config.notes)
    has_list = dialect.is_recognised()
    _refuse_mistaken_keys(top, has_list=has_list)
    settings = _known_fields(top[_SETTINGS_KEY], _SETTINGS) if _SETTINGS_KEY in top else {}
    timeouts = {name: settings[key].seconds() for key, name in _TIMEOUTS.items() if key in settings}
    variables = Variables(dialect.syntax, file, config.secrets, config.notes)

    _add_servers(config, dialect, variables, timeouts)
    _withdraw_unusable_names(config)
    config.notes += [f"{name} is unavailable: {why}" for name, why in config.unavailable.items()]
    if not config.servers:
        searched = "" if has_list else f"; it has none of the keys {', '.join(dialects.LIST_KEYS)}"
        config.notes.append(f"the configuration has no server to use{searched}")

    listed = dict.fromkeys([*dialect.entries, *dialect.names_elsewhere()])
    config.policy = _policy(settings, listed, active={*config.servers, *config.unavailable})
    if "audit" in settings:
        settings["audit"].text()  # `true` is not a file's name
        audit = Variables(Syntax.BRACES, file, config.secrets, config.notes).expand(
            settings["audit"]
        )
        config.audit = file.parent / os.path.expanduser(audit)
    # A rule for the whole file is read once for each server, and may be noted each time.
    config.notes = list(dict.fromkeys(config.notes))
    return config


def _refuse_mistaken_keys(top: Mapping[str, Node], *, has_list: bool) -> None:
    """Unknown keys are the client's business, but these slips would silently lose something."""
    for key, node in top.items():
        if key in (*_LIST_KEYS, _SETTINGS_KEY):
            continue
        for meant in [_SETTINGS_KEY] if has_list else [_SETTINGS_KEY, *_LIST_KEYS]:
            if get_close_matches(key.lower(), [meant.lower()], cutoff=0.85):
                raise node.refuse(f"did you mean {meant}?")
        if not has_list and (key in ("command", "url") or any(map(node.has, _SERVER_KEYS))):
            raise node.refuse("servers belong under a top-level mcpServers key")


def _add_servers(
    config: Config, dialect: Dialect, variables: Variables, timeouts: Mapping[str, float]
) -> None:
    malformed: list[ConfigurationError] = []
    for name in dialect.entries:
        try:
            if server := entries.server_from(name, dialect, variables, timeouts):
                config.servers[name] = server
        except ConfigurationError as error:
            config.unavailable[name] = str(error)
            if not isinstance(error, UnavailableError):
                malformed.append(error)
    if malformed and len(malformed) == len(dialect.entries):
        raise malformed[0]


def _withdraw_unusable_names(config: Config) -> None:
    """Drop servers whose name in a program is reserved, or is shared and so ambiguous."""
    by_spelling: defaultdict[str, list[str]] = defaultdict(list)
    for name in config.servers:
        by_spelling[identifier_for(name)].append(name)
    for spelling, names in by_spelling.items():
        if spelling in RESERVED_NAMES:
            reason = f"programs have another use for the name {spelling}; rename the server"
        elif len(names) > 1:
            reason = f"{names[0]!r} and {names[1]!r} would both be {spelling}; rename one"
        else:
            continue
        for name in names:
            del config.servers[name]
            config.unavailable[name] = reason


def _policy(
    settings: Mapping[str, Node], listed: Collection[str], active: Collection[str]
) -> Policy:
    patterns = {
        key: _patterns(settings[key], listed, active)
        for key in ("allow", "deny", "approve")
        if key in settings
    }
    asked = patterns.get("approve", [])
    destructive = "approveDestructive" in settings and settings["approveDestructive"].flag()
    groups = settings["groups"].fields() if "groups" in settings else {}
    return Policy(
        allow=patterns.get("allow"),
        deny=patterns.get("deny", ()),
        approve=Approvals(asked, destructive=destructive) if asked or destructive else None,
        groups={name: _group(node, listed, active) for name, node in groups.items()},
    )


def _patterns(node: Node, listed: Collection[str], active: Collection[str]) -> list[str]:
    """Drop patterns that reach only skipped servers, since code mode would refuse them."""
    patterns = _names(node)
    for item, pattern in zip(node.items(), patterns, strict=True):
        if not _could_reach_any(pattern, listed):
            raise item.refuse(f"it matches no server; there are {', '.join(listed) or 'none'}")
    return [pattern for pattern in patterns if _could_reach_any(pattern, active)]


def _could_reach_any(pattern: str, servers: Collection[str]) -> bool:
    """Whether it could match a tool of one of them, under the server's own name or a program's."""
    names = [*servers, *map(identifier_for, servers)]
    return any(could_reach(pattern, name) for name in names)


def _group(node: Node, listed: Collection[str], active: Collection[str]) -> Group:
    fields = _known_fields(node, ("servers", "mode"))
    if "servers" not in fields:
        raise node.refuse("it needs a list of servers")
    for server in fields["servers"].items():
        if server.text() not in listed:
            raise server.refuse(f"there is no such server; there are {', '.join(listed) or 'none'}")
    servers = [name for name in _names(fields["servers"]) if name in active]
    mode = fields["mode"].text() if "mode" in fields else "strict"
    if mode not in ("strict", "open"):
        raise fields["mode"].refuse('expected "strict" or "open"')
    return Group(servers, mode="strict" if mode == "strict" else "open")


def _known_fields(node: Node, keys: Collection[str]) -> dict[str, Node]:
    for key, member in node.members.items():
        if key not in keys:
            raise member.refuse(f"unknown key; expected one of {', '.join(keys)}")
    return node.fields()


def _names(node: Node) -> list[str]:
    return [item.text().strip() for item in node.items()]
