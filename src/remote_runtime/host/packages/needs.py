"""Which packages a run needs: those that the host gave it, and those that programs asked for."""

import asyncio
from typing import Any

from remote_runtime.host.notices import Notice
from remote_runtime.host.packages.delivery import Delivery
from remote_runtime.host.request import Request
from remote_runtime.host.sandbox import PooledSandbox
from remote_runtime.host.session import SessionState
from remote_runtime.packages.failures import PackageError
from remote_runtime.packages.permission import split_allowed
from remote_runtime.packages.requirements import Requirements, name_of, parse
from remote_runtime.protocol.endings import ErrorKind, Failure, FailureError, Phase
from remote_runtime.protocol.values import well_formed
from remote_runtime.settings import Settings
from remote_runtime.snapshots.state import SavedState

_MOST_SHOWN = 5


class PackageNeeds:
    def __init__(
        self, sandbox: PooledSandbox, settings: Settings, session: SessionState | None
    ) -> None:
        self._lost = sandbox.connection.lost
        self._delivery = sandbox.delivery = sandbox.delivery or Delivery(sandbox, settings)
        self._installable = settings.installable
        self._session = session

    async def provide_for(self, run: Request) -> str | None:
        """Return its environment's key, as in `Start`. Raise `FailureError` if it cannot be had."""
        if self._session is not None:
            return await self._provide_for_step(run, self._session)
        wanted = run.packages | run.asked_packages
        if run.language != "shell":  # It needs only its own language's.
            wanted = wanted._replace(**{"npm" if run.language == "python" else "python": ()})
        return await self._provide(wanted, is_asked=bool(run.asked_packages)) or None

    async def provide_for_restoring(self, state: SavedState) -> None:
        """The recorded packages are checked again, since any program could have written them."""
        assert self._session is not None
        packages = self._session.packages
        given_names = set(map(name_of, packages.given.as_list()))
        no_longer_given = [it for it in state.given_packages if name_of(it) not in given_names]
        recorded = [*no_longer_given, *state.asked_packages]
        packages.asked, refused = split_allowed(recorded, self._installable, packages.given)
        packages.refused, packages.unfetched, reasons = tuple(refused), (), [*refused.values()]
        if packages.key is not None:
            try:
                packages.key = await self._provide(packages.given | packages.asked)
            except FailureError as error:
                if not packages.asked or self._lost.done() or self._session.closed.done():
                    raise
                packages.unfetched, packages.asked = tuple(packages.asked.as_list()), Requirements()
                reasons.append(error.failure.message)
                packages.key = await self._provide(packages.given)
        if shown := well_formed("; ".join(reasons[:_MOST_SHOWN])):
            note = f"The session was restored without some of its packages: {shown}"
            self._session.add_notice(Notice((note,)))

    async def _provide_for_step(self, step: Request, session: SessionState) -> str:
        packages, asked = session.packages, session.packages.asked
        if step.asked_packages:
            asked = _updated(asked, step.asked_packages)
        before, is_new = packages.key, asked != packages.asked
        key = await self._provide(packages.given | asked, is_asked=is_new)
        packages.key, packages.asked = key, asked
        if is_new and before:
            old, new = (self._delivery.versions.get(each, {}) for each in (before, key))
            changes = [f"{it} to {new[it]}" for it in old if new.get(it, old[it]) != old[it]]
            if shown := ", ".join(changes[:_MOST_SHOWN]):
                advice = "A module that was imported before is still of the old version."
                session.add_notice(Notice((f"Installing changed {shown}. {advice}",)))
        return key

    async def _provide(self, wanted: Requirements, *, is_asked: bool = False) -> str:
        """A failure is of the kind `PACKAGE` only if the program has just asked for something."""
        if not wanted:
            return ""
        endings: list[asyncio.Future[Any]] = [self._lost]
        endings += [self._session.closed] if self._session else []
        try:
            return await self._delivery.provide(wanted, endings)
        except PackageError as error:
            is_programs_fault = is_asked and not self._lost.done()
            kind = ErrorKind.PACKAGE if is_programs_fault else ErrorKind.WORKER_EXIT
            raise FailureError(Failure(kind, Phase.SETUP, str(error))) from None


def _updated(earlier: Requirements, latest: Requirements) -> Requirements:
    """A requirement replaces any earlier one of its name, unless it is only that name."""
    had = set(map(name_of, earlier.as_list()))
    added = [text for text in latest.as_list() if text not in had]
    names = set(map(name_of, added))
    kept = [text for text in earlier.as_list() if name_of(text) not in names]
    try:
        return parse(kept + added)
    except ValueError as error:  # There are too many.
        raise FailureError(Failure(ErrorKind.PACKAGE, Phase.SETUP, str(error))) from None
