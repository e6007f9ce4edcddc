"""Where sandboxes come from. These names are all that a provider of your own needs."""

from remote_runtime.providers.seam import (
    CapacityError,
    ConnectionLostError,
    Enclosure,
    Locator,
    Process,
    Provider,
    ProviderError,
    Sandbox,
    SandboxGoneError,
    SandboxSpec,
    UncertainCreateError,
)

__all__ = [
    "CapacityError",
    "ConnectionLostError",
    "Enclosure",
    "Locator",
    "Process",
    "Provider",
    "ProviderError",
    "Sandbox",
    "SandboxGoneError",
    "SandboxSpec",
    "UncertainCreateError",
]
