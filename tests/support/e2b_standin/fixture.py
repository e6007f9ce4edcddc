"""The `e2b_standin` fixture."""

import os
from collections.abc import Iterator

import pytest

from tests.support.e2b_standin.standin import StandIn


@pytest.fixture
def e2b_standin(monkeypatch: pytest.MonkeyPatch) -> Iterator[StandIn]:
    """A running stand-in, to which a bare `E2BProvider()` talks, in child processes too."""
    for name in list(os.environ):
        if name.upper().startswith(("E2B_", "REMOTE_RUNTIME_E2B_")):
            monkeypatch.delenv(name)
    standin = StandIn()
    for name, value in standin.variables.items():
        monkeypatch.setenv(name, value)
    yield standin
    if problems := standin.close():
        pytest.fail("\n".join(problems), pytrace=False)
