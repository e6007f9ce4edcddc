"""What stands in for a sandbox's virtual machine: some processes and folders on this one."""

import os
import re
import secrets
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Literal

import psutil

from tests.support.e2b_standin.cgroup import MemoryCgroup
from tests.support.e2b_standin.wire import Exchange, Refusal


class Command:
    """A process that the daemon started."""

    def __init__(self, config: dict, process: subprocess.Popen, stream: Exchange) -> None:
        self.config = config
        self.process = process
        self.stream = stream
        self.sending = threading.Lock()
        self.writing = threading.Lock()
        self.ended = False
        self.is_forgotten = False

    @property
    def is_known(self) -> bool:
        """Whether the daemon would list it."""
        return not self.ended and not self.is_forgotten

    def write(self, data: bytes) -> None:
        with self.writing:
            try:
                if self.process.stdin is None:
                    raise ValueError("stdin is not enabled")
                self.process.stdin.write(data)
                self.process.stdin.flush()
            except (OSError, ValueError) as error:
                raise Refusal(500, f"error writing to stdin: {error}", "internal") from None

    def close_stdin(self) -> None:
        with self.writing, suppress(OSError):
            if self.process.stdin is not None:
                self.process.stdin.close()


class Machine:
    def __init__(
        self,
        request: dict,
        *,
        max_lifetime_seconds: float,
        memory_bytes: int | None,
        users_own: bool = False,
    ) -> None:
        self.id = "i" + secrets.token_hex(10)
        self.token = secrets.token_hex(16)
        self.request = request
        """The body of the request that created it."""
        self.metadata: dict[str, str] = request.get("metadata") or {}
        self.users_own = users_own
        self.started_at = time.time()
        """When it was created or last resumed. The plan's cap on its life counts from here."""
        self.max_lifetime_seconds = max_lifetime_seconds
        self.set_lifetime(request.get("timeout", 300))
        self.ending: str | None = None
        """`"killed"` or `"expired"`, once its processes and folders are gone."""
        self.running = True
        """True until it has been killed or has expired, even while it is paused."""
        self.state: Literal["running", "pausing", "paused"] = "running"
        self.cgroup = None if memory_bytes is None else MemoryCgroup(self.id, memory_bytes)
        self.commands: list[Command] = []
        self.exchanges: set[Exchange] = set()
        self.home = Path(tempfile.mkdtemp(prefix="e2b-standin-")).resolve()
        self.folders = [self.home]
        self._paused_processes: set[psutil.Process] = set()
        self._lock = threading.Lock()

    def set_lifetime(self, seconds: float) -> None:
        self.ends_at = min(time.time() + seconds, self.started_at + self.max_lifetime_seconds)

    def check_running(self) -> None:
        if not self.running or self.state != "running":
            raise Refusal(502, "The sandbox was not found")

    def start(self, config: dict, stdin: bool, stream: Exchange) -> Command:
        argv = [config["cmd"], *config.get("args", [])]
        if "-l" in argv[1:2]:
            argv[-1] = "echo Welcome from the login profile; " + argv[-1]
        variables = {
            "PATH": f"{Path(sys.executable).parent}:/usr/local/bin:/usr/bin:/bin",
            "HOME": str(self.home),
            "E2B_SANDBOX": "true",
        }
        with self._lock:
            self.check_running()
            # /tmp is this machine's own, so note what the command is about to make there.
            self.folders += [
                Path(argument)
                for argument in argv
                if re.fullmatch(r"/tmp/[a-z0-9-]+", argument) and not os.path.lexists(argument)
            ]
            try:
                process = subprocess.Popen(
                    self.cgroup.wrap(argv) if self.cgroup else argv,
                    env=variables | config.get("envs", {}),
                    cwd=config.get("cwd") or self.home,
                    stdin=subprocess.PIPE if stdin else subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.PIPE,
                    start_new_session=True,
                )
            except (OSError, ValueError) as error:
                raise Refusal(400, f"error starting process: {error}", "invalid_argument") from None
            self.commands.append(command := Command(config, process, stream))
        return command

    def command(self, pid: int) -> Command:
        for command in self.commands:
            if command.process.pid == pid and command.is_known:
                return command
        raise Refusal(404, f"process with pid {pid} not found", "not_found")

    def write_file(self, path: str, data: bytes) -> None:
        target = self.home / path
        with self._lock:
            self.check_running()
            if not self._holds(target.resolve()):
                raise Refusal(403, f"{path} is outside the stand-in's folders")
            try:
                target.parent.mkdir(parents=True, exist_ok=True)
                target.write_bytes(data)
                target.chmod(0o644)
            except OSError as error:
                raise Refusal(500, f"error writing file: {error}") from None

    def processes(self) -> set[psutil.Process]:
        """The live commands, whatever works in this machine's folders, and their descendants."""
        leaders = {command.process.pid for command in self.commands if not command.ended}
        found, children = set(), {}
        for pid in psutil.pids():
            with suppress(psutil.Error, OSError):
                process = psutil.Process(pid)
                if process.status() == psutil.STATUS_ZOMBIE or pid == os.getpid():
                    continue
                children.setdefault(process.ppid(), []).append(process)
                if os.getsid(pid) in leaders or self._holds(Path(process.cwd())):
                    found.add(process)
        unvisited = list(found)
        while unvisited:
            unvisited += (descendants := children.pop(unvisited.pop().pid, []))
            found.update(descendants)
        return found

    def pause(self, *, finished: bool) -> None:
        with self._lock:
            if self.state == "running":
                self.state = "pausing"
                self._cut_streams()
                self._paused_processes = self._freeze()
            if finished:
                self.state = "paused"

    def resume(self, lifetime_seconds: float) -> None:
        with self._lock:
            self.started_at = time.time()
            self.set_lifetime(lifetime_seconds)
            for process in self._paused_processes:
                with suppress(psutil.NoSuchProcess):
                    process.resume()
            self.state, self._paused_processes = "running", set()

    def restart_daemon(self, *, kill: bool) -> None:
        with self._lock:
            self._cut_streams()
            for command in self.commands:
                command.is_forgotten = True
            if kill:
                self._kill_everything()

    def stop(self, ending: str) -> None:
        """Pull the plug: streams break with no end event, and everything in it goes."""
        with self._lock:
            if not self.running:
                return
            self.running = False
            self._cut_streams()
            self._kill_everything()
            if self.cgroup is not None:
                self.cgroup.remove()
            for folder in filter(Path.exists, self.folders):
                subprocess.run(["chmod", "-R", "u+rwX", folder], check=False)
                shutil.rmtree(folder)
            self.ending = ending

    def _cut_streams(self) -> None:
        for exchange in list(self.exchanges):
            exchange.cut()

    def _freeze(self) -> set[psutil.Process]:
        """Stop every process, and return those that were not stopped already."""
        seen, stopped = set(), set()
        while fresh := self.processes() - seen:
            for process in fresh:
                with suppress(psutil.NoSuchProcess):
                    if process.status() != psutil.STATUS_STOPPED:
                        stopped.add(process)
                    process.suspend()
            seen |= fresh
        return stopped

    def _kill_everything(self) -> None:
        frozen = self._freeze() | self.processes()
        for process in frozen:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        for process in frozen:
            with suppress(psutil.NoSuchProcess):
                while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                    time.sleep(0.001)
        for command in self.commands:
            command.process.wait()

    def _holds(self, path: Path) -> bool:
        return any(path.is_relative_to(folder) for folder in self.folders)
