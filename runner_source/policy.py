"""What the host asks of this sandbox, as it comes in the SETUP frame."""

from __future__ import annotations

from typing import NamedTuple


class Policy(NamedTuple):
    folder: str
    heartbeat_seconds: float
    env: dict[str, str]
    preload: list[str]
    network: bool
    read_only: list[str]
    # The rest says what the sandbox's own walls achieve.
    hides_host: bool
    blocks_network: bool
    readable: list[str] | None
    unconfined: bool

    def run_folder(self, worker_number: int) -> str:
        return f"{self.folder}/run-{worker_number}"
