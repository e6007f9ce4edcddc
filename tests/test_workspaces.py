"""A session as a workspace, on `local`, the E2B stand-in and real Docker.

The expected outcomes in `fixtures/workspaces.json` are model-labelled.
"""

import json
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from remote_runtime import Runtime, SyncRuntime
from remote_runtime.providers.container import DockerProvider
from tests import test_habits as habits
from tests.container.test_programs import python_with_our_packages
from tests.support.engines import engine  # noqa: F401

pytestmark = pytest.mark.shares_runtimes

ROOT = Path(__file__).parent.parent
CASES = json.loads((ROOT / "fixtures/workspaces.json").read_text("utf-8"))
AGENT = ROOT / "examples/coding_agent/agent.py"
STORY = [
    "Tests: FAILED (failures=1)",
    "Tests after the edit: OK",
    "From inside: Total: 42 EUR",
    "From the host: Total: 42 EUR",
    "Crashed: variables lost True, files lost False",
    "Tests after the crash: OK",
]
LISTEN = "import socket\nserver = socket.create_server(('127.0.0.1', 8000))"
KNOCK = "import socket\nsocket.socket().connect_ex(('127.0.0.1', 8000)) == 0"

in_docker = pytest.mark.parametrize("engine", ["docker"], indirect=True)


@pytest.fixture
def hosts_git_is_unconfigured(monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", "/dev/null")


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
async def test_case(runtime, case):
    await habits.test_habit(runtime, case)


async def reaches_another_sessions_server(runtime):
    async with runtime.session() as first, runtime.session() as second:
        served = (await first.run(LISTEN)).raise_for_error()
        assert (await first.run(KNOCK)).value is True
        knocked = (await second.run(KNOCK)).raise_for_error()
    assert served.usage.sandbox_id == knocked.usage.sandbox_id
    return knocked.value


async def test_each_session_has_a_loopback_of_its_own(runtime):
    assert await reaches_another_sessions_server(runtime) is False


async def test_sessions_share_loopback_only_where_the_engine_refuses_namespaces(engine):  # noqa: F811
    async with Runtime(engine.name) as runtime:
        assert await reaches_another_sessions_server(runtime) is (engine.name == "docker")


@in_docker
async def test_the_cases_in_docker(engine):  # noqa: F811
    failures = {}
    python, grants = python_with_our_packages()
    provider, env = DockerProvider(python=python), {"PYTHONPATH": grants[0]}
    async with Runtime(provider, read_only=grants, env=env) as runtime:
        for case in CASES:
            try:
                await habits.test_habit(runtime, case)
            except Exception as error:  # so that one failure does not hide the next
                failures[case["id"]] = str(error)
    assert failures == {}


def contents_of(folder):
    return {
        str(path.relative_to(folder)): (path.stat().st_mode, path.read_bytes())
        for path in folder.rglob("*")
        if not path.is_dir()
    }


@pytest.fixture
def check_agent(hosts_git_is_unconfigured, monkeypatch, tmp_path, capsys):
    def check(provider_name):
        monkeypatch.setenv("REMOTE_RUNTIME_PROVIDER", provider_name)
        example = runpy.run_path(str(AGENT))
        example["make_repository"](tmp_path)
        expected = contents_of(tmp_path)  # which has all of `.git` too
        mode, source = expected["app.py"]
        expected["app.py"] = mode, source.replace(b"count + price", b"count * price")
        expected["CHANGES"] = mode, b"Mend the total.\n"
        del expected["TODO"]

        example["work_on"](tmp_path)

        assert capsys.readouterr().out.splitlines() == STORY
        assert contents_of(tmp_path) == expected

    return check


def test_the_agent_brings_back_exactly_its_changes_from_local(check_agent):
    check_agent("local")


def test_the_agent_brings_back_exactly_its_changes_from_e2b(check_agent, e2b_standin):
    check_agent("e2b")
    assert len(e2b_standin.sandboxes) == 1


@in_docker
def test_the_agent_brings_back_exactly_its_changes_from_docker(check_agent, engine):  # noqa: F811
    check_agent("docker")


def test_the_agents_patch_can_be_made_from_a_subfolder(hosts_git_is_unconfigured, tmp_path):
    example = runpy.run_path(str(AGENT))
    example["make_repository"](tmp_path)
    with (
        SyncRuntime("local") as runtime,
        runtime.session(language="shell", files={".": tmp_path}) as session,
    ):
        session.run("rm TODO && mkdir docs && cd docs").raise_for_error()
        assert b"-The total is wrong." in example["patch_of"](session)


def test_the_agent_runs_as_a_script(hosts_git_is_unconfigured):
    finished = subprocess.run([sys.executable, AGENT], capture_output=True, text=True)

    assert (finished.returncode, finished.stderr) == (0, "")
    assert finished.stdout.splitlines() == [*STORY, " D TODO", " M app.py", "?? CHANGES"]
