"""Against the scripted engine: what is checked before any code runs."""

import asyncio
import logging
import sys

import pytest

from remote_runtime import ErrorKind, Phase, Runtime
from remote_runtime.configuration import ConfigurationError
from remote_runtime.providers.container import DockerProvider
from remote_runtime.providers.container.dialects import Podman
from remote_runtime.providers.seam import ProviderError
from tests.container.specs import new_spec
from tests.support.leaks import eventually

WRITABLE = [{"Type": "bind", "Destination": "/data", "RW": True}]


@pytest.mark.parametrize(
    "fields",
    [
        {
            "Image": ("sha256:other", "the resolved image"),
            "Config.User": ("", "a user other than root"),
            "Config.Env": (["TOKEN=hunter2"], "it has TOKEN"),
            "Mounts": (WRITABLE, "only the granted mounts; read-only mounts"),
            "HostConfig.ReadonlyRootfs": (False, "a read-only root"),
            "HostConfig.NetworkMode": ("bridge", "no network"),
            "HostConfig.PidMode": ("host", "namespaces of its own"),
            "HostConfig.Privileged": (True, "no privileged mode"),
            "HostConfig.CapAdd": (["SYS_ADMIN"], "no capabilities"),
            "HostConfig.SecurityOpt": (None, "no new privileges"),
            "HostConfig.Devices": ([{}], "no devices"),
            "HostConfig.Init": (None, "an init"),
            "HostConfig.AutoRemove": (False, "removal at its end"),
            "HostConfig.Memory": (0, "the memory ceiling"),
            "HostConfig.NanoCpus": (0, "the CPU ceiling"),
            "HostConfig.PidsLimit": (None, "the pid ceiling"),
            "HostConfig.Tmpfs": ({"/tmp": "rw"}, "a bounded /tmp"),
            "HostConfig.Runtime": ("runc", "the runtime runsc"),
        },
        {"HostConfig.MemorySwap": (-1, "asked: no swap.")},
        {"HostConfig": (None, "could not understand the description")},
    ],
    ids=["many", "one", "nonsense"],
)
async def test_a_mismatch_fails_set_up_before_the_container_starts(scripted, fields):
    scripted.script(inspect={path: value for path, (value, _) in fields.items()})
    async with Runtime(DockerProvider(runtime="runsc")) as runtime:
        error = (await runtime.run("1")).error
    assert (error.kind, error.phase) == (ErrorKind.WORKER_EXIT, Phase.SETUP)
    assert [words for _, words in fields.values() if words not in error.message] == []
    assert "hunter2" not in error.message
    assert scripted.calls("start") == scripted.containers() == []


async def test_a_run_gets_the_resolved_image_and_the_settings(scripted, monkeypatch):
    monkeypatch.setenv("REMOTE_RUNTIME_IMAGE", "mine:1")
    monkeypatch.setenv("REMOTE_RUNTIME_CONTAINER_MEMORY_BYTES", "256MiB")
    async with Runtime(DockerProvider(runtime="runsc", cpus=100), network=True) as runtime:
        result = await runtime.run("6 * 7")
    assert result.raise_for_error().value == 42
    assert result.usage.isolation[:2] == ("container", "runsc")
    assert scripted.calls("image")[0]["arguments"] == ["image", "inspect", "mine:1"]
    (create,) = scripted.calls("create")
    expected = {"sha256:" + "1" * 64, f"--memory={2**28}", "--cpus=8.00", "--network=bridge"}
    assert expected <= set(create["arguments"])
    assert "mine:1" not in create["arguments"]


