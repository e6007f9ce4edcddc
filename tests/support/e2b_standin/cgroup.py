"""A memory cgroup for one sandbox's commands, made under the test process's own."""

import os
import signal
import time
from contextlib import suppress
from pathlib import Path

_ROOT = Path("/sys/fs/cgroup")


def can_limit_memory() -> bool:
    """Whether this process may make such a cgroup. Under cgroup v2, it seldom may."""
    try:
        MemoryCgroup(f"probe-{os.getpid()}", 2**30).remove()
    except OSError:
        return False
    return True


class MemoryCgroup:
    def __init__(self, name: str, ceiling_bytes: int) -> None:
        parent, is_v1 = _own_cgroup()
        if not (parent / "cgroup.procs").exists():
            raise FileNotFoundError(f"{parent} is not a cgroup")
        self.path = parent / f"e2b-standin-{name}"
        self.path.mkdir()
        try:
            self._set("memory.limit_in_bytes" if is_v1 else "memory.max", ceiling_bytes)
        except OSError:
            self.path.rmdir()
            raise
        # Swap would let commands pass the ceiling. Not every kernel accounts for it.
        with suppress(OSError):
            if is_v1:
                self._set("memory.memsw.limit_in_bytes", ceiling_bytes)
            else:
                self._set("memory.swap.max", 0)

    def wrap(self, argv: list[str]) -> list[str]:
        """Return a command that joins the cgroup and then becomes `argv`."""
        return ["/bin/sh", "-c", 'echo $$ >"$0" && exec "$@"', f"{self.path}/cgroup.procs", *argv]

    def remove(self) -> None:
        deadline = time.monotonic() + 10
        while True:
            for pid in (self.path / "cgroup.procs").read_text().split():
                with suppress(ProcessLookupError):
                    os.kill(int(pid), signal.SIGKILL)
            try:
                return self.path.rmdir()
            except OSError:  # It is busy until its last process has finished exiting.
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.005)

    def _set(self, name: str, value: int) -> None:
        with open(self.path / name, "r+") as file:
            file.write(str(value))


def _own_cgroup() -> tuple[Path, bool]:
    """Return the folder of this process's memory cgroup, and whether it is of version 1."""
    unified = ""
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if "memory" in controllers.split(","):
            return _ROOT / "memory" / path.lstrip("/"), True
        if not controllers:
            unified = path.lstrip("/")
    return _ROOT / unified, False
