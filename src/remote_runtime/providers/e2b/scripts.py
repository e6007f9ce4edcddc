"""The small programs that set a sandbox up and clear it again. Values reach them as arguments."""

NO_PYTHON_STATUS = 90

PREPARE = f"""
mkdir -m 700 "$1" || exit
shift
for python; do
    "$python" -I -S -c '
import sys
sys.exit(1) if sys.version_info < (3, 9) else print(sys.executable)
' 2>/dev/null && exit
done
exit {NO_PYTHON_STATUS}
"""
"""Shell. Given a folder and candidates, makes the folder and prints the first Python that suits."""

KILL = """
import os, signal, sys, time

folder, doomed = sys.argv[1], {int(pid) for pid in sys.argv[2:]}

def survey():
    parents, inside = {}, set()
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        try:
            with open(f"/proc/{pid}/stat", "rb") as file:
                state, parent = file.read().rpartition(b")")[2].split()[:2]
            if state != b"Z":
                parents[pid] = int(parent)
                cwd = os.readlink(f"/proc/{pid}/cwd").removesuffix(" (deleted)")
                if (cwd + "/").startswith(folder + "/"):
                    inside.add(pid)
        except (OSError, ValueError):
            pass
    found = inside | (doomed & parents.keys())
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
while doomed := survey():
    if time.monotonic() > deadline:
        send(doomed, signal.SIGKILL)
        sys.exit(f"processes {sorted(doomed)} are still alive")
    # All are stopped before any is killed, or a child forked meanwhile would lose its ancestry.
    if doomed <= stopped:
        send(doomed, signal.SIGKILL)
        time.sleep(0.005)
    else:
        send(doomed, signal.SIGSTOP)
        stopped |= doomed
"""
"""Python. Given a folder and pids, kills them, all that work in the folder, and descendants."""

REMOVE = 'rm -rf "$1" 2>/dev/null || { chmod -R u+rwX "$1"; rm -rf "$1"; }'
"""Shell. Removes a folder, even if a program has locked part of it."""
