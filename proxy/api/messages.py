"""Anthropic's Messages API."""

import json
from collections.abc import Iterator
from typing import Any, Literal

import orjson
from pydantic import Field

from proxy.api.content import text_parts
from proxy.api.dialect import Dialect, Reading
from proxy.api.fields import (
    Fields,
    Json,
    Request,
    response_schema,
    validate,
)
from proxy.api.notes import Notes, quoted
from proxy.api.writer import Block, Writer, new_id, sse
from proxy.backends.base import Usage, estimate_tokens
from proxy.conversation import Conversation, Effort, Message, Tool, ToolCall
from proxy.errors import CallwrightError, ContextOverflowError, RequestError
from proxy.events import Done

_BILLING = "x-anthropic-billing-header:"  # changes with each request, which defeats prefix caches
_NO_THREADS = "thread_unsupported_request"
_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
}
_DELTAS = {
    "text": ("text_delta", "text"),
    "reasoning": ("thinking_delta", "thinking"),
    "call": ("input_json_delta", "partial_json"),
}
_STOP_REASONS = {"stop": "end_turn", "tool_calls": "tool_use", "length": "max_tokens"}


class _Message(Fields):
    role: Literal["user", "assistant", "system"]
    content: str | list[Json]


class _Block(Fields):
    type: str = "text"
    thinking: str = ""
    id: str = ""
    name: str = ""
    input: Any = {}
    tool_use_id: str = ""
    content: Any = None
    is_error: bool = False


class _Tool(Fields):
    name: str = Field(min_length=1)
    description: str | None = None
    input_schema: Json
    strict: bool = False


class _Choice(Fields):
    type: Literal["auto", "any", "tool", "none"] = "auto"
    name: str = ""
    disable_parallel_tool_use: bool = False


class _Output(Fields):
    format: Json | None = None
    effort: Effort | None = None


class _Request(Request):
    messages: list[_Message] = Field(min_length=1)
    system: Any = None
    max_tokens: int | None = Field(None, gt=0)
    tools: list[Json] = []
    tool_choice: _Choice | None = None
    stop_sequences: list[str] = []
    thinking: Json = {}
    output_config: _Output | None = None
    output_format: Json | None = None


def _without_billing(text: str) -> str:
    return text.partition("\n")[2].lstrip("\n") if text.startswith(_BILLING) else text


def _turns(message: _Message, where: str) -> Iterator[Message]:
    if isinstance(message.content, str):
        yield Message(message.role, (message.content,))
        return
    texts: list[str] = []
    thoughts, calls, has_results = [], [], False
    for raw in message.content:
        block = validate(_Block, raw, where)
        if block.type == "tool_result":
            has_results = True
            parts = ("Error:",) * block.is_error + text_parts(block.content, where)
            yield Message("tool", ("\n".join(parts),), call_id=block.tool_use_id)
        elif block.type == "tool_use" and message.role == "assistant":
            calls.append(
                ToolCall(block.id, block.name, json.dumps(block.input, ensure_ascii=False))
            )
        elif block.type in ("thinking", "redacted_thinking"):
            thoughts.append(block.thinking)
        else:
            texts += text_parts([raw], where)
    if texts or not has_results:
        parts = ("\n\n".join(texts),) if texts else ()
        yield Message(message.role, parts, reasoning="".join(thoughts), calls=tuple(calls))


def _tools(entries: list[Json]) -> Iterator[Tool]:
    for at, entry in enumerate(entries):
        if "input_schema" not in entry and entry.get("type") not in (None, "custom"):
            Notes().add(f"the hosted tool {quoted(entry['type'])} cannot run here")
        else:
            tool = validate(_Tool, entry, f"tools.{at}")
            yield Tool.of(tool.name, tool.description, tool.input_schema, tool.strict)


