import asyncio
import io
import json
import tarfile
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
from agents import RunConfig, Runner, RunState, function_tool
from agents.sandbox import Manifest, SandboxAgent, SandboxPathGrant, SandboxRunConfig, errors
from agents.sandbox.entries import Dir, File, LocalDir
from agents.sandbox.manifest import Environment
from agents.sandbox.snapshot import LocalSnapshotSpec, NoopSnapshotSpec
from agents.sandbox.types import User
from agents.testing import ScriptedModel, assistant_message, function_call
from openai.types.responses import ResponseCustomToolCall

from remote_runtime import Limits, Runtime, RuntimeClosedError
from remote_runtime.integrations.openai_agents_sandbox import SandboxClient
from tests.support.leaks import live_descendants

pytestmark = pytest.mark.shares_runtimes

BYTES = bytes(range(256))
PROJECT = Manifest(entries={"app.py": File(content=b"print(1 + 1)\n")})
SMALL_DISK = Limits(disk_bytes="1MiB")
FILL_THE_DISK = "for n in 1 2 3 4 5 6; do head -c 900000 /dev/zero > $n; done; sleep 60"


@asynccontextmanager
async def started(runtime, manifest=PROJECT, snapshot=None, **options):
    client = SandboxClient(runtime, **options)
    session = await client.create(manifest=manifest, snapshot=snapshot)
    try:
        await session.start()
        yield session
    finally:
        await client.delete(session)


async def read(session, path):
    return (await session.read(Path(path))).read()


async def output(session, command):
    result = await session.exec(command)
    assert result.ok(), result.stderr
    return result.stdout.decode()


def shell(call_id, command, **options):
    arguments = {"cmd": command, "yield_time_ms": 60_000, **options}
    return [function_call("exec_command", arguments, call_id=call_id)]


def patch(call_id, *lines):
    text = "\n".join(["*** Begin Patch", *lines, "*** End Patch"])
    return [
        ResponseCustomToolCall(
            type="custom_tool_call", name="apply_patch", call_id=call_id, input=text
        )
    ]


def replies(model):
    return {item["call_id"]: item["output"] for item in model.last_call.input if "output" in item}


def config(client, snapshot):
    sandbox = SandboxRunConfig(client=client, snapshot=snapshot)
    return RunConfig(tracing_disabled=True, sandbox=sandbox)


@pytest.mark.own_runtime
async def test_an_agent_edits_runs_and_is_resumed_in_a_new_runtime(provider, tmp_path):
    @function_tool(needs_approval=True)
    def publish() -> str:
        return "published"

    model = ScriptedModel(
        [
            patch("edit", "*** Update File: app.py", "@@", "-print(1 + 1)", "+print(6 * 7)"),
            patch("add", "*** Add File: /workspace/docs/a.txt", "+one"),
            shell("run", "python3 app.py && pwd"),
            [function_call("publish", {}, call_id="publish")],
        ]
    )
    agent = SandboxAgent("coder", model=model, tools=[publish], default_manifest=PROJECT)
    snapshot = LocalSnapshotSpec(base_path=tmp_path)
    async with Runtime(provider) as runtime:
        paused = await Runner.run(agent, "go", run_config=config(SandboxClient(runtime), snapshot))
    *_, answer, old_root = replies(model)["run"].split()
    assert answer == "42"
    assert old_root in model.last_call.system_instructions
    assert PROJECT.root == "/workspace"

    state = await RunState.from_string(agent, paused.to_state().to_string())
    state.approve(*state.get_interruptions())
    move = [f"*** Update File: {old_root}/docs/a.txt", "*** Move to: docs/b.txt"]
    model.extend(
        [
            patch("move", *move, "@@", "-one", "+two"),
            shell("again", "python3 ../app.py; ls; cat b.txt", workdir="docs"),
            patch("delete", "*** Delete File: app.py"),
            shell("draw", r"printf '\211PNG\r\n\032\n' > a.png; ls; pwd", workdir=old_root),
            [function_call("view_image", {"path": "/workspace/a.png"}, call_id="view")],
            [assistant_message("done")],
        ]
    )
    async with Runtime(provider) as runtime, runtime.session() as other:
        await other.run("'This takes the first folder.'")
        result = await Runner.run(agent, state, run_config=config(SandboxClient(runtime), snapshot))
    assert result.final_output == "done"
    assert replies(model)["again"].split()[-3:] == ["42", "b.txt", "two"]
    *names, new_root = replies(model)["draw"].partition("Output:")[2].split()
    assert names == ["a.png", "docs"]
    assert new_root != old_root
    assert new_root in model.last_call.system_instructions
    assert replies(model)["view"][0]["image_url"] == "data:image/png;base64,iVBORw0KGgo="


