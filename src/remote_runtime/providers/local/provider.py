"""A local sandbox is a private folder, and the processes started for it."""

import asyncio
import os
import sys
import tempfile
from collections.abc import Sequence

from remote_runtime.configuration import configure
from remote_runtime.providers._shared.child_process import ChildProcess
from remote_runtime.providers.local import bubblewrap, cgroups, headroom, visibility
from remote_runtime.providers.local.settings import FolderSettings, LocalSettings
from remote_runtime.providers.seam import (
    Enclosure,
    Locator,
    Provider,
    ProviderError,
    Sandbox,
    SandboxSpec,
)

_EXIT_SECONDS = 10
_CGROUP_TRIES = 500
_RESERVE_BYTES = 128 * 2**20
_NEW_RUN_BYTES = 8 * 2**20


class _LocalSandbox(Sandbox):
    def __init__(self, name: str, parent: str) -> None:
        self.id = name
        self.folder = os.path.join(parent, name)
        self.python = sys.executable
        self.enclosure = Enclosure(unconfined=True)
        self.launcher: list[str] = []
        self.cgroup: str | None = None
        self.probe: ChildProcess | None = None
        """The process that showed that bwrap works. It is reaped once the next has started."""
        self._processes: list[ChildProcess] = []
        os.mkdir(self.folder, 0o700)

    async def write_file(self, name: str, data: bytes) -> None:
        try:
            self.store(name, data)
        except OSError as error:
            raise ProviderError(f"could not write to {self.folder}: {error}") from error

    def store(self, name: str, data: bytes) -> None:
        flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
        if sys.platform != "win32":
            flags |= os.O_NOFOLLOW
        with open(os.open(os.path.join(self.folder, name), flags, 0o600), "wb") as file:
            file.write(data)

    async def spawn(self, argv: Sequence[str]) -> ChildProcess:
        process = ChildProcess([*self.launcher, *argv], visibility.clean_environment())
        self._processes.append(process)
        probe, self.probe = self.probe, None
        if probe is not None:
            await probe.terminate()
        return process

    async def end_processes(self) -> None:
        for process in self._processes:
            await process.terminate()
            if not await process.is_gone_within(_EXIT_SECONDS):
                raise ProviderError(f"a process of {self.id} is still running")


class _FolderProvider(Provider):
    shares_memory = True

    def __init__(self, *, folder: str | os.PathLike[str] | None = None) -> None:
        self._folder = configure(FolderSettings, {"folder": folder}, group="local").folder
        self._sandboxes: dict[str, _LocalSandbox] = {}

    def has_room(self, running: int) -> bool:
        # Runs that have only just been let in have not yet taken their share.
        needed = _RESERVE_BYTES + running * _NEW_RUN_BYTES
        has_disk = headroom.free_disk_bytes(self._parent()) > _RESERVE_BYTES
        return has_disk and headroom.free_memory_bytes() > needed

    async def prepare(self, spec: SandboxSpec) -> Locator:
        return Locator(options={"folder": self._parent()}, outlives_host=False)

    async def list(self) -> Sequence[str]:
        return [*self._sandboxes]

    async def destroy(self, name: str) -> None:
        if sandbox := self._sandboxes.get(name):
            await sandbox.end_processes()
        # The runner removes it, unless it was killed.
        await _remove_folder(sandbox.folder if sandbox else os.path.join(self._parent(), name))
        self._sandboxes.pop(name, None)

    def _parent(self) -> str:
        return os.path.realpath(self._folder or tempfile.gettempdir())

    def _make(self, spec: SandboxSpec) -> _LocalSandbox:
        try:
            sandbox = self._sandboxes[spec.name] = _LocalSandbox(spec.name, self._parent())
            # Keeps the folder from looking finished with until the runner has emptied it.
            sandbox.store(".in-use", b"")
        except OSError as error:
            raise ProviderError(
                f"could not make the sandbox's folder: {error}; set TMPDIR to a writable folder"
            ) from error
        return sandbox


class UnconfinedProvider(_FolderProvider):
    """Runs programs with this user's full access to files and network. For trusted code only."""

    name = "unconfined"

    async def create(self, spec: SandboxSpec) -> Sandbox:
        if sys.platform == "win32":
            raise _needs_another_system(self.name, "Linux or macOS")
        return self._make(spec)


