"""Asking the client's user whether a tool may be called."""

import asyncio
import json
from collections import defaultdict
from collections.abc import Sequence
from itertools import islice
from weakref import WeakKeyDictionary

from mcp import MCPError, types

from remote_runtime import on_host_thread
from remote_runtime.codemode import ToolCall, ToolError
from remote_runtime.integrations.mcp.callers import Caller, current_caller

_MOST_ARGUMENTS = 50
_VALUE_CHARS = 1000
_NAME_CHARS = 100
_FORM = {
    "type": "object",
    "properties": {
        "rest_of_program": {
            "type": "boolean",
            "title": "Also allow this program's later calls to this tool, whatever their arguments",
            "default": False,
        }
    },
}


class _Consent:
    """What the user has allowed for one tool, in one program."""

    def __init__(self) -> None:
        self.turn = asyncio.Lock()
        self.covers_later_calls = False


class Approvals:
    """A `Policy.approve` that asks about the tools that match `patterns`, and allows the others.

    With `destructive`, it also asks about every tool that is not marked as read-only or as not
    destructive, which is how the protocol says to read a missing hint.
    """

    def __init__(self, patterns: Sequence[str] = (), *, destructive: bool = False) -> None:
        self._patterns = [patterns] if isinstance(patterns, str) else list(patterns)
        self._destructive = destructive
        self._consents = WeakKeyDictionary[Caller, dict[tuple[str, str], _Consent]]()

    async def __call__(self, call: ToolCall) -> bool:
        if not self.covers(call):
            return True
        name = f"{call.server}.{call.tool}"
        caller = current_caller.get()
        if caller is None or not caller.can_elicit("form"):
            raise _refusal(f"{name} needs the user's approval, and this client cannot ask for it")
        consent = self._consents.setdefault(caller, defaultdict(_Consent))[call.server, call.tool]
        async with consent.turn:
            if consent.covers_later_calls:
                return True
            message = await on_host_thread(lambda: _question(name, call))
            try:
                answer = await caller.elicit(
                    types.ElicitRequestFormParams(message=message, requested_schema=_FORM)
                )
            except MCPError:
                raise _refusal(f"{name} needs the user's approval, and none came") from None
            if answer.action != "accept":
                raise _refusal(f"the user did not approve this call to {name}")
            consent.covers_later_calls = (answer.content or {}).get("rest_of_program") is True
        return True

    def covers(self, call: ToolCall) -> bool:
        """Whether the user would be asked about it."""
        is_harmless = call.read_only is True or call.destructive is False
        return (self._destructive and not is_harmless) or call.matches(self._patterns)


def _refusal(reason: str) -> ToolError:
    return ToolError(reason, code="not-approved")


def _question(name: str, call: ToolCall) -> str:
    """Each argument is cut by itself, so that a long one cannot push another out of view."""
    lines = [f"Allow the program to call {_shown(name, _NAME_CHARS)}?"]
    for key, value in islice(call.arguments.items(), _MOST_ARGUMENTS):
        written = json.dumps(value, ensure_ascii=False, default=repr)
        lines.append(f"{_shown(key, _NAME_CHARS)}: {_shown(written, _VALUE_CHARS)}")
    if (more := len(call.arguments) - _MOST_ARGUMENTS) > 0:
        lines.append(f"({more} more arguments are not shown)")
    return "\n".join(lines)


def _shown(text: str, most_chars: int) -> str:
    """A model wrote it, so nothing in it may move the cursor, start a line or reverse the text."""
    shown = "".join(it if it.isprintable() else ascii(it)[1:-1] for it in text[:most_chars])
    rest = len(text) - most_chars
    return shown + f"... ({rest} more characters are not shown)" * (rest > 0)
