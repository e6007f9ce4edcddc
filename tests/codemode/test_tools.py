"""Calling tools, finding them, and what a failure tells the model."""

import ast
import asyncio
import json
import subprocess

import pytest

from remote_runtime import ConfigurationError, Limits
from remote_runtime.codemode import CodeMode, Tool, ToolError, catalogue
from remote_runtime.codemode.redaction import redact
from remote_runtime.host.attempt import Attempt
from tests.cli.command import ROOT
from tests.codemode.conftest import Scripted, caught, orders, refund, value
from tests.support.node import TYPESCRIPT, needs_node

pytestmark = pytest.mark.shares_runtimes

CHAINS = {
    "python": "rows = await shop.orders(country='SE')\n"
    "[await shop.refund(order=rows[0]), await my_files.import_(file_name='a', from_=1),"
    " await my_files['read.file']()]",
    "typescript": "const rows = await shop.orders({ country: 'SE' });\n"
    "[await shop.refund({ order: rows[0] }), await my_files.import({ file_name: 'a', from: 1 }),"
    " await my_files.read_file()]",
}


@pytest.mark.parametrize("language", ["python", TYPESCRIPT])
async def test_a_program_chains_tools_under_their_aliases(runtime, files, language):
    async with CodeMode({"shop": [orders, refund], "my-files": files}, runtime=runtime) as mode:
        assert await value(mode, CHAINS[language], language=language) == [
            5,
            {"name": "import", "arguments": {"file-name": "a", "from": 1}},
            {"name": "read.file", "arguments": {}},
        ]
    assert files.closed
    assert (await runtime.run("1")).ok, "a runtime that was passed in stays open"


@pytest.mark.parametrize(
    "servers",
    [
        {"a-b": [], "a_b": []},
        {"s": {"a.b": orders, "a-b": orders}},
        {"s": [orders] * 2},
        {"stash": []},
    ],
)
def test_a_collision_is_refused(servers):
    with pytest.raises(ConfigurationError, match="rename"):
        CodeMode(servers)


async def test_an_empty_server_name_lists_every_tool(mode):
    everything, unnamed = await value(mode, "[await actions.list(), await actions.list('')]")
    assert unnamed == everything != []


async def test_discovery_goes_on_without_a_slow_server_which_joins_later(make, monkeypatch):
    monkeypatch.setattr(catalogue, "_DISCOVERY_SECONDS", 0.05)
    started, listings = asyncio.Event(), []

    class Slow(Scripted):
        async def tools(self):
            listings.append(self)
            await started.wait()
            return self.listed

    available = "[s['available'] for s in await actions.servers()]"
    async with make({"slow": Slow(), "shop": [orders]}) as mode:
        assert await value(mode, "(await actions.find('orders'))[0]['name']") == "shop.orders"
        assert await value(mode, available) == [False, True]
        started.set()
        assert await value(mode, "(await actions.find('read'))[0]['name']") == "slow.read_file"
        assert await value(mode, available) == [True, True]
    assert len(listings) == 1


@pytest.mark.parametrize("retryable", [False, True])
async def test_a_source_says_whether_listing_again_may_help(mode, files, retryable):
    files.listed = ToolError("no entry", retryable=retryable)
    error = await caught(mode, "my_files.read_file()")
    assert (error["retryable"], error["text"].count("Trying again")) == (retryable, int(retryable))


async def test_a_broken_server_leaves_the_rest_working_and_is_tried_again(make, monkeypatch):
    monkeypatch.setattr(catalogue, "_RETRY_SECONDS", 0)
    dead, clashing = Scripted(), Scripted("a-b", "a.b")
    tools, dead.listed = dead.listed, ConnectionError("no route to 10.1.2.3")
    async with make({"dead": dead, "clashing": clashing, "shop": [orders]}) as mode:
        assert await value(mode, "[s['available'] for s in await actions.servers()]") == [
            False,
            True,
            True,
        ]
        error = await caught(mode, "dead.read_file()")
        assert (error["code"], error["retryable"], "10.1" in error["text"]) == (
            "unavailable",
            True,
            False,
        )
        assert (await value(mode, "await clashing.a_b()"))["name"] == "a-b"
        dead.listed = tools
        assert await value(mode, "await dead.read_file()")
        dead.listed, dead.revision = [Tool("added")], 1
        assert await value(mode, "await dead.added()")


@pytest.mark.parametrize(
    ("call", "code", "words"),
    [
        ("shop.order(country='SE')", "unknown-tool", "Did you mean shop.orders?"),
        ("shop.read_file()", "unknown-tool", "my_files.read_file"),
        ("shop.orders(contry='SE')", "invalid-arguments", "Did you mean country?"),
        ("shop.orders()", "invalid-arguments", "country: Field required"),
        ("shop.orders('SE')", "invalid-arguments", "shop.orders(*, country: str, status: Literal["),
        ("my_files.new(from_=-1)", "invalid-arguments", "from: -1 is less than the minimum"),
        ("my_files.new({'from': 1, 'from_': 2})", "invalid-arguments", "given twice"),
        ("actions.find(5)", "invalid-arguments", "find(query: str, limit: int = 10)"),
    ],
)
async def test_a_mistake_says_how_to_fix_it_and_reaches_no_tool(mode, files, call, code, words):
    error = await caught(mode, call)
    assert (error["code"], error["retryable"], files.calls) == (code, False, [])
    assert words in error["text"]
    assert error["signature"]


