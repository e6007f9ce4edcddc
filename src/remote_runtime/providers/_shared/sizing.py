"""The default ceilings of a container or a pod, which many runs share."""

from remote_runtime.providers.seam import SandboxSpec

_FULL_RUNS = 4
"""How many runs may be at their limits at once before the ceilings are met."""
CPUS = _FULL_RUNS
_RUNNER_BYTES, _RUNNER_DISK_BYTES = 512 * 2**20, 64 * 2**20
_SPARE_PIDS = 512  # threads count too, and a Node process has about ten


def scratch_bytes(spec: SandboxSpec) -> int:
    return 2 * spec.disk_bytes + _RUNNER_DISK_BYTES


def memory_bytes(spec: SandboxSpec) -> int:
    # A tmpfs is charged as memory.
    return _FULL_RUNS * spec.memory_bytes + scratch_bytes(spec) + _RUNNER_BYTES


def pids(spec: SandboxSpec) -> int:
    return _FULL_RUNS * spec.processes + _SPARE_PIDS
