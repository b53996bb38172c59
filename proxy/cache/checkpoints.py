"""Where in a prompt the server is to make checkpoints.

The server's own chat route makes them at user messages, so we do. Beyond that, we make them where
this prompt and earlier ones have parted, such as before the line with an agent's folder.
"""

import asyncio
import re
from dataclasses import dataclass
from itertools import takewhile
from weakref import WeakKeyDictionary

from proxy.backends.slots import USUAL_EARLY_CHECKPOINT
from proxy.cache.ledger import TAIL, Resumption
from proxy.cache.splicing import SENTINEL
from proxy.conversation import Conversation, Message
from proxy.errors import RequestError
from proxy.prompt.builder import Prompt, PromptBuilder

# All in characters.
NEAR = 64  # to read this much again is not worth a checkpoint
SHORTEST_PREFIX = 192
_FAR = 32_000  # a long history gets a checkpoint at a user message this often
_LINE = 48  # a prefix ends before a line that begins this near to the parting
_CLUE = 48  # of a message's text, to find it by
_ROOM_FOR_MEDIA = 256  # between a message's header and its text
_MOST_BRANCH_POINTS = 6
# Of a head. The server gives a prompt no slot for less, and keeps only a slot's first for long.
_LEAST_SHARE = 0.1

_headers: WeakKeyDictionary[PromptBuilder, str] = WeakKeyDictionary()


@dataclass(frozen=True)
class UserMessages:
    """Where they begin in a prompt, each after its header."""

    head: int  # the size of all before the user's first word
    starts: tuple[int, ...]  # on some templates, tool results have the same header
    last: int  # 0 if it was not found
    is_unanswered: bool  # the last one


async def find_user_messages(
    builder: PromptBuilder, conversation: Conversation, prompt: Prompt
) -> UserMessages:
    if builder not in _headers:
        _headers[builder] = await asyncio.to_thread(_probe_header, builder)
    header, text = _headers[builder], prompt.text
    starts = tuple(found.end() for found in re.finditer(re.escape(header), text)) if header else ()
    messages = conversation.messages
    first = next((each for each in messages if not each.is_instruction), None)
    last, is_unanswered = _last_user_turn(messages)
    if first is None or last is None:
        return UserMessages(0, (), 0, False)
    start = starts[0] if starts and first.role == "user" else 0
    head = _head_size(prompt, first, start, builder.abilities.media_marker)
    return UserMessages(head, starts, _start_of(last, text, starts), is_unanswered)


def _probe_header(builder: PromptBuilder) -> str:
    """The least that stands before user messages alone. With its marker, no client can spell it."""
    asked = Message("user", (SENTINEL,))
    try:
        text = builder.build(Conversation((asked, Message("assistant", ("Yes.",)), asked))).text
    except RequestError:
        return ""
    before = text.rpartition(SENTINEL)[0]
    endings = [before[marker.start() :] for marker in builder.markers.finditer(before)]
    return next((ending for ending in reversed(endings) if text.count(ending) == 2), "")


def _last_user_turn(messages: tuple[Message, ...]) -> tuple[Message | None, bool]:
    """The first of the user's latest messages, and whether no reply follows them."""
    backwards = messages[::-1]
    after = list(takewhile(lambda message: message.role != "user", backwards))
    run = list(takewhile(lambda message: message.role == "user", backwards[len(after) :]))
    return run[-1] if run else None, all(message.role != "assistant" for message in after)


def _clue(message: Message) -> str:
    return next((text.strip()[:_CLUE] for text in message.texts if text.strip()), "")


def _head_size(prompt: Prompt, first: Message, start: int, media_marker: str) -> int:
    """Some templates put the system prompt or the tools into the first user message."""
    clue = _clue(first)
    found = (prompt.text.find(clue, start), prompt.text.find(clue), start)
    size = next(at for at in found if at >= 0)
    if prompt.media:
        return min(size, prompt.text.find(media_marker))
    return size


def _start_of(message: Message, text: str, starts: tuple[int, ...]) -> int:
    clue = _clue(message)
    for start in reversed(starts):
        if clue in text[start : start + _ROOM_FOR_MEDIA + _CLUE]:
            return start
    return 0


def before_parting(text: str, parting: int, markers: re.Pattern[str]) -> int:
    """Where a prefix ends, for prompts that parted here and next time may part a little earlier."""
    line = text.rfind("\n", max(parting - _LINE, 0), parting) + 1
    size = line or max(parting - TAIL, 0)
    for marker in markers.finditer(text, max(size - NEAR, 0), size + NEAR):
        if marker.start() < size < marker.end():
            return marker.start()
    return size


def wanted_checkpoints(users: UserMessages, branch_points: list[int]) -> list[int]:
    """As sizes of prefixes."""
    worthwhile = [size for size in branch_points if size >= users.head * _LEAST_SHARE]
    far_apart = _spaced(list(users.starts), 0, _FAR)
    return sorted({*best_branch_points(worthwhile), users.head, *far_apart, users.last})


def best_branch_points(sizes: list[int]) -> list[int]:
    """The first serve most prompts, and the last save most."""
    spaced, half = _spaced(sorted(sizes), 0, NEAR), _MOST_BRANCH_POINTS // 2
    return sorted({*spaced[:half], *spaced[-half:]})


def prefixes_to_send(wanted: list[int], text: str, resumption: Resumption) -> list[int]:
    """Those of `wanted` that the server has yet to read, and that would get no checkpoint."""
    covered = resumption.checkpoints[-1].size + TAIL if resumption.checkpoints else 0
    if _is_short(text[resumption.size :]):  # the server makes one where it begins
        covered = max(covered, resumption.size)
    ahead = [size for size in wanted if max(resumption.size, SHORTEST_PREFIX) <= size < len(text)]
    return _spaced(ahead, covered, NEAR)


def prefix_to_renew(resumption: Resumption) -> int | None:
    """The checkpoint that a new conversation begins at, which the server may have dropped.

    If it is there, asking for it again costs four tokens.
    """
    placed = [each.size + TAIL for each in resumption.checkpoints if each.is_placed]
    if placed and placed[-1] >= max(resumption.size - TAIL, resumption.shared - 2 * NEAR):
        return placed[-1]
    return None


def _is_short(text: str) -> bool:
    return len(text) < USUAL_EARLY_CHECKPOINT and len(text.encode()) < USUAL_EARLY_CHECKPOINT


def _spaced(sizes: list[int], start: int, gap: int) -> list[int]:
    spaced = [start]
    for size in sizes:
        if size > spaced[-1] + gap:
            spaced.append(size)
    return spaced[1:]
