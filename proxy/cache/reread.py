"""How much of a prompt the server has read before and must read again, and why.

A turn leaves a trail: checksums of ever longer starts of the text that the server then holds. They
lie closer together towards the end, so a trail is small however long the text, and still tells to
within an eighth how much of that text the next prompt gives up.
"""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass

from proxy.backends.base import Usage
from proxy.cache.entries import Trail
from proxy.cache.meaning import digest, meaning
from proxy.cache.outline import Outline, Place
from proxy.conversation import Conversation, Message
from proxy.observe.trace import Reread, RereadCause
from proxy.prompt.tools import listed_tools

_FINEST = 4  # bytes: about a token


@dataclass(frozen=True)
class Break:
    """A prompt that does not go on from its conversation's last prompt and reply. In bytes."""

    size: int  # of the prompt
    old: int  # how much of it is not new to the conversation
    again: int
    cause: RereadCause

    def reread(self, usage: Usage) -> Reread | None:
        per_byte = usage.prompt / self.size
        tokens = self.again * per_byte
        if usage.cached:  # the server knows best what it still had, as after warming
            tokens = min(tokens, self.old * per_byte - usage.cached)
        return Reread(round(tokens), self.cause) if tokens >= 1 else None


def trail_keys(before: Place, prompting: Message, reply: Message) -> tuple[str, str]:
    """The first key survives an edit to the reply, and the second a change before it."""
    landmarks = [call.id for call in reply.calls] or [meaning(prompting, {}), meaning(reply, {})]
    return "trail:" + digest(before.said, before.ids), "trail:" + digest(*landmarks)


def leave_trail(conversation: Conversation, outline: Outline, end: Place, text: str) -> Trail:
    data = _encoded(text)
    checks = tuple(check for _, check in _checks(data, len(data)))
    return Trail(outline.system, _tools(conversation, outline), end.said, len(data), checks)


def find_break(
    conversation: Conversation, outline: Outline, trail: Trail, prompt: str, *, edited: bool
) -> Break | None:
    """`edited` says that the client has changed some reasoning, which `outline` does not show."""
    data = _encoded(prompt)
    shared = 0
    for (size, check), expected in zip(_checks(data, trail.size), trail.checks, strict=False):
        if check != expected:
            break
        shared = size
    last = outline.replies[-1]
    new = sum(len(_encoded(message.text)) for message in conversation.messages[last.span.stop :])
    old = len(data) - new
    again = min(trail.size, old) - shared
    if again <= 0:
        return None
    cause: RereadCause = "template"
    if trail.system != outline.system:
        cause = "system"
    elif trail.tools != _tools(conversation, outline):
        cause = "tools"
    elif edited or trail.said != last.after.said:
        cause = "history"
    return Break(len(data), old, again, cause)


def _tools(conversation: Conversation, outline: Outline) -> str:
    """`tool_choice` can take tools out of the prompt."""
    names = [tool.name for tool in listed_tools(conversation) if not tool.deferred]
    return digest(outline.tools, *names)


def _encoded(text: str) -> bytes:
    return text.encode(errors="replace")


def _checks(data: bytes, size: int) -> Iterator[tuple[int, int]]:
    """Each checkpoint of a text of `size` bytes, with the checksum of `data` up to there."""
    distances = []
    distance = 0
    while distance < size:
        distances.append(distance)
        distance += max(_FINEST, distance // 8)
    view = memoryview(data)
    start = check = 0
    for distance in reversed(distances):
        end = size - distance
        check = zlib.crc32(view[start:end], check)
        start = end
        yield end, check
