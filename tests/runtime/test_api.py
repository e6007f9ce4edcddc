"""The public surface: exports, settings, results and misuse."""

import asyncio
import inspect
import json
import subprocess
import sys
import typing

import pydantic
import pytest

import remote_runtime
from remote_runtime import (
    ConfigurationError,
    Limits,
    LogEntry,
    RunError,
    RunFailedError,
    RunResult,
    Runtime,
    SyncRuntime,
)
from remote_runtime.runtime import RunOptions, RuntimeOptions, SessionOptions
from remote_runtime.settings import Settings
from remote_runtime.testing import FakeProvider, fails, returns
from tests.support.endings import ending


def test_the_export_list_is_everything_public():
    public = {
        name
        for name, value in inspect.getmembers(remote_runtime)
        if not name.startswith("_") and not inspect.ismodule(value)
    }
    assert public == set(remote_runtime.__all__)


def test_the_two_fronts_agree():
    assert inspect.signature(Runtime) == inspect.signature(SyncRuntime)
    for method, options in ((Runtime.run, RunOptions), (Runtime.session, SessionOptions)):
        assert {*inspect.signature(method).parameters} - {
            "self",
            "code",
        } == options.__optional_keys__
    assert {*RuntimeOptions.__annotations__, "provider"} == set(Settings.model_fields)


def test_heavy_packages_are_imported_only_when_used():
    code = (
        "import sys, remote_runtime\nremote_runtime.Runtime('e2b')\n"
        "print({'e2b', 'httpx', 'rich', 'typer', 'tree_sitter'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code]) == b"set()\n"


def test_a_plain_run_loads_nothing_for_the_features_that_it_does_not_use():
    code = (
        "import sys, remote_runtime\n"
        "with remote_runtime.SyncRuntime('local') as runtime, runtime.session() as session:\n"
        "    assert runtime.run('1').ok and session.run('1').ok\n"
        "print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    unused = {
        "allow_list",
        "advice",
        "difflib",
        "forwarding",
        "html",
        "in_program",
        "permission",
        "typescript",
        "workspace",
        "codemode",
        "fences",
        "network",
        "saving",
        "snapshots",
        "store",
    }
    assert [name for name in loaded if unused & {*name.split(".")}] == []


def test_annotations_of_what_is_loaded_late_can_be_resolved():
    assert typing.get_type_hints(Runtime.session)["snapshot"] == remote_runtime.Snapshot | None
    assert typing.get_type_hints(SessionOptions)["snapshot"] == remote_runtime.Snapshot | None


async def test_an_argument_beats_a_variable_field_by_field(fake, monkeypatch):
    monkeypatch.setenv("REMOTE_RUNTIME_MEMORY_BYTES", " 512 mib ")
    monkeypatch.setenv("remote_runtime_cpu_seconds", "500MS")
    monkeypatch.setenv("REMOTE_RUNTIME_CALLS", "unread, since an argument is given")
    monkeypatch.setenv("REMOTE_RUNTIME_PROCESSES", " ")
    async with Runtime(fake, limits=Limits(calls=5, wall_seconds=9)) as runtime:
        await runtime.run("1", limits=Limits(wall_seconds=300))
    assert fake.programs[0].limits == Limits(memory_bytes=2**29, cpu_seconds=0.5, calls=5)


async def test_grants_come_from_variables(monkeypatch, tmp_path):
    (tmp_path / "note").write_text("granted")
    monkeypatch.setenv("REMOTE_RUNTIME_PROVIDER", " LOCAL ")
    monkeypatch.setenv("REMOTE_RUNTIME_READ_ONLY", str(tmp_path))
    monkeypatch.setenv("REMOTE_RUNTIME_ENV", "FOLDER, UNSET")
    monkeypatch.setenv("FOLDER", str(tmp_path))
    async with Runtime() as runtime:
        result = await runtime.run("import os\nopen(os.environ['FOLDER'] + '/note').read()")
    assert result.raise_for_error().value == "granted"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("MEMORY_BYTES", "1,5 GiB"),
        ("MEMORY_BYTES", "0"),
        ("WALL_SECONDS", "inf"),
        ("CALLS", "-1"),
        ("NETWORK", "perhaps"),
        ("PROVIDER", "nowhere"),
        ("ENV", '{"TOKEN": "hunter2"'),
        ("ENV", "TOKEN=hunter2"),
        ("LOCAL_BUBBLEWRAP", "2"),
    ],
)
def test_a_bad_variable_is_refused_by_name(monkeypatch, name, text):
    monkeypatch.setenv(f"REMOTE_RUNTIME_{name}", text)
    with pytest.raises(ConfigurationError, match=f"^REMOTE_RUNTIME_{name}: ") as raised:
        Runtime()
    assert "hunter2" not in str(raised.value)
    assert raised.value.__context__ is None or name == "PROVIDER"


async def test_a_variable_may_hold_anything():
    text = json.dumps([{"ż": 1}] * 600, ensure_ascii=False)
    async with Runtime(env={"DATA": text}) as runtime:
        assert (await runtime.run("import os\nos.environ['DATA']")).value == text


