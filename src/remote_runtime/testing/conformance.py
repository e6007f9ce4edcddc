"""What every provider must do, as test classes to inherit from.

They need a test runner that supplies a `provider` fixture, as pytest does, and no async plug-in.
"""

import asyncio
import functools
import os
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from typing import Any, TypeVar

from remote_runtime import AbortSignal, ErrorKind, Limits, Phase, Runtime
from remote_runtime.providers.seam import (
    NAME_PREFIX,
    STDERR_TAIL_CHARS,
    Process,
    Provider,
    ProviderError,
    Sandbox,
    SandboxSpec,
)

_Suite = TypeVar("_Suite")


def _test(check: Callable[[_Suite, Provider], Coroutine[Any, Any, None]]) -> Callable[..., None]:
    @functools.wraps(check)
    def run(self: _Suite, provider: Provider) -> None:
        asyncio.run(asyncio.wait_for(check(self, provider), timeout=100))

    return run


def _spec() -> SandboxSpec:
    return SandboxSpec(name=NAME_PREFIX + os.urandom(8).hex())


@asynccontextmanager
async def _sandbox(provider: Provider) -> AsyncIterator[Sandbox]:
    spec = _spec()
    try:
        yield await provider.create(spec)
    finally:
        await provider.destroy(spec.name)


@asynccontextmanager
async def _python(sandbox: Sandbox, code: str, *arguments: str) -> AsyncIterator[Process]:
    process = await sandbox.spawn([sandbox.python, "-X", "utf8", "-u", "-c", code, *arguments])
    try:
        yield process
    finally:
        await process.terminate()


async def _read_all(process: Process) -> bytes:
    output = bytearray()
    while data := await process.read():
        output += data
    return bytes(output)


class LifecycleConformance:
    """Creating, listing and destroying. This much holds even for a fake."""

    @_test
    async def test_a_sandbox_is_listed_until_it_is_destroyed(self, provider: Provider) -> None:
        spec = _spec()
        try:
            await provider.create(spec)
            assert spec.name in await provider.list()
        finally:
            await provider.destroy(spec.name)
        assert spec.name not in await provider.list()

    @_test
    async def test_destroying_what_is_gone_is_no_error(self, provider: Provider) -> None:
        spec = _spec()
        await provider.destroy(spec.name)
        await provider.create(spec)
        await provider.destroy(spec.name)
        await provider.destroy(spec.name)
        assert spec.name not in await provider.list()

    @_test
    async def test_a_cancelled_create_can_be_destroyed(self, provider: Provider) -> None:
        spec = _spec()
        creating = asyncio.create_task(provider.create(spec))
        await asyncio.sleep(0)
        creating.cancel()
        await asyncio.wait([creating])
        await provider.destroy(spec.name)
        assert spec.name not in await provider.list()

    @_test
    async def test_a_destroyed_sandbox_raises_only_provider_errors(
        self, provider: Provider
    ) -> None:
        async with _sandbox(provider) as sandbox:
            assert sandbox.id
        try:
            await sandbox.write_file("late", b"")
        except ProviderError:
            return
        raise AssertionError("a destroyed sandbox accepted a file")


