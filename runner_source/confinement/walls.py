"""Which walls this sandbox can put around a run, whether they suffice, and putting them up."""

from __future__ import annotations

import os
import signal
import struct
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from runner_source import folders, kernel_files, linux
from runner_source.confinement import landlock, loopback, mounts, seccomp, users
from runner_source.confinement.cgroup import Cgroup
from runner_source.confinement.loopback import Loopback
from runner_source.confinement.seccomp import Filter
from runner_source.policy import Policy
from runner_source.redirect import library as redirect

_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom")
_OWN_PART_OF_PROC = ("/proc/self", "/proc/cpuinfo", "/proc/meminfo", "/proc/stat")
_CAPABILITY_VERSION, _CAP_DAC_READ_SEARCH = 0x20080522, 1 << 2
_REMEDIES = (
    "Install bubblewrap, use a Linux kernel with Landlock (5.13 or later), use a container with "
    'the "docker" or "podman" provider, use the "e2b" provider, or, for code that you trust, ask '
    'for no isolation by name with the "unconfined" provider'
)


class IsolationError(Exception):
    """A program could not be kept from the host."""


class Walls(NamedTuple):
    policy: Policy
    readable: list[str]
    covered: list[str]
    """Those of `readable` that a run's own mounts would hide."""
    adopts_orphans: bool = False
    private_mounts: bool = False
    landlock_abi: int = 0
    seccomp: bool = False
    has_listener: bool = True
    """Whether seccomp can refer a call to the supervisor. Under gVisor it cannot."""
    owns_devices: bool = False
    """Whether it could change the modes of devices. Behind bubblewrap, those are the host's own."""
    runner_ids: tuple[int, ...] = ()
    """The runner's own processes and groups."""
    redirect_exceptions: str | None = None
    """Set if a run's /tmp is redirected to its folder."""
    has_cgroups: bool = False
    scaffolding_bytes: int = 0
    """What the mount points in a run's folder count for. They are not the program's."""
    substitutes: tuple[mounts.Substitute, ...] = ()
    loopback: Loopback = Loopback.GRANTED

    @property
    def names(self) -> list[str]:
        built = {
            "unconfined": self.policy.unconfined,
            "cgroup": self.has_cgroups,
            "mount-namespace": self.private_mounts,
            "landlock": self.landlock_abi,
            "seccomp": self.seccomp and not self.skips_vetting,
            "partial-seccomp": self.skips_vetting,
        }
        return [name for name, present in built.items() if present]

    @property
    def skips_vetting(self) -> bool:
        """Whether calls that the supervisor cannot vet go ahead, and are not refused.

        Ordinary programs need them. Behind an outer wall, they can reach only this sandbox.
        """
        is_walled = self.policy.hides_host and (self.private_mounts or not self.owns_devices)
        return self.seccomp and not self.has_listener and is_walled

    @property
    def has_own_tmp(self) -> bool:
        return self.private_mounts or self.redirect_exceptions is not None

    def guarding(self, *runner_ids: int) -> Walls:
        """An id is 0 if it lies outside the sandbox, and to a call 0 means the caller itself."""
        return (
            self._replace(runner_ids=tuple(filter(None, runner_ids)))
            if self.skips_vetting
            else self
        )

    def adopt_orphans(self) -> None:
        """Keep this process's descendants beneath it, even those that fork twice to get away."""
        if self.adopts_orphans:
            linux.prctl(linux.PR_SET_CHILD_SUBREAPER, 1)

    def cgroup_of(self, worker_number: int) -> Cgroup | None:
        path = self.policy.cgroup
        return Cgroup(path, worker_number) if path and self.has_cgroups else None

    def enclose(
        self, run_folder: str, namespaces: list[int] | None, packages: str | None = None
    ) -> tuple[str, list[int]]:
        """Confine this process. Return its folder as it now sees it, and what `READY` carries.

        `namespaces` is `None` for a run. For a session it has its network's, if it has one yet.
        """
        if self.policy.unconfined:
            return run_folder, []
        made: list[int] = []
        with suppress(OSError):
            linux.prctl(linux.PR_SET_DUMPABLE, 1)  # so that the supervisor can look inside
            kernel_files.write("/proc/self/oom_score_adj", b"1000")
        if self.private_mounts:
            loopback.join(namespaces) if namespaces else mounts.become_own_user()
            if namespaces == [] and self.loopback is Loopback.OWN:
                made = loopback.create()
            mounts.enter(run_folder, self.covered, self.substitutes, packages)
            run_folder = mounts.TEMPORARY
        if self.names:
            linux.prctl(linux.PR_SET_NO_NEW_PRIVS, 1)
            self._drop_capabilities()
            linux.prctl(linux.PR_SET_PDEATHSIG, signal.SIGKILL)
        if self.landlock_abi:
            whole = self.private_mounts and self.policy.hides_host
            landlock.restrict(
                self.landlock_abi,
                readable=["/"] if whole else [*self._readable_parts(), *filter(None, [packages])],
                writable=[run_folder, *_DEVICES],
            )
        listener = seccomp.install(self.filter(namespaces is not None)) if self.seccomp else None
        return run_folder, made if listener is None else [listener, *made]

    def has_loopback(self, is_for_session: bool) -> bool:
        return is_for_session and self.loopback in (Loopback.OWN, Loopback.SHARED)

    def filter(self, is_for_session: bool = False) -> Filter:
        is_closed = self.loopback is Loopback.CLOSED
        return seccomp.build(
            network=self.policy.network or (is_for_session and not is_closed),
            reports_sockets=is_for_session and is_closed,
            relays=self.policy.relays,
            unix_sockets=self.landlock_abi >= landlock.VERSION_WITH_UNIX_SOCKETS
            or self.policy.blocks_network
            or self.policy.readable is None,
            read_only_mounts=self.private_mounts,
            hides_host=self.policy.hides_host,
            abi=self.landlock_abi,
            unvetted_except=self.runner_ids if self.skips_vetting else None,
        )

    def _readable_parts(self) -> list[str]:
        # A rule holds for a file and not for its path, so these never open the system's own.
        made_up = [file.path for file in self.substitutes if file.is_in_place()]
        return [*self.readable, *_OWN_PART_OF_PROC, *made_up, redirect.path_in(self.policy.folder)]

    def _drop_capabilities(self) -> None:
        # Root's interpreter may be in another user's home. Landlock bounds what this can read.
        header = struct.pack("Ii", _CAPABILITY_VERSION, 0)
        if self.landlock_abi and not self.private_mounts:
            with suppress(PermissionError):
                kept = _CAP_DAC_READ_SEARCH
                linux.call("capset", header, struct.pack("6I", kept, kept, 0, 0, 0, 0))
                return
        linux.call("capset", header, bytes(24))


