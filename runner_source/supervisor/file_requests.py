"""Answers `session.files`. The work is done on a thread, one request at a time in a session."""

from __future__ import annotations

import errno
import os
import stat
from contextlib import AbstractContextManager, suppress
from itertools import islice

from remote_runtime.channel import Channel
from remote_runtime.protocol import events
from remote_runtime.protocol.messages import MessageDecoder, MessageKind
from remote_runtime.protocol.names import MAX_GIVEN_FILES
from remote_runtime.protocol.pieces import join
from remote_runtime.protocol.values import decode_value, encode_pieces
from runner_source import folders
from runner_source.confinement.walls import Walls
from runner_source.supervisor import paths
from runner_source.supervisor.run_folder import own_bytes
from runner_source.supervisor.workspace import Workspace
from runner_source.walk import OPEN_FOLDER, Entry

_KINDS = {stat.S_IFREG: "file", stat.S_IFDIR: "folder", stat.S_IFLNK: "link"}


class FileRequest:
    OPERATIONS = ("open", "read", "write", "list", "remove")

    def __init__(self, request: events.Request, workspace: Workspace, walls: Walls) -> None:
        self._request = request
        self._workspace = workspace
        self._folder = workspace.folder
        self._room_bytes = request.disk_bytes + own_bytes(walls)

    async def answer(self, channel: Channel) -> None:
        operation = self._request.operation
        if operation == "open":
            await self._store_first_files(channel)
        elif operation == "write":
            pieces = []
            while data := await channel.read():
                pieces.append(data)
            await self._write(join(pieces))
        elif operation == "remove":
            await self._workspace.in_file_turn(self._remove, self._folder.transfer.forget)
        else:
            await channel.write(
                await self._workspace.in_file_turn(
                    self._read if operation == "read" else self._list
                )
            )

    async def _store_first_files(self, channel: Channel) -> None:
        messages = MessageDecoder({MessageKind.FILE: float("inf")})
        while data := await channel.read():
            for message in messages.feed(data):
                self._folder.transfer.store(**decode_value(message.body or b""))
        await self._folder.measure()

    def _read(self) -> bytes:
        with self._find(follows_last=True) as (folder, name, _):
            flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
            with open(name, "rb", opener=lambda *_: os.open(name, flags, dir_fd=folder)) as file:
                status = os.fstat(file.fileno())
                _check_is_file(status)
                if status.st_size > self._request.message_bytes:
                    raise OSError(errno.EFBIG, f"its {status.st_size} bytes are over message_bytes")
                return file.read(status.st_size)

    def _list(self) -> bytes:
        with self._find(follows_last=True) as (folder, name, _):
            listed = os.open(name, OPEN_FOLDER, dir_fd=folder)
        rows = []
        try:
            with os.scandir(listed) as entries:
                for entry in islice(entries, MAX_GIVEN_FILES):
                    with suppress(FileNotFoundError):
                        status = entry.stat(follow_symlinks=False)
                        kind = _KINDS.get(stat.S_IFMT(status.st_mode), "other")
                        rows.append([entry.name, kind, status.st_size if kind == "file" else 0])
                if next(entries, None) is not None:
                    raise OSError(errno.EFBIG, f"it has over {MAX_GIVEN_FILES} entries")
        finally:
            os.close(listed)
        return join(encode_pieces(sorted(rows)))

    async def _write(self, data: bytes) -> None:
        """The last measure is trusted until it says no, so that many writes take linear time."""
        folder = self._folder
        most_bytes = len(data) + folders.ENTRY_BYTES * (1 + self._request.path.count("/"))
        if folder.size_bytes + most_bytes > self._room_bytes:
            await folder.measure()
        await self._workspace.in_file_turn(
            lambda: self._replace(data, most_bytes), folder.transfer.remember
        )

    def _replace(self, data: bytes, most_bytes: int) -> Entry:
        """A reader sees the old contents or the new, and a failure leaves the old."""
        with self._find(follows_last=True, creates=True) as (folder, name, prefix):
            mode, freed_bytes = 0o644, 0
            with suppress(FileNotFoundError):
                old = os.stat(name, dir_fd=folder, follow_symlinks=False)
                _check_is_file(old)
                mode, freed_bytes = old.st_mode & 0o777, old.st_blocks * 512 * (old.st_nlink == 1)
            if self._folder.size_bytes + most_bytes - freed_bytes > self._room_bytes:
                raise OSError(errno.ENOSPC, "the session's folder would be over disk_bytes")
            draft = f".{os.urandom(8).hex()}.part"
            try:
                self._folder.transfer.write_new(folder, draft, data, mode)
                os.rename(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
            finally:
                with suppress(FileNotFoundError):
                    os.unlink(draft, dir_fd=folder)
            self._folder.size_bytes += most_bytes - freed_bytes
            return self._folder.transfer.backdate(prefix, folder, name)

    def _remove(self) -> str:
        """It is moved out of every program's reach first, and only then taken apart."""
        bin_path = f"{self._folder.path}.removed"
        with self._find(follows_last=False) as (folder, name, prefix):
            if name == ".":
                raise OSError(errno.EINVAL, "name what is to be removed, without `.` or `..` last")
            os.makedirs(bin_path, exist_ok=True)
            try:
                os.rename(name, f"{bin_path}/{os.urandom(8).hex()}", src_dir_fd=folder)
            finally:
                folders.remove(bin_path)
            return prefix + name

    def _find(
        self, *, follows_last: bool, creates: bool = False
    ) -> AbstractContextManager[paths.Place]:
        folder, path = self._folder, self._request.path
        with suppress(FileExistsError):  # A program may have removed it.
            os.mkdir(folder.work)
        return paths.find(
            folder.work, folder.aliases, path, follows_last=follows_last, creates=creates
        )


def _check_is_file(status: os.stat_result) -> None:
    if stat.S_ISDIR(status.st_mode):
        raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
    if not stat.S_ISREG(status.st_mode):
        raise OSError(errno.EINVAL, "it is not a regular file")
