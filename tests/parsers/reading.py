"""Runs the parser and folds its events into something easy to compare."""

import json
from dataclasses import dataclass, field

from parsers import PRESETS, Call, CallStart, Fragment, Malformed, Parser, Reasoning, Text

TOOLS = {
    "brew": {
        "type": "object",
        "properties": {"tea": {"type": "string"}, "cups": {"type": "integer"}},
    },
    "note": {"type": "object", "properties": {"text": {"type": "string"}}},
    "ring": {},
}


@dataclass
class Reply:
    text: str = ""
    calls: list = field(default_factory=list)
    reasoning: str = ""


def read(fmt, chunks, tools=TOOLS, prompt="", reason="stop"):
    parser = Parser(PRESETS.get(fmt, fmt), tools, prompt)
    events = [event for chunk in chunks for event in parser.feed(chunk)] + parser.finish(reason)
    reply, fragments = Reply(), ""
    for event in events:
        if isinstance(event, Text) or (isinstance(event, Malformed) and not event.cut):
            reply.text += event.text
        elif isinstance(event, Reasoning):
            reply.reasoning += event.text
        elif isinstance(event, CallStart):
            fragments = ""
        elif isinstance(event, Fragment):
            fragments += event.text
        elif isinstance(event, Call):
            assert fragments == event.arguments
            reply.calls.append((event.name, json.loads(event.arguments)))
    return reply


def read_any_split(fmt, text, **options):
    whole = read(fmt, [text], **options)
    assert read(fmt, text, **options) == whole
    return whole
