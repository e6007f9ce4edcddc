"""A workspace backend for Pydantic AI, whose own file and shell tools then run in a session."""

import math
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import NamedTuple, Self

from remote_runtime import (
    ErrorKind,
    Files,
    Limits,
    RunFailedError,
    Runtime,
    RuntimeClosedError,
    SyncRuntime,
)
from remote_runtime.integrations._base_classes import Closeable
from remote_runtime.integrations._endings import KILLED_STATUS
from remote_runtime.integrations._extras import needs_extra
from remote_runtime.integrations._workspace import FilesLostError, Workspace

with needs_extra("pydantic-ai"):
    from pydantic_ai.workspaces import (
        CommandResult,
        FileEntry,
        WorkspaceCommand,
        WorkspaceOutputLimitError,
        WorkspaceRef,
        WorkspaceTimeoutError,
        WorkspaceUnavailableError,
    )

__all__ = ["SandboxBackend"]

_PROVIDER = "remote-runtime"


class _Description(NamedTuple):
    is_folder: bool
    size_bytes: int | None


@dataclass
class _Environment:
    """What the backends with one ref share."""

    workspace: Workspace
    working_dir: str | None = None
    loss: str | None = None
    """Why it is gone. A session would begin again in a new folder, which a workspace must not."""


# By the id in a ref, from first use until closed.
_ENVIRONMENTS: dict[str, _Environment] = {}


