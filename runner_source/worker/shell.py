"""Runs shell programs, each as a child of this worker."""

from __future__ import annotations

import os
import shutil
import signal
from contextlib import suppress
from typing import Any

from runner_source.worker import interrupts
from runner_source.worker.reports import NO_VALUE, Report, failure

# Sourced, so that the trap can note where the program's last `cd` left it.
_NOTING_THE_FOLDER = """trap 'pwd >"$0.folder"' EXIT; . "$0" """
_RESTORED_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGPIPE, signal.SIGXFSZ)


class Shell:
    def __init__(self) -> None:
        self._variables: dict[str, str] = {}
        self._work_folder = os.getcwd()
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, signal.SIG_IGN)  # `kill 0` is meant for the program's own

    def run(self, request: dict[str, Any], inputs: dict[str, Any], path: str) -> Report:
        with open(path, "w", encoding="utf-8") as file:
            file.write(request["code"])
        shell = shutil.which("bash") or "/bin/sh"
        argv = [shell, "-c", _NOTING_THE_FOLDER, path] if request["in_session"] else [shell, path]
        try:
            environment = {**os.environ, **self._variables, **inputs}
            pid = os.posix_spawn(shell, argv, environment, setsigdef=_RESTORED_SIGNALS)
            self._variables.update(inputs)  # only now that they are known to fit
            with interrupts.Allowed(True):
                status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        except KeyboardInterrupt:
            return failure(status=-signal.SIGINT)
        except OSError as error:
            return failure(kind="exception", message=f"the shell could not be started: {error}")
        if request["in_session"]:
            self._follow(f"{path}.folder")
        if status < 0:
            return failure(status=status)
        if status > 0:
            message = f"the shell exited with status {status}"
            return failure(kind="exception", message=message, exit_code=status)
        return NO_VALUE

    def _follow(self, note: str) -> None:
        with suppress(OSError), open(note, "rb") as file:  # the program may have its own trap
            os.unlink(note)
            folder = os.fsdecode(file.read().removesuffix(b"\n"))
            os.chdir(folder if os.path.isdir(folder) else self._work_folder)
            os.environ["PWD"] = os.getcwd()
