"""Reads a request of the Responses API."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal

from pydantic import Field

from proxy.conversation import Conversation, FoundTools, Message, Part, ToolCall
from proxy.dialects import media
from proxy.dialects.content import (
    first_text,
    inner_parts,
    is_reasoning,
    joined,
    read_content,
    read_result,
    read_text,
    read_unknown,
    type_of,
)
from proxy.dialects.fields import (
    ANY_CASE,
    MOST_LOGPROBS,
    Fields,
    JsonObject,
    ReasoningOptions,
    SharedFields,
    quoted,
    reply_limit,
    response_schema,
    validate,
)
from proxy.dialects.openai import arguments_text, custom_arguments, read_tool_choice
from proxy.dialects.responses.store import unpack
from proxy.dialects.responses.tools import (
    BUILTINS,
    ToolReader,
    chosen_name,
    qualified,
)
from proxy.errors import RequestError

# Where the calls of hosted tools keep what the model asked for.
_ARGUMENT_KEYS = ("action", "actions", "queries", "input", "code", "revised_prompt")
# A response has to give numbers for these. Servers do not tell their own, so OpenAI's stand in.
_NEUTRAL = {"temperature": 1.0, "top_p": 1.0, "presence_penalty": 0.0, "frequency_penalty": 0.0}
_NEAREST_EFFORT: dict[object, str] = {"minimal": "low", "max": "xhigh"}  # that Open Responses has


@dataclass
class _OpenReply:
    parts: list[Part] = field(default_factory=list)
    thoughts: list[str] = field(default_factory=list)
    calls: list[ToolCall] = field(default_factory=list)

    def as_message(self) -> Message:
        reasoning = "".join(self.thoughts)
        return Message("assistant", tuple(self.parts), reasoning=reasoning, calls=tuple(self.calls))


class _MessageList:
    def __init__(self) -> None:
        self.model_has_spoken = False
        self.call_ids: set[str] = set()
        self._messages: list[Message] = []
        self._turn: _OpenReply | None = None
        self._asides: list[Message] = []

    def add(self, message: Message) -> None:
        self._end_turn()
        if message.role != "tool":
            self._place_asides()
        self._messages.append(message)

    def add_words(self, parts: Sequence[Part]) -> None:
        self._turn_for_words().parts += parts

    def add_reasoning(self, text: str) -> None:
        self._turn_for_words().thoughts.append(text)

    def add_call(self, call: ToolCall) -> None:
        self._open_turn().calls.append(call)
        self.call_ids.add(call.id)

    def add_aside(self, parts: tuple[Part, ...]) -> None:
        """What is neither a message nor a result. It waits, so as not to part a call from one."""
        if parts:
            self._asides.append(Message("user", parts))

    def finish(self) -> tuple[Message, ...]:
        self._end_turn()
        self._place_asides()
        return tuple(self._messages)

    def _turn_for_words(self) -> _OpenReply:
        """A turn that has answered in words is over. One that has made a call may go on."""
        if self._turn and self._turn.parts and not self._turn.calls:
            self._end_turn()
        return self._open_turn()

    def _open_turn(self) -> _OpenReply:
        if self._turn is None:
            self._place_asides()
            self._turn = _OpenReply()
            self.model_has_spoken = True
        return self._turn

    def _end_turn(self) -> None:
        if self._turn:
            self._messages.append(self._turn.as_message())
        self._turn = None

    def _place_asides(self) -> None:
        self._messages += self._asides
        self._asides = []


class _MessageItem(Fields):
    role: Annotated[Literal["system", "developer", "user", "assistant"], ANY_CASE] = "user"
    content: Any = None


class _CallItem(Fields):
    call_id: str = ""
    name: str = ""
    namespace: str = ""
    arguments: Any = ""
    input: Any = ""


class _ItemReader:
    def __init__(self, tools: ToolReader) -> None:
        self.messages = _MessageList()
        self._tools = tools
        self._notes = tools.notes

    def add(self, item: JsonObject, where: str) -> None:
        kind = type_of(item, "message")
        if kind == "message":
            self._message(validate(_MessageItem, item, where), where)
        elif kind == "reasoning":
            self._reasoning(item)
        elif kind in ("function_call", "custom_tool_call"):
            self._call(kind, validate(_CallItem, item, where))
        elif kind.endswith("_call"):
            self._other_call(kind.removesuffix("_call"), item)
        elif kind.endswith("_call_output") or kind == "tool_search_output":
            self._result(item, self._output(kind, item))
        else:
            self.messages.add_aside(joined(self._aside(kind, item), "\n\n"))

    def _message(self, message: _MessageItem, where: str) -> None:
        content = message.content
        if message.role != "assistant":
            self.messages.add(Message(message.role, read_content(content, where, self._notes)))
            return
        if isinstance(content, list):
            for block in filter(is_reasoning, content):
                self.messages.add_reasoning(read_text(block, self._notes))
            content = [block for block in content if not is_reasoning(block)]
        self.messages.add_words(read_content(content, where, self._notes))

    def _reasoning(self, item: JsonObject) -> None:
        text = read_text(item.get("content"), self._notes)
        text = text or unpack(item.get("encrypted_content"))
        text = text or read_text(item.get("summary"), self._notes)
        if text:
            self.messages.add_reasoning(text)
        elif item.get("encrypted_content"):
            self._notes.add("reasoning that another service encrypted is left out")

    def _call(self, kind: str, call: _CallItem) -> None:
        if kind == "custom_tool_call":
            arguments = custom_arguments(call.input)
        else:
            arguments = arguments_text(call.arguments)
        name = qualified(call.namespace, call.name)
        self.messages.add_call(ToolCall(call.call_id, name, arguments))

    def _other_call(self, tool: str, item: JsonObject) -> None:
        if tool in BUILTINS:
            arguments = arguments_text(BUILTINS[tool].arguments(item))
            self.messages.add_call(ToolCall(_call_id(item), tool, arguments))
            return
        self._notes.add(f"a past call of the hosted tool {quoted(tool)} is shown as a function's")
        asked = item.get("arguments") or {key: item[key] for key in _ARGUMENT_KEYS if item.get(key)}
        name = first_text(item, "name", default=tool)
        self.messages.add_call(ToolCall(_call_id(item), name, arguments_text(asked)))
        if not item.get("call_id"):  # no item answers it, so it holds its own result
            self._result(item, self._hosted_result(tool, item) or ["[the result was not kept]"])

    def _hosted_result(self, tool: str, item: JsonObject) -> list[Part]:
        if tool == "image_generation":
            return [media.inline(item.get("result"))]
        return inner_parts(item, self._notes)

    def _result(self, item: JsonObject, parts: list[Part]) -> None:
        call_id = first_text(item, "call_id")
        if not call_id and _call_id(item) in self.messages.call_ids:  # else the id is its own
            call_id = _call_id(item)
        self.messages.add(Message("tool", tuple(parts), call_id=call_id))

    def _output(self, kind: str, item: JsonObject) -> list[Part]:
        output = item.get("output")
        if kind == "tool_search_output":
            names = self._tools.read_from_history(item.get("tools"), deferred=True)
            return [FoundTools(names) if names else "No tools were found."]
        if kind == "shell_call_output" and isinstance(output, list):
            return [self._shell_text(run) for run in output]
        if kind == "apply_patch_call_output":
            status = "The patch failed." if item.get("status") == "failed" else "Done."
            return list(joined([status, *inner_parts(item, self._notes)], "\n"))
        if "output" not in item:  # a new tool may call it something else
            return inner_parts(item, self._notes)
        return list(read_result(output, "output", self._notes))

    def _shell_text(self, run: object) -> str:
        if not isinstance(run, dict):
            return read_text(run, self._notes)
        lines = [part for part in inner_parts(run, self._notes) if isinstance(part, str)]
        outcome = run.get("outcome")
        if isinstance(outcome, dict):
            timed_out = outcome.get("type") == "timeout"
            lines.append("Timed out." if timed_out else f"Exit code: {outcome.get('exit_code')}")
        return "\n".join(lines)

    def _aside(self, kind: str, item: JsonObject) -> list[Part]:
        if kind == "additional_tools":
            # Later ones stand at their place, so that the prompt before them stays the same.
            late = self.messages.model_has_spoken
            names = self._tools.read_from_history(item.get("tools"), deferred=late)
            return [FoundTools(names)] if late and names else []
        if kind == "compaction":
            return ["A summary of the conversation so far:", *self._summary(item)]
        if kind == "current_time_reminder":
            return [f"The current time is {item.get('current_time')}."]
        return read_unknown(item, self._notes)

    def _summary(self, item: JsonObject) -> list[Part]:
        if summary := unpack(item.get("encrypted_content")):
            return [summary]
        if parts := inner_parts(item, self._notes):
            return parts
        self._notes.add("a compaction item is encrypted, so the model is shown a note")
        return ["[summary left out: another service encrypted it]"]


def _call_id(item: JsonObject) -> str:
    return first_text(item, "call_id", "id")


class _TextOptions(Fields):
    format: JsonObject = Field(default_factory=lambda: {"type": "text"})


class ResponsesRequest(SharedFields):
    input: str | list[JsonObject] = Field(default_factory=list)
    instructions: str | None = None
    tools: list[JsonObject] = Field(default_factory=list)
    tool_choice: Any = "auto"
    parallel_tool_calls: bool = True
    text: _TextOptions = Field(default_factory=_TextOptions)
    reasoning: ReasoningOptions | None = None
    max_output_tokens: int | None = Field(None, ge=0)
    include: tuple[str, ...] = ()
    top_logprobs: int = Field(0, ge=0, le=MOST_LOGPROBS)
    previous_response_id: str | None = None
    truncation: Literal["auto", "disabled"] = "disabled"
    prompt_cache_key: Any = ""
    conversation: Any = None
    background: bool = False
    # llama-server's own fields.
    return_progress: bool = False
    timings_per_token: bool = False

    def items(self) -> list[JsonObject]:
        if isinstance(self.input, str):
            return [{"role": "user", "content": self.input}]
        return self.input

    def as_conversation(
        self, stored: list[JsonObject], items: list[JsonObject], tools: ToolReader
    ) -> Conversation:
        """`stored` is the history that `items`, the request's own, continue."""
        self._refuse_unsupported()
        tools.read_listed(self.tools)
        messages = self._messages(stored, items, tools)
        if not tools.can_search():
            tools.toolbox.load_deferred()
        choice = read_tool_choice(self.tool_choice, chosen_name)
        wants_scores = self.top_logprobs > 0 or "message.output_text.logprobs" in self.include
        effort = self.reasoning.effort if self.reasoning else ""
        shared = self.shared(messages, effort, tools.notes)
        conversation = replace(
            shared,
            tool_choice=choice.mode,
            only_tools=choice.only,
            parallel_calls=self.parallel_tool_calls,
            response_schema=response_schema(self.text.format),
            max_tokens=reply_limit(self.max_output_tokens),
            reports_progress=self.stream and self.return_progress,
            reports_timings=self.stream and self.timings_per_token,
            logprobs=self.top_logprobs if wants_scores else None,
            truncate=shared.truncate or self.truncation == "auto",
        )
        return tools.toolbox.equip(conversation)

    def repeated_fields(self, conversation: Conversation) -> JsonObject:
        """What a response says of its request, each field as complete as Open Responses asks."""
        offered = (tool for tool in self.tools if not _is_hosted(tool, conversation))
        return {
            "instructions": self.instructions,
            "previous_response_id": self.previous_response_id,
            "tools": list(map(_repeated_tool, offered)),
            "tool_choice": _repeated_choice(self.tool_choice, conversation),
            "parallel_tool_calls": self.parallel_tool_calls,
            "text": {"format": _repeated_format(self.text.format)},
            "reasoning": {
                "effort": _NEAREST_EFFORT.get(
                    conversation.reasoning_effort, conversation.reasoning_effort
                ),
                "summary": None,
            },
            "max_output_tokens": self.max_output_tokens,
            "max_tool_calls": None,
            "top_logprobs": self.top_logprobs,
            **{
                key: _number(conversation.options.get(key), usual)
                for key, usual in _NEUTRAL.items()
            },
            "truncation": self.truncation,
            "background": False,
            "service_tier": "default",
            "metadata": self.metadata or {},
            "safety_identifier": str(self.safety_identifier) or None,
            "prompt_cache_key": str(self.prompt_cache_key) or None,
        }

    def packs_reasoning(self) -> bool:
        return "reasoning.encrypted_content" in self.include or not self.store

    def _refuse_unsupported(self) -> None:
        if self.conversation:
            raise RequestError(
                "conversation is not supported. Use previous_response_id, or send all of `input`",
                param="conversation",
            )
        if self.background:
            raise RequestError("background responses are not supported", param="background")

    def _messages(
        self, stored: list[JsonObject], items: list[JsonObject], tools: ToolReader
    ) -> tuple[Message, ...]:
        history = _ItemReader(tools)
        if self.instructions:
            history.messages.add(Message("system", (self.instructions,)))
        for item in stored:
            history.add(item, "previous_response_id")
        for at, item in enumerate(items):
            history.add(item, f"input.{at}")
        messages = history.messages.finish()
        if not messages:
            raise RequestError("input: there is nothing to answer", param="input")
        return messages


def _is_hosted(tool: JsonObject, conversation: Conversation) -> bool:
    return type_of(tool, "function") in conversation.hosted_tools


def _repeated_tool(tool: JsonObject) -> JsonObject:
    if type_of(tool, "function") != "function":
        return tool
    return {"description": None, "parameters": None, "strict": None} | tool | {"type": "function"}


def _repeated_choice(choice: object, conversation: Conversation) -> object:
    if not isinstance(choice, dict):
        return conversation.tool_choice
    if choice.get("type") == "allowed_tools":
        return choice | {"mode": conversation.tool_choice}
    return {"type": "function"} | choice


def _repeated_format(given: JsonObject) -> JsonObject:
    if given.get("type") != "json_schema":
        return given or {"type": "text"}
    usual = {"name": "response", "description": None, "schema": None, "strict": False}
    return usual | {key: value for key, value in given.items() if value is not None}


def _number(value: object, default: float) -> object:
    return value if type(value) in (int, float) else default
