"""Pydantic AI's own suite for workspace backends. Every test in it applies."""

from contextlib import ExitStack

import pytest
from pydantic_ai.workspaces.conformance import WorkspaceBackendSuite

from remote_runtime import SyncRuntime
from remote_runtime.integrations.pydantic_ai_workspace import SandboxBackend


@pytest.fixture(scope="module")
def shared_runtime(sealed_module):
    with SyncRuntime("local") as runtime:
        yield runtime


class TestSandboxBackend(WorkspaceBackendSuite):
    @pytest.fixture
    def sealed(self):
        """The tests share one runtime, so it is the module that is checked for leaks."""

    @pytest.fixture
    def fresh_backend(self, shared_runtime):
        with ExitStack() as backends:
            yield lambda: backends.enter_context(SandboxBackend(shared_runtime))

    @pytest.fixture
    def backend(self, fresh_backend):
        return fresh_backend()

    @pytest.fixture
    def attach_backend(self):
        return SandboxBackend.attach

    @pytest.fixture
    def destroy_environment(self):
        return SandboxBackend.aclose
