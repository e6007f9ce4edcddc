"""A child process on three pipes, on Linux or macOS.

This is not asyncio's subprocess, whose pipes a forked copy of the host would keep open, so that
the runner could not tell that the host had died.
"""

import asyncio
import os
import subprocess
import sys
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import IO

from remote_runtime.providers.seam import STDERR_TAIL_CHARS, DirectProcess, ProviderError
from remote_runtime.system.processes import resume_with_helpers, start_apart

_READ_BYTES = 120 * 1024  # any more, and each read's buffer would be a memory map of its own
_GRACE_SECONDS = 1.0

_open_processes: "weakref.WeakSet[ChildProcess]" = weakref.WeakSet()


class ChildProcess(DirectProcess):
    def __init__(self, argv: Sequence[str], environment: Mapping[str, str]) -> None:
        try:
            self._child = start_apart(
                argv,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env=environment,
            )
        except (OSError, ValueError) as error:
            raise ProviderError(f"could not start {argv[0]}: {error}") from error
        stdin, stdout, stderr = self._child.stdin, self._child.stdout, self._child.stderr
        assert stdin and stdout and stderr  # noqa: PT018
        self._stdin, self._stdout, self._stderr = self._pipes = stdin, stdout, stderr
        if sys.platform != "win32":
            for pipe in self._pipes:
                os.set_blocking(pipe.fileno(), False)
        self._loop = asyncio.get_running_loop()
        self._waiting: dict[IO[bytes], asyncio.Future[None]] = {}
        self._received: bytes | Exception | None = None
        self._receive: Callable[[bytes], None] | None = None
        self._is_listening = False
        self._tail = b""
        self._stderr_ended = asyncio.Event()
        self._loop.add_reader(stderr.fileno(), self._read_stderr)
        _open_processes.add(self)

    async def read(self) -> bytes:
        while self._received is None and not self._stdout.closed:
            # It stays on from one read to the next, which costs far less than adding it anew.
            if not self._is_listening:
                self._is_listening = True
                self._loop.add_reader(self._stdout.fileno(), self._on_output)
            await self._until_woken(self._stdout)
        received, self._received = self._received, None
        if isinstance(received, Exception):
            raise received
        return received or b""

    async def read_into(self, receive: Callable[[bytes], None]) -> None:
        self._receive = receive
        try:
            while data := await self.read():  # which has only what came earlier, and the end
                receive(data)
        finally:
            self._receive = None

    def write_now(self, data: bytes) -> int:
        try:
            return os.write(self._stdin.fileno(), data)
        except (OSError, ValueError):
            return 0

    async def write(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            try:
                rest = rest[os.write(self._stdin.fileno(), rest) :]
            except BlockingIOError:
                self._loop.add_writer(self._stdin.fileno(), self._on_room)
                await self._until_woken(self._stdin)
            except (OSError, ValueError) as error:
                raise ProviderError(f"could not write to the process: {error}") from error

    @property
    def stderr_tail(self) -> str:
        return self._tail.decode(errors="replace")

    async def wait(self) -> int:
        # Stderr ends as the process does, so there is seldom more than one pause here.
        pause = 0.0005
        while (status := self._child.poll()) is None:
            if self._stderr_ended.is_set():
                await asyncio.sleep(pause)
                pause = min(2 * pause, 0.1)
            else:
                await self.is_gone_within(0.1)
        self._read_stderr()
        return status

    async def terminate(self) -> None:
        if self._loop.is_closed():
            self._move_to_running_loop()
        self._close_pipe(self._stdin)
        if self._child.poll() is None:
            resume_with_helpers(self._child)
            if not await self.is_gone_within(_GRACE_SECONDS):
                # This process alone: what it started sees it go, and cleans up after it.
                self._child.kill()
        await self.wait()
        self._close_pipe(self._stdout)

    async def is_gone_within(self, seconds: float) -> bool:
        """Whether all that held its stderr has exited. The runner holds it until runs are gone."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._stderr_ended.wait()
        return self._stderr_ended.is_set()

    def _move_to_running_loop(self) -> None:
        """A process can outlive the event loop that started it, and must still be ended."""
        self._loop, self._waiting = asyncio.get_running_loop(), {}
        self._stderr_ended = asyncio.Event()
        if self._stderr.closed:
            self._stderr_ended.set()
        else:
            self._loop.add_reader(self._stderr.fileno(), self._read_stderr)

    def _until_woken(self, pipe: IO[bytes]) -> asyncio.Future[None]:
        ready = self._waiting[pipe] = self._loop.create_future()
        return ready

    def _wake(self, pipe: IO[bytes]) -> None:
        ready = self._waiting.pop(pipe, None)
        if ready is not None and not ready.done():
            ready.set_result(None)

    def _on_output(self) -> None:
        if self._received is not None:  # nobody is reading, so the process must wait
            self._is_listening = False
            self._loop.remove_reader(self._stdout.fileno())
            return
        try:
            if (data := self._read_stdout()) and self._receive is not None:
                self._receive(data)
                return
            self._received = data
        except Exception as error:
            self._received = error
        self._wake(self._stdout)

    def _read_stdout(self) -> bytes | None:
        try:
            return os.read(self._stdout.fileno(), _READ_BYTES)
        except BlockingIOError:
            return None
        except OSError as error:
            raise ProviderError(f"could not read from the process: {error}") from error

    def _on_room(self) -> None:
        self._loop.remove_writer(self._stdin.fileno())
        self._wake(self._stdin)

    def _close_pipe(self, pipe: IO[bytes]) -> None:
        if not pipe.closed:
            self._loop.remove_reader(pipe.fileno())
            self._loop.remove_writer(pipe.fileno())
            self._wake(pipe)
            pipe.close()

    def _read_stderr(self) -> None:
        if self._stderr.closed:
            return
        with suppress(BlockingIOError):
            if data := os.read(self._stderr.fileno(), _READ_BYTES):
                self._take_stderr(data)
            else:
                self._close_pipe(self._stderr)
                self._stderr_ended.set()

    def _take_stderr(self, data: bytes) -> None:
        self._tail = (self._tail + data)[-STDERR_TAIL_CHARS:]


def _let_go_after_fork() -> None:
    for process in _open_processes:
        process._child.returncode = 0  # it is the parent's to wait for
        for pipe in process._pipes:
            pipe.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_let_go_after_fork)
