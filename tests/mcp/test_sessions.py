"""HTTP servers of the older protocol keep sessions, and forget them when they restart."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

from remote_runtime.integrations.mcp import McpServer


class Forgetful(BaseHTTPRequestHandler):
    """Forgets its session after each call."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if request["method"] == "initialize":
            about = {"capabilities": {}, "serverInfo": {"name": "forgetful", "version": "1"}}
            self.answer(200, id=request["id"], result={"protocolVersion": "2025-06-18", **about})
        elif self.headers["Mcp-Session-Id"] != str(self.server.calls):
            self.answer(404)
        elif request["method"] == "tools/call":
            self.server.calls += 1
            text = {"type": "text", "text": f"call {self.server.calls}"}
            self.answer(200, id=request["id"], result={"content": [text]})
        else:
            self.answer(202)

    def answer(self, status, **message):
        self.send_response(status)
        if message:
            self.send_header("Content-Type", "application/json")
            self.send_header("Mcp-Session-Id", str(self.server.calls))
        self.end_headers()
        self.wfile.write(json.dumps({"jsonrpc": "2.0", **message}).encode() if message else b"")

    def log_message(self, *_):
        pass


async def test_a_call_turned_away_for_its_session_is_made_once_on_a_new_one():
    with HTTPServer(("127.0.0.1", 0), Forgetful) as http:
        http.calls = 0
        thread = threading.Thread(target=http.serve_forever, args=[0.01])
        thread.start()
        try:
            async with McpServer(url=f"http://127.0.0.1:{http.server_port}/") as server:
                assert [await server.call("any", {}) for _ in range(2)] == ["call 1", "call 2"]
                assert server.revision == 1
        finally:
            http.shutdown()
            thread.join()
