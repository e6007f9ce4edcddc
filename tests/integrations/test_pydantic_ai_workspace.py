import asyncio
import os
import re

import pytest
from pydantic_ai import Agent
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.workspaces import (
    Workspace,
    WorkspaceOutputLimitError,
    WorkspaceRef,
    WorkspaceTimeoutError,
    WorkspaceUnavailableError,
)
from pydantic_ai_harness.file_system import FileSystem
from pydantic_ai_harness.shell import Shell

from remote_runtime import Limits, RunFailedError
from remote_runtime.integrations.pydantic_ai_workspace import SandboxBackend

pytestmark = pytest.mark.shares_runtimes


async def test_an_agent_works_through_its_own_tools(given):
    replies = []

    def script():
        yield "write_file", {"path": "sum.py", "content": "print(20 + 21)\n"}
        yield "edit_file", {"path": "sum.py", "old_text": "21", "new_text": "22"}
        yield "run_command", {"command": "python3 sum.py | tee answer.txt"}
        yield "read_file", {"path": "answer.txt"}
        yield "search_files", {"pattern": "22"}
        yield "start_command", {"command": "sleep 100"}
        job = {"command_id": re.search(r"ID: (\S+)", replies[-1])[1]}
        yield "check_command", job
        yield "stop_command", job

    calls = script()

    async def model(messages, _):
        replies.append(str(messages[-1].parts[-1].content))
        call = next(calls, None)
        return ModelResponse([ToolCallPart(*call) if call else TextPart("done")])

    agent = Agent(FunctionModel(model), capabilities=[FileSystem(), Shell()])
    async with SandboxBackend(given) as backend:
        await agent.run("go", workspace=backend)
        assert await Workspace(backend).read_text("answer.txt") == "42\n"

    *_, executed, read, found, _, checked, stopped = replies
    assert "42" in executed
    assert "42" in read
    assert "sum.py" in found
    assert "running" in checked
    assert "[stopped]" in stopped
    assert not os.path.exists("answer.txt")  # noqa: ASYNC240


async def test_files_outside_the_working_folder_are_those_that_commands_see(local):
    async with SandboxBackend(local) as backend:
        await backend.write_bytes("/tmp/a/b", b"x")
        assert await backend.exists("/tmp/a/b")
        assert (await backend.run(["cat", "/tmp/a/b"])).stdout == "x"
        with pytest.raises(OSError, match=r"Read-only|Permission denied"):
            await backend.write_bytes("/usr/a", b"x")


async def test_odd_names_and_modes_survive(local):
    async with SandboxBackend(local) as backend:
        workspace = Workspace(backend)
        script = r"printf 'echo ran' >$(printf '\377'); chmod +x *; ln -s nowhere link"
        await workspace.run(script, shell=True)
        assert [entry.name for entry in await workspace.list_dir(".")] == ["link", "\udcff"]
        assert (await workspace.exists("\udcff"), await workspace.exists("link")) == (True, False)
        await workspace.copy("\udcff", "copy")
        await workspace.move("copy", "moved")
        assert (await workspace.run("./moved", shell=True)).stdout == "ran\n"


async def test_limits_are_the_frameworks_errors(local):
    limits = Limits(wall_seconds=1, output_bytes=10_000)
    async with SandboxBackend(local, limits=limits) as backend:
        with pytest.raises(WorkspaceOutputLimitError) as flood:
            await backend.run(["seq", "100000"])
        assert (flood.value.limit, flood.value.stdout[:4]) == (10_000, "1\n2\n")
        with pytest.raises(WorkspaceTimeoutError, match="wall_seconds") as timeout:
            await backend.run("echo begun; sleep 100", shell=True)
        assert timeout.value.stdout == "begun\n"


async def test_a_lost_folder_is_not_replaced(local):
    async with SandboxBackend(local, limits=Limits(disk_bytes=2**20)) as backend:
        with pytest.raises(WorkspaceUnavailableError):
            await backend.run("for n in $(seq 40); do seq 50000 >$n; done; sleep 30", shell=True)
        with pytest.raises(WorkspaceUnavailableError):
            await SandboxBackend.attach(backend.ref).run(["true"])


async def test_a_cancelled_command_frees_the_session(local):
    async with SandboxBackend(local) as backend:
        command = asyncio.create_task(backend.run("touch begun; sleep 1000", shell=True))
        while not await backend.exists("begun"):
            pass
        command.cancel()
        await asyncio.wait([command])
        assert (await backend.run(["ls"])).stdout == "begun\n"


@pytest.mark.parametrize(
    ("command", "options", "error"),
    [
        ([], {}, ValueError),
        (["a\0"], {}, ValueError),
        (["echo", 1], {}, TypeError),
        (["true"], {"env": {"A": 1}}, TypeError),
        (["true"], {"timeout": 0}, ValueError),
        (["true"], {"timeout": float("nan")}, ValueError),
    ],
)
async def test_misuse_is_refused_before_anything_is_made(local, command, options, error):
    async with SandboxBackend(local) as backend:
        with pytest.raises(error):
            await backend.run(command, **options)
        assert backend.ref is None


def test_another_providers_ref_is_refused():
    with pytest.raises(ValueError, match="provider"):
        SandboxBackend.attach(WorkspaceRef(provider="local", id="/"))


async def test_a_failure_that_may_pass_is_left_to_a_retry(broken):
    async with SandboxBackend(broken) as backend:
        with pytest.raises(RunFailedError, match="no capacity"):
            await backend.working_dir()


async def test_commands_and_files_meet_on_each_provider(runtime):
    async with SandboxBackend(runtime) as backend:
        workspace = Workspace(backend)
        await workspace.write_bytes("in", b"\xff\0")
        await workspace.run(["cp", "in", "out"])
        assert await workspace.read_bytes("out") == b"\xff\0"
