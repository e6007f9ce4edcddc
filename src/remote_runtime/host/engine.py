"""All of a runtime that belongs to one event loop: its live runs, sessions and sandboxes."""

import asyncio
import logging
import os
import sys
import time
from collections import Counter
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar
from weakref import WeakSet, WeakValueDictionary

from remote_runtime.host import telemetry
from remote_runtime.host.admission import Admission
from remote_runtime.host.calls import ThreadShare
from remote_runtime.host.pool import Pool
from remote_runtime.host.request import Request
from remote_runtime.host.run import Run
from remote_runtime.host.sandbox import PooledSandbox
from remote_runtime.host.session import SessionState
from remote_runtime.host.threads import HostThreads
from remote_runtime.limits import Limits
from remote_runtime.protocol.endings import ErrorKind, Failure, Phase
from remote_runtime.providers.seam import NAME_PREFIX, Provider, SandboxSpec
from remote_runtime.results import RunResult
from remote_runtime.settings import Settings
from remote_runtime.stats import RuntimeStats

if TYPE_CHECKING:
    from remote_runtime.host.network.dialer import Dialer
    from remote_runtime.host.store_calls import StoreCalls

_Session = TypeVar("_Session", bound=SessionState)

CALLER_CANCELLED = Failure(ErrorKind.ABORT, Phase.ABORT, "the calling task was cancelled")
_DISPOSED = Failure(ErrorKind.ABORT, Phase.DISPOSAL, "the runtime was closed during the run")
_SESSION_CLOSED = Failure(ErrorKind.ABORT, Phase.DISPOSAL, "the session was closed during the run")
_TENANT_THREADS_FACTOR = 16  # A tenant may have this many times the threads of one run.

_logger = logging.getLogger("remote_runtime")


