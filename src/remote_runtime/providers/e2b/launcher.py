"""The process that prepares a sandbox, and then becomes the first one spawned in it.

Handing it a command on stdin saves the round trip that starting another process would take.
"""

import asyncio
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Self

from remote_runtime.providers.e2b import scripts
from remote_runtime.providers.e2b.connection import Connection
from remote_runtime.providers.e2b.process import E2BProcess
from remote_runtime.providers.seam import ProviderError

_PREPARE_SECONDS = 30
_MAX_PATH_BYTES = 4096


class Launcher:
    def __init__(self, process: E2BProcess, python: str) -> None:
        self.python = python
        self._process = process
        self._loop = asyncio.get_running_loop()

    @classmethod
    async def start(
        cls, connection: Connection, folder: str, python: str | None, variables: Mapping[str, str]
    ) -> Self:
        """Make the folder and find the interpreter. Doing so twice does no harm."""
        candidates = [python] if python else ["python3", "python"]
        argv = ["/bin/sh", "-c", scripts.LAUNCHER, "sh", folder, *candidates]
        process = await E2BProcess.start(connection, argv, variables=variables)
        try:
            return cls(process, await _read_python(process, connection.sandbox_id, candidates))
        except BaseException:
            await process.disconnect()
            raise

    async def become(self, argv: Sequence[str]) -> E2BProcess | None:
        """Run `argv` in the launcher's place, or return `None` if it cannot be asked to."""
        # The shell would drop a NUL in silence, where the daemon refuses it.
        if self._is_on_this_loop() and self._process.is_open and "\0" not in "".join(argv):
            with suppress(ProviderError):
                await self._process.write(_encode(argv))
                return self._process
        await self.release()
        return None

    async def release(self) -> None:
        """Let go of a launcher that was not used. It idles until its sandbox is destroyed."""
        # From another loop its tasks cannot be touched. They end when its stream does.
        if self._is_on_this_loop():
            await self._process.disconnect()

    def _is_on_this_loop(self) -> bool:
        return self._loop is asyncio.get_running_loop()


async def _read_python(process: E2BProcess, sandbox_id: str, candidates: Sequence[str]) -> str:
    output = b""
    try:
        async with asyncio.timeout(_PREPARE_SECONDS):
            while b"\n" not in output and len(output) < _MAX_PATH_BYTES:
                if not (data := await process.read()):
                    break
                output += data
    except TimeoutError:
        raise ProviderError(
            f"preparing E2B sandbox {sandbox_id} did not finish in {_PREPARE_SECONDS} s"
        ) from None
    text = output[:_MAX_PATH_BYTES].decode(errors="replace")
    if re.fullmatch(r"/.*\n", text):
        return text.removesuffix("\n")
    if not output and await process.wait() == scripts.NO_PYTHON_STATUS:
        raise ProviderError(
            f"E2B sandbox {sandbox_id} has no Python 3.9 or later as {' or '.join(candidates)}: "
            "use a template that has, or name the interpreter in REMOTE_RUNTIME_E2B_PYTHON"
        )
    detail = process.stderr_tail.strip() or text.strip()
    raise ProviderError(f"could not prepare E2B sandbox {sandbox_id}: {detail}")


def _encode(argv: Sequence[str]) -> bytes:
    """Give the count, and then each argument on a line, escaped as `printf %b` expects."""
    lines = [
        re.sub(rb"[^ -~]|\\", lambda byte: b"\\0%03o" % ord(byte[0]), argument.encode())
        for argument in argv
    ]
    return b"\n".join([b"%d" % len(lines), *lines, b""])
