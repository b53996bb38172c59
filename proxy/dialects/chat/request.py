"""Reads a chat request."""

from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import Field

from proxy.conversation import Conversation, Message, Role, Tool, ToolCall
from proxy.dialects.chat.writer import ChatReplyShape
from proxy.dialects.content import (
    as_object,
    first_text,
    first_value,
    is_reasoning,
    is_redacted,
    read_content,
    read_result,
    read_text,
    type_of,
)
from proxy.dialects.fields import (
    ANY_CASE,
    MOST_LOGPROBS,
    Fields,
    JsonObject,
    Notes,
    ReasoningOptions,
    SharedFields,
    quoted,
    reply_limit,
    response_schema,
    validate,
)
from proxy.dialects.openai import (
    FunctionDefinition,
    ToolChoice,
    arguments_text,
    custom_arguments,
    custom_tool,
    read_tool_choice,
)
from proxy.dialects.toolbox import Toolbox
from proxy.errors import RequestError

# LangChain repeats a message's calls among its content.
_CALL_BLOCKS = ("tool_call", "tool_use", "function_call")
_CLIENT_TOOLS = ("function", "custom")


class _CalledFunction(Fields):
    name: str
    arguments: Any = ""


class _CalledCustomTool(Fields):
    name: str
    input: Any = ""


class ChatMessage(Fields):
    role: Annotated[Literal[Role, "function"], ANY_CASE]
    content: Any = None
    refusal: str | None = None
    name: str = ""
    reasoning_content: Any = ""
    reasoning: Any = ""
    tool_calls: list[JsonObject] = Field(default_factory=list)
    function_call: _CalledFunction | None = None
    tool_call_id: str = ""

    def as_message(self, where: str, notes: Notes) -> Message:
        calls = self._calls(where, notes)
        if calls and self.role != "assistant":
            raise RequestError(f"{where}: only an assistant message can have tool calls")
        if self.role == "tool":
            return self._result(self.tool_call_id, where, notes)
        if self.role == "function":  # its calls had no ids
            return self._result(self.name, where, notes)
        content, thoughts = self._without_reasoning(has_calls=bool(calls))
        parts = read_content(content, where, notes) or read_content(self.refusal, where, notes)
        reasoning = read_text(self.reasoning_content or self.reasoning or thoughts, notes)
        redacted = any(map(is_redacted, thoughts))
        return Message(self.role, parts, self.name, reasoning, calls, redacted=redacted)

    def _result(self, call_id: str, where: str, notes: Notes) -> Message:
        return Message("tool", read_result(self.content, where, notes), self.name, call_id=call_id)

    def _without_reasoning(self, *, has_calls: bool) -> tuple[object, list[object]]:
        """The content, and the blocks of reasoning that stood in it."""
        if self.role != "assistant" or not isinstance(self.content, list):
            return self.content, []
        rest = [block for block in self.content if not is_reasoning(block)]
        if has_calls:
            rest = [block for block in rest if not _is_call(block)]
        return rest, list(filter(is_reasoning, self.content))

    def _calls(self, where: str, notes: Notes) -> tuple[ToolCall, ...]:
        if self.tool_calls:
            return tuple(_call(entry, f"{where}.tool_calls", notes) for entry in self.tool_calls)
        if called := self.function_call:
            return (ToolCall(called.name, called.name, arguments_text(called.arguments)),)
        return ()


def _is_call(block: object) -> bool:
    return type_of(as_object(block)) in _CALL_BLOCKS


def _call(entry: JsonObject, where: str, notes: Notes) -> ToolCall:
    call_id, kind = first_text(entry, "id"), type_of(entry, "function")
    if kind == "function" or entry.get("function"):
        function = validate(_CalledFunction, entry.get("function"), f"{where}.function")
        return ToolCall(call_id, function.name, arguments_text(function.arguments))
    if kind == "custom":
        custom = validate(_CalledCustomTool, entry.get("custom"), f"{where}.custom")
        return ToolCall(call_id, custom.name, custom_arguments(custom.input))
    notes.add(f"a past call of the unknown type {quoted(kind)} is shown as a function's")
    return ToolCall(call_id, kind, arguments_text(first_value(entry, kind, default={})))


class _CustomToolDefinition(Fields):
    name: str = Field(min_length=1)
    description: str | None = None
    format: JsonObject = Field(default_factory=dict)


