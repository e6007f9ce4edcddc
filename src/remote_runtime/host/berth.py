"""One sandbox from creation to destruction, with the runner in it.

A single task owns that whole life, so no caller's cancellation can leave half a sandbox behind.
"""

import asyncio
import logging
from contextlib import suppress
from typing import Any

from remote_runtime.host import bundle, telemetry
from remote_runtime.host.channel import Channel, describe
from remote_runtime.host.custody import Custody
from remote_runtime.host.threads import HostThreads
from remote_runtime.ownership.ledger import LedgerError
from remote_runtime.protocol.endings import Failure, Phase, infrastructure_failure
from remote_runtime.protocol.frames import PROTOCOL_VERSION, FrameType, pack_fields
from remote_runtime.protocol.values import well_formed
from remote_runtime.providers.seam import (
    Locator,
    Process,
    Provider,
    Sandbox,
    SandboxGoneError,
    SandboxSpec,
)
from remote_runtime.settings import Settings

_TERMINATE_SECONDS = 5
_RUNNER_WALLS = ("unconfined", "mount-namespace", "landlock", "seccomp")

_logger = logging.getLogger("remote_runtime")


class _SetupFailedError(Exception):
    pass


class Berth:
    def __init__(
        self, provider: Provider, settings: Settings, spec: SandboxSpec, threads: HostThreads
    ) -> None:
        loop = asyncio.get_running_loop()
        self.ready: asyncio.Future[Channel | Failure] = loop.create_future()
        self.isolation: tuple[str, ...] = ()
        self.memory_bytes: int | None = None
        self.was_cancelled = False
        self._provider = provider
        self._settings = settings
        self._spec = spec
        self.custody = Custody(provider, self._spec, settings.state_dir, threads)
        self._phase, self._step = Phase.SETUP, "creating the sandbox"
        self._sandbox: Sandbox | None = None
        self._process: Process | None = None
        self._channel: Channel | None = None
        self._users = 0
        self._retired = False
        self._unwanted: asyncio.Future[None] = loop.create_future()
        self._renewal: asyncio.Task[None] | None = None
        self._first_renewal: asyncio.Future[None] | None = None
        self.ended: asyncio.Task[str | None] = loop.create_task(self._own())
        """Its result is `None` once the sandbox is proved gone, or else why it could not be."""

    @property
    def is_usable(self) -> bool:
        if self._retired:
            return False
        return self._channel is None or not (self._channel.broken.done() or self._channel.is_stale)

    def enter(self) -> None:
        self._users += 1

    def leave(self) -> None:
        self._users -= 1
        self._end_if_unwanted()

    def retire(self) -> None:
        """Take no more runs, and end when those that are here have left."""
        self._retired = True
        self._end_if_unwanted()

    def renewed(self) -> asyncio.Future[None]:
        """Resolves once the sandbox's life has been extended, if that was due.

        It is then extended on time for as long as any run is here, and left to lapse otherwise.
        """
        if self._first_renewal is None or self._renewal is None or self._renewal.done():
            self._first_renewal = asyncio.get_running_loop().create_future()
            self._renewal = asyncio.create_task(self._renew(self._first_renewal))
        return self._first_renewal

    def _end_if_unwanted(self) -> None:
        if self._retired and self._users == 0 and not self._unwanted.done():
            self._unwanted.set_result(None)

    async def _own(self) -> str | None:
        try:
            with telemetry.span("setup", provider=self._provider.name) as span:
                outcome = await self._set_up()
                span.finish(ok=isinstance(outcome, Channel), sandbox_id=self.custody.sandbox_id)
            self.ready.set_result(outcome)
            if isinstance(outcome, Channel):
                _logger.info("Sandbox %s is ready", self.custody.sandbox_id)
                await self._unless_unwanted(outcome.broken)
                how = "was lost" if outcome.broken.done() else "is retired"
                _logger.info("Sandbox %s %s", self.custody.sandbox_id, how)
            else:
                _logger.info("A sandbox could not be set up: %s", outcome.message)
        except asyncio.CancelledError:
            # It comes only from an event loop that is shutting down. Clean up even then.
            self.was_cancelled = True
        finally:
            self._retired = True
            if not self.ready.done():
                self.ready.set_result(infrastructure_failure(self._phase, "set-up was cancelled"))
        if self._renewal is not None:
            self._renewal.cancel()
            await asyncio.wait([self._renewal])
        if self._channel is not None:
            await self._channel.close()
        if self._process is not None:
            with suppress(Exception):  # destroying the sandbox is what proves that it is gone
                async with asyncio.timeout(_TERMINATE_SECONDS):
                    await self._process.terminate()
        return await self.custody.destroy()

    async def _set_up(self) -> Channel | Failure:
        deadline = asyncio.timeout(None)
        try:
            await self.custody.record(await self._prepare())
            async with deadline:
                deadline.reschedule(
                    asyncio.get_running_loop().time() + self._settings.setup_seconds
                )
                return await self._start_runner()
        except (_SetupFailedError, LedgerError) as error:
            message = str(error)
        except Exception as error:
            message = f"{self._step} failed: {describe(error)}"
            if deadline.expired():
                message = (
                    f"{self._step} did not finish within {self._settings.setup_seconds:g} s "
                    "(setup_seconds)"
                )
        self._retired = True
        return infrastructure_failure(self._phase, message)

    async def _prepare(self) -> Locator | None:
        """It leaves nothing behind, so it need not be waited for once it is unwanted."""
        preparing = asyncio.create_task(self._provider.prepare(self._spec))
        try:
            await self._unless_unwanted(preparing)
        finally:
            preparing.cancel()
            await asyncio.wait([preparing])
        if preparing.cancelled():
            raise _SetupFailedError("the sandbox is no longer wanted")
        return preparing.result()

    async def _start_runner(self) -> Channel:
        self._begin(Phase.SETUP, "creating the sandbox")
        sandbox = self._sandbox = await self.custody.create()

        self._begin(Phase.SETUP, "uploading the runner")
        runner = bundle.runner()
        await sandbox.write_file(bundle.RUNNER_NAME, runner)

        self._begin(Phase.SPAWN, "spawning the runner")
        self._process = await sandbox.spawn(bundle.command(sandbox.python, sandbox.folder, runner))

        self._begin(Phase.SPAWN, "the runner's handshake")
        enclosure = sandbox.enclosure
        terms = pack_fields(
            version=PROTOCOL_VERSION,
            heartbeat_seconds=self._settings.heartbeat_seconds,
            env=self._settings.env,
            preload=self._settings.preload,
            network=self._spec.network,
            read_only=self._spec.read_only,
            hides_host=enclosure.hides_host,
            blocks_network=enclosure.blocks_network,
            readable=enclosure.readable,
            unconfined=enclosure.unconfined,
        )
        channel = self._channel = Channel(self._process, terms, self._settings.heartbeat_seconds)
        await self._unless_unwanted(channel.greeting, channel.broken)
        if not channel.greeting.done():
            reason = channel.broken.result() if channel.broken.done() else "it was not waited for"
            raise _SetupFailedError(f"there was no handshake: {reason}")
        self.isolation = enclosure.walls + self._read_greeting(*channel.greeting.result())
        return channel

    def _begin(self, phase: Phase, step: str) -> None:
        if self._retired:
            raise _SetupFailedError("the sandbox is no longer wanted")
        self._phase, self._step = phase, step

    def _read_greeting(self, frame_type: int, fields: dict[str, Any]) -> tuple[str, ...]:
        if frame_type == FrameType.REFUSED:
            self._phase = Phase.SETUP
            raise _SetupFailedError(well_formed(str(fields.get("reason")))[:2000])
        if (version := fields.get("version")) != PROTOCOL_VERSION:
            raise _SetupFailedError(
                f"the runner speaks protocol {version!r:.20}, and the host {PROTOCOL_VERSION}"
            )
        memory = fields.get("memory_bytes")
        self.memory_bytes = memory if type(memory) is int and 0 < memory < 2**53 else None
        claimed = fields.get("isolation")
        return tuple(w for w in _RUNNER_WALLS if isinstance(claimed, list) and w in claimed)

    async def _unless_unwanted(self, *events: asyncio.Future[Any]) -> None:
        await asyncio.wait([*events, self._unwanted], return_when=asyncio.FIRST_COMPLETED)

    async def _renew(self, first: asyncio.Future[None]) -> None:
        assert self._sandbox is not None
        assert self._channel is not None
        try:
            while self._users:
                async with asyncio.timeout(self._settings.setup_seconds):
                    due_in_seconds = await self._sandbox.keep_alive()
                if not first.done():
                    first.set_result(None)
                if due_in_seconds is None:
                    # It never expires, so there is nothing for later runs to wait for.
                    await asyncio.wait([self._unwanted])
                    return
                await asyncio.sleep(due_in_seconds)
        except SandboxGoneError as error:
            self._channel.fail(str(error))
        except Exception as error:
            self._channel.fail(f"renewing the sandbox failed: {describe(error)}")
        finally:
            if not first.done():
                first.set_result(None)
