"""What is sent for a run: its `Start`, for the supervisor, and its program, for the worker."""

import math
from typing import TYPE_CHECKING

from remote_runtime.host.request import Request
from remote_runtime.host.sandbox import PooledSandbox
from remote_runtime.host.session import SessionState
from remote_runtime.protocol import events
from remote_runtime.protocol.messages import Program
from remote_runtime.protocol.pieces import Piece

if TYPE_CHECKING:
    from remote_runtime.languages import typescript

_BLOCK_BYTES = 4096
"""Files take whole blocks. Counting in them also makes most steps' `Start` like the last one's."""


def start_for(
    request: Request, session: SessionState | None, sandbox: PooledSandbox, packages_key: str | None
) -> events.Start:
    limits = sandbox.fit(request.limits)
    lasting_limits = sandbox.fit(session.first.limits) if session else limits
    given_bytes = len(request.code.encode(errors="replace")) + len(request.stdin or b"")
    return events.Start(
        language=request.language,
        session=session.id if session else None,
        limits=vars(limits),
        # Node's heap is sized as it starts, so a session's is sized for all of its steps.
        node_heap_bytes=lasting_limits.memory_bytes,
        given_bytes=math.ceil(given_bytes / _BLOCK_BYTES) * _BLOCK_BYTES,
        is_script=request.mode == "script",
        return_files=request.return_files,
        background_limits=vars(lasting_limits) if request.background else None,
        packages=packages_key,
    )


def program_for(
    request: Request,
    session: SessionState | None,
    start: events.Start,
    input_messages: int,
    compiled: "typescript.Program | None",
) -> list[Piece]:
    bindings = request.bindings.descriptions
    program = Program(
        language=request.language,
        code=request.code,
        prelude=request.prelude,
        bindings=None if session and session.has_bindings(request) else bindings,
        input_messages=input_messages,
        in_session=session is not None,
        strict=request.strict,
        message_bytes=start.limits["message_bytes"],
        output_bytes=start.limits["output_bytes"],
        mode=request.mode,
        stdin=request.stdin,
        wall_seconds=start.limits["wall_seconds"],
        linger_seconds=start.limits["linger_seconds"],
        args=request.args,
        is_background=request.background,
        keep_figures=request.keep_figures,
        body=compiled.body if compiled else None,
        declared=compiled.declared if compiled else None,
        is_sloppy=compiled is not None and compiled.is_sloppy,
        packages=start.packages,
    )
    return program.as_message()
