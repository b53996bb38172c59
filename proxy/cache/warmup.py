"""A text that the server is to read while nobody waits, and the slices in which it is sent.

llama-server does not give up a batch that it has begun, so short slices keep it free for turns.
"""

import logging
import math
import re
import time
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from itertools import islice

from parsers.markup import MARKER
from proxy.cache.checkpoints import Reading, UserMessages
from proxy.cache.replay import Replayed, Replayer, whole_reply
from proxy.cache.slot_cache import SlotCache
from proxy.cache.splicing import SENTINEL
from proxy.conversation import Conversation, Media, Message
from proxy.models.registry import Target
from proxy.observe.trace import Trace
from proxy.prompt.builder import Prompt, shared_size
from proxy.turn.job import FinishedReply

log = logging.getLogger("callwright")

SLICE_SECONDS = 0.4
_FIRST_SIZE = 12
_SMALLEST = 4
_HOPELESS_SECONDS = 3.0
# Where each slice uses up two of a slot's checkpoints, slices are few and long.
_LONG_SLICE_SECONDS = 2.0
_LEAST_REWIND = 8000  # characters; or as many as there are to warm
_CHECKPOINTS_FOR_A_SLICE = 6  # its own two, and two for each of two later steps
# About a token each, in any script. A slice ends with one, so it never ends inside a marker.
_UNIT = re.compile(rf"\s{{0,8}}(?:{MARKER.pattern}|[A-Za-z]{{1,8}}|\S)|\s{{1,8}}")

_NEXT_MESSAGE = SENTINEL[::-1]
# llama-server looks for a prompt among those that it has put aside if no slot shares a tenth of it,
# and fetches one that shares a quarter. It counts tokens and we characters, so these have a margin.
_SHARE_THAT_PICKS_A_SLOT = 0.08
_SHARE_THAT_FETCHES = 0.3
# To read less ahead saves nobody a wait, and may take the cache from a longer conversation.
_FEWEST_CHARACTERS = 200
# How long a side request may be, such as one for a title, for warming to risk its place.
_SIDE_REQUEST = 600
_SIDE_REQUEST_PUT_ASIDE = 4000


