"""Test your own code with no sandbox, and your own provider against the contract."""

from remote_runtime.testing.conformance import LifecycleConformance, ProviderConformance
from remote_runtime.testing.faults import Hold
from remote_runtime.testing.process import FakeProcess
from remote_runtime.testing.program import FakeProgram, HostError
from remote_runtime.testing.provider import FakeProvider, FakeSandbox
from remote_runtime.testing.scripts import fails, hangs, returns

__all__ = [
    "FakeProcess",
    "FakeProgram",
    "FakeProvider",
    "FakeSandbox",
    "Hold",
    "HostError",
    "LifecycleConformance",
    "ProviderConformance",
    "fails",
    "hangs",
    "returns",
]
