"""A backend that costs next to nothing, so that the proxy in front of it is what gets measured.

It answers the raw and the chat route with the same tokens: some words, then one call. The
request's `seed` picks the reply from `REPLIES`.
"""

import asyncio
import json
import sys
from functools import cache

import orjson
import uvicorn
from starlette.applications import Starlette
from starlette.responses import JSONResponse, StreamingResponse
from starlette.routing import Route

# Words before the call, characters in its argument, and seconds between two tokens.
REPLIES = {
    "short": (4, 16, 0),
    "paced": (270, 60, 0.02),
    "slow": (60, 16, 0.1),
    "argument": (0, 20_000, 0),
    "argument x10": (0, 200_000, 0),
}
SEEDS = {name: seed for seed, name in enumerate(REPLIES, 1)}
USAGE = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}


def tokens(text):
    return [text[at : at + 4] for at in range(0, len(text), 4)]


def event(kind, choice, **more):
    head = {"id": "cmpl-1", "object": kind, "created": 1, "model": "paced"}
    choices = [{"index": 0, "finish_reason": None} | choice]
    return b"data: " + orjson.dumps(head | {"choices": choices} | more) + b"\n\n"


@cache
def events(reply, chat):
    count, size, _ = REPLIES[reply]
    words = [f" word{number}" for number in range(count)]
    arguments = json.dumps({"text": " ".join(map(str, range(size)))[:size]})
    if not chat:
        call = tokens(f'\n{{"name": "note", "arguments": {arguments}}}\n')
        texts = [*words, "<tool_call>", *call, "</tool_call>"]
        body = [event("text_completion", {"text": text}) for text in texts]
        return [*body, event("text_completion", {"text": "", "finish_reason": "stop"}, usage=USAGE)]
    opening = {"id": "call_1", "type": "function", "function": {"name": "note", "arguments": ""}}
    calls = [opening, *({"function": {"arguments": text}} for text in tokens(arguments))]
    deltas = [{"content": word} for word in words]
    deltas += [{"tool_calls": [{"index": 0, **call}]} for call in calls]
    body = [event("chat.completion.chunk", {"delta": delta}) for delta in deltas]
    return [*body, event("chat.completion.chunk", {"delta": {}, "finish_reason": "tool_calls"})]


async def complete(request):
    reply = list(REPLIES)[orjson.loads(await request.body())["seed"] - 1]

    async def stream():
        for line in events(reply, "chat" in request.url.path):
            yield line
            if pace := REPLIES[reply][2]:
                await asyncio.sleep(pace)
        yield b"data: [DONE]\n\n"

    return StreamingResponse(stream(), media_type="text/event-stream")


async def models(_):
    return JSONResponse({"data": [{"id": "paced"}]})


if __name__ == "__main__":
    routes = [Route(f"/v1/{p}completions", complete, methods=["POST"]) for p in ("", "chat/")]
    app = Starlette(routes=[*routes, Route("/v1/models", models)])
    uvicorn.run(app, port=int(sys.argv[1]), log_level="warning")
