"""A running container, and a process in it."""

import os
from collections.abc import Sequence

from remote_runtime.providers._shared import scripts
from remote_runtime.providers._shared.exec_process import ExecProcess
from remote_runtime.providers.container.plan import Plan
from remote_runtime.providers.seam import (
    Enclosure,
    Process,
    Sandbox,
    SandboxGoneError,
)


class ContainerSandbox(Sandbox):
    def __init__(self, plan: Plan, container_id: str, python: str) -> None:
        self.id, self.folder, self.python = container_id, plan.folder, python
        self._engine, self._name = plan.engine, plan.spec.name
        runtime = plan.settings.runtime
        # A read-only mount does not stop a connection to a unix socket in it. So with grants,
        # `blocks_network` and `readable` are set to make the runner close unix sockets itself.
        self.enclosure = Enclosure(
            walls=("container", *([os.path.basename(runtime)] if runtime else [])),
            hides_host=True,
            blocks_network=not (plan.spec.network or plan.grants),
            readable=("/",) if plan.grants else None,
            memory_bytes=plan.memory_bytes,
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
        return ExecProcess(self._engine.client, [self.id, self.python], argv)
