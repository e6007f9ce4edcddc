"""What a program displayed, as text to read and as files to save."""

import itertools
import re
from collections.abc import Collection, Iterator

from pydantic_core import to_json

from remote_runtime import Output, RunResult

_PLOTLY = "application/vnd.plotly.v1+json"
# The sandbox chooses the type, so no extension is made from it.
_EXTENSIONS = {
    "application/javascript": "js",
    "application/pdf": "pdf",
    _PLOTLY: "plotly.json",
    "audio/mpeg": "mp3",
    "audio/wav": "wav",
    "image/gif": "gif",
    "image/jpeg": "jpg",
    "image/svg+xml": "svg",
    "image/webp": "webp",
    "text/csv": "csv",
    "text/html": "html",
    "text/latex": "tex",
    "text/markdown": "md",
    "video/mp4": "mp4",
}
_CAPTION = re.compile(r"<.*>")


def text_of(output: Output, max_chars: int) -> str:
    """As a model would read it: HTML, say, gives its words and not the name of its class."""
    if not output.data["text/plain"].strip("\n"):
        return ""
    return RunResult(outputs=[output]).to_text(max_chars)


def is_only_a_picture(output: Output) -> bool:
    """Whether its text merely stands in for it, as `<Figure size 640x480 with 1 Axes>` does."""
    is_picture = any(name.startswith("image/") or name == _PLOTLY for name in output.data)
    return is_picture and _CAPTION.fullmatch(output.data["text/plain"]) is not None


def named_images(result: RunResult) -> dict[str, bytes]:
    taken, numbers = _taken_names(result), itertools.count(1)
    return {_free_name("image", "png", numbers, taken): image for image in result.images}


def named_rich_outputs(result: RunResult) -> dict[str, bytes]:
    """Every form of every display, but for plain text and the PNGs of `named_images`."""
    taken, numbers = _taken_names(result), itertools.count(1)
    files = {}
    for output in result.outputs:
        for mime_type, content in output.data.items():
            is_a_copy = mime_type == "image/jpeg" and "image/png" in output.data
            if mime_type not in ("text/plain", "image/png") and not is_a_copy:
                extension, data = _as_file(mime_type, content)
                files[_free_name("output", extension, numbers, taken)] = data
    return files


def _as_file(mime_type: str, content: object) -> tuple[str, bytes]:
    if mime_type == "application/json" or mime_type.endswith("+json"):
        extension, data = "json", to_json(content, bytes_mode="base64")
    elif isinstance(content, bytes):
        extension, data = "bin", content
    else:
        extension, data = "txt", str(content).encode()
    return _EXTENSIONS.get(mime_type, extension), data


def _taken_names(result: RunResult) -> set[str]:
    return {name.partition("/")[0].casefold() for name in result.files}  # some disks ignore case


def _free_name(stem: str, extension: str, numbers: Iterator[int], taken: Collection[str]) -> str:
    names = (f"{stem}-{number}.{extension}" for number in numbers)
    return next(name for name in names if name not in taken)