class Engine:
    def __init__(
        self, provider: Provider, settings: Settings, limits: Limits, orphans: list[PooledSandbox]
    ) -> None:
        """`orphans` are sandboxes that were left behind by event loops that have been closed."""
        self.provider = provider
        self.settings = settings
        self.live: dict[Run, asyncio.Task[RunResult]] = {}
        self.admission = Admission(
            settings.max_concurrent_runs, settings.max_queued_runs, provider.has_room
        )
        self.pool = Pool(
            settings,
            self._make_sandbox,
            own_memory=not provider.shares_memory,
            on_empty=self.release_threads,
        )
        self.threads = HostThreads()
        # A tenant's semaphore lasts while it has a run, or a function that has not returned.
        self._tenant_shares: WeakValueDictionary[str | None, asyncio.Semaphore]
        self._tenant_shares = WeakValueDictionary()
        self._limits = limits
        self._endings: Counter[str] = Counter()
        self._reconnections = 0
        self._sessions: WeakSet[SessionState] = WeakSet()
        self._closings: set[asyncio.Task[None]] = set()
        self._disposal: asyncio.Task[None] | None = None
        self.pool.inherit(orphans)
        self.pool.dispatch()

    @cached_property
    def store(self) -> "StoreCalls":
        from remote_runtime.host.store_calls import StoreCalls

        return StoreCalls(self.settings, self.threads)

    @cached_property
    def dialer(self) -> "Dialer":
        from remote_runtime.host.network.dialer import Dialer

        return Dialer(self.settings.allowed_hosts, self.threads)

    def start(self, request: Request, session: SessionState | None = None) -> Run:
        run = Run(request, self, session)
        if self._disposal is not None:
            run.stop(_DISPOSED)
        task = self.live[run] = asyncio.create_task(self._observe(run))
        task.add_done_callback(lambda _: self._forget(run))
        return run

    async def run(self, request: Request, session: SessionState | None = None) -> RunResult:
        run = self.start(request, session)
        task = self.live[run]
        try:
            await run.is_over.wait()  # which comes a turn of the loop sooner than the task's end
        except asyncio.CancelledError:
            run.stop(CALLER_CANCELLED)
            if session is not None:
                task.add_done_callback(lambda _: _pass_on_loss(run, session))
            with outside_cancel_scopes():
                # A second cancellation leaves the cleanup to go on alone.
                await asyncio.wait([task])
            raise
        return task.result()

    def open_session(self, session: _Session) -> _Session:
        self._sessions.add(session)
        return session

    async def close_session(self, session: SessionState) -> None:
        runs = [run for run in self.live if run.session is session]
        for run in runs:
            run.stop(_SESSION_CLOSED)
        closing = asyncio.create_task(
            self._close_after_runs([self.live[run] for run in runs], [session])
        )
        self._closings.add(closing)
        closing.add_done_callback(self._closings.discard)
        with outside_cancel_scopes():
            await asyncio.shield(closing)

    async def dispose(self) -> None:
        if self._disposal is None:
            for run in self.live:
                run.stop(_DISPOSED)
            self.pool.retire_all()
            self._disposal = asyncio.create_task(self._finish_disposal())
        await asyncio.shield(self._disposal)

    def stats(self) -> RuntimeStats:
        admission, pool = self.admission, self.pool
        sandboxes, idle = pool.sizes
        return RuntimeStats(
            running=admission.running,
            queued=admission.waiting,
            sandboxes=sandboxes,
            idle_sandboxes=idle,
            sandboxes_started=pool.started,
            setups_failed=pool.failed,
            reconnections=self._reconnections,
            endings=dict(self._endings),
        )

    def release_threads(self) -> None:
        self.threads.close()

    def thread_share(self, tenant: str | None) -> ThreadShare:
        per_run = self.settings.host_threads
        if (tenant_share := self._tenant_shares.get(tenant)) is None:
            tenant_share = asyncio.Semaphore(per_run * _TENANT_THREADS_FACTOR)
            self._tenant_shares[tenant] = tenant_share
        return ThreadShare(self.threads, tenant_share, per_run)

    def _make_sandbox(self, is_assigned: bool, tenant: str | None) -> PooledSandbox:
        name, settings = NAME_PREFIX + os.urandom(8).hex(), self.settings
        spec = SandboxSpec(
            name=name,
            # A warm sandbox could go to anyone, so its provider must take it for no one's.
            tenant=tenant if is_assigned else name,
            network=settings.network is True,
            read_only=settings.read_only,
            setup_seconds=settings.setup_seconds,
            memory_bytes=self._limits.memory_bytes,
            processes=self._limits.processes,
            disk_bytes=self._limits.disk_bytes,
        )
        return PooledSandbox(self.provider, settings, spec, self._count_reconnection)

    def _count_reconnection(self) -> None:
        self._reconnections += 1

    async def _observe(self, run: Run) -> RunResult:
        known = {"provider": self.provider.name, "language": run.request.language}
        began = time.monotonic()
        with telemetry.span("run", **known) as span:
            result = await run.execute()
            ending = result.error.kind.value if result.error else "ok"
            known |= {"ending": ending, "phase": result.error.phase.value if result.error else ""}
            span.finish(ok=result.ok, sandbox_id=result.usage.sandbox_id, **known)
        seconds = time.monotonic() - began
        self._endings[ending] += 1
        telemetry.record_run(run.queue_seconds, seconds, **known)
        _logger.debug(
            "A run ended as %s in %s after %.3f s", ending, result.usage.sandbox_id, seconds
        )
        run.is_over.set()
        return result

    def _forget(self, run: Run) -> None:
        del self.live[run]
        run.is_over.set()  # in case its task failed, or was cancelled with the event loop

    async def _finish_disposal(self) -> None:
        await self._close_after_runs(list(self.live.values()), list(self._sessions))
        await asyncio.gather(*self._closings)
        await self.pool.wait_until_empty()
        if "store" in vars(self):
            await self.store.close()
        self.release_threads()

    async def _close_after_runs(
        self, runs: list[asyncio.Task[RunResult]], sessions: list[SessionState]
    ) -> None:
        if runs:
            await asyncio.wait(runs)
        await asyncio.gather(*(session.close() for session in sessions))


def outside_cancel_scopes() -> AbstractContextManager[object]:
    """A cancel scope of anyio's cancels every await inside it, so it would skip a cleanup."""
    anyio = sys.modules.get("anyio")  # which an application that has such scopes has loaded
    return nullcontext() if anyio is None else anyio.CancelScope(shield=True)


def _pass_on_loss(unseen: Run, session: SessionState) -> None:
    """The caller will never see this run's result, so the next result must tell of any loss."""
    session.unreported_loss = unseen.loss or session.unreported_loss
    session.add_notice(unseen.notice)