async def test_an_agent_is_told_that_its_lost_folder_was_rebuilt(local):
    model = ScriptedModel(
        [
            shell("fill", FILL_THE_DISK),
            shell("look", "ls; pwd"),
            [assistant_message("done")],
        ]
    )
    agent = SandboxAgent("coder", model=model, default_manifest=PROJECT)
    client = SandboxClient(local, limits=SMALL_DISK)
    await Runner.run(agent, "go", run_config=config(client, NoopSnapshotSpec()))
    assert "disk_bytes" in replies(model)["fill"]
    name, root, *notice = replies(model)["look"].partition("Output:")[2].split()
    assert (name, "rebuilt" in notice) == ("app.py", True)
    assert root in model.last_call.system_instructions


async def test_a_manifest_is_applied(local, tmp_path):
    (tmp_path / "data.bin").write_bytes(BYTES)
    manifest = Manifest(
        root="/srv/app",
        entries={"a": Dir(children={"b": Dir()}), "copy": LocalDir(src=tmp_path)},
        environment=Environment(value={"GREETING": "it's $HOME"}),
        extra_path_grants=(SandboxPathGrant(path=str(tmp_path), read_only=True),),
    )
    async with started(local, manifest) as session:
        assert await read(session, "/srv/app/copy/data.bin") == BYTES
        assert await output(session, 'ls a; echo "$GREETING"') == "b\nit's $HOME\n"
        with pytest.raises(errors.WorkspaceArchiveReadError):
            await read(session, tmp_path / "data.bin")
        await session.rm("copy", recursive=True)
        assert await output(session, "ls") == "a\n"


@pytest.mark.parametrize("shell", [True, False])
async def test_commands(runtime, shell):
    async with started(runtime) as session:
        script = 'cd /; printf %s "$1"; printf no >&2; exit 3'
        result = await session.exec("sh", "-c", script, "sh", "$(a) 'b'", shell=shell)
        assert (result.stdout, result.stderr, result.exit_code) == (b"$(a) 'b'", b"no", 3)
        for missing in ("no-such-program", "./a=b"):
            assert (await session.exec(missing, shell=shell)).exit_code == 127
        with pytest.raises(errors.ExecTimeoutError):
            await session.exec("sleep", "60", timeout=0.1, shell=shell)
        assert await output(session, "ls") == "app.py\n"


@pytest.mark.parametrize("shell", [True, False])
async def test_limits_stop_a_command_whatever_its_timeout(local, shell):
    async with started(local, limits=Limits(output_bytes="2MiB")) as session:
        flood = await session.exec("head", "-c", "5000000", "/dev/zero", shell=shell)
        assert (flood.exit_code, b"output_bytes" in flood.stderr) == (137, True)
    async with started(local, Manifest(), limits=Limits(wall_seconds=1)) as session:
        slow = await session.exec("sleep", "60", timeout=100, shell=shell)
        assert (slow.exit_code, b"wall_seconds" in slow.stderr) == (137, True)
        assert await session.running()


