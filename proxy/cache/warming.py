"""Runs warm-ups on one backend, in the time that turns leave free.

A turn waits for the slice that is being read, and no other begins until the backend is idle again.
It waits here and not at the server, because llama-server would give it another slot, where none of
its conversation is cached.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from proxy.backends.server import Server
from proxy.cache.presence import Presence, State
from proxy.cache.replay import Replayed
from proxy.cache.warmup import Warmup
from proxy.errors import CallwrightError
from proxy.store.base import StoreError

log = logging.getLogger("callwright")

_SETTLE_SECONDS = 0.2  # a client's own follow-up, such as a request for a title, comes at once
_POLL_SECONDS = 0.05
# How long a slice may take before a turn gives up on it. Its own conversation needs what it reads.
_PATIENCE_SECONDS = 0.8
_OWN_PATIENCE_SECONDS = 3.0
_STALE_SECONDS = 900
_MOST_WARMUPS = 4
_MOST_CHARACTERS = 4 << 20  # of all warm-ups, which no longer count among the bytes in flight


class Warmer:
    def __init__(self, server: Server, presence: Presence | None) -> None:
        self._server = server
        self._presence = presence
        self._state = State()
        self._warmups: list[Warmup] = []  # the last goes first
        self._idle_since = 0.0
        self._worker: asyncio.Task[None] | None = None
        self._slice: tuple[Warmup, asyncio.Task[None]] | None = None

    @asynccontextmanager
    async def giving_way(self, turn: Replayed) -> AsyncIterator[None]:
        """Around a turn. A conversation that has gone on needs its warm-up no more."""
        outline = turn.outline
        places = [outline.end.said, *(reply.before.said for reply in outline.replies[-1:])]
        state = self._state
        state.turns += 1
        state.last_turn = time.time()
        self._keep(lambda warmup: warmup.place not in places and warmup.survives(turn.prompt.text))
        try:
            await self._await_slice(places)
            await self._await_slices_elsewhere()
            yield
        finally:
            state.turns -= 1
            state.last_turn = time.time()
            self._idle_since = time.monotonic()
            if self._warmups or self._presence:
                self._start_working()

    def add(self, warmup: Warmup) -> None:
        if warmup.size > _MOST_CHARACTERS:
            return
        self._warmups = [*self._warmups, warmup][-_MOST_WARMUPS:]
        while sum(kept.size for kept in self._warmups) > _MOST_CHARACTERS:
            del self._warmups[0]

    def after_calls(self) -> None:
        """That conversation goes on at once, so a server with room for one prompt keeps it."""
        self._keep(lambda warmup: warmup.keeps_prompts)

    async def close(self) -> None:
        self._warmups.clear()
        if self._slice:
            self._slice[1].cancel()
        if self._worker:
            self._worker.cancel()
            await asyncio.wait([self._worker])

    def _keep(self, wanted: Callable[[Warmup], bool]) -> None:
        self._warmups = [warmup for warmup in self._warmups if wanted(warmup)]

    async def _await_slice(self, places: list[str]) -> None:
        if self._slice is None:
            return
        warmup, task = self._slice
        patience = _OWN_PATIENCE_SECONDS if warmup.place in places else _PATIENCE_SECONDS
        await asyncio.wait([task], timeout=self._state.slice_began + patience - time.time())
        task.cancel()

    async def _await_slices_elsewhere(self) -> None:
        if not self._presence:
            return
        await self._presence.tell(self._state)
        with suppress(StoreError):
            while any(
                time.time() < other.slice_began + _OWN_PATIENCE_SECONDS
                for other in await self._presence.others()
            ):
                await asyncio.sleep(_POLL_SECONDS)

    def _start_working(self) -> None:
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())

    async def _work(self) -> None:
        told = None
        while self._warmups or told != self._idle_since:
            if told != self._idle_since:
                told = self._idle_since
                await self._tell()
            self._keep(lambda warmup: time.time() - warmup.began < _STALE_SECONDS)
            if self._warmups and self._is_idle():
                await self._advance(self._warmups[-1])
            elif self._warmups:
                await asyncio.sleep(_POLL_SECONDS)

    def _is_idle(self) -> bool:
        if self._state.turns or self._server.active:
            return False
        return time.monotonic() - self._idle_since >= _SETTLE_SECONDS

    async def _advance(self, warmup: Warmup) -> None:
        """One step of a warm-up. Whatever goes wrong only ends that warm-up."""
        try:
            if warmup.is_planned:
                await self._read_slice(warmup)
            else:
                await warmup.plan()
            if not warmup.finished:
                return
        except CallwrightError as error:
            log.info("warming was given up: %s", error.code)
        except Exception:
            log.exception("warming failed")
        self._keep(lambda other: other is not warmup)

    async def _read_slice(self, warmup: Warmup) -> None:
        self._state.slice_began = time.time()
        try:
            is_free = await self._is_free_elsewhere(warmup)
            if is_free and self._is_idle() and warmup.is_planned and warmup in self._warmups:
                await self._run_slice(warmup)
        finally:
            self._state.slice_began = 0.0
            await self._tell()
        if not is_free:
            await asyncio.sleep(_SETTLE_SECONDS)

    async def _run_slice(self, warmup: Warmup) -> None:
        if not warmup.keeps_prompts:  # the server has room for one
            self._warmups = [warmup]
        self._keep(lambda other: other is warmup or other.survives(warmup.held))
        task = asyncio.create_task(warmup.read_slice())
        self._slice = warmup, task
        await asyncio.wait([task])
        self._slice = None
        if task.cancelled():  # a turn could wait no longer
            self._keep(lambda other: other is not warmup)
        else:
            task.result()

    async def _is_free_elsewhere(self, warmup: Warmup) -> bool:
        if not self._presence:
            return True
        await self._tell()
        others = await self._presence.others()
        # We have not seen another process's prompt, so there is no telling what the server kept.
        if any(other.last_turn > warmup.began for other in others):
            self._keep(lambda other: other is not warmup)
            return False
        return not any(other.turns for other in others)

    async def _tell(self) -> None:
        if self._presence:
            await self._presence.tell(self._state)
