"""The smallest MCP server, for `evalctl doctor --harness`."""

import json
import sys

TOOL = {"name": "echo", "description": "Repeats nothing.", "inputSchema": {"type": "object", "properties": {}}}
RESULTS: dict[str, object] = {
    "initialize": {
        "protocolVersion": "2025-06-18",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "checkup", "version": "1"},
    },
    "tools/list": {"tools": [TOOL]},
    "ping": {},
}

for line in sys.stdin:
    request = json.loads(line)
    if "id" in request:
        result = RESULTS.get(request.get("method"))
        outcome = {"error": {"code": -32601, "message": "no such method"}} if result is None else {"result": result}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **outcome}), flush=True)
