"""One build's scratch folder and child processes. Everything here blocks, on a thread."""

import os
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from remote_runtime.packages.failures import PackageError
from remote_runtime.system.processes import running

_POLL_SECONDS = 0.01
_MEASURE_EVERY_SECONDS = 1
_MAX_OUTPUT_BYTES = 256 * 1024
_SPARE_BYTES = 256 * 1024**2  # for the indexes' own pages


class InterruptionError(Exception):
    """The caller stopped waiting. It says nothing about the packages, so it is never shared."""


class Deadline:
    def __init__(self, seconds: float) -> None:
        self._end = time.monotonic() + seconds
        self._cancelled = threading.Event()

    def cancel(self) -> None:
        self._cancelled.set()

    def check(self) -> None:
        if self._cancelled.is_set() or time.monotonic() >= self._end:
            raise InterruptionError

    def pause(self, seconds: float) -> None:
        self._cancelled.wait(seconds)
        self.check()


class Build:
    def __init__(self, folder: Path, deadline: Deadline, max_bytes: int) -> None:
        self.folder = folder
        self.root = folder / "root"
        """Where `python` and `node_modules` are made."""
        self.deadline = deadline
        self.max_bytes = max_bytes
        for path in (self.root / "python", self.root / "node_modules", folder / "tmp"):
            path.mkdir(parents=True)

    @property
    def cache_folder(self) -> str:
        """The folder of the whole cache, whose path is kept out of error messages."""
        return str(self.folder.parent.parent)

    def run(self, argv: Sequence[str], variables: Mapping[str, str]) -> tuple[int, str]:
        """Runs a command in `root`, and gives its exit status and what it printed."""
        variables = {**variables, "TMPDIR": str(self.folder / "tmp")}
        with open(self.folder / "output", "w+b") as output:
            with running(argv, self.root, variables, output) as command:
                self._wait_for(command)
            output.seek(0)
            printed = output.read(_MAX_OUTPUT_BYTES)
            if output.read(1):
                printed = printed.rpartition(b" ")[0]  # half a credential would not be recognised
        return command.returncode, printed.decode(errors="replace")

    def too_large(self) -> PackageError:
        return PackageError(
            f"the packages take more than the {self.max_bytes} bytes that the package cache may"
            " hold; ask for fewer, or the host must make the cache larger"
        )

    def _wait_for(self, command: subprocess.Popen[bytes]) -> None:
        measured_at = time.monotonic()
        while command.poll() is None:
            self.deadline.pause(_POLL_SECONDS)
            if time.monotonic() - measured_at > _MEASURE_EVERY_SECONDS:
                # Each file is there twice: as it was downloaded, and as it was installed.
                if size_of(self.folder) > 2 * self.max_bytes + _SPARE_BYTES:
                    raise self.too_large()
                measured_at = time.monotonic()


def size_of(folder: Path) -> int:
    """The bytes in a folder that another process may be changing."""
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):
                total += os.lstat(os.path.join(parent, name)).st_size
    return total
