"""Run model-written code in a sandbox, with functions that stay on the host."""

from remote_runtime.abort import AbortSignal
from remote_runtime.bindings import Bindings, CallError, Namespace, identifier_for
from remote_runtime.configuration import ConfigurationError
from remote_runtime.handles import RunHandle
from remote_runtime.host.calls import on_host_thread
from remote_runtime.host.uploads import Files
from remote_runtime.limits import Limits
from remote_runtime.protocol.endings import ErrorKind, Phase
from remote_runtime.results import (
    CallRecord,
    LogEntry,
    RunError,
    RunFailedError,
    RunResult,
    Usage,
)
from remote_runtime.runtime import Runtime
from remote_runtime.session import RuntimeClosedError, Session
from remote_runtime.stats import RuntimeStats
from remote_runtime.sync import SyncRunHandle, SyncRuntime, SyncSession

__all__ = [
    "AbortSignal",
    "Bindings",
    "CallError",
    "CallRecord",
    "ConfigurationError",
    "ErrorKind",
    "Files",
    "Limits",
    "LogEntry",
    "Namespace",
    "Phase",
    "RunError",
    "RunFailedError",
    "RunHandle",
    "RunResult",
    "Runtime",
    "RuntimeClosedError",
    "RuntimeStats",
    "Session",
    "SyncRunHandle",
    "SyncRuntime",
    "SyncSession",
    "Usage",
    "identifier_for",
    "on_host_thread",
]
