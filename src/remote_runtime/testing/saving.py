"""Saving and restoring on a fake sandbox. Its scripts have no variables, so it keeps only files."""

import json
from collections.abc import Callable, Iterator

from remote_runtime.protocol import archive
from remote_runtime.protocol.archive import FILES, Entry, Record

Folder = dict[str, bytes]

OPERATIONS = ("save", "restore", "copy", "tidy")


def answer(
    operation: str, data: bytes, folder: Folder, folder_of: Callable[[int], Folder]
) -> bytes:
    first, *records = archive.record_decoder(float("inf")).feed(data)
    order = json.loads(bytes(first.body or b""))
    nothing_left_out = archive.encode_json(Record.LEFT_OUT, {})
    if operation == "save":
        files = b"".join(_save(folder))
        return b"".join(files * (part == FILES) + nothing_left_out for part in order["parts"])
    failed: dict[str, str] = {}
    if operation == "copy" and order["part"] == FILES:
        folder |= folder_of(order["source"])
    elif operation == "restore" and order["part"] == FILES:
        pieces = [(each.kind, *archive.split_piece(bytes(each.body or b""))) for each in records]
        failed = _restore(pieces, folder, order["only"])
    return archive.encode_json(Record.LEFT_OUT, failed)


def _save(folder: Folder) -> Iterator[bytes]:
    def record(kind: Record, piece: bytes) -> bytes:
        return archive.encode_piece(kind, archive.digest_of(piece), piece)

    listings, size = archive.ListingWriter(), archive.CONTENT_BYTES
    for name, data in sorted(folder.items()):
        entry = Entry(name, "file", 0o644, data=data)
        if len(data) > archive.SMALL_FILE_BYTES:
            pieces = [data[start : start + size] for start in range(0, len(data), size)]
            yield from (record(Record.CONTENT, piece) for piece in pieces)
            entry = entry._replace(data=b"", contents=[*map(archive.digest_of, pieces)])
        yield from (record(Record.LISTING, listing) for listing in listings.add(entry))
    yield from (record(Record.LISTING, listing) for listing in listings.finish())


def _restore(
    pieces: list[tuple[int, str, bytes]], folder: Folder, only: list[str] | None
) -> dict[str, str]:
    contents = {digest: piece for _, digest, piece in pieces}
    listings = (archive.read_listing(piece) for kind, _, piece in pieces if kind == Record.LISTING)
    failed = {}
    for entry in (entry for listing in listings for entry in listing):
        if entry.kind != "file" or entry.name in folder or (only and entry.name not in only):
            continue
        if all(digest in contents for digest in entry.contents):
            folder[entry.name] = entry.data + b"".join(contents[key] for key in entry.contents)
        else:
            failed[entry.name] = "its saved data is damaged"
    return failed
