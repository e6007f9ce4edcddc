"""A container's configuration, and the `create` arguments that ask for it."""

import os
import sys
from dataclasses import dataclass
from pathlib import PurePosixPath

from remote_runtime.providers._shared import scripts, sizing
from remote_runtime.providers._shared.names import LABEL, SCRATCH
from remote_runtime.providers.container.dialects import EngineInfo
from remote_runtime.providers.container.engine import Engine
from remote_runtime.providers.container.image import Image
from remote_runtime.providers.container.settings import ContainerSettings
from remote_runtime.providers.seam import ProviderError, SandboxSpec

USER = "65534:65534"

_PROXIES = [
    spell(f"{scheme}_proxy")
    for scheme in ("http", "https", "ftp", "all", "no")
    for spell in (str.upper, str.lower)
]


@dataclass(frozen=True)
class Plan:
    spec: SandboxSpec
    settings: ContainerSettings
    engine: Engine
    info: EngineInfo
    image: Image

    @property
    def folder(self) -> str:
        return f"{SCRATCH}/{self.spec.name}"

    @property
    def scratch_bytes(self) -> int:
        return sizing.scratch_bytes(self.spec)

    @property
    def memory_bytes(self) -> int:
        return self.settings.memory_bytes or sizing.memory_bytes(self.spec)

    @property
    def pids(self) -> int:
        return self.settings.pids or sizing.pids(self.spec)

    @property
    def cpus(self) -> float:
        return round(min(self.settings.cpus or sizing.CPUS, self.info.cpus), 2)

    @property
    def grants(self) -> list[str]:
        return _grants_of(self.spec)

    @property
    def masked_folders(self) -> list[str]:
        """Folders that get an empty mount of ours, for which the engine leaves out its own."""
        return [
            folder
            for folder in self.engine.dialect.secret_folders
            if not any(map(PurePosixPath(folder).is_relative_to, self.grants))
        ]

    @property
    def proxy_variables(self) -> list[str]:
        """Docker's client adds the user's proxies, passwords and all, unless these are set."""
        own = dict(entry.partition("=")[::2] for entry in self.image.variables)
        return [f"{name}={own.get(name, '')}" for name in _PROXIES]

    def create_arguments(self) -> list[str]:
        dialect, runtime = self.engine.dialect, self.settings.runtime
        return [
            "create",
            f"--name={self.spec.name}",
            f"--label={LABEL}=sandbox",
            "--pull=never",
            "--rm",
            "--init",
            f"--user={USER}",
            "--workdir=/",
            "--read-only",
            f"--network={dialect.private_network if self.spec.network else 'none'}",
            "--ipc=private",
            "--cap-drop=ALL",
            "--security-opt=no-new-privileges",
            f"--memory={self.memory_bytes}",
            f"--memory-swap={self.memory_bytes}",
            f"--cpus={self.cpus:.2f}",
            f"--pids-limit={self.pids}",
            f"--tmpfs={SCRATCH}:rw,exec,nosuid,nodev,mode=1777,size={self.scratch_bytes}",
            *(f"--tmpfs={folder}:ro,notmpcopyup,size=4096" for folder in self.masked_folders),
            "--log-driver=none",
            "--no-healthcheck",
            *dialect.create_options,
            *([f"--runtime={runtime}"] if runtime else []),
            *(f"--env={entry}" for entry in self.proxy_variables),
            *map(_mount, self.grants),
            f"--entrypoint={self.settings.python}",
            self.image.id,
            *scripts.arguments(scripts.WATCHDOG, self.folder, str(self.spec.setup_seconds)),
        ]


def check_grants(spec: SandboxSpec) -> None:
    if spec.read_only and sys.platform == "win32":
        raise ProviderError(
            "a path is granted under its own name, which a Linux container cannot give to a path "
            "of Windows: drop `read_only`, and send the folder with `files`"
        )
    for path in _grants_of(spec):
        covers_scratch = f"{SCRATCH}/".startswith(f"{path.rstrip('/')}/")
        if covers_scratch or f"{path}/".startswith(("/proc/", "/sys/", "/dev/")):
            raise ProviderError(
                f"{path} cannot be granted, since the container needs its own: "
                "name a narrower or another folder in `read_only`"
            )


def _grants_of(spec: SandboxSpec) -> list[str]:
    # `normpath` keeps two leading slashes, which Linux reads as one.
    return sorted({os.path.normpath(path).replace("//", "/") for path in spec.read_only})


def _mount(path: str) -> str:
    # Both engines read this option as one record of CSV.
    quoted = path.replace('"', '""')
    return f'--mount=type=bind,"source={quoted}","target={quoted}",readonly'
