"""Finding an image, and pulling it if it is missing."""

import logging
import re
import sys
from contextlib import suppress
from dataclasses import dataclass

from remote_runtime.providers._shared.client import Client, Reply, parsing, sole_record
from remote_runtime.providers.container.settings import ContainerSettings
from remote_runtime.providers.seam import ProviderError

_MISSING = re.compile("no such image|image not known", re.IGNORECASE)
_LONGEST_LINE_BYTES = 4096

_logger = logging.getLogger("remote_runtime")


@dataclass(frozen=True)
class Image:
    id: str
    variables: tuple[str, ...]
    """Each is `NAME=value`."""


async def resolve(client: Client, name: str, settings: ContainerSettings) -> Image:
    reply = await _inspect(client, name)
    if reply.status and _MISSING.search(reply.errors):
        if not settings.pull:
            raise ProviderError(
                f"the image {name} is missing, and pulling is turned off: pull or build it "
                "yourself, or set REMOTE_RUNTIME_CONTAINER_PULL=true"
            )
        await _pull(client, name, settings.pull_seconds)
        reply = await _inspect(client, name)
    with parsing(f"the description of the image {name}"):
        record = sole_record(reply.checked(f"inspecting the image {name}"))
        config = record.get("Config") or {}
        if volumes := config.get("Volumes"):
            raise ProviderError(
                f"the image {name} declares volumes ({', '.join(volumes)}), where a program could "
                "fill the engine's disk: use an image without VOLUME"
            )
        return Image(record["Id"], tuple(config.get("Env") or ()))


async def _inspect(client: Client, name: str) -> Reply:
    return await client.call("image", "inspect", name)


async def _pull(client: Client, name: str, seconds: float) -> None:
    _announce(f"Pulling the image {name}")
    # Docker reports on stdout, and Podman on stderr.
    stdout, stderr = _Progress(), _Progress()
    reply = await client.call(
        "pull", name, seconds=seconds, on_stdout=stdout.feed, on_stderr=stderr.feed
    )
    for progress in (stdout, stderr):
        progress.feed(b"\n")
    reply.checked(f"pulling the image {name}")


class _Progress:
    def __init__(self) -> None:
        self._unfinished = b""

    def feed(self, data: bytes) -> None:
        *lines, rest = re.split(rb"[\r\n]", self._unfinished + data)
        self._unfinished = rest[-_LONGEST_LINE_BYTES:]
        for line in filter(bytes.strip, lines):
            _announce("".join(filter(str.isprintable, line.decode(errors="replace"))))


def _announce(line: str) -> None:
    _logger.info("%s", line)
    with suppress(OSError, ValueError):
        if sys.stderr is not None and sys.stderr.isatty():
            print(line, file=sys.stderr, flush=True)
