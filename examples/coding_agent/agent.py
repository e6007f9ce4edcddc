"""A scripted coding agent mends a git repository in a session, and brings its changes back.

Usage: [REMOTE_RUNTIME_PROVIDER=docker] python examples/coding_agent/agent.py
It needs git, both here and in the sandbox.
"""

import shutil
import subprocess
import tempfile
from http.client import HTTPConnection
from pathlib import Path

from remote_runtime import Limits, SyncRuntime, SyncSession

FETCH_ONCE_IT_IS_UP = """
import time, urllib.error, urllib.request

while True:
    try:
        return urllib.request.urlopen("http://localhost:8000").read().decode()
    except urllib.error.URLError:
        time.sleep(0.05)
"""


def mend(session: SyncSession) -> bytes:
    """Do what a model would do with the session as its tool. Return the changes as a patch."""

    def run_tests() -> str:
        return session.run("python3 -m unittest").stderr.splitlines()[-1]

    print("Tests:", run_tests())
    source = session.files.read("app.py")
    session.files.write("app.py", source.replace(b"count + price", b"count * price"))
    session.run("rm TODO; echo 'Mend the total.' >CHANGES").raise_for_error()
    print("Tests after the edit:", run_tests())

    session.run("python3 app.py >server.log 2>&1 &").raise_for_error()
    page = session.run(FETCH_ONCE_IT_IS_UP, language="python").raise_for_error()
    print("From inside:", page.value)
    with session.forward(8000) as (host, port):
        print("From the host:", fetch(host, port))

    crash = session.run("import ctypes; ctypes.string_at(0)", language="python")
    print(f"Crashed: variables lost {crash.state_lost}, files lost {crash.files_lost}")
    print("Tests after the crash:", run_tests())
    return patch_of(session)


def patch_of(session: SyncSession) -> bytes:
    # The shell stays in whichever subfolder the last command left it, so git is asked for `.git`.
    diff = 'git add --all && git diff --cached --binary >"$(git rev-parse --git-dir)/patch"'
    session.run(diff).raise_for_error()
    return session.files.read(".git/patch")


def work_on(repository: Path) -> None:
    with (
        SyncRuntime(limits=Limits(wall_seconds=60)) as runtime,
        runtime.session(
            language="shell", files={".": repository}, background=True, return_files=False
        ) as session,
    ):
        patch = mend(session)
    git(repository, "apply", stdin=patch)


def make_repository(folder: Path) -> None:
    shutil.copytree(Path(__file__).with_name("project"), folder, dirs_exist_ok=True)
    git(folder, "init", "--quiet", "--initial-branch=main")
    git(folder, "add", "--all")
    git(folder, "-c", "user.name=shop", "-c", "user.email=shop@localhost", "commit", "-qm", "Open")


def git(repository: Path, *arguments: str, stdin: bytes = b"") -> str:
    return subprocess.check_output(["git", *arguments], cwd=repository, input=stdin).decode()


def fetch(host: str, port: int) -> str:
    connection = HTTPConnection(host, port, timeout=60)
    connection.request("GET", "/")
    with connection.getresponse() as response:
        return response.read().decode()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        make_repository(Path(folder))
        work_on(Path(folder))
        print(git(Path(folder), "status", "--short"), end="")
