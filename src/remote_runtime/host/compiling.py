"""Compiles a run's TypeScript: at once if that is quick, and otherwise on a thread."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeVar

from remote_runtime.host.request import Request
from remote_runtime.host.threads import HostThreads
from remote_runtime.languages import typescript
from remote_runtime.protocol.endings import ErrorKind, Failure, Phase, infrastructure_failure

_Compiled = TypeVar("_Compiled")

_CANCEL_SECONDS = 1


class NoThreadError(Exception):
    """The host can start no more threads."""


async def compile_typescript(
    request: Request,
    threads: HostThreads,
    wait_for: Callable[[asyncio.Future[Any]], Awaitable[None]],
    *,
    in_session: bool,
) -> typescript.Program | Failure:
    """If `wait_for` raises, as it does when the run is stopped, the compiler is stopped too."""
    code, options = request.code, typescript.Options(request.mode == "script", in_session)
    compiled = _try_compiler(partial(typescript.compile_at_once, options=options), code)
    if compiled is not None:
        return compiled
    cancellation = typescript.Cancellation()
    compiler = partial(typescript.compile_program, options=options, cancellation=cancellation)
    try:
        compiling = threads.run(lambda: _try_compiler(compiler, code))
    except RuntimeError as error:
        raise NoThreadError(f"the TypeScript cannot be compiled: {error}") from None
    try:
        await wait_for(compiling)
    finally:
        if not compiling.done():
            cancellation.cancel()
            await asyncio.wait([compiling], timeout=_CANCEL_SECONDS)
    return compiling.result()


def _try_compiler(compiler: Callable[[str], _Compiled], code: str) -> _Compiled | Failure:
    try:
        return compiler(code)
    except typescript.SourceError as error:
        line = code.split("\n")[error.line - 1 : error.line] or [""]
        traceback = f"SyntaxError: {error}\n    {line[0].strip()[:200]}\n"
        return Failure(ErrorKind.EXCEPTION, Phase.PROGRAM, f"SyntaxError: {error}", traceback)
    except Exception as error:
        return infrastructure_failure(Phase.SETUP, f"compiling the TypeScript failed: {error}")
