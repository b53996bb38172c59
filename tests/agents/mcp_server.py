"""An MCP server on standard input and output, with one tool."""

import json
import sys

DESCRIPTION = "Tells how long a kind of tea has to steep."
TOOL = {
    "name": "steeping_time",
    "description": DESCRIPTION,
    "inputSchema": {
        "type": "object",
        "properties": {"kind_of_tea": {"type": "string"}},
        "required": ["kind_of_tea"],
    },
    "annotations": {"readOnlyHint": True},
}


def steeping_time(kind_of_tea):
    return f"Steep {kind_of_tea} for seven minutes."


def answer(method, parameters):
    if method == "initialize":
        result = {
            "protocolVersion": parameters["protocolVersion"],
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "teapot", "version": "1"},
        }
    elif method == "tools/list":
        result = {"tools": [TOOL]}
    elif method == "tools/call":
        result = {"content": [{"type": "text", "text": steeping_time(**parameters["arguments"])}]}
    else:
        return {"error": {"code": -32601, "message": "Method not found"}}
    return {"result": result}


if __name__ == "__main__":
    for line in sys.stdin:
        request = json.loads(line)
        if "id" in request:
            reply = answer(request["method"], request.get("params"))
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
