"""Creating, listing and destroying: never a second sandbox, and never one left behind."""

import asyncio
import math
import os
import socket
import stat

import httpx
import pytest
import respx

from remote_runtime.providers.e2b import E2BProvider
from remote_runtime.providers.seam import (
    CapacityError,
    Enclosure,
    ProviderError,
    UncertainCreateError,
)
from tests.e2b.conftest import new_spec

pytestmark = pytest.mark.usefixtures("short_pauses")


@pytest.fixture
def rest(e2b_standin):
    """Answers the SDK's REST requests in place of the stand-in."""
    with respx.mock(using="httpx", base_url=e2b_standin.url) as router:
        yield router


async def test_a_sandbox_is_closed_by_default(e2b_standin, sandbox, spec):
    (machine,) = e2b_standin.sandboxes
    assert machine.request["allow_internet_access"] is False
    assert machine.request["network"] == {"allowPublicTraffic": False}
    assert machine.request["timeout"] == 300
    assert spec.name in machine.metadata.values()
    assert sandbox.id == machine.id
    assert sandbox.enclosure == Enclosure(walls=("e2b",), hides_host=True, blocks_network=True)
    assert stat.S_IMODE(os.stat(sandbox.folder).st_mode) == 0o700
    assert e2b_standin.requests == ["create", "start"]


async def test_network_and_public_traffic_can_be_granted(e2b_standin):
    provider, spec = E2BProvider(public_traffic=True), new_spec(network=True)
    sandbox = await provider.create(spec)
    await provider.destroy(spec.name)
    request = e2b_standin.sandboxes[0].request
    assert request["allow_internet_access"] is True
    assert request["network"] == {"allowPublicTraffic": True}
    assert not sandbox.enclosure.blocks_network


@pytest.mark.parametrize("python", ["/no/such/python", "false"])
async def test_no_suitable_python_names_the_remedy(e2b_standin, spec, python):
    provider = E2BProvider(python=python)
    with pytest.raises(ProviderError, match=r"no Python 3\.9.*REMOTE_RUNTIME_E2B_PYTHON"):
        await provider.create(spec)
    await provider.destroy(spec.name)
    assert e2b_standin.running == []


@pytest.mark.parametrize("status", [429, 503, 504])
async def test_a_passing_refusal_is_waited_out(e2b_standin, spec, status):
    e2b_standin.fail("create", status, times=3)
    provider = E2BProvider()
    await provider.create(spec)
    await provider.destroy(spec.name)
    assert e2b_standin.requests.count("create") == 4
    assert len(e2b_standin.sandboxes) == 1


@pytest.mark.parametrize(
    ("status", "kind"), [(429, CapacityError), (503, ProviderError), (504, UncertainCreateError)]
)
async def test_a_lasting_refusal_is_not_waited_out_for_ever(e2b_standin, spec, status, kind):
    e2b_standin.fail("create", status, times=math.inf)
    provider = E2BProvider()
    with pytest.raises(ProviderError, match=str(status)) as raised:
        await provider.create(spec)
    assert raised.type is kind
    assert e2b_standin.requests.count("create") == 7
    e2b_standin.requests.clear()
    await provider.destroy(spec.name)
    assert bool(e2b_standin.requests) == (kind is UncertainCreateError)


async def test_the_cap_on_sandboxes_is_reported_at_once(e2b_standin, spec):
    e2b_standin.max_sandboxes = 0
    provider = E2BProvider()
    with pytest.raises(CapacityError, match=r"429.*plan limits"):
        await provider.create(spec)
    await provider.destroy(spec.name)
    assert e2b_standin.requests == ["create"]


async def test_a_503_is_retried_even_while_listing_fails_too(e2b_standin, spec):
    e2b_standin.fail("create", 503)
    e2b_standin.fail("list", 503, times=math.inf)
    provider = E2BProvider()
    await provider.create(spec)
    await provider.destroy(spec.name)
    assert [machine.ending for machine in e2b_standin.sandboxes] == ["killed"]


async def test_a_sandbox_that_appears_after_its_504_is_destroyed_with_its_twin(e2b_standin, spec):
    e2b_standin.fail("create", 504)
    provider = E2BProvider()
    await provider.create(spec)
    e2b_standin.make_machine(e2b_standin.sandboxes[0].request)
    await provider.destroy(spec.name)
    assert [machine.ending for machine in e2b_standin.sandboxes] == ["killed", "killed"]


@pytest.mark.parametrize("status", [400, 401, 403, 404])
async def test_a_refusal_is_one_request_and_needs_no_cleanup(rest, spec, status):
    rest.post("/v2/sandboxes").respond(status, json={"code": status, "message": "not for you"})
    provider = E2BProvider()
    with pytest.raises(ProviderError, match="not for you"):
        await provider.create(spec)
    await provider.destroy(spec.name)
    (call,) = rest.calls
    assert call.request.headers["Idempotency-Key"] == spec.name


