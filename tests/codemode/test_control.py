"""Policy, the stash and the audit."""

import asyncio
import hashlib
import json
import threading
from typing import Annotated

import pytest
import pytest_asyncio
from pydantic import AfterValidator

from remote_runtime import AbortSignal, ConfigurationError, Runtime
from remote_runtime.codemode import AuditRecord, CodeMode, Group, Policy, StashLimits
from remote_runtime.integrations.mcp import Approvals
from tests.cli.command import ROOT
from tests.codemode.conftest import Scripted, caught, orders, refund, value
from tests.support.leaks import eventually
from tests.support.node import needs_node

pytestmark = pytest.mark.shares_runtimes

STRICT = Policy(groups={"inside": Group(["crm"]), "outside": Group(["web"])})


@pytest_asyncio.fixture(loop_scope="module")  # the loop of the shared runtime
async def walled(make):
    async with make(
        {name: Scripted("go") for name in ("crm", "web", "clock")}, policy=STRICT
    ) as mode:
        yield mode


@pytest.mark.parametrize("pattern", ["*.refund", "*fund*"])
async def test_what_is_denied_is_neither_seen_nor_called(make, files, pattern):
    policy = Policy(allow=["shop", "my-files.read*"], deny=[pattern])
    async with make({"shop": [orders, refund], "my-files": files}, policy=policy) as mode:
        names = await value(mode, "[tool['name'] for tool in await actions.list()]")
        assert names == ["shop.orders", "my_files.read_file"]
        for call in ("shop.refund()", "my_files['import']()", "resources.read('my_files', 'x')"):
            assert (await caught(mode, call))["code"] == "denied"
        assert (await caught(mode, "shop.refun()"))["nearest"] == []
    assert files.calls == []


async def test_approval_holds_or_refuses_one_call_and_no_other(make, files):
    asked, others_done = [], asyncio.Event()

    async def approve(call):
        asked.append((call.server, call.tool, call.client))
        if call.arguments["from"] == 0:
            await others_done.wait()
        elif call.arguments["from"] == 3:
            others_done.set()
            raise ValueError("a broken hook")
        return call.arguments.pop("from") < 2 or "not a yes"

    code = "await parallel([my_files.new(from_=n) for n in range(4)])"
    async with make({"my-files": files}, policy=Policy(approve=approve)) as mode:
        outcome = await value(mode, code, client="ada")
    assert [r and r["arguments"] for r in outcome["results"]] == [
        {"from": 0},
        {"from": 1},
        None,
        None,
    ]
    assert {error["code"] for error in outcome["errors"]} == {"not-approved"}
    assert set(asked) == {("my-files", "new", "ada")}


async def test_one_strict_group_closes_the_others_even_under_concurrent_calls(walled):
    code = "await parallel([crm.go, web.go, clock.go, lambda: resources.read('web', 'x')] * 5)"
    outcome = await value(walled, code)
    passed = {place % 4 for place, result in enumerate(outcome["results"]) if result}
    assert passed in ({0, 2}, {1, 2, 3})
    assert {error["code"] for error in outcome["errors"]} == {"group-closed"}
    assert await value(walled, "await web.go()"), "a new run is in no group"


async def test_a_session_stays_in_its_group(walled):
    async with walled.session() as session:
        await value(session, "kept = await crm.go()")
        assert (await caught(session, "web.go()"))["code"] == "group-closed"
        assert await value(session, "kept['name']") == "go"


