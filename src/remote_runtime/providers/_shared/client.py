"""Running the command that drives an engine or a cluster: `docker`, `podman` or `kubectl`."""

import asyncio
import json
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any, Self

from remote_runtime.providers._shared.child_process import ChildProcess
from remote_runtime.providers.seam import ProviderError
from remote_runtime.system.processes import kill_with_helpers

_ANSWER_SECONDS = 60
_MOST_OUTPUT_BYTES = 16 * 2**20

Listener = Callable[[bytes], None]


class NoAnswerError(ProviderError):
    """The command was started and had to be killed, so what it did is unknown."""


@dataclass(frozen=True)
class Reply:
    status: int
    output: str
    errors: str

    @property
    def error_text(self) -> str:
        return self.errors.strip()[-1000:] or f"it ended with status {self.status}"

    def checked(self, doing: str) -> "Reply":
        if self.status:
            raise ProviderError(f"{doing} failed: {self.error_text}")
        return self


@contextmanager
def parsing(what: str) -> Iterator[None]:
    """Turns an answer of an unexpected shape into a `ProviderError`."""
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise ProviderError(
            f"could not understand {what}: {type(error).__name__}: {error}"
        ) from None


def sole_record(reply: Reply) -> Any:
    (record,) = json.loads(reply.output)
    return record


class _WatchedProcess(ChildProcess):
    def __init__(
        self, argv: Sequence[str], environment: Mapping[str, str], on_stderr: Listener | None = None
    ) -> None:
        self._on_stderr = on_stderr
        super().__init__(argv, environment)

    async def kill(self) -> None:
        """End it at once, with its helpers, and reap it."""
        kill_with_helpers(self._child)
        try:
            await self.terminate()
        finally:
            # A helper that has left the group, such as ssh's master, may hold these for long.
            for pipe in self._pipes:
                self._close_pipe(pipe)

    def end_input(self) -> None:
        self._close_pipe(self._stdin)

    def _take_stderr(self, data: bytes) -> None:
        super()._take_stderr(data)
        if self._on_stderr is not None:
            self._on_stderr(data)


if sys.platform == "win32":
    from remote_runtime.providers._shared.threaded_process import ThreadedProcess

    ClientProcess = ThreadedProcess
else:
    ClientProcess = _WatchedProcess


@dataclass(frozen=True)
class Client:
    command: str
    variables: Mapping[str, str | None]
    """Laid over the host's environment. `None` takes a variable away."""

    def with_variables(self, variables: Mapping[str, str]) -> Self:
        return replace(self, variables={**self.variables, **variables})

    def start(self, *arguments: str, on_stderr: Listener | None = None) -> ClientProcess:
        merged = {**os.environ, **self.variables}
        environment = {name: text for name, text in merged.items() if text is not None}
        return ClientProcess([self.command, *arguments], environment, on_stderr)

    async def call(
        self,
        *arguments: str,
        data: bytes = b"",
        end_input: bool = False,
        seconds: float = _ANSWER_SECONDS,
        on_stdout: Listener | None = None,
        on_stderr: Listener | None = None,
    ) -> Reply:
        """Run the command to its end. However this returns, the command is gone."""
        label = f"`{os.path.basename(self.command)} {arguments[0]}`"
        process = self.start(*arguments, on_stderr=on_stderr)
        output = bytearray()
        try:
            async with asyncio.timeout(seconds):
                with suppress(ProviderError):  # it has ended early, and its status will say why
                    await process.write(data)
                if end_input:
                    process.end_input()
                while chunk := await process.read():
                    (on_stdout or output.extend)(chunk)
                    if len(output) > _MOST_OUTPUT_BYTES:
                        raise NoAnswerError(f"{label} wrote over {_MOST_OUTPUT_BYTES} bytes")
                status = await process.wait()
        except TimeoutError:
            raise NoAnswerError(f"{label} did not finish within {seconds:g} s") from None
        finally:
            await process.kill()
        return Reply(status, output.decode(errors="replace"), process.stderr_tail)
