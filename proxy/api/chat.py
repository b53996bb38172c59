"""OpenAI's Chat Completions."""

import json
import time
from functools import partial
from typing import Any, Literal

from pydantic import Field

from proxy.api.content import text_parts
from proxy.api.dialect import Dialect, Reading
from proxy.api.fields import (
    Fields,
    Json,
    ReasoningOptions,
    Request,
    read_effort,
    response_schema,
    validate,
)
from proxy.api.notes import Notes
from proxy.api.openai import openai_error, tool_choice
from proxy.api.writer import Block, Writer, new_id, sse
from proxy.backends.base import Usage
from proxy.conversation import Conversation, Effort, Message, Role, Tool, ToolCall
from proxy.errors import CallwrightError, RequestError
from proxy.events import Done
from proxy.trace import Trace
from proxy.wire import dumps


class _Function(Fields):
    name: str = Field(min_length=1)
    description: str = ""
    parameters: Json = {}


class _CalledFunction(Fields):
    name: str
    arguments: Any = ""

    def as_call(self, call_id: str) -> ToolCall:
        text = self.arguments if isinstance(self.arguments, str) else json.dumps(self.arguments)
        return ToolCall(call_id, self.name, text)


class _Call(Fields):
    id: str = ""
    function: _CalledFunction


class _Message(Fields):
    role: Role | Literal["function"]
    content: Any = None
    refusal: str | None = None
    name: str = ""
    reasoning_content: str = ""
    reasoning: str = ""
    tool_calls: list[_Call] = []
    function_call: _CalledFunction | None = None
    tool_call_id: str = ""

    def as_message(self, where: str) -> Message:
        calls = [call.function.as_call(call.id) for call in self.tool_calls]
        if self.function_call and not calls:
            calls = [self.function_call.as_call(self.function_call.name)]
        if calls and self.role != "assistant":
            raise RequestError(f"{where}: only an assistant message can have tool calls")
        return Message(
            "tool" if self.role == "function" else self.role,
            text_parts(self.content, where) or text_parts(self.refusal, where),
            self.name,
            self.reasoning_content or self.reasoning,
            tuple(calls),
            self.name if self.role == "function" else self.tool_call_id,
        )


class _Request(Request):
    messages: list[_Message] = Field(min_length=1)
    tools: list[Json] = []
    functions: list[Json] = []
    tool_choice: Any = None
    function_call: Any = None
    parallel_tool_calls: bool = True
    response_format: Json | None = None
    max_tokens: int | None = Field(None, ge=-1)
    max_completion_tokens: int | None = Field(None, ge=-1)
    stop: str | list[str] = []
    stream_options: Json = {}
    reasoning_effort: Effort | None = None
    reasoning: ReasoningOptions | None = None
    add_generation_prompt: bool = True
    continue_final_message: bool = False
    n: int = 1
    logprobs: bool | int = False
    top_logprobs: int = 0
    modalities: list[str] = ["text"]
    audio: Any = None
    web_search_options: Any = None

    def refuse_unsupported(self) -> None:
        asked = {
            "n other than 1": self.n != 1,
            "logprobs": self.logprobs or self.top_logprobs,
            "audio output": self.audio or self.modalities != ["text"],
            "web_search_options": self.web_search_options is not None,
            "a token limit of 0": 0 in (self.max_tokens, self.max_completion_tokens),
        }
        for what, wanted in asked.items():
            if wanted:
                raise RequestError(f"{what} is not supported")


def read_tool(entry: Json, where: str) -> Tool:
    if entry.get("type", "function") != "function":
        raise RequestError(f"{where}: tools of type {entry['type']!r} are not supported here")
    validate(_Function, entry.get("function"), f"{where}.function")
    function = {key: value for key, value in entry["function"].items() if value is not None}
    return Tool(({} if "type" in entry else {"type": "function"}) | entry | {"function": function})


