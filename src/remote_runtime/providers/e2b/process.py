"""A process in an E2B sandbox."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Self

import e2b

from remote_runtime.providers.e2b.connection import Connection
from remote_runtime.providers.e2b.stdin import Stdin
from remote_runtime.providers.seam import (
    STDERR_TAIL_CHARS,
    ConnectionLostError,
    Process,
    ProviderError,
    SandboxGoneError,
)
from remote_runtime.system.linux_numbers import SIGKILL

GRACE_SECONDS = 1.0
_MAX_UNREAD_BYTES = 256 * 2**10

# The arguments are never parsed. The SDK's own shell is a login shell, whose profile may print.
# This one also changes the folder, since the daemon would refuse to start in one that has been
# removed, and the host must then be able to spawn a process that says the runner has gone.
_EXEC = ("/bin/sh", "-c", 'cd "$1" 2>/dev/null; shift; exec "$@"', "sh")

# The daemon reports every signal as status -1, and names it only in words.
_SIGNAL_STATUS = {
    "signal: aborted": -6,
    "signal: killed": -9,
    "signal: segmentation fault": -11,
    "signal: terminated": -15,
}


class E2BProcess(Process):
    """The SDK decodes output, so bytes on stdout that are not UTF-8 arrive as U+FFFD."""

    _handle: "e2b.AsyncCommandHandle[None]"
    _client: e2b.AsyncSandbox
    _stdin: Stdin
    _watcher: asyncio.Task[None]

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._unread = bytearray()
        self._readable = asyncio.Event()
        self._has_room = asyncio.Event()
        self._stderr = ""
        self._status: int | None = None
        self._failure: ProviderError | None = None
        self._exited = asyncio.Event()
        self._ending = False
        self._stream_broke = False
        self._disconnected = False
        self._dropping = False
        self._terminating = asyncio.Lock()

    @classmethod
    async def start(
        cls,
        connection: Connection,
        argv: Sequence[str],
        *,
        cwd: str = ".",
        variables: Mapping[str, str] | None = None,
    ) -> Self:
        self = cls(connection)
        self._handle = await connection.send(
            "start a process",
            lambda client: client.commands.run(
                argv[-1],
                shell=[*_EXEC, cwd, *argv[:-1]],
                envs=dict(variables or {}),
                background=True,
                stdin=True,
                timeout=0,
                # `send` has a deadline. The SDK's own leaves a failed task behind when cancelled.
                request_timeout=0,
                retain_output=False,
                on_stdout=self._on_stdout,
                on_stderr=self._on_stderr,
            ),
        )
        self._client = connection.client
        self._stdin = Stdin(self._client, self._handle.pid)
        self._watcher = asyncio.create_task(self._watch(), name="remote-runtime e2b process")
        self._watcher.add_done_callback(lambda _: self._readable.set())
        return self

    @property
    def is_open(self) -> bool:
        """False once the process has ended, or its output stream is known to be broken."""
        # A client is replaced only after a pause or a stall, and its streams survive neither.
        is_broken = self._stream_broke or self._client is not self._connection.client
        return not is_broken and not self._watcher.done()

    async def read(self) -> bytes:
        while not self._unread and not self._watcher.done():
            self._readable.clear()
            await self._readable.wait()
        if not self._unread and self._failure is not None:
            raise self._failure
        data = bytes(self._unread)
        self._unread.clear()
        self._has_room.set()
        return data

    async def write(self, data: bytes) -> None:
        if self._failure is not None:
            raise self._failure
        if self._ending or self._exited.is_set():
            raise ProviderError("could not write to a process that has ended")
        try:
            await self._stdin.write(data)
        except Exception as error:
            raise await self._explain("write to a process", error) from None

    @property
    def stderr_tail(self) -> str:
        return self._stderr

    async def wait(self) -> int:
        # Not `await self._watcher`, which would pass a cancellation on to the SDK's reader.
        await asyncio.wait([self._watcher])
        if self._status is None:
            raise self._failure or ProviderError("the process was not seen to end")
        return self._status

    async def terminate(self) -> None:
        async with self._terminating:
            if self._ending:
                return
            self._ending = True
            self._has_room.set()
            try:
                with suppress(SandboxGoneError):
                    await self._end()
            finally:
                await self.disconnect()

    async def disconnect(self) -> None:
        if not self._watcher.done() and not self._ending:
            self._failure = ConnectionLostError("the connection to the process was given up")
        self._disconnected = True
        self._watcher.cancel()
        await asyncio.gather(
            self._stdin.abandon(), self._handle.disconnect(), asyncio.wait([self._watcher])
        )

    async def _end(self) -> None:
        if self._exited.is_set() or isinstance(self._failure, SandboxGoneError):
            return
        # End of stdin comes first, since a kill reaches one process and none of its children.
        with suppress(TimeoutError):
            async with asyncio.timeout(GRACE_SECONDS):
                with suppress(Exception):
                    await self._stdin.flush()
                await self._close_stdin()
                await self._exited.wait()
        if self._exited.is_set():
            return
        await self._connection.kill_process(self._handle.pid)
        # The end event is not awaited: it is withheld while any child holds a pipe.
        if self._status is None:
            self._status = -SIGKILL

    async def _close_stdin(self) -> None:
        try:
            await self._connection.send(
                "close a process's stdin",
                lambda client: client.commands.close_stdin(self._handle.pid),
            )
        except SandboxGoneError:
            raise
        except ProviderError:
            pass  # the kill that follows does not depend on it

    async def _watch(self) -> None:
        try:
            self._status = (await self._handle.wait()).exit_code
        except e2b.CommandExitException as ended:
            self._status = _SIGNAL_STATUS.get(ended.error or "", ended.exit_code)
        except Exception as error:
            self._stream_broke = True
            self._failure = await self._explain("read from a process", error)
            return
        self._exited.set()

    async def _explain(self, action: str, error: Exception) -> ProviderError:
        if self._disconnected:  # We broke the stream ourselves, and must not wait on the network.
            return self._failure or ProviderError(f"could not {action} that has ended")
        return await self._connection.explain_broken_stream(action, error)

    async def _on_stdout(self, text: str) -> None:
        # The SDK reads no further until this returns, which holds the process back.
        while len(self._unread) >= _MAX_UNREAD_BYTES and not self._ending:
            self._has_room.clear()
            await self._has_room.wait()
        # Unread output must not keep a process from ending. Dropping the rest leaves no gap.
        self._dropping |= len(self._unread) >= _MAX_UNREAD_BYTES
        if not self._dropping:
            self._unread += text.encode()
            self._readable.set()

    def _on_stderr(self, text: str) -> None:
        self._stderr = (self._stderr + text)[-STDERR_TAIL_CHARS:]