@needs_node
async def test_typescript_errors_have_the_same_fields(mode):
    code = "await shop.order({}).catch((e) => [e instanceof ToolError,"
    code += " e.code, e.nearest, e.signature])"
    is_tool_error, kind, nearest, signature = await value(mode, code, language="typescript")
    assert (is_tool_error, kind, nearest) == (True, "unknown-tool", ["shop.orders"])
    assert signature.startswith('shop.orders(args: { country: string; status?: "open" | "paid" })')


@pytest.mark.parametrize("language", ["python", TYPESCRIPT])
async def test_a_syntax_error_comes_before_any_tool(mode, files, language):
    result = await mode.execute("await my_files.new()\n)", language=language)
    assert ("SyntaxError" in result.error.message, "line 2" in result.error.message) == (True, True)
    assert files.calls == []


async def test_upstream_errors_are_redacted_and_the_hosts_log_keeps_them(mode, files, caplog):
    files.failure = TimeoutError("swordfish refused at https://db.test/x")
    error = await caught(mode, "my_files.new()")
    assert error["text"].startswith("my_files.new failed: [secret] refused at [url]")
    assert (error["code"], error["retryable"], "swordfish" in caplog.text) == (
        "tool-failed",
        True,
        True,
    )
    files.failure = ToolError("quota of swordfish", code="rate-limited")
    error = await caught(mode, "my_files.new()")
    assert (error["code"], "swordfish" in str(error)) == ("rate-limited", False)


@pytest.mark.parametrize(
    ("text", "hidden"),
    [
        ("Authorization: Bearer abc.DEF-123456", "abc.DEF"),
        ('{"api_key": "two words"}', "words"),
        ("login failed: password=hunter2; retry", "hunter2"),
        ("postgres://app:pw@db/main is down", "pw@db"),
        ("mail to ada@example.org bounced", "ada@"),
        ("connect 192.0.2.7:5432 or [2001:db8::1] failed", "2001"),
        ("connect 192.0.2.7:5432 failed", "192"),
        ("cannot reach db.corp.internal", "corp"),
        ("No such file: '/srv/app/.env'", "/srv"),
        (r"cannot open C:\Users\ada\keys", "ada"),
        ("bad key sk-abcdefghijkl", "abcdefgh"),
        ("signature " + "a1B2" * 10, "a1B2"),
        ("-----BEGIN RSA PRIVATE KEY-----\nMIIB", "MIIB"),
        ("x" * 3998 + "swordfish", "sw"),
    ],
    ids=range(14),
)
def test_redaction(text, hidden):
    assert hidden not in redact(text, ["swordfish"])


def test_redaction_leaves_what_a_model_needs():
    text = "row 12: must be <= 3.5 kg/m at 10:30:00; see orders.csv, shop.items[0] and/or id"
    assert redact(text, ["", "id"]) == text


async def test_discovery(mode, files):
    found = await mode.search("""[
        [tool['name'] for tool in await actions.list('my-files', limit=2)],
        [(await actions.find(words))[0]['name'] for words in ('refnud', 'money back', 'order')],
        await actions.describe('shop.orders'),
        await actions.check('my_files.new', file_name='a'),
        (await actions.check('shop.orders', {'country': 1}))['code'],
    ]""")
    listed, ranked, described, valid, invalid = found.raise_for_error().value
    assert listed == ["my_files.read_file", "my_files.import_"]
    assert ranked == ["shop.refund", "shop.refund", "shop.orders"]
    assert described["parameters"] == {"country": "An ISO code, such as SE.", "status": ""}
    assert described["signature"].endswith('-> list[TypedDict[{"country": str, "total": int}]]')
    assert (valid, invalid, files.calls) == ({"ok": True}, "invalid-arguments", [])


async def test_a_search_has_nothing_else_in_reach_even_by_a_forged_call(fake, faked, files):
    async def forger(program):
        names = ("my_files.new", "stash.keys", "resources.list")
        return await asyncio.gather(*map(program.call, names), return_exceptions=True) and None

    fake.script(forger)
    async with CodeMode({"my-files": files}, runtime=faked) as mode:
        result = await mode.search("...")
    assert ([call.outcome for call in result.calls], files.calls) == (["error"] * 3, [])


