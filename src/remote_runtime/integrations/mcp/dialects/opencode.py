"""opencode's `opencode.json`. Its rules name a tool `server_tool`, and the last match decides."""

import re
from collections.abc import Mapping

from remote_runtime.integrations.mcp.dialects.common import USE_APPROVE, USE_DENY, Dialect, is_entry
from remote_runtime.integrations.mcp.dialects.filters import (
    ToolLists,
    after_prefix,
    original_spellings,
    plain_name,
)
from remote_runtime.integrations.mcp.document import Node
from remote_runtime.integrations.mcp.tool_filter import has_wildcard
from remote_runtime.integrations.mcp.variables import Syntax


class Opencode(Dialect):
    lists = (("mcp",),)
    syntax = Syntax.TAGS

    def is_recognised(self) -> bool:
        # Gemini and VS Code keep other things under `mcp`.
        node = self.root.at("mcp")
        if node is None or not node.is_object:
            return False
        return not node.value or any(map(is_entry, node.fields().values()))

    def note_what_is_ignored(self) -> None:
        agents = self.root.at("agent")
        for agent in agents.fields().values() if agents and agents.is_object else ():
            for key in filter(agent.has, ("tools", "permission")):
                self.notes.append(
                    f"{agent.place}.{key} is for one agent, and is ignored; {USE_DENY}"
                )

    def common_fields(self, entry: Node) -> dict[str, Node]:
        fields = entry.fields()
        if (command := fields.get("command")) and isinstance(command.value, list):
            if not command.value:
                raise command.refuse("it needs the program, then its arguments")
            fields["command"], *args = command.items()
            fields["args"] = Node(args, command.place)
        if "environment" in fields:
            fields["env"] = fields.pop("environment")
        # A remote server may speak either transport, which is what a url with no type means.
        if "type" in fields and fields["type"].value == "remote":
            del fields["type"]
        return fields

    def tool_filter(self, name: str, fields: Mapping[str, Node]) -> ToolLists:
        tools, ruled = super().tool_filter(name, fields), self._filter_by_rules(name)
        if ruled.include is not None:
            tools.keep_only(ruled.include)
        for pattern in ruled.exclude:
            tools.exclude += original_spellings(pattern)
        return tools

    def _filter_by_rules(self, server: str) -> ToolLists:
        prefix = re.sub(r"[^a-zA-Z0-9_-]", "_", server) + "_"
        tools, denies_by_wildcard = ToolLists(), False
        for key, rule in self._rules().items():
            patterns = after_prefix(plain_name(key, rule), prefix)
            # opencode's docs also switch a server off by its name alone.
            if key == server and rule.value in (False, "deny"):
                patterns = ["*"]
            if not patterns or (is_allowed := self._allows(rule)) is None:
                continue
            is_wide = any(map(has_wildcard, patterns))
            if "*" in patterns:  # It decides for every tool, whatever came before.
                tools, denies_by_wildcard = ToolLists(None if is_allowed else []), False
            elif not is_allowed:
                tools.exclude += patterns
                denies_by_wildcard |= is_wide
            else:
                if tools.include is not None:
                    tools.include += patterns
                if denies_by_wildcard or (is_wide and tools.exclude):
                    self.notes.append(
                        f"{rule.place} does not restore what an earlier rule denies; "
                        f"to make exceptions, deny {prefix}* and then allow each tool"
                    )
        return tools

    def _rules(self) -> dict[str, Node]:
        """In opencode's order, in which `permission` is laid over the older `tools`."""
        permission = self.root.at("permission")
        if permission and isinstance(permission.value, str):
            return self.root.fields_at("tools") | {"*": permission}
        return self.root.fields_at("tools") | self.root.fields_at("permission")

    def _allows(self, rule: Node) -> bool | None:
        """`None` if the rule is only about arguments, which opencode does not match for MCP."""
        action = rule.at("*") if rule.is_object else rule
        if action is None:
            self.notes.append(f"{rule.place} is about arguments, and is ignored; {USE_DENY}")
            return None
        if action.value not in (True, False, "allow", "ask", "deny"):
            raise action.refuse('expected true, false, "allow", "ask" or "deny"')
        if action.value == "ask":
            self.notes.append(f'{action.place} is read as "allow"; {USE_APPROVE}')
        return action.value not in (False, "deny")
