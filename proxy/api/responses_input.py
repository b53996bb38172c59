"""Reads a request of OpenAI's Responses API."""

import json
from dataclasses import dataclass, replace
from typing import Any, Literal

from pydantic import Field

from proxy.api.content import text_parts
from proxy.api.fields import (
    Fields,
    Json,
    ReasoningOptions,
    Request,
    read_effort,
    response_schema,
    validate,
)
from proxy.api.notes import Notes, quoted
from proxy.api.openai import tool_choice
from proxy.conversation import Conversation, Message, Tool, ToolCall
from proxy.errors import RequestError

CUSTOM_KEY = "input"  # a custom tool's free text is this one argument of a function

_STATELESS = (
    "callwright keeps no state. Send the whole conversation in `input`, with `store: false`"
)


@dataclass(frozen=True)
class Origin:
    """What a tool was before it became a plain function."""

    name: str
    namespace: str = ""
    custom: bool = False


class _Tool(Fields):
    type: str = "function"
    name: str = Field(min_length=1)
    description: str | None = None
    parameters: Json | None = None
    strict: bool = False
    format: Json = {}
    tools: list[Json] = []


class _Item(Fields):
    type: str = "message"
    role: Literal["system", "developer", "user", "assistant"] = "user"
    content: Any = None
    summary: Any = None
    call_id: str = ""
    name: str = ""
    namespace: str = ""
    arguments: Any = ""
    input: str = ""
    output: Any = None


class ResponsesRequest(Request):
    input: str | list[_Item] = []
    instructions: str | None = None
    tools: list[Json] = []
    tool_choice: Any = "auto"
    parallel_tool_calls: bool = True
    text: Json = {}
    reasoning: ReasoningOptions | None = None
    max_output_tokens: int | None = Field(None, gt=0)
    include: list[str] = []
    top_logprobs: int = 0
    previous_response_id: str = ""
    conversation: Any = None
    background: bool = False


def _qualified(namespace: object, name: str) -> str:
    return f"{str(namespace).removesuffix('__')}__{name}" if namespace else name


def _tools(entries: list[Json], namespace: str = "") -> list[tuple[Tool, Origin]]:
    found = []
    for at, entry in enumerate(entries):
        kind = entry.get("type", "function")
        if kind not in ("function", "custom", "namespace"):
            Notes().add(f"the hosted tool {quoted(kind)} cannot run here")
            continue
        tool = validate(_Tool, entry, f"tools.{at}")
        name = _qualified(namespace, tool.name)
        if kind == "namespace":
            found += _tools(tool.tools, name)
            continue
        parameters = tool.parameters
        if kind == "custom":
            grammar = tool.format.get("definition")
            about = f"Text that follows this grammar:\n{grammar}" if grammar else "The raw text."
            text = {"type": "string", "description": about}
            parameters = {
                "type": "object",
                "properties": {CUSTOM_KEY: text},
                "required": [CUSTOM_KEY],
            }
        origin = Origin(tool.name, namespace, kind == "custom")
        function = Tool.of(name, tool.description, parameters, tool.strict)
        found.append((replace(function, sent_whole=origin.custom), origin))
    return found


def _message(item: _Item, where: str) -> Message | None:
    if item.type == "message":
        return Message(item.role, text_parts(item.content, where))
    if item.type == "reasoning":
        texts = text_parts(item.content, where) or text_parts(item.summary, where)
        return Message("assistant", reasoning="\n".join(texts)) if texts else None
    if item.type in ("function_call", "custom_tool_call"):
        given = item.arguments if item.type == "function_call" else {CUSTOM_KEY: item.input}
        arguments = given if isinstance(given, str) else json.dumps(given, ensure_ascii=False)
        call = ToolCall(item.call_id, _qualified(item.namespace, item.name), arguments)
        return Message("assistant", calls=(call,))
    if item.type in ("function_call_output", "custom_tool_call_output"):
        return Message("tool", text_parts(item.output, where), call_id=item.call_id)
    if item.type == "item_reference":
        raise RequestError(f"{where}: item references are not supported. {_STATELESS}")
    if item.type.endswith(("_call", "_output")):  # what a hosted tool did, on another service
        Notes().add(f"the hosted tool {quoted(item.type)} cannot run here")
        return None
    raise RequestError(f"{where}: items of type {item.type!r} are not supported")


def _messages(request: ResponsesRequest) -> list[Message]:
    messages = [Message("system", (request.instructions,))] if request.instructions else []
    if isinstance(request.input, str):
        return [*messages, Message("user", (request.input,))]
    for at, item in enumerate(request.input):
        if (message := _message(item, f"input.{at}")) is None:
            continue
        last = messages[-1] if messages else None
        # One turn of the model arrives as several items: reasoning, text and each call.
        same_turn = last and (last.calls or message.calls or not last.parts)
        if last and last.role == message.role == "assistant" and same_turn:
            reasoning = last.reasoning + message.reasoning
            parts, calls = last.parts + message.parts, last.calls + message.calls
            messages[-1] = Message("assistant", parts, reasoning=reasoning, calls=calls)
        else:
            messages.append(message)
    return messages


def read_request(request: ResponsesRequest) -> tuple[Conversation, dict[str, Origin]]:
    if request.previous_response_id or request.conversation:
        field = "previous_response_id" if request.previous_response_id else "conversation"
        raise RequestError(f"{field} is not supported: {_STATELESS}")
    if request.background:
        raise RequestError("background responses are not supported")
    if request.top_logprobs or "message.output_text.logprobs" in request.include:
        raise RequestError("logprobs is not supported")
    if not (messages := _messages(request)):
        raise RequestError("input: there is nothing to answer")
    tools = _tools(request.tools)
    spec = request.text.get("format")
    conversation = Conversation(
        tuple(messages),
        request.model,
        tuple(tool for tool, _ in tools),
        parallel_calls=request.parallel_tool_calls,
        response_schema=response_schema(spec if isinstance(spec, dict) else None),
        max_tokens=request.max_output_tokens,
        options=request.options(Notes()),
        reasoning_effort=read_effort(request.reasoning.effort, Notes())
        if request.reasoning
        else None,
        template_kwargs=request.chat_template_kwargs,
        stream=request.stream,
        **tool_choice(request.tool_choice, lambda t: _qualified(t.get("namespace"), t["name"])),
    )
    return conversation, {tool.name: origin for tool, origin in tools}