def read(body: Json) -> Reading:
    if body.get("thread") is not None:
        raise RequestError("callwright keeps no threads. Send every message", code=_NO_THREADS)
    request = validate(_Request, body)
    system = "\n\n".join(filter(None, map(_without_billing, text_parts(request.system, "system"))))
    messages = [Message("system", (system,))] if system else []
    for at, message in enumerate(request.messages):
        messages += _turns(message, f"messages.{at}")
    prefill = len(messages) > 1 and messages[-1].role == "assistant" and not messages[-1].calls
    choice, output = request.tool_choice or _Choice(), request.output_config or _Output()
    thinks = request.thinking.get("type")
    effort = output.effort
    if thinks == "disabled":
        effort = "none"
    elif thinks and not effort:
        effort = "medium"
    conversation = Conversation(
        tuple(messages[:-1] if prefill else messages),
        request.model,
        tuple(_tools(request.tools)),
        "required" if choice.type == "any" or choice.type == "tool" else choice.type,
        (choice.name,) if choice.type == "tool" else None,
        parallel_calls=not choice.disable_parallel_tool_use,
        response_schema=response_schema(output.format or request.output_format),
        prefill=messages[-1].text if prefill else "",
        max_tokens=request.max_tokens,
        stop=tuple(request.stop_sequences),
        options=request.options(Notes()),
        reasoning_effort=effort,
        template_kwargs=request.chat_template_kwargs,
        stream=request.stream,
    )
    return conversation, MessagesWriter


def error_body(error: CallwrightError) -> Json:
    kind = _ERROR_TYPES.get(
        error.status, "invalid_request_error" if error.status < 500 else "api_error"
    )
    body: Json = {"type": kind, "message": error.message}
    if isinstance(error, ContextOverflowError):  # Claude Code compacts on these words
        sizes = f"{error.tokens} tokens > {error.limit} maximum"
        body["message"] = (
            f"prompt is too long: {sizes if error.tokens and error.limit else error.detail}"
        )
    if error.code == _NO_THREADS:  # the SDK then sends everything again
        body["details"] = {"error_code": _NO_THREADS}
    return {"type": "error", "error": body}


def _event(kind: str, **fields: object) -> bytes:
    return sse({"type": kind, **fields}, kind)


def _usage(usage: Usage) -> Json:
    return {
        "input_tokens": usage.prompt - usage.cached,
        "cache_read_input_tokens": usage.cached,
        "cache_creation_input_tokens": 0,
        "output_tokens": usage.completion,
    }


def _content(block: Block, text: str) -> Json:
    if block.kind == "text":
        return {"type": "text", "text": text}
    if block.kind == "reasoning":
        return {"type": "thinking", "thinking": text, "signature": ""}
    arguments = orjson.Fragment(text or "{}")  # as written, so no number changes
    return {"type": "tool_use", "id": block.call_id, "name": block.name, "input": arguments}


def _ending(done: Done) -> Json:
    stopped = done.reason == "stop" and done.stop_string
    reason = "stop_sequence" if stopped else _STOP_REASONS[done.reason]
    return {"stop_reason": reason, "stop_sequence": stopped or None}


class MessagesWriter(Writer):
    def _message(self, usage: Usage, **fields: object) -> Json:
        return {
            "id": new_id("msg_"),
            "type": "message",
            "role": "assistant",
            "model": self.model,
            "content": [],
            "stop_reason": None,
            "stop_sequence": None,
            "usage": _usage(usage),
            **fields,
        }

    def start(self) -> bytes:
        # Most servers count the prompt only at the end, where `message_delta` gives their count.
        tokens = self.trace.usage.prompt or estimate_tokens(self.trace.prompt)
        return _event("message_start", message=self._message(Usage(tokens))) + self.keep_alive()

    def open(self, block: Block) -> bytes:
        index = len(self.blocks) - 1
        return _event("content_block_start", index=index, content_block=_content(block, ""))

    def delta(self, block: Block, text: str) -> bytes:
        kind, key = _DELTAS[block.kind]
        return _event(
            "content_block_delta", index=len(self.blocks) - 1, delta={"type": kind, key: text}
        )

    def close(self, block: Block) -> bytes:
        return _event("content_block_stop", index=len(self.blocks) - 1)

    def finish(self, done: Done) -> bytes:
        return _event("message_delta", delta=_ending(done), usage=_usage(done.usage)) + _event(
            "message_stop"
        )

    def keep_alive(self) -> bytes:
        return _event("ping")

    def failure(self, error: CallwrightError) -> bytes:
        return sse(error_body(error), "error")

    def reply(self, done: Done) -> Json:
        content = [_content(block, block.text) for block in self.blocks]
        return self._message(done.usage, content=content, **_ending(done))


class Messages(Dialect):
    def read(self, body: Json) -> Reading:
        return read(body)

    def error(self, error: CallwrightError) -> Json:
        return error_body(error)


MESSAGES = Messages()