class SandboxBackend(Closeable):
    """One session, for `agent.run(workspace=...)`. It outlasts the run, until it is closed.

    With a `name`, its files are stored after each operation, for any process that opens the name.
    """

    def __init__(
        self,
        runtime: Runtime | SyncRuntime | None = None,
        *,
        files: Files | None = None,
        limits: Limits | None = None,
        tenant: str | None = None,
        idle_seconds: float | None = None,
        background: bool = True,
        name: str | None = None,
    ) -> None:
        workspace = Workspace(
            runtime,
            files=files,
            limits=limits,
            tenant=tenant,
            idle_seconds=idle_seconds,
            background=background,
            name=name,
        )
        self._environment: _Environment | None = _Environment(workspace)
        self._ref: WorkspaceRef | None = None

    @classmethod
    def attach(cls, ref: WorkspaceRef) -> Self:
        """Another backend on the session that `ref` names, which must be open in this process."""
        if not isinstance(ref, WorkspaceRef):
            raise TypeError(f"ref must be a WorkspaceRef, not {type(ref).__name__}")
        if ref.provider != _PROVIDER:
            raise ValueError(f"the ref's provider must be {_PROVIDER!r}, not {ref.provider!r}")
        backend = cls.__new__(cls)
        backend._environment, backend._ref = _ENVIRONMENTS.get(ref.id), ref
        return backend

    @property
    def ref(self) -> WorkspaceRef | None:
        """`None` until the first operation."""
        return self._ref

    def close(self) -> None:
        """End the session, for every backend on it, and the runtime if it was made for it."""
        if self._environment is not None:
            self._environment.workspace.blocking(self.aclose())

    async def aclose(self) -> None:
        if (environment := self._environment) is not None:
            environment.loss = "it was closed"
            _ENVIRONMENTS.pop(environment.workspace.id, None)
            await environment.workspace.close()

    async def working_dir(self) -> str:
        with self._use() as environment:
            # A named session's folder can have another path each time that it is restored.
            if environment.working_dir is None or environment.workspace.is_named:
                environment.working_dir = await environment.workspace.ask(str, "working_folder")
            return environment.working_dir

    async def run(
        self,
        command: WorkspaceCommand,
        *,
        shell: bool = False,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> CommandResult:
        argv, variables = _argv(command, shell), dict(env or {})
        if not all(isinstance(each, str) for each in (*argv, *variables, *variables.values())):
            raise TypeError("a command's arguments and variables must be str")
        if any("\0" in each for each in (*argv, *variables, *variables.values())):
            raise ValueError("a command's arguments and variables must not hold a NUL")
        if timeout is not None and not (
            isinstance(timeout, int | float) and 0 < timeout < math.inf
        ):
            raise ValueError(f"timeout must be a positive number of seconds, not {timeout!r}")
        with self._use() as environment:
            workspace = environment.workspace
            ending = await workspace.command("run", argv, variables, seconds=timeout)
            if ending.result.files_lost:
                raise FilesLostError(None, ending.result.state_note)
        stdout, stderr, stop = ending.result.stdout, ending.result.stderr, ending.stop
        if stop is not None:
            if stop.kind == ErrorKind.TIMEOUT:
                raise WorkspaceTimeoutError(stop.message, stdout=stdout, stderr=stderr)
            if stop.kind == ErrorKind.OUTPUT_LIMIT:
                raise WorkspaceOutputLimitError(
                    stop.message, limit=workspace.limits.output_bytes, stdout=stdout, stderr=stderr
                )
            stderr += f"\n[The command was stopped: {stop.message}]"
        if ending.was_refused_a_connection:
            stderr += "".join(f"\n[{note}]" for note in ending.result.notes)
        if ending.not_saved:
            stderr += f"\n[{ending.not_saved}]"
        elif stop is not None and workspace.is_named and ending.result.state_note:
            stderr += f"\n[{ending.result.state_note}]"
        exit_code = KILLED_STATUS if ending.exit_code is None else ending.exit_code
        return CommandResult(exit_code=exit_code, stdout=stdout, stderr=stderr)

    async def read_bytes(self, path: str) -> bytes:
        with self._use() as environment:
            return await environment.workspace.read(path)

    async def write_bytes(self, path: str, data: bytes) -> None:
        with self._use() as environment:
            await environment.workspace.write(path, data)

    async def stat(self, path: str) -> FileEntry:
        with self._use() as environment:
            return _entry(path, await environment.workspace.ask(_Description, "describe", path))

    async def list_dir(self, path: str) -> Sequence[FileEntry]:
        with self._use() as environment:
            entries = await environment.workspace.ask(dict[str, _Description], "list_folder", path)
        return [
            _entry(posixpath.join(path, name), description)
            for name, description in entries.items()
            if "/" not in name and name not in ("", ".", "..")
        ]

    async def make_dir(self, path: str) -> None:
        with self._use() as environment:
            await environment.workspace.ask(object, "make_folder", path)

    async def remove(self, path: str) -> None:
        with self._use() as environment:
            if not await environment.workspace.ask(bool, "remove", path):
                raise ValueError(f"cannot remove {path!r}, which is or holds the working folder")

    async def exists(self, path: str) -> bool:
        """Within the working folder this does not wait for a command, so it can watch for one."""
        folder, name = posixpath.split(path)
        with self._use() as environment:
            # What the list cannot settle is left to a step: a link, or a path that leads outside.
            with suppress(OSError):
                if name.isprintable():
                    entries = await environment.workspace.list_without_waiting(folder or ".")
                    kind = next((entry.kind for entry in entries if entry.name == name), None)
                    if kind != "link" and name not in ("", ".", ".."):
                        return kind is not None
            return await environment.workspace.ask(bool, "exists", path)

    async def realpath(self, path: str) -> str:
        with self._use() as environment:
            return await environment.workspace.ask(str, "realpath", path)

    async def move(self, src: str, dst: str) -> None:
        with self._use() as environment:
            await environment.workspace.ask(object, "move", src, dst)

    async def copy(self, src: str, dst: str) -> None:
        with self._use() as environment:
            await environment.workspace.ask(object, "copy", src, dst)

    @contextmanager
    def _use(self) -> Iterator[_Environment]:
        environment = self._environment
        if environment is None:
            raise _unavailable("no session with its ref is open in this process")
        if environment.loss is not None:
            raise _unavailable(environment.loss)
        _ENVIRONMENTS[environment.workspace.id] = environment
        self._ref = self._ref or WorkspaceRef(provider=_PROVIDER, id=environment.workspace.id)
        try:
            yield environment
        except (FilesLostError, RunFailedError, RuntimeClosedError) as error:
            if isinstance(error, RunFailedError) and not error.result.files_lost:
                raise  # such as a full queue, which a retry may get past
            reason = error.strerror if isinstance(error, OSError) else error
            environment.loss = environment.loss or str(reason)
            raise _unavailable(environment.loss) from error


def _unavailable(reason: str) -> WorkspaceUnavailableError:
    return WorkspaceUnavailableError(
        f"This workspace is gone; make a new SandboxBackend ({reason})"
    )


def _argv(command: WorkspaceCommand, shell: bool) -> list[str]:
    if isinstance(command, str) != shell:
        raise TypeError("a command is a str with shell=True, and otherwise a list of arguments")
    if isinstance(command, str):
        return ["/bin/sh", "-c", command]
    if not command:
        raise ValueError("command must not be empty")
    return list(command)


def _entry(path: str, description: _Description) -> FileEntry:
    is_dir, size = description
    return FileEntry(name=posixpath.basename(path), path=path, is_dir=is_dir, size=size)
