"""A Chat Completions request of a case, as a client of each other dialect would send it."""

import json


def _messages(request):
    def turn(message):
        if message["role"] == "tool":
            result = {"tool_use_id": message["tool_call_id"], "content": message["content"]}
            return {"role": "user", "content": [{"type": "tool_result", **result}]}
        uses = [
            {"type": "tool_use", "id": call_id, "name": name, "input": json.loads(arguments)}
            for call_id, name, arguments in _calls(message)
        ]
        return {"role": message["role"], "content": uses or message["content"]}

    tools = [dict(tool["function"]) for tool in request["tools"]]
    for tool in tools:
        tool["input_schema"] = tool.pop("parameters")
    return {
        "messages": list(map(turn, request["messages"])),
        "tools": tools,
        "max_tokens": request.get("max_tokens", 100_000),  # this dialect demands one
        "thinking": {"type": "adaptive"},
    }


def _responses(request):
    def items(message):
        if message["role"] == "tool":
            result = {"call_id": message["tool_call_id"], "output": message["content"]}
            return [{"type": "function_call_output", **result}]
        calls = [
            {"type": "function_call", "call_id": call_id, "name": name, "arguments": arguments}
            for call_id, name, arguments in _calls(message)
        ]
        return calls or [message]

    return {
        "input": [item for message in request["messages"] for item in items(message)],
        "tools": [{"type": "function", **tool["function"]} for tool in request["tools"]],
        "max_output_tokens": request.get("max_tokens"),
    }


def _ollama(request):
    def turn(message):
        calls = [
            {"function": {"name": name, "arguments": json.loads(arguments)}}
            for _, name, arguments in _calls(message)
        ]
        return {"role": message["role"], "content": message["content"] or "", "tool_calls": calls}

    return {
        "messages": list(map(turn, request["messages"])),
        "tools": request["tools"],
        "options": {"num_predict": request.get("max_tokens", -1)},
    }


def _calls(message):
    for call in message.get("tool_calls", ()):
        yield call["id"], call["function"]["name"], call["function"]["arguments"]


_TRANSLATIONS = {
    "/v1/chat/completions": dict,
    "/v1/messages": _messages,
    "/v1/responses": _responses,
    "/api/chat": _ollama,
}
ROUTES = tuple(_TRANSLATIONS)


def on_route(case, route):
    request = {"model": case["request"]["model"]} | _TRANSLATIONS[route](case["request"])
    return case | {"route": route, "request": request}
