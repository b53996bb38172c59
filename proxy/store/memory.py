"""The local store, in memory that nobody else can read and no exit outlives.

Under `--workers` the parent process holds it, and workers ask over pipes. A pipe has no name and
no address, so no other program can reach it and no file is left behind.
"""

import asyncio
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar, cast

from cachetools import TTLCache

from proxy.store.base import StoreError, TooLargeToStoreError

_ENTRY_OVERHEAD = 400  # bytes that Python spends on an entry, beside its key and value
_TIMEOUT_SECONDS = 2

A = TypeVar("A")
R = TypeVar("R")


class _SizedValue(NamedTuple):
    value: bytes
    size: int


class EntryCache:
    """An entry goes when nobody has used it for `max_seconds`, or for longest if room is short."""

    def __init__(
        self, max_bytes: int, max_seconds: float, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._max_bytes = max_bytes
        self._entries = TTLCache[str, _SizedValue](
            max_bytes, max_seconds, clock, attrgetter("size")
        )

    def get(self, keys: Sequence[str]) -> list[bytes | None]:
        return [self._renew(key) for key in keys]

    def put(self, entries: Mapping[str, bytes]) -> None:
        sized = {
            key: _SizedValue(value, len(key) + len(value) + _ENTRY_OVERHEAD)
            for key, value in entries.items()
        }
        size = sum(entry.size for entry in sized.values())
        if size > self._max_bytes:
            raise TooLargeToStoreError(f"it is larger than store_bytes ({self._max_bytes})")
        if self._entries.currsize + size > self._max_bytes:
            for key in sized:
                self.delete(key)  # or room would be made for a new value beside its old one
        for key, entry in sized.items():
            self._entries[key] = entry

    def delete(self, key: str) -> bool:
        return self._entries.pop(key, None) is not None

    def _renew(self, key: str) -> bytes | None:
        entry = self._entries.get(key)
        if entry is None:
            return None
        self._entries[key] = entry
        return entry.value


class MemoryStore:
    def __init__(self, max_bytes: int, max_seconds: float) -> None:
        self._entries = EntryCache(max_bytes, max_seconds)

    async def get(self, keys: Sequence[str]) -> list[bytes | None]:
        return self._entries.get(keys)

    async def put(self, entries: Mapping[str, bytes]) -> None:
        self._entries.put(entries)

    async def delete(self, key: str) -> bool:
        return self._entries.delete(key)

    async def close(self) -> None:
        pass


class PipeServer:
    """The parent's side: the entries, and a thread for each worker's pipe."""

    def __init__(self, entries: EntryCache) -> None:
        self._entries = entries
        self._lock = threading.Lock()

    def connect(self) -> Connection:
        """The worker's end of a new pipe."""
        ours, theirs = Pipe()
        threading.Thread(target=self._serve, args=(ours,), daemon=True).start()
        return theirs

    def _serve(self, pipe: Connection) -> None:
        with pipe, suppress(EOFError, OSError):  # the worker has ended
            while True:
                pipe.send(self._answer(*pipe.recv()))

    def _answer(self, method: Callable[[EntryCache, Any], object], argument: object) -> object:
        try:
            with self._lock:
                return method(self._entries, argument)
        except StoreError as error:
            return error


class PipedStore:
    """A worker's side."""

    def __init__(self, pipe: Connection) -> None:
        self._pipe = pipe
        # One thread pairs each answer with its question, even if whoever asked has given up.
        self._thread = ThreadPoolExecutor(1, "store")

    async def get(self, keys: Sequence[str]) -> list[bytes | None]:
        return await self._ask(EntryCache.get, list(keys))

    async def put(self, entries: Mapping[str, bytes]) -> None:
        await self._ask(EntryCache.put, dict(entries))

    async def delete(self, key: str) -> bool:
        return await self._ask(EntryCache.delete, key)

    async def close(self) -> None:
        self._thread.submit(self._pipe.close)

    async def _ask(self, method: Callable[[EntryCache, A], R], argument: A) -> R:
        def exchange() -> object:
            self._pipe.send((method, argument))
            return self._pipe.recv()

        try:
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                answer = await asyncio.get_running_loop().run_in_executor(self._thread, exchange)
        except (EOFError, OSError) as error:  # a time-out is an OSError too
            raise StoreError("the process that holds the store does not answer") from error
        if isinstance(answer, StoreError):
            raise answer
        return cast(R, answer)
