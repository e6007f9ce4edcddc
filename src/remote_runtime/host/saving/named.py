"""A session whose state is in a store, so that its place in a sandbox is only a cache.

The rules:
- Before each step it looks at the store. If another process has moved on, so does it.
- After each step it commits, and only then is the result given. If another commit came first, the
  step is undone. If the store fails, the live state is kept, and is *unsaved* until a commit works.
- Whatever would cost an ordinary session its variables takes this one back to its last commit.
- While it is idle, saved, and has no work in the background, the pool may have its slot.
"""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

from remote_runtime.host.engine import Engine
from remote_runtime.host.notices import NO_NOTICE, Notice
from remote_runtime.host.request import Request
from remote_runtime.host.saving import wording
from remote_runtime.host.saving.commit import Commit, store_errors_as_failures
from remote_runtime.host.saving.idling import Idler, SaveStatus
from remote_runtime.host.saving.restore import Origin, Restored
from remote_runtime.host.saving.save import Save, too_large
from remote_runtime.host.saving.transfer import StateTransfer
from remote_runtime.host.session import DIED_BETWEEN_STEPS, Loss, SessionState
from remote_runtime.host.slot import Slot
from remote_runtime.host.tags import Tags
from remote_runtime.protocol import events
from remote_runtime.protocol.archive import FILES
from remote_runtime.protocol.endings import ErrorKind, Failure, FailureError, Phase
from remote_runtime.protocol.host_side import HostRun
from remote_runtime.snapshots.state import SavedState
from remote_runtime.store.head import Address, Head
from remote_runtime.store.sessions import Stored
from remote_runtime.waiter import Waiter

_MAX_HELD_PARTS = 16
_CLOSING_SECONDS = 15
_CONFLICT = "another step of this session was saved first"
_ENDED_BEFORE_SAVING = Failure(
    ErrorKind.WORKER_EXIT,
    Phase.SAVE,
    "the run's changes were not saved: its process was lost just after the program had ended",
)


