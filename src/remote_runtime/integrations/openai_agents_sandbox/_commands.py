"""Runs commands in one session, and notices when its folder is lost."""

import asyncio
import io
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from pathlib import PurePosixPath
from typing import IO, Any

from agents.sandbox.errors import ExecTimeoutError, ExecTransportError
from agents.sandbox.types import ExecResult

from remote_runtime import AbortSignal, ErrorKind, Limits, RunFailedError, RunResult, Runtime
from remote_runtime.integrations._endings import KILLED_STATUS, is_for_the_model
from remote_runtime.limits import overlay

_CHUNK_BYTES = 2**20
_MAX_PATH_CHARS = 4096
_MAX_JOBS_OUTPUT_CHARS = 2**16

# The agent's commands never run in the Python interpreter, so nothing else sees these changes.
_FIND_FOLDER = """
import os, sys
folder = os.getcwd()
# A project may well have a random.py of its own, which must not be imported here.
sys.path[:] = [entry for entry in sys.path if entry not in ("", ".", folder)]
"""
_PIPE = """
import contextlib, subprocess, tempfile
with tempfile.TemporaryFile() as errors:
    child = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors)
    with contextlib.suppress(BrokenPipeError), child.stdin:
        while has_input and (chunk := read_input()):
            child.stdin.write(chunk)
    with child.stdout:
        while chunk := child.stdout.read(chunk_bytes):
            write_output(chunk)
    status = child.wait()
    errors.seek(max(0, errors.seek(0, 2) - chunk_bytes))
    return [status, errors.read()]
"""


