from tests.support.engines import engine  # noqa: F401
from tests.support.engines_scripted import scripted  # noqa: F401
