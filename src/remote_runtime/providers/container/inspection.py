"""Whether a created container is what was asked for.

Engines drop options that they cannot honour with only a warning, and their configuration can add
mounts, devices and variables.
"""

import os
from typing import Any

from remote_runtime.providers._shared.names import SCRATCH
from remote_runtime.providers.container.plan import USER, Plan

_SET_BY_ENGINES = ("PATH", "TERM", "HOME", "HOSTNAME", "container")
_NAMESPACES = ("PidMode", "IpcMode", "UTSMode")
_NO_NEW_PRIVILEGES = {"no-new-privileges", "no-new-privileges:true", "no-new-privileges=true"}


def mismatches(plan: Plan, container: Any) -> list[str]:
    """Name each requirement that the container does not meet."""
    dialect, runtime = plan.engine.dialect, plan.settings.runtime
    config, host = container["Config"], container["HostConfig"]
    security = host["SecurityOpt"] or ()
    network = host["NetworkMode"]
    tmpfs = host["Tmpfs"] or {}
    binds = [mount for mount in container["Mounts"] or () if mount["Type"] != "tmpfs"]
    foreign = _foreign_variables(plan, config["Env"] or ())
    requirements = {
        "the resolved image": _digest(container["Image"]) == _digest(plan.image.id),
        "a user other than root": config["User"] == USER,
        "a read-only root": host["ReadonlyRootfs"] is True,
        "a network of its own" if plan.spec.network else "no network": (
            _is_private(network) if plan.spec.network else network == "none"
        ),
        "namespaces of its own": all(_is_private(host[mode]) for mode in _NAMESPACES),
        "no privileged mode": host["Privileged"] is False,
        "no capabilities": dialect.has_no_capabilities(container),
        "no new privileges": not _NO_NEW_PRIVILEGES.isdisjoint(security),
        "no devices": not (host["Devices"] or host.get("DeviceRequests")),
        "an init": host.get("Init") is True,
        "removal at its end": host["AutoRemove"] is True,
        "the memory ceiling": host["Memory"] == plan.memory_bytes,
        "no swap": host["MemorySwap"] == plan.memory_bytes,
        "the CPU ceiling": abs(_cpus(host) - plan.cpus) < 0.005,
        "the pid ceiling": host["PidsLimit"] == plan.pids,
        f"a bounded {SCRATCH}": f"size={plan.scratch_bytes}" in tmpfs.get(SCRATCH, "").split(","),
        "only the granted mounts": sorted(mount["Destination"] for mount in binds) == plan.grants,
        "read-only mounts": all(mount["RW"] is False for mount in binds),
        f"only the image's variables (it has {', '.join(foreign)})": not foreign,
        f"the runtime {runtime}": not runtime
        or dialect.runtime_of(container) == os.path.basename(runtime),
    }
    return [name for name, is_met in requirements.items() if not is_met]


def _digest(image_id: str) -> str:
    return image_id.removeprefix("sha256:")


def _is_private(mode: str) -> bool:
    return mode.partition(":")[0] not in ("host", "container", "ns")


def _cpus(host: Any) -> float:
    if host.get("NanoCpus"):
        return float(host["NanoCpus"] / 10**9)
    return float(host["CpuQuota"] / host["CpuPeriod"]) if host.get("CpuPeriod") else 0


def _foreign_variables(plan: Plan, entries: Any) -> list[str]:
    expected = {*plan.image.variables, *plan.proxy_variables}
    names = (entry.partition("=")[0] for entry in entries if entry not in expected)
    return [name for name in names if name not in _SET_BY_ENGINES]
