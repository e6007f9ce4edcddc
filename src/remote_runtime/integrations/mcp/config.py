"""The `mcpServers` file that desktop clients use, and our own settings in it."""

import os
from collections.abc import Collection
from dataclasses import dataclass, field
from difflib import get_close_matches
from fnmatch import fnmatchcase
from itertools import accumulate
from pathlib import Path

from remote_runtime import ConfigurationError, Runtime, identifier_for
from remote_runtime.codemode import CodeMode, Group, Policy
from remote_runtime.integrations.mcp import entries
from remote_runtime.integrations.mcp.document import Node, read_document
from remote_runtime.integrations.mcp.source import McpServer

_LISTS = ("mcpServers", "servers")
_OURS = "remoteRuntime"
_MISPLACED = ("command", "url", *_LISTS)
_TIMEOUTS = {"connectSeconds": "connect_seconds", "callSeconds": "call_seconds"}
_SETTINGS = ("allow", "deny", "groups", "audit", *_TIMEOUTS)
_MISSED = {
    "timeout": f"use {_OURS}.callSeconds or {_OURS}.connectSeconds",
    "envFile": "put its variables in env",
    **dict.fromkeys(("disabledTools", "excludeTools"), f"use {_OURS}.deny"),
    **dict.fromkeys(("enabledTools", "includeTools"), f"use {_OURS}.allow"),
}


@dataclass(kw_only=True)
class Config:
    """What `read_config` found. It may be changed before `code_mode` is called."""

    servers: dict[str, McpServer] = field(default_factory=dict)
    policy: Policy = field(default_factory=Policy)
    audit: Path | None = None
    secrets: set[str] = field(default_factory=set, repr=False)
    notes: list[str] = field(default_factory=list)
    """What was skipped or ignored, where its author might not expect that."""

    def code_mode(self, *, runtime: Runtime | None = None) -> CodeMode:
        return CodeMode(
            self.servers,
            runtime=runtime,
            policy=self.policy,
            audit=self.audit,
            secrets=self.secrets,
        )


def read_config(path: str | os.PathLike[str]) -> Config:
    """Nothing is started. Whatever is ambiguous raises `ConfigurationError`, naming its place."""
    file = Path(os.path.expanduser(path))
    try:
        return _config_from(read_document(file), file.absolute().parent)
    except ConfigurationError as error:
        raise ConfigurationError(f"{os.fspath(path)}: {error}") from None


def _config_from(root: Node, folder: Path) -> Config:
    top, variables = root.fields(), entries.Variables(os.environ)
    config, listed = Config(secrets=variables.used), _entries_in(top)
    ours = _known(top[_OURS], _SETTINGS) if _OURS in top else {}
    timeouts = {name: ours[key].seconds() for key, name in _TIMEOUTS.items() if key in ours}
    for name, entry in listed.items():
        if entries.is_disabled(entry):
            continue
        if entries.is_this_command(entry):
            config.notes.append(f"{entry.place} is this command, so it is skipped")
            continue
        config.servers[name] = entries.server_from(entry, variables, timeouts)
        config.notes += [
            f"{node.place} is ignored; {_MISSED[key]}"
            for key, node in entry.fields().items()
            if key in _MISSED and node.value
        ]
    if not config.servers:
        config.notes.append("the configuration has no server to use")

    if ours:
        groups = ours["groups"].fields() if "groups" in ours else {}
        config.policy = Policy(
            allow=_patterns(ours["allow"], listed, config.servers) if "allow" in ours else None,
            deny=_patterns(ours["deny"], listed, config.servers) if "deny" in ours else (),
            groups={name: _group(node, listed, config.servers) for name, node in groups.items()},
        )
        if "audit" in ours:
            ours["audit"].text()  # `true` is not a file's name
            config.audit = folder / os.path.expanduser(variables.expand(ours["audit"]))
    return config


def _entries_in(top: dict[str, Node]) -> dict[str, Node]:
    has_list = any(key in top for key in _LISTS)
    for key, node in top.items():
        if key in (*_LISTS, _OURS):
            continue
        # Unknown keys are other clients' business, but these slips would silently lose something.
        for meant in [_OURS] if has_list else [_OURS, *_LISTS]:
            if get_close_matches(key.lower(), [meant.lower()], cutoff=0.85):
                raise node.refuse(f"did you mean {meant}?")
        if not has_list and (key in ("command", "url") or any(map(node.has, _MISPLACED))):
            raise node.refuse("servers belong under a top-level mcpServers key")
    listed: dict[str, Node] = {}
    for key in _LISTS:
        for name, entry in (top[key].fields() if key in top else {}).items():
            if name in listed:
                raise entry.refuse(f"{listed[name].place} has the same name; remove one")
            listed[name] = entry
    return listed


def _patterns(node: Node, listed: Collection[str], active: Collection[str]) -> list[str]:
    """Code mode refuses a pattern for a server that it lacks, so those for skipped ones go."""
    patterns = _names(node)
    for item, pattern in zip(node.items(), patterns, strict=True):
        if not _could_reach(pattern, listed):
            raise item.refuse(f"it matches no server; there are {', '.join(listed) or 'none'}")
    return [pattern for pattern in patterns if _could_reach(pattern, active)]


def _could_reach(pattern: str, servers: Collection[str]) -> bool:
    """Whether it could match some tool of theirs. A wildcard can span the dot."""
    names = [*servers, *(identifier_for(name, is_global=True) for name in servers)]
    starts = list(accumulate(f"{pattern}.*"))
    return any(fnmatchcase(f"{name}.", start) for name in names for start in starts)


def _group(node: Node, listed: Collection[str], active: Collection[str]) -> Group:
    fields = _known(node, ("servers", "mode"))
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


def _known(node: Node, keys: Collection[str]) -> dict[str, Node]:
    for key, member in node.members().items():
        if key not in keys:
            raise member.refuse(f"unknown key; expected one of {', '.join(keys)}")
    return node.fields()


def _names(node: Node) -> list[str]:
    return [item.text().strip() for item in node.items()]
