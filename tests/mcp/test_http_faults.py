"""HTTP servers that fall silent, refuse, or forget a session under several calls."""

import asyncio

import pytest

from remote_runtime.codemode import ToolError
from remote_runtime.integrations.mcp import McpServer, connection, transports
from tests.mcp.support import until
from tests.mcp.wayward import wayward


async def error_of(awaitable):
    with pytest.raises(ToolError) as raised:
        await awaitable
    return raised.value


async def held_call(server, http):
    call = asyncio.create_task(server.call("held", {"held": True}))
    await http.holding.wait()
    return call


async def test_closing_does_not_wait_for_ever_for_a_farewell(monkeypatch):
    monkeypatch.setattr(connection, "_CLOSE_SECONDS", 0.2)
    async with wayward(ignores="DELETE") as http:
        server = McpServer(url=http.url)
        assert await server.call("one", {}) == "one"
        await asyncio.wait_for(server.aclose(), 30)
    assert asyncio.all_tasks() == {asyncio.current_task()}


async def test_an_unanswered_notification_does_not_block_later_calls(monkeypatch):
    monkeypatch.setattr(transports, "_RECEIPT_SECONDS", 0.2)
    async with (
        wayward(ignores="notifications/cancelled") as http,
        McpServer(url=http.url, call_seconds=30) as server,
    ):
        (await held_call(server, http)).cancel()
        await until(lambda: "notifications/cancelled" in http.heard)
        assert await server.call("next", {}) == "next"
        assert http.heard.count("initialize") == 1


@pytest.mark.parametrize("status", [404, 400])
async def test_a_lost_session_cuts_off_no_call_and_runs_none_twice(status):
    names = [f"call {number}" for number in range(10)]
    async with wayward() as http, McpServer(url=http.url) as server:
        held = await held_call(server, http)
        http.session, http.stale_status = 2, status
        assert await asyncio.gather(*(server.call(name, {}) for name in names)) == names
        assert "DELETE" not in http.heard
        http.released.set()
        assert await held == "held"
        await until(lambda: "DELETE" in http.heard)
        assert sorted(http.ran) == [*names, "held"]
        assert http.heard.count("initialize") == 2


async def test_closing_ends_a_connection_that_is_still_retiring():
    async with wayward() as http:
        async with McpServer(url=http.url) as server:
            held = await held_call(server, http)
            http.session = 2
            await server.call("next", {})
        assert (await error_of(held)).code == "unavailable"


async def test_each_of_several_calls_is_told_its_own_status():
    expected = {  # the code, whether it is retryable, and whether it may have run
        401: ("tool-failed", False, False),
        429: ("unavailable", True, False),
        503: ("unavailable", False, True),
        504: ("unavailable", False, True),
    }
    async with wayward() as http, McpServer(url=http.url) as server:
        calls = (error_of(server.call("any", {"status": status})) for status in expected)
        for status, error in zip(expected, await asyncio.gather(*calls), strict=True):
            assert f"HTTP {status}" in str(error)
            assert (error.code, error.retryable, "may have run" in str(error)) == expected[status]
        assert (http.heard.count("tools/call"), http.heard.count("initialize")) == (4, 1)


async def test_a_400_on_a_sound_session_is_not_repeated_and_keeps_the_servers_words():
    async with wayward() as http, McpServer(url=http.url) as server:
        error = await error_of(server.call("any", {"status": 400, "error": "no such colour"}))
        assert (error.code, str(error)) == ("tool-failed", "HTTP 400 Bad Request: no such colour")
        assert (http.heard.count("tools/call"), http.heard.count("initialize")) == (1, 1)


async def test_a_call_whose_answer_cannot_be_resumed_may_have_run():
    async with wayward() as http, McpServer(url=http.url) as server:
        error = await error_of(server.call("pay", {"dies": True}))
    assert (http.ran, error.code, error.retryable) == (["pay"], "unavailable", False)
    assert "may have run" in str(error)


@pytest.mark.parametrize(("status", "retryable"), [(401, False), (429, True), (503, True)])
async def test_a_refusal_to_connect(status, retryable):
    async with wayward(status=status) as http, McpServer(url=http.url) as server:
        error = await error_of(server.tools())
    assert (error.code, error.retryable) == ("unavailable", retryable)
    assert f"HTTP {status}" in str(error)
    assert ("authorisation" in str(error)) == (status == 401)
