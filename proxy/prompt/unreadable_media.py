"""Keeps a picture or sound that the server cannot decode from ending a conversation for good.

llama-server reads no WebP, and no server reads a file that was cut short. None says which of a
prompt's files is at fault, and Ollama's runner just dies. So after a failure each file is sent
alone, newest first, and the one that fails becomes a note. A passing fault of the server looks the
same, so the file is soon tried again, and then ever more seldom.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from time import monotonic

from cachetools import LRUCache, TTLCache

from proxy.backends.base import Backend
from proxy.conversation import Conversation, Media, Message, Part, to_be_answered
from proxy.errors import (
    BackendError,
    BackendTimeoutError,
    RefusedError,
    RequestError,
    UnreachableError,
)
from proxy.models.registry import Target
from proxy.prompt.rendering import render

log = logging.getLogger("callwright")

_File = tuple[Backend, str, int]

_MOST_FILES = 1024
_FIRST_PAUSE_SECONDS = 30
_LONGEST_PAUSE_SECONDS = 3600


@dataclass(frozen=True)
class _Pause:
    start: float
    seconds: float


class MediaScreen:
    def __init__(self) -> None:
        self._failed: LRUCache[_File, _Pause] = LRUCache(_MOST_FILES)
        # Spares a search for a second bad file the good ones that the first has sent.
        self._passed: TTLCache[_File, bool] = TTLCache(_MOST_FILES, _FIRST_PAUSE_SECONDS)

    def apply(self, target: Target, conversation: Conversation) -> tuple[Conversation, int]:
        """Notes stand in for failed files, but where the sender can still be told. And how many."""
        if not self._failed:
            return conversation, 0
        latest, count = to_be_answered(conversation.messages), 0

        def screened(part: Part) -> Part:
            nonlocal count
            if not (isinstance(part, Media) and self._is_paused(_file(target, part))):
                return part
            count += 1
            return f"[{part.kind} left out: the server cannot read it]"

        messages = tuple(
            each if each is latest else replace(each, parts=tuple(map(screened, each.parts)))
            for each in conversation.messages
        )
        return replace(conversation, messages=messages), count

    def clear(self, target: Target, files: Sequence[Media]) -> None:
        """The server has read these."""
        if self._failed:
            for media in files:
                self._failed.pop(_file(target, media), None)

    async def blame(
        self, target: Target, conversation: Conversation, files: Sequence[Media], error: Exception
    ) -> bool:
        """Look for the file that caused `error`, and say whether `apply` now leaves one out."""
        if not (files and _may_be_a_file(error)):
            return False
        if not await _takes(target, conversation, "Hi."):  # then the fault lies elsewhere
            return False
        for media in reversed(files):
            file = _file(target, media)
            if file in self._passed:
                continue
            if await _takes(target, conversation, media):
                self._passed[file] = True
                continue
            log.warning("the backend cannot read a file of type %s", media.media_type)
            self._pause(file)
            _refuse_if_latest(media, conversation)
            return True
        return False

    def _is_paused(self, file: _File) -> bool:
        pause = self._failed.get(file)
        return pause is not None and monotonic() < pause.start + pause.seconds

    def _pause(self, file: _File) -> None:
        if self._is_paused(file):  # several requests have met the same fault
            return
        seconds: float = _FIRST_PAUSE_SECONDS
        if last := self._failed.get(file):
            seconds = min(last.seconds * 4, _LONGEST_PAUSE_SECONDS)
        self._failed[file] = _Pause(monotonic(), seconds)


def _file(target: Target, media: Media) -> _File:
    return target.backend, target.model, hash(media.data)


def _may_be_a_file(error: Exception) -> bool:
    is_silent_or_gone = isinstance(error, BackendTimeoutError | UnreachableError)
    return isinstance(error, RefusedError | BackendError) and not is_silent_or_gone


async def _takes(target: Target, conversation: Conversation, part: Part) -> bool:
    prompt = await render(target, Conversation((Message("user", (part,)),), conversation.model))
    try:
        await target.read(target.completion(prompt.text, prompt.media), conversation)
    except (RefusedError, BackendError) as error:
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