async def test_an_unreachable_service_needs_no_cleanup(e2b_standin, monkeypatch, spec):
    provider = E2BProvider()
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("E2B_API_URL", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        with pytest.raises(ProviderError, match="could not create an E2B sandbox: ConnectError"):
            await provider.create(spec)
        await provider.destroy(spec.name)


@pytest.mark.parametrize(
    "outcome",
    [
        httpx.ReadTimeout("slow"),
        httpx.RemoteProtocolError("cut"),
        httpx.Response(201, text="<html>"),
        httpx.Response(201, json={}),
        httpx.Response(500, text="<html>"),
        httpx.Response(502, json={"code": 502, "message": "busy"}),
    ],
    ids=repr,
)
async def test_an_ambiguous_failure_is_searched_for_and_not_retried(rest, spec, outcome):
    create = rest.post("/v2/sandboxes").mock(side_effect=[outcome])
    search = rest.get("/v2/sandboxes").respond(200, json=[])
    provider = E2BProvider()
    with pytest.raises(UncertainCreateError, match="could not create an E2B sandbox"):
        await provider.create(spec)
    assert (searches := search.call_count) > 0
    await provider.destroy(spec.name)
    assert search.call_count > searches
    assert create.call_count == 1


@pytest.mark.parametrize("status", [None, 500, 502, 503, 504])
async def test_a_sandbox_whose_reply_was_lost_is_adopted(e2b_standin, spec, status):
    e2b_standin.fail("create", status, after=True)
    provider = E2BProvider()
    sandbox = await provider.create(spec)
    assert [machine.id for machine in e2b_standin.sandboxes] == [sandbox.id]
    assert sandbox.enclosure.blocks_network
    await provider.destroy(spec.name)
    assert e2b_standin.running == []


async def test_a_lost_sandbox_that_could_not_be_adopted_is_destroyed(e2b_standin, spec):
    e2b_standin.fail("create", after=True)
    e2b_standin.fail("list", 500)
    provider = E2BProvider()
    with pytest.raises(ProviderError, match=r"could not create.*then could not list"):
        await provider.create(spec)
    await provider.destroy(spec.name)
    assert [machine.ending for machine in e2b_standin.sandboxes] == ["killed"]


@pytest.mark.parametrize("route", ["create", "start"])
async def test_a_cancelled_create_is_destroyed_even_if_it_lands_late(e2b_standin, spec, route):
    held = e2b_standin.hold(route)
    provider = E2BProvider()
    creating = asyncio.create_task(provider.create(spec))
    await e2b_standin.until(lambda: held.hits)
    creating.cancel()
    with pytest.raises(asyncio.CancelledError):
        await creating
    second_search = e2b_standin.hold("list", skip=1)
    destroying = asyncio.create_task(provider.destroy(spec.name))
    await e2b_standin.until(lambda: second_search.hits or "kill" in e2b_standin.requests)
    held.release()
    await e2b_standin.until(lambda: e2b_standin.sandboxes)
    second_search.release()
    await destroying
    assert [machine.ending for machine in e2b_standin.sandboxes] == ["killed"]


async def test_another_provider_lists_every_page_and_destroys_by_name(e2b_standin):
    users_own, specs = e2b_standin.add_sandbox(), [new_spec() for _ in range(5)]
    await asyncio.gather(*map(E2BProvider().create, specs))
    other = E2BProvider()
    assert sorted(await other.list()) == sorted(spec.name for spec in specs)
    for count, spec in enumerate(specs):
        assert len(await other.list()) == 5 - count
        await other.destroy(spec.name)
    await other.destroy(specs[0].name)
    assert e2b_standin.running == [users_own]


async def test_a_server_that_ignores_the_filter_gets_no_stranger_killed(e2b_standin, spec):
    stranger = e2b_standin.add_sandbox()
    async with httpx.AsyncClient(headers={"X-API-Key": e2b_standin.api_key}) as client:
        rows = (await client.get(f"{e2b_standin.url}/v2/sandboxes")).json()
    assert [row["sandboxID"] for row in rows] == [stranger.id]
    with respx.mock(using="httpx", base_url=e2b_standin.url) as router:
        router.get("/v2/sandboxes").respond(200, json=rows)
        await E2BProvider().destroy(spec.name)
        assert [call.request.method for call in router.calls] == ["GET"]


async def test_a_failed_destroy_says_so_and_can_be_repeated(e2b_standin, spec):
    provider = E2BProvider()
    await provider.create(spec)
    e2b_standin.fail("kill", 500)
    with pytest.raises(ProviderError, match="could not kill"):
        await provider.destroy(spec.name)
    e2b_standin.fail("kill", 429)
    await provider.destroy(spec.name)
    assert e2b_standin.running == []