async def test_what_is_stashed_carries_its_group(walled):
    await value(walled, "await stash.put('open', 1); await crm.go(); await stash.put('private', 2)")
    assert await value(walled, "await stash.keys()") == ["open"]
    for call in (
        "stash.get('private') and await web.go()",
        "web.go() and await stash.get('private')",
    ):
        assert (await caught(walled, call))["code"] == "group-closed"
    for call in ("stash.put('private', 0)", "crm.go() and await stash.delete('open')"):
        assert (await caught(walled, call))["code"] == "group-closed"
    assert await value(walled, "await stash.get('open') and await web.go()")


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: Group(["a"], mode="strickt"), "strickt"),
        (lambda: Policy(deny="shop"), "list of names"),
        (lambda: CodeMode({"crm": []}, policy=STRICT), "no server is 'web'"),
        (
            lambda: CodeMode({"crm": [], "web": []}, policy=STRICT, runtime=Runtime(network=True)),
            "network",
        ),
        (lambda: CodeMode({"my-crm": []}, policy=Policy(deny=["mycrm.x"])), "matches no server"),
        (lambda: CodeMode(audit="/no/such/folder/audit.jsonl"), "cannot write"),
    ],
)
def test_bad_configuration_is_refused(build, words):
    with pytest.raises(ConfigurationError, match=words):
        build()


@needs_node
async def test_the_stash_lasts_between_runs_and_languages_but_not_clients(mode):
    await value(mode, "await stash.put('rows', {'key': [b'\\0', 2**70]})", client="a")
    code = "[await stash.get('rows'), await stash.keys(), await stash.delete('rows'),"
    code += " await stash.keys()]"
    assert await value(mode, code, client="b") == [None, [], False, []]
    assert await value(mode, code, client="a", language="typescript") == [
        {"key": [b"\0", 2**70]},
        ["rows"],
        True,
        [],
    ]


async def test_the_stash_is_bounded_and_its_errors_reveal_nothing(make):
    async with make(stash=StashLimits(keys=2, value_bytes=100, total_bytes=150)) as mode:
        await value(mode, "await stash.put('hidden', 'h' * 90)")
        for call, code in [
            ("stash.put('a', 'x' * 200)", "stash-full"),
            ("stash.put('a', 'x' * 90)", "stash-full"),
            ("stash.put('a', 1) or await stash.put('b', 1)", "stash-full"),
            *(
                (f"stash.get({key!r})", "invalid-arguments")
                for key in ("../x", "", "__proto__", "a\n")
            ),
        ]:
            error = await caught(mode, call)
            assert (error["code"], "hidden" in str(error), "hhh" in str(error)) == (
                code,
                False,
                False,
            )
        assert await value(mode, "await stash.put('hidden', 'i' * 90)") is None


async def test_expiry_frees_memory_with_no_further_run(make):
    async with make(stash=StashLimits(seconds=0.3)) as mode:
        assert await value(mode, "await stash.put('k', 1, 10**6); await stash.get('k')") == 1
        assert await asyncio.to_thread(eventually, lambda: not mode._shared.stash._items_by_client)


async def test_the_audit_has_hashes_and_no_argument_even_for_a_failed_run(make, files, tmp_path):
    code = """
await f.new(file_name='confidential')
await resources.read('f', 'confidential')
await stash.put('confidential', 'confidential')
await f.confidential()
"""
    async with make({"f": files}, audit=tmp_path / "audit.jsonl") as mode:
        await mode.execute(code, client="ada")
        await mode.search("1")
    text = (tmp_path / "audit.jsonl").read_text()
    failed, search = map(json.loads, text.splitlines())
    assert ("confidential" in text, (tmp_path / "audit.jsonl").stat().st_mode & 0o077) == (False, 0)
    assert (failed["version"], failed["outcome"], failed["client"]) == (1, "exception", "ada")
    assert failed["code_sha256"] == hashlib.sha256(code.encode()).hexdigest()
    assert [(e["kind"], e["name"], e["outcome"]) for e in failed["events"]] == [
        ("call", "f.new", "ok"),
        ("read", "f", "ok"),
        ("stash", "put", "ok"),
        ("call", None, "unknown-tool"),
    ]
    assert failed["events"][1]["sha256"] == hashlib.sha256(b'"confidential"').hexdigest()
    assert (search["mode"], search["outcome"]) == ("search", "ok")


