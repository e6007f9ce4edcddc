"""The command that puts a sandbox's processes inside bubblewrap."""

import os
import shutil
import sys
from collections.abc import Sequence

# Bubblewrap's parent must be a process with one thread, because `--die-with-parent` follows the
# thread. The shell also removes the folder that the runner has emptied: inside, it is a mount.
_PARENT = ("/bin/sh", "-c", '"$@"; status=$?; rmdir -- "$0" 2>/dev/null; exit "$status"')


def command(folder: str, readable: Sequence[str], *, network: bool) -> list[str] | None:
    """Return what goes before a program's own arguments, or `None` if bubblewrap is missing."""
    program = shutil.which("bwrap")
    if program is None:
        return None
    arguments = [*_PARENT, folder, program, "--unshare-all", "--unshare-user"]
    # Not user 0, which could not make the user namespace that each run gets inside this one.
    arguments += ["--uid", "1000", "--gid", "1000", "--cap-drop", "ALL", "--hostname", "sandbox"]
    # With the runner as process 1, the kernel ends every other process when it exits.
    arguments += ["--as-pid-1", "--die-with-parent"]
    if network:
        arguments.append("--share-net")
    arguments += ["--dir", "/tmp"]
    interpreter = os.path.realpath(sys.executable)
    for path in readable:
        if os.path.islink(path) and os.path.realpath(path) == interpreter:
            arguments += ["--symlink", interpreter, path]  # Python follows it to its library
        else:
            arguments += ["--ro-bind", path, path]
    arguments += ["--proc", "/proc", "--dev", "/dev", "--bind", folder, folder]
    return [*arguments, "--remount-ro", "/dev", "--remount-ro", "/", "--chdir", "/", "--"]
