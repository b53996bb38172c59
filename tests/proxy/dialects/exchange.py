"""Drives a dialect with no server: requests in, and a turn's events out as replies."""

import asyncio
import base64
import json
from functools import cache

from openai.types.responses import ResponseStreamEvent
from pydantic import TypeAdapter

from parsers import CallStart, Fragment
from proxy.backends.base import Usage
from proxy.dialects import media
from proxy.dialects.responses.dialect import Responses
from proxy.dialects.wire import dumps
from proxy.events import CallEnd, Done, Heading
from proxy.settings import Settings

SETTINGS = Settings()
STATELESS = Responses(None, SETTINGS)
USAGE = Usage(10, 5, 2)

PNG = base64.b64encode(b"\x89PNG\r\n\x1a\n" + bytes(range(247, 256))).decode()
WAV = base64.b64encode(b"RIFF\0\0\0\0WAVEfmt ").decode()
PNG_URL = f"data:image/png;base64,{PNG}"


def read(dialect, settings=SETTINGS, **body):
    conversation, _ = asyncio.run(dialect.reader(body))(body)
    return media.admit(conversation, settings)


def call(name, arguments, call_id="call_1"):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return [CallStart(name, call_id), Fragment(text), CallEnd()]


def play(dialect, body, events, done=None):
    """The reply to `body` if the turn emits `events`; for a stream, the list of its records."""

    async def run():
        conversation, make_writer = (await dialect.reader(body))(body)
        writer = make_writer(conversation)
        writer.write(Heading("tiny", 1))
        last = done or Done("stop", USAGE)
        data = writer.start() if conversation.stream else b""
        data += b"".join(map(writer.write, events))
        await writer.settle(last)
        data += writer.write(last)
        if not conversation.stream:
            return json.loads(dumps(writer.reply(last)))
        return [json.loads(line[6:]) for line in data.splitlines() if line.startswith(b"data: {")]

    return asyncio.run(run())


@cache
def _responses_event():
    return TypeAdapter(ResponseStreamEvent)


def check_responses_events(events):
    """Against the SDK's own types."""
    for event in events:
        _responses_event().validate_python(event)


def outline(conversation):
    """Each message's role and text, with the names of its calls."""
    return [
        (message.role, message.text, *(each.name for each in message.calls))
        for message in conversation.messages
    ]


def assistant(content):
    return {"role": "assistant", "content": content}


def function(name, **more):
    """A tool of the Responses API."""
    return {"type": "function", "name": name, "parameters": {"type": "object"}} | more


def anthropic_tool(name, **more):
    return {"name": name, "input_schema": {"type": "object"}} | more


def tool_use(name, call_id="t1", kind="tool_use"):
    return {"type": kind, "id": call_id, "name": name, "input": {"query": "tea"}}


def tool_result(content, call_id="t1", kind="tool_result"):
    return {"type": kind, "tool_use_id": call_id, "content": content}
