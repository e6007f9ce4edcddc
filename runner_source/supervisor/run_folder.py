"""The folder of a run or a session: its home and temporary folder, with the working folder inside.

Work on more than a few entries is done on a thread, a slice at a time, so that one huge folder
holds up neither the supervisor nor the work on other runs' folders.
"""

from __future__ import annotations

import asyncio
import os
import time
from collections.abc import AsyncIterator, Callable, Iterator
from typing import TypeVar

from runner_source import folders
from runner_source.policy import Policy
from runner_source.supervisor.exchange import Exchange
from runner_source.supervisor.notes import StrayFiles
from runner_source.worker.contract import work_folder_name

_Item = TypeVar("_Item")

_SLICE_SECONDS = 0.01
_LISTING_SECONDS = 15
_MEASURING_SECONDS = 15
_REMOVAL_SECONDS = 3


class RunFolder:
    def __init__(self, policy: Policy, number: int) -> None:
        self.number = number
        self.on_slice: Callable[[], object] = lambda: None
        """Called between the slices of long work."""
        self._removal: asyncio.Future[int] | None = None
        self.path = policy.run_folder(number)
        self._work = os.path.join(self.path, work_folder_name(number))
        self._loop = asyncio.get_running_loop()
        self.exchange = Exchange(self._work)
        self.stray_files = StrayFiles(self.path)
        os.mkdir(self.path, 0o700)
        os.mkdir(self._work)

    async def send_changes(
        self, send: Callable[[bytes], object], max_file_bytes: int, max_bytes: int
    ) -> None:
        """Send the messages that take the new and changed files to the host."""
        if self.exchange.is_untouched():
            return
        listing = self.exchange.begin_listing()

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
            yield from self.exchange.collect(listing, max_file_bytes, max_bytes)

        async for messages in self._in_slices(steps()):
            for message in filter(None, messages):
                send(message)

    async def measure(self, *, is_quiet: bool = True) -> int:
        """Return its bytes. At a run's end, what cannot be measured in good time is left out."""
        if is_quiet and (size_bytes := folders.measure_if_small(self.path)) is not None:
            return size_bytes
        total_bytes, deadline = 0, time.monotonic() + _MEASURING_SECONDS
        async for sizes in self._in_slices(folders.measuring(self.path)):
            total_bytes += sum(sizes)
            if is_quiet and time.monotonic() > deadline:
                break
        return total_bytes

    async def remove(self, *, is_quiet: bool) -> int:
        """Return the bytes that it held, if that is known. `is_quiet`: nothing runs in it."""
        if is_quiet and (size_bytes := folders.remove_if_flat(self.path)) is not None:
            return size_bytes
        if is_quiet and folders.measure_if_small(self.path) is not None:
            return folders.remove(self.path)
        removal = self._removal = asyncio.ensure_future(self._remove())
        await asyncio.wait([removal], timeout=_REMOVAL_SECONDS)  # a slower one carries on alone
        return removal.result() if removal.done() else 0

    async def reset_for_new_interpreter(self) -> bool:
        """Remove all but the working folder. Return whether that worked.

        A new worker sets itself up here before it is confined, so it must not meet a link that a
        program has left.
        """
        await self._remove(kept_folder=os.path.basename(self._work))
        return self._holds_only_work()

    def _holds_only_work(self) -> bool:
        try:
            os.makedirs(self._work, exist_ok=True)  # the program may have removed it
            with os.scandir(self.path) as entries:
                return all(e.path == self._work and not e.is_symlink() for e in entries)
        except OSError:
            return False

    async def _remove(self, kept_folder: str | None = None) -> int:
        slices = self._in_slices(folders.removing(self.path, kept_folder))
        return sum([sum(sizes) async for sizes in slices])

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
