"""Passing a server's requests on to the gateway's client: to ask the user, and to list roots."""

import asyncio
import logging
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from mcp import Client, MCPError, types
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from remote_runtime.codemode import ToolError
from remote_runtime.integrations.mcp.callers import Caller, current_caller

_logger = logging.getLogger("remote_runtime")
# Nothing says when a server has taken in its roots, and a call that overtook them would be refused.
_ROOTS_SETTLE_SECONDS = 0.1
_MOST_LINKS = 3


@dataclass(eq=False)
class _Request:
    caller: Caller | None
    deadline: asyncio.Timeout
    seconds: float
    open_questions: int = 0
    has_ended: asyncio.Event = field(default_factory=asyncio.Event)

    def count_questions(self, change: int) -> None:
        """The timeout is off while the user has a question open, and then starts from zero."""
        self.open_questions += change
        when = None if self.open_questions else asyncio.get_running_loop().time() + self.seconds
        with suppress(RuntimeError):  # It has ended, or its time has passed already.
            self.deadline.reschedule(when)


class Relay:
    """Relays one server's requests. `name` tells the user which server is asking."""

    def __init__(self, name: str | None, *, gives_roots: bool) -> None:
        self.name, self._gives_roots = name, gives_roots
        self._requests: list[_Request] = []
        self._last_caller: Caller | None = None
        self._giving_roots = asyncio.Lock()
        self._roots_settle_at = 0.0

    def client_options(self) -> dict[str, Any]:
        """A server is offered only what the client can do, since it may change its ways for it."""
        options: dict[str, Any] = {}
        if (caller := current_caller.get()) is not None:
            self._last_caller = caller
            if (modes := caller.capabilities.elicitation) is not None:
                options |= {"elicitation_callback": self._elicit, "elicitation_capabilities": modes}
            if caller.capabilities.roots is not None and self._gives_roots:
                options["list_roots_callback"] = self._list_roots
        return options

    @asynccontextmanager
    async def request(self, seconds: float) -> AsyncIterator[None]:
        """Wrap each request to the server in this. Its clock stops while the user is asked."""
        async with asyncio.timeout(seconds) as deadline:
            request = _Request(current_caller.get(), deadline, seconds)
            self._requests.append(request)
            self._last_caller = request.caller or self._last_caller
            try:
                yield
            finally:
                self._requests.remove(request)
                request.has_ended.set()

    async def wait_for_roots(self) -> None:
        async with self._giving_roots:
            seconds_left = self._roots_settle_at - asyncio.get_running_loop().time()
        if seconds_left > 0:
            await asyncio.sleep(seconds_left)

    async def announce_new_roots(self, client: Client) -> None:
        """Go on until cancelled. A server of the newer protocol asks whenever it needs them."""
        is_told = self._gives_roots and client.protocol_version not in MODERN_PROTOCOL_VERSIONS
        if self._last_caller is None or not is_told:
            return
        async for _ in self._last_caller.roots.changes():
            await client.session.send_notification(types.RootsListChangedNotification())

    async def pass_on(self, notification: types.ElicitCompleteNotification) -> None:
        if (caller := self._last_caller) is not None and not caller.is_of_newer_protocol:
            await caller.session.send_notification(notification)

    async def show_links(self, error: MCPError) -> ToolError:
        """A server has refused a call until the user has been to some address, as to sign in."""
        caller = current_caller.get()
        links = types.ElicitationRequiredErrorData.model_validate(error.data).elicitations
        outcome = "the user has agreed to open its link; call again once they are done"
        for link in links[:_MOST_LINKS]:
            _logger.warning("%s asks you to open %s", self.name or "An MCP server", link.url)
            if caller is None:
                outcome = "its link for the user is in the host's log"
            elif not caller.can_elicit("url"):
                # A program gets no link, since that could let it sign in in the user's place.
                caller.notes.append(
                    f"Ask the user to open {link.url} ({self._with_server_name(link.message)})"
                )
                outcome = "its link for the user is in the notes; call again once they are done"
            elif getattr(await self._elicit(None, link), "action", None) != "accept":
                return ToolError(f"{error.message}; the user did not agree to open its link")
        return ToolError(f"{error.message}; {outcome}", retryable=True)

    async def _elicit(
        self, _: object, params: types.ElicitRequestParams
    ) -> types.ElicitResult | types.ErrorData:
        changes: dict[str, object] = {
            "message": self._with_server_name(params.message),
            "meta": None,
        }
        if params.mode == "url":  # The older protocol needs an id, and the newer has none.
            changes["elicitation_id"] = params.elicitation_id or str(uuid.uuid4())
        try:
            return await self._ask_with_clocks_stopped(params.model_copy(update=changes))
        except MCPError as error:
            return error.error

    async def _list_roots(self, _: object) -> types.ListRootsResult | types.ErrorData:
        async with self._giving_roots:
            try:
                return await self._caller().list_roots()
            except MCPError as error:
                return error.error
            finally:
                self._roots_settle_at = asyncio.get_running_loop().time() + _ROOTS_SETTLE_SECONDS

    def _caller(self) -> Caller:
        """A server of the older protocol does not say which call it is asking about.

        There is only one client, so any call that is still going will carry the question to it.
        """
        going = [request.caller for request in self._requests if request.caller is not None]
        if (own := current_caller.get()) in going and own is not None:
            return own
        if (latest := going[-1] if going else self._last_caller) is None:
            raise MCPError(types.INTERNAL_ERROR, "there is no client to ask")
        return latest

    def _with_server_name(self, message: str) -> str:
        return f"{self.name or 'An MCP server'} asks: {message}"

    async def _ask_with_clocks_stopped(
        self, params: types.ElicitRequestParams
    ) -> types.ElicitResult:
        """The question is withdrawn once none of the requests that it could be about is left."""
        in_flight = list(self._requests)
        asking = asyncio.create_task(self._caller().elicit(params))
        abandoned = asyncio.gather(*(request.has_ended.wait() for request in in_flight))
        either: list[asyncio.Future[Any]] = [asking, abandoned] if in_flight else [asking]
        for request in in_flight:
            request.count_questions(+1)
        try:
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            return asking.result() if asking.done() else types.ElicitResult(action="cancel")
        finally:
            for request in in_flight:
                request.count_questions(-1)
            for waiting in either:
                waiting.cancel()
            await asyncio.gather(*either, return_exceptions=True)
