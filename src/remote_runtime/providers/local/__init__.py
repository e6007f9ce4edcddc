"""Sandboxes on this machine."""

from remote_runtime.providers.local.provider import LocalProvider, UnconfinedProvider

__all__ = ["LocalProvider", "UnconfinedProvider"]
