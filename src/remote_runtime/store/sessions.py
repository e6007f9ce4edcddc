"""Named sessions in a backend: commits, expiry, and the collection of what nothing refers to.

    heads/<tenant>/<name>                       says which pieces the session has
    pieces/<tenant>/<name>/<commit>-<digest>    is written once, and never changed
    swept                                       says when the last sweep began

The rules:
- A commit writes its new pieces, and then replaces the head if that is still the one it began from.
  So the head always names a whole state, and of two commits from one head, one fails.
- A piece's key names the commit that wrote it. So once the head no longer refers to a key, no later
  head can, and the piece can be deleted with no lock.
- A piece that no head has referred to may be part of a commit that is under way. It is deleted only
  when it is older than any commit can be.
"""

import errno
import logging
import random
import re
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from remote_runtime.store.backend import Backend, StoreError
from remote_runtime.store.head import Address, Head, SessionInfo, hashed

_HEADS_AT_ONCE = 64
_ORPHAN_SECONDS = 24 * 3600
_REMOVAL_SECONDS = 20
_REMOVAL_MARK = re.compile(rb"remote-runtime removal 1 (\d{1,12})\n")
_PATH = "([0-9a-f]{32}/[0-9a-f]{32})"
_SESSION_KEY = re.compile(f"heads/{_PATH}|pieces/{_PATH}/[0-9a-f-]{{81}}")
_SWEPT = "swept"

_logger = logging.getLogger("remote_runtime")


class UnreadableError(StoreError):
    """A head is damaged, or is from a later release. Nothing of its session is touched."""


class Stored(NamedTuple):
    """What the store had for a session when it was read."""

    head: Head | None = None
    version: str | None = None

    @property
    def commit(self) -> str | None:
        return self.head.commit if self.head else None


