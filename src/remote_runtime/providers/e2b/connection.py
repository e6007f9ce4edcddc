"""Requests to one sandbox, which may turn out to be paused or gone."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

import e2b

from remote_runtime.providers.e2b.account import Account
from remote_runtime.providers.e2b.failures import NotRunningError
from remote_runtime.providers.e2b.transport import despite_cuts
from remote_runtime.providers.seam import ConnectionLostError, ProviderError, SandboxGoneError

_Result = TypeVar("_Result")
_Request = Callable[[e2b.AsyncSandbox], Awaitable[_Result]]


class Connection:
    def __init__(self, account: Account, client: e2b.AsyncSandbox) -> None:
        self.account = account
        self.client = client
        """It is replaced when the sandbox is resumed, or its HTTP version is given up on."""
        self.sandbox_id = client.sandbox_id

    async def send(
        self, action: str, request: _Request[_Result], seconds: float | None = None
    ) -> _Result:
        """Carry out a request at most once, and resume the sandbox if it proves to be paused."""
        uses_http2 = self.client.connection_config.http_version == "2"
        if uses_http2 and self.account.transport.avoids_http2:
            await self._connect()
        try:
            return await self._send(action, request, seconds)
        except ProviderError as error:
            if not await self._is_paused():
                raise
            await self._connect()
            if not isinstance(error, NotRunningError):
                raise ConnectionLostError(str(error)) from None
        return await self._send(action, request, seconds)

    async def send_despite_cuts(
        self, action: str, request: _Request[_Result], seconds: float | None = None
    ) -> _Result:
        """Carry out an idempotent request, and retry it if its connection is lost."""
        return await despite_cuts(lambda: self.send(action, request, seconds))

    async def kill_process(self, pid: int) -> None:
        await self.send_despite_cuts("kill a process", lambda client: client.commands.kill(pid))

    async def explain_broken_stream(self, action: str, error: Exception) -> ProviderError:
        """Say why an open stream ended. A paused sandbox is left for the next request to resume."""
        try:
            is_paused = await self._is_paused()
        except SandboxGoneError as gone:
            return gone
        if is_paused:
            return ConnectionLostError(f"could not {self._with_sandbox_id(action)}: it was paused")
        message = self.account.transport.describe(error, self._with_sandbox_id(action))
        # The daemon itself says that there is no such process, so the connection is working.
        if isinstance(error, e2b.NotFoundException):
            return ProviderError(message)
        return ConnectionLostError(message)

    async def _send(
        self, action: str, request: _Request[_Result], seconds: float | None
    ) -> _Result:
        async with self.account.transport.request(self._with_sandbox_id(action), seconds):
            return await request(self.client)

    async def _connect(self) -> None:
        self.client = await self.account.connect(self.sandbox_id)

    async def _is_paused(self) -> bool:
        """Raise if the sandbox is gone. If E2B will not say, it is taken to be running."""
        try:
            return (await self.account.info(self.sandbox_id)).state == e2b.SandboxState.PAUSED
        except SandboxGoneError as gone:
            raise gone from None
        except ProviderError:
            return False

    def _with_sandbox_id(self, action: str) -> str:
        return f"{action} in E2B sandbox {self.sandbox_id}"
