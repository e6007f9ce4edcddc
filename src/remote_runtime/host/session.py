"""A session between its steps: its slot in a sandbox, what it has there, and what it has lost.

A session has one folder, and an interpreter for each language that it has used. A crash or a limit
can take an interpreter, and so its variables, while the rest stays. Losing the sandbox takes all.
"""

import asyncio
import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from enum import IntEnum
from typing import NamedTuple

from remote_runtime.host import attempt
from remote_runtime.host.admission import Admission
from remote_runtime.host.pool import Slot
from remote_runtime.host.request import NO_UPLOADS, Request, Uploads, inputs_for
from remote_runtime.protocol import events
from remote_runtime.protocol.host_side import HostRun
from remote_runtime.protocol.state import HostState

_ids = itertools.count(1)


class Loss(NamedTuple):
    """The loss of a session's variables."""

    reason: str
    includes_files: bool = True

    @property
    def consequence(self) -> str:
        if self.includes_files:
            return "earlier variables and files are gone"
        return "of the earlier variables and files, only the files in the working folder were kept"


DIED_BETWEEN_STEPS = Loss("its process died between runs", includes_files=False)


class _Contents(IntEnum):
    """What earlier steps have left for the next. Each includes those before it."""

    NOTHING = 0
    FILES = 1
    VARIABLES = 2


