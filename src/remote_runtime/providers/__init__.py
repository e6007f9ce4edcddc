"""Where sandboxes come from. These names are all that a provider of your own needs."""

from remote_runtime.providers.seam import (
    Enclosure,
    Process,
    Provider,
    ProviderError,
    Sandbox,
    SandboxGoneError,
    SandboxSpec,
)

__all__ = [
    "Enclosure",
    "Process",
    "Provider",
    "ProviderError",
    "Sandbox",
    "SandboxGoneError",
    "SandboxSpec",
]
