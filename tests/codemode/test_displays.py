"""`display` is no way around what holds for logs."""

import pytest

from remote_runtime import Limits

pytestmark = pytest.mark.shares_runtimes

SHOWS_THE_ERROR = """
try:
    await my_files.new()
except ToolError as caught:
    error = caught
class Broken:
    def _repr_html_(self): raise error
print('first')
display(error, Broken(), {'a': vars(error)})
error
"""


async def test_a_tools_secret_reaches_no_display_and_no_note(mode, files):
    files.failure, seen = OSError("the password swordfish was wrong"), []
    result = await mode.execute(SHOWS_THE_ERROR, on_output=seen.append)
    first, *_, last = result.outputs
    assert all("[secret]" in text for text in (str(first.data), str(last.data), *result.notes))
    assert (first.log_position, last.is_result, len(result.notes)) == (len("first\n"), True, 1)
    assert "swordfish" not in result.model_dump_json() + result.to_text()
    assert seen == result.outputs


@pytest.mark.parametrize("method", ["execute", "search"])
async def test_displays_count_towards_the_output_limit(mode, method):
    code = "for _ in range(20): display('x' * 100)"
    result = await getattr(mode, method)(code, limits=Limits(output_bytes=1000))
    assert result.error.kind == "output-limit"
    assert sum(len(output.data["text/plain"]) for output in result.outputs) <= 1000
