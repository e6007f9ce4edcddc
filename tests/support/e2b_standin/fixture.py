"""The `e2b_standin` and `e2b_proxy` fixtures."""

import os
from collections.abc import Iterator

import pytest

from tests.support.e2b_standin.proxy import Proxy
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


@pytest.fixture
def e2b_proxy(e2b_standin: StandIn, monkeypatch: pytest.MonkeyPatch) -> Iterator[Proxy]:
    """Puts a proxy before the stand-in. Ask for it before any fixture that makes a sandbox."""
    proxy = Proxy(e2b_standin.port, e2b_standin.notify)
    monkeypatch.setenv("E2B_API_URL", proxy.url)
    monkeypatch.setenv("E2B_SANDBOX_URL", proxy.url)
    yield proxy
    proxy.close()
