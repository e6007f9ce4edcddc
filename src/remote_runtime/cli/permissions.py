"""Giving a new file the permissions of the one that it replaces."""

import os
import stat
import sys
from contextlib import suppress

_ACCESS_LIST = "system.posix_acl_access"


def copy_permissions(path: str, old: os.stat_result, mode: int, descriptor: int) -> None:
    """Pass on the owner, the group and the access list of `old`, and set `mode`."""
    if sys.platform == "win32":  # The new file has the access list that its folder gives it.
        return
    mode &= 0o777  # a program wrote the contents, so it gets no set-ID or sticky bit
    try:
        os.fchown(descriptor, -1, old.st_gid)
    except OSError:
        # The group's rights would go to another group, which gets only what everyone had.
        mode &= ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
    else:
        _copy_access_list(path, descriptor)
    with suppress(OSError):  # some file systems have no modes
        os.fchmod(descriptor, mode)
    with suppress(OSError):  # only root can give a file away
        os.fchown(descriptor, old.st_uid, -1)


def _copy_access_list(path: str, descriptor: int) -> None:
    if sys.platform == "linux":
        with suppress(OSError):  # the folder may have given it a list that the old file lacks
            os.removexattr(descriptor, _ACCESS_LIST)
        with suppress(OSError):
            entries = os.getxattr(path, _ACCESS_LIST, follow_symlinks=False)
            os.setxattr(descriptor, _ACCESS_LIST, entries)