@needs_node
async def test_stubs_are_valid_in_both_languages(make, files, tmp_path):
    looping = {"properties": {"a": {"$ref": "#"}, "b": {"$ref": "http://127.0.0.1:1/"}, "c": True}}
    files.listed.append(
        Tool(
            "odd", input_schema=looping, output_schema={"type": ["array", "null"], "items": looping}
        )
    )
    async with make({"shop": [orders], "my-files": files}) as mode:
        python, typescript = await mode.stubs(), await mode.stubs("typescript")
        assert "my_files" not in await mode.stubs(names=["shop"])
        assert "schema is invalid" in (await caught(mode, "my_files.odd(b=1)"))["text"]
    assert [node.name for node in ast.parse(python).body] == ["shop", "my_files"]
    use = "shop.orders({ country: 'SE' }).then((rows) => rows[0].total + 1); my_files.new();"
    (tmp_path / "stubs.ts").write_text(f"{typescript}\n{use}")
    compiler = [
        ROOT / "node_modules/.bin/tsc",
        "--strict",
        "--noEmit",
        "--lib",
        "es2020",
        "stubs.ts",
    ]
    finished = await asyncio.to_thread(subprocess.run, compiler, cwd=tmp_path, capture_output=True)
    assert (finished.returncode, finished.stdout) == (0, b"")


async def test_a_run_sends_no_more_for_5000_tools_than_for_one(make, monkeypatch):
    sizes, carry_out = [], Attempt.carry_out

    def measuring(attempt, start, files, messages, seconds):
        sizes.append(sum(map(len, messages)))
        return carry_out(attempt, start, files, messages, seconds)

    monkeypatch.setattr(Attempt, "carry_out", measuring)
    descriptions = set()
    for count in (1, 5000):
        async with make({"big": Scripted(*(f"tool-{n}" for n in range(count)))}) as mode:
            assert (await value(mode, "await big.tool_0()"))["name"] == "tool-0"
            descriptions.add(json.dumps(mode.descriptions))
    assert (len(set(sizes)), len(descriptions)) == (1, 1)


PARALLEL = {
    "python": "await parallel([lambda n=n: t.job(n=n) for n in range(8)],"
    " concurrency={}, fail_fast={})",
    "typescript": "await parallel([...Array(8).keys()].map((n) => () => t.job({{ n }})),"
    " {{ concurrency: {}, failFast: {} }})",
}


@pytest.mark.parametrize("language", ["python", TYPESCRIPT])
async def test_parallel(make, language):
    started, active, most = [], 0, 0

    async def job(n: int):
        nonlocal active, most
        started.append(n)
        active += 1
        most = max(most, active)
        await asyncio.sleep(0.002 * (8 - n))
        active -= 1
        return 8 // (n - 2)

    options = {"language": language, "limits": Limits(parallel_calls=3)}
    async with make({"t": [job]}) as mode:
        for asked, allowed in ((100, 3), (2, 2)):
            most = 0
            outcome = await value(mode, PARALLEL[language].format(asked, 0), **options)
            assert outcome["results"] == [-4, -8, None, 8, 4, 2, 2, 1]
            assert [(e["index"], e["code"]) for e in outcome["errors"]] == [(2, "tool-failed")]
            assert most <= allowed
        started.clear()
        failed = await mode.execute(PARALLEL[language].format(1, 1), **options)
    assert ("by zero" in failed.error.message, started) == (True, [0, 1, 2])


async def test_reads_share_the_budget_and_are_cut_between_characters(make, files):
    code = """
seen = [await resources.read('f', 'note://1'), await resources.read('f', 'blob')]
await stash.keys(), await actions.list()
seen + [error['code'] for error in (await parallel([f.new, f.new]))['errors']]
"""
    async with make({"f": files}, resource_bytes=5) as mode:
        assert await value(mode, code, limits=Limits(calls=3)) == [
            {"content": "éé", "fragment": True, "total_bytes": 20},
            {"content": bytes(3), "fragment": False, "total_bytes": 3},
            "budget",
        ]
        assert await value(mode, "(await resources.list('f'))[0]['uri']") == "note://1"


def weather_plugin(*, api_key, units="C"):
    def forecast(city: str):
        raise ValueError(f"{api_key} cannot see {city} in {units}")

    return [forecast]


async def test_a_plugin_is_switched_on_and_configured_by_variables(make, monkeypatch, tmp_path):
    package = tmp_path / "weather-1.0.dist-info"
    package.mkdir()
    (package / "METADATA").write_text("Name: weather\nVersion: 1.0\n")
    (package / "entry_points.txt").write_text(
        f"[remote_runtime.tools]\nweather = {__name__}:weather_plugin\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert "weather" not in make().descriptions["search"]
    for wanted, words in (("nope", "installed: weather"), ("weather", "WEATHER__.*api_key")):
        monkeypatch.setenv("REMOTE_RUNTIME_TOOLS", wanted)
        with pytest.raises(ConfigurationError, match=words):
            make()
    monkeypatch.setenv("REMOTE_RUNTIME_TOOLS_WEATHER__API_KEY", "opensesame")
    monkeypatch.setenv("REMOTE_RUNTIME_TOOLS_WEATHER__UNITS", "kelvin")
    async with make() as mode:
        error = await caught(mode, "weather.forecast(city='Oslo')")
    assert error["text"].endswith("[secret] cannot see Oslo in kelvin")
