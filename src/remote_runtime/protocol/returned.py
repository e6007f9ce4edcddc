"""The files and images that a run gives back, checked and counted on the host."""

from remote_runtime.protocol.messages import Message, MessageDecoder, MessageKind
from remote_runtime.protocol.names import MAX_FILES, is_file_name
from remote_runtime.protocol.pieces import Body, split_body
from remote_runtime.protocol.skipped import SkippedFiles
from remote_runtime.protocol.values import MalformedValueError, decode_value

_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_NAME_BYTES = 8 * 1024  # the longest name, with each character escaped
_SKIPPED_BYTES = 256 * 1024  # the supervisor sends them in batches that are smaller


class Returned:
    def __init__(self, max_file_bytes: int, max_bytes: int) -> None:
        self.files: dict[str, bytes] = {}
        self.images: list[bytes] = []
        self.skipped = SkippedFiles(most=2 * MAX_FILES)
        self._room_bytes = max_bytes
        self._images_seen = 0
        self._messages = MessageDecoder(
            {
                MessageKind.FILE: min(max_file_bytes, max_bytes) + _NAME_BYTES,
                MessageKind.SKIPPED: _SKIPPED_BYTES,
            }
        )

    def add_image(self, body: Body | None) -> None:
        png = None if body is None else bytes(body)
        self._images_seen += 1
        name = f"<image {self._images_seen}>"
        if png is None:
            self.skipped.add(name, "it is over message_bytes")
        elif png.startswith(_PNG_SIGNATURE) and self._admit(name, len(png), len(self.images)):
            self.images.append(png)

    def feed(self, data: bytes) -> None:
        for message in self._messages.feed(data):
            self._receive(message)

    def _receive(self, message: Message) -> None:
        if not message.body or len(split_body(message.body)[0]) > _SKIPPED_BYTES:
            return
        try:
            content = decode_value(message.body)
        except MalformedValueError:
            return
        match content:
            case {"name": str(name), "data": bytes(data)}:
                if not is_file_name(name):
                    self.skipped.add(name, "its name leads out of the folder")
                elif self._admit(name, len(data), len(self.files)):
                    self.files[name] = data
            case list(entries):
                for entry in entries:
                    match entry:
                        case [str(name), str(reason)]:
                            self.skipped.update({name: reason})

    def _admit(self, name: str, size: int, count: int) -> bool:
        if size > self._room_bytes:
            self.skipped.add(name, f"its {size} bytes do not fit in files_bytes")
        elif count >= MAX_FILES:
            self.skipped.add(name, f"a run returns at most {MAX_FILES} of these")
        else:
            self._room_bytes -= size
            return True
        return False
