import platform
import sys
import tarfile

import pytest

from remote_runtime.packages.failures import PackageError
from remote_runtime.packages.requirements import parse
from remote_runtime.packages.target import Target

HERE = Target(platform.python_version(), sys.platform, platform.machine(), *platform.libc_ver())


async def get(cache, *texts, target=HERE, into=None):
    """What was built, with its archive closed, and unpacked if there is a place for it."""
    built = await cache.get(parse(texts), target, 60)
    with built.archive, tarfile.open(fileobj=built.archive, mode="r:") as archive:
        if into is not None:
            archive.extraction_filter = getattr(tarfile, "data_filter", None)
            archive.extractall(into)
    return built


async def failure(cache, *texts, target=HERE):
    with pytest.raises(PackageError) as raised:
        await get(cache, *texts, target=target)
    return str(raised.value)


def entries(folder):
    return sorted(path.name for path in folder.iterdir())
