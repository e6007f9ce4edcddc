"""Zed's `settings.json`, where tools are filtered by the agent's profile and its permissions."""

from collections.abc import Mapping

from remote_runtime.integrations.mcp.dialects.common import USE_APPROVE, Dialect
from remote_runtime.integrations.mcp.dialects.filters import ToolLists
from remote_runtime.integrations.mcp.document import Node
from remote_runtime.integrations.mcp.tool_filter import has_wildcard
from remote_runtime.integrations.mcp.variables import Syntax

# Zed's default profile, and the only one in which every server's tools are on unless turned off.
_WRITE_PROFILE = "write"


class Zed(Dialect):
    lists = (("context_servers",),)
    syntax = Syntax.NONE

    def common_fields(self, entry: Node) -> dict[str, Node]:
        fields = entry.fields()
        # In the older shape, `command` is an object that holds `path`, `args` and `env`.
        if "command" in fields and fields["command"].has("path"):
            fields |= fields["command"].fields()
            fields["command"] = fields.pop("path")
        return fields

    def check_runs_here(self, entry: Node) -> None:
        source = entry.at("source")
        if not (entry.has("command") or entry.has("url") or (source and source.value == "custom")):
            raise entry.unavailable("only Zed can start an extension; give a command or a url")

    def tool_filter(self, name: str, fields: Mapping[str, Node]) -> ToolLists:
        tools = super().tool_filter(name, fields)
        if agent := self.root.at("agent") or self.root.at("assistant"):
            self._apply_profile(agent, name, tools)
            if permissions := agent.at("tool_permissions"):
                self._apply_permissions(permissions, name, tools)
        return tools

    def _apply_profile(self, agent: Node, server: str, tools: ToolLists) -> None:
        chosen = node.text() if (node := agent.at("default_profile")) else _WRITE_PROFILE
        for name, profile in agent.fields_at("profiles").items():
            if name != chosen and profile.has("context_servers", server):
                self.notes.append(f"{profile.place} is ignored; only the default profile applies")
        switches = agent.fields_at("profiles", chosen, "context_servers", server, "tools")
        tools.exclude += [tool for tool, switch in switches.items() if not switch.flag()]
        all_on = agent.at("profiles", chosen, "enable_all_context_servers")
        if not (all_on.flag() if all_on else chosen == _WRITE_PROFILE):
            tools.keep_only([tool for tool in switches if not has_wildcard(tool)])

    def _apply_permissions(self, permissions: Node, server: str, tools: ToolLists) -> None:
        prefix, allowed = f"mcp:{server}:", []
        for key, rule in permissions.fields_at("tools").items():
            if not key.startswith(prefix):
                continue
            tool, action = key.removeprefix(prefix), self._action(rule)
            if (patterns := rule.at("always_deny")) and patterns.value:
                self.notes.append(f"{patterns.place} cannot be applied, so the tool is denied")
                action = "deny"
            if (patterns := rule.at("always_confirm")) and patterns.value:
                self.notes.append(f"{patterns.place} is ignored; {USE_APPROVE}")
            if action == "deny":
                tools.exclude.append(tool)
            elif action and not has_wildcard(tool):
                allowed.append(tool)
        if self._action(permissions) == "deny":
            tools.keep_only(allowed)

    def _action(self, rule: Node) -> str | None:
        if (node := rule.at("default")) is None:
            return None
        if node.text() not in ("allow", "confirm", "deny"):
            raise node.refuse('expected "allow", "confirm" or "deny"')
        if node.text() == "confirm":
            self.notes.append(f"{node.place} is ignored; {USE_APPROVE}")
        return node.text()
