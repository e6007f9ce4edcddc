"""The command as a real process, on pipes or on a terminal."""

import os
import pty
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

ROOT = Path(__file__).parents[2]
COMMAND = [sys.executable, "-m", "remote_runtime"]
# Ends by itself even if the abort under test fails.
WAITS = "import time; print('ready', flush=True); time.sleep(100)"


def command(*arguments, **options):
    options = {"input": b"", "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    return subprocess.run([*COMMAND, *arguments], **options)


def run(*arguments, **options):
    return command("run", *arguments, **options)


def complaint(finished):
    """The one line with which the command refused to run."""
    assert (finished.returncode, finished.stdout) == (2, b"")
    [line] = finished.stderr.decode().splitlines()
    return line.removeprefix("remote-runtime: ")


@contextmanager
def started(*arguments, prefix=(), **options):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([*prefix, *COMMAND, "run", *arguments], **pipes | options) as process:
        try:
            yield process
        finally:
            process.kill()


class Terminal:
    def __init__(self, process, descriptor):
        self.process = process
        self.shown = b""
        self._descriptor = descriptor

    def type(self, keys):
        os.write(self._descriptor, keys)

    def wait_for(self, text):
        while text not in self.shown:
            assert self._read(), f"{text} never came: {self.shown}"

    def finish(self):
        while self._read():
            pass
        return self.process.wait()

    def _read(self):
        data = b""
        with suppress(OSError):  # how Linux says that the other end has closed
            data = os.read(self._descriptor, 65536)
        self.shown += data
        return data


@contextmanager
def on_terminal(*arguments):
    """With a new terminal as its controlling one, so that a typed Ctrl-C is a real one."""
    log_in = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"
    ours, theirs = pty.openpty()
    hints = ("TTY_COMPATIBLE", "TTY_INTERACTIVE", "FORCE_COLOR")
    variables = {name: text for name, text in os.environ.items() if name not in hints}
    with (
        open(ours, "rb"),
        open(theirs, "rb") as device,
        started(
            *arguments,
            prefix=[sys.executable, "-c", log_in],
            stdin=device,
            env=variables | {"TERM": "xterm", "PYTHONUTF8": "1"},
        ) as process,
    ):
        device.close()
        yield Terminal(process, ours)
