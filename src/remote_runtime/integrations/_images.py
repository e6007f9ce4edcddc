"""Which of a run's images a model is given."""

import base64
import re
from typing import NamedTuple

from remote_runtime import Mode, Output, RunResult

_MOST_IMAGES = 10
_TOTAL_BYTES = 4 * 2**20
# The types that models commonly take, best first. An API refuses a whole request over one image
# that is not what it claims to be.
_SIGNATURES = {
    "image/png": re.compile(rb"\x89PNG\r\n\x1a\n"),
    "image/jpeg": re.compile(rb"\xff\xd8\xff"),
    "image/webp": re.compile(rb"RIFF.{4}WEBP", re.DOTALL),
    "image/gif": re.compile(rb"GIF8[79]a"),
}


class Image(NamedTuple):
    mime_type: str
    data: bytes

    def as_base64(self) -> str:
        return base64.b64encode(self.data).decode()


def wants_images(images: bool | None, mode: Mode) -> bool:
    """An image changes the type of a tool's reply, and fails a model that reads only text.

    So an agent that has asked for neither images nor a mode gets none.
    """
    if not isinstance(images, bool | None):
        raise TypeError(f"images must be True, False or None, not {type(images).__name__}")
    return mode != "function" if images is None else images


def images_of(result: RunResult) -> tuple[list[Image], str]:
    """The images that fit, and a line to append for each reason that others were left out."""
    found = [_image_in(output) for output in result.outputs if _is_picture(output)]
    usable = list(filter(None, found)) or [Image("image/png", png) for png in result.images]
    chosen, room_bytes = [], _TOTAL_BYTES
    for image in usable[:_MOST_IMAGES]:
        if len(image.data) <= room_bytes:
            room_bytes -= len(image.data)
            chosen.append(image)
    return chosen, (
        left_out(len(usable) - len(chosen), "too many or too large")
        + left_out(found.count(None), "not PNG, JPEG, WebP or GIF")
    )


def left_out(count: int, reason: str) -> str:
    return f"\nImages left out, as {reason}: {count}." if count else ""


def mime_type_of(data: bytes) -> str | None:
    """The MIME type, told from the first bytes, if it is an image that models take."""
    return next((name for name, signature in _SIGNATURES.items() if signature.match(data)), None)


def _is_picture(output: Output) -> bool:
    return any(mime_type.startswith("image/") for mime_type in output.data)


def _image_in(output: Output) -> Image | None:
    for mime_type, signature in _SIGNATURES.items():
        if mime_type in output.data and signature.match(output.data[mime_type]):
            return Image(mime_type, output.data[mime_type])
    return None
