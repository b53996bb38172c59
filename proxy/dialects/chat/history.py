"""Reads the messages of a chat request."""

from typing import Annotated, Any, Literal

from pydantic import Field

from proxy.conversation import Message, Role, ToolCall
from proxy.dialects import loose
from proxy.dialects.content import is_reasoning, read_content, read_result, read_text, type_of
from proxy.dialects.fields import ANY_CASE, Fields, Json, validate
from proxy.dialects.notes import Notes, quoted
from proxy.dialects.openai import arguments_text, custom_arguments
from proxy.errors import RequestError

# LangChain repeats a message's calls among its content.
_CALL_BLOCKS = ("tool_call", "tool_use", "function_call")


class _Function(Fields):
    name: str
    arguments: Any = ""


class _Custom(Fields):
    name: str
    input: Any = ""


class ChatMessage(Fields):
    role: Annotated[Literal[Role, "function"], ANY_CASE]
    content: Any = None
    refusal: str | None = None
    name: str = ""
    reasoning_content: Any = ""
    reasoning: Any = ""
    tool_calls: list[Json] = Field(default_factory=list)
    function_call: _Function | None = None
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
        return Message(self.role, parts, self.name, reasoning, calls)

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
    return type_of(loose.as_object(block)) in _CALL_BLOCKS


def _call(entry: Json, where: str, notes: Notes) -> ToolCall:
    call_id, kind = loose.word(entry, "id"), type_of(entry, "function")
    if kind == "function" or entry.get("function"):
        function = validate(_Function, entry.get("function"), f"{where}.function")
        return ToolCall(call_id, function.name, arguments_text(function.arguments))
    if kind == "custom":
        custom = validate(_Custom, entry.get("custom"), f"{where}.custom")
        return ToolCall(call_id, custom.name, custom_arguments(custom.input))
    notes.add(f"a past call of the unknown type {quoted(kind)} is shown as a function's")
    return ToolCall(call_id, kind, arguments_text(loose.first(entry, kind, default={})))
