"""Reading ahead for one conversation: what the next user turn's prompt will begin with."""

import logging
import time
from dataclasses import replace

from proxy.cache.replay import Replayed, Replayer, whole_reply
from proxy.cache.slices import Slicer, without_new_media
from proxy.cache.splicing import SENTINEL
from proxy.conversation import Media, Message
from proxy.prompt.prefixes import shared_size
from proxy.turn.job import FinishedReply

log = logging.getLogger("callwright")

_NEXT_MESSAGE = SENTINEL[::-1]
# llama-server puts a text aside for a prompt that shares less than half of it, and fetches it back
# for one that shares a quarter. It counts tokens and we count characters, so these have a margin.
_SHARE_THAT_OVERWRITES = 0.4
_SHARE_THAT_FETCHES = 0.3
# To read less ahead saves nobody a wait, and may take the cache from a longer conversation.
_FEWEST_CHARACTERS = 200


class Warmup:
    def __init__(self, replayer: Replayer, turn: Replayed, reply: FinishedReply) -> None:
        self.place = turn.outline.end.said
        self.began = time.time()
        self.size = len(turn.prompt.text) + sum(len(item.data) for item in turn.prompt.media)
        self._replayer = replayer
        self._turn = turn
        self._reply = whole_reply(turn.conversation, reply.message)
        self._own_text = turn.prompt.text + (reply.raw or "")
        self.held = self._own_text  # the last that the server read for this conversation
        self._displaced_by: str | None = None  # what it has read since
        self._slicer: Slicer | None = None
        self._media: tuple[Media, ...] = ()
        self._whole = False  # no picture stands in the way
        self._slices = 0
        self._seconds = 0.0

    @property
    def is_planned(self) -> bool:
        return self._slicer is not None

    @property
    def finished(self) -> bool:
        return self._slicer is not None and self._slicer.finished

    @property
    def keeps_prompts(self) -> bool:
        return self._turn.target.profile.abilities.keeps_prompts

    async def plan(self) -> None:
        """Renders the next turn. If the template rewrites nothing, that is all there is to do."""
        target, conversation = self._turn.target, self._turn.conversation
        messages = (*conversation.messages, self._reply, Message("user", (_NEXT_MESSAGE,)))
        following = replace(conversation, messages=messages, prefill="")
        prompt = (await self._replayer.render(target, following)).prompt
        end = max(prompt.text.find(_NEXT_MESSAGE), 0)
        read = self._known_of(prompt.text) if self._is_worth_reading(prompt.text[:end]) else end
        marker = target.profile.abilities.media_marker
        reach, self._media = without_new_media(prompt, marker, read, end)
        self._whole = reach == end
        self._slicer = Slicer(prompt.text[:reach], read)

    def _is_worth_reading(self, text: str) -> bool:
        unchanged = shared_size(text, self._own_text)
        return unchanged < len(self._own_text) and len(text) - unchanged >= _FEWEST_CHARACTERS

    def _known_of(self, text: str) -> int:
        """How much of `text` the server has. A slice is short only if it begins right there."""
        shared = shared_size(text, self.held)
        is_fetched = self.keeps_prompts and shared >= len(self.held) * _SHARE_THAT_FETCHES
        if self._displaced_by is None or is_fetched:
            return shared
        return shared_size(text, self._displaced_by)

    def survives(self, prompt: str) -> bool:
        """Takes in another conversation's prompt, and says whether warming is to go on after it."""
        self._displaced_by = prompt
        self._slicer = None
        if not self.keeps_prompts:
            return True
        # Two texts that are much alike share a slot, so a slice would cost the other its end.
        shorter = min(len(prompt), len(self.held))
        return shared_size(prompt, self.held) < shorter * _SHARE_THAT_OVERWRITES

    async def read_slice(self) -> None:
        assert self._slicer is not None
        slicer, target = self._slicer, self._turn.target
        end = slicer.next_end()
        request = replace(target.completion(slicer.text[:end], self._media), may_load=False)
        self.held, self._displaced_by = request.prompt, None
        started = time.monotonic()
        await target.read(request, self._turn.conversation)
        seconds = time.monotonic() - started
        slicer.advance(end, seconds)
        self._slices += 1
        self._seconds += seconds
        if slicer.read == len(slicer.text):
            await self._report(slicer.text)

    async def _report(self, text: str) -> None:
        if self._whole:
            await self._replayer.remember_warmed(self._turn, self._reply, text)
        model, seconds = self._turn.target.model, round(self._seconds, 3)
        fields = {"model": model, "slices": self._slices, "seconds": seconds}
        log.info("warmed", extra={"fields": fields})
