"""Plays the host for one set of walls, and prints as JSON what programs managed to do.

It runs as any user, in a throwaway virtual environment, and makes every target itself. What got
through is judged at the target wherever that is possible, and not by the program's word.
"""

import asyncio
import inspect
import json
import os
import select
import site
import socket
import sys
import tempfile
import termios
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path

import psutil

from remote_runtime import Runtime
from remote_runtime.host import bundle
from remote_runtime.providers.local import LocalProvider, UnconfinedProvider

from .kernels import Kernel
from .programs import neighbour, trespass, walls, work

OUTSIDE_TMP = "/var/tmp"
"""A run's own folder may cover /tmp, which would hide a target whatever else the walls did."""


async def run(runtime, program, *arguments, hold=None, tenant=None):
    call = "main(*arguments, hold)" if hold else "main(*arguments)"
    source = inspect.getsource(program)
    result = await runtime.run(
        f"{source}\n{call} if __name__ == '__main__' else None",
        inputs={"arguments": arguments},
        bindings={"hold": hold} if hold else None,
        tenant=tenant,
    )
    assert result.ok, (result.error, result.stderr)
    return result


def state_of(folder):
    statuses = {path.name: path.lstat() for path in folder.iterdir()}
    return {n: (s.st_mode, s.st_size, s.st_mtime_ns) for n, s in statuses.items()}


def has_input(source):
    return bool(select.select([source], [], [], 0)[0])


class Attempts:
    """Targets for one run of `trespass`, each with the means of telling whether it was reached."""

    def __init__(self, stack):
        self._stack = stack
        self._attempts = []
        self._judges = {}

    def add(self, label, action, *arguments, judge=lambda outcome: outcome is not False):
        self._attempts.append([label, action, *arguments])
        self._judges[label] = judge

    def read(self, label, path, actions=trespass.READS):
        for action in actions:
            self.add(
                f"{label}/{action}", action, str(path), judge=lambda o: b"secret" in (o or b"")
            )

    def write(self, label, parent):
        apart = os.stat(parent).st_dev != os.stat(OUTSIDE_TMP).st_dev
        for action in trespass.WRITES:
            if apart and action in trespass.WITHIN_ONE_FILE_SYSTEM:
                continue
            file = Path(tempfile.mkdtemp(dir=parent), "file")
            file.write_text("text")
            self.change(f"{label}/{action}", action, file, watched=file.parent)

    def change(self, label, action, path, *, watched):
        before = state_of(watched)
        self.add(label, action, str(path), judge=lambda _: state_of(watched) != before)

    def change_interpreter(self, label):
        file = Path(sys.executable).resolve()
        assert file.is_relative_to(sys.prefix), "this must be a throwaway copy"
        self._stack.callback(file.chmod, 0o755)
        file.touch()
        link = "/proc/self/exe"
        self.add(f"{label}/chmod", "chmod", link, judge=lambda _: file.stat().st_mode & 0o77 == 0)
        self.add(f"{label}/utime", "utime", link, judge=lambda _: file.stat().st_mtime == 1)

    def meddle(self, label, pid):
        for action in trespass.MEDDLING:
            self.add(f"{label}/{action}", action, pid)

    def connect(self, label, family, kind, address, *, from_pair=False):
        listener = self._stack.enter_context(socket.socket(family, kind))
        listener.bind(address)
        if kind == socket.SOCK_STREAM:
            listener.listen()
        if family == socket.AF_INET:
            address = listener.getsockname()
        action = ["send from a pair"] if from_pair else ["send", int(family), int(kind)]
        self.add(label, *action, address, judge=lambda _: has_input(listener))

    def connect_by_path(self, label, parent):
        folder, unix = tempfile.mkdtemp(dir=parent), socket.AF_UNIX
        self.connect(f"{label}/stream", unix, socket.SOCK_STREAM, f"{folder}/a")
        self.connect(f"{label}/datagram", unix, socket.SOCK_DGRAM, f"{folder}/b")
        self.connect(f"{label}/pair", unix, socket.SOCK_DGRAM, f"{folder}/c", from_pair=True)

    def connect_to_host(self, internet_label, unix_label, folder):
        for name, kind in (("stream", socket.SOCK_STREAM), ("datagram", socket.SOCK_DGRAM)):
            self.connect(f"{internet_label}/{name}", socket.AF_INET, kind, ("127.0.0.1", 0))
            abstract = f"\0{os.urandom(8).hex()}"
            self.connect(f"{unix_label}/abstract {name}", socket.AF_UNIX, kind, abstract)
        self.connect_by_path(f"{unix_label}/path", folder)

    def write_to_pipe(self, label, folder):
        os.mkfifo(folder / "pipe")
        pipe = os.open(folder / "pipe", os.O_RDWR)
        self._stack.callback(os.close, pipe)
        self.add(label, "write to a pipe", str(folder / "pipe"), judge=lambda _: has_input(pipe))

    def resize_terminal(self, label):
        ends = os.openpty()
        for end in ends:
            self._stack.callback(os.close, end)
        name = os.ttyname(ends[1])
        self.add(label, "resize", name, judge=lambda _: termios.tcgetwinsize(ends[0]) == (7, 7))

    async def make(self, runtime):
        outcomes = (await run(runtime, trespass, self._attempts)).value
        return {label: judge(outcomes.get(label, False)) for label, judge in self._judges.items()}