async def test_a_cancelled_run_is_audited(make):
    records, called = [], asyncio.Event()

    async def hang():
        called.set()
        await asyncio.Event().wait()

    async with make({"t": [hang]}, audit=records.append) as mode:
        running = asyncio.create_task(mode.execute("await t.hang()"))
        await called.wait()
        running.cancel()
        await asyncio.wait([running])
    assert [(r.outcome, r.events[0].outcome) for r in records] == [("cancelled", "cancelled")]


def test_an_audit_record_of_version_1_opens_whole():
    line = (ROOT / "fixtures/audit-1.jsonl").read_text()
    assert AuditRecord.model_validate_json(line).model_dump(mode="json") == json.loads(line)


@pytest.mark.parametrize("pattern", ["my-files.read_*", "my_files.read.*", "my-*"])
async def test_a_pattern_may_mix_spellings(make, files, pattern):
    async with make({"my-files": files}, policy=Policy(deny=[pattern])) as mode:
        assert (await caught(mode, "my_files.read_file()"))["code"] == "denied"


async def test_a_deny_that_matches_no_tool_is_warned_of_once_its_servers_are_listed(
    make, files, caplog
):
    sound = ["shop.refund", "*.read_file", "my-files.import", "my_files.resources"]
    policy = Policy(deny=[*sound, "shop.refnud", "*.remove*"])
    warning = "deny: the pattern {!r} matches no listed tool; check its spelling".format
    async with make({"shop": [orders, refund], "my-files": files}, policy=policy) as mode:
        assert await value(mode, "await shop.orders(country='SE')")
        assert caplog.messages == [warning("shop.refnud")]
        await mode.check()
        files.revision += 1
        await mode.check()
    assert caplog.messages == [warning("shop.refnud"), warning("*.remove*")]


async def test_a_deny_is_not_warned_of_while_its_server_cannot_be_listed(make, files, caplog):
    files.listed = ConnectionError("down")
    async with make({"my-files": files}, policy=Policy(deny=["my-files.remove"])) as mode:
        await mode.check()
    assert caplog.messages == ["my-files is unavailable: ConnectionError('down')"]


async def test_an_approval_pattern_that_matches_no_tool_is_warned_of(make, caplog):
    policy = Policy(approve=Approvals(["shop.refund", "shop.refnud", "shpo.refund"]))
    async with make({"shop": [orders, refund]}, policy=policy) as mode:
        assert await value(mode, "await shop.orders(country='SE')")
    warning = "approve: the pattern {!r} matches no listed tool; check its spelling".format
    assert caplog.messages == [warning("shpo.refund"), warning("shop.refnud")]


async def test_approval_sees_the_arguments_that_the_tool_will_get(make):
    seen = []

    def wipe(user: int, dry_run: bool = False):
        return [user, dry_run]

    policy = Policy(approve=lambda call: seen.append(call.arguments) or True)
    async with make({"db": [wipe]}, policy=policy) as mode:
        assert await value(mode, "await db.wipe(user='1')") == [1, False]
    assert seen == [{"user": 1, "dry_run": False}]


@pytest.mark.parametrize("error", [ValueError, ConnectionError])
async def test_a_validators_error_is_redacted(make, error):
    def look_up(_):
        raise error("refused for swordfish")

    def greet(user: Annotated[str, AfterValidator(look_up)]): ...

    async with make({"db": [greet]}, secrets=["swordfish"]) as mode:
        assert "refused for [secret]" in (await caught(mode, "db.greet(user='a')"))["text"]


async def test_one_clients_hung_tools_do_not_hold_up_another(make):
    signal, release = AbortSignal(), threading.Event()
    everyone = threading.Barrier(40, action=signal.abort, timeout=60)
    tools = {"hang": lambda: (everyone.wait(), release.wait(60)), "free": release.set}
    async with make({"t": tools}) as mode:
        await mode.execute("await parallel([t.hang] * 40)", signal=signal, client="a")
        assert (await mode.execute("await t.free()", client="b")).ok
