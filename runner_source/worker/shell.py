"""Runs shell programs, each as a child of this worker."""

from __future__ import annotations

import os
import re
import shutil
import signal
from collections import Counter
from contextlib import suppress
from typing import Any

from remote_runtime.protocol.messages import (
    MessageKind,
    Program,
    note_body,
    uncalled_functions_note,
)
from runner_source.worker import interrupts
from runner_source.worker.last_message import NO_VALUE, LastMessage, failure
from runner_source.worker.link import Link

# A session's program is sourced, so that the trap can record where its last `cd` left it.
_NOTING_THE_FOLDER = """trap 'pwd >"$0.folder"' EXIT; . "$0" """
_DEFINITION = re.compile(r"^(?:function +([\w-]+)|([\w-]+) *\(\))", re.MULTILINE)
_WORD_OR_COMMENT = re.compile(r"(?<!\S)#.*|[\w-]+")
_RESTORED_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGPIPE, signal.SIGXFSZ)


class Shell:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._variables: dict[str, str] = {}
        self._work_folder = os.getcwd()
        # `kill 0` is meant for the program's own processes, but it reaches this one too.
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, signal.SIG_IGN)

    def run(self, program: Program, inputs: dict[str, Any], path: str) -> LastMessage:
        with open(path, "w", encoding="utf-8") as file:
            file.write(program.code)
        shell = shutil.which("bash") or "/bin/sh"
        argv = [shell, "-c", _NOTING_THE_FOLDER, path] if program.in_session else [shell, path]
        try:
            environment = {**os.environ, **self._variables, **inputs}
            pid = os.posix_spawn(shell, argv, environment, setsigdef=_RESTORED_SIGNALS)
            self._variables.update(inputs)  # The spawn has shown that they are not too large.
            with interrupts.Allowed(True):
                status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        except KeyboardInterrupt:
            return failure(status=-signal.SIGINT)
        except OSError as error:
            return failure(kind="exception", message=f"the shell could not be started: {error}")
        if program.in_session:
            self._follow(f"{path}.folder")
        if status < 0:
            return failure(status=status)
        if status > 0:
            message = f"the shell exited with status {status}"
            return failure(kind="exception", message=message, exit_code=status)
        if not program.in_session and (note := uncalled_functions_note(_uncalled(program.code))):
            self._link.send(MessageKind.IDLE_NOTE, [note_body(note)])
        return NO_VALUE

    def _follow(self, note: str) -> None:
        # There is no note if the program replaced our trap with its own.
        with suppress(OSError), open(note, "rb") as file:
            os.unlink(note)
            folder = os.fsdecode(file.read().removesuffix(b"\n"))
            os.chdir(folder if os.path.isdir(folder) else self._work_folder)
            os.environ["PWD"] = os.getcwd()


def _uncalled(code: str) -> list[str]:
    """The functions whose names are nowhere but in their definitions."""
    names = [keyworded or plain for keyworded, plain in _DEFINITION.findall(code)]
    mentions = Counter(_WORD_OR_COMMENT.findall(code) if names else ())
    return [name for name in names if mentions[name] == 1]
