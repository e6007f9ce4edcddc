"""One commit of a named session, from its first piece to its head."""

import os
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress

from remote_runtime.host.store_calls import StoreCalls
from remote_runtime.protocol.endings import ErrorKind, Failure, FailureError, Phase
from remote_runtime.snapshots.state import SavedState
from remote_runtime.store.backend import StoreError
from remote_runtime.store.head import Address, Head
from remote_runtime.store.sessions import Stored

_BYTES_AT_ONCE = 8 * 2**20


class Commit:
    """`reusable` are the pieces of `base` that are not known to be damaged."""

    def __init__(
        self, calls: StoreCalls, address: Address, base: Stored, reusable: Mapping[str, int]
    ) -> None:
        self.id = os.urandom(8).hex()
        self.reusable = reusable
        self._calls = calls
        self._address = address
        self._base = base
        self.written: list[str] = []
        self._waiting: dict[str, bytes] = {}
        self._waiting_bytes = 0

    async def add(self, digest: str, piece: bytes) -> None:
        self._waiting[digest] = piece
        self._waiting_bytes += len(piece)
        if self._waiting_bytes >= _BYTES_AT_ONCE:
            await self.flush()

    async def flush(self) -> None:
        pieces, self._waiting, self._waiting_bytes = self._waiting, {}, 0
        self.written += pieces
        if pieces:
            with store_errors_as_failures(Phase.SAVE):
                await self._calls.make(lambda it: it.write_pieces(self._address, self.id, pieces))

    async def abandon(self) -> None:
        """Delete the pieces. Never call this after `finish`, which can fail and yet commit."""
        if written := self.written:
            with suppress(StoreError):
                await self._calls.make(lambda it: it.delete_pieces(self._address, self.id, written))

    async def finish(
        self, state: SavedState, tags: Collection[str], expiry_seconds: float
    ) -> Stored | None:
        """Return `None` if another commit came first."""
        written_by = {**self._base.head.written_by} if self._base.head else {}
        written_by |= dict.fromkeys(self.written, self.id)
        head = Head(
            name=self._address.name,
            tenant=self._address.tenant,
            commit=self.id,
            saved_at=(now := time.time()),
            expires_at=now + expiry_seconds,
            tags=tuple(sorted(tags)),
            state=state,
            written_by={digest: written_by[digest] for digest in state.sizes},
        )
        with store_errors_as_failures(Phase.SAVE):
            return await self._calls.make(lambda it: it.commit(head, self._base))


@contextmanager
def store_errors_as_failures(phase: Phase) -> Iterator[None]:
    try:
        yield
    except StoreError as error:
        raise FailureError(Failure(ErrorKind.STORE, phase, error.strerror or str(error))) from None
