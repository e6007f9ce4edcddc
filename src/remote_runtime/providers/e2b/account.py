"""E2B's REST API: the sandboxes of one account, and what is known of its plan."""

import asyncio
from collections.abc import Sequence

import e2b
from pydantic import SecretStr

from remote_runtime.providers.e2b import failures
from remote_runtime.providers.e2b.settings import E2BSettings
from remote_runtime.providers.e2b.transport import Transport, despite_cuts
from remote_runtime.providers.seam import ProviderError, SandboxSpec

# E2B cannot list the sandboxes that merely have a key, so each of ours also gets this fixed pair.
_OURS = {"remote-runtime": "sandbox"}
_NAME_KEY = "remote-runtime-name"

SEARCH_PAUSES_SECONDS = (0.25, 0.75)
_INFO_SECONDS = 5


class Account:
    def __init__(self, settings: E2BSettings, api_key: SecretStr) -> None:
        self.transport = Transport(settings, api_key)
        self.max_lifetime_seconds: int | None = None
        """The plan's cap on a sandbox's life, once a refusal or a renewal has revealed it."""
        self._settings = settings

    @property
    def lifetime_seconds(self) -> int:
        """The lifetime to ask for: the user's, unless the plan allows less."""
        wanted = self._settings.whole_lifetime_seconds
        return min(wanted, self.max_lifetime_seconds or wanted)

    def address(self) -> dict[str, str]:
        """Where requests go, with the SDK's own variables and defaults applied."""
        config = e2b.ConnectionConfig(**self.transport.options())
        return {"domain": config.domain, "api_url": config.api_url}

    async def create(self, spec: SandboxSpec) -> e2b.AsyncSandbox:
        """Ask once. A failure is the SDK's own exception, for the caller to judge."""
        with self.transport.watching_for_stall():
            return await e2b.AsyncSandbox.create(
                template=self._settings.template,
                timeout=self.lifetime_seconds,
                metadata={**self._settings.metadata, **_OURS, _NAME_KEY: spec.name},
                allow_internet_access=spec.network,
                network={"allow_public_traffic": self._settings.public_traffic},
                idempotency_key=spec.name,
                # The SDK would also retry a 502, behind which a sandbox may have started.
                **self.transport.options(retries=0),
            )

    def learn_max_lifetime(self, error: Exception, asked_seconds: int) -> bool:
        """Return whether `error` refused a lifetime as too long, so that less can be asked for."""
        seconds = failures.max_lifetime_seconds(error)
        if seconds is None or seconds >= asked_seconds:
            return False
        self.max_lifetime_seconds = seconds
        return True

    async def connect(self, sandbox_id: str) -> e2b.AsyncSandbox:
        """Get a client. This resumes a paused sandbox, and never shortens a lifetime."""
        async with self.transport.request(f"connect to E2B sandbox {sandbox_id}"):
            while True:
                seconds = self.lifetime_seconds
                try:
                    return await e2b.AsyncSandbox.connect(
                        sandbox_id, timeout=seconds, **self.transport.options()
                    )
                except e2b.SandboxNotFoundException:
                    raise failures.gone(sandbox_id) from None
                except e2b.SandboxException as error:
                    if not self.learn_max_lifetime(error, seconds):
                        raise

    async def info(self, sandbox_id: str) -> e2b.SandboxInfo:
        """Unlike a request to the sandbox itself, this tells a paused one from a missing one."""
        async with self.transport.request(f"look up E2B sandbox {sandbox_id}", _INFO_SECONDS):
            try:
                return await e2b.AsyncSandbox.get_info(
                    sandbox_id, **self.transport.options(retries=0)
                )
            except e2b.SandboxNotFoundException:
                raise failures.gone(sandbox_id) from None

    async def find(self, name: str, *, may_be_starting: bool) -> Sequence[str]:
        """The ids made under `name`. With `may_be_starting`, a miss is retried."""
        found = await self._search({_NAME_KEY: name})
        for pause in SEARCH_PAUSES_SECONDS if may_be_starting else ():
            if found:
                break
            await asyncio.sleep(pause)
            found = await self._search({_NAME_KEY: name})
        return [info.sandbox_id for info in found]

    async def names(self) -> Sequence[str]:
        found = await self._search(_OURS)
        return [info.metadata[_NAME_KEY] for info in found if _NAME_KEY in info.metadata]

    async def kill(self, sandbox_id: str) -> None:
        async def kill() -> None:
            async with self.transport.request(f"kill E2B sandbox {sandbox_id}"):
                await e2b.AsyncSandbox.kill(sandbox_id, **self.transport.options())

        await despite_cuts(kill)

    async def _search(self, metadata: dict[str, str]) -> list[e2b.SandboxInfo]:
        query = e2b.SandboxQuery(metadata, [e2b.SandboxState.RUNNING, e2b.SandboxState.PAUSED])
        pages = e2b.AsyncSandbox.list(query, **self.transport.options())

        async def next_page() -> list[e2b.SandboxInfo]:
            try:
                async with self.transport.request("list E2B sandboxes"):
                    return await pages.next_items(**self.transport.options())
            except failures.UnreachableError as error:
                # Not a cut, and so not repeated: someone may be waiting at a terminal.
                raise ProviderError(str(error)) from None

        found: list[e2b.SandboxInfo] = []
        while pages.has_next:
            found += await despite_cuts(next_page)
        # What is found may be killed, so the server's filter is not taken on trust.
        return [info for info in found if metadata.items() <= info.metadata.items()]
