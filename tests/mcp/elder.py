"""A bare server of the older protocol. It starts fast, and pages as its argument says."""

import json
import sys

paging = sys.argv[1]


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


for line in sys.stdin:
    request = json.loads(line)
    method, params = request["method"], request.get("params", {})
    if "id" not in request:
        continue
    if method == "initialize":
        result = {
            "protocolVersion": "2025-06-18",
            "capabilities": {"tools": {"listChanged": True}, "resources": {}},
            "serverInfo": {"name": "elder", "version": "1"},
        }
    elif method.endswith("/list"):
        page = int(params.get("cursor", 0))
        item = {"name": f"n{page}", "uri": f"x://{page}", "inputSchema": {"type": "object"}}
        result = {method.removesuffix("/list"): [item]}
        if paging != "three" or page < 2:
            result["nextCursor"] = "1" if paging == "circular" else str(page + 1)
    elif method == "tools/call":
        send(method="notifications/tools/list_changed")
        result = {"content": []}
    else:
        send(id=request["id"], error={"code": -32601, "message": "no such method"})
        continue
    send(id=request["id"], result=result)
