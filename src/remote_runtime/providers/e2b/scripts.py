"""The small programs that set a sandbox up and clear it again. Values reach them as arguments."""

NO_PYTHON_STATUS = 90

LAUNCHER = rf"""
folder=$1
shift
is_ours() {{ [ -d "$folder" ] && [ -O "$folder" ] && [ ! -L "$folder" ]; }}
mkdir -m 700 "$folder" 2>/dev/null || if is_ours || {{ sleep 1; is_ours; }}
then chmod 700 "$folder"
else mkdir -m 700 "$folder"
fi || exit

find_python() {{
    for python; do
        "$python" -I -S -c '
import sys
sys.exit(1) if sys.version_info < (3, 9) else print(sys.executable)
' </dev/null 2>/dev/null && return
    done
    exit {NO_PYTHON_STATUS}
}}
find_python "$@"

read -r count || exit
set --
while [ $# -lt "$count" ]; do
    IFS= read -r line || exit
    argument=$(printf '%b.' "$line")
    set -- "$@" "${{argument%.}}"
done
cd "$folder" && exec "$@"
"""
"""Shell. Given a folder and candidates, makes the folder and prints the first Python that suits.

An upload may have made the folder first, and for a moment it is then the daemon's.

It then reads a command from stdin, and becomes it. `read` takes no byte past its line, so the rest
of stdin is the command's. The full stop guards an argument's last newlines, which `$(...)` strips.
"""

KILL = """
import os, signal, sys, time

folder, targets = os.path.join(*sys.argv[1:3]), {int(pid) for pid in sys.argv[3:]}

def is_inside(path):
    return (path + "/").startswith(folder + "/")

def uses_folder(pid):
    with open(f"/proc/{pid}/cmdline", "rb") as file:
        if any(map(is_inside, os.fsdecode(file.read()).split("\\0"))):
            return True
    return is_inside(os.readlink(f"/proc/{pid}/cwd").removesuffix(" (deleted)"))

def survey():
    parents, inside = {}, set()
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        try:
            with open(f"/proc/{pid}/stat", "rb") as file:
                state, parent = file.read().rpartition(b")")[2].split()[:2]
            if state != b"Z":
                parents[pid] = int(parent)
                if uses_folder(pid):
                    inside.add(pid)
        except (OSError, ValueError):
            pass
    found = inside | (targets & parents.keys())
    while children := {pid for pid in parents if parents[pid] in found} - found:
        found |= children
    return found

def send(pids, number):
    for pid in pids:
        try:
            os.kill(pid, number)
        except OSError:
            pass

deadline, stopped = time.monotonic() + 5, set()
while targets := survey():
    if time.monotonic() > deadline:
        send(targets, signal.SIGKILL)
        sys.exit(f"processes {sorted(targets)} are still alive")
    # All are stopped before any is killed, or a child forked meanwhile would lose its ancestry.
    if targets <= stopped:
        send(targets, signal.SIGKILL)
        time.sleep(0.005)
    else:
        send(targets, signal.SIGSTOP)
        stopped |= targets
"""
"""Python. Kills the given pids, all that use a folder, and their descendants.

A process uses the folder if it works there or has it in an argument, which finds the runner even
when the daemon has forgotten it. The folder comes in two parts, so that this script does not find
itself, or a copy that was started before a cut.
"""

REMOVE = 'rm -rf "$1" 2>/dev/null || { chmod -R u+rwX "$1"; rm -rf "$1"; }'
"""Shell. Removes a folder, even if a program has locked part of it."""
