"""One connection to a server, from opening to closing, in a task that no caller can cancel."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Self

import anyio
import anyio.abc
from mcp import Client, MCPError, types
from mcp.client.subscriptions import ListenNotSupportedError, SubscriptionLost
from mcp.shared.exceptions import ConnectionClosedError
from mcp.shared.message import SessionMessage

from remote_runtime.codemode import ToolError
from remote_runtime.integrations.mcp import listings, statuses
from remote_runtime.integrations.mcp.relay import Relay
from remote_runtime.integrations.mcp.transports import Connector, Reader, Streams

_logger = logging.getLogger("remote_runtime")
_RELISTEN_SECONDS = 5
_CLOSE_SECONDS = 2
_HUNG_UP = "it exited or hung up before it had answered; any message of its own is on stderr"


class Connection:
    """It tries the `connectors` in order, and moves the one that works to the list's front."""

    def __init__(
        self,
        connectors: list[Connector],
        relay: Relay,
        seconds: float,
        on_change: Callable[[], None],
    ) -> None:
        self._connectors, self._relay, self._on_change = connectors, relay, on_change
        self._has_hung_up = False
        self._client: Client | None = None
        self._failure = ("unavailable", "the connection was closed")
        self._may_connect_later = True
        self._users, self._is_retired = 0, False
        self._probe_requested, self._probe_seconds = asyncio.Event(), 0.0
        self._connected_or_failed, self._ended = asyncio.Event(), asyncio.Event()
        # Not `Task.cancel`, which would pass through the shield around the SDK's shutdown.
        self._scope = anyio.CancelScope()
        self._timer = asyncio.get_running_loop().call_later(seconds, self._time_out, seconds)
        self.task = asyncio.create_task(self._run())

    @property
    def has_ended(self) -> bool:
        return self._ended.is_set()

    @property
    def takes_requests(self) -> bool:
        return not (self._is_retired or self.has_ended)

    async def client(self) -> Client:
        await self._connected_or_failed.wait()
        if self._client is None:
            code, reason = self._failure
            problem = f"could not connect: {reason}"
            raise ToolError(problem, code=code, retryable=self._may_connect_later)
        return self._client

    @contextmanager
    def in_use(self) -> Iterator[None]:
        self._users += 1
        try:
            yield
        finally:
            self._users -= 1
            if self._is_retired and not self._users:
                self.end()

    def retire(self) -> None:
        """Take no more requests, and end once those in flight have finished."""
        self._is_retired = True
        if not self._users:
            self.end()

    async def probe(self, seconds: float) -> None:
        """Retire it if the server is silent. A dead server's child can keep the pipes open."""
        client = await self.client()
        try:
            async with asyncio.timeout(seconds):
                await client.session.send_ping()
        except (TimeoutError, ConnectionClosedError):
            self.retire()
        except Exception:  # the newer protocol has no ping, but a refusal is a sign of life too
            _logger.debug("An MCP server refused a ping", exc_info=True)

    def probe_soon(self, seconds: float) -> None:
        """Probe in the background, for a caller that cannot wait."""
        self._probe_seconds = seconds
        self._probe_requested.set()

    def end(self) -> None:
        """Begin to close it. `task` is done when it has closed."""
        self._ended.set()
        if self._client is None:
            self._scope.cancel()

    def _time_out(self, seconds: float) -> None:
        self._failure = ("timeout", f"no answer within {seconds:g} s")
        self.end()
        self._connected_or_failed.set()

    async def _run(self) -> None:
        try:
            with self._scope:
                for connector in list(self._connectors):
                    if not await self._try(connector):
                        break
        finally:
            self._timer.cancel()
            self._ended.set()
            self._connected_or_failed.set()

    async def _try(self, connector: Connector) -> bool:
        """Connect, and stay until the end. Return whether another connector is worth trying."""
        self._has_hung_up = False
        try:
            with statuses.watching() as status:
                await self._stay_connected(connector)
        except Exception as error:
            _logger.debug("A connection to an MCP server failed", exc_info=True)
            cause: BaseException = error
            while isinstance(cause, BaseExceptionGroup):
                cause = cause.exceptions[0]
            has_exited = isinstance(cause, ConnectionClosedError) and cause.__cause__ is None
            # The first failure is reported, unless a later one is about authorisation.
            if connector is self._connectors[0] or status.code in (401, 403):
                reason = _HUNG_UP if has_exited else str(cause) or type(cause).__name__
                self._failure = ("unavailable", status.explain(reason))
                self._may_connect_later = status.is_transient or not status.is_error
            is_wrong_connector = status.may_mean_other_transport or (has_exited and not status.code)
            return is_wrong_connector and self._client is None
        return False

    async def _stay_connected(self, connector: Connector) -> None:
        # A result that strays from its schema is still the only word on a call that has run.
        client = Client(
            self._open_streams(connector),
            mode=connector.handshake,
            message_handler=self._on_message,
            cache=None,
            validate_tool_results=False,
            **self._relay.client_options(),
        )
        async with client, anyio.create_task_group() as group:
            await group.start(self._listen, client)
            self._timer.cancel()
            self._connectors.sort(key=lambda other: other is not connector)
            self._client = client
            self._connected_or_failed.set()
            group.start_soon(self._probe_on_request)
            group.start_soon(self._relay.announce_new_roots, client)
            if not self._has_hung_up:
                await self._ended.wait()
            # This limits the closing of an HTTP session. Stopping a process has its own limit.
            self._scope.deadline = anyio.current_time() + _CLOSE_SECONDS
            group.cancel_scope.cancel()

    async def _probe_on_request(self) -> None:
        while True:
            await self._probe_requested.wait()
            self._probe_requested.clear()
            await self.probe(self._probe_seconds)

    async def _on_message(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self._on_change()
        elif isinstance(message, types.ElicitCompleteNotification):
            await self._relay.pass_on(message)

    async def _listen(self, client: Client, *, task_status: anyio.abc.TaskStatus[None]) -> None:
        """Servers of the newer protocol announce changes only to those who subscribe."""
        tools = client.server_capabilities.tools
        is_first = True
        while tools is not None and tools.list_changed:
            with suppress(ListenNotSupportedError, SubscriptionLost, MCPError):
                async with client.listen(tools_list_changed=True) as changes:
                    if is_first:
                        task_status.started()
                    else:
                        self._on_change()  # any change in the gap went unheard
                    is_first = False
                    async for _ in changes:
                        self._on_change()
            if is_first:
                break
            await anyio.sleep(_RELISTEN_SECONDS)
        if is_first:
            task_status.started()

    @asynccontextmanager
    async def _open_streams(self, connector: Connector) -> AsyncIterator[Streams]:
        async with connector.open() as (reader, writer):
            yield _RepairingReader(reader, self._on_hang_up), writer

    def _on_hang_up(self) -> None:
        self._has_hung_up = True
        if self._client is not None:  # Until then, there may be another connector to try.
            self._ended.set()


class _RepairingReader:
    """Repairs tool listings, and reports the stream's end, so no call goes to a dead server."""

    def __init__(self, reader: Reader, on_end: Callable[[], None]) -> None:
        self._reader, self._on_end = reader, on_end

    async def receive(self) -> SessionMessage | Exception:
        return listings.repaired(await self._reader.receive())

    async def aclose(self) -> None:
        self._on_end()
        await self._reader.aclose()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> SessionMessage | Exception:
        return listings.repaired(await anext(self._reader))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
