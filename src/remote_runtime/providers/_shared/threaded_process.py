"""A client's process on Windows, where no event loop can watch an ordinary pipe.

Each pipe has a thread, which blocks on it and alone closes it. asyncio's own subprocess is no use
here: it needs the proactor loop, and Jupyter and Tornado choose the other.
"""

import asyncio
import queue
import subprocess
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import IO, Any

from remote_runtime.providers.seam import STDERR_TAIL_CHARS, Process, ProviderError
from remote_runtime.system.processes import kill_with_helpers, start_apart

_READ_BYTES = 64 * 1024
_GRACE_SECONDS = 1.0
_STDERR_DRAIN_SECONDS = 0.5


class ThreadedProcess(Process):
    def __init__(
        self,
        argv: Sequence[str],
        environment: Mapping[str, str],
        on_stderr: Callable[[bytes], None] | None = None,
    ) -> None:
        if argv[0].lower().endswith((".bat", ".cmd")):
            raise ProviderError(
                f"{argv[0]} is a batch file, which would take its arguments for commands; "
                "set the provider's command to the .exe itself"
            )
        pipe = subprocess.PIPE
        try:
            self._child = start_apart(argv, stdin=pipe, stdout=pipe, stderr=pipe, env=environment)
        except (OSError, ValueError) as error:
            raise ProviderError(f"could not start {argv[0]}: {error}") from error
        self._loop = asyncio.get_running_loop()
        self._on_stderr = on_stderr
        self._tail = b""
        self._input = _Pipe(self._child.stdin)
        self._output = _Pipe(self._child.stdout)
        self._reading: Future[bytes] | None = None
        self._stderr_ended = _on_a_thread(self._read_stderr)
        self._exited = _on_a_thread(self._child.wait)

    async def read(self) -> bytes:
        # A read that is cancelled goes on, and the next call gets what it brings.
        if self._reading is None:
            self._reading = self._output.submit(lambda pipe: pipe.read(_READ_BYTES))
        reading = self._reading
        await _until_done(reading)
        self._reading = None
        try:
            return reading.result()
        except _ClosedError:
            return b""
        except OSError as error:
            raise ProviderError(f"could not read from the process: {error}") from error

    async def write(self, data: bytes) -> None:
        def write_all(pipe: IO[bytes]) -> None:
            rest = memoryview(data)
            while rest:
                rest = rest[pipe.write(rest) :]

        writing = self._input.submit(write_all)
        await _until_done(writing)
        if problem := writing.exception():
            raise ProviderError(f"could not write to the process: {problem}")

    @property
    def stderr_tail(self) -> str:
        return self._tail.decode(errors="replace")

    async def wait(self) -> int:
        await _until_done(self._exited)
        # A helper may hold stderr for long after the client has gone.
        await _until_done(self._stderr_ended, seconds=_STDERR_DRAIN_SECONDS)
        await asyncio.sleep(0)  # The listener's last calls may still be queued on the loop.
        return int(self._exited.result())

    async def terminate(self) -> None:
        self.end_input()
        await _until_done(self._exited, seconds=_GRACE_SECONDS)
        await self.kill()

    async def kill(self) -> None:
        """End it at once, with its helpers."""
        kill_with_helpers(self._child)
        self._input.close()
        self._output.close()
        await self.wait()

    def end_input(self) -> None:
        self._input.close()

    def _read_stderr(self) -> None:
        assert self._child.stderr is not None
        with self._child.stderr as pipe:
            while data := pipe.read(_READ_BYTES):
                self._tail = (self._tail + data)[-STDERR_TAIL_CHARS:]
                if self._on_stderr is not None:
                    with suppress(RuntimeError):  # The loop has closed.
                        self._loop.call_soon_threadsafe(self._on_stderr, data)


class _ClosedError(Exception):
    pass


class _Pipe:
    """Does what is submitted, in order, on a thread. That is a daemon, unlike an executor's."""

    def __init__(self, pipe: IO[bytes] | None) -> None:
        assert pipe is not None
        self._is_closed = False
        self._pending: list[Future[Any]] = []
        self._jobs: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._pipe = pipe
        _on_a_thread(self._serve)

    def submit(self, job: Callable[[IO[bytes]], Any]) -> Future[Any]:
        outcome: Future[Any] = Future()
        self._pending = [*(each for each in self._pending if not each.done()), outcome]
        if self._is_closed:
            self.close()
        else:
            self._jobs.put(lambda: _settle(outcome, lambda: job(self._pipe)))
        return outcome

    def close(self) -> None:
        """Whoever waits is told at once, though the thread may be blocked for longer."""
        if not self._is_closed:
            self._is_closed = True
            self._jobs.put(None)
        for outcome in self._pending:
            with suppress(InvalidStateError):
                outcome.set_exception(_ClosedError("the pipe is closed"))

    def _serve(self) -> None:
        with self._pipe:
            while (job := self._jobs.get()) is not None:
                job()


def _on_a_thread(work: Callable[[], Any]) -> Future[Any]:
    outcome: Future[Any] = Future()
    name = "remote-runtime-client"
    threading.Thread(target=_settle, args=(outcome, work), name=name, daemon=True).start()
    return outcome


def _settle(outcome: Future[Any], work: Callable[[], Any]) -> None:
    with suppress(InvalidStateError):  # Closing its pipe has settled it already.
        try:
            value = work()
        except Exception as error:
            outcome.set_exception(error)
        else:
            outcome.set_result(value)


async def _until_done(outcome: Future[Any], *, seconds: float | None = None) -> None:
    """Wait, on whichever loop is running, and never cancel it."""
    if outcome.done():
        return
    loop, is_over = asyncio.get_running_loop(), asyncio.Event()

    def wake(_: object) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(is_over.set)

    outcome.add_done_callback(wake)
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await is_over.wait()
