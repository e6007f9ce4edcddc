"""A session between its steps: its slot in a sandbox, what it has there, and what it has lost.

A session has one folder, and an interpreter for each language that it has used. A crash or a limit
can take an interpreter, and so its variables, while the rest stays. Losing the sandbox takes all.
"""

import asyncio
import itertools
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from enum import IntEnum
from typing import TYPE_CHECKING, NamedTuple

from remote_runtime.host import attempt
from remote_runtime.host.admission import Admission
from remote_runtime.host.notices import NO_NOTICE, Notice
from remote_runtime.host.request import NO_UPLOADS, Request, Uploads, inputs_for
from remote_runtime.host.session_packages import SessionPackages
from remote_runtime.host.slot import Slot
from remote_runtime.protocol import events
from remote_runtime.protocol.endings import Phase
from remote_runtime.protocol.host_side import HostRun
from remote_runtime.protocol.state import HostState
from remote_runtime.waiter import Alarm

if TYPE_CHECKING:
    from remote_runtime.host.engine import Engine
    from remote_runtime.host.network.egress import Egress
    from remote_runtime.host.saving.named import NamedSession
    from remote_runtime.host.saving.restore import Origin, Restored

_ids = itertools.count(1)
_FROM_SNAPSHOT = "It has started again from the snapshot that it was opened with."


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
    def __init__(
        self, engine: "Engine", first: Request, idle_seconds: float, origin: "Origin | None"
    ) -> None:
        self._engine = engine
        self._loop = asyncio.get_running_loop()
        self.first = first
        """The arguments that the session was opened with, as a request with no code."""
        self.origin = origin
        """The saved state that it starts from, whenever it has no folder."""
        self.named: NamedSession | None = None
        """Itself, if it is kept in a store."""
        self.turns = Admission(1, engine.settings.max_queued_runs)
        self.id = next(_ids)
        """How the supervisor knows the session. It changes when the host closes it there."""
        self.slot: Slot | None = None
        """Set for as long as the session has a folder in some sandbox."""
        self.opened: asyncio.Future[None] = self._loop.create_future()
        """It is done for as long as the session has a folder that holds its first files."""
        self.closed: asyncio.Future[None] = self._loop.create_future()
        self.undelivered = NO_UPLOADS
        """Inputs and files of TypeScript that failed to compile. A later step takes them along."""
        self.unreported_loss: Loss | None = None
        self.egress: Egress | None = None
        """The connections that go on between its steps."""
        may_have_packages = first.packages or engine.settings.installable
        self.packages = SessionPackages(first.packages, "" if may_have_packages else None)
        self.latest_limits = first.limits
        self.unrestored: dict[str, str] = {}
        """What it lacks of its origin, with the reasons."""
        self._interpreters: dict[str, object] = {}
        """By language, the descriptions of the bindings that each is known to have."""
        self._notice = NO_NOTICE
        self._restore_notices: dict[str, Notice] = {}
        """By part. The files' is for the next step, and a language's for its own next step."""
        self._users = 0
        self._idle_seconds = idle_seconds
        self._expiry = Alarm(idle_seconds, self._expire)
        self._closings: set[asyncio.Task[None]] = set()

    @property
    def has_files(self) -> bool:
        return self.opened.done()

    @property
    def is_open(self) -> bool:
        is_reachable = self.slot is not None and not self.slot.sandbox.connection.lost.done()
        return is_reachable and self.has_files

    @property
    def needs_restoring(self) -> bool:
        return self.origin is not None and not self.has_files

    @property
    def languages(self) -> list[str]:
        """Those that have an interpreter."""
        return sorted(self._interpreters)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        self.begin_use()
        try:
            yield
        finally:
            self.end_use()

    def begin_use(self) -> None:
        """It expires only once nothing has used it for its idle time."""
        self._stop_idling()
        self._users += 1

    def end_use(self) -> None:
        self._users -= 1
        if self.slot is not None and not self._users:
            self._begin_idling()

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
        if self.has_files:  # sending the files again could overwrite an edit
            first = replace(first, files=[], skipped_files={})
        return first + uploads

    def occupy(self, slot: Slot) -> None:
        self.slot, slot.is_for_session = slot, True

    def note_step_started(self, slot: Slot) -> None:
        self.occupy(slot)
        self._note_files()

    def note_first_files_sent(self) -> None:
        """They were sent without a step, so the next step reports those that were skipped."""
        self.undelivered += Uploads(skipped_files=self.first.uploads.skipped_files)
        self._note_files()

    async def restore(self, step: Request | None) -> "Restored":
        """Whoever calls this has the turn, and has given the session a slot."""
        from remote_runtime.host.saving.restore import restore
        from remote_runtime.host.saving.transfer import StateTransfer

        assert self.origin is not None
        assert self.slot is not None
        try:
            state = self.origin.state
            if state.given_packages or state.asked_packages or self.packages.key is not None:
                from remote_runtime.host.packages.needs import PackageNeeds

                needs = PackageNeeds(self.slot.sandbox, self._engine.settings, self)
                await needs.provide_for_restoring(state)
            restored = await restore(
                StateTransfer(self._engine, self, Phase.SETUP, step), self.origin
            )
        except BaseException:
            self.discard_live_state()
            raise
        self.unrestored = restored.failed
        return restored

    def note_restored(
        self, languages: Collection[str], notices: dict[str, Notice], *, is_overlaid: bool
    ) -> None:
        self._interpreters = dict.fromkeys(languages)
        self._restore_notices = notices
        if is_overlaid:
            self.note_first_files_sent()
        self._note_files()

    def add_notice(self, notice: Notice) -> None:
        """Put it in the result of the next step that runs."""
        self._notice += notice

    @property
    def unreported_restore_notice(self) -> Notice:
        return sum(self._restore_notices.values(), NO_NOTICE)

    def take_notice(self, language: str) -> Notice:
        notice, self._notice = self._notice, NO_NOTICE
        for kind in ("files", language) if self._restore_notices else ():
            notice += self._restore_notices.pop(kind, NO_NOTICE)
        return notice

    def settle_chore(self, language: str, end: events.End | None) -> None:
        """Take in what became of an interpreter that was asked to save its variables."""
        reason = "its process ended while it was being saved"
        if (kept := _kept_by(end)) is _Contents.NOTHING:
            self.lose(reason)
        elif kept is _Contents.FILES and language in self._interpreters:
            del self._interpreters[language]
            self.unreported_loss = self.unreported_loss or Loss(reason, includes_files=False)

    def settle(self, step: Request, run: HostRun, slot: Slot) -> tuple[Loss | None, list[str]]:
        """Take in what became of a step. Return the loss and the notes for its result."""
        assert run.ending is not None
        has_run, kept, had = run.state is HostState.RAN, _kept_by(run.end), self._contents_for(step)
        is_rejected = isinstance(run.end, events.Rejected)
        if is_rejected and kept is _Contents.FILES and had is _Contents.VARIABLES:
            self.unreported_loss, had = DIED_BETWEEN_STEPS, kept
        loss, notes = self.unreported_loss, []
        if loss is not None:
            notes.append(
                f"The session started afresh before this run, so {loss.consequence}. "
                f"Its state was lost because {loss.reason}."
            )
            notes += [_FROM_SNAPSHOT] * (loss.includes_files and self.origin is not None)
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
        self._record_contents(step, run, slot)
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
        if self.has_files:
            self.unreported_loss = Loss(reason)
        self.discard_live_state()

    def discard_live_state(self) -> None:
        """Give up the folder and the interpreters, and say nothing of it."""
        self._stop_idling()
        self._expiry.cancel()
        if self.slot is None:
            return
        if self.slot.sandbox.connection.lost.done():
            self.slot.release()
        else:
            self.slot.is_leaving = True
            self._track_closing(asyncio.create_task(_close_in_sandbox(self.id, self.slot)))
        self.id, self.slot = next(_ids), None
        self._forget_contents()

    async def close(self) -> None:
        self._stop_idling()
        self._expiry.cancel()
        if not self.closed.done():
            self.closed.set_result(None)
        self.lose("it was closed")
        if self._closings:
            await asyncio.wait(self._closings)

    def _expire(self) -> None:
        self.lose(f"it expired after {self._idle_seconds:g} s idle (session_idle_seconds)")

    def _begin_idling(self) -> None:
        self._expiry.set()

    def _stop_idling(self) -> None:
        self._expiry.clear()
        if self.slot is not None:
            self.slot.withdraw_offer()

    def _contents_for(self, step: Request) -> _Contents:
        if step.language in self._interpreters:
            return _Contents.VARIABLES
        return _Contents.FILES if self.has_files else _Contents.NOTHING

    def _record_contents(self, step: Request, run: HostRun, slot: Slot) -> None:
        """Record what the sandbox has of the session, now that a step has ended."""
        has_run, kept = run.state is HostState.RAN, _kept_by(run.end)
        contents = kept if has_run else min(kept, self._contents_for(step))
        if not isinstance(run.end, events.Rejected):
            waiting = self.undelivered.inputs if step.language != "typescript" else []
            self.undelivered = Uploads(waiting) if waiting else NO_UPLOADS
        self.latest_limits = step.limits
        self.slot, slot.is_for_session = (slot if kept else None), bool(kept)
        if contents is _Contents.VARIABLES:
            self._interpreters[step.language] = step.bindings.descriptions if has_run else None
        elif contents is _Contents.FILES:
            self._interpreters.pop(step.language, None)
        else:
            self._forget_contents()

    def _note_files(self) -> None:
        if not self.has_files:
            self.opened.set_result(None)

    def _track_closing(self, closing: asyncio.Task[None]) -> None:
        self._closings.add(closing)
        closing.add_done_callback(self._closings.discard)

    def _forget_contents(self) -> None:
        for stream in self.egress.close() if self.egress else ():
            self._track_closing(stream)
        self._interpreters, self.egress = {}, None
        if self.has_files:
            self.opened = self._loop.create_future()


def _kept_by(end: events.End | None) -> _Contents:
    if end is None or not (end.is_clean and end.folder_kept):
        return _Contents.NOTHING
    return _Contents.VARIABLES if end.interpreter_kept else _Contents.FILES


async def _close_in_sandbox(session_id: int, slot: Slot) -> None:
    try:
        if not await slot.sandbox.connection.close_session(session_id, attempt.CLEANUP_SECONDS):
            slot.sandbox.retire()
    finally:
        slot.release()
