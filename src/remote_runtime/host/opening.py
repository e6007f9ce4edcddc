"""What is sent to start a run."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain
from typing import TypeVar

from remote_runtime.host.request import Cargo, Request
from remote_runtime.languages import typescript
from remote_runtime.protocol.endings import ErrorKind, Failure, Phase, infrastructure_failure
from remote_runtime.protocol.frames import pack_fields
from remote_runtime.protocol.messages import MessageKind, encode_message
from remote_runtime.protocol.pieces import Piece
from remote_runtime.protocol.values import encode_value

_Compiled = TypeVar("_Compiled")


@dataclass(frozen=True)
class Opening:
    start: bytes
    """The START frame's payload."""
    files: list[Piece]
    messages: list[Piece]
    """For the worker, in pieces. The last is the program."""


def compile_typescript(compiler: Callable[[str], _Compiled], code: str) -> _Compiled | Failure:
    try:
        return compiler(code)
    except typescript.SourceError as error:
        line = code.split("\n")[error.line - 1 : error.line] or [""]
        traceback = f"SyntaxError: {error}\n    {line[0].strip()[:200]}\n"
        return Failure(ErrorKind.EXCEPTION, Phase.PROGRAM, f"SyntaxError: {error}", traceback)
    except Exception as error:
        return infrastructure_failure(Phase.SETUP, f"compiling the TypeScript failed: {error}")


def start_payload(request: Request, session: int | None, heap_bytes: int) -> bytes:
    return pack_fields(
        language=request.language,
        session=session,
        limits=request.limit_figures,
        heap_bytes=heap_bytes,
        source_bytes=len(request.code.encode(errors="replace")),
    )


def build(
    request: Request,
    cargo: Cargo,
    compiled: typescript.Program | None,
    session: int | None,
    heap_bytes: int,
) -> Opening:
    program = {
        "language": request.language,
        "code": request.code,
        "prelude": request.prelude,
        "bindings": request.bindings.descriptions,
        "input_messages": len(cargo.inputs),
        "in_session": session is not None,
        "strict": request.strict,
        "message_bytes": request.limits.message_bytes,
        "output_bytes": request.limits.output_bytes,
    }
    if compiled is not None:
        program |= {"body": compiled.body, "declared": compiled.declared}
    last = encode_message(MessageKind.PROGRAM, encode_value(program))
    start = start_payload(request, session, heap_bytes)
    return Opening(start, [*chain(*cargo.files)], [*chain(*cargo.inputs), last])
