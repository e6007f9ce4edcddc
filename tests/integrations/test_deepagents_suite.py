"""Deep Agents' own suite for sandboxes."""

from typing import ClassVar

import pytest
from langchain_tests.integration_tests import SandboxIntegrationTests

from remote_runtime import SyncRuntime
from remote_runtime.integrations.deepagents import Sandbox

ABSOLUTE = "`glob` now gives absolute paths"


@pytest.fixture(scope="module")
def shared_sandbox(sealed_module):
    with SyncRuntime("local") as runtime, Sandbox(runtime) as sandbox:
        sandbox.execute("true")  # so that its processes are there before a test takes stock
        yield sandbox


class TestSandbox(SandboxIntegrationTests):
    # These describe an earlier Deep Agents, and its own `BaseSandbox` now fails them too.
    # test_deepagents.py checks what it asks for instead.
    cannot_apply: ClassVar = {
        "test_write_existing_file_fails": "`write` now replaces a file",
        "test_glob_with_directories": "`glob` now matches only files",
        "test_glob": ABSOLUTE,
        "test_glob_basic_pattern": ABSOLUTE,
        "test_glob_hidden_files_explicitly": ABSOLUTE,
        "test_glob_with_character_class": ABSOLUTE,
        "test_glob_with_question_mark": ABSOLUTE,
    }

    @pytest.fixture
    def sandbox_backend(self, shared_sandbox):
        """In place of the suite's fixture, whose form pytest warns of."""
        return shared_sandbox

    @pytest.fixture
    def sealed(self):
        """The tests share one sandbox, so it is the module that is checked for leaks."""
