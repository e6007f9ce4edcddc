"""One server's entry in a configuration file."""

import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Literal

from remote_runtime import ConfigurationError
from remote_runtime.integrations.mcp.dialects.common import USE_APPROVE, Dialect
from remote_runtime.integrations.mcp.document import Node, UnavailableError
from remote_runtime.integrations.mcp.source import McpServer
from remote_runtime.integrations.mcp.variables import Variables

_THIS_COMMAND = re.compile(r"(^|[\s/])remote[-_]runtime(\[[\w,-]*\])?([@=]\S*)?\s+mcp(\s|$)")
_TARGETS = ("command", "url", "serverUrl", "httpUrl")  # as various clients spell them
_TRANSPORTS = {
    "stdio": "stdio",
    "local": "stdio",
    "http": "http",
    "streamablehttp": "http",
    "sse": "sse",
}
# Settings whose author would expect an effect, each with what to do instead.
_IGNORED = {
    "timeout": "use remoteRuntime.callSeconds or remoteRuntime.connectSeconds",
    "headersHelper": "put the headers in headers",
    "http_headers_helper": "put the headers in http_headers or env_http_headers",
    "bearer_token": "use bearer_token_env_var",
    "sandboxEnabled": "the server runs on the host, with no sandbox",
    "default_tools_approval_mode": USE_APPROVE,
}


def server_from(
    name: str, dialect: Dialect, variables: Variables, timeouts: Mapping[str, float]
) -> McpServer | None:
    """The server of one entry, or `None` if the entry is to be skipped.

    Raises `UnavailableError` if it cannot work, and `ConfigurationError` if it is malformed.
    """
    entry, notes = dialect.entries[name], dialect.notes
    if _is_disabled(entry):
        return None
    fields = dialect.common_fields(entry)
    if _is_this_command(fields):
        notes.append(f"{entry.place} is this command, so it is skipped")
        return None
    with _reading_filters():
        if switch := dialect.switched_off_by(name):
            notes.append(f"{entry.place} is skipped because of {switch.place}")
            return None
        tools = dialect.tool_filter(name, fields)

    dialect.check_runs_here(entry)
    target = _target_key(entry, fields)
    transport = _transport(fields, target)
    if transport == "http" and dialect.http_may_be_sse:
        transport = None
    args = [variables.expand(item) for item in fields["args"].items()] if "args" in fields else []
    env = dialect.env(fields, variables)
    headers = dialect.headers(fields, variables)
    cwd = os.path.expanduser(variables.expand(fields["cwd"])) if "cwd" in fields else None
    seconds = {**timeouts, **dialect.timeouts(fields)}
    # Some clients have a list of their own under this key.
    given_roots = fields["roots"].value if "roots" in fields else None
    roots = given_roots if isinstance(given_roots, bool) else None
    command = url = None
    if target == "command":
        command, ignored = _command(fields["command"], variables), _IGNORED
        if "envFile" in fields:
            env = variables.read_env_file(fields["envFile"]) | env
    else:
        url = variables.expand(fields[target]).strip()
        ignored = {**_IGNORED, "envFile": "it goes with a command, not a url"}
        _check_sign_in(fields, headers)
    try:
        server = McpServer(
            command,
            args,
            env=env,
            cwd=cwd or None,
            url=url,
            headers=headers,
            transport=transport,
            include_tools=tools.include,
            exclude_tools=tools.exclude,
            name=name,
            roots=roots,
            **seconds,
        )
    except ConfigurationError as error:
        raise entry.refuse(str(error)) from None
    for key, node in fields.items():
        if key in ignored and node.value:
            notes.append(f"{node.place} is ignored; {ignored[key]}")
    if tools.include == []:
        notes.append(f"{entry.place} has no tools, because the client's filter allows none")
    return server


@contextmanager
def _reading_filters() -> Iterator[None]:
    """To go on without a filter would offer the very tools that it is there to hide."""
    try:
        yield
    except ConfigurationError as error:
        raise UnavailableError(f"a filter cannot be understood: {error}") from None


def _is_disabled(entry: Node) -> bool:
    fields = entry.fields()
    verdicts = {
        fields[key].flag() == (key == "disabled")
        for key in ("disabled", "enabled")
        if key in fields
    }
    if len(verdicts) > 1:
        raise entry.refuse("disabled and enabled disagree; keep one")
    return True in verdicts


def _is_this_command(fields: Mapping[str, Node]) -> bool:
    if "command" not in fields:
        return False
    words = [fields["command"], *(fields["args"].items() if "args" in fields else ())]
    return bool(_THIS_COMMAND.search(" ".join(word.scalar() for word in words)))


def _target_key(entry: Node, fields: Mapping[str, Node]) -> str:
    targets = [key for key in _TARGETS if key in fields]
    if len(targets) != 1:
        both = f"it has both {' and '.join(targets)}; keep one"
        raise entry.refuse(both if targets else "it needs a command or a url")
    return targets[0]


def _transport(fields: Mapping[str, Node], target: str) -> Literal["http", "sse"] | None:
    """`None` is for a command, and for a url whose transport is found on connecting."""
    stated = {"http"} if target == "httpUrl" else set()
    for node in (fields[key] for key in ("type", "transport") if key in fields):
        transport = _TRANSPORTS.get(re.sub(r"[-_\s]", "", node.text().lower()))
        if transport is None:
            raise node.unavailable('this transport is not supported; use "stdio", "http" or "sse"')
        if (transport == "stdio") != (target == "command"):
            raise node.refuse(f"{transport} does not go with a {target}")
        stated.add(transport)
        if len(stated) > 1:
            raise node.refuse("the entry asks for both http and sse; keep one")
    return "http" if "http" in stated else "sse" if "sse" in stated else None


def _command(node: Node, variables: Variables) -> str:
    command = os.path.expanduser(variables.expand(node).strip())
    if " " in command and not shutil.which(command) and shutil.which(command.split()[0]):
        raise node.refuse("give the program alone, and its arguments in args")
    return command


def _check_sign_in(fields: Mapping[str, Node], headers: Mapping[str, str]) -> None:
    """The client keeps its OAuth tokens to itself, so the entry must bring a token of its own."""
    if any(name.lower() == "authorization" for name in headers):
        return
    for key, node in fields.items():
        if _asks_for_oauth(key, node):
            raise node.unavailable(
                "OAuth is not supported; send a token in an Authorization header, "
                "or use a command that signs in and relays to the server"
            )


def _asks_for_oauth(key: str, node: Node) -> bool:
    match key:
        case "oauth":
            switch = node.at("enabled") if node.is_object else node
            return switch is None or switch.value is not False
        case "auth":  # Cursor's key
            return node.has("CLIENT_ID") or node.value == "oauth"
        case "authProviderType":  # Gemini's key, whose default signs in only if the server asks
            return node.value != "dynamic_discovery"
    return key == "oauth_resource"  # Codex's key
