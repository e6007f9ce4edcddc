"""A session's own loopback, and the way to it from the host."""

import asyncio
import os
import socket

import pytest

from remote_runtime import Runtime, SyncRuntime
from remote_runtime.host import bundle
from tests.support.node import needs_node

pytestmark = pytest.mark.shares_runtimes

everywhere = pytest.mark.parametrize("provider", ["local", "no-bubblewrap", "e2b"], indirect=True)

SERVE = """
import socket, threading
server = socket.create_server((address, 0), family=socket.getaddrinfo(address, 0)[0][0])
def echo(client):
    with client:
        while data := client.recv(65536): client.sendall(data)
        client.sendall(b'bye')
def serve():
    while True: threading.Thread(target=echo, args=[server.accept()[0]]).start()
threading.Thread(target=serve).start()
server.getsockname()[1]
"""
CONNECT = "import socket\nsocket.socket().connect_ex((address, port)) == 0"


async def serve(session, address="127.0.0.1"):
    return (await session.run(SERVE, inputs={"address": address})).raise_for_error().value


async def connects(session, port, address="127.0.0.1"):
    result = await session.run(CONNECT, inputs={"address": address, "port": port})
    return result.raise_for_error().value


async def echo(address, data):
    reader, writer = await asyncio.open_connection(*address)
    try:
        writer.write(data)
        writer.write_eof()
        return await reader.read()
    except ConnectionError:
        return b""
    finally:
        writer.close()


@everywhere
async def test_a_session_reaches_its_own_servers_and_no_others(runtime):
    with socket.create_server(("127.0.0.1", 0)) as hosts:
        async with runtime.session(background=True) as own, runtime.session() as other:
            assert not await connects(own, hosts.getsockname()[1])
            port = await serve(own)
            assert await connects(own, port, "localhost")
            assert (await own.run(f"exec 3<>/dev/tcp/localhost/{port}", language="shell")).ok
            assert not await connects(other, port)
            assert "PermissionError" in (await runtime.run(CONNECT)).error.message


@needs_node
async def test_its_network_outlives_the_interpreter_that_made_it(local):
    listen = "await new Promise((up) => require('net').createServer().listen(8000, up))"
    async with local.session(background=True) as session:
        await session.run("1")
        (await session.run(listen, language="typescript")).raise_for_error()
        await session.run("import os; os._exit(1)")
        assert await connects(session, 8000)


@pytest.mark.parametrize("provider", ["local", "no-bubblewrap", "unconfined", "e2b"], indirect=True)
async def test_forward_carries_many_connections_whole(runtime):
    payloads = [b"", os.urandom(5_000_000), *(os.urandom(n * 1000) for n in range(20))]
    async with runtime.session(background=True) as session:
        async with session.forward(await serve(session)) as address:
            assert address[0] == "127.0.0.1"
            answers = await asyncio.gather(*(echo(address, data) for data in payloads))
        assert answers == [data + b"bye" for data in payloads]
        with pytest.raises(ConnectionRefusedError):
            await asyncio.open_connection(*address)


async def test_forward_finds_a_server_that_has_only_ipv6(local):
    async with local.session(background=True) as session:
        result = await session.run(SERVE, inputs={"address": "::1"})
        if result.ok:  # or else the kernel has no IPv6
            async with session.forward(result.value) as address:
                assert await echo(address, b"six") == b"sixbye"
        else:
            assert "OSError" in result.error.message


@everywhere
async def test_forward_never_leads_to_the_hosts_own_port(runtime):
    with socket.create_server(("127.0.0.1", 0)) as hosts:
        hosts.setblocking(False)
        async with runtime.session() as session, session.forward(hosts.getsockname()[1]) as address:
            assert await echo(address, b"before any run") == b""
            await session.run("1")
            assert await echo(address, b"after one") == b""
        with pytest.raises(BlockingIOError):
            hosts.accept()


async def test_a_reader_that_stalls_holds_up_nothing_else_and_closing_ends_it(local):
    session = local.session(background=True)
    async with session.forward(await serve(session)) as address:
        reader, writer = await asyncio.open_connection(*address)
        writer.write(bytes(50_000_000))
        assert await echo(address, b"x") == b"xbye"
        assert (await session.run("1")).value == 1
        await session.aclose()
        try:
            assert len(await reader.read()) < 50_000_000
        except ConnectionError:
            assert writer.transport.is_closing()
        writer.transport.abort()


def test_forward_without_await():
    with SyncRuntime() as runtime, runtime.session(background=True) as session:
        port = session.run(SERVE, inputs={"address": "127.0.0.1"}).value
        with session.forward(port) as address, socket.create_connection(address) as client:
            client.sendall(b"x")
            assert client.recv(1) == b"x"
        with pytest.raises(ValueError, match="port"), session.forward(0):
            pass


@pytest.mark.parametrize(
    ("provider", "is_open"),
    [("local", True), ("no-bubblewrap", False), ("e2b", False)],
    indirect=["provider"],
)
@pytest.mark.own_runtime
async def test_without_namespaces_it_is_shared_only_where_that_is_safe(
    provider, is_open, monkeypatch
):
    without = bundle.runner().replace(b"_CLONE_NEWNET = 0x40000000", b"_CLONE_NEWNET = 1")
    monkeypatch.setattr(bundle, "runner", lambda: without)
    async with Runtime(provider) as runtime, runtime.session(background=True) as session:
        result = await session.run(SERVE, inputs={"address": "127.0.0.1"})
        assert (result.ok, ["socket was refused" in it for it in result.notes]) == (
            is_open,
            [True] * (not is_open),
        )
        with socket.create_server(("127.0.0.1", 0)) as hosts:
            async with session.forward(result.value or hosts.getsockname()[1]) as address:
                assert await echo(address, b"x") == b"xbye" * is_open
