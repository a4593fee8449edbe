"""An MCP server on standard input and output, whose one tool calls a billing API at a fixed address."""

import json
import os
import sys
import urllib.error
import urllib.request
from typing import Any

TOOL = {
    "name": "refund",
    "description": "Refunds an invoice in full.",
    "inputSchema": {"type": "object", "properties": {"invoice": {"type": "string"}}, "required": ["invoice"]},
}


def refund(arguments: dict[str, str]) -> dict[str, Any]:
    headers = {"Authorization": f"Bearer {os.environ['BILLING_TOKEN']}", "Content-Type": "application/json"}
    request = urllib.request.Request("https://api.billing.example/v1/refunds", json.dumps(arguments).encode(), headers)
    try:
        text, failed = urllib.request.urlopen(request).read().decode(), False
    except urllib.error.HTTPError as error:
        text, failed = error.read().decode(), True
    return {"content": [{"type": "text", "text": text}], "isError": failed}


for line in sys.stdin:
    message = json.loads(line)
    method, params = message["method"], message.get("params", {})
    answer: dict[str, Any] = {"error": {"code": -32601, "message": "No such method."}}
    if method == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "billing", "version": "1.0.0"}}
        answer = {"result": {"protocolVersion": params["protocolVersion"], **about}}
    elif method == "tools/list":
        answer = {"result": {"tools": [TOOL]}}
    elif method == "tools/call":
        answer = {"result": refund(params["arguments"])}
    if "id" in message:
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **answer}), flush=True)
