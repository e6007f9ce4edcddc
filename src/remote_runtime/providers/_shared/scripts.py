"""The small Python programs that run in a container. Values reach them as arguments."""


def arguments(script: str, *values: str) -> list[str]:
    return ["-I", "-S", "-c", script, *values]


WATCHDOG = """
import os, sys, time

folder, patience = sys.argv[1], float(sys.argv[2])

def parents():
    found = {}
    for pid in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open("/proc/%s/stat" % pid, "rb") as file:
                fields = file.read().rpartition(b")")[2].split()
            if pid != "1" and fields[0] != b"Z":
                found[int(pid), fields[19]] = int(fields[1])  # by its id and its start time
        except (OSError, IndexError):
            pass
    return found

def still_spawned(known):
    # A process that the engine started has no parent in here, which no program can imitate. Its
    # child is the runner, which is remembered because it may outlive a cut that ends its parent.
    now = parents()
    started = {pid for (pid, _), parent in now.items() if parent == 0}
    return {key for key, parent in now.items() if key in known or parent in {0, *started}}

os.makedirs(folder, 0o700, exist_ok=True)
last_visit, spawned = time.monotonic(), set()
while os.path.isdir(folder) and time.monotonic() - last_visit < patience:
    time.sleep(0.5)
    spawned = still_spawned(spawned)
    if spawned:
        last_visit = time.monotonic()
time.sleep(0.25)  # so that the runner's last output gets out
"""
"""The main process. Ends when the folder is gone, or nothing spawned has lived for some seconds."""

SURVEY = """
import os, re, sys

folder, grants = sys.argv[1], sys.argv[2:]
if sys.version_info < (3, 9):
    sys.exit("the image's Python is older than 3.9")
os.makedirs(folder, 0o700, exist_ok=True)
with open("/proc/self/mountinfo", "rb") as file:
    rows = [line.split(b" ")[4:6] for line in file]
# Not by `statvfs`, which under gVisor says that every mount is writable.
writable = [
    os.fsdecode(re.sub(rb"\\\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), point))
    for point, options in dict(rows).items()
    if b"ro" not in options.split(b",")
]
for grant in grants:
    if not os.access(grant, os.R_OK | os.X_OK * os.path.isdir(grant)):
        sys.exit("user %d may not read %s: open it to all users" % (os.getuid(), grant))
    # A read-only bind leaves the mounts beneath it writable, on all but the newest engines.
    for point in writable:
        if (point + "/").startswith(os.path.realpath(grant) + "/") and os.path.exists(point):
            sys.exit("the mount at %s would be writable: grant it by name as well" % point)
print(sys.executable)
"""
"""Given the folder and the grants, checks what only shows from inside, and prints Python's path."""

WRITE = """
import os, sys

path, left = sys.argv[1], int(sys.argv[2])
partial = "%s.%s" % (path, os.urandom(8).hex())
with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
    while left:
        data = os.read(0, min(left, 1 << 16)) or sys.exit("the file was cut short")
        left -= file.write(data)
os.replace(partial, path)
"""
"""Given a path and a length, replaces the file with that much of stdin."""

LAUNCH = """
import os, signal, sys

token, argv = sys.argv[1], sys.argv[2:]
if os.getpgrp() != os.getpid():
    os.setsid()
variables = {k: v for k, v in os.environ.items() if v or not k.lower().endswith("_proxy")}
child = os.fork()
if not child:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    try:
        os.execvpe(argv[0], argv, variables)
    except OSError as error:
        print("could not start %s: %s" % (argv[0], error), file=sys.stderr, flush=True)
    os._exit(127)
status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
os.write(2, ("%s %d\\n" % (token, status)).encode())
"""
"""Given a token and a command, runs the command, then writes the token and its status to stderr."""

KILL = """
import os, signal, sys

for pid in set(map(int, filter(str.isdigit, os.listdir("/proc")))) - {os.getpid()}:
    try:
        with open("/proc/%d/cmdline" % pid, "rb") as file:
            if ("launch-" + sys.argv[1]).encode() in file.read().split(b"\\0"):
                os.killpg(pid, signal.SIGKILL)
    except OSError:
        pass
"""
"""Given the end of a token, kills the process group that `LAUNCH` leads under that token."""
