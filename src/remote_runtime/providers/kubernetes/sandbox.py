"""A running pod, and a process in it."""

import asyncio
from collections.abc import Sequence

from remote_runtime.providers._shared import scripts
from remote_runtime.providers._shared.exec_process import ExecProcess
from remote_runtime.providers.kubernetes import manifest
from remote_runtime.providers.kubernetes.cluster import Kubectl
from remote_runtime.providers.kubernetes.pod_limits import PodLimits
from remote_runtime.providers.kubernetes.settings import KubernetesSettings
from remote_runtime.providers.kubernetes.status import explain_loss
from remote_runtime.providers.seam import (
    Enclosure,
    Process,
    ProviderError,
    Sandbox,
    SandboxGoneError,
    SandboxSpec,
)

_SET_UP_ATTEMPTS = 3
_SCRIPT_FAILED = "command terminated with exit code"


class PodSandbox(Sandbox):
    can_reconnect = True

    def __init__(
        self,
        kubectl: Kubectl,
        spec: SandboxSpec,
        settings: KubernetesSettings,
        limits: PodLimits,
        asked_at: float,
    ) -> None:
        self.id, self.folder, self.python = spec.name, manifest.folder(spec), settings.python
        self.ends_at = asked_at + min(settings.lifetime_seconds, limits.lifetime_seconds)
        self._kubectl = kubectl
        # Nothing here shows that the network policy is enforced, so the runner must close the
        # network too. It leaves unix sockets open, and those in reach are the pod's own.
        self.enclosure = Enclosure(
            walls=("pod", *filter(None, [settings.runtime_class])),
            hides_host=True,
            memory_bytes=limits.memory_bytes,
        )

    async def survey(self) -> None:
        found = await self._run(f"starting `{self.python}`", scripts.SURVEY, self.folder)
        self.python = found.strip() or self.python

    async def write_file(self, name: str, data: bytes) -> None:
        path = f"{self.folder}/{name}"
        await self._run(f"writing {name}", scripts.WRITE, path, str(len(data)), data=data)

    async def spawn(self, argv: Sequence[str]) -> Process:
        return PodProcess(self._kubectl, self.id, self._python_in_pod(), argv)

    def _python_in_pod(self) -> list[str]:
        return [f"pod/{self.id}", f"--container={manifest.CONTAINER}", "--", self.python]

    async def _run(self, doing: str, script: str, *values: str, data: bytes = b"") -> str:
        command = [*self._python_in_pod(), *scripts.arguments(script, *values)]
        for _ in range(_SET_UP_ATTEMPTS):  # it may have been cut, and each script can be repeated
            reply = await self._kubectl.call("exec", f"--stdin={bool(data)}", *command, data=data)
            if reply.status and (loss := await explain_loss(self._kubectl, self.id, reply.status)):
                raise loss
            if not reply.status or _SCRIPT_FAILED in reply.errors:
                break
        return reply.checked(doing).output


class PodProcess(ExecProcess):
    """When its stream breaks, it asks the cluster why before it says so."""

    _stdin_option = "--stdin"

    def __init__(
        self, kubectl: Kubectl, pod: str, python: Sequence[str], argv: Sequence[str]
    ) -> None:
        super().__init__(kubectl, python, argv)
        self._kubectl, self._pod = kubectl, pod
        self._asking = asyncio.Lock()
        self._has_asked = False
        self._loss: SandboxGoneError | None = None

    async def read(self) -> bytes:
        if not (data := await super().read()):
            await self._raise_if_lost()
        return data

    async def write(self, data: bytes) -> None:
        try:
            await super().write(data)
        except ProviderError:
            await self._raise_if_lost()
            raise

    async def terminate(self) -> None:
        if self._loss is not None:  # there is nothing left to kill in the pod
            await self.disconnect()
        await super().terminate()

    async def disconnect(self) -> None:
        self._terminated = True
        await self._process.kill()

    async def _raise_if_lost(self) -> None:
        status = await self._process.wait()
        async with self._asking:
            if not (
                self._has_asked
                or self._terminated
                or self._report.search(self._process.stderr_tail)
            ):
                self._loss = await explain_loss(self._kubectl, self._pod, status)
                self._has_asked = True
        if self._loss is not None:
            raise self._loss
