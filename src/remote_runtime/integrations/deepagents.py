"""A sandbox backend for Deep Agents, whose own file and shell tools then run in a session."""

import errno
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import TypeVar

from remote_runtime import ErrorKind, Files, Limits, Runtime, SyncRuntime
from remote_runtime.integrations._base_classes import Closeable
from remote_runtime.integrations._endings import KILLED_STATUS
from remote_runtime.integrations._extras import needs_extra
from remote_runtime.integrations._workspace import Workspace

with needs_extra("deepagents"):
    from deepagents.backends.protocol import (
        DeleteResult,
        EditResult,
        ExecuteResponse,
        FileDownloadResponse,
        FileUploadResponse,
        GlobResult,
        GrepResult,
        LsResult,
        ReadResult,
        WriteResult,
    )
    from deepagents.backends.sandbox import BaseSandbox

__all__ = ["Sandbox"]

_Result = TypeVar("_Result", EditResult, GlobResult, GrepResult, LsResult, ReadResult, WriteResult)

_is_file_operation = ContextVar("is_file_operation", default=False)
_TIMED_OUT_STATUS = 124  # as the `timeout` command gives
_ERROR_CODES: dict[int | None, str] = {
    errno.ENOENT: "file_not_found",
    errno.EACCES: "permission_denied",
    errno.EPERM: "permission_denied",
    errno.EROFS: "permission_denied",
    errno.EISDIR: "is_directory",
    errno.EINVAL: "invalid_path",
    errno.ENAMETOOLONG: "invalid_path",
    errno.ENOTDIR: "invalid_path",
}