async def test_the_runtimes_limits_apply_where_the_client_sets_none():
    async with (
        Runtime("local", limits=Limits(output_bytes="2MiB")) as runtime,
        started(runtime, limits=Limits(wall_seconds=60)) as session,
    ):
        flood = await session.exec("head", "-c", "5000000", "/dev/zero", shell=False)
    assert (flood.exit_code, b"output_bytes" in flood.stderr) == (137, True)


async def test_files(runtime):
    async with started(runtime) as session:
        await session.write(Path("a/b.bin"), io.BytesIO(BYTES))
        assert await read(session, "a/b.bin") == BYTES
        assert (await session.exec("cat", "a/b.bin", shell=False)).stdout == BYTES
        assert await session.read_bounded(Path("a/b.bin"), max_bytes=3) == BYTES[:3]
        await session.mkdir("c/d", parents=True)
        await session.mv("a/b.bin", "c/e f")
        assert await session.same_file("c/e f", "/workspace/c/d/../e f")
        listed = {Path(entry.path).name: entry.kind.value for entry in await session.ls("c")}
        assert listed == {"d": "directory", "e f": "file"}
        await session.rm("c", recursive=True)
        await session.extract("a/x.tar", archive_of("x.txt"))
        assert await read(session, "a/x.txt") == b"text"
        with pytest.raises(errors.WorkspaceReadNotFoundError):
            await read(session, "c/e f")


async def test_bad_file_operations(local):
    async with started(local) as session:
        await output(session, "mkdir folder; ln -s /etc out")
        for path in ("../x", "/etc/passwd", "/workspace/../etc/passwd", "/workspace2/app.py"):
            with pytest.raises(errors.InvalidManifestPathError):
                await read(session, path)
        for path in ("folder", "out/passwd"):
            with pytest.raises(errors.WorkspaceArchiveReadError):
                await read(session, path)
            with pytest.raises(errors.WorkspaceArchiveWriteError):
                await session.write(Path(path), io.BytesIO())
        with pytest.raises(errors.WorkspaceWriteTypeError):
            await session.write(Path("x"), io.StringIO("text"))
        with pytest.raises(ValueError, match="one user"):
            await session.exec("id", user="root")


def archive_of(name):
    data, member = io.BytesIO(), tarfile.TarInfo(name)
    member.size = 4
    with tarfile.open(fileobj=data, mode="w") as archive:
        archive.addfile(member, io.BytesIO(b"text"))
    return io.BytesIO(data.getvalue())


async def test_a_workspace_is_persisted_and_hydrated(runtime):
    manifest = Manifest(entries={"[k]": File(content=b"secret", ephemeral=True)})
    describe = "find . -mindepth 1 -printf '%p %m %l\\n' | sort; cksum big"
    async with started(runtime, manifest, limits=Limits(message_bytes="1MiB", calls=0)) as first:
        await output(first, "mkdir -p a/empty; touch k 'a/[k]'; chmod 775 k; ln -s k link")
        await output(first, "head -c 2500000 /dev/urandom > big; echo 1/0 > tempfile.py")
        archive = await first.persist_workspace()
        await first.rm("[k]")
        expected = await output(first, describe)
    async with started(runtime, Manifest()) as second:
        await second.write(Path("tempfile.py"), io.BytesIO(b"1/0"))
        with archive:
            await second.hydrate_workspace(archive)
        assert await output(second, describe) == expected


async def test_a_bad_archive_is_refused_and_never_reaches_the_host(local, tmp_path):
    async with started(local) as session:
        for data in (archive_of("../outside"), io.BytesIO(b"not a tar" * 500_000)):
            with pytest.raises(errors.WorkspaceArchiveWriteError, match="tar"):
                await session.hydrate_workspace(data)
        await session.hydrate_workspace(archive_of(str(tmp_path / "planted")))
        assert await read(session, tmp_path.relative_to("/") / "planted") == b"text"
    assert list(tmp_path.iterdir()) == []


