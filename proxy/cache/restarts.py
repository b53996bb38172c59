"""Notices that llama-server has lost what it read, and has it read the agents' heads again."""

import asyncio
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from cachetools import LRUCache

from proxy.backends.slots import Slots, slots_of
from proxy.cache.checkpoints import Reading, UserMessages
from proxy.cache.head_files import SHORTEST_HEAD
from proxy.cache.slot_cache import SlotCache
from proxy.cache.warmup import HeadWarmup
from proxy.errors import CallwrightError, NotReadyError, UnreachableError
from proxy.models.registry import Registry, Target
from proxy.prompt.builder import Prompt

log = logging.getLogger("callwright")

_POLL_SECONDS = 1.0
_WATCH_SECONDS = 86_400  # after the model's last turn
_MOST_HEADS = 3
_LONGEST_HEAD = 1 << 19  # characters


@dataclass(frozen=True)
class _KnownHead:
    name: str  # by which the client asked for the model
    reading: Reading
    used: float


class RestartWatcher:
    """For one model on one server. It keeps the latest heads in this process's memory alone."""

    def __init__(
        self, registry: Registry, cache: SlotCache, warm: Callable[[HeadWarmup], None]
    ) -> None:
        self._registry = registry
        self._cache = cache
        self._warm = warm
        self._heads: LRUCache[tuple[str, str], _KnownHead] = LRUCache(_MOST_HEADS)
        self._watcher: asyncio.Task[None] | None = None

    @property
    def has_heads(self) -> bool:
        return bool(self._heads)

    def remember(self, name: str, reading: Reading) -> None:
        size = reading.users.head
        if not SHORTEST_HEAD <= size <= _LONGEST_HEAD:
            return
        text, users = reading.prompt.text[:size], UserMessages(size, (), 0, False)
        head = replace(reading, prompt=Prompt(text), users=users, may_load=False)
        head = replace(head, has_replies=False, is_unbroken=False)
        known = _KnownHead(name, head, time.monotonic())
        # An agent's heads begin alike, and the latest stands for them all.
        self._heads[reading.salt, text[: SHORTEST_HEAD // 2]] = known
        if self._watcher is None or self._watcher.done():
            self._watcher = asyncio.create_task(self._watch())

    async def read_again(self, target: Target, slots: Slots) -> None:
        """The latest is added first, so that it is read last and stays in its slot."""
        for known in self._latest_first():
            reading = replace(known.reading, target=target, slots=slots)
            is_same = known.reading.target.profile.info.templates == target.profile.info.templates
            if is_same and not await self._cache.is_saved(reading):
                self._warm(HeadWarmup(self._cache, reading))

    async def close(self) -> None:
        if self._watcher:
            self._watcher.cancel()
            await asyncio.wait([self._watcher])

    def _latest_first(self) -> list[_KnownHead]:
        return sorted(self._heads.values(), key=lambda known: known.used, reverse=True)

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            latest = self._latest_first()[0]
            if time.monotonic() - latest.used > _WATCH_SECONDS:
                self._heads.clear()
                return
            if latest.reading.target.server.active:
                continue
            try:
                await self._look(latest)
            except CallwrightError as error:
                log.debug("the backend could not be watched: %s", error.code)
            except Exception:
                log.exception("watching the backend failed")

    async def _look(self, head: _KnownHead) -> None:
        old, slots = head.reading.target, head.reading.slots
        try:
            process = await slots.poll(old.model)
        except (UnreachableError, NotReadyError):
            process = None
        if not await self._cache.note_process(slots, process):
            return
        old.server.recheck()
        target = await self._registry.resolve_running(head.name)
        if target and target.model == old.model and (new := slots_of(target.backend)):
            await self.read_again(target, new)