class ProviderConformance(LifecycleConformance):
    """All of the contract: files, processes, and whole runs."""

    @_test
    async def test_a_sandbox_that_can_reconnect_outlives_a_disconnect(
        self, provider: Provider
    ) -> None:
        listener = (
            "import os, socket, sys; os.chdir(sys.argv[1]); s = socket.socket(socket.AF_UNIX); "
            "s.bind('s'); s.listen(); print(); s.accept()[0].send(b'alive')"
        )
        caller = (
            "import os, socket, sys; os.chdir(sys.argv[1]); s = socket.socket(socket.AF_UNIX); "
            "s.connect('s'); print(s.recv(5).decode())"
        )
        async with _sandbox(provider) as sandbox:
            if not sandbox.can_reconnect:
                return
            first = await sandbox.spawn([sandbox.python, "-u", "-c", listener, sandbox.folder])
            assert await first.read()
            await first.disconnect()
            async with _python(sandbox, caller, sandbox.folder) as second:
                answer = await _read_all(second)
            assert answer == b"alive\n", "`disconnect` must leave the process running"

    @_test
    async def test_a_file_is_replaced_whole_in_a_private_folder(self, provider: Provider) -> None:
        code = (
            "import os, sys; os.chdir(sys.argv[1]);"
            "print(open('data', 'rb').read().hex(), os.stat('.').st_mode & 0o077)"
        )
        async with _sandbox(provider) as sandbox:
            await sandbox.write_file("data", bytes(1000))
            await sandbox.write_file("data", bytes(range(256)))
            async with _python(sandbox, code, sandbox.folder) as process:
                assert (await _read_all(process)).split() == [
                    bytes(range(256)).hex().encode(),
                    b"0",
                ]

    @_test
    async def test_arguments_stay_text(self, provider: Provider) -> None:
        arguments = ["two words", "$(echo x); `y` 'z' \"q\" \\ *", "", "line\nbreak", "żółw", "-n"]
        code = "import sys; print(ascii(sys.argv[1:]))"
        async with _sandbox(provider) as sandbox, _python(sandbox, code, *arguments) as process:
            assert (await _read_all(process)).decode().strip() == ascii(arguments)

    @_test
    async def test_the_hosts_variables_stay_behind(self, provider: Provider) -> None:
        name = f"CONFORMANCE_{os.urandom(4).hex()}"
        code = "import os, sys; print(sys.argv[1] in os.environ)"
        os.environ[name] = "secret"
        try:
            async with _sandbox(provider) as sandbox, _python(sandbox, code, name) as process:
                assert await _read_all(process) == b"False\n"
        finally:
            del os.environ[name]

    @_test
    async def test_much_input_arrives_in_order(self, provider: Provider) -> None:
        chunks = [b"%07d\n" % number * 4096 for number in range(100)]
        code = "import sys\nfor _ in range(100): sys.stdout.write(sys.stdin.read(8 * 4096))"
        async with _sandbox(provider) as sandbox, _python(sandbox, code) as process:
            echo = asyncio.create_task(_read_all(process))
            for chunk in chunks:
                await process.write(chunk)
            assert await echo == b"".join(chunks)

    @_test
    async def test_status_and_a_bounded_stderr_tail_are_kept(self, provider: Provider) -> None:
        code = "import sys; sys.stderr.write('x' * 100_000 + 'the end'); sys.exit(7)"
        async with _sandbox(provider) as sandbox, _python(sandbox, code) as process:
            assert await _read_all(process) == b""
            assert await process.wait() == 7
            assert process.stderr_tail.endswith("xthe end")
            assert len(process.stderr_tail) <= STDERR_TAIL_CHARS

    @_test
    async def test_a_cancelled_wait_leaves_the_process_alone(self, provider: Provider) -> None:
        async with _sandbox(provider) as sandbox, _python(sandbox, "print(input())") as process:
            waiting = asyncio.create_task(process.wait())
            await asyncio.sleep(0)
            waiting.cancel()
            await asyncio.wait([waiting])
            await process.write(b"still here\n")
            assert await _read_all(process) == b"still here\n"
            assert await process.wait() == 0

    @_test
    async def test_terminate_ends_a_stubborn_process(self, provider: Provider) -> None:
        code = "import signal, time; signal.signal(15, signal.SIG_IGN); print(1); time.sleep(110)"
        async with _sandbox(provider) as sandbox, _python(sandbox, code) as process:
            assert await process.read()
            await process.terminate()
            assert await process.wait() != 0

    @_test
    async def test_a_program_calls_the_host(self, provider: Provider) -> None:
        async with Runtime(provider) as runtime:
            result = await runtime.run(
                "print('asking')\ndouble(blob)",
                bindings={"double": lambda data: data * 2},
                inputs={"blob": bytes(range(256)) * 4096},
            )
        assert result.raise_for_error().value == bytes(range(256)) * 8192
        assert result.stdout == "asking\n"
        assert result.usage.provider == provider.name

    @_test
    async def test_the_sandbox_outlives_failed_runs(self, provider: Provider) -> None:
        signal = AbortSignal()
        spin = "import time\nprint('going')\ntime.sleep(60)"
        async with Runtime(provider) as runtime:
            results = [
                await runtime.run(spin, limits=Limits(wall_seconds=0.1)),
                await runtime.run(spin, signal=signal, on_log=lambda _: signal.abort()),
                await runtime.run("import os\nos._exit(3)"),
                await runtime.run("1"),
            ]
        assert [result.error and (result.error.kind, result.error.phase) for result in results] == [
            (ErrorKind.TIMEOUT, Phase.PROGRAM),
            (ErrorKind.ABORT, Phase.ABORT),
            (ErrorKind.WORKER_EXIT, Phase.PROGRAM),
            None,
        ]
        assert len({result.usage.sandbox_id for result in results}) == 1

    @_test
    async def test_tenants_are_kept_apart_and_nothing_is_left(self, provider: Provider) -> None:
        before = set(await provider.list())
        async with Runtime(provider) as runtime:
            results = [await runtime.run("1", tenant=name) for name in "aba"]
        first, other, second = (result.raise_for_error().usage.sandbox_id for result in results)
        assert first == second != other
        assert set(await provider.list()) <= before
