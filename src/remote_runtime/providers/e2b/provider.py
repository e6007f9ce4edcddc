"""The provider: which sandboxes are ours to kill, and which are only borrowed."""

import asyncio
import importlib
import os
import time
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from pydantic import SecretStr

from remote_runtime.configuration import configure
from remote_runtime.providers.e2b.create_queue import CreateQueue
from remote_runtime.providers.e2b.settings import E2BSettings, fingerprint
from remote_runtime.providers.seam import Locator, Provider, ProviderError, Sandbox, SandboxSpec

if TYPE_CHECKING:
    from remote_runtime.providers.e2b.account import Account
    from remote_runtime.providers.e2b.sandbox import E2BSandbox

_sdk_pid: int | None = None
"""The process in which the SDK was first used."""


class E2BProvider(Provider):
    """Runs programs in E2B sandboxes.

    An argument that is left out comes from `REMOTE_RUNTIME_E2B_<NAME>`, and the key and domain
    also from E2B's own variables.

    Args:
        template: What to create sandboxes from. By default, E2B's `base`.
        sandbox_id: Use this existing sandbox, which is never killed, and create none.
        metadata: Labels for the sandboxes that are created.
        lifetime_seconds: How long a sandbox outlives its last renewal. By default, 300.
        public_traffic: Let anyone who knows a created sandbox's address reach its ports.
        python: The interpreter in the sandbox. By default, `python3` or `python` on its path.
        api_key: The E2B API key.
        domain: The domain of a self-hosted E2B.
        api_url: The address of its API, if that is not under the domain.
        _key_fingerprint: Refuse any key but the one with this fingerprint. The ledger passes it,
            since under another account a sandbox would only seem to be gone.
    """

    name = "e2b"

    def __init__(
        self,
        *,
        template: str | None = None,
        sandbox_id: str | None = None,
        metadata: Mapping[str, str] | None = None,
        lifetime_seconds: float | str | None = None,
        public_traffic: bool | None = None,
        python: str | None = None,
        api_key: str | SecretStr | None = None,
        domain: str | None = None,
        api_url: str | None = None,
        _key_fingerprint: str | None = None,
    ) -> None:
        arguments = {
            "template": template,
            "sandbox_id": sandbox_id,
            "metadata": metadata,
            "lifetime_seconds": lifetime_seconds,
            "public_traffic": public_traffic,
            "python": python,
            "api_key": api_key,
            "domain": domain,
            "api_url": api_url,
        }
        self._settings = configure(E2BSettings, arguments, group="e2b")
        if _key_fingerprint is not None:  # the ledger has only sandboxes that we made
            self._settings = self._settings.model_copy(update={"sandbox_id": sandbox_id})
            self._settings.insist_on_key(_key_fingerprint)
        self._sandboxes: dict[str, E2BSandbox] = {}
        self._never_made: set[str] = set()
        """Names whose create has made no sandbox so far, so that `destroy` need not look."""
        self._withdrawn: set[str] = set()
        """Names that were withdrawn during their create, and so get no early uploads."""
        self._unconfirmed: set[str] = set()
        """Names under which a request, never answered, may have made a sandbox."""
        self._queue = CreateQueue()
        self._accounts: dict[SecretStr, Account] = {}
        self._tenants: dict[str, str | None] = {}
        """By its id, the one tenant that a borrowed sandbox may serve."""

    def __repr__(self) -> str:
        shown = self._settings.model_dump(exclude_unset=True, exclude={"api_key", "metadata"})
        return f"E2BProvider({', '.join(f'{key}={value!r}' for key, value in shown.items())})"

    async def prepare(self, spec: SandboxSpec) -> Locator | None:
        account = await self._account()
        if self._settings.sandbox_id is not None:
            return None  # the sandbox is the user's, and the runner removes its own folder from it
        key = self._settings.required_api_key().get_secret_value()
        options = {**account.address(), "_key_fingerprint": fingerprint(key)}
        return Locator(options=options, secrets={"api_key": key})

    def withdraw(self, name: str) -> None:
        self._queue.withdraw(name)
        if name in self._never_made:
            self._withdrawn.add(name)

    async def create(self, spec: SandboxSpec) -> Sandbox:
        self._never_made.add(spec.name)
        account = await self._account()
        if (sandbox_id := self._settings.sandbox_id) is None:
            sandbox = await self._create(account, spec)
        elif self._tenants.setdefault(sandbox_id, spec.tenant) == spec.tenant:
            sandbox = await self._attach(account, sandbox_id, spec)
        else:
            raise ProviderError(
                f"E2B sandbox {sandbox_id} has served another tenant, and tenants never share "
                "one: leave out sandbox_id, or give each tenant a provider and sandbox of its own"
            )
        self._never_made.discard(spec.name)
        self._sandboxes[spec.name] = sandbox
        # An early upload makes the folder, and leaves it open to a borrowed sandbox's other users.
        if sandbox_id is None and spec.name not in self._withdrawn:
            sandbox.begin_uploads(spec.expected_files)
        await sandbox.prepare(self._settings.python)
        return sandbox

    async def list(self) -> Sequence[str]:
        if self._settings.sandbox_id is not None:
            return tuple(self._sandboxes)
        return await (await self._account()).names()

    async def destroy(self, name: str) -> None:
        self._withdrawn.discard(name)
        if name in self._never_made:
            self._never_made.discard(name)
            return
        if (sandbox := self._sandboxes.get(name)) is not None:
            await sandbox.release()
        if self._settings.sandbox_id is not None:
            if sandbox is not None:
                await sandbox.remove_processes_and_folder()
        else:
            account = await self._account()
            if sandbox is not None:
                await account.kill(sandbox.id)
            if sandbox is None or name in self._unconfirmed:
                may_be_starting = sandbox is None and name in self._unconfirmed
                for sandbox_id in await account.find(name, may_be_starting=may_be_starting):
                    await account.kill(sandbox_id)
        # Only now, so that a destroy that failed can be tried again.
        self._sandboxes.pop(name, None)
        self._unconfirmed.discard(name)

    async def _create(self, account: "Account", spec: SandboxSpec) -> "E2BSandbox":
        from remote_runtime.providers.e2b.connection import Connection
        from remote_runtime.providers.e2b.creation import Creation
        from remote_runtime.providers.e2b.sandbox import E2BSandbox

        creation = Creation(account, self._queue, spec)
        try:
            connection = Connection(account, await creation.run())
        finally:
            if creation.open_requests:
                self._never_made.discard(spec.name)
                self._unconfirmed.add(spec.name)
        return E2BSandbox(connection, spec, borrowed=False, renewed_at=creation.asked_at)

    async def _attach(self, account: "Account", sandbox_id: str, spec: SandboxSpec) -> "E2BSandbox":
        from remote_runtime.providers.e2b.connection import Connection
        from remote_runtime.providers.e2b.sandbox import E2BSandbox
        from remote_runtime.providers.e2b.transport import despite_cuts

        asked_at = time.monotonic()
        client = await despite_cuts(lambda: account.connect(sandbox_id))
        return E2BSandbox(Connection(account, client), spec, borrowed=True, renewed_at=asked_at)

    async def _account(self) -> "Account":
        global _sdk_pid
        api_key = self._settings.required_api_key()
        if _sdk_pid is None:
            try:
                # Importing the SDK takes most of a second, which would stall the event loop.
                await asyncio.to_thread(importlib.import_module, f"{__package__}.account")
            except Exception as error:  # it also parses E2B_* variables as it loads
                raise ProviderError(f"could not load the E2B SDK: {error}") from error
            _sdk_pid = os.getpid()
        elif _sdk_pid != os.getpid():
            # Its native I/O threads do not survive a fork, and every request would hang.
            raise ProviderError(
                "the E2B SDK cannot work in a process forked after its first use: "
                "fork before the first run, or use multiprocessing's 'spawn' start method"
            )
        from remote_runtime.providers.e2b.account import Account

        # What it learns of the plan is kept, for as long as the key stays the same.
        return self._accounts.setdefault(api_key, Account(self._settings, api_key))