class LocalProvider(_FolderProvider):
    """Runs programs on this machine, with the host's interpreter and packages, read-only.

    `bubblewrap`: true requires it, false never uses it, and by default it is used if it works.
    `folder`: where sandboxes' own folders go. By default, the system's temporary folder.
    `cgroup`: the folder of a memory cgroup, in which each run gets one of its own. By default, the
    cgroup that has been delegated to this process, if there is one.
    """

    name = "local"

    def __init__(
        self,
        *,
        bubblewrap: bool | None = None,
        folder: str | os.PathLike[str] | None = None,
        cgroup: str | os.PathLike[str] | None = None,
    ) -> None:
        super().__init__(folder=folder)
        self._settings = configure(
            LocalSettings, {"bubblewrap": bubblewrap, "cgroup": cgroup}, group="local"
        )

    async def create(self, spec: SandboxSpec) -> Sandbox:
        if sys.platform != "linux":
            raise _needs_another_system(self.name, "Linux")
        _check_grants(spec)
        sandbox = self._make(spec)
        readable = visibility.readable_paths(network=spec.network)
        sandbox.cgroup = self._make_cgroup(spec.name)
        sandbox.enclosure = Enclosure(readable=readable, cgroup=sandbox.cgroup)
        if self._settings.bubblewrap is False:
            return sandbox
        problem = await _try_bubblewrap(sandbox, spec, readable)
        if problem is None:
            sandbox.enclosure = Enclosure(
                walls=("bubblewrap",),
                hides_host=True,
                # A granted folder may hold a socket, and a read-only mount does not close one.
                blocks_network=not (spec.network or spec.read_only),
                readable=readable,
                cgroup=sandbox.cgroup,
            )
        elif self._settings.bubblewrap:
            raise ProviderError(
                f"bubblewrap was required, but {problem}. Install or repair it, or drop the "
                "requirement to use Landlock and seccomp alone"
            )
        return sandbox

    async def destroy(self, name: str) -> None:
        sandbox = self._sandboxes.get(name)
        if sandbox is not None and sandbox.cgroup is not None:
            await sandbox.end_processes()
            await _remove_cgroup(sandbox.cgroup)
        await super().destroy(name)

    def _make_cgroup(self, name: str) -> str | None:
        named = self._settings.cgroup
        parent = named.resolve() if named else cgroups.delegated()
        try:
            return cgroups.make(parent, name) if parent else None
        except OSError as error:
            if named is None:
                return None
            raise ProviderError(
                f"could not make a cgroup in {named}: {error}. Name a memory cgroup that this user "
                "can write to, or drop the setting"
            ) from error


def _needs_another_system(provider: str, systems: str) -> ProviderError:
    message = (
        f'the "{provider}" provider needs {systems}. On this system, use "docker", "podman", '
        '"kubernetes" or "e2b": name one to Runtime, with --provider, or in REMOTE_RUNTIME_PROVIDER'
    )
    if sys.platform != "win32":
        message += '. For code that you trust, "unconfined" runs it here with no isolation'
    return ProviderError(message)


async def _remove_cgroup(path: str) -> None:
    """It is busy until the last of its processes has finished exiting."""
    for tries_left in reversed(range(_CGROUP_TRIES)):
        try:
            cgroups.remove(path)
            return
        except OSError as error:
            if not tries_left:
                raise ProviderError(f"could not remove the cgroup {path}: {error}") from error
        await asyncio.sleep(_EXIT_SECONDS / _CGROUP_TRIES)


async def _remove_folder(path: str) -> None:
    if not _is_left(path):
        return
    env = {"PATH": os.pathsep.join([os.defpath, *os.get_exec_path()])}
    # These two follow no link and take any depth, which `shutil.rmtree` does not.
    for command in (["chmod", "-R", "--", "u+rwx"], ["rm", "-rf", "--"]):
        process = ChildProcess([*command, path], env)
        try:
            await process.wait()
        finally:
            await process.terminate()
    if _is_left(path):
        raise ProviderError(f"could not remove {path}: {process.stderr_tail.strip()[-300:]}")


def _is_left(folder: str) -> bool:
    if os.path.islink(folder):  # we made no such thing
        raise ProviderError(f"{folder} is a link, so it was left alone")
    return os.path.exists(folder)


def _check_grants(spec: SandboxSpec) -> None:
    for path in spec.read_only:
        if not os.path.exists(path):
            raise ProviderError(f"the read-only path {path} does not exist; create it or drop it")


async def _try_bubblewrap(
    sandbox: _LocalSandbox, spec: SandboxSpec, readable: Sequence[str]
) -> str | None:
    """Use bubblewrap if Python starts under the very arguments it would get; else say why not."""
    launcher = bubblewrap.command(
        sandbox.folder, [*readable, *spec.read_only], network=spec.network, cgroup=sandbox.cgroup
    )
    if launcher is None:
        return "bwrap is not on PATH"
    for name in bubblewrap.MADE_UP_FILES:
        await sandbox.write_file(name, b"")
    sandbox.launcher = launcher
    probe = await sandbox.spawn([sandbox.python, "-I", "-S", "-c", "print()"])
    if await probe.read() == b"\n":
        sandbox.probe = probe
        return None
    await probe.wait()
    await probe.terminate()
    sandbox.launcher = []
    return f"it failed here: {probe.stderr_tail.strip()}"
