"""What a run displays, checked and counted on the host.

A display is a map from MIME type to content. Its text and JSON count towards `output_bytes`, as
logs do, and its bytes count towards `files_bytes`. The display of a program's own result is
different: the program did not ask for it, so it is cut to the room that is left and fails nothing.
"""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from remote_runtime.protocol.large_values import LargeValue, Steps
from remote_runtime.protocol.messages import PLAIN_TEXT, is_binary_type, is_json_type
from remote_runtime.protocol.names import MAX_FILES
from remote_runtime.protocol.notes import Notes
from remote_runtime.protocol.pieces import Body, split_body
from remote_runtime.protocol.returned import Returned
from remote_runtime.protocol.values import MalformedValueError, TooLargeError, decode_value

DOCUMENT_BYTES = 64 * 1024
"""The most that a display may hold besides its attachments."""

_MAX_TYPES = 32
_PART_BYTES = 16
_MIME_TYPE = re.compile(r"[\w.+-]{1,60}/[\w.+-]{1,120}", re.ASCII)


class Display:
    """Go through `decode` before using `data`. Until then, its JSON is still bytes."""

    def __init__(self, owner: "Displays", *, is_result: bool, log_position: int) -> None:
        self.data: dict[str, Any] = {}
        self.is_result = is_result
        self.log_position = log_position
        self._decoding = owner.decode_json_in(self.data)

    def decode(self) -> Steps[None]:
        """Several callers may do this at once, and they share the work."""
        for _ in self._decoding:  # `yield from` would let one of them close it
            yield


class Displays:
    def __init__(self, returned: Returned, notes: Notes, decoded_bytes: int) -> None:
        self.all: list[Display] = []
        self.output_bytes = 0
        """What they count for. It is over the limit if one was refused for its size."""
        self._returned = returned
        self._notes = notes
        self._decoded_room_bytes = decoded_bytes
        self._has_result = False

    def receive(
        self, body: Body | None, *, is_result: bool, room_bytes: int, log_position: int
    ) -> Iterator[Display]:
        """Yield the display in a message, unless it is nonsense or there is no room for it."""
        if body is None:
            self._returned.admit_media("image/png", None)
            self._notes.add("A display was left out, because it is over message_bytes.")
            return
        if len(self.all) >= MAX_FILES:
            self._notes.add(f"Only the first {MAX_FILES} displays were kept.")
            return
        parts, is_whole = _parts_in(body)
        if not is_whole:
            self._notes.add("A display was malformed or had too many forms, so some were left out.")
        if PLAIN_TEXT not in parts or (is_result and self._has_result):
            return
        if is_result:
            self._has_result = True
            self._cut_to_fit(parts, room_bytes)
        else:
            size_bytes = sum(map(_output_bytes, parts.items()))
            self.output_bytes += size_bytes
            if size_bytes > room_bytes:
                return
        display = Display(self, is_result=is_result, log_position=log_position)
        for mime_type, content in parts.items():
            is_media = is_binary_type(mime_type)
            if is_media and (reason := self._returned.admit_media(mime_type, content)):
                self._notes.add(f"A displayed {mime_type} was left out: {reason}.")
            else:
                display.data[mime_type] = content
        self.all.append(display)
        yield display

    def decode_json_in(self, data: dict[str, Any]) -> Steps[None]:
        for mime_type in list(filter(is_json_type, data)):
            value = LargeValue(data.pop(mime_type))
            try:
                cost_bytes = yield from value.measure(self._decoded_room_bytes)
                self._decoded_room_bytes -= cost_bytes
                data[mime_type] = yield from value.decode()
            except MalformedValueError:
                self._notes.add(f"A displayed {mime_type} was left out: it is malformed.")
            except TooLargeError:
                self._notes.add(f"A displayed {mime_type} was left out: it is over decoded_bytes.")

    def _cut_to_fit(self, parts: dict[str, Any], room_bytes: int) -> None:
        """Keep the plain text first, and then each of the other types that fits."""
        for mime_type in sorted(parts, key=lambda name: name != PLAIN_TEXT):
            size_bytes = _output_bytes((mime_type, parts[mime_type]))
            if size_bytes <= room_bytes:
                room_bytes -= size_bytes
                continue
            self._notes.add("The display of the result was cut short, to fit in output_bytes.")
            if mime_type == PLAIN_TEXT:
                parts[mime_type] = parts[mime_type].encode()[:room_bytes].decode(errors="ignore")
                room_bytes = 0
            else:
                del parts[mime_type]


def _parts_in(body: Body) -> tuple[dict[str, Any], bool]:
    """Return those that are sound, and whether that is all of them."""
    try:
        parts = decode_value(body) if len(split_body(body)[0]) <= DOCUMENT_BYTES else None
    except MalformedValueError:
        parts = None
    if not isinstance(parts, dict):
        return {}, False
    sound = {
        mime_type: content
        for mime_type, content in islice(parts.items(), _MAX_TYPES)
        if _MIME_TYPE.fullmatch(mime_type)
        and isinstance(
            content, bytes if is_json_type(mime_type) or is_binary_type(mime_type) else str
        )
    }
    return sound, len(sound) == len(parts)


def _output_bytes(part: tuple[str, str | bytes]) -> int:
    mime_type, content = part
    name_bytes = 0 if mime_type in (PLAIN_TEXT, "image/png") else len(mime_type) + _PART_BYTES
    if isinstance(content, str):
        return name_bytes + len(content if content.isascii() else content.encode())
    return name_bytes + len(content) * is_json_type(mime_type)
