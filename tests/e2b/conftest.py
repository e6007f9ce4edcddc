import asyncio
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable

import pytest

from remote_runtime.providers.e2b import E2BProvider
from remote_runtime.providers.seam import NAME_PREFIX, Process, Sandbox, SandboxSpec
from tests.support.e2b_standin import StandIn


def new_spec(**fields: object) -> SandboxSpec:
    return SandboxSpec(name=NAME_PREFIX + secrets.token_hex(8), **fields)


async def read_all(process: Process) -> bytes:
    chunks = []
    while data := await process.read():
        chunks.append(data)
    return b"".join(chunks)


@pytest.fixture
def spec() -> SandboxSpec:
    return new_spec()


@pytest.fixture
def short_pauses(monkeypatch: pytest.MonkeyPatch) -> None:
    from remote_runtime.providers.e2b import account

    for name in ("RATE_LIMIT_PAUSES_SECONDS", "SEARCH_PAUSES_SECONDS"):
        monkeypatch.setattr(account, name, [pause / 1000 for pause in getattr(account, name)])
    monkeypatch.setattr("e2b.retry.BACKOFF_BASE_SECONDS", 0.001)


@pytest.fixture
async def sandbox(e2b_standin: StandIn, spec: SandboxSpec) -> AsyncIterator[Sandbox]:
    provider = E2BProvider()
    yield await provider.create(spec)
    await provider.destroy(spec.name)


@pytest.fixture
async def python(sandbox: Sandbox) -> AsyncIterator[Callable[..., Awaitable[Process]]]:
    """Spawns Python source. Afterwards, terminating must have left no task behind."""
    processes = []

    async def spawn(source: str, *arguments: str) -> Process:
        processes.append(await sandbox.spawn([sandbox.python, "-uSc", source, *arguments]))
        return processes[-1]

    yield spawn
    for process in processes:
        await process.terminate()
    assert asyncio.all_tasks() == {asyncio.current_task()}
