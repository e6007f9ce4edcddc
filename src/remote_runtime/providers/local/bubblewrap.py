"""The command that puts a sandbox's processes inside bubblewrap."""

import os
import shutil
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from remote_runtime.providers.seam import NAME_PREFIX

# Bubblewrap's parent must be a process with one thread, because `--die-with-parent` follows the
# thread. The shell also removes the folder and the cgroup that the runner has emptied, since
# inside they are mounts. While the folder is in use, as it is after a probe, both stay.
_SCRIPT = (
    'cgroup=$1; shift; "$@"; status=$?; { rmdir -- "$0" && rmdir -- "$cgroup"; } 2>/dev/null; '
    'exit "$status"'
)

MADE_UP_FILES = ("passwd", "group", "hosts")
"""Files in the sandbox's folder that are shown in /etc. The runner fills them."""


def command(
    folder: str, readable: Sequence[str], *, network: bool, cgroup: str | None = None
) -> list[str] | None:
    """Return what goes before a program's own arguments, or `None` if bubblewrap is missing."""
    program = shutil.which("bwrap")
    if program is None:
        return None
    arguments = ["/bin/sh", "-c", _SCRIPT, folder, cgroup or "", program, "--unshare-user"]
    arguments += ["--unshare-ipc", "--unshare-pid", "--unshare-uts"]
    if cgroup is None:  # a worker could not move to a cgroup outside its namespace
        arguments.append("--unshare-cgroup-try")
    # Not user 0, which could not make the user namespace that each run gets inside this one.
    arguments += ["--uid", "1000", "--gid", "1000", "--cap-drop", "ALL", "--hostname", "sandbox"]
    # With the runner as process 1, the kernel ends every other process when it exits.
    arguments += ["--as-pid-1", "--die-with-parent"]
    if not network:
        arguments.append("--unshare-net")
    arguments += ["--dir", "/tmp"]
    for name in MADE_UP_FILES:  # before the grants, so that one of /etc covers them
        arguments += ["--ro-bind", os.path.join(folder, name), f"/etc/{name}"]
    in_memory = [path for path in readable if Path(path).is_relative_to("/dev/shm")]
    arguments += _show([path for path in readable if path not in in_memory])
    arguments += ["--proc", "/proc", "--dev", "/dev", *_show(in_memory)]

    # A path that holds this sandbox's folder holds those of other tenants too.
    shared = Path(folder).parent
    views = dict.fromkeys(
        str(path / shared.relative_to(real))
        for path in readable
        if shared.is_relative_to(real := os.path.realpath(path))
    )
    for view in views:
        arguments += _show_without_sandboxes(shared, view)
    arguments += ["--bind", folder, folder]
    if cgroup is not None:
        arguments += ["--bind", cgroup, cgroup]
    for path in [*views, "/dev", "/"]:
        arguments += ["--remount-ro", path]
    return [*arguments, "--chdir", "/", "--"]


def _show(paths: Sequence[str]) -> list[str]:
    interpreter = os.path.realpath(sys.executable)
    arguments = []
    for path in paths:
        if os.path.islink(path) and os.path.realpath(path) == interpreter:
            arguments += ["--symlink", interpreter, path]  # Python follows it to its library
        else:
            arguments += ["--ro-bind", path, path]
    return arguments


def _show_without_sandboxes(shared: Path, view: str) -> list[str]:
    arguments = ["--tmpfs", view]
    with suppress(PermissionError):  # a folder that cannot be listed is shown empty
        for entry in shared.iterdir():
            if entry.name.startswith(NAME_PREFIX):
                continue
            place = os.path.join(view, entry.name)
            try:
                arguments += ["--symlink", os.readlink(entry), place]
            except OSError:
                arguments += ["--ro-bind-try", str(entry), place]
    return arguments