def test_secrets_stay_out_of_reprs():
    runtime = Runtime(env={"TOKEN": "hunter2"})
    assert "hunter2" not in repr(runtime) + repr(vars(runtime))


@pytest.mark.parametrize(
    "fields", [{"wall_seconds": 0}, {"wall_seconds": float("nan")}, {"calls": True}, {"wall": 1}]
)
def test_a_bad_limit_is_refused(fields):
    with pytest.raises(ValueError, match=next(iter(fields))):
        Limits(**fields)


def test_a_misspelled_limit_is_told_the_real_ones():
    with pytest.raises(ValueError, match="wall_second is not a limit; there are wall_seconds, "):
        Limits(wall_second=1)


@pytest.mark.parametrize(
    "arguments",
    [
        {"code": b"1"},
        {"language": "cobol"},
        {"inputs": {"not valid": 1}},
        {"inputs": {"x": object()}},
        {"inputs": {"f": 1}, "bindings": {"f": print}},
        {"limits": {"wall_seconds": 1}},
        {"signal": object()},
        {"on_log": 1},
        {"tenant": 1},
    ],
)
async def test_misuse_raises_before_anything_remote(fake, faked, arguments):
    with pytest.raises((TypeError, ValueError)):
        await faked.run(**{"code": "1", **arguments})
    assert fake.steps == []


async def test_a_provider_is_found_through_its_entry_point(monkeypatch, tmp_path):
    package = tmp_path / "plugin-1.0.dist-info"
    package.mkdir()
    (package / "METADATA").write_text("Name: plugin\nVersion: 1.0\n")
    (package / "entry_points.txt").write_text(
        "[remote_runtime.providers]\nmine = remote_runtime.testing:FakeProvider\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    async with Runtime("mine") as runtime:
        result = await runtime.run("1")
    assert result.usage.provider == "fake"
    assert "no script left" in result.error.message


@pytest.mark.parametrize(
    "expected",
    [
        *((kind, "program") for kind in ("exception", "timeout", "memory-limit", "output-limit")),
        ("invalid-output", "program"),
        *(("worker-exit", phase) for phase in ("program", "stream", "cleanup")),
    ],
)
def test_the_fake_produces_each_ending_with_no_process(expected, monkeypatch):
    monkeypatch.delattr(subprocess, "Popen")
    with SyncRuntime(FakeProvider(fails(*expected, stdout="before"), returns(1))) as runtime:
        result = runtime.run("1")
        assert (ending(result), result.stdout) == (expected, "before")
        assert runtime.run("1").value == 1


FAILED = RunResult(
    error=RunError(kind="timeout", phase="program", message="too slow"),
    logs=[LogEntry(stream="stdout", text="start " + "x" * 10_000 + " finish\n")],
)


def test_a_result_is_frozen_and_survives_json():
    with pytest.raises(pydantic.ValidationError):
        FAILED.value = 1
    assert RunResult.model_validate_json(FAILED.model_dump_json()) == FAILED
    assert json.loads(FAILED.model_dump_json())["error"]["kind"] == "timeout"
    with pytest.raises(RunFailedError, match=r"timeout \(program\): too slow"):
        FAILED.raise_for_error()


def test_text_for_a_model_keeps_head_and_tail_within_its_bound():
    text = FAILED.to_text(200)
    assert text.startswith("start ")
    assert text.endswith(" finish\nError (timeout): too slow")
    assert all(len(FAILED.to_text(bound)) <= bound for bound in range(300))


async def test_a_variable_says_where_local_sandboxes_go(monkeypatch, tmp_path):
    monkeypatch.setenv("REMOTE_RUNTIME_LOCAL_FOLDER", str(tmp_path))
    async with Runtime("local") as runtime:
        result = await runtime.run("1")
        assert [path.name for path in tmp_path.iterdir()] == [result.usage.sandbox_id]


def test_a_misspelled_variable_is_warned_of(fake, monkeypatch, caplog):
    for name in (
        "WALL_SECOND",
        "CPU_SECONDS",
        "MINE_MEMORY_BYTES",
        "IMAGE",
        "E2B_LIFETIME_SECONDS",
    ):
        monkeypatch.setenv(f"REMOTE_RUNTIME_{name}", "1")
    Runtime(fake)
    assert caplog.messages == [
        "REMOTE_RUNTIME_WALL_SECOND is not a setting. Did you mean REMOTE_RUNTIME_WALL_SECONDS?"
    ]


def test_a_limit_given_as_an_option_is_pointed_to_limits(fake):
    with pytest.raises(TypeError, match=r"limits=Limits\(wall_seconds="):
        Runtime(fake, wall_seconds=3)


async def test_a_run_that_has_ended_lets_go_of_its_inputs(local):
    async def leave_a_timer():
        timers.append(asyncio.get_running_loop().call_later(60, print))

    timers, blob = [], bytes(2**20)
    references = sys.getrefcount(blob)
    result = await local.run("await f()", inputs={"blob": blob}, bindings={"f": leave_a_timer})
    await asyncio.sleep(0)  # the callback that woke this task still holds the run's
    timers[0].cancel()
    assert (result.ok, sys.getrefcount(blob)) == (True, references)
