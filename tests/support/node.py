import shutil

import pytest

needs_node = pytest.mark.skipif(shutil.which("node") is None, reason="Node is not installed")
TYPESCRIPT = pytest.param("typescript", marks=needs_node)
