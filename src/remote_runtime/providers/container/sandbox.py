"""A running container, and a process in it."""

import os
import re
import signal
from collections.abc import Sequence
from contextlib import suppress

from remote_runtime.providers.container import scripts
from remote_runtime.providers.container.client import Client
from remote_runtime.providers.container.plan import Plan
from remote_runtime.providers.seam import (
    Enclosure,
    Process,
    ProviderError,
    Sandbox,
    SandboxGoneError,
)

_KILL_SECONDS = 3


class ContainerSandbox(Sandbox):
    def __init__(self, plan: Plan, container_id: str, python: str) -> None:
        self.id, self.folder, self.python = container_id, plan.folder, python
        self._engine, self._name = plan.engine, plan.spec.name
        runtime = plan.settings.runtime
        # A read-only mount does not stop a connection to a unix socket in it. With grants, the
        # runner is told that this is not the container's own file system alone, and closes them.
        self.enclosure = Enclosure(
            walls=("container", *([os.path.basename(runtime)] if runtime else [])),
            hides_host=True,
            blocks_network=not (plan.spec.network or plan.grants),
            readable=("/",) if plan.grants else None,
        )

    async def write_file(self, name: str, data: bytes) -> None:
        # Not `cp`, which a read-only container refuses.
        writer = scripts.arguments(scripts.WRITE, f"{self.folder}/{name}", str(len(data)))
        reply = await self._engine.client.call(
            "exec", "--interactive", self.id, self.python, *writer, data=data
        )
        if reply.status and not await self._engine.has_running(self._name):
            raise SandboxGoneError(f"the container {self._name} has ended or was removed")
        reply.checked(f"writing {name}")

    async def spawn(self, argv: Sequence[str]) -> Process:
        return ContainerProcess(self._engine.client, [self.id, self.python], argv)


class ContainerProcess(Process):
    """The client's status may be its own, and its death ends nothing, hence the launcher."""

    _stdin_option = "--interactive"

    def __init__(self, client: Client, python: Sequence[str], argv: Sequence[str]) -> None:
        """`python` is what follows `exec` to run Python in the container."""
        nonce = os.urandom(8).hex()
        token = f"launch-{nonce}"
        self._client = client
        self._report = re.compile(rf"{token} (-?\d+)\n")
        self._killer = [*python, *scripts.arguments(scripts.KILL, nonce)]
        self._terminated = False
        launcher = scripts.arguments(scripts.LAUNCH, token, *argv)
        self._process = client.start("exec", self._stdin_option, *python, *launcher)

    async def read(self) -> bytes:
        return await self._process.read()

    async def write(self, data: bytes) -> None:
        await self._process.write(data)

    @property
    def stderr_tail(self) -> str:
        return self._report.sub("", self._process.stderr_tail)

    async def wait(self) -> int:
        client_status = await self._process.wait()
        if report := self._report.search(self._process.stderr_tail):
            return int(report[1])
        if self._terminated:
            return -signal.SIGKILL
        raise ProviderError(
            f"the container ended or the engine lost it (its client's status is {client_status})"
        )

    async def terminate(self) -> None:
        if self._terminated:
            return
        self._terminated = True
        try:
            await self._process.terminate()
        finally:
            await self._process.kill()
        if not self._report.search(self._process.stderr_tail):
            with suppress(ProviderError):  # removing the container is what proves it gone
                await self._client.call("exec", *self._killer, seconds=_KILL_SECONDS)
