"""Where in a prompt the server is to make checkpoints, and which prefix is saved.

The server's own chat route makes them at user messages, so we do. Beyond that, we make them where
this prompt and earlier ones have parted, such as before the line with an agent's folder.
"""

import asyncio
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any
from weakref import WeakKeyDictionary

from proxy.backends.base import Completion
from proxy.backends.slots import USUAL_EARLY_CHECKPOINT, Slots
from proxy.cache.head_files import SHORTEST_HEAD, is_saved
from proxy.cache.keys import digest
from proxy.cache.ledger import NEAR, TAIL, HeldPrompt, Ledger, PrefixChecksums, Resumption
from proxy.cache.splicing import SENTINEL
from proxy.conversation import Conversation, Message
from proxy.errors import RequestError
from proxy.models.registry import Target
from proxy.prompt.builder import Prompt, PromptBuilder

# All in characters.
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


def _before_parting(text: str, parting: int, markers: re.Pattern[str]) -> int:
    """Where a prefix ends, for prompts that parted here and next time may part a little earlier."""
    line = text.rfind("\n", max(parting - _LINE, 0), parting) + 1
    size = line or max(parting - TAIL, 0)
    for marker in markers.finditer(text, max(size - NEAR, 0), size + NEAR):
        if marker.start() < size < marker.end():
            return marker.start()
    return size


def _wanted_checkpoints(users: UserMessages, branch_points: list[int]) -> list[int]:
    """As sizes of prefixes."""
    worthwhile = [size for size in branch_points if size >= users.head * _LEAST_SHARE]
    far_apart = _spaced(list(users.starts), 0, _FAR)
    return sorted({*_best_branch_points(worthwhile), users.head, *far_apart, users.last})


def _best_branch_points(sizes: list[int]) -> list[int]:
    """The first serve most prompts, and the last save most."""
    spaced, half = _spaced(sorted(sizes), 0, NEAR), _MOST_BRANCH_POINTS // 2
    return sorted({*spaced[:half], *spaced[-half:]})


def _prefixes_to_send(wanted: list[int], text: str, resumption: Resumption) -> list[int]:
    """Those of `wanted` that the server has yet to read, and that would get no checkpoint."""
    covered = resumption.checkpoints[-1].size + TAIL if resumption.checkpoints else 0
    if _is_short(text[resumption.size :]):  # the server makes one where it begins
        covered = max(covered, resumption.size)
    ahead = [size for size in wanted if max(resumption.size, SHORTEST_PREFIX) <= size < len(text)]
    return _spaced(ahead, covered, NEAR)


def _prefix_to_renew(resumption: Resumption) -> int | None:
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


@dataclass(frozen=True)
class Reading:
    """A prompt that the server is to read, and whose it is."""

    target: Target
    slots: Slots
    prompt: Prompt
    options: Mapping[str, Any]
    opening: str  # names the conversation
    users: UserMessages
    has_replies: bool = False
    is_unbroken: bool = False  # for all we know, the client has only added to its last request
    rewind: int = 0  # characters that warming may have read twice, to get lost checkpoints back
    may_load: bool = True
    may_save: bool = True  # to a file
    may_share: bool = True  # its checksums, through the store

    @property
    def salt(self) -> str:
        salt = self.options.get("cache_salt")
        return "" if salt is None else digest(repr(salt))

    def request(self, size: int) -> Completion:
        text, media = self.prompt.text[:size], self.prompt.media
        if media:
            media = media[: text.count(self.target.profile.abilities.media_marker)]
        request = self.target.completion(text, media)
        return replace(request, options=self.options, may_load=self.may_load)


@dataclass(frozen=True)
class PrefixPlan:
    sizes: list[int]
    begins_anew: bool = False  # the slot has no checkpoint yet
    head: int = 0  # the size of the one to save