class SessionStore:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def read(self, address: Address, last: Stored) -> Stored:
        """`last` is given back if the session is still as it was then."""
        return self._read(address.path, last)

    def read_pieces(self, head: Head, digests: Sequence[str]) -> list[bytes | None]:
        path = Address(head.name, head.tenant).path
        return self._backend.read_all([_key(path, head.written_by[d], d) for d in digests])

    def write_pieces(self, address: Address, commit: str, pieces: Mapping[str, bytes]) -> None:
        path = address.path
        self._backend.write_all({_key(path, commit, d): piece for d, piece in pieces.items()})

    def delete_pieces(self, address: Address, commit: str, digests: Sequence[str]) -> None:
        """Delete the pieces that were written for a commit that will not be made."""
        self._backend.delete_all([_key(address.path, commit, digest) for digest in digests])

    def commit(self, head: Head, base: Stored) -> Stored | None:
        """Return `None` if the session has moved on from `base`."""
        path = Address(head.name, head.tenant).path
        version = self._backend.replace(f"heads/{path}", head.to_bytes(), base.version)
        # A refusal may be that of a retry whose first try landed, so the head is read to find out.
        now = Stored(head, version) if version is not None else self._read(path, Stored())
        if now.commit == base.commit:  # A write that was sent earlier may yet arrive.
            raise OSError(errno.EAGAIN, "it refused a write, though the session had not changed")
        with suppress(OSError):  # A sweep will find them.
            self._backend.delete_all(sorted(_keys(path, head, base.head) - _keys(path, now.head)))
        return now if now.commit == head.commit else None

    def describe_all(self, tenant: str | None, *, all_tenants: bool) -> list[SessionInfo]:
        """The most recently saved is first. Nothing is written."""
        listing = self._backend.list_all("heads" if all_tenants else f"heads/{hashed(tenant)}")
        paths = filter(None, (_path_in(key) for key, _ in listing))
        found = []
        while batch := list(islice(paths, _HEADS_AT_ONCE)):
            heads = self._backend.read_all([f"heads/{path}" for path in batch])
            for path, data in zip(batch, heads, strict=True):
                if data is None or _REMOVAL_MARK.fullmatch(data):
                    continue
                try:
                    if (head := _parse(data, path)).expires_at > time.time():
                        found.append(head.describe())
                except UnreadableError as error:
                    _logger.warning("heads/%s is not listed: %s", path, error.strerror)
        return sorted(found, key=lambda info: info.saved_at, reverse=True)

    def delete(self, address: Address) -> bool:
        """Return whether there was such a session. It need not be readable."""
        path = address.path
        try:
            if (head := self._read(path, Stored()).head) is None:
                return False
            # Other pieces stay: they may belong to a first commit that succeeds once the head goes.
            pieces = sorted(_keys(path, head))
        except UnreadableError:
            listing = self._backend.list_all(f"pieces/{path}")
            pieces = [key for key, _ in listing if _path_in(key)]
        self._backend.delete(f"heads/{path}")
        self._backend.delete_all(pieces)
        return True

    def sweep_if_due(self, interval_seconds: float, stop: threading.Event) -> None:
        """Remove expired sessions and stray pieces, unless some process has lately done so."""
        mark, now = self._backend.read(_SWEPT), time.time()
        with suppress(ValueError):
            if mark is not None and abs(now - float(mark.data)) < interval_seconds:
                return
        if self._backend.replace(_SWEPT, str(now).encode(), mark.version if mark else None):
            self.sweep(stop)

    def sweep(self, stop: threading.Event) -> None:
        old_pieces: dict[str, set[str]] = {}
        for prefix in ("heads", "pieces"):
            for key, modified_at in self._backend.list_all(prefix):
                if stop.is_set():
                    return
                if path := _path_in(key):
                    old = old_pieces.setdefault(path, set())
                    if prefix == "pieces" and modified_at < time.time() - _ORPHAN_SECONDS:
                        old.add(key)
        # In a new order each time, so that hosts which are soon stopped still get round them all.
        for path in random.SystemRandom().sample(list(old_pieces), len(old_pieces)):
            if stop.is_set():
                return
            with suppress(UnreadableError):
                head = self._read(path, Stored()).head
                self._backend.delete_all(sorted(old_pieces[path] - _keys(path, head)))

    def close(self) -> None:
        self._backend.close()

    def _read(self, path: str, last: Stored) -> Stored:
        """A session that has expired is removed here."""
        while (found := self._backend.read(f"heads/{path}")) is not None:
            if mark := _REMOVAL_MARK.fullmatch(found.data):
                if abs(time.time() - int(mark[1])) > _REMOVAL_SECONDS:  # whoever left it has died
                    self._remove(path, Stored(None, found.version))
                else:
                    time.sleep(0.02)
                continue
            is_known = found.version == last.version
            stored = last if is_known else Stored(_parse(found.data, path), found.version)
            if stored.head is not None and stored.head.expires_at > time.time():
                return stored
            self._remove(path, stored)
        return Stored()

    def _remove(self, path: str, expired: Stored) -> None:
        """Stores cannot delete on a condition, so a mark keeps commits away for a while first."""
        key, began = f"heads/{path}", time.time()
        mark = f"remote-runtime removal 1 {began:.0f}\n".encode()
        if self._backend.replace(key, mark, expired.version) is not None:
            if time.time() - began > _REMOVAL_SECONDS / 2:
                raise TimeoutError(errno.ETIMEDOUT, "it was too slow to remove an expired session")
            self._backend.delete(key)
            self._backend.delete_all(sorted(_keys(path, expired.head)))


def _parse(data: bytes, path: str) -> Head:
    try:
        head = Head.from_bytes(data)
        if Address(head.name, head.tenant).path != path:
            raise ValueError("it is that of another name")
    except ValueError as error:
        problem = f"the stored session cannot be read, and is left as it is: {error}"
        raise UnreadableError(errno.EBADMSG, problem) from None
    return head


def _key(path: str, commit: str, digest: str) -> str:
    return f"pieces/{path}/{commit}-{digest}"


def _keys(path: str, *heads: Head | None) -> set[str]:
    pieces = (piece for head in heads if head is not None for piece in head.written_by.items())
    return {_key(path, commit, digest) for digest, commit in pieces}


def _path_in(key: str) -> str | None:
    """The session's path, or `None` for a key that is not ours and must be left alone."""
    match = _SESSION_KEY.fullmatch(key)
    return match[1] or match[2] if match else None
