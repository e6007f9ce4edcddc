"""One particular engine: reaching it again from anywhere, and removing containers from it."""

import asyncio
import json
import os
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from remote_runtime.providers._shared.client import Client, parsing
from remote_runtime.providers._shared.names import LABEL
from remote_runtime.providers.container.dialects import Dialect, EngineInfo
from remote_runtime.providers.seam import Locator, ProviderError
from remote_runtime.system.processes import find_program

_COMMON_PATH_VARIABLES = ("HOME", "XDG_RUNTIME_DIR")
_ADDRESS_WITH_PASSWORD = re.compile(r"://[^/@]*:.*@")
_REMOVAL_SECONDS = 10
_REMOVAL_ATTEMPTS = 3


@dataclass(frozen=True)
class Engine:
    dialect: Dialect
    client: Client
    identity: str | None = None
    """What it called itself when the sandbox was prepared."""

    @classmethod
    def from_environment(cls, dialect: Dialect, command: str | None) -> "Engine":
        """The engine that this process's environment leads to."""
        path = find_program(os.path.expanduser(command or dialect.name))
        if path is None:
            raise ProviderError(
                f"the command {command or dialect.name!r} was not found: install "
                f"{dialect.name.title()}, or set REMOTE_RUNTIME_{dialect.name.upper()}_COMMAND"
            )
        # PATH finds ssh, and whatever a wrapper of the command runs.
        variables = {name: os.environ.get(name) for name in ("PATH", *dialect.endpoint_variables)}
        for name in (*_COMMON_PATH_VARIABLES, *dialect.path_variables):
            variables[name] = os.path.abspath(text) if (text := os.environ.get(name)) else None
        return cls(dialect, Client(os.path.abspath(path), variables))

    @classmethod
    def from_pin(
        cls, dialect: Dialect, pin: Mapping[str, Any], secrets: Mapping[str, str]
    ) -> "Engine":
        """The engine that `locator` recorded, perhaps in another process."""
        with parsing("the record of the engine"):
            client = Client(pin["command"], {**pin["variables"], **secrets})
            return cls(dialect, client, pin["identity"])

    def locator(self) -> Locator:
        secrets = {
            name: text
            for name, text in self.client.variables.items()
            if text and name in self.dialect.endpoint_variables
            if _ADDRESS_WITH_PASSWORD.search(text)
        }
        plain = {name: text for name, text in self.client.variables.items() if name not in secrets}
        pin = {"command": self.client.command, "variables": plain, "identity": self.identity}
        return Locator(options={"_pin": pin}, secrets={"_pin_secrets": secrets} if secrets else {})

    async def info(self) -> EngineInfo:
        name = self.dialect.name
        reply = await self.client.call("info", "--format", "{{json .}}")
        if reply.status:
            raise ProviderError(
                f"{name.title()} does not answer: {reply.error_text}. Start it, and see that "
                f"`{name} info` works for this user"
            )
        with parsing(f"`{name} info`"):
            return self.dialect.parse_info(json.loads(reply.output))

    def pinned(self, info: EngineInfo) -> "Engine":
        """This engine, kept on its present context and with its identity recorded."""
        # Older Docker clients refuse a host together with a context.
        context = {} if self.client.variables.get("DOCKER_HOST") else info.context
        return replace(self, client=self.client.with_variables(context), identity=info.identity)

    async def names(self) -> list[str]:
        return await self._list("--all", "--filter", f"label={LABEL}")

    async def has_running(self, name: str) -> bool:
        return name in await self._list("--filter", f"name={name}")

    async def remove(self, name: str) -> None:
        was_here = await self._has(name)
        deadline = time.monotonic() + _REMOVAL_SECONDS
        refusals = 0
        while True:
            # Even if unlisted: a Podman killed as it creates leaves storage under the name.
            reply = await self.client.call(
                "rm", "--force", "--volumes", *self.dialect.remove_options, "--", name
            )
            if not await self._has(name):
                break
            was_here = True
            # A container that is removing itself makes the engine refuse for a moment.
            refusals += "already in progress" not in reply.errors
            if refusals == _REMOVAL_ATTEMPTS or time.monotonic() > deadline:
                why = reply.error_text if reply.status else "it is still listed"
                raise ProviderError(f"{self.dialect.name} did not remove {name}: {why}")
            await asyncio.sleep(0.1)
        if not was_here and self.identity is not None:
            await self._check_is_same_engine(name)

    async def _has(self, name: str) -> bool:
        return name in await self._list("--all", "--filter", f"name={name}")

    async def _list(self, *options: str) -> list[str]:
        reply = await self.client.call("ps", *options, "--format", "{{.Names}}")
        return reply.checked("listing containers").output.split()

    async def _check_is_same_engine(self, name: str) -> None:
        """A container that is not listed is gone only if this is the engine that made it."""
        if (found := (await self.info()).identity) != self.identity:
            raise ProviderError(
                f"{name} belongs to the engine {self.identity}, but `{self.client.command}` now "
                f"reaches {found}, so it may still exist: point the command at the first again"
            )