class Sandbox(Closeable, BaseSandbox):
    """One session, for `create_deep_agent(backend=...)`. Use it with `with` or `async with`.

    The file tools turn `report.md` into `/report.md`, and Deep Agents keeps files of its own under
    `/`, where no program may write. So to them `/` is the working folder, except for the names that
    the sandbox's root really has, such as `/tmp` and `/usr`. Their results give real paths.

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
        self._workspace = Workspace(
            runtime,
            files=files,
            limits=limits,
            tenant=tenant,
            idle_seconds=idle_seconds,
            background=background,
            name=name,
        )

    @property
    def id(self) -> str:
        return self._workspace.id

    def close(self) -> None:
        """End the session, and the runtime if this made it."""
        self._workspace.blocking(self.aclose())

    async def aclose(self) -> None:
        await self._workspace.close()

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        return self._workspace.blocking(self._execute(command, timeout))

    async def aexecute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        return await self._execute(command, timeout)

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return self._workspace.blocking(self.aupload_files(files))

    async def aupload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return [await self._upload(path, content) for path, content in files]

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return self._workspace.blocking(self.adownload_files(paths))

    async def adownload_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return [await self._download(path) for path in paths]

    def write(self, file_path: str, content: str) -> WriteResult:
        return self._workspace.blocking(self.awrite(file_path, content))

    async def awrite(self, file_path: str, content: str) -> WriteResult:
        async def write(path: str) -> WriteResult:
            await self._workspace.write(path, content.encode())
            return WriteResult(path=path)

        return await self._awith_real_path(file_path, WriteResult, write)

    def delete(self, file_path: str) -> DeleteResult:
        return self._workspace.blocking(self.adelete(file_path))

    async def adelete(self, file_path: str) -> DeleteResult:
        try:
            path = await self._locate(file_path)
            if await self._workspace.ask(bool, "remove", path):
                return DeleteResult(path=path)
            reason = "the working folder cannot be deleted; name what is in it"
        except OSError as error:
            reason = "not found" if error.errno == errno.ENOENT else str(error.strerror)
        return DeleteResult(error=f"Error deleting '{file_path}': {reason}")

    # The rest are the framework's own operations, each given the real path.

    def ls(self, path: str) -> LsResult:
        return self._with_real_path(path, LsResult, super().ls)

    async def als(self, path: str) -> LsResult:
        return await self._awith_real_path(path, LsResult, super().als)

    def read(self, file_path: str, offset: int = 0, limit: int = 2000) -> ReadResult:
        return self._with_real_path(
            file_path, ReadResult, partial(super().read, offset=offset, limit=limit)
        )

    async def aread(self, file_path: str, offset: int = 0, limit: int = 2000) -> ReadResult:
        read = partial(super().aread, offset=offset, limit=limit)
        return await self._awith_real_path(file_path, ReadResult, read)

    def edit(
        self, file_path: str, old_string: str, new_string: str, replace_all: bool = False
    ) -> EditResult:
        edit = super().edit
        return self._with_real_path(
            file_path, EditResult, lambda path: edit(path, old_string, new_string, replace_all)
        )

    async def aedit(
        self, file_path: str, old_string: str, new_string: str, replace_all: bool = False
    ) -> EditResult:
        edit = super().aedit
        return await self._awith_real_path(
            file_path, EditResult, lambda path: edit(path, old_string, new_string, replace_all)
        )

    def glob(self, pattern: str, path: str | None = None) -> GlobResult:
        return self._with_real_path(path or "/", GlobResult, partial(super().glob, pattern))

    async def aglob(self, pattern: str, path: str | None = None) -> GlobResult:
        return await self._awith_real_path(path or "/", GlobResult, partial(super().aglob, pattern))

    def grep(
        self,
        pattern: str,
        path: str | None = None,
        glob: str | None = None,
        *,
        max_count: int | None = None,
    ) -> GrepResult:
        grep = partial(super().grep, pattern, glob=glob, max_count=max_count)
        return self._with_real_path(path or "/", GrepResult, grep)

    async def agrep(
        self,
        pattern: str,
        path: str | None = None,
        glob: str | None = None,
        *,
        max_count: int | None = None,
    ) -> GrepResult:
        grep = partial(super().agrep, pattern, glob=glob, max_count=max_count)
        return await self._awith_real_path(path or "/", GrepResult, grep)

    async def _execute(self, command: str, seconds: int | None) -> ExecuteResponse:
        if not isinstance(command, str):
            raise TypeError(f"command must be a str, not {type(command).__name__}")
        if seconds is not None and not seconds >= 0:
            raise ValueError(f"timeout must be a number of seconds, 0 or more, not {seconds!r}")
        try:
            ending = await self._workspace.command("run_script", command, seconds=seconds)
        except OSError as error:
            return ExecuteResponse(f"The command could not be run: {error.strerror}", 126)
        result, stop, exit_code = ending.result, ending.stop, ending.exit_code
        # Notes name the jobs that were ended, and the hosts that were refused. Otherwise the output
        # is left as it is, to be parsed.
        tells_of_refusal = ending.was_refused_a_connection and not _is_file_operation.get()
        has_notes = stop is not None or not self._workspace.keeps_jobs or tells_of_refusal
        remarks = list(result.notes) if has_notes else []
        if stop is not None:
            remarks.append(f"The command was stopped: {stop.message}")
            exit_code = _TIMED_OUT_STATUS if stop.kind == ErrorKind.TIMEOUT else KILLED_STATUS
        if ending.not_saved:
            remarks.append(ending.not_saved)
        elif result.state_note and (
            result.files_lost or (self._workspace.is_named and stop is not None)
        ):
            remarks.append(result.state_note)
        output = result.stdout + result.stderr + "".join(f"\n[{each}]" for each in remarks)
        is_cut = stop is not None and stop.kind == ErrorKind.OUTPUT_LIMIT
        return ExecuteResponse(output, exit_code, truncated=is_cut)

    async def _upload(self, path: str, content: bytes) -> FileUploadResponse:
        try:
            await self._workspace.write(await self._locate(_absolute(path)), content)
        except OSError as error:
            return FileUploadResponse(path, error=_error_code(error))
        return FileUploadResponse(path)

    async def _download(self, path: str) -> FileDownloadResponse:
        try:
            content = await self._workspace.read(await self._locate(_absolute(path)))
        except OSError as error:
            return FileDownloadResponse(path, error=_error_code(error))
        return FileDownloadResponse(path, content)

    async def _locate(self, path: str) -> str:
        return await self._workspace.ask(str, "locate", path)

    def _with_real_path(
        self, path: str, kind: type[_Result], operation: Callable[[str], _Result]
    ) -> _Result:
        try:
            with _as_file_operation():
                return operation(self._workspace.blocking(self._locate(path)))
        except OSError as error:
            return kind(error=f"Path '{path}': {error.strerror}")

    async def _awith_real_path(
        self, path: str, kind: type[_Result], operation: Callable[[str], Awaitable[_Result]]
    ) -> _Result:
        try:
            with _as_file_operation():
                return await operation(await self._locate(path))
        except OSError as error:
            return kind(error=f"Path '{path}': {error.strerror}")


@contextmanager
def _as_file_operation() -> Iterator[None]:
    """The framework parses its commands' output, which a background job's refusal would spoil."""
    token = _is_file_operation.set(True)
    try:
        yield
    finally:
        _is_file_operation.reset(token)


def _absolute(path: str) -> str:
    if not path.startswith("/"):
        raise OSError(errno.EINVAL, "the path must be absolute")
    return path


def _error_code(error: OSError) -> str:
    return _ERROR_CODES.get(error.errno) or str(error.strerror)
