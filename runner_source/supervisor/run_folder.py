"""The folder of a run or a session: its home and temporary folder, with the working folder inside.

Work on more than a few entries goes to a thread, so that other runs are not held up.
"""

from __future__ import annotations

import asyncio
import os

from runner_source import folders
from runner_source.policy import Policy
from runner_source.supervisor.exchange import Exchange
from runner_source.worker.contract import work_folder_name

_REMOVAL_SECONDS = 3


class RunFolder:
    def __init__(self, policy: Policy, number: int) -> None:
        self.number = number
        self.path = policy.run_folder(number)
        self._work = os.path.join(self.path, work_folder_name(number))
        self._loop = asyncio.get_running_loop()
        self.exchange = Exchange(self._work)
        os.mkdir(self.path, 0o700)
        os.mkdir(self._work)

    async def changed_files(self, max_file_bytes: int, max_bytes: int) -> list[bytes]:
        """Return the messages that take the new and changed files to the host."""
        if self.exchange.is_untouched():
            return []
        collect = self.exchange.collect
        return await self._loop.run_in_executor(None, collect, max_file_bytes, max_bytes)

    async def measure(self, *, is_quiet: bool = True) -> int:
        if is_quiet and (size_bytes := folders.measure_if_small(self.path)) is not None:
            return size_bytes
        return await self._loop.run_in_executor(None, folders.measure, self.path)

    async def remove(self, *, is_quiet: bool) -> int:
        """Return the bytes that it held, if that is known. `is_quiet`: nothing runs in it."""
        if is_quiet and folders.measure_if_small(self.path) is not None:
            return folders.remove(self.path)
        removal = self._loop.run_in_executor(None, folders.remove, self.path)
        await asyncio.wait([removal], timeout=_REMOVAL_SECONDS)  # a slower one carries on alone
        return removal.result() if removal.done() else 0

    async def reset_for_new_interpreter(self) -> bool:
        """Remove all but the working folder. Return whether that worked.

        A new worker sets itself up here before it is confined, so it must not meet a link that a
        program has left.
        """
        return await self._loop.run_in_executor(None, self._reset)

    def _reset(self) -> bool:
        name = os.path.basename(self._work)
        folders.remove(self.path, kept_folder=name)
        try:
            os.makedirs(self._work, exist_ok=True)  # the program may have removed it
            return os.listdir(self.path) == [name] and not os.path.islink(self._work)
        except OSError:
            return False