async def test_a_lost_folder_does_not_replace_the_snapshot(local, tmp_path):
    snapshot = LocalSnapshotSpec(base_path=tmp_path)
    async with started(local, snapshot=snapshot, limits=SMALL_DISK) as session:
        await output(session, "echo kept > saved")
        await session.stop()
        await session.exec(FILL_THE_DISK)
        assert not await session.running()
        with pytest.raises(errors.WorkspaceArchiveReadError, match="was lost"):
            await session.stop()
        unstarted = await SandboxClient(local).resume(session.state)
        await unstarted.aclose()
        await session.start()
        assert await read(session, "saved") == b"kept\n"


async def test_resuming_joins_a_session_that_is_still_open(local):
    client = SandboxClient(local)
    async with await client.create(manifest=PROJECT) as first:
        await first.write(Path("app.py"), io.BytesIO(b"edited"))
        saved = json.dumps(client.serialize_session_state(first.state))
        async with await client.resume(client.deserialize_session_state(json.loads(saved))) as same:
            assert await read(same, "app.py") == b"edited"
        assert not await first.running()
        with pytest.raises(RuntimeClosedError, match="shut down"):
            await first.exec("true")


async def test_a_server_outlives_its_command_and_is_exposed(runtime):
    serve = (
        "import http.server as h; s = h.HTTPServer(('127.0.0.1', 8123), h.SimpleHTTPRequestHandler)"
        "; open('ready', 'w').close(); s.serve_forever()"
    )
    async with started(runtime, exposed_ports=[8123]) as session:
        await output(session, f'mkfifo ready; python3 -c "{serve}" & cat ready')
        with pytest.raises(errors.ExecTimeoutError):
            await session.exec("sleep 60", timeout=0.1)
        endpoint = await session.resolve_exposed_port(8123)
        assert await session.resolve_exposed_port(8123) == endpoint
        reader, writer = await asyncio.open_connection(endpoint.host, endpoint.port)
        writer.write(b"GET /app.py HTTP/1.0\r\n\r\n")
        assert (await reader.read()).endswith(b"print(1 + 1)\n")
        writer.close()
        assert await session.running()
        assert (await session.exec("true", shell=False)).stderr == b""
        assert b"GET /app.py" in (await session.exec("true")).stderr
        with pytest.raises(errors.ExposedPortUnavailableError):
            await session.resolve_exposed_port(8124)
    with pytest.raises(ConnectionRefusedError):
        await asyncio.open_connection(endpoint.host, endpoint.port)


async def test_its_own_runtime_ends_with_a_session_that_fails_to_start(tmp_path):
    before = live_descendants()
    manifest = Manifest(entries={"a": LocalDir(src=Path("no-such-folder"))})
    session = await SandboxClient().create(manifest=manifest)
    assert live_descendants() != before
    with pytest.raises(errors.LocalDirReadError):
        await session.start()
    assert live_descendants() == before


async def test_a_broken_sandbox_is_raised(fake, faked):
    fake.fail("create", "no capacity")
    with pytest.raises(errors.ExecTransportError, match="no capacity"):
        await SandboxClient(faked).create()


async def test_what_is_not_supported_is_refused():
    grant = SandboxPathGrant(path="/data", host_path="/srv/data")
    with pytest.raises(ValueError, match="one user"):
        await SandboxClient().create(manifest=Manifest(users=[User(name="ada")]))
    with pytest.raises(ValueError, match="mounted"):
        await SandboxClient().create(manifest=Manifest(extra_path_grants=(grant,)))
    with pytest.raises(TypeError, match="no options"):
        await SandboxClient().create(options={})
    with pytest.raises(TypeError, match="must be a Runtime"):
        SandboxClient("local")
    with pytest.raises(ValueError, match="exposed_ports"):
        SandboxClient(exposed_ports=[0])
