"""Packages in runs and sessions, from the real uv and npm and an index on loopback."""

import asyncio

import pytest

from remote_runtime import AbortSignal, ConfigurationError, Runtime, Snapshot
from remote_runtime.host.packages import delivery
from remote_runtime.providers.local import visibility
from remote_runtime.testing import returns
from tests.saving.support import run_named, run_restored, snapshot_after, value
from tests.support import sharing
from tests.support.cluster import cluster, shared_namespace  # noqa: F401
from tests.support.endings import ending
from tests.support.engines import engine  # noqa: F401
from tests.support.index import npm_registry, python_index  # noqa: F401
from tests.support.node import needs_node
from tests.test_versions import INTERPRETERS, PYTHONS, OtherPython, unlisted

TAMPER = """
import os, ujson
def works(attempt):
    try: attempt()
    except OSError: return False
    return True
path, folder = ujson.__file__, os.path.dirname(ujson.__file__)
attempts = [
    lambda: open(path, 'ab'), lambda: os.chmod(path, 0o777), lambda: os.remove(path),
    lambda: open(folder + '/new.py', 'w'), lambda: os.rename(folder, folder + '2'),
    lambda: os.link(path, 'mine'), lambda: os.truncate(path, 0), lambda: os.utime(path),
]
[ujson.dumps([1, 2]), [number for number, it in enumerate(attempts) if works(it)], path]
"""
SEARCH = """
import glob, importlib.util
patterns = [path, f'{folder}/../packages/*/*/python/ujson*', f'{folder}/../packages/*/*/*/*/ujson*']
def can_read(path):
    try: open(path, 'rb').close()
    except OSError: return False
    return True
[importlib.util.find_spec('ujson'), [it for p in patterns for it in glob.glob(p) if can_read(it)]]
"""


@pytest.fixture
def index(python_index):  # noqa: F811
    for name, version in [("one", "1.0"), ("one", "2.0"), ("two", "1.0")]:
        python_index.add_wheel(name, version)
    python_index.add_wheel("thing", files={"thing.py": "class Thing: size = 3"})
    return python_index


@pytest.fixture
def registry(npm_registry):  # noqa: F811
    return npm_registry


@pytest.fixture
async def installing(index):
    async with Runtime("local", installable=True) as runtime:
        yield runtime


async def check_real_packages(provider, index, registry):
    wheel, package = index.add_real_wheel(), registry.add_real_package()
    async with Runtime(provider) as runtime, runtime.session(packages=[wheel]) as session:
        dumped, tampered, path = await value(session, TAMPER)
        assert (dumped, tampered) == ("[1,2]", [])
        # While the session still has its own, in the same sandbox.
        search = f"import os\npath, folder = {path!r}, os.environ['HOME']\n{SEARCH}"
        assert await value(runtime, search) == [None, []]
        code = "import M from 'mustache'; M.render('{{a}}', {a: 1})"
        assert await value(runtime, code, language="typescript", packages=[package]) == "1"
        assert not (await runtime.run(code, language="typescript")).ok
        assert runtime.stats().sandboxes_started == 1


@pytest.mark.parametrize("name", ["bubblewrap", "no-bubblewrap", "e2b"])
async def test_real_packages_are_usable_read_only_and_private(request, name, index, registry):
    if name == "e2b":
        request.getfixturevalue("e2b_standin")
    await check_real_packages(sharing.PROVIDERS[name](), index, registry)


async def test_real_packages_in_a_container(engine, index, registry):  # noqa: F811
    await check_real_packages(engine.name, index, registry)


async def test_real_packages_in_a_pod(cluster, index, registry):  # noqa: F811
    await check_real_packages("kubernetes", index, registry)


@pytest.mark.parametrize(
    "python",
    [
        *(pytest.param(each, id=each.label) for each in INTERPRETERS if each.variable == PYTHONS),
        *(case for case in unlisted(None) if case.id == PYTHONS),
    ],
)
async def test_wheels_are_chosen_for_the_sandboxs_python(python, index, monkeypatch):
    monkeypatch.setattr(visibility, "_python_paths", lambda: [str(python.path.parents[1])])
    async with Runtime(OtherPython(python.path), packages=[index.add_real_wheel()]) as runtime:
        path = await value(runtime, "import ujson\nujson.__file__")
    assert "cpython-{}{}".format(*python.release) in path


async def test_runs_at_once_build_once_and_each_has_its_own_set(local, index):
    code = "import one\none.VERSION"
    runs = [local.run(code, packages=[f"one=={1 + number % 2}"]) for number in range(12)]
    assert [result.value for result in await asyncio.gather(*runs)] == ["1.0", "2.0"] * 6
    assert len(index.downloads) == len(set(index.downloads))
    index.close()
    async with Runtime("local") as another:
        assert await value(another, code, packages=["one==1"]) == "1.0"


