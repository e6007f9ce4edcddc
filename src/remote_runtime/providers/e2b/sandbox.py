"""One E2B sandbox: its folder and its processes."""

import asyncio
import io
import posixpath
from collections.abc import Mapping, Sequence
from contextlib import suppress

from remote_runtime.providers.e2b import scripts
from remote_runtime.providers.e2b.connection import Connection
from remote_runtime.providers.e2b.launcher import Launcher
from remote_runtime.providers.e2b.lifetime import Lifetime
from remote_runtime.providers.e2b.process import E2BProcess
from remote_runtime.providers.e2b.transport import REQUEST_SECONDS, despite_cuts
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
_SLOWEST_UPLOAD_BYTES_PER_SECOND = 100_000


class E2BSandbox(Sandbox):
    can_reconnect = True

    def __init__(
        self, connection: Connection, spec: SandboxSpec, *, borrowed: bool, renewed_at: float
    ) -> None:
        self.id = connection.sandbox_id
        self.folder = f"/tmp/{spec.name}"
        self.python = ""
        self.enclosure = Enclosure(
            walls=("e2b",), hides_host=True, blocks_network=not borrowed and not spec.network
        )
        self._connection = connection
        self._name = spec.name
        self._borrowed = borrowed
        # In a borrowed sandbox, the folder and this variable tell our processes from the owner's.
        self._variables = {_OWNER_VARIABLE: spec.name}
        self._lifetime = Lifetime(connection, borrowed=borrowed, renewed_at=renewed_at)
        self._launcher: Launcher | None = None
        self._expected_files: Mapping[str, bytes] = {}
        self._early_uploads: dict[str, asyncio.Task[None]] = {}

    def begin_uploads(self, expected_files: Mapping[str, bytes]) -> None:
        """Upload during `prepare`, to save a round trip. `write_file` reports how each went."""
        self._expected_files = expected_files
        for name, data in expected_files.items():
            self._early_uploads[name] = asyncio.create_task(self._upload(name, data))

    async def prepare(self, python: str | None) -> None:
        """Make the folder and find the interpreter."""
        # A borrowed sandbox may be near its cap already. Asking alongside costs no round trip.
        checks = [asyncio.create_task(self._lifetime.check_grant())] if self._borrowed else []
        try:
            self._launcher = await despite_cuts(
                lambda: Launcher.start(self._connection, self.folder, python, self._variables)
            )
            self.python = self._launcher.python
            await asyncio.gather(*checks)
        finally:
            for check in checks:
                check.cancel()
                await asyncio.wait([check])
        self.ends_at = self._lifetime.ends_at

    async def write_file(self, name: str, data: bytes) -> None:
        if not await self._was_uploaded_early(name) or data != self._expected_files[name]:
            await self._upload(name, data)

    async def spawn(self, argv: Sequence[str]) -> Process:
        launcher, self._launcher = self._launcher, None
        if launcher is not None and (process := await launcher.become(argv)) is not None:
            return process
        return await E2BProcess.start(
            self._connection, argv, cwd=self.folder, variables=self._variables
        )

    async def keep_alive(self) -> float:
        due_in_seconds = await self._lifetime.keep_alive()
        self.ends_at = self._lifetime.ends_at
        return due_in_seconds

    async def release(self) -> None:
        """Close what the host holds open, before the sandbox is killed or cleaned up."""
        launcher, self._launcher = self._launcher, None
        if launcher is not None:
            await launcher.release()
        uploads, self._early_uploads = self._early_uploads.values(), {}
        for upload in uploads:
            if upload.get_loop() is asyncio.get_running_loop():
                upload.cancel()
                await asyncio.gather(upload, return_exceptions=True)

    async def remove_processes_and_folder(self) -> None:
        """Clean up a borrowed sandbox, which is never killed."""
        with suppress(SandboxGoneError):
            listed = await self._connection.send_despite_cuts(
                "list processes", lambda client: client.commands.list()
            )
            pids = [each.pid for each in listed if each.envs.get(_OWNER_VARIABLE) == self._name]
            if self.python:
                parts = [*posixpath.split(self.folder), *map(str, pids)]
                await self._clean_up([self.python, "-I", "-S", "-c", scripts.KILL, *parts])
            else:  # Set-up went no further than a launcher, which has no children to find.
                for pid in pids:
                    await self._connection.kill_process(pid)
            await self._clean_up(["/bin/sh", "-c", scripts.REMOVE, "sh", self.folder])

    async def _was_uploaded_early(self, name: str) -> bool:
        if (upload := self._early_uploads.pop(name, None)) is None:
            return False
        try:
            await upload
        except ProviderError as error:
            if "file exists" in str(error):  # The launcher made the folder as the daemon tried to.
                return False
            raise
        return True

    async def _upload(self, name: str, data: bytes) -> None:
        # The SDK compresses a stream in a thread, but bytes on the event loop.
        await self._connection.send_despite_cuts(
            f"write {name}",
            lambda client: client.files.write(f"{self.folder}/{name}", io.BytesIO(data), gzip=True),
            REQUEST_SECONDS + len(data) // _SLOWEST_UPLOAD_BYTES_PER_SECOND,
        )

    async def _clean_up(self, argv: Sequence[str]) -> None:
        try:
            async with asyncio.timeout(_COMMAND_SECONDS):
                await despite_cuts(lambda: self._run(argv))
        except TimeoutError:
            raise ProviderError(
                f"cleaning up in E2B sandbox {self.id} did not finish in {_COMMAND_SECONDS} s"
            ) from None

    async def _run(self, argv: Sequence[str]) -> None:
        process = await E2BProcess.start(self._connection, argv)
        try:
            status = await process.wait()
        finally:
            # It is never killed, which could leave the processes that it was ending stopped.
            await process.disconnect()
        if status != 0:
            raise ProviderError(
                f"could not clean up in E2B sandbox {self.id}: {process.stderr_tail.strip()}"
            )
