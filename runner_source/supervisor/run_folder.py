"""The folder of a run or a session: its home and temporary folder, with the working folder inside.

Work on more than a few entries is done on a thread, a slice at a time, so that one huge folder
holds up neither the supervisor nor the work on other runs' folders.
"""

from __future__ import annotations

import asyncio
import os
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import suppress
from itertools import islice
from typing import TYPE_CHECKING, TypeVar

from remote_runtime.protocol import events
from runner_source import folders
from runner_source.confinement import mounts
from runner_source.confinement.walls import Walls
from runner_source.supervisor.file_transfer import FileTransfer
from runner_source.supervisor.notes import StrayFiles
from runner_source.worker.contract import staging_folder_name, work_folder_name

if TYPE_CHECKING:
    from runner_source.supervisor.packages import View

_Item = TypeVar("_Item")

_SLICE_SECONDS = 0.01
_LISTING_SECONDS = 15
_MEASURING_SECONDS = 15
_REMOVAL_SECONDS = 3
_ESTIMATE_ENTRIES = 64
_OWN_FILES_BYTES = 32 * folders.ENTRY_BYTES


def own_bytes(walls: Walls) -> int:
    """What the runner itself keeps in a folder. It is not charged to the program."""
    return _OWN_FILES_BYTES + walls.scaffolding_bytes


class RunFolder:
    def __init__(self, walls: Walls, number: int, *, is_restored: bool = False) -> None:
        self.number = number
        self.work_number = work_number = 0 if is_restored else number
        """The same for every restored session, so that a path that it has written down holds."""
        self.on_slice: Callable[[], object] = lambda: None
        """Called between the slices of long work."""
        self._removal: asyncio.Future[int] | None = None
        self.path = walls.policy.run_folder(number)
        self.work = os.path.join(self.path, work_folder_name(work_number))
        homes = [] if walls.private_mounts else [self.path]
        homes += mounts.OWN_FOLDERS if walls.has_own_tmp else ()
        self.aliases = [f"{home}/{work_folder_name(work_number)}" for home in homes]
        """The working folder's paths as programs see them."""
        self.size_bytes = 0
        """As of its last measure."""
        self.staging_bytes = 0
        """What it may hold beyond its limit, while variables are on their way in or out."""
        self.view: View | None = None
        """Through which its workers see their packages, if they can have any."""
        self._loop = asyncio.get_running_loop()
        self.transfer = FileTransfer(self.work)
        self.stray_files = StrayFiles(self.path)
        os.mkdir(self.path, 0o700)
        os.mkdir(self.work)

    async def send_changes(self, send: Callable[[bytes], object], start: events.Start) -> None:
        """Send the messages that take the new and changed files to the host."""
        if self.transfer.is_untouched():
            return
        listing = self.transfer.begin_listing(start.return_files)

        def steps() -> Iterator[bytes | None]:
            deadline = time.monotonic() + _LISTING_SECONDS
            for count, _ in enumerate(listing.steps(), 1):
                if time.monotonic() > deadline:
                    listing.skipped.summarize(
                        f"the working folder is too large to list in {_LISTING_SECONDS} s, so only "
                        f"{count} of its entries were looked at"
                    )
                    break
                yield None
            limits = start.limits
            yield from self.transfer.collect(
                listing, limits["message_bytes"], limits["files_bytes"]
            )

        async for messages in self._in_slices(steps()):
            for message in filter(None, messages):
                send(message)
        self.transfer.end_listing(listing)

    def is_unchanged(self) -> bool:
        """Whether one quick look shows that the host knows all. If so, it has been measured too."""
        glance = folders.glance(self.path)
        if glance is None or not self.transfer.is_as_known(glance.files):
            return False
        self.size_bytes = glance.size_bytes
        return self.stray_files.are_absent_from(glance.top_names)

    async def measure(self, *, is_quiet: bool = True) -> int:
        """Return its bytes. At a run's end, what cannot be measured in good time is left out."""
        if is_quiet and (glance := folders.glance(self.path)) is not None:
            self.size_bytes = glance.size_bytes
            return glance.size_bytes
        total_bytes, deadline = 0, time.monotonic() + _MEASURING_SECONDS
        async for sizes in self._in_slices(folders.measuring(self.path)):
            total_bytes += sum(sizes)
            if is_quiet and time.monotonic() > deadline:
                break
        self.size_bytes = total_bytes
        return total_bytes

    def estimate_bytes(self) -> int:
        """Return its bytes at once. If it has many entries, that goes by its last measure."""
        sizes = list(islice(folders.measuring(self.path), _ESTIMATE_ENTRIES))
        return max(sum(sizes), self.size_bytes if len(sizes) == _ESTIMATE_ENTRIES else 0)

    async def remove(self, *, is_quiet: bool) -> int:
        """Return the bytes that it held, if that is known. `is_quiet`: nothing runs in it."""
        self.transfer.close()
        if self.view is not None:
            self.view.close()
        if is_quiet and (size_bytes := folders.remove_if_flat(self.path)) is not None:
            return size_bytes
        if is_quiet and folders.measure_if_small(self.path) is not None:
            return folders.remove(self.path)
        removal = self._removal = asyncio.ensure_future(self._remove())
        await asyncio.wait([removal], timeout=_REMOVAL_SECONDS)  # a slower one carries on alone
        return removal.result() if removal.done() else 0

    def clear_staging(self) -> None:
        """This can take long, so it is for a thread."""
        from remote_runtime.protocol.archive import LANGUAGES

        for language in LANGUAGES:
            folders.remove(path := f"{self.path}/{staging_folder_name(language)}")
            with suppress(OSError):  # A program may have put something else in its place.
                os.unlink(path)
        self.staging_bytes = 0

    def restore_working_folder(self) -> None:
        """A program may have removed it, or put something else in its place."""
        with suppress(OSError):  # which is what unlinking a folder gives
            os.unlink(self.work)
        with suppress(FileExistsError):
            os.mkdir(self.work)

    async def _remove(self) -> int:
        return sum([sum(sizes) async for sizes in self._in_slices(folders.removing(self.path))])

    async def _in_slices(self, steps: Iterator[_Item]) -> AsyncIterator[list[_Item]]:
        def take_slice() -> tuple[list[_Item], bool]:
            items, deadline = [], time.monotonic() + _SLICE_SECONDS
            for item in steps:
                items.append(item)
                if time.monotonic() > deadline:
                    return items, False
            return items, True

        is_finished = False
        while not is_finished:
            items, is_finished = await self._loop.run_in_executor(None, take_slice)
            yield items
            self.on_slice()
