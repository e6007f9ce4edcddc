"""A session between its steps: its slot in a sandbox, what it has there, and what it has lost.

A session's folder and its interpreter have separate lives. A crash or a limit can take the
interpreter, and so the variables, while the folder stays. Losing the sandbox takes both.
"""

import asyncio
import itertools
from dataclasses import replace
from enum import IntEnum
from typing import NamedTuple

from remote_runtime.host import attempt
from remote_runtime.host.admission import Admission
from remote_runtime.host.pool import Slot
from remote_runtime.host.request import NO_UPLOADS, Request, Uploads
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
        self.first = first
        """The arguments that the session was opened with, as a request with no code."""
        self.turns = Admission(1, max_queued_runs)
        self.id = next(_ids)
        """How the supervisor knows the session. It changes when the host closes it there."""
        self.slot: Slot | None = None
        """Set for as long as the session has a folder in some sandbox."""
        self.undelivered = NO_UPLOADS
        """Inputs and files of steps that failed to compile. They are sent with the next step."""
        self.bindings_in_place: object = None
        """The descriptions of the bindings that the interpreter already has."""
        self.unreported_loss: Loss | None = None
        self._contents = _Contents.NOTHING
        self._idle_seconds = idle_seconds
        self._idle_timer: asyncio.TimerHandle | None = None
        self._closings: set[asyncio.Task[None]] = set()

    def begin_step(self) -> None:
        if self._idle_timer is not None:
            self._idle_timer.cancel()
        if self.slot is not None and self.slot.sandbox.connection.lost.done():
            self.lose("its sandbox was lost")

    def end_step(self) -> None:
        if self.slot is not None:
            reason = f"it expired after {self._idle_seconds:g} s idle (session_idle_seconds)"
            loop = asyncio.get_running_loop()
            self._idle_timer = loop.call_later(self._idle_seconds, self.lose, reason)

    def uploads_for(self, step: Request) -> Uploads:
        """Add to a step's own uploads whatever the session lacks of its first ones."""
        uploads = self.undelivered + step.uploads
        if self._contents is _Contents.VARIABLES:
            return uploads
        if self._contents is _Contents.FILES:  # sending the files again could overwrite an edit
            return replace(self.first.uploads, files=[], skipped_files={}) + uploads
        return self.first.uploads + uploads

    def settle(self, step: Request, run: HostRun, slot: Slot) -> tuple[Loss | None, list[str]]:
        """Take in what became of a step. Return the loss and the notes for its result."""
        assert run.ending is not None
        has_run, kept = run.state is HostState.RAN, _kept_by(run)
        if not isinstance(run.end, events.Rejected):
            self.undelivered = NO_UPLOADS
        elif kept is _Contents.FILES and self._contents is _Contents.VARIABLES:
            self.unreported_loss, self._contents = DIED_BETWEEN_STEPS, kept
        loss, notes, self.bindings_in_place = self.unreported_loss, [], None
        if loss is not None:
            notes.append(
                f"The session started afresh before this run, so {loss.consequence}. "
                f"Its state was lost because {loss.reason}."
            )
        if has_run:  # until a step has run, the user has not seen what starting afresh means
            self.unreported_loss, self._contents = None, _Contents.VARIABLES
        if kept < self._contents:
            latest = Loss("its process ended with an earlier run", kept is _Contents.NOTHING)
            loss = latest._replace(includes_files=True) if loss and loss.includes_files else latest
            notes.append(
                f"The session's process ended with this run, so its state is lost: "
                f"{latest.consequence}."
            )
        elif has_run:
            self.bindings_in_place = step.bindings.descriptions
            if not run.ending.by_program:
                notes.append("The run was interrupted. The session's state was kept.")
        self._contents = min(self._contents, kept)
        self.slot, slot.is_for_session = (slot if kept else None), bool(kept)
        if kept and (warning := slot.sandbox.warn_if_closing()):
            notes.append(warning)
        return loss, notes

    def lose(self, reason: str) -> None:
        """Give up the folder and the interpreter, and have the next result give this reason.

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
        if self._contents:
            self.unreported_loss = Loss(reason)
        self.id, self.slot, self.bindings_in_place = next(_ids), None, None
        self._contents = _Contents.NOTHING

    async def close(self) -> None:
        if self._idle_timer is not None:
            self._idle_timer.cancel()
        self.lose("it was closed")
        if self._closings:
            await asyncio.wait(self._closings)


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
