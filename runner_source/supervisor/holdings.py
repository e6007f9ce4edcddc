"""What a worker's tree holds that is not in its folder."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable
from contextlib import suppress


def deleted_bytes(pids: Iterable[int]) -> int:
    """Return the bytes of the deleted files that `pids` hold open."""
    sizes: dict[tuple[int, int], int] = {}
    for pid in pids:
        with suppress(OSError):
            for descriptor in os.listdir(f"/proc/{pid}/fd"):
                with suppress(OSError):
                    status = os.stat(f"/proc/{pid}/fd/{descriptor}")
                    if stat.S_ISREG(status.st_mode) and status.st_nlink == 0:
                        sizes[status.st_dev, status.st_ino] = status.st_blocks * 512
    return sum(sizes.values())
