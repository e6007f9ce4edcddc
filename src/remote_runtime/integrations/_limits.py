"""The limits that apply to an adapter's runs."""

from remote_runtime import Limits, Runtime, SyncRuntime


def limits_in_force(runtime: Runtime | SyncRuntime, limits: Limits | None) -> Limits:
    """The runtime's limits, with each field that the adapter's `limits` set in its place."""
    overrides = limits.model_dump(exclude_unset=True) if limits else {}
    return runtime.limits.model_copy(update=overrides)
