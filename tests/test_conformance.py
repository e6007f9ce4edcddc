import pytest

from remote_runtime.testing import FakeProvider, ProviderConformance
from remote_runtime.testing.conformance import LifecycleConformance


@pytest.mark.parametrize("provider", ["local", "no-bubblewrap", "unconfined", "e2b"], indirect=True)
class TestRealProviders(ProviderConformance):
    pass


class TestFakeProvider(LifecycleConformance):
    @pytest.fixture
    def provider(self):
        return FakeProvider()
