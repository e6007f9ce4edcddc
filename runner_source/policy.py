"""What the host asks of this sandbox, and where the sandbox's folder is."""

from __future__ import annotations

from dataclasses import dataclass

from remote_runtime.protocol.events import Setup


@dataclass(eq=False, repr=False)
class Policy(Setup):
    folder: str = ""

    @property
    def relays(self) -> bool:
        return self.relayed_ports is not None

    def packages_view(self, folder_number: int) -> str:
        return f"{self.folder}/packages/views/{folder_number}"

    def run_folder(self, number: int) -> str:
        return f"{self.folder}/run-{number}"
