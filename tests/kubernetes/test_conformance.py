from remote_runtime.testing import ProviderConformance


class TestRealCluster(ProviderConformance):
    pass
