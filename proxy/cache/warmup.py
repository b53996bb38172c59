"""Reading ahead for one conversation: what the next user turn's prompt will begin with."""

import logging
import time
from contextlib import aclosing
from dataclasses import replace

from proxy.cache.replayer import Replayed, Replayer, whole_reply
from proxy.cache.seams import SENTINEL
from proxy.cache.slices import Slicer, shared_size, without_new_media
from proxy.conversation import Media, Message
from proxy.turn.job import Reply

log = logging.getLogger("callwright")

_NEXT_MESSAGE = SENTINEL[::-1]
# llama-server gives a request the slot of any prompt that shares a tenth of its text.
_SHARE_THAT_TAKES_A_SLOT = 0.1


class Warmup:
    def __init__(self, replayer: Replayer, turn: Replayed, reply: Reply) -> None:
        self.place = turn.outline.end.said
        self.began = time.time()
        self.size = len(turn.prompt.text) + sum(len(item.data) for item in turn.prompt.media)
        self._replayer = replayer
        self._turn = turn
        self._reply = whole_reply(turn.conversation, reply.message)
        self._own_text = turn.prompt.text + (reply.raw or "")
        self._displaced_by: str | None = None  # what the server holds instead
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
        read = shared_size(prompt.text, self._own_text)
        if read == len(self._own_text):
            end = read
        elif self._displaced_by is not None:
            read = shared_size(prompt.text, self._displaced_by)
        marker = target.profile.abilities.media_marker
        reach, self._media = without_new_media(prompt, marker, read, end)
        self._whole = reach == end
        self._slicer = Slicer(prompt.text[:reach], read)

    def survives(self, prompt: str) -> bool:
        """Takes in another conversation's turn, and says whether warming is still safe.

        A slice is short only if the server has all that comes before it. So where the server
        holds one prompt, warming begins again from what that prompt has in common with ours.
        """
        if self.keeps_prompts:
            return shared_size(prompt, self._own_text) < len(prompt) * _SHARE_THAT_TAKES_A_SLOT
        self._displaced_by = prompt
        self._slicer = None
        return True

    async def read_slice(self) -> None:
        assert self._slicer is not None
        slicer, target = self._slicer, self._turn.target
        end = slicer.next_end()
        request = replace(
            target.completion(slicer.text[:end], self._media),
            max_tokens=1,  # some servers take 0 for no limit
            # Options choose the adapter, the cache's salt and Ollama's runner.
            options={**target.profile.sampling, **self._turn.conversation.options},
            may_load=False,
        )
        started = time.monotonic()
        async with aclosing(target.backend.complete(request)) as pieces:
            async for _ in pieces:
                pass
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
