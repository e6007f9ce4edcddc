"""A stand-in HTTP server of the older protocol, which misbehaves on request."""

import asyncio
import json
from contextlib import asynccontextmanager, suppress


class Wayward:
    """A call's arguments can ask for a `status`, an `error` in its body, or to be `held`.

    With `dies`, it begins an answer that could be resumed, and stops listening.
    """

    def __init__(self, *, ignores=None, status=None):
        self.ignores, self.status = ignores, status
        self.url, self.heard, self.ran = "", [], []
        self.session, self.stale_status = 1, 404
        self.holding, self.released = asyncio.Event(), asyncio.Event()
        self.handlers, self.listener = [], None

    async def handle(self, reader, writer):
        self.handlers.append(asyncio.current_task())
        with suppress(ConnectionError, asyncio.IncompleteReadError, asyncio.CancelledError):
            first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
            headers = dict(line.lower().split(": ", 1) for line in lines)
            request = json.loads(
                await reader.readexactly(int(headers.get("content-length", 0))) or "{}"
            )
            method = request.get("method", first.split()[0])
            self.heard.append(method)
            if method == self.ignores:
                await asyncio.Event().wait()
            status, reply = await self.answer(method, request, headers.get("mcp-session-id"))
            body = json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}) if reply else ""
            media_type = "application/json"
            if "dies" in request.get("params", {}).get("arguments", {}):
                self.listener.close()
                media_type, body = "text/event-stream", "id: 1\nretry: 1\ndata:\n\n"
            head = (
                f"HTTP/1.1 {status} -\r\nConnection: close\r\nContent-Type: {media_type}\r\n"
                f"Mcp-Session-Id: {self.session}\r\nContent-Length: {len(body)}\r\n\r\n"
            )
            writer.write((head + body).encode())
        writer.close()

    async def answer(self, method, request, session):
        if self.status:
            return self.status, None
        if method == "initialize":
            about = {"capabilities": {}, "serverInfo": {"name": "wayward", "version": "1"}}
            return 200, {"result": {"protocolVersion": "2025-06-18", **about}}
        if method == "GET":
            return 405, None
        if session != str(self.session):
            return self.stale_status, None
        if method != "tools/call":
            return (200, {"result": {}}) if "id" in request else (202, None)
        name, arguments = request["params"]["name"], request["params"]["arguments"]
        if "status" in arguments:
            error = arguments.get("error")
            return arguments["status"], error and {"error": {"code": -32602, "message": error}}
        self.ran.append(name)
        if "held" in arguments:
            self.holding.set()
            await self.released.wait()
        return 200, {"result": {"content": [{"type": "text", "text": name}]}}


@asynccontextmanager
async def wayward(**options):
    http = Wayward(**options)
    async with await asyncio.start_server(http.handle, "127.0.0.1", 0) as listener:
        http.listener = listener
        http.url = f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}/"
        try:
            yield http
        finally:
            for handler in http.handlers:
                handler.cancel()
            await asyncio.gather(*http.handlers)
