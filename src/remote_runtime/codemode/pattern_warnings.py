"""Warns of patterns in `deny` and `approve` that match no tool, which are probably misspelled.

It is not an error, since a server may have the tool in another version, or add it later.
"""

import logging
from collections.abc import Collection, Mapping

from remote_runtime import identifier_for
from remote_runtime.codemode.policy import Policy, could_reach, matches_tool


class PatternWarnings:
    """Warns once for a pattern, when every server that it could apply to has listed its tools."""

    def __init__(self, policy: Policy, servers: Collection[str]) -> None:
        self._servers_left: dict[tuple[str, str], set[str]] = {}
        """For each setting and pattern, the servers that have a match or are not yet listed."""
        for setting, patterns in (("deny", policy.deny), ("approve", _approval_patterns(policy))):
            for pattern in dict.fromkeys(patterns):
                self._servers_left[setting, pattern] = reachable = {
                    server
                    for server in servers
                    if could_reach(pattern, server) or could_reach(pattern, identifier_for(server))
                }
                if not reachable:
                    _warn(setting, pattern)

    def check(self, server: str, aliases: Mapping[str, str]) -> None:
        """`aliases` maps the name of each tool that the server has listed to its alias."""
        for (setting, pattern), servers_left in self._servers_left.items():
            if server not in servers_left:
                continue
            # `deny` also applies to a server's resources, under this name.
            tools = {"resources": "resources", **aliases} if setting == "deny" else aliases
            if not any(matches_tool([pattern], server, *names) for names in tools.items()):
                servers_left.discard(server)
                if not servers_left:
                    _warn(setting, pattern)


def _approval_patterns(policy: Policy) -> list[str]:
    """The patterns of an `integrations.mcp.Approvals`, a class that this layer cannot import."""
    patterns = getattr(policy.approve, "_patterns", None)
    return patterns if isinstance(patterns, list) and hasattr(policy.approve, "covers") else []


def _warn(setting: str, pattern: str) -> None:
    logging.getLogger("remote_runtime").warning(
        "%s: the pattern %r matches no listed tool; check its spelling", setting, pattern
    )