def survey(policy: Policy) -> Walls:
    """Find the strongest walls that really work here. Raise `IsolationError` if they fall short."""
    if policy.unconfined and policy.relays:
        raise IsolationError("the unconfined provider cannot hold to a network allow-list")
    if policy.unconfined:
        return Walls(policy, [], [])
    readable = _readable_paths(policy)
    walls = Walls(
        policy,
        readable,
        mounts.covered(readable),
        substitutes=users.make_up(policy),
        owns_devices=os.stat(os.devnull).st_uid == os.geteuid(),
        loopback=Loopback.GRANTED if policy.network else Loopback.CLOSED,
    )
    with suppress(OSError):
        linux.prctl(linux.PR_SET_CHILD_SUBREAPER, 1)
        walls = walls._replace(adopts_orphans=True)
        # Keeps programs out of this process's memory and descriptors, and the fork server's.
        linux.prctl(linux.PR_SET_DUMPABLE, 0)

    strongest = walls._replace(private_mounts=True, landlock_abi=landlock.version(), seccomp=True)
    strongest = _with_own_loopback(strongest)
    additions: list[Callable[[Walls], Walls]] = [
        lambda walls: walls._replace(landlock_abi=strongest.landlock_abi),
        lambda walls: walls._replace(seccomp=True),
        lambda walls: walls._replace(private_mounts=True),
        _with_own_loopback,
    ]
    if proven := _try(strongest):
        walls = proven
    else:
        for add in additions:
            if (stronger := add(walls)) != walls:
                walls = _try(stronger) or walls

    if walls.loopback is Loopback.CLOSED and loopback.can_be_shared(policy):
        walls = walls._replace(loopback=Loopback.SHARED)
    if walls.seccomp:
        walls = walls._replace(has_listener=_has_listener(walls))
    if not walls.private_mounts and redirect.is_loaded():
        in_view = [policy.folder, *readable, sys.executable]
        walls = walls._replace(redirect_exceptions=redirect.exceptions_for(in_view))

    missing = []
    if not (policy.hides_host or walls.landlock_abi):
        missing.append("Landlock")
    if not (walls.seccomp or (policy.hides_host and (policy.blocks_network or policy.network))):
        missing.append("seccomp")
    if missing:
        raise IsolationError(
            f"isolation is not available: this system offers no {' and no '.join(missing)}, and "
            f"nothing else here keeps a program from the host's files and network. {_REMEDIES}"
        )
    if policy.relays and not (
        walls.seccomp and walls.has_listener and seccomp.can_give_descriptors()
    ):
        raise IsolationError(
            "a network allow-list cannot be kept here: each run's connections are kept to itself "
            "by answering its system calls, which needs seccomp's listener and Linux 5.14. Use "
            "another provider or kernel, give the program host functions instead, or set "
            "network to true or false"
        )
    # Without these, a program could write to its cgroup, or mount it afresh and do so there.
    if policy.cgroup and walls.seccomp and (walls.landlock_abi or walls.private_mounts):
        walls = walls._replace(has_cgroups=_can_enter(Cgroup(policy.cgroup, 0)))
    return walls


