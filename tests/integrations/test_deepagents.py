import asyncio
import sys

import pytest
from deepagents import create_deep_agent
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, ToolMessage

from remote_runtime import Limits, RunFailedError, RuntimeClosedError
from remote_runtime.integrations.deepagents import Sandbox

pytestmark = pytest.mark.shares_runtimes

START = {"messages": [("user", "go")]}


class Scripted(GenericFakeChatModel):
    def bind_tools(self, tools, **_):
        return self


def agent(sandbox, *calls):
    steps = [
        AIMessage("", tool_calls=[{"name": name, "args": arguments, "id": f"call{number}"}])
        for number, (name, arguments) in enumerate(calls)
    ]
    return create_deep_agent(Scripted(messages=iter([*steps, "done"])), backend=sandbox)


def replies(state):
    return [message.text for message in state["messages"] if isinstance(message, ToolMessage)]


@pytest.fixture
def sandbox(local):
    """A test opens it, so that it is closed before the runtime is checked for leaks."""
    return Sandbox(local)


@pytest.mark.parametrize("is_async", [False, True])
def test_an_agent_works_through_its_own_tools(is_async):
    with Sandbox() as sandbox:
        scripted = agent(
            sandbox,
            ("write_file", {"file_path": "/app/sum.py", "content": "print(20 + 21)\n"}),
            ("edit_file", {"file_path": "app/sum.py", "old_string": "21", "new_string": "22"}),
            ("execute", {"command": "python3 app/sum.py | tee answer.txt"}),
            ("read_file", {"file_path": "/answer.txt"}),
            ("ls", {"path": "/"}),
            ("glob", {"pattern": "**/*.py"}),
            ("grep", {"pattern": "20 + 22"}),
            ("execute", {"command": "seq 100000"}),
            ("read_file", {"file_path": "/large_tool_results/call7", "offset": 54320, "limit": 1}),
        )
        state = asyncio.run(scripted.ainvoke(START)) if is_async else scripted.invoke(START)
        folder = sandbox.execute("pwd").output.strip()

    written, _, executed, read, listed, globbed, found, offloaded, paged = replies(state)
    assert all(f"{folder}/app/sum.py" in reply for reply in (written, globbed, found))
    assert executed.startswith("42\n")
    assert "42" in read
    assert f"{folder}/answer.txt" in listed
    assert "/large_tool_results/call7" in offloaded
    assert "54321" in paged


async def test_a_name_in_the_real_root_keeps_its_meaning(sandbox):
    async with sandbox:
        uploads = await sandbox.aupload_files(
            [(path, b"x") for path in ("/tmp/a", "/b", "/usr/c", "/tmp/\0", "/tmp/a/d")]
        )
        assert [each.error for each in uploads] == [
            *(None, None, "permission_denied", "invalid_path", "invalid_path")
        ]
        assert (await sandbox.aexecute("cat /tmp/a b")).output == "xx"


async def test_a_path_is_never_run(sandbox):
    name = "$(touch ran) '\"; touch ran\n"
    async with sandbox:
        await sandbox.awrite(f"/{name}", "text")
        assert (await sandbox.aexecute("ls | wc -l; test -e ran")).exit_code == 1
        assert (await sandbox.adownload_files([f"/{name}"]))[0].content == b"text"


async def test_write_replaces_and_glob_gives_the_absolute_paths_of_files(sandbox):
    async with sandbox:
        await sandbox.aexecute("mkdir -p /tmp/g/folder; cd /tmp/g; touch a1.txt a22.txt .hidden")
        assert (await sandbox.awrite("/tmp/g/a1.txt", "new")).error is None
        assert (await sandbox.aexecute("cat /tmp/g/a1.txt")).output == "new"
        for pattern, names in {
            "*": ["a1.txt", "a22.txt"],
            ".*": [".hidden"],
            "a?.txt": ["a1.txt"],
            "a[2]*": ["a22.txt"],
        }.items():
            matches = (await sandbox.aglob(pattern, "/tmp/g")).matches
            assert sorted(each["path"] for each in matches) == [f"/tmp/g/{name}" for name in names]


