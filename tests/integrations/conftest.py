import os

import pytest

from remote_runtime import Runtime, SyncRuntime

# Before any framework is imported, so that nothing is traced, reported or fetched.
os.environ |= {
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "LANGSMITH_TRACING": "false",
    "LANGSMITH_TRACING_V2": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "FASTMCP_CHECK_FOR_UPDATES": "off",
}


@pytest.fixture
def broken(fake):
    """A runtime whose first sandbox cannot be created."""
    fake.fail("create", "no capacity")
    with SyncRuntime(fake) as runtime:
        yield runtime


@pytest.fixture(params=["own", "Runtime", "SyncRuntime"])
async def given(request):
    """Each thing that an adapter's `runtime` may be."""
    if request.param == "own":
        yield None
    elif request.param == "Runtime":
        async with Runtime() as runtime:
            yield runtime
    else:
        with SyncRuntime() as runtime:
            yield runtime


def pytest_collection_modifyitems(config, items):
    """Leaves out the tests of a framework's suite that its subclass lists, each with a reason."""

    def applies(item):
        return item.name not in getattr(getattr(item, "cls", None), "cannot_apply", ())

    config.hook.pytest_deselected(items=[item for item in items if not applies(item)])
    items[:] = filter(applies, items)
