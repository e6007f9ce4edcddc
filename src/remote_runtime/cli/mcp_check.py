"""`remote-runtime mcp --check`."""

from collections.abc import Iterator, Sequence
from typing import IO

from remote_runtime.cli.status import PROGRAM_FAILED, SUCCESS
from remote_runtime.cli.streams import printable
from remote_runtime.codemode import CodeMode, Policy, ServerStatus, ToolCall
from remote_runtime.integrations.mcp import Approvals


async def check_servers(
    mode: CodeMode, policy: Policy, stdout: IO[str], *, expects_servers: bool
) -> int:
    """Print each server's tools, or why it is unavailable. Return the exit status."""
    statuses = await mode.check()
    lines = [line for status in statuses for line in _lines(status, policy)] or [
        "There is no server."
    ]
    misspelled = _patterns_without_a_tool(statuses, policy)
    lines += [
        f"approve: {pattern} matches no tool, so nothing asks for it" for pattern in misspelled
    ]
    # Servers choose their tools' names, which must not be able to drive a terminal.
    for line in lines:
        stdout.write(f"{printable(line)}\n")
    stdout.flush()
    is_wrong = any(status.reason for status in statuses) or (expects_servers and not statuses)
    return PROGRAM_FAILED if is_wrong or misspelled else SUCCESS


def _patterns_without_a_tool(statuses: Sequence[ServerStatus], policy: Policy) -> list[str]:
    """None is reported if a server is unavailable, since its tools are not known."""
    if not isinstance(policy.approve, Approvals) or any(status.reason for status in statuses):
        return []
    calls = [_call(status, name) for status in statuses for name in status.tools]
    patterns = policy.approve._patterns
    return [pattern for pattern in patterns if not any(call.matches([pattern]) for call in calls)]


def _call(status: ServerStatus, name: str) -> ToolCall:
    tool = status.tools[name]
    return ToolCall(
        server=status.name,
        tool=tool.name,
        arguments={},
        client=None,
        spelling=name,
        read_only=tool.read_only,
        destructive=tool.destructive,
    )


def _lines(status: ServerStatus, policy: Policy) -> Iterator[str]:
    if status.reason is not None:
        yield f"{status.name}: unavailable: {' '.join(status.reason.split())}"
        return
    count = len(status.tools)
    yield f"{status.name}: {count} {'tool' if count == 1 else 'tools'}"
    for name, tool in status.tools.items():
        remarks = ["read-only"] if tool.read_only else ["destructive"] * bool(tool.destructive)
        if isinstance(policy.approve, Approvals) and policy.approve.covers(_call(status, name)):
            remarks.append("needs approval")
        remarks += [f"listed as {tool.name}"] * (name.partition(".")[2] != tool.name)
        yield f"  {name}" + f"  ({', '.join(remarks)})" * bool(remarks)
    for name, reason in status.withheld.items():
        yield f"  {name}  (cannot be called: {reason})"
