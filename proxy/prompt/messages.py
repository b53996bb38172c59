"""Prepares a client's messages for a template. All of the client's text passes the guard here.

A prepared message holds only media and texts, each a paragraph, and its calls' arguments are JSON
objects.
"""

from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from parsers import Format
from parsers.values import MAX_DEPTH, from_json, to_json, tojson
from proxy.conversation import FoundTools, Media, Message, Part, ToolCall
from proxy.prompt import wording
from proxy.prompt.guard import Guard
from proxy.prompt.pacing import safepoint
from proxy.prompt.quirks import MediaSupport
from proxy.prompt.tools import FoundToolWriter


def _lenient_arguments(text: str) -> dict[str, Any]:
    """A past call's arguments. One bad turn must not end the conversation for good."""
    value = _lenient_json(text)
    if isinstance(value, str):  # some clients encode twice
        value = _lenient_json(value)
    if value is None:
        return {}
    if isinstance(value, dict):
        return value
    return {"arguments": text}


def _lenient_json(text: str) -> Any:
    """The value that `text` spells, or else `text` itself."""
    if not text.strip():
        return None
    strict = to_json(text)
    return text if strict is None else from_json(strict)


def _strict_object(text: str) -> dict[str, Any] | None:
    """The usual case, read many times faster than by the lenient reader."""
    may_be_too_deep = text.count("{") + text.count("[") > MAX_DEPTH
    if may_be_too_deep and to_json(text) is None:
        return None
    with suppress(ValueError):
        value = from_json(text)
        if isinstance(value, dict):
            return value
    return None


@dataclass
class MessagePreparer:
    format: Format
    guard: Guard
    media_support: MediaSupport
    found_tools: FoundToolWriter
    part_separator: str
    unseen: int = 0  # the media that became notes

    def prepare(self, message: Message) -> Message:
        safepoint()
        return Message(
            message.role,
            self._parts(message),
            self.guard.text(message.name),
            self.guard.text(message.reasoning),
            tuple(map(self._call, message.calls)),
            self.guard.text(message.call_id),
            message.stray,
        )

    def _parts(self, message: Message) -> tuple[Part, ...]:
        parts: list[Part] = []
        for _, group in groupby(message.parts, type):
            run = list(group)
            # Texts are joined before they are guarded, since a marker may span two of them.
            if texts := [part for part in run if isinstance(part, str)]:
                parts.append(self._text(self.part_separator.join(texts), message))
            parts += [self._media(part, message) for part in run if isinstance(part, Media)]
            parts += [self.found_tools.text(part) for part in run if isinstance(part, FoundTools)]
        return tuple(parts)

    def _media(self, media: Media, message: Message) -> Part:
        if media.kind in self.media_support.kinds and message.role in ("user", "tool"):
            return media
        self.unseen += 1
        return wording.UNSEEN[media.kind]

    def _text(self, text: str, message: Message) -> str:
        """A reasoning block left at the start of a past reply is the model's own markup."""
        reasoning = self.format.reasoning
        if message.role != "assistant" or reasoning is None:
            return self.guard.text(text)
        opener, closer = reasoning.open.strip(), reasoning.close.strip()
        if not text.lstrip().startswith(opener) or closer not in text:
            return self.guard.text(text)
        gap, _, rest = text.partition(opener)
        thought, _, answer = rest.partition(closer)
        return gap + opener + self.guard.text(thought) + closer + self.guard.text(answer)

    def _call(self, call: ToolCall) -> ToolCall:
        """Its arguments stay spelled as they came, if nothing had to change."""
        spelled = call.arguments
        strict = _strict_object(spelled)
        if strict is None:
            spelled = tojson(self.guard.value(_lenient_arguments(spelled)))
        elif self.guard.may_change(spelled) and (guarded := self.guard.value(strict)) != strict:
            spelled = tojson(guarded)
        return ToolCall(self.guard.text(call.id), self.guard.text(call.name), spelled)