async def test_delete_spares_the_working_folder(local):
    async with Sandbox(local, files={"a/b": b"x", "c": b"y"}) as sandbox:
        assert "working folder" in (await sandbox.adelete("/")).error
        assert "not found" in (await sandbox.adelete("/missing")).error
        assert (await sandbox.adelete("/a")).error is None
        assert (await sandbox.aexecute("ls")).output == "c\n"


async def test_each_command_starts_afresh_and_keeps_its_streams_in_order(sandbox):
    async with sandbox:
        first = await sandbox.aexecute("touch here; cd /; x=1; echo a; echo b >&2; echo c; exit 3")
        assert (first.output, first.exit_code) == ("a\nb\nc\n", 3)
        assert (await sandbox.aexecute('echo "$x"; ls')).output == "\nhere\n"
        assert (await sandbox.aexecute("kill 0")).exit_code == 143
        assert (await sandbox.aexecute(f"wc -c <<END\n{'x' * 200_000}\nEND")).output == "200001\n"


async def test_a_job_outlasts_a_timeout_and_stays_out_of_later_output(sandbox):
    async with sandbox:
        await sandbox.aexecute("mkfifo go done; (cat go; seq 100000; echo ended >done) &")
        stopped = await sandbox.aexecute("sleep 100", timeout=0.2)
        assert stopped.exit_code == 124
        assert "wall_seconds" in stopped.output
        assert (await sandbox.aexecute("echo >go; cat done")).output == "ended\n"


async def test_without_background_an_ended_job_is_named(local):
    async with Sandbox(local, background=False) as sandbox:
        assert (await sandbox.aexecute("echo a")).output == "a\n"
        assert "processes were ended" in (await sandbox.aexecute("sleep 100 &")).output


async def test_a_model_cannot_raise_the_time_limit(local):
    async with Sandbox(local, limits=Limits(wall_seconds=0.3)) as sandbox:
        assert "0.3 s" in (await sandbox.aexecute("sleep 100", timeout=3600)).output


async def test_limits_on_output_and_files_are_reported(local):
    limits = Limits(output_bytes=10_000, message_bytes=100_000)
    async with Sandbox(local, limits=limits) as sandbox:
        assert (await sandbox.aexecute("seq 30000 >large; cat large")).truncated
        fits, too_large = await sandbox.aupload_files(
            [("/a", b"\xff" * 90_000), ("/b", bytes(100_001))]
        )
        assert fits.error is None
        assert "message_bytes" in too_large.error
        fits, too_large = await sandbox.adownload_files(["/a", "/large"])
        assert fits.content == b"\xff" * 90_000
        assert "message_bytes" in too_large.error


async def test_files_outlast_a_command_that_kills_the_interpreter(sandbox):
    async with sandbox:
        assert (await sandbox.aexecute("echo kept >a; kill -9 $PPID")).exit_code == 137
        assert (await sandbox.aexecute("cat a")).output == "kept\n"


async def test_the_model_is_told_of_lost_files(local):
    async with Sandbox(local, limits=Limits(disk_bytes=2**20)) as sandbox:
        stopped = await sandbox.aexecute("for n in $(seq 40); do seq 50000 >$n; done; sleep 30")
        assert "disk_bytes" in stopped.output
        assert "files" in stopped.output.splitlines()[-1]
        assert (await sandbox.awrite("/a", "again")).error is None


async def test_a_closed_sandbox_and_a_synchronous_call_on_a_runtime_are_refused(sandbox):
    async with sandbox:
        with pytest.raises(TypeError, match="needs a SyncRuntime"):
            sandbox.execute("true")
    with pytest.raises(RuntimeClosedError):
        await sandbox.aexecute("true")
    with pytest.raises(TypeError, match="runtime must be"):
        Sandbox("local")


def test_a_broken_provider_is_the_developers_to_hear_of(broken):
    with Sandbox(broken) as sandbox, pytest.raises(RunFailedError, match="no capacity"):
        sandbox.ls("/")


async def test_a_projects_modules_do_not_take_the_place_of_the_standard_ones(local):
    files = {f"{name}.py": b"raise SystemExit" for name in sys.stdlib_module_names}
    async with Sandbox(local, files=files) as sandbox:
        assert (await sandbox.aexecute("echo a")).output == "a\n"
