"""Creates, resumes and deletes the SDK's sessions."""

import uuid
from collections.abc import Iterable

from agents.sandbox import Manifest
from agents.sandbox.session import (
    BaseSandboxClient,
    Dependencies,
    Instrumentation,
    SandboxSession,
    SandboxSessionState,
)
from agents.sandbox.snapshot import SnapshotBase, SnapshotSpec, resolve_snapshot
from agents.sandbox.workspace_paths import WorkspacePathPolicy

from remote_runtime import Limits, Runtime
from remote_runtime.integrations.openai_agents_sandbox._commands import Commands
from remote_runtime.integrations.openai_agents_sandbox._session import (
    Backend,
    State,
    refuse_unsupported,
)


class SandboxClient(BaseSandboxClient[None]):
    """Give it to `SandboxRunConfig(client=...)`. Without a `runtime`, each session makes its own.

    The limits, the tenant and the ports are always this client's, and never a saved state's.
    """

    backend_id = "remote_runtime"
    supports_default_options = True

    def __init__(
        self,
        runtime: Runtime | None = None,
        *,
        limits: Limits | None = None,
        tenant: str | None = None,
        exposed_ports: Iterable[int] = (),
        instrumentation: Instrumentation | None = None,
        dependencies: Dependencies | None = None,
    ) -> None:
        for name, value, kind in (
            ("runtime", runtime, Runtime),
            ("limits", limits, Limits),
            ("tenant", tenant, str),
        ):
            if value is not None and not isinstance(value, kind):
                raise TypeError(f"{name} must be a {kind.__name__}, not {type(value).__name__}")
        self._ports = tuple(exposed_ports)
        if not all(type(port) is int and 0 < port < 2**16 for port in self._ports):
            raise ValueError(f"exposed_ports must be numbers from 1 to 65535, not {self._ports}")
        self._runtime, self._limits, self._tenant = runtime, limits, tenant
        self._instrumentation, self._dependencies = instrumentation, dependencies
        self._open: dict[uuid.UUID, Backend] = {}

    async def create(
        self,
        *,
        snapshot: SnapshotSpec | SnapshotBase | None = None,
        manifest: Manifest | None = None,
        options: None = None,
    ) -> SandboxSession:
        """Open an empty folder. Starting the session fills it from the snapshot or the manifest."""
        if options is not None:
            raise TypeError("this client takes no options; pass settings to SandboxClient(...)")
        session_id = uuid.uuid4()
        state = State(
            session_id=session_id,
            manifest=Manifest() if manifest is None else manifest,
            snapshot=resolve_snapshot(snapshot, str(session_id)),
        )
        return await self.resume(state)

    async def resume(self, state: SandboxSessionState) -> SandboxSession:
        """Join the session if this client still has it open, and otherwise open a new folder."""
        if not isinstance(state, State):
            raise TypeError(f"cannot resume the state of another client ({type(state).__name__})")
        state.assert_path_grants_rebound()
        refuse_unsupported(state.manifest)
        # The root will be changed, and the caller's manifest may serve other sessions.
        changes = {"manifest": state.manifest.model_copy(), "exposed_ports": self._ports}
        state = state.model_copy(update=changes)
        backend = self._open.get(state.session_id) or Backend(state, self._connect, self._open)
        backend.state = state
        await backend.open()
        return _Instrumented(
            backend,
            instrumentation=self._instrumentation,
            dependencies=self._resolve_dependencies(),
        )

    async def delete(self, session: SandboxSession) -> SandboxSession:
        """End its processes and remove its folder. Its snapshot stays."""
        if not isinstance(session, _Instrumented):
            raise TypeError("cannot delete a session that another kind of client made")
        await session._inner.shutdown()
        return session

    def deserialize_session_state(self, payload: dict[str, object]) -> SandboxSessionState:
        return self._deserialize_session_state_payload(payload, State)

    def _connect(self) -> Commands:
        return Commands(self._runtime, self._limits, self._tenant)


class _Instrumented(SandboxSession):
    """`apply_patch` and `view_image` ask the SDK's wrapper about paths, and not the backend."""

    def _workspace_path_policy(self) -> WorkspacePathPolicy:
        return self._inner._workspace_path_policy()