class PrefixPlanner:
    def __init__(
        self, reading: Reading, sums: PrefixChecksums, ledger: Ledger, *, anywhere: bool
    ) -> None:
        """`anywhere` says that the model needs no checkpoint to resume."""
        self.resumption = ledger.resumption(sums, anywhere=anywhere)
        self._reading = reading
        self._sums = sums
        self._ledger = ledger
        self._anywhere = anywhere

    @property
    def may_be_held(self) -> bool:
        """Whether the server may have this conversation up to its last reply, unknown to us."""
        ledger = self._ledger
        if not self._reading.is_unbroken:
            return False
        if ledger.holds(self._reading.opening):
            return True
        return not (ledger.is_complete or ledger.overwrites(self.resumption, self._sums))

    def plan(self, *, may_save: bool) -> PrefixPlan:
        if self._reading.rewind:
            return PrefixPlan(self._lost_checkpoints())
        if self.may_be_held:
            return PrefixPlan(self._after_the_last_reply())
        partings = self._partings()
        sizes = [] if self._anywhere else self._checkpoints([size for size, _ in partings])
        head = self._head_to_save(partings) if may_save else 0
        if head:
            head = next((size for size in sizes if head - NEAR <= size <= head), head)
            sizes = sorted({*sizes, head})
        return PrefixPlan(sizes, not self.resumption.checkpoints, head)

    @property
    def _goes_on(self) -> bool:
        """Whether the server resumes an earlier prompt of this conversation."""
        held, reading = self.resumption.held, self._reading
        return reading.has_replies and held is not None and held.opening == reading.opening

    def _lost_checkpoints(self) -> list[int]:
        """Those that the server has thinned out, and passes on its way from an earlier one."""
        if self._anywhere or not self._goes_on:
            return []
        opening = self._reading.opening
        return self._checkpoints([at for at, held in self._partings() if held.is_another(opening)])

    def _after_the_last_reply(self) -> list[int]:
        users = self._reading.users
        if self._anywhere or not users.is_unanswered:
            return []
        later = [size for size, _ in self._partings() if 0 < users.last < size]
        wanted = [users.last, *_best_branch_points(later)]
        return _prefixes_to_send(wanted, self._sums.text, self.resumption)

    def _partings(self) -> list[tuple[int, HeldPrompt]]:
        """The prefix that this prompt has in common with each earlier one."""
        reading = self._reading
        text, markers = reading.prompt.text, reading.target.profile.builder.markers
        partings = []
        for size, held in self._ledger.partings(self._sums, reading.salt):
            if size != reading.users.head:
                size = _before_parting(text, size, markers)
            partings.append((size, held))
        return partings

    def _checkpoints(self, branch_points: list[int]) -> list[int]:
        reading, text = self._reading, self._sums.text
        wanted = _wanted_checkpoints(reading.users, branch_points)
        if self._goes_on:
            # A long window, or more `--ctx-checkpoints`, may let it resume later than we think.
            earliest = self.resumption.shared - reading.rewind - 2 * NEAR
            wanted = [size for size in wanted if size >= earliest]
        sizes = _prefixes_to_send(wanted, text, self.resumption)
        renewed = _prefix_to_renew(self.resumption)
        if renewed and renewed < len(text) and not reading.has_replies:
            return sorted({renewed, *sizes})
        return sizes

    def _head_to_save(self, partings: list[tuple[int, HeldPrompt]]) -> int:
        """How much of its head the prompt shares with another conversation, if that is unsaved."""
        reading = self._reading
        others = [size for size, held in partings if held.is_another(reading.opening)]
        size = min(max(others, default=0), reading.users.head)
        if size < SHORTEST_HEAD:
            return 0
        if is_saved(self._ledger, self._sums, reading.salt, size, anywhere=self._anywhere):
            return 0
        # The slot has to go back to the head, which is worth it only for one that is much used.
        is_free = self.resumption.size <= size + 2 * NEAR
        is_common = sum(other >= size for other in others) > 1 and not reading.has_replies
        return size if is_free or is_common else 0
