"""`session.files` on a fake sandbox, whose folders are maps from names to contents."""

import errno
import os
import posixpath
from collections.abc import Callable

from remote_runtime.channel import Channel
from remote_runtime.protocol import events
from remote_runtime.protocol.messages import MessageDecoder, MessageKind
from remote_runtime.protocol.pieces import Body
from remote_runtime.protocol.values import decode_value, encode_value
from remote_runtime.system.linux_numbers import error_to_linux
from remote_runtime.testing import saving
from remote_runtime.testing.saving import Folder as Folder


def add_file(folder: Folder, body: Body | None) -> None:
    """Take in a FILE message. A fake has no empty folders and no links."""
    file = decode_value(body or b"")
    if file["data"] is not None:
        folder[file["name"]] = file["data"]


async def answer(
    request: events.Request, channel: Channel, folder_of: Callable[[int], Folder]
) -> None:
    """Raise `OSError` as the real sandbox would. `folder_of` gives a session's folder."""
    if request.operation == "describe":  # With no platform, it is sent no packages.
        await channel.write(b"null")
        return
    folder = folder_of(request.session)
    if request.operation == "connect":
        raise _error(errno.ECONNREFUSED)
    chunks = []
    while chunk := await channel.read():
        chunks.append(chunk)
    data = b"".join(chunks)
    if request.operation == "open":
        for message in MessageDecoder({MessageKind.FILE: float("inf")}).feed(data):
            add_file(folder, message.body)
    elif request.operation in saving.OPERATIONS:
        await channel.write(saving.answer(request.operation, data, folder, folder_of))
    else:
        await channel.write(_carry_out(request, data, folder))


def _carry_out(request: events.Request, data: bytes, folder: Folder) -> bytes:
    name = posixpath.normpath(request.path)
    if name.split("/")[0] in ("", ".."):
        raise _error(errno.EACCES)
    if any(name.startswith(f"{file}/") for file in folder):
        raise _error(errno.ENOTDIR)
    prefix = "" if name == "." else f"{name}/"
    inside = [file for file in folder if file.startswith(prefix)]
    is_folder = bool(inside) or name == "."
    if request.operation in ("read", "write") and is_folder:
        raise _error(errno.EISDIR)
    if request.operation == "write":
        folder[name] = data
    elif not is_folder and name not in folder:
        raise _error(errno.ENOENT)
    elif request.operation == "read":
        return folder[name]
    elif request.operation == "list" and not is_folder:
        raise _error(errno.ENOTDIR)
    elif request.operation == "list":
        return _list(folder, inside, prefix)
    elif name == ".":
        raise _error(errno.EINVAL)
    else:
        for file in inside or [name]:
            del folder[file]
    return b""


def _list(folder: Folder, inside: list[str], prefix: str) -> bytes:
    entries = {}
    for file in inside:
        name, is_nested, _ = file.removeprefix(prefix).partition("/")
        entries[name] = [name, "folder", 0] if is_nested else [name, "file", len(folder[file])]
    return encode_value(sorted(entries.values()))


def _error(number: int) -> OSError:
    return OSError(error_to_linux(number), os.strerror(number))  # as a real sandbox numbers it
