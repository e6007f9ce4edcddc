"""The SDK's session, on one of ours.

A manifest asks for a root such as /workspace, but a sandbox chooses its own working folder. So the
manifest's root is set to that folder, and the model is told a path that its commands can use. The
roots that it had before go on working wherever a path is given as a path. A command's text is
never rewritten.

Before each turn the SDK asks whether the session is running, and starts it again if not. That is
how a lost folder is filled again, from the last snapshot or else from the manifest.
"""

import io
import tempfile
import uuid
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path, PurePosixPath
from typing import IO, Literal, cast

from agents.sandbox import Manifest
from agents.sandbox.errors import (
    ExecTransportError,
    WorkspaceArchiveReadError,
    WorkspaceArchiveWriteError,
    WorkspaceReadNotFoundError,
    WorkspaceWriteTypeError,
)
from agents.sandbox.session import BaseSandboxSession, SandboxSessionState
from agents.sandbox.types import ExecResult, ExposedPortEndpoint, User
from agents.sandbox.workspace_paths import WorkspacePathPolicy

from remote_runtime import RuntimeClosedError
from remote_runtime.integrations.openai_agents_sandbox._commands import Commands

_FILES_CHANGED = 1
"""GNU tar's status for a whole archive, of files that a job was still writing to."""
_REBUILT = (
    b"\n[The workspace was lost, and has been rebuilt as it was last saved or first given. "
    b"Later changes and background jobs are gone.]"
)


class State(SandboxSessionState):
    type: Literal["remote_runtime"] = "remote_runtime"
    former_roots: tuple[str, ...] = ()
    """The root that the manifest asked for, and the folders that the session has had since."""


def refuse_unsupported(manifest: Manifest) -> None:
    if manifest.users or manifest.groups:
        raise ValueError(
            "a sandbox has one user; remove run_as, and the manifest's users and groups"
        )
    if manifest.mount_targets() or any(grant.host_path for grant in manifest.extra_path_grants):
        raise ValueError(
            "nothing can be mounted in this sandbox; replace the manifest's mounts and host_path "
            "grants with LocalDir or File entries"
        )


class _Paths(WorkspacePathPolicy):
    """Takes a path under a former root for the same path under the present one."""

    def __init__(self, state: State) -> None:
        manifest = state.manifest
        super().__init__(root=manifest.root, extra_path_grants=manifest.extra_path_grants)
        self._roots = [manifest.root, *reversed(state.former_roots)]

    def _absolute_posix_path(self, path: PurePosixPath) -> PurePosixPath:
        path = super()._absolute_posix_path(path)
        for root in self._roots:
            if path.is_relative_to(root):
                return self.sandbox_root() / path.relative_to(root)
        return path