class NamedSession(SessionState):
    """`seed` is what it starts from if the store has nothing under its name."""

    def __init__(
        self,
        engine: Engine,
        first: Request,
        idle_seconds: float,
        address: Address,
        tags: Tags,
        seed: Origin | None,
    ) -> None:
        seed = seed or Origin.empty()
        super().__init__(engine, first, idle_seconds, seed)
        self.named = self
        self.step_started: asyncio.Future[None] = self._loop.create_future()
        """It is done for as long as a step's program is going."""
        self._address = address
        self._tags = tags
        self._seed = seed
        self._base = Stored()
        """The commit that the live state comes from."""
        self._unconfirmed: set[str] = set()
        """Commits of the live state that failed, and yet may have been made."""
        self._restored = Restored()
        self._unsaved: set[str] = set()
        """The parts that may differ from those of the base."""
        self._has_work_going = False
        self._requests_alongside = 0
        self._waiter = Waiter()
        self._is_unsaveable = False
        self._idler = Idler(self, idle_seconds)

    # Steps.

    async def catch_up(self) -> None:
        """Drop the live state if the store has moved on from it."""
        stored = await self._read()
        if stored.commit in self._unconfirmed:
            self._adopt(stored)
        elif stored.commit != self._base.commit:
            if stored.head is None:
                self.add_notice(wording.ON_DELETION)
            elif self._unsaved:
                self.add_notice(wording.ON_LOSING_UNSAVED)
            elif self._has_work_going:
                self.add_notice(wording.ON_LOSING_JOBS)
            self._roll_back()
            self._adopt(stored)

    async def restore(self, step: Request | None) -> Restored:
        self._restored = await super().restore(step)
        if self._base.head is None:  # None of the seed is in the store yet, nor is it overwritten.
            self._restored = Restored()
        return self._restored

    def note_step_started(self, slot: Slot) -> None:
        super().note_step_started(slot)
        if not self.step_started.done():
            self.step_started.set_result(None)

    def settle(self, step: Request, run: HostRun, slot: Slot) -> tuple[Loss | None, list[str]]:
        had_interpreter = step.language in self.languages
        self._record_contents(step, run, slot)
        self.unreported_loss = None
        if self.step_started.done():
            self.step_started = self._loop.create_future()
        is_rejected = isinstance(run.end, events.Rejected)
        if is_rejected and had_interpreter and step.language not in self.languages:
            self.lose(DIED_BETWEEN_STEPS.reason)
            return DIED_BETWEEN_STEPS, []
        if self.slot is None and not run.may_have_run:
            self._roll_back()
        return None, []

    async def conclude(self, step: Request, run: HostRun) -> tuple[Failure | None, Notice]:
        """Commit a step that has run. Return any failure to do so, and what to tell of it all."""
        assert run.ending is not None
        failure, is_kept = run.ending.failure, step.language in self.languages
        has_finished = failure is None or (
            run.ending.by_program and failure.kind is ErrorKind.EXCEPTION
        )
        has_exited = run.end is not None and run.end.status is not None and run.end.status >= 0
        if not is_kept and not (has_finished and has_exited and self.is_open):
            notice = wording.on_rolling_back("its process ended with this run", bool(self._unsaved))
            self.add_notice(wording.on_rolling_back("its process ended with an earlier run", False))
            self._roll_back()
            return _ENDED_BEFORE_SAVING if has_finished else None, notice
        notice = NO_NOTICE if run.ending.by_program or not is_kept else wording.ON_INTERRUPTION
        had_unsaved_variables = step.language in self._unsaved
        undone = replace(
            wording.ON_BEING_UNDONE, state_lost=bool(self._unsaved), files_lost=bool(self._unsaved)
        )
        self._unsaved.add(step.language)
        try:
            notice += await self.commit(step)
        except FailureError as error:
            is_live = self.is_open and error.failure.kind is not ErrorKind.CONFLICT
            notice += wording.ON_STAYING_UNSAVED if is_live else undone
            return error.with_context("the run's changes were not saved").failure, notice
        finally:
            if not is_kept:
                self._roll_back()
        if not is_kept:
            notice += replace(wording.on_exiting(step.language), state_lost=had_unsaved_variables)
        return None, notice

    def lose(self, reason: str) -> None:
        if self.slot is not None and self.slot.sandbox.connection.lost.done():
            reason = f"its sandbox was lost: {self.slot.sandbox.reason_lost}"
        if self.has_files:
            self.add_notice(wording.on_rolling_back(reason, bool(self._unsaved)))
        self._roll_back()

    def settle_chore(self, language: str, end: events.End | None) -> None:
        if end is None or not end.interpreter_kept:
            self.lose("its process ended while it was being saved")

    # Committing.

    @contextmanager
    def alongside_step(self) -> Iterator[None]:
        """For a request that is made during a step, and so is committed with it."""
        self._requests_alongside += 1
        try:
            yield
        finally:
            self._requests_alongside -= 1
            self._waiter.notify()

    def note_files_changed(self) -> None:
        self._unsaved.add(FILES)

    async def commit(self, step: Request | None = None, *, only_if_changed: bool = False) -> Notice:
        """Whoever calls this has the turn. Raise `FailureError` if the state was not stored."""
        self._unsaved.add(FILES)
        self._is_unsaveable = False
        await self._waiter.until(lambda: not self._requests_alongside)
        head, tags = self._base.head, self._tags.all
        sizes = head.state.sizes if head else {}
        reusable = {key: size for key, size in sizes.items() if key not in self._restored.damaged}
        commit = Commit(self._engine.store, self._address, self._base, reusable)
        try:
            state, notice = await self._write_pieces(commit, step)
        except FailureError as error:
            self._is_unsaveable = error.failure.kind is not ErrorKind.STORE
            await commit.abandon()
            self.notice_lost_sandbox()
            raise
        if not (only_if_changed and head and (state, tags) == (head.state, self._tags.saved)):
            self._unconfirmed.add(commit.id)
            stored = await commit.finish(state, tags, self._engine.settings.session_expiry_seconds)
            if stored is None:
                self._roll_back()
                raise FailureError(Failure(ErrorKind.CONFLICT, Phase.SAVE, _CONFLICT))
            self._adopt(stored)
            self._restored.damaged -= set(commit.written)
            self._engine.store.sweep_if_due()
        self._unsaved.clear()
        return notice

    async def _write_pieces(
        self, commit: Commit, step: Request | None
    ) -> tuple[SavedState, Notice]:
        save = Save(transfer := StateTransfer(self._engine, self, Phase.SAVE, step))
        base = self._base.head.state if self._base.head else SavedState.of([], {})
        # An interpreter that has not run since the base was saved still has the same variables.
        if self._has_work_going or self._base.head is None:
            self._unsaved.update(self.languages)
        self._has_work_going = await save.has_work_going()
        await save.stage(it for it in self.languages if it in self._unsaved)
        parts = await save.collect(commit.reusable, commit.add, self.first.limits.disk_bytes)
        await commit.flush()
        saved = {part.kind for part in parts}
        unchanged = [part for part in base.parts if not part.is_held and part.kind not in saved]
        # What failed in a part that is still the current one need not be held apart from it.
        whole = {part.listings for part in unchanged}
        held = [part for part in self._restored.held if part.listings not in whole]
        notice = wording.on_printing(save.printed)
        if held[_MAX_HELD_PARTS:]:
            notice += wording.ON_DROPPING_HELD
        # What could not be restored may be waiting for the packages that are not allowed here.
        packages = self.packages.to_record(with_refused=bool(self._restored.held))
        parts += unchanged + held[:_MAX_HELD_PARTS]
        state = SavedState.of(parts, base.sizes | save.sizes, **packages)
        if state.size_bytes > transfer.max_bytes:
            raise too_large(transfer)
        return state, notice

    async def _read(self) -> Stored:
        with store_errors_as_failures(Phase.SETUP):
            return await self._engine.store.make(lambda it: it.read(self._address, self._base))

    def _adopt(self, stored: Stored) -> None:
        self._base = stored
        self.origin = self._origin_in(stored.head) if stored.head else self._seed
        self._unconfirmed.clear()
        self._tags.saved = frozenset(stored.head.tags if stored.head else ())
        self._tags.unsaved -= self._tags.saved

    def _origin_in(self, head: Head) -> Origin:
        async def fetch(digests: Sequence[str]) -> list[bytes | None]:
            with store_errors_as_failures(Phase.SETUP):
                pieces = await self._engine.store.make(lambda it: it.read_pieces(head, digests))
            if None in pieces and (await self._read()).commit != head.commit:
                raise FailureError(Failure(ErrorKind.CONFLICT, Phase.SETUP, _CONFLICT))
            return pieces

        return Origin(head.state, fetch)

    def _roll_back(self) -> None:
        """Drop the live state. The next step restores the last commit."""
        self.discard_live_state()
        self._unsaved.clear()
        self._unconfirmed.clear()
        self._restored, self._has_work_going = Restored(), False

    # Between steps.

    @property
    def save_status(self) -> SaveStatus:
        if self._unsaved and self._is_unsaveable:
            return SaveStatus.UNSAVEABLE
        return SaveStatus.PENDING if self._unsaved or self._has_work_going else SaveStatus.SAVED

    def give_up_slot(self) -> None:
        self.notice_lost_sandbox()
        if self.save_status is SaveStatus.UNSAVEABLE:
            self.lose("it was idle, and its later steps could not be saved")
        elif self.save_status is SaveStatus.PENDING:
            self._expire()
        self._roll_back()

    async def save_between_steps(self, *, even_if_working: bool) -> None:
        """Work that goes on is not saved as it goes, since a commit can fail another's step."""
        self.notice_lost_sandbox()
        await self.catch_up()
        if self.slot is None:
            return
        save = Save(StateTransfer(self._engine, self, Phase.SAVE))
        if even_if_working or self._unsaved or not await save.has_work_going():
            try:
                self.add_notice(await self.commit(only_if_changed=True))
            except FailureError as error:
                if error.failure.kind is ErrorKind.CONFLICT:
                    self.add_notice(wording.ON_LOSING_UNSAVED)
                raise

    async def close(self) -> None:
        """What is not in the store yet is given one more chance."""
        self._stop_idling()
        if self.slot is not None and self.save_status is SaveStatus.PENDING:
            turn = self.turns.request()
            try:
                with suppress(FailureError, TimeoutError):
                    async with asyncio.timeout(_CLOSING_SECONDS):
                        if await asyncio.shield(turn.admitted):
                            await self.save_between_steps(even_if_working=True)
            finally:
                self.turns.release(turn)
        await super().close()
        await self._idler.close()

    def _begin_idling(self) -> None:
        self._idler.begin()

    def _stop_idling(self) -> None:
        self._idler.stop()
        super()._stop_idling()
