"""E2B's REST API: creating, finding and killing the sandboxes of one account."""

import asyncio
import random
import time
from collections.abc import Sequence

import e2b
from pydantic import SecretStr

from remote_runtime.providers.e2b import failures
from remote_runtime.providers.e2b.connection import SAFE_RETRIES, Connection
from remote_runtime.providers.e2b.sandbox import E2BSandbox
from remote_runtime.providers.e2b.settings import E2BSettings
from remote_runtime.providers.seam import ProviderError, SandboxSpec, UncertainCreateError

# E2B matches metadata by value only, so listing all of ours takes a constant beside the name.
_OURS = {"remote-runtime": "sandbox"}
_NAME_KEY = "remote-runtime-name"

RATE_LIMIT_PAUSES_SECONDS = (0.25, 0.5, 1, 2, 4, 8)
SEARCH_PAUSES_SECONDS = (0.25, 0.75)


class RefusedError(ProviderError):
    """Creation failed, and surely left no sandbox."""


class Account:
    def __init__(self, settings: E2BSettings, api_key: SecretStr) -> None:
        self._settings = settings
        self._api_key = api_key

    def address(self) -> dict[str, str]:
        """Where requests go, with the SDK's own variables and defaults applied."""
        config = e2b.ConnectionConfig(**self._options())
        return {"domain": config.domain, "api_url": config.api_url}

    async def create(self, spec: SandboxSpec) -> E2BSandbox:
        """Make one sandbox at most: only a request that was turned away is sent again."""
        asked_at = time.monotonic()
        try:
            client = await self._create_when_allowed(spec)
        except Exception as error:
            message = failures.describe(error, "create an E2B sandbox", self._api_key)
            if failures.is_refusal(error):
                raise RefusedError(message) from None
            try:
                found = await self.find(spec.name, patiently=True)
            except ProviderError as search_error:
                raise UncertainCreateError(f"{message}; then {search_error}") from None
            if not found:
                raise UncertainCreateError(message) from None
            client = await self._connect(found[0])
        return self._sandbox(client, spec, asked_at)

    async def attach(self, sandbox_id: str, spec: SandboxSpec) -> E2BSandbox:
        asked_at = time.monotonic()
        return self._sandbox(await self._connect(sandbox_id), spec, asked_at)

    async def find(self, name: str, *, patiently: bool) -> Sequence[str]:
        """Return the ids made under `name`. Patience is for a sandbox that may be starting."""
        found = await self._search({_NAME_KEY: name})
        for pause in SEARCH_PAUSES_SECONDS if patiently else ():
            if found:
                break
            await asyncio.sleep(pause)
            found = await self._search({_NAME_KEY: name})
        return [info.sandbox_id for info in found]

    async def names(self) -> Sequence[str]:
        found = await self._search(_OURS)
        return [info.metadata[_NAME_KEY] for info in found if _NAME_KEY in info.metadata]

    async def kill(self, sandbox_id: str) -> None:
        with failures.translated(f"kill E2B sandbox {sandbox_id}", self._api_key):
            await e2b.AsyncSandbox.kill(sandbox_id, **self._options())

    async def _create_when_allowed(self, spec: SandboxSpec) -> e2b.AsyncSandbox:
        pauses = iter(RATE_LIMIT_PAUSES_SECONDS)
        while True:
            try:
                return await e2b.AsyncSandbox.create(
                    template=self._settings.template,
                    timeout=self._settings.whole_lifetime_seconds,
                    metadata={**self._settings.metadata, **_OURS, _NAME_KEY: spec.name},
                    allow_internet_access=spec.network,
                    network={"allow_public_traffic": self._settings.public_traffic},
                    idempotency_key=spec.name,
                    # The SDK would also retry a 5xx, behind which a sandbox may have started.
                    **self._options(retries=0),
                )
            except e2b.RateLimitException:
                if (pause := next(pauses, None)) is None:
                    raise
            await asyncio.sleep(pause * random.uniform(0.75, 1.25))

    async def _connect(self, sandbox_id: str) -> e2b.AsyncSandbox:
        with failures.translated(f"connect to E2B sandbox {sandbox_id}", self._api_key, sandbox_id):
            return await e2b.AsyncSandbox.connect(
                sandbox_id, timeout=self._settings.whole_lifetime_seconds, **self._options()
            )

    async def _search(self, metadata: dict[str, str]) -> list[e2b.SandboxInfo]:
        found: list[e2b.SandboxInfo] = []
        with failures.translated("list E2B sandboxes", self._api_key):
            pages = e2b.AsyncSandbox.list(e2b.SandboxQuery(metadata=metadata), **self._options())
            while pages.has_next:
                found += await pages.next_items()
        # What is found may be killed, so the server's filter is not taken on trust.
        return [info for info in found if metadata.items() <= info.metadata.items()]

    def _sandbox(self, client: e2b.AsyncSandbox, spec: SandboxSpec, asked_at: float) -> E2BSandbox:
        return E2BSandbox(
            Connection(client, self._api_key),
            spec,
            borrowed=self._settings.sandbox_id is not None,
            lifetime_seconds=self._settings.whole_lifetime_seconds,
            renewed_at=asked_at,
        )

    def _options(self, retries: int = SAFE_RETRIES) -> e2b.ApiParams:
        return {
            "api_key": self._api_key.get_secret_value(),
            "domain": self._settings.domain,
            "api_url": self._settings.api_url,
            "retries": retries,
            # E2B_DEBUG would make the SDK skip both create and kill.
            "debug": False,
        }