@pytest.mark.parametrize(
    ("cues", "words"),
    [
        ({"down": True}, "Docker does not answer: Cannot connect"),
        ({"info": {"ServerErrors": ["no daemon"]}}, "Docker does not answer: no daemon"),
        ({"info": {"OSType": "windows"}}, "cannot provide Linux containers"),
        ({"info": {"MemoryLimit": False}}, "cannot provide a memory ceiling"),
        ({"info": {"SwapLimit": False}}, "cannot provide a ban on swap"),
        ({"info": {"CpuCfsQuota": False}}, "cannot provide a CPU ceiling"),
        ({"info": {"PidsLimit": False}}, "cannot provide a pid ceiling"),
        ({"image": {"Config.Volumes": {"/data": {}}}}, r"declares volumes \(/data\)"),
        ({"image_missing": True}, "pulling is turned off"),
    ],
)
async def test_an_unfit_engine_or_image_is_refused(scripted, cues, words):
    scripted.script(**cues)
    with pytest.raises(ProviderError, match=words):
        await DockerProvider(pull=False).create(new_spec())
    assert scripted.calls("create") == scripted.calls("pull") == []


@pytest.mark.parametrize(
    ("rootless", "version", "controllers", "lacks"),
    [
        (True, "v2", ["memory", "pids"], 1),
        (True, "v1", ["cpu", "memory", "pids"], 3),
        (True, "v2", ["cpu", "memory", "pids"], 0),
    ],
)
def test_rootless_podman_needs_delegated_controllers(rootless, version, controllers, lacks):
    host = {"hostname": "h", "cpus": 1, "serviceIsRemote": False, "cgroupVersion": version}
    host |= {"cgroupControllers": controllers, "security": {"rootless": rootless}}
    info = Podman().parse_info({"host": host, "store": {"graphRoot": "/s"}})
    assert len(info.missing_features) == lacks


@pytest.mark.parametrize("path", ["/", "/tmp", "/proc/1", "/dev", "//tmp", "//proc"])
async def test_the_containers_own_folders_cannot_be_granted(scripted, path):
    with pytest.raises(ProviderError, match="cannot be granted"):
        await DockerProvider().prepare(new_spec(read_only=(path,)))


async def test_a_missing_command_names_its_variable(tmp_path):
    with pytest.raises(ProviderError, match="REMOTE_RUNTIME_DOCKER_COMMAND"):
        await DockerProvider(command=tmp_path / "absent").prepare(new_spec())


@pytest.mark.parametrize(
    ("name", "text"),
    [("IMAGE", "--privileged"), ("CONTAINER_PULL", "maybe"), ("CONTAINER_CPUS", "0")],
)
def test_a_bad_setting_is_refused_by_name(monkeypatch, name, text):
    monkeypatch.setenv(f"REMOTE_RUNTIME_{name}", text)
    with pytest.raises(ConfigurationError, match=f"REMOTE_RUNTIME_{name}"):
        DockerProvider()


@pytest.mark.parametrize("terminal", [False, True])
async def test_a_missing_image_is_pulled_once(scripted, caplog, capsys, monkeypatch, terminal):
    scripted.script(image_missing=True)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    with caplog.at_level(logging.INFO, "remote_runtime"):
        for _ in range(2):
            await DockerProvider(image="mine:1").prepare(new_spec())
    progress = ["Copying layer two", "Pulling the image mine:1", "layer one: Pull complete"]
    assert sorted(caplog.messages) == progress
    assert sorted(capsys.readouterr().err.splitlines()) == progress * terminal


@pytest.mark.parametrize(
    ("cue", "seconds", "words"),
    [("fail", 60, "pull access denied"), ("hang", 0.2, "did not finish within 0.2 s")],
)
async def test_a_failed_pull_says_why(scripted, cue, seconds, words):
    scripted.script(image_missing=True, pull=cue)
    with pytest.raises(ProviderError, match=words):
        await DockerProvider(pull_seconds=seconds).prepare(new_spec())


async def test_a_pull_can_be_cancelled(scripted):
    scripted.script(image_missing=True, pull="hang")
    preparing = asyncio.create_task(DockerProvider().prepare(new_spec()))
    assert await asyncio.to_thread(eventually, lambda: scripted.calls("pull"))
    preparing.cancel()
    with pytest.raises(asyncio.CancelledError):
        await preparing
