"""Where Docker and Podman differ."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from remote_runtime.providers._shared.client import Reply
from remote_runtime.providers.seam import ProviderError

# Whatever else the message says, the request may have gone through.
_CONNECTION_FAILURE = re.compile(
    r"\bEOF\b|timed? ?out|deadline exceeded|context cancell?ed|connection reset|broken pipe"
    r"|error during connect|gateway",
    re.IGNORECASE,
)


@dataclass(frozen=True, kw_only=True)
class EngineInfo:
    """What an engine says of itself."""

    identity: str
    cpus: int
    missing_features: tuple[str, ...]
    """What isolation needs and the engine cannot give, worded for an error message."""
    remote: bool = False
    context: Mapping[str, str] = field(default_factory=dict)
    """Variables that keep the client on this engine if the user's default changes."""


class Dialect(ABC):
    name: str
    endpoint_variables: tuple[str, ...]
    path_variables: tuple[str, ...]
    """These two decide which engine the client reaches. The paths are made absolute."""
    create_options: tuple[str, ...] = ()
    remove_options: tuple[str, ...] = ()
    private_network: str
    secret_folders: tuple[str, ...] = ()
    """Where the engine, as some systems ship it, mounts the host's secrets in every container."""
    remedy_for_mounts: str

    @abstractmethod
    def parse_info(self, info: Any) -> EngineInfo: ...

    @abstractmethod
    def has_no_capabilities(self, container: Any) -> bool: ...

    @abstractmethod
    def runtime_of(self, container: Any) -> str: ...

    @abstractmethod
    def _is_refusal(self, reply: Reply, info: EngineInfo) -> bool: ...

    def clearly_refused(self, reply: Reply, info: EngineInfo) -> bool:
        """Whether a `create` that ended in this way surely made no container."""
        return (
            reply.status > 0
            and not _CONNECTION_FAILURE.search(reply.errors)
            and self._is_refusal(reply, info)
        )


class Docker(Dialect):
    name = "docker"
    endpoint_variables = ("DOCKER_HOST", "DOCKER_CONTEXT", "DOCKER_TLS", "DOCKER_TLS_VERIFY")
    path_variables = ("DOCKER_CONFIG", "DOCKER_CERT_PATH")
    private_network = "bridge"
    remedy_for_mounts = "Turn off the plug-in, the OCI hook or the default runtime that adds them"

    def parse_info(self, info: Any) -> EngineInfo:
        if problems := info.get("ServerErrors"):  # older clients report this with status 0
            raise ProviderError(f"Docker does not answer: {'; '.join(problems)}")
        if "ID" not in info and "host" in info:
            raise ProviderError('this `docker` is Podman: use the "podman" provider')
        abilities = {
            "Linux containers": info["OSType"] == "linux",
            "a memory ceiling": info["MemoryLimit"],
            "a ban on swap": info["SwapLimit"],
            "a CPU ceiling": info["CpuCfsQuota"],
            "a pid ceiling": info["PidsLimit"],
        }
        context = (info.get("ClientInfo") or {}).get("Context")
        return EngineInfo(
            identity=info["ID"] or f"{info['Name']}:{info['DockerRootDir']}",
            cpus=int(info["NCPU"]),
            missing_features=tuple(name for name, present in abilities.items() if not present),
            context={"DOCKER_CONTEXT": context} if context else {},
        )

    def has_no_capabilities(self, container: Any) -> bool:
        host = container["HostConfig"]
        return "ALL" in (host["CapDrop"] or ()) and not host["CapAdd"]

    def runtime_of(self, container: Any) -> str:
        return str(container["HostConfig"]["Runtime"])

    def _is_refusal(self, reply: Reply, info: EngineInfo) -> bool:
        signs = ("Error response from daemon", "unknown flag", "invalid argument")
        return any(sign in reply.errors for sign in signs)


class Podman(Dialect):
    name = "podman"
    endpoint_variables = ("CONTAINER_HOST", "CONTAINER_CONNECTION", "STORAGE_DRIVER")
    path_variables = (
        "CONTAINER_SSHKEY",
        "CONTAINERS_CONF",
        "CONTAINERS_CONF_OVERRIDE",
        "CONTAINERS_STORAGE_CONF",
        "PODMAN_CONNECTIONS_CONF",
        "XDG_CONFIG_HOME",
        "XDG_DATA_HOME",
    )
    create_options = ("--http-proxy=false", "--read-only-tmpfs=false", "--systemd=false")
    remove_options = ("--time=0",)  # or even a forced removal waits 10 s for a polite end
    private_network = "private"
    secret_folders = ("/run/secrets",)  # Fedora's and RHEL's subscriptions
    remedy_for_mounts = (
        "Take them out of mounts.conf, or turn off the OCI hook that adds them. An empty "
        "/etc/containers/mounts.conf, or ~/.config/containers/mounts.conf without root, overrides "
        "the system's"
    )

    def parse_info(self, info: Any) -> EngineInfo:
        host = info["host"]
        needed = {"memory": "a memory ceiling", "cpu": "a CPU ceiling", "pids": "a pid ceiling"}
        usable = host["cgroupControllers"] or ()
        if host["security"]["rootless"] and host["cgroupVersion"] == "v1":
            usable = ()  # it would take the options, and ignore them
        return EngineInfo(
            identity=f"{host['hostname']}:{info['store']['graphRoot']}",  # it has no id
            cpus=int(host["cpus"]),
            missing_features=tuple(
                name for controller, name in needed.items() if controller not in usable
            ),
            remote=bool(host["serviceIsRemote"]),
        )

    def has_no_capabilities(self, container: Any) -> bool:
        return not (container["EffectiveCaps"] or container["BoundingCaps"])

    def runtime_of(self, container: Any) -> str:
        return os.path.basename(str(container["OCIRuntime"]))

    def _is_refusal(self, reply: Reply, info: EngineInfo) -> bool:
        # Run locally, the command is the engine: nothing carries on once it has ended.
        return reply.status == 125 and not info.remote
