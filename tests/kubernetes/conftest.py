import pytest

from remote_runtime.providers.kubernetes import KubernetesProvider
from tests.support.cluster import cluster, own_namespace, shared_namespace  # noqa: F401


@pytest.fixture
def provider(cluster):  # noqa: F811
    return KubernetesProvider()
