"""Sandboxes that are containers, driven through the engine's own command."""

from remote_runtime.providers.container.provider import DockerProvider, PodmanProvider

__all__ = ["DockerProvider", "PodmanProvider"]
