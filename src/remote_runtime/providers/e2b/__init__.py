"""Sandboxes on E2B. The SDK is not imported until one is needed."""

from remote_runtime.providers.e2b.provider import E2BProvider

__all__ = ["E2BProvider"]