class ChatRequest(SharedFields):
    messages: list[ChatMessage] = Field(min_length=1)
    tools: list[JsonObject] = Field(default_factory=list)
    functions: list[JsonObject] = Field(default_factory=list)
    tool_choice: Any = None
    function_call: Any = None
    parallel_tool_calls: bool = True
    response_format: JsonObject | None = None
    max_tokens: int | None = Field(None, ge=-1)
    max_completion_tokens: int | None = Field(None, ge=-1)
    stop: str | tuple[str, ...] = ()
    stream_options: JsonObject = Field(default_factory=dict)
    reasoning_effort: str = ""
    reasoning: ReasoningOptions | None = None
    add_generation_prompt: bool | None = None
    continue_final_message: bool | Literal["content", "reasoning_content"] = False
    echo: bool = False
    n: int = Field(1, ge=1)
    logprobs: bool | int = False  # a number is the older way to say `top_logprobs`
    top_logprobs: int = 0
    modalities: tuple[str, ...] = ("text",)
    audio: Any = None
    web_search_options: Any = None
    # llama-server's own fields.
    n_predict: int | None = Field(None, ge=-1)
    n_cmpl: int | None = Field(None, ge=1)
    n_probs: int = 0
    json_schema: JsonObject | None = None
    grammar: str = ""
    return_progress: bool = False
    timings_per_token: bool = False

    def as_conversation(self) -> Conversation:
        self._refuse_unsupported()
        notes = Notes()
        messages = [
            message.as_message(f"messages.{at}", notes) for at, message in enumerate(self.messages)
        ]
        shared = self.shared(messages, self._effort_word(), notes)
        choice = self._tool_choice()
        conversation = replace(
            shared,
            tool_choice=choice.mode,
            only_tools=choice.only,
            parallel_calls=self._allows_parallel_calls(),
            response_schema=self._schema(),
            max_tokens=self._limit(),
            stop=self._stop_strings(),
            options={**shared.options, **self._grammar()},
            reports_progress=self.stream and self.return_progress,
            reports_timings=self.stream and self.timings_per_token,
            logprobs=self._alternatives(),
            choices=self.n_cmpl or self.n,
        )
        if messages[-1].role == "assistant":
            conversation = self._continued(conversation)
        return self._toolbox(notes).equip(conversation)

    def _continued(self, conversation: Conversation) -> Conversation:
        """What becomes of a final assistant message."""
        wanted = self.continue_final_message
        if not wanted:
            # Where llama-server continues it unasked, a whole reply repeats the given words.
            return replace(conversation, may_continue=True, echo=self.echo or not self.stream)
        conversation = replace(conversation.continuing_last_reply(), echo=self.echo)
        if wanted == "reasoning_content":
            return replace(conversation, prefill="")
        if wanted == "content":
            return replace(conversation, reasoning_budget=0)
        return conversation

    def reply_shape(self) -> ChatReplyShape:
        custom = (entry["custom"]["name"] for entry in self.tools if entry.get("type") == "custom")
        with_usage = bool(self.stream_options.get("include_usage"))
        return ChatReplyShape(self._is_legacy(), with_usage, frozenset(custom))

    def _is_legacy(self) -> bool:
        return bool(self.functions) and not self.tools

    def _tool_choice(self) -> ToolChoice:
        """`function_call` is the older name of `tool_choice`."""
        return read_tool_choice(self.tool_choice or self.function_call or "auto", _chosen_name)

    def _allows_parallel_calls(self) -> bool:
        """A reply in the legacy shape has room for one call."""
        return self.parallel_tool_calls and not self._is_legacy()

    def _stop_strings(self) -> tuple[str, ...]:
        return (self.stop,) if isinstance(self.stop, str) else self.stop

    def _effort_word(self) -> str:
        """The flat field wins over the nested `reasoning.effort`."""
        if self.reasoning_effort:
            return self.reasoning_effort
        return self.reasoning.effort if self.reasoning else ""

    def _refuse_unsupported(self) -> None:
        if self.audio or self.modalities != ("text",):
            raise RequestError("audio output is not supported", param="modalities")
        if self.web_search_options is not None:
            raise RequestError(
                "web_search_options is not supported: a hosted search cannot run here",
                param="web_search_options",
            )
        if self.continue_final_message and self.add_generation_prompt:
            message = "add_generation_prompt and continue_final_message exclude each other"
            raise RequestError(message, param="continue_final_message")
        if self.continue_final_message and self.messages[-1].tool_calls:
            message = "a message with tool calls cannot be continued"
            raise RequestError(message, param="continue_final_message")

    def _limit(self) -> int | None:
        limits = (self.n_predict, self.max_completion_tokens, self.max_tokens)
        return reply_limit(next((limit for limit in limits if limit is not None), None))

    def _schema(self) -> JsonObject | None:
        if self.json_schema is None:
            return response_schema(self.response_format)
        return response_schema({"type": "json_schema", "schema": self.json_schema})

    def _grammar(self) -> JsonObject:
        """As an option for the server. It governs the whole reply, so it leaves no other choice."""
        if not self.grammar:
            return {}
        if any((self.tools, self.functions, self._schema() is not None)):
            message = "a grammar cannot be used together with tools or a response format"
            raise RequestError(message, param="grammar")
        return {"grammar": self.grammar}

    def _alternatives(self) -> int | None:
        count = self.top_logprobs or self.n_probs
        if not self.logprobs and not count:
            return None
        if not count and self.logprobs is not True:
            count = self.logprobs
        if not 0 <= count <= MOST_LOGPROBS:
            message = f"top_logprobs must be from 0 to {MOST_LOGPROBS}"
            raise RequestError(message, param="top_logprobs")
        return count

    def _toolbox(self, notes: Notes) -> Toolbox:
        toolbox = Toolbox(notes)
        entries = self.tools or [{"function": function} for function in self.functions]
        for at, entry in enumerate(entries):
            kind = type_of(entry, "function")
            # A misspelt type beside a function is a mistake, which read_tool names.
            if kind in _CLIENT_TOOLS or "function" in entry:
                toolbox.add(read_tool(entry, f"tools.{at}"))
            else:
                toolbox.leave_out(kind)
        return toolbox


def read_tool(entry: JsonObject, where: str) -> Tool:
    kind = type_of(entry, "function")
    if kind == "custom":
        custom = validate(_CustomToolDefinition, entry.get("custom"), f"{where}.custom")
        return custom_tool(custom.name, custom.description, custom.format)
    if kind != "function":
        raise RequestError(f"{where}: tools of type {quoted(kind)} are not supported here")
    validate(FunctionDefinition, entry.get("function"), f"{where}.function")
    function = {key: value for key, value in entry["function"].items() if value is not None}
    if "type" not in entry:
        entry = {"type": kind} | entry
    deferred = function.pop("defer_loading", False) is True
    return Tool(entry | {"type": kind, "function": function}, deferred=deferred)


def _chosen_name(choice: JsonObject) -> object:
    kind = type_of(choice, "function")
    named = choice.get(kind) if kind in _CLIENT_TOOLS else choice.get("function")
    return (named if isinstance(named, dict) else choice).get("name")
