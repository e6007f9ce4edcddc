import functools

import pytest

from remote_runtime import Output, RunResult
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


def test_displays_and_notes_are_in_the_text_and_within_its_bound():
    long = Output(data={"text/plain": "start" + "x" * 2**20})
    photo = Output(data={"text/plain": "a photo", "image/jpeg": b"\xff\xd8\xff"})
    text, image = reply_to(RunResult(outputs=[long, photo], notes=["Mind this."])).content
    assert text.text.startswith("start")
    assert text.text.endswith("a photo\nNote: Mind this.")
    assert (len(text.text) <= 20_000, image.mime_type) == (True, "image/jpeg")