class Commands:
    def __init__(self, runtime: Runtime | None, limits: Limits | None, tenant: str | None) -> None:
        self.losses = 0
        """How many times the folder has been lost."""
        self.exit_stack = AsyncExitStack()
        """Closing it closes the session, and the runtime if that was made here."""
        if runtime is None:
            runtime = Runtime()
            self.exit_stack.push_async_exit(runtime)
        self._limits = overlay(runtime.limits, limits)
        self.session = runtime.session(
            limits=limits, tenant=tenant, background=True, return_files=False
        )
        self.exit_stack.push_async_exit(self.session)
        self._turn = asyncio.Lock()
        self._jobs_output = ("", "")
        """Jobs' stdout and stderr that came with steps which the model does not see."""

    async def find_folder(self) -> str:
        """The working folder's path. If the folder was lost, this opens an empty one."""
        result = await self._step(["pwd"], None, _FIND_FOLDER + "folder")
        match result.value:
            case str(path) if _is_a_folder_path(path):
                return path
        reason = result.error.message if result.error else "its answer was malformed"
        raise ExecTransportError(
            command=["pwd"], message=f"the sandbox did not name its working folder: {reason}"
        )

    async def run_for_model(
        self, argv: Sequence[str], environment: Mapping[str, str], seconds: float | None
    ) -> ExecResult:
        """Run a command for a model to read: its output is text, with that of earlier jobs.

        It is over when it exits, even if a job that it started still holds its output open.
        """
        args = _with_environment(argv, environment)
        result = await self._step(argv, seconds, '"$@"', language="shell", args=args)
        status = KILLED_STATUS if result.exit_code is None else result.exit_code
        (stdout, stderr), self._jobs_output = self._jobs_output, ("", "")
        stdout, stderr = stdout + result.stdout, stderr + result.stderr + _remarks(result)
        return ExecResult(stdout=stdout.encode(), stderr=stderr.encode(), exit_code=status)

    async def run_piped(
        self,
        argv: Sequence[str],
        environment: Mapping[str, str],
        seconds: float | None = None,
        *,
        source: IO[bytes] | None = None,
        sink: IO[bytes] | None = None,
    ) -> ExecResult:
        """Run a command for a program to read: its output is its own, byte for byte.

        All of `source` is its input, before any output is read. An archive goes to `sink`.
        """
        output = io.BytesIO() if sink is None else sink
        # An archive has a header for each file, so it can be larger than the folder.
        max_bytes = self._limits.output_bytes if sink is None else 2 * self._limits.disk_bytes
        refusal = ""

        def read_input() -> bytes:
            return b"" if source is None else source.read(_CHUNK_BYTES)

        def write_output(chunk: bytes) -> None:
            nonlocal refusal
            if output.tell() + len(chunk) > max_bytes:
                limit = "output_bytes" if sink is None else "twice disk_bytes"
                refusal = f"the command's output is over {max_bytes} bytes ({limit})\n"
                signal.abort(refusal)
            else:
                output.write(chunk)

        signal = AbortSignal()
        result = await self._step(
            argv,
            seconds,
            _FIND_FOLDER + _PIPE,
            signal,
            bindings={"read_input": read_input, "write_output": write_output},
            inputs={
                "argv": _with_environment(argv, environment),
                "has_input": source is not None,
                "chunk_bytes": _CHUNK_BYTES,
            },
            # These calls are ours, so limits meant for a program's calls must not stop them.
            limits=Limits(calls=2**20, message_bytes=4 * _CHUNK_BYTES),
        )
        stdout = output.getvalue() if isinstance(output, io.BytesIO) else b""
        match result.value:
            case [int(status), bytes(stderr)] if not refusal:
                return ExecResult(stdout=stdout, stderr=stderr, exit_code=status)
        reason = refusal or (result.error.message if result.error else "the reply was malformed")
        return ExecResult(stdout=stdout, stderr=reason.encode(), exit_code=KILLED_STATUS)

    async def _step(
        self,
        argv: Sequence[str],
        seconds: float | None,
        code: str,
        signal: AbortSignal | None = None,
        **options: Any,
    ) -> RunResult:
        # A model chooses the timeout. As `wall_seconds`, it could raise the application's limit.
        signal, is_late = signal or AbortSignal(), False

        def time_out() -> None:
            nonlocal is_late
            is_late = True
            signal.abort("the command timed out")

        async with self._turn:  # so that waiting for another command does not count
            loop = asyncio.get_running_loop()
            timer = None if seconds is None else loop.call_later(seconds, time_out)
            try:
                result = await self.session.run(code, signal=signal, **options)
            finally:
                if timer is not None:
                    timer.cancel()
        self.losses += result.files_lost
        if options.get("language") != "shell":
            stdout, stderr = self._jobs_output
            self._jobs_output = (_tail(stdout + result.stdout), _tail(stderr + result.stderr))
        kind = result.error and result.error.kind
        if kind == ErrorKind.ABORT and is_late:
            raise ExecTimeoutError(command=argv, timeout_s=seconds)
        if not (is_for_the_model(result) or (kind == ErrorKind.ABORT and signal.aborted)):
            failure = RunFailedError(result)
            raise ExecTransportError(command=argv, message=str(failure), cause=failure)
        return result


def _with_environment(argv: Sequence[str], environment: Mapping[str, str]) -> list[str]:
    if not argv:
        raise ValueError("the command is empty; name a program to run")
    if "=" in argv[0]:  # which env would take for one more variable
        argv = ["sh", "-c", 'exec "$@"', "sh", *argv]
    return ["env", "--", *(f"{name}={value}" for name, value in environment.items()), *argv]


def _is_a_folder_path(path: str) -> bool:
    is_plain = len(path) <= _MAX_PATH_CHARS and path.isprintable()
    return is_plain and PurePosixPath(path).is_absolute()


def _tail(output: str) -> str:
    if len(output) <= _MAX_JOBS_OUTPUT_CHARS:
        return output
    return "[Earlier output of background jobs was left out.]\n" + output[-_MAX_JOBS_OUTPUT_CHARS:]


def _remarks(result: RunResult) -> str:
    """What the command's own output and status do not tell."""
    remarks = [*result.notes]
    if result.error is not None and result.error.kind != ErrorKind.EXCEPTION:
        remarks.append(result.error.message)
    if result.files_lost and result.state_note:
        remarks.append(result.state_note)
    return "".join(f"\n[{remark}]" for remark in remarks)
