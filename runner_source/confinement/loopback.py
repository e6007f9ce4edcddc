"""A session's own loopback, on which it can listen and connect with no network granted."""

from __future__ import annotations

import fcntl
import os
import socket
import struct
from collections.abc import Sequence
from contextlib import suppress
from enum import Enum, auto

from runner_source import kernel_files, linux
from runner_source.policy import Policy

FAMILIES = (socket.AF_INET, socket.AF_INET6)

_CLONE_NEWNET = 0x40000000
_GET_FLAGS, _SET_FLAGS, _IS_UP = 0x8913, 0x8914, 1
_INTERFACE = struct.Struct("16sH22x")


class Loopback(Enum):
    GRANTED = auto()
    """Programs have the whole network, so a session needs nothing more than a run has."""
    OWN = auto()
    """Each session has a network namespace, which its interpreters share."""
    SHARED = auto()
    """The sandbox has no network but its loopback, and its sessions all use that."""
    CLOSED = auto()


def can_be_shared(policy: Policy) -> bool:
    """This is slow, since the kernel goes over the whole machine's table of connections."""
    # A provider that is given paths to show does not claim to block sockets, as one could be there.
    is_cut_off = policy.hides_host and (policy.blocks_network or bool(policy.read_only))
    return is_cut_off and _is_alone_and_silent()


def create() -> list[int]:
    """Call in a new user namespace. Return handles on that and on the new network's."""
    linux.call("unshare", _CLONE_NEWNET)
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SET_FLAGS, _INTERFACE.pack(b"lo", _IS_UP))
    return [os.open(f"/proc/self/ns/{name}", os.O_RDONLY) for name in ("user", "net")]


def join(namespaces: Sequence[int]) -> None:
    """Enter what `create` made, and close its handles."""
    for handle in namespaces:
        linux.call("setns", handle, 0)
        os.close(handle)


def send_sockets(reply: int, namespaces: Sequence[int]) -> None:
    """In a process of its own, make one socket of each family for the supervisor to connect.

    A socket belongs to the network in which it was made, wherever it is used afterwards.
    """
    join(namespaces)
    made = []
    for family in FAMILIES:
        with suppress(OSError):  # the kernel may have no IPv6
            made.append(socket.socket(family).detach())
    socket.send_fds(socket.socket(fileno=reply), [b"."], made)


def _is_alone_and_silent() -> bool:
    """Whether there is no other interface, and no daemon of the provider's is listening."""
    try:
        with socket.socket() as handle:
            for _, name in socket.if_nameindex():
                answer = fcntl.ioctl(handle, _GET_FLAGS, _INTERFACE.pack(name.encode(), 0))
                if bool(_INTERFACE.unpack(answer)[1] & _IS_UP) != (name == "lo"):
                    return False
    except OSError:
        return False
    tables = [kernel_files.read(f"/proc/net/{name}") for name in ("tcp", "tcp6", "udp", "udp6")]
    return bool(tables[0]) and all(len(table.splitlines()) <= 1 for table in tables)
