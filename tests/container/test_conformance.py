from remote_runtime.testing import ProviderConformance


class TestRealEngines(ProviderConformance):
    pass
