"""Decides, in the supervisor, the system calls that a run's filter refers to it.

A call aimed at a process goes ahead if that process is the run's own. A call that changes a
file's mode or times, which Landlock does not govern, is made here on the run's behalf if the file
is in its folder: letting the call go ahead would let the run swap the path after the check. A
call that takes memory or disk out of sight always succeeds, once an observer has been told.
"""

from __future__ import annotations

import errno
import os
import select
import struct
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Protocol

from runner_source import linux
from runner_source.confinement import mounts, seccomp
from runner_source.confinement.referral import Referral, as_int
from runner_source.linux import AT_FDCWD
from runner_source.processes import Process

_AT_SYMLINK_NOFOLLOW = 0x100
_PATH_BYTES = 4096
_RESOLVE_IN_ROOT, _RESOLVE_TRIES = 0x10, 16
_MFD_CLOEXEC, _MFD_NAME_BYTES = 1, 250


class AllocationObserver(Protocol):
    def note_shared_map(self, link: str | None, length_bytes: int) -> None: ...
    def note_memory_file(self, descriptor: int | None) -> None: ...
    def note_allocation(self, length_bytes: int) -> None: ...


class Broker:
    def __init__(
        self,
        listener: int,
        own_processes: Callable[[], list[Process]],
        folder: str,
        observer: AllocationObserver,
        relay: Callable[[str, Referral], None] | None,
    ) -> None:
        self._relay = relay
        self._observer = observer
        self.listener = listener
        self.has_refused_socket = False
        self._own_processes = own_processes
        self._folder = folder
        self._numbers = seccomp.numbers()
        self._names = {number: name for name, number in self._numbers.items()}
        self._poll = select.poll()
        self._poll.register(listener, select.POLLIN)

    def answer(self) -> bool:
        """Answer one waiting call. Return false once no process is left that could make one."""
        events = sum(event for _, event in self._poll.poll(0))
        if not events & select.POLLIN:
            return not events
        with suppress(OSError):  # the caller was interrupted, or killed
            call = Referral(self.listener)
            try:
                self._decide(self._names[call.number], call)
            except (OSError, OverflowError) as refusal:
                call.answer(getattr(refusal, "errno", None) or errno.EFAULT)
        return True

    def _decide(self, name: str, call: Referral) -> None:
        if self._relay is not None and name in seccomp.RELAYED:
            self._relay(name, call)
        elif name == "socket":
            self.has_refused_socket = True
            call.answer(errno.EPERM)
        elif name in seccomp.METADATA:
            self._change_metadata(call.caller, name, call.arguments)
            call.answer()
        elif name not in seccomp.NOTED:
            self._check_target(name, [as_int(argument) for argument in call.arguments])
            call.go_ahead()
        elif not (name == "memfd_create" and self._make_memory_file(call)):
            self._note(call.caller, name, call.arguments)
            call.go_ahead()

    def _note(self, caller: int, name: str, arguments: list[int]) -> None:
        if name == "mmap":
            _, length_bytes, _, flags, descriptor, _ = arguments
            is_anonymous = flags & seccomp.MAP_ANONYMOUS
            link = None if is_anonymous else f"/proc/{caller}/fd/{as_int(descriptor)}"
            self._observer.note_shared_map(link, max(0, length_bytes))
        elif name == "fallocate":
            self._observer.note_allocation(max(0, arguments[3]))
        else:
            self._observer.note_memory_file(None)

    def _make_memory_file(self, call: Referral) -> bool:
        """Make it here and hand it over, which is the only way to see it before it can be hidden.

        Return false if that fails, as it does before Linux 5.14. The caller then makes its own.
        """
        name_address, flags = call.arguments[0], as_int(call.arguments[1])
        try:
            with ExitStack() as opened, call.memory() as memory:
                name = os.pread(memory, _MFD_NAME_BYTES, name_address).partition(b"\0")[0]
                file = _close_with(
                    opened, linux.call("syscall", self._numbers["memfd_create"], name, flags)
                )
                call.answer_with(file, closes_on_exec=bool(flags & _MFD_CLOEXEC))
                self._observer.note_memory_file(file)
        except (OSError, OverflowError):
            return False
        return True

    def _check_target(self, name: str, arguments: list[int]) -> None:
        target = arguments[0]
        if name == "setpriority":
            target = arguments[1] if arguments[0] == os.PRIO_PROCESS else -1
        if target == 0:  # the caller, or its process group
            return
        for process in self._own_processes():
            if process.group == -target or os.path.exists(f"/proc/{process.pid}/task/{target}"):
                return
        if target != -1:
            os.kill(target, 0)  # so that one that has gone is reported as gone
        raise PermissionError(errno.EPERM, "not this run's process")

    def _change_metadata(self, caller: int, name: str, arguments: list[int]) -> None:
        if name in ("fchmod", "fchown"):
            arguments.insert(1, 0)
        elif not name.endswith("at"):
            arguments.insert(0, AT_FDCWD)
        base, path_address, *rest = arguments
        flags = {"fchownat": rest[2], "utimensat": rest[1], "lchown": _AT_SYMLINK_NOFOLLOW}
        with ExitStack() as opened:
            memory = _close_with(opened, os.open(f"/proc/{caller}/mem", os.O_RDONLY))
            given = os.pread(memory, _PATH_BYTES, path_address) if path_address else b""
            path = os.fsdecode(given.partition(b"\0")[0])
            follow = not (path_address and flags.get(name, 0) & _AT_SYMLINK_NOFOLLOW)
            how = os.O_PATH | (0 if follow else os.O_NOFOLLOW)
            handle = self._open_own(opened, caller, as_int(base), path, how)
            target = f"/proc/self/fd/{handle}"

            if "chmod" in name:
                os.chmod(target, rest[0] & 0o1777)
            elif "chown" in name:
                user, group = as_int(rest[0]), as_int(rest[1])
                if user not in (-1, os.geteuid()) or group not in (-1, os.getegid()):
                    raise PermissionError(errno.EPERM, "a run cannot give files away")
            else:
                times = _read_times(memory, name, rest[0]) if rest[0] else None
                number = self._numbers["utimensat"]
                linux.call("syscall", number, AT_FDCWD, target.encode(), times, 0)

    def _open_own(self, opened: ExitStack, caller: int, base: int, path: str, flags: int) -> int:
        """Open what the caller means by `path`, if that is in the run's folder."""
        start = f"/proc/{caller}/cwd" if base == AT_FDCWD else f"/proc/{caller}/fd/{base}"
        own_mounts = [
            _mount_of(_close_with(opened, os.open(place, os.O_PATH)))
            for place in (f"/proc/{caller}/root{folder}" for folder in mounts.OWN_FOLDERS)
            if os.path.exists(place) and os.path.samefile(place, self._folder)
        ]
        if own_mounts and path and not path.startswith("/proc/self/"):
            root = _close_with(opened, os.open(f"/proc/{caller}/root", os.O_PATH))
            whole = path if os.path.isabs(path) else f"{os.readlink(start)}/{path}"
            handle = self._open_in(root, whole, flags)
        else:
            handle = os.open(_as_seen_by(caller, start, path), flags)
        _close_with(opened, handle)
        if own_mounts:
            is_own = _mount_of(handle) in own_mounts
        else:
            is_own = mounts.is_within(os.readlink(f"/proc/self/fd/{handle}"), self._folder)
        if not is_own:
            raise PermissionError(errno.EPERM, "outside this run's folder")
        return handle

    def _open_in(self, root: int, path: str, flags: int) -> int:
        """Resolve `path`, and the links along it, among the mounts of a run that has its own."""
        how = struct.pack("QQQ", flags | os.O_CLOEXEC, 0, _RESOLVE_IN_ROOT)
        arguments = (self._numbers["openat2"], root, os.fsencode(path), how, len(how))
        for _ in range(_RESOLVE_TRIES):
            with suppress(BlockingIOError):  # a rename, anywhere, made a ".." uncertain
                return linux.call("syscall", *arguments)
        return linux.call("syscall", *arguments)


def _close_with(opened: ExitStack, descriptor: int) -> int:
    opened.callback(os.close, descriptor)
    return descriptor


def _mount_of(descriptor: int) -> bytes:
    with open(f"/proc/self/fdinfo/{descriptor}", "rb", buffering=0) as file:
        return file.read().partition(b"mnt_id:")[2].split()[0]


def _as_seen_by(caller: int, start: str, path: str) -> str:
    if path.startswith("/proc/self/"):
        return f"/proc/{caller}/{path.removeprefix('/proc/self/')}"
    return os.path.join(start, path) if path else start


def _read_times(memory: int, name: str, address: int) -> bytes:
    """Give the times of any of the calls in the form that `utimensat` takes."""
    raw = os.pread(memory, 32, address).ljust(32, b"\0")
    if name == "utimensat":
        return raw
    first, second, third, fourth = struct.unpack("4q", raw)
    if name == "utime":
        return struct.pack("4q", first, 0, second, 0)
    return struct.pack("4q", first, second % 10**6 * 1000, third, fourth % 10**6 * 1000)
