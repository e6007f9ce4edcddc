import functools

import pytest

from remote_runtime import RunResult
from remote_runtime.integrations.mcp.replies import reply_to


@pytest.mark.parametrize(
    "value", ["x" * 2**20, functools.reduce(lambda v, _: [v], range(199), 0)], ids=["long", "deep"]
)
def test_a_value_that_a_client_would_choke_on_is_left_out(value):
    reply = reply_to(RunResult(value=value))
    assert reply.structured_content["value_omitted"] is True
    assert "too large" in reply.content[0].text
    assert len(reply.model_dump_json()) < 30_000


def test_bytes_are_base64():
    assert reply_to(RunResult(value=[b"hi"])).structured_content["value"] == ["aGk="]


def test_images_are_bounded():
    reply = reply_to(RunResult(images=[bytes(5 * 2**20), *[b"png"] * 11]))
    assert [block.type for block in reply.content] == ["text", *["image"] * 9]
    assert "too large: 3" in reply.content[0].text
