"""One HTTP exchange, with the envelopes that Connect streams use."""

import json
import socket
import struct
from collections.abc import Iterator
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qsl, urlsplit

_END_OF_STREAM = 2


class Refusal(Exception):  # noqa: N818
    """Becomes an error reply. `code` is Connect's name for it, on the daemon's calls."""

    def __init__(
        self, status: int, message: str, code: str | None = None, retry_after: int | None = None
    ) -> None:
        self.status = status
        self.headers = {} if retry_after is None else {"Retry-After": retry_after}
        self.body = {"code": code or status, "message": message}


class Exchange:
    def __init__(self, handler: BaseHTTPRequestHandler) -> None:
        self._handler = handler
        url = urlsplit(handler.path)
        self.method, self.path, self.query = handler.command, url.path, dict(parse_qsl(url.query))
        self.headers = handler.headers
        self.body = b""
        self.muted = False
        """Carry the request out, but send nothing."""
        self.is_broken = False
        """For an input stream: what arrives is dropped, and for a while the client is not told."""
        self.keeps_connection = False
        """After a plain reply, wait for another request on the same connection."""

    def chunks(self) -> Iterator[bytes]:
        source = self._handler.rfile
        if self.headers.get("Transfer-Encoding") != "chunked":
            yield self._read(int(self.headers.get("Content-Length", 0)))
            return
        while True:
            if not (line := source.readline()).endswith(b"\n"):
                raise ConnectionResetError("the request was cut off")
            size = int(line, 16)
            yield self._read(size + 2)[:size]
            if size == 0:
                return

    def messages(self) -> Iterator[dict]:
        """The enveloped messages of the request, each as soon as it is whole."""
        pending = bytearray()
        for chunk in [self.body] if self.body else self.chunks():
            pending += chunk
            while len(pending) >= 5 and len(pending) >= (end := 5 + int.from_bytes(pending[1:5])):
                yield json.loads(pending[5:end])
                del pending[:end]

    def json(self) -> dict:
        return json.loads(self.body or b"{}")

    def reply(self, status: int, body: object = None, headers: dict | None = None) -> None:
        content = b"" if body is None else json.dumps(body).encode()
        sized = {"Content-Type": "application/json", "Content-Length": len(content)}
        if self.keeps_connection:
            sized["Connection"] = "keep-alive"
            self._handler.close_connection = False
        self._send(self._head(status, sized | (headers or {})) + content)

    def open_stream(self) -> None:
        headers = {"Content-Type": "application/connect+json", "Transfer-Encoding": "chunked"}
        self._send(self._head(200, headers))

    def send_message(self, message: dict, flag: int = 0) -> None:
        content = json.dumps(message).encode()
        envelope = struct.pack(">BI", flag, len(content)) + content
        self._send(b"%x\r\n%b\r\n" % (len(envelope), envelope))

    def close_stream(self, error: dict | None = None) -> None:
        self.send_message({"error": error} if error else {}, _END_OF_STREAM)
        self._send(b"0\r\n\r\n")

    def cut(self) -> None:
        with suppress(OSError):
            self._handler.connection.shutdown(socket.SHUT_RDWR)

    def _read(self, size: int) -> bytes:
        if len(data := self._handler.rfile.read(size)) < size:
            raise ConnectionResetError("the request was cut off")
        return data

    def _head(self, status: int, headers: dict) -> bytes:
        # Closing keeps the SDK's process-wide pool from holding a descriptor after the test.
        headers = {"Connection": "close"} | headers
        lines = [f"HTTP/1.1 {status} -", *(f"{name}: {value}" for name, value in headers.items())]
        return "\r\n".join([*lines, "", ""]).encode()

    def _send(self, data: bytes) -> None:
        if not self.muted:
            self._handler.connection.sendall(data)
