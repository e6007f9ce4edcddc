"""The container providers: check, create, inspect, start."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from remote_runtime.configuration import configure
from remote_runtime.providers._shared.client import parsing, sole_record
from remote_runtime.providers._shared.creates import Creates
from remote_runtime.providers._shared.settings import ImageSettings
from remote_runtime.providers.container import image as images
from remote_runtime.providers.container import inspection, mounts
from remote_runtime.providers.container.dialects import Dialect, Docker, Podman
from remote_runtime.providers.container.engine import Engine
from remote_runtime.providers.container.plan import Plan, check_grants
from remote_runtime.providers.container.sandbox import ContainerSandbox
from remote_runtime.providers.container.settings import CommandSettings, ContainerSettings
from remote_runtime.providers.seam import (
    Locator,
    Provider,
    ProviderError,
    Sandbox,
    SandboxSpec,
    UncertainCreateError,
)


class _ContainerProvider(Provider):
    _dialect: ClassVar[Dialect]

    def __init__(
        self,
        *,
        image: str | None = None,
        pull: bool | None = None,
        pull_seconds: float | str | None = None,
        command: str | os.PathLike[str] | None = None,
        runtime: str | None = None,
        python: str | None = None,
        memory_bytes: int | str | None = None,
        cpus: float | str | None = None,
        pids: int | None = None,
        _pin: Mapping[str, Any] | None = None,
        _pin_secrets: Mapping[str, str] | None = None,
    ) -> None:
        """Nothing is started or looked up yet.

        Args:
            image: It needs Python 3.9 or later, and Node for TypeScript.
            pull: Whether a missing image is pulled, for at most `pull_seconds`.
            command: The name or path of the engine's command.
            runtime: An OCI runtime that the engine knows, such as gVisor's `runsc`.
            python: The name or path of Python in the image.
            memory_bytes, cpus, pids: Ceilings for a whole container, which many runs share.
            _pin, _pin_secrets: From a `Locator`, to reach the engine that another process used.
        """
        self._image = configure(ImageSettings, {"image": image}).image
        self._command = configure(CommandSettings, {"command": command}, group=self.name).command
        arguments = {
            "pull": pull,
            "pull_seconds": pull_seconds,
            "runtime": runtime,
            "python": python,
            "memory_bytes": memory_bytes,
            "cpus": cpus,
            "pids": pids,
        }
        self._settings = configure(ContainerSettings, arguments, group="container")
        self._pinned_engine = (
            Engine.from_pin(self._dialect, _pin, _pin_secrets or {}) if _pin else None
        )
        self._plans: dict[str, Plan] = {}
        self._creates = Creates()

    async def prepare(self, spec: SandboxSpec) -> Locator:
        return (await self._plan(spec)).engine.locator()

    async def create(self, spec: SandboxSpec) -> Sandbox:
        plan = self._plans.get(spec.name)
        if plan is None or plan.spec != spec:
            plan = await self._plan(spec)
        await self._ask_for_container(plan)
        container_id = await self._inspect(plan)
        client, python = plan.engine.client, self._settings.python
        reply = await client.call("start", container_id)
        if not reply.status:
            reply = await client.call("exec", container_id, python, *mounts.survey_arguments(plan))
        reply.checked(f"starting `{python}` in the image {self._image}")
        report, _, python_path = reply.output.partition("\n")
        mounts.check(plan, report)
        return ContainerSandbox(plan, container_id, python_path.strip() or python)

    async def wait_out_create(self, name: str, seconds: float) -> bool:
        # The engine may carry on with a create whose client was killed here.
        return await self._creates.wait_out(name, seconds)

    async def list(self) -> Sequence[str]:
        return await self._engine().names()

    async def destroy(self, name: str) -> None:
        plan = self._plans.get(name)
        await (plan.engine if plan else self._engine()).remove(name)
        self._plans.pop(name, None)

    def _engine(self) -> Engine:
        return self._pinned_engine or Engine.from_environment(self._dialect, self._command)

    async def _plan(self, spec: SandboxSpec) -> Plan:
        check_grants(spec)
        engine = self._engine()
        info = await engine.info()
        if info.missing_features:
            raise ProviderError(
                f"isolation is not available: this {self.name.title()} cannot provide "
                f"{', '.join(info.missing_features)}. Run it on Linux with the memory, cpu and "
                "pids cgroup controllers; without root, that takes cgroup v2 with those three "
                "delegated"
            )
        engine = engine.pinned(info)
        image = await images.resolve(engine.client, self._image, self._settings)
        plan = self._plans[spec.name] = Plan(spec, self._settings, engine, info, image)
        return plan

    async def _ask_for_container(self, plan: Plan) -> None:
        with self._creates.client_for(plan.spec.name, plan.engine.client) as client:
            reply = await client.call(*plan.create_arguments(), seconds=plan.spec.setup_seconds)
        if self._dialect.clearly_refused(reply, plan.info):
            raise ProviderError(f"{self.name} refused to create the container: {reply.error_text}")
        if reply.status:
            raise UncertainCreateError(
                f"{self.name} did not confirm the create: {reply.error_text}"
            )

    async def _inspect(self, plan: Plan) -> str:
        reply = await plan.engine.client.call("container", "inspect", plan.spec.name)
        with parsing("the description of the container"):
            container = sole_record(reply.checked("inspecting the container"))
            if broken := inspection.mismatches(plan, container):
                raise ProviderError(
                    f"isolation is not available: {self.name} did not give the container what "
                    f"was asked: {'; '.join(broken)}. Look for defaults in the engine's "
                    f"configuration that override this, and for warnings in `{self.name} info`"
                )
            return str(container["Id"])


class DockerProvider(_ContainerProvider):
    """A Docker container for each sandbox, on whichever engine `docker` reaches."""

    name = "docker"
    _dialect = Docker()


class PodmanProvider(_ContainerProvider):
    """A Podman container for each sandbox, on whichever engine `podman` reaches."""

    name = "podman"
    _dialect = Podman()
