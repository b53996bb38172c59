"""Reads Ollama's messages, whose calls and results often have no ids."""

import binascii
import json
from collections.abc import Iterable
from itertools import groupby
from typing import Annotated, Any

from pydantic import StringConstraints

from proxy.conversation import Message, Part, Role, ToolCall, join_reply
from proxy.dialects import media
from proxy.dialects.fields import Fields
from proxy.dialects.notes import Notes, quoted

ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "developer",
    "user": "user",
    "assistant": "assistant",
    "tool": "tool",
}


class _Function(Fields):
    name: str = ""
    arguments: Any = {}


class _Call(Fields):
    id: str = ""
    function: _Function

    def read(self) -> ToolCall:
        arguments = self.function.arguments
        if not isinstance(arguments, str):
            arguments = json.dumps(arguments, ensure_ascii=False)
        return ToolCall(self.id, self.function.name, arguments)


class ChatMessage(Fields):
    role: Annotated[str, StringConstraints(to_lower=True)]
    content: str = ""
    thinking: str = ""
    images: list[str] = []
    tool_calls: list[_Call] = []
    tool_name: str = ""
    name: str = ""  # Ollama's early examples put a result's tool here
    tool_call_id: str = ""

    def parts(self) -> tuple[Part, ...]:
        """Ollama puts a message's images before its text."""
        images = [
            media.inline(data, "audio" if is_sound(data) else "image") for data in self.images
        ]
        return (*images, self.content) if self.content or not images else tuple(images)

    def as_reply(self) -> Message:
        parts = tuple(part for part in self.parts() if part != "")
        calls = tuple(call.read() for call in self.tool_calls)
        return Message("assistant", parts, reasoning=self.thinking, calls=calls)

    def as_result(self) -> Message:
        return Message("tool", self.parts(), self.tool_name or self.name, call_id=self.tool_call_id)


def is_sound(data: object) -> bool:
    try:
        return isinstance(data, str) and binascii.a2b_base64(data[:16]).endswith(b"WAVE")
    except ValueError:
        return False


def read_history(messages: Iterable[ChatMessage], notes: Notes) -> list[Message]:
    history: list[Message] = []
    for role, run in groupby(messages, lambda message: message.role):
        if role == "assistant":  # clients send a message for a reply's text and one for each call
            history.append(join_reply([message.as_reply() for message in run]))
        elif role == "tool":
            history += (message.as_result() for message in run)
        elif role in ROLES:
            history += (Message(ROLES[role], message.parts(), message.name) for message in run)
        else:
            notes.add(f"a message with the role {quoted(role)} is shown as the user's")
            history += (Message("user", message.parts(), role) for message in run)
    return history
