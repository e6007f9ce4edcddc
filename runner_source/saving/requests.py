"""Answers the requests that save, restore and copy a session's state.

An interpreter saves its variables as files in a staging folder, and restores them from there. So
here every part of a state is a folder, and nothing here looks inside a file.
"""

from __future__ import annotations

import json
import os
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from itertools import islice

from remote_runtime.channel import Channel
from remote_runtime.protocol import archive, events
from remote_runtime.protocol.archive import FILES, Record
from remote_runtime.protocol.skipped import SUMMARY
from runner_source import walk
from runner_source.confinement.walls import Walls
from runner_source.saving.folder_reader import ByteBudget, FolderReader, OpenEntry, Packer
from runner_source.saving.folder_writer import FolderWriter
from runner_source.supervisor.run_folder import own_bytes
from runner_source.supervisor.workspace import Workspace
from runner_source.worker.contract import staging_folder_name

_BATCH_BYTES = 2**20
_BATCH_RECORDS = 64
_MAX_FAILURES = 1000


class StateRequest:
    """The operations are `save`, `restore`, `copy` and `tidy`. An `ORDER` has their arguments."""

    def __init__(
        self,
        request: events.Request,
        workspace: Workspace,
        walls: Walls,
        find_session: Callable[[int], Workspace],
        channel: Channel,
    ) -> None:
        self._request = request
        self._workspace = workspace
        self._folder = workspace.folder
        self._own_bytes = own_bytes(walls)
        self._find_session = find_session
        self._channel = channel
        self._decoder = archive.record_decoder(float("inf"))
        self._records: deque[tuple[int, bytes]] = deque()

    async def answer(self) -> None:
        operation = getattr(self, f"_{self._request.operation}")
        if (order := await self._next_record()) is not None:
            await operation(**json.loads(order[1]))

    async def _save(
        self, parts: list[str], known: list[str], max_bytes: int, disk_bytes: int | None = None
    ) -> None:
        """Send these parts, without the pieces that are `known`. Then empty the staging folder."""
        workspace = self._workspace
        packer = Packer(set(known), workspace.file_digests, _MappedInodes(workspace))

        def records() -> Iterator[bytes]:
            for part in parts:
                budget = _snapshot_budget(max_bytes)
                if part == FILES and disk_bytes is not None and disk_bytes < max_bytes:
                    limit_name = "the session's own disk_bytes"
                    budget = ByteBudget(disk_bytes + self._own_bytes, limit_name)
                with _reading(workspace, part, budget) as (reader, entries):
                    yield from packer.records(entries)
                    yield archive.encode_json(Record.LEFT_OUT, reader.skipped.as_dict())
            self._folder.clear_staging()

        remaining = records()
        while batch := await workspace.in_file_turn(partial(_take_batch, remaining)):
            for record in batch:
                await self._channel.write(record)
        if FILES in parts:
            workspace.file_digests = packer.digests

    async def _restore(self, part: str, only: list[str] | None, max_bytes: int) -> None:
        """The part's listings follow, and then its contents."""
        in_turn = self._workspace.in_file_turn
        writer = await in_turn(partial(self._new_writer, part, only, max_bytes))
        while record := await self._next_record():
            digest, piece = archive.split_piece(record[1])
            if record[0] == Record.LISTING:
                await in_turn(partial(writer.add_listing, piece))
            else:
                await in_turn(partial(writer.add_content, digest, piece))
        await self._finish_writing(writer)

    async def _copy(self, part: str, source: int, max_bytes: int) -> None:
        """Take a part from another session in this sandbox."""
        origin = self._find_session(source)

        def copy() -> FolderWriter:
            writer = self._new_writer(part, None, max_bytes)
            with _reading(origin, part, _snapshot_budget(max_bytes)) as (_, entries):
                for entry in entries:
                    writer.copy(entry)
            return writer

        await self._finish_writing(await self._workspace.in_file_turn(copy))

    async def _tidy(self) -> None:
        """Finish a restore. Loading variables can run code, so remove any file that it changed.

        The reply is empty unless the files must then be restored again.
        """

        def tidy() -> bool:
            self._folder.clear_staging()
            self._folder.restore_working_folder()
            kept = self._folder.transfer.remove_changed_files()
            is_whole, self._workspace.restored_files = kept >= self._workspace.restored_files, kept
            return is_whole

        is_whole = await self._workspace.in_file_turn(tidy)
        await self._folder.measure()
        changed = {} if is_whole else {SUMMARY: "some files were changed"}
        await self._channel.write(archive.encode_json(Record.LEFT_OUT, changed))

    def _new_writer(self, part: str, only: list[str] | None, max_bytes: int) -> FolderWriter:
        folder, names = self._folder, None if only is None else set(only)
        if part == FILES:
            budget = ByteBudget(self._request.disk_bytes + self._own_bytes, "disk_bytes")
            return FolderWriter(folder.work, folder.aliases[0], names, budget, self._note_restored)
        folder.clear_staging()
        folder.staging_bytes = max_bytes
        os.mkdir(path := _path_of(self._workspace, part))
        return FolderWriter(path, "", None, _snapshot_budget(max_bytes), lambda _: None)

    def _note_restored(self, entry: walk.Entry) -> None:
        self._folder.transfer.remember(entry)
        self._workspace.restored_files += 1

    async def _finish_writing(self, writer: FolderWriter) -> None:
        await self._workspace.in_file_turn(writer.finish)
        failed = dict(islice(writer.failed.items(), _MAX_FAILURES))
        if len(writer.failed) > _MAX_FAILURES:
            failed[SUMMARY] = f"and {len(writer.failed) - _MAX_FAILURES} more"
        await self._channel.write(archive.encode_json(Record.LEFT_OUT, failed))

    async def _next_record(self) -> tuple[int, bytes] | None:
        while not self._records and (data := await self._channel.read()):
            messages = self._decoder.feed(data)
            self._records += ((each.kind, bytes(each.body or b"")) for each in messages)
        return self._records.popleft() if self._records else None


