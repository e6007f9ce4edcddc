"""Test your own code with no sandbox, and your own provider against the contract."""

from remote_runtime.testing.conformance import ProviderConformance
from remote_runtime.testing.faults import Hold
from remote_runtime.testing.process import FakeProcess
from remote_runtime.testing.program import FakeProgram, HostError, Script
from remote_runtime.testing.provider import FakeProvider, FakeSandbox
from remote_runtime.testing.scripts import fails, hangs, returns

__all__ = [
    "FakeProcess",
    "FakeProgram",
    "FakeProvider",
    "FakeSandbox",
    "Hold",
    "HostError",
    "ProviderConformance",
    "Script",
    "fails",
    "hangs",
    "returns",
]
