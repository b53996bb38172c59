"""A reply's blocks as output items."""

import orjson

from proxy.dialects.fields import Json
from proxy.dialects.openai import arguments_object, custom_input, logprob_entries
from proxy.dialects.responses.tools import Origin
from proxy.dialects.writer import Block


def text_part(block: Block) -> Json:
    if block.kind == "reasoning":
        return {"type": "reasoning_text", "text": block.text}
    logprobs = logprob_entries(block.logprobs)
    return {"type": "output_text", "text": block.text, "annotations": [], "logprobs": logprobs}


def text_item(block: Block, content: list[Json]) -> Json:
    if block.kind == "reasoning":
        return {"type": "reasoning", "summary": [], "content": content}
    return {"type": "message", "role": "assistant", "content": content}


def call_item(block: Block, origin: Origin) -> Json:
    """A call in the shape of its tool.

    Arguments that do not make a built-in tool's item go out as a function's, just as they were
    written, so that the client can tell the model what is wrong.
    """
    if fields := _builtin_fields(block.text, origin):
        return {"type": f"{origin.name}_call", "call_id": block.call_id} | fields
    item = {"call_id": block.call_id, "name": origin.name}
    if origin.namespace:
        item["namespace"] = origin.namespace
    if origin.custom:
        return item | {"type": "custom_tool_call", "input": custom_input(block.text)}
    return item | {"type": "function_call", "arguments": block.text}


def _builtin_fields(text: str, origin: Origin) -> Json | None:
    builtin = origin.builtin
    arguments = arguments_object(text) if builtin else None
    if builtin is None or arguments is None:
        return None
    fields = builtin.fields(arguments)
    if fields and not builtin.fixed:
        # As written, so that no number changes, but on one line, as an event's data must be.
        fields[builtin.key] = orjson.Fragment(text.replace("\n", " ").replace("\r", " "))
    return fields