def read(body: Json) -> Reading:
    request = validate(_Request, body)
    request.refuse_unsupported()
    messages = [message.as_message(f"messages.{at}") for at, message in enumerate(request.messages)]
    prefill = request.continue_final_message and len(messages) > 1
    legacy = bool(request.functions and not request.tools)
    entries = request.tools or [{"function": function} for function in request.functions]
    choice = request.tool_choice or request.function_call or "auto"
    limit = request.max_completion_tokens or request.max_tokens
    conversation = Conversation(
        tuple(messages[:-1] if prefill else messages),
        request.model,
        tuple(read_tool(entry, f"tools.{at}") for at, entry in enumerate(entries)),
        parallel_calls=request.parallel_tool_calls and not legacy,
        response_schema=response_schema(request.response_format),
        prefill=messages[-1].text if prefill else "",
        max_tokens=None if limit == -1 else limit,  # llama.cpp's way to say "no limit"
        stop=(request.stop,) if isinstance(request.stop, str) else tuple(request.stop),
        options=request.options(Notes()),
        reasoning_effort=request.reasoning_effort
        or (read_effort(request.reasoning.effort, Notes()) if request.reasoning else None),
        template_kwargs=request.chat_template_kwargs,
        stream=request.stream,
        **tool_choice(choice, lambda tool: tool.get("function", tool)["name"]),
    )
    with_usage = bool(request.stream_options.get("include_usage"))
    return conversation, partial(ChatWriter, legacy=legacy, with_usage=with_usage)


class ChatWriter(Writer):
    def __init__(
        self, conversation: Conversation, trace: Trace, *, legacy: bool, with_usage: bool
    ) -> None:
        super().__init__(conversation, trace)
        self._legacy = legacy
        self._with_usage = with_usage
        self._id = new_id("chatcmpl-")
        self._created = int(time.time())
        self._index = -1
        self._before_delta = b""

    def _head(self, kind: str) -> Json:
        return {"id": self._id, "object": kind, "created": self._created, "model": self.model}

    def _chunk(self, delta: Json, finish: bytes = b"null") -> bytes:
        return b'%b%b,"finish_reason":%b}]}\n\n' % (self._before_delta, dumps(delta), finish)

    def start(self) -> bytes:
        # All that stays the same from token to token is encoded once.
        head = dumps(self._head("chat.completion.chunk")).removesuffix(b"}")
        self._before_delta = b"data: " + head + b',"choices":[{"index":0,"delta":'
        return self._chunk({"role": "assistant"})

    def _call_chunk(self, function: Json, **first: str) -> bytes:
        if self._legacy:
            return self._chunk({"function_call": function})
        return self._chunk({"tool_calls": [{"index": self._index, **first, "function": function}]})

    def open(self, block: Block) -> bytes:
        if block.kind != "call":
            return b""
        self._index += 1
        function = {"name": block.name, "arguments": ""}
        return self._call_chunk(function, id=block.call_id, type="function")

    def delta(self, block: Block, text: str) -> bytes:
        if block.kind == "text":
            return self._chunk({"content": text})
        if block.kind == "reasoning":
            return self._chunk({"reasoning_content": text, "reasoning": text})
        return self._call_chunk({"arguments": text})

    def close(self, block: Block) -> bytes:
        return b""

    def _reason(self, done: Done) -> str:
        return "function_call" if self._legacy and done.reason == "tool_calls" else done.reason

    def finish(self, done: Done) -> bytes:
        end = self._chunk({}, dumps(self._reason(done)))
        if self._with_usage:
            end += sse(
                self._head("chat.completion.chunk") | {"choices": [], "usage": _usage(done.usage)}
            )
        return end + b"data: [DONE]\n\n"

    def keep_alive(self) -> bytes:
        return b": keep-alive\n\n"

    def failure(self, error: CallwrightError) -> bytes:
        return sse(openai_error(error))

    def reply(self, done: Done) -> Json:
        def joined(kind: str) -> str:
            return "".join(block.text for block in self.blocks if block.kind == kind)

        calls = [
            {
                "id": block.call_id,
                "type": "function",
                "function": {"name": block.name, "arguments": block.text},
            }
            for block in self.blocks
            if block.kind == "call"
        ]
        message: Json = {"role": "assistant", "content": joined("text") or (None if calls else "")}
        if reasoning := joined("reasoning"):
            message |= {"reasoning_content": reasoning, "reasoning": reasoning}
        if calls:
            message |= (
                {"function_call": calls[0]["function"]} if self._legacy else {"tool_calls": calls}
            )
        choice = {"index": 0, "message": message, "finish_reason": self._reason(done)}
        return self._head("chat.completion") | {"choices": [choice], "usage": _usage(done.usage)}


def _usage(usage: Usage) -> Json:
    return {
        "prompt_tokens": usage.prompt,
        "completion_tokens": usage.completion,
        "total_tokens": usage.prompt + usage.completion,
        "prompt_tokens_details": {"cached_tokens": usage.cached},
    }


class Chat(Dialect):
    def read(self, body: Json) -> Reading:
        return read(body)

    def error(self, error: CallwrightError) -> Json:
        return openai_error(error)


CHAT = Chat()