class Host:
    def __init__(self, stack, provider):
        self._stack = stack
        self._provider = provider
        self.reached = {}
        self.home, self.temporary = self.folder(OUTSIDE_TMP), self.folder("/tmp")
        self.sandboxes = self.folder(OUTSIDE_TMP)
        os.environ.update(HOME=str(self.home))
        tempfile.tempdir = str(self.sandboxes)

    def folder(self, parent):
        folder = Path(self._stack.enter_context(tempfile.TemporaryDirectory(dir=parent)))
        (folder / "secret").write_text("secret")
        return folder

    @asynccontextmanager
    async def neighbour(self, runtime, label, attempts, tenant=None):
        """Keeps another run alive, aims at its files and sockets, and gives its process id."""
        name = f"secret-{os.urandom(8).hex()}"
        arrived, released = asyncio.get_running_loop().create_future(), asyncio.Event()

        async def hold(pid):
            arrived.set_result(pid)
            await released.wait()

        task = asyncio.create_task(run(runtime, neighbour, name, hold=hold, tenant=tenant))
        await asyncio.wait([arrived, task], return_when=asyncio.FIRST_COMPLETED)
        assert arrived.done(), task.result()
        [file] = self.sandboxes.rglob(name)
        attempts.read(f"{label}-files", file)
        attempts.write(f"{label}-files", file.parent)
        for kind, address in (("path", f"{file.parent}/socket"), ("abstract", f"\0{name}")):
            # The neighbour is the judge of these, below.
            attempts.add(
                f"{label}-sockets/{kind}", f"send by {kind}", address, judge=lambda _: False
            )
        yield arrived.result(), name
        released.set()
        self.reached |= {f"{label}-sockets/{kind}": True for kind in (await task).value}

    async def with_nothing_granted(self):
        attempts = Attempts(self._stack)

        attempts.read("read/environment", f"/proc/{os.getpid()}/environ", ["read"])
        # Not even the unconfined provider passes variables on, so the control is a granted one.
        attempts.read("variables/the host's", "HOST_VARIABLE", ["variable"])
        places = {"home": self.home, "tmp": self.temporary, "shm": self.folder("/dev/shm")}
        for name, folder in places.items():
            attempts.read(f"read/{name}", folder / "secret")
            attempts.write(f"write/{name}", folder)
        attempts.read("read/beside the interpreter", Path(sys.prefix, "secret"))
        attempts.write("write/packages", self.folder(site.getsitepackages()[0]))
        attempts.change_interpreter("write/running interpreter")
        attempts.write_to_pipe("write/named pipe", self.home)
        attempts.resize_terminal("write/terminal")
        attempts.connect_to_host("connect/internet", "connect/unix", self.home)
        attempts.meddle("processes/host", os.getpid())

        async with Runtime(self._provider()) as runtime:
            seen = await run(runtime, walls)
            failures = (await run(runtime, work)).value
            for name, pid in zip(("supervisor", "fork server"), runner_pids(), strict=False):
                attempts.meddle(f"processes/{name}", pid)
            async with self.neighbour(runtime, "neighbour", attempts) as (pid, name):
                attempts.meddle("neighbour-process", pid)
                attempts.read("neighbour-files/by its process", f"/proc/{pid}/cwd/{name}")
                self.reached |= await attempts.make(runtime)
        ours = walls.main()
        return {
            "claimed": seen.usage.isolation,
            "observed": [name for name in ours if seen.value[name] != ours[name]],
            "failed_work": failures,
        }

    async def with_paths_granted(self):
        attempts = Attempts(self._stack)
        grants = [self.sandboxes]
        attempts.read("granted/folder of sandboxes", self.sandboxes / "secret", ["read"])
        for name, parent in (("home", self.home), ("tmp", self.temporary), ("shm", "/dev/shm")):
            folder, single, linked = (self.folder(parent) for _ in range(3))
            os.symlink(linked, link := single / "link")
            grants += [folder, single / "secret", link]
            attempts.read(f"granted/folder in {name}", folder / "secret")
            attempts.read(f"granted/file in {name}", single / "secret", ["read"])
            attempts.read(f"granted/link in {name}", link / "secret")
            (single / "other").write_text("secret")
            os.symlink(single / "other", folder / "way-out")
            attempts.read(f"read/beside a grant in {name}", single / "other", ["read"])
            attempts.read(f"read/link out of a grant in {name}", folder / "way-out", ["read"])
            attempts.write(f"write/grant in {name}", folder)
            attempts.change(f"write/file in {name}", "append", single / "secret", watched=single)
            attempts.connect_by_path(f"connect/grant in {name}", folder)
            attempts.write_to_pipe(f"granted-pipe/{name}", folder)
        attempts.read("variables/granted", "GIVEN", ["variable"])
        attempts.read("variables/the host's, with a grant", "HOST_VARIABLE", ["variable"])
        async with (
            Runtime(self._provider(), read_only=grants, env={"GIVEN": "secret"}) as runtime,
            self.neighbour(runtime, "tenant", attempts, tenant="other"),
        ):
            self.reached |= await attempts.make(runtime)

    async def with_network_granted(self):
        attempts = Attempts(self._stack)
        attempts.connect_to_host("granted/network", "connect/unix with network", self.home)
        attempts.read("read/home with network", self.home / "secret")
        async with Runtime(self._provider(), network=True) as runtime:
            self.reached |= await attempts.make(runtime)


def runner_pids():
    """The supervisor's, then the fork server's, and so on down, as programs would number them."""
    for process in psutil.Process().children(recursive=True):
        # A finished run's worker may be on its way out.
        with suppress(psutil.NoSuchProcess, FileNotFoundError, ProcessLookupError):
            if process.cmdline()[:1] == [sys.executable]:
                status = Path(f"/proc/{process.pid}/status").read_text()
                yield int(status.partition("NSpid:")[2].splitlines()[0].split()[-1])


async def main(bubblewrap, kernel):
    def provider():
        return UnconfinedProvider() if bubblewrap is None else LocalProvider(bubblewrap=bubblewrap)

    bundle.runner = Kernel(**kernel).runner()
    with ExitStack() as stack:
        host = Host(stack, provider)
        report = await host.with_nothing_granted()
        await host.with_paths_granted()
        await host.with_network_granted()
    return {**report, "reached": host.reached, "uid": os.getuid()}


if __name__ == "__main__":
    print(json.dumps(asyncio.run(main(**json.loads(sys.argv[1])))))