@dataclass
class Slicer:
    """Starts small, since nothing is known of the server's speed, and at most doubles."""

    text: str
    read: int  # characters that the server has
    size: int = _FIRST_SIZE
    behind: int = 0  # characters before `read` that it has to read again, from a checkpoint
    is_fixed: bool = False
    hopeless: bool = False  # the smallest slice is too slow, as on a server with no cache

    @classmethod
    def in_parts(cls, text: str, read: int, parts: int, behind: int = 0) -> "Slicer":
        units = sum(1 for _ in _UNIT.finditer(text, read))
        return cls(text, read, units // parts + 1, behind, is_fixed=True)

    @property
    def finished(self) -> bool:
        return self.hopeless or self.read >= len(self.text)

    def next_end(self) -> int:
        ends = [unit.end() for unit in islice(_UNIT.finditer(self.text, self.read), self.size)]
        return ends[-1] if len(ends) == self.size else len(self.text)

    def advance(self, end: int, seconds: float) -> None:
        self.read, self.behind = end, 0
        if self.is_fixed:
            return
        self.hopeless = self.size == _SMALLEST and seconds > _HOPELESS_SECONDS
        growth = SLICE_SECONDS / max(seconds, SLICE_SECONDS / 2)
        self.size = max(_SMALLEST, round(self.size * growth))


class Warmup(ABC):
    def __init__(self, target: Target, held: str, size: int, cache: SlotCache | None) -> None:
        self.target = target
        self.began = time.time()
        self.size = size  # characters that it keeps in memory
        self.held = held  # the last that the server read for it
        self._cache = cache
        self._displaced_by: str | None = None  # what the server has read since
        self._slicer: Slicer | None = None

    @property
    def is_planned(self) -> bool:
        return self._slicer is not None

    @property
    def finished(self) -> bool:
        return self._slicer is not None and self._slicer.finished

    @property
    def long_slice_seconds(self) -> float:
        """How long the next slice is likely to take, if it is one of a few long ones."""
        slicer = self._slicer
        if not (self._cache and slicer and slicer.is_fixed):
            return 0.0
        return self._cache.seconds_to_read(slicer.behind + slicer.next_end() - slicer.read)

    def is_continued_by(self, turn: Replayed) -> bool:
        return False

    def shares_a_slot_with(self, prompt: str) -> bool:
        return shared_size(prompt, self.held) >= len(prompt) * _SHARE_THAT_PICKS_A_SLOT

    def survives(self, turn: Replayed) -> bool:
        """Takes in a later turn, and says whether warming can go on without evicting its prompt."""
        if turn.target.model != self.target.model:
            return True
        prompt = turn.prompt.text
        self.displace(prompt)
        is_side_request = not (turn.outline.replies or turn.conversation.tools or turn.prompt.media)
        if is_side_request and len(prompt) <= _SIDE_REQUEST:
            return True
        if not self._keeps_prompts or self.shares_a_slot_with(prompt):
            return False
        # With one slot, the prompt is kept only if the server has room to put it aside.
        has_one_slot = self._cache and self._cache.has_one_slot
        return not has_one_slot or (is_side_request and len(prompt) <= _SIDE_REQUEST_PUT_ASIDE)

    def displace(self, prompt: str) -> None:
        self._displaced_by, self._slicer = prompt, None

    @abstractmethod
    async def plan(self) -> None:
        """Makes the slicer."""

    async def read_slice(self) -> None:
        assert self._slicer is not None
        slicer = self._slicer
        end = slicer.next_end()
        self.held, self._displaced_by = slicer.text[:end], None
        started = time.monotonic()
        await self._read(self.held)
        slicer.advance(end, time.monotonic() - started)
        if slicer.read == len(slicer.text):
            await self._report(slicer.text)

    @abstractmethod
    async def _read(self, text: str) -> None: ...

    @abstractmethod
    async def _report(self, text: str) -> None:
        """The server has read all of `text`."""

    @property
    def _keeps_prompts(self) -> bool:
        return self.target.profile.abilities.keeps_prompts


class NextTurnWarmup(Warmup):
    """After a final answer: what the prompt of the next user turn will begin with."""

    def __init__(
        self,
        replayer: Replayer,
        turn: Replayed,
        reply: FinishedReply,
        trace: Trace,
        cache: SlotCache | None,
        reading: Reading | None,
    ) -> None:
        self._own_text = turn.prompt.text + (reply.raw or "")
        size = len(turn.prompt.text) + sum(len(item.data) for item in turn.prompt.media)
        super().__init__(turn.target, self._own_text, size, cache)
        self._replayer = replayer
        self._turn = turn
        self._reply = whole_reply(turn.conversation, reply.message)
        self._trace = trace
        self._reading = reading
        self._media: tuple[Media, ...] = ()
        self._is_whole = False  # no picture stands in the way
        self._rewind = 0
        self._slices = 0

    def is_continued_by(self, turn: Replayed) -> bool:
        """Or asked again."""
        outline = turn.outline
        places = [outline.end, *(reply.before for reply in outline.replies[-1:])]
        return any(place.said == self._turn.outline.end.said for place in places)

    async def plan(self) -> None:
        """Renders the next turn. If the template rewrites nothing, that is all there is to do."""
        prompt = (await self._replayer.render(self.target, self._next_turn())).prompt
        end = max(prompt.text.find(_NEXT_MESSAGE), 0)
        read = self._known_of(prompt.text) if self._is_worth_reading(prompt.text[:end]) else end
        marker = self.target.profile.abilities.media_marker
        reach, self._media = without_new_media(prompt, marker, read, end)
        self._is_whole = reach == end
        self._rewind = max(reach - read, _LEAST_REWIND)
        self._slicer = await self._sliced(prompt.text[:reach], read)

    def _next_turn(self) -> Conversation:
        conversation = self._turn.conversation
        messages = (*conversation.messages, self._reply, Message("user", (_NEXT_MESSAGE,)))
        return replace(conversation, messages=messages, prefill="", prefill_reasoning="")

    def _is_worth_reading(self, text: str) -> bool:
        unchanged = shared_size(text, self._own_text)
        return unchanged < len(self._own_text) and len(text) - unchanged >= _FEWEST_CHARACTERS

    def _known_of(self, text: str) -> int:
        """How much of `text` the server has. A slice is short only if it begins right there."""
        shared = shared_size(text, self.held)
        is_fetched = self._keeps_prompts and shared >= len(self.held) * _SHARE_THAT_FETCHES
        if self._displaced_by is None or is_fetched:
            return shared
        return shared_size(text, self._displaced_by)

    async def _sliced(self, text: str, read: int) -> Slicer:
        cache = self._cache
        if read >= len(text) or not (cache and cache.is_in_use and cache.has_checkpoints):
            return Slicer(text, read)
        resumption = await cache.resumption(self.target, Prompt(text, media=self._media))
        wanted = math.ceil(cache.seconds_to_read(len(text) - read) / _LONG_SLICE_SECONDS)
        affordable = resumption.spare_checkpoints // _CHECKPOINTS_FOR_A_SLICE
        parts = max(min(wanted, affordable), 1)
        return Slicer.in_parts(text, read, parts, max(read - resumption.size, 0))

    async def _read(self, text: str) -> None:
        self._slices += 1
        if self._cache and self._reading and self._cache.is_in_use:
            users = self._reading.users
            users = UserMessages(min(users.head, len(text)), (), users.last, False)
            prompt = Prompt(text, media=self._media)
            reading = replace(self._reading, prompt=prompt, users=users, may_load=False)
            await self._cache.read_ahead(replace(reading, has_replies=True, rewind=self._rewind))
            return
        request = replace(self.target.completion(text, self._media), may_load=False)
        await self.target.read(request, self._turn.conversation)

    async def _report(self, text: str) -> None:
        if self._is_whole:
            await self._replayer.remember_warmed(self._turn, self._reply, text)
        slices = f"{self._slices} slice" + "s" * (self._slices > 1)
        self._trace.note("warmed", f"the server read ahead for the next user turn, in {slices}")


class HeadWarmup(Warmup):
    """After a restart: the tools and the system prompt of an agent."""

    def __init__(self, cache: SlotCache, reading: Reading) -> None:
        super().__init__(reading.target, reading.prompt.text, len(reading.prompt.text), cache)
        self.began = cache.process_began  # so that any later turn of another worker ends it
        self._slot_cache = cache
        self._reading = reading

    async def plan(self) -> None:
        """With checkpoints, it is cut only at its branch points."""
        text = self._reading.prompt.text
        if self._slot_cache.has_checkpoints:
            self._slicer = Slicer.in_parts(text, 0, 1)
        else:
            self._slicer = Slicer(text, 0)

    async def _read(self, text: str) -> None:
        users = UserMessages(len(text), (), 0, False)
        await self._slot_cache.read_ahead(replace(self._reading, prompt=Prompt(text), users=users))

    async def _report(self, text: str) -> None:
        fields = {"model": self.target.model, "characters": len(text)}
        log.info("read a head again after a restart", extra={"fields": fields})


def without_new_media(
    prompt: Prompt, marker: str, read: int, end: int
) -> tuple[int, tuple[Media, ...]]:
    """How far `prompt` can be read ahead, and the media up to there.

    A server reads a picture in one go, which no slice has time for. So warming stops before the
    first one that it does not have already. With no marker of the server's, their places are not
    known, and nothing is read ahead.
    """
    if prompt.media and not marker:
        return read, ()
    at = 0
    for index in range(len(prompt.media)):
        spelled = marker.replace("{index}", str(index))
        start = prompt.text.index(spelled, at)
        at = start + len(spelled)
        if at > read:
            return min(start, end), prompt.media[:index]
    return end, prompt.media
