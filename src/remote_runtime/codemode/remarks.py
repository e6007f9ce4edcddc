"""What tools sent that the program never saw, added to its result so that the model does."""

from collections.abc import Mapping, Sequence
from typing import Any

from remote_runtime import ErrorKind, Output, RunResult
from remote_runtime.codemode.sources import Part
from remote_runtime.protocol.returned import PNG_SIGNATURE

_MOST_NOTES = 5
_QUOTED_CHARS = 1500
_MOST_IMAGES = 10
_IMAGES_BYTES = 16 * 2**20
_STRING_USED_AS_DATA = ("AttributeError: 'str'", "TypeError: string indices")


class Remarks:
    """The notes and images that one run's tool calls add to its result."""

    def __init__(self) -> None:
        self._notes: dict[str, None] = {}
        self._has_more = False
        self._images: dict[bytes, str] = {}
        """Each with its MIME type."""
        self._json_text_tool: str | None = None

    def add_left_out(self, tool: str, parts: Sequence[Part]) -> None:
        """These parts came beside the value that the program was given."""
        said = [self._describe(part) for part in parts if not isinstance(part, str)][:_MOST_IMAGES]
        if text := "\n".join(part for part in parts if isinstance(part, str)):
            rest = len(text) - _QUOTED_CHARS
            said.append(f'"{text[:_QUOTED_CHARS]}"' + f" and {rest} more characters" * (rest > 0))
        note = f"Beside its data, {tool} sent {'; '.join(said)}"
        if len(self._notes) < _MOST_NOTES:
            self._notes[note] = None
        elif note not in self._notes:
            self._has_more = True

    def add_json_text(self, tool: str) -> None:
        self._json_text_tool = tool

    def add_to(self, result: RunResult) -> RunResult:
        notes = list(self._notes)
        if notes:
            more = "More replies had something beside their data. " * self._has_more
            notes.append(f"{more}`actions.call(name, arguments)` gives a program all of a reply.")
        if self._json_text_tool and _used_string_as_data(result):
            notes.append(
                f"{self._json_text_tool} gave JSON as text. Parse it with `json.loads`, or use "
                f'`(await actions.call("{self._json_text_tool}", arguments))["data"]`.'
            )
        if not notes:
            return result
        position = sum(len(entry.text) for entry in result.logs)
        shown = [
            Output(data={"text/plain": f"<{mime_type}>", mime_type: data}, log_position=position)
            for data, mime_type in self._images.items()
        ]
        pngs = [data for data, mime_type in self._images.items() if mime_type == "image/png"]
        return result.model_copy(
            update={
                "notes": [*result.notes, *notes],
                "outputs": [*result.outputs, *shown],
                "images": [*result.images, *pngs],
            }
        )

    def _describe(self, part: Mapping[str, Any]) -> str:
        if part.get("type") == "image" and self._keep_image(part["mime_type"], part["data"]):
            return "an image, which is shown"
        return " ".join(str(part[key])[:200] for key in ("type", "uri") if key in part)

    def _keep_image(self, mime_type: str, data: bytes) -> bool:
        # Whoever reads a result's PNGs relies on their signatures having been checked.
        is_valid = mime_type in ("image/jpeg", "image/webp", "image/gif") or (
            mime_type == "image/png" and data.startswith(PNG_SIGNATURE)
        )
        size_bytes = len(data) + sum(map(len, self._images))
        if is_valid and len(self._images) < _MOST_IMAGES and size_bytes <= _IMAGES_BYTES:
            self._images[data] = mime_type
        return data in self._images


def _used_string_as_data(result: RunResult) -> bool:
    """Only Python raises for that mistake. For TypeScript, the runner adds a note of its own."""
    if (error := result.error) is None or error.kind is not ErrorKind.EXCEPTION:
        return False
    return error.message.startswith(_STRING_USED_AS_DATA)
