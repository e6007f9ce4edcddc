"""The tools of everyday programming work in a local sandbox, with nothing granted."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from remote_runtime import Runtime
from remote_runtime.providers.local import visibility

pytestmark = [
    pytest.mark.shares_runtimes,
    pytest.mark.parametrize("provider", ["bubblewrap", "no-bubblewrap"], indirect=True),
]

# Read now: each test starts with this variable taken away.
OTHER_NODES = os.environ.get("REMOTE_RUNTIME_TEST_NODES", "").split(os.pathsep)
COMMIT = "git init -q . && git commit -q --allow-empty -m first"
AUTHOR = "git log -1 --format='%an <%ae>'"
PACKAGE = {
    "package.json": b'{"scripts": {"test": "npm run check", "check": "node --test"}}',
    "sum.test.js": b"require('node:test')('adds', () => require('node:assert').equal(1 + 1, 2))",
}


def needs(*programs):
    missing = [program for program in programs if not shutil.which(program)]
    return pytest.mark.skipif(bool(missing), reason=f"not installed: {', '.join(missing)}")


@pytest.fixture(params=["run", "session"])
def is_session(request):
    return request.param == "session"


async def output_of(runner, script, **options):
    """What a script prints, none of whose commands may fail or warn."""
    result = await runner.run(f"set -e\n{script}", language="shell", **options)
    assert (result.error, result.stderr, result.notes) == (None, "", []), result.to_text()
    return result.stdout


async def output_in(runtime, is_session, script, **options):
    if not is_session:
        return await output_of(runtime, script, **options)
    async with runtime.session() as session:
        return await output_of(session, script, **options)


@needs("git")
async def test_git(runtime, is_session):
    script = f"""
        git init first >/dev/null; cd first
        echo one >notes; git add notes; git commit -m 'Take notes' >/dev/null
        echo two >>notes; git diff --numstat
        git stash -q; cat notes; git stash pop -q; cat notes
        git clone -q . ../second; cd ../second
        git log --format=%s; {AUTHOR}
    """
    assert (await output_in(runtime, is_session, script)).splitlines() == [
        "1\t0\tnotes",
        *("one", "one", "two"),
        *("Take notes", "sandbox <sandbox@localhost>"),
    ]


@needs("git")
async def test_git_works_from_each_of_a_sessions_interpreters(runtime):
    async with runtime.session() as session:
        await output_of(session, COMMIT)
        code = f"import subprocess\nsubprocess.getoutput({AUTHOR!r})"
        assert (await session.run(code)).value == "sandbox <sandbox@localhost>"


@needs("git")
@pytest.mark.parametrize("scope", ["--local", "--global"])
async def test_a_configured_identity_outranks_the_default(runtime, scope):
    script = f"""
        git init -q .
        git config {scope} user.name Ada; git config {scope} user.email ada@example.com
        {COMMIT}; {AUTHOR}
    """
    assert (await runtime.run(script, language="shell")).stdout == "Ada <ada@example.com>\n"


@needs("git")
async def test_the_operators_identity_outranks_the_default(provider):
    env = {"GIT_AUTHOR_NAME": "Ada", "EMAIL": "ada@example.com"}
    async with Runtime(provider, env=env) as runtime:
        assert await output_of(runtime, f"{COMMIT}; {AUTHOR}") == "Ada <ada@example.com>\n"


@needs("git")
async def test_gits_system_file_counts_once_it_is_granted(provider, tmp_path):
    """A git under a prefix is taken to have its system file there."""
    for name in ("bin", "etc"):
        (tmp_path / name).mkdir()
    shutil.copy(shutil.which("git"), tmp_path / "bin")
    (tmp_path / "etc/gitconfig").write_text("[user]\nname = Ada\n")
    env = {"PATH": f"{tmp_path / 'bin'}:{os.defpath}"}
    for grant, name in [(tmp_path / "bin", "sandbox"), (tmp_path, "Ada")]:
        async with Runtime(provider, read_only=[grant], env=env) as runtime:
            assert await output_of(runtime, "git config user.name") == f"{name}\n"


@needs("git")
async def test_a_granted_repository_can_be_cloned(provider, tmp_path):
    identity = ["-c", "user.name=Ada", "-c", "user.email=ada@example.com"]
    for command in (["init"], [*identity, "commit", "--allow-empty", "-m", "first"]):
        env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
        subprocess.run(["git", *command], cwd=tmp_path, env=env, check=True)  # noqa: ASYNC221
    if os.geteuid() == 0:  # Git distrusts what belongs to another user.
        for path in [tmp_path, *tmp_path.rglob("*")]:
            path.chmod(0o755)
            os.chown(path, 4321, 4321)
    async with Runtime(provider, read_only=[tmp_path]) as runtime:
        script = f'git clone -q "$1" .; {AUTHOR}'
        assert await output_of(runtime, script, args=[str(tmp_path)]) == "Ada <ada@example.com>\n"


async def test_the_machines_settings_are_not_shown(provider):
    """They may hold tokens, so the tools have to work without them."""
    shown = visibility.readable_paths(network=True)
    for name in ("gitconfig", "gitattributes", "npmrc", "pip.conf"):
        assert not any(Path("/etc", name).is_relative_to(path) for path in shown)


async def test_pytest(runtime, is_session):
    tests = b"def test_passes(tmp_path): (tmp_path / 'a').touch()\ndef test_fails(): assert 0"
    script = "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 pytest -q || echo status $?"
    output = await output_in(runtime, is_session, script, files={"test_it.py": tests})
    assert "1 failed, 1 passed in" in output
    assert output.endswith("status 1\n")


@needs("make", "cc")
async def test_make_and_a_c_compiler(runtime, is_session):
    files = {
        "Makefile": b"main: main.o answer.o\n",
        "main.c": b'#include <stdio.h>\nint answer(void);\nint main() { printf("%d", answer()); }',
        "answer.c": b"int answer(void) { return 42; }",
    }
    assert await output_in(runtime, is_session, "make -s -j2; ./main", files=files) == "42"


async def test_a_virtual_environment_has_pip_and_stays_active(runtime):
    wheel = {
        "greeting.py": b"print('hello')",
        "greeting-1.dist-info/METADATA": b"Metadata-Version: 2.1\nName: greeting\nVersion: 1\n",
        "greeting-1.dist-info/WHEEL": b"Wheel-Version: 1.0\nRoot-Is-Purelib: true\n",
        "greeting-1.dist-info/RECORD": b"",
    }
    files = {f"wheel/{name}": content for name, content in wheel.items()}
    async with runtime.session(files=files, return_files=False) as session:
        await output_of(session, "python -m venv .venv; . .venv/bin/activate")
        script = """
            python -m zipfile -c greeting-1-py3-none-any.whl wheel/*
            pip install -q --no-index ./*.whl
            python -m greeting; ls .venv/lib/*/site-packages/greeting.py | wc -l
            deactivate; python -m greeting 2>/dev/null || echo gone
        """
        assert await output_of(session, script) == "hello\n1\ngone\n"


@needs("node", "npm")
async def test_npm(runtime, is_session):
    assert "pass 1" in await output_in(runtime, is_session, "npm test", files=PACKAGE)


@needs("node", "npm")
async def test_npm_in_a_home_folder(provider, tmp_path, monkeypatch):
    """As a version manager lays it out. What lies beside its commands stays closed."""
    commands, package = tmp_path / "bin", tmp_path / "lib/node_modules/npm"
    commands.mkdir()
    node, npm = map(Path, [visibility._node(), visibility._npm()])
    (commands / "node").write_text(f'#!/bin/sh\nexec {node} "$@"\n')
    (commands / "node").chmod(0o755)
    (package / "bin").mkdir(parents=True)
    (package / "index.js").write_text(f"console.log('at home'); require('{npm}')")
    (package / "bin/npm-cli.js").write_text("#!/usr/bin/env node\nrequire('../index.js')")
    (package / "bin/npm-cli.js").chmod(0o755)
    (commands / "npm").symlink_to("../lib/node_modules/npm/bin/npm-cli.js")
    (commands / "secret").write_text("secret")
    real_installation = visibility._node_paths() + visibility._npm_paths()
    grants = [*filter(os.path.exists, real_installation)]
    monkeypatch.setenv("PATH", str(commands), prepend=os.pathsep)

    async with Runtime(provider, read_only=grants) as runtime:
        script = 'npm test; ! cat "$1" 2>/dev/null'
        output = await output_of(runtime, script, files=PACKAGE, args=[str(commands / "secret")])
    assert output.startswith("at home\n")
    assert "pass 1" in output


@pytest.mark.parametrize("node", [*filter(None, OTHER_NODES)] or [None])
async def test_npm_of_another_installation(provider, node, monkeypatch):
    if node is None:
        pytest.skip("REMOTE_RUNTIME_TEST_NODES is unset")
    monkeypatch.setenv("PATH", os.path.dirname(node), prepend=os.pathsep)
    async with Runtime(provider) as runtime:
        assert "pass 1" in await output_of(runtime, "npm test", files=PACKAGE)
