"""One E2B sandbox: its folder, its processes and its lifetime."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress

from remote_runtime.providers.e2b import scripts
from remote_runtime.providers.e2b.connection import SAFE_RETRIES, Connection
from remote_runtime.providers.e2b.process import E2BProcess
from remote_runtime.providers.seam import (
    Enclosure,
    Process,
    ProviderError,
    Sandbox,
    SandboxGoneError,
    SandboxSpec,
)

_OWNER_VARIABLE = "REMOTE_RUNTIME_SANDBOX"
_COMMAND_SECONDS = 30
_COMMAND_OUTPUT_BYTES = 4096
_RENEWAL_SECONDS = 10
# E2B silently cuts a lifetime down to the plan's cap, of which this is the lowest.
_SURE_LIFETIME_SECONDS = 3600


class E2BSandbox(Sandbox):
    _renew_at: float
    _expires_at: float

    def __init__(
        self,
        connection: Connection,
        spec: SandboxSpec,
        *,
        borrowed: bool,
        lifetime_seconds: int,
        renewed_at: float,
    ) -> None:
        self.id = connection.client.sandbox_id
        self.folder = f"/tmp/{spec.name}"
        self.python = ""
        self.enclosure = Enclosure(
            walls=("e2b",), hides_host=True, blocks_network=not borrowed and not spec.network
        )
        self._connection = connection
        self._name = spec.name
        self._borrowed = borrowed
        self._lifetime_seconds = lifetime_seconds
        self._sure_seconds = min(lifetime_seconds, _SURE_LIFETIME_SECONDS)
        self._renewing = asyncio.Lock()
        self._note_renewal(renewed_at)

    async def prepare(self, python: str | None) -> None:
        """Make the folder and find the interpreter."""
        candidates = [python] if python else ["python3", "python"]
        status, stdout, stderr = await self._run(
            ["/bin/sh", "-c", scripts.PREPARE, "sh", self.folder, *candidates]
        )
        if status == scripts.NO_PYTHON_STATUS:
            raise ProviderError(
                f"E2B sandbox {self.id} has no Python 3.9 or later as {' or '.join(candidates)}: "
                "use a template that has, or name the interpreter in REMOTE_RUNTIME_E2B_PYTHON"
            )
        if status != 0 or not stdout.startswith("/"):
            raise ProviderError(f"could not prepare E2B sandbox {self.id}: {stderr or stdout}")
        self.python = stdout

    async def write_file(self, name: str, data: bytes) -> None:
        async with self._connection.attempt(f"write {name}"):
            await self._connection.client.files.write(f"{self.folder}/{name}", data)

    async def spawn(self, argv: Sequence[str]) -> Process:
        # The folder and the variable are how `vacate` knows our processes from the owner's.
        return await E2BProcess.start(
            self._connection, argv, cwd=self.folder, variables={_OWNER_VARIABLE: self._name}
        )

    async def keep_alive(self) -> float:
        async with self._renewing:
            if (now := time.monotonic()) >= self._renew_at:
                try:
                    await self._renew()
                except ProviderError as error:
                    if isinstance(error, SandboxGoneError) or time.monotonic() >= self._expires_at:
                        raise
                    # No run need fail for a hiccup while there is time to try again.
                    self._renew_at = time.monotonic() + self._sure_seconds / 12
                else:
                    self._note_renewal(now)
        return max(0.0, self._renew_at - time.monotonic())

    async def vacate(self) -> None:
        """Remove our processes and folder from a sandbox that stays."""
        with suppress(SandboxGoneError):
            if self.python:
                async with self._connection.attempt("list processes"):
                    listed = await self._connection.client.commands.list()
                pids = [str(p.pid) for p in listed if p.envs.get(_OWNER_VARIABLE) == self._name]
                await self._clear([self.python, "-I", "-S", "-c", scripts.KILL, self.folder, *pids])
            await self._clear(["/bin/sh", "-c", scripts.REMOVE, "sh", self.folder])

    def _note_renewal(self, asked_at: float) -> None:
        self._renew_at = asked_at + self._sure_seconds / 3
        self._expires_at = asked_at + self._sure_seconds

    async def _renew(self) -> None:
        client = self._connection.client
        async with self._connection.attempt("renew the lifetime"):
            # `set_timeout` would shorten a longer lifetime that the owner chose; `connect` won't.
            renew = client.connect if self._borrowed else client.set_timeout
            await renew(
                self._lifetime_seconds, retries=SAFE_RETRIES, request_timeout=_RENEWAL_SECONDS
            )

    async def _clear(self, argv: Sequence[str]) -> None:
        status, _, stderr = await self._run(argv)
        if status != 0:
            raise ProviderError(f"could not clean up in E2B sandbox {self.id}: {stderr}")

    async def _run(self, argv: Sequence[str]) -> tuple[int, str, str]:
        """Return the status and the ends of stdout and stderr."""
        process = await E2BProcess.start(self._connection, argv)
        stdout = b""
        try:
            async with asyncio.timeout(_COMMAND_SECONDS):
                while data := await process.read():
                    stdout = (stdout + data)[-_COMMAND_OUTPUT_BYTES:]
                status = await process.wait()
        except TimeoutError:
            raise ProviderError(
                f"a command in E2B sandbox {self.id} did not finish in {_COMMAND_SECONDS} s"
            ) from None
        finally:
            # A failure here must not replace the one on its way out, or a cancellation.
            with suppress(ProviderError):
                await process.terminate()
        return status, stdout.decode(errors="replace").strip(), process.stderr_tail.strip()