class Backend(BaseSandboxSession):
    state: State

    def __init__(
        self,
        state: State,
        connect: Callable[[], Commands],
        open_backends: dict[uuid.UUID, "Backend"],
    ) -> None:
        self.state = state
        self._connect = connect
        self._open_backends = open_backends
        self._connected: Commands | None = None
        self._losses_when_filled: int | None = None
        """`None` until `start` has filled the folder."""
        self._losses_when_opened = 0
        self._endpoints: dict[int, ExposedPortEndpoint] = {}
        self._notice = b""

    async def open(self) -> None:
        """Make sure that there is a folder, and that the manifest's root names it."""
        is_new = self._connected is None
        if is_new:
            self._connected = self._connect()
            self._open_backends[self.state.session_id] = self
        try:
            folder = await self._commands.find_folder()
        except BaseException:
            if is_new:
                await self._shutdown_backend()
            raise
        self._losses_when_opened = self._commands.losses
        state = self.state
        if folder != state.manifest.root:
            state.former_roots = tuple(dict.fromkeys([*state.former_roots, state.manifest.root]))
            # In place, because the SDK writes each turn's instructions from this very object.
            state.manifest.root = folder

    async def running(self) -> bool:
        if not self._is_filled:
            return False
        try:
            await self._commands.find_folder()  # only a step can tell of a loss
        except (ExecTransportError, RuntimeClosedError):
            return False
        return self._is_filled

    async def exec(
        self,
        *command: str | Path,
        timeout: float | None = None,  # noqa: ASYNC109
        shell: bool | list[str] = True,
        user: str | User | None = None,
    ) -> ExecResult:
        _refuse_user(user)
        if not shell:
            return await self._exec_internal(*command, timeout=timeout)
        argv = self._prepare_exec_command(*command, shell=shell, user=None)
        environment = await self.state.manifest.environment.resolve()
        result = await self._commands.run_for_model(argv, environment, timeout)
        result.stderr, self._notice = result.stderr + self._notice, b""
        return result

    async def read(self, path: Path, *, user: str | User | None = None) -> io.IOBase:
        _refuse_user(user)
        try:
            return io.BytesIO(await self._commands.session.files.read(self._name_of(path)))
        except FileNotFoundError as error:
            raise WorkspaceReadNotFoundError(path=path, cause=error) from error
        except OSError as error:
            context = {"reason": str(error)}
            raise WorkspaceArchiveReadError(path=path, context=context, cause=error) from error

    async def write(self, path: Path, data: io.IOBase, *, user: str | User | None = None) -> None:
        _refuse_user(user)
        name, content = self._name_of(path, for_write=True), data.read()
        if not isinstance(content, bytes | bytearray):
            raise WorkspaceWriteTypeError(path=path, actual_type=type(content).__name__)
        try:
            await self._commands.session.files.write(name, content)
        except OSError as error:
            message = f"could not write the file: {error}"
            raise WorkspaceArchiveWriteError(path=path, message=message, cause=error) from error

    async def persist_workspace(self) -> io.IOBase:
        """A tar archive, which the sandbox makes. The host only stores its bytes."""
        skipped = sorted(path.as_posix() for path in self._persist_workspace_skip_relpaths())
        argv = ["tar", "--no-wildcards", *(f"--exclude=./{name}" for name in skipped), "-cf-", "."]
        with ExitStack() as on_failure:
            archive = on_failure.enter_context(tempfile.TemporaryFile())
            result = await self._commands.run_piped(argv, {}, sink=archive)
            if self._losses_when_filled is not None and not self._is_filled:
                # An archive of the empty folder that took its place would replace a good snapshot.
                reason = "the workspace was lost before it could be saved"
            elif result.exit_code not in (0, _FILES_CHANGED) or not archive.tell():
                reason = _quoted_stderr(result)
            else:
                archive.seek(0)
                on_failure.pop_all()
                return cast(io.IOBase, archive)
        error = WorkspaceArchiveReadError(
            path=self._workspace_root_path(), context={"reason": reason}
        )
        error.add_note(reason)
        raise error

    async def hydrate_workspace(self, data: io.IOBase) -> None:
        """The sandbox unpacks it, so a hostile archive can do no more than a command could."""
        root = self._workspace_root_path()
        if isinstance(data, io.TextIOBase):
            raise WorkspaceWriteTypeError(path=root, actual_type="str")
        argv = ["tar", "--no-same-owner", "-xpf-"]
        result = await self._commands.run_piped(argv, {}, source=cast(IO[bytes], data))
        if not result.ok():
            message = f"could not unpack the archive: {_quoted_stderr(result)}"
            raise WorkspaceArchiveWriteError(path=root, message=message)

    @property
    def _commands(self) -> Commands:
        if self._connected is None:
            raise RuntimeClosedError("this sandbox session was shut down; start or resume it")
        return self._connected

    @property
    def _is_filled(self) -> bool:
        return self._connected is not None and self._losses_when_filled == self._connected.losses

    def _name_of(self, path: Path, *, for_write: bool = False) -> str:
        paths = self._workspace_path_policy()
        absolute = paths.normalize_sandbox_path(path, for_write=for_write)
        root = paths.sandbox_root()
        return str(absolute.relative_to(root) if absolute.is_relative_to(root) else absolute)

    def _workspace_path_policy(self) -> WorkspacePathPolicy:
        return _Paths(self.state)

    async def _exec_internal(
        self,
        *command: str | Path,
        timeout: float | None = None,  # noqa: ASYNC109
    ) -> ExecResult:
        environment = await self.state.manifest.environment.resolve()
        return await self._commands.run_piped([*map(str, command)], environment, timeout)

    async def _resolve_exposed_port(self, port: int) -> ExposedPortEndpoint:
        if port not in self._endpoints:
            commands = self._commands
            address = await commands.exit_stack.enter_async_context(commands.session.forward(port))
            self._endpoints.setdefault(port, ExposedPortEndpoint(*address))
        return self._endpoints[port]

    async def _ensure_backend_started(self) -> None:
        refuse_unsupported(self.state.manifest)
        await self.open()
        self._set_start_state_preserved(self._is_filled)

    async def _after_start(self) -> None:
        if self._losses_when_filled not in (None, self._losses_when_opened):
            self._notice = _REBUILT
        self._losses_when_filled = self._losses_when_opened

    async def _after_start_failed(self) -> None:
        # `async with` does not exit what it failed to enter.
        if not self._is_filled:
            await self._shutdown_backend()

    async def _persist_snapshot(self) -> None:
        # The SDK also stops a session that never started, whose empty folder must not be saved.
        if self._losses_when_filled is not None:
            await super()._persist_snapshot()

    def _should_compute_snapshot_fingerprint_on_persist(self) -> bool:
        """A fingerprint needs a script installed outside the folder, and seldom saves a restore."""
        return False

    async def _shutdown_backend(self) -> None:
        commands, self._connected = self._connected, None
        self._losses_when_filled, self._endpoints = None, {}
        if self._open_backends.get(self.state.session_id) is self:
            del self._open_backends[self.state.session_id]
        if commands is not None:
            await commands.exit_stack.aclose()


def _refuse_user(user: str | User | None) -> None:
    if user is not None:
        raise ValueError("a sandbox has one user; leave out user and run_as")


def _quoted_stderr(result: ExecResult) -> str:
    """Quoted, because the sandbox wrote it."""
    return repr(result.stderr[-500:].decode(errors="replace").strip())
