import asyncio
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable

import pytest

from remote_runtime.providers.e2b import E2BProvider
from remote_runtime.providers.seam import NAME_PREFIX, Process, Sandbox, SandboxSpec
from tests.support.e2b_standin import StandIn
from tests.support.e2b_standin.fixture import e2b_proxy  # noqa: F401


def new_spec(**fields: object) -> SandboxSpec:
    return SandboxSpec(name=NAME_PREFIX + secrets.token_hex(8), **fields)


async def read_all(process: Process) -> bytes:
    chunks = []
    while data := await process.read():
        chunks.append(data)
    return b"".join(chunks)


async def read_line(process: Process) -> bytes:
    line = b""
    while not line.endswith(b"\n"):
        data = await process.read()
        assert data, process.stderr_tail
        line += data
    return line


async def use_up_launcher(sandbox: Sandbox) -> None:
    """Spawn once, so that the next `spawn` is a request of its own."""
    process = await sandbox.spawn(["true"])
    assert await process.wait() == 0
    await process.terminate()


@pytest.fixture
def spec() -> SandboxSpec:
    return new_spec()


@pytest.fixture
def short_pauses(monkeypatch: pytest.MonkeyPatch) -> None:
    from remote_runtime.providers.e2b import account, create_queue, creation, transport

    for module, name in (
        (creation, "RETRY_PAUSES_SECONDS"),
        (account, "SEARCH_PAUSES_SECONDS"),
        (transport, "CUT_PAUSES_SECONDS"),
    ):
        monkeypatch.setattr(module, name, [pause / 1000 for pause in getattr(module, name)])
    monkeypatch.setattr(create_queue, "_WINDOW_SECONDS", 0.001)
    monkeypatch.setattr("e2b.retry.BACKOFF_BASE_SECONDS", 0.001)


@pytest.fixture
async def sandbox(e2b_standin: StandIn, spec: SandboxSpec) -> AsyncIterator[Sandbox]:
    provider = E2BProvider()
    yield await provider.create(spec)
    await provider.destroy(spec.name)
    assert asyncio.all_tasks() == {asyncio.current_task()}


@pytest.fixture
async def python(sandbox: Sandbox) -> AsyncIterator[Callable[..., Awaitable[Process]]]:
    """Spawns Python source. Afterwards, terminating must have left no task behind."""
    await use_up_launcher(sandbox)
    processes = []

    async def spawn(source: str, *arguments: str) -> Process:
        processes.append(await sandbox.spawn([sandbox.python, "-uSc", source, *arguments]))
        return processes[-1]

    yield spawn
    for process in processes:
        await process.terminate()
    assert asyncio.all_tasks() == {asyncio.current_task()}
