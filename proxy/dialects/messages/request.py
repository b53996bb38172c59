"""Reads a request of the Messages API. One of its messages may hold several turns."""

import json
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal

from pydantic import Field

from proxy.conversation import Conversation, FoundTools, Message, Part, Role, ToolCall
from proxy.dialects.content import (
    as_list,
    first_text,
    first_value,
    inner_parts,
    is_reasoning,
    is_redacted,
    joined,
    objects_in,
    read_content,
    read_result,
    read_text,
    type_of,
)
from proxy.dialects.fields import (
    ANY_CASE,
    Fields,
    JsonObject,
    Notes,
    SharedFields,
    reply_limit,
    response_schema,
)
from proxy.dialects.messages.tools import read_tool, read_tools
from proxy.dialects.toolbox import Toolbox
from proxy.errors import RequestError

_BILLING = "x-anthropic-billing-header:"  # changes with each request, which defeats prefix caches


class AnthropicMessage(Fields):
    role: Annotated[Literal["user", "assistant", "system", "developer"], ANY_CASE]
    content: Any = ""


@dataclass
class _OpenMessage:
    """The blocks of a message that are neither results nor summaries."""

    role: Role
    parts: list[Part] = field(default_factory=list)
    thoughts: list[str] = field(default_factory=list)
    calls: list[ToolCall] = field(default_factory=list)
    redacted: bool = False

    def take(self) -> list[Message]:
        if not (self.parts or self.thoughts or self.calls):
            return []
        parts, reasoning = joined(self.parts, "\n\n"), "".join(self.thoughts)
        message = Message(
            self.role, parts, reasoning=reasoning, calls=tuple(self.calls), redacted=self.redacted
        )
        self.parts, self.thoughts, self.calls, self.redacted = [], [], [], False
        return [message]


class _BlockReader:
    def __init__(self, toolbox: Toolbox) -> None:
        self.messages: list[Message] = []
        self._toolbox = toolbox
        self._notes = toolbox.notes

    def add(self, message: AnthropicMessage, where: str) -> None:
        if isinstance(message.content, str):
            self.messages.append(Message(message.role, (message.content,)))
            return
        draft = _OpenMessage(message.role)
        for block in as_list(message.content):
            if isinstance(block, dict):
                self._add_block(block, draft, where)
            else:
                draft.parts += read_content(block, where, self._notes)
        self.messages += draft.take()
        if not self.messages or not message.content:
            self.messages.append(Message(message.role))

    def _add_block(self, block: JsonObject, draft: _OpenMessage, where: str) -> None:
        kind = type_of(block)
        is_model = draft.role == "assistant"
        # The endings also take in the tools of a provider's servers, such as `server_tool_use`.
        if kind.endswith("tool_use") and is_model:
            draft.calls.append(_call(block))
        elif _is_result(block):
            if is_model:  # the tool ran within the model's turn, which goes on after it
                self.messages += draft.take()
            self.messages.append(self._result(block, where))
        elif is_reasoning(block):
            draft.thoughts.append(read_text(block, self._notes))
            draft.redacted |= is_redacted(block)
        elif kind == "compaction":
            self._compact(block, draft)
        elif kind in ("tool_addition", "tool_removal"):
            draft.parts += self._tool_change(block)
        else:
            draft.parts += read_content(block, where, self._notes)

    def _result(self, block: JsonObject, where: str) -> Message:
        parts = list(read_result(block.get("content"), where, self._notes))
        if block.get("is_error"):
            parts.insert(0, "Error:")
        call_id = first_text(block, "tool_use_id")
        return Message("tool", joined(parts, "\n") or ("",), call_id=call_id)

    def _compact(self, block: JsonObject, draft: _OpenMessage) -> None:
        """As in Anthropic's API, a summary replaces all that is before it."""
        summary = inner_parts(block, self._notes)
        if not summary:  # the compaction failed, or only its maker can read it
            self._notes.add("a compaction block with no summary is left out")
            return
        self._notes.add("a compaction block's summary stands for the messages before it")
        earlier = [part for message in self.messages + draft.take() for part in message.parts]
        summary += [part for part in earlier if isinstance(part, FoundTools)]
        for change in objects_in(block.get("tool_changes")):
            summary += self._tool_change(change)
        parts = joined(["A summary of the conversation so far:", *summary], "\n\n")
        self.messages = [Message("user", parts)]

    def _tool_change(self, block: JsonObject) -> list[Part]:
        tool = block.get("tool")
        if not isinstance(tool, dict):
            return []
        name = self._define(tool["definition"]) if "definition" in tool else tool.get("name")
        if not isinstance(name, str):
            self._notes.add("a change to a hosted or unreadable tool is left out")
            return []
        if block.get("type") == "tool_removal":
            return [f"The tool {name} is no longer available."]
        return [FoundTools((name,))]

    def _define(self, definition: object) -> str | None:
        if not isinstance(definition, dict):
            return None
        try:
            tool = read_tool(definition | {"defer_loading": True}, "definition")
        except RequestError:
            return None
        if tool is None:
            return None
        self._toolbox.add_from_history(tool)
        return tool.name


def _is_result(block: JsonObject) -> bool:
    kind = type_of(block)
    return kind == "tool_result" or (kind.endswith("tool_result") and "tool_use_id" in block)


def _call(block: JsonObject) -> ToolCall:
    arguments = json.dumps(first_value(block, "input", default={}), ensure_ascii=False)
    return ToolCall(first_text(block, "id"), first_text(block, "name", "type"), arguments)


class _AnthropicToolChoice(Fields):
    type: Literal["auto", "any", "tool", "none"] = "auto"
    name: str = ""
    disable_parallel_tool_use: bool = False

    def mode(self) -> Literal["auto", "none", "required"]:
        if self.type in ("any", "tool"):
            return "required"
        return self.type


class _OutputConfig(Fields):
    format: JsonObject | None = None
    effort: str = ""


class MessagesRequest(SharedFields):
    messages: list[AnthropicMessage] = Field(min_length=1)
    system: Any = None
    max_tokens: int | None = Field(None, ge=0)
    tools: list[JsonObject] = Field(default_factory=list)
    tool_choice: _AnthropicToolChoice = Field(default_factory=_AnthropicToolChoice)
    stop_sequences: tuple[str, ...] = ()
    output_config: _OutputConfig = Field(default_factory=_OutputConfig)
    output_format: JsonObject | None = None

    def as_conversation(self) -> Conversation:
        notes = Notes()
        toolbox = read_tools(self.tools, notes)
        history = _BlockReader(toolbox)
        for at, message in enumerate(self.messages):
            history.add(message, f"messages.{at}")
        messages = self._system(notes) + history.messages
        choice = self.tool_choice
        conversation = replace(
            self.shared(messages, self.output_config.effort, notes),
            tool_choice=choice.mode(),
            only_tools=(choice.name,) if choice.type == "tool" else None,
            parallel_calls=not choice.disable_parallel_tool_use,
            response_schema=response_schema(self.output_config.format or self.output_format),
            max_tokens=reply_limit(self.max_tokens),
            stop=self.stop_sequences,
        )
        return toolbox.equip(conversation.continuing_last_reply())

    def _system(self, notes: Notes) -> list[Message]:
        parts = map(_without_billing, read_content(self.system, "system", notes))
        kept = joined(filter(None, parts), "\n\n")
        return [Message("system", kept)] if kept else []


def _without_billing(part: Part) -> Part:
    if isinstance(part, str) and part.startswith(_BILLING):
        return part.partition("\n")[2].lstrip("\n")
    return part