async def test_a_package_comes_after_the_standard_library_and_before_the_hosts(local, index):
    files = {"colorsys.py": "1 / 0", "psutil.py": "MINE = True", "pushy.pth": "import pushy_hook"}
    index.add_wheel("pushy", files={**files, "pushy_hook.py": ""})
    code = "import colorsys, psutil, sys; print(psutil.MINE, 'pushy_hook' in sys.modules)"
    for program, language in [(code, "python"), (f'python3 -c "{code}"', "shell")]:
        result = await local.run(program, language=language, packages=["pushy"])
        assert result.stdout == "True True\n", result.to_text()


async def test_a_shell_has_the_commands_of_both_kinds_of_package(local, index, registry):
    files = {"tool.py": "def main(): print('wheel')"}
    index.add_wheel("tool", files=files, scripts={"tool": "tool:main"})
    files = {"cli.js": "#!/usr/bin/env node\nconsole.log('npm')"}
    registry.add_package("other", files=files, bin={"other": "cli.js"})
    result = await local.run("tool; other", language="shell", packages=["tool", "npm:other"])
    assert (result.stdout, result.files, result.notes) == ("wheel\nnpm\n", {}, [])


async def test_a_runtimes_packages_are_added_to_and_a_run_gets_only_its_languages(index):
    async with Runtime("local", packages=["one", "npm:absent"]) as runtime:
        assert await value(runtime, "import one, two\none.VERSION", packages=["two"]) == "2.0"


@pytest.mark.parametrize(
    "asking",
    [
        "# /// script\n# dependencies = ['one<2']\n# ///",
        "%pip install -q 'one<2'",
        "!pip install one==1.0 2>&1 | tail -1",
        "if True:\n    !python -m pip install \\\n one==1.0 && true",
    ],
)
async def test_a_program_may_ask_if_it_is_allowed_to(installing, asking):
    code = f"{asking}\nimport one, sys\n[one.VERSION, sys._getframe().f_lineno]"
    result = await installing.run(code)
    assert (result.value, result.stdout + result.stderr) == (["1.0", code.count("\n") + 1], "")


async def test_by_default_a_header_is_a_comment_and_the_note_says_who_can_help(local, index):
    result = await local.run("# /// script\n# dependencies = ['one']\n# ///\nimport one")
    assert (ending(result), index.requests) == (("exception", "program"), [])
    assert 'packages=["one"]' in result.notes[0]


async def test_a_missing_module_says_how_to_get_it(installing, index):
    assert "`%pip install one`" in (await installing.run("import one")).notes[0]
    index.add_wheel("odd", files={"other.py": ""})
    assert "another name" in (await installing.run("%pip install odd\nimport odd")).notes[0]


@pytest.mark.parametrize(
    "words", ["two", "one ./local", "one --index-url http://127.0.0.1:1", "git+https://a.invalid/b"]
)
async def test_a_program_gets_nothing_if_it_asks_for_what_it_may_not(index, words):
    async with Runtime("local", installable=["o*"]) as runtime:
        result = await runtime.run(f"%pip install {words}\n1")
    assert (ending(result), result.error.may_have_run) == (("package", "setup"), False)
    assert index.requests == []


async def test_a_failure_is_the_programs_only_if_it_asked(installing, index):
    asked = await installing.run("%pip install absent")
    given = await installing.run("1", packages=["absent"])
    assert (ending(asked), ending(given)) == (("package", "setup"), ("worker-exit", "setup"))
    assert "absent" in asked.error.message
    index.add_wheel("absent")
    assert (await installing.run("import absent", packages=["absent"])).ok


async def test_a_session_keeps_what_it_asks_for_and_its_variables(installing):
    async with installing.session() as session:
        await value(session, "x = 1")
        await value(session, "%pip install one==1\nimport one")
        assert ending(await session.run("%pip install absent")) == ("package", "setup")
        assert (await session.run("%pip install one")).notes == []
        assert "changed one to 2.0" in (await session.run("%pip install two one==2")).notes[0]
        code = "import importlib, two\n[x, one.VERSION, importlib.reload(one).VERSION]"
        assert await value(session, code) == [1, "1.0", "2.0"]
        assert (await session.run("python3 -c 'import two'", language="shell")).ok
        await session.run("import os; os._exit(1)")
        assert (await session.run("import two")).ok


async def test_a_saved_session_brings_its_packages_only_where_they_are_allowed(installing):
    code = "%pip install thing\nimport thing\nit, n = thing.Thing(), 1"
    snapshot = await snapshot_after(installing, code)
    assert (await run_restored(installing, snapshot, "it.size")).value == 3
    async with installing.session(snapshot=snapshot) as session:
        [child] = await session.fork(1)
    async with child:
        assert await value(child, "it.size") == 3
    await run_named(installing, code)
    async with Runtime("local", installable=["other"]) as strict:
        refused = await run_named(strict, "n += 1\nn")
        assert (await run_restored(strict, snapshot, "it.size", packages=["thing"])).value == 3
    assert (refused.value, refused.state_lost) == (2, True)
    assert "without some of its packages: 'thing' is not among" in refused.notes[0]
    assert (await run_named(installing, "[it.size, n]")).value == [3, 2]


