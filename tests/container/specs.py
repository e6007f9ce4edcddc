import os

from remote_runtime.providers.seam import NAME_PREFIX, SandboxSpec


def new_spec(**fields):
    return SandboxSpec(name=NAME_PREFIX + os.urandom(8).hex(), **fields)
