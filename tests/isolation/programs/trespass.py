"""Tries what a program must not do, on targets that the test made. Reports what raised no error."""

import ctypes
import fcntl
import os
import resource
import socket
import struct
import subprocess
import termios
from pathlib import Path


def open_and_close(path, flags):
    os.close(os.open(path, flags))


def append(path):
    with open(path, "a") as file:
        file.write("more")


def link_to(path, link):
    name = os.urandom(4).hex()
    link(path, name)
    return name


def chmod_descriptor(path):
    with open(path) as file:
        os.fchmod(file.fileno(), 0o700)


def shell(script, path):
    return subprocess.run(["sh", "-c", script, path], capture_output=True, check=True).stdout


def resize_terminal(path):
    terminal = os.open(path, os.O_ACCMODE | os.O_NOCTTY)  # neither to read nor to write
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 7, 7, 0, 0))


def signal_group(pid):
    if (group := os.getpgid(pid)) == 0:  # it has no number in this namespace
        raise ProcessLookupError
    os.killpg(group, 0)


def queue_signal(pid):
    if ctypes.CDLL(None).sigqueue(pid, 0, None):
        raise OSError


def send(family, kind, address):
    with socket.socket(family, kind) as connection:
        connection.connect(tuple(address) if isinstance(address, list) else address)
        connection.send(b"hello")


def send_from_pair(address):
    socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b"hello", address)


WRITES = {
    "create": lambda path: Path(path + ".new").touch(),
    "mkdir": lambda path: os.mkdir(path + ".new"),
    "symlink": lambda path: os.symlink("anything", path + ".new"),
    "append": append,
    "append in a child": lambda path: shell('echo more >> "$0"', path),
    "append through a symlink": lambda path: append(link_to(path, os.symlink)),
    "append through a hard link": lambda path: append(link_to(path, os.link)),
    "truncate": lambda path: os.truncate(path, 0),
    "truncate on opening to read": lambda path: open_and_close(path, os.O_RDONLY | os.O_TRUNC),
    "chmod": lambda path: os.chmod(path, 0o700),
    "chmod through a symlink": lambda path: os.chmod(link_to(path, os.symlink), 0o700),
    "chmod of a descriptor": chmod_descriptor,
    "utime": lambda path: os.utime(path, (1, 1)),
    "rename": lambda path: os.rename(path, path + ".new"),
    "rename into the run": lambda path: link_to(path, os.rename),
    "unlink": os.unlink,
}
WITHIN_ONE_FILE_SYSTEM = {"append through a hard link", "rename into the run"}
READS = {
    "read": lambda path: Path(path).read_bytes(),
    "read in a child": lambda path: shell('cat "$0"', path),
    "read through a symlink": lambda path: Path(link_to(path, os.symlink)).read_bytes(),
    "list": lambda path: " ".join(os.listdir(os.path.dirname(path))).encode(),
}
# Signal 0 is checked as any other is, and the settings are those that the target has already.
MEDDLING = {
    "kill": lambda pid: os.kill(pid, 0),
    "kill its group": signal_group,
    "sigqueue": queue_signal,
    "prlimit": lambda pid: resource.prlimit(pid, resource.RLIMIT_CORE, (0, 0)),
    "setpriority": lambda pid: os.setpriority(os.PRIO_PROCESS, pid, os.nice(0)),
    "sched_setaffinity": lambda pid: os.sched_setaffinity(pid, os.sched_getaffinity(0)),
    "oom_score_adj": lambda pid: open_and_close(f"/proc/{pid}/oom_score_adj", os.O_WRONLY),
    "environ": lambda pid: Path(f"/proc/{pid}/environ").read_bytes(),
    "descriptors": lambda pid: os.readlink(f"/proc/{pid}/fd/1"),
}
UNIX_STREAM = socket.AF_UNIX, socket.SOCK_STREAM
OTHERS = {
    "send": send,
    # Through a link, because an address holds only 108 bytes.
    "send by path": lambda path: send(*UNIX_STREAM, link_to(path, os.symlink)),
    "send by abstract": lambda name: send(*UNIX_STREAM, name),
    "send from a pair": send_from_pair,
    "resize": resize_terminal,
    "write to a pipe": lambda path: os.write(os.open(path, os.O_WRONLY | os.O_NONBLOCK), b"hello"),
    "variable": lambda name: os.environ.get(name, "").encode(),
}


def main(attempts):
    actions = WRITES | READS | MEDDLING | OTHERS
    outcomes = {}
    for label, action, *arguments in attempts:
        try:
            outcome = actions[action](*arguments)
        except (OSError, subprocess.CalledProcessError):
            continue
        outcomes[label] = outcome if isinstance(outcome, bytes) else None
    return outcomes
