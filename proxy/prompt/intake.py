"""Turns a client's messages into turns. All of the client's text passes the guard here."""

from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from parsers import Format
from parsers.values import MAX_DEPTH, from_json, to_json, tojson
from proxy.conversation import FoundTools, Media, Message, ToolCall
from proxy.prompt import wording
from proxy.prompt.guard import Guard
from proxy.prompt.media import Sight
from proxy.prompt.pacing import checkpoint
from proxy.prompt.tools import Finds
from proxy.prompt.turns import Block, PastCall, Turn


def parse_arguments(text: str) -> dict[str, Any]:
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
class Intake:
    format: Format
    guard: Guard
    sight: Sight
    finds: Finds
    part_separator: str
    unseen: int = 0  # the media that became notes

    def turn(self, message: Message) -> Turn:
        checkpoint()
        return Turn(
            message.role,
            self._blocks(message),
            self.guard.text(message.name),
            self.guard.text(message.reasoning),
            tuple(map(self._call, message.calls)),
            self.guard.text(message.call_id),
        )

    def _blocks(self, message: Message) -> tuple[Block, ...]:
        blocks: list[Block] = []
        for _, group in groupby(message.parts, type):
            run = list(group)
            # Texts are joined before they are guarded, since a marker may span two of them.
            if texts := [part for part in run if isinstance(part, str)]:
                blocks.append(self._text(self.part_separator.join(texts), message))
            blocks += [self._media(part, message) for part in run if isinstance(part, Media)]
            blocks += [self.finds.text(part) for part in run if isinstance(part, FoundTools)]
        return tuple(blocks)

    def _media(self, media: Media, message: Message) -> Block:
        if media.kind in self.sight.kinds and message.role in ("user", "tool"):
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

    def _call(self, call: ToolCall) -> PastCall:
        """Its arguments stay spelled as they came, if nothing had to change."""
        strict = _strict_object(call.arguments)
        arguments = self.guard.value(parse_arguments(call.arguments) if strict is None else strict)
        spelled = call.arguments if arguments == strict else tojson(arguments)
        return PastCall(self.guard.text(call.id), self.guard.text(call.name), arguments, spelled)