class _MappedInodes:
    """The files that a session's processes can write to through memory. Read on first use."""

    def __init__(self, workspace: Workspace) -> None:
        trees = (worker.last_tree for worker in workspace.interpreters.values())
        self._pids = [process.pid for tree in trees for process in tree]
        self._inodes: set[int] | None = None

    def __contains__(self, inode: object) -> bool:
        if self._inodes is None:
            self._inodes = set()
            for pid in self._pids:
                with suppress(OSError), open(f"/proc/{pid}/maps", "rb") as maps:
                    rows = (line.split(maxsplit=5) for line in maps)
                    self._inodes.update(int(row[4]) for row in rows if row[1].endswith(b"s"))
        return inode in self._inodes


def _path_of(workspace: Workspace, part: str) -> str:
    folder = workspace.folder
    return folder.work if part == FILES else f"{folder.path}/{staging_folder_name(part)}"


def _snapshot_budget(max_bytes: int) -> ByteBudget:
    return ByteBudget(max_bytes, "max_snapshot_bytes")


@contextmanager
def _reading(
    workspace: Workspace, part: str, budget: ByteBudget
) -> Iterator[tuple[FolderReader, Iterator[OpenEntry]]]:
    folder = workspace.folder
    if part == FILES:
        folder.restore_working_folder()
    reader = FolderReader(folder.aliases, budget, keeps_times=part == FILES)
    with ExitStack() as opened:
        opened.callback(os.close, here := os.open(_path_of(workspace, part), walk.OPEN_FOLDER))
        yield reader, opened.enter_context(closing(reader.entries(here)))


def _take_batch(records: Iterator[bytes]) -> list[bytes]:
    batch, size_bytes = [], 0
    for record in islice(records, _BATCH_RECORDS):
        batch.append(record)
        if (size_bytes := size_bytes + len(record)) >= _BATCH_BYTES:
            break
    return batch
