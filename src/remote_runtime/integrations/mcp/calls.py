"""One call of the client's, from the start of its run until its reply."""

import asyncio
import contextvars
from collections.abc import Callable, Coroutine
from typing import Any

from mcp.server.session import ServerSession

from remote_runtime import AbortSignal, RunResult
from remote_runtime.integrations.mcp.callers import Caller, current_caller
from remote_runtime.integrations.mcp.progress import Progress

_PROGRESS_SECONDS = 1


class Call:
    """Runs a program in a task, by calling `start` with `signal` and `on_log`."""

    def __init__(
        self,
        caller: Caller,
        start: Callable[..., Coroutine[Any, Any, RunResult]],
        *,
        in_session: bool,
    ) -> None:
        self.caller, self.in_session = caller, in_session
        self._signal, self._progress = AbortSignal(), Progress()
        context = contextvars.copy_context()
        context.run(current_caller.set, caller)
        # In a task of its own, since the SDK would also cancel the run's cleanup and its audit.
        work = start(signal=self._signal, on_log=self._progress.add)
        self.run = asyncio.create_task(work, context=context)
        self.run.add_done_callback(lambda _: caller.end())

    async def wait(self, session: ServerSession) -> dict[str, Any]:
        """Wait until the run ends, or has questions that must go in a reply. Return those."""
        self.caller.session = session
        try:
            while not self.run.done():
                if questions := self.caller.take_questions():
                    return questions
                if not await self._wait_for_end_or_question():
                    await self._progress.report(session)
        except asyncio.CancelledError:
            self.abort("the client cancelled the call")
            raise
        return {}

    def abort(self, reason: str) -> None:
        self._signal.abort(reason)

    async def _wait_for_end_or_question(self) -> bool:
        """Return false if neither has come by the time that progress is due."""
        asked = asyncio.create_task(self.caller.has_questions.wait())
        either: list[asyncio.Future[Any]] = [self.run, asked]
        try:
            done, _ = await asyncio.wait(
                either, timeout=_PROGRESS_SECONDS, return_when=asyncio.FIRST_COMPLETED
            )
        finally:
            asked.cancel()
        return bool(done)
