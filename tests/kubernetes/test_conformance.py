import pytest

from remote_runtime.testing import ProviderConformance
from tests.kubernetes.together import together

# It compares whole listings, so no other pod may come or go meanwhile.
ALONE = "test_tenants_are_kept_apart_and_nothing_is_left"
OTHERS = [name for name in dir(ProviderConformance) if name.startswith("test_") and name != ALONE]


@pytest.mark.parametrize(
    "names", [OTHERS[::2], OTHERS[1::2], [ALONE]], ids=["odd", "even", "alone"]
)
async def test_conformance(provider, names):
    assert names
    suite = ProviderConformance()
    await together({name: getattr(suite, name).__wrapped__(suite, provider) for name in names})
