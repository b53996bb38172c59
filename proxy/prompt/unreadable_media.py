"""Keeps a picture or sound that the server cannot decode from ending a conversation for good.

llama-server reads no WebP, and no server reads a file that was cut short. None says which of a
prompt's files is at fault, and Ollama's runner just dies. So after a failure each file is sent
alone, newest first. The one that fails is a note from then on.
"""

import logging
from collections.abc import Iterable
from dataclasses import replace

from proxy.backends.base import Backend
from proxy.conversation import Conversation, Media, Message, Part, to_be_answered
from proxy.errors import (
    BackendError,
    BackendTimeoutError,
    RefusedError,
    RequestError,
    UnreachableError,
)
from proxy.events import Emit, TurnEvent
from proxy.models.registry import Target
from proxy.observe.trace import Trace
from proxy.turn.job import J, Job, Prepare, Run

log = logging.getLogger("callwright")

_Key = tuple[Backend, str, int]

_MOST_VERDICTS = 1024
_FAILURES = (RefusedError, BackendError)


class MediaScreen:
    def __init__(self) -> None:
        self._readable: dict[_Key, bool] = {}

    def apply(self, conversation: Conversation, target: Target) -> Conversation:
        """Notes stand in for known failures, except where the sender can still be told."""
        if not self._readable:
            return conversation
        latest, notes = to_be_answered(conversation.messages), list(conversation.notes)

        def screened(part: Part) -> Part:
            if not isinstance(part, Media) or self._readable.get(_key(target, part), True):
                return part
            note = f"[{part.kind} left out: the server cannot read it]"
            notes.append(f"the model is shown a note: {note}")
            return note

        messages = tuple(
            each if each is latest else replace(each, parts=tuple(map(screened, each.parts)))
            for each in conversation.messages
        )
        return replace(conversation, messages=messages, notes=tuple(dict.fromkeys(notes)))

    async def run(self, job: J, trace: Trace, emit: Emit, prepare: Prepare[J], run: Run[J]) -> None:
        """Run the turn, and again after each file that the server turns out not to read."""
        has_begun = False

        async def watched(events: Iterable[TurnEvent]) -> None:
            nonlocal has_begun
            has_begun = True
            await emit(events)

        while job.prompt.media:
            try:
                await run(job, trace, watched)
                return
            except _FAILURES as error:
                if has_begun or not _may_be_a_file(error):
                    raise
                culprit = await self._culprit(job)
                if culprit is None:
                    raise
                _refuse_if_latest(culprit, job.conversation)
            job = await prepare(replace(job.conversation, notes=()), trace)
        await run(job, trace, emit)

    async def _culprit(self, job: Job) -> Media | None:
        if not await _takes(job, "Hi."):  # then the fault lies elsewhere
            return None
        for media in reversed(job.prompt.media):
            key = _key(job.target, media)
            if not self._readable.get(key):
                self._remember(key, await _takes(job, media))
            if not self._readable[key]:
                log.warning("the backend cannot read a file of type %s", media.media_type)
                return media
        return None

    def _remember(self, key: _Key, readable: bool) -> None:
        self._readable[key] = readable
        if len(self._readable) > _MOST_VERDICTS:
            del self._readable[next(iter(self._readable))]


def _key(target: Target, media: Media) -> _Key:
    return target.backend, target.model, hash(media.data)


def _may_be_a_file(error: Exception) -> bool:
    is_silent_or_gone = isinstance(error, BackendTimeoutError | UnreachableError)
    return not is_silent_or_gone


async def _takes(job: Job, part: Part) -> bool:
    target = job.target
    prompt = await job.render(Conversation((Message("user", (part,)),), job.conversation.model))
    try:
        await target.read(target.completion(prompt.text, prompt.media), job.conversation)
    except _FAILURES as error:
        if _may_be_a_file(error):
            return False
        raise
    return True


def _refuse_if_latest(media: Media, conversation: Conversation) -> None:
    latest = to_be_answered(conversation.messages)
    if latest is not None and media in latest.media:
        raise RequestError(
            f"the backend cannot read the latest user message's {media.kind} ({media.media_type}): "
            "it is damaged, or of a type that the server lacks"
        )
