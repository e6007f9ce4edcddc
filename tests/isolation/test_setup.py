"""Isolation never weakens silently: set-up refuses, or `usage` says what is left."""

import os
import shutil
import socket
import tempfile

import pytest

from remote_runtime import Runtime
from remote_runtime.host import bundle
from remote_runtime.providers.local import LocalProvider
from tests.isolation import machine
from tests.isolation.kernels import Kernel

NOTHING = Kernel(user_namespaces=False, seccomp=False, landlock=0)


async def run_marking(provider, marker, **options):
    async with Runtime(provider, **options) as runtime:
        return await runtime.run("open(marker, 'w').close()", inputs={"marker": str(marker)})


def assert_refused(result, *words):
    error = result.error
    assert (error.kind, error.phase, error.may_have_run) == ("worker-exit", "setup", False)
    assert [word for word in words if word not in error.message] == []
    assert result.usage.isolation == ()


@pytest.mark.parametrize(
    ("kernel", "missing"),
    [
        (NOTHING, "no Landlock and no seccomp"),
        (Kernel(landlock=0), "no Landlock"),
        (Kernel(seccomp=False), "no seccomp"),
    ],
)
async def test_without_enough_walls_set_up_fails_and_names_the_remedies(
    kernel, missing, monkeypatch, tmp_path
):
    monkeypatch.setattr(bundle, "runner", kernel.runner())
    marker = tmp_path / "ran"
    result = await run_marking(LocalProvider(bubblewrap=False), marker)
    assert_refused(result, missing, "bubblewrap", "container", '"e2b"', '"unconfined"')
    assert not marker.exists()

    result = await run_marking("unconfined", marker)
    assert result.usage.isolation == ("unconfined",)
    assert marker.exists()


async def test_bubblewrap_alone_keeps_a_program_from_the_host(monkeypatch, tmp_path):
    machine.require(["bubblewrap"])
    monkeypatch.setattr(bundle, "runner", NOTHING.runner())
    (tmp_path / "secret").write_text("secret")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        attempts = [
            f"open({str(tmp_path / 'secret')!r}).read()",
            f"open({str(tmp_path / 'new')!r}, 'w').close()",
            f"import socket; socket.create_connection({listener.getsockname()}).close()",
            f"import os; os.kill({os.getpid()}, 0)",
        ]
        for provider, name in ((LocalProvider(), "bubblewrap"), ("unconfined", "unconfined")):
            async with Runtime(provider) as runtime:
                results = [await runtime.run(attempt) for attempt in attempts]
            assert {result.usage.isolation for result in results} == {(name,)}
            kinds = {result.error and result.error.kind for result in results}
            assert kinds == {None if name == "unconfined" else "exception"}


async def test_bubblewrap_alone_refuses_a_grant_that_could_hold_a_socket(monkeypatch, tmp_path):
    machine.require(["bubblewrap"])
    monkeypatch.setattr(bundle, "runner", NOTHING.runner())
    result = await run_marking(LocalProvider(), tmp_path / "ran", read_only=[tmp_path])
    assert_refused(result, "no seccomp")


@pytest.fixture(params=["missing", "broken"])
def bubblewrap_problem(request, monkeypatch, tmp_path):
    """Spoils `bwrap` for the host, and gives what an error should say of it."""
    folder = tmp_path / "bin"
    folder.mkdir()
    monkeypatch.setenv("PATH", str(folder))
    if request.param == "missing":
        assert shutil.which("bwrap") is None
        return "bwrap is not on PATH"
    (folder / "bwrap").write_text("#!/bin/sh\necho 'bwrap: no uid map for you' >&2\nexit 1\n")
    (folder / "bwrap").chmod(0o755)
    return "bwrap: no uid map for you"


async def test_required_bubblewrap_fails_clearly(bubblewrap_problem, tmp_path):
    result = await run_marking(LocalProvider(bubblewrap=True), tmp_path / "ran")
    assert_refused(result, "bubblewrap was required", bubblewrap_problem, "Install or repair")


async def test_the_default_falls_back_on_landlock(bubblewrap_problem, tmp_path):
    machine.require(["landlock"])
    result = await run_marking(LocalProvider(), tmp_path / "ran")
    assert result.error.kind == "exception"
    assert not (tmp_path / "ran").exists()
    assert set(result.usage.isolation) - {"mount-namespace"} == {"landlock", "seccomp"}


async def test_the_default_uses_bubblewrap_where_it_works(local):
    machine.require(["bubblewrap"])
    assert (await local.run("1")).usage.isolation[0] == "bubblewrap"


async def test_a_grant_that_does_not_exist_is_refused(tmp_path):
    result = await run_marking("local", tmp_path / "ran", read_only=[tmp_path / "absent"])
    assert_refused(result, str(tmp_path / "absent"), "does not exist")


@pytest.mark.parametrize("bubblewrap", [True, False])
async def test_granting_the_folder_that_holds_the_sandboxes_shows_all_but_them(bubblewrap):
    machine.require(["bubblewrap" if bubblewrap else "landlock"])
    shared = os.environ["TMPDIR"]
    with tempfile.NamedTemporaryFile("w") as granted:
        async with Runtime(LocalProvider(bubblewrap=bubblewrap), read_only=[shared]) as runtime:
            results = [await runtime.run("1", tenant=tenant) for tenant in ("other", None)]
            other = os.path.join(shared, results[0].usage.sandbox_id, bundle.RUNNER_NAME)
            assert os.access(other, os.R_OK)
            for path, is_readable in ((granted.name, True), (other, False)):
                assert (await runtime.run(f"open({path!r}).close()")).ok == is_readable
    assert results[0].usage.sandbox_id != results[1].usage.sandbox_id
