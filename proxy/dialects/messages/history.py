"""Reads the messages of a Messages request. One of them may hold several turns."""

import json
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from proxy.conversation import FoundTools, Message, Part, Role, ToolCall
from proxy.dialects import loose
from proxy.dialects.content import (
    inner_parts,
    is_reasoning,
    joined,
    read_content,
    read_result,
    read_text,
    type_of,
)
from proxy.dialects.fields import ANY_CASE, Fields, Json
from proxy.dialects.messages.tools import read_tool
from proxy.dialects.toolbox import Toolbox
from proxy.errors import RequestError


class WireMessage(Fields):
    role: Annotated[Literal["user", "assistant", "system", "developer"], ANY_CASE]
    content: Any = ""


@dataclass
class _Draft:
    """The blocks of a message that are neither results nor summaries."""

    role: Role
    parts: list[Part] = field(default_factory=list)
    thoughts: list[str] = field(default_factory=list)
    calls: list[ToolCall] = field(default_factory=list)

    def take(self) -> list[Message]:
        if not (self.parts or self.thoughts or self.calls):
            return []
        parts, reasoning = joined(self.parts, "\n\n"), "".join(self.thoughts)
        message = Message(self.role, parts, reasoning=reasoning, calls=tuple(self.calls))
        self.parts, self.thoughts, self.calls = [], [], []
        return [message]


class History:
    def __init__(self, toolbox: Toolbox) -> None:
        self.messages: list[Message] = []
        self._toolbox = toolbox
        self._notes = toolbox.notes

    def add(self, message: WireMessage, where: str) -> None:
        if isinstance(message.content, str):
            self.messages.append(Message(message.role, (message.content,)))
            return
        draft = _Draft(message.role)
        for block in loose.as_list(message.content):
            if isinstance(block, dict):
                self._add_block(block, draft, where)
            else:
                draft.parts += read_content(block, where, self._notes)
        self.messages += draft.take()
        if not self.messages or not message.content:
            self.messages.append(Message(message.role))

    def _add_block(self, block: Json, draft: _Draft, where: str) -> None:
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
        elif kind == "compaction":
            self._compact(block, draft)
        elif kind in ("tool_addition", "tool_removal"):
            draft.parts += self._tool_change(block)
        else:
            draft.parts += read_content(block, where, self._notes)

    def _result(self, block: Json, where: str) -> Message:
        parts = list(read_result(block.get("content"), where, self._notes))
        if block.get("is_error"):
            parts.insert(0, "Error:")
        call_id = loose.word(block, "tool_use_id")
        return Message("tool", joined(parts, "\n") or ("",), call_id=call_id)

    def _compact(self, block: Json, draft: _Draft) -> None:
        """As in Anthropic's API, a summary replaces all that is before it."""
        summary = inner_parts(block, self._notes)
        if not summary:  # the compaction failed, or only its maker can read it
            self._notes.add("a compaction block with no summary is left out")
            return
        self._notes.add("a compaction block's summary stands for the messages before it")
        earlier = [part for message in self.messages + draft.take() for part in message.parts]
        summary += [part for part in earlier if isinstance(part, FoundTools)]
        for change in loose.objects(block.get("tool_changes")):
            summary += self._tool_change(change)
        parts = joined(["A summary of the conversation so far:", *summary], "\n\n")
        self.messages = [Message("user", parts)]

    def _tool_change(self, block: Json) -> list[Part]:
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


def _is_result(block: Json) -> bool:
    kind = type_of(block)
    return kind == "tool_result" or (kind.endswith("tool_result") and "tool_use_id" in block)


def _call(block: Json) -> ToolCall:
    arguments = json.dumps(loose.first(block, "input", default={}), ensure_ascii=False)
    return ToolCall(loose.word(block, "id"), loose.word(block, "name", "type"), arguments)
