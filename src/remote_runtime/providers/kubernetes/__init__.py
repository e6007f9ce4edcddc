"""Sandboxes that are pods, driven through `kubectl`."""

from remote_runtime.providers.kubernetes.provider import KubernetesProvider

__all__ = ["KubernetesProvider"]
