import asyncio
import os
import shutil
import signal
import socket
import tempfile

import hypothesis
import pytest

pytest.register_assert_rewrite("remote_runtime.testing.conformance")

from remote_runtime import Runtime  # noqa: E402
from remote_runtime.ownership import list_sandboxes  # noqa: E402
from remote_runtime.providers.e2b import E2BProvider  # noqa: E402
from remote_runtime.providers.local import LocalProvider, UnconfinedProvider  # noqa: E402
from remote_runtime.testing import FakeProvider  # noqa: E402
from tests.support import leaks  # noqa: E402
from tests.support.e2b_standin import StandIn  # noqa: E402
from tests.support.e2b_standin.fixture import e2b_standin  # noqa: E402, F401

NO_SKIPS = os.environ.get("REMOTE_RUNTIME_TEST_NO_SKIPS") == "1"

# A shell starts background jobs with it ignored, which every child would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=300,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session")
def dead_end():
    """A loopback address that refuses every connection."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{reserved.getsockname()[1]}"


@pytest.fixture(scope="session")
def warm_process(tmp_path_factory):
    """Opens, before any inventory is taken, what lasts as long as the process does."""
    import e2b

    tmp_path_factory.getbasetemp()
    leaks.adopt_orphans()
    standin = StandIn()
    asyncio.run(e2b.AsyncSandbox.kill("none", api_key=standin.api_key, api_url=standin.url))
    standin.close()


@pytest.fixture(autouse=True)
def sealed(request, dead_end, warm_process, tmp_path_factory):
    """Cuts each test off from the user's settings and from E2B, and fails it if it leaks."""
    folder = tempfile.mkdtemp(prefix="test-")
    with pytest.MonkeyPatch.context() as patch:
        if not request.node.get_closest_marker("live"):
            for name in list(os.environ):
                if name.upper().startswith(("E2B_", "REMOTE_RUNTIME_")):
                    patch.delenv(name)
            patch.setenv("E2B_API_URL", dead_end)
            patch.setenv("E2B_SANDBOX_URL", dead_end)
        state_dir = tmp_path_factory.mktemp("state")
        patch.setenv("REMOTE_RUNTIME_STATE_DIR", str(state_dir))
        patch.setenv("TMPDIR", folder)
        patch.setattr(tempfile, "tempdir", folder)
        inventory = leaks.Inventory(folder)
        yield
    leaked = inventory.leaks()
    shutil.rmtree(folder)
    assert not leaked
    assert not (any(state_dir.glob("locks/*")) and list_sandboxes(state_dir))


@pytest.fixture(params=["local", "e2b"])
def provider(request):
    """A provider that really runs programs. A test can name others with `indirect`."""
    if request.param == "e2b":
        request.getfixturevalue("e2b_standin")
    return {
        "local": LocalProvider,
        "bubblewrap": lambda: LocalProvider(bubblewrap=True),
        "no-bubblewrap": lambda: LocalProvider(bubblewrap=False),
        "unconfined": UnconfinedProvider,
        "e2b": E2BProvider,
    }[request.param]()


@pytest.fixture
async def runtime(provider):
    async with Runtime(provider) as runtime:
        yield runtime
    assert asyncio.all_tasks() == {asyncio.current_task()}


@pytest.fixture
async def local():
    async with Runtime("local") as runtime:
        yield runtime
    assert asyncio.all_tasks() == {asyncio.current_task()}


@pytest.fixture
def fake():
    return FakeProvider()


@pytest.fixture
async def faked(fake):
    """A runtime on `fake`."""
    async with Runtime(fake) as runtime:
        yield runtime
    assert asyncio.all_tasks() == {asyncio.current_task()}


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Where everything is meant to be installed, a skip would hide that it is not."""
    report = yield
    if report.skipped and NO_SKIPS and not item.get_closest_marker("live"):
        report.outcome, report.longrepr = "failed", f"skipped: {report.longrepr[-1]}"
    return report
