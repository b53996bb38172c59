"""How much of a prompt the server has read before and must read again, and why.

A turn leaves checksums of ever longer starts of the text that the server then holds. They
lie closer together towards the end, so they are few however long the text, and still tell to
within an eighth how much of that text the next prompt gives up.
"""

import sys
import zlib
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass

from proxy.backends.base import Usage
from proxy.cache.keys import HistoryKey, Outline, digest, meaning
from proxy.cache.reply_store import PromptChecksums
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


def checksum_keys(before: HistoryKey, prompting: Message, reply: Message) -> tuple[str, str]:
    """The first key survives an edit to the reply, and the second a change before it."""
    landmarks = [call.id for call in reply.calls] or [meaning(prompting, {}), meaning(reply, {})]
    return "trail:" + digest(before.said, before.ids), "trail:" + digest(*landmarks)


def take_checksums(
    conversation: Conversation, outline: Outline, end: HistoryKey, text: str
) -> PromptChecksums:
    data = _encoded(text)
    checks = tuple([check for _, check in _checks(data, len(data))])
    return PromptChecksums(
        outline.system, _tools(conversation, outline), end.said, len(data), checks
    )


def find_break(
    conversation: Conversation,
    outline: Outline,
    checksums: PromptChecksums,
    prompt: str,
    *,
    edited: bool,
) -> Break | None:
    """`edited` says that the client has changed some reasoning, which `outline` does not show."""
    data = _encoded(prompt)
    shared = 0
    for (size, check), expected in zip(
        _checks(data, checksums.size), checksums.checks, strict=False
    ):
        if check != expected:
            break
        shared = size
    last = outline.replies[-1]
    new = sum(len(_encoded(message.text)) for message in conversation.messages[last.span.stop :])
    old = len(data) - new
    again = min(checksums.size, old) - shared
    if again <= 0:
        return None
    cause: RereadCause = "template"
    if checksums.system != outline.system:
        cause = "system"
    elif checksums.tools != _tools(conversation, outline):
        cause = "tools"
    elif edited or checksums.said != last.after.said:
        cause = "history"
    return Break(len(data), old, again, cause)


def _tools(conversation: Conversation, outline: Outline) -> str:
    """`tool_choice` can take tools out of the prompt."""
    names = [tool.name for tool in listed_tools(conversation) if not tool.deferred]
    return digest(outline.tools, *names)


def _encoded(text: str) -> bytes:
    return text.encode(errors="replace")


def _distances() -> Iterator[int]:
    """From the end of a text, in bytes."""
    distance = 0
    while distance < sys.maxsize:
        yield distance
        distance += max(_FINEST, distance // 8)


_DISTANCES = tuple(_distances())


def _checks(data: bytes, size: int) -> Iterator[tuple[int, int]]:
    """Each checkpoint of a text of `size` bytes, with the checksum of `data` up to there."""
    distances = _DISTANCES[: bisect_left(_DISTANCES, size)]
    view = memoryview(data)
    start = check = 0
    for distance in reversed(distances):
        end = size - distance
        check = zlib.crc32(view[start:end], check)
        start = end
        yield end, check