class SessionState:
    def __init__(self, first: Request, idle_seconds: float, max_queued_runs: int) -> None:
        self._loop = asyncio.get_running_loop()
        self.first = first
        """The arguments that the session was opened with, as a request with no code."""
        self.turns = Admission(1, max_queued_runs)
        self.id = next(_ids)
        """How the supervisor knows the session. It changes when the host closes it there."""
        self.slot: Slot | None = None
        """Set for as long as the session has a folder in some sandbox."""
        self.opened: asyncio.Future[None] = self._loop.create_future()
        """Resolves when it next comes to have a folder that holds its first files."""
        self.closed: asyncio.Future[None] = self._loop.create_future()
        self.undelivered = NO_UPLOADS
        """Inputs and files of TypeScript that failed to compile. A later step takes them along."""
        self.unreported_loss: Loss | None = None
        self._has_files = False
        self._interpreters: dict[str, object] = {}
        """By language, the descriptions of the bindings that each is known to have."""
        self._users = 0
        self._idle_seconds = idle_seconds
        self._idle_timer: asyncio.TimerHandle | None = None
        self._closings: set[asyncio.Task[None]] = set()

    @property
    def is_open(self) -> bool:
        is_reachable = self.slot is not None and not self.slot.sandbox.connection.lost.done()
        return is_reachable and self._has_files

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """It expires only once nothing has used it for its idle time."""
        if self._idle_timer is not None:
            self._idle_timer.cancel()
        self._users += 1
        try:
            yield
        finally:
            self._users -= 1
            if self.slot is not None and not self._users:
                reason = f"it expired after {self._idle_seconds:g} s idle (session_idle_seconds)"
                self._idle_timer = self._loop.call_later(self._idle_seconds, self.lose, reason)

    def notice_lost_sandbox(self) -> None:
        """Only whoever has the turn may call this, since a step that is going reports its own."""
        if self.slot is not None and self.slot.sandbox.connection.lost.done():
            self.lose("its sandbox was lost")

    def has_bindings(self, step: Request) -> bool:
        return self._interpreters.get(step.language) == step.bindings.descriptions

    def uploads_for(self, step: Request) -> Uploads:
        """Add to a step's own uploads whatever the session lacks of its first ones."""
        uploads = self.undelivered
        if step.language != "typescript" and uploads.inputs:
            uploads = replace(uploads, inputs=[])
        uploads += step.uploads
        if step.language in self._interpreters:
            return uploads
        first = inputs_for(step.language, self.first)
        if self._has_files:  # sending the files again could overwrite an edit
            first = replace(first, files=[], skipped_files={})
        return first + uploads

    def occupy(self, slot: Slot) -> None:
        self.slot, slot.is_for_session = slot, True

    def note_step_started(self, slot: Slot) -> None:
        self.occupy(slot)
        self._note_files()

    def note_first_files_sent(self) -> None:
        """That was without a step, so the next one tells what was left out."""
        self.undelivered += Uploads(skipped_files=self.first.uploads.skipped_files)
        self._note_files()

    def settle(self, step: Request, run: HostRun, slot: Slot) -> tuple[Loss | None, list[str]]:
        """Take in what became of a step. Return the loss and the notes for its result."""
        assert run.ending is not None
        has_run, kept, had = run.state is HostState.RAN, _kept_by(run), self._contents_for(step)
        if not isinstance(run.end, events.Rejected):
            waiting = self.undelivered.inputs if step.language != "typescript" else []
            self.undelivered = Uploads(waiting) if waiting else NO_UPLOADS
        elif kept is _Contents.FILES and had is _Contents.VARIABLES:
            self.unreported_loss, had = DIED_BETWEEN_STEPS, kept
        loss, notes = self.unreported_loss, []
        if loss is not None:
            notes.append(
                f"The session started afresh before this run, so {loss.consequence}. "
                f"Its state was lost because {loss.reason}."
            )
        if has_run:  # until a step has run, the user has not seen what starting afresh means
            self.unreported_loss, had = None, _Contents.VARIABLES
        if kept < had:
            latest = Loss("its process ended with an earlier run", kept is _Contents.NOTHING)
            loss = latest._replace(includes_files=True) if loss and loss.includes_files else latest
            notes.append(
                f"The session's process ended with this run, so its state is lost: "
                f"{latest.consequence}."
            )
        elif has_run and not run.ending.by_program:
            notes.append("The run was interrupted. The session's state was kept.")
        self._keep(step, min(had, kept), has_run)
        self.slot, slot.is_for_session = (slot if kept else None), bool(kept)
        if loss is not None and (others := sorted(self._interpreters.keys() - {step.language})):
            notes.append(f"Its variables in {' and '.join(others)} are untouched.")
        if kept and (warning := slot.sandbox.warn_if_closing()):
            notes.append(warning)
        return loss, notes

    def lose(self, reason: str) -> None:
        """Give up the folder and the interpreters, and have the next result give this reason.

        If the sandbox is lost already, that is the reason instead.
        """
        if self.slot is None:
            return
        if self.slot.sandbox.connection.lost.done():
            reason = f"its sandbox was lost: {self.slot.sandbox.reason_lost}"
            self.slot.release()
        else:
            closing = asyncio.create_task(_close_in_sandbox(self.id, self.slot))
            self._closings.add(closing)
            closing.add_done_callback(self._closings.discard)
        if self._has_files:
            self.unreported_loss = Loss(reason)
        self.id, self.slot = next(_ids), None
        self._has_files, self._interpreters = False, {}

    async def close(self) -> None:
        if self._idle_timer is not None:
            self._idle_timer.cancel()
        if not self.closed.done():
            self.closed.set_result(None)
        self.lose("it was closed")
        if self._closings:
            await asyncio.wait(self._closings)

    def _contents_for(self, step: Request) -> _Contents:
        if step.language in self._interpreters:
            return _Contents.VARIABLES
        return _Contents.FILES if self._has_files else _Contents.NOTHING

    def _keep(self, step: Request, contents: _Contents, has_run: bool) -> None:
        if contents is _Contents.VARIABLES:
            self._interpreters[step.language] = step.bindings.descriptions if has_run else None
        elif contents is _Contents.FILES:
            self._interpreters.pop(step.language, None)
        else:
            self._has_files, self._interpreters = False, {}

    def _note_files(self) -> None:
        if not self._has_files:
            self._has_files = True
            self.opened.set_result(None)
            self.opened = self._loop.create_future()


def _kept_by(run: HostRun) -> _Contents:
    if run.end is None or not (run.end.is_clean and run.end.folder_kept):
        return _Contents.NOTHING
    return _Contents.VARIABLES if run.end.interpreter_kept else _Contents.FILES


async def _close_in_sandbox(session_id: int, slot: Slot) -> None:
    try:
        if not await slot.sandbox.connection.close_session(session_id, attempt.CLEANUP_SECONDS):
            slot.sandbox.retire()
    finally:
        slot.release()
