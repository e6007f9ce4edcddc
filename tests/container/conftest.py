import pytest

from remote_runtime.providers.registry import provider_named
from tests.support.engines import engine  # noqa: F401
from tests.support.engines_scripted import scripted  # noqa: F401


@pytest.fixture
def provider(engine):  # noqa: F811
    return provider_named(engine.name)