def _with_own_loopback(walls: Walls) -> Walls:
    is_wanted = walls.private_mounts and walls.loopback is not Loopback.GRANTED
    return walls._replace(loopback=Loopback.OWN) if is_wanted else walls


def _has_listener(walls: Walls) -> bool:
    built = walls.filter()  # here, so that the fork server inherits it

    def attempt() -> None:
        linux.prctl(linux.PR_SET_NO_NEW_PRIVS, 1)
        if seccomp.install(built) is None:
            raise OSError

    return linux.works_in_a_fork(attempt)


def _can_enter(cgroup: Cgroup) -> bool:
    works = linux.works_in_a_fork(cgroup.enter)
    cgroup.remove()
    return works


def _try(walls: Walls) -> Walls | None:
    """Put the walls up in a throwaway process, and see that Python could still work there."""
    run_folder = tempfile.mkdtemp(dir=walls.policy.folder)
    needed = [sys.executable, os.path.dirname(os.__file__), *walls.policy.read_only]
    needed = [path for path in needed if os.path.exists(path)]

    def attempt() -> None:
        own_folder, _ = walls.enclose(run_folder, [])
        for path in [own_folder, *needed]:
            os.stat(path)

    works = linux.works_in_a_fork(attempt)
    scaffolding_bytes = folders.remove(run_folder)
    return walls._replace(scaffolding_bytes=scaffolding_bytes) if works else None


def _readable_paths(policy: Policy) -> list[str]:
    if policy.readable is None:
        # The interpreter is named in case it is under /tmp, which a run's own folder covers.
        paths = [sys.prefix, sys.base_prefix]
        paths += [f"/{name}" for name in os.listdir("/") if name not in ("dev", "tmp")]
    else:
        paths = [*policy.readable, "/proc"] if policy.hides_host else policy.readable
    return [part for path in [*paths, *policy.read_only] for part in _around(path, policy.folder)]


def _around(path: str, sandbox_folder: str) -> list[str]:
    """Split a folder that holds ours, or /tmp, into parts that leave out every run's files."""
    real = os.path.realpath(path)
    if not any(mounts.is_within(inner, real) for inner in (sandbox_folder, *mounts.OWN_FOLDERS)):
        return [path]
    if real == sandbox_folder:
        return []
    with os.scandir(path) as entries:
        return [
            part
            for entry in entries
            if not entry.name.startswith("remote-runtime-") and not entry.is_symlink()
            for part in _around(entry.path, sandbox_folder)
        ]
