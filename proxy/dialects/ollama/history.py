"""Reads Ollama's messages, whose calls and results often have no ids."""

import binascii
import json
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from itertools import count, groupby
from typing import Annotated, Any

from pydantic import StringConstraints

from proxy.conversation import Message, Part, Role, ToolCall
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

    def read(self, number: int) -> ToolCall:
        arguments = self.function.arguments
        if not isinstance(arguments, str):
            arguments = json.dumps(arguments, ensure_ascii=False)
        return ToolCall(self.id or f"call_{number}", self.function.name, arguments)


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


def is_sound(data: object) -> bool:
    try:
        return isinstance(data, str) and binascii.a2b_base64(data[:16]).endswith(b"WAVE")
    except ValueError:
        return False


def read_history(messages: Iterable[ChatMessage], notes: Notes) -> list[Message]:
    history: list[Message] = []
    numbers = count(1)
    for role, run in groupby(messages, lambda message: message.role):
        if role == "assistant":
            history.append(_reply(list(run), numbers))
        elif role == "tool":
            history += _results(list(run), history[-1].calls if history else ())
        elif role in ROLES:
            history += (Message(ROLES[role], message.parts(), message.name) for message in run)
        else:
            notes.add(f"a message with the role {quoted(role)} is shown as the user's")
            history += (Message("user", message.parts(), role) for message in run)
    return history


def _reply(run: list[ChatMessage], numbers: Iterator[int]) -> Message:
    """Clients split one reply into a message for its text and one for each call."""
    return Message(
        "assistant",
        tuple(part for message in run for part in message.parts() if part != ""),
        reasoning="".join(message.thinking for message in run),
        calls=tuple(call.read(next(numbers)) for message in run for call in message.tool_calls),
    )


def _results(run: list[ChatMessage], calls: tuple[ToolCall, ...]) -> Iterator[Message]:
    """A result answers the call with its id, or else the first one left of its tool, or of any."""
    ids = {call.id for call in calls}
    claimed = {message.tool_call_id for message in run}
    waiting = _Waiting([call for call in calls if call.id not in claimed])
    for message in run:
        name = message.tool_name or message.name
        call_id = message.tool_call_id
        if call_id not in ids:
            call_id = waiting.take(name) or call_id
        yield Message("tool", message.parts(), name, call_id=call_id)


class _Waiting:
    """The calls of one reply that have no result yet."""

    def __init__(self, calls: list[ToolCall]) -> None:
        self._ids = {at: call.id for at, call in enumerate(calls)}
        self._in_order = deque(self._ids)
        self._by_tool: defaultdict[str, deque[int]] = defaultdict(deque)
        for at, call in enumerate(calls):
            self._by_tool[call.name].append(at)

    def take(self, tool: str) -> str | None:
        queue = self._by_tool[tool] if tool else self._in_order
        while queue:
            if call_id := self._ids.pop(queue.popleft(), None):
                return call_id
        return None
