"""Runs warm-ups on one backend, in the time that turns leave free.

A turn waits for the slice that is being read, and no other begins until the backend is idle again.
It waits here and not at the server, because llama-server would give it another slot, where none of
its conversation is cached.
"""

import asyncio
import json
import logging
import os
import socket
import time
import zlib
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

from proxy.backends.server import Server
from proxy.cache.keys import digest
from proxy.cache.replay import Replayed
from proxy.cache.warmup import Warmup
from proxy.errors import CallwrightError
from proxy.observe.trace import Trace
from proxy.store.base import Store, StoreError

log = logging.getLogger("callwright")

_SETTLE_SECONDS = 0.2  # a client's own follow-up, such as a request for a title, comes at once
_POLL_SECONDS = 0.05
# How long a slice may take before a turn gives up on it. A prompt like its own needs its slot.
_PATIENCE_SECONDS = 0.8
_OWN_PATIENCE_SECONDS = 3.0
_LONG_SLICE_PATIENCE = 3  # times as long as it is expected to take
_NOTICEABLE_SECONDS = 0.01
_STALE_SECONDS = 900
_PRESENCE_KEYS = 32
_MOST_WARMUPS = 4
_MOST_CHARACTERS = 4 << 20  # of all warm-ups, which no longer count among the bytes in flight


@dataclass
class WorkerState:
    turns: int = 0  # that are running
    last_turn: float = 0.0  # when one last began or ended, by the wall clock
    slice_deadline: float = 0.0  # until when the slice that is being read is worth waiting for


def _own_number() -> int:
    """A host's workers have numbers in a row, and so keys of their own."""
    return zlib.crc32(socket.gethostname().encode()) + os.getpid()


class Presence:
    """What the other workers and replicas are doing on one backend, as they tell by the store.

    Each has one of a fixed number of keys, so that all can be read in one round trip. A process
    writes its own state and then reads the others', so of two that start together, one sees the
    other.
    """

    def __init__(self, store: Store, backend: str) -> None:
        self._store = store
        self._keys = [f"worker:2:{digest(backend)}:{index}" for index in range(_PRESENCE_KEYS)]
        self._own = self._keys.pop(_own_number() % _PRESENCE_KEYS)

    async def tell(self, state: WorkerState) -> None:
        with suppress(StoreError):
            await self._store.put({self._own: json.dumps(vars(state)).encode()})

    async def others(self) -> list[WorkerState]:
        """Raises `StoreError` if there is no telling. One that dies leaves its state behind."""
        values = await self._store.get(self._keys)
        states = [WorkerState(**json.loads(value)) for value in values if value]
        fresh = time.time() - _STALE_SECONDS
        return [state for state in states if max(state.last_turn, state.slice_deadline) > fresh]


class Warmer:
    def __init__(self, server: Server, presence: Presence | None) -> None:
        self._server = server
        self._presence = presence
        self._state = WorkerState()
        self._warmups: list[Warmup] = []  # the last goes first
        self._idle_since = 0.0
        self._worker: asyncio.Task[None] | None = None
        self._slice: tuple[Warmup, asyncio.Task[None]] | None = None
        self._slice_began = 0.0

    @asynccontextmanager
    async def giving_way(self, turn: Replayed, trace: Trace) -> AsyncIterator[None]:
        """Around a turn. A conversation that has gone on needs its warm-up no more."""
        state = self._state
        state.turns += 1
        state.last_turn = came = time.time()
        self._keep(lambda warmup: not warmup.is_continued_by(turn) and warmup.survives(turn))
        try:
            await self._await_slice(turn)
            await self._await_slices_elsewhere()
            if (waited := time.time() - came) > _NOTICEABLE_SECONDS:
                trace.note("waited", "the turn gave warming time to end its slice", waited)
            yield
        finally:
            # Another turn may have ended meanwhile, and left a warm-up.
            self._keep(lambda warmup: warmup.survives(turn))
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
        self._start_working()

    async def close(self) -> None:
        self._warmups.clear()
        if self._slice:
            self._slice[1].cancel()
        if self._worker:
            self._worker.cancel()
            await asyncio.wait([self._worker])

    def _keep(self, wanted: Callable[[Warmup], bool]) -> None:
        self._warmups = [warmup for warmup in self._warmups if wanted(warmup)]

    async def _await_slice(self, turn: Replayed) -> None:
        if self._slice is None:
            return
        warmup, task = self._slice
        deadline = self._slice_began + _PATIENCE_SECONDS
        if turn.target.model == warmup.target.model and warmup.shares_a_slot_with(turn.prompt.text):
            deadline = self._state.slice_deadline
        await asyncio.wait([task], timeout=deadline - time.time())
        task.cancel()

    async def _await_slices_elsewhere(self) -> None:
        if not self._presence:
            return
        await self._presence.tell(self._state)
        with suppress(StoreError):
            while any(
                time.time() < other.slice_deadline for other in await self._presence.others()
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
        self._slice_began = time.time()
        patience = _OWN_PATIENCE_SECONDS + _LONG_SLICE_PATIENCE * warmup.long_slice_seconds
        self._state.slice_deadline = self._slice_began + patience
        try:
            is_free = await self._is_free_elsewhere(warmup)
            if is_free and self._is_idle() and warmup.is_planned and warmup in self._warmups:
                await self._run_slice(warmup)
        finally:
            self._state.slice_deadline = 0.0
            await self._tell()
        if not is_free:
            await asyncio.sleep(_SETTLE_SECONDS)

    async def _run_slice(self, warmup: Warmup) -> None:
        for other in self._warmups:
            if other is not warmup and other.target.model == warmup.target.model:
                other.displace(warmup.held)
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
