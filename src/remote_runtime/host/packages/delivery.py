"""The environments that one sandbox has. Each is built on the host, and sent once."""

import asyncio
import json
import os
from collections.abc import Awaitable, Callable, Coroutine, Hashable
from typing import Any, BinaryIO, TypeVar

import platformdirs

from remote_runtime.channel import Channel
from remote_runtime.host.channels import open_channel, reason_in
from remote_runtime.host.sandbox import PooledSandbox
from remote_runtime.packages.cache import PackageCache
from remote_runtime.packages.failures import PackageError
from remote_runtime.packages.requirements import Requirements
from remote_runtime.packages.target import Target
from remote_runtime.protocol import events
from remote_runtime.settings import Settings

_Value = TypeVar("_Value")

_MAX_SENT_BYTES = 2**30
_READ_BYTES = 256 * 1024
_MAX_REPLY_BYTES = 1024
_ENDED = "the sandbox or the session ended while its packages were being installed"


class Delivery:
    def __init__(self, sandbox: PooledSandbox, settings: Settings) -> None:
        self._sandbox = sandbox
        self._install_seconds = settings.install_seconds
        home = settings.state_dir or platformdirs.user_cache_dir("remote-runtime", appauthor=False)
        self._cache = PackageCache(os.path.join(home, "packages"), settings.package_cache_bytes)
        self._is_full = False
        self._tasks: dict[Hashable, asyncio.Task[Any]] = {}
        self._sent_bytes = 0
        self.versions: dict[str, dict[str, str]] = {}
        """By key, what each environment holds."""

    async def provide(self, wanted: Requirements, endings: list[asyncio.Future[Any]]) -> str:
        """Return the environment's key. Raise `PackageError` if it fails or an ending is first."""
        return await self._once(wanted, lambda: self._deliver(wanted), endings)

    async def close(self) -> None:
        tasks = list(self._tasks.values())
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _once(
        self,
        key: Hashable,
        work: Callable[[], Coroutine[Any, Any, _Value]],
        endings: list[asyncio.Future[Any]],
    ) -> _Value:
        """Runs share the work, and it goes on if they leave. A failure is not remembered."""

        def forget_failure(task: asyncio.Task[_Value]) -> None:
            if task.cancelled() or task.exception():
                del self._tasks[key]

        if any(ending.done() for ending in endings):
            raise PackageError(_ENDED)
        if key not in self._tasks:
            self._tasks[key] = asyncio.create_task(work())
            self._tasks[key].add_done_callback(forget_failure)
        task: asyncio.Task[_Value] = self._tasks[key]
        if not task.done():
            await asyncio.wait([task, *endings], return_when=asyncio.FIRST_COMPLETED)
        if not task.done() or task.cancelled():
            raise PackageError(_ENDED)
        return task.result()

    async def _deliver(self, requirements: Requirements) -> str:
        if (target := await self._once("target", self._describe, [])) is None:
            return ""
        if self._is_full:
            raise PackageError(
                f"this sandbox has been sent over {_MAX_SENT_BYTES} bytes of packages, and takes "
                "no more; open a new session, and ask for all of its packages at once"
            )
        built = await self._cache.get(requirements, target, self._install_seconds)
        with built.archive:
            await self._ask("unpack", built.key, lambda channel: _send(built.archive, channel))
        if self._sent_bytes and self._sent_bytes + built.size_bytes > _MAX_SENT_BYTES:
            self._is_full = True
            self._sandbox.retire()  # Environments are removed only with their sandbox.
        self.versions[built.key] = built.versions
        self._sent_bytes += built.size_bytes
        return built.key

    async def _describe(self) -> Target | None:
        """The sandbox's platform, or `None` for a fake sandbox, which needs no packages."""
        try:
            fields = json.loads(await self._ask("describe", "", None))
            return None if fields is None else Target(*fields)
        except (ValueError, TypeError, RecursionError):
            raise PackageError("the sandbox's description of its platform is malformed") from None

    async def _ask(
        self, operation: str, key: str, send: Callable[[Channel], Awaitable[None]] | None
    ) -> bytes:
        reply, request = b"", events.Request(0, operation, key, 0, 0, 0)
        try:
            with open_channel(self._sandbox, request) as channel:
                async with asyncio.timeout(self._install_seconds):
                    if send is not None:
                        await send(channel)
                    channel.end_writing()
                    while data := await channel.read():
                        reply = (reply + data)[:_MAX_REPLY_BYTES]
                    done = await channel.wait_until_done()
        except TimeoutError:
            problem = (
                f"sending the packages took over {self._install_seconds:g} s (install_seconds)"
            )
            raise PackageError(problem) from None
        if done.error_number:
            raise PackageError(f"the sandbox could not take the packages: {reason_in(done)}")
        return reply


async def _send(archive: BinaryIO, channel: Channel) -> None:
    while channel.done is None and (data := archive.read(_READ_BYTES)):
        await channel.write(data)
