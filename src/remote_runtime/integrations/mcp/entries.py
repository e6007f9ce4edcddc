"""One server's entry in a configuration file."""

import os
import re
import shutil
from collections.abc import Mapping

from remote_runtime import ConfigurationError
from remote_runtime.integrations.mcp.document import Node
from remote_runtime.integrations.mcp.source import McpServer

_REFERENCE = re.compile(r"\$\$\{|\$\{([^}]*)(\}?)")
_VARIABLE = re.compile(r"(?:env:)?([A-Za-z_]\w*)(?::-((?:(?!\$\{).)*))?", re.DOTALL)
_OURSELVES = re.compile(r"(^|[\s/])remote[-_]runtime(\[[\w,-]*\])?([@=]\S*)?\s+mcp(\s|$)")
_TARGETS = ("command", "url", "serverUrl", "httpUrl")  # as various clients spell them
_TRANSPORTS = {"stdio": "stdio", "http": "http", "streamablehttp": "http"}


class Variables:
    def __init__(self, environment: Mapping[str, str]) -> None:
        self._environment = environment
        self.used: set[str] = set()
        """The values that were put in."""

    def expand(self, node: Node) -> str:
        def replace(reference: re.Match[str]) -> str:
            if reference[0] == "$${":
                return "${"
            if not reference[2] or not (variable := _VARIABLE.fullmatch(reference[1])):
                raise node.refuse(
                    "only ${NAME}, ${env:NAME} and ${NAME:-default} can be expanded; "
                    "write $${ for a plain ${"
                )
            name, default = variable.groups()
            if value := self._environment.get(name):
                self.used.add(value)
                return value
            if default is None and value is None:
                raise node.refuse(f"the variable {name} is not set; set it, or give a default")
            return default or ""

        return _REFERENCE.sub(replace, node.scalar())

    def expand_all(self, node: Node | None) -> dict[str, str]:
        return {key: self.expand(value) for key, value in node.fields().items()} if node else {}


def is_disabled(entry: Node) -> bool:
    fields = entry.fields()
    said = {
        fields[key].flag() == (key == "disabled")
        for key in ("disabled", "enabled")
        if key in fields
    }
    if len(said) > 1:
        raise entry.refuse("disabled and enabled disagree; keep one")
    return True in said


def is_this_command(entry: Node) -> bool:
    fields = entry.fields()
    if "command" not in fields:
        return False
    words = [fields["command"], *(fields["args"].items() if "args" in fields else ())]
    return bool(_OURSELVES.search(" ".join(word.scalar() for word in words)))


def server_from(entry: Node, variables: Variables, timeouts: Mapping[str, float]) -> McpServer:
    fields = entry.fields()
    targets = [key for key in _TARGETS if key in fields]
    if len(targets) != 1:
        both = f"it has both {' and '.join(targets)}; keep one"
        raise entry.refuse(both if targets else "it needs a command or a url")
    is_stdio = targets == ["command"]
    for node in (fields[key] for key in ("type", "transport") if key in fields):
        transport = _TRANSPORTS.get(re.sub(r"[-_\s]", "", node.text().lower()))
        if transport is None:
            raise node.refuse('this transport is not supported; use "stdio" or "http" (streamable)')
        if (transport == "stdio") != is_stdio:
            raise node.refuse(f"{transport} does not go with a {targets[0]}")

    target = variables.expand(fields[targets[0]]).strip()
    args = [variables.expand(item) for item in fields["args"].items()] if "args" in fields else []
    env = variables.expand_all(fields.get("env"))
    headers = variables.expand_all(fields.get("headers"))
    cwd = os.path.expanduser(variables.expand(fields["cwd"])) if "cwd" in fields else None
    if is_stdio:
        target = os.path.expanduser(target)
        if " " in target and not shutil.which(target) and shutil.which(target.split()[0]):
            raise fields["command"].refuse("give the program alone, and its arguments in args")
    command, url = (target, None) if is_stdio else (None, target)
    try:
        return McpServer(
            command, args, env=env, cwd=cwd or None, url=url, headers=headers, **timeouts
        )
    except ConfigurationError as error:
        raise entry.refuse(str(error)) from None