async def test_a_snapshot_cannot_name_a_url_and_outlasts_a_package_that_is_gone(installing, index):
    snapshot = await snapshot_after(installing, "x = 1")
    recorded = ("absent", f"one @ {index.url}/files/one-1.0-py3-none-any.whl")
    forged = Snapshot(
        snapshot._state.model_copy(update={"asked_packages": recorded}), snapshot._pieces
    )
    result = await run_restored(installing, forged, "x")
    assert (result.value, index.downloads) == (1, [])
    assert "is a URL" in result.notes[0]
    assert "absent" in result.notes[0]


async def test_a_run_can_be_aborted_and_a_runtime_closed_while_the_index_is_silent(index):
    index.answering.clear()
    signal = AbortSignal()
    async with Runtime("local") as runtime:
        waiting = runtime.start("1", packages=["one"], signal=signal)
        await asyncio.to_thread(index.asked.wait)
        assert await value(runtime, "2") == 2
        signal.abort()
        assert ending(await waiting.result()) == ("abort", "abort")


async def test_a_sandbox_that_holds_too_many_packages_is_replaced(local, index, monkeypatch):
    monkeypatch.setattr(delivery, "_MAX_SENT_BYTES", 1)
    results = [await local.run("1", packages=[name]) for name in ("one", "two", "one")]
    first, second, third = (result.raise_for_error().usage.sandbox_id for result in results)
    assert first == second != third


async def test_a_session_cannot_fill_its_sandbox(installing, monkeypatch):
    monkeypatch.setattr(delivery, "_MAX_SENT_BYTES", 1)
    async with installing.session() as session:
        results = [await session.run(f"%pip install {it}") for it in ("one", "two", "thing")]
        assert (await session.run("import one, two")).ok
    assert [*map(ending, results)] == ["ok", "ok", ("package", "setup")]


async def test_a_saved_session_keeps_its_pins_through_an_outage(index, tmp_path):
    options = {"installable": True, "session_store": tmp_path / "store"}
    async with Runtime("local", **options) as runtime:
        await run_named(runtime, "%pip install one==1", packages=["one"])
    async with Runtime("local", state_dir=tmp_path / "empty", **options) as runtime:
        index.status = 403
        assert "without some of its packages" in (await run_named(runtime, "1")).notes[0]
        index.status = None
        assert (
            await run_named(runtime, "import one\none.VERSION", packages=["one"])
        ).value == "1.0"


async def test_a_step_whose_sandbox_is_lost_while_it_installs_moves_to_another(installing, index):
    async with installing.session(name="chat") as session:
        await value(session, "x = 1")
        index.answering.clear()
        step = asyncio.create_task(session.run("%pip install one\nimport one\nx"))
        await asyncio.to_thread(index.asked.wait)
        session._bound[1].slot.sandbox.connection.fail("it was lost")
        index.answering.set()
        result = await step
    assert (result.value, "last saved step" in result.state_note) == (1, True)


async def test_closing_a_session_ends_its_wait_for_packages(local, index):
    index.answering.clear()
    session = local.session(name="chat", packages=["one"])
    writing = asyncio.create_task(session.files.write("f", ""))
    await asyncio.to_thread(index.asked.wait)
    await session.aclose()
    with pytest.raises(OSError, match="session ended"):
        await writing


@needs_node
async def test_nodes_global_packages_are_still_found(index, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/index.js").write_text("exports.n = 1")
    options = {"read_only": [tmp_path], "env": {"NODE_PATH": str(tmp_path)}, "packages": ["one"]}
    async with Runtime("local", **options) as runtime:
        session = runtime.session(language="typescript")
        assert await value(session, "(await import('mine')).n") == 1


async def test_a_fake_needs_no_index(fake, faked, index):
    fake.script(returns(1))
    assert ((await faked.run("", packages=["one"])).value, index.requests) == (1, [])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("polars>=1,<2 npm:zod@4", ["polars<2,>=1", "npm:zod@4"]),
        ("a[x,y],b", ["a[x,y]", "b"]),
        ('["a >= 1"]', ["a>=1"]),
    ],
)
def test_the_variable_is_read_as_operators_write_it(monkeypatch, text, expected):
    monkeypatch.setenv("REMOTE_RUNTIME_PACKAGES", text)
    assert Runtime()._settings.packages.as_list() == expected


async def test_misuse_is_refused_before_anything_happens(faked):
    for options in [{"packages": ["./here"]}, {"packages": [1]}, {"installable": ["a>=1"]}]:
        with pytest.raises(ConfigurationError, match=next(iter(options))):
            Runtime(**options)
    with pytest.raises(TypeError, match="must be a list"):
        await faked.run("", packages="polars")
    with pytest.raises(TypeError, match="packages"):
        await faked.session().run("", packages=["polars"])
