"""All of a runtime that belongs to one event loop: its live runs, sandboxes and threads."""

import asyncio

from remote_runtime.host.pool import Admission, Pool
from remote_runtime.host.request import Request
from remote_runtime.host.run import Run
from remote_runtime.host.threads import HostThreads
from remote_runtime.protocol.endings import ErrorKind, Failure, Phase
from remote_runtime.providers.seam import Provider
from remote_runtime.results import RunResult
from remote_runtime.settings import Settings

_CANCELLED = Failure(ErrorKind.ABORT, Phase.ABORT, "the calling task was cancelled")
_DISPOSED = Failure(ErrorKind.ABORT, Phase.DISPOSAL, "the runtime was closed during the run")


class Engine:
    def __init__(self, provider: Provider, settings: Settings) -> None:
        self._provider = provider
        self._settings = settings
        self._admission = Admission(settings)
        self._pool = Pool(provider, settings)
        self._threads = HostThreads(settings.host_threads)
        self._live: dict[asyncio.Task[RunResult], Run] = {}
        self._disposal: asyncio.Task[None] | None = None

    async def run(self, request: Request) -> RunResult:
        run = Run(request, self._settings, self._provider.name)
        if self._disposal is not None:
            run.stop(_DISPOSED)
        task = asyncio.create_task(run.execute(self._admission, self._pool, self._threads))
        self._live[task] = run
        task.add_done_callback(self._live.pop)
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            run.stop(_CANCELLED)
            await asyncio.wait([task])  # a second cancellation leaves the cleanup to go on alone
            raise

    async def dispose(self) -> None:
        if self._disposal is None:
            for run in self._live.values():
                run.stop(_DISPOSED)
            self._pool.retire_all()
            self._disposal = asyncio.create_task(self._finish_disposal())
        await asyncio.shield(self._disposal)

    def release_threads(self) -> None:
        self._threads.close()

    async def _finish_disposal(self) -> None:
        if self._live:
            await asyncio.wait(list(self._live))
        await self._pool.wait_until_empty()
        self.release_threads()
