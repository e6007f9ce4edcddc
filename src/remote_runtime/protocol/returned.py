"""The files and images that a run gives back, checked and counted on the host."""

from remote_runtime.protocol.messages import NOTE_BYTES, Message, MessageDecoder, MessageKind
from remote_runtime.protocol.names import MAX_FILES, MAX_GIVEN_FILES, is_file_name, is_inner_link
from remote_runtime.protocol.notes import Notes
from remote_runtime.protocol.pieces import split_body
from remote_runtime.protocol.skipped import SkippedFiles
from remote_runtime.protocol.values import MalformedValueError, decode_value

PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"

_NAME_BYTES = 16 * 1024  # the longest name and link, with each character escaped
_DELETED_CHARS = 32 * 2**20
_SKIPPED_BYTES = 256 * 1024  # the supervisor sends them in batches that are smaller


class Returned:
    def __init__(self, max_file_bytes: int, max_bytes: int, notes: Notes) -> None:
        self.files: dict[str, bytes] = {}
        self.file_modes: dict[str, int] = {}
        self.links: dict[str, str] = {}
        self.deleted: dict[str, None] = {}
        self.images: list[bytes] = []
        self.skipped = SkippedFiles(most=2 * MAX_FILES)
        self._notes = notes
        self._max_file_bytes = max_file_bytes
        self._room_bytes = max_bytes
        self._images_seen = self._deleted_chars = 0
        self._messages = MessageDecoder(
            {
                MessageKind.FILE: min(max_file_bytes, max_bytes) + _NAME_BYTES,
                MessageKind.SKIPPED: _SKIPPED_BYTES,
                MessageKind.DELETED: _SKIPPED_BYTES,
                MessageKind.NOTE: NOTE_BYTES,
            }
        )

    def admit_media(self, mime_type: str, data: bytes | None) -> str | None:
        """Count the bytes of a display, or return why they are left out. `None` was too large."""
        is_png = mime_type == "image/png"
        if data is None or len(data) > self._max_file_bytes:
            reason: str | None = "it is over message_bytes"
        elif is_png and not data.startswith(PNG_SIGNATURE):
            return "it is not a PNG"
        elif (reason := self._take_room(len(data), len(self.images))) is None and is_png:
            self.images.append(data)
        self._images_seen += is_png
        if reason and is_png:
            self.skipped.add(f"<image {self._images_seen}>", reason)
        return reason

    def feed(self, data: bytes) -> None:
        for message in self._messages.feed(data):
            if message.kind == MessageKind.NOTE:
                self._notes.receive(message.body)
            else:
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
                elif reason := self._take_room(len(data), len(self.files)):
                    self.skipped.add(name, reason)
                else:
                    mode = content.get("mode")
                    self.files[name] = data
                    self.file_modes[name] = mode & 0o777 if type(mode) is int else 0o644
            case {"name": str(name), "link": str(target)}:
                is_sound = is_file_name(name) and is_inner_link(name, target)
                if is_sound and len(self.links) < MAX_FILES:
                    self.links[name] = target
            case list(names) if message.kind == MessageKind.DELETED:
                for name in filter(is_file_name, names):
                    self._add_deleted(name)
            case list(entries):
                for entry in entries:
                    match entry:
                        case [str(name), str(reason)]:
                            self.skipped.update({name: reason})

    def _add_deleted(self, name: str) -> None:
        self._deleted_chars += len(name.encode())
        if len(self.deleted) < MAX_GIVEN_FILES and self._deleted_chars <= _DELETED_CHARS:
            self.deleted[name] = None
        else:
            self._notes.add("More files were deleted than `deleted_files` can name.")

    def _take_room(self, size_bytes: int, count: int) -> str | None:
        """Return the reason if there is none."""
        if size_bytes > self._room_bytes:
            return f"its {size_bytes} bytes do not fit in files_bytes"
        if count >= MAX_FILES:
            return f"a run returns at most {MAX_FILES} of these"
        self._room_bytes -= size_bytes
        return None
